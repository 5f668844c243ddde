//! The public Rust API.

use crate::command::{Sandbox, assert_holds, digits};
use kilnc::report::{Extent, Role};
use kilnc::{ErrorKind, Options, Target};

#[test]
fn the_library_writes_what_the_command_does() {
    let sandbox = Sandbox::with_digits();
    sandbox.ok("kilnc compile model.onnx net.c --target x86-64-v3");
    let options = Options::new().model_name("net").target(Target::X86_64V3);
    let paths =
        kilnc::compile(digits("model.onnx"), &options).unwrap().write(sandbox.path("lib/net.c")).unwrap();
    assert_eq!(paths, [sandbox.path("lib/net.c"), sandbox.path("lib/net.h")]);
    assert_eq!(sandbox.read("lib/net.c"), sandbox.read("net.c"));

    let compiled = kilnc::compile_bytes(std::fs::read(digits("model.onnx")).unwrap(), &options).unwrap();
    assert_eq!(compiled.header(), sandbox.read("net.h"));
    assert_eq!(compiled.weights(), None);
    assert_holds(compiled.report(), "\"target\": \"x86-64-v3\"");
}

#[test]
fn the_report_and_the_warnings_have_types() {
    let sandbox = Sandbox::with_cases(
        "== m\ndim N = 3\n(float[N,2] x, float[2,1] w = {2, 3}) => (y) { [product] y = MatMul(x, w) }",
    );
    let compiled = kilnc::compile(sandbox.path("m/model.onnx"), &Options::new().max_dim("N", 5)).unwrap();
    let report = compiled.typed_report();
    assert_eq!(report.dims[0].max, Some(5));
    assert_eq!(report.outputs[0].shape, [Extent::Varying("N".into()), Extent::Fixed(1)]);
    assert_eq!(report.inputs[0].buffers[0].role, Role::Data);
    assert_eq!(report.kernels[0].nodes[0].name, "product");
    assert_eq!(report.frozen_inputs, ["w"]);

    let [warning] = compiled.typed_warnings() else { panic!("{:?}", compiled.warnings()) };
    assert_holds(warning.cause(), "'w' has an initializer");
    assert_eq!(compiled.warnings(), [warning.to_string()]);
}

#[test]
fn refusals_are_errors() {
    assert_eq!(kilnc::compile_bytes(*b"<html>", &Options::new()).unwrap_err().kind(), ErrorKind::Refused);
    let error = kilnc::compile(digits("model.onnx"), &Options::new().model_name("9 lives")).unwrap_err();
    assert_holds(&error.to_string(), "--model-name");
}
