//! Users' own operators: `--ops`, `kilnc op`, and the Rust builder.

use crate::command::{Sandbox, assert_holds};
use kilnc::ops::attr::{AttrError, Registry};
use kilnc::ops::{Affine, OpBuilder, OpLibrary};
use std::fs;

const OPS: &str = "
/// A matrix product.
op Product(A: T[M, K], B: T[K, N], out C: T[M, N]) { C[m, n] += A[m, k] * B[k, n] }

op Pool(X: T[N, W], window: V[K] index_dims[k], gain: U, out Y: U[N, O], out total: U[N],
        strides: index[S] = [1], combine: binary_fn = add) {
    Y[n, o] = reduce combine[k](gain * cast_signed(U, X[n, o * S + k]))
    total[n] += Y[n, o]
}";

const CASES: &str = r#"
== pool
dim N = 2 | 1
dim W = 7 | 4
expect y = [[2.0 * max(row[o : o + 3]) for o in range(0, len(row) - 2, 2)] for row in x]
expect total = [sum(2.0 * max(row[o : o + 3]) for o in range(0, len(row) - 2, 2)) for row in x]
(int8[N,W] x) => (float[N,O] y, float[N] total) <float[3] window = {0, 0, 0}> {
    y, total = local.Pool<strides = [2], combine = "max_signed", gain = 2.0>(x, window)
}

== custom
expect y = np.maximum(a @ b, 0)
(float[64,64] a, float[64,64] b) => (float[64,64] y) { c = local.Product(a, b)  y = Relu(c) }

== builtin
(float[64,64] a, float[64,64] b) => (float[64,64] y) { c = MatMul(a, b)  y = Relu(c) }

== declared_too_long
refused can leave
(int8[1,4] x) => (float[1,3] y) <float[3] window = {0, 0, 0}, float gain = {1}> { y = local.Pool(x, window, gain) }
"#;

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::with_cases(CASES);
    fs::write(sandbox.path("my.ops"), OPS).unwrap();
    sandbox
}

#[test]
fn custom_nodes_bind_to_ops_by_name() {
    let sandbox = sandbox();
    sandbox.ok("kilnc verify pool/model.onnx --ops my.ops --test-data-dir pool/test_data_set_0 --sanitize");
    sandbox.ok("kilnc verify pool/model.onnx --ops my.ops --test-data-dir pool/test_data_set_1");
    sandbox.fails("kilnc compile pool/model.onnx", 1, "--ops");
    sandbox.fails("kilnc compile declared_too_long/model.onnx --ops my.ops", 1, "my.ops:7:");
    sandbox.fails("kilnc compile pool/model.onnx --ops my.ops --ops my.ops", 1, "defined twice");
}

#[test]
fn a_users_contraction_gets_the_built_in_schedule() {
    let sandbox = sandbox();
    fs::write(sandbox.path("my.yaml"), sandbox.ok("kilnc op yaml my.ops Product").stdout).unwrap();
    let schedules = |case: &str| {
        sandbox.ok(&format!("kilnc compile {case}/model.onnx out.c --ops my.yaml --target x86-64-v3"));
        sandbox.read("out.c").lines().filter(|line| line.contains("Schedule:")).collect::<Vec<_>>().join("\n")
    };
    assert_holds(&schedules("custom"), "Schedule:");
    assert_eq!(schedules("custom"), schedules("builtin"));
}

#[test]
fn the_manuals_example_verifies() {
    let sandbox = Sandbox::with_digits();
    sandbox.copy_from("custom_op", &["make_model.py", "distance.ops"]);
    sandbox.ok("python3 -B make_model.py");
    sandbox.ok("kilnc verify nearest.onnx --ops distance.ops");
}

