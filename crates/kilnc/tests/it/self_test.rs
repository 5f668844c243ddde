//! `--self-test`, on this machine and on a board.

use crate::command::Sandbox;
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
    let main =
        "#include <stdio.h>\n#include \"model.h\"\nint main(void) { printf(\"%d\", model_self_test()); }";
    fs::write(sandbox.path("main.c"), main).unwrap();
    let source = sandbox.read("model.c");
    for (source, verdict) in [
        (changed(&source, "kc_golden3_output0", |old| 1.0 - old), "1"),
        (changed(&source, "kc_w0", |old| old + 1.0), "2"),
        (changed(&source, "kc_w0", |old| old * 1.000001), "-100"),
        (source, "0"),
    ] {
        fs::write(sandbox.path("model.c"), source).unwrap();
        sandbox.ok(
            "cc -std=c99 -pedantic -Wall -Wextra -Wmissing-prototypes -Werror main.c model.c -lm -o test",
        );
        assert_eq!(sandbox.ok(&sandbox.path("test").to_string_lossy()).stdout, verdict);
    }
    sandbox.fails("kilnc compile noise/model.onnx --self-test", 1, "cannot foresee random numbers");
}
