/* The simulator's memory: bounds, races in shared memory, asynchronous copies and mbarriers. */
#include <string.h>

#include "rt-sim-block.h"

enum { BARRIER_BYTES = 8, MAX_RANK = 5, MAP_MARK = 0x70616d74, ALL_BYTES = 0xffff };

static const rt_sim_allocation *allocation_of(const rt_sim_launch *launch, const char *start,
                                              uint64_t bytes)
{
    for (int i = 0; i < launch->allocation_count; i++) {
        const rt_sim_allocation *a = &launch->allocations[i];
        uintptr_t offset = (uintptr_t)start - (uintptr_t)a->start;
        if (offset <= a->bytes && bytes <= a->bytes - offset)
            return a;
    }
    return NULL;
}

void rt_sim_declare(rt_sim_thread *thread, int number, const char *name, const void *start,
                    int64_t bytes, bool is_table)
{
    const rt_sim_allocation *a = allocation_of(thread->block->launch, start, (uint64_t)bytes);
    if ((char *)__builtin_frame_address(0) < thread->block->stacks + 4096 * 16
        || number >= RT_SIM_MAX_BUFFERS)
        rt_sim_fail(thread, "the kernel is too large for the simulator");
    if (bytes && !a && !is_table)
        rt_sim_fail(thread, "the buffer %s of %lld bytes lies in no allocation", name,
                    (long long)bytes);
    if (bytes && (uintptr_t)start % RT_SIM_CHUNK)
        rt_sim_fail(thread, "the buffer %s is misaligned", name);
    thread->block->buffers[number] =
        (rt_sim_buffer){name, (char *)start, bytes, !a || a->is_constant};
}

void rt_sim_refuse_global(rt_sim_thread *thread, const rt_sim_buffer *buffer, int64_t offset,
                          int bytes, bool writes)
{
    const char *fault = offset < 0 || offset + bytes > buffer->bytes ? "is out of bounds"
                        : offset % bytes                             ? "is misaligned"
                        : buffer->is_constant                        ? "changes a constant"
                                                                     : "comes before the grid wait";
    rt_sim_fail(thread, "a %s of %d bytes at %lld in %s, which has %lld, %s",
                writes ? "store" : "load", bytes, (long long)offset, buffer->name,
                (long long)buffer->bytes, fault);
}

static _Noreturn void refuse_shared(rt_sim_thread *thread, int64_t offset, const char *access,
                                    const char *fault)
{
    rt_sim_fail(thread, "%s at %lld in shared memory %s", access, (long long)offset, fault);
}

static inline rt_sim_chunk *chunk_at(rt_sim_thread *thread, int64_t offset, int bytes,
                                     const char *access)
{
    if (offset < 0 || offset + bytes > thread->block->launch->shared_bytes)
        refuse_shared(thread, offset, access, "is out of bounds");
    if (offset & (bytes - 1))
        refuse_shared(thread, offset, access, "is misaligned");
    return &thread->block->chunks[(uint64_t)offset / RT_SIM_CHUNK];
}

static inline void expect_landed(rt_sim_thread *thread, const rt_sim_chunk *chunk, int64_t offset,
                                 const char *access)
{
    if (chunk->is_being_copied
        || (chunk->copy_round
            && thread->block->barriers[chunk->copy_barrier].seen[thread->number]
                   < chunk->copy_round))
        refuse_shared(thread, offset, access, "comes before the wait for a copy to there");
}

static void expect_not_multiplied(rt_sim_thread *thread, const rt_sim_chunk *chunk, int64_t offset,
                                  const char *access)
{
    if (chunk->product_group > thread->known.retired)
        refuse_shared(thread, offset, access, "races with a wgmma that may still read it");
}

/* For the tensor cores and the copy engine, which see threads' stores only through a fence. */
static inline void expect_fenced(rt_sim_thread *thread, const rt_sim_chunk *chunk, int64_t offset,
                                 const char *access)
{
    if (chunk->stores.time > thread->known.fenced)
        refuse_shared(thread, offset, access,
                      chunk->stores.time > thread->known.time
                          ? "races with a store"
                          : "follows a store with no proxy fence before the barrier");
}

static inline bool races(const rt_sim_thread *thread, const rt_sim_trace *trace, unsigned bytes)
{
    return trace->time > thread->known.time && trace->bytes & bytes
           && trace->thread != thread->number;
}

