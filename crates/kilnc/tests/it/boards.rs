//! `verify` and `bench` on emulated processors.

use crate::command::{Sandbox, assert_holds};
use kilnc_codegen::{Emulation, Target};

const MODEL: &str = "$DIGITS/../digits_int8/model.onnx";

/// The name of each target that runs on an emulated board, and how it is built for that.
pub fn boards() -> impl Iterator<Item = (&'static str, &'static Emulation)> {
    let emulated = Target::all().iter().filter_map(|target| Some((target.name, target.emulation.as_ref()?)));
    emulated.filter(|(_, emulation)| emulation.board.is_some())
}

/// The number that follows a label at the start of a line.
pub fn figure(text: &str, label: &str) -> u64 {
    let line = text.lines().find_map(|line| line.trim().strip_prefix(label)).unwrap();
    line.split_whitespace().next().unwrap().replace(',', "").parse().unwrap()
}

#[test]
fn the_int8_example_is_right_and_small_on_each_core() {
    let sandbox = Sandbox::with_digits();
    // It has 88,064 MACs and 9,872 weights. The counts are exact for one compiler; a tenth is room for another.
    for (core, expected) in [("cortex-m4", [136_600, 3290, 16_250]), ("cortex-m55", [36_200, 2590, 15_500])] {
        let verdict = sandbox.ok(&format!("kilnc verify {MODEL} --target {core}")).stderr;
        let counts = sandbox.ok(&format!("kilnc bench {MODEL} --target {core}")).stdout;
        assert_holds(&counts, "per MAC");
        assert_eq!(figure(&verdict, "instructions"), figure(&counts, "instructions"));
        for (label, expected) in ["instructions", "RAM", "flash"].into_iter().zip(expected) {
            let distance = figure(&counts, label).abs_diff(expected);
            assert!(distance <= expected / 10, "expected {label} near {expected} in:\n{counts}");
        }
    }
}

#[test]
fn bench_gives_cycles_where_the_core_has_a_timing_table() {
    let sandbox = Sandbox::with_digits();
    for core in ["cortex-m0plus", "cortex-m3", "cortex-m4"] {
        let counts = sandbox.ok(&format!("kilnc bench {MODEL} --target {core} --clock 80MHz --top 0")).stdout;
        assert_holds(&counts, "wait states");
        let cycles = figure(&counts, "cycles");
        let instructions = figure(&counts, "instructions");
        assert!(instructions < cycles && cycles < 2 * instructions, "{counts}");
        assert_holds(&counts, &format!("{:.3}  ms at 80 MHz", 1e3 * cycles as f64 / 80e6));

        let (_, table) = counts.split_once("per MAC").unwrap();
        let of_kernels: u64 = table.lines().filter_map(|row| Some(figure(row.split_once('%')?.1, ""))).sum();
        assert!(of_kernels.abs_diff(cycles) < cycles / 100, "{counts}");
    }
    let refusal = "choose one of cortex-m0, cortex-m0plus, cortex-m3, cortex-m4\n";
    sandbox.fails(&format!("kilnc bench {MODEL} --target rv32imc --clock 160"), 1, refusal);
}

#[test]
fn the_flags_of_firmware_are_obeyed_and_measured() {
    let sandbox =
        Sandbox::with_cases("== m\nweights w\n(float[1,64] x, float[64,64] w) => (y) { y = MatMul(x, w) }");
    let instructions = |core: &str, flag: &str| {
        let cc = format!("arm-none-eabi-gcc -Wall -Wextra -Werror {flag}");
        let line = format!("kilnc verify m/model.onnx --target {core} --timeout 60 --cc '{cc}'");
        let verdict = sandbox.ok(&line).stderr;
        let weight_bytes = 64 * 64 * 4;
        assert!((weight_bytes..weight_bytes + 2048).contains(&figure(&verdict, "flash")), "{cc}\n{verdict}");
        figure(&verdict, "instructions")
    };
    let hard = instructions("cortex-m4", "");
    for flag in ["-mfloat-abi=softfp", "-flto"] {
        assert!(instructions("cortex-m4", flag).abs_diff(hard) <= hard / 10, "{flag}");
        assert!(instructions("cortex-m55", flag) < hard, "{flag}");
    }
    assert!(instructions("cortex-m4", "-mfloat-abi=soft") > 5 * hard);
    let without_helium =
        "kilnc verify m/model.onnx --target cortex-m55 --cc 'arm-none-eabi-gcc -mfloat-abi=soft'";
    sandbox.fails(without_helium, 1, "use -mfloat-abi=softfp");
    for flag in ["-fstack-protector-all", "-finstrument-functions"] {
        assert!(instructions("cortex-m4", flag) > hard, "{flag}");
    }
}

