/* The program that kilnc builds around generated C, to run it or to time it.
 *
 * call.bin holds 64-bit words: the open dimensions, then each buffer's size and element size; the input bytes
 * follow. glue.h, written for each model, includes its header and defines the KILNC_ macros.
 *
 *   driver                  runs twice on different garbage; writes each status and all buffers to result.bin
 *   driver time SECONDS     prints the seconds per run of a series of batches
 *   driver profile SECONDS  prints each kernel's seconds per run
 *   driver peak             prints the floating-point operations per second of bare multiply-adds
 */
#define _POSIX_C_SOURCE 200809L
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "glue.h"

static int kilnc_dims[KILNC_DIMS + 1];
static void *kilnc_buffers[KILNC_BUFFERS + 1], *kilnc_arena;
static size_t kilnc_sizes[KILNC_BUFFERS + 1], kilnc_arena_size;

static void kilnc_need(int holds, const char *complaint) {
    if (holds) return;
    fprintf(stderr, "%s\n", complaint);
    exit(3);
}

static size_t kilnc_word(FILE *file) {
    uint64_t word = 0;
    kilnc_need(fread(&word, sizeof word, 1, file) == 1, "call.bin is cut short");
    return (size_t)word;
}

static void kilnc_prepare(void) {
    static void *volatile blocks[KILNC_BUFFERS + 1]; /* keeps them reachable, for leak checkers */
    FILE *file = fopen("call.bin", "rb");
    kilnc_need(file != NULL, "cannot read call.bin");
    for (int n = 0; n < KILNC_DIMS; n++) kilnc_dims[n] = (int)kilnc_word(file);
    for (int n = 0; n < KILNC_BUFFERS; n++) {
        /* A buffer ends where its block does, and has no more alignment than its elements. */
        size_t size = kilnc_word(file), element = kilnc_word(file);
        blocks[n] = malloc(element + size);
        kilnc_need(blocks[n] != NULL, "not enough memory for the inputs and outputs");
        kilnc_buffers[n] = (char *)blocks[n] + element;
        kilnc_sizes[n] = size;
    }
    for (int n = 0; n < KILNC_INPUTS; n++)
        kilnc_need(fread(kilnc_buffers[n], 1, kilnc_sizes[n], file) == kilnc_sizes[n], "call.bin is cut short");
    fclose(file);

    size_t align = KILNC_ARENA_ALIGN < sizeof(void *) ? sizeof(void *) : KILNC_ARENA_ALIGN;
    kilnc_arena_size = KILNC_ARENA_BYTES;
    if (kilnc_arena_size == SIZE_MAX) kilnc_arena_size = 0; /* a dimension is out of range, and the run says so */
    kilnc_need(!posix_memalign(&kilnc_arena, align, kilnc_arena_size), "not enough memory for the arena");
    kilnc_need(KILNC_LOAD("weights.bin"), "the model did not accept its weight file");
}

static void kilnc_run_twice(void) {
    FILE *file = fopen("result.bin", "wb");
    int written = file != NULL;
    for (int pass = 0; written && pass < 2; pass++) {
        int garbage = pass ? 0xA5 : 0xFF; /* 0xFF is a NaN in every float type */
        if (kilnc_arena_size) memset(kilnc_arena, garbage, kilnc_arena_size);
        for (int n = KILNC_INPUTS; n < KILNC_BUFFERS; n++) memset(kilnc_buffers[n], garbage, kilnc_sizes[n]);
        written = fputc(KILNC_RUN, file) != EOF;
        for (int n = 0; n < KILNC_BUFFERS; n++)
            written = written && fwrite(kilnc_buffers[n], 1, kilnc_sizes[n], file) == kilnc_sizes[n];
    }
    kilnc_need(written && fclose(file) == 0, "cannot write the results; is the disk full?");
}

static double kilnc_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static double kilnc_batch(long runs) {
    double start = kilnc_now();
    for (long run = 0; run < runs; run++) kilnc_need(KILNC_RUN == 0, "the model returned a status");
    return kilnc_now() - start;
}

static void kilnc_time(double seconds) {
    long runs = 1;
    while (kilnc_batch(runs) < seconds / 20) runs *= 2;
    for (double spent = 0; spent < seconds;) {
        double batch = kilnc_batch(runs);
        printf("%.9e\n", batch / (double)runs);
        spent += batch;
    }
}

static int kilnc_profiling;
static double kilnc_kernel_seconds[KILNC_KERNELS + 1];

void KILNC_PROFILE(int kernel) {
    static int current = -1;
    static double since;
    if (!kilnc_profiling) return;
    double now = kilnc_now();
    if (current >= 0) kilnc_kernel_seconds[current] += now - since;
    current = kernel;
    since = now;
}

static void kilnc_profile(double seconds) {
    double runs = 0;
    kilnc_batch(1);
    kilnc_profiling = 1;
    for (double spent = 0; spent < seconds; runs++) spent += kilnc_batch(1);
    for (int n = 0; n < KILNC_KERNELS; n++) printf("%.9e\n", kilnc_kernel_seconds[n] / runs);
}

static void kilnc_peak(void) {
#if KILNC_LANES > 1
    /* Twelve independent chains cover the latency of every multiply-add unit, and fit 16 registers. */
#define KILNC_CHAINS(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11)
#define KILNC_START(n) vector chain##n = zero + (one + n);
#define KILNC_STEP(n) chain##n = chain##n * half + half;
#define KILNC_KEEP(n) sink = chain##n;
    typedef float vector __attribute__((vector_size(4 * KILNC_LANES)));
    static volatile float one = 1;
    static volatile vector sink;
    const long steps = 1000000;
    for (int round = 0; round < 30; round++) {
        double start = kilnc_now();
        vector zero = sink * 0, half = zero + one / 2;
        KILNC_CHAINS(KILNC_START)
        for (long step = 0; step < steps; step++) { KILNC_CHAINS(KILNC_STEP) }
        KILNC_CHAINS(KILNC_KEEP)
        printf("%.9e\n", 2.0 * 12 * KILNC_LANES * (double)steps / (kilnc_now() - start));
    }
#endif
}

int main(int count, char **arguments) {
    kilnc_prepare();
    if (count == 1) kilnc_run_twice();
    else if (count == 2) kilnc_peak();
    else if (strcmp(arguments[1], "time") == 0) kilnc_time(atof(arguments[2]));
    else kilnc_profile(atof(arguments[2]));
    return 0;
}
