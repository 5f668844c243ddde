#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>

static void kc_jpeg_fail(j_common_ptr decoder) { longjmp(*(jmp_buf *)decoder->client_data, 1); }

/* The library makes up the pixels of a stream that ends early, and only warns. */
static void kc_jpeg_warn(j_common_ptr decoder, int level) {
    if (level < 0 && decoder->err->msg_code == JWRN_JPEG_EOF) kc_jpeg_fail(decoder);
}

static int kc_jpeg_read(kc_image *image, j_decompress_ptr decoder) {
    if (setjmp(*(jmp_buf *)decoder->client_data)) return 0;
    jpeg_create_decompress(decoder);
    jpeg_mem_src(decoder, image->data, (unsigned long)image->size);
    jpeg_read_header(decoder, TRUE);
    if (!kc_image_fits(image, decoder->image_height, decoder->image_width)) return 0;
    int has_ink = decoder->num_components == 4;
    decoder->out_color_space = has_ink ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(decoder);
    JSAMPARRAY line = decoder->mem->alloc_sarray((j_common_ptr)decoder, JPOOL_IMAGE, decoder->output_width * 4, 1);
    for (uint8_t *to = image->pixels; decoder->output_scanline < decoder->output_height;) {
        if (jpeg_read_scanlines(decoder, line, 1) != 1) return 0;
        const uint8_t *from = line[0];
        for (int64_t column = 0; column < image->width; column++, from += 3 + has_ink) {
            /* Inks are stored inverted, as Adobe's programs write them. */
            for (int n = 0; n < 3; n++) *to++ = has_ink ? kc_image_scale((uint32_t)from[n] * from[3], 255 * 255) : from[n];
        }
    }
    return 1;
}

static int kc_decode_jpeg(kc_image *image) {
    struct jpeg_decompress_struct decoder;
    struct jpeg_error_mgr errors;
    jmp_buf on_error;
    memset(&decoder, 0, sizeof decoder);
    decoder.err = jpeg_std_error(&errors);
    decoder.client_data = &on_error;
    errors.error_exit = kc_jpeg_fail;
    errors.emit_message = kc_jpeg_warn;
    int is_decoded = kc_jpeg_read(image, &decoder);
    jpeg_destroy_decompress(&decoder);
    return is_decoded;
}
