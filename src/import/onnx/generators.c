/* Operators that make tensors from attributes and sizes. */
#include <math.h>

#include "import/onnx/node.h"

static tj_value *import_constant(tj_builder *b, tj_onnx_node *n)
{
    tj_value *value = NULL;
    for (const char *const *name = TJ_NAMES("value", "value_floats", "value_ints"); *name && !value;
         name++)
        value = tj_onnx_tensor_attribute(n, *name);
    const TjOnnx__Attribute *given;
    if ((given = tj_onnx_attribute(n, "value_float", TJ_ONNX_FLOAT)))
        return tj_scalar(b, TJ_ELEM(TJ_F32), given->f);
    if ((given = tj_onnx_attribute(n, "value_int", TJ_ONNX_INT)))
        return tj_index(b, (tj_dims){0}, tj_number(b->exprs, given->i));
    if ((given = tj_onnx_attribute(n, "sparse_value", TJ_ONNX_ANY)) && given->sparse)
        return tj_onnx_sparse_constant(b, n->scope->model, given->sparse);
    return value ? value : tj_reject(b, "it has no value, or a string, which is not supported");
}

static tj_value *import_constant_of_shape(tj_builder *b, tj_onnx_node *n)
{
    const TjOnnx__Attribute *given = tj_onnx_attribute(n, "value", TJ_ONNX_TENSOR);
    tj_value *value = given && given->t ? tj_onnx_constant(b, n->scope->model, given->t)
                                        : tj_scalar(b, TJ_ELEM(TJ_F32), 0);
    value = tj_as_scalar(b, value);
    return tj_broadcast(b, value, tj_onnx_shape(n, 0, "shape"));
}

static int clamped_axis(int64_t axis, int rank)
{
    return (int)tj_min(tj_max(axis < 0 ? axis + rank : axis, 0), rank);
}

static tj_value *import_shape(tj_builder *b, tj_onnx_node *n)
{
    int rank = tj_rank(n->in[0]), start = clamped_axis(tj_onnx_int(n, "start", 0), rank);
    tj_dims sizes =
        tj_dims_range(tj_shape(n->in[0]), start, clamped_axis(tj_onnx_int(n, "end", rank), rank));
    return tj_sizes(b, TJ_NUMBERS(b->exprs, sizes.count), sizes);
}

static tj_value *import_size(tj_builder *b, tj_onnx_node *n)
{
    return tj_index(b, (tj_dims){0}, tj_count(n->in[0]));
}

static tj_expr length_from_data(tj_builder *b, tj_onnx_node *n, tj_value *const *in)
{
    tj_value *wide[3];
    for (int i = 0; i < 3; i++)
        wide[i] =
            tj_is_float(in[i]->type.elem) ? tj_widen(b, in[i]) : tj_cast(b, in[i], TJ_ELEM(TJ_I64));
    tj_value *span = tj_cast(b, tj_sub(b, wide[1], wide[0]), TJ_ELEM(TJ_F64));
    tj_value *count = tj_map(b, TJ_CEIL, tj_div(b, span, tj_cast(b, wide[2], span->type.elem)));
    return tj_onnx_found_size(n, tj_with_number(b, TJ_MAX, count, 0));
}

static tj_expr range_length(tj_builder *b, tj_onnx_node *n, const tj_onnx_fraction *known)
{
    tj_value *const *in = n->in;
    double first, last, stride;
    if (tj_is_float(in[0]->type.elem) && tj_is_scalar(in[0], &first) && tj_is_scalar(in[1], &last)
        && tj_is_scalar(in[2], &stride) && stride != 0)
        return tj_number(b->exprs, (int64_t)fmin(fmax(ceil((last - first) / stride), 0), 0x1p60));
    tj_onnx_fraction start = known[0], limit = known[1], delta = known[2];
    if (!start.above || !limit.above || !delta.above)
        return length_from_data(b, n, in);
    tj_expr span =
        tj_minus(tj_scaled(limit.above, start.below), tj_scaled(start.above, limit.below));
    tj_expr step = tj_scaled(tj_scaled(delta.above, start.below), limit.below);
    int sign = step->high < 0 ? -1 : 1;
    step = tj_scaled(step, sign);
    tj_require(b, tj_offset(step, -1), "delta must keep one sign, and not be 0");
    span = tj_scaled(span, sign * delta.below);
    return tj_greatest(tj_over(tj_plus(span, tj_offset(step, -1)), step), tj_number(b->exprs, 0));
}

