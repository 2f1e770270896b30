/* What exporters write for an operator, where that is more than its body in another order. */
#include <math.h>

#include "jets/jets.h"

/* tanh(c x (1 + 0.044715 x x)), with the x of the cubic factored out. */
tj_value *tj_spell_factored_gelu(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0];
    tj_value *growth = tj_with_number(b, TJ_MUL, tj_mul(b, x, x), 0.044715);
    tj_value *inner = tj_mul(b, x, tj_with_number(b, TJ_ADD, growth, 1));
    tj_value *odd = tj_map(b, TJ_TANH, tj_with_number(b, TJ_MUL, inner, sqrt(M_2_PI)));
    return tj_with_number(b, TJ_MUL, tj_mul(b, x, tj_with_number(b, TJ_ADD, odd, 1)), 0.5);
}

/* The logarithm of the whole sum, which loses what is small beside the peak's 1. */
tj_value *tj_spell_plain_log_softmax(tj_builder *b, const tj_node *node)
{
    unsigned axis = 1U << tj_attr_axis(node, "axis");
    tj_value *x = tj_sub(b, node->in[0], tj_reduce(b, TJ_MAX, node->in[0], axis));
    return tj_sub(b, x, tj_map(b, TJ_LOG, tj_reduce(b, TJ_ADD, tj_map(b, TJ_EXP, x), axis)));
}

/* TensorFlow's layer norm, x g + (bias - mean g) with g = scale / sqrt(variance + eps). */
tj_value *tj_spell_moments_norm(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0];
    unsigned axes = tj_axes_from(x, tj_attr_axis(node, "axis"));
    tj_value *mean = tj_mean(b, x, axes), *centred = tj_sub(b, x, mean);
    tj_value *variance = tj_mean(b, tj_mul(b, centred, centred), axes);
    tj_value *root =
        tj_map(b, TJ_SQRT, tj_with_number(b, TJ_ADD, variance, tj_attr_float(node, "eps")));
    tj_value *gain = tj_div(b, node->in[1], root), *scaled = tj_mul(b, x, gain);
    return tj_add(b, scaled, tj_sub(b, node->in[2], tj_mul(b, mean, gain)));
}

static tj_value *filled(tj_builder *b, const tj_value *like, tj_expr size, double number)
{
    if (!tj_is_number(size) || size->number < 0 || size->number > 1 << 20)
        return tj_reject(b, "a constant cannot have the length %s", tj_expr_text(size));
    double *values = TJ_NEW(b->arena, double, size->number);
    for (int64_t i = 0; i < size->number; i++)
        values[i] = number;
    return tj_constant_from(b, like->type.elem, TJ_DIMS(size), values);
}

/* Keras's layer norm: a batch norm in training, whose channels are the rows. */
tj_value *tj_spell_row_batchnorm(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0];
    int axis = tj_attr_axis(node, "axis");
    tj_dims outer = tj_dims_range(tj_shape(x), 0, axis),
            inner = tj_dims_range(tj_shape(x), axis, TJ_MAX_RANK);
    tj_expr rows = tj_product(b->exprs, &outer), one = tj_number(b->exprs, 1);
    tj_value *in[] = {tj_reshape(b, x, TJ_DIMS(one, rows, tj_product(b->exprs, &inner), one)), NULL,
                      NULL, NULL, NULL};
    unsigned others = tj_axes_from(in[TJ_BN_X], 2) | 1;
    tj_value *mean = tj_mean(b, in[TJ_BN_X], others), *centred = tj_sub(b, in[TJ_BN_X], mean);
    in[TJ_BN_GAMMA] = filled(b, x, rows, 1);
    in[TJ_BN_BETA] = filled(b, x, rows, 0);
    in[TJ_BN_MEAN] = tj_reshape(b, mean, TJ_DIMS(rows));
    in[TJ_BN_VAR] = tj_reshape(b, tj_mean(b, tj_mul(b, centred, centred), others), TJ_DIMS(rows));
    tj_value *y = TJ_APPLY(b, &tj_op_batchnorm, in, TJ_COUNT(in),
                           TJ_WITH(TJ_INT("axis", 1), *tj_attr_of(node, "eps")));
    return tj_reshape(b, y, *tj_shape(x));
}

