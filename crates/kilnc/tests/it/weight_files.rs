//! `NAME_load` and `NAME_attach`.

use crate::command::Sandbox;
use std::fs;

const PRODUCT: &str = "
== product
weights w
feed w = np.ones(shape)
(float[1,512] x, float[512,512] w) => (y) { y = MatMul(x, w) }
";

const CHECKS: &str = r#"#include "m.h"
#include <assert.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static int run(void) {
    float x[512] = {1, 2}, y[512];
    int status = m_run(malloc(m_arena_bytes() + 1), x, y);
    assert(status != M_OK || (y[0] == 3 && y[511] == 3));
    return status;
}

int main(void) {
    int file = open("m.bin", O_RDONLY);
    size_t size = (size_t)lseek(file, 0, SEEK_END);
    const char *mapped = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    char *copy = aligned_alloc(M_WEIGHTS_ALIGN, size + M_WEIGHTS_ALIGN);
    assert(run() == M_WEIGHTS_NOT_LOADED);
    assert(!m_attach(NULL, size) && !m_attach(mapped, 0) && !m_attach(mapped, size - 1) && !m_attach(mapped, size + 1));
    assert(!m_attach(memcpy(copy + M_WEIGHTS_ALIGN / 2, mapped, size), size));
    assert(run() == M_WEIGHTS_NOT_LOADED);
    assert(m_attach(mapped, size) && run() == M_OK);
    for (size_t at = 0; at < size; at = at < 80 ? at + 1 : at + 65521) {
        memcpy(copy, mapped, size);
        copy[at] ^= 1;
        assert(!m_attach(copy, size) && run() == M_OK);
    }
#ifndef M_NO_LOAD
    assert(!m_load("m.h") && run() == M_OK);
    assert(m_load("m.bin") && munmap((void *)mapped, size) == 0 && run() == M_OK);
#endif
    return 0;
}
"#;

#[test]
fn attached_weights_are_checked_and_used_in_place() {
    let sandbox = Sandbox::with_cases(PRODUCT);
    fs::write(sandbox.path("main.c"), CHECKS).unwrap();
    for target in ["portable", "native"] {
        sandbox.ok(&format!(
            "kilnc compile product/model.onnx m.c --target {target} --large-weight-threshold 1K"
        ));
        for (flags, has_buffer) in [("", true), ("-DM_NO_LOAD", false)] {
            sandbox.ok(&format!("cc -O1 -Wall -Wextra -Werror {flags} main.c m.c -lm -o program"));
            sandbox.ok("./program");
            let sizes = sandbox.ok("size program").stdout;
            let static_bytes: u64 =
                sizes.lines().nth(1).unwrap().split_whitespace().nth(2).unwrap().parse().unwrap();
            assert_eq!(static_bytes > 1 << 20, has_buffer);
        }
    }
}

#[test]
fn a_model_without_a_weight_file_attaches_anything() {
    let sandbox = Sandbox::with_digits();
    sandbox.ok("kilnc compile model.onnx m.c");
    let program = "#include \"m.h\"\nint main(void) { return !m_attach(NULL, M_WEIGHTS_ALIGN); }\n";
    fs::write(sandbox.path("main.c"), program).unwrap();
    sandbox.ok("cc main.c m.c -lm -o program");
    sandbox.ok("./program");
}
