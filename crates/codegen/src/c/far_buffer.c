/* Code reaches only 2 GB on x86-64, so this lies after everything else, behind a pointer. */
#if defined(__x86_64__) && defined(__ELF__) && defined(__GNUC__) && !defined(__clang__)
__attribute__((section(".lbss")))
#endif
static @ALIGNEDstruct kc_file kc_buffer;
static struct kc_file *const volatile kc_loaded = &kc_buffer;
