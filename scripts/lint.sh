#!/bin/sh
# Checks formatting, lints and Python types.
set -e
cd "$(dirname "$0")/.."
. scripts/venv.sh
cargo fmt --all --check
cargo clippy --workspace --all-targets --locked -- -D warnings
python scripts/generate_schemas.py --check
python scripts/generate_codebooks.py --check
ruff check .
ruff format --check .
mypy $(git ls-files '*.py' | grep -Ev '(^|/)tests/')
