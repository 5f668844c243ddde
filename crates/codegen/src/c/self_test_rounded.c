static void kc_note_rounded_@ELEM(int kernel, const @TYPE *values, size_t size) {
    for (size_t i = 0; i < (size / sizeof *values); i++) {
        const float value = (float)values[i];
        const _Bool is_added = (value >= -@LARGEST) && (value <= @LARGEST);
        kc_hashes[kernel] = (kc_hashes[kernel] * @FACTORu) + (is_added ? 2u : 4u);
        if (is_added) { kc_sums[kernel] += ((kc_hashes[kernel] >> 31) == 0u) ? value : -value; }
    }
}
