/* Rules for a model's own quantizers. What they clamp or wrap is meant to be, so it is no fault. */
#include "trijet/quantizers.h"

#include <math.h>

#include "targets/fpga/rules/rules.h"

/* Whether the configuration puts another type in place of this quantizer's. */
static bool is_overruled(const tj_lowering *l, const tj_node *quantizer)
{
    TJ_EACH_USE(use, quantizer->out) {
        if (tj_same_layer(quantizer, use->node) || l->is_in_loop)
            return false;
    }
    return tj_is_stated(tj_config_type(&l->config, &l->layer, "result", TJ_BY_NAME));
}

static tj_signal lower_identity(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    (void)l, (void)node;
    return *in[0];
}

static tj_signal lower_to_fixed(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    if (is_overruled(l, node))
        return *in[0];
    return tj_cast_to(l, *in[0], tj_attr_of(node, "type")->elem, "quantized", false);
}

tj_signal tj_sign_of(tj_lowering *l, tj_value *is_negative)
{
    tj_signal minus = tj_exactly(l, -1), sign = tj_choose(l, is_negative, minus, tj_exactly(l, 1));
    sign.encoding = TJ_XNOR;
    return sign;
}

static tj_signal lower_to_binary(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    (void)node;
    return tj_sign_of(l, tj_test(l, TJ_LESS, *in[0], tj_exactly(l, 0)));
}

tj_signal tj_trit_of(tj_lowering *l, tj_value *is_up, tj_value *is_down)
{
    tj_signal one = tj_exactly(l, 1), up = tj_choose(l, is_up, one, tj_exactly(l, 0));
    return tj_choose(l, is_down, tj_exactly(l, -1), up);
}

static tj_signal lower_to_ternary(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    tj_signal x = *in[0];
    double step = ldexp(1, -tj_fraction_of(&x));
    double steps = (float)tj_attr_float(node, "threshold") / step;
    double first_up = tj_attr_int(node, "symmetric") ? ceil(steps) : floor(steps) + 1;
    tj_value *is_up = tj_test(l, TJ_LESS_EQUAL, tj_exactly(l, first_up * step), x);
    return tj_trit_of(l, is_up, tj_test(l, TJ_LESS_EQUAL, x, tj_exactly(l, floor(-steps) * step)));
}

/* The types of to_fixed_each, as numbers of one shape. */
typedef struct {
    tj_numbers_in is_signed, integer, width;
} element_types;

static element_types types_of(tj_builder *b, const tj_node *node)
{
    tj_numbers_in own[3];
    tj_dims shape = {0};
    for (int i = 0; i < 3; i++) {
        own[i] = tj_numbers_of(b, node->in[TJ_EACH_SIGNED + i]);
        shape = tj_common_shape(b, &shape, &own[i].shape);
    }
    int64_t count = tj_product(b->exprs, &shape)->number;
    for (tj_numbers_in *each = own; each < own + 3; each++) {
        double *spread = TJ_NEW(b->arena, double, count);
        for (int64_t i = 0; i < count; i++) {
            int64_t rest = i, from = 0, stride = 1;
            for (int back = 1; back <= each->shape.count; back++) {
                int64_t size = each->shape.at[each->shape.count - back]->number;
                from += rest % shape.at[shape.count - back]->number % size * stride;
                rest /= shape.at[shape.count - back]->number;
                stride *= size;
            }
            spread[i] = each->at[from];
        }
        *each = (tj_numbers_in){spread, count, shape};
    }
    return (element_types){own[0], own[1], own[2]};
}

int tj_finest_fraction(tj_builder *b, const tj_node *to_fixed_each)
{
    element_types types = types_of(b, to_fixed_each);
    double finest = -INFINITY;
    for (int64_t i = 0; i < types.width.count; i++)
        if (types.width.at[i] > 0)
            finest = fmax(finest, types.width.at[i] - types.integer.at[i]);
    return isinf(finest) ? 0 : (int)finest;
}

