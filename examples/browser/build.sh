#!/bin/sh
# Builds a page that reads drawn digits into the given folder. Serve it with `python3 -m http.server -d FOLDER`.
# On Debian it needs clang, lld, wasi-libc and libclang-rt-dev-wasm32. The module imports nothing.
set -e
here=$(dirname "$0")
site=${1:?usage: build.sh FOLDER}

"${KILNC:-kilnc}" compile "$here/../digits/model.onnx" "$site/digits.c" --target wasm-simd128 --large-weight-threshold 1K
${CC:-clang} --target=wasm32-wasi -O2 -DDIGITS_NO_LOAD -nostartfiles \
    -Wl,--no-entry,--export=digits,--export=digits_attach "$site/digits.c" -o "$site/digits.wasm"
cp "$here/index.html" "$here/digits.mjs" "$site"
