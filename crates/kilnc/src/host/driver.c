/* The program that kilnc builds around generated C, to run it or to time it.
 *
 * call.bin holds 64-bit words: the open dimensions, then each buffer's size and element size; the input bytes
 * follow. glue.h, written for each model, includes its header and defines the KILNC_ macros.
 *
 *   driver                  runs twice on different garbage; writes each status and all buffers to result.bin
 *   driver time COST        prints the cost per run of a series of batches that cost COST in all
 *   driver profile COST     prints each kernel's cost per run
 *   driver peak             prints the floating-point operations per second of bare multiply-adds
 *   driver memory           on a board, prints the bytes of flash, static RAM, arena and stack
 *
 * Cost is seconds, or instructions on a board.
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

#ifdef KILNC_ON_BOARD
uint64_t kilnc_ticks(void);
double kilnc_tick_size(void);
size_t kilnc_stack_of(void (*function)(void));
extern char kilnc_flash_bytes[], kilnc_static_bytes[]; /* their addresses are the numbers */

static void kilnc_run_once(void) { (void)KILNC_RUN; }

static void kilnc_memory(void) {
    double flash = (uintptr_t)kilnc_flash_bytes, statics = (uintptr_t)kilnc_static_bytes;
    printf("%f\n%f\n%f\n%f\n", flash, statics, (double)kilnc_arena_size, (double)kilnc_stack_of(kilnc_run_once));
}
#else
static uint64_t kilnc_ticks(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

static double kilnc_tick_size(void) { return 1e-9; }

static void kilnc_memory(void) {}
#endif

static double kilnc_tick;

static double kilnc_batch(long runs) {
    uint64_t start = kilnc_ticks(), reading = kilnc_ticks() - start;
    start = kilnc_ticks();
    for (long run = 0; run < runs; run++) kilnc_need(KILNC_RUN == 0, "the model returned a status");
    uint64_t ticks = kilnc_ticks() - start;
    return kilnc_tick * (double)(ticks > reading ? ticks - reading : 1);
}

static void kilnc_time(double budget) {
    long runs = 1;
    while (kilnc_batch(runs) < budget / 20) runs *= 2;
    for (double spent = 0; spent < budget;) {
        double batch = kilnc_batch(runs);
        printf("%.9e\n", batch / (double)runs);
        spent += batch;
    }
}

/* The last entry measures the measuring. */
static struct { uint64_t ticks, calls; } kilnc_kernels[KILNC_KERNELS + 1];
static int kilnc_profiling;

#ifdef __GNUC__
__attribute__((noinline))
#endif
void KILNC_PROFILE(int kernel) {
    static int current = -1;
    static uint64_t since;
    if (!kilnc_profiling) return;
    uint64_t now = kilnc_ticks();
    if (current >= 0) kilnc_kernels[current].ticks += now - since, kilnc_kernels[current].calls++;
    current = kernel;
    since = now;
}

static void kilnc_profile(double budget) {
    double runs = 0, overhead = 1e9;
    kilnc_batch(1);
    kilnc_profiling = 1;
    for (int trial = 0; trial < 100; trial++) {
        kilnc_kernels[KILNC_KERNELS].ticks = 0;
        KILNC_PROFILE(KILNC_KERNELS);
        KILNC_PROFILE(-1);
        if ((double)kilnc_kernels[KILNC_KERNELS].ticks < overhead) overhead = (double)kilnc_kernels[KILNC_KERNELS].ticks;
    }
    for (double spent = 0; spent < budget; runs++) spent += kilnc_batch(1);
    for (int n = 0; n < KILNC_KERNELS; n++) {
        double ticks = (double)kilnc_kernels[n].ticks - overhead * (double)kilnc_kernels[n].calls;
        printf("%.9e\n", ticks > 0 ? kilnc_tick * ticks / runs : 0);
    }
}

static void kilnc_peak(void) {
#if KILNC_LANES > 1 && !defined KILNC_ON_BOARD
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
        uint64_t start = kilnc_ticks();
        vector zero = sink * 0, half = zero + one / 2;
        KILNC_CHAINS(KILNC_START)
        for (long step = 0; step < steps; step++) { KILNC_CHAINS(KILNC_STEP) }
        KILNC_CHAINS(KILNC_KEEP)
        printf("%.9e\n", 2.0 * 12 * KILNC_LANES * (double)steps / (kilnc_tick * (double)(kilnc_ticks() - start)));
    }
#endif
}

int main(int count, char **arguments) {
    kilnc_prepare();
    if (count > 1) kilnc_tick = kilnc_tick_size();
    if (count == 1) kilnc_run_twice();
    else if (strcmp(arguments[1], "peak") == 0) kilnc_peak();
    else if (strcmp(arguments[1], "memory") == 0) kilnc_memory();
    else if (strcmp(arguments[1], "time") == 0) kilnc_time(atof(arguments[2]));
    else kilnc_profile(atof(arguments[2]));
    return 0;
}
