/* Reductions, reads and relayouts: in registers and by shuffles where the layouts correspond, and
 * else through shared memory. */
#include "codegen/c_text.h"
#include "ir/maps.h"
#include "targets/cuda/tiles/emitter.h"

/* Stores a tile in shared memory. A warp's part of a wgmma fragment is eight short rows, which a
 * longer pitch spreads over the banks. */
static tj_memory *publish(tj_tile_emitter *e, const tj_value *tile, tj_layout layout,
                          tj_layout next)
{
    tj_dims shape = *tj_shape(tile);
    tj_place place = tj_same_place(e->exprs, shape.count);
    bool is_relayout = e->node->op == &tj_op_relayout;
    if (is_relayout && (layout.kind == TJ_WGMMA || next.kind == TJ_WGMMA)
        && tj_is_multiple(tj_dim(tile, -1), 16))
        shape.at[shape.count - 1] = tj_offset(tj_dim(tile, -1), 8);
    if (layout.kind <= TJ_SPLAT)
        layout = tj_strided(1);
    tj_memory *scratch = tj_scratch(e, tile->type.elem, shape);
    tj_emit_tile_store(e, scratch, tj_shape(tile), layout, place,
                       tj_operand_registers(e, tile, layout));
    return scratch;
}

void tj_emit_relayout(tj_tile_emitter *e, const tj_node *node)
{
    const tj_value *x = node->in[0];
    tj_layout layout = tj_layout_of(node->out);
    tj_define(e, node->out,
              tj_exchanges(node)
                  ? tj_emit_load(e, publish(e, x, tj_layout_of(x), layout), tj_shape(x), layout,
                                 tj_same_place(e->exprs, tj_rank(x)))
                  : tj_renamed(e, x, layout));
}

static tj_registers broadcast(tj_tile_emitter *e, const tj_node *node, tj_folding folding)
{
    tj_layout layout = tj_layout_of(node->out);
    tj_registers x =
        tj_operand_registers(e, node->in[0], tj_narrow_layout(layout, folding, e->threads));
    tj_registers out = tj_declare(e, x.elem, tj_tile_size(node->out), layout, x.form);
    tj_expr reg = tj_axis(e->exprs, TJ_AXIS_OUTER, tj_number(e->exprs, out.count));
    tj_line(e, "RT_EACH(i, %d) %s[i] = %s[%s];", out.count, out.name, x.name,
            tj_code(e, tj_narrow_register(layout, folding, e->threads, reg)));
    return out;
}

static tj_registers repeat(tj_tile_emitter *e, const tj_node *node, tj_layout layout)
{
    tj_registers x = tj_renamed(e, node->in[0], (tj_layout){TJ_SPLAT});
    if (layout.kind == TJ_SPLAT)
        return x;
    tj_registers out = tj_declare(e, x.elem, tj_tile_size(node->out), layout, TJ_COMPUTED);
    tj_assign(e, out, x);
    return out;
}

void tj_emit_read(tj_tile_emitter *e, const tj_node *node)
{
    const tj_value *x = node->in[0];
    tj_layout from = tj_layout_of(x), to = tj_layout_of(node->out);
    tj_place place = {.index = *tj_attr_dims(tj_read_of(node), "index"),
                      .positions = node->in + 1,
                      .position_count = node->input_count - 1,
                      .fill = tj_attr_float(tj_read_of(node), "fill")};
    tj_folding folding = tj_folding_of(node);
    tj_registers out;
    if (tj_exchanges(node))
        out = tj_emit_load(e, publish(e, x, from, to), tj_shape(node->out), to, place);
    else if (from.kind == TJ_SPLAT && tj_is_plain_read(node))
        out = repeat(e, node, to);
    else if (tj_outermost(x)->blob)
        out = tj_emit_load(e, tj_memory_of(e, x), tj_shape(node->out), to, place);
    else
        out = folding.kind == TJ_SAME_ORDER ? tj_renamed(e, x, to) : broadcast(e, node, folding);
    tj_define(e, node->out, out);
}

/* A reduction while it is written. */
typedef struct {
    tj_fn fn;
    int size; /* of the result */
    tj_registers total;
} reduction;

static void clear_total(tj_tile_emitter *e, const reduction *r)
{
    tj_elem elem = r->total.elem;
    tj_assign(e, r->total,
              (tj_registers){tj_c_literal(e->arena, elem, tj_neutral_cell(r->fn, elem)), elem,
                             .is_literal = true});
}

static const char *combination(tj_tile_emitter *e, const reduction *r, tj_expr reg,
                               const char *item)
{
    const char *total = tj_element_of(e, r->total, reg);
    return tj_format(
        e->arena, "%s = %s;", total,
        tj_function_code(e, r->fn, r->total.elem, r->total.elem, (const char *[]){total, item}));
}

static void combine_each(tj_tile_emitter *e, const reduction *r, tj_registers items)
{
    tj_expr reg = tj_axis(e->exprs, TJ_AXIS_OUTER, tj_number(e->exprs, r->total.count));
    tj_line(e, "RT_EACH(i, %d) %s", r->total.count,
            combination(e, r, reg, tj_element_of(e, items, reg)));
}

