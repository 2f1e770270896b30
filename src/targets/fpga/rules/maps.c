/* Rules for the scalar functions that fixed point computes exactly. */
#include <math.h>

#include "targets/fpga/rules/rules.h"

static tj_signal flag(tj_lowering *l, tj_value *condition)
{
    tj_signal yes = tj_exactly(l, 1);
    return tj_choose(l, condition, yes, tj_exactly(l, 0));
}

static tj_value *is_set(tj_lowering *l, tj_signal x)
{
    const tj_node *maker = x.value->node;
    double yes, no;
    if (maker->op == &tj_op_map[TJ_SELECT] && tj_is_scalar(maker->in[1], &yes) && yes != 0
        && tj_is_scalar(maker->in[2], &no) && no == 0)
        return maker->in[0];
    return tj_map(l->b, TJ_NOT, tj_test(l, TJ_EQUAL, x, tj_exactly(l, 0)));
}

bool tj_only_feeds_softmax(const tj_value *value)
{
    while (value->use_count == 1) {
        const tj_node *user = value->uses->node;
        if (user->op != &tj_op_map[TJ_ADD] && user->op != &tj_op_map[TJ_SELECT]
            && !tj_read_of(user))
            return user->op == &tj_op_softmax;
        value = user->out;
    }
    return false;
}

static bool is_added(const tj_value *logits)
{
    const tj_node *user = logits->uses->node;
    return user->op != &tj_op_softmax && (user->op == &tj_op_map[TJ_ADD] || is_added(user->out));
}

static const char *constant_role(const tj_lowering *l, const tj_node *node,
                                 const tj_value *constant)
{
    if (tj_is_kind(&l->layer, "Activation HardActivation ParametrizedActivation PReLU Softmax"))
        return tj_is_kind(&l->layer, "HardActivation")
                   ? (tj_fn_of(node) == TJ_MUL ? "slope" : "shift")
                   : "param";
    if (tj_equals(tj_count(constant), 1) && !tj_is_kind(&l->layer, "BatchNormalization"))
        return "factor"; /* part of a formula, which no blanket type is meant for */
    if (tj_fn_of(node) != TJ_MUL)
        return l->is_in_loop ? "recurrent_bias" : "bias";
    return tj_is_kind(&l->layer, "BatchNormalization LayerNormalization Merge") ? "scale"
                                                                                : "weight";
}

/* An operand that meets `other`. Where a constant's size beyond the other's range makes no
 * difference, it is cut to that, which also makes an infinite one finite. */
static tj_signal operand_beside(tj_lowering *l, tj_signal **in, int operand, const tj_signal *other)
{
    const tj_node *node = l->node;
    const tj_value *constant = in[operand]->constant;
    tj_fn fn = tj_fn_of(node);
    if (!constant || !tj_is_float(constant->type.elem))
        return tj_signal_of(l, in, operand, NULL);
    tj_numbers_in numbers = tj_numbers_of(l->b, constant);
    bool is_mask = (fn == TJ_ADD || fn == TJ_SELECT) && tj_only_feeds_softmax(node->out);
    bool meets_logits = is_mask && !other->constant && (fn == TJ_ADD || !is_added(node->out));
    int bits = (int)tj_max(tj_magnitude(fmax(-other->low, other->high)) + 2, 7);
    for (double *x = numbers.at; x < numbers.at + numbers.count; x++) {
        if (is_mask && *x <= TJ_MASKED)
            *x = meets_logits ? -ldexp(1, bits) : TJ_MASK_LEVEL;
        else if (!other->constant && isinf(*x) && (fn == TJ_MIN || fn == TJ_MAX))
            *x = *x < 0 ? other->low : other->high;
    }
    if (numbers.count == 1 && tj_exact_fraction(numbers.at, 1) <= 1 && fabs(*numbers.at) <= 8
        && !tj_is_kind(&l->layer, "BatchNormalization") && fn != TJ_MUL)
        return tj_exact_constant(l, &numbers, NULL); /* the 0 of a relu is no parameter */
    return tj_weights(l, &numbers, constant_role(l, node, constant),
                      tj_quantizer_of(l->b->arena, node, operand));
}

static tj_signal lower_arithmetic(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    tj_fn fn = tj_fn_of(node);
    fn = fn == TJ_AND ? TJ_MIN : fn == TJ_OR ? TJ_MAX : fn;
    for (int i = 0; fn == TJ_MUL && i < 2; i++)
        tj_ready(l, in[i], "factor");
    tj_signal x = operand_beside(l, in, 0, in[1]), y = operand_beside(l, in, 1, in[0]);
    return tj_combine(l, fn, x, y);
}

