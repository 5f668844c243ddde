
/* The code relies on NaN, infinity, signed zeros and the order of its operations. */
#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__) || \
    defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || defined(__NO_SIGNED_ZEROS__) || \
    defined(_M_FP_FAST)
#error "-ffast-math, -Ofast and their parts give wrong results here. Build this file with -fno-fast-math after them; with armclang, with -ffp-mode=full."
#endif
/* Clang has no macro for the other parts, but can take them back. */
#if defined(__clang__) && __clang_major__ >= 16 && (defined(__x86_64__) || defined(__aarch64__))
#pragma float_control(precise, on)
#elif defined(__clang__) && __clang_major__ >= 18
#pragma clang fp reassociate(off) reciprocal(off)
#elif defined(__clang__) && __clang_major__ >= 12
#pragma clang fp reassociate(off)
#endif
