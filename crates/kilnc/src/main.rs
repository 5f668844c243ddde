//! The `kilnc` command.

fn main() -> std::process::ExitCode {
    kilnc::cli::main()
}
