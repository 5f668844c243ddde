static _Bool kc_is_header(const unsigned char *bytes) {
    static const unsigned char expected[@KNOWN] = {@HEADER};
    return memcmp(bytes, expected, sizeof expected) == 0;
}

@TAKE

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
@FILE_CHECKSUM

_Bool @model_load(const char *path) {
    unsigned char header[32];
    const size_t rest = sizeof *kc_loaded - sizeof header;
    FILE *file = path ? fopen(path, "rb") : NULL;
    if (!file) return 0;
    _Bool is_whole = fread(header, 1, sizeof header, file) == sizeof header && kc_is_header(header);
@BEFORE_READING
    if (is_whole) {
        @ADVISEif (kc_weights == kc_loaded) kc_weights = NULL;
        is_whole = fread((unsigned char *)kc_loaded + sizeof header, 1, rest, file) == rest && fgetc(file) == EOF;
    }
    (void)fclose(file);
    return is_whole && kc_take(kc_loaded);
}
#endif
