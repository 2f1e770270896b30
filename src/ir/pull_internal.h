/* Walks over shapes, a row at a time, for the files that compute items. */
#ifndef TJ_IR_PULL_INTERNAL_H
#define TJ_IR_PULL_INTERNAL_H

#include "ir/pull.h"

enum { ROW = 128, SHORT_ROW = 8 };

/* The indices at + t * step, for t = 0, 1, ... */
typedef struct {
    int64_t at, step;
} course;

typedef struct {
    course axis[2 * TJ_MAX_RANK];
} line;

/* A walk over a shape in rows of at most ROW elements along one axis. */
typedef struct {
    const int64_t *dims;
    int rank, along, count;
    line where;
} walk;

static inline int last_long_axis(const int64_t *dims, int rank)
{
    int axis = rank - 1;
    while (axis > 0 && dims[axis] == 1)
        axis--;
    return axis;
}

static inline walk walk_along(const int64_t *dims, int rank, int along)
{
    walk w = {.dims = dims,
              .rank = rank,
              .along = along,
              .count = rank ? (int)tj_min(dims[along], ROW) : 1};
    for (int i = 0; i < rank; i++) {
        w.where.axis[i].step = i == along;
        w.count = dims[i] ? w.count : 0;
    }
    return w;
}

static inline void next_row(walk *w)
{
    w->count = 0;
    for (int i = w->rank - 1; i >= 0 && !w->count; i--) {
        int64_t *at = &w->where.axis[i].at;
        *at += i == w->along ? ROW : 1;
        if (*at < w->dims[i])
            w->count = (int)tj_min(w->dims[w->along] - w->where.axis[w->along].at, ROW);
        else
            *at = 0;
    }
}

/* From the sum of two walks' positions, along an axis. */
static inline void join_walks(const walk *a, const walk *b, int along, line *where)
{
    for (int i = 0; i < a->rank; i++)
        where->axis[i] = (course){a->where.axis[i].at + b->where.axis[i].at, i == along};
}

/* Pulls an operand along a line through the space that it broadcasts to. */
void tj_pull_broadcast(tj_machine *m, const tj_item *operand, const line *where, int rank,
                       int count, tj_cell *cells);
void tj_put_row(tj_tensor *tensor, const line *where, int count, const tj_cell *cells);
/* Fills in a sum over the axes of `reduced`, if `x` is the terms of a matrix product of floats. */
bool tj_sum_products(tj_machine *m, const tj_item *x, const int64_t *reduced, tj_tensor *result);

#endif
