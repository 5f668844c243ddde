//! The generated C under the flags of real firmware and distributions.

use crate::cases;
use crate::command::{Sandbox, assert_holds};
use kilnc_conformance::{self as conformance, Executor};

/// Long sums, so that each inner loop repeats, in tiles of one row and of several.
const LAYERS: &str = "weights w v
== floats
(float[6,40] x, float[40,24] w) => (y) <float c = {0.3}> {
  product = MatMul(x, w)
  size = Abs(product)
  scaled = Mul(size, c)
  sum = Add(scaled, product)
  y = Tanh(sum)
}
== bytes
(int8[6,200] x, int8[1,200] row, int8[200,16] w, int8[1,3,6,5] image, int8[4,3,3,3] v) => (y, z, features) {
  y = MatMulInteger(x, w)
  z = MatMulInteger(row, w)
  features = ConvInteger<pads = [1, 1, 1, 1]>(image, v)
}
";

/// Each Cortex-M target, with the compiler's flags for it.
fn cores() -> impl Iterator<Item = (&'static str, &'static str)> {
    let of_arm = crate::boards::boards().filter(|(_, emulation)| emulation.compiler == "arm-none-eabi-gcc");
    of_arm.map(|(core, emulation)| (core, emulation.flags))
}

/// The disassembly of the kernels in `m.c`, which the entry points follow.
fn kernels(sandbox: &Sandbox, compiler: &str) -> String {
    sandbox.ok(&format!("{compiler} -O2 -Wall -Wextra -Werror -c m.c"));
    let code = sandbox.ok("arm-none-eabi-objdump -d -r m.o").stdout;
    Vec::from_iter(code.split("\n\n").filter(|function| function.contains(" <kc_"))).join("\n")
}

#[test]
fn iso_and_freestanding_builds_keep_the_instructions() {
    let sandbox = Sandbox::with_cases(LAYERS);
    for (core, cpu) in cores().filter(|(_, cpu)| cpu.contains("-mfloat-abi=hard")) {
        for case in ["floats", "bytes"] {
            sandbox.ok(&format!("kilnc compile {case}/model.onnx m.c --target {core}"));
            let fused = |code: &str| code.matches("\tvfm").count();
            let usual = kernels(&sandbox, &format!("arm-none-eabi-gcc {cpu}"));
            let fuses = !["cortex-m4", "cortex-m33"].contains(&core);
            assert_eq!(fused(&usual) > 0, fuses && case == "floats", "{core} {case}");
            let strict = kernels(&sandbox, &format!("arm-none-eabi-gcc {cpu} -std=c11 -ffreestanding"));
            assert_eq!(fused(&strict), fused(&usual), "{core} {case}");
            for function in ["memcpy", "fabsf", "fmaf"] {
                assert!(
                    strict.matches(function).count() <= usual.matches(function).count(),
                    "{core} {function}"
                );
            }
        }
    }
}

#[test]
fn builds_that_reserve_r9_never_write_it() {
    let sandbox = Sandbox::with_cases(LAYERS);
    for (core, cpu) in cores() {
        for case in ["floats", "bytes"] {
            sandbox.ok(&format!("kilnc compile {case}/model.onnx m.c --target {core}"));
            for compiler in [
                "arm-none-eabi-gcc -fpic -msingle-pic-base",
                "arm-none-eabi-gcc -ffixed-r9 -DKILNC_KEEP_R9",
                "clang-19 --target=arm-none-eabi --sysroot=/usr/lib/arm-none-eabi -frwpi",
            ] {
                let code = kernels(&sandbox, &format!("{compiler} {cpu}"));
                // The compiler itself reads `r9` to address data. A destination comes first, or is in a list.
                let in_list = |line: &str| line.split_once('{').is_some_and(|(_, list)| list.contains("r9"));
                let written = code.lines().find(|line| line.contains("\tr9,") || in_list(line));
                assert_eq!(written, None, "{core}, {compiler}");
            }
        }
    }
}

#[test]
fn the_loops_that_keep_r9_are_right() {
    let sandbox = Sandbox::with_cases(LAYERS);
    for core in ["cortex-m3", "cortex-m4"] {
        let compiler = "arm-none-eabi-gcc -ffixed-r9 -DKILNC_KEEP_R9";
        let verdict = sandbox.ok(&format!("kilnc verify bytes/model.onnx --target {core} --cc '{compiler}'"));
        assert_holds(&verdict.stderr, "verified");
    }
}

#[test]
fn a_build_that_reserves_r10_stops() {
    let sandbox = Sandbox::with_cases(LAYERS);
    sandbox.ok("kilnc compile bytes/model.onnx m.c --target cortex-m4");
    let line = "arm-none-eabi-gcc -mcpu=cortex-m4 -O2 -fpic -msingle-pic-base -mpic-register=r10 -c m.c";
    sandbox.fails(line, 1, "r10");
}

#[test]
fn features_of_aarch64_build_with_a_fortified_library_and_any_processor() {
    let sandbox = Sandbox::with_cases(LAYERS);
    for target in ["aarch64+dotprod", "aarch64+i8mm"] {
        sandbox
            .ok(&format!("kilnc compile bytes/model.onnx m.c --target {target} --large-weight-threshold 1K"));
        for cpu in ["cortex-a72", "cortex-a76"] {
            sandbox.ok(&format!(
                "aarch64-linux-gnu-gcc -O2 -D_FORTIFY_SOURCE=3 -mcpu={cpu} -Wall -Werror -c m.c"
            ));
        }
    }
}

#[test]
fn the_message_for_unsafe_floats_names_armclangs_flag() {
    let sandbox = Sandbox::with_cases(LAYERS);
    sandbox.ok("kilnc compile floats/model.onnx m.c");
    sandbox.fails("clang-19 -ffinite-math-only -c m.c", 1, "-ffp-mode=full");
}

/// Scales that a loop does not change are broadcast ahead of it, and each vector of sums is added up through memory.
#[test]
fn the_stack_bound_holds_where_helium_has_too_few_registers() {
    let mut text = String::from("weights w scale zero\natol 1e-2\n");
    for (rows, columns) in [(1, 13), (1, 23), (2, 7)] {
        text += &format!(
            "== blocks_{rows}_{columns}
(float[{rows},128] x, int8[128,{columns}] w, float[4,{columns}] scale, int8[4,{columns}] zero) => (y) {{
  real = DequantizeLinear<axis = 0, block_size = 32>(w, scale, zero)
  y = MatMul(x, real)
}}
"
        );
    }
    let folder = cases::write(&text);
    cases::assert_pass(&conformance::cases(folder.path()), &[Executor::Target("cortex-m55")]);
}
