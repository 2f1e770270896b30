/* For targets that add control flow of their own. */
#ifndef TJ_IR_CONTROL_H
#define TJ_IR_CONTROL_H

#include "trijet/builder.h"

/* The types of `if`, and of any other TJ_ATOM_IF operator, whose condition is a region's number. */
void tj_infer_branches(tj_builder *b, tj_node *node);

#endif
