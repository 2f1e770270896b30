/* Following an index through reads. */
#ifndef TJ_IR_VIEW_H
#define TJ_IR_VIEW_H

#include "trijet/builder.h"

/* A read that takes no positions, which costs only index arithmetic. */
bool tj_is_view(const tj_node *node);
/* A view that keeps every element in its place in memory. */
bool tj_is_relabel(const tj_node *node);
/* The index in a view's operand of the element at `index`. */
tj_dims tj_source_index(const tj_node *view, const tj_dims *index);
/* The index in an operand that broadcasts, of the element at `index` of the result. */
tj_dims tj_broadcast_index(const tj_value *operand, const tj_dims *index);

#endif
