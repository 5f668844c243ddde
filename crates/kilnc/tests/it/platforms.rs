//! One C file for every x86-64 processor, on Linux and on Windows; and WebAssembly in a browser.
#![cfg(target_arch = "x86_64")]

use crate::cases;
use crate::command::{Sandbox, assert_holds};
use kilnc::{Options, Target};
use serde_json::Value as Json;
use std::fs;
use std::process::Stdio;

const LAYERS: &str = "weights w d m
== floats
atol 1e-3
(float[1,5,20,21] x, float[40,5,3,3] w, float[40,1,3,3] d, float[21,43] m) => (y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, w)
    b = Conv<group = 40, pads = [1, 1, 1, 1]>(a, d)
    c = Sin(b)
    y = MatMul(c, m)
}
== bytes
(uint8[9,70] x, int8[70,53] w) => (y) { y = MatMulInteger(x, w) }
== row
(float[1,600] x, float[600,500] w) => (y) { y = MatMul(x, w) }
";

const MINGW: &str = "x86_64-w64-mingw32";

fn testbench(sandbox: &Sandbox, flags: &str) {
    sandbox.ok(&format!("kilnc compile floats/model.onnx m.c --self-test {flags}"));
    let program = "#include \"m.h\"\nint main(void) { return m_load(\"m.bin\") ? m_self_test() : 100; }\n";
    fs::write(sandbox.path("main.c"), program).unwrap();
}

#[test]
fn one_program_runs_on_old_and_new_processors() {
    let sandbox = Sandbox::with_cases(LAYERS);
    testbench(&sandbox, "--target x86-64");
    for compiler in ["gcc", "clang-19"] {
        sandbox.ok(&format!("{compiler} -O2 -Wall -Wextra -Werror main.c m.c -lm -o program"));
        for processor in ["qemu64", "Nehalem", "SandyBridge", "Haswell", "Haswell,-xsave"] {
            sandbox.ok(&format!("qemu-x86_64 -cpu {processor} ./program"));
        }
        let code = sandbox.ok("objdump -d program").stdout;
        ["\tmulps", "ymm", "zmm"].iter().for_each(|word| assert_holds(&code, word));
    }
}

#[test]
fn all_levels_share_one_copy_of_the_weights() {
    let sandbox = Sandbox::with_cases(LAYERS);
    for (case, weight_bytes) in
        [("floats", 48 * 54 * 4 + 21 * 48 * 4), ("bytes", 70 * 64), ("row", 600 * 512 * 4)]
    {
        let options = Options::new().target(Target::X86_64);
        let compiled = kilnc::compile(sandbox.path(case).join("model.onnx"), &options).unwrap();
        let report: Json = serde_json::from_str(compiled.report()).unwrap();
        assert!(
            report["embedded_weight_bytes"].as_u64().is_some_and(|bytes| bytes <= weight_bytes + 512),
            "{report}"
        );
        let kernels = |level: &str| compiled.source().matches(&format!("\nKC_KERNEL_{level} void")).count();
        assert!(kernels("V3") > 0 && kernels("V4") == kernels("V3"), "{case}");
    }
}

#[test]
fn windows_programs_load_weights_run_on_threads_and_are_timed() {
    let sandbox = Sandbox::with_cases(LAYERS);
    testbench(&sandbox, "--target x86-64 --threads 2 --large-weight-threshold 1K");
    sandbox.ok(&format!("{MINGW}-gcc -O2 -fopenmp -static -Wall -Wextra -Werror main.c m.c -o program.exe"));

    // The program that `run`, `verify` and `bench` build around the C.
    let verify = "kilnc verify floats/model.onnx";
    let messages = sandbox.ok(&format!("{verify} --temp-dir .")).stderr;
    let kept = messages.lines().find_map(|line| line.strip_prefix("note: the build is kept in ")).unwrap();
    sandbox.ok(&format!("{MINGW}-gcc -O2 -Wall -Werror '{kept}/driver.c' '{kept}/model.c' -o driver.exe"));
    sandbox.ok(&format!("cp '{kept}/call.bin' ."));
    sandbox.fails(&format!("{verify} --sanitize --cc {MINGW}-gcc"), 1, "leave --sanitize out");

    // Debian's Wine loses its server under TMPDIR, and the server would hold a pipe open.
    let wine = |line: &str| {
        let mut command = sandbox.command(&format!("timeout 120 {line}"));
        command.env_remove("TMPDIR").env("WINEPREFIX", sandbox.path("windows")).env("WINEDEBUG", "-all");
        let log = fs::File::options().append(true).create(true).open(sandbox.path("log")).unwrap();
        command.stdin(Stdio::null()).stdout(log).stderr(Stdio::null()).status().unwrap().code()
    };
    let statuses = ["wine program.exe", "wine driver.exe", "wine driver.exe time 0.01"].map(wine);
    wine("wineserver -k");
    assert_eq!(statuses, [Some(0); 3]);
    assert!(fs::read(sandbox.path("result.bin")).unwrap() == fs::read(format!("{kept}/result.bin")).unwrap());
    let seconds: f64 = sandbox.read("log").lines().last().unwrap().parse().unwrap();
    assert!(seconds > 0.0 && seconds.is_finite());
}

