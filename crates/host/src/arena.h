/* Allocates and frees kc_arena, for driver.c and for the program of the tests.
 * Windows has no posix_memalign, and its aligned blocks have a function of their own to free them. */
#ifdef _WIN32
#define kc_new_arena(align, bytes) ((kc_arena = _aligned_malloc((bytes) > 0 ? (bytes) : 1, align)) != NULL)
#define kc_free_arena() _aligned_free(kc_arena)
#else
#define kc_new_arena(align, bytes) (posix_memalign(&kc_arena, align, bytes) == 0)
#define kc_free_arena() free(kc_arena)
#endif
