/* `Arithmetic: hls4ml`: the casts, tables and inferred types of hls4ml 1.3, bit for bit. A layer
 * that hls4ml lacks keeps our own rule. */
#ifndef TJ_TARGETS_FPGA_HLS4ML_ARITHMETIC_H
#define TJ_TARGETS_FPGA_HLS4ML_ARITHMETIC_H

#include "targets/fpga/rules/rules.h"

/* types.c */
/* The type of a role if it is stated, and else `inferred` within the model's maximum. */
tj_hw_type tj_hls4ml_type_or(const tj_lowering *l, const char *role, tj_elem inferred);
tj_hw_type tj_hls4ml_result_type(const tj_lowering *l, const tj_value *result, tj_signal x);
bool tj_hls4ml_is_auto(const tj_config *config, const tj_layer *layer, const char *role);
/* Whether a linear activation is dropped. */
bool tj_hls4ml_drops_linear(const tj_config *config, const tj_layer *before,
                            const tj_layer *linear);

/* layers.c */
tj_rule tj_hls4ml_rule(const tj_node *node);
/* x W + bias. A null bias is zero. */
tj_signal tj_hls4ml_product(tj_lowering *l, tj_signal x, tj_signal w, const tj_signal *bias,
                            tj_hw_type accum, bool is_recurrent);
/* Replaces a batch norm that a binary or ternary activation follows; null if none does. */
tj_value *tj_hls4ml_thresholds(tj_builder *b, const tj_node *activation, tj_value *x,
                               tj_value *scale, tj_value *shift);
extern const tj_op tj_op_thresholds;

/* activations.c */
tj_rule tj_hls4ml_activation_rule(const tj_node *node);
/* An activation by its operator's name, without the cast of its result. A hard one takes its slope
 * and shift from the current node. */
tj_signal tj_hls4ml_activate(tj_lowering *l, const char *name, tj_signal x);
/* table[trunc(x * scale) + offset], or the nearest entry. */
tj_signal tj_hls4ml_look_up(tj_lowering *l, tj_signal table, tj_signal x, double scale,
                            int64_t offset);
/* A float function at first, first + step, ..., in a type. */
tj_signal tj_hls4ml_table(tj_lowering *l, float (*function)(float), double first, double step,
                          int64_t size, tj_elem type, const char *role);

tj_signal tj_hls4ml_softmax(tj_lowering *l, const tj_node *node, tj_signal **in);

/* recurrent.c */
tj_rule tj_hls4ml_recurrent_rule(const tj_node *node);
/* A gru that has all of its recurrent bias as its last operand, to be rounded on its own. */
extern const tj_op tj_op_gru_with_two_biases;
tj_status tj_hls4ml_split_gru_bias(tj_builder *b, tj_node *gru);

/* garnet.c */
tj_signal tj_hls4ml_garnet(tj_lowering *l, const tj_node *node, tj_signal **in);

#endif
