/* From one quantized tensor to the next, in the epilogue of a product. */
#include <math.h>

#include "targets/cpu/narrow.h"

enum { MOST_MAPS = 3, DEQUANTIZING_MAPS = 3 };

static bool is_map(const tj_value *value, tj_fn fn)
{
    return tj_is(value, &tj_op_map[fn]);
}

static bool is_byte_sums(const tj_value *value)
{
    while (value->type.elem.kind == TJ_I32 && is_map(value, TJ_SUB))
        value = value->node->in[0];
    return value->type.elem.kind == TJ_I32 && tj_is(value, &tj_op_narrow_contract);
}

/* Whether it is such sums times constants, then perhaps a bias and limits. Other values keep their
 * division: with few levels they often lie on a tie, which another rounding would tip. */
static bool is_scaled_sums(const tj_value *value, int levels)
{
    tj_value *const *in = value->node->in;
    if (tj_is(value, &tj_op_reshape))
        return is_scaled_sums(in[0], levels);
    if (is_map(value, TJ_MUL))
        return is_map(in[0], TJ_CAST) && is_byte_sums(in[0]->node->in[0]) && tj_is_finite(in[1]);
    return levels && (is_map(value, TJ_ADD) || is_map(value, TJ_MIN) || is_map(value, TJ_MAX))
           && is_scaled_sums(in[0], levels - 1) && tj_is_finite(in[1]);
}

static bool can_fold_step(const tj_node *round)
{
    static const double LEAST_STEP = 1e-12; /* keeps the quotients finite */
    const tj_node *quotient = round->in[0]->node;
    double step;
    return round->out->type.elem.kind == TJ_F32 && is_map(round->in[0], TJ_DIV)
           && tj_is_scalar(quotient->in[1], &step) && step >= LEAST_STEP && isfinite(step)
           && tj_type_equal(&quotient->in[0]->type, &quotient->out->type)
           && is_scaled_sums(quotient->in[0], MOST_MAPS);
}

static tj_value *in_steps(tj_builder *b, tj_value *value, tj_value *step)
{
    if (value->blob)
        return tj_div(b, value, step);
    tj_value *const *in = value->node->in;
    if (tj_is(value, &tj_op_reshape))
        return tj_reshape(b, in_steps(b, in[0], step), *tj_shape(value));
    tj_value *first = is_map(value, TJ_MUL) ? in[0] : in_steps(b, in[0], step);
    return tj_map2(b, tj_fn_of(value->node), first, in_steps(b, in[1], step));
}

/* round((sums s + c) / u) = round(sums (s / u) + c / u), with no division at run time.
 */
static tj_status fold_step(tj_builder *b, tj_node *round)
{
    const tj_node *quotient = round->in[0]->node;
    return tj_set_operand(b, round, 0,
                          in_steps(b, quotient->in[0], tj_as_scalar(b, quotient->in[1])));
}

const tj_pass tj_pass_fold_steps = {
    .name = "fold-steps",
    .summary = "Folds the scale of a quantization into that of the product before it.",
    .root = &tj_op_map[TJ_ROUND],
    .match = can_fold_step,
    .transform = fold_step,
};

static bool is_dequantizing(const tj_node *node)
{
    return node->op == &tj_op_map[TJ_CAST]
           || ((node->op == &tj_op_map[TJ_SUB] || node->op == &tj_op_map[TJ_MUL])
               && node->in[1]->blob);
}

bool tj_cpu_is_better_kept_narrow(const tj_value *value)
{
    const tj_value *first = value, *last = value;
    for (int i = 0;
         i < DEQUANTIZING_MAPS && is_dequantizing(first->node) && !tj_cpu_is_narrow(first); i++)
        first = first->node->in[0];
    while (last->use_count == 1 && is_dequantizing(last->uses->node))
        last = last->uses->node->out;
    return tj_cpu_is_narrow(first) && last->use_count == 1
           && last->uses->node->op->atom == TJ_ATOM_MAP;
}
