/* GCC addresses `wide` from the induction variable of `narrow`, as an offset from null. It then takes that for
 * a null access, finds the function free of effects, and drops the call. Seen with gcc 12.2 on x86-64.
 * Check: gcc -O2 $FLAGS "$FILE" && ./a.out
 */
struct {
    short narrow[32];
    int wide[32];
} weights = {{1}, {2}};

long starts[2];

__attribute__((noinline)) static void add(int *restrict y) {
#ifdef WORKAROUND
    __asm__ __volatile__("" : : : "memory");
#endif
    const short *narrow = weights.narrow;
    const int *wide = weights.wide;
    for (long i = 0; i < 9; i++) y[i] = narrow[starts[0] + i * 3] + wide[starts[1] + i * 3];
}

int main(void) {
    int y[9] = {0};
    add(y);
    return y[0] != 3;
}
