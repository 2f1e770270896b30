/* Exact fixed-point arithmetic that knows the range of each result. */
#include <math.h>

#include "targets/fpga/lowering.h"

static tj_value *cast(tj_lowering *l, tj_value *x, tj_elem type)
{
    if (!type.width)
        return tj_reject(l->b, "its values need more than %d bits: give samples, or a type",
                         TJ_MAX_FIXED_WIDTH);
    if (tj_elem_equal(x->type.elem, type))
        return x;
    x = tj_note(x->node, "lossless") && !tj_note(x->node, "role") ? x->node->in[0] : x;
    bool was_verbatim = l->b->verbatim;
    l->b->verbatim |= tj_is_wide(type); /* a wide constant could not be stored */
    x = tj_cast(l->b, x, type);
    l->b->verbatim = was_verbatim;
    return x;
}

/* A cast that changes no value, so that the next one may start from its operand. */
static tj_value *retype(tj_lowering *l, tj_value *x, tj_elem type)
{
    const tj_node *last = l->b->graph->last;
    x = cast(l, x, type);
    if (tj_is(x, &tj_op_map[TJ_CAST]) && x->node == l->b->graph->last && x->node != last)
        tj_annotate(x->node, TJ_INT("lossless", 1));
    return x;
}

tj_signal tj_ranged(tj_lowering *l, tj_value *value, double low, double high, bool is_raw)
{
    tj_elem own = value->type.elem, tight = tj_type_for(low, high, tj_fraction_bits(own));
    /* hls4ml infers from declared widths, so there they stay. */
    if (!l->config.as_hls4ml && tight.width && tight.width < own.width)
        value = retype(l, value, tight);
    return (tj_signal){value, NULL, low, high, TJ_PLAIN, is_raw};
}

tj_signal tj_moved(tj_signal x, tj_value *value)
{
    x.value = value;
    return x;
}

tj_signal tj_exactly(tj_lowering *l, double number)
{
    tj_elem type = tj_type_for(number, number, tj_exact_fraction(&number, 1));
    return (tj_signal){tj_scalar(l->b, type, number), NULL, number, number, TJ_PLAIN};
}

void tj_unify(tj_lowering *l, tj_signal *signals, int count)
{
    double low = 0, high = 0;
    int fraction = INT16_MIN;
    bool are_alike = true;
    for (tj_signal *x = signals; x < signals + count; x++) {
        tj_elem type = x->value->type.elem;
        low = fmin(low, l->config.as_hls4ml ? tj_lowest(type) : x->low);
        high = fmax(high, l->config.as_hls4ml ? tj_highest(type) : x->high);
        fraction = (int)tj_max(fraction, tj_fraction_bits(type));
        are_alike &= tj_elem_equal(type, signals->value->type.elem);
    }
    tj_elem common = tj_type_for(low, high, fraction);
    for (const tj_signal *x = signals; x < signals + count; x++) {
        tj_elem own = x->value->type.elem;
        bool suits =
            tj_fraction_bits(own) == fraction && tj_lowest(own) <= low && tj_highest(own) >= high;
        common = suits && !x->value->blob ? own : common;
    }
    for (int i = 0; i < count && !are_alike; i++)
        signals[i].value = retype(l, signals[i].value, common);
}

static tj_signal product(tj_lowering *l, tj_signal x, tj_signal y)
{
    double corners[] = {x.low * y.low, x.low * y.high, x.high * y.low, x.high * y.high};
    double low = fmin(fmin(corners[0], corners[1]), fmin(corners[2], corners[3]));
    double high = fmax(fmax(corners[0], corners[1]), fmax(corners[2], corners[3]));
    bool is_raw =
        x.is_raw || y.is_raw || (x.value->type.elem.width > 2 && y.value->type.elem.width > 2);
    return tj_ranged(l, tj_mul(l->b, x.value, y.value), x.value == y.value ? fmax(low, 0) : low,
                     high, is_raw);
}

