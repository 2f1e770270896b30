/* The quantizers of QKeras on weights. With alpha "auto" or "auto_po2" they search for a scale for
 * each index of the last axis; each step here rounds to f32 where QKeras's does. */
#include <math.h>
#include <string.h>

#include "import/keras/quantized.h"

#define EPSILON 1e-7F
enum { STEPS = 5, MOST_STEPS = 100 };

typedef struct search search;

struct search {
    const float *x;
    int64_t count, group_count; /* element i is in group i % group_count */
    bool wants_power;
    float unit;      /* x is divided by it first */
    float low, high; /* of the integers */
    float (*round)(const search *s, float x, float scale);
    double *q, *scales; /* the results; x is about unit * q * scale */
};

static float round_half_away(const search *s, float x, float scale)
{
    return copysignf(fminf(floorf(fabsf(x) / scale + 0.5F), s->high), x);
}

static float round_half_even(const search *s, float x, float scale)
{
    return nearbyintf(fminf(fmaxf(x / scale, s->low), s->high));
}

static float round_to_sign(const search *s, float x, float scale)
{
    (void)scale;
    return x < 0 ? s->low : s->high;
}

static float as_power(const search *s, float scale)
{
    return s->wants_power ? exp2f(nearbyintf(logf(scale + EPSILON) / (float)M_LN2)) : scale;
}

static void scale_to_peak(const search *s, float levels, bool is_signed, float least)
{
    for (int64_t group = 0; group < s->group_count; group++) {
        float peak = -INFINITY;
        for (int64_t i = group; i < s->count; i += s->group_count)
            peak = fmaxf(peak, (is_signed ? fabsf(s->x[i]) : s->x[i]) / s->unit);
        s->scales[group] = as_power(s, fmaxf(peak * (is_signed ? 2.0F : 1.0F) / levels, least));
    }
}

static void round_all(const search *s)
{
    for (int64_t i = 0; i < s->count; i++)
        s->q[i] = s->x[i] == 0 && s->round != round_to_sign
                      ? 0
                      : s->round(s, s->x[i] / s->unit, (float)s->scales[i % s->group_count]);
}

/* Least squares. */
static void fit_scales(const search *s)
{
    double size = (double)s->count / (double)s->group_count;
    for (int64_t group = 0; group < s->group_count; group++) {
        double qx = 0, qq = 0;
        for (int64_t i = group; i < s->count; i += s->group_count) {
            qx += s->x[i] / s->unit * (float)s->q[i];
            qq += s->q[i] * s->q[i];
        }
        s->scales[group] = as_power(s, (float)(qx / size) / ((float)(qq / size) + EPSILON));
    }
}

/* The first scale of a vector is one for all of it, but the fitted ones are one for each element.
 */
static void refine(search *s, int steps, int64_t group_count)
{
    for (int step = 0; step < steps; step++) {
        round_all(s);
        s->group_count = group_count;
        fit_scales(s);
    }
}

static tj_keras_weights search_bits(tj_builder *b, const tj_qkeras_quantizer *q, search *s,
                                    int64_t channels, bool rounds_again)
{
    tj_elem type = tj_qkeras_type(q->o, true);
    if (type.width < 2)
        tj_reject(b, "an automatic alpha needs two bits or more");
    s->unit = ldexpf(1, type.integer - !type.is_unsigned);
    s->high = ldexpf(1, type.width - 1) - 1;
    s->round = round_half_away;
    scale_to_peak(s, 2 * s->high, true, 0);
    refine(s, s->wants_power ? STEPS : 0, channels);
    if (!s->wants_power || rounds_again)
        round_all(s);
    /* The search gives signs even to a type that was to have none. */
    type.is_unsigned = false;
    return (tj_keras_weights){.marker = &tj_op_to_fixed, .type = TJ_TYPE("type", type)};
}

static tj_keras_weights search_linear(tj_builder *b, const tj_qkeras_quantizer *q, search *s,
                                      bool is_symmetric)
{
    tj_elem type = tj_qkeras_type(q->o, true);
    if (type.width < 2)
        tj_reject(b, "an automatic alpha needs two bits or more");
    is_symmetric |= type.overflow == TJ_SATURATE_SYMMETRIC;
    s->high = ldexpf(1, type.width - !type.is_unsigned) - 1;
    s->low = type.is_unsigned ? 0 : -s->high - (float)!is_symmetric;
    s->round = round_half_even;
    scale_to_peak(s, s->high - s->low, !type.is_unsigned, EPSILON);
    refine(s, s->wants_power ? STEPS : 0, s->group_count);
    round_all(s);
    return (tj_keras_weights){.marker = &tj_op_to_fixed, .type = TJ_TYPE("type", type)};
}

static tj_keras_weights search_ternary(const tj_qkeras_quantizer *q, search *s, int64_t channels)
{
    int steps = tj_keras_int(q->o, "number_of_unrolls", STEPS);
    if (steps < 1 || steps > MOST_STEPS)
        tj_reject(q->o->b, "number_of_unrolls must be from 1 to %d", MOST_STEPS);
    s->round = round_half_even;
    scale_to_peak(s, 3, true, 0);
    refine(s, q->o->b->status ? 1 : steps, channels);
    return (tj_keras_weights){.marker = &tj_op_to_ternary};
}

