/* Numbers of at most eight bits: giving their codes values, and taking them out of wider words. */
#include <math.h>

#include "ops/families.h"

enum { NONE = -1, F64_FRACTION = 52, F64_BIAS = 1023 };

/* Magnitudes are codes without their sign. Those above `largest` are infinity or NaN. */
typedef struct {
    int bits, fraction, bias, largest, infinity, nan;
} float_format;

static const float_format formats[] = {
    [TJ_F8E4M3FN] = {8, 3, 7, 0x7e, NONE, 0x7f}, [TJ_F8E4M3FNUZ] = {8, 3, 8, 0x7f, NONE, 0x80},
    [TJ_F8E5M2] = {8, 2, 15, 0x7b, 0x7c, 0x7e},  [TJ_F8E5M2FNUZ] = {8, 2, 16, 0x7f, NONE, 0x80},
    [TJ_F8E8M0] = {9, 0, 127, 0xfe, NONE, 0xff}, [TJ_F6E2M3] = {6, 3, 1, 0x1f, NONE, NONE},
    [TJ_F6E3M2] = {6, 2, 3, 0x1f, NONE, NONE},   [TJ_F4E2M1] = {4, 1, 1, 0x7, NONE, NONE},
};

int tj_integer_bits(tj_elem elem, bool *is_signed)
{
    *is_signed = !tj_is_unsigned(elem) && elem.kind != TJ_U4 && elem.kind != TJ_U2;
    if (elem.kind >= TJ_I4)
        return elem.kind <= TJ_U4 ? 4 : 2;
    return tj_is_integer(elem) ? 8 * tj_elem_size(elem) : 0;
}

int tj_stored_bits(tj_elem elem)
{
    if (!tj_is_code(elem))
        return 8 * tj_elem_size(elem);
    return elem.kind >= TJ_I4 ? tj_integer_bits(elem, &(bool){0})
                              : (int)tj_min(formats[elem.kind].bits, 8);
}

static double value_of(const float_format *f, int code)
{
    int sign = 1 << (f->bits - 1), magnitude = code & (sign - 1);
    int exponent = magnitude >> f->fraction, steps = magnitude & ((1 << f->fraction) - 1);
    bool is_normal = exponent || !f->fraction;
    double value =
        ldexp(steps + (is_normal << f->fraction), exponent + !is_normal - f->bias - f->fraction);
    if (magnitude > f->largest || code == f->nan)
        value = magnitude == f->infinity ? INFINITY : NAN;
    return code & sign ? -value : value;
}

static tj_value *decode_body(tj_builder *b, const tj_node *node)
{
    tj_elem elem = node->in[0]->type.elem;
    if (!tj_is_code(elem))
        return tj_reject(b, "%s is not a type of codes", tj_elem_text(b->arena, elem));
    tj_value *codes = tj_bitcast(b, node->in[0], TJ_ELEM(TJ_U8));
    bool is_signed;
    int bits = tj_integer_bits(elem, &is_signed);
    if (bits) {
        int half = is_signed << (bits - 1);
        codes = tj_with_number(b, TJ_AND, codes, (1 << bits) - 1);
        codes = tj_cast(b, tj_with_number(b, TJ_XOR, codes, half), TJ_ELEM(TJ_F32));
        return tj_with_number(b, TJ_SUB, codes, half);
    }
    double table[256];
    for (int code = 0; code < TJ_COUNT(table); code++)
        table[code] = value_of(&formats[elem.kind], code);
    tj_dims shape = TJ_NUMBERS(b->exprs, TJ_COUNT(table));
    return tj_gather(b, tj_constant_from(b, TJ_ELEM(TJ_F32), shape, table), codes, 0);
}

const tj_op tj_op_decode = {"decode", "The f32 values of floats and integers of at most 8 bits.", 1,
                            .traits = TJ_ELEMENTWISE, .body = decode_body};

/* The magnitude's code, which may lie past the largest. */
static tj_value *round_magnitude(tj_builder *b, tj_value *x, const float_format *f, int rounding)
{
    int least = !!f->fraction - f->bias;
    tj_value *size = tj_with_number(b, TJ_MIN, tj_map(b, TJ_ABS, x), 1e50);
    tj_value *exponent =
        tj_with_number(b, TJ_SHIFT_RIGHT, tj_bitcast(b, size, TJ_ELEM(TJ_I64)), F64_FRACTION);
    exponent = tj_with_number(b, TJ_MAX, tj_with_number(b, TJ_SUB, exponent, F64_BIAS), least);
    tj_value *scale = tj_sub(b, tj_like(b, exponent, F64_BIAS + f->fraction), exponent);
    scale = tj_bitcast(b, tj_with_number(b, TJ_SHIFT_LEFT, scale, F64_FRACTION), x->type.elem);
    tj_fn fn = rounding == TJ_UPWARD ? TJ_CEIL : rounding == TJ_DOWNWARD ? TJ_FLOOR : TJ_ROUND;
    tj_value *steps = tj_cast(b, tj_map(b, fn, tj_mul(b, size, scale)), TJ_ELEM(TJ_I64));
    tj_value *base = tj_with_number(b, TJ_SUB, exponent, least + !f->fraction);
    tj_value *code = tj_add(b, tj_with_number(b, TJ_MUL, base, 1 << f->fraction), steps);
    return tj_with_number(b, TJ_MAX, code, 0);
}

