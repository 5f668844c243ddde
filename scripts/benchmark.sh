#!/bin/sh
# Races kilnc against its peers, and rewrites the table and the chart of docs/performance.md.
# Arguments go to benchmark.py; see --help.
set -e
cd "$(dirname "$0")/.."
venv=target/benchmark-venv
if [ ! -f $venv/ready ]; then
    python3 -m venv $venv
    pip="$venv/bin/pip install --quiet --disable-pip-version-check --constraint scripts/requirements.txt"
    $pip onnx onnxruntime huggingface_hub emx-onnx-cgen==1.4.0
    $pip --no-deps openvino==2026.5.1 # without its telemetry client
    touch $venv/ready
fi
[ -n "$KILNC" ] || cargo build --release --locked -p kilnc
export KILNC="${KILNC:-$PWD/target/release/kilnc}" PATH="$PWD/$venv/bin:$PATH" ORT_DISABLE_TELEMETRY=1
exec python -B scripts/benchmark.py "$@"
