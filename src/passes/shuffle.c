/* A channel shuffle splits an axis, swaps the two parts and merges them again. It leaves the other
 * axes alone, so a transpose before it can move past it as a whole. */
#include "passes/passes.h"

/* The first of the two neighbours that are all that a transpose swaps; -1 if it does more. */
static int swapped_axis(const tj_node *transpose)
{
    const tj_dims *order = tj_attr_dims(transpose, "order");
    int first = -1, moved = 0;
    for (int i = order->count - 1; i >= 0; i--) {
        first = tj_equals(order->at[i], i) ? first : i;
        moved += !tj_equals(order->at[i], i);
    }
    return moved == 2 && tj_equals(order->at[first], first + 1) ? first : -1;
}

static bool shuffles_a_transpose(const tj_node *merge)
{
    const tj_value *swapped = merge->in[0];
    if (!tj_is(swapped, &tj_op_transpose) || !tj_is(swapped->node->in[0], &tj_op_reshape))
        return false;
    const tj_value *split = swapped->node->in[0], *moved = split->node->in[0];
    const int axis = swapped_axis(swapped->node);
    if (axis < 0 || !tj_is(moved, &tj_op_transpose) || tj_rank(split) != tj_rank(moved) + 1
        || !tj_dims_equal(tj_shape(moved), tj_shape(merge->out)))
        return false;
    for (int i = 0; i < tj_rank(moved); i++)
        if (tj_dim(moved, i)
            != (i == axis ? tj_times(tj_dim(split, i), tj_dim(split, i + 1))
                          : tj_dim(split, i + (i > axis))))
            return false;
    return true;
}

static tj_status sink_past_shuffle(tj_builder *b, tj_node *merge)
{
    const tj_node *swap = merge->in[0]->node;
    const tj_value *split = swap->in[0];
    const tj_node *transpose = split->node->in[0]->node;
    const tj_dims *order = tj_attr_dims(transpose, "order");
    const int axis = swapped_axis(swap), own = (int)order->at[axis]->number;
    tj_value *x = transpose->in[0];
    tj_value *parts = tj_split_axis(b, x, own, tj_dim(split, axis), tj_dim(split, axis + 1));
    tj_value *shuffled = tj_reshape(b, tj_move_axis(b, parts, own, own + 1), *tj_shape(x));
    return tj_replace(b, merge, tj_transpose(b, shuffled, *order));
}

const tj_pass tj_pass_sink_past_shuffles = {
    .name = "sink-past-shuffles",
    .summary = "Moves a transpose past a channel shuffle.",
    .root = &tj_op_reshape,
    .match = shuffles_a_transpose,
    .transform = sink_past_shuffle,
};
