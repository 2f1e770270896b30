/* Hopper's asynchronous units: mbarriers, tensor copies and the tensor cores. */
#include <string.h>

#include "base/template.h"
#include "targets/cuda/tiles/emitter.h"

enum {
    BARRIER_BYTES = 8,
    CHUNK_BYTES = 16, /* the unit of swizzles, of descriptors, and of alignment */
    SWIZZLE_ROWS = 8,
    STEP_DEPTH = 16,
    MAX_BOX = 256,
    MAX_BOX_STEP = 8,
};

void tj_emit_barrier_setup(tj_tile_emitter *e)
{
    bool is_open = false;
    for (int i = 0; i < e->shared.count; i++) {
        const tj_memory *memory = e->shared.at[i];
        if (memory->node->op != &tj_op_barriers)
            continue;
        e->node = memory->node;
        if (e->node->graph->owner != e->grid)
            tj_refuse(e, "they must be declared outside all loops and branches");
        if (!is_open)
            tj_open_block(e, "if (thread == 0)");
        is_open = true;
        int copies = (int)tj_attr_int(e->node, "copies");
        tj_line(e, "RT_EACH(i, %d) RT_BARRIER_INIT(%d + i * %d, %d);",
                memory->bytes / BARRIER_BYTES, memory->offset, BARRIER_BYTES,
                copies ? copies : e->threads / TJ_WARP);
    }
    if (!is_open)
        return;
    tj_line(e, "RT_BARRIERS_READY();");
    tj_close_block(e);
    tj_line(e, "RT_SYNC_ALL();");
}

/* The address of a node's barrier, whose rounds must end by copies, by threads, or either. */
static const char *barrier_of(tj_tile_emitter *e, const tj_node *node, int operand)
{
    const tj_memory *memory = tj_memory_of(e, node->in[operand]);
    tj_expr slot = tj_resolve(e, tj_attr_expr(node, "slot"));
    if (memory->node->op != &tj_op_barriers)
        tj_refuse(e, "operand %d must come from \"barriers\"", operand);
    else if (node->op != &tj_op_barrier_wait
             && (node->op == &tj_op_tensor_copy) != (tj_attr_int(memory->node, "copies") > 0))
        tj_refuse(e, "a barrier counts either tensor copies or the compute threads' arrival");
    else if (slot->high < 0 || slot->low * BARRIER_BYTES >= memory->bytes)
        tj_refuse(e, "there is no barrier %s", tj_expr_text(slot));
    return tj_code(e, tj_offset(tj_scaled(slot, BARRIER_BYTES), memory->offset));
}

void tj_emit_barrier_arrive(tj_tile_emitter *e, const tj_node *node)
{
    tj_emit_fence(e);
    tj_line(e, "RT_BARRIER_ARRIVE(%s);", barrier_of(e, node, 0));
}

void tj_emit_barrier_wait(tj_tile_emitter *e, const tj_node *node)
{
    const char *barrier = barrier_of(e, node, 0);
    tj_line(e, "RT_BARRIER_WAIT(%s, %s);", barrier, tj_code(e, tj_attr_expr(node, "round")));
}

/* A part of a matrix in a swizzled buffer. */
typedef struct {
    const tj_memory *memory;
    tj_dims origin;
} window;

static window window_in(tj_tile_emitter *e, const tj_value *buffer, tj_dims origin, int64_t rows,
                        int64_t columns, int64_t column_unit)
{
    window w = {tj_memory_of(e, buffer), origin};
    if (!w.memory->swizzle) {
        tj_refuse(e, "it needs a shared buffer with a swizzle");
        return w;
    }
    int last = origin.count - 1;
    int64_t unit = column_unit ? column_unit : w.memory->swizzle / tj_elem_size(w.memory->elem);
    for (int i = 0; i <= last; i++) {
        tj_expr at = w.origin.at[i] = tj_resolve(e, origin.at[i]);
        int64_t extent = i == last ? columns : i == last - 1 ? rows : 1;
        if (at->high < 0 || at->low + (double)extent > w.memory->shape.at[i]->high)
            tj_refuse(e, "its matrix does not lie inside the shared buffer");
    }
    if (!tj_is_multiple(w.origin.at[last - 1], SWIZZLE_ROWS)
        || !tj_is_multiple(w.origin.at[last], unit))
        tj_refuse(e, "its matrix must start at a multiple of 8 rows and of %d columns", (int)unit);
    return w;
}

