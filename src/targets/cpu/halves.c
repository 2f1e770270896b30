/* Arithmetic on f16 and bf16 becomes arithmetic on f32, which has vector kernels and is not rounded
 * between layers. What the model stores in 16 bits, or casts to them, is still rounded. */
#include "passes/passes.h"
#include "targets/cpu/narrow.h"

typedef struct {
    tj_value *wide;
    bool is_computed; /* rather than a cast of the half */
} twin;

static bool is_half(const tj_value *value)
{
    return value->type.elem.kind == TJ_F16 || value->type.elem.kind == TJ_BF16;
}

static bool depends_on_the_width(const tj_node *node)
{
    for (int i = 0; i < node->op->attr_count; i++)
        if (node->attrs[i].kind == TJ_ATTR_ELEM)
            return true;
    return node->op == &tj_op_nan_to_num || node->op == &tj_op_quantize
           || node->op == &tj_op_dynamic_quantize || node->op == &tj_op_output
           || node->op->region_count || tj_has_effect(node) || tj_has_stated_type(node);
}

/* Tables and caches stay small while they are only moved. */
static bool only_moves(const tj_node *node)
{
    return tj_read_of(node) || node->op == &tj_op_concat || node->op == &tj_op_write
           || node->op == &tj_op_gather;
}

static twin *twin_of(tj_builder *b, tj_table *twins, const tj_value *half)
{
    void **slot = tj_table_slot(b->arena, twins, &half, sizeof half);
    return *slot ? *slot : (*slot = TJ_NEW(b->arena, twin, 1));
}

static bool gains(tj_builder *b, tj_table *twins, const tj_node *node)
{
    bool is_exact_cast = node->op == &tj_op_map[TJ_CAST] && node->out->type.elem.kind <= TJ_F64;
    bool has_half = false, has_computed = false;
    for (int i = 0; i < node->input_count; i++) {
        has_half |= is_half(node->in[i]);
        has_computed |= is_half(node->in[i]) && twin_of(b, twins, node->in[i])->is_computed;
    }
    return is_exact_cast
               ? has_computed
               : !depends_on_the_width(node) && (only_moves(node) ? has_computed : has_half);
}

static tj_status widen_node(tj_table *twins, tj_node *node)
{
    tj_builder at = tj_builder_at(node), *b = &at;
    if (!gains(b, twins, node))
        return TJ_OK;
    tj_value **in = TJ_NEW(b->arena, tj_value *, node->input_count);
    for (int i = 0; i < node->input_count; i++) {
        tj_value *x = node->in[i];
        twin *known = is_half(x) ? twin_of(b, twins, x) : NULL;
        if (known && !(known->wide && known->wide->node->graph))
            known->wide = tj_widen(b, x);
        in[i] = known ? known->wide : x;
    }
    tj_args args = tj_args_of(node);
    args.in = in;
    tj_node *wide = tj_make(b, node->op, args);
    if (!wide) /* a plugin's operator may take nothing but halves */
        return TJ_OK;
    for (int i = 0; i < node->notes.count; i++)
        tj_annotate(wide, node->notes.at[i]);
    tj_value **results = TJ_NEW(b->arena, tj_value *, node->output_count);
    for (int i = 0; i < node->output_count; i++) {
        results[i] = tj_cast(b, &wide->out[i], node->out[i].type.elem);
        if (results[i] != &wide->out[i])
            *twin_of(b, twins, results[i]) = (twin){&wide->out[i], true};
    }
    return tj_replace_all(b, node, results);
}

static tj_status widen_halves(tj_builder *b, tj_graph *graph)
{
    (void)b;
    tj_table twins = {0};
    tj_nodes nodes = tj_all_nodes(graph);
    for (int i = 0; i < nodes.count; i++)
        if (nodes.at[i]->graph)
            TJ_TRY(widen_node(&twins, nodes.at[i]));
    return TJ_OK;
}

const tj_pass tj_pass_widen_halves = {
    .name = "widen-halves",
    .summary = "Computes on f16 and bf16 in f32, and rounds where the model stores or casts.",
    .transform_graph = widen_halves,
};
