/* Expressions that were stored as text. */
#ifndef TJ_IR_FORMULA_H
#define TJ_IR_FORMULA_H

#include "trijet/graph.h"

/* parse.c: reads what tj_expr_text wrote. A name that the module lacks becomes a new symbol. */
tj_status tj_parse_formula(tj_module *module, const char *text, tj_expr *formula);
/* expr.c: the highest number of a symbol or an axis in it, or -1. */
int tj_last_symbol(tj_expr e);

#endif
