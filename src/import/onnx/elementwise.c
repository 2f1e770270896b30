/* Arithmetic, logic, casts and activations. */
#include <math.h>

#include "import/onnx/node.h"

enum { SWAPPED = 1 };

/* The operator's attributes, all floats, are ONNX's own, with the same defaults. */
static tj_value *import_unary(tj_builder *b, tj_onnx_node *n)
{
    const tj_op *op = n->callee.rule->op;
    tj_attrs attrs = {0};
    for (int i = 0; i < op->attr_count; i++) {
        const char *name = op->attrs[i].name;
        TJ_PUSH(b->arena, attrs, TJ_FLOAT(name, tj_onnx_float(n, name, op->attrs[i].f)));
    }
    return tj_apply(b, op, (tj_args){n->in, n->input_count, attrs.at, attrs.count});
}

/* Before opset 7 the second operand may be aligned at an axis of the first. */
static void align_as_of_old(tj_builder *b, tj_onnx_node *n)
{
    if (n->opset >= 7 || !tj_onnx_int(n, "broadcast", 0) || !n->in[1])
        return;
    int64_t end = tj_onnx_int(n, "axis", tj_rank(n->in[0]) - tj_rank(n->in[1])) + tj_rank(n->in[1]);
    for (end = tj_max(end, 0); end < tj_rank(n->in[0]); end++)
        n->in[1] = tj_unsqueeze(b, n->in[1], -1);
}

/* Also for any number of operands, from left to right. */
static tj_value *import_binary(tj_builder *b, tj_onnx_node *n)
{
    tj_fn fn = (tj_fn)(n->callee.rule->op - tj_op_map);
    align_as_of_old(b, n);
    if (n->callee.rule->variant == SWAPPED)
        return tj_map2(b, fn, n->in[1], n->in[0]);
    tj_value *result = n->in[0];
    for (int i = 1; i < n->input_count; i++)
        result = tj_map2(b, fn, result, n->in[i]);
    return result;
}

static tj_value *import_mean(tj_builder *b, tj_onnx_node *n)
{
    return tj_with_number(b, TJ_DIV, import_binary(b, n), n->input_count);
}

static tj_value *import_pow(tj_builder *b, tj_onnx_node *n)
{
    align_as_of_old(b, n);
    tj_elem elem = n->in[0]->type.elem;
    bool is_exact = tj_elem_equal(elem, n->in[1]->type.elem)
                    || (elem.kind != TJ_F16 && elem.kind != TJ_BF16
                        && (tj_is_float(elem) || !tj_is_float(n->in[1]->type.elem)));
    tj_elem common = is_exact ? elem : TJ_ELEM(tj_is_float(elem) ? TJ_F32 : TJ_F64);
    tj_value *base = tj_cast(b, n->in[0], common);
    return tj_cast(b, tj_map2(b, TJ_POW, base, tj_cast(b, n->in[1], common)), elem);
}

/* Without fmod, a remainder takes the divisor's sign. */
static tj_value *import_mod(tj_builder *b, tj_onnx_node *n)
{
    tj_value *divisor = n->in[1], *rest = tj_map2(b, TJ_REM, n->in[0], divisor);
    if (tj_onnx_int(n, "fmod", 0) || tj_is_unsigned(rest->type.elem))
        return rest;
    /* Sizes have this very remainder; the general formula would bury it. */
    tj_dims sizes, by;
    if (tj_known_contents(n->in[0], &sizes) && tj_known_contents(divisor, &by) && by.count == 1
        && by.at[0]->low > 0) {
        for (int i = 0; i < sizes.count; i++)
            sizes.at[i] = tj_modulo(sizes.at[i], by.at[0]);
        return tj_cast(b, tj_sizes(b, *tj_shape(rest), sizes), rest->type.elem);
    }
    tj_value *is_negative = tj_with_number(b, TJ_LESS, rest, 0);
    tj_value *is_positive = tj_map2(b, TJ_LESS, tj_like(b, rest, 0), rest);
    tj_value *is_opposed =
        tj_select(b, tj_with_number(b, TJ_LESS, divisor, 0), is_positive, is_negative);
    return tj_select(b, is_opposed, tj_add(b, rest, divisor), rest);
}

