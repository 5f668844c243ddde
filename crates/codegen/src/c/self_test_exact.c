static void kc_note_exact_@ELEM(int kernel, const @TYPE *values, size_t size) {
    for (size_t i = 0; i < (size / sizeof *values); i++) {
        kc_hashes[kernel] = (kc_hashes[kernel] ^ (uint32_t)values[i]) * @FACTORu;
    }
}
