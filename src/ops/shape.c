/* Operators that only choose elements. Each body is a single read. */
#include <string.h>

#include "ops/families.h"

tj_dims tj_repeated(tj_builder *b, int64_t value, int count)
{
    tj_dims dims = {0};
    for (int i = 0; i < count; i++)
        tj_dims_push(&dims, tj_number(b->exprs, value));
    return dims;
}

static tj_value *reshape_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0];
    const tj_dims *from = tj_shape(x), *to = tj_attr_dims(node, "shape");
    tj_require_equal(b, tj_count(x), tj_product(b->exprs, to),
                     tj_format(b->arena, "cannot reshape %s to %s: the element counts",
                               tj_dims_text(b->arena, from), tj_dims_text(b->arena, to)));
    /* Runs of axes with equal products map onto each other, which keeps divisions local. */
    tj_dims index = {0};
    for (int i = 0, k = 0; i < from->count;) {
        int from_end = from->count, to_end = to->count;
        for (int m = from->count - 1; m > i; m--) {
            for (int n = to->count; n >= k; n--) {
                tj_dims left = tj_dims_range(from, i, m), right = tj_dims_range(to, k, n);
                if (tj_product(b->exprs, &left) == tj_product(b->exprs, &right))
                    from_end = m, to_end = n;
            }
        }
        tj_dims left = tj_dims_range(from, i, from_end), right = tj_dims_range(to, k, to_end),
                axes = {0};
        for (; k < to_end; k++)
            tj_dims_push(&axes, tj_equals(to->at[k], 1) ? tj_number(b->exprs, 0) : tj_at(b, k));
        tj_dims run = tj_unflatten(&left, tj_flatten(b->exprs, &right, &axes));
        for (int m = 0; m < run.count; m++, i++)
            tj_dims_push(&index, run.at[m]);
    }
    return tj_read(b, x, *to, index);
}

const tj_op tj_op_reshape = {
    .name = "reshape",
    .summary = "The same elements in another shape.",
    .input_count = 1,
    TJ_SCHEMA({.name = "shape", .kind = TJ_ATTR_DIMS}),
    .traits = TJ_RELABELS,
    .body = reshape_body,
};

tj_value *tj_reshape(tj_builder *b, tj_value *x, tj_dims shape)
{
    return tj_dims_equal(tj_shape(x), &shape)
               ? x
               : TJ_APPLY(b, &tj_op_reshape, TJ_IN(x), TJ_WITH(TJ_LIST("shape", shape)));
}

tj_value *tj_with_rank(tj_builder *b, tj_value *x, int rank)
{
    tj_dims shape = tj_repeated(b, 1, rank - tj_rank(x));
    for (int i = 0; i < tj_rank(x); i++)
        tj_dims_push(&shape, tj_dim(x, i));
    return tj_reshape(b, x, shape);
}

tj_value *tj_unsqueeze(tj_builder *b, tj_value *x, int axis)
{
    axis += axis < 0 ? tj_rank(x) + 1 : 0;
    tj_dims shape = tj_dims_range(tj_shape(x), 0, axis);
    tj_dims_push(&shape, tj_number(b->exprs, 1));
    for (int i = axis; i < tj_rank(x); i++)
        tj_dims_push(&shape, tj_dim(x, i));
    return tj_reshape(b, x, shape);
}

tj_value *tj_squeeze(tj_builder *b, tj_value *x, unsigned axes)
{
    tj_dims shape = {0};
    for (int i = 0; i < tj_rank(x); i++)
        if (!(axes >> i & 1))
            tj_dims_push(&shape, tj_dim(x, i));
    return tj_reshape(b, x, shape);
}

static tj_value *transpose_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0];
    const tj_dims *order = tj_attr_dims(node, "order");
    tj_dims shape = *order, index = {.count = order->count};
    for (int i = 0; i < order->count; i++) {
        int64_t axis = order->at[i]->number;
        if (!tj_is_number(order->at[i]) || axis < 0 || axis >= order->count || index.at[axis])
            return tj_reject(b, "%s is not an order of %d axes", tj_dims_text(b->arena, order),
                             order->count);
        shape.at[i] = tj_dim(x, (int)axis);
        index.at[axis] = tj_at(b, i);
    }
    return tj_read(b, x, shape, index);
}

const tj_op tj_op_transpose = {
    .name = "transpose",
    .summary = "The axes in another order.",
    .input_count = 1,
    TJ_SCHEMA({.name = "order", .kind = TJ_ATTR_PER_AXIS}),
    .body = transpose_body,
};

