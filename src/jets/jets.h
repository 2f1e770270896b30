/* The built-in jets, and the flows "recognize" and "jets". */
#ifndef TJ_JETS_JETS_H
#define TJ_JETS_JETS_H

#include "trijet/jet.h"
#include "trijet/ops.h"

tj_status tj_register_jets(tj_registry *registry);

/* Ends in one with no name. */
extern const tj_jet tj_builtin_jets[];
/* tj_register_jet without the comparison of hashes, which would slow every start. */
tj_status tj_add_jet(tj_registry *registry, const tj_jet *jet);

extern const tj_pass tj_pass_inline_jet_names, tj_pass_absorb_affine, tj_pass_merge_masks,
    tj_pass_simplify_attention, tj_pass_fold_lora;

/* Other spellings of operators' bodies. */
typedef tj_value *tj_spelling(tj_builder *b, const tj_node *node);
tj_spelling tj_spell_factored_gelu, tj_spell_moments_norm, tj_spell_plain_log_softmax,
    tj_spell_row_batchnorm, tj_spell_grouped_instancenorm, tj_spell_adaln_with_ones,
    tj_spell_adaln_with_zeros, tj_spell_causal_where, tj_spell_causal_fill;

#endif
