/* Moving transposes and reshapes towards the outputs, where they meet and cancel. */
#include "passes/passes.h"

static const tj_dims *order_of(const tj_value *transposed)
{
    return tj_attr_dims(transposed->node, "order");
}

static bool hides_a_name(const tj_node *transpose)
{
    return transpose->out->origin.tensor && !transpose->in[0]->origin.tensor
           && !tj_is(transpose->in[0], &tj_op_input);
}

static tj_status pass_name_on(tj_builder *b, tj_node *transpose)
{
    tj_origin origin = transpose->out->origin;
    tj_dims order = origin.order ? tj_permuted(order_of(transpose->out), origin.order)
                                 : *order_of(transpose->out);
    transpose->in[0]->origin = (tj_origin){origin.tensor, tj_copy(b->arena, &order, sizeof order)};
    return TJ_OK;
}

const tj_pass tj_pass_name_transposed = {
    .name = "name-transposed",
    .summary = "Notes which of the model's tensors a value holds, before its transpose is moved.",
    .root = &tj_op_transpose,
    .match = hides_a_name,
    .transform = pass_name_on,
};

static int long_axes(const tj_value *value)
{
    int count = 0;
    for (int i = 0; i < tj_rank(value); i++)
        count += !tj_equals(tj_dim(value, i), 1);
    return count;
}

/* Whether undoing the order on an operand that broadcasts leaves its elements where they are. */
static bool follows_in_place(const tj_value *value, const tj_dims *order)
{
    int64_t previous = -1;
    for (int back = tj_rank(value); back > 0; back--) {
        if (tj_equals(tj_dim(value, -back), 1))
            continue;
        if (order->at[order->count - back]->number < previous)
            return false;
        previous = order->at[order->count - back]->number;
    }
    return true;
}

static bool is_transposed_by(const tj_value *value, const tj_dims *order)
{
    return tj_is(value, &tj_op_transpose) && tj_dims_equal(order_of(value), order);
}

static int tensor_operands(const tj_node *node)
{
    return node->op->traits & TJ_VECTOR_PARAMETERS ? 1 : node->input_count;
}

/* Other operands must follow at no cost. The exception leads towards channels-last, and never
 * back: an operand from elsewhere, such as an input, adapts to the result of a convolution. */
static bool others_can_follow(const tj_node *node, const tj_value *leader)
{
    for (int i = 0; i < tensor_operands(node); i++) {
        const tj_value *other = node->in[i];
        bool is_free = other->blob || follows_in_place(other, order_of(leader))
                       || is_transposed_by(other, order_of(leader));
        if (!is_free && (other->channels_last || !leader->node->in[0]->channels_last))
            return false;
    }
    return true;
}

static const tj_dims *order_to_sink(const tj_node *node)
{
    /* Only the first two are tried, which keeps a wide concat linear. */
    for (int i = 0, tried = 0;
         node->op->traits & TJ_ANY_AXIS_ORDER && i < tensor_operands(node) && tried < 2; i++) {
        const tj_value *x = node->in[i];
        if (tj_is(x, &tj_op_transpose) && tj_rank(x) == tj_rank(node->out)
            && (tried++, others_can_follow(node, x)))
            return order_of(x);
    }
    return NULL;
}

static bool can_sink_transpose(const tj_node *node)
{
    return node->output_count == 1 && order_to_sink(node);
}

static tj_value *untransposed(tj_builder *b, tj_value *x, const tj_dims *order)
{
    if (is_transposed_by(x, order))
        return x->node->in[0];
    if (!long_axes(x))
        return x;
    tj_dims inverse = tj_inverse_order(order);
    x = tj_with_rank(b, x, order->count);
    return follows_in_place(x, order) ? tj_reshape(b, x, tj_permuted(tj_shape(x), &inverse))
                                      : tj_transpose(b, x, inverse);
}

static tj_status sink_transpose(tj_builder *b, tj_node *node)
{
    const tj_dims *order = order_to_sink(node), inverse = tj_inverse_order(order);
    tj_value **in = TJ_NEW(b->arena, tj_value *, node->input_count);
    for (int i = 0; i < node->input_count; i++)
        in[i] = i < tensor_operands(node) ? untransposed(b, node->in[i], order) : node->in[i];
    tj_attr *attrs = tj_copy(b->arena, node->attrs, (size_t)node->op->attr_count * sizeof *attrs);
    for (tj_attr *attr = attrs; attr < attrs + node->op->attr_count; attr++) {
        if (attr->kind == TJ_ATTR_AXIS)
            attr->i = order->at[attr->i]->number;
        else if (attr->kind == TJ_ATTR_AXES)
            attr->dims = tj_permuted(order, &attr->dims);
        else if (attr->kind == TJ_ATTR_PER_AXIS)
            attr->dims = tj_permuted(&attr->dims, &inverse);
    }
    tj_value *inner =
        tj_remake(b, node, (tj_args){in, node->input_count, attrs, node->op->attr_count});
    return tj_replace(b, node, tj_transpose(b, inner, *order));
}

