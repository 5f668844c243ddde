/* Two models take turns in one arena: each tests itself, and then reads a digit. The first is profiled. */
#include "exact.h"
#include "quick.h"

void print(const char *text);
void start_profile(void);
void print_profile(void);

static union {
    quick_arena_t quick;
    exact_arena_t exact;
} arena;

int main(void) {
    if (quick_self_test_on(&arena) != 0 || exact_self_test_on(&arena) != 0) {
        print("a self-test failed\n");
        return 1;
    }

    /* An upright stroke. */
    float image[EXACT_INPUT0_COUNT], probabilities[EXACT_OUTPUT0_COUNT];
    int8_t bytes[QUICK_INPUT0_COUNT], scores[QUICK_OUTPUT0_COUNT];
    for (int n = 0; n < EXACT_INPUT0_COUNT; n++) {
        image[n] = n % 8 == 3 || n % 8 == 4;
        bytes[n] = (int8_t)((int)(image[n] / QUICK_INPUT0_SCALE + 0.5f) + QUICK_INPUT0_ZERO_POINT);
    }
    start_profile();
    if (quick_run(&arena, bytes, scores) != QUICK_OK) return 1;
    print_profile();
    if (exact_run(&arena, image, probabilities) != EXACT_OK) return 1;

    int by_quick = 0, by_exact = 0;
    for (int digit = 1; digit < 10; digit++) {
        if (scores[digit] > scores[by_quick]) by_quick = digit;
        if (probabilities[digit] > probabilities[by_exact]) by_exact = digit;
    }
    print("self-tests pass; int8 reads ");
    print((char[]){(char)('0' + by_quick), 0});
    print(", float reads ");
    print((char[]){(char)('0' + by_exact), '\n', 0});
    return 0;
}
