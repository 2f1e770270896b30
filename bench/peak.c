/* Prints one core's GFLOP/s on multiply-adds that need no memory, with vectors of LANES floats. */
#include <stdio.h>
#include <time.h>

#ifndef LANES
#define LANES 4
#endif

typedef float vector __attribute__((vector_size(4 * LANES)));
enum { CHAINS = 12, STEPS = 10000000, TRIES = 20 };

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

__attribute__((noinline)) static float multiply_add(float seed)
{
    vector sums[CHAINS], factor = seed - (vector){0}, total = {0};
#pragma GCC unroll 12
    for (int i = 0; i < CHAINS; i++)
        sums[i] = factor * (float)i;
    for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 12
        for (int i = 0; i < CHAINS; i++)
            sums[i] = sums[i] * factor + factor;
    }
#pragma GCC unroll 12
    for (int i = 0; i < CHAINS; i++)
        total += sums[i];
    return total[0] + total[LANES - 1];
}

int main(void)
{
    volatile float seed = 0.5F;
    double best = 0;
    for (int i = 0; i < TRIES; i++) {
        double start = now();
        seed = multiply_add(seed) > 0 ? 0.5F : 0.25F;
        double rate = 2e-9 * LANES * CHAINS * STEPS / (now() - start);
        best = rate > best ? rate : best;
    }
    printf("%.1f\n", best);
    return 0;
}
