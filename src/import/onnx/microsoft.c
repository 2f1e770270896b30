/* The fused layers that onnxruntime's optimizers write, in the domain com.microsoft. */
#include "import/onnx/node.h"

static tj_value *gelu(tj_builder *b, tj_value *x, int tanh)
{
    return TJ_APPLY(b, &tj_op_gelu, TJ_IN(x), TJ_WITH(TJ_INT("tanh", tanh)));
}

static tj_value *import_gelu(tj_builder *b, tj_onnx_node *n)
{
    return gelu(b, tj_onnx_with_bias(b, n->in[0], n->in[1]), n->callee.rule->variant);
}

static tj_value *import_quick_gelu(tj_builder *b, tj_onnx_node *n)
{
    tj_value *scaled = tj_with_number(b, TJ_MUL, n->in[0], tj_onnx_float(n, "alpha", 1.702F));
    return tj_mul(b, n->in[0], TJ_APPLY(b, &tj_op_sigmoid, TJ_IN(scaled)));
}

static tj_value *import_bias_split_gelu(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = tj_add(b, n->in[0], n->in[1]);
    tj_expr half = tj_over_int(tj_dim(x, -1), 2);
    tj_value *gate = gelu(b, tj_narrow(b, x, -1, half, half), 0);
    return tj_mul(b, tj_narrow(b, x, -1, tj_number(b->exprs, 0), half), gate);
}

static tj_value *import_bias_add(tj_builder *b, tj_onnx_node *n)
{
    return tj_add(b, tj_add(b, n->in[0], n->in[1]), n->in[2]);
}

static tj_value *normalize(tj_builder *b, tj_onnx_node *n, tj_value *x, tj_value *scale,
                           tj_value *shift)
{
    tj_value *in[] = {x, scale, shift};
    return TJ_APPLY(b, n->callee.rule->op, in, shift ? 3 : 2,
                    TJ_WITH(TJ_FLOAT("eps", tj_onnx_float(n, "epsilon", 1e-12F))));
}

static tj_value *import_skip_norm(tj_builder *b, tj_onnx_node *n)
{
    bool shifts = n->callee.rule->op == &tj_op_layernorm;
    n->out[3] = tj_add(b, tj_onnx_with_bias(b, n->in[0], n->in[3 + shifts]), n->in[1]);
    return normalize(b, n, n->out[3], n->in[2], shifts ? n->in[3] : NULL);
}

static tj_value *import_embed_layer_norm(tj_builder *b, tj_onnx_node *n)
{
    enum { IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, SCALE, SHIFT, MASK, POSITION_IDS };
    tj_onnx_allow(n, TJ_NAMES("mask_index_type"));
    tj_value *const *in = n->in;
    if (!in[WORDS] || !in[POSITIONS] || !in[SCALE] || !in[SEGMENT_IDS] != !in[SEGMENTS]
        || tj_rank(in[IDS]) != 2)
        return tj_reject(b, "it needs a matrix of ids, a table for each kind of them, and a scale");
    tj_value *places = in[POSITION_IDS] ? in[POSITION_IDS] : tj_positions(b, in[IDS], 1);
    tj_value *sum = tj_gather(b, in[WORDS], in[IDS], 0);
    sum = tj_add(b, sum, tj_gather(b, in[POSITIONS], places, 0));
    sum = in[SEGMENTS] ? tj_add(b, sum, tj_gather(b, in[SEGMENTS], in[SEGMENT_IDS], 0)) : sum;
    n->out[1] = in[MASK] ? tj_flattened(b, tj_reduce(b, TJ_ADD, in[MASK], 2))
                         : tj_filled(b, TJ_ELEM(TJ_I32), TJ_DIMS(tj_dim(in[IDS], 0)), 0);
    n->out[2] = sum;
    return normalize(b, n, sum, in[SCALE], in[SHIFT]);
}

static tj_value *import_fused_matmul(tj_builder *b, tj_onnx_node *n)
{
    tj_value *in[] = {n->in[0], n->in[1]};
    for (int i = 0; i < 2; i++) {
        if (tj_onnx_int(n, i ? "transBatchB" : "transBatchA", 0) && tj_rank(in[i]) > 2)
            in[i] = tj_move_axis(b, in[i], 0, -2);
        if (tj_onnx_int(n, i ? "transB" : "transA", 0) && tj_rank(in[i]) > 1)
            in[i] = tj_move_axis(b, in[i], -1, -2);
    }
    return tj_with_number(b, TJ_MUL, tj_matmul(b, in[0], in[1]), tj_onnx_float(n, "alpha", 1));
}

/* The activation's parameters come in the order of its operator's attributes. */
static tj_value *activate(tj_builder *b, tj_onnx_node *n, tj_value *x)
{
    const char *name = tj_onnx_text(n, "activation", "");
    const tj_onnx_rule *rule = tj_onnx_find(&n->scope->model->rules, name);
    const tj_op *op = !strcmp(name, "Clip") ? &tj_op_clamp : rule ? rule->op : NULL;
    if (!op || op->input_count != 1 || (op->traits & TJ_ELEMENTWISE) != TJ_ELEMENTWISE)
        return *name ? tj_reject(b, "the activation \"%s\" is not supported", name) : x;
    const TjOnnx__Attribute *list = tj_onnx_attribute(n, "activation_params", TJ_ONNX_FLOATS);
    tj_attrs attrs = {0};
    for (int i = 0; i < op->attr_count; i++) {
        const char *own = op->attrs[i].name;
        double value = tj_onnx_float(n, tj_format(b->arena, "activation_%s", own), op->attrs[i].f);
        TJ_PUSH(b->arena, attrs,
                TJ_FLOAT(own, list && i < (int)list->n_floats ? list->floats[i] : value));
    }
    return TJ_APPLY(b, op, TJ_IN(x), attrs.at, attrs.count);
}

static tj_value *import_fused_gemm(tj_builder *b, tj_onnx_node *n)
{
    return activate(b, n, tj_onnx_import_as(n, "Gemm", n->in, n->input_count));
}

static tj_value *import_fused_conv(tj_builder *b, tj_onnx_node *n)
{
    tj_value *y = tj_onnx_import_as(n, "Conv", n->in, n->in[2] ? 3 : 2);
    return activate(b, n, tj_onnx_with_bias(b, y, n->in[3]));
}

const tj_onnx_rule tj_onnx_microsoft_rules[] = {
    {"com.microsoft.BiasAdd", import_bias_add, 3, 3},
    {"com.microsoft.BiasGelu", import_gelu, 2, 2},
    {"com.microsoft.BiasSplitGelu", import_bias_split_gelu, 2, 2},
    {"com.microsoft.EmbedLayerNormalization", import_embed_layer_norm, 1, 9, &tj_op_layernorm},
    {"com.microsoft.FastGelu", import_gelu, 1, 2, .variant = 1},
    {"com.microsoft.FusedConv", import_fused_conv, 2, 4},
    {"com.microsoft.FusedGemm", import_fused_gemm, 2, 3},
    {"com.microsoft.FusedMatMul", import_fused_matmul, 2, 2},
    {"com.microsoft.Gelu", import_gelu, 1, 1},
    {"com.microsoft.QuickGelu", import_quick_gelu, 1, 1},
    {"com.microsoft.SkipLayerNormalization", import_skip_norm, 3, 5, &tj_op_layernorm},
    {"com.microsoft.SkipSimplifiedLayerNormalization", import_skip_norm, 3, 4, &tj_op_rmsnorm},
    {0},
};
