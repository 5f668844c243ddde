//! Compiles the model to C whenever it changes, and builds that into the program.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = "../digits/model.onnx";
    println!("cargo::rerun-if-changed={model}");
    let options = kilnc::Options::new().model_name("digits").target_for_triple(&std::env::var("TARGET")?);
    let compiled = kilnc::compile(model, &options)?;
    for line in compiled.warnings().iter().flat_map(|warning| warning.lines()) {
        println!("cargo::warning={line}");
    }
    let source = std::path::Path::new(&std::env::var("OUT_DIR")?).join("digits.c");
    compiled.write_with_bindings(&source)?;
    cc::Build::new().file(source).opt_level(2).compile("digits");
    Ok(())
}
