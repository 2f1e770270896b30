/* The walk that applies the rules to a whole graph. */
#ifndef TJ_TARGETS_FPGA_PASSES_LOWER_H
#define TJ_TARGETS_FPGA_PASSES_LOWER_H

#include "targets/fpga/lowering.h"

/* lower.c: builds the graph with `l->b`, whose inputs must be like the float graph's. */
void tj_lower_graph(tj_lowering *l, const tj_graph *graph, tj_value **results);
void tj_lower_region(tj_lowering *l, const tj_graph *region, const tj_signal *in,
                     tj_signal *results);
/* Null for an operator that must be expanded first. */
tj_rule tj_rule_for(const tj_config *config, const tj_node *node);

/* ports.c */
typedef struct {
    double low, high;
    bool is_whole;
} tj_domain;
/* The values that an input is meant for, without samples. */
tj_domain tj_input_domain(const tj_config *config, const tj_value *input, const tj_hints *hints);
tj_signal tj_lower_input(tj_lowering *l, const tj_value *input, tj_value *port, int number);

/* scan.c */
tj_signal tj_lower_scan(tj_lowering *l, const tj_node *node, tj_signal **in);

#endif
