/* Proofs about ranges, and the operations that simplify by them: division, modulo, min, max. */
#include <stdlib.h>

#include "ir/expr_internal.h"

/* A proof gives up after this many steps, and the expression then stays as it is. */
enum { PROOF_STEPS = 48 };

static bool proves(tj_expr e, int *steps);

/* Proves scale * factor + rest >= 0 by putting the factor at its worst. */
static bool proves_at_worst(tj_expr scale, tj_expr factor, tj_expr rest, int *steps)
{
    bool rises = scale->low >= 0;
    if (!rises && scale->high > 0)
        return false;
    tj_expr a = factor->a, b = factor->b;
    if (factor->kind == TJ_EXPR_AXIS || factor->kind == TJ_EXPR_MOD) {
        tj_expr limit = factor->kind == TJ_EXPR_AXIS ? a : b;
        if (rises)
            return proves(rest, steps);
        return limit && proves(tj_plus(rest, tj_times(scale, tj_offset(limit, -1))), steps);
    }
    if (factor->kind == TJ_EXPR_DIV) {
        /* b * floor(a / b) lies in (a - b, a], and an integer above -1 is not negative. */
        tj_expr worst = rises ? tj_offset(tj_minus(a, b), 1) : a;
        tj_expr total = tj_plus(tj_times(scale, worst), tj_times(b, rest));
        return proves(tj_plus(total, tj_offset(b, -1)), steps);
    }
    bool needs_both = rises == (factor->kind == TJ_EXPR_MIN);
    bool first = proves(tj_plus(rest, tj_times(scale, a)), steps);
    return first != needs_both ? first : proves(tj_plus(rest, tj_times(scale, b)), steps);
}

/* The factor to eliminate next: the most complex, since its bounds mention simpler ones. */
static tj_expr hardest_factor(tj_expr e)
{
    tj_expr hardest = NULL;
    for (int i = 0; i < tj_term_count(e); i++) {
        for (tj_expr rest = tj_term_at(e, i).factor; rest;) {
            tj_expr factor = rest->kind == TJ_EXPR_PRODUCT ? rest->a : rest;
            rest = rest->kind == TJ_EXPR_PRODUCT ? rest->b : NULL;
            int rank = factor->weight + (factor->axes ? 1 << 25 : 0);
            if (factor->kind != TJ_EXPR_SYMBOL
                && (!hardest || rank > hardest->weight + (hardest->axes ? 1 << 25 : 0)))
                hardest = factor;
        }
    }
    return hardest;
}

/* The terms of e that hold scale * factor, divided by it. A null factor is 1. */
static tj_expr multiples_of(tj_expr e, int64_t scale, tj_expr factor)
{
    tj_expr quotient = tj_number(e->pool, 0);
    for (int i = 0; i < tj_term_count(e); i++) {
        tj_term term = tj_term_at(e, i);
        tj_expr rest = factor ? tj_without_factors(term.factor, factor) : term.factor;
        if (rest && term.scale % scale == 0)
            quotient = tj_plus(quotient, tj_scaled(rest, term.scale / scale));
    }
    return quotient;
}

static bool proves(tj_expr e, int *steps)
{
    if (e->low >= 0 || e->high < 0 || --*steps < 0)
        return e->low >= 0;
    tj_expr factor = hardest_factor(e);
    if (!factor)
        return false;
    tj_expr scale = multiples_of(e, 1, factor);
    return proves_at_worst(scale, factor, tj_minus(e, tj_times(scale, factor)), steps);
}

bool tj_proves_nonnegative(tj_expr e)
{
    /* A step that overflows spoils only this proof. */
    bool overflowed = e->pool->overflowed;
    e->pool->overflowed = false;
    bool proved = proves(e, &(int){PROOF_STEPS}) && !e->pool->overflowed;
    e->pool->overflowed = overflowed;
    return proved;
}

bool tj_proves_within(tj_expr e, tj_expr limit)
{
    return tj_proves_nonnegative(e) && tj_proves_nonnegative(tj_offset(tj_minus(limit, e), -1));
}

/* Splits e into quotient * divisor + rest, taking out what visibly divides. */
static tj_expr split(tj_expr e, tj_expr divisor, tj_expr *rest)
{
    tj_expr quotient;
    if (tj_is_number(divisor)) {
        quotient = tj_offset(multiples_of(e, divisor->number, NULL),
                             tj_floor_div(tj_constant_term(e), divisor->number));
    } else {
        tj_term leading = tj_term_at(divisor, tj_term_count(divisor) - 1);
        quotient = multiples_of(e, leading.scale, leading.factor);
    }
    *rest = tj_minus(e, tj_times(quotient, divisor));
    if (tj_term_count(*rest) <= tj_term_count(e))
        return quotient;
    *rest = e;
    return tj_number(e->pool, 0);
}

