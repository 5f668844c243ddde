/* Starts a Cortex-M4, and talks to the emulator or a debugger by semihosting. There is no heap and no stdio. */
#include <stdint.h>
#include <string.h>

enum { WRITE_TEXT = 0x04, STOP = 0x18, SUCCESS = 0x20026, FAILURE = 0x20023 };

extern char data_start[], data_end[], data_in_flash[], bss_start[], bss_end[], stack_top[];
int main(void);

static void ask_host(uint32_t operation, uintptr_t argument) {
    register uint32_t r0 __asm__("r0") = operation;
    register uintptr_t r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
}

void print(const char *text) { ask_host(WRITE_TEXT, (uintptr_t)text); }

void print_number(uint32_t number) {
    if (number >= 10) print_number(number / 10);
    print((char[]){(char)('0' + number % 10), 0});
}

/* SysTick counts the core's cycles down, in 24 bits. Every Cortex-M4 has it, and so has the emulator. */
static volatile struct { uint32_t control, reload, current; } *const systick = (void *)0xE000E010;

uint32_t cycles_since_last_call(void) {
    static uint32_t before;
    systick->reload = 0xFFFFFF;
    systick->control = 5; /* on, with the core's clock */
    const uint32_t now = systick->current;
    const uint32_t passed = (before - now) & 0xFFFFFF;
    before = now;
    return passed;
}

void on_reset(void) {
    *(volatile uint32_t *)0xE000ED88 = 0x00F00000; /* switches the floating-point unit on */
    __asm__ volatile("dsb\n isb" : : : "memory");
    memcpy(data_start, data_in_flash, (size_t)(data_end - data_start));
    memset(bss_start, 0, (size_t)(bss_end - bss_start));
    ask_host(STOP, main() == 0 ? SUCCESS : FAILURE);
}

static void on_fault(void) { ask_host(STOP, FAILURE); }

__attribute__((used, section(".vectors"))) static void *const vectors[] = {
    stack_top, (void *)on_reset, (void *)on_fault, (void *)on_fault,
};
