/* Where two GNU vector comparisons are combined on Helium, GCC compares the first lane alone, in scalar code,
 * and takes the others to be false. Seen with arm-none-eabi-gcc 12.2.1.
 * Check: arm-none-eabi-gcc -mcpu=cortex-m55 -mfloat-abi=hard -O2 $FLAGS "$FILE" --specs=rdimon.specs -Wl,--section-start=.vectors=0 && timeout 10 qemu-system-arm -machine mps3-an547 -nodefaults -display none -semihosting -kernel a.out
 */
#include <arm_mve.h>

typedef float floats __attribute__((vector_size(16)));
typedef int32_t ints __attribute__((vector_size(16)));

static inline ints less(floats a, floats b) {
#ifdef WORKAROUND
    return (ints)vpselq_s32(vdupq_n_s32(-1), vdupq_n_s32(0), vcmpltq_f32((float32x4_t)a, (float32x4_t)b));
#else
    return a < b;
#endif
}

__attribute__((noipa)) static floats keep_between(floats x, floats low, floats high) {
    return (floats)(less(low, x) & less(x, high) & (ints)x);
}

int main(void) {
    floats y = keep_between((floats){1, 2, 3, 4}, (floats){1, 1, 1, 1}, (floats){4, 4, 4, 4});
    return !(y[0] == 0 && y[1] == 2 && y[2] == 3 && y[3] == 0);
}

/* The board starts here, with its vector unit off. */
void _start(void);
static void reset(void) {
    *(volatile uint32_t *)0xe000ed88 = 0xf << 20;
    _start();
}
__attribute__((section(".vectors"), used)) static void *const vectors[] = {(void *)0x20010000, reset};
