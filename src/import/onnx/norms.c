/* Normalization. Statistics are always taken in f32 or wider, whatever `stash_type` allows. */
#include "import/onnx/node.h"

static tj_attr epsilon(tj_onnx_node *n)
{
    return TJ_FLOAT("eps", tj_onnx_float(n, "epsilon", 1e-5F));
}

static tj_value *variance_about(tj_builder *b, tj_value *x, tj_value *mean, unsigned axes)
{
    tj_value *centred = tj_sub(b, x, mean);
    return tj_mean(b, tj_mul(b, centred, centred), axes);
}

/* Training mode takes the statistics from the batch. Exporters standardize weights with it. */
static tj_value *normalize_by_batch(tj_builder *b, tj_onnx_node *n)
{
    unsigned over = tj_axes_from(n->in[0], 0) & ~(1U << 1);
    double momentum = tj_onnx_float(n, "momentum", 0.9F);
    tj_value *x = tj_widen(b, n->in[0]), *mean = tj_mean(b, x, over);
    tj_value *seen[] = {mean, variance_about(b, x, mean, over)};
    for (int i = 0; i < TJ_COUNT(seen); i++) {
        tj_value *old = n->in[TJ_BN_MEAN + i], *kept = tj_with_number(b, TJ_MUL, old, momentum);
        tj_value *fresh = tj_cast(b, tj_squeeze(b, seen[i], over), old->type.elem);
        n->out[1 + i] = tj_add(b, kept, tj_with_number(b, TJ_MUL, fresh, 1 - momentum));
    }
    return TJ_APPLY(b, &tj_op_instancenorm, n->in, TJ_BN_MEAN,
                    TJ_WITH(TJ_INT("axis", 1), epsilon(n), TJ_LIST("over", tj_axes_list(b, over))));
}

static tj_value *import_batch_norm(tj_builder *b, tj_onnx_node *n)
{
    /* Before opset 14, it is the further outputs that select training mode. */
    if (n->opset < 14 ? tj_onnx_wants(n, 1) : tj_onnx_int(n, "training_mode", 0))
        return normalize_by_batch(b, n);
    tj_onnx_allow(n, TJ_NAMES("momentum", "is_test"));
    /* Without `spatial`, each position has its own parameters. */
    tj_value *x = n->in[0], *in[TJ_BN_VAR + 1];
    bool is_flat = !tj_onnx_int(n, "spatial", 1) || tj_rank(x) == 1;
    in[TJ_BN_X] = is_flat ? tj_merge_axes(b, x, 1, tj_rank(x)) : x;
    /* The parameters may be wider than x, and then decide the type of the arithmetic. */
    tj_elem elem = x->type.elem;
    for (int i = 1; i < TJ_COUNT(in); i++)
        elem = tj_elem_size(n->in[i]->type.elem) > tj_elem_size(elem) ? n->in[i]->type.elem : elem;
    for (int i = 0; i < TJ_COUNT(in); i++)
        in[i] = tj_cast(b, i ? tj_reshape(b, n->in[i], TJ_DIMS(tj_count(n->in[i]))) : in[i], elem);
    tj_value *y =
        TJ_APPLY(b, &tj_op_batchnorm, in, TJ_COUNT(in), TJ_WITH(TJ_INT("axis", 1), epsilon(n)));
    return tj_reshape(b, tj_cast(b, y, x->type.elem), *tj_shape(x));
}

static void add_statistics(tj_builder *b, tj_onnx_node *n, int axis)
{
    tj_elem stash = tj_onnx_elem(b, tj_onnx_int(n, "stash_type", 1));
    tj_value *x = tj_widen(b, n->in[0]), *mean = tj_mean(b, x, tj_axes_from(x, axis));
    tj_value *variance = variance_about(b, x, mean, tj_axes_from(x, axis));
    tj_value *deviation = tj_map(b, TJ_SQRT, tj_with_number(b, TJ_ADD, variance, epsilon(n).f));
    n->out[1] = tj_cast(b, mean, stash);
    n->out[2] = tj_cast(b, tj_div(b, tj_like(b, x, 1), deviation), stash);
}

static tj_value *import_layer_norm(tj_builder *b, tj_onnx_node *n)
{
    tj_onnx_allow(n, TJ_NAMES("stash_type"));
    int axis = tj_onnx_own_axis(n, -1);
    if (n->output_count > 1)
        add_statistics(b, n, axis);
    return TJ_APPLY(b, &tj_op_layernorm, n->in, n->input_count,
                    TJ_WITH(TJ_INT("axis", axis), epsilon(n)));
}

