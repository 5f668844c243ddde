/* Reads the memory itself, not what the compiler knows of it, and each element from its lowest byte. */
static uint32_t kc_hash(uint32_t start, const void *array, size_t size, size_t element_size) {
    const volatile unsigned char *bytes = (const volatile unsigned char *)array;
    const uint16_t one = 1;
    const size_t flip = (*(const unsigned char *)&one == 1u) ? 0u : (element_size - 1u);
    uint32_t hash = start;
    for (size_t i = 0; i < size; i++) {
        hash = (hash ^ bytes[i ^ flip]) * @FACTORu;
    }
    return hash;
}