static tj_value *import_range(tj_builder *b, tj_onnx_node *n)
{
    tj_onnx_allow(n, TJ_NAMES("stash_type"));
    tj_elem elem = n->in[0]->type.elem;
    tj_onnx_fraction known[3];
    for (int i = 0; i < 3; i++)
        known[i] = tj_onnx_known_element(n, n->in[i] = tj_as_scalar(b, n->in[i]));
    tj_dims shape = TJ_DIMS(range_length(b, n, known));
    if (tj_is_integer(elem) && known[0].above && known[2].above) {
        tj_expr offset = tj_times(tj_at(b, 0), known[2].above);
        return tj_cast(b, tj_index(b, shape, tj_plus(known[0].above, offset)), elem);
    }
    tj_value *delta = tj_widen(b, n->in[2]);
    tj_value *steps = tj_cast(b, tj_index(b, shape, tj_at(b, 0)), delta->type.elem);
    tj_value *offsets = tj_mul(b, steps, delta);
    return tj_cast(b, tj_add(b, offsets, tj_widen(b, n->in[0])), elem);
}

/* Column minus row, for the matrices in the last two axes. */
static tj_value *diagonal_numbers(tj_builder *b, const tj_value *x)
{
    if (tj_rank(x) < 2)
        return tj_reject(b, "its input must have at least two axes");
    return tj_index(b, TJ_DIMS(tj_dim(x, -2), tj_dim(x, -1)), tj_minus(tj_at(b, 1), tj_at(b, 0)));
}

static tj_value *import_eye_like(tj_builder *b, tj_onnx_node *n)
{
    int64_t code = tj_onnx_int(n, "dtype", 0);
    tj_value *diagonals = diagonal_numbers(b, n->in[0]);
    tj_value *ones = tj_with_number(b, TJ_EQUAL, diagonals, (double)tj_onnx_int(n, "k", 0));
    return tj_cast(b, ones, code ? tj_onnx_elem(b, code) : n->in[0]->type.elem);
}

static tj_value *import_trilu(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0], *diagonals = diagonal_numbers(b, x);
    tj_value *k = n->in[1] ? tj_as_scalar(b, n->in[1]) : tj_like(b, diagonals, 0);
    tj_value *kept = tj_onnx_int(n, "upper", 1) ? tj_map2(b, TJ_LESS_EQUAL, k, diagonals)
                                                : tj_map2(b, TJ_LESS_EQUAL, diagonals, k);
    return tj_select(b, kept, x, tj_like(b, x, 0));
}

static tj_value *import_one_hot(tj_builder *b, tj_onnx_node *n)
{
    int axis = tj_onnx_axis(b, tj_onnx_int(n, "axis", -1), tj_rank(n->in[0]) + 1);
    tj_onnx_fraction given = tj_onnx_known_element(n, n->in[1]);
    tj_expr depth =
        given.above ? tj_over_int(given.above, given.below) : tj_onnx_found_size(n, n->in[1]);
    tj_value *hot = tj_unsqueeze(b, tj_cast(b, n->in[0], TJ_ELEM(TJ_I64)), axis);
    tj_dims shape = tj_repeated(b, 1, (int)tj_max(tj_rank(hot) - axis, 1));
    shape.at[0] = depth;
    tj_value *is_hot = tj_map2(b, TJ_EQUAL, hot, tj_index(b, shape, tj_at(b, 0)));
    if (n->opset >= 11) {
        tj_value *from_the_end = tj_index(b, shape, tj_minus(tj_at(b, 0), depth));
        is_hot = tj_map2(b, TJ_OR, is_hot, tj_map2(b, TJ_EQUAL, hot, from_the_end));
    }
    tj_value *values[2];
    for (int i = 0; i < 2; i++)
        values[i] = tj_pick(b, n->in[2], 0, i);
    return tj_select(b, is_hot, values[1], values[0]);
}

const tj_onnx_rule tj_onnx_generator_rules[] = {
    {"Constant", import_constant, 0, 0},
    {"ConstantOfShape", import_constant_of_shape, 1, 1},
    {"EyeLike", import_eye_like, 1, 1},
    {"OneHot", import_one_hot, 3, 3},
    {"Range", import_range, 3, 3},
    {"Shape", import_shape, 1, 1},
    {"Size", import_size, 1, 1},
    {"Trilu", import_trilu, 1, 2},
    {0},
};
