// Two models in one C++ program: one on its private arena, and one on an arena of ours.
#include "native_digits.h"
#include "portable_digits.h"

#include <algorithm>
#include <cstdio>

int main() {
    float image[1][1][8][8] = {};
    for (auto &row : image[0][0]) row[3] = row[4] = 1;

    float first[1][10];
    portable_digits(image, first);

    static native_digits_arena_t arena;
    float second[NATIVE_DIGITS_OUTPUT0_COUNT];
    if (native_digits_run(&arena, &image[0][0][0][0], second) != NATIVE_DIGITS_OK) return 1;

    auto best = [](const float *scores) { return int(std::max_element(scores, scores + 10) - scores); };
    std::printf("portable reads %d, native reads %d\n", best(first[0]), best(second));
}
