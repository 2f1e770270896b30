/* Activation functions, as layers and inside other layers. */
#include <math.h>
#include <string.h>

#include "import/keras/quantized.h"

double tj_keras_hard_sigmoid_slope(const tj_keras_layer *l)
{
    if (l->package == TJ_KERAS_IN_QKERAS)
        return 0.5;
    return l->model->files.major == 2 ? 0.2F : 1.0 / 6;
}

static tj_value *with_alpha(tj_builder *b, const tj_op *op, tj_value *x, double alpha)
{
    return TJ_APPLY(b, op, TJ_IN(x), TJ_WITH(TJ_FLOAT("alpha", alpha)));
}

tj_value *tj_keras_function(tj_keras_layer *l, const char *name, tj_value *x)
{
    static const struct {
        const char *name;
        const tj_op *op;
    } plain[] = {
        {"linear", &tj_op_identity},
        {"relu", &tj_op_relu},
        {"sigmoid", &tj_op_sigmoid},
        {"tanh", &tj_op_map[TJ_TANH]},
        {"softmax", &tj_op_softmax},
        {"softmax_v2", &tj_op_softmax},
        {"log_softmax", &tj_op_log_softmax},
        {"softplus", &tj_op_softplus},
        {"softsign", &tj_op_softsign},
        {"elu", &tj_op_elu},
        {"celu", &tj_op_celu},
        {"selu", &tj_op_selu},
        {"gelu", &tj_op_gelu},
        {"silu", &tj_op_silu},
        {"swish", &tj_op_silu},
        {"hard_silu", &tj_op_hard_swish},
        {"hard_swish", &tj_op_hard_swish},
        {"mish", &tj_op_mish},
        {"exponential", &tj_op_map[TJ_EXP]},
        /* Those of the binary and ternary networks from before QKeras. */
        {"binary_tanh", &tj_op_to_binary},
        {"ternary_tanh", &tj_op_to_ternary},
    };
    tj_builder *b = l->model->b;
    for (int i = 0; i < TJ_COUNT(plain); i++)
        if (!strcmp(name, plain[i].name))
            return TJ_APPLY(b, plain[i].op, TJ_IN(x));
    if (!strcmp(name, "hard_sigmoid"))
        return with_alpha(b, &tj_op_hard_sigmoid, x, tj_keras_hard_sigmoid_slope(l));
    if (!strcmp(name, "leaky_relu"))
        return with_alpha(b, &tj_op_leaky_relu, x, 0.2F);
    if (!strcmp(name, "relu6"))
        return tj_clamp(b, x, 0, 6);
    if (!strcmp(name, "hard_tanh"))
        return tj_clamp(b, x, -1, 1);
    if (!strcmp(name, "log_sigmoid"))
        return tj_map(b, TJ_NEG, TJ_APPLY(b, &tj_op_softplus, TJ_IN(tj_map(b, TJ_NEG, x))));
    if (!strcmp(name, "tanh_shrink"))
        return tj_sub(b, x, tj_map(b, TJ_TANH, x));
    if (!strcmp(name, "soft_shrink"))
        return tj_sub(b, x, tj_clamp(b, x, -0.5, 0.5));
    return NULL;
}

const char *tj_keras_activation_name(tj_keras_layer *l, const char *option, const char *fallback)
{
    const json_t *value = tj_keras_option(l->o, option);
    if (!value)
        return json_object_get(l->o->config, option) ? "linear" : fallback;
    if (l->package == TJ_KERAS_IN_QKERAS)
        return tj_qkeras_read(l->model->b, value).name;
    if (json_is_string(value))
        return json_string_value(value);
    const char *function = tj_json_text(value, "config"), *module = tj_json_text(value, "module");
    /* A user's function has the module "builtins", and may have the name of one of Keras's. */
    if (function && module && !strcmp(module, "builtins"))
        return tj_format(l->model->b->arena, "%s (a user's function)", function);
    return function ? function : tj_keras_class(value);
}

static tj_value *apply_nested_layer(tj_keras_layer *l, const json_t *description, tj_value *x)
{
    tj_keras_layer inner = {l->model,
                            description,
                            l->model->b->layer,
                            "Activation",
                            tj_keras_part_store(l->store, "activation", NULL),
                            {&(tj_keras_tensor){x}, 1}};
    tj_keras_tensors results = tj_keras_call(&inner);
    return results.count ? results.at[0].value : x;
}

tj_value *tj_keras_activate(tj_keras_layer *l, tj_value *x)
{
    tj_builder *b = l->model->b;
    const json_t *value = tj_keras_option(l->o, "activation");
    const char *name = tj_keras_activation_name(l, "activation", "linear");
    bool is_object = json_is_object(json_object_get(value, "config"));
    if (is_object && *name >= 'A' && *name <= 'Z')
        return apply_nested_layer(l, value, x);
    tj_value *y = NULL;
    if (value && (is_object || l->package == TJ_KERAS_IN_QKERAS)) {
        tj_qkeras_quantizer quantizer = tj_qkeras_read(b, value);
        y = tj_qkeras_activate(b, &quantizer, x);
    }
    y = y ? y : tj_keras_function(l, name, x);
    return y ? y : tj_reject(b, "the activation \"%s\" is not supported", name);
}