static tj_value *import_reciprocal(tj_builder *b, tj_onnx_node *n)
{
    return tj_div(b, tj_like(b, n->in[0], 1), n->in[0]);
}

static tj_value *import_sign(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0], *one = tj_like(b, x, 1);
    tj_value *is_negative = tj_with_number(b, TJ_LESS, x, 0);
    tj_value *rest = tj_select(b, is_negative, tj_map(b, TJ_NEG, one), x);
    return tj_select(b, tj_map2(b, TJ_LESS, tj_like(b, x, 0), x), one, rest);
}

static tj_value *import_is_inf(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = tj_widen(b, n->in[0]);
    bool negative = tj_onnx_int(n, "detect_negative", 1);
    bool positive = tj_onnx_int(n, "detect_positive", 1);
    if (negative && positive)
        x = tj_map(b, TJ_ABS, x);
    return tj_with_number(b, TJ_EQUAL, x, positive ? INFINITY : negative ? -INFINITY : NAN);
}

static tj_value *import_bitwise_not(tj_builder *b, tj_onnx_node *n)
{
    return tj_map2(b, TJ_XOR, n->in[0], tj_map(b, TJ_NEG, tj_like(b, n->in[0], 1)));
}

static tj_value *import_bit_shift(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0], *count = n->in[1];
    if (tj_onnx_choice(n, "direction", TJ_NAMES("LEFT", "RIGHT")) == 0)
        return tj_map2(b, TJ_SHIFT_LEFT, x, count);
    /* A count that is negative or too large leaves only the sign. */
    if (!tj_is_unsigned(x->type.elem)) {
        tj_value *most = tj_like(b, count, 63), *limited = tj_map2(b, TJ_MIN, count, most);
        count = tj_select(b, tj_with_number(b, TJ_LESS, count, 0), most, limited);
    }
    return tj_map2(b, TJ_SHIFT_RIGHT, x, count);
}

static tj_value *import_where(tj_builder *b, tj_onnx_node *n)
{
    return tj_select(b, n->in[0], n->in[1], n->in[2]);
}

static tj_value *import_is_nan(tj_builder *b, tj_onnx_node *n)
{
    return tj_map(b, TJ_IS_NAN, tj_is_code(n->in[0]->type.elem) ? tj_widen(b, n->in[0]) : n->in[0]);
}

static tj_elem named_type(tj_builder *b, tj_onnx_node *n)
{
    return tj_onnx_elem(b, n->opset < 6 ? tj_onnx_type_named(tj_onnx_text(n, "to", ""))
                                        : tj_onnx_required_int(n, "to"));
}

static tj_value *import_cast(tj_builder *b, tj_onnx_node *n)
{
    static const int roundings[] = {TJ_UPWARD, TJ_DOWNWARD, TJ_TO_NEAREST};
    int rounding = roundings[tj_onnx_choice(n, "round_mode", TJ_NAMES("up", "down", "nearest"))];
    int64_t saturate = tj_onnx_int(n, "saturate", 1);
    tj_elem to = n->in[1] ? n->in[1]->type.elem : named_type(b, n);
    tj_value *x = n->in[0];
    if (tj_elem_equal(x->type.elem, to))
        return x;
    x = tj_is_code(x->type.elem) ? tj_widen(b, x) : x;
    if (!tj_is_code(to))
        return tj_cast(b, x, to);
    return TJ_APPLY(b, &tj_op_encode, TJ_IN(x),
                    TJ_WITH(TJ_TYPE("to", to), TJ_INT("saturate", saturate),
                            TJ_INT("rounding", to.kind == TJ_F8E8M0 ? rounding : TJ_TO_NEAREST)));
}

static tj_value *import_bit_cast(tj_builder *b, tj_onnx_node *n)
{
    tj_elem to = named_type(b, n);
    if (tj_stored_bits(to) != tj_stored_bits(n->in[0]->type.elem))
        return tj_reject(b, "the types must have the same number of bits");
    return tj_bitcast(b, n->in[0], to);
}

