/* Lists of expressions: shapes and indices. */
#include <string.h>

#include "ir/expr_internal.h"

void tj_dims_push(tj_dims *dims, tj_expr e)
{
    if (dims->count < TJ_MAX_RANK)
        dims->at[dims->count++] = e;
    else
        e->pool->overflowed = true;
}

tj_dims tj_numbers(tj_exprs *pool, const int64_t *values, int count)
{
    tj_dims dims = {0};
    for (int i = 0; i < count; i++)
        tj_dims_push(&dims, tj_number(pool, values[i]));
    return dims;
}

tj_dims tj_dims_range(const tj_dims *dims, int begin, int end)
{
    tj_dims range = {0};
    for (int i = (int)tj_max(begin, 0); i < end && i < dims->count; i++)
        tj_dims_push(&range, dims->at[i]);
    return range;
}

tj_dims tj_permuted(const tj_dims *list, const tj_dims *order)
{
    tj_dims result = *order;
    for (int i = 0; i < order->count; i++)
        result.at[i] = list->at[order->at[i]->number];
    return result;
}

int tj_last_long_axis(const tj_dims *shape)
{
    int axis = shape->count ? shape->count - 1 : 0;
    while (axis > 0 && tj_equals(shape->at[axis], 1))
        axis--;
    return axis;
}

bool tj_dims_equal(const tj_dims *a, const tj_dims *b)
{
    return a->count == b->count && !memcmp(a->at, b->at, (size_t)a->count * sizeof(tj_expr));
}

bool tj_dims_static(const tj_dims *dims)
{
    for (int i = 0; i < dims->count; i++)
        if (!tj_is_number(dims->at[i]))
            return false;
    return true;
}

tj_expr tj_product(tj_exprs *pool, const tj_dims *dims)
{
    tj_expr product = tj_number(pool, 1);
    for (int i = 0; i < dims->count; i++)
        product = tj_times(product, dims->at[i]);
    return product;
}

tj_dims tj_axes_over(tj_exprs *pool, const tj_dims *shape, int first)
{
    tj_dims axes = {0};
    for (int i = 0; i < shape->count; i++)
        tj_dims_push(&axes, tj_axis(pool, first + i, shape->at[i]));
    return axes;
}

/* Writes a % b as a - b * (a / b), so that the digits of one number cancel back into it. */
static tj_expr expand_modulo(tj_expr e, const void *unused)
{
    if (!e->axes || e->kind == TJ_EXPR_DIV)
        return e;
    if (e->kind != TJ_EXPR_MOD)
        return tj_expr_rebuild(e, expand_modulo, unused);
    return tj_minus(expand_modulo(e->a, unused), tj_times(e->b, tj_over(e->a, e->b)));
}

tj_expr tj_flatten(tj_exprs *pool, const tj_dims *shape, const tj_dims *index)
{
    tj_expr position = tj_number(pool, 0);
    for (int i = 0; i < shape->count; i++) {
        position = tj_plus(tj_times(position, shape->at[i]), index->at[i]);
        tj_expr expanded = expand_modulo(position, NULL);
        if (expanded->weight < position->weight)
            position = expanded;
    }
    return position;
}

tj_dims tj_unflatten(const tj_dims *shape, tj_expr position)
{
    tj_dims index = {.count = shape->count};
    int outermost = 0;
    while (outermost < shape->count - 1 && tj_equals(shape->at[outermost], 1))
        outermost++;
    for (int i = shape->count - 1; i >= 0; i--) {
        index.at[i] = i == outermost ? position : tj_modulo(position, shape->at[i]);
        position = i == outermost ? tj_number(position->pool, 0) : tj_over(position, shape->at[i]);
    }
    return index;
}
