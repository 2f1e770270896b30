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

/* Idioms. Axes here are not negative. */

/* fn(x, number), with the number in x's type. */
tj_value *tj_with_number(tj_builder *b, tj_fn fn, tj_value *x, double number);
/* A 16-bit float, or a code's value, as f32; anything else as it is. */
tj_value *tj_widen(tj_builder *b, tj_value *x);
tj_value *tj_size_scalar(tj_builder *b, tj_expr size, tj_elem elem);
/* The index of a read that moves nothing. */
tj_dims tj_own_index(tj_builder *b, int rank);
/* A vector, or the i64 numbers 0, 1, ..., shaped to broadcast along one axis of x. */
tj_value *tj_along(tj_builder *b, tj_value *vector, const tj_value *x, int axis);
tj_value *tj_positions(tj_builder *b, const tj_value *x, int axis);
tj_value *tj_flip(tj_builder *b, tj_value *x, int axis);
tj_value *tj_pad_axis(tj_builder *b, tj_value *x, int axis, tj_expr before, tj_expr after,
                      double fill);
tj_value *tj_split_axis(tj_builder *b, tj_value *x, int axis, tj_expr outer, tj_expr inner);
/* Makes one axis of those in [begin, end). */
tj_value *tj_merge_axes(tj_builder *b, tj_value *x, int begin, int end);
/* Once a builder has failed, ranks are 0, so an axis that is counted from one may be negative. */
static inline unsigned tj_axis_bit(int axis)
{
    return axis < 0 ? 0 : 1U << axis;
}
/* A bit for each axis of x from `first` on. */
unsigned tj_axes_from(const tj_value *x, int first);
tj_value *tj_filled(tj_builder *b, tj_elem elem, tj_dims shape, double value);
tj_value *tj_as_scalar(tj_builder *b, tj_value *x);
tj_value *tj_flattened(tj_builder *b, tj_value *x);
/* One entry of an axis, which stays at length 1. */
tj_value *tj_pick(tj_builder *b, tj_value *x, int axis, int64_t position);
tj_value *tj_stack(tj_builder *b, tj_value *const *parts, int count, int axis);
/* Reading and writing at positions along one axis; along the others the positions broadcast. */
tj_value *tj_take_along(tj_builder *b, tj_value *x, tj_value *positions, int axis);
tj_value *tj_put_along(tj_builder *b, tj_value *x, tj_value *updates, tj_value *positions,
                       int axis);
/* Puts negative positions out of range, where they would count from the end. */
tj_value *tj_never_from_the_end(tj_builder *b, tj_value *positions, tj_expr size);
/* A scan. The first returns the operands as `loop` sees them, with the step number at index -1.
 * The second takes a step's results, and leaves the scan's in their place. */
tj_value **tj_begin_scan(tj_builder *b, tj_builder *loop, tj_value *const *operands, int count);
void tj_end_scan(tj_builder *b, tj_builder *loop, tj_value *const *operands, tj_expr steps,
                 int carried, tj_value **results, int count);

/* Products. */

extern const tj_op tj_op_contract, tj_op_matmul, tj_op_dense;
enum { TJ_DENSE_X, TJ_DENSE_W, TJ_DENSE_B }; /* also of the convolutions; the bias is optional */

/* The sum of x * y over the axes whose bits are set, which stay at length 1. */
tj_value *tj_contract(tj_builder *b, tj_value *x, tj_value *y, unsigned axes);
tj_value *tj_matmul(tj_builder *b, tj_value *x, tj_value *y);
/* As NumPy's. */
tj_value *tj_einsum(tj_builder *b, const char *equation, tj_value *const *in, int count);

extern const tj_op tj_op_sdpa;
enum { TJ_SDPA_Q, TJ_SDPA_K, TJ_SDPA_V, TJ_SDPA_MASK, TJ_SDPA_SECOND_MASK };
enum { TJ_GUARD_NANS = 1, TJ_GUARD_MASKED_ROWS }; /* the values of its attribute "guard" */

/* Windows, on [batch, positions..., channels]. They share the attributes strides, dilations,
 * before and after (padding), with an entry for each axis of position, or none for the default.
 * The weights of both convolutions are [window..., input channels of a group, output channels]. */

extern const tj_op tj_op_conv, tj_op_conv_transpose, tj_op_max_pool, tj_op_avg_pool,
    tj_op_overlap_add;

/* Normalization. */