static tj_keras_weights search_binary(const tj_qkeras_quantizer *q, search *s, int64_t channels)
{
    s->low = tj_keras_flag(q->o, "use_01", false) ? 0 : -1;
    s->round = round_to_sign;
    refine(s, 1, channels);
    if (s->low < 0)
        return (tj_keras_weights){.marker = &tj_op_to_binary};
    return (tj_keras_weights){.marker = &tj_op_to_fixed,
                              .type = TJ_TYPE("type", ((tj_elem){TJ_FIXED, 1, 1, true}))};
}

static tj_keras_weights run_search(tj_keras_layer *l, const tj_qkeras_quantizer *q, search *s,
                                   int64_t channels, bool alpha_is_implied)
{
    tj_builder *b = l->model->b;
    /* The versions that have this option round once more, with the last scale. */
    bool is_recent =
        json_object_get(q->o->config, "post_training_scale") || l->model->files.major == 3;
    tj_keras_allow(q->o, TJ_KERAS_NAMES("temperature", "use_real_sigmoid"));
    if (!strcmp(q->name, "quantized_bits"))
        return search_bits(b, q, s, channels, is_recent);
    if (!strcmp(q->name, "quantized_linear")) {
        s->group_count = channels;
        return search_linear(b, q, s, alpha_is_implied);
    }
    return strstr(q->name, "ternary") ? search_ternary(q, s, channels)
                                      : search_binary(q, s, channels);
}

static tj_keras_weights with_best_scale(tj_keras_layer *l, const tj_qkeras_quantizer *q,
                                        tj_value *values)
{
    tj_builder *b = l->model->b;
    int64_t count = tj_count(values)->number, channels = tj_dim(values, -1)->number;
    search s = {.x = values->blob->data,
                .count = count,
                .group_count = tj_rank(values) > 1 ? channels : 1,
                .wants_power = !tj_keras_choice(q->o, "alpha", TJ_KERAS_NAMES("auto_po2", "auto")),
                .unit = 1,
                .low = -1,
                .high = 1,
                .q = TJ_NEW(b->arena, double, count),
                .scales = TJ_NEW(b->arena, double, channels)};
    tj_keras_weights w = run_search(l, q, &s, channels, !tj_keras_option(q->o, "alpha"));
    int fraction = w.type.name ? w.type.elem.width - w.type.elem.integer : 0;
    for (int64_t i = 0; i < count; i++)
        s.q[i] = ldexp(s.q[i], -fraction);
    for (int64_t i = 0; i < s.group_count; i++)
        s.scales[i] = ldexp(s.scales[i], fraction) * s.unit;
    w.values = tj_constant_from(b, values->type.elem, *tj_shape(values), s.q);
    w.scale = tj_constant_from(b, values->type.elem, TJ_NUMBERS(b->exprs, s.group_count), s.scales);
    return w;
}

static tj_keras_weights with_given_scale(tj_builder *b, const tj_qkeras_quantizer *q,
                                         tj_value *values)
{
    tj_keras_weights w = {tj_qkeras_round(b, q, values)};
    double alpha = tj_keras_float(q->o, "alpha", 1);
    if (!w.values)
        return (tj_keras_weights){tj_reject(b, "the quantizer is not supported")};
    if (!strcmp(q->name, "quantized_bits") || !strcmp(q->name, "quantized_linear")) {
        tj_elem type = tj_qkeras_type(q->o, false);
        bool is_sign = type.width == 1 && !type.is_unsigned;
        w.marker = is_sign ? &tj_op_to_binary : &tj_op_to_fixed;
        w.type = is_sign ? (tj_attr){0} : TJ_TYPE("type", type);
    } else if (tj_has_suffix(q->name, "binary") && !tj_keras_flag(q->o, "use_01", false)) {
        w.marker = &tj_op_to_binary;
    } else if (tj_has_suffix(q->name, "ternary")) {
        w.marker = &tj_op_to_ternary;
    } else if (tj_has_suffix(q->name, "_po2")) {
        w = tj_keras_as_powers(w.values, tj_keras_int(q->o, "bits", 8));
    } else {
        w = tj_keras_exactly(w.values);
    }
    w.scale = alpha == 1 ? NULL : tj_like(b, values, alpha);
    return w;
}

/* QKeras gives some weights alpha "auto_po2" in place of None. */
static bool searches(const tj_qkeras_quantizer *q, const char *role)
{
    const json_t *alpha = tj_keras_option(q->o, "alpha");
    bool can_search = !strcmp(q->name, "quantized_bits") || !strcmp(q->name, "quantized_linear")
                      || tj_has_suffix(q->name, "binary") || tj_has_suffix(q->name, "ternary");
    bool searches_by_default = !strstr(" bias beta mean average ", role);
    return can_search && (alpha ? json_is_string(alpha) : searches_by_default);
}

tj_keras_weights tj_qkeras_weights(tj_keras_layer *l, const char *role, tj_value *values)
{
    tj_builder *b = l->model->b;
    const char *option = tj_format(b->arena, "%s_quantizer", role);
    const json_t *description = tj_keras_option(l->o, option);
    /* Ranges only ever constrained training. */
    tj_keras_option(l->o, tj_format(b->arena, "%s_range", role));
    if (!values || !description || b->status)
        return (tj_keras_weights){values};
    tj_qkeras_quantizer q = tj_qkeras_read(b, description);
    tj_keras_weights w =
        searches(&q, role) ? with_best_scale(l, &q, values) : with_given_scale(b, &q, values);
    tj_qkeras_finish(b, &q);
    b->status = tj_wrap(b->status, "%s", option);
    return w;
}
