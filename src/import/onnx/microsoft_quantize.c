/* What onnxruntime's quantizers write in the domain com.microsoft. */
#include "import/onnx/node.h"

/* The three inputs from `first` on are a tensor, its scale and its zero point, if any. */
static tj_value *real(tj_builder *b, const tj_onnx_node *n, int first)
{
    tj_value *const *given = n->in + first;
    if (!given[0] || !given[1])
        return tj_reject(b, "its input %d, or the scale after it, is missing", first);
    tj_value *in[] = {given[0], tj_as_scalar(b, given[1]), NULL};
    in[2] = given[2] ? tj_as_scalar(b, given[2]) : NULL;
    return TJ_APPLY(b, &tj_op_dequantize, in, in[2] ? 3 : 2);
}

/* By the scale and the zero point in the inputs from `first` on. */
static tj_value *quantized(tj_builder *b, const tj_onnx_node *n, tj_value *y, int first,
                           tj_elem elem)
{
    if (!y || !n->in[first])
        return tj_reject(b, "the scale of its result is missing");
    tj_value *zero = n->in[first + 1] ? tj_as_scalar(b, n->in[first + 1]) : tj_scalar(b, elem, 0);
    return TJ_APPLY(b, &tj_op_quantize, TJ_IN(y, tj_as_scalar(b, n->in[first]), zero));
}

/* QLinearName is Name, between dequantizing and quantizing. The variant counts the operands. */
static tj_value *import_linear(tj_builder *b, tj_onnx_node *n)
{
    int count = n->callee.rule->variant;
    bool channels_last = tj_onnx_int(n, "channels_last", 0);
    tj_value *in[2];
    for (int i = 0; i < count; i++)
        in[i] = channels_last ? tj_move_axis(b, real(b, n, 3 * i), -1, 1) : real(b, n, 3 * i);
    n->opset = (int)tj_onnx_int(n, "opset", n->opset);
    tj_value *y = tj_onnx_import_as(n, n->proto->op_type + strlen("QLinear"), in, count);
    y = channels_last ? tj_move_axis(b, y, 1, -1) : y;
    return quantized(b, n, y, 3 * count, n->in[0]->type.elem);
}

static tj_value *import_concat(tj_builder *b, tj_onnx_node *n)
{
    tj_values parts = {0};
    for (int i = 2; i < n->input_count; i += 3)
        TJ_PUSH(b->arena, parts, real(b, n, i));
    return quantized(b, n, tj_onnx_import_as(n, "Concat", parts.at, parts.count), 0,
                     n->in[2]->type.elem);
}

static tj_value *import_where(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = real(b, n, 1);
    return quantized(b, n, tj_select(b, n->in[0], x, real(b, n, 4)), 7, n->in[1]->type.elem);
}

static tj_value *import_gemm(tj_builder *b, tj_onnx_node *n)
{
    enum { X, X_SCALE, X_ZERO, W, W_SCALE, W_ZERO, BIAS, Y_SCALE };
    if (!n->in[W] || !n->in[W_SCALE] || tj_rank(n->in[X]) != 2 || tj_rank(n->in[W]) != 2)
        return tj_reject(b, "it needs two matrices, and their scales");
    tj_value *x = tj_move_axis(b, n->in[X], 0, tj_onnx_int(n, "transA", 0) != 0);
    tj_value *w = tj_move_axis(b, n->in[W], 0, tj_onnx_int(n, "transB", 0) != 0);
    tj_value *sums = tj_onnx_integer_product(b, x, w, n->in[X_ZERO], n->in[W_ZERO]);
    sums = n->in[BIAS] ? tj_add(b, sums, n->in[BIAS]) : sums;
    tj_value *scale = tj_mul(b, n->in[X_SCALE], n->in[W_SCALE]);
    scale = tj_with_number(b, TJ_MUL, scale, tj_onnx_float(n, "alpha", 1));
    tj_value *y = TJ_APPLY(b, &tj_op_dequantize, TJ_IN(sums, scale));
    return n->in[Y_SCALE] ? quantized(b, n, y, Y_SCALE, x->type.elem) : y;
}

