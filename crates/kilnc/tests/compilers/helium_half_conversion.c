/* The assembler of binutils 2.40 doubles the register numbers of Helium's VCVTB, so that this becomes fe3f 8e19, which
 * is undefined. It should be fe3f ce0d.
 * Check: arm-none-eabi-gcc -mcpu=cortex-m55 -mfloat-abi=hard $FLAGS -c "$FILE" -o a.o && arm-none-eabi-objdump -d a.o | grep ce0d
 */
#ifdef WORKAROUND
void convert(void) { __asm__(".inst.w 0xfe3fce0d"); }
#else
void convert(void) { __asm__("vcvtb.f32.f16 q6, q6"); }
#endif
