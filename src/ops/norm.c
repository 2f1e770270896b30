/* Normalization. Statistics of 16-bit floats are taken in f32. */
#include "ops/families.h"

#define AXIS_AND_EPS                                    \
    {.name = "axis", .kind = TJ_ATTR_AXIS, .i = -1},    \
    {                                                   \
        .name = "eps", .kind = TJ_ATTR_FLOAT, .f = 1e-5 \
    }

static tj_value *batchnorm_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[TJ_BN_X], *var = node->in[TJ_BN_VAR];
    int axis = tj_attr_axis(node, "axis");
    tj_value *sigma =
        tj_map(b, TJ_SQRT, tj_add(b, var, tj_like(b, var, tj_attr_float(node, "eps"))));
    tj_value *scale = tj_along(b, tj_div(b, node->in[TJ_BN_GAMMA], sigma), x, axis);
    tj_value *centred = tj_sub(b, x, tj_along(b, node->in[TJ_BN_MEAN], x, axis));
    tj_value *scaled = tj_mul(b, centred, scale);
    return tj_add(b, scaled, tj_along(b, node->in[TJ_BN_BETA], x, axis));
}

const tj_op tj_op_batchnorm = {
    .name = "batchnorm",
    .summary =
        "(x - mean) * gamma / sqrt(var + eps) + beta, with one of each per index of an axis.",
    .input_count = 5,
    TJ_SCHEMA(AXIS_AND_EPS),
    .traits = TJ_ANY_AXIS_ORDER | TJ_VECTOR_PARAMETERS,
    .body = batchnorm_body,
};

/* x / sqrt(mean(x * x) + eps). The reciprocal is taken once for all that share a mean. */
static tj_value *to_unit_power(tj_builder *b, const tj_node *node, tj_value *x, unsigned axes)
{
    tj_value *power = tj_mean(b, tj_mul(b, x, x), axes);
    tj_value *root =
        tj_map(b, TJ_SQRT, tj_with_number(b, TJ_ADD, power, tj_attr_float(node, "eps")));
    return tj_mul(b, x, tj_div(b, tj_like(b, x, 1), root));
}

/* The variance is taken about the mean: E[x * x] - E[x]^2 cancels when the mean is large. */
static tj_value *standardize(tj_builder *b, const tj_node *node, tj_value *x, unsigned axes)
{
    x = tj_widen(b, x);
    return to_unit_power(b, node, tj_sub(b, x, tj_mean(b, x, axes)), axes);
}

/* Applies the optional scale and bias: vectors along `axis`, or for -1 whatever broadcasts. */
static tj_value *scale_and_shift(tj_builder *b, const tj_node *node, tj_value *y, int axis)
{
    for (int i = 1; i < node->input_count; i++) {
        tj_value *parameter = tj_widen(b, node->in[i]);
        parameter = axis < 0 ? parameter : tj_along(b, parameter, y, axis);
        y = tj_map2(b, i == 1 ? TJ_MUL : TJ_ADD, y, parameter);
    }
    return tj_cast(b, y, node->in[0]->type.elem);
}

static tj_value *layernorm_body(tj_builder *b, const tj_node *node)
{
    unsigned axes = tj_axes_from(node->in[0], tj_attr_axis(node, "axis"));
    return scale_and_shift(b, node, standardize(b, node, node->in[0], axes), -1);
}

const tj_op tj_op_layernorm = {
    .name = "layernorm",
    .summary = "Mean 0 and variance 1 over the axes from `axis` on; then any scale and bias.",
    .input_count = 1,
    .optional_inputs = 2,
    TJ_SCHEMA(AXIS_AND_EPS),
    .body = layernorm_body,
};

static tj_value *rmsnorm_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = tj_widen(b, node->in[0]);
    unsigned axes = tj_axes_from(x, tj_attr_axis(node, "axis"));
    return scale_and_shift(b, node, to_unit_power(b, node, x, axes), -1);
}

const tj_op tj_op_rmsnorm = {
    .name = "rmsnorm",
    .summary = "Mean square 1 over the axes from `axis` on; then any scale.",
    .input_count = 1,
    .optional_inputs = 1,
    TJ_SCHEMA(AXIS_AND_EPS),
    .body = rmsnorm_body,
};

