/* Graphs of one sample, whose sizes are all numbers. */
#ifndef TJ_TARGETS_FPGA_SAMPLE_GRAPH_H
#define TJ_TARGETS_FPGA_SAMPLE_GRAPH_H

#include "trijet/flow.h"

/* The same in a pool, which may be another module's, with 1 in place of every symbol. */
tj_dims tj_dims_for_one(tj_exprs *pool, const tj_dims *dims);
tj_attr *tj_attrs_for_one(tj_builder *b, const tj_node *node);

extern const tj_pass tj_pass_one_sample;

#endif