/* The result has the type of the scale. */
static tj_value *import_rms_norm(tj_builder *b, tj_onnx_node *n)
{
    tj_onnx_allow(n, TJ_NAMES("stash_type"));
    tj_value *x = n->in[0], *scale = n->in[1];
    bool is_alike = tj_elem_equal(x->type.elem, scale->type.elem);
    tj_value *y = TJ_APPLY(b, &tj_op_rmsnorm, n->in, is_alike ? 2 : 1,
                           TJ_WITH(TJ_INT("axis", tj_onnx_own_axis(n, -1)), epsilon(n)));
    return is_alike ? y : tj_mul(b, tj_cast(b, y, scale->type.elem), scale);
}

static tj_attr over_positions(tj_builder *b, const tj_value *x)
{
    return TJ_LIST("over", tj_axes_list(b, tj_axes_from(x, 2)));
}

static tj_value *group_norm(tj_builder *b, tj_onnx_node *n, tj_value *x, tj_expr groups,
                            bool has_parameters_per_group)
{
    tj_value *in[] = {x, n->in[1], n->in[2]};
    tj_expr channels = tj_dim(x, 1), group = tj_over(tj_at(b, 0), tj_over(channels, groups));
    for (int i = 1; i < TJ_COUNT(in) && has_parameters_per_group; i++)
        in[i] =
            tj_read(b, tj_reshape(b, in[i], TJ_DIMS(groups)), TJ_DIMS(channels), TJ_DIMS(group));
    return TJ_APPLY(b, &tj_op_groupnorm, in, TJ_COUNT(in),
                    TJ_WITH(TJ_INT("axis", 1), epsilon(n), over_positions(b, x),
                            TJ_INT("groups", groups->number)));
}

static tj_value *import_group_norm(tj_builder *b, tj_onnx_node *n)
{
    tj_onnx_allow(n, TJ_NAMES("stash_type"));
    tj_expr groups = tj_number(b->exprs, tj_onnx_required_int(n, "num_groups"));
    return group_norm(b, n, n->in[0], groups, n->opset < 21 && tj_count(n->in[1]) == groups);
}

/* PyTorch writes a group norm as this, on a reshape to [batch, groups, rest]. Normalizing the image
 * itself lets the reshapes cancel, which would otherwise pin it to channels-first. */
static tj_value *import_instance_norm(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0], *image = tj_is(x, &tj_op_reshape) ? x->node->in[0] : x;
    tj_expr groups = tj_dim(x, 1);
    if (tj_rank(image) > tj_rank(x) && tj_rank(x) == 3 && tj_dim(image, 0) == tj_dim(x, 0)
        && tj_is_number(groups) && groups->number > 0
        && tj_equals(tj_modulo(tj_dim(image, 1), groups), 0))
        return tj_reshape(b, group_norm(b, n, image, groups, true), *tj_shape(x));
    return TJ_APPLY(b, &tj_op_instancenorm, n->in, n->input_count,
                    TJ_WITH(TJ_INT("axis", 1), epsilon(n), over_positions(b, x)));
}

/* Unlike the others, it adds epsilon to the deviation. */
static tj_value *import_mean_variance_norm(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = tj_widen(b, n->in[0]);
    unsigned axes = tj_onnx_axis_set(n, TJ_ONNX_NO_INPUT, tj_rank(x));
    axes = axes ? axes : 1U << 0 | 1U << 2 | 1U << 3;
    tj_value *mean = tj_mean(b, x, axes), *centred = tj_sub(b, x, mean);
    tj_value *deviation = tj_map(b, TJ_SQRT, variance_about(b, x, mean, axes));
    deviation = tj_with_number(b, TJ_ADD, deviation, tj_onnx_float(n, "epsilon", 1e-9F));
    return tj_cast(b, tj_div(b, centred, deviation), n->in[0]->type.elem);
}

static tj_value *import_lrn(tj_builder *b, tj_onnx_node *n)
{
    return TJ_APPLY(b, &tj_op_response_norm, TJ_IN(n->in[0]),
                    TJ_WITH(TJ_INT("axis", 1), TJ_INT("size", tj_onnx_required_int(n, "size")),
                            TJ_FLOAT("alpha", tj_onnx_float(n, "alpha", 1e-4F)),
                            TJ_FLOAT("beta", tj_onnx_float(n, "beta", 0.75)),
                            TJ_FLOAT("bias", tj_onnx_float(n, "bias", 1))));
}

const tj_onnx_rule tj_onnx_norm_rules[] = {
    {"BatchNormalization", import_batch_norm, 5, 5},
    {"GroupNormalization", import_group_norm, 3, 3},
    {"InstanceNormalization", import_instance_norm, 3, 3},
    {"LayerNormalization", import_layer_norm, 2, 3},
    {"LRN", import_lrn, 1, 1},
    {"MeanVarianceNormalization", import_mean_variance_norm, 1, 1},
    {"RMSNormalization", import_rms_norm, 2, 2},
    {"SimplifiedLayerNormalization", import_rms_norm, 2, 2},
    {0},
};
