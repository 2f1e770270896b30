/* Normalization, by stored statistics and by those of each sample. */
#include <math.h>

#include "import/keras/quantized.h"

#define EPSILON 1e-7F

tj_value *tj_keras_filled(tj_builder *b, tj_elem elem, const tj_dims *shape, double number)
{
    if (!tj_dims_static(shape))
        return tj_reject(b, "the sizes that it normalizes must be known");
    int64_t count = tj_product(b->exprs, shape)->number;
    double *numbers = TJ_NEW(b->arena, double, b->status ? 0 : count);
    for (int64_t i = 0; i < count && !b->status; i++)
        numbers[i] = number;
    return tj_constant_from(b, elem, *shape, numbers);
}

static tj_value *optional_weight(tj_keras_layer *l, const char *flag, const char *name,
                                 const tj_dims *shape)
{
    return tj_keras_flag(l->o, flag, true) ? tj_keras_weight(l, name, shape) : NULL;
}

tj_keras_statistics tj_keras_read_statistics(tj_keras_layer *l, const tj_dims *shape, bool has_beta)
{
    tj_keras_allow(l->o, TJ_KERAS_NAMES("momentum", "synchronized", "renorm", "renorm_clipping",
                                        "renorm_momentum", "fused", "center", "mask"));
    tj_keras_statistics s = {.epsilon = (float)tj_keras_float(l->o, "epsilon", 1e-3)};
    s.gamma = optional_weight(l, "scale", "gamma", shape);
    s.beta = has_beta ? optional_weight(l, "center", "beta", shape) : NULL;
    /* HGQ2's two counts of operations come before these, unless the class is a batch norm. */
    for (int i = 0; i < 2 && !has_beta && tj_keras_flag(l->o, "enable_ebops", false); i++)
        tj_keras_weight(l, i ? "ebops" : "beta", NULL);
    s.mean = tj_keras_weight(l, "moving_mean", shape);
    s.variance = tj_keras_weight(l, "moving_variance", shape);
    return s;
}

tj_value *tj_keras_norm_scale(tj_builder *b, const tj_keras_statistics *s)
{
    tj_value *sigma = tj_map(b, TJ_SQRT, tj_with_number(b, TJ_ADD, s->variance, s->epsilon));
    return tj_div(b, s->gamma ? s->gamma : tj_like(b, sigma, 1), sigma);
}

void tj_keras_fold_batchnorm(tj_keras_layer *l, tj_dims channels, tj_value **kernel,
                             tj_value **bias)
{
    tj_builder *b = l->model->b;
    tj_keras_allow(l->o, TJ_KERAS_NAMES("ema_freeze_delay", "folding_mode", "axis"));
    l->store = tj_keras_part_store(l->store, "batchnorm", NULL);
    tj_keras_statistics s =
        tj_keras_read_statistics(l, &TJ_DIMS(tj_product(b->exprs, &channels)), true);
    /* QKeras multiplies by the reciprocal, which rounds differently. */
    tj_value *scale = tj_keras_norm_scale(
        b, &(tj_keras_statistics){.variance = s.variance, .epsilon = s.epsilon});
    scale = s.gamma ? tj_mul(b, scale, s.gamma) : scale;
    *kernel = tj_mul(b, *kernel, tj_reshape(b, scale, channels));
    *bias = tj_mul(b, scale, *bias ? tj_sub(b, *bias, s.mean) : tj_map(b, TJ_NEG, s.mean));
    *bias = s.beta ? tj_add(b, *bias, s.beta) : *bias;
}

/* HGQ2 quantizes the factor and the offset, and adds 1 where there is no beta. */
static tj_value *quantized_affine(tj_builder *b, tj_keras_layer *l, const tj_keras_statistics *s,
                                  int axis)
{
    tj_value *scale = tj_keras_norm_scale(b, s), *beta = s->beta ? s->beta : tj_like(b, scale, 1);
    tj_value *offset = tj_sub(b, beta, tj_mul(b, s->mean, scale)), *y = l->x;
    for (int i = 0; i < 2; i++) {
        tj_keras_weights w = tj_keras_quantize(l, i ? "bias" : "kernel", i ? offset : scale);
        w.values = tj_along(b, w.values, y, axis);
        y = tj_map2(b, i ? TJ_ADD : TJ_MUL, y, tj_keras_marked(b, w));
    }
    return y;
}

