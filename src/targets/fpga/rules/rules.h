/* The rules of our own arithmetic, and the parts of them that hls4ml's arithmetic uses too. */
#ifndef TJ_TARGETS_FPGA_RULES_RULES_H
#define TJ_TARGETS_FPGA_RULES_RULES_H

#include "targets/fpga/lowering.h"

/* tables.c: op(x), or for an operator of two operands op(x, other) or op(other, x). */
typedef struct {
    const tj_op *op;
    const tj_attr *attrs;
    double other;
    bool is_second;
} tj_curve;
tj_signal tj_tabulate(tj_lowering *l, tj_signal x, tj_curve curve, const char *role);
/* table[index], for whole numbers that are inside it. */
tj_signal tj_look_up(tj_lowering *l, tj_signal table, tj_signal index);

/* maps.c: a mask is so far below any logit that its exponential is nothing. */
#define TJ_MASKED (-1e8)
#define TJ_MASK_LEVEL (-0x1p22) /* stands for one where the logits' range is not known */
bool tj_only_feeds_softmax(const tj_value *value);

/* products.c */
/* x W + bias by the current node's operator, whose windows it takes; `bias` may be null. */
tj_signal tj_accumulate_products(tj_lowering *l, tj_signal x, tj_signal w, const tj_signal *bias,
                                 tj_hw_type accum, bool is_recurrent);
/* The sum over axes, in the stated accumulator if there is one. */
tj_signal tj_total(tj_lowering *l, tj_signal x, unsigned axes, tj_hw_type accum, bool as_tree);
/* The windows of the current pooling node, combined by max or add. */
tj_signal tj_pooled(tj_lowering *l, tj_signal x, tj_fn fn, tj_hw_type accum, bool as_tree);
/* What the current averaging node divides by, in a shape that broadcasts to its result. */
tj_numbers_in tj_averaged_counts(tj_lowering *l);

/* quantizers.c: 1 or -1; and 1, 0 or -1. */
tj_signal tj_sign_of(tj_lowering *l, tj_value *is_negative);
tj_signal tj_trit_of(tj_lowering *l, tj_value *is_up, tj_value *is_down);
bool tj_is_quantizer(const tj_node *node);
int tj_finest_fraction(tj_builder *b, const tj_node *to_fixed_each);

/* garnet.c */
typedef struct {
    tj_hw_type edge_weight, edge_weight_aggr, aggr, norm, distance, result; /* or they are chosen */
    int64_t blocks; /* of vertices, which are summed apart */
    bool narrows;   /* a product goes back to its operand's type, and a share to a whole number */
    tj_hw_type (*weight_type)(const tj_numbers_in *numbers, bool are_whole);
    tj_signal (*edge_weights)(tj_lowering *l, tj_signal distance, tj_elem type);
} tj_garnet_types;
tj_signal tj_lower_garnet(tj_lowering *l, const tj_node *node, tj_signal **in,
                          tj_garnet_types types);

/* The rules, by file. Each gives null for an operator that is not its own. */
tj_rule tj_garnet_rule(const tj_node *node);
tj_rule tj_map_rule(const tj_node *node);
tj_rule tj_movement_rule(const tj_node *node);
tj_rule tj_product_rule(const tj_node *node);
tj_rule tj_quantizer_rule(const tj_node *node);
tj_rule tj_table_rule(const tj_node *node);
tj_signal tj_lower_softmax(tj_lowering *l, const tj_node *node, tj_signal **in);

#endif
