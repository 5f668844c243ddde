//! State, as the C interface and the commands show it. `tests/models/state.txt` has what it computes.

use crate::command::{HAS_SANITIZERS, Sandbox, assert_holds};
use serde_json::{Value as Json, json};
use std::process::Command;

const MODELS: &str = "weights w b
== counter
flags --state sum=next
feed x = [1, 2] | [10, 20] | [100, 200]
(float[2] x, float[2] sum) => (y, next) {
  next = Add(sum, x)
  y = Neg(next)
}
== cache
flags --state past=present --max-dim P=64
dim S = 1
dim T = 1
(float[S,4] x, float[T] gate, float[P,4] past) => (y, float[T,4] present) {
  present = Concat<axis = 0>(past, x)
  y = MatMul(gate, present)
}
== biased
feed b = np.arange(1, 81)
(float[1,1,6] x, float[80,1,2] w, float[80] b) => (y) { y = Conv(x, w, b) }";

#[test]
fn each_arena_is_a_stream_of_its_own() {
    let sandbox = Sandbox::with_cases(MODELS);
    sandbox.ok("kilnc compile counter/model.onnx m.c --state sum=next");
    sandbox.assert_runs(
        "static m_arena_t one, other;
        float x[2] = {1, 2}, y[2];
        memset(&one, 0xA5, sizeof one);
        m_reset(&one);
        assert(m_run(&one, x, y) == 0 && m_run(&one, x, y) == 0 && y[1] == -4);
        memcpy(&other, &one, M_STATE_BYTES);
        assert(m_run(&other, x, y) == 0 && y[1] == -6);
        assert(m(x, y) == 0 && y[1] == -2 && m(x, y) == 0 && y[1] == -4);
        m_reset(NULL);
        assert(m(x, y) == 0 && y[1] == -2);
        assert(m_run(&one, x, y) == 0 && y[1] == -6);",
    );
}

#[test]
fn two_models_share_one_scratch() {
    let sandbox = Sandbox::with_cases(
        "== m
        (float[4,4] x, float[4,4] h) => (y, next) { a = MatMul(x, x)  b = MatMul(a, h)  next = Add(b, x)  y = Neg(next) }",
    );
    for name in ["a", "b", "whole"] {
        sandbox.ok(&format!("kilnc compile m/model.onnx {name}.c --model-name {name} --state h=next"));
    }
    let program = r#"#include "a.h"
        #include "b.h"
        #include "whole.h"
        #include <assert.h>
        #include <string.h>
        static union { a_scratch_t a; b_scratch_t b; } both;
        void *shared = &both;
        int main(void) {
            static a_state_t state;
            float x[4][4] = {{1, 2}, {0, 1, 1}, {1}, {0, 0, 2, 1}}, y[3][4][4];
            assert(A_SCRATCH_BYTES > 0 && sizeof state + sizeof both == A_ARENA_BYTES);
            a_reset(&state);
            for (int call = 0; call < 3; call++) {
                memset(&both, 0xFF, sizeof both);
                assert(a_run(&state, *x, *y[0]) == 0 && b((void *)x, y[1]) == 0 && whole((void *)x, y[2]) == 0);
                assert(!memcmp(y[0], y[2], sizeof x) && !memcmp(y[1], y[2], sizeof x));
            }
        }"#;
    std::fs::write(sandbox.path("main.c"), program).unwrap();
    let cc = "cc -std=c99 -pedantic -Wall -Wextra -Werror -DA_SCRATCH=shared -DB_SCRATCH=shared";
    let sanitizers = if HAS_SANITIZERS { "-fsanitize=address,undefined" } else { "" };
    sandbox.ok(&format!("{cc} {sanitizers} main.c a.c b.c whole.c -o main"));
    sandbox.ok("./main");

    sandbox.ok("kilnc compile m/model.onnx a.c --model-name a --state h=next --io-in-arena");
    sandbox.fails(&format!("{cc} -c a.c"), 1, "--io-in-arena");
}