tj_value *tj_transpose(tj_builder *b, tj_value *x, tj_dims order)
{
    bool moves = order.count != tj_rank(x);
    for (int i = 0; i < order.count; i++)
        moves |= !tj_equals(order.at[i], i);
    return moves ? TJ_APPLY(b, &tj_op_transpose, TJ_IN(x), TJ_WITH(TJ_LIST("order", order))) : x;
}

tj_value *tj_move_axis(tj_builder *b, tj_value *x, int from, int to)
{
    from += from < 0 ? tj_rank(x) : 0;
    to += to < 0 ? tj_rank(x) : 0;
    tj_dims order = {0};
    for (int i = 0; i < tj_rank(x); i++) {
        int other = i - (i > to);
        tj_dims_push(&order, tj_number(b->exprs, i == to ? from : other + (other >= from)));
    }
    return tj_transpose(b, x, order);
}

tj_dims tj_inverse_order(const tj_dims *order)
{
    tj_dims inverse = *order;
    for (int i = 0; i < order->count; i++)
        inverse.at[order->at[i]->number] = tj_number(order->at[i]->pool, i);
    return inverse;
}

static tj_value *broadcast_body(tj_builder *b, const tj_node *node)
{
    const tj_dims *shape = tj_attr_dims(node, "shape");
    tj_value *x = node->in[0];
    int added = shape->count - tj_rank(x);
    if (added < 0)
        return tj_reject(b, "cannot broadcast rank %d to rank %d", tj_rank(x), shape->count);
    tj_dims index = {0};
    for (int i = 0; i < tj_rank(x); i++)
        tj_dims_push(&index, tj_times(tj_at(b, added + i),
                                      tj_broadcast_stride(b, tj_dim(x, i), shape->at[added + i])));
    return tj_read(b, x, *shape, index);
}

const tj_op tj_op_broadcast = {
    .name = "broadcast",
    .summary = "Repeats axes of size 1, and adds axes in front, to reach a shape.",
    .input_count = 1,
    TJ_SCHEMA({.name = "shape", .kind = TJ_ATTR_DIMS}),
    .body = broadcast_body,
};

tj_value *tj_broadcast(tj_builder *b, tj_value *x, tj_dims shape)
{
    return tj_dims_equal(tj_shape(x), &shape)
               ? x
               : TJ_APPLY(b, &tj_op_broadcast, TJ_IN(x), TJ_WITH(TJ_LIST("shape", shape)));
}

static tj_value *slice_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0];
    const tj_dims *starts = tj_attr_dims(node, "starts"), *steps = tj_attr_dims(node, "steps"),
                  *shape = tj_attr_dims(node, "shape");
    tj_dims index = {0};
    for (int i = 0; i < tj_rank(x); i++) {
        tj_expr first = starts->at[i], top = tj_offset(tj_dim(x, i), -1);
        tj_expr last = tj_plus(first, tj_times(steps->at[i], tj_offset(shape->at[i], -1)));
        tj_expr room = tj_least(tj_least(first, last), tj_minus(top, tj_greatest(first, last)));
        tj_expr any = tj_plus(first, tj_times(steps->at[i], tj_axis(b->exprs, i, shape->at[i])));
        if (!tj_proves_nonnegative(any) || !tj_proves_nonnegative(tj_minus(top, any)))
            tj_require(b, tj_greatest(room, tj_scaled(shape->at[i], -1)),
                       "the slice leaves axis %d, of size %s", i, tj_expr_text(tj_dim(x, i)));
        tj_dims_push(&index, tj_plus(first, tj_times(steps->at[i], tj_at(b, i))));
    }
    return tj_read(b, x, *shape, index);
}

const tj_op tj_op_slice = {
    .name = "slice",
    .summary = "Evenly spaced elements along each axis.",
    .input_count = 1,
    TJ_SCHEMA({.name = "starts", .kind = TJ_ATTR_PER_AXIS},
              {.name = "steps", .kind = TJ_ATTR_PER_AXIS},
              {.name = "shape", .kind = TJ_ATTR_PER_AXIS}),
    .traits = TJ_ANY_AXIS_ORDER,
    .body = slice_body,
};

tj_value *tj_narrow(tj_builder *b, tj_value *x, int axis, tj_expr start, tj_expr size)
{
    axis += axis < 0 ? tj_rank(x) : 0;
    if (axis < 0 || axis >= tj_rank(x))
        return tj_reject(b, "axis %d is out of range for rank %d", axis, tj_rank(x));
    if (tj_equals(start, 0) && size == tj_dim(x, axis))
        return x;
    tj_dims starts = tj_repeated(b, 0, tj_rank(x)), steps = tj_repeated(b, 1, tj_rank(x)),
            shape = *tj_shape(x);
    starts.at[axis] = start;
    shape.at[axis] = size;
    return TJ_APPLY(
        b, &tj_op_slice, TJ_IN(x),
        TJ_WITH(TJ_LIST("starts", starts), TJ_LIST("steps", steps), TJ_LIST("shape", shape)));
}

