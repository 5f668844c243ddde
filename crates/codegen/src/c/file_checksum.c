
/* Reads the rest of the file without keeping it, and goes back. */
static _Bool kc_has_checksum(FILE *file, uint64_t expected) {
    unsigned char block[256];
    uint64_t sum = @SEEDu;
    for (size_t left = sizeof *kc_loaded - 32u; left > 0u;) {
        const size_t size = left < sizeof block ? left : sizeof block;
        if (fread(block, 1, size, file) != size) return 0;
        sum = kc_checksum(sum, block, size);
        left -= size;
    }
    return sum == expected && fgetc(file) == EOF && fseek(file, 32, SEEK_SET) == 0;
}