static tj_value *import_dropout(tj_builder *b, tj_onnx_node *n)
{
    double training = 0, ratio = 0.5;
    tj_onnx_allow(n, TJ_NAMES("ratio", "seed", "is_test"));
    bool drops_nothing = n->in[1] && tj_is_scalar(n->in[1], &ratio) && ratio == 0;
    if (n->in[2] && !drops_nothing && !tj_is_scalar(n->in[2], &training))
        return tj_onnx_demand(n, n->in[2], "training_mode");
    if (training != 0 && n->in[1] && !n->in[1]->blob)
        return tj_onnx_demand(n, n->in[1], "the ratio");
    if (training != 0)
        return tj_reject(b, "training_mode is not supported");
    if (tj_onnx_wants(n, 1)) {
        tj_elem elem = n->opset < 10 ? n->in[0]->type.elem : TJ_ELEM(TJ_BOOL);
        n->out[1] = tj_broadcast(b, tj_scalar(b, elem, 1), *tj_shape(n->in[0]));
    }
    return n->in[0];
}

static tj_value *import_clip(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0], *low = n->in[1], *high = n->in[2];
    double least = tj_onnx_float(n, "min", -INFINITY), most = tj_onnx_float(n, "max", INFINITY);
    if (tj_is_float(x->type.elem) && (!low || tj_is_scalar(low, &least))
        && (!high || tj_is_scalar(high, &most)))
        return tj_clamp(b, x, least, most);
    x = low ? tj_map2(b, TJ_MAX, x, tj_as_scalar(b, low)) : x;
    return high ? tj_map2(b, TJ_MIN, x, tj_as_scalar(b, high)) : x;
}

/* Before opset 7 a vector of slopes lies along the channels. */
static tj_value *import_prelu(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0], *slope = n->in[1];
    if (n->opset < 7 && tj_rank(slope) == 1 && !tj_equals(tj_count(slope), 1))
        slope = tj_along(b, slope, x, 1);
    return TJ_APPLY(b, &tj_op_prelu, TJ_IN(x, slope));
}

static tj_value *import_gelu(tj_builder *b, tj_onnx_node *n)
{
    int tanh = tj_onnx_choice(n, "approximate", TJ_NAMES("none", "tanh"));
    return TJ_APPLY(b, &tj_op_gelu, TJ_IN(n->in[0]), TJ_WITH(TJ_INT("tanh", tanh)));
}

static tj_value *import_swish(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0];
    double alpha = tj_onnx_float(n, "alpha", 1);
    if (alpha == 1)
        return TJ_APPLY(b, &tj_op_silu, TJ_IN(x));
    tj_value *scaled = tj_with_number(b, TJ_MUL, x, alpha);
    return tj_mul(b, x, TJ_APPLY(b, &tj_op_sigmoid, TJ_IN(scaled)));
}

static tj_value *import_swiglu(tj_builder *b, tj_onnx_node *n)
{
    return tj_mul(b, import_swish(b, n), n->in[1]);
}

static tj_value *import_geglu(tj_builder *b, tj_onnx_node *n)
{
    return tj_mul(b, import_gelu(b, n), n->in[1]);
}

static tj_value *import_shrink(tj_builder *b, tj_onnx_node *n)
{
    tj_elem elem = n->in[0]->type.elem;
    tj_value *x = tj_is_float(elem) ? n->in[0] : tj_cast(b, n->in[0], TJ_ELEM(TJ_F64));
    double bias = tj_onnx_float(n, "bias", 0), limit = tj_onnx_float(n, "lambd", 0.5);
    tj_value *result = tj_like(b, x, 0), *is_above = tj_map2(b, TJ_LESS, tj_like(b, x, limit), x);
    result = tj_select(b, is_above, tj_with_number(b, TJ_SUB, x, bias), result);
    tj_value *is_below = tj_with_number(b, TJ_LESS, x, -limit);
    return tj_cast(b, tj_select(b, is_below, tj_with_number(b, TJ_ADD, x, bias), result), elem);
}

#define UNARY(fn) import_unary, 1, 1, &tj_op_map[TJ_##fn]
#define BINARY(fn) import_binary, 2, 2, &tj_op_map[TJ_##fn]

