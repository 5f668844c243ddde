/* The best level that the processor has: 3 for smmla, 2 for sdot, or else 1. Level 1 uses those that the compiler's
 * flags allow, so it is also taken where they allow all. */
#define kc_includes(level, other) ((level) >= (other))
#if defined(KILNC_ARM_LEVEL)
#define kc_level() (KILNC_ARM_LEVEL)
#elif defined(__linux__) && !defined(__ARM_FEATURE_MATMUL_INT8)
/* Its header would bring all the names of elf.h. */
unsigned long getauxval(unsigned long);
__attribute__((unused)) static int kc_level(void) {
    const unsigned long hwcap = 16, hwcap2 = 26, dotprod = 1ul << 20, i8mm = 1ul << 13;
    if ((getauxval(hwcap) & dotprod) == 0) return 1;
    return (getauxval(hwcap2) & i8mm) != 0 ? 3 : 2;
}
#else
#define kc_level() 1
#endif
/* An instruction by its encoding, which needs no flag and no new assembler. Symbols give the registers' numbers. */
#define KC_ENCODED(code, sum, a, b) __asm__( \
    ".ifndef .Lkc_v0\n.irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n" \
    ".set .Lkc_v\\n, \\n\n.endr\n.endif\n.inst " #code " | .Lkc_%0 | (.Lkc_%1 << 5) | (.Lkc_%2 << 16)" \
    : "+w"(sum) : "w"(a), "w"(b))
