/* Activations. The bodies keep to functions that targets have in vector form, pass NaN on, and
 * stay right where an exponential overflows. */
#include <math.h>

#include "ops/families.h"

#define ACTIVATION(spelling, text)                                                    \
    .name = #spelling, .summary = (text), .input_count = 1, .traits = TJ_ELEMENTWISE, \
    .body = spelling##_body
#define PARAMETER(spelling, fallback)                              \
    {                                                              \
        .name = (spelling), .kind = TJ_ATTR_FLOAT, .f = (fallback) \
    }

static tj_value *parameter(tj_builder *b, const tj_node *node, const char *name)
{
    return tj_like(b, node->in[0], tj_attr_float(node, name));
}

/* `negative` where x < 0, else x. */
static tj_value *below_zero(tj_builder *b, tj_value *x, tj_value *negative)
{
    return tj_select(b, tj_with_number(b, TJ_LESS, x, 0), negative, x);
}

static tj_value *relu_body(tj_builder *b, const tj_node *node)
{
    return tj_with_number(b, TJ_MAX, node->in[0], 0);
}

const tj_op tj_op_relu = {ACTIVATION(relu, "max(x, 0).")};

static tj_value *leaky_relu_body(tj_builder *b, const tj_node *node)
{
    return below_zero(b, node->in[0], tj_mul(b, node->in[0], parameter(b, node, "alpha")));
}

const tj_op tj_op_leaky_relu = {ACTIVATION(leaky_relu, "alpha * x below zero, else x."),
                                TJ_SCHEMA(PARAMETER("alpha", 0.01F))};

static tj_value *prelu_body(tj_builder *b, const tj_node *node)
{
    return below_zero(b, node->in[0], tj_mul(b, node->in[0], node->in[1]));
}

const tj_op tj_op_prelu = {
    .name = "prelu",
    .summary = "slope * x below zero, else x; the slope is a tensor.",
    .input_count = 2,
    .traits = TJ_ELEMENTWISE,
    .body = prelu_body,
};

static tj_value *thresholded_relu_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0], *passes = tj_map2(b, TJ_LESS, parameter(b, node, "alpha"), x);
    return tj_select(b, passes, x, tj_like(b, x, 0));
}

const tj_op tj_op_thresholded_relu = {ACTIVATION(thresholded_relu, "x above alpha, else 0."),
                                      TJ_SCHEMA(PARAMETER("alpha", 1))};

static tj_value *clamp_body(tj_builder *b, const tj_node *node)
{
    double low = tj_attr_float(node, "low"), high = tj_attr_float(node, "high");
    tj_value *x = low == -INFINITY ? node->in[0] : tj_with_number(b, TJ_MAX, node->in[0], low);
    return high == INFINITY ? x : tj_with_number(b, TJ_MIN, x, high);
}

const tj_op tj_op_clamp = {ACTIVATION(clamp, "min(max(x, low), high)."),
                           TJ_SCHEMA(PARAMETER("low", -INFINITY), PARAMETER("high", INFINITY))};

tj_value *tj_clamp(tj_builder *b, tj_value *x, double low, double high)
{
    return TJ_APPLY(b, &tj_op_clamp, TJ_IN(x),
                    TJ_WITH(TJ_FLOAT("low", low), TJ_FLOAT("high", high)));
}

static tj_value *sigmoid_body(tj_builder *b, const tj_node *node)
{
    tj_value *one = tj_like(b, node->in[0], 1);
    return tj_div(b, one, tj_add(b, tj_map(b, TJ_EXP, tj_map(b, TJ_NEG, node->in[0])), one));
}

const tj_op tj_op_sigmoid = {ACTIVATION(sigmoid, "1 / (1 + exp(-x)).")};

static tj_value *silu_body(tj_builder *b, const tj_node *node)
{
    return tj_mul(b, node->in[0], TJ_APPLY(b, &tj_op_sigmoid, TJ_IN(node->in[0])));
}

const tj_op tj_op_silu = {ACTIVATION(silu, "x * sigmoid(x).")};

static tj_value *gelu_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0], *odd;
    if (tj_attr_int(node, "tanh")) {
        tj_value *cubic = tj_with_number(b, TJ_MUL, tj_mul(b, tj_mul(b, x, x), x), 0.044715);
        odd = tj_map(b, TJ_TANH, tj_with_number(b, TJ_MUL, tj_add(b, x, cubic), sqrt(M_2_PI)));
    } else {
        odd = tj_map(b, TJ_ERF, tj_with_number(b, TJ_MUL, x, M_SQRT1_2));
    }
    tj_value *half = tj_with_number(b, TJ_MUL, x, 0.5);
    return tj_mul(b, half, tj_with_number(b, TJ_ADD, odd, 1));
}

