/* Loops are unrolled and vectorised already. More of that would pass the stated bound on the stack. */
#if !defined(__clang__) && __GNUC__ >= 12 && defined(__OPTIMIZE__) && !defined(__OPTIMIZE_SIZE__)
#pragma GCC optimize("O2", "no-tree-vectorize", "no-unroll-loops")
#endif
/* Fused multiply-adds are written out, so that results do not depend on -std or -ffp-contract. */
#if defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#elif __GNUC__ >= 12
#pragma GCC optimize("fp-contract=off")
#endif
