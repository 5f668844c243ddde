/* Each tap of a convolution reads inputs that the tap before read too. GCC carries them between iterations
 * although the sums need the registers, and so spills them, here to integer registers. Seen with gcc 12.2.
 * Check: gcc -O2 $FLAGS -S "$FILE" -o a.s && grep -q vfmadd a.s && ! grep -e vmovd -e '(%r[sb]p)' a.s
 */
#include <immintrin.h>

#ifdef WORKAROUND
#pragma GCC optimize("no-predictive-commoning")
#endif

#define EACH_PIXEL(DO) DO(0) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6) DO(7) DO(8) DO(9) DO(10) DO(11)
#define CLEAR(n) __m256 sum##n = {0};
#define ADD(n) sum##n = _mm256_fmadd_ps(_mm256_set1_ps(x[n / 6 * 64 + n % 6 + tap]), w[tap], sum##n);
#define STORE(n) y[n] = sum##n;

/* Two rows of six pixels. */
__attribute__((target("avx2,fma"))) void tile(const float *x, const __m256 *w, __m256 *y) {
    EACH_PIXEL(CLEAR)
    for (long tap = 0; tap < 7; tap++) {
        EACH_PIXEL(ADD)
    }
    EACH_PIXEL(STORE)
}
