/* The rewrites that suit every target, and their flow, "optimize". */
#ifndef TJ_PASSES_PASSES_H
#define TJ_PASSES_PASSES_H

#include "trijet/flow.h"
#include "trijet/ops.h"

extern const tj_pass tj_pass_dead_code, tj_pass_fold_constants, tj_pass_common_subexpressions,
    tj_pass_simplify_arithmetic, tj_pass_simplify_views, tj_pass_name_transposed,
    tj_pass_sink_transposes, tj_pass_sink_reshapes, tj_pass_sink_past_shuffles,
    tj_pass_fold_transpose, tj_pass_form_dense, tj_pass_fold_batchnorm, tj_pass_fold_affine,
    tj_pass_simplify_regions, tj_pass_note_exact_sums;

tj_status tj_register_passes(tj_registry *registry);

/* The same operator on other operands, with the same layer and notes. */
tj_value *tj_remake(tj_builder *b, const tj_node *node, tj_args args);
/* The user or a quantizer chose how the node rounds, so no pass may merge it with another. */
bool tj_has_stated_type(const tj_node *node);

#endif
