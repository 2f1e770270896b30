/* Formulas of a few other operators, which models use often enough to have a name. */
#include <float.h>
#include <math.h>

#include "ops/families.h"

#define EPS TJ_SCHEMA({.name = "eps", .kind = TJ_ATTR_FLOAT, .f = 1e-5})

static tj_value *glu_body(tj_builder *b, const tj_node *node)
{
    return tj_mul(b, node->in[0], TJ_APPLY(b, &tj_op_sigmoid, TJ_IN(node->in[1])));
}

const tj_op tj_op_glu = {"glu", "a * sigmoid(b).", 2, .traits = TJ_ELEMENTWISE, .body = glu_body};

static tj_value *swiglu_body(tj_builder *b, const tj_node *node)
{
    return tj_mul(b, TJ_APPLY(b, &tj_op_silu, TJ_IN(node->in[0])), node->in[1]);
}

const tj_op tj_op_swiglu = {"swiglu", "silu(a) * b.", 2, .traits = TJ_ELEMENTWISE,
                            .body = swiglu_body};

/* In its place, or the type's own largest finite number. */
static tj_value *for_infinity(tj_builder *b, const tj_node *node, const char *name)
{
    static const double largest[] = {
        [TJ_F32] = FLT_MAX, [TJ_F64] = DBL_MAX, [TJ_F16] = 65504, [TJ_BF16] = 0x1.fep127};
    double given = tj_attr_float(node, name);
    return tj_like(b, node->in[0],
                   isinf(given) ? copysign(largest[node->in[0]->type.elem.kind], given) : given);
}

static tj_value *nan_to_num_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0];
    if (!tj_is_float(x->type.elem))
        return x;
    tj_value *is_high = tj_with_number(b, TJ_EQUAL, x, INFINITY);
    tj_value *y = tj_select(b, is_high, for_infinity(b, node, "posinf"), x);
    tj_value *is_low = tj_with_number(b, TJ_EQUAL, x, -INFINITY);
    y = tj_select(b, is_low, for_infinity(b, node, "neginf"), y);
    tj_value *is_nan = tj_map(b, TJ_IS_NAN, x);
    return tj_select(b, is_nan, tj_like(b, x, tj_attr_float(node, "nan")), y);
}

const tj_op tj_op_nan_to_num = {
    .name = "nan_to_num",
    .summary = "Numbers in place of NaN and the infinities: by default 0 and the largest ones.",
    .input_count = 1,
    TJ_SCHEMA({.name = "nan", .kind = TJ_ATTR_FLOAT},
              {.name = "posinf", .kind = TJ_ATTR_FLOAT, .f = INFINITY},
              {.name = "neginf", .kind = TJ_ATTR_FLOAT, .f = -INFINITY}),
    .traits = TJ_ELEMENTWISE,
    .body = nan_to_num_body,
};

static tj_value *noise_schedule_body(tj_builder *b, const tj_node *node)
{
    tj_value *scaled = tj_with_number(b, TJ_MUL, node->in[0], tj_attr_float(node, "a"));
    return tj_map(b, TJ_EXP, tj_with_number(b, TJ_ADD, scaled, tj_attr_float(node, "b")));
}

const tj_op tj_op_noise_schedule = {
    .name = "noise_schedule",
    .summary = "exp(a * t + b): a diffusion model's noise level at a time.",
    .input_count = 1,
    TJ_SCHEMA({.name = "a", .kind = TJ_ATTR_FLOAT, .f = 1}, {.name = "b", .kind = TJ_ATTR_FLOAT}),
    .traits = TJ_ELEMENTWISE,
    .body = noise_schedule_body,
};

static tj_value *flow_step_body(tj_builder *b, const tj_node *node)
{
    return tj_add(b, tj_mul(b, node->in[0], tj_map(b, TJ_EXP, node->in[1])), node->in[2]);
}

const tj_op tj_op_flow_step = {"flow_step", "x * exp(s) + t: an affine coupling step.", 3,
                               .traits = TJ_ELEMENTWISE, .body = flow_step_body};

/* A norm along the last axis, with the node's operands from `first` on as its parameters. */
static tj_value *normalize(tj_builder *b, const tj_node *node, const tj_op *norm, tj_value *x,
                           int first, int count)
{
    tj_value *in[3] = {x};
    for (int i = 0; i < count; i++)
        in[1 + i] = node->in[first + i];
    return TJ_APPLY(b, norm, in, 1 + count, TJ_WITH(*tj_attr_of(node, "eps")));
}

