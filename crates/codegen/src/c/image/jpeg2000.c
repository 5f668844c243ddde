/* The header's folder is named for the library's version. */
#ifdef __has_include
#if __has_include(<openjpeg-2.5/openjpeg.h>)
#include <openjpeg-2.5/openjpeg.h>
#elif __has_include(<openjpeg-2.4/openjpeg.h>)
#include <openjpeg-2.4/openjpeg.h>
#endif
#endif
#ifndef OPENJPEG_H
#include <openjpeg.h>
#endif

static OPJ_SIZE_T kc_jpeg2000_supply(void *to, OPJ_SIZE_T count, void *image) {
    count = kc_image_read((kc_image *)image, to, count);
    return count ? count : (OPJ_SIZE_T)-1;
}

static OPJ_BOOL kc_jpeg2000_seek(OPJ_OFF_T position, void *handle) {
    kc_image *image = (kc_image *)handle;
    if (position < 0 || (uint64_t)position > image->size) return OPJ_FALSE;
    image->cursor = (size_t)position;
    return OPJ_TRUE;
}

static OPJ_OFF_T kc_jpeg2000_skip(OPJ_OFF_T count, void *image) {
    uint64_t position = (uint64_t)count + ((kc_image *)image)->cursor;
    return position <= INT64_MAX && kc_jpeg2000_seek((OPJ_OFF_T)position, image) ? count : -1;
}

/* A component may be subsampled, signed and of any depth. */
static uint8_t kc_jpeg2000_sample(const opj_image_comp_t *plane, uint32_t row, uint32_t column) {
    row = row / plane->dy < plane->h ? row / plane->dy : plane->h - 1;
    column = column / plane->dx < plane->w ? column / plane->dx : plane->w - 1;
    uint32_t most = UINT32_MAX >> (32 - plane->prec);
    return kc_image_scale((uint32_t)plane->data[(size_t)row * plane->w + column] + (plane->sgnd ? most / 2 + 1 : 0), most);
}

static int kc_jpeg2000_convert(kc_image *image, const opj_image_t *decoded) {
    uint32_t planes = decoded->numcomps >= 3 ? 3 : 1;
    for (uint32_t n = 0; n < planes; n++) {
        const opj_image_comp_t *plane = &decoded->comps[n];
        if (!plane->data || !plane->w || !plane->h || plane->prec < 1 || plane->prec > 32) return 0;
    }
    for (int64_t at = 0; at < image->height * image->width; at++) {
        uint8_t *pixel = image->pixels + at * 3;
        for (uint32_t n = 0; n < 3; n++) {
            pixel[n] = kc_jpeg2000_sample(&decoded->comps[n % planes], (uint32_t)(at / image->width), (uint32_t)(at % image->width));
        }
        if (planes == 3 && decoded->color_space == OPJ_CLRSPC_SYCC) {
            double luma = pixel[0] + 0.5, blue = pixel[1] - 128, red = pixel[2] - 128;
            double rgb[3] = {luma + 1.402 * red, luma - 0.344136 * blue - 0.714136 * red, luma + 1.772 * blue};
            for (int n = 0; n < 3; n++) pixel[n] = (uint8_t)(rgb[n] < 0 ? 0 : rgb[n] > 255 ? 255 : rgb[n]);
        }
    }
    return 1;
}

static int kc_decode_jpeg2000(kc_image *image) {
    opj_codec_t *codec = opj_create_decompress(image->data[0] == 0xFF ? OPJ_CODEC_J2K : OPJ_CODEC_JP2);
    opj_stream_t *stream = opj_stream_create(4096, OPJ_TRUE);
    opj_image_t *decoded = NULL;
    opj_dparameters_t parameters;
    int is_decoded = 0;
    opj_set_default_decoder_parameters(&parameters);
    if (codec && stream) {
        opj_stream_set_user_data(stream, image, NULL);
        opj_stream_set_user_data_length(stream, image->size);
        opj_stream_set_read_function(stream, kc_jpeg2000_supply);
        opj_stream_set_seek_function(stream, kc_jpeg2000_seek);
        opj_stream_set_skip_function(stream, kc_jpeg2000_skip);
        is_decoded = opj_setup_decoder(codec, &parameters) && opj_read_header(stream, codec, &decoded) &&
                     kc_image_fits(image, (int64_t)decoded->y1 - decoded->y0, (int64_t)decoded->x1 - decoded->x0) &&
                     opj_decode(codec, stream, decoded) && kc_jpeg2000_convert(image, decoded);
    }
    if (decoded) opj_image_destroy(decoded);
    if (stream) opj_stream_destroy(stream);
    if (codec) opj_destroy_codec(codec);
    return is_decoded;
}
