/* Where buffers lie, and the barriers that keep threads' accesses to them in the program's order.
 *
 * Conflicts are found by range of addresses, so they also cover buffers that take turns in one
 * stretch of shared memory. */
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "targets/cuda/tiles/emitter.h"

enum { SWIZZLE_ALIGNMENT = 1024, ALIGNMENT = 16, SMALL_SCRATCH = 2048, MAX_BYTES = 1 << 24 };

static tj_memory *new_memory(tj_tile_emitter *e, tj_elem elem, tj_dims shape)
{
    tj_memory *memory = TJ_NEW(e->arena, tj_memory, 1);
    *memory = (tj_memory){.input = -1, .elem = elem, .shape = shape, .first = INT_MAX};
    int64_t count = tj_dims_static(&shape) ? tj_product(e->exprs, &shape)->number : 0;
    memory->bytes = (int)tj_min(count, MAX_BYTES) * tj_elem_size(elem);
    return memory;
}

static void write_table(tj_tile_emitter *e, const tj_memory *memory, const tj_blob *blob)
{
    enum { PER_LINE = 12 };
    size_t size = (size_t)tj_elem_size(memory->elem);
    tj_print(&e->preamble, "RT_CONSTANT uint%d_t %s[] = {", 8 * (int)size, memory->name);
    for (size_t i = 0; i < blob->size / size; i++) {
        uint64_t bits = 0;
        memcpy(&bits, (const char *)blob->data + i * size, size);
        tj_print(&e->preamble, "%s%#" PRIx64 ",", i % PER_LINE ? " " : "\n    ", bits);
    }
    tj_print(&e->preamble, "\n};\n\n");
}

tj_memory *tj_memory_of(tj_tile_emitter *e, const tj_value *value)
{
    value = tj_outermost(value);
    void **slot = tj_table_slot(e->arena, &e->memories, &value, sizeof(tj_value *));
    if (*slot)
        return *slot;
    tj_memory *memory = *slot = new_memory(e, value->type.elem, *tj_shape(value));
    memory->node = value->node;
    if (value->blob) {
        memory->name = tj_format(e->arena, "%s_table%d", e->name, e->globals.count);
        write_table(e, memory, value->blob);
    } else if (tj_is(value, &tj_op_input)) {
        while (value->node->graph->inputs.at[++memory->input] != value) {
        }
        memory->name = tj_format(e->arena, "p%d", memory->input);
    } else {
        memory->swizzle =
            tj_is(value, &tj_op_shared) ? (int)tj_attr_int(value->node, "swizzle") : 0;
        TJ_PUSH(e->arena, e->shared, memory);
        return memory;
    }
    TJ_PUSH(e->arena, e->globals, memory);
    return memory;
}

static int last_position(const tj_node *node)
{
    int regions = node->op->region_count;
    return regions ? node->regions[regions - 1]->output->mark : node->mark;
}

static void keep_during(tj_memory *memory, int first, int last)
{
    memory->first = (int)tj_min(memory->first, first);
    memory->last = (int)tj_max(memory->last, last);
}

/* Reading or writing that goes on until the next full wait of this kind. */
static void keep_until_wait(tj_memory *memory, const tj_nodes *nodes, int at, const tj_op *wait)
{
    while (at < nodes->count - 1
           && (nodes->at[at]->op != wait || tj_attr_int(nodes->at[at], "pending")))
        at++;
    keep_during(memory, at, at);
}

static void note_use(tj_tile_emitter *e, const tj_nodes *nodes, const tj_node *node, int operand)
{
    tj_memory *memory = tj_memory_of(e, node->in[operand]);
    const tj_node *outermost = node;
    bool is_producers = false;
    for (; outermost->graph->owner != e->grid; outermost = outermost->graph->owner)
        is_producers |= outermost->graph->owner->op == &tj_op_producer;
    keep_during(memory, node->mark, last_position(node));
    if (is_producers) /* it may run at any time before */
        keep_during(memory, 0, last_position(outermost));
    memory->is_stored_to |= node->op == &tj_op_tile_store || node->op == &tj_op_last_block;
    memory->is_tensor_copied |= node->op == &tj_op_tensor_copy && operand == 1;
    if (node->op == &tj_op_wgmma) {
        memory->is_multiplied = true;
        keep_until_wait(memory, nodes, node->mark, &tj_op_wgmma_wait);
    } else if (node->op == &tj_op_async_copy && operand == 1) {
        memory->is_async_copied = true;
        keep_until_wait(memory, nodes, node->mark, &tj_op_copy_wait);
    }
}

static bool overlaps(int start, int end, const tj_memory *memory)
{
    return start < memory->offset + memory->bytes && memory->offset < end;
}

/* Takes the lowest addresses that none of the first `placed` buffers has at the same time. */
static void place(tj_tile_emitter *e, tj_memory *memory, int placed, const tj_hazards *avoided)
{
    int alignment = memory->swizzle ? SWIZZLE_ALIGNMENT : ALIGNMENT;
    for (int end = 0; end >= 0;) {
        memory->offset = (int)tj_ceil_div(tj_min(end, MAX_BYTES), alignment) * alignment;
        end = -1;
        for (int i = 0; i < placed && memory->offset < MAX_BYTES; i++) {
            const tj_memory *other = e->shared.at[i];
            if (other->first <= memory->last && memory->first <= other->last
                && overlaps(other->offset, other->offset + other->bytes, memory))
                end = other->offset + other->bytes;
        }
        for (int i = 0; avoided && i < avoided->count && memory->offset < MAX_BYTES; i++)
            if (avoided->at[i].end - avoided->at[i].start <= SMALL_SCRATCH
                && overlaps(avoided->at[i].start, avoided->at[i].end, memory))
                end = avoided->at[i].end;
    }
    e->kernel->shared_bytes = (int)tj_max(e->kernel->shared_bytes, memory->offset + memory->bytes);
}

