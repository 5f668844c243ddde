//! The generated C under the compiler flags that projects really set, and the faults of compilers that it avoids.

use crate::cases;
use crate::command::{Sandbox, assert_holds};
use kilnc_conformance::{self as conformance, Executor};
use std::fs;
use std::process::Command;

const MODELS: &str = "weights w
== tenth
feed x = [0.1, 0.2, 0.05, 0.3]
feed d = [0.1, 0.2, 0.05, 0.3]
(float[4] x, double[4] d) => (same, tripled, wide) <float c = {0.1}, float three = {3}, float t = {0.3}, double e = {0.1}> {
  same = Equal(x, c)
  product = Mul(x, three)
  tripled = Equal(product, t)
  wide = Equal(d, e)
}
== integers
(int32[4] x) => (y) { y = Add(x, x) }
== lookup
(float[4] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }
== noise
expect y = np.zeros(1)
(float[1] x) => (float[1] y) { y = RandomUniformLike(x) }
== layers
atol 1
(int8[1,16,6,5] x, int8[16,16,3,3] w) => (y) <float s = {0.02}, float t = {0.5}, int8 z = {3}, int8 zero = {0}> {
  y = QLinearConv<pads = [1, 1, 1, 1]>(x, s, z, w, s, zero, t, z)
}
";

#[test]
fn constants_are_the_models_in_any_evaluation_format() {
    let sandbox = Sandbox::with_cases(MODELS);
    let wide = if cfg!(target_arch = "x86_64") { "-mfpmath=387" } else { "" };
    for flags in [wide, "-fsingle-precision-constant"] {
        sandbox.ok(&format!("kilnc verify tenth/model.onnx --cc 'gcc -O2 -std=c99 {flags}'"));
    }
}

#[test]
fn fast_math_stops_the_build_of_float_code_only() {
    let sandbox = Sandbox::with_cases(MODELS);
    sandbox.ok("kilnc compile tenth/model.onnx floats.c");
    for compiler in
        ["gcc -ffast-math", "gcc -Ofast", "gcc -funsafe-math-optimizations", "clang-19 -ffast-math"]
    {
        sandbox.fails(&format!("{compiler} -c floats.c"), 1, "-fno-fast-math");
        sandbox.ok(&format!("{compiler} -fno-fast-math -c floats.c"));
    }
    sandbox.ok("kilnc verify integers/model.onnx --cc 'gcc -Ofast'");
}

#[test]
fn the_call_on_the_private_arena_gives_its_status() {
    let sandbox = Sandbox::with_cases(MODELS);
    sandbox.ok("kilnc compile lookup/model.onnx net.c --model-name net");
    let program = r#"#include "net.h"
        int main(void) {
            float x[4] = {1, 2, 3, 4}, y[1];
            int64_t inside[1] = {2}, outside[1] = {4};
            return net(x, inside, y) != NET_OK || y[0] != 3 || net(x, outside, y) != NET_INDEX_OUT_OF_RANGE || y[0] != 0;
        }"#;
    fs::write(sandbox.path("main.c"), program).unwrap();
    sandbox.ok("cc -Wall -Werror main.c net.c -lm -o main");
    assert!(Command::new(sandbox.path("main")).status().unwrap().success());
}

#[test]
fn runs_on_two_threads_share_no_random_draw() {
    let sandbox = Sandbox::with_cases(MODELS);
    sandbox.ok("kilnc compile noise/model.onnx net.c --model-name net");
    let program = r#"#include "net.c"
        #include <pthread.h>
        enum { RUNS = 200000 };
        static void *draw(void *arena) {
            float x = 0, y;
            for (int run = 0; run < RUNS; run++) net_run(arena, &x, &y);
            return NULL;
        }
        int main(void) {
            static double arenas[2][64];
            pthread_t other;
            pthread_create(&other, NULL, draw, arenas[0]);
            draw(arenas[1]);
            pthread_join(other, NULL);
            return kc_tick() != 2 * RUNS;
        }"#;
    fs::write(sandbox.path("main.c"), program).unwrap();
    for compiler in ["cc -O1", "tcc"] {
        sandbox.ok(&format!("{compiler} main.c -lpthread -lm -o main"));
        assert!(Command::new(sandbox.path("main")).status().unwrap().success(), "{compiler}");
    }
    sandbox.fails("arm-none-eabi-gcc -mcpu=cortex-m0 -c net.c", 1, "KILNC_ONE_THREAD");
    sandbox.ok("arm-none-eabi-gcc -mcpu=cortex-m0 -DKILNC_ONE_THREAD -c net.c");
}

#[test]
fn random_operators_run_on_cores_without_atomics() {
    let text = fs::read_to_string(cases::repository().join("crates/kilnc/tests/models/random.txt")).unwrap();
    let folder = cases::write(&text);
    let cores = [Executor::Target("cortex-m0"), Executor::Target("rv32imc")];
    cases::assert_pass(&conformance::cases(folder.path()), &cores);
}

#[test]
fn the_cortex_m4_rounds_floats_without_the_library() {
    let sandbox = Sandbox::with_cases(
        "== m\natol 0\nrtol 0
        feed x = [0.5, -0.5, 1.5, -2.5, -0.0, 0.49999997, 4194304.5, -8388607.5, 8388609, 3e38, -np.inf, np.nan]
        (float[12] x) => (y, sign) { y = Round(x)  sign = Reciprocal(y) }",
    );
    cases::assert_pass(&[sandbox.path("m")], &[Executor::Target("cortex-m4")]);
    sandbox.ok("kilnc compile m/model.onnx m.c --target cortex-m4");
    sandbox.ok("arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=hard -O2 -c m.c");
    assert!(!sandbox.ok("arm-none-eabi-nm -u m.o").stdout.contains("rintf"));
}

#[test]
fn assembly_survives_code_that_the_compiler_adds_to_functions() {
    let sandbox = Sandbox::with_cases(MODELS);
    for target in ["cortex-m4", "cortex-m55"] {
        for flags in ["-fstack-protector-all", "-finstrument-functions", "-O0"] {
            let line =
                format!("kilnc verify layers/model.onnx --target {target} --cc 'arm-none-eabi-gcc {flags}'");
            assert_holds(&sandbox.ok(&line).stderr, "instructions");
        }
    }
}

/// These are the cases on which targets differ, so none of them takes turns.
#[test]
fn edge_values_hold_on_the_cortex_m55() {
    let text =
        fs::read_to_string(cases::repository().join("crates/kilnc/tests/models/numerics.txt")).unwrap();
    let folder = cases::write(&text);
    cases::assert_pass(&conformance::cases(folder.path()), &[Executor::Target("cortex-m55")]);
}
