#include "trijet/quantizers.h"

#include "ops/families.h"

bool tj_is_uniform(const tj_value *value, double *number)
{
    tj_tensor tensor = value->blob ? tj_tensor_of(value) : (tj_tensor){.rank = 1};
    int64_t count = tj_tensor_count(&tensor), same = 0;
    while (same < count && tj_tensor_at(&tensor, same) == tj_tensor_at(&tensor, 0))
        same++;
    *number = count ? tj_tensor_at(&tensor, 0) : 0;
    return count && same == count;
}

static tj_value *identity_body(tj_builder *b, const tj_node *node)
{
    (void)b;
    return node->in[0];
}

static tj_value *round_whole(tj_builder *b, tj_value *x, tj_rounding rounding)
{
    if (rounding == TJ_ROUND_HALF_EVEN)
        return tj_map(b, TJ_ROUND, x);
    tj_value *down = tj_map(b, TJ_FLOOR, x), *up = tj_map(b, TJ_CEIL, x);
    if (rounding == TJ_ROUND_DOWN)
        return down;
    tj_value *is_negative = tj_with_number(b, TJ_LESS, x, 0);
    tj_value *to_zero = tj_select(b, is_negative, up, down);
    if (rounding == TJ_ROUND_TO_ZERO)
        return to_zero;
    tj_value *on_tie = rounding == TJ_ROUND_HALF_UP     ? up
                       : rounding == TJ_ROUND_HALF_DOWN ? down
                       : rounding == TJ_ROUND_HALF_AWAY ? tj_select(b, is_negative, down, up)
                                                        : to_zero;
    tj_value *nearest = tj_map(b, TJ_ROUND, x);
    tj_value *is_tie = tj_with_number(b, TJ_EQUAL, tj_map(b, TJ_ABS, tj_sub(b, x, nearest)), 0.5);
    return tj_select(b, is_tie, on_tie, nearest);
}

/* `is_signed`, `integer` and `width` are floats that broadcast against x. */
static tj_value *quantize(tj_builder *b, tj_value *x, tj_value *is_signed, tj_value *integer,
                          tj_value *width, tj_elem modes)
{
    tj_value *two = tj_like(b, x, 2), *zero = tj_like(b, x, 0);
    tj_value *scale = tj_map2(b, TJ_POW, two, tj_sub(b, width, integer));
    tj_value *steps = tj_map2(b, TJ_POW, two, width);
    tj_value *low = tj_mul(b, tj_with_number(b, TJ_MUL, steps, -0.5), is_signed);
    tj_value *high = tj_with_number(b, TJ_SUB, tj_add(b, low, steps), 1);
    tj_value *raw = round_whole(b, tj_mul(b, x, scale), modes.rounding);
    if (modes.overflow == TJ_SATURATE_SYMMETRIC)
        low = tj_add(b, low, is_signed);
    tj_value *kept = tj_map2(b, TJ_MIN, tj_map2(b, TJ_MAX, raw, low), high);
    if (modes.overflow == TJ_SATURATE_TO_ZERO)
        kept = tj_select(b, tj_map2(b, TJ_EQUAL, kept, raw), raw, zero);
    if (modes.overflow == TJ_WRAP) {
        tj_value *turns = tj_map(b, TJ_FLOOR, tj_div(b, tj_sub(b, raw, low), steps));
        kept = tj_sub(b, raw, tj_mul(b, turns, steps));
    }
    tj_value *has_bits = tj_map2(b, TJ_LESS, zero, width);
    return tj_select(b, has_bits, tj_div(b, kept, scale), zero);
}

static tj_value *to_fixed_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0];
    tj_elem type = tj_attr_of(node, "type")->elem;
    tj_value *is_signed = tj_like(b, x, !type.is_unsigned), *integer = tj_like(b, x, type.integer);
    return quantize(b, x, is_signed, integer, tj_like(b, x, type.width), type);
}

static tj_value *to_fixed_each_body(tj_builder *b, const tj_node *node)
{
    return quantize(b, node->in[TJ_EACH_X], node->in[TJ_EACH_SIGNED], node->in[TJ_EACH_INTEGER],
                    node->in[TJ_EACH_WIDTH], tj_attr_of(node, "type")->elem);
}

static tj_value *to_binary_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0], *is_negative = tj_with_number(b, TJ_LESS, x, 0);
    tj_value *minus_one = tj_like(b, x, -1);
    return tj_select(b, is_negative, minus_one, tj_like(b, x, 1));
}

static tj_value *to_ternary_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0];
    double threshold = tj_attr_float(node, "threshold");
    tj_fn below = tj_attr_int(node, "symmetric") ? TJ_LESS_EQUAL : TJ_LESS;
    tj_value *up = tj_cast(b, tj_map2(b, below, tj_like(b, x, threshold), x), x->type.elem);
    tj_value *is_down = tj_with_number(b, TJ_LESS_EQUAL, x, -threshold);
    return tj_select(b, is_down, tj_like(b, x, -1), up);
}

#define TYPE_SCHEMA TJ_SCHEMA({.name = "type", .kind = TJ_ATTR_ELEM, .required = true})

const tj_op tj_op_identity = {
    .name = "identity",
    .summary = "Its operand.",
    .input_count = 1,
    .traits = TJ_ELEMENTWISE,
    .body = identity_body,
};

const tj_op tj_op_to_fixed = {
    .name = "to_fixed",
    .summary = "Floats rounded to a fixed-point type.",
    .input_count = 1,
    TYPE_SCHEMA,
    .traits = TJ_ELEMENTWISE,
    .body = to_fixed_body,
};

const tj_op tj_op_to_fixed_each = {
    .name = "to_fixed_each",
    .summary = "Floats rounded to a fixed-point type of each element's own.",
    .input_count = 4,
    TYPE_SCHEMA,
    .traits = TJ_ELEMENTWISE,
    .body = to_fixed_each_body,
};

const tj_op tj_op_to_binary = {
    .name = "to_binary",
    .summary = "1 where x is not negative, else -1.",
    .input_count = 1,
    .traits = TJ_ELEMENTWISE,
    .body = to_binary_body,
};

const tj_op tj_op_to_ternary = {
    .name = "to_ternary",
    .summary = "The sign of x, or 0 within a threshold.",
    .input_count = 1,
    TJ_SCHEMA({.name = "threshold", .kind = TJ_ATTR_FLOAT, .f = 0.5},
              {.name = "symmetric", .kind = TJ_ATTR_INT}),
    .traits = TJ_ELEMENTWISE,
    .body = to_ternary_body,
};

const tj_op tj_op_powers_of_two = {
    .name = "powers_of_two",
    .summary = "Its operand, whose elements are all powers of two.",
    .input_count = 1,
    TJ_SCHEMA({.name = "bits", .kind = TJ_ATTR_INT, .required = true}),
    .traits = TJ_ELEMENTWISE,
    .body = identity_body,
};

const tj_op *const tj_quantizer_ops[] = {&tj_op_identity,
                                         &tj_op_to_fixed,
                                         &tj_op_to_fixed_each,
                                         &tj_op_to_binary,
                                         &tj_op_to_ternary,
                                         &tj_op_powers_of_two,
                                         NULL};
