/* The forms of softmax. All are right; they differ in latency and in cost. */
#include <math.h>
#include <string.h>

#include "targets/fpga/rules/rules.h"

enum {
    WIDEST_UNSHIFTED = 22, /* logits that span more than this have exponentials too far apart */
    FARTHEST_RIVAL = 16,   /* a logit this far behind another has no share to speak of */
};

static tj_signal exponential(tj_lowering *l, tj_signal x)
{
    return tj_tabulate(l, x, (tj_curve){&tj_op_map[TJ_EXP]}, "exp_table");
}

static tj_signal in_stated(tj_lowering *l, tj_signal x, const char *role)
{
    tj_hw_type type = tj_stated(l, role);
    return tj_is_stated(type) ? tj_cast_to(l, x, type.elem, role, true) : x;
}

/* Each sum holds the exponential of 0 or more, so it is at least 1. */
static tj_signal inverse_total(tj_lowering *l, tj_signal terms, int axis)
{
    tj_signal sum = tj_total(l, terms, 1U << axis, tj_stated(l, "accum"), true);
    sum = tj_clamped(l, in_stated(l, sum, "inv_inp"), fmin(terms.high, 1), INFINITY);
    return tj_tabulate(l, sum, (tj_curve){&tj_op_map[TJ_POW], .other = -1}, "inv_table");
}

static tj_signal shares(tj_lowering *l, tj_signal exponents, int axis)
{
    tj_signal terms = exponential(l, exponents);
    tj_signal y = tj_combine(l, TJ_MUL, terms, inverse_total(l, terms, axis));
    return y.high > 2 ? tj_clamped(l, y, 0, 1) : y;
}

static tj_signal stable(tj_lowering *l, tj_signal x, int axis)
{
    tj_signal peak = tj_moved(x, tj_reduce(l->b, TJ_MAX, x.value, 1U << axis));
    tj_signal lead = tj_ranged(l, tj_sub(l->b, peak.value, x.value), 0, x.high - x.low, false);
    lead = in_stated(l, lead, "inp_norm");
    return shares(l, tj_combine(l, TJ_SUB, tj_exactly(l, 0), lead), axis);
}

/* 1 / sum(exp(x[j] - x[i])), which needs no product. */
static tj_signal legacy(tj_lowering *l, tj_signal x, int axis)
{
    tj_signal own = tj_moved(x, tj_unsqueeze(l->b, x.value, axis + 1));
    tj_signal leads = tj_combine(l, TJ_SUB, tj_moved(x, tj_unsqueeze(l->b, x.value, axis)), own);
    tj_signal terms = exponential(l, tj_clamped(l, leads, -INFINITY, FARTHEST_RIVAL));
    tj_signal y = inverse_total(l, terms, axis + 1);
    return tj_moved(y, tj_squeeze(l->b, y.value, 2U << axis));
}

tj_signal tj_lower_softmax(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    int axis = tj_attr_axis(node, "axis");
    tj_signal x = tj_ready(l, in[0], "logit");
    const char *form = tj_config_choice(&l->config, &l->layer, "Implementation");
    if (!strcmp(form, "legacy"))
        return legacy(l, x, axis);
    bool wants_latency = !strcmp(form, "latency");
    if (wants_latency && x.high - x.low <= WIDEST_UNSHIFTED)
        return shares(l, tj_combine(l, TJ_SUB, x, tj_exactly(l, x.low)), axis);
    if (wants_latency && l->warn)
        tj_module_warn(l->warn,
                       "layer \"%s\": its logits may span %g, and the latency form is right only "
                       "up to %d, so it takes the stable form",
                       l->layer.name, x.high - x.low, WIDEST_UNSHIFTED);
    return stable(l, x, axis);
}
