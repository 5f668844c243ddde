/* Fused multiply-adds are written out. GCC's reuse of loads between iterations spills the tiles. */
#if defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#elif __GNUC__ >= 12
#pragma GCC optimize("fp-contract=off", "no-predictive-commoning")
#endif
