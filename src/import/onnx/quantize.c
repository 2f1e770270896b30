/* Quantized tensors, and the products that take them. Those sum exactly, in i32. */
#include "import/onnx/node.h"

enum { UINT8_CODE = 2 };

static bool is_single(const tj_value *parameter)
{
    return tj_equals(tj_count(parameter), 1);
}

/* A scale or a zero point for the whole of x, or a vector of them along one axis. */
static tj_value *per_axis(tj_builder *b, tj_value *parameter, const tj_value *x, int64_t axis)
{
    if (is_single(parameter))
        return tj_as_scalar(b, parameter);
    return tj_rank(parameter) == 1 ? tj_along(b, parameter, x, tj_onnx_axis(b, axis, tj_rank(x)))
                                   : parameter;
}

tj_value *tj_onnx_spread_blocks(tj_builder *b, tj_value *parameter, const tj_value *x, int axis,
                                int64_t block)
{
    if (block <= 0 || tj_rank(parameter) != tj_rank(x))
        return tj_reject(b, "a scale of rank %d needs a block_size, and an input of that rank",
                         tj_rank(parameter));
    tj_require_equal(b, tj_dim(parameter, axis), tj_ceil_over(tj_dim(x, axis), block),
                     "the numbers of scales and of blocks");
    tj_dims shape = *tj_shape(parameter), index = tj_own_index(b, shape.count);
    shape.at[axis] = tj_dim(x, axis);
    index.at[axis] = tj_over_int(index.at[axis], block);
    return tj_read(b, parameter, shape, index);
}

/* Either of those: for an axis, or for each block along the node's axis. */
static tj_value *spread(tj_builder *b, tj_onnx_node *n, tj_value *parameter)
{
    const tj_value *x = n->in[0];
    int64_t block = tj_onnx_int(n, "block_size", 0), given_axis = tj_onnx_int(n, "axis", 1);
    if (is_single(parameter) || (block <= 0 && tj_rank(parameter) == 1))
        return per_axis(b, parameter, x, given_axis);
    return tj_onnx_spread_blocks(b, parameter, x, tj_onnx_own_axis(n, 1), block);
}

static tj_value *import_quantize(tj_builder *b, tj_onnx_node *n)
{

    int64_t code = tj_onnx_int(n, "output_dtype", 0), precision = tj_onnx_int(n, "precision", 0);
    n->in[1] = tj_is_code(n->in[1]->type.elem) ? tj_widen(b, n->in[1]) : n->in[1];
    tj_elem division = precision ? tj_onnx_elem(b, precision) : n->in[1]->type.elem;
    tj_value *zero = n->in[2] ? spread(b, n, n->in[2])
                              : tj_scalar(b, tj_onnx_elem(b, code ? code : UINT8_CODE), 0);
    tj_value *scale = tj_cast(b, spread(b, n, n->in[1]), division);
    tj_value *x = tj_cast(b, n->in[0], division);
    tj_elem to = zero->type.elem;
    if (tj_onnx_int(n, "saturate", 1) || tj_integer_bits(to, &(bool){0}))
        return TJ_APPLY(b, &tj_op_quantize, TJ_IN(x, scale, zero));
    x = tj_widen(b, tj_div(b, x, scale));
    x = tj_add(b, x, tj_cast(b, tj_widen(b, zero), x->type.elem));
    return TJ_APPLY(b, &tj_op_encode, TJ_IN(x), TJ_WITH(TJ_TYPE("to", to), TJ_INT("saturate", 0)));
}

static tj_value *import_dequantize(tj_builder *b, tj_onnx_node *n)
{
    int64_t code = tj_onnx_int(n, "output_dtype", 0);
    tj_value *in[] = {n->in[0], n->in[1], n->in[2]};
    in[1] = tj_is_code(in[1]->type.elem) ? tj_widen(b, in[1]) : in[1];
    in[1] = code ? tj_cast(b, in[1], tj_onnx_elem(b, code)) : in[1];
    for (int i = 1; i < n->input_count; i++)
        in[i] = spread(b, n, in[i]);
    return TJ_APPLY(b, &tj_op_dequantize, in, n->input_count);
}

static tj_value *import_dynamic_quantize(tj_builder *b, tj_onnx_node *n)
{
    tj_apply_all(b, &tj_op_dynamic_quantize, (tj_args){TJ_IN(n->in[0])}, n->out, 3);
    return n->out[0];
}

static tj_value *zero_along(tj_builder *b, tj_value *zero, const tj_value *q, int axis)
{
    return zero ? per_axis(b, zero, q, axis) : tj_like(b, q, 0);
}

tj_value *tj_onnx_integer_product(tj_builder *b, tj_value *x, tj_value *w, tj_value *x_zero,
                                  tj_value *w_zero)
{
    x_zero = zero_along(b, x_zero, x, -2);
    return TJ_APPLY(b, &tj_op_matmul_integer, TJ_IN(x, w, x_zero, zero_along(b, w_zero, w, -1)));
}

tj_value *tj_onnx_scaled_product(tj_builder *b, tj_value *x, tj_value *w, tj_value *x_scale,
                                 tj_value *w_scale, tj_value *x_zero, tj_value *w_zero)
{
    tj_value *sums = tj_onnx_integer_product(b, x, w, x_zero, w_zero);
    return TJ_APPLY(b, &tj_op_dequantize, TJ_IN(sums, tj_mul(b, x_scale, w_scale)));
}

static tj_value *import_matmul_integer(tj_builder *b, tj_onnx_node *n)
{
    return tj_onnx_integer_product(b, n->in[0], n->in[1], n->in[2], n->in[3]);
}

/* A vector of zero points lies along the channels, which come last in both operands there. */
static tj_value *convolve(tj_builder *b, tj_onnx_node *n, tj_value *x, tj_value *w,
                          tj_value *x_zero, tj_value *w_zero)
{
    tj_value *in[] = {x, w, x_zero, w_zero};
    for (int i = 0; i < 2; i++)
        in[2 + i] = in[2 + i] ? tj_flattened(b, in[2 + i]) : tj_like(b, in[i], 0);
    return tj_onnx_convolve(b, n, &tj_op_conv_integer, in, TJ_COUNT(in));
}

static tj_value *import_conv_integer(tj_builder *b, tj_onnx_node *n)
{
    return convolve(b, n, n->in[0], n->in[1], n->in[2], n->in[3]);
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
    tj_value *const *in = n->in;
    if (!tj_is_code(in[X]->type.elem) && !tj_is_code(in[W]->type.elem))
        return requantize(b, in, tj_onnx_integer_product(b, in[X], in[W], in[X_ZERO], in[W_ZERO]),
                          -2, -1);
    tj_value *x = tj_widen(b, in[X]), *w = tj_widen(b, in[W]),
             *one = tj_scalar(b, TJ_ELEM(TJ_F32), 1);
    x = TJ_APPLY(b, &tj_op_dequantize, TJ_IN(x, one, zero_along(b, in[X_ZERO], x, -2)));
    w = TJ_APPLY(b, &tj_op_dequantize, TJ_IN(w, one, zero_along(b, in[W_ZERO], w, -1)));
    return requantize(b, in, tj_matmul(b, x, w), -2, -1);
}

static tj_value *import_qlinear_conv(tj_builder *b, tj_onnx_node *n)
{
    tj_value *const *in = n->in, *sums = convolve(b, n, in[X], in[W], in[X_ZERO], in[W_ZERO]);
    return requantize(b, in, in[BIAS] ? tj_add(b, sums, tj_along(b, in[BIAS], sums, 1)) : sums, 1,
                      1);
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
