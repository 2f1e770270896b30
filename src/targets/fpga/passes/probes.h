/* The data that precision is judged on: the user's samples, or seeded probes of several scales. */
#ifndef TJ_TARGETS_FPGA_PASSES_PROBES_H
#define TJ_TARGETS_FPGA_PASSES_PROBES_H

#include "targets/fpga/config.h"
#include "targets/fpga/input_hints.h"

typedef struct {
    int64_t count;
    int group_count; /* of equal runs, each of which is judged by its own spread */
    double **inputs; /* as tj_fpga_evaluate takes them */
} tj_probes;

/* How many samples the module has, after checking them. */
tj_status tj_count_samples(const tj_graph *graph, int64_t *count);
/* The largest size of an element, by input. */
double *tj_sample_sizes(const tj_graph *graph);
/* `count` samples, `step` apart from `first` on. */
tj_probes tj_take_samples(tj_arena *arena, const tj_graph *graph, int64_t first, double step,
                          int64_t count);
/* Makes a few samples up to `count`, with seeded ones near them. */
void tj_add_neighbours(tj_arena *arena, const tj_graph *graph, const tj_hints *hints, int64_t count,
                       tj_probes *samples);
tj_probes tj_make_probes(const tj_config *config, const tj_graph *graph, const tj_hints *hints,
                         int64_t count);
tj_probes tj_group_of(tj_arena *arena, const tj_graph *graph, const tj_probes *probes, int group);
/* For each element of a float output on these probes: what its error is a share of. */
double *tj_judged_spreads(tj_arena *arena, const tj_probes *probes, const double *output,
                          int64_t count);

#endif
