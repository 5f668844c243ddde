/* GCC fails with "impossible constraints" where it has to bring a predicate back into `p0` for an assembly
 * statement. Seen with arm-none-eabi-gcc 12.2.1.
 * Check: arm-none-eabi-gcc -mcpu=cortex-m55 -mfloat-abi=hard -O2 $FLAGS -c "$FILE"
 */
#include <arm_mve.h>

static inline mve_pred16_t greater(int32x4_t a, int32x4_t b) {
    mve_pred16_t p;
#ifdef WORKAROUND
    __asm__("vcmp.s32 gt, %q1, %q2\n\tvmrs %0, p0" : "=r"(p) : "w"(a), "w"(b) : "p0");
#else
    __asm__("vcmp.s32 gt, %q1, %q2" : "=Up"(p) : "w"(a), "w"(b));
#endif
    return p;
}

static inline int32x4_t choose(mve_pred16_t p, int32x4_t a, int32x4_t b) {
    int32x4_t r;
#ifdef WORKAROUND
    __asm__("vmsr p0, %3\n\tvpsel %q0, %q1, %q2" : "=w"(r) : "w"(a), "w"(b), "r"(p) : "p0");
#else
    __asm__("vpsel %q0, %q1, %q2" : "=w"(r) : "w"(a), "w"(b), "Up"(p));
#endif
    return r;
}

int32x4_t next(int n);

int32x4_t sum_three_lanes(int count) {
    int32x4_t sum = vdupq_n_s32(0);
    mve_pred16_t p = greater(vdupq_n_s32(3), (int32x4_t){0, 1, 2, 3});
    for (int n = 0; n < count; n++) {
        /* Takes every register that could hold the predicate, so that it goes to the stack. */
        __asm__ __volatile__("" : : : "r4", "r5", "r6", "r7", "r8", "r9", "r10", "r11", "p0");
        sum = choose(p, vaddq_s32(sum, next(n)), sum);
    }
    return sum;
}
