/* Where bits are dropped by choice: the knobs that the search turns. */
#include <math.h>
#include <string.h>

#include "targets/fpga/lowering.h"

enum {
    FEWEST_BITS = 2,      /* significant ones, below which no knob goes */
    EXACT_BITS = 40,      /* far more than the float model has */
    TYPICAL_READERS = 16, /* multipliers that a value feeds */
    MOST_GROWTH = 256,    /* from one scale of probes to another, that a value's size counts for */
    LOGIT_SIZE = 32, /* the most that counts; masked logits are far larger than those that matter */
};

tj_hw_type tj_stated(const tj_lowering *l, const char *role)
{
    return tj_config_type(&l->config, &l->layer, role, TJ_ANYWHERE);
}

tj_hw_type tj_hls4ml_type(const tj_lowering *l, const char *role)
{
    tj_hw_type type = tj_stated(l, role);
    type = tj_is_stated(type) ? type : tj_model_type(&l->config, "default");
    return tj_is_stated(type) ? type : (tj_hw_type){TJ_PLAIN, tj_fixed_type(6, 10, false)};
}

tj_knob *tj_next_knob(tj_lowering *l, double cost)
{
    tj_knobs *knobs = l->knobs;
    const uintptr_t place[] = {(uintptr_t)l->node, (uintptr_t)l->serial++};
    tj_knob **slot = (tj_knob **)tj_table_slot(knobs->arena, &knobs->by_place, place, sizeof place);
    if (!*slot) {
        *slot = tj_copy(knobs->arena, &(tj_knob){.watch = -1, .seen = -1}, sizeof(tj_knob));
        TJ_PUSH(knobs->arena, knobs->all, *slot);
    }
    (*slot)->cost = cost;
    return *slot;
}

int tj_knob_fraction(const tj_lowering *l, tj_knob *knob, double size, int useful)
{
    /* Probes may miss a case that real data has, so they cannot make a value a matter of
     * indifference. */
    int fewest =
        (int)tj_max(l->knobs->input_sizes ? 0 : 1 - tj_magnitude(l->config.tolerance), FEWEST_BITS);
    int significant = (int)tj_max(l->knobs->effort - knob->dropped, fewest);
    int fraction = significant - tj_magnitude(size);
    knob->idle = (int)tj_max(fraction - useful, 0);
    knob->room = significant - fewest;
    return (int)tj_min(fraction, useful);
}

/* With samples, a type holds what was seen and one bit more, and saturates. */
static tj_elem within_samples(const tj_lowering *l, const tj_knob *knob, tj_elem type)
{
    if (!l->knobs->input_sizes || knob->seen <= 0 || l->is_exact)
        return type;
    tj_elem observed =
        tj_type_for(type.is_unsigned ? 0 : -2 * knob->seen, 2 * knob->seen, tj_fraction_bits(type));
    observed.overflow = TJ_SATURATE;
    return observed.width < type.width ? observed : type;
}

/* A value that explodes at large inputs must keep the bits that it needs at small ones. */
static double size_that_counts(const tj_knob *knob, double bound)
{
    double size = knob->seen >= 0 ? knob->seen : bound;
    size = knob->least_seen > 0 ? fmin(size, fmax(knob->least_seen * MOST_GROWTH, 1)) : size;
    return knob->is_logit ? fmin(size, LOGIT_SIZE) : size;
}

tj_elem tj_knob_type(const tj_lowering *l, tj_knob *knob, double low, double high, int useful)
{
    double bound = fmin(fmax(-low, high), 1);
    double size = size_that_counts(knob, bound);
    int fraction = l->is_exact ? (int)tj_min(useful, EXACT_BITS - tj_magnitude(bound))
                               : tj_knob_fraction(l, knob, size, useful);
    tj_elem grid = {TJ_FIXED, 1, (int16_t)(1 - fraction), .rounding = TJ_ROUND_HALF_UP};
    tj_elem type = tj_type_for(tj_on_grid(low, grid), tj_on_grid(high, grid), fraction);
    type = type.width ? within_samples(l, knob, type) : type;
    type.rounding = fraction < useful ? TJ_ROUND_HALF_UP : TJ_ROUND_DOWN;
    return type;
}

tj_signal tj_cast_for_knob(tj_lowering *l, tj_knob *knob, tj_signal x, tj_elem type,
                           const char *role)
{
    knob->watch = -1;
    if (!l->knobs->is_observing || x.value->blob || !type.width)
        return tj_cast_to(l, x, type, role, true);
    tj_value *result =
        TJ_APPLY(l->b, &tj_op_map[TJ_CAST], TJ_IN(x.value), TJ_WITH(TJ_TYPE("to", type)));
    knob->watch = l->watch_count;
    tj_watch(l, result);
    return tj_bounded(l, result, x.low, x.high, role, true);
}

tj_signal tj_ready(tj_lowering *l, tj_signal *x, const char *role)
{
    int serial = l->serial;
    if (x->is_raw && !l->b->status) {
        tj_knob *knob = tj_next_knob(l, (double)tj_count(x->value)->number * TYPICAL_READERS);
        knob->is_logit = !strcmp(role, "logit");
        tj_elem type = tj_knob_type(l, knob, x->low, x->high, tj_fraction_of(x));
        *x = tj_cast_for_knob(l, knob, *x, type, role);
    }
    l->serial = serial + 1; /* so later knobs are the same ones, whether or not this one is used */
    return *x;
}

tj_signal tj_settled(tj_lowering *l, tj_signal x)
{
    if (x.is_raw)
        return tj_ready(l, &x, "result");
    if (x.encoding == TJ_XNOR)
        return x;
    if (!l->knobs->input_sizes)
        return tj_cast_to(l, x, x.value->type.elem, "result", false);
    tj_knob *knob = tj_next_knob(l, 0);
    knob->room = 0;
    return tj_cast_for_knob(l, knob, x, within_samples(l, knob, x.value->type.elem), "result");
}
