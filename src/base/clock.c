#include "base/clock.h"

#include <stdlib.h>
#include <time.h>

double tj_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static int ascending(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

void tj_sort_numbers(double *numbers, int64_t count)
{
    qsort(numbers, (size_t)count, sizeof *numbers, ascending);
}
