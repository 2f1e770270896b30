/* The discrete Fourier transform, in f64, since its results may cancel to almost nothing. */
#include <math.h>

#include "ops/families.h"

/* [size, 2, 2]: for each power of the root of unity, the matrix that multiplies a row by it. */
static tj_value *rotations(tj_builder *b, tj_expr size, bool inverse)
{
    tj_elem f64 = TJ_ELEM(TJ_F64);
    tj_value *turns = tj_cast(b, tj_index(b, TJ_DIMS(size), tj_at(b, 0)), f64);
    turns = tj_div(b, turns, tj_size_scalar(b, size, f64));
    tj_value *angles = tj_with_number(b, TJ_MUL, turns, inverse ? 2 * M_PI : -2 * M_PI);
    tj_value *cosines = tj_map(b, TJ_COS, angles), *sines = tj_map(b, TJ_SIN, angles);
    tj_value *entries[] = {cosines, sines, tj_map(b, TJ_NEG, sines), cosines};
    tj_expr two = tj_number(b->exprs, 2);
    return tj_reshape(b, tj_stack(b, entries, TJ_COUNT(entries), 1), TJ_DIMS(size, two, two));
}

/* x[row, q, k] is the transform of every rest-th element from q on. A stage merges `radix` of
 * those, and makes [row, rest / radix, done * radix, 2] of [row, rest, done, parts]. */
static tj_value *stage(tj_builder *b, tj_value *x, tj_value *table, tj_expr radix, tj_expr rest)
{
    enum { ROW, Q, K, PART_OUT, J, PART_IN };
    tj_expr one = tj_number(b->exprs, 1), two = tj_number(b->exprs, 2), parts = tj_dim(x, 3);
    tj_expr done = tj_times(tj_dim(x, 2), radix), j = tj_at(b, J), k = tj_at(b, K);
    tj_value *terms = tj_read(b, x, TJ_DIMS(tj_dim(x, 0), rest, done, one, radix, parts),
                              TJ_DIMS(tj_at(b, ROW), tj_plus(tj_at(b, Q), tj_times(j, rest)),
                                      tj_modulo(k, tj_dim(x, 2)), tj_at(b, PART_IN)));
    tj_value *factors = tj_read(b, table, TJ_DIMS(one, one, done, two, radix, parts),
                                TJ_DIMS(tj_times(tj_modulo(tj_times(j, k), done), rest),
                                        tj_at(b, PART_IN), tj_at(b, PART_OUT)));
    unsigned summed = 1U << J | 1U << PART_IN;
    return tj_squeeze(b, tj_reduce(b, TJ_ADD, tj_mul(b, terms, factors), summed), summed);
}

/* 4 or the least prime factor of a fixed size; an open one has none that is known. */
static tj_expr radix_of(tj_expr size)
{
    if (!tj_is_number(size))
        return size;
    int64_t factor = size->number % 4 ? 2 : 4;
    while (factor * factor <= size->number && size->number % factor)
        factor++;
    return size->number % factor ? size : tj_number(size->pool, factor);
}

static tj_value *dft_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0];
    tj_expr size = tj_dim(x, -2), parts = tj_dim(x, -1), one = tj_number(b->exprs, 1), rest = size;
    if (tj_rank(x) < 2 || (!tj_equals(parts, 1) && !tj_equals(parts, 2)))
        return tj_reject(b, "a signal's last axis must hold one part, or a real and an imaginary");
    if (!tj_require(b, tj_offset(size, -1), "a signal must not be empty"))
        return x;
    bool inverse = tj_attr_int(node, "inverse");
    tj_dims shape = tj_dims_range(tj_shape(x), 0, tj_rank(x) - 2);
    tj_value *table = rotations(b, size, inverse), *y = tj_cast(b, x, TJ_ELEM(TJ_F64));
    y = tj_reshape(b, y, TJ_DIMS(tj_product(b->exprs, &shape), size, one, parts));
    do {
        tj_expr radix = radix_of(rest);
        rest = radix == rest ? one : tj_over(rest, radix);
        y = stage(b, y, table, radix, rest);
    } while (rest != one && !b->status);
    y = inverse ? tj_div(b, y, tj_size_scalar(b, size, y->type.elem)) : y;
    tj_dims_push(&shape, size);
    tj_dims_push(&shape, tj_number(b->exprs, 2));
    return tj_reshape(b, tj_cast(b, y, x->type.elem), shape);
}

const tj_op tj_op_dft = {
    .name = "dft",
    .summary = "The Fourier transform of [..., size, 1 or 2], as [..., size, real and imaginary].",
    .input_count = 1,
    TJ_SCHEMA({.name = "inverse", .kind = TJ_ATTR_INT}),
    .body = dft_body,
};

const tj_op *const tj_fourier_ops[] = {&tj_op_dft, NULL};
