static uint64_t kc_word(const unsigned char *bytes) {
    uint64_t word;
    (void)kc_memcpy(&word, bytes, sizeof word);
    return word;
}

static uint64_t kc_checksum(uint64_t start, const unsigned char *bytes, size_t size) {
    uint64_t sum = start;
    for (size_t i = 0; i < size; i += 8u) sum = ((sum >> 29 | sum << 35) ^ kc_word(&bytes[i])) * @FACTORu;
    return sum;
}

static _Bool kc_take(const void *file) {
    const unsigned char *bytes = (const unsigned char *)file;
    const _Bool is_whole = kc_checksum(@SEEDu, &bytes[32], sizeof *kc_weights - 32u) == kc_word(&bytes[24]);
    if (is_whole) kc_weights = (const struct kc_file *)file;
    return is_whole;
}
