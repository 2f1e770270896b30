/* Between floats and the integers that stand for them. */
#include <math.h>

#include "ops/families.h"

static tj_value *quantize_body(tj_builder *b, const tj_node *node)
{
    tj_elem elem = node->in[2]->type.elem;
    bool is_signed;
    int bits = tj_integer_bits(elem, &is_signed);
    if (bits ? bits > 16 : !tj_is_code(elem))
        return tj_reject(b, "cannot quantize to %s", tj_elem_text(b->arena, elem));
    double levels = ldexp(1, bits), low = is_signed ? -levels / 2 : 0;
    tj_value *steps = tj_widen(b, tj_div(b, node->in[0], node->in[1]));
    steps = bits ? tj_map(b, TJ_ROUND, steps) : steps;
    tj_value *level = tj_add(b, steps, tj_cast(b, tj_widen(b, node->in[2]), steps->type.elem));
    level = bits ? tj_clamp(b, level, low, low + levels - 1) : level;
    return tj_is_code(elem) ? TJ_APPLY(b, &tj_op_encode, TJ_IN(level), TJ_WITH(TJ_TYPE("to", elem)))
                            : tj_cast(b, level, elem);
}

const tj_op tj_op_quantize = {
    .name = "quantize",
    .summary = "round(x / scale) + zero, saturated to the type of `zero`. To a small float, the "
               "sum is rounded.",
    .input_count = 3,
    .traits = TJ_ELEMENTWISE,
    .body = quantize_body,
};

static tj_value *dequantize_body(tj_builder *b, const tj_node *node)
{
    tj_value *scale = tj_widen(b, node->in[1]),
             *steps = tj_cast(b, tj_widen(b, node->in[0]), scale->type.elem);
    if (node->input_count > 2)
        steps = tj_sub(b, steps, tj_cast(b, tj_widen(b, node->in[2]), scale->type.elem));
    return tj_cast(b, tj_mul(b, steps, scale), node->in[1]->type.elem);
}

const tj_op tj_op_dequantize = {
    .name = "dequantize",
    .summary = "(q - zero) * scale, from q, the scale and an optional zero point.",
    .input_count = 2,
    .optional_inputs = 1,
    .traits = TJ_ELEMENTWISE,
    .body = dequantize_body,
};

static tj_value *extreme_or_zero(tj_builder *b, tj_fn fn, tj_value *x)
{
    return tj_with_number(b, fn, tj_as_scalar(b, tj_reduce(b, fn, x, tj_axes_from(x, 0))), 0);
}

static tj_value *dynamic_quantize_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0], *low = extreme_or_zero(b, TJ_MIN, x);
    tj_value *range = tj_sub(b, extreme_or_zero(b, TJ_MAX, x), low);
    tj_value *is_flat = tj_with_number(b, TJ_EQUAL, range, 0);
    tj_value *scale = tj_with_number(b, TJ_DIV, range, UINT8_MAX);
    scale = tj_select(b, is_flat, tj_like(b, x, 1), scale);
    tj_value *none = tj_scalar(b, TJ_ELEM(TJ_U8), 0);
    tj_value *zero = TJ_APPLY(b, &tj_op_quantize, TJ_IN(tj_map(b, TJ_NEG, low), scale, none));
    tj_also(b, scale);
    tj_also(b, zero);
    return TJ_APPLY(b, &tj_op_quantize, TJ_IN(x, scale, zero));
}

const tj_op tj_op_dynamic_quantize = {
    "dynamic_quantize", "x as u8 over its own range and 0; then the scale and the zero point.", 1,
    .body = dynamic_quantize_body};

/* The first two operands, less the next two. */
static void centre(tj_builder *b, const tj_node *node, tj_value **centred)
{
    for (int i = 0; i < 2; i++) {
        tj_value *wide = tj_cast(b, node->in[i], TJ_ELEM(TJ_I32));
        centred[i] = tj_sub(b, wide, tj_cast(b, node->in[2 + i], TJ_ELEM(TJ_I32)));
    }
}

static tj_value *matmul_integer_body(tj_builder *b, const tj_node *node)
{
    tj_value *in[2];
    centre(b, node, in);
    return tj_matmul(b, in[0], in[1]);
}

const tj_op tj_op_matmul_integer = {"matmul_integer", "(x - x_zero) (w - w_zero), exactly, in i32.",
                                    4, .body = matmul_integer_body};

static tj_value *conv_integer_body(tj_builder *b, const tj_node *node)
{
    tj_value *in[2];
    centre(b, node, in);
    return TJ_APPLY(b, &tj_op_conv, in, 2, node->attrs, node->op->attr_count);
}

const tj_op tj_op_conv_integer = {
    .name = "conv_integer",
    .summary = "The convolution of x - x_zero by w - w_zero, exactly, in i32.",
    .input_count = 4,
    TJ_SCHEMA(TJ_WINDOW_ATTRS, {.name = "groups", .kind = TJ_ATTR_INT, .i = 1}),
    .traits = TJ_CHANNELS_LAST,
    .body = conv_integer_body,
};

static tj_value *dense_packed_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0], *bytes = node->in[1];
    int64_t bits = tj_attr_int(node, "bits");
    if (bits < 1 || 8 % bits || tj_rank(bytes) != 3 || bytes->type.elem.kind != TJ_U8)
        return tj_reject(b, "packed weights are u8[outputs, blocks, bytes], of 1, 2, 4 or 8 bits");
    tj_value *w = tj_unpack(b, bytes, (int)bits, tj_scaled(tj_dim(bytes, 2), 8 / bits));
    w = TJ_APPLY(b, &tj_op_dequantize, TJ_IN(w, node->in[2], node->in[3]));
    w = tj_narrow(b, tj_merge_axes(b, w, 1, 3), 1, tj_number(b->exprs, 0), tj_dim(x, -1));
    return tj_matmul(b, x, tj_move_axis(b, w, 0, 1));
}

const tj_op tj_op_dense_packed = {
    .name = "dense_packed",
    .summary = "x W, with W packed as [outputs, blocks, bytes], and a scale and a zero point for "
               "each block.",
    .input_count = 4,
    TJ_SCHEMA({.name = "bits", .kind = TJ_ATTR_INT, .required = true}),
    .body = dense_packed_body,
};

const tj_op *const tj_quantize_ops[] = {&tj_op_quantize,
                                        &tj_op_dequantize,
                                        &tj_op_dynamic_quantize,
                                        &tj_op_matmul_integer,
                                        &tj_op_conv_integer,
                                        &tj_op_dense_packed,
                                        NULL};