const tj_onnx_rule tj_onnx_elementwise_rules[] = {
    {"Abs", UNARY(ABS)},
    {"Acos", UNARY(ACOS)},
    {"Acosh", UNARY(ACOSH)},
    {"Add", BINARY(ADD)},
    {"And", BINARY(AND)},
    {"Asin", UNARY(ASIN)},
    {"Asinh", UNARY(ASINH)},
    {"Atan", UNARY(ATAN)},
    {"Atanh", UNARY(ATANH)},
    {"BitCast", import_bit_cast, 1, 1},
    {"BitShift", import_bit_shift, 2, 2},
    {"BitwiseAnd", BINARY(AND)},
    {"BitwiseNot", import_bitwise_not, 1, 1},
    {"BitwiseOr", BINARY(OR)},
    {"BitwiseXor", BINARY(XOR)},
    {"Cast", import_cast, 1, 1},
    {"CastLike", import_cast, 2, 2},
    {"Ceil", UNARY(CEIL)},
    {"Celu", import_unary, 1, 1, &tj_op_celu},
    {"Clip", import_clip, 1, 3},
    {"Cos", UNARY(COS)},
    {"Cosh", UNARY(COSH)},
    {"Div", BINARY(DIV)},
    {"Dropout", import_dropout, 1, 3},
    {"Elu", import_unary, 1, 1, &tj_op_elu},
    {"Equal", BINARY(EQUAL)},
    {"Erf", UNARY(ERF)},
    {"Exp", UNARY(EXP)},
    {"Expm1", UNARY(EXPM1)},
    {"Floor", UNARY(FLOOR)},
    {"GeGLU", import_geglu, 2, 2},
    {"Gelu", import_gelu, 1, 1},
    {"Greater", BINARY(LESS), SWAPPED},
    {"GreaterOrEqual", BINARY(LESS_EQUAL), SWAPPED},
    {"HardSigmoid", import_unary, 1, 1, &tj_op_hard_sigmoid},
    {"HardSwish", import_unary, 1, 1, &tj_op_hard_swish},

    {"IsInf", import_is_inf, 1, 1},
    {"IsNaN", import_is_nan, 1, 1},
    {"LeakyRelu", import_unary, 1, 1, &tj_op_leaky_relu},
    {"Less", BINARY(LESS)},
    {"LessOrEqual", BINARY(LESS_EQUAL)},
    {"Log", UNARY(LOG)},
    {"Log1p", UNARY(LOG1P)},
    {"Max", import_binary, 1, TJ_ANY_COUNT, &tj_op_map[TJ_MAX]},
    {"Mean", import_mean, 1, TJ_ANY_COUNT, &tj_op_map[TJ_ADD]},
    {"Min", import_binary, 1, TJ_ANY_COUNT, &tj_op_map[TJ_MIN]},
    {"Mish", import_unary, 1, 1, &tj_op_mish},
    {"Mod", import_mod, 2, 2},
    {"Mul", BINARY(MUL)},
    {"Neg", UNARY(NEG)},
    {"Not", UNARY(NOT)},
    {"Or", BINARY(OR)},
    {"Pow", import_pow, 2, 2},
    {"PRelu", import_prelu, 2, 2},
    {"Reciprocal", import_reciprocal, 1, 1},
    {"Relu", import_unary, 1, 1, &tj_op_relu},
    {"Round", UNARY(ROUND)},
    {"Selu", import_unary, 1, 1, &tj_op_selu},
    {"Shrink", import_shrink, 1, 1},
    {"Sigmoid", import_unary, 1, 1, &tj_op_sigmoid},
    {"Sign", import_sign, 1, 1},
    {"Sin", UNARY(SIN)},
    {"Sinh", UNARY(SINH)},
    {"Softplus", import_unary, 1, 1, &tj_op_softplus},
    {"Softsign", import_unary, 1, 1, &tj_op_softsign},
    {"Sqrt", UNARY(SQRT)},
    {"Sub", BINARY(SUB)},
    {"Sum", import_binary, 1, TJ_ANY_COUNT, &tj_op_map[TJ_ADD]},
    {"SwiGLU", import_swiglu, 2, 2},
    {"Swish", import_swish, 1, 1},
    {"Tan", UNARY(TAN)},
    {"Tanh", UNARY(TANH)},
    {"ThresholdedRelu", import_unary, 1, 1, &tj_op_thresholded_relu},
    {"Where", import_where, 3, 3},
    {"Xor", BINARY(XOR)},
    {0},
};
