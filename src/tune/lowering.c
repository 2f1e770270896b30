#include "tune/lowering.h"

#include "codegen/access.h"
#include "ir/attributes.h"
#include "ir/view.h"
#include "tune/generator.h"

/* Unlike fold-constants this may enlarge a constant, as when weights are dequantized: the
 * alternative is to compute it on every run. */
static bool can_precompute(const tj_node *node)
{
    enum { GROWTH = 8, SMALL = 1 << 22 };
    if (!node->input_count || node->output_count != 1 || node->op->region_count
        || tj_has_effect(node) || tj_is_view(node) || tj_mentions_symbols(node))
        return false;
    double held = 0;
    for (int i = 0; i < node->input_count; i++) {
        if (!tj_is_constant_view(node->in[i]))
            return false;
        held += node->in[i]->blob ? (double)node->in[i]->blob->size : 0;
    }
    return tj_estimate(tj_count(node->out)) * tj_elem_size(node->out->type.elem)
           <= GROWTH * held + SMALL;
}

static tj_status precompute(tj_builder *b, tj_node *node)
{
    return tj_replace(b, node, tj_computed(b, node->out));
}

const tj_pass tj_pass_precompute = {"precompute",
                                    "Computes what depends only on constants, even if it grows.",
                                    .match = can_precompute, .transform = precompute};

bool tj_can_expand(const tj_node *node)
{
    return node->op == &tj_op_call ? !tj_note(node, "generator") : node->body && !tj_read_of(node);
}

tj_status tj_prepare_to_group(const tj_graph *graph, const char *target)
{
    tj_module *module = graph->module;
    tj_nodes nodes = tj_all_nodes(graph);
    for (int i = 0; i < nodes.count; i++)
        if (nodes.at[i]->output_count && nodes.at[i]->out->type.elem.kind == TJ_FIXED)
            return tj_fail(module->arena, "the %s target does not support fixed point", target);
    if (!module->exprs.typical) /* else this is a part of the model, which fission has split */
        module->exprs.typical = tj_typical_sizes(graph);
    return TJ_OK;
}

tj_value *tj_first_stage(tj_builder *b, const tj_node *whole, tj_value *x, unsigned axes)
{
    tj_value *partials = tj_reduce(b, tj_fn_of(whole), x, axes);
    tj_copy_notes(partials->node, whole);
    tj_annotate(partials->node, TJ_INT("stored", 1));
    return partials;
}

tj_status tj_register_lowering(tj_registry *registry, const char *target, const tj_pass *passes,
                               int pass_count, const tj_flow *flows, int flow_count)
{
    for (int i = 0; i < pass_count; i++)
        TJ_TRY(tj_register_pass(registry, &passes[i], target));
    for (int i = 0; i < flow_count; i++)
        TJ_TRY(tj_register_flow(registry, &flows[i], target));
    return TJ_OK;
}