extern const tj_op tj_op_batchnorm, tj_op_layernorm, tj_op_rmsnorm, tj_op_instancenorm,
    tj_op_groupnorm, tj_op_response_norm;
enum { TJ_BN_X, TJ_BN_GAMMA, TJ_BN_BETA, TJ_BN_MEAN, TJ_BN_VAR };

/* Activations. */

extern const tj_op tj_op_relu, tj_op_leaky_relu, tj_op_prelu, tj_op_thresholded_relu, tj_op_clamp,
    tj_op_sigmoid, tj_op_silu, tj_op_gelu, tj_op_hard_sigmoid, tj_op_hard_swish, tj_op_softplus,
    tj_op_softsign, tj_op_mish, tj_op_elu, tj_op_celu, tj_op_selu;

tj_value *tj_clamp(tj_builder *b, tj_value *x, double low, double high);

/* Formulas of a few other operators. */

extern const tj_op tj_op_glu, tj_op_swiglu, tj_op_nan_to_num, tj_op_noise_schedule, tj_op_flow_step,
    tj_op_adaln, tj_op_lora_apply, tj_op_fused_norm_matmul, tj_op_fused_layernorm_matmul,
    tj_op_fused_skip_norm, tj_op_fused_skip_layernorm;
enum { TJ_LORA_X, TJ_LORA_W, TJ_LORA_A, TJ_LORA_B, TJ_LORA_BIAS };

/* Sequences, and whole matrices. */

extern const tj_op tj_op_rope, tj_op_sinusoidal_embed, tj_op_kv_cache, tj_op_sample, tj_op_kron,
    tj_op_matrix_inverse, tj_op_determinant, tj_op_dft;

/* Statistics along axes. A reduced axis stays, at length 1. */

extern const tj_op tj_op_mean, tj_op_softmax, tj_op_log_softmax, tj_op_argmax, tj_op_argmin,
    tj_op_cumsum, tj_op_cumprod, tj_op_log_cumsum_exp;

tj_value *tj_mean(tj_builder *b, tj_value *x, unsigned axes);

/* Order. */

extern const tj_op tj_op_argsort, tj_op_top_k, tj_op_suppress;

tj_value *tj_argsort(tj_builder *b, tj_value *x, tj_expr count, bool descending);

/* Resampling. Element i of an interpolation lies at (i * step + offset) / divisor in its operand;
 * the attribute "source" lists those three. */

extern const tj_op tj_op_interpolate, tj_op_patchify, tj_op_unpatchify;

/* A neighbour's share in a cubic interpolation with the coefficient a. */
tj_value *tj_cubic_weight(tj_builder *b, tj_value *distance, double a);

/* Quantization. The scale and the zero point broadcast. */

extern const tj_op tj_op_quantize, tj_op_dequantize, tj_op_dynamic_quantize, tj_op_matmul_integer,
    tj_op_conv_integer, tj_op_dense_packed;

/* Numbers of at most eight bits. */

extern const tj_op tj_op_decode, tj_op_encode;
enum { TJ_TO_NEAREST, TJ_UPWARD, TJ_DOWNWARD };

/* 0 for a type that is no integer. */
int tj_integer_bits(tj_elem elem, bool *is_signed);
/* Of one element, where they are packed. */
int tj_stored_bits(tj_elem elem);
/* The fields of unsigned words, the lowest first, on a new last axis; `width` divides a word. */
tj_value *tj_bit_fields(tj_builder *b, tj_value *words, int width);
/* The first `count` of them along the last axis. */
tj_value *tj_unpack(tj_builder *b, tj_value *words, int width, tj_expr count);

/* Recurrent layers, in one direction, on [steps, batch, features]. The weights are [features or
 * hidden, gates * hidden], with the gates in the order i o f c (lstm) or z r h (gru). The results
 * are the hidden state of every step, the last one, and an lstm's last cell state. */

extern const tj_op tj_op_rnn, tj_op_gru, tj_op_lstm;
enum {
    TJ_RNN_X,
    TJ_RNN_W,
    TJ_RNN_R,
    TJ_RNN_BIAS,
    TJ_RNN_HIDDEN,
    /* An lstm's cell state, or the bias of a gru's recurrent h gate; an rnn has no such operand.
     * Optional ones follow: the length of each sequence, and an lstm's peepholes. In place of the
     * lengths, a bool [steps, batch] skips the steps where it is false, which repeat the state. */
    TJ_RNN_EXTRA,
};

#endif