/* The position inside [0, size) that stands for one outside; null for an unknown mode. */
static tj_expr fold_back(const char *mode, tj_expr at, tj_expr size)
{
    tj_expr top = tj_offset(size, -1);
    if (!strcmp(mode, "edge"))
        return tj_least(tj_greatest(at, tj_number(at->pool, 0)), top);
    if (!strcmp(mode, "wrap"))
        return tj_modulo(at, size);
    tj_expr phase = tj_modulo(at, tj_scaled(top, 2));
    return strcmp(mode, "reflect") ? NULL : tj_least(phase, tj_minus(tj_scaled(top, 2), phase));
}

static tj_value *pad_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0];
    const tj_dims *before = tj_attr_dims(node, "before"), *after = tj_attr_dims(node, "after");
    const char *mode = tj_attr_of(node, "mode")->text;
    bool fills = !strcmp(mode, "constant");
    tj_dims shape = {0}, index = {0};
    for (int i = 0; i < tj_rank(x); i++) {
        tj_expr size = tj_dim(x, i), at = tj_minus(tj_at(b, i), before->at[i]);
        if (!fills && (before->at[i]->high > 0 || after->at[i]->high > 0)) {
            tj_require(b, tj_offset(size, -1), "an empty axis has no edge to pad with");
            if (!(at = fold_back(mode, at, size)))
                return tj_reject(b, "unknown padding mode \"%s\"", mode);
        }
        tj_dims_push(&shape, tj_plus(size, tj_plus(before->at[i], after->at[i])));
        tj_dims_push(&index, at);
    }
    return fills ? tj_read_padded(b, x, shape, index, tj_attr_float(node, "fill"))
                 : tj_read(b, x, shape, index);
}

const tj_op tj_op_pad = {
    .name = "pad",
    .summary = "Extends each axis by the mode constant, edge, reflect or wrap.",
    .input_count = 1,
    TJ_SCHEMA({.name = "before", .kind = TJ_ATTR_PER_AXIS},
              {.name = "after", .kind = TJ_ATTR_PER_AXIS},
              {.name = "mode", .kind = TJ_ATTR_TEXT, .text = "constant"},
              {.name = "fill", .kind = TJ_ATTR_FLOAT}),
    .traits = TJ_ANY_AXIS_ORDER,
    .body = pad_body,
};

static tj_value *gather_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0], *positions = node->in[1];
    int axis = tj_attr_axis(node, "axis"), added = tj_rank(positions),
        rank = tj_rank(x) + added - 1;
    tj_dims shape = {0}, spread = {0}, index = {0};
    for (int i = 0; i < rank; i++) {
        bool is_added = i >= axis && i < axis + added;
        tj_dims_push(&shape, is_added ? tj_dim(positions, i - axis)
                                      : tj_dim(x, i < axis ? i : i - added + 1));
        tj_dims_push(&spread, is_added ? tj_dim(positions, i - axis) : tj_number(b->exprs, 1));
    }
    for (int i = 0; i < tj_rank(x); i++)
        tj_dims_push(&index, tj_at(b, i == axis ? rank : i < axis ? i : i + added - 1));
    return TJ_APPLY(b, &tj_op_read, TJ_IN(x, tj_reshape(b, positions, spread)),
                    TJ_WITH(TJ_LIST("shape", shape), TJ_LIST("index", index)));
}

const tj_op tj_op_gather = {
    .name = "gather",
    .summary = "The entries of an axis at given positions; negative ones count from the end.",
    .input_count = 2,
    TJ_SCHEMA({.name = "axis", .kind = TJ_ATTR_AXIS}),
    .body = gather_body,
};

tj_value *tj_gather(tj_builder *b, tj_value *x, tj_value *positions, int axis)
{
    return TJ_APPLY(b, &tj_op_gather, TJ_IN(x, positions), TJ_WITH(TJ_INT("axis", axis)));
}

const tj_op *const tj_shape_ops[] = {&tj_op_reshape,
                                     &tj_op_transpose,
                                     &tj_op_broadcast,
                                     &tj_op_slice,
                                     &tj_op_pad,
                                     &tj_op_gather,
                                     NULL};
