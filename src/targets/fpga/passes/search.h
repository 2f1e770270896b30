#ifndef TJ_TARGETS_FPGA_PASSES_SEARCH_H
#define TJ_TARGETS_FPGA_PASSES_SEARCH_H

#include "targets/fpga/lowering.h"

/* Sets the knobs to the fewest bits that keep a graph's error within the tolerance. */
tj_status tj_search_precision(const tj_config *config, const tj_graph *graph, tj_knobs *knobs);
/* Roughly, in multiplications, for a graph of float layers. */
double tj_work_per_sample(const tj_graph *graph);

#endif
