/* Normalization. */
#include "ops/families.h"

/* A vector of channels, shaped to broadcast along one axis of x. */
static tj_value *along(tj_builder *b, tj_value *channels, const tj_value *x, int axis)
{
    tj_dims shape = tj_repeated(b, 1, tj_rank(x) - axis);
    shape.at[0] = tj_dim(x, axis);
    return tj_reshape(b, channels, shape);
}

static tj_value *batchnorm_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[TJ_BN_X], *var = node->in[TJ_BN_VAR];
    int axis = tj_attr_axis(node, "axis");
    tj_value *sigma =
        tj_map(b, TJ_SQRT, tj_add(b, var, tj_like(b, var, tj_attr_float(node, "eps"))));
    tj_value *scale = along(b, tj_div(b, node->in[TJ_BN_GAMMA], sigma), x, axis);
    tj_value *centred = tj_sub(b, x, along(b, node->in[TJ_BN_MEAN], x, axis));
    tj_value *scaled = tj_mul(b, centred, scale);
    return tj_add(b, scaled, along(b, node->in[TJ_BN_BETA], x, axis));
}

const tj_op tj_op_batchnorm = {
    .name = "batchnorm",
    .summary =
        "(x - mean) * gamma / sqrt(var + eps) + beta, with one of each per index of an axis.",
    .input_count = 5,
    TJ_SCHEMA({.name = "axis", .kind = TJ_ATTR_AXIS, .i = -1},
              {.name = "eps", .kind = TJ_ATTR_FLOAT, .f = 1e-5}),
    .traits = TJ_ANY_AXIS_ORDER | TJ_VECTOR_PARAMETERS,
    .body = batchnorm_body,
};

const tj_op *const tj_norm_ops[] = {&tj_op_batchnorm, NULL};
