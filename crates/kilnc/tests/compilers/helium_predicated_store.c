/* GCC takes a predicated Helium store to write all sixteen bytes, and drops an earlier store to the lanes
 * that it leaves alone. Seen with arm-none-eabi-gcc 12.2.1.
 * Check: arm-none-eabi-gcc -mcpu=cortex-m55 -mfloat-abi=hard -O2 $FLAGS "$FILE" --specs=rdimon.specs -Wl,--section-start=.vectors=0 && timeout 10 qemu-system-arm -machine mps3-an547 -nodefaults -display none -semihosting -kernel a.out
 */
#include <arm_mve.h>

static inline void store_some(float *p, float32x4_t a, uint32_t count) {
#ifdef WORKAROUND
    __asm__("vctp.32 %3\n\tvpst\n\tvstrwt.32 %q1, [%2]" : "+m"(*(float(*)[4])p) : "w"(a), "r"(p), "r"(count) : "p0");
#else
    vstrwq_p_f32(p, a, vctp32q(count));
#endif
}

__attribute__((noipa)) static void fill(float *y, float32x4_t a) {
    y[3] = 7;
    store_some(y, a, 2);
}

int main(void) {
    float y[4] = {0};
    fill(y, vdupq_n_f32(1));
    return !(y[0] == 1 && y[1] == 1 && y[2] == 0 && y[3] == 7);
}

/* The board starts here, with its vector unit off. */
void _start(void);
static void reset(void) {
    *(volatile uint32_t *)0xe000ed88 = 0xf << 20;
    _start();
}
__attribute__((section(".vectors"), used)) static void *const vectors[] = {(void *)0x20010000, reset};
