/* Runs the model on stored inputs, and says whether this board gives the right results.
 * For your own inputs, call @model_run as the header describes. */
#include "@model.h"
#include <stdio.h>

static @model_arena_t arena;

@MAIN {
    const int verdict = @model_self_test_on(&arena);
    if (verdict == 0) {
        printf("The self-test passes.\n");
    } else {
        printf("The self-test fails with %d\n", verdict);
    }
@RETURN
}
