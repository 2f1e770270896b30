/* What is known outside a region becomes known inside it. */
#include "ir/attributes.h"
#include "passes/passes.h"

/* The operands from here on reach the regions unchanged, as their last inputs. */
static int first_invariant(const tj_node *node)
{
    return node->op->atom == TJ_ATOM_IF     ? 1
           : node->op->atom == TJ_ATOM_CALL ? 0
                                            : (int)tj_attr_int(node, "carried");
}

static bool is_known(const tj_value *value)
{
    return value->blob || tj_is(value, &tj_op_index);
}

static bool match(const tj_node *node)
{
    if (!node->op->region_count)
        return false;
    for (int i = first_invariant(node); i < node->input_count; i++)
        if (is_known(node->in[i]))
            return true;
    return node->op == &tj_op_if && node->in[0]->blob;
}

static tj_graph *with_known_inside(tj_builder *b, const tj_node *node, const tj_graph *region)
{
    tj_builder inner = tj_begin_region(b);
    tj_value **in = TJ_NEW(b->arena, tj_value *, region->inputs.count);
    tj_value **results = TJ_NEW(b->arena, tj_value *, region->output->input_count);
    for (int i = 0; i < region->inputs.count; i++) {
        int operand = i - region->inputs.count + node->input_count;
        if (operand >= first_invariant(node) && is_known(node->in[operand]))
            tj_clone(&inner, node->in[operand]->node, NULL, &in[i]);
        else
            in[i] = tj_input(&inner, NULL, region->inputs.at[i]->type);
    }
    tj_inline(&inner, region, in, results);
    return tj_end_region(b, &inner, results, region->output->input_count);
}

static tj_status transform(tj_builder *b, tj_node *node)
{
    tj_value **results = TJ_NEW(b->arena, tj_value *, node->output_count);
    for (int i = 0; i < node->op->region_count; i++)
        TJ_TRY(tj_sort(node->regions[i]));
    double condition;
    if (node->op == &tj_op_if && tj_is_scalar(node->in[0], &condition)) {
        tj_inline(b, node->regions[condition == 0], node->in + 1, results);
        return tj_replace_all(b, node, results);
    }
    tj_values operands = {0};
    for (int i = 0; i < node->input_count; i++)
        if (i < first_invariant(node) || !is_known(node->in[i]))
            TJ_PUSH(b->arena, operands, node->in[i]);
    tj_graph **regions = TJ_NEW(b->arena, tj_graph *, node->op->region_count);
    for (int i = 0; i < node->op->region_count; i++)
        regions[i] = with_known_inside(b, node, node->regions[i]);
    tj_apply_all(b, node->op,
                 (tj_args){operands.at, operands.count, node->attrs, node->op->attr_count, regions},
                 results, node->output_count);
    bool remains = node->output_count && !b->status && tj_is(results[0], node->op);
    if (remains)
        tj_copy_notes(results[0]->node, node);
    return tj_replace_all(b, node, results);
}

const tj_pass tj_pass_simplify_regions = {
    .name = "simplify-regions",
    .summary =
        "Moves constants and sizes into regions, and takes the branch of a constant condition.",
    .match = match,
    .transform = transform,
};
