#!/bin/sh
# Compiles, checks and times the example model, and calls it from C.
# It needs Rust, and also a C compiler and Python, which it installs on Debian.
set -e
cd "$(dirname "$0")/.."
. scripts/venv.sh
cargo build --release --locked -p kilnc
PATH=$PWD/target/release:$PATH

set -x
kilnc compile examples/digits/model.onnx target/demo/digits.c
kilnc verify examples/digits/model.onnx --runtime onnxruntime
kilnc bench examples/digits/model.onnx
${CC:-cc} -O2 -Itarget/demo examples/digits/main.c target/demo/digits.c -lm -o target/demo/digits
target/demo/digits
