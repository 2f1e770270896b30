#include "ir/pull.h"

#include <stdlib.h>
#include <string.h>

#include "ir/expr_internal.h"
#include "ir/maps.h"
#include "ir/pull_internal.h"

static void pull(tj_machine *m, const tj_item *item, const line *where, int count, tj_cell *cells);

/* Shortens *count so that `c` stays in [low, high), or stays out of it. */
static bool clip(course c, int64_t low, int64_t high, int *count)
{
    bool inside = c.at >= low && c.at < high;
    int64_t steps = *count;
    if (c.step > 0 && c.at < high)
        steps = ((inside ? high : low) - 1 - c.at) / c.step + 1;
    else if (c.step < 0 && c.at >= low)
        steps = (c.at - (inside ? low : high)) / -c.step + 1;
    *count = (int)tj_min(*count, steps);
    return inside;
}

/* An expression along a line. Shortens *count to the stretch on which it is linear. */
static course follow(const tj_machine *m, tj_expr e, const line *where, int *count)
{
    if (!e->axes)
        return (course){tj_is_number(e) ? e->number : tj_evaluate(e, m->symbols), 0};
    if (e->kind == TJ_EXPR_AXIS)
        return where->axis[e->number];
    if (e->kind == TJ_EXPR_SUM) {
        course total = {e->number, 0};
        for (int i = 0; i < e->term_count; i++) {
            course part = follow(m, e->terms[i].factor, where, count);
            total.at += e->terms[i].scale * part.at;
            total.step += e->terms[i].scale * part.step;
        }
        return total;
    }
    course a = follow(m, e->a, where, count), b = follow(m, e->b, where, count);
    if (e->kind == TJ_EXPR_MIN || e->kind == TJ_EXPR_MAX) {
        bool a_is_less = clip((course){b.at - a.at, b.step - a.step}, 0, INT64_MAX / 2, count);
        return a_is_less == (e->kind == TJ_EXPR_MIN) ? a : b;
    }
    if (b.step && (a.step || e->kind != TJ_EXPR_PRODUCT))
        *count = 1;
    if (e->kind == TJ_EXPR_PRODUCT)
        return (course){a.at * b.at, a.at * b.step + a.step * b.at};
    if (b.at <= 0)
        return (course){0, 0};
    course quotient = {tj_floor_div(a.at, b.at), a.step % b.at ? 0 : a.step / b.at};
    if (a.step && !quotient.step)
        clip(a, quotient.at * b.at, (quotient.at + 1) * b.at, count);
    return e->kind == TJ_EXPR_DIV
               ? quotient
               : (course){a.at - quotient.at * b.at, a.step - quotient.step * b.at};
}

static void advance(line *where, int rank, int steps)
{
    for (int i = 0; i < rank; i++)
        where->axis[i].at += steps * where->axis[i].step;
}

static course position_of(const tj_tensor *tensor, const line *where)
{
    course flat = {0, 0};
    for (int i = 0; i < tensor->rank; i++)
        flat = (course){flat.at * tensor->dims[i] + where->axis[i].at,
                        flat.step * tensor->dims[i] + where->axis[i].step};
    return flat;
}

static void repeat(tj_cell cell, tj_cell *cells, int count)
{
    for (int i = 0; i < count; i++)
        cells[i] = cell;
}

void tj_pull_broadcast(tj_machine *m, const tj_item *operand, const line *where, int rank,
                       int count, tj_cell *cells)
{
    line own;
    bool moves = false;
    for (int i = 0; i < operand->tensor.rank; i++) {
        own.axis[i] = operand->tensor.dims[i] == 1 ? (course){0, 0}
                                                   : where->axis[i + rank - operand->tensor.rank];
        moves |= own.axis[i].step != 0;
    }
    pull(m, operand, &own, moves ? count : 1, cells);
    if (!moves)
        repeat(cells[0], cells, count);
}

/* Where a read or a write goes in its first operand. Returns whether that is inside it. */
static bool locate(tj_machine *m, const tj_item *item, int first_positions, int rank, line *where,
                   int *count, line *source)
{
    for (int i = first_positions; i < item->input_count; i++) {
        const tj_item *positions = item->in[i];
        for (int axis = 0; axis < rank; axis++)
            *count = where->axis[axis].step && positions->tensor.dims[axis] != 1 ? 1 : *count;
        tj_cell cell;
        tj_pull_broadcast(m, positions, where, rank, 1, &cell);
        bool too_large = positions->tensor.elem.kind == TJ_U64 && cell.i < 0;
        where->axis[rank + i - first_positions] = (course){too_large ? INT64_MAX : cell.i, 0};
    }
    const tj_dims *index = tj_attr_dims(item->node, "index");
    bool inside = true, may_pad = first_positions == 1 && tj_attr_int(item->node, "padded");
    for (int i = 0; i < index->count; i++) {
        int64_t size = item->in[0]->tensor.dims[i];
        bool is_position = index->at[i]->axes >> rank;
        course c = follow(m, index->at[i], where, count);
        source->axis[i] = (course){is_position && c.at < 0 ? c.at + size : c.at, c.step};
        bool fits = clip(source->axis[i], 0, size, count);
        if (!fits && (is_position || !may_pad) && !m->status)
            m->status = tj_fail(m->arena, "index %lld is out of range for an axis of size %lld",
                                (long long)c.at, (long long)size);
        inside &= fits;
    }
    return inside;
}

