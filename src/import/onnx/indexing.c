/* Reading and writing at positions that tensors hold. Each is one read or write atom, whose index
 * names such a tensor by an axis past those of the result or the updates. */
#include "import/onnx/node.h"

static tj_value *import_gather(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0], *positions = n->in[1];
    int axis = tj_onnx_own_axis(n, 0);
    tj_dims known;
    if (tj_rank(positions) > 1 || !tj_known_contents(positions, &known) || known.count != 1
        || (known.at[0]->low < 0 && known.at[0]->high >= 0))
        return tj_gather(b, x, positions, axis);
    tj_expr size = tj_dim(x, axis), at = known.at[0];
    at = at->high < 0 ? tj_plus(at, size) : at;
    tj_require(b, tj_least(at, tj_minus(tj_offset(size, -1), at)),
               "index %s is out of range for an axis of size %s", tj_expr_text(known.at[0]),
               tj_expr_text(size));
    x = tj_narrow(b, x, axis, at, tj_number(b->exprs, 1));
    return tj_rank(positions) ? x : tj_squeeze(b, x, 1U << axis);
}

/* Along the node's axis the positions choose; along the others each element keeps its place. */
static tj_dims element_index(tj_builder *b, tj_onnx_node *n)
{
    const tj_value *x = n->in[0], *positions = n->in[1];
    int axis = tj_onnx_own_axis(n, 0);
    if (tj_rank(positions) != tj_rank(x))
        tj_reject(b, "the ranks of the data and the indices do not match");
    tj_dims index = tj_own_index(b, tj_rank(x));
    index.at[axis] = tj_at(b, index.count);
    for (int i = 0; i < index.count; i++)
        if (i != axis)
            tj_require(b, tj_minus(tj_dim(x, i), tj_dim(positions, i)),
                       "along axis %d the indices are larger than the data", i);
    return index;
}

static tj_value *import_gather_elements(tj_builder *b, tj_onnx_node *n)
{
    tj_dims index = element_index(b, n);
    return TJ_APPLY(b, &tj_op_read, TJ_IN(n->in[0], n->in[1]),
                    TJ_WITH(TJ_LIST("shape", *tj_shape(n->in[1])), TJ_LIST("index", index)));
}

static tj_value *combine(tj_builder *b, const tj_values *operands, tj_dims index, const char *fn)
{
    return TJ_APPLY(b, &tj_op_write, operands->at, operands->count,
                    TJ_WITH(TJ_LIST("index", index), TJ_TEXT("fn", fn)));
}

/* The element that was there counts towards a mean. */
static tj_value *scatter(tj_builder *b, tj_onnx_node *n, const tj_values *operands, tj_dims index)
{
    const char *const *reductions = TJ_NAMES("none", "add", "mul", "min", "max", "mean");
    int reduction = tj_onnx_choice(n, "reduction", reductions);
    if (strcmp(reductions[reduction], "mean") != 0)
        return combine(b, operands, index, reduction ? reductions[reduction] : "");
    tj_value **in = operands->at;
    tj_elem elem = in[0]->type.elem, wide = TJ_ELEM(tj_is_float(elem) ? TJ_F64 : TJ_I64);
    for (int i = 0; i < 2; i++)
        in[i] = tj_cast(b, in[i], wide);
    tj_value *sums = combine(b, operands, index, "add");
    for (int i = 0; i < 2; i++)
        in[i] = tj_filled(b, wide, *tj_shape(in[i]), 1);
    tj_value *counts = combine(b, operands, index, "add"), *mean = tj_div(b, sums, counts);
    if (!tj_is_float(elem)) { /* it rounds down */
        tj_value *is_above = tj_map2(b, TJ_LESS, sums, tj_mul(b, mean, counts));
        mean = tj_sub(b, mean, tj_cast(b, is_above, wide));
    }
    return tj_cast(b, mean, elem);
}

static tj_value *import_scatter_elements(tj_builder *b, tj_onnx_node *n)
{
    tj_value *operands[] = {n->in[0], n->in[2], n->in[1]};
    for (int i = 0; i < tj_rank(n->in[1]); i++)
        tj_require_equal(b, tj_dim(n->in[1], i), tj_dim(n->in[2], i),
                         "the sizes of the indices and the updates");
    return scatter(b, n, &(tj_values){operands, TJ_COUNT(operands)}, element_index(b, n));
}

/* The last axis of the indices holds coordinates, for the axes of x after `batch_rank`. Appends a
 * tensor for each coordinate, and gives the shape of what they select. */
