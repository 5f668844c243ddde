#include <png.h>

static void kc_png_fail(png_structp decoder, png_const_charp message) {
    (void)message;
    png_longjmp(decoder, 1);
}

static void kc_png_ignore(png_structp decoder, png_const_charp message) {
    (void)decoder;
    (void)message;
}

static void kc_png_supply(png_structp decoder, png_bytep to, size_t count) {
    if (kc_image_read((kc_image *)png_get_io_ptr(decoder), to, count) != count) png_longjmp(decoder, 1);
}

static int kc_png_read(kc_image *image, png_structp decoder, png_infop info) {
    if (setjmp(png_jmpbuf(decoder))) return 0;
    png_set_read_fn(decoder, image, kc_png_supply);
    png_read_info(decoder, info);
    if (!kc_image_fits(image, png_get_image_height(decoder, info), png_get_image_width(decoder, info))) return 0;
    png_set_expand(decoder);
    png_set_strip_16(decoder);
    png_set_strip_alpha(decoder);
    png_set_gray_to_rgb(decoder);
    int passes = png_set_interlace_handling(decoder);
    png_read_update_info(decoder, info);
    if (png_get_rowbytes(decoder, info) != (size_t)image->width * 3) return 0;
    for (int64_t row = 0; row < passes * image->height; row++) {
        png_read_row(decoder, image->pixels + row % image->height * image->width * 3, NULL);
    }
    return 1;
}

static int kc_decode_png(kc_image *image) {
    png_structp decoder = png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, kc_png_fail, kc_png_ignore);
    png_infop info = png_create_info_struct(decoder);
    int is_decoded = info && kc_png_read(image, decoder, info);
    png_destroy_read_struct(&decoder, &info, NULL);
    return is_decoded;
}
