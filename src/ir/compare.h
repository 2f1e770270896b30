/* Seeded inputs, and the difference between two results. */
#ifndef TJ_IR_COMPARE_H
#define TJ_IR_COMPARE_H

#include "trijet/graph.h"

typedef struct {
    double error; /* relative L2 for floats; for other types the share of elements that differ */
    double limit;
} tj_difference;

/* Floats lie in [-1, 1). Other types get 0 or 1, which suit indices and masks alike. */
void tj_fill_randomly(const tj_tensor *tensor, uint64_t seed);
/* Axis i of `wanted` is axis order[i] of `got`; a null order leaves them as they are. */
tj_difference tj_compare(const tj_tensor *wanted, const void *got, const int *order);

/* Where floats were computed in a type of lower precision, allows what suits that. */
tj_difference tj_at_precision(tj_difference difference, const tj_attr *precision);

#endif
