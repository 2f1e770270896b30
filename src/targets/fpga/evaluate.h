/* Runs a graph of one sample on many samples, in this process, with no C compiler. */
#ifndef TJ_TARGETS_FPGA_EVALUATE_H
#define TJ_TARGETS_FPGA_EVALUATE_H

#include "trijet/graph.h"

/* What came to the casts and accumulators with one `watch` number, before it was cast. */
typedef struct {
    double low, high;
    int64_t overflows;
} tj_sighting;

/* The graph is a fixed-point graph, which is run exactly, or any graph of floats with known sizes.
 * inputs[i] holds `samples` times the elements of input i, one sample after another; outputs come
 * likewise, from the arena. `sightings` may be null. The graph is left as it was. */
tj_status tj_fpga_evaluate(tj_arena *arena, const tj_graph *graph, int64_t samples,
                           const double *const *inputs, double **outputs, tj_sighting *sightings);

#endif
