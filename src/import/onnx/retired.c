/* The experimental operators that opset 10 removed. Models converted from Caffe and Core ML hold
 * them. */
#include "import/onnx/node.h"

static tj_value *import_affine(tj_builder *b, tj_onnx_node *n)
{
    tj_value *y = tj_with_number(b, TJ_MUL, n->in[0], tj_onnx_float(n, "alpha", 1));
    return tj_with_number(b, TJ_ADD, y, tj_onnx_float(n, "beta", 0));
}

/* Also ImageScaler, which has a bias for each channel. */
static tj_value *import_scale(tj_builder *b, tj_onnx_node *n)
{
    tj_value *y = tj_with_number(b, TJ_MUL, n->in[0], tj_onnx_float(n, "scale", 1));
    tj_value *bias = tj_onnx_tensor_attribute(n, "bias");
    return bias ? tj_add(b, y, tj_along(b, tj_cast(b, bias, y->type.elem), y, 1)) : y;
}

/* alpha f(beta x). */
static tj_value *import_stretched(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = tj_with_number(b, TJ_MUL, n->in[0], tj_onnx_float(n, "beta", 1));
    x = TJ_APPLY(b, n->callee.rule->op, TJ_IN(x));
    return tj_with_number(b, TJ_MUL, x, tj_onnx_float(n, "alpha", 1));
}

/* The border is left, top, right and bottom; "scale" may give the height and the width to keep. */
static tj_value *import_crop(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0];
    tj_dims border = tj_onnx_shape(n, TJ_ONNX_NO_INPUT, "border");
    tj_dims kept = tj_onnx_shape(n, TJ_ONNX_NO_INPUT, "scale");
    if (tj_rank(x) != 4 || border.count != 4 || (kept.count && kept.count != 2))
        return tj_reject(b, "it needs four axes, four borders, and two sizes or none");
    for (int i = 0; i < 2; i++) {
        tj_expr start = border.at[1 - i], rest = tj_minus(tj_dim(x, 2 + i), start);
        x = tj_narrow(b, x, 2 + i, start,
                      kept.count ? kept.at[i] : tj_minus(rest, border.at[3 - i]));
    }
    return x;
}

static tj_value *import_dynamic_slice(tj_builder *b, tj_onnx_node *n)
{
    (void)b;
    return tj_onnx_import_as(n, "Slice", n->in, n->input_count);
}

const tj_onnx_rule tj_onnx_retired_rules[] = {
    {"Affine", import_affine, 1, 1},
    {"Crop", import_crop, 1, 1},
    {"DynamicSlice", import_dynamic_slice, 3, 4},
    {"ImageScaler", import_scale, 1, 1},
    {"ParametricSoftplus", import_stretched, 1, 1, &tj_op_softplus},
    {"Scale", import_scale, 1, 1},
    {"ScaledTanh", import_stretched, 1, 1, &tj_op_map[TJ_TANH]},
    {0},
};
