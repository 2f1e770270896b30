/* The generators for matrix products and convolutions: wgmma on Hopper's tensor cores, and tiled in
 * f32. A block takes a tile of the result through the depth, with its operands arriving in a ring
 * of slots in shared memory. If both come by tensor copies, a producer warp runs ahead of the
 * arithmetic, and from one tile into the next. Otherwise the threads themselves fetch x, through
 * whatever views and maps lie before it, so a convolution needs no im2col. */
#include "targets/cuda/product.h"

typedef struct {
    tj_gpu_kernel *k;
    tj_builder *b;
    tj_gpu_product p;
    tj_tiling t;
    tj_expr steps, part; /* of the depth */
    tj_panel x, w;
    tj_value *full, *empty; /* barriers */
    tj_space space;         /* of the epilogue */
    tj_dims index;
} builder;

typedef struct {
    tj_expr number, batch, row, column;
} tile;

static tile tile_at(const builder *g, tj_expr number)
{
    tj_dims grid = TJ_DIMS(g->p.batches, tj_ceil_over(g->p.rows, g->t.rows),
                           tj_ceil_over(g->p.axes.extent[TJ_COLUMNS], g->t.columns));
    tj_dims at = tj_unflatten(&grid, number);
    bool has_batch = !tj_equals(g->p.axes.extent[TJ_BATCH], 1);
    return (tile){number, has_batch ? tj_in_share(g->k, g->p.batches, at.at[0]) : at.at[0],
                  tj_scaled(at.at[1], g->t.rows), tj_scaled(at.at[2], g->t.columns)};
}

static tj_expr whole_row(const builder *g, tj_expr row)
{
    return tj_equals(g->p.axes.extent[TJ_BATCH], 1) ? tj_in_share(g->k, g->p.rows, row) : row;
}

static tj_expr slot_of(const builder *g, tj_expr turn)
{
    return tj_modulo(turn, tj_number(g->b->exprs, g->t.stages));
}

static tj_expr round_of(const builder *g, tj_expr turn)
{
    return tj_over_int(turn, g->t.stages);
}

/* Fetches a step of x or of w into the slot for this turn. */
static void fetch(builder *g, tile at, bool is_w, tj_expr step, tj_expr turn)
{
    tj_corner corner = {at.batch, is_w ? at.column : at.row,
                        tj_scaled(tj_plus(tj_times(g->part, g->steps), step), g->t.depth)};
    const tj_panel *panel = is_w ? &g->w : &g->x;
    const tj_matrix *matrix = is_w ? &g->p.w : &g->p.x;
    if (is_w ? g->p.copies_w : g->p.copies_x)
        tj_stage_box(g->k, panel, slot_of(g, turn), matrix, corner, g->full);
    else
        tj_stage(g->k, panel, slot_of(g, turn), matrix, corner);
}

static void fetch_first(builder *g, tile at, bool is_w, int64_t count)
{
    tj_loop loop = tj_loop_begin(g->b, tj_number(g->b->exprs, count), 0, NULL, 0);
    fetch(g, at, is_w, loop.step, loop.step);
    tj_loop_end(loop, NULL);
}

/* Each block leaves its sum in scratch, and the last to arrive adds them all, always in one order.
 */
static tj_value *meet(builder *g, tile at, tj_value *sum)
{
    tj_builder *b = g->b;
    tj_dims shape = TJ_DIMS(tj_tile_count(&g->p, g->t), tj_number(b->exprs, g->t.split),
                            tj_dim(sum, 0), tj_dim(sum, 1));
    tj_value *partials = tj_pass_argument(
        g->k->launch, (tj_argument){.scratch_bytes = tj_scaled(tj_product(b->exprs, &shape), 4)},
        sum->type.elem, shape);
    tj_value *counters = tj_pass_argument(g->k->launch, (tj_argument){0}, TJ_ELEM(TJ_I32),
                                          TJ_NUMBERS(b->exprs, TJ_COUNTERS));
    tj_place place = {TJ_DIMS(at.number, g->part, tj_at(b, 0), tj_at(b, 1))};
    tj_tile_store(b, partials, sum, place);
    tj_branch_begin(b, tj_last_block(b, counters, at.number, shape.at[1]));
    tj_value *total = tj_broadcast(b, tj_like(b, sum, 0), *tj_shape(sum));
    place.index.at[1] =
        tj_for_begin(b, shape.at[1], g->t.rows * g->t.columns > 64 * 32 ? 2 : 4, &total, 1);
    total = tj_add(b, total, tj_tile_load(b, partials, *tj_shape(sum), place));
    tj_for_end(b, &total);
    return total;
}

