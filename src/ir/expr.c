/* The canonical form of expressions: interning, sums and products. */
#include <math.h>
#include <string.h>

#include "ir/expr_internal.h"
#include "ir/formula.h"

/* Expressions share their parts, so the weight can double at each step, and walks would not end. */
enum { MAX_TERMS = 96, MAX_WEIGHT = 1 << 17, TYPICAL_SIZE = 64 };

static void bound_product(struct tj_expr_node *e)
{
    double corners[] = {e->a->low * e->b->low, e->a->low * e->b->high, e->a->high * e->b->low,
                        e->a->high * e->b->high};
    e->low = fmin(fmin(corners[0], corners[1]), fmin(corners[2], corners[3]));
    e->high = fmax(fmax(corners[0], corners[1]), fmax(corners[2], corners[3]));
}

static void bound_quotient(struct tj_expr_node *e)
{
    double least = fmax(e->b->low, 1), most = fmax(e->b->high, 1);
    e->low = floor(e->a->low / (e->a->low < 0 ? least : most));
    e->high = floor(e->a->high / (e->a->high < 0 ? most : least));
    if (e->b->low < 1) {
        e->low = fmin(e->low, 0);
        e->high = fmax(e->high, 0);
    }
}

static void bound_sum(struct tj_expr_node *e)
{
    e->low = e->high = (double)e->number;
    for (int i = 0; i < e->term_count; i++) {
        tj_term term = e->terms[i];
        e->low += (double)term.scale * (term.scale > 0 ? term.factor->low : term.factor->high);
        e->high += (double)term.scale * (term.scale > 0 ? term.factor->high : term.factor->low);
    }
}

static void bound(struct tj_expr_node *e)
{
    switch (e->kind) {
    case TJ_EXPR_AXIS: e->high = e->a ? fmax(e->a->high - 1, 0) : 0x1p62; break;
    case TJ_EXPR_SYMBOL: e->high = TJ_MAX_SYMBOL; break;
    case TJ_EXPR_PRODUCT: bound_product(e); break;
    case TJ_EXPR_DIV: bound_quotient(e); break;
    case TJ_EXPR_MOD: e->high = fmax(e->b->high - 1, 0); break;
    case TJ_EXPR_SUM: bound_sum(e); break;
    case TJ_EXPR_MIN:
    case TJ_EXPR_MAX: {
        double (*pick)(double, double) = e->kind == TJ_EXPR_MIN ? fmin : fmax;
        e->low = pick(e->a->low, e->b->low);
        e->high = pick(e->a->high, e->b->high);
    }
    }
}

static void absorb(struct tj_expr_node *e, tj_expr part)
{
    if (part && e->kind != TJ_EXPR_AXIS) {
        e->axes |= part->axes;
        e->symbolic |= part->symbolic;
        e->weight = (int)tj_min(e->weight + part->weight, 1 << 24);
    }
}

static tj_expr find_or_add(struct tj_expr_node node)
{
    uint64_t key[4 + 2 * MAX_TERMS];
    size_t words = 0;
    key[words++] = node.kind;
    key[words++] = node.name ? tj_hash(node.name, strlen(node.name), 0) : (uint64_t)node.number;
    key[words++] = node.a ? node.a->hash : 0;
    key[words++] = node.b ? node.b->hash : 0;
    for (int i = 0; i < node.term_count; i++) {
        key[words++] = (uint64_t)node.terms[i].scale;
        key[words++] = node.terms[i].factor->hash;
    }
    tj_arena *arena = node.pool->arena;
    void **slot = tj_table_slot(arena, &node.pool->interned, key, words * sizeof *key);
    if (*slot)
        return *slot;
    node.hash = tj_hash(key, words * sizeof *key, 0);
    node.terms = tj_copy(arena, node.terms, (size_t)node.term_count * sizeof *node.terms);
    node.name = node.name ? tj_format(arena, "%s", node.name) : NULL;
    node.weight = 1;
    node.symbolic = node.kind == TJ_EXPR_SYMBOL;
    absorb(&node, node.a);
    absorb(&node, node.b);
    for (int i = 0; i < node.term_count; i++)
        absorb(&node, node.terms[i].factor);
    bound(&node);
    return *slot = tj_copy(arena, &node, sizeof node);
}

static tj_expr intern(struct tj_expr_node node)
{
    tj_expr e = find_or_add(node);
    e->pool->overflowed |= e->weight > MAX_WEIGHT;
    return e;
}

tj_expr tj_number(tj_exprs *pool, int64_t value)
{
    return intern((struct tj_expr_node){.pool = pool, .kind = TJ_EXPR_SUM, .number = value});
}

tj_expr tj_symbol(tj_exprs *pool, const char *name)
{
    tj_expr symbol = intern((struct tj_expr_node){
        .pool = pool, .kind = TJ_EXPR_SYMBOL, .name = name, .number = pool->symbols.count});
    if (symbol->number == pool->symbols.count)
        TJ_PUSH(pool->arena, pool->symbols, symbol);
    return symbol;
}

