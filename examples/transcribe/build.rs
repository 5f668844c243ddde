//! Builds the C that `build.sh` generated into the program.

fn main() {
    println!("cargo::rerun-if-env-changed=GENERATED_DIR");
    println!("cargo::rerun-if-changed=src/interface.c");
    let Some(generated) = std::env::var_os("GENERATED_DIR") else {
        println!("cargo::error=GENERATED_DIR must name the folder of whisper.c; build.sh makes that");
        return;
    };
    let source = std::path::Path::new(&generated).join("whisper.c");
    println!("cargo::rerun-if-changed={}", source.display());
    cc::Build::new()
        .file(source)
        .file("src/interface.c")
        .include(generated)
        .define("WHISPER_NO_LOAD", None)
        .define("WHISPER_NO_STATIC_ARENA", None)
        .opt_level(2)
        .compile("whisper");
}
