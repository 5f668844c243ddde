#if KC_LANES >= 8
#include <immintrin.h>
#elif defined(__SSE2__)
#include <emmintrin.h>
#elif defined(__AARCH64EL__) && defined(__ARM_NEON)
#include <arm_neon.h>
#elif defined(__wasm_simd128__)
#include <wasm_simd128.h>
#endif
/* Each kernel keeps one of its bodies, which leaves the helpers of the others unused. */
#pragma GCC diagnostic ignored "-Wunused-function"
