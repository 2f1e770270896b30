/* The axes of products, as generators see them. Each axis of a contraction is summed (depth), or
 * belongs to one operand (rows of x, columns of w) or to both (batch). */
#ifndef TJ_CODEGEN_CONTRACTION_H
#define TJ_CODEGEN_CONTRACTION_H

#include "trijet/ops.h"

enum { TJ_BATCH, TJ_ROWS, TJ_COLUMNS, TJ_DEPTH, TJ_AXIS_KINDS };

typedef struct {
    const tj_node *node;
    const tj_value *x, *w;
    int kind[TJ_MAX_RANK];
    tj_dims sizes[TJ_AXIS_KINDS];
    tj_expr extent[TJ_AXIS_KINDS];
} tj_contraction;

tj_contraction tj_contraction_of(const tj_node *node);
/* An index over all axes, from the digits of each kind. */
tj_dims tj_join_digits(const tj_contraction *p, const tj_dims *digits);
/* The index in an operand or in the result, for a position of each kind; null means 0. */
tj_dims tj_contraction_index(const tj_contraction *p, const tj_value *value, tj_expr batch,
                             tj_expr row, tj_expr column, tj_expr k);

/* An sdpa with fixed widths, none of whose sizes broadcasts only at run time. */
bool tj_is_regular_attention(const tj_node *node);
/* The index in one of its operands or in its result. `head` counts over the batch too. */
tj_dims tj_attention_index(const tj_node *sdpa, const tj_value *value, tj_expr head, tj_expr row,
                           tj_expr column);

#endif