static tj_value *import_integer_to_float(tj_builder *b, tj_onnx_node *n)
{
    tj_value *const *in = n->in;
    return tj_onnx_with_bias(b, tj_onnx_scaled_product(b, in[0], in[1], in[2], in[3], in[4], in[5]),
                             in[6]);
}

static tj_value *import_dynamic_matmul(tj_builder *b, tj_onnx_node *n)
{
    tj_value *const *in = n->in, *x[3];
    tj_apply_all(b, &tj_op_dynamic_quantize, (tj_args){TJ_IN(in[0])}, x, 3);
    return tj_onnx_with_bias(b, tj_onnx_scaled_product(b, x[0], in[1], x[1], in[2], x[2], in[3]),
                             in[4]);
}

/* The weights are dequantized, and the activations stay floats. */
static tj_value *import_dynamic_lstm(tj_builder *b, tj_onnx_node *n)
{
    enum { LSTM_INPUTS = 8 };
    tj_value *in[LSTM_INPUTS];
    memcpy(in, n->in, sizeof in);
    for (int i = 0; i < 2; i++) {
        tj_value *parts[] = {in[1 + i], n->in[LSTM_INPUTS + 2 * i], n->in[LSTM_INPUTS + 2 * i + 1]};
        for (int k = 1; k < 3; k++) {
            if (!parts[k])
                return tj_reject(b, "a scale or a zero point is missing");
            parts[k] = tj_unsqueeze(b, tj_merge_axes(b, parts[k], 1, tj_rank(parts[k])), 1);
        }
        in[1 + i] = tj_move_axis(b, TJ_APPLY(b, &tj_op_dequantize, parts, 3), 1, 2);
    }
    return tj_onnx_import_as(n, "LSTM", in, LSTM_INPUTS);
}

static int bits_of(tj_builder *b, tj_onnx_node *n)
{
    int64_t bits = tj_onnx_int(n, "bits", 4);
    if (bits != 2 && bits != 4 && bits != 8)
        tj_reject(b, "bits must be 2, 4 or 8");
    return b->status ? 8 : (int)bits;
}

static tj_value *import_matmul_nbits(tj_builder *b, tj_onnx_node *n)
{
    enum { X, W, SCALES, ZEROS, GROUPS, BIAS };
    tj_onnx_allow(n, TJ_NAMES("accuracy_level")); /* the least that it may be */
    int bits = bits_of(b, n);
    int64_t block = tj_onnx_required_int(n, "block_size");
    if (n->in[GROUPS] || tj_onnx_int(n, "weight_prepacked", 0) || block < 8 || block > INT32_MAX)
        return tj_reject(b, "g_idx, prepacked weights and blocks below 8 are not supported");
    tj_expr depth = tj_number(b->exprs, tj_onnx_required_int(n, "K")),
            blocks = tj_ceil_over(depth, block);
    tj_expr outputs = tj_number(b->exprs, tj_onnx_required_int(n, "N")),
            one = tj_number(b->exprs, 1);
    tj_require_equal(b, tj_dim(n->in[X], -1), depth, "the last size of the input and K");
    tj_value *in[] = {tj_widen(b, n->in[X]), NULL, NULL, n->in[ZEROS]};
    in[W] =
        tj_reshape(b, n->in[W], TJ_DIMS(outputs, blocks, tj_number(b->exprs, block * bits / 8)));
    in[SCALES] = tj_reshape(b, tj_widen(b, n->in[SCALES]), TJ_DIMS(outputs, blocks, one));
    if (in[ZEROS] && in[ZEROS]->type.elem.kind == TJ_U8) {
        in[ZEROS] = tj_reshape(b, in[ZEROS], TJ_DIMS(outputs, tj_ceil_over(blocks, 8 / bits)));
        in[ZEROS] = tj_unpack(b, in[ZEROS], bits, blocks);
    }
    in[ZEROS] = in[ZEROS] ? tj_reshape(b, in[ZEROS], *tj_shape(in[SCALES]))
                          : tj_scalar(b, TJ_ELEM(TJ_U8), 1 << (bits - 1));
    tj_value *y = TJ_APPLY(b, &tj_op_dense_packed, in, TJ_COUNT(in), TJ_WITH(TJ_INT("bits", bits)));
    return tj_onnx_with_bias(b, tj_cast(b, y, n->in[X]->type.elem), n->in[BIAS]);
}

