#ifdef __linux__
int madvise(void *, size_t, int);
#endif

/* Weights stream faster from large pages. It is only advice, so a refusal changes nothing. */
static void kc_ask_for_large_pages(void) {
#ifdef __linux__
    const int madv_hugepage = 14;
    const uintptr_t page = (uintptr_t)2 << 20, start = ((uintptr_t)kc_loaded + page - 1) / page * page;
    (void)madvise((void *)start, ((uintptr_t)kc_loaded + sizeof *kc_loaded - start) / page * page, madv_hugepage);
#endif
}

