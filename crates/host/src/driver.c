/* The program that kilnc builds around generated C, to run it or to time it.
 *
 * call.bin holds, for each call, the entry's number in one byte and then 64-bit words: the open dimensions, then each
 * buffer's size and element size. The input bytes follow.
 * glue.h, written for each model, includes its header and defines the KC_ macros. Every name at
 * file scope starts with kc_, as no model's can.
 *
 *   driver                  makes each call twice, on different garbage; writes each status and all buffers to result.bin
 *   driver time COST        prints the cost per run of a series of batches that cost COST in all
 *   driver profile COST     prints each kernel's typical cost per run
 *   driver peak             prints the floating-point operations per second of bare multiply-adds
 *   driver memory           prints the bytes of the arena; on a board, those of flash, static RAM, arena and stack
 *   driver trace            makes one call for the emulator to trace
 *   driver marks            prints the argument of each call of the profile's function in one run
 *
 * A run takes its state from state.bin, if there is one, and leaves it there. Measurements start from a reset.
 * lengths.bin, if there is one, has an offset and a value for each length that the state is to have after a reset.
 * Code with a trace leaves trace.bin: for each run of a kernel's result, three 32-bit words and then its bytes.
 * Cost is seconds, or instructions on a board.
 */
#define _POSIX_C_SOURCE 200809L
#define _DARWIN_C_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "glue.h"

static int kc_entry, kc_dims[KC_MOST_DIMS + 1];
static void *kc_buffers[KC_MOST_BUFFERS + 1], *kc_arena;
static size_t kc_sizes[KC_MOST_BUFFERS + 1], kc_arena_size;

#include "arena.h"

static void kc_need(int holds, const char *complaint) {
    if (holds) return;
    fprintf(stderr, "%s\n", complaint);
    exit(3);
}

static size_t kc_word(FILE *file) {
    uint64_t word = 0;
    kc_need(fread(&word, sizeof word, 1, file) == 1, "call.bin is cut short");
    return (size_t)word;
}

/* Reads the next call, if there is one. */
static int kc_prepare(FILE *file) {
    static void *volatile blocks[KC_MOST_BUFFERS + 1]; /* keeps them reachable, for leak checkers */
    int entry = fgetc(file);
    if (entry == EOF) return 0;
    kc_entry = entry; /* all the calls of a file are of one entry */
    kc_free_arena();
    for (int n = 0; n < KC_BUFFERS; n++) free(blocks[n]);
    for (int n = 0; n < KC_DIMS; n++) kc_dims[n] = (int)kc_word(file);
    for (int n = 0; n < KC_BUFFERS; n++) {
        /* A buffer ends where its block does, and has no more alignment than its elements. */
        size_t size = kc_word(file), element = kc_word(file);
        blocks[n] = malloc(element + size);
        kc_need(blocks[n] != NULL, "not enough memory for the inputs and outputs");
        kc_buffers[n] = (char *)blocks[n] + element;
        kc_sizes[n] = size;
    }
    for (int n = 0; n < KC_INPUTS; n++)
        kc_need(fread(kc_buffers[n], 1, kc_sizes[n], file) == kc_sizes[n], "call.bin is cut short");

    size_t align = KC_ARENA_ALIGN < sizeof(void *) ? sizeof(void *) : KC_ARENA_ALIGN;
    kc_arena_size = KC_ARENA_BYTES;
    if (kc_arena_size == SIZE_MAX) kc_arena_size = KC_STATE_BYTES; /* a dimension is out of range, and the run says so */
    kc_need(kc_new_arena(align, kc_arena_size), "not enough memory for the arena");
    return 1;
}

static struct { uint64_t offset, value; } kc_lengths[KC_MOST_STATES + 1];
static size_t kc_length_count;

static void kc_read_lengths(void) {
    FILE *file = fopen("lengths.bin", "rb");
    if (!file) return;
    kc_length_count = fread(kc_lengths, sizeof *kc_lengths, KC_MOST_STATES + 1, file);
    fclose(file);
}

