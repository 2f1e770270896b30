/* How many times a layer uses each multiplier, and how many pixels it takes at once. */
#ifndef TJ_TARGETS_FPGA_REUSE_H
#define TJ_TARGETS_FPGA_REUSE_H

#include "targets/fpga/config.h"

typedef TJ_VEC(int64_t) tj_factors;

/* The divisors of n_in, and its multiples that divide n_in * n_out. */
tj_factors tj_valid_reuse_factors(tj_arena *arena, int64_t n_in, int64_t n_out);

typedef struct {
    int64_t n_in, n_out;
    int64_t pixels;    /* the places where the weights are applied */
    bool is_recurrent; /* a recurrent layer's product with its state */
} tj_product_size;

typedef struct {
    const char *strategy, *windows;
    int64_t reuse, parallel;
    bool compression;
} tj_schedule;

/* What the configuration asks for, made valid. `warn` hears of each change, unless it is null. */
tj_schedule tj_choose_schedule(const tj_config *config, const tj_layer *layer, tj_product_size size,
                               const tj_module *warn);

#endif
