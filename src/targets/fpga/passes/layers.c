/* Rewrites of the float graph into the operators that have rules. */
#include <math.h>
#include <string.h>

#include "codegen/access.h"
#include "targets/fpga/hls4ml/arithmetic.h"
#include "targets/fpga/passes/lower.h"
#include "targets/fpga/passes/passes.h"
#include "trijet/quantizers.h"

static bool is_about_an_operand(const tj_attr *note)
{
    return !strncmp(note->name, "quantizer", strlen("quantizer"))
           && note->name[strlen("quantizer")];
}

tj_status tj_replace_in_layer(tj_builder *b, tj_node *node, const tj_node *earlier, tj_value *with)
{
    for (tj_node *part = node->previous; part != earlier && !b->status; part = part->previous)
        for (const tj_attr *note = node->notes.at; note < node->notes.at + node->notes.count;
             note++)
            if (part->op != &tj_op_const && !is_about_an_operand(note))
                tj_annotate(part, *note);
    return tj_replace(b, node, with);
}

static const tj_node *sole_user(const tj_node *node)
{
    return node->out->use_count == 1 ? node->out->uses->node : NULL;
}

static bool states_types(const tj_config *config, const tj_node *node)
{
    tj_layer layer = tj_layer_of(node);
    bool is_product =
        node->op == &tj_op_dense || node->op == &tj_op_conv || node->op == &tj_op_matmul;
    if (config->as_hls4ml)
        return is_product && !tj_hls4ml_is_auto(config, &layer, "result");
    bool found = false;
    for (const char *const *role = TJ_NAMES("result", "weight", "scale", "bias", "accum"); *role;
         role++)
        found |= tj_is_stated(tj_config_type(config, &layer, *role, TJ_ANYWHERE));
    return found;
}

/* A batch norm as x s + t. Where only the sign of that is wanted, s is cut to its own sign, which
 * saves the multipliers. */
static void affine_form(tj_builder *b, const tj_node *bn, bool for_sign, tj_value **scale,
                        tj_value **shift)
{
    tj_value *x = bn->in[TJ_BN_X], *variance = bn->in[TJ_BN_VAR];
    tj_value *sigma =
        tj_map(b, TJ_SQRT, tj_with_number(b, TJ_ADD, variance, tj_attr_float(bn, "eps")));
    tj_value *s = tj_div(b, bn->in[TJ_BN_GAMMA], sigma);
    tj_value *t = tj_sub(b, bn->in[TJ_BN_BETA], tj_mul(b, s, bn->in[TJ_BN_MEAN]));
    if (for_sign) {
        tj_value *is_flat = tj_with_number(b, TJ_EQUAL, s, 0), *size = tj_map(b, TJ_ABS, s);
        size = tj_select(b, is_flat, tj_like(b, x, 1), size);
        s = tj_div(b, s, size);
        t = tj_div(b, t, size);
    }
    *scale = tj_along(b, s, x, tj_attr_axis(bn, "axis"));
    *shift = tj_along(b, t, x, tj_attr_axis(bn, "axis"));
}

/* hls4ml turns a batch norm and such an activation into thresholds, unless it folds the norm. */
static bool becomes_thresholds(const tj_config *config, const tj_node *activation)
{
    if (!config->as_hls4ml || !activation
        || (activation->op != &tj_op_to_binary && activation->op != &tj_op_to_ternary)
        || !tj_is(activation->in[0], &tj_op_batchnorm) || activation->in[0]->use_count > 1
        || !tj_note(activation, "class"))
        return false;
    const tj_node *before = activation->in[0]->node->in[TJ_BN_X]->node;
    while (before->op == &tj_op_identity)
        before = before->in[0]->node;
    return !tj_product_rule(before) || states_types(config, before) || tj_note(before, "quantizer");
}

static tj_value *as_thresholds(tj_builder *b, const tj_node *activation)
{
    const tj_node *bn = activation->in[0]->node;
    tj_value *scale, *shift;
    affine_form(b, bn, false, &scale, &shift);
    return tj_hls4ml_thresholds(b, activation, bn->in[TJ_BN_X], scale, shift);
}

