/* Rust cannot read the header, so this gives it the sizes, and one function for the ports of both exporters. */
#include "llm.h"

const size_t chat_chunk = LLM_DIM0_MAX;
const size_t chat_context = LLM_DIM1_MAX;
const size_t chat_vocabulary = LLM_OUTPUT0_COUNT;
const size_t chat_arena_bytes = LLM_ARENA_BYTES;

/* Each declaration of llm_run makes a model with other ports stop the build. */
int chat_run(void *arena, int count, int total, const int64_t *tokens, const int64_t *mask, const int64_t *positions,
             float *logits) {
#ifdef LLM_INPUT2_RANK
    int llm_run(void *, int, int, const int64_t *, const int64_t *, const int64_t *, float *);
    return llm_run(arena, count, total, tokens, mask, positions, logits);
#else
    /* The graphs of onnxruntime-genai find the positions themselves. */
    int llm_run(void *, int, int, const int64_t *, const int64_t *, float *);
    (void)positions;
    return llm_run(arena, count, total, tokens, mask, logits);
#endif
}
