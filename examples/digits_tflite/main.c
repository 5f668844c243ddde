/* Firmware that reads a digit with the code that kilnc generates from model.tflite. */
#include "digits.h"

/* From ../firmware/board.c. On your own board, write to its serial port. */
void print(const char *text);
void print_number(uint32_t number);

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

static digits_arena_t arena;

static int classify(const float brightness[DIGITS_INPUT0_COUNT]) {
    int8_t image[DIGITS_INPUT0_COUNT];
    for (int n = 0; n < DIGITS_INPUT0_COUNT; n++)
        image[n] = (int8_t)((int)(brightness[n] / DIGITS_INPUT0_SCALE + 0.5f) + DIGITS_INPUT0_ZERO_POINT);

    int8_t scores[DIGITS_OUTPUT0_COUNT];
    if (digits_run(&arena, image, scores) != DIGITS_OK) return -1;

    int best = 0;
    for (int digit = 1; digit < DIGITS_OUTPUT0_COUNT; digit++)
        if (scores[digit] > scores[best]) best = digit;
    return best;
}

int main(void) {
    float brightness[DIGITS_INPUT0_COUNT];
    for (int n = 0; n < DIGITS_INPUT0_COUNT; n++) {
        const char mark = drawing[n / 8][n % 8];
        brightness[n] = mark == '#' ? 1.0f : mark == '+' ? 0.5f : 0.0f;
    }

    const int digit = classify(brightness);
    if (digit < 0) return 1;
    print("the drawing is a ");
    print_number((uint32_t)digit);
    print("\n");
    return 0;
}