static tj_value *as_affine(tj_builder *b, const tj_config *config, const tj_node *bn)
{
    const tj_node *user = sole_user(bn);
    tj_value *scale, *shift;
    if (becomes_thresholds(config, user))
        return NULL;
    bool for_sign =
        user && user->op == &tj_op_to_binary && !config->as_hls4ml && !states_types(config, bn);
    affine_form(b, bn, for_sign, &scale, &shift);
    const tj_node *sum = bn->in[TJ_BN_X]->node,
                  *product = sum->input_count ? sum->in[0]->node : sum;
    tj_layer before = tj_layer_of(sum);
    bool follows_norm = sum->op == &tj_op_map[TJ_ADD] && product->op == &tj_op_map[TJ_MUL]
                        && sum->out->use_count == 1 && sum->in[1]->blob && product->in[1]->blob
                        && tj_same_key(before.class_name, "BatchNormalization");
    if (follows_norm
        && (config->as_hls4ml ? tj_hls4ml_is_auto(config, &before, "result")
                              : !states_types(config, sum))) {
        shift = tj_add(b, tj_mul(b, scale, sum->in[1]), shift);
        return tj_add(b, tj_mul(b, product->in[0], tj_mul(b, product->in[1], scale)), shift);
    }
    return tj_add(b, tj_mul(b, bn->in[TJ_BN_X], scale), shift);
}

/* No element is more than sqrt(n) deviations out. Range analysis cannot see that for itself. */
static tj_value *as_bounded_norm(tj_builder *b, const tj_node *norm)
{
    tj_value *x = norm->in[0];
    unsigned axes = tj_axes_from(x, tj_attr_axis(norm, "axis"));
    x = norm->op == &tj_op_layernorm ? tj_sub(b, x, tj_mean(b, x, axes)) : x;
    tj_value *power = tj_mean(b, tj_mul(b, x, x), axes);
    double terms = (double)tj_over(tj_count(x), tj_count(power))->number, bound = ceil(sqrt(terms));
    power = tj_with_number(b, TJ_ADD, power, tj_attr_float(norm, "eps"));
    x = tj_clamp(b, tj_mul(b, x, tj_with_number(b, TJ_POW, power, -0.5)), -bound, bound);
    for (int i = 1; i < norm->input_count; i++)
        x = tj_map2(b, i == 1 ? TJ_MUL : TJ_ADD, x, norm->in[i]);
    return x;
}

/* A plain convolution, by the mirrored weights, of the input with zeros between its elements. */
static tj_value *as_convolution(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[TJ_DENSE_X], *w = node->in[TJ_DENSE_W];
    tj_dims shape = *tj_shape(x), index = tj_own_index(b, tj_rank(x));
    for (int i = 0; i < tj_rank(x) - 2; i++) {
        int64_t reach = (tj_dim(w, i)->number - 1) * tj_window_entry(node, "dilations", i, 1);
        int64_t stride = tj_window_entry(node, "strides", i, 1), size = tj_dim(x, 1 + i)->number;
        /* Counted from a multiple of the stride that is before the first place. */
        tj_expr at = tj_offset(index.at[1 + i],
                               tj_window_entry(node, "before", i, 0) - reach + stride * reach);
        shape.at[1 + i] = tj_offset(tj_dim(node->out, 1 + i), reach);
        index.at[1 + i] =
            tj_plus(tj_offset(tj_over_int(at, stride), -reach),
                    tj_scaled(tj_modulo(at, tj_number(b->exprs, stride)), size + reach));
        w = tj_flip(b, w, i);
    }
    tj_value *operands[] = {tj_read_padded(b, x, shape, index, 0), w,
                            node->in[node->input_count - 1]};
    tj_value *y = TJ_APPLY(b, &tj_op_conv, operands, node->input_count,
                           TJ_WITH(*tj_attr_of(node, "dilations"), *tj_attr_of(node, "groups")));
    if (!b->status)
        tj_copy_notes(y->node, node);
    return y;
}

static tj_value *as_chosen_softmax(tj_builder *b, const tj_config *config, const tj_node *softmax)
{
    tj_layer layer = tj_layer_of(softmax);
    tj_value *x = softmax->in[0];
    int axis = tj_attr_axis(softmax, "axis");
    if (!tj_is_kind(&layer, "Softmax"))
        return NULL;
    if (tj_config_number(config, &layer, "Skip", 0))
        return x;
    if (strcmp(tj_config_choice(config, &layer, "Implementation"), "argmax") != 0)
        return NULL;
    tj_value *first = TJ_APPLY(b, &tj_op_argmax, TJ_IN(x), TJ_WITH(TJ_INT("axis", axis)));
    return tj_cast(b, tj_map2(b, TJ_EQUAL, tj_positions(b, x, axis), first), x->type.elem);
}