void tj_plan_tile_memory(tj_tile_emitter *e)
{
    tj_nodes nodes = tj_all_nodes(e->grid->regions[0]);
    for (int i = 0; i < nodes.count; i++)
        nodes.at[i]->mark = i;
    for (int i = 0; i < nodes.count; i++)
        for (int k = 0; k < nodes.at[i]->input_count; k++)
            if (nodes.at[i]->in[k]->type.is_buffer)
                note_use(e, &nodes, nodes.at[i], k);
    /* Swizzled buffers go first, so that their alignment leaves no gaps. */
    for (int i = 0, swizzled = 0; i < e->shared.count; i++) {
        tj_memory *memory = e->shared.at[i];
        if (memory->node->op == &tj_op_barriers)
            keep_during(memory, 0, nodes.count);
        if (memory->swizzle) {
            e->shared.at[i] = e->shared.at[swizzled];
            e->shared.at[swizzled++] = memory;
        }
    }
    for (int i = 0; i < e->shared.count; i++)
        place(e, e->shared.at[i], i, NULL);
}

tj_memory *tj_scratch(tj_tile_emitter *e, tj_elem elem, tj_dims shape)
{
    tj_memory *memory = new_memory(e, elem, shape);
    keep_during(memory, e->node->mark, e->node->mark);
    /* Fresh addresses save a barrier, but in a loop they are fresh only once. */
    bool avoids = memory->bytes <= SMALL_SCRATCH && !e->loops;
    place(e, memory, e->shared.count, avoids ? &e->hazards : NULL);
    return memory;
}

tj_expr tj_offset_in(tj_exprs *pool, const tj_memory *memory, const tj_dims *index)
{
    if (!memory->swizzle)
        return tj_flatten(pool, &memory->shape, index);
    int last = index->count - 1;
    tj_expr width = tj_number(pool, memory->swizzle / tj_elem_size(memory->elem));
    tj_dims shape = tj_dims_range(&memory->shape, 0, last - 1),
            at = tj_dims_range(index, 0, last - 1);
    tj_dims_push(&shape, tj_over(memory->shape.at[last], width));
    tj_dims_push(&shape, memory->shape.at[last - 1]);
    tj_dims_push(&at, tj_over(index->at[last], width));
    tj_dims_push(&at, index->at[last - 1]);
    return tj_plus(tj_times(tj_flatten(pool, &shape, &at), width),
                   tj_modulo(index->at[last], width));
}

void tj_emit_fence(tj_tile_emitter *e)
{
    bool is_needed = false;
    for (int i = 0; i < e->hazards.count; i++)
        is_needed |= e->hazards.at[i].needs_fence;
    if (is_needed)
        tj_line(e, "RT_PROXY_FENCE();");
}

void tj_emit_sync(tj_tile_emitter *e)
{
    tj_emit_fence(e);
    tj_line(e, "RT_SYNC(%d);", e->threads);
    e->hazards = (tj_hazards){0};
}

void tj_order_access(tj_tile_emitter *e, const tj_memory *memory, bool writes)
{
    for (int i = 0; i < e->hazards.count; i++) {
        tj_hazard h = e->hazards.at[i];
        if ((writes || h.writes)
            && (memory->name ? h.global == memory : overlaps(h.start, h.end, memory)))
            tj_emit_sync(e);
    }
}

void tj_record_access(tj_tile_emitter *e, const tj_memory *memory, bool writes, bool is_async)
{
    tj_hazard h = {.global = memory, .writes = writes};
    if (memory->name && !memory->is_stored_to)
        return;
    if (!memory->name)
        h = (tj_hazard){NULL, memory->offset, memory->offset + memory->bytes, writes};
    for (int i = 0; i < e->shared.count && !is_async; i++) {
        const tj_memory *other = e->shared.at[i];
        bool comes_later = other->last >= e->node->mark || e->loops;
        h.needs_fence |= (other->is_tensor_copied || (writes && other->is_multiplied))
                         && comes_later && overlaps(h.start, h.end, other);
    }
    tj_merge_hazards(e->arena, &e->hazards, &(tj_hazards){&h, 1});
}

bool tj_merge_hazards(tj_arena *arena, tj_hazards *into, const tj_hazards *from)
{
    int count = into->count;
    for (int i = 0; i < from->count; i++) {
        tj_hazard h = from->at[i];
        bool is_new = true;
        for (const tj_hazard *old = into->at; is_new && old != into->at + into->count; old++)
            is_new = old->global != h.global || old->start != h.start || old->end != h.end
                     || old->writes < h.writes || old->needs_fence < h.needs_fence;
        if (is_new)
            TJ_PUSH(arena, *into, h);
    }
    return into->count > count;
}
