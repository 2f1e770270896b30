/* QONNX, which Brevitas exports too: quantizers that take and give floats, and channels-last forms
 * of three operators. */
#include <math.h>
#include <stdlib.h>

#include "import/onnx/node.h"
#include "trijet/quantizers.h"

enum { MOST_BITS = 62, MOST_EXPONENT = 126 };

/* The integers that a quantizer rounds to. */
typedef struct {
    tj_elem type;
    bool lacks_largest;
    enum { BY_TYPE, UP, AWAY } rounds; /* in the two ways that no type has */
} grid;

static int bits_in(tj_builder *b, tj_value *width)
{
    double bits = 0;
    if (!tj_is_uniform(width, &bits) || bits != floor(bits) || bits < 1 || bits > MOST_BITS - 2)
        tj_reject(b, "its bit width must be one constant integer from 1 to %d", MOST_BITS - 2);
    return b->status ? 1 : (int)bits;
}

static grid grid_of(tj_builder *b, tj_onnx_node *n, int bits, bool is_signed, bool is_narrow,
                    const char *usual_rounding)
{
    static const struct {
        const char *name;
        tj_rounding rounding;
        int rounds;
    } modes[] = {{"ROUND", TJ_ROUND_HALF_EVEN},
                 {"HALF_EVEN", TJ_ROUND_HALF_EVEN},
                 {"FLOOR", TJ_ROUND_DOWN},
                 {"DOWN", TJ_ROUND_TO_ZERO},
                 {"ROUND_TO_ZERO", TJ_ROUND_TO_ZERO},
                 {"HALF_UP", TJ_ROUND_HALF_AWAY},
                 {"HALF_DOWN", TJ_ROUND_HALF_TO_ZERO},
                 {"CEIL", .rounds = UP},
                 {"UP", .rounds = AWAY}};
    const char *name = tj_onnx_text(n, "rounding_mode", usual_rounding);
    tj_overflow overflow = is_signed && is_narrow ? TJ_SATURATE_SYMMETRIC : TJ_SATURATE;
    for (int i = 0; i < TJ_COUNT(modes); i++)
        if (!strcasecmp(name, modes[i].name))
            return (grid){{TJ_FIXED, bits, bits, !is_signed, modes[i].rounding, overflow},
                          is_narrow && !is_signed,
                          modes[i].rounds};
    tj_reject(b, "rounding_mode \"%s\" is not supported", name);
    return (grid){0};
}

/* A constant is computed now, and then passes through the quantizer to show its type. */
static tj_value *marked(tj_builder *b, const tj_op *op, tj_value *x, const tj_attr *type)
{
    tj_value *y = TJ_APPLY(b, op, TJ_IN(x), type, type != NULL);
    tj_node *node = y->blob ? tj_make(b, op, (tj_args){TJ_IN(y), type, type != NULL}) : NULL;
    return node ? node->out : y;
}

/* To multiples of 2^exponent, which is 0 unless the type does the rounding. */
static tj_value *round_to(tj_builder *b, tj_value *x, grid g, int exponent)
{
    if (g.rounds) {
        tj_value *up = tj_map(b, TJ_CEIL, x), *is_negative = tj_with_number(b, TJ_LESS, x, 0);
        x = g.rounds == UP ? up : tj_select(b, is_negative, tj_map(b, TJ_FLOOR, x), up);
    }
    if (g.lacks_largest)
        x = tj_clamp(b, x, -INFINITY, ldexp(ldexp(1, g.type.width) - 2, exponent));
    g.type.integer += exponent;
    return marked(b, &tj_op_to_fixed, x, &TJ_TYPE("type", g.type));
}

/* Skips what would change nothing, and makes a parameter that is the same everywhere a scalar. */
static tj_value *with_parameter(tj_builder *b, tj_fn fn, tj_value *x, tj_value *parameter)
{
    double number;
    if (!tj_is_uniform(parameter, &number))
        return tj_map2(b, fn, x, tj_cast(b, parameter, x->type.elem));
    return number == (fn == TJ_MUL || fn == TJ_DIV) ? x : tj_with_number(b, fn, x, number);
}

static tj_value *to_steps(tj_builder *b, tj_value *const *in)
{
    return with_parameter(b, TJ_ADD, with_parameter(b, TJ_DIV, in[0], in[1]), in[2]);
}

static tj_value *from_steps(tj_builder *b, tj_value *steps, tj_value *scale, tj_value *zero_point)
{
    return with_parameter(b, TJ_MUL, with_parameter(b, TJ_SUB, steps, zero_point), scale);
}