/* The sum holds the peak's own 1, which keeps the logarithm away from its pole. */
static tj_value *as_plain_log_softmax(tj_builder *b, const tj_node *node)
{
    unsigned axis = 1U << tj_attr_axis(node, "axis");
    tj_value *x = tj_sub(b, node->in[0], tj_reduce(b, TJ_MAX, node->in[0], axis));
    x = tj_clamp(b, x, -INFINITY, 0);
    tj_value *sum = tj_reduce(b, TJ_ADD, tj_map(b, TJ_EXP, x), axis);
    return tj_sub(b, x, tj_map(b, TJ_LOG, tj_clamp(b, sum, 1, INFINITY)));
}

static tj_value *as_power(tj_builder *b, const tj_node *node)
{
    double power;
    if (node->op == &tj_op_map[TJ_DIV] && tj_is(node->in[1], &tj_op_map[TJ_SQRT]))
        return tj_mul(b, node->in[0], tj_with_number(b, TJ_POW, node->in[1]->node->in[0], -0.5));
    if (node->op != &tj_op_map[TJ_POW] || !tj_is_scalar(node->in[1], &power)
        || power != floor(power) || power < 2 || power > 4
        || !tj_type_equal(&node->in[0]->type, &node->out->type))
        return NULL;
    tj_value *square = tj_mul(b, node->in[0], node->in[0]);
    return power == 2 ? square : tj_mul(b, square, power == 3 ? node->in[0] : square);
}

/* The quotient is not exact, so near a multiple of the divisor it may be one off. */
static tj_value *as_rest_of_quotient(tj_builder *b, const tj_node *remainder)
{
    tj_value *x = tj_map(b, TJ_ABS, remainder->in[0]), *by = tj_map(b, TJ_ABS, remainder->in[1]);
    tj_value *rest = tj_sub(b, x, tj_mul(b, tj_map(b, TJ_FLOOR, tj_div(b, x, by)), by));
    rest = tj_select(b, tj_with_number(b, TJ_LESS, rest, 0), tj_add(b, rest, by), rest);
    rest = tj_select(b, tj_map2(b, TJ_LESS, rest, by), rest, tj_sub(b, rest, by));
    return tj_select(b, tj_with_number(b, TJ_LESS, remainder->in[0], 0), tj_map(b, TJ_NEG, rest),
                     rest);
}

/* A gru's state is a weighted mean of its candidates and its start. */
static void note_state_bound(tj_node *gru)
{
    const tj_value *start = gru->in[TJ_RNN_HIDDEN];
    while (!start->blob && tj_read_of(start->node))
        start = start->node->in[0];
    tj_tensor first = start->blob ? tj_tensor_of(start) : (tj_tensor){0};
    bool is_bounded = start->blob
                      && tj_has_word("tanh sigmoid softsign", tj_attr_of(gru, "candidate")->text)
                      && tj_has_word("sigmoid hard_sigmoid", tj_attr_of(gru, "gate")->text);
    for (int64_t i = 0; is_bounded && i < tj_tensor_count(&first); i++)
        is_bounded = fabs(tj_tensor_at(&first, i)) <= 1;
    if (is_bounded)
        tj_annotate(gru, TJ_FLOAT("state_bound", 1.5)); /* with room for rounding */
}

static tj_value *rewritten(tj_builder *b, const tj_config *config, tj_node *node)
{
    if (node->op == &tj_op_gru)
        note_state_bound(node);
    if (node->op == &tj_op_quantize)
        tj_annotate(node, TJ_INT("quantizes", 1));
    if (becomes_thresholds(config, node))
        return as_thresholds(b, node);
    if (node->op == &tj_op_batchnorm)
        return as_affine(b, config, node);
    if (node->op == &tj_op_layernorm || node->op == &tj_op_rmsnorm)
        return as_bounded_norm(b, node);
    if (node->op == &tj_op_log_softmax)
        return as_plain_log_softmax(b, node);
    if (node->op == &tj_op_conv_transpose)
        return as_convolution(b, node);
    if (node->op == &tj_op_map[TJ_REM] && tj_is_float(node->out->type.elem))
        return as_rest_of_quotient(b, node);
    return node->op == &tj_op_softmax ? as_chosen_softmax(b, config, node) : as_power(b, node);
}

