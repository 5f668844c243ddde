_Bool @MODEL_load(const char *path) {
    static const unsigned char expected[32] = {@HEADER};
    unsigned char header[32];
    uint64_t sum = @SEEDu, word;
    int is_whole;
    FILE *file = path ? fopen(path, "rb") : NULL;
    if (!file) return 0;
    is_whole = fread(header, 1, sizeof header, file) == sizeof header;
    for (size_t i = 0; is_whole && i < sizeof header; i++) is_whole = header[i] == expected[i];
    if (is_whole) {
        @ADVISEkc_loaded = 0;
        is_whole = fread(&kc_weights, 1, sizeof kc_weights, file) == sizeof kc_weights && fgetc(file) == EOF;
    }
    fclose(file);
    if (!is_whole) return 0;
    for (size_t i = 0; i < sizeof kc_weights; i += sizeof word) {
        memcpy(&word, (const unsigned char *)&kc_weights + i, sizeof word);
        sum = ((sum >> 29 | sum << 35) ^ word) * @FACTORu;
    }
    kc_loaded = sum == @SUMu;
    return kc_loaded;
}
