/* Greedy placement: each buffer in turn takes the lowest gap among those that live with it. No one
 * order is best for every graph, so a few are tried. */
#include "codegen/memory_plan.h"

#include <stdlib.h>

typedef TJ_VEC(int) indices;

typedef struct {
    double key;
    int buffer;
} ranked;

static int by_key(const void *left, const void *right)
{
    const ranked *a = left, *b = right;
    return a->key != b->key ? (a->key > b->key) - (a->key < b->key) : a->buffer - b->buffer;
}

/* For each buffer, those that live at the same time. Buffers come in the order of their births. */
static indices *find_neighbours(tj_arena *arena, tj_memory_plan *plan, int64_t *crowding)
{
    indices *neighbours = TJ_NEW(arena, indices, plan->buffers.count), live = {0};
    for (int i = 0; i < plan->buffers.count; i++) {
        int kept = 0;
        int64_t bytes = plan->buffers.at[i].size;
        for (int k = 0; k < live.count; k++) {
            int other = live.at[k];
            if (plan->buffers.at[other].last_step < plan->buffers.at[i].first_step)
                continue;
            live.at[kept++] = other;
            bytes += plan->buffers.at[other].size;
            TJ_PUSH(arena, neighbours[i], other);
            TJ_PUSH(arena, neighbours[other], i);
        }
        live.count = kept;
        TJ_PUSH(arena, live, i);
        for (int k = 0; k < live.count; k++)
            crowding[live.at[k]] = tj_max(crowding[live.at[k]], bytes);
        plan->most_live = tj_max(plan->most_live, bytes);
    }
    return neighbours;
}

static int64_t place_in_order(tj_arena *arena, const tj_memory_plan *plan,
                              const indices *neighbours, const ranked *order, int64_t *offsets)
{
    int64_t top = 0;
    ranked *placed = TJ_NEW(arena, ranked, plan->buffers.count);
    for (int i = 0; i < plan->buffers.count; i++)
        offsets[i] = -1;
    for (int i = 0; i < plan->buffers.count; i++) {
        int buffer = order[i].buffer, count = 0;
        for (int k = 0; k < neighbours[buffer].count; k++)
            if (offsets[neighbours[buffer].at[k]] >= 0)
                placed[count++] =
                    (ranked){(double)offsets[neighbours[buffer].at[k]], neighbours[buffer].at[k]};
        qsort(placed, (size_t)count, sizeof *placed, by_key);
        int64_t at = 0, size = plan->buffers.at[buffer].size;
        for (int k = 0; k < count && offsets[placed[k].buffer] < at + size; k++)
            at = tj_max(at, offsets[placed[k].buffer] + plan->buffers.at[placed[k].buffer].size);
        offsets[buffer] = at;
        top = tj_max(top, at + size);
    }
    return top;
}

static bool live_together(const tj_buffer *a, const tj_buffer *b)
{
    return a->first_step <= b->last_step && b->first_step <= a->last_step;
}

/* A buffer that lies beneath the one just above it needs no entry of its own. */
static void record_beneath(tj_arena *arena, tj_buffer *buffers, int upper,
                           const indices *neighbours, ranked *lower)
{
    int count = 0;
    for (int k = 0; k < neighbours->count; k++)
        if (buffers[neighbours->at[k]].offset < buffers[upper].offset)
            lower[count++] =
                (ranked){-(double)buffers[neighbours->at[k]].offset, neighbours->at[k]};
    qsort(lower, (size_t)count, sizeof *lower, by_key);
    for (int k = 0; k < count; k++)
        if (!k || !live_together(&buffers[lower[k].buffer], &buffers[lower[k - 1].buffer]))
            TJ_PUSH(arena, buffers[upper].beneath, lower[k].buffer);
}

static void record_stacking(tj_arena *arena, tj_memory_plan *plan, const indices *neighbours,
                            ranked *order)
{
    plan->bottom_up = TJ_NEW(arena, int, plan->buffers.count);
    for (int i = 0; i < plan->buffers.count; i++)
        record_beneath(arena, plan->buffers.at, i, &neighbours[i], order);
    for (int i = 0; i < plan->buffers.count; i++)
        order[i] = (ranked){(double)plan->buffers.at[i].offset, i};
    qsort(order, (size_t)plan->buffers.count, sizeof *order, by_key);
    for (int i = 0; i < plan->buffers.count; i++)
        plan->bottom_up[i] = order[i].buffer;
}

void tj_plan_memory(tj_arena *arena, tj_memory_plan *plan)
{
    int count = plan->buffers.count;
    for (tj_buffer *buffer = plan->buffers.at; buffer < plan->buffers.at + count; buffer++)
        buffer->size =
            tj_ceil_div(tj_max((int64_t)tj_estimate(buffer->bytes), 1), TJ_BUFFER_ALIGNMENT)
            * TJ_BUFFER_ALIGNMENT;
    int64_t *crowding = TJ_NEW(arena, int64_t, count), *offsets = TJ_NEW(arena, int64_t, count);
    const indices *neighbours = find_neighbours(arena, plan, crowding);
    ranked *order = TJ_NEW(arena, ranked, count);
    enum { STRATEGIES = 4 };
    for (int strategy = 0; strategy < STRATEGIES && (!strategy || plan->size > plan->most_live);
         strategy++) {
        for (int i = 0; i < count; i++) {
            const tj_buffer *buffer = &plan->buffers.at[i];
            double size = (double)buffer->size, life = buffer->last_step - buffer->first_step + 1;
            double keys[STRATEGIES] = {size, size * life, (double)crowding[i] + life / (life + 1),
                                       life};
            order[i] = (ranked){-keys[strategy], i};
        }
        qsort(order, (size_t)count, sizeof *order, by_key);
        int64_t size = place_in_order(arena, plan, neighbours, order, offsets);
        if (strategy && size >= plan->size)
            continue;
        plan->size = size;
        for (int i = 0; i < count; i++)
            plan->buffers.at[i].offset = offsets[i];
    }
    record_stacking(arena, plan, neighbours, order);
}
