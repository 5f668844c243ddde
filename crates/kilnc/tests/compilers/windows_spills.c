/* MinGW's GCC spills wide registers with aligned moves, to a stack that it aligns to 16 bytes only (GCC bug 54412).
 * Some distributions patch it, so this shows the workaround on any x86-64 GCC, with a vector that is not aligned.
 * Check: gcc -O2 -mavx $FLAGS "$FILE" -o program && ./program
 */
#include <immintrin.h>

#ifdef WORKAROUND
__asm__(".macro vmovaps operands:vararg\nvmovups \\operands\n.endm");
#endif

static float slots[12] __attribute__((aligned(32)));
float *volatile slot = slots + 4;

int main(void) {
    _mm256_store_ps(slot, _mm256_set1_ps(1));
    return slot[7] != 1;
}
