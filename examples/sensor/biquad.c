/* The function of the op Biquad. The model's header has its prototype. */
#include <stdint.h>

int biquad(const float *x, const float *coefficients, float *y, int32_t channels, int32_t length) {
    const float b0 = coefficients[0], b1 = coefficients[1], b2 = coefficients[2];
    const float a1 = coefficients[3], a2 = coefficients[4];
    /* Outside this triangle the filter is unstable. */
    if (a2 >= 1 || a1 >= 1 + a2 || -a1 >= 1 + a2) return 1;
    for (int32_t channel = 0; channel < channels; channel++) {
        float near = 0, far = 0;
        for (int32_t t = 0; t < length; t++, x++, y++) {
            *y = b0 * *x + near;
            near = b1 * *x - a1 * *y + far;
            far = b2 * *x - a2 * *y;
        }
    }
    return 0;
}