tj_expr tj_axis(tj_exprs *pool, int number, tj_expr extent)
{
    if (extent && tj_equals(extent, 1))
        return tj_number(pool, 0);
    return intern((struct tj_expr_node){.pool = pool,
                                        .kind = TJ_EXPR_AXIS,
                                        .number = number,
                                        .a = extent,
                                        .axes = UINT64_C(1) << number});
}

tj_expr tj_expr_pair(tj_expr_kind kind, tj_expr a, tj_expr b)
{
    return intern((struct tj_expr_node){.pool = a->pool, .kind = kind, .a = a, .b = b});
}

/* An order that does not depend on which expression was made first. */
static bool precedes(tj_expr a, tj_expr b)
{
    if (a->kind != b->kind)
        return a->kind < b->kind;
    if (a->kind == TJ_EXPR_SYMBOL)
        return strcmp(a->name, b->name) < 0;
    return a->number != b->number ? a->number < b->number : a->hash < b->hash;
}

static int64_t multiply_add(tj_exprs *pool, int64_t a, int64_t b, int64_t c)
{
    int64_t result;
    pool->overflowed |= __builtin_mul_overflow(a, b, &result);
    pool->overflowed |= __builtin_add_overflow(result, c, &result);
    return result;
}

/* a + scale * b, by merging the two sorted lists of terms. */
static tj_expr combine(tj_expr a, int64_t scale, tj_expr b)
{
    tj_exprs *pool = a->pool;
    tj_term terms[MAX_TERMS];
    int count = 0, left = tj_term_count(a), right = tj_term_count(b);
    for (int i = 0, j = 0; i < left || j < right;) {
        tj_term x = i < left ? tj_term_at(a, i) : (tj_term){0};
        tj_term y = j < right ? tj_term_at(b, j) : (tj_term){0};
        bool takes_x = x.factor && (!y.factor || !precedes(y.factor, x.factor));
        bool takes_y = !takes_x || x.factor == y.factor;
        int64_t total = multiply_add(pool, takes_y ? y.scale : 0, scale, takes_x ? x.scale : 0);
        pool->overflowed |= count == MAX_TERMS || total == INT64_MIN; /* which has no negative */
        if (total && count < MAX_TERMS)
            terms[count++] = (tj_term){total, takes_x ? x.factor : y.factor};
        i += takes_x;
        j += takes_y;
    }
    int64_t constant = multiply_add(pool, tj_constant_term(b), scale, tj_constant_term(a));
    if (count == 1 && terms[0].scale == 1 && constant == 0)
        return terms[0].factor;
    return intern((struct tj_expr_node){.pool = pool,
                                        .kind = TJ_EXPR_SUM,
                                        .number = constant,
                                        .terms = terms,
                                        .term_count = count});
}

tj_expr tj_plus(tj_expr a, tj_expr b)
{
    return combine(a, 1, b);
}

tj_expr tj_minus(tj_expr a, tj_expr b)
{
    return combine(a, -1, b);
}

tj_expr tj_offset(tj_expr a, int64_t amount)
{
    return amount ? combine(a, 1, tj_number(a->pool, amount)) : a;
}

tj_expr tj_scaled(tj_expr a, int64_t scale)
{
    return scale == 1 ? a : combine(tj_number(a->pool, 0), scale, a);
}

/* A product is a sorted list: `a` is its first factor and `b` the rest. */
static tj_expr multiply_factors(tj_expr x, tj_expr y)
{
    if (x->kind == TJ_EXPR_PRODUCT)
        return multiply_factors(x->a, multiply_factors(x->b, y));
    if (y->kind == TJ_EXPR_PRODUCT && precedes(y->a, x))
        return tj_expr_pair(TJ_EXPR_PRODUCT, y->a, multiply_factors(x, y->b));
    if (y->kind != TJ_EXPR_PRODUCT && precedes(y, x))
        return tj_expr_pair(TJ_EXPR_PRODUCT, y, x);
    return tj_expr_pair(TJ_EXPR_PRODUCT, x, y);
}

tj_expr tj_times(tj_expr a, tj_expr b)
{
    if (tj_is_number(b))
        return tj_scaled(a, b->number);
    tj_expr total = tj_scaled(b, tj_constant_term(a));
    for (int i = 0; i < tj_term_count(a); i++) {
        tj_term x = tj_term_at(a, i);
        total = combine(total, multiply_add(a->pool, x.scale, tj_constant_term(b), 0), x.factor);
        for (int j = 0; j < tj_term_count(b); j++) {
            tj_term y = tj_term_at(b, j);
            total = combine(total, multiply_add(a->pool, x.scale, y.scale, 0),
                            multiply_factors(x.factor, y.factor));
        }
    }
    return total;
}

