/* Quantized tensors, and the products that take them. Those sum exactly, in i32. */
#include "import/onnx/node.h"

enum { UINT8_CODE = 2, UINT8_MOST = 255 };

static bool is_single(const tj_value *parameter)
{
    return tj_equals(tj_count(parameter), 1);
}

/* A scale or a zero point for the whole of x, or a vector of them along one axis. */
static tj_value *per_axis(tj_builder *b, tj_value *parameter, const tj_value *x, int64_t axis)
{
    if (is_single(parameter))
        return tj_reshape(b, parameter, (tj_dims){0});
    return tj_rank(parameter) == 1 ? tj_along(b, parameter, x, tj_onnx_axis(b, axis, tj_rank(x)))
                                   : parameter;
}

/* The same, or one for each block along the node's axis. */
static tj_value *spread(tj_builder *b, tj_onnx_node *n, tj_value *parameter)
{
    const tj_value *x = n->in[0];
    int64_t block = tj_onnx_int(n, "block_size", 0), given_axis = tj_onnx_int(n, "axis", 1);
    if (is_single(parameter) || (block <= 0 && tj_rank(parameter) == 1))
        return per_axis(b, parameter, x, given_axis);
    if (block <= 0 || tj_rank(parameter) != tj_rank(x))
        return tj_reject(b, "a scale of rank %d needs a block_size, and an input of that rank",
                         tj_rank(parameter));
    int axis = tj_onnx_own_axis(n, 1);
    tj_require_equal(b, tj_dim(parameter, axis), tj_ceil_over(tj_dim(x, axis), block),
                     "the numbers of scales and of blocks");
    tj_dims shape = *tj_shape(parameter), index = tj_own_index(b, shape.count);
    shape.at[axis] = tj_dim(x, axis);
    index.at[axis] = tj_over_int(index.at[axis], block);
    return tj_read(b, parameter, shape, index);
}

static tj_value *import_quantize(tj_builder *b, tj_onnx_node *n)
{
    tj_onnx_allow(n, TJ_NAMES("saturate")); /* it concerns 8-bit floats alone */
    int64_t code = tj_onnx_int(n, "output_dtype", 0), precision = tj_onnx_int(n, "precision", 0);
    tj_elem division = precision ? tj_onnx_elem(b, precision) : n->in[1]->type.elem;
    tj_value *zero = n->in[2] ? spread(b, n, n->in[2])
                              : tj_scalar(b, tj_onnx_elem(b, code ? code : UINT8_CODE), 0);
    tj_value *scale = tj_cast(b, spread(b, n, n->in[1]), division);
    return TJ_APPLY(b, &tj_op_quantize, TJ_IN(tj_cast(b, n->in[0], division), scale, zero));
}

static tj_value *import_dequantize(tj_builder *b, tj_onnx_node *n)
{
    int64_t code = tj_onnx_int(n, "output_dtype", 0);
    tj_value *in[] = {n->in[0], n->in[1], n->in[2]};
    in[1] = code ? tj_cast(b, in[1], tj_onnx_elem(b, code)) : in[1];
    for (int i = 1; i < n->input_count; i++)
        in[i] = spread(b, n, in[i]);
    return TJ_APPLY(b, &tj_op_dequantize, in, n->input_count);
}

static tj_value *extreme_or_zero(tj_builder *b, tj_fn fn, tj_value *x)
{
    unsigned all = tj_axes_from(x, 0);
    return tj_with_number(b, fn, tj_squeeze(b, tj_reduce(b, fn, x, all), all), 0);
}

static tj_value *import_dynamic_quantize(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0], *low = extreme_or_zero(b, TJ_MIN, x);
    tj_value *range = tj_sub(b, extreme_or_zero(b, TJ_MAX, x), low);
    tj_value *is_flat = tj_with_number(b, TJ_EQUAL, range, 0);
    tj_value *scale = tj_with_number(b, TJ_DIV, range, UINT8_MOST);
    scale = n->out[1] = tj_select(b, is_flat, tj_like(b, x, 1), scale);
    tj_value *none = tj_scalar(b, TJ_ELEM(TJ_U8), 0);
    n->out[2] = TJ_APPLY(b, &tj_op_quantize, TJ_IN(tj_map(b, TJ_NEG, low), scale, none));
    return TJ_APPLY(b, &tj_op_quantize, TJ_IN(x, scale, n->out[2]));
}

/* q - zero; the zero point may be null. */
static tj_value *centred(tj_builder *b, tj_value *q, tj_value *zero, int axis)
{
    tj_value *wide = tj_cast(b, q, TJ_ELEM(TJ_I32));
    return zero ? tj_sub(b, wide, tj_cast(b, per_axis(b, zero, q, axis), TJ_ELEM(TJ_I32))) : wide;
}

static tj_value *import_matmul_integer(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = centred(b, n->in[0], n->in[2], -2);
    return tj_matmul(b, x, centred(b, n->in[1], n->in[3], -1));
}

static tj_value *import_conv_integer(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = centred(b, n->in[0], n->in[2], 1);
    return tj_onnx_convolve(b, n, x, centred(b, n->in[1], n->in[3], 0), NULL);
}

enum { X, X_SCALE, X_ZERO, W, W_SCALE, W_ZERO, Y_SCALE, Y_ZERO, BIAS };

/* The scales of the operands lie along the given axes of their sums. */
static tj_value *requantize(tj_builder *b, tj_value *const *in, tj_value *sums, int x_axis,
                            int w_axis)
{
    tj_value *factor = tj_widen(b, per_axis(b, in[X_SCALE], sums, x_axis));
    factor = tj_mul(b, factor, tj_widen(b, per_axis(b, in[W_SCALE], sums, w_axis)));
    factor = tj_div(b, factor, tj_widen(b, per_axis(b, in[Y_SCALE], sums, x_axis)));
    tj_value *steps = tj_mul(b, tj_cast(b, sums, factor->type.elem), factor);
    tj_value *zero = per_axis(b, in[Y_ZERO], sums, x_axis);
    return TJ_APPLY(b, &tj_op_quantize, TJ_IN(steps, tj_like(b, steps, 1), zero));
}

static tj_value *import_qlinear_matmul(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = centred(b, n->in[X], n->in[X_ZERO], -2);
    return requantize(b, n->in, tj_matmul(b, x, centred(b, n->in[W], n->in[W_ZERO], -1)), -2, -1);
}

static tj_value *import_qlinear_conv(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = centred(b, n->in[X], n->in[X_ZERO], 1);
    tj_value *w = centred(b, n->in[W], n->in[W_ZERO], 0);
    return requantize(b, n->in, tj_onnx_convolve(b, n, x, w, n->in[BIAS]), 1, 1);
}

const tj_onnx_rule tj_onnx_quantize_rules[] = {
    {"ConvInteger", import_conv_integer, 2, 4},
    {"DequantizeLinear", import_dequantize, 2, 3},
    {"DynamicQuantizeLinear", import_dynamic_quantize, 1, 1},
    {"MatMulInteger", import_matmul_integer, 2, 4},
    {"QLinearConv", import_qlinear_conv, 8, 9},
    {"QLinearMatMul", import_qlinear_matmul, 8, 8},
    {"QuantizeLinear", import_quantize, 2, 3},
    {0},
};