static inline void add_to_trace(const rt_sim_thread *thread, rt_sim_trace *trace, unsigned bytes)
{
    bool is_ordered = trace->time <= thread->known.time;
    *trace = (rt_sim_trace){
        trace->time > thread->own.time ? trace->time : thread->own.time,
        (uint16_t)(is_ordered ? bytes : trace->bytes | bytes),
        (int16_t)(is_ordered || trace->thread == thread->number ? thread->number : -1)};
}

void *rt_sim_shared(rt_sim_thread *thread, int64_t offset, int bytes, bool writes)
{
    const char *access = writes ? "a store" : "a load";
    rt_sim_chunk *chunk = chunk_at(thread, offset, bytes, access);
    unsigned mask = ((1U << bytes) - 1) << (offset & (RT_SIM_CHUNK - 1));
    expect_landed(thread, chunk, offset, access);
    if (races(thread, &chunk->stores, mask))
        refuse_shared(thread, offset, access, "races with another thread's store");
    if (writes) {
        if (races(thread, &chunk->loads, mask))
            refuse_shared(thread, offset, access, "races with another thread's load");
        expect_not_multiplied(thread, chunk, offset, access);
        chunk->written |= (uint16_t)mask;
    } else if (mask & ~chunk->written) {
        refuse_shared(thread, offset, access, "reads what nothing has written");
    }
    add_to_trace(thread, writes ? &chunk->stores : &chunk->loads, mask);
    return thread->block->shared + offset;
}

/* A factor's unwritten rows may feed results that nobody wants, so they are NaN and no fault. */
const void *rt_sim_factor_chunk(rt_sim_thread *thread, int64_t offset)
{
    rt_sim_chunk *chunk = chunk_at(thread, offset, RT_SIM_CHUNK, "a wgmma's read");
    expect_landed(thread, chunk, offset, "a wgmma's read");
    expect_fenced(thread, chunk, offset, "a wgmma's read");
    if (chunk->product_group <= thread->product_groups)
        chunk->product_group = thread->product_groups + 1;
    return thread->block->shared + offset;
}

void rt_sim_async_copy(rt_sim_thread *thread, int64_t offset, const void *source)
{
    static const char zeros[RT_SIM_CHUNK];
    memcpy(rt_sim_shared(thread, offset, RT_SIM_CHUNK, true), source ? source : zeros,
           RT_SIM_CHUNK);
    if (thread->copy_count == thread->copy_room) {
        int room = 2 * thread->copy_room + 16;
        thread->copies =
            rt_sim_resize(thread, thread->copies, (size_t)room * sizeof *thread->copies);
        thread->copy_room = room;
    }
    uint32_t chunk = (uint32_t)offset / RT_SIM_CHUNK;
    thread->copies[thread->copy_count++] = (struct rt_sim_copy){chunk, thread->copy_groups};
    thread->block->chunks[chunk].is_being_copied = true;
}

/* A finished copy counts as a store that the thread makes now. */
void rt_sim_copy_wait(rt_sim_thread *thread, uint32_t pending)
{
    int kept = 0;
    for (int i = 0; i < thread->copy_count; i++) {
        rt_sim_chunk *chunk = &thread->block->chunks[thread->copies[i].chunk];
        chunk->is_being_copied = thread->copies[i].group + pending >= thread->copy_groups;
        if (chunk->is_being_copied)
            thread->copies[kept++] = thread->copies[i];
        else
            add_to_trace(thread, &chunk->stores, ALL_BYTES);
    }
    thread->copy_count = kept;
}

static uint16_t *barrier_number(rt_sim_thread *thread, int64_t offset)
{
    return &chunk_at(thread, offset, BARRIER_BYTES, "a barrier")
                ->barriers[offset / BARRIER_BYTES % 2];
}

void rt_sim_barrier_init(rt_sim_thread *thread, int64_t offset, uint32_t arrivals)
{
    rt_sim_block *block = thread->block;
    if (block->barrier_count == block->barrier_room) {
        int room = 2 * block->barrier_room + 8;
        block->barriers =
            rt_sim_resize(thread, block->barriers, (size_t)room * sizeof *block->barriers);
        block->barrier_room = room;
    }
    rt_sim_shared(thread, offset, BARRIER_BYTES, true);
    block->barriers[block->barrier_count++] = (rt_sim_barrier){.arrivals = arrivals};
    *barrier_number(thread, offset) = (uint16_t)block->barrier_count;
}

