/* Softmax, whose tables are indexed by the top bits of a type. */
#include <math.h>
#include <string.h>

#include "targets/fpga/hls4ml/arithmetic.h"

enum { USUAL_TABLE_SIZE = 1024, LEGACY_REACH = 8, LEGACY_LARGEST_SUM = 64 };

static float exponential(float x)
{
    return expf(x);
}

static float decay(float x)
{
    return expf(-x);
}

static float inverse(float x)
{
    return 1 / x;
}

static float inverse_or_zero(float x)
{
    return x > 0 ? (float)(1.0 / x) : 0;
}

static tj_elem table_type(const tj_lowering *l, const char *role)
{
    tj_hw_type type = tj_stated(l, role);
    tj_elem usual = tj_fixed_type(8, 10, false);
    usual.rounding = TJ_ROUND_HALF_UP;
    usual.overflow = TJ_SATURATE;
    return tj_is_stated(type) ? type.elem : usual;
}

static tj_signal by_top_bits(tj_lowering *l, tj_signal x, float (*function)(float), int64_t size,
                             const char *role)
{
    tj_elem type = x.value->type.elem;
    int bits = (int)tj_min(tj_ceil_log2(size), type.width), fraction = bits - type.integer;
    double lowest = type.is_unsigned ? 0 : -ldexp(1, type.integer - 1);
    tj_signal table = tj_hls4ml_table(l, function, lowest, ldexp(1, -fraction), INT64_C(1) << bits,
                                      table_type(l, role), role);
    return tj_hls4ml_look_up(l, table, tj_rounded(l, x, fraction, TJ_ROUND_DOWN),
                             ldexp(1, fraction), (int64_t)-ldexp(lowest, fraction));
}

static tj_signal legacy(tj_lowering *l, tj_signal x, int axis, int64_t size)
{
    tj_hw_type type = tj_stated(l, "table");
    type = tj_is_stated(type) ? type : (tj_hw_type){TJ_PLAIN, tj_fixed_type(8, 10, false)};
    size = l->config.is_stream ? USUAL_TABLE_SIZE : size;
    tj_signal own = tj_moved(x, tj_unsqueeze(l->b, x.value, axis + 1));
    tj_signal leads = tj_combine(l, TJ_SUB, tj_moved(x, tj_unsqueeze(l->b, x.value, axis)), own);
    double step = 2.0 * LEGACY_REACH / (double)size;
    tj_signal table =
        tj_hls4ml_table(l, exponential, -LEGACY_REACH, step, size, type.elem, "exp_table");
    tj_signal sum = tj_total(l, tj_hls4ml_look_up(l, table, leads, 1 / step, size / 2), 2U << axis,
                             type, false);
    step = (double)LEGACY_LARGEST_SUM / (double)size;
    table = tj_hls4ml_table(l, inverse_or_zero, 0, step, size, type.elem, "inv_table");
    sum = tj_moved(sum, tj_squeeze(l->b, sum.value, 2U << axis));
    return tj_hls4ml_look_up(l, table, sum, 1 / step, 0);
}

tj_signal tj_hls4ml_softmax(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    int axis = tj_attr_axis(node, "axis");
    tj_signal x = *in[0], terms;
    tj_elem own = x.value->type.elem;
    int64_t size = tj_config_number(&l->config, &l->layer, "TableSize", USUAL_TABLE_SIZE);
    size =
        tj_min(size, INT64_C(1) << tj_min(tj_min(own.width, table_type(l, "inv_table").width), 30));
    const char *form = tj_config_choice(&l->config, &l->layer, "Implementation");
    if (!strcmp(form, "legacy"))
        return legacy(l, x, axis, size);
    if (!strcmp(form, "latency")) {
        terms = by_top_bits(l, x, exponential, size, "exp_table");
    } else {
        tj_signal peak = tj_moved(x, tj_reduce(l->b, TJ_MAX, x.value, 1U << axis));
        tj_signal lead = tj_ranged(l, tj_sub(l->b, peak.value, x.value), 0, x.high - x.low, false);
        tj_hw_type stated = tj_stated(l, "inp_norm");
        tj_elem type = tj_fixed_type(own.integer - (!own.is_unsigned && own.width > 1),
                                     tj_fraction_bits(own), true);
        lead = tj_cast_to(l, lead, tj_is_stated(stated) ? stated.elem : type, "inp_norm", true);
        terms = by_top_bits(l, lead, decay, size, "exp_table");
    }
    tj_hw_type accum = tj_hls4ml_type(l, "accum");
    terms = tj_cast_to(l, terms, accum.elem, "accum", true);
    tj_signal sum = tj_cast_to(l, tj_total(l, terms, 1U << axis, accum, true),
                               table_type(l, "inv_inp"), "inv_inp", true);
    return tj_combine(l, TJ_MUL, terms, by_top_bits(l, sum, inverse, size, "inv_table"));
}