#[test]
fn a_reset_needs_no_weight_file() {
    let sandbox = Sandbox::with_cases(MODELS);
    sandbox.ok("kilnc compile biased/model.onnx m.c --stream x:2=1 --large-weight-threshold 1");
    sandbox.assert_runs(
        r#"float x[1][1][1] = {{{0}}}, y[1][80][5];
        m_reset(NULL);
        assert(m_load("m.bin") && m((const float (*)[1][1])x, y) == 0);
        for (int n = 0; n < 400; n++) assert(y[0][n / 5][n % 5] == n / 5 + 1);"#,
    );
}

#[test]
fn a_cache_grows_in_place_and_stops_at_its_bound() {
    let sandbox = Sandbox::with_cases(MODELS);
    sandbox.ok("kilnc compile cache/model.onnx m.c --state past=present --max-dim P=64 --max-dim T=64 --max-dim S=60 --report r.json");
    let report: Json = serde_json::from_str(&sandbox.read("r.json")).unwrap();
    let names = |field: &str| {
        Json::from_iter(report[field].as_array().unwrap().iter().map(|item| item["name"].clone()))
    };
    let interface = ["dims", "inputs", "outputs", "state"].map(names);
    assert_eq!(json!(interface), json!([["S", "T"], ["x", "gate"], ["y"], ["P", "past"]]));
    assert_eq!(report["state"][1]["shape"], json!([64, 4]));
    // A copy of the cache would take as much again.
    assert!(report["arena_bytes"].as_u64().unwrap() < 64 * 4 * 4 + 100);
    sandbox.assert_runs(
        "static float x[60 * 4], gate[65] = {1}, y[4];
        x[0] = 7;
        assert(m(60, 60, x, gate, y) == 0);
        assert(m(5, 65, x, gate, y) == M_CAPACITY_EXCEEDED && m(5, 64, x, gate, y) == M_CAPACITY_EXCEEDED);
        assert(m(-1, 64, x, gate, y) == M_DIM_OUT_OF_RANGE && m(4, 63, x, gate, y) == M_SHAPE_MISMATCH);
        assert(m(4, 64, x, gate, y) == 0 && y[0] == 7);",
    );
}

#[test]
fn the_commands_make_consecutive_calls() {
    let sandbox = Sandbox::with_cases(MODELS);
    let verify = |line: &str| sandbox.ok(&format!("kilnc verify {line}")).stderr;
    assert_holds(&verify("counter/model.onnx --state sum=next"), "3 consecutive calls");
    let cache = "cache/model.onnx --state past=present --max-dim P=5 --seed 1";
    assert_holds(&verify(cache), "verified: the C matches ONNX Runtime");
    sandbox.fails(&format!("kilnc verify {cache} --calls 6"), 1, "call 6 of 6");
    assert_holds(&verify("biased/model.onnx --stream x:2=2 --seed 1"), "5 consecutive calls");

    sandbox.ok(
        r#"python3 -c "import numpy; numpy.save('x.npy', numpy.float32([[1, 2], [10, 20], [100, 200]]))""#,
    );
    assert_holds(
        &sandbox.ok("kilnc run counter/model.onnx --state sum=next --input x.npy").stdout,
        "-1.0 -2.0 -11.0 -22.0 -111.0 -222.0",
    );
    assert_holds(&sandbox.ok(&format!("kilnc bench {cache} --seconds 0.01")).stdout, "times as long");
    assert_holds(
        &sandbox.ok("kilnc inspect cache/model.onnx --state past=present --max-dim P=5").stdout,
        "from present; grows along axis 0",
    );
}

#[test]
fn a_testbench_starts_from_a_reset() {
    let sandbox = Sandbox::with_cases(MODELS);
    sandbox.ok(
        "kilnc compile biased/model.onnx m.c --stream x:2=1 --emit-testbench --testbench-output-format txt",
    );
    sandbox.ok("cc m.c -lm -o main");
    assert_holds(
        &sandbox.finish(&mut Command::new(sandbox.path("main"))).stdout,
        r#"["0x1p+1" "0x1p+1" "0x1p+1" "0x1p+1" "#,
    );
}