static rt_sim_barrier *barrier_at(rt_sim_thread *thread, int64_t offset)
{
    int number = *barrier_number(thread, offset);
    if (!number || races(thread, &thread->block->chunks[offset / RT_SIM_CHUNK].stores, ALL_BYTES))
        refuse_shared(thread, offset, "a barrier", "may not have been initialised");
    return &thread->block->barriers[number - 1];
}

static void end_round_if_complete(rt_sim_thread *thread, rt_sim_barrier *barrier)
{
    rt_sim_meeting *meeting = &barrier->meeting;
    if (meeting->arrived > barrier->arrivals)
        rt_sim_fail(thread, "a barrier has more arrivals in one round than it counts");
    if (meeting->arrived == barrier->arrivals && !barrier->awaited_bytes)
        *meeting = (rt_sim_meeting){.rounds = meeting->rounds + 1, .released = meeting->gathered};
}

void rt_sim_barrier_expect(rt_sim_thread *thread, int64_t offset, int bytes)
{
    rt_sim_barrier *barrier = barrier_at(thread, offset);
    barrier->counts_copies = true;
    barrier->awaited_bytes += bytes;
    barrier->meeting.arrived++;
    end_round_if_complete(thread, barrier);
}

void rt_sim_barrier_arrive(rt_sim_thread *thread, int64_t offset)
{
    int warp = thread->number / RT_SIM_WARP;
    if (!rt_sim_meet(thread, &thread->block->warps[warp], RT_SIM_WARP))
        return;
    rt_sim_barrier *barrier = barrier_at(thread, offset);
    /* A warp that came twice in one round would end it in another warp's name. */
    if (barrier->arrived_warps >> warp & 1)
        rt_sim_fail(thread, "a warp arrives at a barrier twice in one round");
    for (int i = 0; i < RT_SIM_WARP; i++)
        rt_sim_release(&thread->block->threads[warp * RT_SIM_WARP + i], &barrier->meeting,
                       !i && !barrier->meeting.arrived);
    barrier->meeting.arrived++;
    end_round_if_complete(thread, barrier);
    barrier->arrived_warps = barrier->meeting.arrived ? barrier->arrived_warps | 1U << warp : 0;
}

/* A GPU knows only the round's parity, so the barrier must be in that round or the next. */
void rt_sim_barrier_wait(rt_sim_thread *thread, int64_t offset, int64_t round)
{
    rt_sim_barrier *barrier = barrier_at(thread, offset);
    if (round >= 0 && barrier->meeting.rounds >= round)
        rt_sim_await(thread, &barrier->meeting.rounds, (uint32_t)round + 1);
    if (barrier->meeting.rounds != round + 1)
        rt_sim_fail(thread, "a wait for round %lld finds its barrier in round %u", (long long)round,
                    barrier->meeting.rounds);
    barrier->seen[thread->number] = barrier->meeting.rounds;
    rt_sim_acquire(thread, &barrier->meeting);
}

void rt_sim_expect_no_copies(rt_sim_thread *thread)
{
    const rt_sim_block *block = thread->block;
    for (const rt_sim_barrier *b = block->barriers; b != block->barriers + block->barrier_count;
         b++)
        if (b->counts_copies && (b->meeting.arrived || b->seen[0] < b->meeting.rounds))
            rt_sim_fail(thread, "the block ends before its wait for a tensor copy");
}

typedef struct {
    uint32_t mark;
    uint8_t elem_size, rank, swizzle;
    const char *start;
    uint64_t sizes[MAX_RANK], strides[MAX_RANK]; /* the first stride is the element's size */
    uint16_t counts[MAX_RANK];                   /* of the elements that are copied */
    uint8_t steps[MAX_RANK];
} tensor_map;
_Static_assert(sizeof(tensor_map) <= 128, "a tensor map has 128 bytes");

