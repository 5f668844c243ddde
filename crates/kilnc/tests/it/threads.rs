//! `--threads`, on layers that are large enough to be split.

use crate::cases;
use crate::command::{Sandbox, assert_holds};
use kilnc_conformance::{self as conformance, Executor};
use std::fs;

const LARGE: &str = "
== large
weights w d m
atol 1e-3
(float[1,33,45,47] x, float[40,33,3,3] w, float[40,1,3,3] d, float[47,131] m) => (y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, w)
    b = Conv<group = 40, pads = [1, 1, 1, 1]>(a, d)
    c = Tanh(b)
    y = MatMul(c, m)
}
";

#[test]
fn two_threads_give_the_bits_of_one() {
    let sandbox = Sandbox::with_cases(LARGE);
    sandbox.ok("kilnc compile large/model.onnx m.c --target native --threads 2");
    assert_holds(&sandbox.read("m.c"), "#pragma omp parallel");
    cases::assert_pass(&conformance::cases(&sandbox.path("large")), &[Executor::Threads]);
}

#[test]
fn cmake_builds_threaded_code_with_openmp() {
    let sandbox = Sandbox::with_cases(LARGE);
    let project = format!(
        "cmake_minimum_required(VERSION 3.18)
        project(threads C)
        include([[{}]])
        kilnc_add_model(net large/model.onnx FLAGS --threads 2)",
        cases::repository().join("cmake/kilnc.cmake").display()
    );
    fs::write(sandbox.path("CMakeLists.txt"), project).unwrap();
    sandbox.ok(&format!("cmake -B build '-DKILNC_EXECUTABLE={}'", env!("CARGO_BIN_EXE_kilnc")));
    sandbox.ok("cmake --build build");
    assert_holds(&sandbox.ok("nm build/libnet.a").stdout, "GOMP_parallel");
}

/// clang moves a parallel region to a function that lacks the `target` attribute of the one around it.
#[cfg(target_arch = "x86_64")]
#[test]
fn clang_builds_threaded_vector_code_with_no_flag_for_the_processor() {
    let sandbox = Sandbox::with_cases(LARGE);
    sandbox.ok("kilnc verify large/model.onnx --target x86-64-v3 --threads 2 --cc 'clang-19 -O2 -fopenmp'");
    sandbox.ok("kilnc compile large/model.onnx m.c --target x86-64-v4 --threads 2");
    sandbox.ok("clang-19 -O2 -fopenmp -Wall -Werror -c m.c");
    assert_holds(&sandbox.ok("nm m.o").stdout, "__kmpc_fork_call");
}