const tj_op tj_op_gelu = {
    ACTIVATION(gelu, "x times the normal distribution at x, or its approximation by tanh."),
    TJ_SCHEMA({.name = "tanh", .kind = TJ_ATTR_INT})};

static tj_value *hard_sigmoid_body(tj_builder *b, const tj_node *node)
{
    tj_value *scaled = tj_mul(b, node->in[0], parameter(b, node, "alpha"));
    return tj_clamp(b, tj_add(b, scaled, parameter(b, node, "beta")), 0, 1);
}

const tj_op tj_op_hard_sigmoid = {ACTIVATION(hard_sigmoid, "alpha * x + beta, clamped to [0, 1]."),
                                  TJ_SCHEMA(PARAMETER("alpha", 0.2F), PARAMETER("beta", 0.5))};

static tj_value *hard_swish_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0];
    return tj_mul(b, x,
                  TJ_APPLY(b, &tj_op_hard_sigmoid, TJ_IN(x), TJ_WITH(TJ_FLOAT("alpha", 1.0 / 6))));
}

const tj_op tj_op_hard_swish = {ACTIVATION(hard_swish, "x * clamp(x / 6 + 1 / 2, 0, 1).")};

/* max(x, 0) + log(1 + e), with e = exp(-|x|). Adding back what the sum 1 + e rounded away keeps
 * the digits of a tiny result. */
static tj_value *softplus_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0], *e = tj_map(b, TJ_EXP, tj_map(b, TJ_NEG, tj_map(b, TJ_ABS, x)));
    tj_value *sum = tj_with_number(b, TJ_ADD, e, 1);
    tj_value *lost = tj_sub(b, e, tj_with_number(b, TJ_SUB, sum, 1));
    tj_value *tail = tj_add(b, tj_map(b, TJ_LOG, sum), lost);
    return tj_add(b, tj_with_number(b, TJ_MAX, x, 0), tail);
}

const tj_op tj_op_softplus = {ACTIVATION(softplus, "log(1 + exp(x)).")};

static tj_value *softsign_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0];
    return tj_div(b, x, tj_with_number(b, TJ_ADD, tj_map(b, TJ_ABS, x), 1));
}

const tj_op tj_op_softsign = {ACTIVATION(softsign, "x / (1 + |x|).")};

static tj_value *mish_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0];
    return tj_mul(b, x, tj_map(b, TJ_TANH, TJ_APPLY(b, &tj_op_softplus, TJ_IN(x))));
}

const tj_op tj_op_mish = {ACTIVATION(mish, "x * tanh(softplus(x)).")};

static tj_value *exponential_below_zero(tj_builder *b, const tj_node *node, tj_value *exponent)
{
    tj_value *curve = tj_with_number(b, TJ_SUB, tj_map(b, TJ_EXP, exponent), 1);
    return below_zero(b, node->in[0], tj_mul(b, curve, parameter(b, node, "alpha")));
}

static tj_value *elu_body(tj_builder *b, const tj_node *node)
{
    return exponential_below_zero(b, node, node->in[0]);
}

const tj_op tj_op_elu = {ACTIVATION(elu, "alpha * (exp(x) - 1) below zero, else x."),
                         TJ_SCHEMA(PARAMETER("alpha", 1))};

static tj_value *celu_body(tj_builder *b, const tj_node *node)
{
    return exponential_below_zero(b, node, tj_div(b, node->in[0], parameter(b, node, "alpha")));
}

const tj_op tj_op_celu = {ACTIVATION(celu, "alpha * (exp(x / alpha) - 1) below zero, else x."),
                          TJ_SCHEMA(PARAMETER("alpha", 1))};

static tj_value *selu_body(tj_builder *b, const tj_node *node)
{
    return tj_with_number(b, TJ_MUL, elu_body(b, node), tj_attr_float(node, "gamma"));
}

const tj_op tj_op_selu = {
    ACTIVATION(selu, "gamma * elu(x)."),
    TJ_SCHEMA(PARAMETER("alpha", 1.6732632423543772), PARAMETER("gamma", 1.0507009873554805))};

const tj_op *const tj_activation_ops[] = {&tj_op_relu,
                                          &tj_op_leaky_relu,
                                          &tj_op_prelu,
                                          &tj_op_thresholded_relu,
                                          &tj_op_clamp,
                                          &tj_op_sigmoid,
                                          &tj_op_silu,
                                          &tj_op_gelu,
                                          &tj_op_hard_sigmoid,
                                          &tj_op_hard_swish,
                                          &tj_op_softplus,
                                          &tj_op_softsign,
                                          &tj_op_mish,
                                          &tj_op_elu,
                                          &tj_op_celu,
                                          &tj_op_selu,
                                          NULL};
