//! `--target A,B,...`, and the one error of C that meets another processor.

use crate::command::{Sandbox, assert_holds};
use serde_json::Value as Json;

const LIST: &str = "--target cortex-m55,cortex-m4,cortex-m0,rv32imc,x86-64-v3,aarch64,armv7-neon,portable";

#[test]
fn the_macros_choose_the_first_target_that_fits() {
    let sandbox = Sandbox::with_digits();
    sandbox.ok(&format!("kilnc compile model.onnx m.c {LIST} --report m.json --emit-data-file"));
    let report: Json = serde_json::from_str(&sandbox.read("m.json")).unwrap();
    for (compiler, target) in [
        ("arm-none-eabi-gcc -mcpu=cortex-m55 -mfloat-abi=hard", "cortex-m55"),
        ("arm-none-eabi-gcc -mcpu=cortex-m55 -mfloat-abi=soft", "cortex-m4"),
        ("arm-none-eabi-gcc -mcpu=cortex-m4 -mno-unaligned-access", "cortex-m0"),
        ("arm-none-eabi-gcc -mcpu=cortex-m0plus", "cortex-m0"),
        ("arm-none-eabi-gcc -mcpu=cortex-r5", "portable"),
        ("riscv64-unknown-elf-gcc --specs=picolibc.specs -march=rv32imc -mabi=ilp32", "rv32imc"),
        ("x86_64-linux-gnu-gcc -march=x86-64-v3", "x86-64-v3"),
        ("x86_64-linux-gnu-gcc -DM_TARGET=M_TARGET_X86_64_V3", "x86-64-v3"),
        ("x86_64-linux-gnu-gcc", "portable"),
        ("aarch64-linux-gnu-gcc", "aarch64"),
        ("arm-linux-gnueabihf-gcc -mfpu=neon", "armv7-neon"),
        ("arm-linux-gnueabihf-gcc", "portable"),
        ("xtensa-lx106-elf-gcc -isystem /usr/lib/xtensa-lx106-elf/include", "portable"),
    ] {
        let listed =
            report["targets"].as_array().unwrap().iter().find(|one| one["target"] == target).unwrap();
        let macros = sandbox.ok(&format!("{compiler} -E -dM m.h")).stdout;
        assert_holds(&macros, &format!("M_ARENA_BYTES {}\n", listed["arena_bytes"]));
        assert_holds(&macros, &format!("M_WEIGHT_BYTES {}\n", listed["embedded_weight_bytes"]));
        let assembly = sandbox.ok(&format!("{compiler} -std=c99 -Wall -Werror -O1 -S -o - m.c")).stdout;
        assert_holds(&assembly, &format!("m_built_for_{}", target.replace('-', "_")));
        sandbox.ok(&format!("{compiler} -fsyntax-only m_data.c"));
    }
}

#[test]
fn another_compiler_gets_iso_c() {
    let sandbox = Sandbox::with_digits();
    sandbox.ok(&format!("kilnc compile model.onnx m.c {LIST}"));
    std::fs::write(
        sandbox.path("which.c"),
        "#include \"m.h\"\nint is[M_TARGET == M_TARGET_PORTABLE ? 1 : -1];",
    )
    .unwrap();
    sandbox.ok("arm-none-eabi-gcc -mcpu=cortex-m4 -U__GNUC__ -ffreestanding -fsyntax-only which.c");
    sandbox.ok("tcc -c m.c");
}

