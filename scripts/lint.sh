#!/bin/sh
# Checks formatting, lints and Python types, and that the fuzzers compile.
set -e
cd "$(dirname "$0")/.."
. scripts/venv.sh
cargo fmt --all --check
cargo clippy --workspace --all-targets --locked -- -D warnings
# The fuzzers are a package apart, as running them needs a nightly compiler.
cp Cargo.lock fuzz/
cargo check --quiet --manifest-path fuzz/Cargo.toml --no-default-features --target-dir target
python scripts/generate_schemas.py --check
python scripts/generate_codebooks.py --check
ruff check .
ruff format --check .
# Some scripts are only for Linux, and the package is for Windows too.
mypy --platform linux $(git ls-files '*.py' | grep -Ev '(^|/)tests/')
mypy --platform win32 --cache-dir .mypy_cache/windows python/kilnc
