/* What back ends need to know about scalar functions. */
#ifndef TJ_IR_MAPS_H
#define TJ_IR_MAPS_H

#include "trijet/builder.h"

/* A function of a, b and c as C text. */
const char *tj_fn_formula(tj_fn fn, bool is_float);
/* operands[0][i] = the map of operands[0][i], operands[1][i], ... */
void tj_map_cells(const tj_node *map, tj_cell *const *operands, int count);
/* The erf or tanh whose only use is that this node adds 1, or null. Far below zero the sum would
 * cancel every digit, so it is computed as one function. */
const tj_node *tj_raised_by_one(const tj_node *node);
/* cells[i] = 1 + odd(cells[i]). */
void tj_raise_cells(const tj_node *odd, tj_cell *cells, int count);
/* totals[i] = fn(totals[i], items[i]), unrounded. */
void tj_combine_cells(tj_fn fn, tj_elem elem, tj_cell *totals, const tj_cell *items, int count);
/* The result of a reduction over nothing. */
tj_cell tj_neutral_cell(tj_fn fn, tj_elem elem);

#endif
