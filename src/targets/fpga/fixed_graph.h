/* The fixed-point graph, which defines every bit of an FPGA design. The flow "fpga:fixed" makes it;
 * the HLS writer, the Verilog writer and the emulator read it.
 *
 * It computes one sample, so every size is a number and a batch axis has length 1. It holds:
 *
 *   - inputs of the model's own types, each read by one cast to the type of its port;
 *   - a `call` for each layer, whose operands and results are fixed point;
 *   - a cast of each output port to the model's own type.
 *
 * A layer's region holds its weights as constants, the operators below, and these on fixed point:
 * add, sub, mul, min, max, less, less_equal, equal, select, cast, reduce, concat, scan, and any
 * operator that amounts to a read. Bools meet in not, and, or. Positions are i64. Only a cast or an
 * accumulator rounds or overflows. Values are true numbers: a binary weight is 1 or -1.
 *
 * Notes say how to build it, and never change a bit:
 *
 *   on a layer       class (text), index (from 1; an input's cast has one too), trace (0 or 1),
 *                    reuse (as configured, for what has no product of its own)
 *   on a product     product (mult, weight_ternary, weight_binary, data_binary, both_binary or
 *                    weight_exponential), reuse, strategy (latency, resource, resource_unrolled or
 *                    distributed_arithmetic), compression (0 or 1)
 *   on a convolution parallel (pixels at a time; divides their number), windows (line_buffer or
 *                    encoded)
 *   on a constant    role (weight, bias, scale, table, ...), port (1: it is passed in, for BRAM)
 *   on a cast or an  role (result, accum, ...), which names its type
 *   accumulator      watch: overflows in it are faults, counted under this number, from 0 up
 *                    limit (1, on the cast of an input or an index): an overflow ends the run
 *
 * tj_fpga_survey adds what it saw. On a layer: samples (their number), probes (0 or 1), low, high,
 * float_low, float_high and error (the largest). Beside a watch: overflows. */
#ifndef TJ_TARGETS_FPGA_FIXED_GRAPH_H
#define TJ_TARGETS_FPGA_FIXED_GRAPH_H

#include "ir/attributes.h"
#include "trijet/flow.h"
#include "trijet/ops.h"

/* These give the type A of their attribute "accum". A sum starts at A(bias) or zero, and takes each
 * term as sum = A(sum + A(term)). With "interleave" = R, which divides their number, the terms come
 * in the order 0, R, 2R, ..., 1, R + 1, ... A convolution's terms are [window..., channel].
 *
 * With "tree", fixed_pool and fixed_sum split their terms after the largest power of two below
 * their number, and so on down, and cast each term and each sum to A. */
extern const tj_op tj_op_fixed_dense, tj_op_fixed_conv, tj_op_fixed_pool, tj_op_fixed_sum;
/* table[index], where the index is a whole fixed-point number inside the table's first axis. */
extern const tj_op tj_op_lookup;

tj_status tj_register_fixed_ops(tj_registry *registry);

static inline int tj_fraction_bits(tj_elem type)
{
    return type.width - type.integer;
}

/* The least k with 2^k >= n. */
static inline int tj_ceil_log2(int64_t n)
{
    return n < 2 ? 0 : 64 - __builtin_clzll((uint64_t)n - 1);
}

#endif