/* With a small tile there are registers to hide the epilogue's loads behind the product. */
static void prepare_epilogue(builder *g, tile at)
{
    enum { SMALL_TILE = 64 * 32 };
    const tj_contraction *axes = &g->p.axes;
    g->space = tj_space_new(g->k, g->t.rows, g->t.columns);
    tj_expr row = tj_plus(at.row, tj_row_axis(&g->space)),
            column = tj_plus(at.column, tj_column_axis(&g->space));
    tj_add_guard(&g->space, row, g->p.rows);
    tj_add_guard(&g->space, column, axes->extent[TJ_COLUMNS]);
    g->index =
        tj_contraction_index(axes, axes->node->out, at.batch, whole_row(g, row), column, NULL);
    if (g->t.rows * g->t.columns <= SMALL_TILE)
        tj_fetch_for_epilogue(&g->space, g->index);
}

static void finish(builder *g, tile at, tj_value *sum)
{
    sum = g->t.split > 1 ? meet(g, at, sum) : sum;
    const char *layout = tj_format(g->k->arena, "strided(%d)",
                                   16 / (int)tj_max(tj_elem_size(g->k->result->type.elem), 2));
    tj_store_through_epilogue(&g->space, sum, g->index, g->t.is_staged ? layout : NULL);
    if (g->t.split > 1)
        tj_branch_end(g->b, NULL, 0);
}

static void produce(builder *g, tile at, tj_expr step, tj_expr turn, int64_t fetched)
{
    tj_builder *b = g->b;
    tj_producer_begin(b);
    tj_barrier_wait(b, g->empty, slot_of(g, turn), tj_offset(round_of(g, turn), -1));
    fetch(g, at, false, step, turn);
    tj_branch_begin(b, tj_is_below(b, tj_number(b->exprs, fetched - 1), turn));
    fetch(g, at, true, step, turn);
    tj_branch_end(b, NULL, 0);
    tj_producer_end(b);
}

static void build_with_producer(builder *g, tj_expr number, int64_t stride)
{
    tj_builder *b = g->b;
    int64_t fetched = g->p.packs ? tj_min(g->t.stages, g->steps->number) : 0;
    g->full = tj_barriers(b, g->t.stages, 2);
    g->empty = tj_barriers(b, g->t.stages, 0);
    if (fetched) {
        tj_producer_begin(b);
        fetch_first(g, tile_at(g, number), true, fetched);
        tj_producer_end(b);
    }
    tj_await_operands(g->k);
    tj_expr count = stride ? tj_ceil_over(tj_minus(tj_tile_count(&g->p, g->t), number), stride)
                           : tj_number(b->exprs, 1);
    tj_loop tiles = tj_loop_begin(b, count, 1, NULL, 0);
    tile at = tile_at(g, tj_plus(number, tj_scaled(tiles.step, stride)));
    prepare_epilogue(g, at);
    tj_value *sum = tj_zero_sum(b, g->t.rows, g->t.columns);
    tj_expr first = tj_times(tiles.step, g->steps), step = tj_for_begin(b, g->steps, 1, &sum, 1),
            turn = tj_plus(first, step);
    produce(g, at, step, turn, fetched);
    tj_barrier_wait(b, g->full, slot_of(g, turn), round_of(g, turn));
    sum = tj_multiply(g->k, sum, &g->x, slot_of(g, turn), &g->w, slot_of(g, turn));
    sum = tj_await_sum(g->k, sum, &g->w, 1);
    tj_branch_begin(b, tj_is_below(b, tj_number(b->exprs, 0), step));
    tj_barrier_arrive(b, g->empty, slot_of(g, tj_offset(turn, g->t.stages - 1)));
    tj_branch_end(b, NULL, 0);
    tj_for_end(b, &sum);
    sum = tj_await_sum(g->k, sum, &g->w, 0);
    if (stride)
        tj_barrier_arrive(b, g->empty, slot_of(g, tj_offset(tj_plus(first, g->steps), -1)));
    finish(g, at, sum);
    tj_loop_end(tiles, NULL);
}

