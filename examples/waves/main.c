/* Names three waveforms in one batch, with the code that kilnc generates from the model of export.py. */
#include "waves.h"
#include <math.h>
#include <stdio.h>

enum { COUNT = 3, SAMPLES = 128, CLASSES = 3 };

static const char *const names[CLASSES] = {"sine", "square", "sawtooth"};

static void make_waves(float waves[COUNT][SAMPLES]) {
    for (int n = 0; n < SAMPLES; n++) {
        const float phase = (float)(n % 40) / 40.0f;
        waves[0][n] = 2.0f * phase - 1.0f;
        waves[1][n] = sinf(6.2831853f * phase);
        waves[2][n] = phase < 0.5f ? 1.0f : -1.0f;
    }
}

int main(void) {
    float input[COUNT][SAMPLES];
    make_waves(input);

    static waves_arena_t arena;
    float probabilities[COUNT][CLASSES];
    const int status = waves_run(&arena, COUNT, &input[0][0], &probabilities[0][0]);
    if (status != WAVES_OK) {
        fprintf(stderr, "the model failed with status %d\n", status);
        return 1;
    }

    for (int wave = 0; wave < COUNT; wave++) {
        int best = 0;
        for (int kind = 1; kind < CLASSES; kind++)
            if (probabilities[wave][kind] > probabilities[wave][best]) best = kind;
        printf("wave %d is a %s\n", wave, names[best]);
    }
    return 0;
}
