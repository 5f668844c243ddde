/* Signed sums wrap by way of unsigned ones. If code after the loop uses a sum both as it is and as unsigned, GCC
 * reuses the loop's unsigned value, and its vectoriser gives only a part of that. Seen with gcc 12.2 on x86-64.
 * Check: gcc -O2 $FLAGS "$FILE" && ./a.out
 */
#include <stdint.h>

static inline int32_t add(int32_t a, int32_t b) { return (int32_t)((uint32_t)a + (uint32_t)b); }

__attribute__((noipa)) static void sum_pairs(const int32_t *restrict x, int32_t *restrict y) {
    int32_t even = 0, odd = 0;
    for (long i = 0; i < 16; i++) {
        even = add(even, x[i * 2]);
        odd = add(odd, x[i * 2 + 1]);
    }
#ifdef WORKAROUND
    __asm__("" : "+r"(even));
    __asm__("" : "+r"(odd));
#endif
    y[0] = add(even, 5) + (even < 0);
    y[1] = add(odd, 5) + (odd < 0);
}

int main(void) {
    int32_t x[32], y[2];
    for (int i = 0; i < 32; i++) x[i] = 1;
    sum_pairs(x, y);
    return !(y[0] == 21 && y[1] == 21);
}