static void reduce_in_thread(tj_tile_emitter *e, const reduction *r, const tj_node *node,
                             tj_layout layout)
{
    int size = tj_tile_size(node->in[0]);
    tj_registers x = tj_operand_registers(e, node->in[0], layout);
    tj_expr reg =
        tj_open_unrolled(e, TJ_AXIS_OUTER, tj_share_of(layout, size, e->threads).registers);
    tj_expr position = tj_position_in(layout, size, e->threads, tj_thread(e), reg);
    tj_expr into =
        r->size == 1 ? reg : tj_narrow_register(layout, tj_folding_of(node), e->threads, reg);
    const char *test = tj_proves_within(position, tj_number(e->exprs, size))
                           ? ""
                           : tj_format(e->arena, "if (%s < %d) ", tj_code(e, position), size);
    tj_line(e, "%s%s", test, combination(e, r, into, tj_element_of(e, x, reg)));
    tj_close_block(e);
}

/* Combines the totals of threads that differ only in these bits, which are next to each other. */
static void reduce_across_threads(tj_tile_emitter *e, const reduction *r, unsigned bits)
{
    tj_layout layout = r->total.layout;
    for (unsigned bit = 1; bit < TJ_WARP; bit *= 2) {
        if (!(bits & bit))
            continue;
        tj_registers other = tj_declare(e, r->total.elem, r->size, layout, TJ_COMPUTED);
        tj_line(e, "RT_SHUFFLE(%s, %s, %d, %u);", other.name, r->total.name, other.count, bit);
        combine_each(e, r, other);
    }
    unsigned warp_bits = bits & ~(TJ_WARP - 1U);
    if (!warp_bits)
        return;
    tj_expr warps = tj_number(e->exprs, 1 << __builtin_popcount(warp_bits));
    tj_expr warp = tj_modulo(tj_over_int(tj_thread(e), 1 << __builtin_ctz(warp_bits)), warps);
    tj_dims shape = TJ_NUMBERS(e->exprs, r->size);
    tj_expr own = tj_axis(e->exprs, 0, NULL);
    tj_memory *scratch = tj_scratch(e, r->total.elem, TJ_DIMS(warps, shape.at[0]));
    tj_emit_partial_store(e, scratch, &shape, (tj_place){TJ_DIMS(warp, own)}, r->total, warp_bits);
    for (int i = 0; i < warps->number; i++) {
        tj_place place = {TJ_DIMS(tj_number(e->exprs, i), own)};
        tj_registers part = tj_emit_load(e, scratch, &shape, layout, place);
        if (i)
            combine_each(e, r, part);
        else
            tj_assign(e, r->total, part);
    }
}

/* Each thread walks through all that goes into its elements. */
static void reduce_in_shared(tj_tile_emitter *e, const reduction *r, const tj_node *node,
                             tj_layout layout)
{
    const tj_value *x = node->in[0];
    tj_memory *scratch = publish(e, x, layout, r->total.layout);
    tj_dims reduced = *tj_shape(x);
    for (int i = 0; i < reduced.count; i++)
        reduced.at[i] = tj_over(reduced.at[i], tj_dim(node->out, i));
    tj_order_access(e, scratch, false);
    tj_dims step = tj_unflatten(&reduced, tj_open_counted(e, tj_product(e->exprs, &reduced)));
    tj_place place = tj_same_place(e->exprs, reduced.count);
    for (int i = 0; i < reduced.count; i++)
        place.index.at[i] = tj_equals(reduced.at[i], 1) ? place.index.at[i] : step.at[i];
    combine_each(e, r, tj_emit_load(e, scratch, tj_shape(node->out), r->total.layout, place));
    tj_close_counted(e);
}

void tj_emit_reduce(tj_tile_emitter *e, const tj_node *node)
{
    tj_layout from = tj_reduced_operand_layout(node), to = tj_layout_of(node->out);
    tj_elem elem = node->out->type.elem;
    if (tj_tile_size(node->in[0]) == 1) {
        tj_define(e, node->out, tj_renamed(e, node->in[0], to));
        return;
    }
    reduction r = {tj_fn_of(node), tj_tile_size(node->out)};
    bool is_half = tj_is_half(elem);
    r.total = tj_declare(e, is_half ? TJ_ELEM(TJ_F32) : elem, r.size, to, TJ_COMPUTED);
    clear_total(e, &r);
    if (tj_exchanges(node)) {
        reduce_in_shared(e, &r, node, from);
    } else {
        reduce_in_thread(e, &r, node, from);
        reduce_across_threads(
            e, &r,
            tj_share_of(to, r.size, e->threads).copies
                & ~tj_share_of(from, tj_tile_size(node->in[0]), e->threads).copies);
    }
    r.total.elem = elem;
    r.total.form = is_half ? TJ_UNROUNDED : TJ_COMPUTED;
    tj_define(e, node->out, r.total);
}

void tj_emit_last_block(tj_tile_emitter *e, const tj_node *node)
{
    const tj_memory *counters = tj_memory_of(e, node->in[0]);
    tj_layout splat = {TJ_SPLAT};
    tj_dims scalar = {0};
    if (!counters->name)
        tj_refuse(e, "the counters must be in global memory");
    tj_emit_sync(e);
    tj_registers is_last = tj_declare(e, TJ_ELEM(TJ_BOOL), 1, splat, TJ_COMPUTED);
    tj_line(e, "%s[0] = thread == 0 && RT_ARRIVES_LAST(%s, %s, %s);", is_last.name,
            counters->name ? counters->name : "",
            tj_code(e, tj_offset_in(e->exprs, counters, tj_attr_dims(node, "at"))),
            tj_code(e, tj_attr_expr(node, "arrivals")));
    tj_memory *scratch = tj_scratch(e, is_last.elem, scalar);
    tj_emit_tile_store(e, scratch, &scalar, splat, (tj_place){0}, is_last);
    tj_define(e, node->out, tj_emit_load(e, scratch, &scalar, splat, (tj_place){0}));
}
