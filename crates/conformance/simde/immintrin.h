/* Stands in for the compiler's header, so that C for AVX-512 and VNNI runs on any processor. SIMDe does the work;
 * what Debian 12's release of it lacks follows. */
#pragma once
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/fma.h>

#define __mmask16 simde__mmask16
/* Registers of 512 bits cannot be named. */
#define __asm__(...) (void)0

/* The first `count` lanes that the mask has, converted. The others are zero, or stay as they are. */
#define MOVE(To, to, From, from, count, mask) \
    for (int n = 0; n < count; n++) \
        if ((mask) >> n & 1) { \
            From lane; \
            memcpy(&lane, (const char *)(from) + n * sizeof lane, sizeof lane); \
            memcpy((char *)(to) + n * sizeof(To), &(To){(To)lane}, sizeof(To)); \
        }
#define CONVERT(name, Result, To, Source, From, count) \
    static inline Result name(Source a) { \
        Result r; \
        MOVE(To, &r, From, &a, count, ~0u) return r; \
    }
#define LOAD(name, Result, Lane) \
    static inline Result name(unsigned mask, const void *p) { \
        Result r = {0}; \
        MOVE(Lane, &r, Lane, p, 16, mask) return r; \
    }
#define STORE(name, To, Source, From) \
    static inline void name(void *p, unsigned mask, Source a) { MOVE(To, p, From, &a, 16, mask) }

#ifndef _mm512_cvtepi8_epi32
CONVERT(_mm512_cvtepi8_epi32, __m512i, int32_t, __m128i, int8_t, 16)
CONVERT(_mm512_cvtepu8_epi32, __m512i, int32_t, __m128i, uint8_t, 16)
CONVERT(_mm512_cvtepi16_epi32, __m512i, int32_t, __m256i, int16_t, 16)
CONVERT(_mm512_cvtepu8_epi16, __m512i, int16_t, __m256i, uint8_t, 32)
CONVERT(_mm512_cvtepi32_epi16, __m256i, int16_t, __m512i, int32_t, 16)
CONVERT(_mm512_cvtepi32_epi8, __m128i, int8_t, __m512i, int32_t, 16)
CONVERT(_mm512_cvtepi32_ps, __m512, float, __m512i, int32_t, 16)
CONVERT(_mm512_cvttps_epi32, __m512i, int32_t, __m512, float, 16)
LOAD(_mm512_maskz_loadu_ps, __m512, float)
LOAD(_mm_maskz_loadu_epi8, __m128i, int8_t)
LOAD(_mm256_maskz_loadu_epi16, __m256i, int16_t)
LOAD(_mm512_maskz_loadu_epi32, __m512i, int32_t)
STORE(_mm512_mask_storeu_epi32, int32_t, __m512i, int32_t)
STORE(_mm512_mask_storeu_ps, float, __m512, float)
STORE(_mm512_mask_cvtepi32_storeu_epi16, int16_t, __m512i, int32_t)
STORE(_mm512_mask_cvtepi32_storeu_epi8, int8_t, __m512i, int32_t)

static inline __m512i _mm512_srav_epi32(__m512i a, __m512i b) {
    int32_t values[16], counts[16];
    memcpy(values, &a, sizeof a);
    memcpy(counts, &b, sizeof b);
    for (int n = 0; n < 16; n++) values[n] >>= counts[n];
    return _mm512_loadu_si512(values);
}
#define _mm512_srai_epi32(a, count) _mm512_srav_epi32(a, _mm512_set1_epi32(count))

static inline __m512 _mm512_shuffle_f32x4(__m512 a, __m512 b, int order) {
    __m512 r;
    for (int n = 0; n < 4; n++) memcpy((char *)&r + 16 * n, (char *)(n < 2 ? &a : &b) + 16 * (order >> 2 * n & 3), 16);
    return r;
}
#endif
#define _mm256_dpbusd_avx_epi32 _mm256_dpbusd_epi32
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16
