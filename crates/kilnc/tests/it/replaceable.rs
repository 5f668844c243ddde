//! `--replaceable-weights` and `kilnc weights`.

use crate::cases;
use crate::command::{Sandbox, assert_holds};
use std::fs;

/// Takes a weight file and an input, prints the input's quantisation, and writes the results. Then it runs on weights of
/// random bytes, which must be harmless.
const RUNS_A_FILE: &str = r#"#include "m.h"
#include <stdio.h>
#include <stdlib.h>
static m_arena_t arena;
static ELEM x[M_INPUT0_COUNT], y[10];
static _Alignas(M_WEIGHTS_ALIGN) unsigned char bytes[1 << 17];
int main(int count, char **words) {
    if (count != 3) return 1;
    size_t size = fread(bytes, 1, sizeof bytes, fopen(words[1], "rb"));
    if (fread(x, sizeof x, 1, fopen(words[2], "rb")) != 1) return 1;
    if (!m_attach(bytes, size) || m_run(&arena, x, y, y + 5) != M_OK) return 1;
    fwrite(y, sizeof y, 1, fopen("got.raw", "wb"));
#ifdef QUANTIZED
    printf("%.6e %d", m_input_scale(0), (int)m_input_zero_point(0));
    if (m_output_zero_point(1) != -128 || m_output_scale(2) != 0) return 1;
#endif
    for (int round = 0; round < 20; round++) {
        for (size_t n = 64; n < size; n++) bytes[n] = (unsigned char)(round < 2 ? round * 255 : rand());
        if (m_attach(bytes, size) || !m_attach_trusted(bytes, size) || m_run(&arena, x, y, y + 5) != M_OK) return 1;
    }
    return 0;
}
"#;

fn numbers(bytes: &[u8], is_quantized: bool) -> Vec<f32> {
    if is_quantized {
        return bytes.iter().map(|&byte| f32::from(byte as i8)).collect();
    }
    bytes.as_chunks().0.iter().map(|word| f32::from_le_bytes(*word)).collect()
}

fn check_pair(sandbox: &Sandbox, network: &str) {
    let is_tflite = network.contains("tflite");
    let is_quantized = network.ends_with("i1");
    let model =
        |training: &str| format!("{network}/{training}/model.{}", if is_tflite { "tflite" } else { "onnx" });
    for target in ["cortex-m4", "cortex-m55", "x86-64", "aarch64", "portable"] {
        let [a, b] = ["a", "b"].map(|training| {
            sandbox.ok(&format!(
                "kilnc compile {} m.c --replaceable-weights --target {target}",
                model(training)
            ));
            sandbox.read("m.c") + &sandbox.read("m.h")
        });
        let difference = a.lines().zip(b.lines()).find(|(one, other)| one != other);
        assert!(a == b, "{network} on {target}: {difference:?}");
    }
    sandbox.ok(&format!("kilnc weights {} --code m.c --output a.bin", model("a")));
    let macros = if is_quantized { "-DELEM=int8_t -DQUANTIZED" } else { "-DELEM=float" };
    let sanitizers = "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all";
    sandbox.ok(&format!("cc -Wall -Wextra -Werror {sanitizers} {macros} main.c m.c -lm -o program"));
    for (training, file) in [("a", "a.bin"), ("b", "m.bin")] {
        let folder = format!("{network}/{training}");
        let printed = sandbox.ok(&format!("./program {file} {folder}/input.raw")).stdout;
        assert_eq!(printed, sandbox.read(&format!("{folder}/input.txt")));
        let read = |name: &str| numbers(&fs::read(sandbox.path(name)).unwrap(), is_quantized);
        let got = read("got.raw");
        let expected = read(&format!("{folder}/expected.raw"));
        // ONNX Runtime computes these layers in floats, and a tie that it rounds the other way moves the later ones.
        let tolerance = match (is_quantized, is_tflite) {
            (true, true) => 0.0,
            (true, false) => 2.0,
            (false, _) => 1e-4,
        };
        let is_close = got.iter().zip(&expected).all(|(got, expected)| (got - expected).abs() <= tolerance);
        assert!(is_close && got.len() == expected.len(), "{folder}: {got:?}, and not {expected:?}");
    }
    if is_quantized {
        let steps = if is_tflite { 0 } else { 2 };
        sandbox.ok(&format!(
            "kilnc verify {} --replaceable-weights --target cortex-m4 --atol {steps}",
            model("a")
        ));
    }
}

#[test]
fn two_trainings_give_the_same_c_and_each_file_its_own_results() {
    let seeds = std::env::var("KILNC_SEEDS").unwrap_or("0..1".into());
    let sandbox = Sandbox::around(cases::generate("retrained.py", &seeds));
    let networks = sandbox.files();
    assert!(networks.len() >= 4);
    fs::write(sandbox.path("main.c"), RUNS_A_FILE).unwrap();
    for network in networks {
        check_pair(&sandbox, &network);
    }
}

