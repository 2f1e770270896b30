/* Reductions as tiles. The terms are spread over whichever axis of the tile is free, and otherwise
 * each thread takes all those of its own elements. */
#include "ir/maps.h"
#include "targets/cuda/element.h"

enum { FEW_TERMS = 4, MOST_WRITTEN_OUT = 25, UNROLL = 4 };

tj_loop tj_loop_begin(tj_builder *b, tj_expr steps, int unroll, tj_value **carried, int count)
{
    if (tj_equals(steps, 1))
        return (tj_loop){b, tj_number(b->exprs, 0), false};
    return (tj_loop){b, tj_for_begin(b, steps, unroll, carried, count), true};
}

void tj_loop_end(tj_loop loop, tj_value **carried)
{
    if (loop.is_open)
        tj_for_end(loop.b, carried);
}

tj_dims tj_reduced_sizes(const tj_node *reduce)
{
    tj_dims sizes = {0};
    for (unsigned axes = tj_attr_axes(reduce, "axes"); axes; axes &= axes - 1)
        tj_dims_push(&sizes, tj_dim(reduce->in[0], __builtin_ctz(axes)));
    return sizes;
}

tj_expr tj_term_count(const tj_node *reduce)
{
    tj_dims sizes = tj_reduced_sizes(reduce);
    return tj_product(reduce->out->exprs, &sizes);
}

static tj_dims term_index(const tj_node *reduce, tj_dims index, tj_expr term)
{
    tj_dims sizes = tj_reduced_sizes(reduce), digits = tj_unflatten(&sizes, term);
    int next = 0;
    for (unsigned axes = tj_attr_axes(reduce, "axes"); axes; axes &= axes - 1)
        index.at[__builtin_ctz(axes)] = digits.at[next++];
    return index;
}

static tj_value *neutral(tj_builder *b, const tj_node *reduce)
{
    tj_elem elem = tj_is_half(reduce->out->type.elem) ? TJ_ELEM(TJ_F32) : reduce->out->type.elem;
    tj_cell cell = tj_neutral_cell(tj_fn_of(reduce), elem);
    tj_tensor scalar = {elem};
    if (b->status || (b->status = tj_tensor_allocate(b->arena, &scalar)))
        return tj_scalar(b, elem, 0);
    tj_keep_blob(b->arena, scalar.blob);
    tj_store_cells(elem, scalar.blob->data, 0, 1, 1, &cell);
    return tj_constant(b, &scalar);
}

static bool hoist_one(void *space, const tj_value *value, const tj_dims *index)
{
    if (tj_axes_in(index) & TJ_COLUMN_BIT)
        return !tj_is(value, &tj_op_reduce) && !tj_is(value, &tj_op_concat)
               && !(tj_read_of(value->node) && tj_unsafe_axes(value->node));
    tj_elements(space, value, index);
    return false;
}

void tj_hoist(const tj_space *space, const tj_value *value, const tj_dims *index)
{
    tj_walk_elements(value, index, hoist_one, (void *)space);
}

/* Combines every term that falls to each element of the space, `lanes` at a time along `lane`. */
static tj_value *accumulate(const tj_space *space, const tj_node *reduce, const tj_dims *index,
                            tj_expr lane, int lanes)
{
    tj_builder *b = space->kernel->b;
    tj_expr count = tj_term_count(reduce), steps = tj_ceil_over(count, lanes);
    tj_value *nothing = neutral(b, reduce),
             *total = tj_whole_tile(space, nothing, nothing->type.elem);
    if (!tj_equals(steps, 1) && lane->axes == TJ_COLUMN_BIT) {
        tj_dims any = term_index(reduce, *index, tj_axis(b->exprs, 1, count));
        tj_hoist(space, reduce->in[0], &any);
    }
    tj_loop loop = tj_loop_begin(
        b, steps, space->rows * space->columns > 4 * TJ_WARPGROUP ? 1 : UNROLL, &total, 1);
    tj_space inner = loop.is_open ? tj_space_inside(space) : *space;
    tj_expr term = tj_plus(tj_scaled(loop.step, lanes), lane);
    bool has_tail = tj_scaled(steps, lanes) != count;
    if (has_tail)
        tj_add_guard(&inner, term, count);
    tj_dims at = term_index(reduce, *index, term);
    tj_value *item = tj_elements(&inner, reduce->in[0], &at);
    item = has_tail ? tj_where_within(&inner, term, count, item, nothing) : item;
    total = loop.is_open ? tj_map2(b, tj_fn_of(reduce), total, item)
                         : tj_whole_tile(space, item, item->type.elem);
    tj_loop_end(loop, &total);
    return total;
}

/* A small window needs no loop, and its neighbours can then share its loads. */
static tj_value *write_out(const tj_space *space, const tj_node *reduce, const tj_dims *index,
                           int64_t count)
{
    tj_builder *b = space->kernel->b;
    tj_value *total = neutral(b, reduce);
    for (int64_t term = 0; term < count; term++) {
        tj_dims at = term_index(reduce, *index, tj_number(b->exprs, term));
        tj_value *item = tj_elements(space, reduce->in[0], &at);
        total = term ? tj_map2(b, tj_fn_of(reduce), total, item) : item;
    }
    return total;
}

static bool find_reduce(void *found, const tj_value *value, const tj_dims *index)
{
    (void)index;
    return !(*(bool *)found |= tj_is(value, &tj_op_reduce));
}

static bool has_reduce_inside(const tj_node *reduce, const tj_dims *index)
{
    bool found = false;
    tj_walk_elements(reduce->in[0], index, find_reduce, &found);
    return found;
}

tj_value *tj_reduced_tile(const tj_space *space, const tj_node *reduce, const tj_dims *index)
{
    tj_builder *b = space->kernel->b;
    tj_expr count = tj_term_count(reduce);
    uint64_t axes = tj_axes_in(index);
    bool is_long = count->high > FEW_TERMS;
    if (!(axes & TJ_COLUMN_BIT) && (space->across < 0 || (space->across > 1 && count->high > 1))) {
        int lanes = space->across < 0 ? (int)tj_round_up(count->number, 16) : space->across;
        tj_space wide = tj_space_with_columns(space, lanes);
        return tj_reduce(b, tj_fn_of(reduce),
                         accumulate(&wide, reduce, index, tj_column_axis(&wide), lanes),
                         TJ_COLUMN_BIT);
    }
    tj_space own = axes & TJ_COLUMN_BIT ? *space : tj_space_with_columns(space, 1);
    if (space->rows == 1 && space->down > 1 && is_long) {
        own.rows = space->down;
        return tj_reduce(b, tj_fn_of(reduce),
                         accumulate(&own, reduce, index, tj_row_axis(&own), own.rows), TJ_ROW_BIT);
    }
    if (tj_is_number(count) && count->number <= MOST_WRITTEN_OUT
        && !has_reduce_inside(reduce, index))
        return write_out(space, reduce, index, count->number);
    return accumulate(&own, reduce, index, tj_number(b->exprs, 0), 1);
}