static tj_value *adaln_body(tj_builder *b, const tj_node *node)
{
    tj_value *y = normalize(b, node, &tj_op_layernorm, node->in[0], 1, 0);
    return tj_add(b, tj_mul(b, y, tj_with_number(b, TJ_ADD, node->in[1], 1)), node->in[2]);
}

const tj_op tj_op_adaln = {"adaln", "layernorm(x) * (1 + scale) + shift.", 3, EPS,
                           .body = adaln_body};

/* A dense layer with the node's operand `weights`, and the operand `bias` if it has one. */
static tj_value *project(tj_builder *b, const tj_node *node, tj_value *x, int weights, int bias)
{
    tj_value *in[] = {x, node->in[weights], node->in[node->input_count - 1]};
    return TJ_APPLY(b, &tj_op_dense, in, 2 + (node->input_count > bias));
}

static tj_value *lora_apply_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[TJ_LORA_X], *base = project(b, node, x, TJ_LORA_W, TJ_LORA_BIAS);
    tj_value *down = TJ_APPLY(b, &tj_op_dense, TJ_IN(x, node->in[TJ_LORA_A]));
    tj_value *up = TJ_APPLY(b, &tj_op_dense, TJ_IN(down, node->in[TJ_LORA_B]));
    tj_require_equal(b, tj_dim(base, -1), tj_dim(up, -1),
                     "the widths of the layer and its adapter");
    return tj_add(b, base, tj_with_number(b, TJ_MUL, up, tj_attr_float(node, "alpha")));
}

const tj_op tj_op_lora_apply = {
    .name = "lora_apply",
    .summary = "x W + alpha * (x A) B, and any bias.",
    .input_count = TJ_LORA_BIAS,
    .optional_inputs = 1,
    TJ_SCHEMA({.name = "alpha", .kind = TJ_ATTR_FLOAT, .f = 1}),
    .body = lora_apply_body,
};

static tj_value *norm_matmul_body(tj_builder *b, const tj_node *node)
{
    return project(b, node, normalize(b, node, &tj_op_rmsnorm, node->in[0], 1, 1), 2, 3);
}

static tj_value *layernorm_matmul_body(tj_builder *b, const tj_node *node)
{
    return project(b, node, normalize(b, node, &tj_op_layernorm, node->in[0], 1, 2), 3, 4);
}

const tj_op tj_op_fused_norm_matmul = {
    "fused_norm_matmul", "rmsnorm(x, scale) W, and any bias.", 3, 1, EPS, .body = norm_matmul_body};
const tj_op tj_op_fused_layernorm_matmul = {
    "fused_layernorm_matmul",     "layernorm(x, scale, shift) W, and any bias.", 4, 1, EPS,
    .body = layernorm_matmul_body};

static tj_value *normalize_sum(tj_builder *b, const tj_node *node, const tj_op *norm)
{
    tj_value *sum = tj_add(b, node->in[0], node->in[1]);
    tj_also(b, sum);
    return normalize(b, node, norm, sum, 2, node->input_count - 2);
}

static tj_value *skip_norm_body(tj_builder *b, const tj_node *node)
{
    return normalize_sum(b, node, &tj_op_rmsnorm);
}

static tj_value *skip_layernorm_body(tj_builder *b, const tj_node *node)
{
    return normalize_sum(b, node, &tj_op_layernorm);
}

const tj_op tj_op_fused_skip_norm = {
    "fused_skip_norm",     "rmsnorm(x + skip, scale), and x + skip.", 2, 1, EPS,
    .body = skip_norm_body};
const tj_op tj_op_fused_skip_layernorm = {
    "fused_skip_layernorm",     "layernorm(x + skip, scale, shift), and x + skip.", 2, 2, EPS,
    .body = skip_layernorm_body};

const tj_op *const tj_composite_ops[] = {&tj_op_glu,
                                         &tj_op_swiglu,
                                         &tj_op_nan_to_num,
                                         &tj_op_noise_schedule,
                                         &tj_op_flow_step,
                                         &tj_op_adaln,
                                         &tj_op_lora_apply,
                                         &tj_op_fused_norm_matmul,
                                         &tj_op_fused_layernorm_matmul,
                                         &tj_op_fused_skip_norm,
                                         &tj_op_fused_skip_layernorm,
                                         NULL};