static void kc_set_lengths(void) {
    for (size_t n = 0; n < kc_length_count; n++)
        *(int32_t *)((char *)kc_arena + kc_lengths[n].offset) = (int32_t)kc_lengths[n].value;
}

static void kc_start(void) {
    /* A reset leaves the positions of a growing state as they are, and these lengths make them count. */
    for (size_t n = 0; kc_length_count && n != KC_STATE_BYTES; n++) ((char *)kc_arena)[n] = 0;
    KC_RESET;
    kc_set_lengths();
}

#if KC_STATE_BYTES
/* Reads the arena's state, writes it, or says whether the file holds it. */
static int kc_state_file(const char *path, char action) {
    /* Written in place, as a file system waits for the disk when a file is emptied and filled again. */
    FILE *file = fopen(path, action == 'w' ? "r+b" : "rb");
    size_t done = 0;
    if (!file && action == 'w') file = fopen(path, "wb");
    if (!file) return 0;
    if (action == 'r') done = fread(kc_arena, 1, KC_STATE_BYTES, file);
    if (action == 'w') done = fwrite(kc_arena, 1, KC_STATE_BYTES, file);
    while (action == '=' && done < KC_STATE_BYTES && fgetc(file) == ((unsigned char *)kc_arena)[done]) done++;
    return fclose(file) == 0 && done == KC_STATE_BYTES;
}

static int kc_next_call(int is_kept) {
    if (!kc_state_file("state.bin", 'r')) {
        kc_start();
        kc_need(kc_state_file("state.bin", 'w'), "cannot write the state; is the disk full?");
    }
    int status = KC_RUN;
    if (status) kc_need(kc_state_file("state.bin", '='), "the model returned a status, yet changed its state");
    else if (is_kept) kc_need(kc_state_file("state.bin", 'w'), "cannot write the state; is the disk full?");
    return status;
}
#else
#define kc_next_call(is_kept) KC_RUN
#endif

#if KC_TRACES
static FILE *kc_trace_file;

void KC_TRACE(int kernel, int result, const void *bytes, size_t size) {
    const uint32_t words[3] = {(uint32_t)kernel, (uint32_t)result, (uint32_t)size};
    if (!kc_trace_file || size == 0) return;
    int written = fwrite(words, sizeof words, 1, kc_trace_file) == 1 && fwrite(bytes, size, 1, kc_trace_file) == 1;
    kc_need(written, "cannot write the trace; is the disk full?");
}

static int kc_traced_call(int is_kept) {
    if (is_kept) kc_need((kc_trace_file = fopen("trace.bin", "wb")) != NULL, "cannot write the trace");
    int status = kc_next_call(is_kept);
    if (is_kept) kc_need(fclose(kc_trace_file) == 0, "cannot write the trace; is the disk full?");
    kc_trace_file = NULL;
    return status;
}
#else
#define kc_traced_call(is_kept) kc_next_call(is_kept)
#endif

static int kc_run_twice(FILE *file) {
    int written = 1;
    for (int pass = 0; written && pass < 2; pass++) {
        int garbage = pass ? 0xA5 : 0xFF; /* 0xFF is a NaN in every float type */
        if (kc_arena_size) memset(kc_arena, garbage, kc_arena_size);
        for (int n = KC_INPUTS; n < KC_BUFFERS; n++) memset(kc_buffers[n], garbage, kc_sizes[n]);
        written = fputc(kc_traced_call(pass), file) != EOF;
        for (int n = 0; n < KC_BUFFERS; n++)
            written = written && fwrite(kc_buffers[n], 1, kc_sizes[n], file) == kc_sizes[n];
    }
    return written;
}

static void kc_run_all(FILE *calls) {
    FILE *file = fopen("result.bin", "wb");
    int written = file != NULL && kc_run_twice(file);
    while (written && kc_prepare(calls)) written = kc_run_twice(file);
    kc_need(written && fclose(file) == 0, "cannot write the results; is the disk full?");
}