const char *rt_sim_encode_map(void *map, const rt_sim_tensor *t)
{
    tensor_map m = {MAP_MARK, (uint8_t)t->elem_size, (uint8_t)t->rank, (uint8_t)t->swizzle,
                    t->start};
    if (t->rank < 1 || t->rank > MAX_RANK || (uintptr_t)t->start % RT_SIM_CHUNK)
        return "a tensor map has rank 1 to 5, and starts at a multiple of 16 bytes";
    for (int i = 0; i < t->rank; i++) {
        m.sizes[i] = t->sizes[i];
        m.strides[i] = i ? t->strides[i - 1] : (uint64_t)t->elem_size;
        if (m.sizes[i] < 1 || m.sizes[i] > UINT64_C(1) << 32)
            return "a tensor map's sizes are from 1 to 2^32";
        if (i && (m.strides[i] % RT_SIM_CHUNK || m.strides[i] >> 40))
            return "a tensor map's strides are multiples of 16 bytes, below 2^40";
        if (t->box[i] < 1 || t->box[i] > 256 || t->steps[i] < 1 || t->steps[i] > 8)
            return "a tensor map's box spans 1 to 256 elements, in steps of 1 to 8";
        m.steps[i] = (uint8_t)(i ? t->steps[i] : 1);
        m.counts[i] = (uint16_t)((t->box[i] + m.steps[i] - 1) / m.steps[i]);
    }
    if (t->box[0] * (uint32_t)t->elem_size != (uint32_t)t->swizzle)
        return "the simulator knows only boxes that are one slab wide";
    memcpy(map, &m, sizeof m);
    return NULL;
}

static void expect_readable(rt_sim_thread *thread, const tensor_map *m)
{
    uint64_t bytes = m->elem_size;
    for (int i = 0; i < m->rank; i++)
        bytes += (m->sizes[i] - 1) * m->strides[i];
    const rt_sim_allocation *a = allocation_of(thread->block->launch, m->start, bytes);
    if (!a)
        rt_sim_fail(thread, "a tensor map reaches out of bounds of its allocation");
    if (!a->is_constant && !thread->has_waited_for_grid)
        rt_sim_fail(thread, "a tensor copy comes before the grid wait");
}

/* One row of a box, with zeros for what lies outside the tensor. */
static void fetch_row(const tensor_map *m, const int32_t *origin, int64_t row, char *to)
{
    const char *from = m->start;
    memset(to, 0, m->swizzle);
    for (int i = 1; i < m->rank; row /= m->counts[i++]) {
        int64_t at = origin[i] + row % m->counts[i] * m->steps[i];
        if ((uint64_t)at >= m->sizes[i])
            return;
        from += (uint64_t)at * m->strides[i];
    }
    int64_t first = origin[0] < 0 ? 0 : origin[0], end = (int64_t)origin[0] + m->counts[0];
    end = end < (int64_t)m->sizes[0] ? end : (int64_t)m->sizes[0];
    if (first < end)
        memcpy(to + (first - origin[0]) * m->elem_size, from + first * m->elem_size,
               (size_t)(end - first) * m->elem_size);
}

static void land(rt_sim_thread *thread, int64_t offset, const char *bytes,
                 const rt_sim_barrier *barrier)
{
    const char *access = "a tensor copy";
    rt_sim_chunk *chunk = chunk_at(thread, offset, RT_SIM_CHUNK, access);
    expect_fenced(thread, chunk, offset, access);
    expect_not_multiplied(thread, chunk, offset, access);
    if (chunk->loads.time > thread->known.time || chunk->is_being_copied)
        refuse_shared(thread, offset, access, "races with a load or a copy");
    chunk->written = ALL_BYTES;
    chunk->copy_barrier = (uint16_t)(barrier - thread->block->barriers);
    chunk->copy_round = barrier->meeting.rounds + 1;
    memcpy(thread->block->shared + offset, bytes, RT_SIM_CHUNK);
}

void rt_sim_tensor_copy(rt_sim_thread *thread, int64_t offset, const void *map,
                        int64_t barrier_offset, int rank, const int32_t *origin)
{
    tensor_map m;
    memcpy(&m, map, sizeof m);
    if (m.mark != MAP_MARK || m.rank != rank)
        rt_sim_fail(thread, "a tensor copy has no tensor map of rank %d", rank);
    if (offset % (8 * m.swizzle) || origin[0] * m.elem_size % RT_SIM_CHUNK)
        refuse_shared(thread, offset, "a tensor copy", "is misaligned");
    expect_readable(thread, &m);
    rt_sim_barrier *barrier = barrier_at(thread, barrier_offset);
    int64_t rows = 1;
    for (int i = 1; i < rank; i++)
        rows *= m.counts[i];
    for (int64_t row = 0; row < rows; row++) {
        char bytes[128];
        fetch_row(&m, origin, row, bytes);
        for (int i = 0; i < m.swizzle; i += RT_SIM_CHUNK)
            land(thread, rt_sim_swizzled(offset + row * m.swizzle + i, m.swizzle), bytes + i,
                 barrier);
    }
    barrier->awaited_bytes -= rows * m.swizzle;
    end_round_if_complete(thread, barrier);
}
