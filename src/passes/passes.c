#include "passes/passes.h"

#include "ir/attributes.h"

tj_value *tj_remake(tj_builder *b, const tj_node *node, tj_args args)
{
    tj_value *result = tj_apply(b, node->op, args);
    result->node->layer = node->layer;
    tj_copy_notes(result->node, node);
    return result;
}

bool tj_has_stated_type(const tj_node *node)
{
    return tj_note(node, "precision") || tj_note(node, "quantizer");
}

tj_status tj_register_passes(tj_registry *registry)
{
    static const tj_pass *const by_priority[] = {
        &tj_pass_dead_code,           &tj_pass_name_transposed,    &tj_pass_note_exact_sums,
        &tj_pass_fold_constants,      &tj_pass_simplify_regions,   &tj_pass_simplify_views,
        &tj_pass_simplify_arithmetic, &tj_pass_form_dense,         &tj_pass_fold_batchnorm,
        &tj_pass_fold_affine,         &tj_pass_fold_transpose,     &tj_pass_sink_transposes,
        &tj_pass_sink_reshapes,       &tj_pass_sink_past_shuffles, &tj_pass_common_subexpressions};
    const char *names[TJ_COUNT(by_priority) + 1] = {0};
    for (int i = 0; i < TJ_COUNT(by_priority); i++) {
        TJ_TRY(tj_register_pass(registry, by_priority[i], NULL));
        names[i] = by_priority[i]->name;
    }
    return tj_register_flow(registry,
                            &(tj_flow){.name = "optimize",
                                       .summary = "The rewrites that suit every target.",
                                       .passes = names},
                            NULL);
}
