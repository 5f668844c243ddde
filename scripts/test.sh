#!/bin/sh
# Installs the tools that the tests drive (on Debian) and the Python packages that serve as references, and runs
# every test. With arguments, it runs only `cargo test` with them.
set -e
cd "$(dirname "$0")/.."
scripts/install-tools.sh
. scripts/venv.sh
cargo test --workspace --locked --no-fail-fast "$@"
[ $# -gt 0 ] || scripts/test-packages.sh
