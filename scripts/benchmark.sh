#!/bin/sh
# Measures kilnc against its peers, and rewrites docs/performance.md and the table of figures in README.md.
# Arguments go to benchmark.py; see --help. $KILNC names a `kilnc` to measure in place of a new release build.
set -e
root=$(CDPATH= cd -- "$(dirname "$0")/.." && pwd)
venv=$root/target/benchmark-venv
packages="onnx onnxruntime ai-edge-litert huggingface_hub emx-onnx-cgen==1.4.0"
openvino=openvino==2026.5.1
wanted=$(echo "$packages $openvino" | cat - "$root/scripts/requirements.txt")
if [ "$wanted" != "$(cat "$venv/ready" 2>/dev/null)" ]; then
    python3 -m venv "$venv"
    install() { "$venv/bin/pip" install --quiet --disable-pip-version-check -c "$root/scripts/requirements.txt" "$@"; }
    install $packages
    install --no-deps $openvino # without its telemetry client
    echo "$wanted" >"$venv/ready"
fi
if [ -z "$KILNC" ]; then
    (cd "$root" && cargo build --release --locked -p kilnc)
    KILNC=$root/target/release/kilnc
fi
# The Python package looks for the command on the PATH. It is timed with its bytecode cached, as an installed one has it.
ln -sf "$(realpath "$(command -v "$KILNC")")" "$venv/bin/kilnc"
unset PYTHONDONTWRITEBYTECODE
export PATH="$venv/bin:$PATH" PYTHONPATH="$root/python" PYTHONPYCACHEPREFIX="$venv/bytecode"
export ORT_DISABLE_TELEMETRY=1 OPENBLAS_NUM_THREADS=1
exec python "$root/scripts/benchmark.py" "$@"
