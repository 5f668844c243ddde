static _Bool kc_take(const void *file) {
    const unsigned char *bytes = (const unsigned char *)file;
    uint64_t sum = @SEEDu, word;
    for (size_t i = 32; i < sizeof *kc_weights; i += sizeof word) {
        (void)kc_memcpy(&word, &bytes[i], sizeof word);
        sum = ((sum >> 29 | sum << 35) ^ word) * @FACTORu;
    }
    if (sum == @SUMu) kc_weights = (const struct kc_file *)file;
    return sum == @SUMu;
}
