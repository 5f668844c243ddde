//! The CMake package, in projects as people write them.

use crate::cases;
use crate::command::{Sandbox, assert_holds};
use std::fs;

/// Writes a project, and gives the command that configures it in `build`.
fn project(sandbox: &Sandbox, body: &str) -> String {
    fs::write(sandbox.path("CMakeLists.txt"), format!("cmake_minimum_required(VERSION 3.19)\n{body}"))
        .unwrap();
    let package = cases::repository().join("cmake");
    format!(
        "cmake -B build '-Dkilnc_DIR={}' '-DKILNC_EXECUTABLE={}'",
        package.display(),
        env!("CARGO_BIN_EXE_kilnc")
    )
}

#[test]
fn a_cxx_project_builds_models_and_tracks_their_files() {
    let sandbox = Sandbox::with_digits();
    let main = "#include \"large.h\"\n#include \"embedded.h\"
        int main() { return !large_load(\"build/copy.bin\") || embedded_arena_bytes() == 0; }";
    fs::write(sandbox.path("main.cpp"), main).unwrap();
    let configure = project(
        &sandbox,
        "project(p CXX)
        set(CMAKE_C_STANDARD 90)
        set(CMAKE_C_EXTENSIONS OFF)
        find_package(kilnc REQUIRED)
        kilnc_add_model(large model.onnx FLAGS --large-weight-threshold 1K)
        kilnc_add_model(embedded model.onnx FLAGS --emit-data-file)
        get_target_property(weights large KILNC_WEIGHTS)
        add_custom_command(OUTPUT copy.bin COMMAND cp ${weights} copy.bin DEPENDS large ${weights})
        add_executable(app main.cpp copy.bin)
        target_link_libraries(app PRIVATE large embedded)",
    );
    sandbox.ok(&configure);
    sandbox.ok("cmake --build build");
    sandbox.ok("build/app");
    assert!(!sandbox.ok("cmake --build build").stdout.contains("with kilnc"));

    fs::remove_file(sandbox.path("build/kilnc/large/large.bin")).unwrap();
    assert_holds(&sandbox.ok("cmake --build build").stdout, "Compiling large with kilnc");
    sandbox.ok("build/app");
}

#[test]
fn entries_make_one_library() {
    let sandbox = Sandbox::with_digits();
    fs::copy(sandbox.path("model.onnx"), sandbox.path("other.onnx")).unwrap();
    let configure = project(
        &sandbox,
        "project(p C)
        find_package(kilnc REQUIRED)
        kilnc_add_model(net ENTRIES one=model.onnx other=other.onnx FLAGS --target portable)",
    );
    sandbox.ok(&configure);
    sandbox.ok("cmake --build build");
    assert_holds(&sandbox.read("build/kilnc/net/net.h"), "int net_other_run(");
    fs::copy(sandbox.path("model.onnx"), sandbox.path("other.onnx")).unwrap();
    assert_holds(&sandbox.ok("cmake --build build").stdout, "Compiling net with kilnc");
}

#[test]
fn the_c_is_optimised_unless_the_project_names_a_level() {
    let sandbox = Sandbox::with_digits();
    let configure = project(
        &sandbox,
        "project(p C)
        set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
        add_compile_options(${OPTIONS})
        find_package(kilnc REQUIRED)
        kilnc_add_model(net model.onnx)",
    );
    for (settings, level) in [
        ("", "-O2"),
        ("-DCMAKE_BUILD_TYPE=Debug", "-O2"),
        ("-DCMAKE_BUILD_TYPE=MinSizeRel", "-Os"),
        ("-DCMAKE_C_FLAGS=-O1", "-O1"),
        ("-DOPTIONS=-O3", "-O3"),
    ] {
        sandbox.ok(&format!("{configure} -DCMAKE_BUILD_TYPE= -DCMAKE_C_FLAGS= -DOPTIONS= {settings}"));
        let commands = sandbox.read("build/compile_commands.json");
        assert_eq!(commands.split(' ').rfind(|word| word.starts_with("-O")), Some(level), "{settings}");
    }
}

#[test]
fn the_target_is_the_compilers_unless_the_project_names_one() {
    let sandbox = Sandbox::with_digits();
    let configure = project(
        &sandbox,
        "project(p C)\nfind_package(kilnc REQUIRED)\nkilnc_add_model(net model.onnx FLAGS ${OWN})",
    );
    for (compiler, flags, own, target) in [
        ("x86_64-linux-gnu-gcc", "", "", "x86-64"),
        ("x86_64-linux-gnu-gcc", "", "--target=portable", "portable"),
        ("aarch64-linux-gnu-gcc", "", "", "aarch64"),
        ("arm-linux-gnueabihf-gcc", "-mfpu=neon", "", "armv7-neon"),
        ("arm-none-eabi-gcc", "-mcpu=cortex-m0plus", "", "cortex-m0"),
        ("arm-none-eabi-gcc", "-mcpu=cortex-m7 -mfloat-abi=hard", "", "cortex-m7"),
        ("arm-none-eabi-gcc", "-mcpu=cortex-m4 -mfloat-abi=hard", "", "cortex-m4"),
        ("arm-none-eabi-gcc", "-mcpu=cortex-m33 -mfloat-abi=hard", "", "cortex-m33"),
        ("arm-none-eabi-gcc", "-mcpu=cortex-r5", "", "portable"),
    ] {
        let _ = fs::remove_dir_all(sandbox.path("build"));
        sandbox.ok(&format!(
            "{configure} -DCMAKE_SYSTEM_NAME=Generic -DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY \
             -DCMAKE_C_COMPILER={compiler} '-DCMAKE_C_FLAGS={flags} -O0' -DOWN={own}"
        ));
        sandbox.ok("cmake --build build");
        assert_holds(&sandbox.read("build/kilnc/net/net.h"), target);
    }
}

#[test]
fn both_ends_of_a_range_of_versions_count() {
    let sandbox = Sandbox::with_digits();
    let configure = project(&sandbox, "project(p C)\nfind_package(kilnc ${WANTED} REQUIRED)");
    let own = env!("CARGO_PKG_VERSION");
    for wanted in ["0.0.1", &format!("0.0.1...{own}"), &format!("{own}...<999")] {
        sandbox.ok(&format!("{configure} -DWANTED={wanted}"));
    }
    for wanted in ["999", "0.0.1...0.0.2", &format!("0.0.1...<{own}")] {
        sandbox.fails(&format!("{configure} -DWANTED={wanted}"), 1, "considered but not accepted");
    }
}
