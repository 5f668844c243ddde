/* Twelve sums, three weights and one input take all sixteen registers. GCC then loads a weight again for each
 * use, as the memory operand of a multiply-add. Seen with gcc 12.2 on x86-64.
 * Check: gcc -O2 $FLAGS -S "$FILE" -o a.s && grep -q vfmadd a.s && ! grep 'vfmadd.*(' a.s
 */
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,fma")))

AVX2 static inline __m256 load(const float *p) {
    __m256 a = _mm256_loadu_ps(p);
#ifdef WORKAROUND
    __asm__("" : "+v"(a));
#endif
    return a;
}

#define EACH_ROW(DO) DO(0) DO(1) DO(2) DO(3)
#define CLEAR(n) __m256 a##n = {0}, b##n = {0}, c##n = {0};
#define ADD(n) \
    input = _mm256_set1_ps(x[n * 64]); \
    a##n = _mm256_fmadd_ps(input, wa, a##n); \
    b##n = _mm256_fmadd_ps(input, wb, b##n); \
    c##n = _mm256_fmadd_ps(input, wc, c##n);
#define STEP wa = load(w), wb = load(w + 8), wc = load(w + 16); EACH_ROW(ADD) x += 1, w += 24;
#define STORE(n) y[n * 3] = a##n, y[n * 3 + 1] = b##n, y[n * 3 + 2] = c##n;

AVX2 void tile(const float *x, const float *w, __m256 *y) {
    __m256 input, wa, wb, wc;
    EACH_ROW(CLEAR)
    for (int k = 0; k < 32; k++) {
        STEP
        STEP
    }
    EACH_ROW(STORE)
}
