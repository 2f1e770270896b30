/* Short phrases that many bodies and importers share. */
#include "trijet/ops.h"

tj_value *tj_with_number(tj_builder *b, tj_fn fn, tj_value *x, double number)
{
    return tj_map2(b, fn, x, tj_like(b, x, number));
}

tj_value *tj_widen(tj_builder *b, tj_value *x)
{
    bool is_half = x->type.elem.kind == TJ_F16 || x->type.elem.kind == TJ_BF16;
    if (tj_is_code(x->type.elem))
        return TJ_APPLY(b, &tj_op_decode, TJ_IN(x));
    return is_half ? tj_cast(b, x, TJ_ELEM(TJ_F32)) : x;
}

tj_dims tj_own_index(tj_builder *b, int rank)
{
    tj_dims index = {0};
    for (int i = 0; i < rank; i++)
        tj_dims_push(&index, tj_at(b, i));
    return index;
}

static tj_dims column(tj_builder *b, const tj_value *x, int axis)
{
    tj_dims shape = TJ_DIMS(tj_dim(x, axis));
    for (int i = axis + 1; i < tj_rank(x); i++)
        tj_dims_push(&shape, tj_number(b->exprs, 1));
    return shape;
}

tj_value *tj_along(tj_builder *b, tj_value *vector, const tj_value *x, int axis)
{
    return tj_reshape(b, vector, column(b, x, axis));
}

tj_value *tj_positions(tj_builder *b, const tj_value *x, int axis)
{
    return tj_index(b, column(b, x, axis), tj_at(b, 0));
}

tj_value *tj_size_scalar(tj_builder *b, tj_expr size, tj_elem elem)
{
    return tj_cast(b, tj_index(b, (tj_dims){0}, size), elem);
}

/* An axis that was worked out from a rank is wrong once an error has left a placeholder. */
static int checked(tj_builder *b, const tj_value *x, int axis)
{
    if (axis >= 0 && axis < tj_rank(x))
        return axis;
    tj_reject(b, "axis %d is out of range for rank %d", axis, tj_rank(x));
    return 0;
}

tj_value *tj_flip(tj_builder *b, tj_value *x, int axis)
{
    axis = checked(b, x, axis);
    tj_dims starts = tj_repeated(b, 0, tj_rank(x)), steps = tj_repeated(b, 1, tj_rank(x));
    starts.at[axis] = tj_offset(tj_dim(x, axis), -1);
    steps.at[axis] = tj_number(b->exprs, -1);
    return TJ_APPLY(b, &tj_op_slice, TJ_IN(x),
                    TJ_WITH(TJ_LIST("starts", starts), TJ_LIST("steps", steps),
                            TJ_LIST("shape", *tj_shape(x))));
}

tj_value *tj_pad_axis(tj_builder *b, tj_value *x, int axis, tj_expr before, tj_expr after,
                      double fill)
{
    axis = checked(b, x, axis);
    tj_dims befores = tj_repeated(b, 0, tj_rank(x)), afters = befores;
    befores.at[axis] = before;
    afters.at[axis] = after;
    return TJ_APPLY(
        b, &tj_op_pad, TJ_IN(x),
        TJ_WITH(TJ_LIST("before", befores), TJ_LIST("after", afters), TJ_FLOAT("fill", fill)));
}

tj_value *tj_split_axis(tj_builder *b, tj_value *x, int axis, tj_expr outer, tj_expr inner)
{
    tj_dims shape = tj_dims_range(tj_shape(x), 0, axis);
    tj_dims_push(&shape, outer);
    tj_dims_push(&shape, inner);
    for (int i = axis + 1; i < tj_rank(x); i++)
        tj_dims_push(&shape, tj_dim(x, i));
    return tj_reshape(b, x, shape);
}

