/* The generator for every product: matrices, convolutions, recurrent gates, einsums.
 *
 * Each axis of a contraction is summed (depth), or belongs to one operand (rows, columns) or to
 * both (batch). The operand that owns the columns is packed into panels; the other is read in
 * place, through whatever views lie before it, so a convolution needs no im2col. */
#include <math.h>

#include "codegen/c_text.h"
#include "codegen/contraction.h"
#include "ir/view.h"
#include "targets/cpu/element.h"

enum {
    SHORT_RUN = 32, /* below this, testing bounds at each tap shows in the time */
    MAX_ZEROS = 1 << 24,
    FEW_CHANNELS = 4,
    MOST_UNROLLED = 700, /* multiply-adds in a tile whose taps are written out */
    /* Rows at a fixed distance share one address register; others need one each. */
    MAX_EVEN_ROWS = 14,
    MAX_POINTERS = 10,
    TASK_CYCLES = 40,
    FIRST_CACHE = 32768, /* a larger panel comes from the second level for each tile */
    CHEAP_EPILOGUE = 8,  /* maps; a longer one loops over the rows, to keep code small */
};

/* A constant that is broadcast along an open part of the depth has no packed form yet. */
static bool is_packed_ahead(const tj_contraction *p)
{
    return tj_is_constant_view(p->w) && tj_is_number(p->extent[TJ_DEPTH]);
}

/* How the rows are read: the depth is `taps` runs of `run` elements that lie `stride` apart. */
typedef struct {
    tj_access access; /* of a run's first element */
    tj_expr taps, run, stride;
    tj_expr batch, row, tap; /* the variables in it */
} reading;

enum { BATCH_AXIS = 2, ROW_AXIS, TAP_AXIS, RUN_AXIS };
static const char *const axis_names[] = {
    [BATCH_AXIS] = "batch", [ROW_AXIS] = "m", [TAP_AXIS] = "tap"};

/* Tries runs over the depth's axes from `first` on, each cut into `pieces`. */
static bool try_reading(const tj_contraction *p, int views, int first, int64_t pieces, reading *r)
{
    tj_exprs *pool = p->x->exprs;
    tj_dims outer = tj_dims_range(&p->sizes[TJ_DEPTH], 0, first),
            inner = tj_dims_range(&p->sizes[TJ_DEPTH], first, TJ_MAX_RANK);
    *r = (reading){.taps = tj_scaled(tj_product(pool, &outer), pieces),
                   .run = tj_over_int(tj_product(pool, &inner), pieces)};
    r->batch = tj_axis(pool, BATCH_AXIS, p->extent[TJ_BATCH]);
    r->row = tj_axis(pool, ROW_AXIS, p->extent[TJ_ROWS]);
    r->tap = tj_axis(pool, TAP_AXIS, r->taps);
    tj_expr k = tj_axis(pool, RUN_AXIS, r->run), zero = tj_number(pool, 0);
    tj_dims digits[TJ_AXIS_KINDS] = {tj_unflatten(&p->sizes[TJ_BATCH], r->batch),
                                     tj_unflatten(&p->sizes[TJ_ROWS], r->row),
                                     tj_unflatten(&p->sizes[TJ_COLUMNS], zero),
                                     tj_unflatten(&outer, tj_over_int(r->tap, pieces))};
    tj_dims in_run = tj_unflatten(
        &inner, tj_plus(tj_times(tj_modulo(r->tap, tj_number(pool, pieces)), r->run), k));
    for (int i = 0; i < in_run.count; i++)
        tj_dims_push(&digits[TJ_DEPTH], in_run.at[i]);
    tj_dims index = tj_join_digits(p, digits);
    r->access = tj_resolve_views(p->x, tj_broadcast_index(p->x, &index), views);
    r->stride = k->axes ? tj_slope(r->access.offset, k) : zero;
    for (int i = 0; i < r->access.bound_count; i++)
        if (r->access.index[i]->axes & k->axes)
            return false;
    if (!r->stride || r->stride->axes || r->stride->low < 0)
        return false;
    r->access.offset = tj_minus(r->access.offset, tj_times(r->stride, k));
    return !r->access.bound_count || tj_times(r->run, r->stride)->high < MAX_ZEROS;
}

