/* Writes the kernel of a product. */
#include "targets/cpu/contraction.h"

#include "codegen/c_text.h"
#include "ir/view.h"
#include "targets/cpu/element.h"

enum {
    SHORT_RUN = 32,      /* below this, testing bounds at each tap shows in the time */
    MOST_UNROLLED = 700, /* multiply-adds in a tile whose taps are written out */
    CHEAP_EPILOGUE = 8,  /* maps; a longer one loops over the rows, to keep code small */
};

static const char *const axis_names[] = {
    [TJ_BATCH_AXIS] = "batch", [TJ_ROW_AXIS] = "m", [TJ_TAP_AXIS] = "tap"};

static bool supports(const tj_generator *self, const tj_node *call)
{
    (void)self;
    const tj_node *anchor = tj_cpu_anchor(call);
    if (!anchor || !tj_cpu_is_contraction(anchor) || tj_cpu_is_window(anchor))
        return false;
    tj_contraction p = tj_contraction_of(anchor);
    const tj_value *base = tj_find_reading(&p, TJ_MAX_VIEWS, 1).access.base;
    return base->blob || tj_is(base, &tj_op_input);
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

static tj_expr row_start(const tj_reading *r)
{
    return r->tap->axes ? tj_substitute_axis(r->access.offset, r->tap, tj_number(r->tap->pool, 0))
                        : r->access.offset;
}

/* Whether some tiles can skip the bounds, and reach each tap by one offset for all their rows. The
 * first and last tap of a window bound the others, if its slide is the only padding. */
static bool has_interior(const tj_contraction *p, const tj_reading *r)
{
    const tj_node *slide = tj_slide_under(p->node);
    if (tj_minus(r->access.offset, row_start(r))->axes & r->row->axes)
        return false;
    return !r->access.bound_count
           || (slide && r->run->high < SHORT_RUN && p->x == p->node->in[0]
               && r->access.bound_count == __builtin_popcount(tj_unsafe_axes(slide)));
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

static void offer_units(tj_kernel *k, const tj_contraction *p, const tj_reading *r, int64_t rows,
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

/* The start of the call that adds one run to a tile. */
static const char *accumulate_call(const tj_kernel *k, const tj_contraction *p, const tj_reading *r)
{
    tj_kind kind = p->x->type.elem.kind;
    const char *factors = kind == TJ_BF16         ? "RT_BF16"
                          : k->isa->has_byte_dots ? "RT_BYTE_DOTS"
                                                  : "RT_BYTES";
    return kind == TJ_F32 ? "rt_accumulate("
                          : tj_format(k->arena, "rt_accumulate_narrow(%s, %s, ", factors,
                                      tj_c_expr(r->run, NULL));
}

static tj_status write_contraction(tj_kernel *k, const char *config)
{
    const tj_module *module = k->call->graph->module;
    tj_contraction p = tj_contraction_of(k->anchor);
    tj_reading r = tj_find_reading(&p, TJ_MAX_VIEWS, 1);
    int rows = (int)tj_config_value(config, "rows"),
        vectors = (int)tj_config_value(config, "vectors"), pitch = vectors * k->isa->lanes;
    int64_t block_rows = tj_config_value(config, "task_rows");
    tj_expr all_rows = p.extent[TJ_ROWS], columns = p.extent[TJ_COLUMNS];
    int64_t tiles = tj_ceil_div(tj_min(block_rows, (int64_t)tj_typical(all_rows)), rows);
    int64_t blocks = tiles > 1 ? tj_depth_blocks(&p, &r, k->isa->cache_bytes / 8 / (4 * pitch)) : 1;
    bool streams = tiles > 1 && tj_is_packed_ahead(&p) && tj_cpu_streams_weights(module)
                   && tj_typical(p.extent[TJ_DEPTH]) * tj_typical(columns) > 4096;

    tj_dims grid = TJ_DIMS(p.extent[TJ_BATCH], tj_ceil_over(all_rows, block_rows),
                           tj_ceil_over(columns, pitch));
    k->tasks = tj_product(k->exprs, &grid);
    offer_units(k, &p, &r, block_rows, grid.at[2]);
    tj_dims task = tj_unflatten(&grid, tj_axis(k->exprs, 0, k->tasks));
    const char *const task_name[] = {"task"}, *weights;
    TJ_TRY(tj_panel_code(k, &p, &r, pitch, tj_number(k->exprs, blocks > 1 ? block_rows * pitch : 0),
                         &weights));
    k->flops = tj_scaled(tj_times(tj_count(p.node->out), p.extent[TJ_DEPTH]), 2);
    tj_expr steps = tj_times(tj_times(p.extent[TJ_BATCH], tj_ceil_over(columns, k->isa->lanes)),
                             tj_offset(tj_words_for(&p, p.extent[TJ_DEPTH]), 4));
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
        tj_size_hole("run", tj_words_for(&p, r.run)),
        {"factor", tj_c_storage_type(p.x->type.elem)},
        {"row_type", tj_elements_in_word(&p) > 1 ? "void" : "float"},
        {"accumulate", accumulate_call(k, &p, &r)},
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
                                            && r.run->high <= TJ_FEW_CHANNELS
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
    {"contraction", supports, tj_contraction_configs, tj_note_config}, write_contraction};
