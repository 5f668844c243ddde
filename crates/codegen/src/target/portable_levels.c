/* The floats in a vector, by what the compiler builds for. With 1, all that is left of this file is ISO C99. */
#if defined(KILNC_LANES)
#define KC_LANES KILNC_LANES
#elif !defined(__GNUC__) || (!defined(__clang__) && __GNUC__ < 9) || defined(__NVCOMPILER) || defined(__INTEL_COMPILER)
#define KC_LANES 1
#elif defined(__x86_64__) && defined(__FMA__) && defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__)
#define KC_LANES 16
#elif defined(__x86_64__) && defined(__FMA__) && defined(__AVX2__)
#define KC_LANES 8
#elif defined(__SSE2__) || (defined(__AARCH64EL__) && defined(__ARM_NEON)) || defined(__wasm_simd128__) || \
    defined(__riscv_v) || defined(__VSX__) || defined(__loongarch_sx)
#define KC_LANES 4
#else
#define KC_LANES 1
#endif
#if KC_LANES > 1
#define KC_ALIGNED __attribute__((aligned(64)))
#else
#define KC_ALIGNED
#endif
