/* Measuring time. */
#ifndef TJ_BASE_CLOCK_H
#define TJ_BASE_CLOCK_H

#include <stdint.h>

/* Seconds since some fixed moment. */
double tj_now(void);
/* Into ascending order, for percentiles. */
void tj_sort_numbers(double *numbers, int64_t count);

#endif