static void kc_run_once(void) { (void)KC_RUN; }

#ifdef KC_ON_BOARD
uint64_t kc_ticks(void);
double kc_tick_size(void);
size_t kc_stack_of(void (*function)(void));
void kc_traced(void (*function)(void));
extern char kc_flash_bytes[], kc_static_bytes[]; /* their addresses are the numbers */

static void kc_memory(void) {
    double flash = (uintptr_t)kc_flash_bytes, statics = (uintptr_t)kc_static_bytes;
    printf("%f\n%f\n%f\n%f\n", flash, statics, (double)kc_arena_size, (double)kc_stack_of(kc_run_once));
}
#else
#ifdef _WIN32
/* windows.h would bring thousands of names, and the model may have one of them. */
__declspec(dllimport) int __stdcall QueryPerformanceCounter(uint64_t *ticks);
__declspec(dllimport) int __stdcall QueryPerformanceFrequency(uint64_t *ticks_per_second);

static uint64_t kc_ticks(void) {
    uint64_t ticks;
    QueryPerformanceCounter(&ticks);
    return ticks;
}

static double kc_tick_size(void) {
    uint64_t ticks_per_second;
    QueryPerformanceFrequency(&ticks_per_second);
    return 1 / (double)ticks_per_second;
}
#else
#ifdef __APPLE__
#define KC_CLOCK CLOCK_UPTIME_RAW /* CLOCK_MONOTONIC counts whole microseconds there, and a kernel may take less */
#else
#define KC_CLOCK CLOCK_MONOTONIC
#endif

