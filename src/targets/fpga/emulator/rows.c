#include "targets/fpga/emulator/rows.h"

void tj_add_view_axis(rt_view *view, int64_t size, int64_t stride)
{
    const int last = view->rank - 1;
    if (size == 1)
        return;
    if (last >= 0 && (int64_t)view->axes[last].size * view->axes[last].stride == stride) {
        view->axes[last].size *= (int32_t)size;
        return;
    }
    view->axes[view->rank].size = (int32_t)size;
    view->axes[view->rank++].stride = (int32_t)stride;
}

int64_t tj_view_count(const rt_view *view)
{
    int64_t count = 1;
    for (int axis = 0; axis < view->rank; axis++)
        count *= view->axes[axis].size;
    return count;
}

int32_t *tj_view_positions(tj_arena *arena, const rt_view *view)
{
    int32_t *positions = TJ_NEW(arena, int32_t, tj_view_count(view));
    rt_view_positions(view, 0, tj_view_count(view), positions);
    return positions;
}

rt_view tj_rows_view(tj_rows x)
{
    return x.view ? *x.view : (rt_view){.rank = x.size > 1, .axes = {{x.size, 1}}};
}

tj_row tj_row_at(tj_rows x, int32_t position)
{
    int32_t at = x.view ? x.view->offset : position;
    for (int axis = 0; x.view && axis < x.view->rank; position /= x.view->axes[axis++].size)
        at += position % x.view->axes[axis].size * x.view->axes[axis].stride;
    return x.list ? x.list[at] : (tj_row){x.step, at};
}

static void pick_rows(tj_rows x, const rt_view *view, tj_row *list)
{
    enum { BLOCK = 1024 };
    int32_t positions[BLOCK];
    for (int64_t first = 0, count = tj_view_count(view); first < count; first += BLOCK) {
        const int64_t length = tj_min(BLOCK, count - first);
        rt_view_positions(view, first, length, positions);
        for (int64_t i = 0; i < length; i++)
            list[first + i] = tj_row_at(x, positions[i]);
    }
}

void tj_list_rows(tj_rows x, tj_row *list)
{
    const rt_view view = tj_rows_view(x);
    x.view = NULL;
    pick_rows(x, &view, list);
}

/* A view of a view is a view, as long as no digit of the inner one ever carries. */
typedef struct {
    const rt_view *inner;
    rt_view both;
    int64_t highest[RT_MAX_VIEW_RANK]; /* that each digit of the inner view can be */
} composition;

/* An axis that runs through several of the inner view's is split along them. */
static bool compose_axis(composition *c, int64_t size, int64_t stride)
{
    int64_t weight = 1;
    for (int axis = 0; axis < c->inner->rank && size > 1; weight *= c->inner->axes[axis++].size) {
        const int64_t digits = c->inner->axes[axis].size;
        if (stride >= weight * digits)
            continue;
        const int64_t step = stride / weight;
        const int64_t taken = (size - 1) * step < digits ? size : digits / step;
        if (stride < 0 || stride % weight || c->both.rank == RT_MAX_VIEW_RANK
            || (taken < size && (digits % step || size % taken)))
            return false;
        tj_add_view_axis(&c->both, taken, step * c->inner->axes[axis].stride);
        c->highest[axis] += (taken - 1) * step;
        size /= taken;
        stride *= taken;
    }
    return size == 1;
}

static bool compose(composition *c, const rt_view *outer)
{
    const rt_view *inner = c->inner;
    bool is_view = true;
    c->both.offset = inner->offset;
    for (int axis = 0, rest = outer->offset; axis < inner->rank; rest /= inner->axes[axis++].size) {
        c->highest[axis] = rest % inner->axes[axis].size;
        c->both.offset += (int32_t)c->highest[axis] * inner->axes[axis].stride;
    }
    for (int axis = 0; axis < outer->rank && is_view; axis++)
        is_view = compose_axis(c, outer->axes[axis].size, outer->axes[axis].stride);
    for (int axis = 0; axis < inner->rank; axis++)
        is_view &= c->highest[axis] < inner->axes[axis].size;
    return is_view;
}

tj_rows tj_rows_viewed(tj_arena *arena, tj_rows x, const rt_view *view)
{
    enum { SMALLEST_SHARE = 8 }; /* of a list, since each use of a view goes through all of it */
    const int64_t count = tj_view_count(view);
    composition c = {x.view, x.view ? (rt_view){0} : *view};
    if ((x.view && !compose(&c, view)) || (x.list && count * SMALLEST_SHARE < x.size)) {
        tj_row *list = TJ_NEW(arena, tj_row, count);
        pick_rows(x, view, list);
        return (tj_rows){list, (int32_t)count};
    }
    bool is_whole = count == x.size && !c.both.offset
                    && (!c.both.rank || (c.both.rank == 1 && c.both.axes[0].stride == 1));
    x.view = is_whole ? NULL : tj_copy(arena, &c.both, sizeof c.both);
    return x;
}