static tj_value *quantized_or(tj_keras_layer *l, const char *role, tj_value *values,
                              const tj_dims *shape, double fallback)
{
    tj_builder *b = l->model->b;
    values = tj_keras_unscaled(b, tj_keras_quantize(l, role, values)).values;
    return values ? values : tj_keras_filled(b, l->elem, shape, fallback);
}

static tj_value *import_batchnorm(tj_builder *b, tj_keras_layer *l)
{
    unsigned axes = tj_keras_axes_or_last(l, "axis");
    if (!axes || axes & (axes - 1))
        return tj_reject(b, "\"axis\" must name one axis");
    int axis = __builtin_ctz(axes);
    tj_dims shape = TJ_DIMS(tj_dim(l->x, axis));
    tj_keras_statistics s = tj_keras_read_statistics(l, &shape, true);
    if (l->package == TJ_KERAS_IN_HGQ2)
        return quantized_affine(b, l, &s, axis);
    if (!l->package && !tj_keras_flag(l->o, "renorm", false))
        tj_keras_refuse_untaken(l->store);
    tj_value *in[TJ_BN_VAR + 1] = {l->x};
    in[TJ_BN_GAMMA] = quantized_or(l, "gamma", s.gamma, &shape, 1);
    in[TJ_BN_BETA] = quantized_or(l, "beta", s.beta, &shape, 0);
    in[TJ_BN_MEAN] = quantized_or(l, "mean", s.mean, &shape, 0);
    in[TJ_BN_VAR] = quantized_or(l, "variance", s.variance, &shape, 1);
    return TJ_APPLY(b, &tj_op_batchnorm, in, TJ_COUNT(in),
                    TJ_WITH(TJ_INT("axis", axis), TJ_FLOAT("eps", s.epsilon)));
}

/* The normalized axes move to the end, where the operators want them. */
static tj_value *import_layernorm(tj_builder *b, tj_keras_layer *l)
{
    unsigned axes = tj_keras_axes_or_last(l, "axis");
    int first = tj_rank(l->x) - __builtin_popcount(axes);
    tj_dims order = tj_keras_order_ending_in(b, l->x, axes);
    tj_value *in[3] = {tj_transpose(b, l->x, order)};
    tj_dims shape = tj_dims_range(tj_shape(in[0]), first, order.count);
    bool is_rms = l->rule->op == &tj_op_rmsnorm;
    tj_keras_forbid(l->o, TJ_KERAS_NAMES("rms_scaling"));
    in[1] = optional_weight(l, "scale", is_rms ? "scale" : "gamma", &shape);
    in[2] = is_rms ? NULL : optional_weight(l, "center", "beta", &shape);
    in[1] = in[2] && !in[1] ? tj_keras_filled(b, l->elem, &shape, 1) : in[1];
    double epsilon = (float)tj_keras_float(l->o, "epsilon", 1e-3);
    tj_value *y = TJ_APPLY(b, l->rule->op, in, 1 + !!in[1] + !!in[2],
                           TJ_WITH(TJ_INT("axis", first), TJ_FLOAT("eps", epsilon)));
    return tj_transpose(b, y, tj_inverse_order(&order));
}

static tj_value *import_groupnorm(tj_builder *b, tj_keras_layer *l)
{
    int axis = tj_keras_axis(b, tj_keras_int(l->o, "axis", -1), tj_rank(l->x));
    int groups = tj_keras_int(l->o, "groups", 32);
    tj_dims shape = TJ_DIMS(tj_dim(l->x, axis));
    if (tj_keras_mask(l, "mask", l->in.at[0]))
        return tj_reject(b, "a mask is not supported");
    tj_value *in[3] = {l->x, optional_weight(l, "scale", "gamma", &shape)};
    in[1] = in[1] ? in[1] : tj_keras_filled(b, l->elem, &shape, 1);
    in[2] = optional_weight(l, "center", "beta", &shape);
    return TJ_APPLY(
        b, &tj_op_groupnorm, in, in[2] ? 3 : 2,
        TJ_WITH(TJ_INT("axis", axis), TJ_INT("groups", groups < 0 ? shape.at[0]->number : groups),
                TJ_FLOAT("eps", (float)tj_keras_float(l->o, "epsilon", 1e-3)),
                TJ_LIST("over", tj_axes_list(b, tj_axes_from(l->x, 1) & ~(1U << axis)))));
}

