/* Matrix products. All are one contraction, which is what targets build fast kernels for. */
#include "ops/families.h"

static tj_value *contract_body(tj_builder *b, const tj_node *node)
{
    if (tj_rank(node->in[0]) != tj_rank(node->in[1]))
        return tj_reject(b, "the operands of a contraction must have the same rank");
    tj_value *products = TJ_APPLY(b, &tj_op_map[TJ_MUL], TJ_IN(node->in[0], node->in[1]));
    return tj_reduce(b, TJ_ADD, products, tj_attr_axes(node, "axes"));
}

const tj_op tj_op_contract = {
    .name = "contract",
    .summary = "The sum of a broadcast product over axes, which stay at length 1.",
    .input_count = 2,
    TJ_SCHEMA({.name = "axes", .kind = TJ_ATTR_AXES}),
    .body = contract_body,
};

tj_value *tj_contract(tj_builder *b, tj_value *x, tj_value *y, unsigned axes)
{
    tj_dims shape = tj_common_shape(b, tj_shape(x), tj_shape(y));
    x = tj_align(b, tj_with_rank(b, x, shape.count), &shape);
    y = tj_align(b, tj_with_rank(b, y, shape.count), &shape);
    return TJ_APPLY(b, &tj_op_contract, TJ_IN(x, y),
                    TJ_WITH(TJ_LIST("axes", tj_axes_list(b, axes))));
}

static tj_value *matmul_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0], *y = node->in[1];
    if (!tj_rank(x) || !tj_rank(y))
        return tj_reject(b, "a matrix product cannot take a scalar");
    bool has_rows = tj_rank(x) > 1, has_columns = tj_rank(y) > 1;
    tj_require_equal(b, tj_dim(x, -1), tj_dim(y, has_columns ? -2 : -1),
                     "the inner dimensions of a matrix product");
    x = tj_unsqueeze(b, tj_with_rank(b, x, 2), -1);
    y = tj_unsqueeze(b, has_columns ? y : tj_unsqueeze(b, y, -1), -3);
    int inner = (int)tj_max(tj_max(tj_rank(x), tj_rank(y)) - 2, 1);
    unsigned dropped = tj_axis_bit(inner) | (has_rows ? 0 : tj_axis_bit(inner - 1))
                       | (has_columns ? 0 : tj_axis_bit(inner + 1));
    /* Sizes that are only checked to be equal must also be written alike. */
    y = tj_narrow(b, y, -2, tj_number(b->exprs, 0), tj_dim(x, -2));
    return tj_squeeze(b, tj_contract(b, x, y, tj_axis_bit(inner)), dropped);
}

const tj_op tj_op_matmul = {
    .name = "matmul",
    .summary = "A matrix product, batched with broadcasting as in NumPy.",
    .input_count = 2,
    .body = matmul_body,
};

tj_value *tj_matmul(tj_builder *b, tj_value *x, tj_value *y)
{
    return TJ_APPLY(b, &tj_op_matmul, TJ_IN(x, y));
}

static tj_value *dense_body(tj_builder *b, const tj_node *node)
{
    tj_value *w = node->in[TJ_DENSE_W];
    if (tj_rank(w) != 2)
        return tj_reject(b, "the weights of a dense layer must be a matrix");
    tj_value *y = tj_matmul(b, node->in[TJ_DENSE_X], w);
    return node->input_count > TJ_DENSE_B
               ? tj_add(b, y, tj_reshape(b, node->in[TJ_DENSE_B], TJ_DIMS(tj_dim(w, 1))))
               : y;
}

const tj_op tj_op_dense = {
    .name = "dense",
    .summary = "x W + bias, along the last axis.",
    .input_count = 2,
    .optional_inputs = 1,
    .body = dense_body,
};

const tj_op *const tj_product_ops[] = {&tj_op_contract, &tj_op_matmul, &tj_op_dense, NULL};