#[test]
fn c_for_another_processor_stops_with_one_error() {
    let sandbox = Sandbox::with_digits();
    for (targets, compiler) in [
        ("cortex-m4", "x86_64-linux-gnu-gcc"),
        ("cortex-m4", "arm-none-eabi-gcc -mcpu=cortex-m0plus"),
        ("cortex-m55", "arm-none-eabi-gcc -mcpu=cortex-m7"),
        ("x86-64", "aarch64-linux-gnu-gcc"),
        ("armv7-neon", "arm-linux-gnueabihf-gcc"),
        ("cortex-m3,rv32imc", "x86_64-linux-gnu-gcc"),
    ] {
        sandbox.ok(&format!("kilnc compile model.onnx m.c --target {targets}"));
        let messages = sandbox.finish(&mut sandbox.command(&format!("{compiler} -c m.c"))).stderr;
        assert_eq!(messages.matches(": error: ").count(), 1, "{messages}");
        assert_holds(&messages, &format!("--target {targets}"));
    }
}

#[test]
fn a_header_under_other_flags_does_not_link() {
    let sandbox = Sandbox::with_digits();
    sandbox.ok("kilnc compile model.onnx m.c --target x86-64-v3,portable");
    std::fs::write(sandbox.path("main.cpp"), "#include \"m.h\"\n#include \"m.h\"\nint main() {}").unwrap();
    sandbox.ok("x86_64-linux-gnu-gcc -march=x86-64-v3 -c m.c");
    sandbox.ok("x86_64-linux-gnu-g++ -march=x86-64-v3 main.cpp m.o");
    sandbox.fails("x86_64-linux-gnu-g++ main.cpp m.o", 1, "m_built_for_portable");
}

#[test]
fn the_weights_of_another_target_are_refused() {
    let sandbox = Sandbox::with_digits();
    sandbox.ok("kilnc compile model.onnx m.c --target cortex-m4,portable --large-weight-threshold 1K");
    sandbox.assert_runs(r#"assert(!m_load("m.bin") && m_load("m.portable.bin"));"#);
}

#[test]
fn all_targets_round_alike() {
    let sandbox = Sandbox::with_digits();
    sandbox.copy_from("digits_int8", &["model.onnx"]);
    sandbox.ok("kilnc compile model.onnx list/m.c --target portable,cortex-m4");
    sandbox.ok("kilnc compile model.onnx alone/m.c --requantize fixed");
    assert!(sandbox.read("list/m.c").contains(&sandbox.read("alone/m.c")));
}

#[test]
fn the_commands_take_a_list() {
    let sandbox = Sandbox::with_digits();
    let verdicts = sandbox.ok("kilnc verify model.onnx --target cortex-m4,portable").stderr;
    assert_eq!(verdicts.matches("verified").count(), 2, "{verdicts}");
    let run = "kilnc run model.onnx --input $DIGITS/test_data_set_0/input_0.pb --target cortex-m4,portable";
    assert_holds(&sandbox.ok(run).stderr, "this is portable");
    sandbox.fails("kilnc compile model.onnx --target portable,portable", 1, "has portable twice");
    sandbox.fails(
        "kilnc compile model.onnx --target cortex-m4,portable --emit ir",
        1,
        "describes one target",
    );
    sandbox.fails("kilnc tune model.onnx --target cortex-m4,portable --schedules s", 1, "takes one target");
    sandbox.fails(
        "kilnc compile model.onnx --target cortex-m4,portable --ram-budget 1",
        1,
        "target 'cortex-m4'",
    );
    let options = kilnc::Options::new().target_named("cortex-m4, portable").unwrap();
    assert_eq!(kilnc::compile(sandbox.path("model.onnx"), &options).unwrap().typed_report().targets.len(), 2);
}

#[test]
fn new_weights_are_written_for_each_target() {
    let sandbox = Sandbox::with_digits();
    sandbox.ok("kilnc compile model.onnx m.c --target cortex-m4,portable --replaceable-weights");
    sandbox.ok("kilnc weights model.onnx --target cortex-m4,portable --code m.c --output new.bin");
    sandbox.assert_runs(r#"assert(!m_load("new.bin") && m_load("new.portable.bin"));"#);
    sandbox.fails(
        "kilnc weights model.onnx --target cortex-m4 --code m.c --output new.bin",
        1,
        "cortex-m4,portable",
    );
}