tj_expr tj_without_factors(tj_expr product, tj_expr divisor)
{
    if (divisor->kind == TJ_EXPR_PRODUCT) {
        tj_expr rest = tj_without_factors(product, divisor->a);
        return rest ? tj_without_factors(rest, divisor->b) : NULL;
    }
    if (product == divisor)
        return tj_number(product->pool, 1);
    if (product->kind != TJ_EXPR_PRODUCT)
        return NULL;
    if (product->a == divisor)
        return product->b;
    tj_expr rest = tj_without_factors(product->b, divisor);
    return rest ? tj_times(product->a, rest) : NULL;
}

tj_expr tj_expr_rebuild(tj_expr e, tj_expr (*change)(tj_expr, const void *), const void *context)
{
    static tj_expr (*const make[])(tj_expr, tj_expr) = {
        [TJ_EXPR_PRODUCT] = tj_times, [TJ_EXPR_DIV] = tj_over,     [TJ_EXPR_MOD] = tj_modulo,
        [TJ_EXPR_MIN] = tj_least,     [TJ_EXPR_MAX] = tj_greatest,
    };
    if (e->kind == TJ_EXPR_AXIS || e->kind == TJ_EXPR_SYMBOL)
        return e;
    if (e->kind != TJ_EXPR_SUM)
        return make[e->kind](change(e->a, context), change(e->b, context));
    tj_expr total = tj_number(e->pool, e->number);
    for (int i = 0; i < e->term_count; i++)
        total = combine(total, e->terms[i].scale, change(e->terms[i].factor, context));
    return total;
}

typedef struct {
    const tj_expr *values;
    uint64_t axes;
} substitution;

static tj_expr substitute(tj_expr e, const void *context)
{
    const substitution *s = context;
    if (!(e->axes & s->axes))
        return e;
    return e->kind == TJ_EXPR_AXIS ? s->values[e->number] : tj_expr_rebuild(e, substitute, s);
}

tj_expr tj_substitute(tj_expr e, const tj_expr *values, int count)
{
    substitution s = {.values = values};
    for (int i = 0; i < count; i++)
        s.axes |= (uint64_t)(values[i] != NULL) << i;
    return substitute(e, &s);
}

tj_expr tj_substitute_axis(tj_expr e, tj_expr axis, tj_expr value)
{
    tj_expr values[TJ_MAX_AXES];
    values[axis->number] = value;
    return substitute(e, &(substitution){values, axis->axes});
}

tj_expr tj_slope(tj_expr e, tj_expr axis)
{
    tj_expr slope = tj_number(e->pool, 0);
    for (int i = 0; i < tj_term_count(e); i++) {
        tj_term term = tj_term_at(e, i);
        if (!(term.factor->axes & axis->axes))
            continue;
        tj_expr rest = tj_without_factors(term.factor, axis);
        if (!rest || rest->axes & axis->axes)
            return NULL;
        slope = combine(slope, term.scale, rest);
    }
    return slope;
}

int64_t tj_evaluate(tj_expr e, const int64_t *symbols)
{
    if (e->kind == TJ_EXPR_SYMBOL || e->kind == TJ_EXPR_AXIS)
        return symbols ? symbols[e->number] : TYPICAL_SIZE;
    if (e->kind == TJ_EXPR_SUM) {
        int64_t total = e->number;
        for (int i = 0; i < e->term_count; i++)
            total += e->terms[i].scale * tj_evaluate(e->terms[i].factor, symbols);
        return total;
    }
    int64_t a = tj_evaluate(e->a, symbols), b = tj_evaluate(e->b, symbols);
    switch (e->kind) {
    case TJ_EXPR_PRODUCT: return a * b;
    case TJ_EXPR_DIV: return tj_floor_div(a, b);
    case TJ_EXPR_MOD: return b > 0 ? a - b * tj_floor_div(a, b) : 0;
    case TJ_EXPR_MIN: return tj_min(a, b);
    default: return tj_max(a, b);
    }
}

double tj_estimate(tj_expr e)
{
    return tj_is_number(e) ? (double)e->number : fmax((double)tj_evaluate(e, NULL), 1);
}

double tj_typical(tj_expr e)
{
    return tj_is_number(e) ? (double)e->number : fmax((double)tj_evaluate(e, e->pool->typical), 1);
}

int tj_last_symbol(tj_expr e)
{
    if (e->kind == TJ_EXPR_SYMBOL || e->kind == TJ_EXPR_AXIS)
        return (int)e->number;
    int64_t last = e->kind == TJ_EXPR_SUM ? -1 : tj_max(tj_last_symbol(e->a), tj_last_symbol(e->b));
    for (int i = 0; i < e->term_count; i++)
        last = tj_max(last, tj_last_symbol(e->terms[i].factor));
    return (int)last;
}
