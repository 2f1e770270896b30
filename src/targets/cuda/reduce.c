/* Reductions as tiles. The terms are spread over whichever axis of the tile is free, and otherwise
 * each thread takes all those of its own elements. */
#include "ir/maps.h"
#include "targets/cuda/element.h"

enum { FEW_TERMS = 4, MOST_WRITTEN_OUT = 25, UNROLL = 4, SUM_BLOCK = 1024 };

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

static tj_dims reduced_sizes(const tj_node *reduce)
{
    tj_dims sizes = {0};
    for (unsigned axes = tj_attr_axes(reduce, "axes"); axes; axes &= axes - 1)
        tj_dims_push(&sizes, tj_dim(reduce->in[0], __builtin_ctz(axes)));
    return sizes;
}

tj_expr tj_reduced_count(const tj_node *reduce)
{
    tj_dims sizes = reduced_sizes(reduce);
    return tj_product(reduce->out->exprs, &sizes);
}

static tj_dims term_index(const tj_node *reduce, tj_dims index, tj_expr term)
{
    tj_dims sizes = reduced_sizes(reduce), digits = tj_unflatten(&sizes, term);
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

/* The terms that fall to each element of a space, `lanes` at a time along `lane`. */
typedef struct {
    const tj_node *reduce;
    const tj_dims *index;
    tj_expr lane;
    int lanes;
} terms;

static tj_value *terms_of_step(tj_space space, const terms *t, tj_expr step)
{
    tj_expr count = tj_reduced_count(t->reduce), term = tj_plus(tj_scaled(step, t->lanes), t->lane);
    bool has_tail = tj_scaled(tj_ceil_over(count, t->lanes), t->lanes) != count;
    if (has_tail)
        tj_add_guard(&space, term, count);
    tj_dims at = term_index(t->reduce, *t->index, term);
    tj_value *item = tj_element_tile(&space, t->reduce->in[0], &at);
    item = has_tail
               ? tj_where_within(&space, term, count, item, neutral(space.kernel->b, t->reduce))
               : item;
    return tj_whole_tile(&space, item, item->type.elem);
}

/* A long sum is taken in blocks of steps, so that its rounding error stays small. */
static tj_value *combine_steps(const tj_space *space, const terms *t, tj_expr first, tj_expr steps,
                               int64_t block)
{
    tj_builder *b = space->kernel->b;
    if (tj_equals(steps, 1))
        return terms_of_step(*space, t, first);
    tj_value *total = neutral(b, t->reduce);
    total = tj_whole_tile(space, total, total->type.elem);
    bool is_light = block == 1 && space->rows * space->columns <= 4 * TJ_WARPGROUP;
    tj_expr done = tj_scaled(
        tj_for_begin(b, tj_ceil_over(steps, block), is_light ? UNROLL : 1, &total, 1), block);
    tj_space inner = tj_space_inside(space);
    tj_expr rest = tj_least(tj_minus(steps, done), tj_number(b->exprs, block));
    tj_value *item = block > 1 ? combine_steps(&inner, t, tj_plus(first, done), rest, 1)
                               : terms_of_step(inner, t, tj_plus(first, done));
    total = tj_map2(b, tj_fn_of(t->reduce), total, item);
    tj_for_end(b, &total);
    return total;
}

static tj_value *accumulate(const tj_space *space, const tj_node *reduce, const tj_dims *index,
                            tj_expr lane, int lanes)
{
    tj_expr count = tj_reduced_count(reduce), steps = tj_ceil_over(count, lanes);
    if (!tj_equals(steps, 1) && lane->axes == TJ_COLUMN_BIT) {
        tj_dims any = term_index(reduce, *index, tj_axis(count->pool, 1, count));
        tj_hoist(space, reduce->in[0], &any);
    }
    bool is_long_sum = tj_fn_of(reduce) == TJ_ADD && tj_is_float(reduce->out->type.elem)
                       && steps->high > SUM_BLOCK;
    return combine_steps(space, &(terms){reduce, index, lane, lanes}, tj_number(count->pool, 0),
                         steps, is_long_sum ? SUM_BLOCK : 1);
}

/* A small window needs no loop, and its neighbours can then share its loads. */
static tj_value *write_out(const tj_space *space, const tj_node *reduce, const tj_dims *index,
                           int64_t count)
{
    tj_builder *b = space->kernel->b;
    tj_value *total = neutral(b, reduce);
    for (int64_t term = 0; term < count; term++) {
        tj_dims at = term_index(reduce, *index, tj_number(b->exprs, term));
        tj_value *item = tj_element_tile(space, reduce->in[0], &at);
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
    tj_expr count = tj_reduced_count(reduce);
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
