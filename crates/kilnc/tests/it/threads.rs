//! `--threads`, on layers that are large enough to be split.

use crate::cases;
use crate::command::{Sandbox, assert_holds};
use kilnc::conformance::{self, Executor};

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