/* The address of an element in the first of 8 rows, which the swizzle leaves in place. */
static tj_expr address_in(const tj_tile_emitter *e, window w, tj_expr row, tj_expr column)
{
    int last = w.origin.count - 1;
    w.origin.at[last - 1] = tj_plus(w.origin.at[last - 1], row);
    w.origin.at[last] = tj_plus(w.origin.at[last], column);
    return tj_offset(
        tj_scaled(tj_offset_in(e->exprs, w.memory, &w.origin), tj_elem_size(w.memory->elem)),
        w.memory->offset);
}

static bool same_map(const tj_tensor_map *x, const tj_tensor_map *y)
{
    return x->swizzle == y->swizzle && x->offset == y->offset && tj_dims_equal(&x->sizes, &y->sizes)
           && tj_dims_equal(&x->strides, &y->strides) && !memcmp(x->box, y->box, sizeof x->box)
           && !memcmp(x->steps, y->steps, sizeof x->steps);
}

/* Of a size or stride that the host computes, and checks if it is not known now. */
static tj_expr for_host(tj_tile_emitter *e, tj_expr expr, int64_t unit)
{
    if (!tj_is_known(e, expr, 0))
        tj_refuse(e, "its view may depend only on the model's sizes");
    if (tj_is_number(expr) && expr->number % unit)
        tj_refuse(e, "the strides and the offset of its view must be multiples of 16 bytes");
    return expr;
}

/* The number of the parameter that describes one slab of the box. */
static int map_for(tj_tile_emitter *e, const tj_box *box, const tj_memory *global, int swizzle)
{
    int size = tj_elem_size(global->elem), last = box->sizes.count - 1;
    tj_tensor_map map = {size, swizzle, for_host(e, tj_scaled(box->offset, size), CHUNK_BYTES)};
    for (int i = 0; i <= last; i++) {
        int64_t step = box->steps.at[last - i]->number, count = box->box.at[last - i]->number;
        if (step < 1 || step > (i ? MAX_BOX_STEP : 1) || count < 1 || (i && count * step > MAX_BOX))
            tj_refuse(e, "a box spans 1 to 256 elements of an axis, in steps of 1 to 8");
        tj_dims_push(&map.sizes, for_host(e, box->sizes.at[last - i], 1));
        if (i)
            tj_dims_push(&map.strides,
                         for_host(e, tj_scaled(box->strides.at[last - i], size), CHUNK_BYTES));
        map.steps[i] = (int)step;
        map.box[i] = i ? (int)(count * step) : swizzle / size;
    }
    if (!tj_equals(box->strides.at[last], 1) || box->box.at[last]->number * size % swizzle
        || !tj_is_multiple(tj_resolve(e, box->origin.at[last]), CHUNK_BYTES / size))
        tj_refuse(e, "a box's last axis has stride 1, starts at a multiple of 16 bytes, and fills "
                     "whole slabs");
    for (int i = 0; i < e->kernel->parameters.count; i++)
        if (e->kernel->parameters.at[i].number == global->input
            && same_map(&e->kernel->parameters.at[i].map, &map))
            return i;
    TJ_PUSH(e->arena, e->kernel->parameters,
            (tj_tile_parameter){TJ_PARAMETER_TENSOR_MAP, global->input, .map = map});
    return e->kernel->parameters.count - 1;
}

