/* The state of one simulated block, and the calls that a kernel makes on it.
 *
 * Asynchronous work is done when it is issued. What makes the simulator strict is that each access
 * to shared memory must be ordered, by a barrier or a wait, after those it conflicts with, however
 * the fibers happened to run. All compute threads run the same code, so their counts of barriers
 * and waits are comparable, and one clock for all of them tells what a thread is sure of. */
#ifndef TRIJET_RT_SIM_BLOCK_H
#define TRIJET_RT_SIM_BLOCK_H

#include "rt-sim.h"

enum {
    RT_SIM_WARP = 32,
    RT_SIM_WARPGROUP = 128,
    RT_SIM_MAX_THREADS = 1024,
    RT_SIM_MAX_BUFFERS = 1024,
    RT_SIM_CHUNK = 16,
    RT_SIM_FRAGMENTS = 8,
};

typedef struct {
    uint32_t time;    /* goes up at each barrier and proxy fence */
    uint32_t fenced;  /* the time of the last proxy fence */
    uint32_t retired; /* groups of wgmma that have been waited for */
} rt_sim_clock;

/* A place where threads wait for each other. */
typedef struct {
    uint32_t arrived, rounds;
    rt_sim_clock gathered, released; /* the least of the clocks, in this round and in the last */
} rt_sim_meeting;

/* The loads, or the stores, that threads last made in a chunk. */
typedef struct {
    uint32_t time;
    uint16_t bytes; /* a bit for each */
    int16_t thread; /* -1 for several */
} rt_sim_trace;

/* What has happened to 16 bytes of shared memory. */
typedef struct {
    rt_sim_trace loads, stores;
    uint32_t product_group; /* the last that reads it, from 1 */
    uint32_t copy_round;    /* with which the last tensor copy lands, from 1 */
    uint16_t copy_barrier;
    uint16_t written;     /* a bit for each byte */
    uint16_t barriers[2]; /* the mbarriers that lie here, from 1 */
    bool is_being_copied;
} rt_sim_chunk;

typedef struct {
    rt_sim_meeting meeting;
    uint32_t arrivals, arrived_warps;
    int64_t awaited_bytes;
    bool counts_copies;
    uint32_t seen[RT_SIM_MAX_THREADS]; /* the rounds that each thread has waited for */
} rt_sim_barrier;

typedef struct {
    const char *name;
    char *start;
    int64_t bytes;
    bool is_constant;
} rt_sim_buffer;

typedef struct {
    float *d;
    const uint32_t *a_registers; /* or null */
    uint64_t a, b;
    int columns;
    bool is_brain, b_is_kn;
} rt_sim_product;

typedef struct rt_sim_block rt_sim_block;

typedef struct rt_sim_thread {
    rt_sim_block *block;
    int number, line;
    void *context;
    const uint32_t *awaited; /* it can run once this has reached `until` */
    uint32_t until;
    bool has_ended, has_waited_for_grid, may_multiply;
    rt_sim_clock own, known; /* what it has done, and what it knows that all have */
    const void *offered;     /* to the others at a meeting */
    uint32_t product_groups, copy_groups;
    struct {
        const void *registers;
        uint32_t group;
    } fragments[RT_SIM_FRAGMENTS]; /* of A, by group */
    struct rt_sim_copy {
        uint32_t chunk, group;
    } * copies; /* unfinished, oldest first */
    int copy_count, copy_room;
} rt_sim_thread;

struct rt_sim_block {
    const rt_sim_launch *launch;
    int64_t number;
    void *context; /* of the code that runs the block */
    char *stacks;
    char message[RT_SIM_MESSAGE_BYTES];
    char *shared;
    rt_sim_chunk *chunks;
    rt_sim_barrier *barriers;
    int barrier_count, barrier_room;
    struct rt_sim_sum *sums; /* a list of those that wgmma has in hand */
    rt_sim_meeting named[2], warps[RT_SIM_MAX_THREADS / RT_SIM_WARP],
        warpgroups[RT_SIM_MAX_THREADS / RT_SIM_WARPGROUP];
    rt_sim_buffer buffers[RT_SIM_MAX_BUFFERS];
    rt_sim_thread threads[];
};

