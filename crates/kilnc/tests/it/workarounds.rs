//! The faults of C compilers that kilnc avoids. Each has a reproducer in `tests/compilers`, which shows that the
//! workaround helps, and a row here, which shows that kilnc's C has it.
#![cfg(target_arch = "x86_64")]

use crate::cases;
use crate::command::{Sandbox, names_in};
use std::fs;
use std::path::PathBuf;

const MODELS: &str = "weights w
== floats
(float[24,64] x, float[64,96] w) => (y) { y = MatMul(x, w) }
== open_rows
dim N = 6
(int8[N,64] x, int8[64,16] w) => (y) { y = MatMulInteger(x, w) }
== halves
(float16[6,40] x, float16[40,15] w) => (y) { y = MatMul(x, w) }
== between
(float[35] x, float[35] low, float[35] high) => (y) {
  above = Less(low, x)
  below = Less(x, high)
  inside = And(above, below)
  y = Where(inside, x, low)
}
== narrowed
(float[32] x) => (y) <float s = {0.1}, int8 z = {3}> { y = QuantizeLinear(x, s, z) }
== sums
(int32[2,16] x) => (y) <int64[1] axes = {1}> { y = ReduceSum(x, axes) }
";

const M4: &str = "arm-none-eabi-gcc -mcpu=cortex-m4";
const M55: &str = "arm-none-eabi-gcc -mcpu=cortex-m55 -mfloat-abi=hard";

struct Workaround {
    reproducer: &'static str,
    /// A case of [`MODELS`], and the flags for kilnc.
    model: (&'static str, &'static str),
    compiler: &'static str,
    /// What that compiler must find in the C after its preprocessor.
    present: &'static str,
    /// What would bring the fault back.
    absent: &'static [&'static str],
}

const WORKAROUNDS: &[Workaround] = &[
    Workaround {
        reproducer: "dropped_call.c",
        model: ("floats", "--target portable"),
        compiler: "gcc",
        present: r#"__asm__ __volatile__("" : : : "memory");"#,
        absent: &[],
    },
    Workaround {
        reproducer: "helium_half_conversion.c",
        model: ("halves", "--target cortex-m55"),
        compiler: M55,
        present: ".inst.w 0xfe3f",
        absent: &["vcvtb.f32.f16 q"],
    },
    Workaround {
        reproducer: "helium_masks.c",
        model: ("between", "--target cortex-m55"),
        compiler: M55,
        present: r#"__asm__("vcmp.f32 gt"#,
        absent: &["vcmpgtq_f32", "vpselq"],
    },
    Workaround {
        reproducer: "helium_predicate_reload.c",
        model: ("between", "--target cortex-m55"),
        compiler: M55,
        present: "vmrs %0, p0",
        absent: &[r#"Up"("#],
    },
    Workaround {
        reproducer: "helium_predicated_store.c",
        model: ("between", "--target cortex-m55"),
        compiler: M55,
        present: "vstrwt.32",
        absent: &["vstrwq_p_"],
    },
    Workaround {
        reproducer: "helium_widening.c",
        model: ("narrowed", "--target cortex-m55"),
        compiler: M55,
        present: r#"vstrb.32 %q1, [%2]" : "=m"(*(uint8_t(*)[4])p)"#,
        absent: &["vstrbq_s32", "vstrbq_u32"],
    },
    Workaround {
        reproducer: "naked_function.c",
        model: ("open_rows", "--target cortex-m4 --max-dim N=6"),
        compiler: M4,
        present: r#""push {r4"#,
        absent: &["naked"],
    },
    Workaround {
        reproducer: "parallel_target.c",
        model: ("floats", "--target x86-64-v3 --threads 2"),
        compiler: "clang-19 -fopenmp",
        present: "++) kc_share",
        absent: &[],
    },
    Workaround {
        reproducer: "predictive_commoning.c",
        model: ("floats", "--target x86-64-v3"),
        compiler: "gcc",
        present: r#""no-predictive-commoning""#,
        absent: &[],
    },
    Workaround {
        reproducer: "reloaded_operand.c",
        model: ("floats", "--target x86-64-v3"),
        compiler: "gcc",
        present: r#"__asm__("" : "+v"(a));"#,
        absent: &[],
    },
    // Every loop has a counter of its own, and none goes on from where another stopped.
    Workaround {
        reproducer: "remainder_loop.c",
        model: ("open_rows", "--target cortex-m4 --max-dim N=6"),
        compiler: M4,
        present: "for (ptrdiff_t i0 = 0;",
        absent: &["for (;"],
    },
    Workaround {
        reproducer: "windows_spills.c",
        model: ("floats", "--target x86-64-v3"),
        compiler: "x86_64-w64-mingw32-gcc",
        present: r#"".macro " "vmovaps""#,
        absent: &[],
    },
    Workaround {
        reproducer: "wrapping_sum.c",
        model: ("sums", "--target portable"),
        compiler: "gcc -DKILNC_LANES=1",
        present: r#"__asm__("" : "+r"("#,
        absent: &[],
    },
];

fn reproducers() -> PathBuf {
    cases::repository().join("crates/kilnc/tests/compilers")
}

#[test]
fn the_workarounds_for_compilers_work() {
    assert_eq!(Vec::from_iter(WORKAROUNDS.iter().map(|row| row.reproducer)), names_in(&reproducers()));
    let sandbox = Sandbox::with_cases(MODELS);
    for workaround in WORKAROUNDS {
        check_reproducer(&sandbox, workaround.reproducer);
        check_generated_c(&sandbox, workaround);
    }
}

/// Each file says how to check it. Without `-DWORKAROUND` the check fails on the compilers that it names.
fn check_reproducer(sandbox: &Sandbox, name: &str) {
    let file = reproducers().join(name);
    let text = fs::read_to_string(&file).unwrap();
    let check = text.lines().find_map(|line| line.strip_prefix(" * Check: ")).unwrap();
    let mut shell = sandbox.command("sh -c");
    let finished = sandbox.finish(shell.arg(check).env("FILE", &file).env("FLAGS", "-DWORKAROUND"));
    assert_eq!(finished.status, Some(0), "{name}: {}", finished.stderr);
}

fn check_generated_c(sandbox: &Sandbox, workaround: &Workaround) {
    let Workaround { reproducer, model: (case, flags), compiler, present, absent } = workaround;
    sandbox.ok(&format!("kilnc compile {case}/model.onnx m.c {flags}"));
    sandbox.ok(&format!("{compiler} -O2 -Wall -Werror -c m.c"));

    // The system's headers would bring in all that is looked for.
    let source = sandbox.read("m.c");
    let own = Vec::from_iter(source.lines().filter(|line| !line.trim_start().starts_with("#include")));
    fs::write(sandbox.path("own.c"), own.join("\n")).unwrap();
    let seen = sandbox.ok(&format!("{compiler} -E -P own.c")).stdout;
    assert!(seen.contains(present), "{reproducer}: the C lacks {present}");
    for text in *absent {
        assert!(!seen.contains(text), "{reproducer}: the C has {text}");
    }
}