tj_value *tj_merge_axes(tj_builder *b, tj_value *x, int begin, int end)
{
    tj_dims shape = tj_dims_range(tj_shape(x), 0, begin),
            merged = tj_dims_range(tj_shape(x), begin, end);
    tj_dims_push(&shape, tj_product(b->exprs, &merged));
    for (int i = end; i < tj_rank(x); i++)
        tj_dims_push(&shape, tj_dim(x, i));
    return tj_reshape(b, x, shape);
}

unsigned tj_axes_from(const tj_value *x, int first)
{
    return ((1U << tj_rank(x)) - 1) >> first << first;
}

tj_value *tj_filled(tj_builder *b, tj_elem elem, tj_dims shape, double value)
{
    return tj_broadcast(b, tj_scalar(b, elem, value), shape);
}

tj_value *tj_as_scalar(tj_builder *b, tj_value *x)
{
    return tj_reshape(b, x, (tj_dims){0});
}

tj_value *tj_flattened(tj_builder *b, tj_value *x)
{
    return tj_reshape(b, x, TJ_DIMS(tj_count(x)));
}

tj_value *tj_pick(tj_builder *b, tj_value *x, int axis, int64_t position)
{
    return tj_narrow(b, x, axis, tj_number(b->exprs, position), tj_number(b->exprs, 1));
}

tj_value *tj_stack(tj_builder *b, tj_value *const *parts, int count, int axis)
{
    tj_value **layers = TJ_NEW(b->arena, tj_value *, count);
    for (int i = 0; i < count; i++)
        layers[i] = tj_unsqueeze(b, parts[i], axis);
    return count == 1 ? layers[0] : tj_concat(b, layers, count, axis);
}

static tj_dims index_by_positions(tj_builder *b, int rank, int axis)
{
    tj_dims index = tj_own_index(b, rank);
    index.at[axis] = tj_at(b, rank);
    return index;
}

tj_value *tj_take_along(tj_builder *b, tj_value *x, tj_value *positions, int axis)
{
    axis = checked(b, x, axis);
    tj_dims shape = *tj_shape(x);
    positions = tj_with_rank(b, positions, shape.count);
    shape.at[axis] = tj_dim(positions, axis);
    return TJ_APPLY(b, &tj_op_read, TJ_IN(x, positions),
                    TJ_WITH(TJ_LIST("shape", shape),
                            TJ_LIST("index", index_by_positions(b, shape.count, axis))));
}

tj_value *tj_put_along(tj_builder *b, tj_value *x, tj_value *updates, tj_value *positions, int axis)
{
    axis = checked(b, x, axis);
    positions = tj_with_rank(b, positions, tj_rank(x));
    return TJ_APPLY(b, &tj_op_write, TJ_IN(x, updates, positions),
                    TJ_WITH(TJ_LIST("index", index_by_positions(b, tj_rank(x), axis))));
}

tj_value *tj_never_from_the_end(tj_builder *b, tj_value *positions, tj_expr size)
{
    tj_value *is_negative = tj_with_number(b, TJ_LESS, positions, 0);
    return tj_select(b, is_negative, tj_size_scalar(b, size, positions->type.elem), positions);
}

tj_value **tj_begin_scan(tj_builder *b, tj_builder *loop, tj_value *const *operands, int count)
{
    *loop = tj_begin_region(b);
    tj_input(loop, NULL, (tj_type){.elem = TJ_ELEM(TJ_I64)});
    for (int i = 0; i < count; i++)
        tj_input(loop, NULL, operands[i]->type);
    return loop->graph->inputs.at + 1;
}

void tj_end_scan(tj_builder *b, tj_builder *loop, tj_value *const *operands, tj_expr steps,
                 int carried, tj_value **results, int count)
{
    tj_graph *region = tj_end_region(b, loop, results, count);
    tj_apply_all(b, &tj_op_scan,
                 (tj_args){operands, region->inputs.count - 1, .regions = &region,
                           TJ_WITH(TJ_LIST("steps", TJ_DIMS(steps)), TJ_INT("carried", carried))},
                 results, count);
}
