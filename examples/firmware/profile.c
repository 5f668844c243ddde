/* The cycles of each kernel. quick.c is built with -DQUICK_HOOK=count_cycles and -DQUICK_KERNEL_NAMES. */
#include "quick.h"
#include <string.h>

void print(const char *text);
void print_number(uint32_t number);
uint32_t cycles_since_last_call(void);

static uint32_t cycles[QUICK_KERNEL_COUNT];

void start_profile(void) {
    memset(cycles, 0, sizeof cycles);
    cycles_since_last_call();
}

int count_cycles(int kernel) {
    cycles[kernel] += cycles_since_last_call();
    return 0;
}

void print_profile(void) {
    for (int kernel = 0; kernel < QUICK_KERNEL_COUNT; kernel++) {
        print_number(cycles[kernel]);
        print(" cycles in ");
        print(quick_kernel_names[kernel]);
        print("\n");
    }
}