/* Each of these fills the start of a row, and returns how many cells that was. */

static int pull_read(tj_machine *m, const tj_item *item, line *where, int count, tj_cell *cells)
{
    line source;
    if (locate(m, item, 1, item->tensor.rank, where, &count, &source)) {
        pull(m, item->in[0], &source, count, cells);
    } else {
        tj_cell fill = {.f = tj_attr_float(item->node, "fill")};
        repeat(tj_convert(fill, TJ_ELEM(TJ_F64), item->tensor.elem), cells, count);
    }
    return count;
}

static int pull_index(tj_machine *m, const tj_item *item, line *where, int count, tj_cell *cells)
{
    const tj_dims *values = tj_attr_dims(item->node, "values");
    count = values->count > 1 ? 1 : count;
    course c = follow(m, values->at[values->count > 1 ? position_of(&item->tensor, where).at : 0],
                      where, &count);
    for (int i = 0; i < count; i++)
        cells[i] =
            tj_convert((tj_cell){.i = c.at + i * c.step}, TJ_ELEM(TJ_I64), item->tensor.elem);
    return count;
}

static int pull_map(tj_machine *m, const tj_item *item, line *where, int count, tj_cell *cells)
{
    const tj_node *odd = tj_raised_by_one(item->node);
    const tj_item *unraised = odd ? item->in[item->node->in[1] == odd->out] : NULL;
    if (unraised && !unraised->tensor.blob) {
        tj_pull_broadcast(m, unraised->in[0], where, item->tensor.rank, count, cells);
        tj_raise_cells(odd, cells, count);
        return count;
    }
    tj_cell second[ROW], third[ROW], *operands[] = {cells, second, third};
    for (int i = 0; i < item->input_count && i < TJ_COUNT(operands); i++)
        tj_pull_broadcast(m, item->in[i], where, item->tensor.rank, count, operands[i]);
    tj_map_cells(item->node, operands, count);
    return count;
}

static void pull(tj_machine *m, const tj_item *item, const line *where, int count, tj_cell *cells)
{
    const tj_tensor *tensor = &item->tensor;
    if (tensor->blob) {
        course flat = position_of(tensor, where);
        tj_load_cells(tensor->elem, tensor->blob->data, flat.at, flat.step, count, cells);
        return;
    }
    line rest;
    memcpy(rest.axis, where->axis, (size_t)tensor->rank * sizeof(course));
    tj_atom atom = item->node->op->atom;
    for (int done = 0; done < count;) {
        int filled =
            (atom == TJ_ATOM_MAP    ? pull_map
             : atom == TJ_ATOM_READ ? pull_read
                                    : pull_index)(m, item, &rest, count - done, cells + done);
        advance(&rest, tensor->rank, filled);
        done += filled;
    }
}

static walk walk_over(const tj_tensor *tensor)
{
    return walk_along(tensor->dims, tensor->rank, last_long_axis(tensor->dims, tensor->rank));
}

void tj_put_row(tj_tensor *tensor, const line *where, int count, const tj_cell *cells)
{
    course flat = position_of(tensor, where);
    tj_store_cells(tensor->elem, tensor->blob->data, flat.at, flat.step, count, cells);
}

/* Copies an item into a tensor, starting at `shift` along one axis. */
static void copy_into(tj_machine *m, const tj_item *item, tj_tensor *tensor, int axis,
                      int64_t shift)
{
    tj_cell cells[ROW];
    for (walk w = walk_over(&item->tensor); w.count && !m->status; next_row(&w)) {
        pull(m, item, &w.where, w.count, cells);
        w.where.axis[axis].at += shift;
        tj_put_row(tensor, &w.where, w.count, cells);
        w.where.axis[axis].at -= shift;
    }
}

static void compute_concat(tj_machine *m, const tj_item *item, tj_tensor *result)
{
    int axis = tj_attr_axis(item->node, "axis");
    int64_t shift = 0;
    for (int i = 0; i < item->input_count; i++) {
        copy_into(m, item->in[i], result, axis, shift);
        shift += item->in[i]->tensor.dims[axis];
    }
}

