/* A little-endian field; bytes past the stream read as 0. */
static uint32_t kc_bmp_field(const kc_image *image, uint64_t at, unsigned bytes) {
    uint32_t value = 0;
    while (bytes-- > 0) value = value << 8 | (at + bytes < image->size ? image->data[at + bytes] : 0u);
    return value;
}

typedef struct {
    uint64_t palette;
    uint32_t bits, palette_stride, masks[3];
    int is_top_down;
} kc_bmp;

static void kc_bmp_set(kc_image *image, const kc_bmp *bmp, int64_t row, int64_t column, uint32_t value) {
    if (row >= image->height || column >= image->width) return;
    uint8_t *pixel = image->pixels + ((bmp->is_top_down ? row : image->height - 1 - row) * image->width + column) * 3;
    if (bmp->bits <= 8) value = kc_bmp_field(image, bmp->palette + value * bmp->palette_stride, 3);
    for (int channel = 0; channel < 3; channel++) {
        uint32_t mask = bmp->masks[channel], lowest = mask & (0u - mask);
        pixel[channel] = (uint8_t)(mask ? (uint64_t)((value & mask) / lowest) * 255 / (mask / lowest) : 0);
    }
}

/* Run-length coding of palette numbers, of 4 or 8 bits. */
static int kc_bmp_runs(kc_image *image, const kc_bmp *bmp, uint64_t at) {
    for (int64_t row = 0, column = 0; row < image->height;) {
        if (at + 2 > image->size) return 0;
        uint32_t count = image->data[at], code = image->data[at + 1], length = count ? count : code;
        at += 2;
        if (count == 0 && code == 1) break;
        if (count == 0 && code == 0) {
            row++;
            column = 0;
        } else if (count == 0 && code == 2) {
            column += kc_bmp_field(image, at, 1);
            row += kc_bmp_field(image, at + 1, 1);
            at += 2;
        } else {
            for (uint32_t n = 0; n < length; n++) {
                uint32_t byte = count ? code : kc_bmp_field(image, at + n * bmp->bits / 8, 1);
                kc_bmp_set(image, bmp, row, column++, bmp->bits == 8 ? byte : n % 2 ? byte & 15 : byte >> 4);
            }
            if (count == 0) at += (length * bmp->bits + 15) / 16 * 2;
        }
    }
    return 1;
}

static int kc_decode_bmp(kc_image *image) {
    uint64_t start = kc_bmp_field(image, 10, 4), header = kc_bmp_field(image, 14, 4);
    int is_old = header == 12;
    if (header < 12 || 14 + header > image->size) return 0;
    int64_t width = kc_bmp_field(image, 18, is_old ? 2 : 4);
    int64_t height = is_old ? kc_bmp_field(image, 20, 2) : kc_bmp_field(image, 22, 4);
    uint32_t bits = kc_bmp_field(image, is_old ? 24 : 28, 2), coding = is_old ? 0 : kc_bmp_field(image, 30, 4);
    kc_bmp bmp = {14 + header, bits, is_old ? 3u : 4u, {0xFF0000, 0xFF00, 0xFF}, height > INT32_MAX};
    if (bmp.is_top_down) height = ((int64_t)1 << 32) - height;
    if (bits != 1 && bits != 4 && bits != 8 && bits != 16 && bits != 24 && bits != 32) return 0;
    if (coding > 3 || (coding == 1 && bits != 8) || (coding == 2 && bits != 4) || (coding == 3 && bits < 16)) return 0;
    for (unsigned channel = 0; channel < 3; channel++) {
        if (coding == 3) bmp.masks[channel] = kc_bmp_field(image, 54 + 4 * channel, 4);
        else if (bits == 16) bmp.masks[channel] = 0x7C00u >> 5 * channel;
    }
    if (width > INT32_MAX || start > image->size || !kc_image_fits(image, height, width)) return 0;
    if (coding == 1 || coding == 2) {
        /* Pixels that the runs skip have the first colour. */
        for (int64_t n = 0; n < height * width; n++) kc_bmp_set(image, &bmp, n / width, n % width, 0);
        return kc_bmp_runs(image, &bmp, start);
    }
    uint64_t stride = ((uint64_t)width * bits + 31) / 32 * 4;
    if (start + (uint64_t)(height - 1) * stride + ((uint64_t)width * bits + 7) / 8 > image->size) return 0;
    for (int64_t row = 0; row < height; row++) {
        for (int64_t column = 0; column < width; column++) {
            uint64_t bit = (uint64_t)column * bits;
            uint32_t value = kc_bmp_field(image, start + (uint64_t)row * stride + bit / 8, (bits + 7) / 8);
            if (bits < 8) value = value >> (8 - bits - bit % 8) & ((1u << bits) - 1);
            kc_bmp_set(image, &bmp, row, column, value);
        }
    }
    return 1;
}
