#!/bin/sh
# usage: build.sh [MODEL [FOLDER]]
# Builds FOLDER/chat from a language model: a name on the Hugging Face Hub, or a folder.
set -e
here=$(dirname "$0")
. "$here/../hub/steps.sh"
context=${CONTEXT:-2048}

begin "${2:-$target/chat}"
export_unless_present model.onnx "${1:-HuggingFaceTB/SmolLM2-135M-Instruct}" --task text-generation-with-past

# The cache stays in the arena, and a prompt pays for one row of logits. Exporters name the lengths differently, so
# they are given as axes.
"${KILNC:-kilnc}" compile "$onnx/model.onnx" "$result/llm.c" --target native --large-weight-threshold 1K \
    --state 'past_key_values.*=present.*' --last logits:1 --input-dim batch_size=1 --max-dim input_ids:1=128 \
    --max-dim attention_mask:1="$context" --max-dim past_key_values.0.key:2="$context"

cp "$onnx/tokenizer.json" "$result"
python3 "$here/write_settings.py" "$onnx" "$result/settings.json"
finish chat