static void compute_write(tj_machine *m, const tj_item *item, tj_tensor *result)
{
    const tj_item *updates = item->in[1];
    tj_fn fn = tj_fn_of(item->node);
    copy_into(m, item->in[0], result, 0, 0);
    for (walk w = walk_over(&updates->tensor); w.count && !m->status; next_row(&w)) {
        tj_cell cells[ROW], total;
        pull(m, updates, &w.where, w.count, cells);
        line rest = w.where, target;
        for (int i = 0; i < w.count && locate(m, item, 2, w.rank, &rest, &(int){1}, &target); i++) {
            tj_load_cells(result->elem, result->blob->data, position_of(result, &target).at, 1, 1,
                          &total);
            if (fn != TJ_FN_COUNT)
                tj_combine_cells(fn, result->elem, &total, &cells[i], 1);
            tj_put_row(result, &target, 1, fn != TJ_FN_COUNT ? &total : &cells[i]);
            advance(&rest, w.rank, 1);
        }
    }
}

/* Rows run along the result where it has long ones, and else along a reduced axis. */
static void compute_reduce(tj_machine *m, const tj_item *item, tj_tensor *result)
{
    const tj_item *x = item->in[0];
    tj_fn fn = tj_fn_of(item->node);
    int rank = result->rank;
    int64_t reduced[TJ_MAX_RANK] = {0};
    for (int i = 0; i < rank; i++)
        reduced[i] = result->dims[i] == 1 ? x->tensor.dims[i] : 1;
    if (fn == TJ_ADD && tj_sum_products(m, x, reduced, result))
        return;
    walk out = walk_over(result);
    int inner = last_long_axis(reduced, rank);
    bool across = rank && out.count < SHORT_ROW && reduced[inner] > out.count && reduced[inner] > 1;
    int flat_axis = across ? inner : out.along;
    for (out = walk_along(result->dims, rank, flat_axis); out.count && !m->status; next_row(&out)) {
        tj_cell totals[ROW], cells[ROW];
        int lanes = across ? (int)tj_min(reduced[inner], ROW) : out.count;
        repeat(tj_neutral_cell(fn, result->elem), totals, lanes);
        for (walk in = walk_along(reduced, rank, flat_axis); in.count; next_row(&in)) {
            line where;
            join_walks(&out, &in, flat_axis, &where);
            int count = across ? in.count : out.count;
            pull(m, x, &where, count, cells);
            tj_combine_cells(fn, result->elem, totals, cells, count);
        }
        for (int i = 1; across && i < lanes; i++)
            tj_combine_cells(fn, result->elem, totals, &totals[i], 1);
        tj_put_row(result, &out.where, out.count, totals);
    }
}

tj_status tj_item_store(tj_machine *m, tj_item *item)
{
    tj_tensor result = item->tensor;
    if (result.blob || m->status || (m->status = tj_tensor_allocate(m->arena, &result)))
        return m->status;
    switch (item->node->op->atom) {
    case TJ_ATOM_CONCAT: compute_concat(m, item, &result); break;
    case TJ_ATOM_WRITE: compute_write(m, item, &result); break;
    case TJ_ATOM_REDUCE: compute_reduce(m, item, &result); break;
    default: copy_into(m, item, &result, 0, 0);
    }
    for (int i = 0; i < item->input_count; i++)
        tj_item_drop(item->in[i]);
    *item = (tj_item){.references = item->references, .tensor = result};
    return m->status;
}

tj_tensor tj_tensor_for(const tj_machine *machine, const tj_value *value)
{
    tj_tensor tensor = {.elem = value->type.elem, .rank = tj_rank(value)};
    for (int i = 0; i < tensor.rank; i++)
        tensor.dims[i] = tj_evaluate(tj_dim(value, i), machine->symbols);
    return tensor;
}

static tj_item *new_item(tj_machine *m, const tj_tensor *tensor, int input_count)
{
    tj_item *item = malloc(sizeof *item + (size_t)input_count * sizeof(tj_item *));
    if (item)
        *item = (tj_item){.references = 1, .tensor = *tensor, .input_count = input_count};
    else
        m->status = tj_fail(m->arena, "out of memory");
    return item;
}

tj_item *tj_item_stored(tj_machine *machine, const tj_tensor *tensor)
{
    tj_item *item = new_item(machine, tensor, 0);
    if (item)
        tj_blob_hold(tensor->blob);
    return item;
}

tj_item *tj_item_lazy(tj_machine *machine, const tj_node *atom, tj_item *const *in)
{
    tj_tensor tensor = tj_tensor_for(machine, atom->out);
    tj_item *item = new_item(machine, &tensor, atom->input_count);
    if (!item)
        return NULL;
    item->node = atom;
    item->costly = atom->op->atom == TJ_ATOM_MAP;
    for (int i = 0; i < atom->input_count; i++) {
        item->in[i] = tj_item_hold(in[i]);
        item->depth = (int)tj_max(item->depth, in[i]->depth + 1);
        item->costly |= in[i]->costly;
    }
    return item;
}

tj_item *tj_item_hold(tj_item *item)
{
    item->references++;
    return item;
}

void tj_item_drop(tj_item *item)
{
    if (!item || --item->references)
        return;
    for (int i = 0; i < item->input_count; i++)
        tj_item_drop(item->in[i]);
    tj_blob_drop(item->tensor.blob);
    free(item);
}
