/* What a model's first layers tell of each element of an input: that it is a position in a table,
 * or where and at what scale the layers expect it. */
#ifndef TJ_TARGETS_FPGA_INPUT_HINTS_H
#define TJ_TARGETS_FPGA_INPUT_HINTS_H

#include "trijet/builder.h"

/* The element `centre + scale * z` reaches those layers as z: the position, or a number that gives
 * results of about its own size. */
typedef struct {
    double centre, scale; /* the scale is 0 where nothing is known */
    int64_t choices;      /* of positions; else 0 */
} tj_hint;

typedef struct {
    tj_hint *at;            /* by element */
    double reach;           /* the largest element that is a position */
    bool are_all_positions; /* and each element is its position, with no arithmetic between */
} tj_hints;

tj_status tj_find_hints(const tj_value *input, tj_hints *hints);

#endif
