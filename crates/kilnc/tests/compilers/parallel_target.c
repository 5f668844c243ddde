/* The function that clang outlines for an OpenMP region lacks the target attribute of the one around it,
 * so the region cannot use that target's intrinsics. Seen with clang 19.
 * Check: clang-19 -O2 -fopenmp $FLAGS -c "$FILE"
 */
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2")))

#ifdef WORKAROUND
AVX2 static void clear_eight(float *y) { _mm256_storeu_ps(y, _mm256_setzero_ps()); }
#endif

AVX2 void clear(float *y) {
#pragma omp parallel for
    for (int i = 0; i < 4; i++) {
#ifdef WORKAROUND
        clear_eight(y + i * 8);
#else
        _mm256_storeu_ps(y + i * 8, _mm256_setzero_ps());
#endif
    }
}
