/* Rust cannot read the header, so this gives it the sizes. */
#include "whisper.h"

const size_t whisper_window_samples = WHISPER_ENCODE_INPUT0_COUNT;
const size_t whisper_vocabulary = WHISPER_STEP_OUTPUT0_COUNT;

/* These are the types that whisper.rs declares. A model with other ports stops the build here. */
int whisper_encode_run(void *arena, const float *audio);
int whisper_start_run(void *arena, const int64_t *token, float *logits);
int whisper_step_run(void *arena, const int64_t *token, float *logits);
