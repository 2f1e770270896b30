/* With a 16-bit precision, kernels approximate f32 division, square roots and exponentials. That is
 * harmless until a result is rounded or compared: 123 times the inverse of 41 is just under 3. So
 * the kernels whose approximations would reach such a step get the note "exact". */
#include <math.h>

#include "codegen/program.h"
#include "ir/maps.h"
#include "ir/view.h"
#include "targets/cuda/passes.h"

static bool is_step(const tj_node *node)
{
    if (node->op->atom != TJ_ATOM_MAP || !tj_is_float(node->in[0]->type.elem))
        return false;
    double limit;
    for (int i = 0; i < node->input_count; i++)
        if (tj_is_scalar(node->in[i], &limit) && isinf(limit))
            return false;
    tj_fn fn = tj_fn_of(node);
    return fn == TJ_FLOOR || fn == TJ_CEIL || fn == TJ_ROUND || fn == TJ_REM
           || (fn != TJ_IS_NAN && !tj_is_float(node->out->type.elem));
}

/* What rounds to 16 bits also rounds the approximation's error away. */
static bool rounds(const tj_node *node)
{
    return node->op == &tj_op_contract || node->op == &tj_op_sdpa
           || (node->op == &tj_op_map[TJ_CAST] && tj_is_half(node->out->type.elem));
}

/* Through a loop or a branch, anything may lead to anything. */
static void add_sources(tj_arena *arena, const tj_node *node, tj_values *sources)
{
    for (int i = 0; i < node->input_count && node->op != &tj_op_call; i++)
        TJ_PUSH(arena, *sources, node->in[i]);
    for (int k = 0; k < node->op->region_count; k++)
        add_sources(arena, node->regions[k]->output, sources);
}

static tj_status keep_exact(tj_builder *b, tj_graph *graph)
{
    tj_nodes nodes =
        tj_is_half(tj_working_type(graph->module)) ? tj_all_nodes(graph) : (tj_nodes){0};
    tj_values waiting = {0};
    tj_table seen = {0};
    for (int i = 0; i < nodes.count; i++)
        if (is_step(nodes.at[i]))
            add_sources(b->arena, nodes.at[i], &waiting);
    while (waiting.count) {
        tj_value *value = waiting.at[--waiting.count];
        tj_node *node = value->node, *owner = node->graph->owner;
        void **is_seen = tj_table_slot(b->arena, &seen, &value, sizeof(tj_value *));
        if (*is_seen || !tj_is_float(value->type.elem) || rounds(node))
            continue;
        *is_seen = value;
        bool is_in_kernel = owner && owner->op == &tj_op_call;
        if (node->op == &tj_op_input && is_in_kernel)
            TJ_PUSH(b->arena, waiting, (tj_value *)tj_call_argument(owner, value));
        else
            add_sources(b->arena, node->op == &tj_op_input && owner ? owner : node, &waiting);
        if (is_in_kernel && node->op->atom == TJ_ATOM_MAP && tj_is_approximated(tj_fn_of(node)))
            tj_annotate(owner, TJ_INT("exact", 1));
    }
    return TJ_OK;
}

const tj_pass tj_cuda_keep_exact = {
    "keep-exact", "Forbids approximations whose results would be rounded or compared.",
    .transform_graph = keep_exact};