/* Configurations for models of Keras 2 may give a type to a linear activation. */
tj_value *tj_keras_activate_inline(tj_keras_layer *l, tj_value *x)
{
    const char *name = tj_keras_activation_name(l, "activation", "linear");
    bool is_stated = tj_keras_option(l->o, "activation");
    if (!strcmp(name, "linear") && !(is_stated && l->model->files.major == 2))
        return x;
    tj_keras_enter_after(l->model, l->name, name,
                         strcmp(name, "softmax") ? "Activation" : "Softmax");
    return tj_keras_activate(l, x);
}

static tj_value *import_activation(tj_builder *b, tj_keras_layer *l)
{
    (void)b;
    return tj_keras_activate(l, l->x);
}

static tj_value *import_with_alpha(tj_builder *b, tj_keras_layer *l)
{
    bool is_leaky = l->rule->op == &tj_op_leaky_relu;
    double alpha = tj_keras_float(l->o, "alpha", is_leaky ? 0.3 : 1);
    alpha = tj_keras_float(l->o, is_leaky ? "negative_slope" : "theta", alpha);
    return with_alpha(b, l->rule->op, l->x, (float)alpha);
}

tj_value *tj_keras_relu(tj_builder *b, tj_keras_layer *l)
{
    double slope = (float)tj_keras_float(l->o, "negative_slope", 0);
    double threshold = (float)tj_keras_float(l->o, "threshold", 0);
    double most = (float)tj_keras_float(l->o, "max_value", INFINITY);
    if (threshold == 0 && slope == 0)
        return isinf(most) ? TJ_APPLY(b, &tj_op_relu, TJ_IN(l->x)) : tj_clamp(b, l->x, 0, most);
    if (threshold == 0) {
        tj_value *y = with_alpha(b, &tj_op_leaky_relu, l->x, slope);
        return isinf(most) ? y : tj_clamp(b, y, -INFINITY, most);
    }
    tj_value *y = with_alpha(b, &tj_op_thresholded_relu, l->x, threshold);
    y = isinf(most) ? y : tj_clamp(b, y, 0, most);
    if (slope == 0)
        return y;
    tj_value *below = tj_clamp(b, tj_with_number(b, TJ_SUB, l->x, threshold), -INFINITY, 0);
    return tj_add(b, y, tj_with_number(b, TJ_MUL, below, slope));
}

static tj_value *import_prelu(tj_builder *b, tj_keras_layer *l)
{
    tj_dims shape = *tj_shape(l->x);
    unsigned shared = tj_keras_axes(l->o, "shared_axes", shape.count, 0);
    for (int axis = 0; axis < shape.count; axis++)
        shape.at[axis] = shared >> axis & 1 ? tj_number(b->exprs, 1) : shape.at[axis];
    shape = tj_dims_range(&shape, 1, shape.count);
    tj_value *slopes = tj_keras_weight(l, "alpha", &shape);
    return TJ_APPLY(b, &tj_op_prelu, TJ_IN(l->x, slopes));
}

static tj_value *softmax_over(tj_builder *b, const tj_op *op, tj_value *x, unsigned axes)
{
    if (axes && !(axes & (axes - 1)))
        return TJ_APPLY(b, op, TJ_IN(x), TJ_WITH(TJ_INT("axis", __builtin_ctz(axes))));
    tj_dims order = tj_keras_order_ending_in(b, x, axes);
    int kept = order.count - __builtin_popcount(axes);
    x = tj_transpose(b, x, order);
    tj_value *y = TJ_APPLY(b, op, TJ_IN(tj_merge_axes(b, x, kept, order.count)));
    return tj_transpose(b, tj_reshape(b, y, *tj_shape(x)), tj_inverse_order(&order));
}

tj_value *tj_keras_softmax(tj_builder *b, tj_keras_layer *l)
{
    unsigned axes = tj_keras_axes_or_last(l, "axis");
    tj_value *mask = tj_keras_mask(l, "mask", l->in.at[0]);
    if (!mask || l->rule->op != &tj_op_softmax)
        return softmax_over(b, l->rule->op, l->x, axes);
    tj_value *x = tj_select(b, mask, l->x, tj_like(b, l->x, -1e9));
    tj_value *y = softmax_over(b, l->rule->op, x, axes);
    return l->model->files.major == 2 ? y : tj_select(b, mask, y, tj_like(b, y, 0));
}

const tj_keras_rule tj_keras_activation_rules[] = {
    {"Activation", import_activation, TJ_KERAS_KEEPS_MASK | TJ_KERAS_IN_QKERAS},
    {"ELU", import_with_alpha, TJ_KERAS_KEEPS_MASK, .op = &tj_op_elu},
    {"LeakyReLU", import_with_alpha, TJ_KERAS_KEEPS_MASK, .op = &tj_op_leaky_relu},
    {"PReLU", import_prelu, TJ_KERAS_KEEPS_MASK},
    {"ReLU", tj_keras_relu, TJ_KERAS_KEEPS_MASK},
    {"Softmax", tj_keras_softmax, TJ_KERAS_KEEPS_MASK, .op = &tj_op_softmax},
    {"ThresholdedReLU", import_with_alpha, TJ_KERAS_KEEPS_MASK, .op = &tj_op_thresholded_relu},
    {0},
};