/* PyTorch's group norm, an instance norm of [batch, groups, rest] that scales by ones. */
tj_value *tj_spell_grouped_instancenorm(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0];
    tj_expr groups = tj_number(b->exprs, tj_attr_int(node, "groups"));
    if (tj_attr_axis(node, "axis") != 1 || tj_attr_axes(node, "over") != tj_axes_from(x, 2))
        return tj_reject(b, "the channels are not axis 1");
    tj_value *grouped = tj_split_axis(b, x, 1, groups, tj_over(tj_dim(x, 1), groups));
    tj_dims rest = tj_dims_range(tj_shape(grouped), 2, TJ_MAX_RANK);
    grouped = tj_reshape(b, x, TJ_DIMS(tj_dim(x, 0), groups, tj_product(b->exprs, &rest)));
    tj_value *ones = filled(b, x, groups, 1);
    tj_value *y = TJ_APPLY(b, &tj_op_instancenorm, TJ_IN(grouped, ones, filled(b, x, groups, 0)),
                           TJ_WITH(TJ_INT("axis", 1), TJ_LIST("over", TJ_NUMBERS(b->exprs, 2)),
                                   *tj_attr_of(node, "eps")));
    return tj_reshape(b, y, *tj_shape(x));
}

/* ONNX's layer norm always has a scale, so exporters give it ones, and some a bias of zeros. */
static tj_value *unit_adaln(tj_builder *b, const tj_node *node, int operand_count)
{
    tj_value *x = node->in[0], *in[] = {x, filled(b, x, tj_dim(x, -1), 1), NULL};
    in[2] = filled(b, x, tj_dim(x, -1), 0);
    tj_value *y =
        TJ_APPLY(b, &tj_op_layernorm, in, operand_count, TJ_WITH(*tj_attr_of(node, "eps")));
    return tj_add(b, tj_mul(b, y, tj_with_number(b, TJ_ADD, node->in[1], 1)), node->in[2]);
}

tj_value *tj_spell_adaln_with_ones(tj_builder *b, const tj_node *node)
{
    return unit_adaln(b, node, 2);
}

tj_value *tj_spell_adaln_with_zeros(tj_builder *b, const tj_node *node)
{
    return unit_adaln(b, node, 3);
}

/* Causal attention with its triangle as a constant, which is true on the given side. */
static tj_value *triangle_attention(tj_builder *b, const tj_node *node, bool marks_visible)
{
    tj_value *keys = tj_move_axis(b, node->in[TJ_SDPA_K], -1, -2);
    tj_value *scores = tj_matmul(b, node->in[TJ_SDPA_Q], keys);
    scores = tj_with_number(b, TJ_MUL, scores, tj_attr_float(node, "scale"));
    tj_expr rows = tj_dim(scores, -2), columns = tj_dim(scores, -1);
    if (!tj_is_number(rows) || !tj_is_number(columns) || rows->number * columns->number > 1 << 26)
        return tj_reject(b, "a constant mask needs fixed lengths");
    tj_tensor triangle = {TJ_ELEM(TJ_BOOL), 2, {rows->number, columns->number}};
    if (b->status || (b->status = tj_tensor_allocate(b->arena, &triangle)))
        return scores;
    for (int64_t i = 0; i < tj_tensor_count(&triangle); i++)
        ((bool *)triangle.blob->data)[i] =
            (i % columns->number <= i / columns->number) == marks_visible;
    tj_value *mask = tj_constant(b, &triangle), *hidden = tj_like(b, scores, -INFINITY);
    tj_blob_drop(triangle.blob);
    scores = tj_select(b, mask, marks_visible ? scores : hidden, marks_visible ? hidden : scores);
    return tj_matmul(b, TJ_APPLY(b, &tj_op_softmax, TJ_IN(scores)), node->in[TJ_SDPA_V]);
}

tj_value *tj_spell_causal_where(tj_builder *b, const tj_node *node)
{
    return triangle_attention(b, node, true);
}

tj_value *tj_spell_causal_fill(tj_builder *b, const tj_node *node)
{
    return triangle_attention(b, node, false);
}
