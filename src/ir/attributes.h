/* Notes and attributes that may be absent. */
#ifndef TJ_IR_ATTRIBUTES_H
#define TJ_IR_ATTRIBUTES_H

#include "trijet/graph.h"

/* A note of another kind counts as absent, since users write notes too. */
int64_t tj_int_note(const tj_node *node, const char *name, int64_t fallback);
const char *tj_text_note(const tj_node *node, const char *name, const char *fallback);
void tj_copy_notes(tj_node *to, const tj_node *from);

/* A stride, a padding or the like along one axis of position, where the list may be empty. A
 * negative axis counts from the last, and may lie before the first. */
tj_expr tj_window_size(const tj_node *node, const char *name, int axis, int64_t fallback);
/* The same, where it is known to be a number. */
int64_t tj_window_entry(const tj_node *node, const char *name, int axis, int64_t fallback);

#endif