#[test]
fn small_cores_need_no_floats_and_no_library() {
    let sandbox = Sandbox::with_digits();
    for (core, tools, flags) in [
        ("cortex-m0", "arm-none-eabi", "-mcpu=cortex-m0"),
        ("cortex-m3", "arm-none-eabi", "-mcpu=cortex-m3 -mno-unaligned-access"),
        ("rv32imc", "riscv64-unknown-elf", "--specs=picolibc.specs -march=rv32imc -mabi=ilp32"),
    ] {
        assert_holds(&sandbox.ok(&format!("kilnc bench {MODEL} --target {core}")).stdout, "per MAC");
        sandbox.ok(&format!("kilnc compile {MODEL} m.c --target {core}"));
        sandbox.ok(&format!("{tools}-gcc {flags} -O2 -Wall -Wextra -Werror -c m.c"));
        for line in sandbox.ok(&format!("{tools}-nm -u m.o")).stdout.lines() {
            let allowed = ["memcpy", "memset", "__aeabi_lmul", "__aeabi_ldivmod", "__divdi3"];
            assert!(allowed.iter().any(|name| line.ends_with(name)), "{core}: {line}");
        }
    }
}

/// With the flags of the firmware manual. gcc builds the rest of the program, and links.
#[test]
fn clang_builds_for_each_core() {
    let sandbox = Sandbox::with_digits();
    let arm = "--target=arm-none-eabi --sysroot=/usr/lib/arm-none-eabi -fshort-enums";
    let riscv = "--target=riscv32-unknown-elf -isystem /usr/lib/picolibc/riscv64-unknown-elf/include";
    for (core, emulation) in boards() {
        let gcc = emulation.compiler;
        let flags = if gcc.starts_with("arm") { arm } else { riscv };
        let clang = format!("clang-19 {flags} -Wall -Wextra -Werror -Wno-unused-command-line-argument");
        let script = format!(r#"case "$*" in *"-c model.c"*) {clang} "$@";; *) {gcc} "$@";; esac"#);
        std::fs::write(sandbox.path("cc.sh"), script).unwrap();
        let cc = format!("sh {}", sandbox.path("cc.sh").display());
        sandbox.ok(&format!("kilnc verify {MODEL} --target {core} --cc '{cc}'"));
    }
}

#[test]
fn classical_models_store_equal_leaves_once_and_need_no_double() {
    let trees = |list: &dyn Fn(usize) -> String| Vec::from_iter((0..200).map(list)).join(", ");
    let sandbox = Sandbox::with_cases(&format!(
        r#"== forest
        (float[1,2] x) => (y) {{ y = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1, nodes_treeids = [{}],
            nodes_nodeids = [{}], nodes_modes = [{}], nodes_featureids = [{}], nodes_values = [{}],
            nodes_truenodeids = [{}], nodes_falsenodeids = [{}],
            target_treeids = [{}], target_nodeids = [{}], target_ids = [{}], target_weights = [{}]>(x) }}
== svc
        (float[1,2] x) => (label, y) {{ label, y = ai.onnx.ml.SVMClassifier<classlabels_ints = [0, 1],
            coefficients = [0.5, -0.5], kernel_params = [0.5, 0.0, 3.0], kernel_type = "RBF", rho = [0.1],
            support_vectors = [1.0, 2.0, -1.0, 0.5], vectors_per_class = [1, 1]>(x) }}"#,
        trees(&|n| format!("{n}, {n}, {n}")),
        trees(&|_| "0, 1, 2".into()),
        trees(&|_| r#""BRANCH_LEQ", "LEAF", "LEAF""#.into()),
        trees(&|n| format!("{}, 0, 0", n % 2)),
        trees(&|n| format!("{:.2}, 0.0, 0.0", n as f32 / 100.0 - 1.0)),
        trees(&|_| "1, 0, 0".into()),
        trees(&|_| "2, 0, 0".into()),
        trees(&|n| format!("{n}, {n}")),
        trees(&|_| "1, 2".into()),
        trees(&|_| "0, 0".into()),
        trees(&|_| "0.25, 0.75".into()),
    ));
    for case in ["forest", "svc"] {
        sandbox.ok(&format!("kilnc verify {case}/model.onnx --target cortex-m4"));
        sandbox.ok(&format!("kilnc compile {case}/model.onnx {case}.c --target cortex-m4"));
        sandbox.ok(&format!("arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=hard -O2 -c {case}.c"));
        assert!(!sandbox.ok(&format!("arm-none-eabi-nm -u {case}.o")).stdout.contains("__aeabi_d"), "{case}");
    }
    // The thresholds, and two leaves. Roots, links and features all follow a formula.
    assert_holds(&sandbox.read("forest.h"), &format!("FOREST_WEIGHT_BYTES {} ", 4 * (200 + 2)));
}

#[test]
fn a_board_runs_threaded_code_on_one_thread() {
    Sandbox::with_digits().ok("kilnc verify $DIGITS/model.onnx --target cortex-m4 --threads 2");
}

#[test]
fn aarch64_is_verified_anywhere() {
    Sandbox::with_digits().ok("kilnc verify $DIGITS/model.onnx --target aarch64");
}

#[test]
fn a_missing_tool_is_named_with_its_package() {
    let sandbox = Sandbox::with_digits();
    let without_tools = |flags: &str| {
        let line = format!("kilnc verify {MODEL} --target cortex-m4 {flags}");
        sandbox.finish(sandbox.command(&line).env("PATH", sandbox.path("nowhere"))).stderr
    };
    assert_holds(
        &without_tools(""),
        "`arm-none-eabi-gcc` was not found\n  help: install Debian's gcc-arm-none-eabi",
    );
    assert_holds(&without_tools("--cc /bin/true"), "install Debian's qemu-system-arm");
}

#[test]
fn the_summary_names_what_stays_in_float() {
    let sandbox = Sandbox::with_cases(
        "== m\n(int8[4,4] x) => (y) <float s = {0.1}, int8 z = {0}> {
            real = DequantizeLinear(x, s, z)
            [left] d = Det(real)
            y = QuantizeLinear(d, s, z)
        }",
    );
    assert_holds(&sandbox.ok("kilnc compile m/model.onnx").stderr, "in float  Det (left)");
    assert!(!sandbox.ok("kilnc compile $DIGITS/model.onnx m.c").stderr.contains("in float"));
}

#[test]
fn the_manual_lists_every_misra_rule_that_cppcheck_reports() {
    let sandbox = Sandbox::with_cases(
        "== m\nweights w k\n(int8[1,2,5,5] x, int8[4,2,3,3] w, float[1,6] f, float[6,3] k) => (y, p)
        <float s = {0.1}, int8 z = {1}, int8 none = {0}> {
          y = QLinearConv<pads = [1, 1, 1, 1]>(x, s, z, w, s, none, s, z)  h = MatMul(f, k)  p = Softmax(h)
        }",
    );
    let manual = std::fs::read_to_string(crate::cases::repository().join("docs/firmware.md")).unwrap();
    let listed = manual.lines().filter_map(|line| line.strip_prefix("| ")?.split(" |").next());
    let listed = Vec::from_iter(listed.flat_map(|rules| rules.split(", ")));
    for target in ["portable", "cortex-m4"] {
        sandbox.ok(&format!("kilnc compile m/model.onnx net.c --target {target} --self-test"));
        let macros = "-D__GNUC__=12 -D__ARMEL__ -D__ARM_ARCH=7 -D__ARM_FEATURE_DSP";
        let found = sandbox
            .ok(&format!("cppcheck -q --addon=misra --platform=unix32 {macros} --template={{id}} net.c"))
            .stderr;
        let is_listed =
            |id: &&str| id.strip_prefix("misra-c2012-").is_some_and(|rule| listed.contains(&rule));
        assert_holds(&found, "misra-c2012-8.14");
        assert_eq!(Vec::from_iter(found.lines().filter(|id| !is_listed(id))), [""; 0], "{target}");
    }
}

/// Both end in a short vector, which is loaded anew after each block.
#[test]
fn float_and_half_weights_are_right_in_heliums_inner_loop() {
    let folder = crate::cases::write(
        "== floats\nweights w\n(float[6,9] x, float[9,7] w) => (y) { y = MatMul(x, w) }
== halves\nweights w\natol 1e-2\n(float16[6,40] x, float16[40,15] w) => (y) { y = MatMul(x, w) }",
    );
    for case in ["floats", "halves"].map(|name| folder.path().join(name)) {
        let options = kilnc::Options::new().target(kilnc::Target::CortexM55);
        assert_holds(kilnc::compile(case.join("model.onnx"), &options).unwrap().report(), "(vfma)");
        crate::cases::assert_pass(&[case], &[kilnc_conformance::Executor::Target("cortex-m55")]);
    }
}
