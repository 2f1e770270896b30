/* How a kernel reaches its operands: through views, and with what is constant computed ahead. */
#ifndef TJ_CODEGEN_ACCESS_H
#define TJ_CODEGEN_ACCESS_H

#include "trijet/builder.h"

bool tj_is_constant_view(const tj_value *value);
tj_value *tj_copy_constant_view(tj_builder *scratch, const tj_value *value);
/* A value that depends only on constants, as a constant, however large. */
tj_value *tj_computed(tj_builder *b, tj_value *value);
/* The node's first result for constant operands, however large; else null. */
tj_value *tj_compute(tj_builder *b, const tj_node *node, tj_value *const *operands);

enum { TJ_MAX_VIEWS = 8 };

/* A chain of views, as one access to memory. */
typedef struct {
    const tj_value *base;
    tj_expr offset;
    int bound_count; /* the element is zero unless each index[i] is in [0, limit[i]) */
    tj_expr index[2 * TJ_MAX_RANK], limit[2 * TJ_MAX_RANK];
} tj_access;
/* Follows at most `depth` views, and none that pads with anything but zero. */
tj_access tj_resolve_views(const tj_value *value, tj_dims index, int depth);
/* The axes on which a padded read can leave its operand, as bits. */
unsigned tj_unsafe_axes(const tj_node *read_node);

#endif
