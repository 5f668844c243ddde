/* Runs every model of a pack on its calls, with the checks of the host crate's driver.c and in the same file formats.
 * Model N reads N.calls and N.weights, and writes N.results. For each, a line gives the most stack that a call took,
 * which only a board measures. */
#define _POSIX_C_SOURCE 200809L
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Measuring paints a megabyte of stack, which is slow under an emulator. */
#define KC_MEASURED_CALLS 3

typedef struct {
    int dims, inputs, buffers;
    size_t arena_align, state_bytes;
    _Bool (*load)(const char *path);
    size_t (*arena_bytes)(void);
    void (*reset)(void);
    void (*run)(void);
} kc_model;

/* The arguments and the status of the present call. */
static int *kc_dims, kc_status;
static void **kc_buffers, *kc_arena;

/* It defines kc_models. */
#include "models.h"

#ifdef KC_ON_BOARD
size_t kc_stack_of(void (*function)(void));
#else
static size_t kc_stack_of(void (*function)(void)) {
    function();
    return 0;
}
#endif

#include "arena.h"

static void kc_need(int holds, const char *complaint) {
    if (holds) return;
    fprintf(stderr, "%s\n", complaint);
    exit(3);
}

static void *kc_allocate(size_t bytes) {
    void *block = malloc(bytes > 0 ? bytes : 1);
    kc_need(block != NULL, "not enough memory");
    return block;
}

static size_t kc_word(FILE *file) {
    uint64_t word = 0;
    kc_need(fread(&word, sizeof word, 1, file) == 1, "the calls are cut short");
    return (size_t)word;
}

/* Reads a call and makes it twice, on different garbage. The state passes from one call to the next through `state`.
 * Gives the bytes of stack that the call took, if they are measured. */
static size_t kc_call(const kc_model *model, int number, void *state, FILE *calls, FILE *results) {
    size_t *sizes = kc_allocate(sizeof *sizes * (size_t)model->buffers);
    char **blocks = kc_allocate(sizeof *blocks * (size_t)model->buffers);
    for (int n = 0; n < model->dims; n++) kc_dims[n] = (int)kc_word(calls);
    for (int n = 0; n < model->buffers; n++) {
        /* A buffer ends where its block does, and has no more alignment than its elements. */
        sizes[n] = kc_word(calls);
        size_t element = kc_word(calls);
        blocks[n] = kc_allocate(element + sizes[n]);
        kc_buffers[n] = blocks[n] + element;
    }
    for (int n = 0; n < model->inputs; n++)
        kc_need(fread(kc_buffers[n], 1, sizes[n], calls) == sizes[n], "the calls are cut short");

    size_t align = model->arena_align < sizeof(void *) ? sizeof(void *) : model->arena_align;
    size_t arena_bytes = model->arena_bytes(), state_bytes = model->state_bytes, stack = 0;
    if (arena_bytes == SIZE_MAX) arena_bytes = state_bytes; /* a dimension is out of range, and the run says so */
    kc_need(kc_new_arena(align, arena_bytes), "not enough memory for the arena");

    for (int pass = 0; pass < 2; pass++) {
        int garbage = pass ? 0xA5 : 0xFF; /* 0xFF is a NaN in every float type */
        if (arena_bytes) memset(kc_arena, garbage, arena_bytes);
        for (int n = model->inputs; n < model->buffers; n++) memset(kc_buffers[n], garbage, sizes[n]);
        if (state_bytes && number == 0 && pass == 0) {
            model->reset();
            memcpy(state, kc_arena, state_bytes);
        }
        if (state_bytes) memcpy(kc_arena, state, state_bytes);

        if (pass == 0 && number < KC_MEASURED_CALLS) stack = kc_stack_of(model->run);
        else model->run();

        if (state_bytes && kc_status)
            kc_need(!memcmp(state, kc_arena, state_bytes), "the model returned a status, yet changed its state");
        if (state_bytes && pass == 1) memcpy(state, kc_arena, state_bytes);
        fputc(kc_status, results);
        for (int n = 0; n < model->buffers; n++)
            kc_need(fwrite(kc_buffers[n], 1, sizes[n], results) == sizes[n], "cannot write the results");
    }

    for (int n = 0; n < model->buffers; n++) free(blocks[n]);
    free(blocks);
    free(sizes);
    kc_free_arena();
    return stack;
}

static const char *kc_path(int model, const char *extension) {
    static char path[32];
    snprintf(path, sizeof path, "%d.%s", model, extension);
    return path;
}

int main(int count, char **arguments) {
    (void)count, (void)arguments;
    for (int n = 0; n < (int)(sizeof kc_models / sizeof *kc_models); n++) {
        const kc_model *model = &kc_models[n];
        FILE *calls = fopen(kc_path(n, "calls"), "rb");
        FILE *results = fopen(kc_path(n, "results"), "wb");
        kc_need(calls != NULL && results != NULL, "cannot open the calls or the results");
        kc_need(model->load(kc_path(n, "weights")), "the model did not accept its weight file");
        kc_dims = kc_allocate(sizeof *kc_dims * (size_t)model->dims);
        kc_buffers = kc_allocate(sizeof *kc_buffers * (size_t)model->buffers);
        void *state = kc_allocate(model->state_bytes);

        size_t deepest = 0;
        for (int number = 0; fgetc(calls) != EOF; number++) {
            size_t stack = kc_call(model, number, state, calls, results);
            if (stack > deepest) deepest = stack;
        }
        printf("stack %lu\n", (unsigned long)deepest);

        kc_need(fclose(results) == 0, "cannot write the results");
        fclose(calls);
        free(state);
        free(kc_buffers);
        free(kc_dims);
    }
    return 0;
}
