_Bool @model_attach(const void *bytes, size_t size) {
    (void)bytes;
    (void)size;
    return (_Bool)1;
}

_Bool @model_attach_trusted(const void *bytes, size_t size) {
    return @model_attach(bytes, size);
}

#ifndef @MODEL_NO_LOAD
_Bool @model_load(const char *path) {
    (void)path;
    return (_Bool)1;
}
#endif
