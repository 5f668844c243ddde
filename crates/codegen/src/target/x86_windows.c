/* GCC spills wide registers with aligned moves to a stack that it does not align for them (its bug 54412). So the
 * assembler gives the unaligned moves for these names: ahead of the file, and in each kernel for the sake of -flto. */
#if defined(_WIN64) && defined(__GNUC__) && !defined(__clang__)
#define KC_MOVE(aligned, unaligned) ".macro " #aligned " operands:vararg\n" #unaligned " \\operands\n.endm\n"
#define KC_UNALIGNED_MOVES ".ifndef .Lkc_moves\n.set .Lkc_moves, 1\n" KC_MOVE(vmovaps, vmovups) KC_MOVE(vmovapd, vmovupd) \
    KC_MOVE(vmovdqa, vmovdqu) KC_MOVE(vmovdqa32, vmovdqu32) KC_MOVE(vmovdqa64, vmovdqu64) ".endif"
__asm__(KC_UNALIGNED_MOVES);
#undef KC_HAS_EFFECT
#define KC_HAS_EFFECT __asm__ __volatile__(KC_UNALIGNED_MOVES : : : "memory")
#endif
