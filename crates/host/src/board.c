/* What driver.c needs on an emulated Cortex-M or RISC-V, where nothing else has started: vectors, arguments, a heap,
 * a clock that counts instructions, and the depth of the stack. Files and output go through semihosting. QEMU loads
 * every section in place, zeros included. */
#include <errno.h>
#include <malloc.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define UNTOUCHED 0x5AC3A53Cu

extern char end[], kc_stack_bottom[], kc_ram_end[];
int main(int count, char **arguments);

static void run_main(char *line) {
    static char *words[4];
    int count = 0;
    for (char *word = strtok(line, " "); word && count < 3; word = strtok(NULL, " ")) words[count++] = word;
    int status = main(count, words);
    fflush(stdout);
    _exit(status);
}

static void report_fault(unsigned long status) {
    printf("the processor faulted, with status %#lx\n", status);
    fflush(stdout);
    _exit(4);
}

#ifdef __riscv
#include <semihost.h>
#define COUNT_DOWN "1: addi %0, %0, -1\n bnez %0, 1b"
#define READ_STACK_POINTER "mv %0, sp"
#define RESUME_INTERRUPTS ""
/* By their numbers, since rv32imc does not name the instructions. */
#define READ_CSR(number, to) __asm__ volatile(".insn i 0x73, 2, %0, x0, " #number : "=r"(to) : : "memory")

uint64_t kc_ticks(void) {
    uint32_t high, low, again;
    do {
        READ_CSR(-1150, high); /* minstreth */
        READ_CSR(-1278, low);  /* minstret */
        READ_CSR(-1150, again);
    } while (high != again);
    return (uint64_t)high << 32 | low;
}

static __attribute__((aligned(4))) void on_fault(void) {
    uint32_t cause;
    READ_CSR(0x342, cause); /* mcause */
    report_fault(cause);
}

__attribute__((used)) void kc_start(void) {
    static char line[80];
    __asm__ volatile(".insn i 0x73, 1, x0, %0, 0x305" : : "r"(on_fault)); /* mtvec */
    sys_semihost_get_cmdline(line, sizeof line);
    run_main(line);
}

__asm__(".pushsection .vector_table, \"ax\"\n.globl kc_reset\nkc_reset:\n"
        "la sp, kc_ram_end\nla tp, kc_thread_data\ntail kc_start\n.popsection");
#else
#define COUNT_DOWN ".syntax unified\n1: subs %0, #1\n bne 1b"
#define READ_STACK_POINTER "cpsid i\n mov %0, sp"
#define RESUME_INTERRUPTS "cpsie i"
#define REGISTER(address) (*(volatile uint32_t *)(address))
#define SYSTICK_CONTROL REGISTER(0xE000E010)
#define SYSTICK_RELOAD REGISTER(0xE000E014)
#define SYSTICK_VALUE REGISTER(0xE000E018)
#define CONFIGURATION REGISTER(0xE000ED14)
#define FAULT_STATUS REGISTER(0xE000ED28)
#define COPROCESSOR_ACCESS REGISTER(0xE000ED88)

#define SYSTICK_PERIOD (1u << 24)

void initialise_monitor_handles(void);

static volatile uint32_t periods;

static void on_period(void) { periods++; }

uint64_t kc_ticks(void) {
    uint32_t before, left;
    do {
        before = periods;
        left = SYSTICK_VALUE;
    } while (before != periods || left == 0); /* at 0, it is unclear whether the period has been counted */
    return (uint64_t)before * SYSTICK_PERIOD + (SYSTICK_PERIOD - left);
}

void *_sbrk(ptrdiff_t growth) {
    static char *limit = end;
    if (growth > kc_stack_bottom - limit) return errno = ENOMEM, (void *)-1;
    limit += growth;
    return limit - growth;
}

int posix_memalign(void **block, size_t align, size_t size) {
    return (*block = memalign(align, size)) ? 0 : ENOMEM;
}

static __attribute__((noinline)) void start(void) {
    static char line[80];
    void *request[] = {line, (void *)sizeof line};
    register uint32_t operation __asm__("r0") = 0x15; /* SYS_GET_CMDLINE */
    register void *parameters __asm__("r1") = request;
    __asm__ volatile("bkpt 0xAB" : "+r"(operation) : "r"(parameters) : "memory");
    initialise_monitor_handles();
    SYSTICK_RELOAD = SYSTICK_PERIOD - 1;
    SYSTICK_VALUE = 0;
    SYSTICK_CONTROL = 7; /* on, with its interrupt, at the processor's clock */
#ifdef __ARM_ARCH_6M__
    CONFIGURATION |= 8; /* the board's core is larger, and must be told to trap unaligned accesses */
#endif
    run_main(line);
}

void kc_reset(void) {
    COPROCESSOR_ACCESS = 0x00F00000; /* floating point and vectors */
    __asm__ volatile("dsb\n isb" : : : "memory");
    start();
}

static void on_fault(void) { report_fault(FAULT_STATUS); }

__attribute__((used, section(".vector_table"))) static void *const vector_table[16] = {
    kc_ram_end, (void *)kc_reset, (void *)on_fault, (void *)on_fault, [15] = (void *)on_period,
};
#endif

static __attribute__((noinline)) uint64_t ticks_of_loop(uint32_t turns) {
    uint64_t start = kc_ticks();
    __asm__ volatile(COUNT_DOWN : "+r"(turns) : : "cc");
    return kc_ticks() - start;
}

/* Instructions in a tick, from two loops that differ by a known number of them. */
double kc_tick_size(void) {
    const uint32_t turns = 1000000;
    return 2.0 * turns / (double)(ticks_of_loop(turns + 1) - ticks_of_loop(1));
}

/* The bytes of stack that a function uses. Interrupts are off meanwhile, as their frames would count. */
size_t kc_stack_of(void (*function)(void)) {
    volatile uint32_t *word = (uint32_t *)kc_stack_bottom, *bottom = word, *top;
    __asm__ volatile(READ_STACK_POINTER : "=r"(top) : : "memory");
    while (word < top) *word++ = UNTOUCHED;
    function();
    __asm__ volatile(RESUME_INTERRUPTS : : : "memory");
    for (word = bottom; word < top && *word == UNTOUCHED;) word++;
    return (size_t)(top - word) * sizeof *word;
}

/* A trace is counted from this function's call to its return. The timer's interrupts are off meanwhile. */
__attribute__((no_instrument_function)) void kc_traced(void (*function)(void)) {
    void *unused;
    __asm__ volatile(READ_STACK_POINTER : "=r"(unused) : : "memory");
    function();
    __asm__ volatile(RESUME_INTERRUPTS : : : "memory");
}

/* The hooks of -finstrument-functions, which firmware defines itself. */
#define HOOK(name) \
    __attribute__((weak, no_instrument_function)) void name(void *function, void *caller) { (void)function, (void)caller; }
HOOK(__cyg_profile_func_enter)
HOOK(__cyg_profile_func_exit)