static tj_value *instancenorm_body(tj_builder *b, const tj_node *node)
{
    tj_value *y = standardize(b, node, node->in[0], tj_attr_axes(node, "over"));
    return scale_and_shift(b, node, y, tj_attr_axis(node, "axis"));
}

const tj_op tj_op_instancenorm = {
    .name = "instancenorm",
    .summary = "Mean 0 and variance 1 `over` some axes; then any scale and bias along `axis`.",
    .input_count = 1,
    .optional_inputs = 2,
    TJ_SCHEMA(AXIS_AND_EPS, {.name = "over", .kind = TJ_ATTR_AXES, .required = true}),
    .traits = TJ_ANY_AXIS_ORDER | TJ_VECTOR_PARAMETERS,
    .body = instancenorm_body,
};

static tj_value *groupnorm_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0];
    int axis = tj_attr_axis(node, "axis");
    tj_expr groups = tj_number(b->exprs, tj_attr_int(node, "groups"));
    tj_require(b, tj_offset(groups, -1), "the number of groups must be positive");
    tj_value *grouped = tj_split_axis(b, x, axis, groups, tj_over(tj_dim(x, axis), groups));
    /* The split moves later axes up by one, and puts a group's channels at axis + 1. */
    unsigned over = tj_attr_axes(node, "over"), later = over >> axis << axis;
    tj_value *y = standardize(b, node, grouped, (over - later) | later << 1 | 2U << axis);
    return scale_and_shift(b, node, tj_reshape(b, y, *tj_shape(x)), axis);
}

const tj_op tj_op_groupnorm = {
    .name = "groupnorm",
    .summary = "An instance norm whose statistics also cover groups of neighbouring channels.",
    .input_count = 1,
    .optional_inputs = 2,
    TJ_SCHEMA(AXIS_AND_EPS, {.name = "over", .kind = TJ_ATTR_AXES, .required = true},
              {.name = "groups", .kind = TJ_ATTR_INT, .required = true}),
    .traits = TJ_ANY_AXIS_ORDER | TJ_VECTOR_PARAMETERS,
    .body = groupnorm_body,
};

static tj_value *response_norm_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = tj_widen(b, node->in[0]);
    int axis = tj_attr_axis(node, "axis");
    int64_t size = tj_attr_int(node, "size");
    if (b->status || size < 1)
        return tj_reject(b, "the size of the window must be positive");
    tj_dims shape = *tj_shape(x), index = tj_own_index(b, tj_rank(x));
    index.at[axis] = tj_offset(tj_plus(index.at[axis], tj_at(b, shape.count)), (1 - size) / 2);
    tj_dims_push(&shape, tj_number(b->exprs, size));
    tj_value *windows = tj_read_padded(b, x, shape, index, 0);
    unsigned window = 1U << tj_rank(x);
    tj_value *power = tj_squeeze(b, tj_mean(b, tj_mul(b, windows, windows), window), window);
    tj_value *base = tj_with_number(b, TJ_MUL, power, tj_attr_float(node, "alpha"));
    base = tj_with_number(b, TJ_ADD, base, tj_attr_float(node, "bias"));
    tj_value *exponent =
        tj_with_number(b, TJ_MUL, tj_map(b, TJ_LOG, base), -tj_attr_float(node, "beta"));
    return tj_cast(b, tj_mul(b, x, tj_map(b, TJ_EXP, exponent)), node->in[0]->type.elem);
}

const tj_op tj_op_response_norm = {
    .name = "response_norm",
    .summary = "x / (bias + alpha * the mean square of `size` neighbours along an axis)^beta.",
    .input_count = 1,
    TJ_SCHEMA({.name = "axis", .kind = TJ_ATTR_AXIS, .i = -1},
              {.name = "size", .kind = TJ_ATTR_INT, .required = true},
              {.name = "alpha", .kind = TJ_ATTR_FLOAT, .f = 1e-4},
              {.name = "beta", .kind = TJ_ATTR_FLOAT, .f = 0.75},
              {.name = "bias", .kind = TJ_ATTR_FLOAT, .f = 1}),
    .traits = TJ_ANY_AXIS_ORDER,
    .body = response_norm_body,
};

const tj_op *const tj_norm_ops[] = {&tj_op_batchnorm,
                                    &tj_op_layernorm,
                                    &tj_op_rmsnorm,
                                    &tj_op_instancenorm,
                                    &tj_op_groupnorm,
                                    &tj_op_response_norm,
                                    NULL};