void tj_emit_tensor_copy(tj_tile_emitter *e, const tj_node *node)
{
    const tj_memory *global = tj_memory_of(e, node->in[0]);
    tj_box box = tj_box_of(node);
    int rank = box.sizes.count, size = tj_elem_size(global->elem);
    int64_t count = tj_product(e->exprs, &box.box)->number, columns = box.box.at[rank - 1]->number;
    window to = window_in(e, node->in[1], box.to, count / tj_max(columns, 1), columns, 0);
    if (!global->name || global->is_stored_to)
        tj_refuse(e, "its source must be global memory that the kernel does not write");
    if (e->status)
        return;
    int map = map_for(e, &box, global, to.memory->swizzle), width = to.memory->swizzle / size;
    const char *barrier = barrier_of(e, node, 2);
    if (!e->is_producer) {
        tj_order_access(e, to.memory, true);
        tj_open_block(e, "if (thread == 0)");
    }
    tj_line(e, "RT_BARRIER_EXPECT(%s, %d);", barrier, (int)count * size);
    tj_expr column = tj_scaled(tj_open_unrolled(e, TJ_AXIS_OUTER, (int)columns / width), width);
    box.origin.at[rank - 1] = tj_plus(box.origin.at[rank - 1], column);
    tj_strings coordinates = {0};
    for (int i = 0; i < 5; i++)
        TJ_PUSH(e->arena, coordinates, i < rank ? tj_code(e, box.origin.at[rank - 1 - i]) : "0");
    tj_line(e, "RT_TENSOR_COPY(%s, &parameters->map%d, %s, %d, %s);",
            tj_code(e, address_in(e, to, tj_number(e->exprs, 0), column)), map, barrier, rank,
            tj_join(e->arena, &coordinates, ", "));
    tj_close_block(e);
    if (!e->is_producer)
        tj_close_block(e);
}

/* The name of a function that issues one instruction for the node. */
static const char *instruction_for(tj_tile_emitter *e, const tj_node *node)
{
    int columns = (int)tj_dim(node->out, 1)->number, sums = columns / 2;
    bool in_registers = !node->in[1]->type.is_buffer, is_kn = tj_attr_int(node, "b_is_kn");
    const char *type = tj_elem_text(e->arena, node->in[1]->type.elem);
    const char *name = tj_format(e->arena, "%s_wgmma_%s_n%d_%s_%s", e->name, type, columns,
                                 in_registers ? "registers" : "shared", is_kn ? "kn" : "nk");
    void **slot = tj_table_slot(e->arena, &e->products, name, strlen(name));
    if (*slot)
        return name;
    *slot = e;
    tj_strings numbers = {0}, operands = {0};
    for (int i = 0; i < sums; i++)
        TJ_PUSH(e->arena, numbers, tj_format(e->arena, "%%%d", i));
    for (int i = 0; i < sums; i += 4)
        TJ_PUSH(e->arena, operands, tj_format(e->arena, "RT_FOUR_SUMS(d + %d)", i));
    const char *factors = in_registers
                              ? tj_format(e->arena, "{%%%d, %%%d, %%%d, %%%d}, %%%d, 1, 1, 1", sums,
                                          sums + 1, sums + 2, sums + 3, sums + 4)
                              : tj_format(e->arena, "%%%d, %%%d, 1, 1, 1, 0", sums, sums + 1);
    const tj_hole holes[] = {{"name", name},
                             {"columns", .number = columns},
                             {"type", type},
                             {"a", in_registers ? "REGISTERS" : "SHARED"},
                             {"b_is_kn", .number = is_kn},
                             {"numbers", tj_join(e->arena, &numbers, ",")},
                             {"factors", factors},
                             {"sums", tj_join(e->arena, &operands, ", ")}};
    tj_print(&e->preamble, "%s\n", tj_render(e->arena, "cuda/wgmma.cu.in", holes, TJ_COUNT(holes)));
    return name;
}

/* Declares the descriptor of a factor's first step, and returns that of the step at an element. */
static const char *descriptor(tj_tile_emitter *e, window w, bool is_kn, tj_expr first_row,
                              tj_expr row, tj_expr column)
{
    int span = w.memory->swizzle, name = e->names++;
    int slab = (int)w.memory->shape.at[w.origin.count - 2]->number * span;
    bool swaps = is_kn && span == CHUNK_BYTES;
    tj_expr start = address_in(e, w, first_row, tj_number(e->exprs, 0));
    tj_expr step = tj_minus(address_in(e, w, tj_plus(first_row, row), column), start);
    tj_order_access(e, w.memory, false);
    tj_line(e, "const uint64_t d%d = RT_DESCRIPTOR(%s, %d, %d, %d);", name, tj_code(e, start),
            swaps ? SWIZZLE_ROWS * span : slab, swaps ? slab : SWIZZLE_ROWS * span, span);
    return tj_format(e->arena, "rt_advance(d%d, %s)", name,
                     tj_code(e, tj_over_int(step, CHUNK_BYTES)));
}