#[test]
fn op_commands() {
    let sandbox = sandbox();
    assert_holds(&sandbox.ok("kilnc op list my.ops").stdout, "Product  A matrix product.");
    fs::write(sandbox.path("shown.ops"), sandbox.ok("kilnc op show my.ops").stdout).unwrap();
    assert_eq!(sandbox.ok("kilnc op show shown.ops").stdout, sandbox.read("shown.ops"));
    sandbox.fails("kilnc op yaml my.ops", 1, "cannot express reading the output `Y`");
    sandbox.fails("kilnc op show my.ops Sum", 1, "has no op 'Sum'");

    let compile = "kilnc op compile my.ops Product --type A=f32[n,3]";
    sandbox.ok(&format!("{compile} --type B=tensor<3x2xf32>"));
    assert_holds(
        &sandbox.read("Product.h"),
        "Product_run(void *arena, int n, const float *a, const float *b, float *c)",
    );
    sandbox.ok(&format!("{compile} --type B=f32[3,2] --emit mlir"));
    assert_holds(&sandbox.ok("mlir-opt-19 Product.mlir").stdout, r#"["parallel", "parallel", "reduction"]"#);
    sandbox.fails(compile, 1, "needs the type of 'B'");
    sandbox.fails(&format!("{compile} --type B=f32[4,2]"), 1, "axis 0 of `B` is 4, but must be 3");
    sandbox.fails(&format!("{compile} --type B=f32[-3,2]"), 2, "not an extent");
    sandbox.fails(&format!("{compile} --type B=f32[3,2] my.ops"), 1, "would be overwritten");
}

#[test]
fn the_library_takes_built_ops_and_a_registry() {
    let [m, n, k] = ["m", "n", "k"].map(Affine::dim);
    let [rows, columns, depth] = ["M", "N", "K"].map(Affine::symbol);
    let mut op = OpBuilder::new("Product");
    let (a, b) = (op.input("A", "T", &[&rows, &depth]), op.input("B", "T", &[&depth, &columns]));
    let c = op.output("C", "T", &[&rows, &columns]);
    let mut target = op.define(&c, &[&m, &n]);
    target += a.at(&[&m, &k]) * b.at(&[&k, &n]);
    let (mut built, mut read) = (OpLibrary::default(), OpLibrary::default());
    built.add(op.build().unwrap()).unwrap();
    read.add_source("my.ops", OPS).unwrap();

    let sandbox = sandbox();
    let with = |library: &OpLibrary| kilnc::Options::new().ops(library.clone());
    let source = |library| {
        kilnc::compile(sandbox.path("custom/model.onnx"), &with(library)).unwrap().source().to_string()
    };
    assert_eq!(source(&built), source(&read));

    let mut registry = Registry::default();
    registry.replace("IndexElementsAttr", |_, _| Err(AttrError::new("no strides here")));
    let error = kilnc::compile(sandbox.path("pool/model.onnx"), &with(&read).attribute_registry(registry))
        .unwrap_err();
    assert_holds(&error.to_string(), "attribute `strides`: no strides here");
}

fn sensor_example() -> Sandbox {
    let sandbox = Sandbox::with_digits();
    sandbox.copy_from("sensor", &["make_model.py", "ops.py", "sensor.ops", "biquad.c"]);
    sandbox.ok("python make_model.py");
    sandbox
}

#[test]
fn the_sensor_example_matches_numpy() {
    let sandbox = sensor_example();
    for flags in ["--ops sensor.ops --sanitize", "--ops ops.py --target cortex-m4"] {
        sandbox
            .ok(&format!("kilnc verify model.onnx --test-data-dir test_data_set_0 --link biquad.c {flags}"));
    }
    let compile = "kilnc compile model.onnx --ops sensor.ops --self-test";
    sandbox.fails(compile, 1, "--self-test-data");
    sandbox.ok(&format!("{compile} --self-test-data test_data_set_0"));
    fs::write(sandbox.path("main.c"), "int main(void) { return model_self_test(); }").unwrap();
    sandbox.ok("cc -Wall -Werror -include model.h main.c model.c biquad.c -lm -o test");
    sandbox.ok(&sandbox.path("test").to_string_lossy());
}

#[test]
fn a_c_function_is_held_to_its_contract() {
    let sandbox = sensor_example();
    let run = "kilnc run model.onnx --target portable --ops sensor.ops --input test_data_set_0/input_0.pb";
    sandbox.fails(run, 1, "give the file that defines it with --link");
    for (body, message) in
        [("return 7;", "status 5"), ("static int n; *y = ++n; return 0;", "on its arguments alone")]
    {
        let function = "int biquad(const float *x, const float *k, float *y, int32_t c, int32_t t)";
        fs::write(sandbox.path("other.c"), format!("#include \"model.h\"\n{function} {{ {body} }}")).unwrap();
        sandbox.fails(&format!("{run} --link other.c"), 1, message);
    }
    for name in ["y0", "model_run", "memcpy", "int"] {
        let ops = sandbox.read("sensor.ops").replace("(biquad)", &format!("({name})"));
        fs::write(sandbox.path("other.ops"), ops).unwrap();
        sandbox.fails("kilnc compile model.onnx --ops other.ops", 1, "cannot be named");
    }
}
