/* Losses, and the steps of optimizers. */
#include "import/onnx/node.h"

static tj_value *total(tj_builder *b, tj_value *x)
{
    return tj_as_scalar(b, tj_reduce(b, TJ_ADD, x, tj_axes_from(x, 0)));
}

static tj_value *likelihood_loss(tj_builder *b, tj_onnx_node *n, tj_value *logs)
{
    enum { MEAN, SUM, NONE };
    int reduction = tj_onnx_choice(n, "reduction", TJ_NAMES("mean", "sum", "none"));
    tj_value *labels = tj_cast(b, n->in[1], TJ_ELEM(TJ_I64));
    if (tj_rank(logs) < 2 || tj_rank(labels) != tj_rank(logs) - 1)
        return tj_reject(b, "the labels must have the shape of the scores, without their classes");
    const TjOnnx__Attribute *ignored = tj_onnx_attribute(n, "ignore_index", TJ_ONNX_INT);
    tj_value *is_ignored = tj_with_number(b, ignored ? TJ_EQUAL : TJ_LESS, labels,
                                          ignored ? (double)ignored->i : -0x1p63);
    labels = tj_select(b, is_ignored, tj_like(b, labels, 0), labels);
    tj_value *loss = tj_squeeze(b, tj_take_along(b, logs, tj_unsqueeze(b, labels, 1), 1), 2);
    tj_value *zero = tj_like(b, loss, 0);
    tj_value *weights =
        n->in[2] ? tj_gather(b, tj_widen(b, n->in[2]), labels, 0) : tj_like(b, loss, 1);
    loss = tj_select(b, is_ignored, zero, tj_mul(b, tj_map(b, TJ_NEG, loss), weights));
    loss = reduction == NONE ? loss : total(b, loss);
    if (reduction == MEAN)
        loss = tj_div(b, loss, total(b, tj_select(b, is_ignored, zero, weights)));
    return tj_cast(b, loss, n->in[0]->type.elem);
}

static tj_value *import_likelihood_loss(tj_builder *b, tj_onnx_node *n)
{
    return likelihood_loss(b, n, tj_widen(b, n->in[0]));
}

static tj_value *import_cross_entropy(tj_builder *b, tj_onnx_node *n)
{
    tj_value *logs =
        TJ_APPLY(b, &tj_op_log_softmax, TJ_IN(tj_widen(b, n->in[0])), TJ_WITH(TJ_INT("axis", 1)));
    n->out[1] = tj_cast(b, logs, n->in[0]->type.elem);
    return likelihood_loss(b, n, logs);
}

/* One tensor's step. The optimizer replaces `x` and the state. */
typedef struct {
    tj_value *rate, *count, *x, *gradient, *state[2];
} update;

/* keep * old + gain * fresh. */
static tj_value *blend(tj_builder *b, tj_value *old, double keep, tj_value *fresh, double gain)
{
    tj_value *kept = tj_with_number(b, TJ_MUL, old, keep);
    return tj_add(b, kept, tj_with_number(b, TJ_MUL, fresh, gain));
}

static tj_value *over_root(tj_builder *b, tj_onnx_node *n, tj_value *x, tj_value *squares)
{
    double epsilon = tj_onnx_float(n, "epsilon", 1e-6F);
    return tj_div(b, x, tj_with_number(b, TJ_ADD, tj_map(b, TJ_SQRT, squares), epsilon));
}

static tj_value *after_first(tj_builder *b, const update *u, tj_value *later)
{
    tj_value *one = tj_like(b, later, 1);
    return tj_select(b, tj_map2(b, TJ_LESS_EQUAL, one, u->count), later, one);
}

static void adagrad(tj_builder *b, tj_onnx_node *n, update *u)
{
    tj_value *decay = tj_with_number(b, TJ_MUL, u->count, tj_onnx_float(n, "decay_factor", 0));
    tj_value *rate = tj_div(b, u->rate, tj_with_number(b, TJ_ADD, decay, 1));
    u->state[0] = tj_add(b, u->state[0], tj_mul(b, u->gradient, u->gradient));
    u->x = tj_sub(b, u->x, over_root(b, n, tj_mul(b, rate, u->gradient), u->state[0]));
}