/* Declares A in registers, two elements to each, and returns those of one step. */
static const char *fragment(tj_tile_emitter *e, const tj_value *a, tj_expr band, tj_expr step)
{
    tj_layout layout = tj_wgmma_layout(a);
    tj_registers halves =
        tj_as_stored(e, tj_operand_registers(e, a, layout), tj_tile_size(a), layout);
    int name = e->names++;
    tj_line(e, "uint32_t a%d[%d];", name, halves.count / 2);
    tj_line(e, "RT_FRAGMENT(a%d, %s, %d);", name, halves.name, halves.count / 2);
    return tj_format(e->arena, "a%d + %s", name,
                     tj_code(e, tj_plus(tj_scaled(band, layout.columns / 4), tj_scaled(step, 4))));
}

void tj_emit_wgmma(tj_tile_emitter *e, const tj_node *node)
{
    int64_t depth = tj_attr_int(node, "depth"), rows = tj_dim(node->out, 0)->number;
    int columns = (int)tj_dim(node->out, 1)->number, band_rows = e->threads / 2;
    bool is_kn = tj_attr_int(node, "b_is_kn"), a_is_shared = node->in[1]->type.is_buffer;
    window a = {0},
           b = window_in(e, node->in[2], tj_origin_of(node, "b_at", node->in[2]),
                         is_kn ? depth : columns, is_kn ? columns : depth, is_kn ? 0 : STEP_DEPTH);
    if (a_is_shared)
        a = window_in(e, node->in[1], tj_origin_of(node, "a_at", node->in[1]), rows, depth,
                      STEP_DEPTH);
    if (e->status)
        return;
    tj_exprs *pool = e->exprs;
    tj_expr step = tj_axis(pool, TJ_AXIS_OUTER, tj_number(pool, depth / STEP_DEPTH));
    tj_expr band = tj_axis(pool, TJ_AXIS_INNER, tj_number(pool, rows / band_rows));
    tj_expr group = tj_axis(pool, TJ_AXIS_WARPGROUP, tj_number(pool, e->threads / TJ_WARPGROUP));
    tj_expr k = tj_scaled(step, STEP_DEPTH), zero = tj_number(pool, 0);
    tj_registers sum = tj_take(e, node->in[0], tj_wgmma_layout(node->out));
    const char *left = a_is_shared ? descriptor(e, a, false, tj_scaled(group, TJ_WGMMA_ROWS),
                                                tj_scaled(band, band_rows), k)
                                   : fragment(e, node->in[1], band, step);
    const char *right = descriptor(e, b, is_kn, zero, is_kn ? k : zero, is_kn ? zero : k);
    tj_line(e, "RT_PIN(%s, %d);", sum.name, sum.count);
    tj_line(e, "RT_WGMMA_FENCE();");
    tj_line(e, "RT_EACH(i, %d) RT_EACH(j, %d)", (int)depth / STEP_DEPTH, (int)rows / band_rows);
    tj_line(e, "    %s(RT_SELF %s + j * %d, %s, %s);", instruction_for(e, node), sum.name,
            columns / 2, left, right);
    tj_line(e, "RT_WGMMA_COMMIT();");
    sum.may_be_pending = true;
    tj_define(e, node->out, sum);
}

void tj_emit_wgmma_wait(tj_tile_emitter *e, const tj_node *node)
{
    int64_t pending = tj_attr_int(node, "pending");
    if (pending < 0 || pending > 7)
        tj_refuse(e, "0 to 7 groups may stay pending");
    tj_line(e, "RT_WGMMA_WAIT(%d);", (int)pending);
    for (int i = 0; i < node->input_count; i++) {
        tj_registers sum = tj_renamed(e, node->in[i], tj_layout_of(&node->out[i]));
        if (sum.may_be_pending)
            tj_line(e, "RT_SETTLE(%s, %d);", sum.name, sum.count);
        sum.may_be_pending &= pending > 0;
        tj_define(e, &node->out[i], sum);
    }
    /* The products have read their factors until now, and other warps' may still do so. */
    for (int i = 0; i < e->shared.count; i++) {
        const tj_memory *memory = e->shared.at[i];
        if (memory->is_multiplied && memory->first <= node->mark && node->mark <= memory->last)
            tj_record_access(e, memory, false, true);
    }
}