/* The longest runs there are; at worst, runs of one element. */
static reading find_reading(const tj_contraction *p, int views, int64_t pieces)
{
    reading r;
    for (int first = 0;
         !try_reading(p, views, first, first < p->sizes[TJ_DEPTH].count ? pieces : 1, &r);)
        first++;
    return r;
}

static tj_expr innermost_depth(const tj_contraction *p)
{
    tj_expr size = tj_number(p->x->exprs, 1);
    for (int i = 0; i < p->sizes[TJ_DEPTH].count; i++)
        size = tj_equals(p->sizes[TJ_DEPTH].at[i], 1) ? size : p->sizes[TJ_DEPTH].at[i];
    return size;
}

bool tj_cpu_is_product(const tj_node *contract)
{
    if (contract->out->type.elem.kind != TJ_F32 || !tj_rank(contract->out))
        return false;
    tj_contraction p = tj_contraction_of(contract);
    int innermost = tj_last_long_axis(tj_shape(contract->out));
    /* Packing at run time pays only if several rows share it. */
    return p.kind[innermost] == TJ_COLUMNS && p.extent[TJ_DEPTH]->high > 0
           && tj_count(contract->out)->high > 0
           && (p.extent[TJ_ROWS]->high > 1 || is_packed_ahead(&p));
}

/* Reads through as many views as leave whole runs, close together unless they are very short. */
void tj_cpu_product_demand(const tj_node *contract, tj_values *stored)
{
    tj_contraction p = tj_contraction_of(contract);
    tj_expr channels = innermost_depth(&p);
    reading r;
    for (int views = TJ_MAX_VIEWS; views >= 0; views--) {
        r = find_reading(&p, views, 1);
        bool is_whole = !tj_equals(r.run, 1) || channels->high <= FEW_CHANNELS;
        if (is_whole
            && (r.stride->high <= 1 || channels->high <= FEW_CHANNELS
                || p.extent[TJ_COLUMNS]->high <= 64))
            break;
    }
    /* The Winograd generator reads a concat in place. */
    if (!tj_is(r.access.base, &tj_op_concat) || !tj_cpu_suits_winograd(contract))
        TJ_PUSH(p.x->exprs->arena, *stored, (tj_value *)r.access.base);
}

static bool supports(const tj_generator *self, const tj_node *call)
{
    (void)self;
    const tj_node *anchor = tj_cpu_anchor(call);
    if (!anchor || anchor->op != &tj_op_contract || tj_cpu_is_window(anchor))
        return false;
    tj_contraction p = tj_contraction_of(anchor);
    const tj_value *base = find_reading(&p, TJ_MAX_VIEWS, 1).access.base;
    return base->blob || tj_is(base, &tj_op_input);
}

/* Threads split whichever is larger: the weights, so that each is fetched once, or the rows, so
 * that each thread keeps its part of the data from one kernel to the next. */
static bool splits_columns(const tj_module *module, const tj_contraction *p)
{
    enum { FEW_ROWS = 16 };
    double rows = tj_typical(p->extent[TJ_ROWS]), depth = tj_typical(p->extent[TJ_DEPTH]),
           columns = tj_typical(p->extent[TJ_COLUMNS]);
    bool are_cheap = 4 * depth * columns < tj_cpu_isa(module)->cache_bytes * 0.75
                     && rows > FEW_ROWS * tj_cpu_threads(module);
    return depth * columns > rows * (depth + columns) && !are_cheap;
}

