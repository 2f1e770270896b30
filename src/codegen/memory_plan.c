/* Greedy placement: each buffer in turn takes the lowest gap among those that live with it. No one
 * order is best for every graph, so a few are tried. That costs the square of the number of buffers
 * that live together, so those born into a crowd take slots, which equal sizes share. */
#include "codegen/memory_plan.h"

#include <math.h>
#include <stdlib.h>

#include "trijet/tensor.h"

enum { CROWD = 128 };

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

/* For each buffer, those that live at the same time; none for one that is to take a slot. Buffers
 * come in the order of their births. */
static indices *find_neighbours(tj_arena *arena, tj_memory_plan *plan, int64_t *crowding,
                                indices *crowded)
{
    indices *neighbours = TJ_NEW(arena, indices, plan->buffers.count), live = {0};
    for (int i = 0; i < plan->buffers.count; i++) {
        int kept = 0;
        for (int k = 0; k < live.count; k++)
            if (plan->buffers.at[live.at[k]].last_step >= plan->buffers.at[i].first_step)
                live.at[kept++] = live.at[k];
        live.count = kept;
        if (live.count == CROWD) {
            plan->buffers.at[i].has_slot = true;
            TJ_PUSH(arena, *crowded, i);
            continue;
        }
        int64_t bytes = plan->buffers.at[i].size;
        for (int k = 0; k < live.count; k++) {
            bytes += plan->buffers.at[live.at[k]].size;
            TJ_PUSH(arena, neighbours[i], live.at[k]);
            TJ_PUSH(arena, neighbours[live.at[k]], i);
        }
        TJ_PUSH(arena, live, i);
        for (int k = 0; k < live.count; k++)
            crowding[live.at[k]] = tj_max(crowding[live.at[k]], bytes);
    }
    return neighbours;
}

static int64_t most_live(tj_arena *arena, const tj_memory_plan *plan)
{
    const tj_buffer *first = plan->buffers.at, *end = first + plan->buffers.count;
    int64_t steps = 0, live = 0, most = 0;
    for (const tj_buffer *buffer = first; buffer < end; buffer++)
        steps = tj_max(steps, buffer->last_step + 1);
    int64_t *changes = TJ_NEW(arena, int64_t, steps + 1);
    for (const tj_buffer *buffer = first; buffer < end; buffer++) {
        changes[buffer->first_step] += buffer->size;
        changes[buffer->last_step + 1] -= buffer->size;
    }
    for (int64_t step = 0; step < steps; step++)
        most = tj_max(most, live += changes[step]);
    return most;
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
        top = plan->buffers.at[buffer].has_slot ? top : tj_max(top, at + size);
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

static void sort_bottom_up(tj_arena *arena, tj_memory_plan *plan, ranked *order)
{
    plan->bottom_up = TJ_NEW(arena, int, plan->buffers.count);
    for (int i = 0; i < plan->buffers.count; i++)
        order[i] = (ranked){(double)plan->buffers.at[i].offset, i};
    qsort(order, (size_t)plan->buffers.count, sizeof *order, by_key);
    for (int i = 0; i < plan->buffers.count; i++)
        plan->bottom_up[i] = order[i].buffer;
}

/* Buffers that have died, by their size. */
static indices *vacancies(tj_arena *arena, tj_table *table, tj_expr bytes)
{
    void **entry = tj_table_slot(arena, table, &bytes, sizeof(tj_expr));
    return *entry ? *entry : (*entry = TJ_NEW(arena, indices, 1));
}

/* Each new slot lies on the one before it, and all other buffers are lifted onto the last. */
static void place_in_slots(tj_arena *arena, tj_memory_plan *plan, const indices *crowded,
                           ranked *deaths)
{
    tj_buffer *buffers = plan->buffers.at;
    tj_table vacant = {0};
    for (int i = 0; i < crowded->count; i++)
        deaths[i] = (ranked){buffers[crowded->at[i]].last_step, crowded->at[i]};
    qsort(deaths, (size_t)crowded->count, sizeof *deaths, by_key);
    int64_t height = 0;
    int top = -1;
    for (int i = 0; i < crowded->count; i++) {
        tj_buffer *buffer = &buffers[crowded->at[i]];
        for (; deaths->key < buffer->first_step; deaths++) {
            indices *dead = vacancies(arena, &vacant, buffers[deaths->buffer].bytes);
            TJ_PUSH(arena, *dead, deaths->buffer);
        }
        indices *dead = vacancies(arena, &vacant, buffer->bytes);
        if (dead->count) {
            const tj_buffer *former = &buffers[dead->at[--dead->count]];
            buffer->offset = former->offset;
            buffer->beneath = former->beneath;
            continue;
        }
        if (top >= 0)
            TJ_PUSH(arena, buffer->beneath, top);
        buffer->offset = height;
        height += buffer->size;
        top = crowded->at[i];
    }
    for (int i = 0; i < plan->buffers.count; i++) {
        if (buffers[i].has_slot)
            continue;
        buffers[i].offset += height;
        TJ_PUSH(arena, buffers[i].beneath, top);
    }
    plan->size += height;
}

void tj_plan_memory(tj_arena *arena, tj_memory_plan *plan)
{
    int count = plan->buffers.count;
    for (tj_buffer *buffer = plan->buffers.at; buffer < plan->buffers.at + count; buffer++)
        buffer->size = TJ_BUFFER_ALIGNMENT
                       * tj_ceil_div((int64_t)fmin(fmax(tj_estimate(buffer->bytes), 1),
                                                   (double)TJ_MAX_TENSOR_BYTES),
                                     TJ_BUFFER_ALIGNMENT);
    plan->most_live = most_live(arena, plan);
    int64_t *crowding = TJ_NEW(arena, int64_t, count), *offsets = TJ_NEW(arena, int64_t, count);
    indices crowded = {0};
    const indices *neighbours = find_neighbours(arena, plan, crowding, &crowded);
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
    for (int i = 0; i < count; i++)
        record_beneath(arena, plan->buffers.at, i, &neighbours[i], order);
    if (crowded.count)
        place_in_slots(arena, plan, &crowded, order);
    sort_bottom_up(arena, plan, order);
}
