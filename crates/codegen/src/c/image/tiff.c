#include <stdio.h>
#include <tiffio.h>

static tmsize_t kc_tiff_supply(thandle_t image, void *to, tmsize_t count) {
    return (tmsize_t)kc_image_read((kc_image *)image, to, (size_t)count);
}

static toff_t kc_tiff_size(thandle_t image) { return ((kc_image *)image)->size; }

static toff_t kc_tiff_seek(thandle_t handle, toff_t offset, int origin) {
    kc_image *image = (kc_image *)handle;
    offset += origin == SEEK_CUR ? image->cursor : origin == SEEK_END ? image->size : 0;
    return image->cursor = offset < image->size ? (size_t)offset : image->size;
}

static int kc_tiff_close(thandle_t image) {
    (void)image;
    return 0;
}

static int kc_decode_tiff(kc_image *image) {
    TIFF *file = TIFFClientOpen("image", "rm", image, kc_tiff_supply, kc_tiff_supply, kc_tiff_seek, kc_tiff_close,
                                kc_tiff_size, NULL, NULL);
    if (!file) return 0;
    uint32_t width = 0, height = 0, *packed = NULL;
    uint16_t extra_count = 0, *extras = NULL;
    TIFFGetField(file, TIFFTAG_IMAGEWIDTH, &width);
    TIFFGetField(file, TIFFTAG_IMAGELENGTH, &height);
    /* The library multiplies colours by alpha unless it believes that they already are. */
    if (TIFFGetField(file, TIFFTAG_EXTRASAMPLES, &extra_count, &extras) && extra_count == 1) {
        uint16_t associated = EXTRASAMPLE_ASSOCALPHA;
        TIFFSetField(file, TIFFTAG_EXTRASAMPLES, 1, &associated);
    }
    size_t count = (size_t)height * width;
    if (kc_image_fits(image, height, width)) packed = (uint32_t *)_TIFFmalloc((tmsize_t)(count * 4));
    int is_decoded = packed && TIFFReadRGBAImageOriented(file, width, height, packed, ORIENTATION_TOPLEFT, 1);
    for (size_t n = 0; is_decoded && n < count * 3; n++) image->pixels[n] = (uint8_t)(packed[n / 3] >> n % 3 * 8);
    if (packed) _TIFFfree(packed);
    TIFFClose(file);
    return is_decoded;
}