/* Small weights stay in the cache while a few rows pass them; large ones are passed by many. */
static int64_t task_rows(const tj_module *module, const tj_contraction *p, tj_tile tile,
                         bool by_columns)
{
    enum { MOST_ROWS = 256, FEW_ROWS = 48, TASKS_PER_THREAD = 4 };
    int threads = by_columns ? 1 : tj_cpu_threads(module);
    double rows = by_columns && !tj_is_number(p->extent[TJ_ROWS]) ? MOST_ROWS
                                                                  : tj_typical(p->extent[TJ_ROWS]),
           share = rows / threads;
    double weights = 4 * tj_typical(p->extent[TJ_DEPTH]) * tj_typical(p->extent[TJ_COLUMNS]);
    if (by_columns || weights > tj_cpu_isa(module)->cache_bytes / 16.0)
        return (int64_t)ceil(share / ceil(share / MOST_ROWS) / tile.rows) * tile.rows;
    return (int64_t)fmax(
               floor(fmin(FEW_ROWS, share * tj_typical(p->extent[TJ_BATCH]) / TASKS_PER_THREAD)
                     / tile.rows),
               1)
           * tile.rows;
}

/* Blocks of rows that are shorter than the rest make threads take work from each other. */
static double imbalance(const tj_module *module, const tj_contraction *p, double task_rows,
                        double tasks_per_block)
{
    double rows = tj_typical(p->extent[TJ_ROWS]), blocks = ceil(rows / task_rows);
    return tj_cpu_imbalance(module, blocks * tasks_per_block)
           * (blocks > 1 ? 0.7 + 0.3 * blocks * task_rows / rows : 1);
}

static void list_configs(const tj_generator *self, const tj_node *call, tj_configs *configs)
{
    (void)self;
    tj_kernel k = tj_kernel_for(call);
    const tj_module *module = call->graph->module;
    tj_contraction p = tj_contraction_of(k.anchor);
    reading r = find_reading(&p, TJ_MAX_VIEWS, 1);
    tj_expr distance = r.row->axes ? tj_slope(r.access.offset, r.row) : r.row;
    bool is_even = distance && tj_is_number(distance) && !r.access.bound_count;
    tj_tiles tiles = tj_cpu_tiles(k.arena, k.isa, p.extent[TJ_ROWS], p.extent[TJ_COLUMNS],
                                  is_even ? MAX_EVEN_ROWS : MAX_POINTERS);
    double batches = tj_typical(p.extent[TJ_BATCH]), depth = tj_typical(p.extent[TJ_DEPTH]);
    for (int i = 0; i < 2 * tiles.count; i++) {
        tj_tile tile = tiles.at[i / 2];
        bool by_columns = i % 2;
        int64_t rows = task_rows(module, &p, tile, by_columns);
        double panels = ceil(tj_typical(p.extent[TJ_COLUMNS]) / tile.vectors / k.isa->lanes);
        double cycles =
            batches
            * tj_cpu_product_cycles(k.isa, tile, p.extent[TJ_ROWS], p.extent[TJ_COLUMNS], depth);
        cycles +=
            is_even ? 0 : batches * panels * tj_typical(p.extent[TJ_ROWS]) * tj_typical(r.taps) / 2;
        cycles +=
            batches * panels * ceil(tj_typical(p.extent[TJ_ROWS]) / (double)rows) * TASK_CYCLES;
        if (4 * depth * tile.vectors * k.isa->lanes > FIRST_CACHE)
            cycles *= 1 + 0.03 * tile.vectors / tile.rows;
        if (tj_cpu_streams_weights(module))
            cycles = tj_cpu_overlapped(
                cycles,
                tj_cpu_stream_cycles(module, 4 * depth * panels * tile.vectors * k.isa->lanes));
        cycles *= by_columns == splits_columns(module, &p) ? 1 : 1.1;
        if (cycles > RT_PARALLEL_WORK)
            cycles *= imbalance(module, &p, (double)rows, batches * panels);
        TJ_PUSH(k.arena, *configs,
                (tj_config){tj_format(k.arena, "rows=%d vectors=%d task_rows=%d by_columns=%d",
                                      tile.rows, tile.vectors, (int)rows, by_columns),
                            cycles});
    }
}

