/* What the flows of all targets with generators share, on the way from operators to kernels. */
#ifndef TJ_TUNE_LOWERING_H
#define TJ_TUNE_LOWERING_H

#include "trijet/flow.h"

extern const tj_pass tj_pass_precompute;

/* A call that is no kernel yet, or an operator that is no read. A target expands all of these but
 * the operators that it has a generator for. */
bool tj_can_expand(const tj_node *node);
/* Refuses fixed point, and chooses the typical sizes. */
tj_status tj_prepare_to_group(const tj_graph *graph, const char *target);
/* The first of two reductions that replace `whole`, which gets a kernel of its own. */
tj_value *tj_first_stage(tj_builder *b, const tj_node *whole, tj_value *x, unsigned axes);

tj_status tj_register_lowering(tj_registry *registry, const char *target, const tj_pass *passes,
                               int pass_count, const tj_flow *flows, int flow_count);

#endif