/* The rows are gathered first, so that the table stays packed. */
static tj_value *import_gather_quantized(tj_builder *b, tj_onnx_node *n)
{
    int rank = tj_rank(n->in[0]), bits = bits_of(b, n);
    int gathered = tj_onnx_axis(b, tj_onnx_int(n, "gather_axis", 0), rank);
    int blocked = tj_onnx_axis(b, tj_onnx_int(n, "quantize_axis", 1), rank);
    int64_t block = tj_onnx_int(n, "block_size", 128);
    bool is_packed = n->in[0]->type.elem.kind == TJ_U8;
    if (blocked <= gathered || block < 1 || (is_packed && blocked != rank - 1))
        return tj_reject(b, "blocks must lie along an axis after the gathered one");
    tj_value *in[] = {n->in[0], n->in[2], n->in[3]};
    for (int i = 0; i < 3 && in[i]; i++)
        in[i] = tj_gather(b, in[i], n->in[1], gathered);
    blocked += tj_rank(n->in[1]) - 1;
    if (is_packed) {
        in[0] = tj_unpack(b, in[0], bits, tj_scaled(tj_dim(in[0], -1), 8 / bits));
        in[2] = in[2] ? tj_unpack(b, in[2], bits, tj_dim(in[1], -1))
                      : tj_filled(b, TJ_ELEM(TJ_U8), *tj_shape(in[1]), 1 << (bits - 1));
    }
    for (int i = 1; i < 3 && in[i] && !b->status; i++)
        in[i] = tj_onnx_spread_blocks(b, in[i], in[0], blocked, block);
    return TJ_APPLY(b, &tj_op_dequantize, in, in[2] ? 3 : 2);
}

static tj_value *import_standard(tj_builder *b, tj_onnx_node *n)
{
    (void)b;
    return tj_onnx_import_as(n, n->proto->op_type, n->in, n->input_count);
}

const tj_onnx_rule tj_onnx_microsoft_quantize_rules[] = {
    {"com.microsoft.DequantizeLinear", import_standard, 2, 3},
    {"com.microsoft.DynamicQuantizeLSTM", import_dynamic_lstm, 3, 12},
    {"com.microsoft.DynamicQuantizeMatMul", import_dynamic_matmul, 3, 5},
    {"com.microsoft.GatherBlockQuantized", import_gather_quantized, 3, 4},
    {"com.microsoft.MatMulIntegerToFloat", import_integer_to_float, 4, 7},
    {"com.microsoft.MatMulNBits", import_matmul_nbits, 3, 6},
    {"com.microsoft.QGemm", import_gemm, 2, 9},
    {"com.microsoft.QLinearAdd", import_linear, 2, 8, .variant = 2},
    {"com.microsoft.QLinearAveragePool", import_linear, 2, 5, .variant = 1},
    {"com.microsoft.QLinearConcat", import_concat, 5, TJ_ANY_COUNT},
    {"com.microsoft.QLinearGlobalAveragePool", import_linear, 2, 5, .variant = 1},
    {"com.microsoft.QLinearLeakyRelu", import_linear, 2, 5, .variant = 1},
    {"com.microsoft.QLinearMul", import_linear, 2, 8, .variant = 2},
    {"com.microsoft.QLinearSigmoid", import_linear, 2, 5, .variant = 1},
    {"com.microsoft.QLinearSoftmax", import_linear, 2, 5, .variant = 1},
    {"com.microsoft.QLinearWhere", import_where, 9, 9},
    {"com.microsoft.QuantizeLinear", import_standard, 2, 3},
    {0},
};
