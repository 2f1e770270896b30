/* A simulated card: its memory, and streams of work. Work waits in its stream until something asks
 * for its end, as it may on a real card, so a missing wait shows. One lock guards it all. */
#ifndef TRIJET_RT_SIM_CARD_H
#define TRIJET_RT_SIM_CARD_H

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "rt-driver.h"
#include "rt-sim.h"

/* A module's image is a list of these, ending in one with no name. */
typedef struct {
    const char *name;
    rt_sim_kernel *kernel;
    int parameter_bytes;
} rt_sim_symbol;

typedef struct sim_work {
    struct sim_work *next;
    bool (*run)(const void *details); /* if it fails, the card has the reason */
    size_t size;
    _Alignas(16) char details[];
} sim_work;

typedef struct {
    sim_work *first, *last;
} sim_queue;

struct CUstream_st {
    sim_queue waiting;
    rt_graph capture;
    int64_t added, finished;
};

struct CUgraph_st {
    sim_queue work;
};

struct CUevent_st {
    rt_stream stream; /* of its last record, which ends at `position` */
    int64_t position;
    double seconds;
    bool has_clock;
};

static struct {
    pthread_mutex_t lock;
    rt_sim_allocation *allocations;
    int allocation_count;
    struct CUstream_st default_stream;
    char trouble[RT_SIM_MESSAGE_BYTES];
} sim_card = {.lock = PTHREAD_MUTEX_INITIALIZER};

static inline void *sim_pointer(rt_address address)
{
    return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

static inline rt_sim_allocation *sim_allocation_of(const void *start, size_t bytes)
{
    for (int i = 0; i < sim_card.allocation_count; i++) {
        rt_sim_allocation *a = &sim_card.allocations[i];
        size_t offset = (uintptr_t)start - (uintptr_t)a->start;
        if (offset <= a->bytes && bytes <= a->bytes - offset)
            return a;
    }
    return NULL;
}

static inline bool sim_fail(const char *reason)
{
    snprintf(sim_card.trouble, sizeof sim_card.trouble, "%s", reason);
    return false;
}

/* New memory holds NaN. */
static inline void *sim_allocate(size_t bytes)
{
    const size_t most = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    rt_sim_allocation *all =
        realloc(sim_card.allocations, sizeof *all * ((size_t)sim_card.allocation_count + 1));
    sim_card.allocations = all ? all : sim_card.allocations;
    void *memory = all && bytes < most ? aligned_alloc(256, (bytes + 255) / 256 * 256) : NULL;
    if (memory)
        all[sim_card.allocation_count++] =
            (rt_sim_allocation){memset(memory, 0xff, bytes), bytes, false};
    return memory;
}

static inline bool sim_release(void *memory)
{
    rt_sim_allocation *a = sim_allocation_of(memory, 1);
    if (!a || a->start != memory)
        return false;
    *a = sim_card.allocations[--sim_card.allocation_count];
    free(memory);
    if (!sim_card.allocation_count) {
        free(sim_card.allocations);
        sim_card.allocations = NULL;
    }
    return true;
}

/* The handles 0, 1 and 2 name default streams. */
static inline rt_stream sim_stream(rt_stream stream)
{
    return (uintptr_t)stream <= 2 ? &sim_card.default_stream : stream;
}

static inline sim_queue *sim_queue_of(rt_stream stream)
{
    stream = sim_stream(stream);
    return stream->capture ? &stream->capture->work : &stream->waiting;
}

static inline sim_work *sim_append(sim_queue *queue, bool (*run)(const void *), const void *details,
                                   size_t size)
{
    sim_work *work = malloc(sizeof *work + size);
    if (!work)
        return NULL;
    *work = (sim_work){NULL, run, size};
    memcpy(work->details, details, size);
    *(queue->first ? &queue->last->next : &queue->first) = work;
    return queue->last = work;
}

static inline unsigned sim_enqueue(rt_stream stream, bool (*run)(const void *), const void *details,
                                   size_t size)
{
    if (!sim_append(sim_queue_of(stream), run, details, size))
        return RT_CU_OUT_OF_MEMORY;
    sim_stream(stream)->added += !sim_stream(stream)->capture;
    return 0;
}

static inline void sim_clear(sim_queue *queue)
{
    for (sim_work *work; (work = queue->first); free(work))
        queue->first = work->next;
}

/* Runs a stream's work up to a position. After a failure the rest is dropped. */
static inline bool sim_finish(rt_stream stream, int64_t position)
{
    bool is_sound = true;
    for (sim_work *work; stream->finished < position; free(work)) {
        work = stream->waiting.first;
        stream->waiting.first = work->next;
        stream->finished++;
        is_sound = is_sound && work->run(work->details);
    }
    return is_sound;
}

static inline double sim_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

#endif
