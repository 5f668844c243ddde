//! The hook and `--hook-every`, on a board and on this machine.

use crate::command::{Sandbox, assert_holds};
use std::fs;

pub const BOARD_CC: &str =
    "arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=hard -O2 -Wall -Wextra -Werror -nostartfiles -Tboard.ld";
pub const EMULATOR: &str = "qemu-system-arm -machine mps2-an386 -icount shift=5 -nodefaults -display none -semihosting -kernel a.out";

/// MLPerf Tiny's image classifier in int8, with random weights. It has 12.5 million MACs.
fn resnet8() -> String {
    let mut inputs = vec!["int8[1,3,32,32] x".to_owned()];
    let mut nodes = String::new();
    let mut convolve = |result: &str, source: &str, [channels, filters, side, stride]: [usize; 4]| {
        inputs.push(format!("int8[{filters},{channels},{side},{side}] w{result}"));
        nodes += &format!(
            "{result} = QLinearConv<auto_pad = \"SAME_UPPER\", strides = [{stride}, {stride}]>\
             ({source}, s, z, w{result}, small, z, s, z)\n"
        );
        if let Some(block) = result.strip_prefix('c') {
            let shortcut = if filters == 16 { "y0".into() } else { format!("a{block}") };
            nodes +=
                &format!("y{block} = com.microsoft.QLinearAdd({result}, s, z, {shortcut}, s, z, s, z)\n");
        }
    };
    convolve("y0", "x", [3, 16, 3, 1]);
    for (block, channels, filters) in [(1, 16, 16), (2, 16, 32), (3, 32, 64)] {
        let source = format!("y{}", block - 1);
        let stride = filters / channels;
        if stride > 1 {
            convolve(&format!("a{block}"), &source, [channels, filters, 1, stride]);
        }
        convolve(&format!("b{block}"), &source, [channels, filters, 3, stride]);
        convolve(&format!("c{block}"), &format!("b{block}"), [filters, filters, 3, 1]);
    }
    let weights = Vec::from_iter(inputs[1..].iter().filter_map(|input| input.split(' ').nth(1))).join(" ");
    format!(
        "== resnet\nweights {weights}\n({}) => (int8[1,64,8,8] y3) <float s = {{0.1}}, float small = {{0.001}}, int8 z = {{0}}> {{ {nodes} }}",
        inputs.join(", ")
    )
}

const COUNTS_CALLS: &str = r#"#include "m.h"
#include <string.h>
void print(const char *);
static int calls, stop_at, last;
int hook(int kernel) {
    if (kernel < last || kernel >= M_KERNEL_COUNT) print("the kernels are out of order");
    last = kernel;
    return ++calls == stop_at;
}
static m_arena_t arena;
static int8_t x[M_INPUT0_COUNT], y[M_OUTPUT0_COUNT];
int main(void) {
    if (m_run(&arena, x, y) != M_OK || calls < 12500000 / 200000 || calls > 150) return 1;
    calls = last = 0;
    stop_at = 5;
    if (m_run(&arena, x, y) != M_STOPPED || calls != 5) return 1;
    print(m_kernel_names[last]);
    return 0;
}
"#;

#[test]
fn resnet8_calls_the_hook_often_and_stops_inside_a_kernel() {
    let sandbox = Sandbox::with_cases(&resnet8());
    sandbox.copy_from("firmware", &["board.c", "board.ld"]);
    fs::write(sandbox.path("main.c"), COUNTS_CALLS).unwrap();
    fs::write(sandbox.path("board.ld"), sandbox.read("board.ld").replace("= 16K", "= 64K")).unwrap();
    sandbox.ok("kilnc compile resnet/model.onnx m.c --target cortex-m4 --hook-every 200000");
    sandbox.ok(&format!("{BOARD_CC} -DM_NO_STATIC_ARENA -DM_HOOK=hook -DM_KERNEL_NAMES main.c board.c m.c"));
    let printed = sandbox.ok(EMULATOR).stderr;
    assert_holds(&printed, "QLinearConv");
    assert!(!printed.contains("out of order"));
}

