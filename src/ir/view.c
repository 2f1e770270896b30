#include "ir/view.h"

bool tj_is_view(const tj_node *node)
{
    return node->input_count == 1 && tj_read_of(node);
}

bool tj_is_relabel(const tj_node *node)
{
    if (!tj_is_view(node) || tj_count(node->out) != tj_count(node->in[0]))
        return false;
    if (node->op->traits & TJ_RELABELS)
        return true;
    tj_exprs *pool = node->out->exprs;
    tj_dims index = tj_axes_over(pool, tj_shape(node->out), 0),
            source = tj_source_index(node, &index);
    return !tj_attr_int(tj_read_of(node), "padded")
           && tj_flatten(pool, tj_shape(node->in[0]), &source)
                  == tj_flatten(pool, tj_shape(node->out), &index);
}

tj_dims tj_source_index(const tj_node *view, const tj_dims *index)
{
    tj_dims source = *tj_attr_dims(tj_read_of(view), "index");
    for (int i = 0; i < source.count; i++)
        source.at[i] = tj_substitute(source.at[i], index->at, index->count);
    return source;
}

tj_dims tj_broadcast_index(const tj_value *operand, const tj_dims *index)
{
    tj_dims own = tj_dims_range(index, index->count - tj_rank(operand), index->count);
    for (int i = 0; i < own.count; i++)
        if (tj_equals(tj_dim(operand, i), 1))
            own.at[i] = tj_number(operand->exprs, 0);
    return own;
}
