/* Measuring time. */
#ifndef TJ_BASE_CLOCK_H
#define TJ_BASE_CLOCK_H

/* Seconds since some fixed moment. */
double tj_now(void);
/* Into ascending order, for percentiles. */
void tj_sort_numbers(double *numbers, int count);

#endif