/* A unit > 1 of the divisor with e = unit * coarse + fine and 0 <= fine < unit, or null. */
static tj_expr common_unit(tj_expr e, tj_expr divisor, tj_expr *coarse, tj_expr *fine)
{
    if (tj_term_count(divisor) > 1 || (tj_term_count(divisor) && tj_constant_term(divisor)))
        return NULL;
    int64_t scale = tj_is_number(divisor) ? divisor->number : tj_term_at(divisor, 0).scale;
    for (int i = 0; i < tj_term_count(e); i++) {
        tj_expr unit = tj_number(e->pool, tj_common_divisor(scale, tj_term_at(e, i).scale));
        if (unit->number == 1)
            continue;
        *coarse = split(e, unit, fine);
        if (tj_proves_within(*fine, unit))
            return unit;
    }
    return NULL;
}

/* The first term of e that is a bare factor of this kind. */
static tj_expr bare_factor(tj_expr e, tj_expr_kind kind)
{
    for (int i = 0; i < tj_term_count(e); i++)
        if (tj_term_at(e, i).scale == 1 && tj_term_at(e, i).factor->kind == kind)
            return tj_term_at(e, i).factor;
    return NULL;
}

static bool divides(tj_expr divisor, tj_expr e)
{
    tj_expr rest;
    split(e, divisor, &rest);
    return tj_equals(rest, 0);
}

static tj_expr divide_rest(tj_expr e, tj_expr divisor)
{
    if (tj_equals(e, 0) || tj_proves_within(e, divisor))
        return tj_number(e->pool, 0);
    tj_expr coarse, fine, unit = common_unit(e, divisor, &coarse, &fine);
    if (unit)
        return tj_over(coarse, tj_over(divisor, unit));
    tj_expr inner = bare_factor(e, TJ_EXPR_DIV);
    if (inner && (e == inner || tj_is_number(inner->b))) {
        tj_expr dividend = tj_plus(inner->a, tj_times(tj_minus(e, inner), inner->b));
        return tj_over(dividend, tj_times(inner->b, divisor));
    }
    if (e->kind == TJ_EXPR_MOD && divides(divisor, e->b))
        return tj_modulo(tj_over(e->a, divisor), tj_over(e->b, divisor));
    return tj_expr_pair(TJ_EXPR_DIV, e, divisor);
}

tj_expr tj_over(tj_expr a, tj_expr divisor)
{
    if (divisor->high <= 0)
        return tj_number(a->pool, 0);
    tj_expr rest, quotient = split(a, divisor, &rest);
    return tj_plus(quotient, divide_rest(rest, divisor));
}

tj_expr tj_modulo(tj_expr a, tj_expr divisor)
{
    if (divisor->high <= 0)
        return tj_number(a->pool, 0);
    tj_expr e;
    split(a, divisor, &e);
    if (tj_equals(e, 0) || tj_proves_within(e, divisor))
        return e;
    tj_expr coarse, fine, unit = common_unit(e, divisor, &coarse, &fine);
    if (unit)
        return tj_plus(tj_times(unit, tj_modulo(coarse, tj_over(divisor, unit))), fine);
    tj_expr inner = bare_factor(e, TJ_EXPR_MOD);
    if (inner && divides(divisor, inner->b))
        return tj_modulo(tj_plus(tj_minus(e, inner), inner->a), divisor);
    return tj_expr_pair(TJ_EXPR_MOD, e, divisor);
}

tj_expr tj_over_int(tj_expr a, int64_t divisor)
{
    return tj_over(a, tj_number(a->pool, divisor));
}

tj_expr tj_ceil_over(tj_expr a, int64_t divisor)
{
    return tj_over_int(tj_offset(a, divisor - 1), divisor);
}

static tj_expr extreme(tj_expr_kind kind, tj_expr a, tj_expr b)
{
    bool least = kind == TJ_EXPR_MIN;
    if (tj_is_number(a) && tj_is_number(b))
        return (a->number < b->number) == least ? a : b;
    /* Comparing ranges first keeps limits such as INT64_MAX out of the subtraction. */
    if (a->high <= b->low || (b->high > a->low && tj_proves_nonnegative(tj_minus(b, a))))
        return least ? a : b;
    if (b->high <= a->low || tj_proves_nonnegative(tj_minus(a, b)))
        return least ? b : a;
    bool in_order = tj_is_number(b) || (!tj_is_number(a) && a->hash < b->hash);
    return in_order ? tj_expr_pair(kind, a, b) : tj_expr_pair(kind, b, a);
}

tj_expr tj_least(tj_expr a, tj_expr b)
{
    return extreme(TJ_EXPR_MIN, a, b);
}

tj_expr tj_greatest(tj_expr a, tj_expr b)
{
    return extreme(TJ_EXPR_MAX, a, b);
}
