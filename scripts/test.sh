#!/bin/sh
# Sets up the Python packages that serve as references, and runs every test. Arguments go to `cargo test`.
set -e
cd "$(dirname "$0")/.."
. scripts/venv.sh
exec cargo test --workspace --locked --no-fail-fast "$@"
