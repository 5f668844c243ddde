//! Any file stem gives a name that builds, and a name that would not is refused.

use crate::command::{Sandbox, assert_holds};
use std::collections::BTreeSet;
use std::fs;

const SMALL: &str = "== m\n(float[2] run) => (float[2] y) { y = Exp(run) }";
const HEADERS: &str = "assert complex ctype errno fcntl float limits math pthread signal stdatomic stdint stdio \
    stdlib string sys/stat time unistd wchar";

fn includes() -> String {
    HEADERS.split(' ').map(|header| format!("#include <{header}.h>\n")).collect()
}

#[test]
fn awkward_stems_build_beside_the_c_library() {
    let sandbox = Sandbox::with_cases(SMALL);
    for stem in "strerror x index y1 exp main atomic I kc status arena file input0 kilnc 3d".split(' ') {
        sandbox
            .ok(&format!("kilnc compile m/model.onnx {stem}.c --emit-testbench --large-weight-threshold 1"));
        let unit = format!("{}#include \"{stem}.h\"\n#include \"{stem}.c\"\n", includes());
        fs::write(sandbox.path("unit.c"), unit).unwrap();
        sandbox.ok("cc -Wall -Wextra -Werror unit.c -lm -o unit");
        assert_holds(&sandbox.ok("./unit").stdout, "\"outputs\"");
    }
    assert_holds(&sandbox.ok("kilnc compile m/model.onnx x.c").stderr, "the symbols start with model_x");
    assert_holds(&sandbox.ok("kilnc compile m/model.onnx features.c").stderr, "hides the C library's");
}

#[test]
fn every_word_of_the_standard_headers_is_refused_or_free() {
    let sandbox = Sandbox::with_digits();
    fs::write(sandbox.path("headers.c"), includes()).unwrap();
    let text = sandbox.ok("cc -E -P -dD headers.c").stdout;
    let words: BTreeSet<&str> = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').collect();
    let free = Vec::from_iter(words.iter().filter(|word| kilnc_codegen::check_model_name(word).is_ok()));
    assert!(free.len() > 50 && free.len() < words.len() / 4, "{} of {}", free.len(), words.len());
    let declarations: String = free.iter().map(|name| format!("int {name}(const float x[3]);\n")).collect();
    fs::write(sandbox.path("headers.c"), includes() + &declarations).unwrap();
    sandbox.ok("cc -Wall -Werror -fsyntax-only headers.c");
}

#[test]
fn an_explicit_name_works_or_is_refused_with_another() {
    let sandbox = Sandbox::with_cases(SMALL);
    sandbox.fails(
        "kilnc compile m/model.onnx --model-name x",
        2,
        "has X_OK\n  help: try --model-name model_x",
    );
    for name in ["kilnc", "kilnc_word", "count"] {
        sandbox.ok(&format!("kilnc verify m/model.onnx --model-name {name} --cc 'cc -Wall -Werror'"));
    }
    sandbox.ok("kilnc verify m/model.onnx --model-name run_main --target cortex-m4");
}
