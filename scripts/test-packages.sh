#!/bin/sh
# Tests what users install: the wheel in a clean environment, its CMake package and the build script.
set -e
cd "$(dirname "$0")/.."
. scripts/venv.sh
root=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export KILNC_CACHE_DIR="$work/cache"

expect() { "$2" | grep -F "$1" || { echo "$2 did not print '$1'" >&2; exit 1; }; }

maturin build --quiet --locked --profile dev --out "$work"
# The Python tests leave a core free.
CARGO_TARGET_DIR="$root/target" cargo build --quiet --manifest-path examples/cargo/Cargo.toml &
cargo_build=$!

python3 -m venv "$work/venv"
. "$work/venv/bin/activate"
pip install --quiet --disable-pip-version-check --constraint scripts/requirements.txt "$(echo "$work"/*.whl)[onnx,onnxruntime]"
cp -R examples python/tests "$work"
cd "$work"

kilnc compile examples/digits/model.onnx digits.c
kilnc verify examples/digits/model.onnx --runtime onnxruntime
python -m kilnc run examples/digits/model.onnx --input examples/digits/test_data_set_0/input_0.pb
KILNC_REPOSITORY=$root python -m unittest discover --start-directory tests

cmake -S examples/cmake -B build -DCMAKE_BUILD_TYPE=Release >/dev/null
cmake --build build >/dev/null
expect "portable reads 1, native reads 1" build/two_models
rebuild() { cmake --build build; }
touch examples/digits/model.onnx
expect "Compiling native_digits with kilnc" rebuild

kilnc compile examples/digits/model.onnx digits --package cargo --quiet
cargo build --quiet --manifest-path digits/Cargo.toml --target-dir "$root/target/examples"

cmake -S examples/firmware -B firmware >/dev/null
emulate() { cmake --build firmware --target emulate </dev/null; }
expect "self-tests pass; int8 reads 1, float reads 1" emulate

wait $cargo_build
expect "a 1" "$root/target/debug/digits"

KILNC=$(command -v kilnc) "$root/.venv/bin/python" -m unittest discover --start-directory "$root/examples/tests"