tj_signal tj_combine(tj_lowering *l, tj_fn fn, tj_signal x, tj_signal y)
{
    bool is_raw = x.is_raw || y.is_raw;
    if (fn == TJ_MUL)
        return product(l, x, y);
    if (fn == TJ_ADD)
        return tj_ranged(l, tj_add(l->b, x.value, y.value), x.low + y.low, x.high + y.high, is_raw);
    if (fn == TJ_SUB)
        return tj_ranged(l, tj_sub(l->b, x.value, y.value), x.low - y.high, x.high - y.low, is_raw);
    double (*pick)(double, double) = fn == TJ_MIN ? fmin : fmax;
    tj_signal both[] = {x, y};
    tj_unify(l, both, 2);
    return tj_ranged(l, tj_map2(l->b, fn, both[0].value, both[1].value), pick(x.low, y.low),
                     pick(x.high, y.high), is_raw);
}

tj_signal tj_shifted(tj_lowering *l, tj_signal x, int exponent)
{
    return exponent ? product(l, x, tj_exactly(l, ldexp(1, exponent))) : x;
}

tj_signal tj_clamped(tj_lowering *l, tj_signal x, double low, double high)
{
    x = x.low < low ? tj_combine(l, TJ_MAX, x, tj_exactly(l, low)) : x;
    return x.high > high ? tj_combine(l, TJ_MIN, x, tj_exactly(l, high)) : x;
}

tj_value *tj_test(tj_lowering *l, tj_fn fn, tj_signal x, tj_signal y)
{
    tj_signal both[] = {x, y};
    tj_unify(l, both, 2);
    return tj_map2(l->b, fn, both[0].value, both[1].value);
}

tj_signal tj_choose(tj_lowering *l, tj_value *condition, tj_signal x, tj_signal y)
{
    tj_signal both[] = {x, y};
    tj_unify(l, both, 2);
    return tj_ranged(l, tj_select(l->b, condition, both[0].value, both[1].value),
                     fmin(x.low, y.low), fmax(x.high, y.high), x.is_raw || y.is_raw);
}

tj_signal tj_rounded(tj_lowering *l, tj_signal x, int fraction, tj_rounding rounding)
{
    if (fraction >= tj_fraction_of(&x))
        return x;
    tj_elem grid = {TJ_FIXED, 1, (int16_t)(1 - fraction), .rounding = (uint8_t)rounding};
    double low = tj_on_grid(x.low, grid), high = tj_on_grid(x.high, grid);
    tj_elem type = tj_type_for(low, high, fraction);
    type.rounding = (uint8_t)rounding;
    return (tj_signal){cast(l, x.value, type), NULL, low, high, TJ_PLAIN};
}

void tj_watch(tj_lowering *l, tj_value *result)
{
    if (!l->b->status && !result->blob && !tj_note(result->node, "watch"))
        tj_annotate(result->node, TJ_INT("watch", l->watch_count++));
}

tj_signal tj_bounded(tj_lowering *l, tj_value *result, double low, double high, const char *role,
                     bool is_fault)
{
    tj_elem type = result->type.elem;
    double lowest = tj_lowest(type), highest = tj_highest(type);
    if (l->b->status)
        return (tj_signal){result};
    if (role && !result->blob)
        tj_annotate(result->node, TJ_TEXT("role", role));
    low = tj_on_grid(low, type);
    high = tj_on_grid(high, type);
    if (low >= lowest && high <= highest)
        return (tj_signal){result, NULL, low, high, TJ_PLAIN};
    if (is_fault)
        tj_watch(l, result);
    if (type.overflow != TJ_SATURATE && type.overflow != TJ_SATURATE_SYMMETRIC)
        return (tj_signal){result, NULL, lowest, highest, TJ_PLAIN};
    return (tj_signal){result, NULL, fmin(fmax(low, lowest), highest),
                       fmax(fmin(high, highest), lowest), TJ_PLAIN};
}

tj_signal tj_cast_to(tj_lowering *l, tj_signal x, tj_elem type, const char *role, bool is_fault)
{
    tj_value *result = cast(l, x.value, type);
    bool is_named = result == x.value && tj_note(result->node, "role");
    return tj_bounded(l, result, x.low, x.high, is_named ? NULL : role, is_fault);
}
