#include "codegen/contraction.h"

#include "ir/view.h"

tj_contraction tj_contraction_of(const tj_node *node)
{
    int innermost = tj_last_long_axis(tj_shape(node->out));
    bool swapped = tj_equals(tj_dim(node->in[1], innermost), 1);
    tj_contraction p = {node, node->in[swapped], node->in[!swapped]};
    for (int axis = 0; axis < tj_rank(node->out); axis++) {
        bool in_x = !tj_equals(tj_dim(p.x, axis), 1), in_w = !tj_equals(tj_dim(p.w, axis), 1);
        p.kind[axis] = tj_attr_axes(node, "axes") >> axis & 1 ? TJ_DEPTH
                       : in_x == in_w                         ? TJ_BATCH
                       : in_x                                 ? TJ_ROWS
                                                              : TJ_COLUMNS;
        tj_dims_push(&p.sizes[p.kind[axis]], tj_dim(in_x ? p.x : p.w, axis));
    }
    for (int kind = 0; kind < TJ_AXIS_KINDS; kind++)
        p.extent[kind] = tj_product(node->out->exprs, &p.sizes[kind]);
    return p;
}

tj_dims tj_join_digits(const tj_contraction *p, const tj_dims *digits)
{
    tj_dims index = {0};
    int next[TJ_AXIS_KINDS] = {0};
    for (int axis = 0; axis < tj_rank(p->x); axis++)
        tj_dims_push(&index, digits[p->kind[axis]].at[next[p->kind[axis]]++]);
    return index;
}

tj_dims tj_contraction_index(const tj_contraction *p, const tj_value *value, tj_expr batch,
                             tj_expr row, tj_expr column, tj_expr k)
{
    tj_expr positions[TJ_AXIS_KINDS] = {batch, row, column, k};
    tj_dims digits[TJ_AXIS_KINDS];
    for (int kind = 0; kind < TJ_AXIS_KINDS; kind++)
        digits[kind] = tj_unflatten(&p->sizes[kind],
                                    positions[kind] ? positions[kind] : tj_number(value->exprs, 0));
    tj_dims index = tj_join_digits(p, digits);
    return tj_broadcast_index(value, &index);
}

/* Whether each of x's entries along this axis serves several heads of the result. */
static bool is_shared_by_heads(const tj_value *x, const tj_value *result, int axis)
{
    tj_expr own = tj_dim(x, axis), all = tj_dim(result, axis);
    return axis == -3 && tj_is_number(own) && tj_is_number(all) && own->number > 1
           && all->number > own->number;
}

bool tj_is_regular_attention(const tj_node *node)
{
    if (node->op != &tj_op_sdpa)
        return false;
    const tj_value *q = node->in[TJ_SDPA_Q], *k = node->in[TJ_SDPA_K], *v = node->in[TJ_SDPA_V];
    for (int i = 0; i < node->input_count; i++) {
        for (int axis = -tj_rank(node->in[i]); axis < 0; axis++) {
            bool is_mask = i >= TJ_SDPA_MASK;
            tj_expr own = tj_dim(node->in[i], axis),
                    wanted = is_mask && axis == -1 ? tj_dim(k, -2) : tj_dim(node->out, axis);
            if ((is_mask || axis < -2) && own != wanted && !tj_equals(own, 1)
                && (is_mask || !is_shared_by_heads(node->in[i], node->out, axis)))
                return false;
        }
    }
    tj_expr depth = tj_dim(q, -1), width = tj_dim(v, -1);
    return tj_is_number(depth) && tj_is_number(width) && depth == tj_dim(k, -1)
           && tj_dim(k, -2) == tj_dim(v, -2) && tj_dim(q, -2) == tj_dim(node->out, -2)
           && depth->number > 0 && width->number > 0 && tj_dim(k, -2)->high > 0;
}

tj_dims tj_attention_index(const tj_node *sdpa, const tj_value *value, tj_expr head, tj_expr row,
                           tj_expr column)
{
    const tj_value *out = sdpa->out;
    tj_dims heads = tj_dims_range(tj_shape(out), 0, tj_rank(out) - 2);
    tj_dims index = tj_unflatten(&heads, head);
    if (index.count && is_shared_by_heads(value, out, -3))
        index.at[index.count - 1] = tj_over_int(
            index.at[index.count - 1], tj_dim(out, -3)->number / tj_dim(value, -3)->number);
    tj_dims_push(&index, row);
    tj_dims_push(&index, column);
    return tj_broadcast_index(value, &index);
}
