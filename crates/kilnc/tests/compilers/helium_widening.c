/* GCC takes Helium's widening load and narrowing store to touch one byte rather than four, so it moves
 * accesses to the other three past them. Seen with arm-none-eabi-gcc 12.2.1.
 * Check: arm-none-eabi-gcc -mcpu=cortex-m55 -mfloat-abi=hard -O2 $FLAGS "$FILE" --specs=rdimon.specs -Wl,--section-start=.vectors=0 && timeout 10 qemu-system-arm -machine mps3-an547 -nodefaults -display none -semihosting -kernel a.out
 */
#include <arm_mve.h>

static inline void store(int8_t *p, int32x4_t a) {
#ifdef WORKAROUND
    __asm__("vstrb.32 %q1, [%2]" : "=m"(*(int8_t(*)[4])p) : "w"(a), "l"(p));
#else
    vstrbq_s32(p, a);
#endif
}

__attribute__((noipa)) static int last_byte(int32x4_t a) {
    int8_t bytes[4];
    store(bytes, a);
    return bytes[3];
}

/* Two calls, as what the stack held before could match one. */
int main(void) { return last_byte(vdupq_n_s32(7)) != 7 || last_byte(vdupq_n_s32(9)) != 9; }

/* The board starts here, with its vector unit off. */
void _start(void);
static void reset(void) {
    *(volatile uint32_t *)0xe000ed88 = 0xf << 20;
    _start();
}
__attribute__((section(".vectors"), used)) static void *const vectors[] = {(void *)0x20010000, reset};
