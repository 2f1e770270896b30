/* Lowering a read whose index is linear, such as the windows of an image, as a view. Where it
 * pads, the view is of a padded list of the source's rows. */
#include "targets/fpga/emulator/walk.h"

/* The index along one axis of the source. */
typedef struct {
    int64_t start, steps[TJ_MAX_RANK]; /* by axis of the result */
    int64_t begin, end;                /* of the indices that are viewed */
} course;

static bool add_term(course *c, tj_expr factor, int64_t scale, const tj_tensor *result)
{
    if (factor->kind != TJ_EXPR_AXIS || factor->number >= result->rank || scale > INT32_MAX
        || scale < -INT32_MAX)
        return false;
    const int64_t reach = scale * (result->dims[factor->number] - 1);
    c->steps[factor->number] = reach ? scale : 0;
    *(reach < 0 ? &c->begin : &c->end) += reach;
    return true;
}

static bool follow(tj_expr index, const tj_tensor *result, course *c)
{
    if (index->kind != TJ_EXPR_SUM) {
        *c = (course){.end = 1};
        return add_term(c, index, 1, result);
    }
    bool is_linear = index->number > -INT32_MAX && index->number < INT32_MAX;
    *c = (course){index->number, .begin = index->number, .end = index->number + is_linear};
    for (int i = 0; i < index->term_count && is_linear; i++)
        is_linear = add_term(c, index->terms[i].factor, index->terms[i].scale, result);
    return is_linear;
}

typedef struct {
    const tj_tensor *source;
    const course *courses;
    tj_rows rows;
    tj_row fill, *next;
} padder;

/* A position below 0 is outside the source. */
static void list_padded(padder *p, int axis, int64_t position)
{
    const course *c = &p->courses[axis];
    const int64_t size = p->source->dims[axis];
    for (int64_t i = c->begin; i < c->end; i++) {
        const int64_t at = position < 0 || i < 0 || i >= size ? -1 : position * size + i;
        if (axis + 1 < p->source->rank)
            list_padded(p, axis + 1, at);
        else
            *p->next++ = at < 0 ? p->fill : tj_row_at(p->rows, (int32_t)at);
    }
}

static tj_lanes padded(tj_walk *w, const tj_node *read, tj_operand *x, const course *courses,
                       int64_t count)
{
    tj_drafting *l = &w->drafting;
    tj_lanes parts[] = {tj_lanes_in(w, x),
                        tj_lanes_of_number(l, x->tensor.elem, tj_attr_float(read, "fill"), 1)};
    if (parts[1].kind == RT_DOUBLE)
        parts[0] = tj_lanes_cells(l, parts[0], x->tensor.elem);
    tj_lanes all = tj_lanes_align(l, parts, TJ_COUNT(parts));
    tj_row *list = TJ_NEW(l->arena, tj_row, count);
    list_padded(&(padder){&x->tensor, courses, parts[0].rows, tj_row_at(parts[1].rows, 0), list}, 0,
                0);
    all.rows = (tj_rows){list, (int32_t)count};
    return all;
}

bool tj_walk_view(tj_walk *w, const tj_node *read, tj_operand *x, tj_operand *out)
{
    const tj_tensor *source = &x->tensor, *result = &out->tensor;
    course courses[TJ_MAX_RANK];
    bool pads = false;
    double spanned = 1;
    for (int i = 0; i < source->rank; i++) {
        if (!follow(tj_attr_dims(read, "index")->at[i], result, &courses[i]))
            return false;
        pads |= courses[i].begin < 0 || courses[i].end > source->dims[i];
        spanned *= (double)(courses[i].end - courses[i].begin);
    }
    const int64_t affordable = tj_tensor_count(source) + tj_tensor_count(result);
    if (read->input_count > 1
        || (pads
            && (!tj_attr_int(read, "padded") || spanned > (double)tj_min(affordable, TJ_MAX_ROWS))))
        return false;

    int64_t strides[TJ_MAX_RANK] = {0}, stride = 1, offset = 0;
    for (int i = source->rank - 1; i >= 0; i--) {
        offset += stride * (courses[i].start - (pads ? courses[i].begin : 0));
        for (int axis = 0; axis < result->rank; axis++)
            strides[axis] += stride * courses[i].steps[axis];
        stride *= pads ? courses[i].end - courses[i].begin : source->dims[i];
    }
    rt_view view = {(int32_t)offset};
    for (int axis = result->rank - 1; axis >= 0; axis--)
        tj_add_view_axis(&view, result->dims[axis], strides[axis]);
    w->elements += pads ? stride : 0;
    out->lanes = tj_lanes_viewed(
        &w->drafting, pads ? padded(w, read, x, courses, stride) : tj_lanes_in(w, x), &view);
    out->nan_fault = x->nan_fault;
    return true;
}
