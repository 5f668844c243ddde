/* Recognises a digit drawn in text, with the code that kilnc generates from model.onnx:
 *
 *     kilnc compile examples/digits/model.onnx digits.c
 *     cc -O2 -I. examples/digits/main.c digits.c -lm -o digits && ./digits
 */
#include "digits.h"
#include <stdio.h>

static const char drawing[8][9] = {
    "  ####+ ",
    "  ++ ## ",
    "     #+ ",
    "  +####+",
    "  +##++ ",
    "   +#   ",
    "   #+   ",
    "  +#    ",
};

int main(void) {
    /* Const, because ISO C does not add the qualifier to a pointer to arrays by itself. */
    typedef const float Image[1][8][8];
    float image[1][1][8][8];
    float probabilities[1][10];
    int best = 0;

    for (int y = 0; y < 8; y++)
        for (int x = 0; x < 8; x++)
            image[0][0][y][x] = drawing[y][x] == '#' ? 1.0f : drawing[y][x] == '+' ? 0.5f : 0.0f;

    digits((Image *)image, probabilities);

    for (int digit = 1; digit < 10; digit++)
        if (probabilities[0][digit] > probabilities[0][best]) best = digit;
    printf("a %d, with probability %.2f\n", best, probabilities[0][best]);
    return 0;
}
