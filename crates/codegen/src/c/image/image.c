/* An encoded stream, and room for its pixels as dense RGB. */
typedef struct {
    const uint8_t *data;
    size_t size, cursor;
    uint8_t *pixels;
    int64_t most_height, most_width, height, width;
} kc_image;

/* Records the image's size, and says whether it has pixels and there is room for them. */
static int kc_image_fits(kc_image *image, int64_t height, int64_t width) {
    if (height <= 0 || width <= 0) return 0;
    image->height = height;
    image->width = width;
    return height <= image->most_height && width <= image->most_width;
}

/* Takes up to `count` bytes from the cursor on, and gives how many there were. */
static inline size_t kc_image_read(kc_image *image, void *to, size_t count) {
    if (image->cursor >= image->size) return 0;
    if (count > image->size - image->cursor) count = image->size - image->cursor;
    memcpy(to, image->data + image->cursor, count);
    image->cursor += count;
    return count;
}

/* A sample from 0 to `most`, on the scale of a byte. */
static uint8_t kc_image_scale(uint32_t sample, uint32_t most) {
    return sample >= most ? 255 : (uint8_t)(((uint64_t)sample * 255 + most / 2) / most);
}
