/* Sizes that a run finds: which nodes bind their symbols, and when conditions on them can be
 * tested. */
#ifndef TJ_IR_BINDING_H
#define TJ_IR_BINDING_H

#include "trijet/builder.h"

/* The symbol of a bind, or that which a while gives its number of rounds; else null. */
tj_expr tj_bound_symbol(const tj_node *node);
/* Sets, by symbol, the position from 1 of the last node that binds it, itself or in a region. */
void tj_find_binders(const tj_graph *graph, int *positions);
/* The position of the node after which a size is known; 0 if it is from the start. */
int tj_known_after(tj_expr size, const int *positions);

#endif
