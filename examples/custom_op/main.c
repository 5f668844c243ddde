/* Finds the nearest centre of three points, with the code that kilnc generates from nearest.onnx. */
#include "nearest.h"
#include <stdio.h>

int main(void) {
    static nearest_arena_t arena;
    const float points[3][2] = {{0.9f, 0.2f}, {0.1f, 0.1f}, {0.3f, 0.8f}};
    int64_t centres[3];
    if (nearest_run(&arena, 3, &points[0][0], centres) != NEAREST_OK) return 1;

    for (int n = 0; n < 3; n++)
        printf("(%.1f, %.1f) is nearest to centre %d\n", points[n][0], points[n][1], (int)centres[n]);
    return 0;
}
