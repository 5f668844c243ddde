//! What kilnc exchanges with LLVM 19's MLIR tools, which must be installed.

use crate::cases;
use crate::command::{Sandbox, assert_holds};
use kilnc::ops::attr::{Attribute, Plain, Registry};
use std::fs;

/// The scripts take the command under test as their first argument.
fn script(sandbox: &Sandbox, name: &str, argument: &str) -> String {
    let mut command = sandbox.command("python3 -B");
    command.arg(cases::repository().join("scripts").join(name)).args([env!("CARGO_BIN_EXE_kilnc"), argument]);
    let finished = sandbox.finish(&mut command);
    assert_eq!(finished.status, Some(0), "{}{}", finished.stdout, finished.stderr);
    finished.stdout
}

#[test]
fn every_attribute_kind_survives_mlir_opt() {
    let registry = kilnc_linalg::with_function_kinds(Registry::default());
    let examples: Vec<(&str, Plain)> = vec![
        ("BoolAttr", true.into()),
        ("IndexAttr", i64::MIN.into()),
        ("I8Attr", 200.into()),
        ("I16Attr", 65535.into()),
        ("I32Attr", i32::MIN.into()),
        ("I64Attr", u64::MAX.into()),
        ("SI16Attr", (-32768).into()),
        ("SI32Attr", i32::MAX.into()),
        ("F32Attr", 0.1.into()),
        ("F32Attr", f32::NEG_INFINITY.into()),
        ("F64Attr", 5e-324.into()),
        ("StrAttr", "é \"q\" \\ \n".into()),
        ("SymbolNameAttr", "main".into()),
        ("SymbolRefAttr", ["a b", "c"].into()),
        ("ArrayAttr", vec![Plain::from(1), 2.5.into(), "s".into(), [false].into()].into()),
        ("I32ArrayAttr", [1, -2].into()),
        ("I64ArrayAttr", [i64::MAX].into()),
        ("F32ArrayAttr", [1e-10, 16777216.0, -0.0].into()),
        ("F64ArrayAttr", [1e300, 0.1, 123456789.125, 9007199254740992.0].into()),
        ("DenseI64ArrayAttr", [3, -4].into()),
        ("DenseI64ArrayAttr", Vec::<i64>::new().into()),
        ("TypeAttr", "tensor<?x3xbf16>".into()),
        ("TypeArrayAttr", ["index", "ui8"].into()),
        ("IndexElementsAttr", [2, 2].into()),
        ("IndexElementsAttr", (-60..60).collect::<Vec<i64>>().into()),
        ("I64ElementsAttr", Vec::<i64>::new().into()),
        ("UnaryFnAttr", "rsqrt".into()),
        ("BinaryFnAttr", "max_unsigned".into()),
        ("TernaryFnAttr", "select".into()),
        ("TypeFnAttr", "cast_unsigned".into()),
    ];
    assert!(registry.kinds().all(|kind| examples.iter().any(|example| example.0 == kind)));
    let built: Vec<Attribute> =
        examples.iter().map(|(kind, value)| registry.build(kind, value.clone()).unwrap()).collect();

    let sandbox = Sandbox::with_digits();
    let modules = built.iter().map(|attribute| format!("module attributes {{test.a = {attribute}}} {{}}\n"));
    fs::write(sandbox.path("a.mlir"), modules.collect::<String>()).unwrap();
    let printed = sandbox.ok("mlir-opt-19 a.mlir").stdout;
    let texts = printed.lines().filter_map(|line| line.split_once("test.a = ")?.1.strip_suffix("} {"));
    let read: Vec<Attribute> =
        texts.zip(&examples).map(|(text, (kind, _))| registry.parse(kind, text).unwrap()).collect();
    assert_eq!(read, built);
}

#[test]
fn ops_in_the_text_language_agree_with_llvms_named_ops() {
    let sandbox = Sandbox::with_digits();
    fs::write(sandbox.path("named.ops"), include_str!("../ops/named.ops")).unwrap();
    fs::write(sandbox.path("named.yaml"), sandbox.ok("kilnc op yaml named.ops").stdout).unwrap();
    assert_holds(&script(&sandbox, "check_linalg_library.py", "named.yaml"), "7 of 7 ops agree");
}

#[test]
fn exported_models_run_in_mlir() {
    let sandbox = Sandbox::with_cases(include_str!("../ops/export.txt"));
    assert_holds(&script(&sandbox, "check_mlir_export.py", "."), "4 of 4 models agree");
}

#[test]
fn what_mlir_cannot_express_is_refused_by_name() {
    let sandbox = Sandbox::with_cases("== noise\n(float[2] x) => (y) { [dither] y = RandomNormalLike(x) }");
    let refusal = "MLIR cannot express the state of a random generator\n  in node 'dither'";
    sandbox.fails("kilnc compile noise/model.onnx out.mlir --emit mlir", 1, refusal);
    assert!(!sandbox.path("out.mlir").exists());
}
