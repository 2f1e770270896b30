/* Folding what follows a dense layer or a convolution into its weights:
 * (x W + b) s + t = x (W s) + (b s + t). The builder makes new constants, so weights that are
 * shared stay as they are. */

#include "passes/passes.h"
#include "trijet/quantizers.h"

static bool is_constant_matmul(const tj_node *matmul)
{
    return matmul->in[1]->blob && tj_rank(matmul->in[1]) == 2;
}

static tj_status form_dense(tj_builder *b, tj_node *matmul)
{
    tj_node dense = *matmul;
    dense.op = &tj_op_dense;
    return tj_replace(b, matmul, tj_remake(b, &dense, tj_args_of(matmul)));
}

const tj_pass tj_pass_form_dense = {
    .name = "form-dense",
    .summary = "Writes a product with a constant matrix as a dense layer.",
    .root = &tj_op_matmul,
    .match = is_constant_matmul,
    .transform = form_dense,
};

static bool parameters_are_constant(const tj_node *node)
{
    for (int i = 1; i < node->input_count; i++)
        if (!node->in[i]->blob)
            return false;
    return true;
}

static bool can_absorb(const tj_value *result, const tj_node *follower)
{
    const tj_node *layer = result->node;
    return (layer->op == &tj_op_dense || layer->op == &tj_op_conv
            || layer->op == &tj_op_conv_transpose)
           && result->use_count == 1           /* else the old layer must stay */
           && result->type.elem.kind <= TJ_F64 /* folding moves a rounding step */
           && !tj_has_stated_type(layer) && !tj_has_stated_type(follower)
           && parameters_are_constant(layer) && tj_type_equal(&result->type, &follower->out->type);
}

static tj_value *as_vector(tj_builder *b, tj_value *x)
{
    return tj_reshape(b, x, TJ_DIMS(tj_count(x)));
}

/* Replaces `follower` by the layer with (bias - centre) * scale + shift; any of them may be null.
 */
static tj_status absorb(tj_builder *b, tj_node *follower, const tj_node *layer, tj_value *centre,
                        tj_value *scale, tj_value *shift)
{
    if (scale && !tj_is_finite(scale))
        return b->status; /* infinity times each weight would sum to NaN */
    tj_value *w = layer->in[TJ_DENSE_W];
    tj_value *bias =
        layer->input_count > TJ_DENSE_B ? as_vector(b, layer->in[TJ_DENSE_B]) : tj_like(b, w, 0);
    bias = centre ? tj_sub(b, bias, centre) : bias;
    bias = scale ? tj_mul(b, bias, scale) : bias;
    bias = shift ? tj_add(b, bias, shift) : bias;
    tj_value *in[] = {layer->in[TJ_DENSE_X], scale ? tj_mul(b, w, scale) : w,
                      tj_broadcast(b, bias, TJ_DIMS(tj_dim(w, -1)))};
    int count = shift ? TJ_COUNT(in) : layer->input_count;
    return tj_replace(
        b, follower,
        tj_remake(b, layer, (tj_args){in, count, layer->attrs, layer->op->attr_count}));
}

static bool can_fold_batchnorm(const tj_node *bn)
{
    return can_absorb(bn->in[TJ_BN_X], bn) && parameters_are_constant(bn)
           && tj_attr_axis(bn, "axis") == tj_rank(bn->out) - 1;
}

static tj_status fold_batchnorm(tj_builder *b, tj_node *bn)
{
    tj_value *var = as_vector(b, bn->in[TJ_BN_VAR]);
    tj_value *sigma = tj_map(b, TJ_SQRT, tj_add(b, var, tj_like(b, var, tj_attr_float(bn, "eps"))));
    tj_value *scale = tj_div(b, as_vector(b, bn->in[TJ_BN_GAMMA]), sigma);
    tj_value *mean = as_vector(b, bn->in[TJ_BN_MEAN]);
    return absorb(b, bn, bn->in[TJ_BN_X]->node, mean, scale, as_vector(b, bn->in[TJ_BN_BETA]));
}

const tj_pass tj_pass_fold_batchnorm = {
    .name = "fold-batchnorm",
    .summary = "Folds a batch norm into the dense layer or convolution that feeds it alone.",
    .root = &tj_op_batchnorm,
    .match = can_fold_batchnorm,
    .transform = fold_batchnorm,
};

static bool can_fold_affine(const tj_node *node)
{
    if (node->op != &tj_op_map[TJ_ADD] && node->op != &tj_op_map[TJ_MUL])
        return false;
    int constant = node->in[1]->blob != NULL;
    const tj_value *channels = node->in[constant];
    return channels->blob && can_absorb(node->in[!constant], node)
           && tj_count(channels) == tj_dim(channels, -1);
}

static tj_status fold_affine(tj_builder *b, tj_node *node)
{
    int constant = node->in[1]->blob != NULL;
    tj_value *channels = as_vector(b, node->in[constant]);
    bool scales = tj_fn_of(node) == TJ_MUL;
    return absorb(b, node, node->in[!constant]->node, NULL, scales ? channels : NULL,
                  scales ? NULL : channels);
}

const tj_pass tj_pass_fold_affine = {
    .name = "fold-affine",
    .summary = "Folds a constant factor or offset per channel into the layer that feeds it alone.",
    .match = can_fold_affine,
    .transform = fold_affine,
};

static bool has_quantized_weights(const tj_node *conv)
{
    const tj_node *node = conv->in[TJ_DENSE_W]->node;
    while (node->input_count && (tj_read_of(node) || node->op == &tj_op_map[TJ_MUL]))
        node = node->in[0]->node;
    return !tj_note(conv, "exact")
           && (node->op == &tj_op_to_fixed || node->op == &tj_op_to_binary
               || node->op == &tj_op_to_ternary || node->op == &tj_op_powers_of_two);
}

/* Sums of short numbers are exact, and the least error would tip a tie in the next quantizer. */
static tj_status note_exact(tj_builder *b, tj_node *conv)
{
    tj_annotate(conv, TJ_INT("exact", 1));
    return b->status;
}

const tj_pass tj_pass_note_exact_sums = {
    .name = "note-exact-sums",
    .summary = "Notes that a convolution with quantized weights must add up its plain products.",
    .root = &tj_op_conv,
    .match = has_quantized_weights,
    .transform = note_exact,
};
