//! The `kilnc` command.

fn main() -> std::process::ExitCode {
    kilnc_cli::main()
}