/* The fewest equal blocks of the depth that keep a block of a panel within `limit` elements. */
static int64_t depth_blocks(const tj_contraction *p, reading *r, int64_t limit)
{
    if (!tj_is_number(p->extent[TJ_DEPTH]))
        return 1;
    int64_t least = tj_ceil_div(p->extent[TJ_DEPTH]->number, limit);
    for (int64_t blocks = least; blocks < 2 * least + 2; blocks++) {
        if (r->taps->number % blocks == 0)
            return blocks;
        if (blocks % r->taps->number == 0 && r->run->number % (blocks / r->taps->number) == 0) {
            reading cut = find_reading(p, TJ_MAX_VIEWS, blocks / r->taps->number);
            if (tj_equals(cut.taps, blocks))
                return *r = cut, blocks;
        }
    }
    return 1;
}

static const char *bounds_code(tj_arena *arena, const tj_access *access, tj_expr tap, tj_expr at)
{
    tj_strings tests = {0};
    for (int i = 0; i < access->bound_count; i++) {
        tj_expr index =
            tap->axes ? tj_substitute_axis(access->index[i], tap, at) : access->index[i];
        TJ_PUSH(arena, tests,
                tj_format(arena, "rt_within(%s, %s)", tj_c_expr(index, axis_names),
                          tj_c_expr(access->limit[i], NULL)));
    }
    return tests.count ? tj_format(arena, "(%s)", tj_join(arena, &tests, " & ")) : "1";
}

static tj_expr row_start(const reading *r)
{
    return r->tap->axes ? tj_substitute_axis(r->access.offset, r->tap, tj_number(r->tap->pool, 0))
                        : r->access.offset;
}

/* Whether some tiles can skip the bounds, and reach each tap by one offset for all their rows. The
 * first and last tap of a window bound the others, if its slide is the only padding. */
static bool has_interior(const tj_contraction *p, const reading *r)
{
    const tj_node *slide = tj_slide_under(p->node);
    if (tj_minus(r->access.offset, row_start(r))->axes & r->row->axes)
        return false;
    return !r->access.bound_count
           || (slide && r->run->high < SHORT_RUN && p->x == p->node->in[0]
               && r->access.bound_count == __builtin_popcount(tj_unsafe_axes(slide)));
}

static tj_status weights_code(tj_kernel *k, const tj_contraction *p, int pitch,
                              tj_expr partial_floats, const char **code)
{
    if (!is_packed_ahead(p)) {
        tj_emitter *e = tj_emitter_new(k);
        tj_expr batch = tj_variable(e, "batch", p->extent[TJ_BATCH]),
                depth = tj_variable(e, "k", p->extent[TJ_DEPTH]);
        tj_dims index = tj_contraction_index(
            p, p->w, batch, NULL, tj_lane_variable(e, "n", p->extent[TJ_COLUMNS]), depth);
        const tj_hole holes[] = {tj_size_hole("offset", partial_floats),
                                 {"element", tj_vector_code(e, "element =", p->w, index)}};
        *code = tj_render(k->arena, "cpu/templates/pack.c.in", holes, TJ_COUNT(holes));
        k->scratch_floats = tj_plus(partial_floats, tj_scaled(p->extent[TJ_DEPTH], pitch));
        return TJ_OK;
    }
    tj_builder b = tj_scratch_builder(k);
    tj_dims index = tj_contraction_index(p, p->w, tj_at(&b, 0), NULL, tj_at(&b, 3), tj_at(&b, 2));
    tj_dims shape = TJ_DIMS(p->extent[TJ_BATCH], tj_number(b.exprs, 1), p->extent[TJ_DEPTH],
                            p->extent[TJ_COLUMNS]);
    const char *name;
    TJ_TRY(tj_kernel_add_panels(k, &b, tj_read(&b, tj_copy_constant_view(&b, p->w), shape, index),
                                pitch, &name));
    *code = tj_format(k->arena, "const float *w = %s + (batch * %s + panel) * depth * PITCH;", name,
                      tj_c_expr(tj_ceil_over(p->extent[TJ_COLUMNS], pitch), NULL));
    k->scratch_floats = partial_floats;
    return TJ_OK;
}

