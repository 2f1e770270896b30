/* Matrix products. */
#include <math.h>

#include "import/onnx/node.h"

static tj_value *import_matmul(tj_builder *b, tj_onnx_node *n)
{
    return tj_matmul(b, n->in[0], n->in[1]);
}

static tj_value *scaled(tj_builder *b, tj_value *x, double factor)
{
    if (!tj_is_float(x->type.elem) && factor != floor(factor))
        return tj_reject(b, "integers cannot be scaled by %g", factor);
    return factor == 1 ? x : tj_with_number(b, TJ_MUL, x, factor);
}

static tj_value *import_gemm(tj_builder *b, tj_onnx_node *n)
{
    tj_onnx_allow(n, TJ_NAMES("broadcast"));
    tj_value *x = n->in[0];
    if (tj_rank(n->in[1]) != 2 || (n->opset < 29 && tj_rank(x) != 2))
        return tj_reject(b, "A and B must be matrices, but have the ranks %d and %d", tj_rank(x),
                         tj_rank(n->in[1]));
    if (tj_onnx_int(n, "transA", 0) && tj_rank(x) > 1)
        x = tj_move_axis(b, x, -2, -1);
    tj_value *w = tj_move_axis(b, n->in[1], 0, tj_onnx_int(n, "transB", 0) != 0);
    double alpha = tj_onnx_float(n, "alpha", 1), beta = tj_onnx_float(n, "beta", 1);
    tj_value *c = n->in[2] && beta != 0 ? scaled(b, n->in[2], beta) : NULL;
    if (w->blob && alpha == 1 && c && tj_count(c) == tj_dim(w, 1) && tj_dim(c, -1) == tj_dim(w, 1))
        return TJ_APPLY(b, &tj_op_dense, TJ_IN(x, w, tj_reshape(b, c, TJ_DIMS(tj_dim(w, 1)))));
    tj_value *y =
        scaled(b, TJ_APPLY(b, w->blob ? &tj_op_dense : &tj_op_matmul, TJ_IN(x, w)), alpha);
    return c ? tj_add(b, y, c) : y;
}

static tj_value *import_einsum(tj_builder *b, tj_onnx_node *n)
{
    return tj_einsum(b, tj_onnx_text(n, "equation", ""), n->in, n->input_count);
}

static tj_value *import_det(tj_builder *b, tj_onnx_node *n)
{
    return TJ_APPLY(b, &tj_op_determinant, TJ_IN(n->in[0]));
}

/* A sum of products rather than a contraction, which would store a matrix for each choice. */
static tj_value *import_grouped_matmul(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = tj_widen(b, n->in[0]), *groups = n->in[2];
    if (tj_rank(x) != 2 || tj_rank(n->in[1]) != 3 || tj_rank(groups) != 2)
        return tj_reject(b, "it needs a matrix, a stack of matrices, and a matrix of groups");
    int inner = tj_onnx_int(n, "transB", 0) ? 3 : 2;
    tj_value *w = tj_widen(b, tj_gather(b, n->in[1], groups, 0));
    tj_require_equal(b, tj_dim(x, 1), tj_dim(w, inner), "the inner dimensions of a matrix product");
    x = tj_unsqueeze(b, tj_unsqueeze(b, x, 1), 5 - inner);
    tj_value *y = tj_squeeze(b, tj_reduce(b, TJ_ADD, tj_mul(b, x, w), tj_axis_bit(inner)),
                             tj_axis_bit(inner));
    y = n->in[3] ? tj_add(b, y, tj_widen(b, tj_gather(b, n->in[3], groups, 0))) : y;
    return tj_cast(b, y, n->in[0]->type.elem);
}

const tj_onnx_rule tj_onnx_product_rules[] = {
    {"Det", import_det, 1, 1},       {"Einsum", import_einsum, 1, TJ_ANY_COUNT},
    {"Gemm", import_gemm, 2, 3},     {"GroupedMatMul", import_grouped_matmul, 3, 4},
    {"MatMul", import_matmul, 2, 2}, {0},
};