static tj_value *encode_float(tj_builder *b, const tj_node *node, const float_format *f)
{
    bool saturates = tj_attr_int(node, "saturate") || f->nan == NONE;
    int sign = 1 << (f->bits - 1);
    tj_value *x = tj_cast(b, node->in[0], TJ_ELEM(TJ_F64));
    tj_value *code = round_magnitude(b, x, f, (int)tj_attr_int(node, "rounding"));
    tj_value *fits = tj_with_number(b, TJ_LESS_EQUAL, code, f->largest);
    if (!f->fraction && !saturates) {
        tj_value *is_held = tj_map2(b, TJ_LESS_EQUAL, tj_like(b, x, value_of(f, 0)), x);
        fits = tj_map2(b, TJ_AND, fits, is_held);
    }
    int beyond = saturates ? f->largest : f->infinity == NONE ? f->nan : f->infinity;
    code = tj_select(b, fits, code, tj_like(b, code, beyond));
    tj_value *is_nan = tj_map(b, TJ_IS_NAN, x);
    code = tj_select(b, is_nan, tj_like(b, code, f->nan == NONE ? sign : f->nan), code);
    tj_value *is_negative = tj_with_number(b, TJ_LESS, tj_bitcast(b, x, TJ_ELEM(TJ_I64)), 0);
    if (f->nan == sign) /* it has no negative zero */
        is_negative = tj_map2(b, TJ_AND, is_negative, tj_cast(b, code, TJ_ELEM(TJ_BOOL)));
    return tj_select(b, is_negative, tj_with_number(b, TJ_OR, code, sign), code);
}

static tj_value *encode_body(tj_builder *b, const tj_node *node)
{
    tj_elem to = tj_attr_of(node, "to")->elem;
    if (!tj_is_code(to))
        return tj_reject(b, "%s is not a type of codes", tj_elem_text(b->arena, to));
    bool is_signed;
    int bits = tj_integer_bits(to, &is_signed);
    tj_value *code =
        bits ? tj_cast(b, node->in[0], TJ_ELEM(TJ_I64)) : encode_float(b, node, &formats[to.kind]);
    if (bits && tj_is_float(node->in[0]->type.elem)) {
        int top = 1 << (bits - is_signed);
        tj_value *fits =
            tj_map2(b, TJ_EQUAL, code, tj_clamp(b, code, is_signed ? -top : 0, top - 1));
        code = tj_select(b, fits, code, tj_like(b, code, 0));
    }
    code = tj_with_number(b, TJ_AND, code, (1 << tj_stored_bits(to)) - 1);
    return tj_bitcast(b, tj_cast(b, code, TJ_ELEM(TJ_U8)), to);
}

const tj_op tj_op_encode = {
    .name = "encode",
    .summary =
        "Numbers in a type of at most 8 bits. Into integers, an integer wraps and a float out of "
        "range is 0. Floats round to the nearest (0), up (1) or down (2) in magnitude.",
    .input_count = 1,
    TJ_SCHEMA({.name = "to", .kind = TJ_ATTR_ELEM, .required = true},
              {.name = "saturate", .kind = TJ_ATTR_INT, .i = 1},
              {.name = "rounding", .kind = TJ_ATTR_INT}),
    .traits = TJ_ELEMENTWISE,
    .body = encode_body,
};

tj_value *tj_bit_fields(tj_builder *b, tj_value *words, int width)
{
    double shifts[64];
    int count = tj_stored_bits(words->type.elem) / width;
    if (count == 1)
        return tj_unsqueeze(b, words, -1);
    for (int i = 0; i < count; i++)
        shifts[i] = i * width;
    tj_value *by = tj_constant_from(b, words->type.elem, TJ_NUMBERS(b->exprs, count), shifts);
    words = tj_map2(b, TJ_SHIFT_RIGHT, tj_unsqueeze(b, words, -1), by);
    return tj_with_number(b, TJ_AND, words, ldexp(1, width) - 1);
}

tj_value *tj_unpack(tj_builder *b, tj_value *words, int width, tj_expr count)
{
    tj_value *fields = tj_bit_fields(b, words, width);
    fields = tj_merge_axes(b, fields, tj_rank(words) - 1, tj_rank(fields));
    return tj_narrow(b, fields, -1, tj_number(b->exprs, 0), count);
}

const tj_op *const tj_code_ops[] = {&tj_op_decode, &tj_op_encode, NULL};
