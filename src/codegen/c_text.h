/* Expressions, types and scalar functions as C text, for every emitter. */
#ifndef TJ_CODEGEN_C_TEXT_H
#define TJ_CODEGEN_C_TEXT_H

#include "trijet/builder.h"

/* Symbol n is the variable sn; axis n is axis_names[n]. */
const char *tj_c_expr(tj_expr e, const char *const *axis_names);

/* The type in memory, and the type that arithmetic is done in. */
const char *tj_c_storage_type(tj_elem elem);
const char *tj_c_type(tj_elem elem);
const char *tj_c_from_storage(tj_arena *arena, tj_elem elem, const char *code);
const char *tj_c_to_storage(tj_arena *arena, tj_elem elem, const char *code);

const char *tj_c_literal(tj_arena *arena, tj_elem elem, tj_cell cell);
/* A scalar function of variables or literals whose type is `from`. */
const char *tj_c_function(tj_arena *arena, tj_fn fn, tj_elem from, tj_elem to,
                          const char *const *operands);

#endif