#pragma GCC visibility push(hidden)

/* rt-sim.c */

_Noreturn void rt_sim_fail(rt_sim_thread *thread, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void *rt_sim_resize(rt_sim_thread *thread, void *memory, size_t bytes);
/* Lets other threads run until a counter has reached a value. */
void rt_sim_await(rt_sim_thread *thread, const uint32_t *counter, uint32_t value);
/* All but the last of `count` threads wait, and get false. They go on once that one waits. */
bool rt_sim_meet(rt_sim_thread *thread, rt_sim_meeting *meeting, uint32_t count);
/* Passes on what a thread has done to those that acquire the meeting's round. */
void rt_sim_release(rt_sim_thread *thread, rt_sim_meeting *meeting, bool is_first);
void rt_sim_acquire(rt_sim_thread *thread, const rt_sim_meeting *meeting);
void rt_sim_sync(rt_sim_thread *thread, int name, int count);
void rt_sim_shuffle(rt_sim_thread *thread, void *to, const void *from, size_t bytes, int bit);
bool rt_sim_arrives_last(uint32_t *counter, uint32_t arrivals);

/* rt-sim-memory.c */

void rt_sim_declare(rt_sim_thread *thread, int number, const char *name, const void *start,
                    int64_t bytes, bool is_table);
_Noreturn void rt_sim_refuse_global(rt_sim_thread *thread, const rt_sim_buffer *buffer,
                                    int64_t offset, int bytes, bool writes);
void *rt_sim_shared(rt_sim_thread *thread, int64_t offset, int bytes, bool writes);
/* A chunk that the tensor cores read, for the group that the thread has open. */
const void *rt_sim_factor_chunk(rt_sim_thread *thread, int64_t offset);
void rt_sim_async_copy(rt_sim_thread *thread, int64_t offset, const void *source);
void rt_sim_copy_wait(rt_sim_thread *thread, uint32_t pending);
void rt_sim_barrier_init(rt_sim_thread *thread, int64_t offset, uint32_t arrivals);
void rt_sim_barrier_expect(rt_sim_thread *thread, int64_t offset, int bytes);
void rt_sim_barrier_arrive(rt_sim_thread *thread, int64_t offset);
void rt_sim_barrier_wait(rt_sim_thread *thread, int64_t offset, int64_t round);
void rt_sim_tensor_copy(rt_sim_thread *thread, int64_t offset, const void *map, int64_t barrier,
                        int rank, const int32_t *origin);
/* At the end of a block, for its last thread. */
void rt_sim_expect_no_copies(rt_sim_thread *thread);

/* rt-sim-wgmma.c */

void rt_sim_wgmma(rt_sim_thread *thread, const rt_sim_product *product);
void rt_sim_wgmma_wait(rt_sim_thread *thread, uint32_t pending);
/* Hands a thread those of its sums in these registers that are finished. */
void rt_sim_settle(rt_sim_thread *thread, void *registers, size_t bytes);
void rt_sim_expect_ready(rt_sim_thread *thread, const void *registers, size_t bytes);
void rt_sim_expect_no_products(rt_sim_thread *thread);
void rt_sim_free_sums(rt_sim_block *block);

#pragma GCC visibility pop

/* As the hardware does it, on whole addresses. Kernels have a formula of their own. */
static inline int64_t rt_sim_swizzled(int64_t address, int span)
{
    return address ^ (address >> 7 & (span / RT_SIM_CHUNK - 1)) << 4;
}

static inline void *rt_sim_global(rt_sim_thread *thread, int number, int64_t offset, int bytes,
                                  bool writes)
{
    const rt_sim_buffer *buffer = &thread->block->buffers[number];
    if (offset < 0 || offset + bytes > buffer->bytes || offset & (bytes - 1)
        || (buffer->is_constant ? writes : !thread->has_waited_for_grid))
        rt_sim_refuse_global(thread, buffer, offset, bytes, writes);
    return buffer->start + offset;
}

#endif