const tj_pass tj_pass_sink_transposes = {
    .name = "sink-transposes",
    .summary = "Moves a transpose past an operator that works in any axis order.",
    .match = can_sink_transpose,
    .transform = sink_transpose,
};

/* The shape that all operands but scalars had before their reshapes; null if they differ. */
static const tj_dims *shape_before(const tj_node *node)
{
    const tj_dims *shape = NULL;
    for (int i = 0; i < node->input_count; i++) {
        const tj_value *x = node->in[i];
        if (!tj_rank(x))
            continue;
        if (!tj_is(x, &tj_op_reshape) || !tj_dims_equal(tj_shape(x), tj_shape(node->out))
            || (shape && !tj_dims_equal(shape, tj_shape(x->node->in[0]))))
            return NULL;
        shape = tj_shape(x->node->in[0]);
    }
    return shape;
}

static bool is_elementwise(const tj_node *node)
{
    return (node->op->traits & TJ_ELEMENTWISE) == TJ_ELEMENTWISE && node->output_count == 1;
}

/* The reshape would stay for such a user, and a formula on it would have two values in place of
 * one. Only a few are looked at, which keeps a value with many users linear. */
static bool has_user_that_broadcasts(const tj_value *x)
{
    int budget = 8;
    for (const tj_use *use = x->uses; use && budget--; use = use->next) {
        for (int i = 0; is_elementwise(use->node) && i < use->node->input_count; i++) {
            const tj_value *other = use->node->in[i];
            if (tj_rank(other) && !tj_dims_equal(tj_shape(other), tj_shape(x)))
                return true;
        }
    }
    return false;
}

static bool can_sink_reshape(const tj_node *node)
{
    return is_elementwise(node) && shape_before(node)
           && !(tj_rank(node->in[0]) && has_user_that_broadcasts(node->in[0]));
}

static tj_status sink_reshape(tj_builder *b, tj_node *node)
{
    tj_value **in = TJ_NEW(b->arena, tj_value *, node->input_count);
    for (int i = 0; i < node->input_count; i++)
        in[i] = tj_rank(node->in[i]) ? node->in[i]->node->in[0] : node->in[i];
    tj_args args = tj_args_of(node);
    args.in = in;
    return tj_replace(b, node, tj_reshape(b, tj_remake(b, node, args), *tj_shape(node->out)));
}

const tj_pass tj_pass_sink_reshapes = {
    .name = "sink-reshapes",
    .summary = "Moves a reshape past an elementwise operator.",
    .match = can_sink_reshape,
    .transform = sink_reshape,
};

/* dense(flatten(transpose(x)), W) = dense(flatten(x), W with its rows reordered), when the
 * transpose moves only flattened axes. Returns how many axes it leaves in front, or -1. */
static int kept_axes(const tj_node *dense)
{
    const tj_value *flat = dense->in[TJ_DENSE_X];
    if (!dense->in[TJ_DENSE_W]->blob || !tj_is(flat, &tj_op_reshape)
        || !tj_is(flat->node->in[0], &tj_op_transpose))
        return -1;
    const tj_value *moved = flat->node->in[0];
    for (int kept = 0; kept < tj_rank(moved); kept++) {
        tj_dims rest = tj_dims_range(tj_shape(moved), kept, tj_rank(moved));
        if (tj_dims_static(&rest) && tj_product(flat->exprs, &rest) == tj_dim(flat, -1))
            return kept;
        if (!tj_equals(order_of(moved)->at[kept], kept))
            break;
    }
    return -1;
}

static bool can_fold_transpose(const tj_node *dense)
{
    return kept_axes(dense) >= 0;
}

static tj_status fold_transpose(tj_builder *b, tj_node *dense)
{
    tj_value *flat = dense->in[TJ_DENSE_X], *moved = flat->node->in[0], *w = dense->in[TJ_DENSE_W];
    int kept = kept_axes(dense);
    tj_dims rows = tj_dims_range(tj_shape(moved), kept, tj_rank(moved)),
            inverse = tj_inverse_order(order_of(moved)), order = {0};
    for (int i = kept; i < inverse.count; i++)
        tj_dims_push(&order, tj_offset(inverse.at[i], -kept));
    tj_dims_push(&order, tj_number(b->exprs, rows.count));
    tj_dims_push(&rows, tj_dim(w, 1));
    TJ_TRY(tj_set_operand(
        b, dense, TJ_DENSE_W,
        tj_reshape(b, tj_transpose(b, tj_reshape(b, w, rows), order), *tj_shape(w))));
    return tj_set_operand(b, dense, TJ_DENSE_X, tj_reshape(b, moved->node->in[0], *tj_shape(flat)));
}

const tj_pass tj_pass_fold_transpose = {
    .name = "fold-transpose",
    .summary = "Folds a transpose before a flatten into the weights of the dense layer after it.",
    .root = &tj_op_dense,
    .match = can_fold_transpose,
    .transform = fold_transpose,
};