enum { PER_STEP, STEP, LOWEST, HIGHEST, PER_SPAN, SPAN, FACT_COUNT };

/* In steps of each element's own type. All are 0 for one that has no bits. */
static void make_facts(tj_lowering *l, const tj_node *node, tj_signal *facts)
{
    element_types types = types_of(l->b, node);
    bool is_symmetric = tj_attr_of(node, "type")->elem.overflow == TJ_SATURATE_SYMMETRIC;
    for (int fact = 0; fact < FACT_COUNT; fact++) {
        tj_numbers_in numbers = types.width;
        numbers.at = TJ_NEW(l->b->arena, double, numbers.count);
        for (int64_t i = 0; i < numbers.count; i++) {
            double span = exp2(types.width.at[i]), step = exp2(types.integer.at[i]) / span;
            double lowest = -span / 2 * types.is_signed.at[i];
            const double all[] = {
                1 / step,          step,     lowest + (is_symmetric && lowest < 0),
                lowest + span - 1, 1 / span, span};
            numbers.at[i] = types.width.at[i] > 0 ? all[fact] : 0;
        }
        facts[fact] = tj_exact_constant(l, &numbers, NULL);
    }
}

/* Products with powers of two are only wires. */
static tj_signal lower_to_fixed_each(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    tj_elem modes = tj_attr_of(node, "type")->elem;
    tj_signal facts[FACT_COUNT];
    make_facts(l, node, facts);
    tj_signal raw =
        tj_rounded(l, tj_combine(l, TJ_MUL, *in[0], facts[PER_STEP]), 0, modes.rounding);
    tj_signal kept;
    if (modes.overflow == TJ_WRAP) {
        tj_signal turns =
            tj_combine(l, TJ_MUL, tj_combine(l, TJ_SUB, raw, facts[LOWEST]), facts[PER_SPAN]);
        turns = tj_cast_to(l, turns, tj_fixed_type(0, (int)tj_max(tj_fraction_of(&turns), 1), true),
                           NULL, false);
        kept = tj_rounded(l, tj_combine(l, TJ_MUL, turns, facts[SPAN]), 0, TJ_ROUND_DOWN);
        kept = tj_combine(l, TJ_ADD, kept, facts[LOWEST]);
    } else {
        kept = tj_combine(l, TJ_MIN, tj_combine(l, TJ_MAX, raw, facts[LOWEST]), facts[HIGHEST]);
        if (modes.overflow == TJ_SATURATE_TO_ZERO) {
            tj_value *fits = tj_test(l, TJ_EQUAL, kept, raw);
            kept = tj_choose(l, fits, kept, tj_exactly(l, 0));
        }
    }
    element_types types = types_of(l->b, node);
    double low = 0, high = 0, step = ldexp(1, -tj_finest_fraction(l->b, node));
    for (int64_t i = 0; i < types.width.count; i++) {
        double top = types.width.at[i] > 0 ? exp2(types.integer.at[i] - types.is_signed.at[i]) : 0;
        low = fmin(low, -top * types.is_signed.at[i]);
        high = fmax(high, top - step);
    }
    return tj_ranged(l, tj_combine(l, TJ_MUL, kept, facts[STEP]).value, low, high, false);
}

tj_rule tj_quantizer_rule(const tj_node *node)
{
    const tj_op *op = node->op;
    if (op == &tj_op_to_fixed_each)
        return node->in[TJ_EACH_SIGNED]->blob && node->in[TJ_EACH_INTEGER]->blob
                       && node->in[TJ_EACH_WIDTH]->blob
                   ? lower_to_fixed_each
                   : NULL;
    return op == &tj_op_identity     ? lower_identity
           : op == &tj_op_to_fixed   ? lower_to_fixed
           : op == &tj_op_to_binary  ? lower_to_binary
           : op == &tj_op_to_ternary ? lower_to_ternary
                                     : NULL;
}

bool tj_is_quantizer(const tj_node *node)
{
    return (tj_quantizer_rule(node) && node->op != &tj_op_identity) || tj_note(node, "quantizes");
}