static uint64_t kc_ticks(void) {
    struct timespec now;
    clock_gettime(KC_CLOCK, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

static double kc_tick_size(void) { return 1e-9; }
#endif

/* A trace shows the call between two stretches of this function, so it keeps its name and its frame. */
#ifdef __GNUC__
__attribute__((noinline))
#endif
void kc_traced(void (*function)(void)) {
    void (*volatile held)(void) = function;
    held();
    held = NULL;
}

static void kc_memory(void) { printf("%f\n", (double)kc_arena_size); }
#endif

static double kc_tick;

static double kc_batch(long runs) {
    uint64_t start = kc_ticks(), reading = kc_ticks() - start;
    start = kc_ticks();
    for (long run = 0; run < runs; run++) {
        /* The inputs suit only the first call. */
        if (KC_GROWS && kc_length_count) kc_set_lengths();
        else if (KC_GROWS) KC_RESET;
        kc_need(KC_RUN == 0, "the model returned a status");
    }
    uint64_t ticks = kc_ticks() - start;
    return kc_tick * (double)(ticks > reading ? ticks - reading : 1);
}

static void kc_time(double budget) {
    long runs = 1;
    while (kc_batch(runs) < budget / 20) runs *= 2;
    for (double spent = 0; spent < budget;) {
        double batch = kc_batch(runs);
        printf("%.9e\n", batch / (double)runs);
        spent += batch;
    }
}

/* The last entry measures the measuring. */
static struct { uint64_t ticks, calls; } kc_kernels[KC_KERNELS + 1];
static int kc_profiling, kc_prints_marks;

#ifdef __GNUC__
__attribute__((noinline))
#endif
void KC_PROFILE(int kernel) {
    static int current = -1;
    static uint64_t since;
    if (kc_prints_marks) printf("%d\n", kernel);
    if (!kc_profiling) return;
    uint64_t now = kc_ticks();
    if (current >= 0) kc_kernels[current].ticks += now - since, kc_kernels[current].calls++;
    current = kernel;
    since = now;
}

static int kc_ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The mean of the middle half. One interruption by another process would swamp the mean of all. */
static double kc_typical(double *samples, int count) {
    double sum = 0;
    qsort(samples, (size_t)count, sizeof *samples, kc_ascending);
    for (int n = count / 4; n < count - count / 4; n++) sum += samples[n];
    return sum / (count - count / 4 * 2);
}

#define KC_KEPT_RUNS 64

static void kc_profile(double budget) {
    static double ticks[KC_KERNELS + 1][KC_KEPT_RUNS];
    double overhead = 1e9;
    long runs = 0;
    kc_batch(1);
    kc_profiling = 1;
    for (int trial = 0; trial < 100; trial++) {
        kc_kernels[KC_KERNELS].ticks = 0;
        KC_PROFILE(KC_KERNELS);
        KC_PROFILE(-1);
        if ((double)kc_kernels[KC_KERNELS].ticks < overhead) overhead = (double)kc_kernels[KC_KERNELS].ticks;
    }
    for (double spent = 0; spent < budget; runs++) {
        memset(kc_kernels, 0, sizeof kc_kernels);
        spent += kc_batch(1);
        for (int n = 0; n < KC_KERNELS; n++)
            ticks[n][runs % KC_KEPT_RUNS] = (double)kc_kernels[n].ticks - overhead * (double)kc_kernels[n].calls;
    }
    for (int n = 0; n < KC_KERNELS; n++) {
        double typical = kc_typical(ticks[n], runs < KC_KEPT_RUNS ? (int)runs : KC_KEPT_RUNS);
        printf("%.9e\n", typical > 0 ? kc_tick * typical : 0);
    }
}

/* Like the model's kernels, this chooses its instructions with no compiler flag. */
#if defined __x86_64__ && KC_LANES == 8 && KC_HAS_FMA
__attribute__((target("avx2,fma")))
#elif defined __x86_64__ && KC_LANES == 16
__attribute__((target("avx512f,fma")))
#endif
static void kc_peak(void) {
#if KC_LANES > 1 && !defined KC_ON_BOARD
    /* Twelve independent chains cover the latency of every multiply-add unit, and fit 16 registers. */
#define KC_CHAINS(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11)
#define KC_START(n) vector chain##n = zero + (one + n);
#define KC_STEP(n) chain##n = chain##n * half + half;
#define KC_KEEP(n) sink = chain##n;
    typedef float vector __attribute__((vector_size(4 * KC_LANES)));
    static volatile float one = 1;
    static volatile vector sink;
    const long steps = 1000000;
    for (int round = 0; round < 30; round++) {
        uint64_t start = kc_ticks();
        vector zero = sink * 0, half = zero + one / 2;
        KC_CHAINS(KC_START)
        for (long step = 0; step < steps; step++) { KC_CHAINS(KC_STEP) }
        KC_CHAINS(KC_KEEP)
        printf("%.9e\n", 2.0 * 12 * KC_LANES * (double)steps / (kc_tick * (double)(kc_ticks() - start)));
    }
#endif
}

int main(int count, char **arguments) {
    FILE *calls = fopen("call.bin", "rb");
    kc_need(calls != NULL && kc_prepare(calls), "cannot read call.bin");
    kc_need(KC_LOAD("weights.bin"), "the model did not accept its weight file");
    kc_read_lengths();
    if (count > 2) kc_tick = kc_tick_size(); /* on a board that takes a long loop, which a trace must not hold */
    if (count > 1) kc_start();
    if (count == 1) kc_run_all(calls);
    else if (strcmp(arguments[1], "trace") == 0) kc_traced(kc_run_once);
    else if (strcmp(arguments[1], "marks") == 0) kc_prints_marks = 1, kc_run_once();
    else if (strcmp(arguments[1], "peak") == 0) kc_tick = kc_tick_size(), kc_peak();
    else if (strcmp(arguments[1], "memory") == 0) kc_memory();
    else if (strcmp(arguments[1], "time") == 0) kc_time(atof(arguments[2]));
    else kc_profile(atof(arguments[2]));
    fclose(calls);
    return 0;
}
