/* Which rows a tensor has: a strided view of a step's result, or of a list. Windows, broadcasts and
 * transposes only change the view, so they take no memory; padding and joining make a list. */
#ifndef TJ_TARGETS_FPGA_EMULATOR_ROWS_H
#define TJ_TARGETS_FPGA_EMULATOR_ROWS_H

#include "cpu/rt-lanes_views.h"
#include "trijet/base.h"

enum { TJ_CONSTANT_ROW = -1 };

typedef struct {
    int32_t step;  /* that writes it, or TJ_CONSTANT_ROW */
    int32_t index; /* in that step's result; of a constant, its word */
} tj_row;

typedef struct {
    const tj_row *list; /* or null, for the result of `step` */
    int32_t size, step;
    const rt_view *view; /* or null, for all of them in order */
} tj_rows;

/* Adds an axis that varies more slowly than those that the view has. */
void tj_add_view_axis(rt_view *view, int64_t size, int64_t stride);
int64_t tj_view_count(const rt_view *view);
int32_t *tj_view_positions(tj_arena *arena, const rt_view *view);

rt_view tj_rows_view(tj_rows x);
tj_row tj_row_at(tj_rows x, int32_t position);
void tj_list_rows(tj_rows x, tj_row *list);
tj_rows tj_rows_viewed(tj_arena *arena, tj_rows x, const rt_view *view);

#endif