static const char *epilogue_code(tj_kernel *k, const tj_contraction *p)
{
    tj_emitter *e = tj_emitter_new(k);
    tj_expr batch = tj_variable(e, "batch", p->extent[TJ_BATCH]),
            row = tj_variable(e, "m", p->extent[TJ_ROWS]);
    return tj_epilogue_code(e, tj_contraction_index(p, p->node->out, batch, row,
                                                    tj_lane_variable(e, "n", p->extent[TJ_COLUMNS]),
                                                    NULL));
}

static bool has_cheap_epilogue(const tj_kernel *k)
{
    int cost = 0;
    TJ_EACH_NODE(node, k->call->regions[0])
        if (node->op->atom == TJ_ATOM_MAP)
            cost += tj_fn_of(node) >= TJ_SQRT ? CHEAP_EPILOGUE : 1;
    return cost <= CHEAP_EPILOGUE;
}

static void offer_units(tj_kernel *k, const tj_contraction *p, const reading *r, int64_t rows,
                        tj_expr panels)
{
    tj_expr columns = p->extent[TJ_COLUMNS], depth = p->extent[TJ_DEPTH],
            column = tj_axis(k->exprs, 0, columns);
    tj_dims index = tj_contraction_index(p, p->node->out, NULL, r->row, column, NULL);
    if (!tj_equals(p->extent[TJ_BATCH], 1) || !tj_is_number(columns) || !tj_is_number(depth)
        || tj_flatten(k->exprs, tj_shape(p->node->out), &index)
               != tj_plus(tj_times(r->row, columns), column))
        return;
    bool is_plain =
        !r->access.bound_count
        && r->access.offset == tj_plus(tj_times(r->row, depth), tj_times(r->tap, r->run))
        && tj_equals(r->stride, 1);
    tj_units units = {rows, panels->number, columns->number, NULL, depth->number};
    bool is_sole_use = true;
    for (const tj_value *x = p->x; x != r->access.base; x = x->node->in[0])
        is_sole_use &= x->use_count == 1;
    if (is_sole_use && is_plain)
        units.source = r->access.base;
    else if (is_sole_use && p->x == p->node->in[0])
        units.slide = tj_slide_under(p->node);
    tj_kernel_offer_units(k, units);
}

