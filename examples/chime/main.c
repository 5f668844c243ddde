/* Listens for a door chime, 10 ms of sound at a time. The model was exported for whole seconds.
 *
 *   kilnc compile model.onnx chime.c --stream audio:2=80
 *   cc -O2 main.c chime.c -lm -o listen && ./listen
 */
#include <math.h>
#include <stdio.h>

#include "chime.h"

enum { RATE = 8000, HOP = CHIME_INPUT0_COUNT };

/* Stands in for a microphone: the two notes in the wrong order after half a second, and the chime after two. */
static float sample(long n) {
    static const struct { double start, hertz; } notes[] = {{0.5, 500}, {0.7, 650}, {2.0, 650}, {2.2, 500}};
    double seconds = (double)n / RATE;
    for (size_t note = 0; note < sizeof notes / sizeof *notes; note++)
        if (seconds >= notes[note].start && seconds < notes[note].start + 0.2)
            return (float)(0.5 * sin(6.283185307179586 * notes[note].hertz * seconds));
    return 0;
}

int main(void) {
    static chime_arena_t arena;
    float frame[HOP], probability;
    int was_heard = 0;
    chime_reset(&arena);
    for (long start = 0; start < 4 * RATE; start += HOP) {
        for (int n = 0; n < HOP; n++) frame[n] = sample(start + n);
        if (chime_run(&arena, frame, &probability) != CHIME_OK) return 1;
        if (probability > 0.5f && !was_heard) printf("a chime at %.2f s\n", (double)(start + HOP) / RATE);
        was_heard = probability > 0.5f;
    }
    return 0;
}