static tj_signal lower_division(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    tj_signal x = in[0]->constant ? *in[0] : tj_ready(l, in[0], "factor"), inverse;
    if (in[1]->constant) {
        tj_numbers_in numbers = tj_numbers_of(l->b, in[1]->constant);
        for (int64_t i = 0; i < numbers.count; i++)
            numbers.at[i] = 1 / numbers.at[i];
        inverse = tj_weights(l, &numbers, numbers.count > 1 ? "scale" : "factor", (tj_hw_type){0});
    } else {
        inverse = tj_tabulate(l, tj_ready(l, in[1], "divisor"),
                              (tj_curve){&tj_op_map[TJ_POW], .other = -1}, "table");
        x = tj_signal_of(l, in, 0, "factor");
    }
    (void)node;
    return tj_combine(l, TJ_MUL, x, inverse);
}

/* A constant between two steps of x compares as the point halfway does. */
static tj_signal threshold_for(tj_lowering *l, const tj_value *constant, const tj_signal *x)
{
    tj_numbers_in numbers = tj_numbers_of(l->b, constant);
    double step = ldexp(1, -tj_fraction_of(x));
    for (double *t = numbers.at; t < numbers.at + numbers.count; t++) {
        double steps = fmin(fmax(*t, x->low - step), x->high + step) / step;
        *t = (floor(steps) + ceil(steps)) / 2 * step;
    }
    return tj_exact_constant(l, &numbers, numbers.count > 1 ? "threshold" : NULL);
}

static tj_signal lower_comparison(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    tj_signal x = in[0]->constant ? threshold_for(l, in[0]->constant, in[1]) : *in[0];
    tj_signal y = in[1]->constant ? threshold_for(l, in[1]->constant, in[0]) : *in[1];
    if (tj_fn_of(node) == TJ_XOR)
        return flag(l, tj_map(l->b, TJ_NOT, tj_test(l, TJ_EQUAL, x, y)));
    return flag(l, tj_test(l, tj_fn_of(node), x, y));
}

static tj_signal lower_select(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    (void)node;
    tj_value *condition = is_set(l, tj_signal_of(l, in, 0, NULL));
    tj_signal x = operand_beside(l, in, 1, in[2]), y = operand_beside(l, in, 2, in[1]);
    return tj_choose(l, condition, x, y);
}

static tj_signal negated(tj_lowering *l, tj_signal x)
{
    return tj_combine(l, TJ_SUB, tj_exactly(l, 0), x);
}

static tj_signal lower_cast(tj_lowering *l, tj_signal x, tj_elem to)
{
    if (to.kind == TJ_BOOL)
        return flag(l, is_set(l, x));
    if (tj_is_float(to))
        return x;
    int bits = 8 * tj_elem_size(to);
    tj_elem whole = tj_fixed_type(bits, 0, tj_is_unsigned(to));
    x = tj_rounded(l, x, 0, TJ_ROUND_TO_ZERO);
    bool fits = x.low >= tj_lowest(whole) && x.high <= tj_highest(whole);
    return fits ? x : tj_cast_to(l, x, whole, NULL, false);
}

static tj_signal lower_unary(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    tj_signal x = *in[0];
    switch (tj_fn_of(node)) {
    case TJ_NEG: return negated(l, x);
    case TJ_FLOOR: return tj_rounded(l, x, 0, TJ_ROUND_DOWN);
    case TJ_CEIL: return negated(l, tj_rounded(l, negated(l, x), 0, TJ_ROUND_DOWN));
    case TJ_ROUND: return tj_rounded(l, x, 0, TJ_ROUND_HALF_EVEN);
    case TJ_NOT: return flag(l, tj_test(l, TJ_EQUAL, x, tj_exactly(l, 0)));
    case TJ_IS_NAN: return flag(l, tj_test(l, TJ_LESS, x, x));
    case TJ_CAST: return lower_cast(l, x, node->out->type.elem);
    default: break;
    }
    tj_signal size = tj_combine(l, TJ_MAX, x, negated(l, x));
    return tj_ranged(l, size.value, fmax(size.low, 0), size.high, x.is_raw);
}

tj_rule tj_map_rule(const tj_node *node)
{
    if (node->op->atom != TJ_ATOM_MAP)
        return NULL;
    bool on_flags = node->in[0]->type.elem.kind == TJ_BOOL;
    switch (tj_fn_of(node)) {
    case TJ_ADD:
    case TJ_SUB:
    case TJ_MUL:
    case TJ_MIN:
    case TJ_MAX: return lower_arithmetic;
    case TJ_AND:
    case TJ_OR: return on_flags ? lower_arithmetic : NULL;
    case TJ_DIV: return tj_is_float(node->out->type.elem) ? lower_division : NULL;
    case TJ_XOR: return on_flags ? lower_comparison : NULL;
    case TJ_EQUAL:
    case TJ_LESS:
    case TJ_LESS_EQUAL: return lower_comparison;
    case TJ_SELECT: return lower_select;
    case TJ_NEG:
    case TJ_ABS:
    case TJ_FLOOR:
    case TJ_CEIL:
    case TJ_ROUND:
    case TJ_NOT:
    case TJ_IS_NAN:
    case TJ_CAST: return lower_unary;
    default: return NULL;
    }
}