static void momentum(tj_builder *b, tj_onnx_node *n, update *u)
{
    double alpha = tj_onnx_float(n, "alpha", 0);
    tj_value *gain = after_first(b, u, tj_like(b, u->x, tj_onnx_float(n, "beta", 1)));
    tj_value *step = u->state[0] = blend(b, u->state[0], alpha, tj_mul(b, gain, u->gradient), 1);
    if (tj_onnx_choice(n, "mode", TJ_NAMES("standard", "nesterov")))
        step = blend(b, step, alpha, u->gradient, 1);
    u->x = tj_sub(b, u->x, tj_mul(b, u->rate, step));
}

static void adam(tj_builder *b, tj_onnx_node *n, update *u)
{
    const double keep[] = {tj_onnx_float(n, "alpha", 0.9F), tj_onnx_float(n, "beta", 0.999F)};
    tj_value *fresh[] = {u->gradient, tj_mul(b, u->gradient, u->gradient)}, *filled[2];
    for (int i = 0; i < 2; i++) {
        u->state[i] = blend(b, u->state[i], keep[i], fresh[i], 1 - keep[i]);
        tj_value *power = tj_map2(b, TJ_POW, tj_like(b, u->x, keep[i]), u->count);
        filled[i] = tj_sub(b, tj_like(b, u->x, 1), power);
    }
    tj_value *correction = after_first(b, u, tj_div(b, tj_map(b, TJ_SQRT, filled[1]), filled[0]));
    tj_value *step = tj_mul(b, tj_mul(b, u->rate, correction), u->state[0]);
    u->x = tj_sub(b, u->x, over_root(b, n, step, u->state[1]));
    u->x = tj_with_number(b, TJ_MUL, u->x, 1 - tj_onnx_float(n, "norm_coefficient_post", 0));
}

enum { ADAGRAD, MOMENTUM, ADAM };

/* After the rate and the count come all tensors, all their gradients, and each kind of state. */
static tj_value *import_optimizer(tj_builder *b, tj_onnx_node *n)
{
    static void (*const steps[])(tj_builder *, tj_onnx_node *, update *) = {adagrad, momentum,
                                                                            adam};
    int states = n->callee.rule->variant == ADAM ? 2 : 1,
        count = (n->input_count - 2) / (2 + states);
    if (n->input_count != 2 + count * (2 + states) || n->output_count != count * (1 + states))
        return tj_reject(b, "its inputs do not match its outputs");
    for (int i = 0; i < count; i++) {
        update u = {.x = n->in[2 + i]};
        u.rate = tj_cast(b, n->in[0], u.x->type.elem);
        u.count = tj_cast(b, n->in[1], u.x->type.elem);
        u.gradient =
            blend(b, u.x, tj_onnx_float(n, "norm_coefficient", 0), n->in[2 + count + i], 1);
        for (int k = 0; k < states; k++)
            u.state[k] = n->in[2 + (2 + k) * count + i];
        steps[n->callee.rule->variant](b, n, &u);
        n->out[i] = u.x;
        for (int k = 0; k < states; k++)
            n->out[(1 + k) * count + i] = u.state[k];
    }
    return n->out[0];
}

const tj_onnx_rule tj_onnx_training_rules[] = {
    {"NegativeLogLikelihoodLoss", import_likelihood_loss, 2, 3},
    {"SoftmaxCrossEntropyLoss", import_cross_entropy, 2, 3},
    {"ai.onnx.preview.training.Adagrad", import_optimizer, 5, TJ_ANY_COUNT, .variant = ADAGRAD},
    {"ai.onnx.preview.training.Adam", import_optimizer, 6, TJ_ANY_COUNT, .variant = ADAM},
    {"ai.onnx.preview.training.Momentum", import_optimizer, 5, TJ_ANY_COUNT, .variant = MOMENTUM},
    {0},
};
