#include "targets/fpga/sample_graph.h"

#include <string.h>

#include "trijet/ops.h"

static tj_expr for_one(tj_exprs *pool, tj_expr e)
{
    tj_expr a = e->a ? for_one(pool, e->a) : NULL, b = e->b ? for_one(pool, e->b) : NULL;
    switch (e->kind) {
    case TJ_EXPR_SYMBOL: return tj_number(pool, 1);
    case TJ_EXPR_AXIS: return tj_axis(pool, (int)e->number, a);
    case TJ_EXPR_PRODUCT: return tj_times(a, b);
    case TJ_EXPR_DIV: return tj_over(a, b);
    case TJ_EXPR_MOD: return tj_modulo(a, b);
    case TJ_EXPR_MIN: return tj_least(a, b);
    case TJ_EXPR_MAX: return tj_greatest(a, b);
    case TJ_EXPR_SUM: break;
    }
    tj_expr sum = tj_number(pool, e->number);
    for (int i = 0; i < e->term_count; i++)
        sum = tj_plus(sum, tj_scaled(for_one(pool, e->terms[i].factor), e->terms[i].scale));
    return sum;
}

tj_dims tj_dims_for_one(tj_exprs *pool, const tj_dims *dims)
{
    tj_dims pinned = {0};
    for (int i = 0; i < dims->count; i++)
        tj_dims_push(&pinned, for_one(pool, dims->at[i]));
    return pinned;
}

tj_attr *tj_attrs_for_one(tj_builder *b, const tj_node *node)
{
    tj_attr *attrs = tj_copy(b->arena, node->attrs, sizeof *attrs * (size_t)node->op->attr_count);
    for (int i = 0; i < node->op->attr_count; i++)
        if (attrs[i].kind >= TJ_ATTR_DIMS)
            attrs[i].dims = tj_dims_for_one(b->exprs, &attrs[i].dims);
    return attrs;
}

static tj_status check_inputs(const tj_graph *graph)
{
    for (int i = 0; i < graph->inputs.count; i++) {
        const tj_value *input = graph->inputs.at[i];
        for (int axis = 1; axis < tj_rank(input); axis++)
            if (!tj_is_number(tj_dim(input, axis)))
                return tj_fail(graph->module->arena,
                               "hardware needs fixed sizes, but input \"%s\" is %s: give its shape",
                               tj_input_name(graph, i),
                               tj_type_text(graph->module->arena, &input->type));
    }
    return TJ_OK;
}

static tj_status settle_checks(tj_builder *b, tj_graph *graph)
{
    for (int i = 0; i < graph->checks.count; i++)
        if (for_one(b->exprs, graph->checks.at[i].nonnegative)->high < 0)
            return tj_fail(b->arena, "for one sample: %s", graph->checks.at[i].message);
    graph->checks.count = 0;
    return TJ_OK;
}

static bool names_first_axis(const tj_node *node)
{
    bool found = false;
    for (const tj_attr *attr = node->attrs; attr < node->attrs + node->op->attr_count; attr++)
        found |= (attr->kind == TJ_ATTR_AXIS && !attr->i)
                 || (attr->kind == TJ_ATTR_AXES && tj_attr_axes(node, attr->name) & 1);
    return found;
}

/* Whether each row of a node's result comes from that row of its data alone. */
static bool keeps_rows(const tj_node *node, const bool *is_data, tj_expr rows)
{
    const tj_op *op = node->op;
    bool is_elementwise = (op->traits & TJ_ELEMENTWISE) == TJ_ELEMENTWISE;
    bool has_weights = op == &tj_op_dense || op == &tj_op_matmul || op->traits & TJ_CHANNELS_LAST;
    if (node->output_count != 1 || tj_rank(node->out) < 2 || tj_dim(node->out, 0) != rows
        || names_first_axis(node))
        return false;
    for (int i = 0; i < node->input_count; i++) {
        const tj_value *x = node->in[i];
        bool spans_rows = tj_rank(x) >= tj_rank(node->out) && !tj_equals(tj_dim(x, 0), 1);
        bool is_weights = has_weights && i && (op != &tj_op_matmul || tj_rank(x) == 2);
        if (is_data[x->id] ? (is_elementwise && !spans_rows) || (has_weights && i)
                           : spans_rows && !is_weights)
            return false;
    }
    if (op == &tj_op_transpose)
        return tj_equals(tj_attr_dims(node, "order")->at[0], 0);
    if (op == &tj_op_slice)
        return tj_equals(tj_attr_dims(node, "steps")->at[0], 1);
    if (op == &tj_op_pad)
        return tj_equals(tj_attr_dims(node, "before")->at[0], 0);
    return has_weights || op->traits & (TJ_ANY_AXIS_ORDER | TJ_RELABELS) || op == &tj_op_layernorm;
}

/* An exporter often fixes the batch at the size of its example. Rows that never meet are samples.
 */
static void open_fixed_batch(tj_builder *b, tj_graph *graph)
{
    bool *is_data = TJ_NEW(b->arena, bool, graph->value_count);
    tj_expr rows = graph->inputs.count ? tj_dim(graph->inputs.at[0], 0) : NULL;
    TJ_EACH_NODE(node, graph) {
        bool has_data = node->op == &tj_op_input;
        for (int i = 0; i < node->input_count && node != graph->output; i++)
            has_data |= is_data[node->in[i]->id];
        if (!has_data)
            continue;
        if (node->op == &tj_op_input ? tj_rank(node->out) < 2 || tj_dim(node->out, 0) != rows
                                     : !keeps_rows(node, is_data, rows))
            return;
        is_data[node->out->id] = true;
    }
    TJ_EACH_NODE(node, graph) {
        if (!node->output_count || !is_data[node->out->id])
            continue;
        node->out->type.shape.at[0] = tj_number(b->exprs, 1);
        for (tj_attr *attr = node->attrs; attr < node->attrs + node->op->attr_count; attr++)
            if (!strcmp(attr->name, "shape"))
                attr->dims.at[0] = tj_number(b->exprs, 1);
    }
}

/* Types and attributes change in place; then each operator is made again, for its new body. */
static tj_status one_sample(tj_builder *b, tj_graph *graph)
{
    TJ_TRY(check_inputs(graph));
    open_fixed_batch(b, graph);
    tj_nodes nodes = tj_all_nodes(graph);
    for (int i = 0; i < nodes.count; i++) {
        tj_node *node = nodes.at[i];
        if (tj_has_effect(node) && node->op != &tj_op_output)
            return tj_fail(b->arena, "node \"%s\": hardware cannot have sizes that depend on data",
                           node->layer ? node->layer : node->op->name);
        TJ_TRY(node == node->graph->output ? settle_checks(b, node->graph) : TJ_OK);
        node->attrs = tj_attrs_for_one(b, node);
        for (tj_value *out = node->out; out < node->out + node->output_count; out++)
            out->type.shape = tj_dims_for_one(b->exprs, tj_shape(out));
    }
    for (int i = 0; i < nodes.count; i++) {
        tj_node *node = nodes.at[i];
        if (!node->graph || !node->body)
            continue;
        tj_builder at = tj_builder_at(node);
        tj_value **results = TJ_NEW(b->arena, tj_value *, node->output_count);
        at.verbatim = true;
        tj_clone(&at, node, node->in, results);
        TJ_TRY(tj_replace_all(&at, node, results));
    }
    return TJ_OK;
}

const tj_pass tj_pass_one_sample = {
    .name = "one-sample",
    .summary = "Gives the batch the size 1.",
    .transform_graph = one_sample,
};
