/* The passes that bring an imported graph to the layers that have rules. */
#ifndef TJ_TARGETS_FPGA_PASSES_PASSES_H
#define TJ_TARGETS_FPGA_PASSES_PASSES_H

#include "targets/fpga/config.h"

extern const tj_pass tj_pass_quantized_weights, tj_pass_split_layers, tj_pass_stated_types,
    tj_pass_expand_layers, tj_pass_find_nan, tj_pass_absorb_scores;

/* Replaces a node by a value that was just built in front of it, after `earlier`. The new nodes get
 * its notes, but for those about its operands. */
tj_status tj_replace_in_layer(tj_builder *b, tj_node *node, const tj_node *earlier, tj_value *with);

#endif
