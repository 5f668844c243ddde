static _Bool kc_is_header(const unsigned char *bytes) {
    static const unsigned char expected[32] = {@HEADER};
    return memcmp(bytes, expected, sizeof expected) == 0;
}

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

static _Bool kc_may_attach(const void *bytes, size_t size) {
    return bytes != NULL && size == sizeof *kc_weights && (uintptr_t)bytes % @ALIGNMENTu == 0u
        && kc_is_header((const unsigned char *)bytes);
}

_Bool @model_attach(const void *bytes, size_t size) {
    return kc_may_attach(bytes, size) && kc_take(bytes);
}

_Bool @model_attach_trusted(const void *bytes, size_t size) {
    const _Bool fits = kc_may_attach(bytes, size);
    if (fits) kc_weights = (const struct kc_file *)bytes;
    return fits;
}

#ifndef @MODEL_NO_LOAD
#include <stdio.h>
@BUFFER

_Bool @model_load(const char *path) {
    unsigned char header[32];
    const size_t rest = sizeof *kc_loaded - sizeof header;
    FILE *file = path ? fopen(path, "rb") : NULL;
    if (!file) return 0;
    _Bool is_whole = fread(header, 1, sizeof header, file) == sizeof header && kc_is_header(header);
    if (is_whole) {
        @ADVISEif (kc_weights == kc_loaded) kc_weights = NULL;
        is_whole = fread((unsigned char *)kc_loaded + sizeof header, 1, rest, file) == rest && fgetc(file) == EOF;
    }
    (void)fclose(file);
    return is_whole && kc_take(kc_loaded);
}
#endif
