/* Counts the draws of random operators, which runs on several threads must not share. */
#if defined(KILNC_ONE_THREAD)
static uint64_t kc_tick(void) {
    static uint64_t ticks;
    return ticks++;
}
#elif defined(__GCC_ATOMIC_LONG_LOCK_FREE) && __GCC_ATOMIC_LONG_LOCK_FREE == 2
static uint64_t kc_tick(void) {
    static unsigned long ticks;
    return __atomic_fetch_add(&ticks, 1, __ATOMIC_RELAXED);
}
#elif defined(__TINYC__) && (defined(__x86_64__) || defined(__i386__))
static uint64_t kc_tick(void) {
    static unsigned long ticks;
    unsigned long tick = 1;
    __asm__ __volatile__("lock; xadd %0, %1" : "+r"(tick), "+m"(ticks));
    return tick;
}
#elif defined(_MSC_VER)
#include <intrin.h>
static uint64_t kc_tick(void) {
    static volatile long ticks;
    return (unsigned long)_InterlockedExchangeAdd(&ticks, 1);
}
#elif __STDC_VERSION__ >= 201112L && !defined(__STDC_NO_ATOMICS__) && !defined(__GNUC__)
#include <stdatomic.h>
static uint64_t kc_tick(void) {
    static atomic_ulong ticks;
    return atomic_fetch_add(&ticks, 1);
}
#else
#error "Random operators need an atomic counter, which is not known here. If runs never overlap, define KILNC_ONE_THREAD."
#endif
