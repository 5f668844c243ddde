#!/bin/sh
# usage: build.sh [MODEL [FOLDER]]
# Builds FOLDER/transcribe from a Whisper model: a name on the Hugging Face Hub, or a folder.
set -e
here=$(dirname "$0")
. "$here/../hub/steps.sh"

begin "${2:-$target/transcribe}"
export_unless_present decoder_with_past_model.onnx "${1:-openai/whisper-tiny}" \
    --task automatic-speech-recognition-with-past --no-post-process
python3 "$here/add_front_end.py" "$onnx" "$work/encoder.onnx"

# The encoder's result and both attention caches stay in the arena. Whisper has 448 positions for text.
"${KILNC:-kilnc}" compile --output "$result/whisper.c" --target native --large-weight-threshold 1K \
    --entry encode="$work/encoder.onnx" \
    --entry start="$onnx/decoder_model.onnx" \
    --entry step="$onnx/decoder_with_past_model.onnx" \
    --state encoder_hidden_states=last_hidden_state --state 'past_key_values.*=present.*' \
    --input-dim batch_size=1 --input-dim decoder_sequence_length=1 --max-dim past_decoder_sequence_length=448

cp "$onnx/tokenizer.json" "$onnx/generation_config.json" "$result"
finish transcribe