tj_value *tj_keras_unit_length(tj_keras_layer *l, tj_value *x, unsigned axes)
{
    tj_builder *b = l->model->b;
    double least_square = l->model->files.major == 2 ? 1e-12 : EPSILON * EPSILON;
    tj_value *square = tj_reduce(b, TJ_ADD, tj_mul(b, x, x), axes);
    return tj_div(b, x, tj_map(b, TJ_SQRT, tj_clamp(b, square, least_square, INFINITY)));
}

static tj_value *import_unit_norm(tj_builder *b, tj_keras_layer *l)
{
    (void)b;
    return tj_keras_unit_length(l, l->x, tj_keras_axes_or_last(l, "axis"));
}

static tj_value *statistic(tj_builder *b, tj_keras_layer *l, const char *name, const tj_dims *shape)
{
    const json_t *given = tj_keras_option(l->o, name);
    tj_value *value = given ? tj_keras_constant(b, given, l->elem) : tj_keras_weight(l, name, NULL);
    return tj_equals(tj_count(value), 1) ? value : tj_reshape(b, value, *shape);
}

static tj_value *import_normalization(tj_builder *b, tj_keras_layer *l)
{
    unsigned axes = tj_keras_axes(l->o, "axis", tj_rank(l->x), 0);
    tj_dims shape = {0};
    for (int axis = 0; axis < tj_rank(l->x); axis++)
        if (axes >> axis & 1 || shape.count)
            tj_dims_push(&shape, axes >> axis & 1 ? tj_dim(l->x, axis) : tj_number(b->exprs, 1));
    tj_value *mean = statistic(b, l, "mean", &shape);
    tj_value *sigma =
        tj_clamp(b, tj_map(b, TJ_SQRT, statistic(b, l, "variance", &shape)), EPSILON, INFINITY);
    if (tj_keras_flag(l->o, "invert", false))
        return tj_add(b, tj_mul(b, l->x, sigma), mean);
    tj_value *reciprocal = tj_div(b, tj_like(b, sigma, 1), sigma);
    return tj_mul(b, tj_sub(b, l->x, mean), reciprocal);
}

static tj_value *import_rescaling(tj_builder *b, tj_keras_layer *l)
{
    const json_t *offset = tj_keras_option(l->o, "offset");
    tj_value *y = tj_mul(b, l->x, tj_keras_constant(b, tj_keras_option(l->o, "scale"), l->elem));
    bool is_zero = !offset || (json_is_number(offset) && json_number_value(offset) == 0);
    return is_zero ? y : tj_add(b, y, tj_keras_constant(b, offset, l->elem));
}

const tj_keras_rule tj_keras_norm_rules[] = {
    {"BatchNormalization", import_batchnorm,
     TJ_KERAS_KEEPS_MASK | TJ_KERAS_SPARE_WEIGHTS | TJ_KERAS_IN_QKERAS | TJ_KERAS_IN_HGQ2},
    {"GroupNormalization", import_groupnorm},
    {"LayerNormalization", import_layernorm, TJ_KERAS_KEEPS_MASK, .op = &tj_op_layernorm},
    {"Normalization", import_normalization, TJ_KERAS_3_KEEPS_MASK | TJ_KERAS_SPARE_WEIGHTS},
    {"RMSNormalization", import_layernorm, .op = &tj_op_rmsnorm},
    {"Rescaling", import_rescaling, TJ_KERAS_3_KEEPS_MASK},
    {"UnitNormalization", import_unit_norm, TJ_KERAS_KEEPS_MASK},
    {0},
};
