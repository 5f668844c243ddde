/* The best level that the processor and the system support: 4 for AVX-512, 3 for AVX2 and FMA, or else 1. With VNNI,
 * 4 becomes 6 and 3 becomes 5. It asks the processor itself, as some linkers lack the library behind
 * __builtin_cpu_supports. */
#define kc_includes(level, other) ((other) == 4 ? (level) == 4 || (level) == 6 : (other) == 5 ? (level) == 5 : (level) >= (other))
/* An older compiler lacks AVX-VNNI, and builds that level from AVX2. */
#if (defined(__clang__) && __clang_major__ < 14) || (!defined(__clang__) && (!defined(__GNUC__) || __GNUC__ < 11))
#define KC_LACKS_AVX_VNNI
#undef KC_KERNEL_V5
#undef KC_INLINE_V5
#define KC_KERNEL_V5 KC_KERNEL_V3
#define KC_INLINE_V5 KC_INLINE_V3
#define kc_has_vnni() (kc_level() == 6)
#else
#define kc_has_vnni() (kc_level() >= 5)
#endif
#if defined(KILNC_X86_LEVEL)
#define kc_level() (KILNC_X86_LEVEL)
#else
#if defined(__GNUC__) || defined(__clang__)
#define KC_MAYBE_UNUSED __attribute__((unused))
#define kc_cpuid(r, leaf, part) __asm__ __volatile__("cpuid" : "=a"(r[0]), "=b"(r[1]), "=c"(r[2]), "=d"(r[3]) : "a"(leaf), "c"(part))
#define kc_read_saved_state(low) __asm__ __volatile__("xgetbv" : "=a"(low) : "c"(0) : "edx")
#define kc_recall(known) __atomic_load_n(&known, __ATOMIC_RELAXED)
#define kc_remember(known, level) __atomic_store_n(&known, level, __ATOMIC_RELAXED)
#else
#include <intrin.h>
#define KC_MAYBE_UNUSED
#define kc_cpuid(r, leaf, part) __cpuidex((int *)r, leaf, part)
#define kc_read_saved_state(low) (low = (unsigned)_xgetbv(0))
#define kc_recall(known) (known)
#define kc_remember(known, level) _InterlockedExchange(&known, level)
#endif
KC_KERNEL int kc_find_level(void) {
    const unsigned fma_osxsave_avx = 0x18001000u, avx2 = 0x20u, avx512_f_dq_bw_vl = 0xC0030000u;
    const unsigned ymm_state = 0x06u, zmm_state = 0xE0u, avx512_vnni = 0x800u, avx_vnni = 0x10u;
    unsigned last[4], basic[4], extended[4], further[4], saved;
    kc_cpuid(last, 0, 0);
    kc_cpuid(basic, 1, 0);
    if (last[0] < 7 || (basic[2] & fma_osxsave_avx) != fma_osxsave_avx) return 1;
    kc_cpuid(extended, 7, 0);
    kc_read_saved_state(saved);
    if ((extended[1] & avx2) == 0 || (saved & ymm_state) != ymm_state) return 1;
    if ((extended[1] & avx512_f_dq_bw_vl) == avx512_f_dq_bw_vl && (saved & zmm_state) == zmm_state)
        return (extended[2] & avx512_vnni) != 0 ? 6 : 4;
    if (extended[0] < 1) return 3;
    kc_cpuid(further, 7, 1);
    return (further[0] & avx_vnni) != 0 ? 5 : 3;
}
KC_MAYBE_UNUSED static int kc_level(void) {
    static volatile long known;
    if (kc_recall(known) == 0) kc_remember(known, kc_find_level());
    return (int)kc_recall(known);
}
#endif