const STATEFUL: &str = "
== m
weights u w
(float[1,48] x, float[1,48] h, float[48,48] u, float[48,48] w) => (float[1,48] y, float[1,48] next) {
    a = MatMul(x, u)  next = Add(a, h)  y = MatMul(next, w)
}
";

/// Stops a run at each call in turn. The run that is not stopped must give what an undisturbed stream gives.
const STOPS_EVERYWHERE: &str = r#"#include "m.h"
#include <string.h>
static int calls, stop_at;
int hook(int kernel) { (void)kernel; return ++calls == stop_at; }
static m_arena_t arena, undisturbed;
static float x[48] = {1, 2, 3}, y[48], expected[48];
int main(void) {
    m_reset(&arena);
    if (m_run(&arena, x, y) != M_OK) return 1;
    memcpy(&undisturbed, &arena, sizeof arena);
    for (stop_at = 1; calls = 0, m_run(&arena, x, y) == M_STOPPED; stop_at++) {
        if (memcmp(&arena, &undisturbed, M_STATE_BYTES) != 0) return 1;
    }
    if (calls < FEWEST_CALLS) return 1;
    stop_at = 0;
    if (memcmp(&arena, &undisturbed, M_STATE_BYTES) == 0 || m_run(&undisturbed, x, expected) != M_OK) return 1;
    return memcmp(y, expected, sizeof y) != 0;
}
"#;

#[test]
fn a_stopped_run_leaves_the_state_whole() {
    let sandbox = Sandbox::with_cases(STATEFUL);
    sandbox.copy_from("firmware", &["board.c", "board.ld"]);
    fs::write(sandbox.path("main.c"), STOPS_EVERYWHERE).unwrap();
    for (flags, fewest_calls) in [("", 0), ("--hook-every 500", 2 * 48 * 48 / 500)] {
        let macros = format!("-DM_HOOK=hook -DFEWEST_CALLS={fewest_calls}");
        sandbox.ok(&format!("kilnc compile m/model.onnx m.c --state h=next --target cortex-m4 {flags}"));
        sandbox.ok(&format!("{BOARD_CC} {macros} main.c board.c m.c"));
        sandbox.ok(EMULATOR);
        sandbox.ok(&format!("kilnc compile m/model.onnx m.c --state h=next {flags}"));
        sandbox
            .ok(&format!("cc -std=c99 -pedantic -Wall -Wextra -Werror {macros} main.c m.c -lm -o program"));
        sandbox.ok("./program");
    }
}

#[test]
fn cut_kernels_are_right_and_a_limit_that_cannot_be_kept_is_refused() {
    let sandbox = Sandbox::with_cases(STATEFUL);
    for target in ["cortex-m4", "x86-64"] {
        sandbox.ok(&format!("kilnc verify m/model.onnx --target {target} --hook-every 100"));
    }
    sandbox.fails("kilnc compile m/model.onnx --hook-every 47", 1, "give --hook-every 48 or more");
    sandbox.fails("kilnc compile m/model.onnx --hook-every 500 --threads 2", 1, "several threads");
}

#[test]
fn the_firmware_example_prints_a_profile() {
    let sandbox = Sandbox::with_digits();
    sandbox.copy_from("firmware", &["board.c", "board.ld", "main.c", "profile.c"]);
    sandbox.ok("kilnc compile $DIGITS/../digits_int8/model.onnx quick.c --target cortex-m4 --self-test");
    sandbox.ok("kilnc compile model.onnx exact.c --target cortex-m4 --self-test");
    let macros = "-DQUICK_HOOK=count_cycles -DQUICK_KERNEL_NAMES";
    sandbox.ok(&format!("{BOARD_CC} {macros} main.c board.c profile.c quick.c exact.c -lm"));
    let printed = sandbox.ok(EMULATOR).stderr;
    let counts = printed.lines().filter_map(|line| line.split_once(" cycles in ")?.0.parse::<u32>().ok());
    // The emulator's clock ticks 0.8 times for each of about 130,000 instructions.
    assert!((50_000..200_000).contains(&counts.sum::<u32>()), "{printed}");
}