/* Steps past the end fetch nothing, but keep the count of copies that tj_copy_wait goes by. */
static void refill(builder *g, tile at, tj_expr step)
{
    fetch(g, at, false, step, step);
    if (g->p.copies_w)
        tj_branch_begin(g->b, tj_is_below(g->b, step, g->steps));
    fetch(g, at, true, step, step);
    if (g->p.copies_w)
        tj_branch_end(g->b, NULL, 0);
}

static void build_by_threads(builder *g, tj_expr number)
{
    tj_builder *b = g->b;
    tile at = tile_at(g, number);
    bool holds_all = tj_is_number(g->steps) && g->steps->number <= g->t.stages;
    int64_t ahead = holds_all ? g->steps->number : g->t.stages - 1;
    bool copies_x = tj_stages_ahead(g->k, &g->p.x, g->p.elem),
         copies_w = !g->p.copies_w && tj_stages_ahead(g->k, &g->p.w, g->p.elem);
    g->full = g->p.copies_w ? tj_barriers(b, g->t.stages, 1) : NULL;
    if (!g->p.packs)
        tj_await_operands(g->k);
    fetch_first(g, at, true, ahead);
    if (g->p.packs)
        tj_await_operands(g->k);
    fetch_first(g, at, false, ahead);
    prepare_epilogue(g, at);
    tj_value *sum = tj_zero_sum(b, g->t.rows, g->t.columns);
    tj_loop loop = tj_loop_begin(b, g->steps, 1, &sum, 1);
    if (copies_x || copies_w)
        tj_copy_wait(b, holds_all || !copies_x ? 0 : (int)ahead - 1);
    if (g->p.copies_w)
        tj_barrier_wait(b, g->full, slot_of(g, loop.step), round_of(g, loop.step));
    bool is_async = tj_is_half(g->p.elem); /* else the copies must start first to overlap it */
    if (!holds_all && !is_async)
        refill(g, at, tj_offset(loop.step, ahead));
    sum = tj_multiply(g->k, sum, &g->x, slot_of(g, loop.step), &g->w, slot_of(g, loop.step));
    sum = loop.is_open ? tj_await_sum(g->k, sum, &g->w, 1) : sum;
    if (!holds_all && is_async)
        refill(g, at, tj_offset(loop.step, ahead));
    tj_loop_end(loop, &sum);
    sum = tj_await_sum(g->k, sum, &g->w, 0);
    if (!holds_all && (copies_x || copies_w))
        tj_copy_wait(b, 0);
    finish(g, at, sum);
}

static tj_grid grid(const tj_gpu_kernel *k, const char *config)
{
    tj_gpu_product p = tj_gpu_product_of(k);
    tj_tiling t = tj_tiling_of(config);
    tj_expr blocks = tj_scaled(tj_tile_count(&p, t), t.split);
    int64_t most = tj_persistent_blocks(k, &p, t);
    return (tj_grid){most ? tj_least(blocks, tj_number(k->exprs, most)) : blocks,
                     tj_product_warpgroups(k, t), 16 / tj_elem_size(p.elem)};
}

static void build(tj_gpu_kernel *k, const char *config, tj_expr block)
{
    builder g = {k, k->b, tj_gpu_product_of(k), tj_tiling_of(config)};
    g.steps = tj_depth_steps(&g.p, g.t);
    g.part = tj_modulo(block, tj_number(k->exprs, g.t.split));
    if (g.p.packs)
        g.p.w = tj_packed(k, &g.p.w, g.p.elem, g.p.is_w_along_depth, &k->b->status);
    g.p.x.index = tj_matrix_index(&g.p.x, NULL,
                                  whole_row(&g, tj_matrix_axis(g.p.x.sizes, TJ_AT_OUTER)), NULL);
    g.p.x.sizes[TJ_AT_OUTER] = g.p.rows;
    g.x = tj_panel_new(k, g.p.elem, g.t.stages, g.t.rows, g.t.depth, true);
    g.w = tj_panel_new(k, g.p.elem, g.t.stages, g.t.columns, g.t.depth, g.p.is_w_along_depth);
    if (g.p.copies_x)
        build_with_producer(&g, tj_over_int(block, g.t.split), tj_persistent_blocks(k, &g.p, g.t));
    else
        build_by_threads(&g, tj_over_int(block, g.t.split));
}

const tj_gpu_generator tj_cuda_wgmma = {TJ_GPU_GENERATOR("wgmma"), tj_offer_wgmma, grid, build};
const tj_gpu_generator tj_cuda_tiled = {TJ_GPU_GENERATOR("tiled"), tj_offer_tiled, grid, build};
