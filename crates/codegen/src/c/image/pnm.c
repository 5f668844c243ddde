/* The next decimal number of at most `digits` digits, after white space and comments; -1 if there is none. */
static int64_t kc_pnm_number(kc_image *image, int digits) {
    int64_t value = -1;
    for (int in_comment = 0; image->cursor < image->size && digits > 0; image->cursor++) {
        uint8_t c = image->data[image->cursor];
        if (!in_comment && c >= '0' && c <= '9') {
            value = (value < 0 ? 0 : value) * 10 + (c - '0');
            digits--;
        } else if (value >= 0 || (!in_comment && c > ' ' && c != '#')) {
            break;
        } else {
            in_comment = c == '#' || (in_comment && c != '\n' && c != '\r');
        }
    }
    return value;
}

/* P1 to P3 are bits, greys and colours as text; P4 to P6 are the same in binary. */
static int kc_decode_pnm(kc_image *image) {
    if (image->size < 2 || image->data[1] < '1' || image->data[1] > '6') return 0;
    int is_text = image->data[1] <= '3', kind = (image->data[1] - '1') % 3;
    image->cursor = 2;
    int64_t width = kc_pnm_number(image, 9), height = kc_pnm_number(image, 9);
    int64_t most = kind == 0 ? 1 : kc_pnm_number(image, 9), channels = kind == 2 ? 3 : 1;
    if (most < 1 || most > 65535 || !kc_image_fits(image, height, width)) return 0;
    if (!is_text) image->cursor++;
    uint8_t bytes[2] = {0, 0};
    for (int64_t n = 0; n < height * width * channels; n++) {
        int64_t sample;
        if (is_text) {
            if ((sample = kc_pnm_number(image, kind == 0 ? 1 : 9)) < 0) return 0;
        } else if (kind == 0) {
            if (n % width % 8 == 0 && kc_image_read(image, bytes, 1) != 1) return 0;
            sample = bytes[0] >> (7 - n % width % 8) & 1;
        } else {
            size_t count = most > 255 ? 2 : 1;
            if (kc_image_read(image, bytes, count) != count) return 0;
            sample = count == 2 ? bytes[0] * 256 + bytes[1] : bytes[0];
        }
        /* In a bitmap 1 is black. */
        uint8_t value = kc_image_scale(kind == 0 ? sample == 0 : (uint32_t)sample, (uint32_t)most);
        memset(image->pixels + n * (3 / channels), value, (size_t)(3 / channels));
    }
    return 1;
}
