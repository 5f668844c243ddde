#!/bin/sh
# Installs the tools that the tests drive (on Debian) and the Python packages that serve as references, and runs
# every test. With arguments, it runs only `cargo test` with them. `--quick` needs one C compiler and no emulator.
set -e
cd "$(dirname "$0")/.."
if [ "${1-}" = --quick ]; then
    . scripts/venv.sh
    cargo test --workspace --locked --lib
    KILNC_QUICK=1 cargo test --workspace --locked --test cases -- --quiet
    cargo test --workspace --locked --test it -- api:: commands:: failures:: overwriting:: state:: \
        --skip the_example_program_recognises_its_digit # It also builds with clang and tcc.
    exit
fi
scripts/install-tools.sh
. scripts/venv.sh
cargo test --workspace --locked --no-fail-fast "$@"
[ $# -gt 0 ] || scripts/test-packages.sh
