/* The built-in operators. Each is a schema and a body; `trijet flows` lists their summaries. */
#ifndef TRIJET_OPS_H
#define TRIJET_OPS_H

#include "trijet/builder.h"

/* Shapes. The functions return x itself where nothing would change. */

extern const tj_op tj_op_reshape, tj_op_transpose, tj_op_broadcast, tj_op_slice, tj_op_pad,
    tj_op_slide, tj_op_gather;

tj_value *tj_reshape(tj_builder *b, tj_value *x, tj_dims shape);
/* Axis i of the result is axis order[i] of x. */
tj_value *tj_transpose(tj_builder *b, tj_value *x, tj_dims order);
tj_value *tj_move_axis(tj_builder *b, tj_value *x, int from, int to);
tj_value *tj_broadcast(tj_builder *b, tj_value *x, tj_dims shape);
/* `size` elements from `start` on, along one axis. */
tj_value *tj_narrow(tj_builder *b, tj_value *x, int axis, tj_expr start, tj_expr size);
tj_value *tj_gather(tj_builder *b, tj_value *x, tj_value *positions, int axis);
/* Adds axes of size 1 in front, up to a rank; inserts one; drops those whose bits are set. */
tj_value *tj_with_rank(tj_builder *b, tj_value *x, int rank);
tj_value *tj_unsqueeze(tj_builder *b, tj_value *x, int axis);
tj_value *tj_squeeze(tj_builder *b, tj_value *x, unsigned axes);
tj_dims tj_inverse_order(const tj_dims *order);
/* `count` times the same number. */
tj_dims tj_repeated(tj_builder *b, int64_t value, int count);

/* Products. */

extern const tj_op tj_op_contract, tj_op_matmul, tj_op_dense;
enum { TJ_DENSE_X, TJ_DENSE_W, TJ_DENSE_B }; /* also of the convolutions; the bias is optional */

/* The sum of x * y over the axes whose bits are set, which stay at length 1. */
tj_value *tj_contract(tj_builder *b, tj_value *x, tj_value *y, unsigned axes);
tj_value *tj_matmul(tj_builder *b, tj_value *x, tj_value *y);

/* Windows, on [batch, positions..., channels]. They share the attributes strides, dilations,
 * before and after (padding), with an entry for each axis of position, or none for the default.
 * The weights of both convolutions are [window..., input channels of a group, output channels]. */

extern const tj_op tj_op_conv, tj_op_conv_transpose, tj_op_max_pool, tj_op_avg_pool;

/* Normalization. */

extern const tj_op tj_op_batchnorm;
enum { TJ_BN_X, TJ_BN_GAMMA, TJ_BN_BETA, TJ_BN_MEAN, TJ_BN_VAR };

#endif