static tj_dims coordinate_index(tj_builder *b, tj_onnx_node *n, int64_t batch_rank,
                                tj_values *operands, tj_dims *shape)
{
    tj_value *x = n->in[0], *indices = n->in[1];
    int outer = tj_rank(indices) - 1;
    int64_t depth = tj_onnx_number(n, tj_dim(indices, -1), "the last size of the indices");
    if (batch_rank < 0 || batch_rank > outer || batch_rank + depth > tj_rank(x)) {
        tj_reject(b, "indices of shape %s do not fit data of rank %d",
                  tj_dims_text(b->arena, tj_shape(indices)), tj_rank(x));
        return (tj_dims){0};
    }
    tj_dims spread = *shape = tj_dims_range(tj_shape(indices), 0, outer);
    for (int i = (int)(batch_rank + depth); i < tj_rank(x); i++) {
        tj_dims_push(shape, tj_dim(x, i));
        tj_dims_push(&spread, tj_number(b->exprs, 1));
    }
    tj_dims index = tj_own_index(b, (int)batch_rank);
    for (int i = 0; i < batch_rank; i++)
        index.at[i] = tj_times(index.at[i], tj_broadcast_stride(b, tj_dim(x, i), shape->at[i]));
    for (int i = 0; i < depth; i++) {
        tj_value *coordinate = tj_pick(b, indices, -1, i);
        TJ_PUSH(b->arena, *operands, tj_reshape(b, coordinate, spread));
        tj_dims_push(&index, tj_at(b, shape->count + i));
    }
    for (int i = outer; i < shape->count; i++)
        tj_dims_push(&index, tj_at(b, i));
    return index;
}

static tj_value *import_gather_nd(tj_builder *b, tj_onnx_node *n)
{
    tj_values operands = {0};
    TJ_PUSH(b->arena, operands, n->in[0]);
    tj_dims shape = {0};
    tj_dims index = coordinate_index(b, n, tj_onnx_int(n, "batch_dims", 0), &operands, &shape);
    return TJ_APPLY(b, &tj_op_read, operands.at, operands.count,
                    TJ_WITH(TJ_LIST("shape", shape), TJ_LIST("index", index)));
}

static tj_value *import_scatter_nd(tj_builder *b, tj_onnx_node *n)
{
    tj_values operands = {0};
    TJ_PUSH(b->arena, operands, n->in[0]);
    TJ_PUSH(b->arena, operands, n->in[2]);
    tj_dims shape = {0}, index = coordinate_index(b, n, 0, &operands, &shape);
    if (tj_rank(n->in[2]) != shape.count)
        return tj_reject(b, "the updates must have the shape %s", tj_dims_text(b->arena, &shape));
    for (int i = 0; i < shape.count; i++)
        tj_require_equal(b, tj_dim(n->in[2], i), shape.at[i],
                         "the sizes of the updates and of their places");
    return scatter(b, n, &operands, index);
}

static tj_value *import_reverse_sequence(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0];
    int batch = tj_onnx_axis(b, tj_onnx_int(n, "batch_axis", 1), tj_rank(x));
    int time = tj_onnx_axis(b, tj_onnx_int(n, "time_axis", 0), tj_rank(x));
    if (batch == time)
        return tj_reject(b, "batch_axis and time_axis must differ");
    tj_value *lengths = tj_along(b, n->in[1], x, batch), *own = tj_positions(b, x, time);
    tj_value *mirrored = tj_with_number(b, TJ_SUB, tj_sub(b, lengths, own), 1);
    tj_value *positions = tj_select(b, tj_map2(b, TJ_LESS, own, lengths), mirrored, own);
    return tj_take_along(b, x, positions, time);
}

static tj_value *import_tensor_scatter(tj_builder *b, tj_onnx_node *n)
{
    tj_value *past = n->in[0], *fresh = n->in[1];
    int axis = tj_onnx_own_axis(n, -2);
    if (tj_rank(fresh) != tj_rank(past) || b->status)
        return tj_reject(b, "the ranks of the cache and the update do not match");
    for (int i = 0; i < tj_rank(past); i++)
        if (i != axis)
            tj_require_equal(b, tj_dim(past, i), tj_dim(fresh, i), "the cache and the update");
    tj_value *places = tj_positions(b, fresh, axis);
    places = n->in[2] ? tj_add(b, places, tj_along(b, n->in[2], fresh, 0)) : places;
    if (tj_onnx_choice(n, "mode", TJ_NAMES("linear", "circular")))
        places =
            tj_map2(b, TJ_REM, places, tj_size_scalar(b, tj_dim(past, axis), places->type.elem));
    else
        places = tj_never_from_the_end(b, places, tj_dim(past, axis));
    return tj_put_along(b, past, fresh, places, axis);
}

const tj_onnx_rule tj_onnx_indexing_rules[] = {
    {"Gather", import_gather, 2, 2},
    {"GatherElements", import_gather_elements, 2, 2},
    {"GatherND", import_gather_nd, 2, 2},
    {"ReverseSequence", import_reverse_sequence, 2, 2},
    {"Scatter", import_scatter_elements, 3, 3},
    {"ScatterElements", import_scatter_elements, 3, 3},
    {"ScatterND", import_scatter_nd, 3, 3},
    {"TensorScatter", import_tensor_scatter, 2, 3},
    {0},
};
