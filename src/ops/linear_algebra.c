/* Operators on whole matrices. */
#include "ops/families.h"

static tj_value *kron_body(tj_builder *b, const tj_node *node)
{
    int rank = (int)tj_max(tj_rank(node->in[0]), tj_rank(node->in[1]));
    tj_value *x = tj_with_rank(b, node->in[0], rank), *y = tj_with_rank(b, node->in[1], rank);
    tj_dims shape = {0}, block = {0}, within = {0};
    for (int i = 0; i < rank; i++) {
        tj_dims_push(&shape, tj_times(tj_dim(x, i), tj_dim(y, i)));
        tj_dims_push(&block, tj_over(tj_at(b, i), tj_dim(y, i)));
        tj_dims_push(&within, tj_modulo(tj_at(b, i), tj_dim(y, i)));
    }
    x = tj_read(b, x, shape, block);
    return tj_mul(b, x, tj_read(b, y, shape, within));
}

const tj_op tj_op_kron = {"kron", "The Kronecker product, as in NumPy.", 2, .body = kron_body};

static tj_value *line_at(tj_builder *b, tj_value *x, tj_value *position, int axis)
{
    return tj_unsqueeze(b, tj_gather(b, x, position, axis), axis);
}

/* Clears column `step` of [A | I], but for a 1 in row `step`. The pivot is the largest entry of the
 * column from that row down. `factor` is what that takes out of the determinant. */
static tj_value *eliminate(tj_builder *b, tj_value *x, tj_value *step, tj_value **factor)
{
    int down = tj_rank(x) - 2;
    tj_value *rows = tj_positions(b, x, down), *is_done = tj_map2(b, TJ_LESS, rows, step);
    tj_value *sizes = tj_map(b, TJ_ABS, line_at(b, x, step, -1));
    sizes = tj_select(b, is_done, tj_like(b, x, -1), sizes);
    tj_value *chosen = TJ_APPLY(b, &tj_op_argmax, TJ_IN(sizes), TJ_WITH(TJ_INT("axis", down)));
    tj_value *is_chosen = tj_map2(b, TJ_EQUAL, rows, chosen);
    tj_value *pivot =
        tj_reduce(b, TJ_ADD, tj_select(b, is_chosen, x, tj_like(b, x, 0)), tj_axis_bit(down));
    tj_value *lead = line_at(b, pivot, step, -1), *opposite = tj_map(b, TJ_NEG, lead);
    *factor = tj_select(b, tj_map2(b, TJ_EQUAL, chosen, step), lead, opposite);
    pivot = tj_div(b, pivot, lead);
    x = tj_select(b, is_chosen, line_at(b, x, step, -2), x);
    x = tj_sub(b, x, tj_mul(b, line_at(b, x, step, -1), pivot));
    return tj_select(b, tj_map2(b, TJ_EQUAL, rows, step), pivot, x);
}

/* Gauss-Jordan elimination, in f64 because its error grows with the condition number. */
static tj_value *matrix_inverse_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0];
    tj_expr size = tj_dim(x, -2);
    if (tj_rank(x) < 2 || !tj_is_float(x->type.elem))
        return tj_reject(b, "only a matrix of floats has an inverse");
    if (!tj_require_equal(b, size, tj_dim(x, -1), "the sides of the matrix") || tj_equals(size, 0))
        return x;
    tj_value *rows = tj_positions(b, x, tj_rank(x) - 2);
    tj_value *diagonal = tj_map2(b, TJ_EQUAL, rows, tj_positions(b, x, tj_rank(x) - 1));
    tj_value *halves[] = {tj_cast(b, x, TJ_ELEM(TJ_F64)), NULL};
    halves[1] = tj_broadcast(b, tj_cast(b, diagonal, TJ_ELEM(TJ_F64)), *tj_shape(x));
    tj_value *both = tj_concat(b, halves, 2, -1);

    tj_builder loop;
    tj_value **own = tj_begin_scan(b, &loop, &both, 1);
    tj_value *next = eliminate(&loop, own[0], own[-1], &(tj_value *){0});
    tj_end_scan(b, &loop, &both, size, 1, &next, 1);
    return tj_cast(b, tj_narrow(b, next, -1, tj_dim(x, -1), tj_dim(x, -1)), x->type.elem);
}

const tj_op tj_op_matrix_inverse = {
    "matrix_inverse", "The inverse of each matrix; a singular one gives infinities or NaN.", 1,
    .body = matrix_inverse_body};

/* After a pivot of 0 the others are NaN, and the product stays 0. */
static tj_value *determinant_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0];
    if (tj_rank(x) < 2 || !tj_is_float(x->type.elem))
        return tj_reject(b, "only a matrix of floats has a determinant");
    tj_require_equal(b, tj_dim(x, -2), tj_dim(x, -1), "the sides of the matrix");
    tj_dims batch = tj_dims_range(tj_shape(x), 0, tj_rank(x) - 2);
    if (tj_equals(tj_dim(x, -1), 0))
        return tj_filled(b, x->type.elem, batch, 1);
    tj_value *in[] = {tj_filled(b, TJ_ELEM(TJ_F64), batch, 1), NULL}, *next[2], *factor;
    in[1] = tj_cast(b, x, TJ_ELEM(TJ_F64));
    tj_builder loop;
    tj_value **own = tj_begin_scan(b, &loop, in, TJ_COUNT(in));
    next[1] = eliminate(&loop, own[1], own[-1], &factor);
    tj_value *product = tj_mul(&loop, own[0], tj_reshape(&loop, factor, batch));
    next[0] = tj_select(&loop, tj_with_number(&loop, TJ_EQUAL, own[0], 0), own[0], product);
    tj_end_scan(b, &loop, in, tj_dim(x, -1), 2, next, 2);
    return tj_cast(b, next[0], x->type.elem);
}

const tj_op tj_op_determinant = {"determinant", "The determinant of each matrix.", 1,
                                 .body = determinant_body};

const tj_op *const tj_linear_algebra_ops[] = {&tj_op_determinant, &tj_op_kron,
                                              &tj_op_matrix_inverse, NULL};
