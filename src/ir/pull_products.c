/* Matrix products and convolutions, with the bits that any reduce gives: each product is rounded to
 * f32, and they are added in order, in double. A panel of one factor is pulled once for all rows.
 */
#include <stdlib.h>
#include <string.h>

#include "ir/pull_internal.h"
#include "trijet/scalar.h"

enum {
    BLOCK = 16,           /* the columns whose totals stay in registers */
    MOST_TERMS = 1 << 18, /* which bounds a panel */
};

typedef struct {
    tj_machine *m;
    const tj_item *x, *w; /* x is the same for all columns */
    const int64_t *reduced;
    int rank, along;
    int64_t terms;
    float *panel; /* [block, term, column] */
} product;

static int64_t size_along(const tj_item *operand, int axis, int rank)
{
    const int own = axis - rank + operand->tensor.rank;
    return own < 0 ? 1 : operand->tensor.dims[own];
}

static void pull_panel(const product *p, const walk *columns)
{
    tj_cell cells[ROW] = {0};
    line where;
    int64_t term = 0;
    for (walk in = walk_along(p->reduced, p->rank, p->along); in.count; next_row(&in), term++) {
        join_walks(columns, &in, p->along, &where);
        tj_pull_broadcast(p->m, p->w, &where, p->rank, columns->count, cells);
        for (int first = 0; first < columns->count; first += BLOCK)
            for (int i = 0; i < BLOCK; i++)
                p->panel[first * p->terms + term * BLOCK + i] = (float)cells[first + i].f;
    }
}

static void add_block(const float *x, const float *w, int terms, tj_cell *totals)
{
    typedef float floats __attribute__((vector_size(16), aligned(4)));
    typedef double doubles __attribute__((vector_size(32)));
    typedef double pair __attribute__((vector_size(16)));
    pair sums[BLOCK / 2];
    memcpy(sums, totals, sizeof sums);
    for (int k = 0; k < terms; k++, w += BLOCK) {
#pragma GCC unroll 4
        for (int i = 0; i < BLOCK / 4; i++) {
            const doubles four = __builtin_convertvector(x[k] * ((const floats *)w)[i], doubles);
            sums[2 * i] += (pair){four[0], four[1]};
            sums[2 * i + 1] += (pair){four[2], four[3]};
        }
    }
    memcpy(totals, sums, sizeof sums);
}

static void sum_row(const product *p, const walk *row, int columns, tj_cell *totals)
{
    const int inner = last_long_axis(p->reduced, p->rank);
    const float *w = p->panel;
    for (walk in = walk_along(p->reduced, p->rank, inner); in.count; next_row(&in)) {
        tj_cell cells[ROW];
        float x[ROW];
        line where;
        join_walks(row, &in, inner, &where);
        tj_pull_broadcast(p->m, p->x, &where, p->rank, in.count, cells);
        for (int k = 0; k < in.count; k++)
            x[k] = (float)cells[k].f;
        for (int first = 0; first < columns; first += BLOCK)
            add_block(x, w + first * p->terms, in.count, totals + first);
        w += in.count * BLOCK;
    }
}

static void sum_panels(const product *p, tj_tensor *result)
{
    int64_t own[TJ_MAX_RANK] = {0}, shared[TJ_MAX_RANK] = {0};
    for (int i = 0; i < p->rank; i++) {
        own[i] = size_along(p->w, i, p->rank) == 1 ? 1 : result->dims[i];
        shared[i] = own[i] == 1 ? result->dims[i] : 1;
    }
    for (walk columns = walk_along(own, p->rank, p->along); columns.count && !p->m->status;
         next_row(&columns)) {
        pull_panel(p, &columns);
        walk row = columns;
        for (walk rows = walk_along(shared, p->rank, p->along); rows.count; next_row(&rows)) {
            tj_cell totals[ROW] = {0};
            join_walks(&columns, &rows, p->along, &row.where);
            sum_row(p, &row, columns.count, totals);
            tj_put_row(result, &row.where, columns.count, totals);
        }
    }
}

bool tj_sum_products(tj_machine *m, const tj_item *x, const int64_t *reduced, tj_tensor *result)
{
    const int rank = result->rank, along = last_long_axis(result->dims, rank);
    if (x->tensor.blob || x->node->op != &tj_op_map[TJ_MUL] || !tj_is_float(result->elem)
        || result->elem.kind == TJ_F64 || !rank || result->dims[along] < SHORT_ROW)
        return false;
    const bool is_swapped = size_along(x->in[0], along, rank) > 1;
    product p = {m, x->in[is_swapped], x->in[!is_swapped], reduced, rank, along, 1};
    for (int i = 0; i < rank; i++)
        p.terms *= reduced[i];
    const size_t width = (size_t)tj_ceil_div(tj_min(result->dims[along], ROW), BLOCK) * BLOCK;
    if (size_along(p.x, along, rank) > 1 || p.terms < 2 || p.terms > MOST_TERMS
        || !(p.panel = malloc(width * (size_t)p.terms * sizeof(float))))
        return false;
    sum_panels(&p, result);
    free(p.panel);
    return true;
}
