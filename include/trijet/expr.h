/* Integer expressions: the dimensions of a type and the indices of a read.
 *
 * An expression is a polynomial over symbols (sizes known at run time), axes (loop variables) and
 * the factors floor division, modulo, min and max. Expressions are kept in one canonical form and
 * interned, so equal pointers mean equal values. */
#ifndef TRIJET_EXPR_H
#define TRIJET_EXPR_H

#include "trijet/base.h"

enum {
    TJ_MAX_RANK = 16,
    TJ_MAX_AXES = 64,
    TJ_MAX_SYMBOL = INT32_MAX, /* the largest size a symbol can stand for */
};

typedef const struct tj_expr_node *tj_expr;

typedef struct {
    tj_arena *arena;
    tj_table interned;
    TJ_VEC(tj_expr) symbols; /* by number */
    const int64_t *typical;  /* by symbol, once a target has chosen: for tj_typical */
    bool overflowed;         /* some constant left 64 bits; the builder reports it */
} tj_exprs;

typedef enum {
    TJ_EXPR_AXIS,
    TJ_EXPR_SYMBOL,
    TJ_EXPR_PRODUCT,
    TJ_EXPR_DIV,
    TJ_EXPR_MOD,
    TJ_EXPR_MIN,
    TJ_EXPR_MAX,
    TJ_EXPR_SUM, /* a constant is a sum of no terms */
} tj_expr_kind;

typedef struct {
    int64_t scale;
    tj_expr factor;
} tj_term;

struct tj_expr_node {
    tj_exprs *pool;
    tj_expr_kind kind;
    int64_t number;   /* a sum's constant, or which axis or symbol */
    const char *name; /* of a symbol */
    tj_expr a, b;     /* operands; `a` of an axis is its extent, if known */
    const tj_term *terms;
    int term_count;
    int weight;       /* nodes in the tree, as a measure of simplicity */
    bool symbolic;    /* it depends on a symbol */
    double low, high; /* bounds on the value */
    uint64_t axes;    /* a bit for each axis it depends on */
    uint64_t hash;    /* of the structure: the same on every run */
};

/* A shape, an index, or any other short list. */
typedef struct {
    int count;
    tj_expr at[TJ_MAX_RANK];
} tj_dims;

tj_expr tj_number(tj_exprs *pool, int64_t value);
tj_expr tj_symbol(tj_exprs *pool, const char *name);
/* A variable in [0, extent); a null extent leaves it open. */
tj_expr tj_axis(tj_exprs *pool, int number, tj_expr extent);

tj_expr tj_plus(tj_expr a, tj_expr b);
tj_expr tj_minus(tj_expr a, tj_expr b);
tj_expr tj_times(tj_expr a, tj_expr b);
tj_expr tj_offset(tj_expr a, int64_t amount);
tj_expr tj_scaled(tj_expr a, int64_t scale);
/* Floor division and its remainder. A divisor below 1 gives some number, and never a trap: n / n is
 * 1 even for an empty tensor. */
tj_expr tj_over(tj_expr a, tj_expr divisor);
tj_expr tj_modulo(tj_expr a, tj_expr divisor);
tj_expr tj_over_int(tj_expr a, int64_t divisor);
tj_expr tj_ceil_over(tj_expr a, int64_t divisor);
tj_expr tj_least(tj_expr a, tj_expr b);
tj_expr tj_greatest(tj_expr a, tj_expr b);

static inline bool tj_is_number(tj_expr e)
{
    return e->kind == TJ_EXPR_SUM && e->term_count == 0;
}

static inline bool tj_equals(tj_expr e, int64_t value)
{
    return tj_is_number(e) && e->number == value;
}

/* True only when it can be proved for all values of the symbols and axes. */
bool tj_proves_nonnegative(tj_expr e);
bool tj_proves_within(tj_expr e, tj_expr limit); /* 0 <= e < limit */
/* Puts values[n], where it is not null, in place of axis n. */
tj_expr tj_substitute(tj_expr e, const tj_expr *values, int count);
tj_expr tj_substitute_axis(tj_expr e, tj_expr axis, tj_expr value);
/* The s with e = s * axis + rest, where neither depends on the axis; null if there is none. */
tj_expr tj_slope(tj_expr e, tj_expr axis);
/* The value for the given symbols, by number. It must have no axes. */
int64_t tj_evaluate(tj_expr e, const int64_t *symbols);
/* For cost models: the value with every symbol fairly large, and with each at its typical size. */
double tj_estimate(tj_expr e);
double tj_typical(tj_expr e);
const char *tj_expr_text(tj_expr e);

void tj_dims_push(tj_dims *dims, tj_expr e);
tj_dims tj_numbers(tj_exprs *pool, const int64_t *values, int count);
#define TJ_NUMBERS(pool, ...) \
    tj_numbers(pool, (const int64_t[]){__VA_ARGS__}, TJ_COUNT(((const int64_t[]){__VA_ARGS__})))
#define TJ_DIMS(...) ((tj_dims){TJ_COUNT(((tj_expr[]){__VA_ARGS__})), {__VA_ARGS__}})
tj_dims tj_dims_range(const tj_dims *dims, int begin, int end);
/* The entries of a list in the given order: the shape or the order after a transpose. */
tj_dims tj_permuted(const tj_dims *list, const tj_dims *order);
/* The last axis whose size is not 1; else 0. */
int tj_last_long_axis(const tj_dims *shape);
bool tj_dims_equal(const tj_dims *a, const tj_dims *b);
bool tj_dims_static(const tj_dims *dims);
tj_expr tj_product(tj_exprs *pool, const tj_dims *dims);
/* Axes first, first + 1, ..., each with its extent. */
tj_dims tj_axes_over(tj_exprs *pool, const tj_dims *shape, int first);
/* The row-major position of an index, and back. */
tj_expr tj_flatten(tj_exprs *pool, const tj_dims *shape, const tj_dims *index);
tj_dims tj_unflatten(const tj_dims *shape, tj_expr position);
const char *tj_dims_text(tj_arena *arena, const tj_dims *dims);

#endif