static tj_status write_contraction(tj_kernel *k, const char *config)
{
    const tj_module *module = k->call->graph->module;
    tj_contraction p = tj_contraction_of(k->anchor);
    reading r = find_reading(&p, TJ_MAX_VIEWS, 1);
    int rows = (int)tj_config_value(config, "rows"),
        vectors = (int)tj_config_value(config, "vectors"), pitch = vectors * k->isa->lanes;
    int64_t block_rows = tj_config_value(config, "task_rows");
    tj_expr all_rows = p.extent[TJ_ROWS], columns = p.extent[TJ_COLUMNS];
    int64_t tiles = tj_ceil_div(tj_min(block_rows, (int64_t)tj_typical(all_rows)), rows);
    int64_t blocks = tiles > 1 ? depth_blocks(&p, &r, k->isa->cache_bytes / 8 / (4 * pitch)) : 1;
    bool streams = tiles > 1 && is_packed_ahead(&p) && tj_cpu_streams_weights(module)
                   && tj_typical(p.extent[TJ_DEPTH]) * tj_typical(columns) > 4096;

    tj_dims grid = TJ_DIMS(p.extent[TJ_BATCH], tj_ceil_over(all_rows, block_rows),
                           tj_ceil_over(columns, pitch));
    k->tasks = tj_product(k->exprs, &grid);
    offer_units(k, &p, &r, block_rows, grid.at[2]);
    tj_dims task = tj_unflatten(&grid, tj_axis(k->exprs, 0, k->tasks));
    const char *const task_name[] = {"task"}, *weights;
    TJ_TRY(weights_code(k, &p, pitch, tj_number(k->exprs, blocks > 1 ? block_rows * pitch : 0),
                        &weights));
    k->flops = tj_scaled(tj_times(tj_count(p.node->out), p.extent[TJ_DEPTH]), 2);
    tj_expr steps = tj_times(tj_times(p.extent[TJ_BATCH], tj_ceil_over(columns, k->isa->lanes)),
                             tj_offset(p.extent[TJ_DEPTH], 4));
    k->work = tj_over_int(tj_times(steps, tj_offset(all_rows, 2)), 2);

    const char *first_tap = bounds_code(k->arena, &r.access, r.tap, tj_number(k->exprs, 0));
    const char *last_tap = bounds_code(k->arena, &r.access, r.tap, tj_offset(r.taps, -1));
    const tj_hole holes[] = {
        {"rows", .number = rows},
        {"fewer_rows", .number = tj_cpu_fewer_rows(all_rows, rows)},
        {"has_single_rows", .number = tj_cpu_has_single_rows(all_rows, rows)},
        {"task_rows", .number = block_rows},
        tj_size_hole("all_rows", all_rows),
        {"vectors", .number = vectors},
        {"last_vectors", .number = tj_is_number(columns)
                                       ? (columns->number - 1) % pitch / k->isa->lanes + 1
                                       : vectors},
        tj_size_hole("columns", columns),
        tj_lanes_hole(k, "lanes", "n", columns),
        {"is_ragged", .number = !tj_is_number(columns)},
        {"blocks", .number = blocks},
        tj_size_hole("taps", tj_over_int(r.taps, blocks)),
        tj_size_hole("run", r.run),
        tj_size_hole("stride", r.stride),
        {"zeros",
         .number = r.access.bound_count ? (int64_t)tj_times(r.run, r.stride)->high + 1 : 1},
        {"lines", .number = streams ? tj_ceil_div(
                                4 * pitch, 64 * tj_min(tiles, tj_is_number(all_rows) ? tiles : 2))
                                    : 0},
        {"row", tj_format(k->arena, "%s + %s", tj_kernel_operand_name(k, r.access.base),
                          tj_c_expr(r.access.offset, axis_names))},
        {"row_start", tj_format(k->arena, "%s + %s", tj_kernel_operand_name(k, r.access.base),
                                tj_c_expr(row_start(&r), axis_names))},
        {"tap_offset", has_interior(&p, &r)
                           ? tj_c_expr(tj_minus(r.access.offset, row_start(&r)), axis_names)
                           : "0"},
        {"unrolled_taps", .number = p.extent[TJ_DEPTH]->high * rows * vectors <= MOST_UNROLLED
                                            && r.run->high <= FEW_CHANNELS
                                        ? 64
                                        : 1},
        {"inside", bounds_code(k->arena, &r.access, r.tap, r.tap)},
        {"skips_checks", .number = has_interior(&p, &r)},
        {"interior", tj_format(k->arena, "%s & %s", first_tap, last_tap)},
        {"batch", tj_c_expr(task.at[0], task_name)},
        {"first", tj_c_expr(tj_scaled(task.at[1], block_rows), task_name)},
        {"panel", tj_c_expr(task.at[2], task_name)},
        {"weights", weights},
        {"has_costly_epilogue", .number = !has_cheap_epilogue(k)},
        {"epilogue", epilogue_code(k, &p)},
    };
    tj_kernel_render(k, "contraction", holes, TJ_COUNT(holes));
    return TJ_OK;
}

const tj_cpu_generator tj_cpu_contraction = {
    {"contraction", supports, list_configs, tj_note_config}, write_contraction};
