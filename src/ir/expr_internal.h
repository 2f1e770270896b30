/* What the files of the expression algebra share. */
#ifndef TJ_IR_EXPR_INTERNAL_H
#define TJ_IR_EXPR_INTERNAL_H

#include "trijet/expr.h"

/* A node of a two-operand kind, as given. */
tj_expr tj_expr_pair(tj_expr_kind kind, tj_expr a, tj_expr b);

/* Any expression seen as a sum. */
static inline int tj_term_count(tj_expr e)
{
    return e->kind == TJ_EXPR_SUM ? e->term_count : 1;
}

static inline tj_term tj_term_at(tj_expr e, int i)
{
    return e->kind == TJ_EXPR_SUM ? e->terms[i] : (tj_term){1, e};
}

static inline int64_t tj_constant_term(tj_expr e)
{
    return e->kind == TJ_EXPR_SUM ? e->number : 0;
}

static inline int64_t tj_floor_div(int64_t a, int64_t b)
{
    return b > 0 ? a / b - (a % b < 0) : 0;
}

/* product / divisor for two products of factors; null unless it divides exactly. */
tj_expr tj_without_factors(tj_expr product, tj_expr divisor);
/* Rebuilds e with each operand passed through `change`. */
tj_expr tj_expr_rebuild(tj_expr e, tj_expr (*change)(tj_expr, const void *), const void *context);

static inline int64_t tj_common_divisor(int64_t a, int64_t b)
{
    return b ? tj_common_divisor(b, a % b) : tj_max(a, -a);
}

#endif
