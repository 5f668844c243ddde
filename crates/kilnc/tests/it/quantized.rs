//! Quantised layers stay in integers where asked, and their ports keep their scales.

use crate::command::{Sandbox, assert_holds};

#[test]
fn fixed_point_needs_no_float_and_no_library() {
    let sandbox = Sandbox::with_cases(
        "== net
        weights w
        (int8[1,4,6,6] x, int8[10,4,3,3] w) => (y) <float s = {0.05}, float t = {0.9}, float u = {0.00390625}, int8 z = {3}> {
            a = DequantizeLinear(x, s, z)
            v = DequantizeLinear(w, s)
            c = Conv<pads = [1, 1, 1, 1]>(a, v)
            r = Relu(c)
            q = QuantizeLinear(r, t, z)
            d = DequantizeLinear(q, t, z)
            j = Concat<axis = 1>(d, a)
            k = QuantizeLinear(j, t, z)
            l = DequantizeLinear(k, t, z)
            h = Tanh(l)
            p = QuantizeLinear(h, s, z)
            e = DequantizeLinear(p, s, z)
            m = GlobalAveragePool(e)
            n = QuantizeLinear(m, s, z)
            f = DequantizeLinear(n, s, z)
            o = Softmax<axis = 1>(f)
            y = QuantizeLinear(o, u, z)
        }",
    );
    sandbox.ok("kilnc verify net/model.onnx --requantize fixed --test-data-dir net/test_data_set_0");
    sandbox.ok("kilnc compile net/model.onnx net.c --requantize fixed");
    assert_holds(&sandbox.read("net.c"), "integer dot products");
    sandbox.ok("arm-none-eabi-gcc -mcpu=cortex-m0 -O2 -c net.c");
    let allowed = ["memcpy", "memset", "__aeabi_lmul", "__aeabi_ldivmod"];
    for line in sandbox.ok("arm-none-eabi-nm -u net.o").stdout.lines() {
        assert!(allowed.iter().any(|name| line.ends_with(name)), "{line}");
    }
}

#[test]
fn a_layer_of_few_weights_stays_integer() {
    let sandbox = Sandbox::with_cases(
        "== small
        weights w
        atol 1
        (int8[1,16] x, int8[16,2] w) => (y) <float s = {0.02}, float t = {0.1}, int8 z = {0}> {
            a = DequantizeLinear(x, s, z)
            v = DequantizeLinear(w, s, z)
            p = MatMul(a, v)
            y = QuantizeLinear(p, t, z)
        }",
    );
    sandbox.ok("kilnc verify small/model.onnx --requantize fixed");
    sandbox.ok("kilnc compile small/model.onnx small.c --requantize fixed");
    assert!(!sandbox.read("small.c").contains("float"));
}

#[test]
fn ports_take_their_scales_through_moves() {
    let sandbox = Sandbox::with_cases(
        "== net
        (float[2,3] x, int8[3,2] k) => (y, j) <float s = {0.5}, int8 z = {3}> {
            t = Transpose(x)
            q = QuantizeLinear(t, s, z)
            j = Concat<axis = 0>(q, k)
            d = DequantizeLinear(j, s, z)
            y = Flatten<axis = 0>(d)
        }",
    );
    let options = kilnc::Options::new().quantized_io(true);
    let compiled = kilnc::compile(sandbox.path("net/model.onnx"), &options).unwrap();
    let report: serde_json::Value = serde_json::from_str(compiled.report()).unwrap();
    for port in ["inputs", "outputs"].iter().flat_map(|side| report[side].as_array().unwrap()) {
        assert_eq!((&port["type"], &port["quantization"]["zero_point"]), (&"i8".into(), &3.into()), "{port}");
    }
    sandbox.fails(
        "kilnc compile $DIGITS/model.onnx d.c --quantized-io",
        1,
        "finds no input that is quantised first",
    );
    sandbox.fails("kilnc compile net/model.onnx --requantize tflite", 1, "needs a .tflite file");
}
