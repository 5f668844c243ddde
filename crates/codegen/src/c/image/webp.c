#include <webp/decode.h>

static int kc_decode_webp(kc_image *image) {
    int width, height;
    if (!WebPGetInfo(image->data, image->size, &width, &height) || !kc_image_fits(image, height, width)) return 0;
    size_t bytes = (size_t)height * (size_t)width * 3;
    return WebPDecodeRGBInto(image->data, image->size, image->pixels, bytes, width * 3) != NULL;
}