static tj_status split_layers(tj_builder *outer, tj_graph *graph)
{
    tj_config config;
    TJ_TRY(tj_config_read(graph->module, &config));
    tj_nodes nodes = tj_all_nodes(graph);
    for (tj_node **node = nodes.at; node < nodes.at + nodes.count; node++) {
        if (!(*node)->graph || !(*node)->input_count)
            continue;
        tj_builder b = tj_builder_at(*node);
        const tj_node *earlier = (*node)->previous;
        tj_value *with = rewritten(&b, &config, *node);
        TJ_TRY_IN(with ? tj_replace_in_layer(&b, *node, earlier, with) : b.status, "layer \"%s\"",
                  b.layer);
        if (config.as_hls4ml && (*node)->op == &tj_op_gru)
            TJ_TRY(tj_hls4ml_split_gru_bias(&b, *node));
    }
    return outer->status;
}

const tj_pass tj_pass_split_layers = {
    .name = "split-layers",
    .summary =
        "Writes norms, transposed convolutions and the cheap forms of softmax as simpler layers.",
    .transform_graph = split_layers,
};

static bool is_needless_identity(const tj_config *config, const tj_node *node)
{
    tj_layer layer = tj_layer_of(node), before = tj_layer_of(node->in[0]->node);
    if (node->op != &tj_op_identity)
        return false;
    if (tj_is_kind(&layer, "Reshape") || !strcmp(layer.name, before.name))
        return true;
    if (config->as_hls4ml)
        return tj_hls4ml_drops_linear(config, &before, &layer);
    return !tj_is_stated(tj_config_type(config, &layer, "result", TJ_BY_NAME | TJ_BY_CLASS));
}

static tj_status stated_types(tj_builder *b, tj_graph *graph)
{
    tj_config config;
    TJ_TRY(tj_config_read(graph->module, &config));
    tj_nodes nodes = tj_all_nodes(graph);
    for (tj_node **node = nodes.at; node < nodes.at + nodes.count; node++) {
        if (!(*node)->graph || !(*node)->input_count || !(*node)->output_count)
            continue;
        if (is_needless_identity(&config, *node))
            TJ_TRY(tj_remove(b, *node));
        else if ((*node)->op == &tj_op_identity || states_types(&config, *node))
            tj_annotate(*node, TJ_INT("precision", 1));
    }
    return TJ_OK;
}

const tj_pass tj_pass_stated_types = {
    .name = "stated-types",
    .summary = "Marks the layers that were given types, so that none is folded into another.",
    .transform_graph = stated_types,
};

static tj_status expand(tj_builder *b, tj_node *node)
{
    int kept = 0;
    for (int i = 0; i < node->notes.count; i++)
        if (!is_about_an_operand(&node->notes.at[i]))
            node->notes.at[kept++] = node->notes.at[i];
    node->notes.count = kept;
    return tj_expand(b, node);
}

/* Nothing is expanded while something can be folded: a product may be about to become dense. */
static tj_status expand_layers(tj_builder *outer, tj_graph *graph)
{
    tj_config config;
    TJ_TRY(tj_config_read(graph->module, &config));
    tj_nodes nodes = tj_all_nodes(graph);
    bool has_folded = false;
    for (tj_node **node = nodes.at; node < nodes.at + nodes.count; node++) {
        tj_builder b = (*node)->graph ? tj_builder_at(*node) : *outer;
        tj_value *constant = (*node)->graph ? tj_compute(&b, *node, (*node)->in) : NULL;
        TJ_TRY(constant ? tj_replace(&b, *node, constant) : b.status);
        has_folded |= constant != NULL;
    }
    for (tj_node **node = nodes.at; node < nodes.at + nodes.count && !has_folded; node++) {
        if (!(*node)->graph || tj_rule_for(&config, *node)
            || !((*node)->body || (*node)->op == &tj_op_call))
            continue;
        tj_builder b = tj_builder_at(*node);
        if ((*node)->op == &tj_op_argsort)
            return tj_fail(b.arena,
                           "layer \"%s\": sorting, as in TopK, cannot be made in hardware; ArgMax "
                           "and ReduceMax can, or sort the model's outputs",
                           b.layer);
        TJ_TRY_IN(expand(&b, *node), "layer \"%s\"", b.layer);
    }
    return TJ_OK;
}

const tj_pass tj_pass_expand_layers = {
    .name = "expand-layers",
    .summary =
        "Computes what is constant, and expands the operators that have no rule of their own.",
    .transform_graph = expand_layers,
    .repeats = true,
};
