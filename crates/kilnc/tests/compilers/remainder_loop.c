/* Once it knows that `rows` is even, GCC warns of undefined behaviour in a late iteration of the second loop,
 * which never runs (-Waggressive-loop-optimizations, on by default). Seen with arm-none-eabi-gcc 12.2.1.
 * Check: arm-none-eabi-gcc -mcpu=cortex-m4 -O2 -Werror $FLAGS -c "$FILE"
 */
#include <stddef.h>

void use(char byte);

static inline void use_row(const char *x, ptrdiff_t row) {
    for (ptrdiff_t k = 0; k < 16; k++) use(x[row * 64 + k * 4]);
}

__attribute__((noinline)) static void all_rows(const char *x, ptrdiff_t rows) {
    ptrdiff_t row = 0;
    for (; row + 2 <= rows; row += 2) use_row(x, row), use_row(x, row + 1);
#ifdef WORKAROUND
    for (ptrdiff_t last = rows - rows % 2; last < rows; last += 1) use_row(x, last);
#else
    for (; row + 1 <= rows; row += 1) use_row(x, row);
#endif
}

void six_rows(const char *x) { all_rows(x, 6); }
