/* -fstack-protector-all and -finstrument-functions each put code into a naked function, where it overwrites
 * the arguments or the caller's frame. Seen with arm-none-eabi-gcc 12.2.1.
 * Check: for f in -fstack-protector-all -finstrument-functions; do arm-none-eabi-gcc -mcpu=cortex-m4 -O2 $f $FLAGS -S "$FILE" -o a.s && awk '/^\t(push|sub)/ { frame = 1 } /^\t(bl|str)/ && !frame { exit 1 }' a.s || exit 1; done
 */

/* The check fails on a call or a store that comes before the function has a frame of its own. */
#ifdef WORKAROUND
int add(int a, int b) {
    __asm__("add %0, %1" : "+r"(a) : "r"(b));
    return a;
}
#else
__attribute__((naked)) int add(__attribute__((unused)) int a, __attribute__((unused)) int b) {
    __asm__("add r0, r1\n\tbx lr");
}
#endif