const CASES: &str = r#"
weights u w
== old
(float[1,8] x, float[8,8] u, float[8,4] w) => (y) { h = MatMul(x, u)  r = Relu(h)  y = MatMul(r, w) }
== new
(float[1,8] renamed, float[8,8] u, float[8,4] w) => (y) { h = MatMul(renamed, u)  r = Relu(h)  y = MatMul(r, w) }
== linear
(float[1,2] x, float[1] u, float[1] w) => (y) { y = ai.onnx.ml.LinearRegressor<coefficients = [1.0, 2.0]>(x) }
== other
(float[1,8] x, float[8,8] u, float[8,4] w) => (y) { h = MatMul(x, u)  r = Relu(h)  g = MatMul(r, w)  y = Relu(g) }
"#;

const REPLACES: &str = r#"#include "m.h"
#include <assert.h>
#include <stdio.h>
#include <string.h>
static m_arena_t arena;
static _Alignas(M_WEIGHTS_ALIGN) unsigned char bytes[4096];
static float run(void) {
    float x[8] = {1, -2, 3, -4, 5, -6, 7, -8}, y[4];
    assert(RUN(&arena, x, y) == M_OK);
    return y[0] + 2 * y[1] + 3 * y[2] + 4 * y[3];
}
int main(void) {
    assert(m_load("m.bin"));
    const float before = run();
    assert(!m_load("other.bin") && !m_load("damaged.bin") && !m_load("short.bin") && run() == before);
    size_t size = fread(bytes, 1, sizeof bytes, fopen("other.bin", "rb"));
    assert(!m_attach(bytes, size) && !m_attach_trusted(bytes, size) && run() == before);
    size = fread(bytes, 1, sizeof bytes, fopen("new.bin", "rb"));
    for (size_t at = 0; at < size; at++) {
        bytes[at] ^= 128;
        assert(!m_attach(bytes, size) && run() == before);
        bytes[at] ^= 128;
    }
    assert(m_load("new.bin"));
    const float after = run();
    assert(after != before && m_load("m.bin") && run() == before && m_attach(bytes, size) && run() == after);
    return 0;
}
"#;

#[test]
fn a_file_of_another_structure_or_a_damaged_one_leaves_the_weights_in_use() {
    let sandbox = Sandbox::with_cases(CASES);
    fs::write(sandbox.path("main.c"), REPLACES).unwrap();
    for (before, run) in [("", "m_run"), ("--entry first=old/model.onnx --entry second=", "m_second_run")] {
        sandbox.ok(&format!("kilnc compile {before}old/model.onnx --output m.c --replaceable-weights"));
        sandbox.ok(&format!("kilnc compile {before}other/model.onnx --output other.c --replaceable-weights"));
        sandbox.ok(&format!("kilnc weights {before}new/model.onnx --code m.c --output new.bin"));
        let mut file = fs::read(sandbox.path("new.bin")).unwrap();
        assert_eq!(file.len(), fs::read(sandbox.path("other.bin")).unwrap().len());
        fs::write(sandbox.path("short.bin"), &file[..file.len() - 1]).unwrap();
        file[100] ^= 1;
        fs::write(sandbox.path("damaged.bin"), file).unwrap();
        sandbox.ok(&format!("cc -Wall -Wextra -Werror -DRUN={run} main.c m.c -lm -o program"));
        sandbox.ok("./program");
    }
}

#[test]
fn the_command_says_where_a_model_no_longer_fits() {
    let sandbox = Sandbox::with_cases(CASES);
    sandbox.ok("kilnc compile old/model.onnx m.c --replaceable-weights");
    let files = sandbox.files();
    let refusal = sandbox.finish(&mut sandbox.command("kilnc weights other/model.onnx --code m.c -o w.bin"));
    assert_eq!(refusal.status, Some(1));
    assert_holds(&refusal.stderr, "kernel 1 is the first that differs");
    assert_holds(&refusal.stderr, "node 'g' (MatMul)");
    sandbox.fails(
        "kilnc weights new/model.onnx --code m.c -o w.bin --target cortex-m4",
        1,
        "target portable",
    );
    sandbox.fails(
        "kilnc weights new/model.onnx --code m.h -o w.bin",
        1,
        "no C source that was compiled with",
    );
    sandbox.fails("kilnc weights new/model.onnx --code m.c -o m.c", 1, "m.c");
    sandbox.fails("kilnc compile old/model.onnx --replaceable-weights --self-test", 2, "cannot be used with");
    sandbox.fails(
        "kilnc compile old/model.onnx --replaceable-weights --stream x:1=2",
        1,
        "cannot be replaceable",
    );
    sandbox.fails("kilnc compile linear/model.onnx m.c --replaceable-weights", 1, "are attributes");
    assert_eq!(sandbox.files(), files);
}