static bool is_power_of_two(const tj_value *scale, int *exponent)
{
    double number;
    return tj_is_uniform(scale, &number) && frexp(number, exponent) == 0.5
           && abs(--*exponent) <= MOST_EXPONENT;
}

static tj_value *import_quant(tj_builder *b, tj_onnx_node *n)
{
    enum { X, SCALE, ZERO_POINT, BITS };
    int bits = bits_in(b, n->in[BITS]), exponent;
    bool is_signed = tj_onnx_required_int(n, "signed");
    grid g = grid_of(b, n, bits, is_signed, tj_onnx_required_int(n, "narrow"), "ROUND");
    double zero_point;
    bool is_sign = bits == 1 && is_signed;
    if (!is_sign && !g.rounds && tj_is_uniform(n->in[ZERO_POINT], &zero_point) && zero_point == 0
        && is_power_of_two(n->in[SCALE], &exponent))
        return round_to(b, n->in[X], g, exponent);
    tj_value *steps = to_steps(b, n->in);
    steps = is_sign ? marked(b, &tj_op_to_binary, steps, NULL) : round_to(b, steps, g, 0);
    return from_steps(b, steps, n->in[SCALE], n->in[ZERO_POINT]);
}

static tj_value *import_bipolar_quant(tj_builder *b, tj_onnx_node *n)
{
    return with_parameter(b, TJ_MUL, marked(b, &tj_op_to_binary, n->in[0], NULL), n->in[1]);
}

/* The first version has no scale of its own for the result, and does not say whether its integers
 * have signs. */
static tj_value *import_trunc(tj_builder *b, tj_onnx_node *n)
{
    enum { X, SCALE, ZERO_POINT, BITS, NEW_SCALE };
    bool is_first = n->input_count == NEW_SCALE + 1;
    int bits = bits_in(b, n->in[BITS]), new_bits = bits_in(b, n->in[n->input_count - 1]);
    grid old = {{TJ_FIXED, bits + 2, bits + 2, false, TJ_ROUND_HALF_EVEN, TJ_SATURATE}};
    tj_value *steps = round_to(b, to_steps(b, n->in), old, 0);
    if (is_first) {
        steps = tj_with_number(b, TJ_MUL, steps, ldexp(1, new_bits - bits));
        steps = round_to(b, steps, grid_of(b, n, new_bits + 2, true, false, "FLOOR"), 0);
        return from_steps(b, steps, n->in[SCALE], n->in[ZERO_POINT]);
    }
    tj_value *shift = tj_map(b, TJ_LOG, tj_div(b, n->in[SCALE], n->in[NEW_SCALE]));
    shift = tj_map(b, TJ_ROUND, tj_with_number(b, TJ_DIV, shift, M_LN2));
    tj_value *factor = tj_map2(b, TJ_POW, tj_like(b, shift, 2), shift);
    bool is_signed = tj_onnx_int(n, "signed", 1);
    grid g = grid_of(b, n, new_bits, is_signed, tj_onnx_int(n, "narrow", 0), "FLOOR");
    steps = round_to(b, with_parameter(b, TJ_MUL, steps, factor), g, 0);
    return from_steps(b, steps, n->in[NEW_SCALE], tj_mul(b, n->in[ZERO_POINT], factor));
}

/* The variant is the number of operands that have their channels last. The transposes cancel
 * those of the standard operator. */
static tj_value *import_channels_last(tj_builder *b, tj_onnx_node *n)
{
    for (int i = 0; i < n->callee.rule->variant; i++)
        n->in[i] = tj_move_axis(b, n->in[i], -1, 1);
    n->callee.rule = tj_onnx_find(&n->scope->model->rules, n->proto->op_type);
    return tj_move_axis(b, n->callee.rule->import(b, n), 1, -1);
}

#define QUANTIZERS(domain)                                                           \
    {domain ".Quant", import_quant, 4, 4}, {domain ".IntQuant", import_quant, 4, 4}, \
        {domain ".BipolarQuant", import_bipolar_quant, 2, 2},                        \
    {                                                                                \
        domain ".Trunc", import_trunc, 5, 6                                          \
    }

const tj_onnx_rule tj_onnx_qonnx_rules[] = {
    QUANTIZERS("qonnx.custom_op.general"),
    QUANTIZERS("finn.custom_op.general"),
    QUANTIZERS("onnx.brevitas"),
    {"qonnx.custom_op.channels_last.BatchNormalization", import_channels_last, 5, 5, .variant = 1},
    {"qonnx.custom_op.channels_last.Conv", import_channels_last, 2, 3, .variant = 2},
    {"qonnx.custom_op.channels_last.MaxPool", import_channels_last, 1, 1, .variant = 1},
    {0},
};
