/* The best level that the processor and the system support: 4 for AVX-512, 3 for AVX2 and FMA, or else 1. */
#if defined(KILNC_X86_LEVEL)
#define kc_level() (KILNC_X86_LEVEL)
#elif defined(_WIN32)
#include <intrin.h>
#if defined(__GNUC__) || defined(__clang__)
__attribute__((target("xsave"), unused))
#endif
static int kc_level(void) {
    static volatile long known;
    if (known == 0) {
        const unsigned fma_osxsave_avx = 0x18001000u, avx2 = 0x20u, avx512_f_dq_bw_vl = 0xC0030000u;
        int last[4], basic[4], extended[4];
        long level = 1;
        __cpuidex(last, 0, 0);
        __cpuidex(basic, 1, 0);
        __cpuidex(extended, 7, 0);
        if (last[0] >= 7 && (~(unsigned)basic[2] & fma_osxsave_avx) == 0 && ((unsigned)extended[1] & avx2) != 0) {
            const unsigned unsaved = ~(unsigned)_xgetbv(0), missing = ~(unsigned)extended[1] & avx512_f_dq_bw_vl;
            level = (unsaved & 0x06u) != 0 ? 1 : (unsaved & 0xE0u) != 0 || missing != 0 ? 3 : 4;
        }
        _InterlockedExchange(&known, level);
    }
    return (int)known;
}
#else
#define kc_has(feature) __builtin_cpu_supports(feature)
#define kc_level() (!kc_has("avx2") || !kc_has("fma") ? 1 : \
    kc_has("avx512f") && kc_has("avx512bw") && kc_has("avx512dq") && kc_has("avx512vl") ? 4 : 3)
#endif
