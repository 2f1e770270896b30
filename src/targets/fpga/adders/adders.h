/* A product with a constant matrix, as shifts and additions that the outputs share. */
#ifndef TJ_TARGETS_FPGA_ADDERS_ADDERS_H
#define TJ_TARGETS_FPGA_ADDERS_ADDERS_H

#include "trijet/base.h"

enum { TJ_WEIGHT_BITS = 61 }; /* of a weight's magnitude, at most */

typedef struct {
    int input, output;
    int64_t value;
} tj_weight;

typedef struct {
    int input_count, output_count, weight_count;
    const tj_weight *weights; /* at most one for each input and output */
    const double *spans;      /* of each input: its largest value less its smallest */
    /* With 2, the search is for the fewest two-input adders. With 3, it is for the fewest LUTs on a
     * device where a LUT adds a bit of three numbers. */
    int arity;
    /* The levels of adders allowed beyond those of a balanced tree; negative for any number. */
    int slack;
} tj_matrix;

/* The first nodes are the inputs, and the shared sums follow. */
typedef struct {
    int node, shift;
    bool is_negative;
} tj_addend;
typedef TJ_VEC(tj_addend) tj_addends;

typedef struct {
    TJ_VEC(tj_addends) shared; /* each has at most `arity` addends, all earlier nodes */
    tj_addends *outputs;       /* any number each, to be added earliest first */
} tj_adder_graph;

/* Time grows with the number of weights. The same matrix always gives the same graph. */
tj_adder_graph tj_solve_adders(tj_arena *arena, const tj_matrix *matrix);

#endif