/// Debian's MinGW is patched, so Linux's GCC stands in for one that is not.
#[test]
fn windows_code_has_no_aligned_move_of_a_wide_register() {
    let sandbox = Sandbox::with_cases(LAYERS);
    sandbox.ok("kilnc compile floats/model.onnx m.c --target x86-64");
    for (flags, has_aligned_moves) in [("", true), ("-D_WIN64", false)] {
        sandbox.ok(&format!("gcc -O1 {flags} -c m.c"));
        let code = sandbox.ok("objdump -d m.o").stdout;
        assert_eq!(code.contains("vmovap") || code.contains("vmovdqa"), has_aligned_moves);
    }
}

/// MSVC has no operators on registers, and nor have those of SIMDe when they are unions.
#[test]
fn the_x86_code_needs_nothing_of_gnu_c() {
    let sandbox = Sandbox::with_cases(LAYERS);
    let headers = cases::repository().join("crates/conformance/simde");
    for case in ["floats", "bytes"] {
        sandbox.ok(&format!("kilnc compile {case}/model.onnx m.c --target x86-64 --threads 2"));
        let flags = "-D_MSC_VER=1930 -U__GNUC__ -U__clang__ -U__linux__";
        let source = sandbox.read("m.c");
        let own = Vec::from_iter(source.lines().filter(|line| !line.trim_start().starts_with("#include")));
        fs::write(sandbox.path("own.c"), own.join("\n")).unwrap();
        let text = sandbox.ok(&format!("gcc -E -P {flags} -D_WIN32 -D_WIN64 own.c")).stdout;
        assert!(["__attribute__", "__builtin", "__asm__", "_Pragma"].iter().all(|word| !text.contains(word)));
        sandbox.ok(&format!(
            "gcc -fsyntax-only -w -U__has_builtin -DSIMDE_NO_NATIVE -DSIMDE_NO_VECTOR -I '{}' m.c",
            headers.display()
        ));
    }
}

#[test]
fn the_browser_example_reads_a_digit() {
    let sandbox = Sandbox::with_digits();
    let example = cases::repository().join("examples/browser");
    let mut build = sandbox.command(&format!("sh '{}/build.sh' site", example.display()));
    let finished = sandbox.finish(build.env("KILNC", env!("CARGO_BIN_EXE_kilnc")).env("CC", "clang-19"));
    assert_eq!(finished.status, Some(0), "{}", finished.stderr);
    let script = r#"import { readFileSync } from "node:fs";
        import { loadModel } from "./site/digits.mjs";
        const classify = await loadModel(readFileSync("site/digits.wasm"), readFileSync("site/digits.bin"));
        const scores = classify(Array.from({ length: 64 }, (_, n) => Number(n % 8 == 3 || n % 8 == 4)));
        console.log("reads", scores.indexOf(Math.max(...scores)));"#;
    fs::write(sandbox.path("check.mjs"), script).unwrap();
    assert_holds(&sandbox.ok("node check.mjs").stdout, "reads 1");
}

#[test]
fn webassembly_exports_the_models_name_with_its_status() {
    let sandbox = Sandbox::with_digits();
    let call = "static float x[64], y[10];\nint main(void) { return m((void *)x, (void *)y); }\n";
    for (target, declaration) in
        [("portable", "int m(void *, void *);"), ("wasm-simd128", "#include \"m.h\"")]
    {
        sandbox.ok(&format!("kilnc compile model.onnx m.c --target {target}"));
        fs::write(sandbox.path("main.c"), format!("{declaration}\n{call}")).unwrap();
        sandbox.ok("clang-19 --target=wasm32-wasi -Wall -Werror -Wl,--fatal-warnings main.c m.c");
    }
}

/// Rust's links for musl and macOS have no library that defines `__cpu_model`.
#[test]
fn choosing_a_level_needs_no_library() {
    let sandbox = Sandbox::with_digits();
    sandbox.ok("kilnc compile model.onnx m.c --target x86-64");
    for compiler in ["gcc", "clang-19"] {
        sandbox.ok(&format!("{compiler} -O1 -c m.c"));
        let needed = sandbox.ok("nm -u m.o").stdout;
        assert!(!needed.contains("__cpu"), "{needed}");
    }
}
