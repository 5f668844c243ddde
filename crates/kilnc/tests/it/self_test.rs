//! `--self-test`, on this machine and on a board.

use crate::command::Sandbox;
use crate::hook::{BOARD_CC, EMULATOR};
use std::fs;

/// The source with the first element of an array changed.
fn changed(source: &str, array: &str, change: fn(f64) -> f64) -> String {
    let start = source.find(&format!(" {array}[")).unwrap();
    let start = start + source[start..].find('{').unwrap() + 1;
    let end = start + source[start..].find(',').unwrap();
    let old: f64 = source[start..end].trim().trim_end_matches('f').parse().unwrap();
    format!("{}{}{}", &source[..start], change(old), &source[end..])
}

#[test]
fn on_a_board_it_passes_until_a_weight_is_changed() {
    let sandbox = Sandbox::with_digits();
    sandbox.copy_from("firmware", &["board.c", "board.ld"]);
    sandbox.ok("kilnc compile $DIGITS/../digits_int8/model.onnx model.c --target cortex-m4 --self-test");
    let main = r#"#include "model.h"
        void print(const char *);
        int main(void) { int verdict = model_self_test(); print(verdict == 0 ? "right" : "wrong"); return verdict; }"#;
    fs::write(sandbox.path("main.c"), main).unwrap();
    let source = sandbox.read("model.c");
    for (source, status, word) in
        [(changed(&source, "kc_w0", |old| old - old.signum()), 1, "wrong"), (source, 0, "right")]
    {
        fs::write(sandbox.path("model.c"), source).unwrap();
        // With no start-up files, neither a heap nor stdio would link.
        sandbox.ok("arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=hard -O2 -Wall -Wextra -Werror -nostartfiles -Tboard.ld main.c board.c model.c");
        sandbox.fails(
            "qemu-system-arm -machine mps2-an386 -nodefaults -display none -semihosting -kernel a.out",
            status,
            word,
        );
    }
}

/// The number of the first kernel that is given the array.
fn first_reader(source: &str, array: &str) -> Option<usize> {
    let run = &source[source.find("#define KC_ARENA(").unwrap()..];
    let mut kernels = run[..run.find("\n    return 0;").unwrap()].split("KC_HOOK(");
    kernels.position(|call| call.contains(&format!("{array},")) || call.contains(&format!("{array})")))
}

/// Spoils the arena after one kernel, as a stray interrupt could.
const NAMES_THE_KERNEL: &str = r#"#include "m.h"
#include <string.h>
void print(const char *);
static m_arena_t arena;
static int spoiled = -1;
int hook(int kernel) {
    if (kernel == spoiled) memset(&arena, 0x3c, sizeof arena);
    return 0;
}
int main(void) {
    if ((m_self_test_on(&arena) == 0) != (WRONG < 0) || m_self_test_kernel_on(&arena) != WRONG) return 1;
    spoiled = 1;
    if (WRONG < 0 && m_self_test_kernel_on(&arena) != 2) return 1;
    print(m_kernel_names[WRONG < 0 ? 0 : WRONG]);
    return 0;
}
"#;

#[test]
fn on_a_board_it_names_the_kernel_whose_weight_or_operand_was_changed() {
    let sandbox = Sandbox::with_digits();
    sandbox.copy_from("firmware", &["board.c", "board.ld"]);
    fs::write(sandbox.path("main.c"), NAMES_THE_KERNEL).unwrap();
    for model in ["model.onnx", "$DIGITS/../digits_int8/model.onnx"] {
        sandbox.ok(&format!("kilnc compile {model} m.c --target cortex-m4 --self-test"));
        let source = sandbox.read("m.c");
        let reader = first_reader(&source, "kc_w3").unwrap();
        assert!(reader > 0);
        for (source, wrong) in
            [(changed(&source, "kc_w3", |old| old - old.signum()), reader as i32), (source, -1)]
        {
            fs::write(sandbox.path("m.c"), source).unwrap();
            sandbox.ok(&format!(
                "{BOARD_CC} -DWRONG={wrong} -DM_HOOK=hook -DM_KERNEL_NAMES main.c board.c m.c -lm"
            ));
            assert!(!sandbox.ok(EMULATOR).stderr.is_empty());
        }
    }
}

const CASES: &str = "
== m
dim N = 2
weights w
(float[N,40] x, float[1,40] h, float[40,40] w) => (bool[N,40] positive, float[N,40] y, float[1,40] next) {
    positive = Greater(x, h)  y = MatMul(x, w)  top = ReduceMax(y)  next = Add(h, top)
}

== noise
(float[2] x) => (y) { y = RandomUniformLike(x) }
";

#[test]
fn it_says_what_differs() {
    let sandbox = Sandbox::with_cases(CASES);
    sandbox.ok("kilnc compile m/model.onnx model.c --self-test --state h=next --max-dim N=3");
    let main = "#include <stdio.h>\n#include \"model.h\"\nint main(void) { printf(\"%d %d\", model_self_test(), model_self_test_kernel() >= 0); }";
    fs::write(sandbox.path("main.c"), main).unwrap();
    let source = sandbox.read("model.c");
    for (source, verdict) in [
        (changed(&source, "kc_golden3_output0", |old| 1.0 - old), "1 0"),
        (changed(&source, "kc_w0", |old| old + 1.0), "2 1"),
        (changed(&source, "kc_w0", |old| old * 1.000001), "-100 1"),
        (source, "0 0"),
    ] {
        fs::write(sandbox.path("model.c"), source).unwrap();
        sandbox.ok(
            "cc -std=c99 -pedantic -Wall -Wextra -Wmissing-prototypes -Werror main.c model.c -lm -o test",
        );
        assert_eq!(sandbox.ok(&sandbox.path("test").to_string_lossy()).stdout, verdict);
    }
    sandbox.fails("kilnc compile noise/model.onnx --self-test", 1, "cannot foresee random numbers");
}
