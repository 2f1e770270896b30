/* Loading weights, workspaces, and launching kernels. It is all static, and included once by each
 * model, so that models link together. */
#ifndef TRIJET_RT_RUNTIME_H
#define TRIJET_RT_RUNTIME_H

#include "rt-entry.h"
#include "rt-features.h"
#include "rt-memory.h"

#if RT_HAS_SYSTEM
#include <stdio.h>
#elif RT_THREADS > 1
#error "threads need an operating system: compile the model with --threads 1"
#endif

enum {
    RT_OK,
    RT_NO_MEMORY,
    RT_NO_WEIGHTS,
    RT_WRONG_WEIGHTS,
    RT_WRONG_CPU,
    RT_BAD_SIZE,
    RT_NULL_POINTER,
    RT_WRONG_FLAGS,
    RT_SMALL_STORE,
    RT_MISALIGNED,
};

enum {
    RT_HEADER_BYTES = 64,
    RT_PART_WORK = 8000, /* the least cycles in one part of a job */
    RT_PARTS_PER_THREAD = 32,
};

struct rt_model {
    rt_memory weights;
    const rt_pool *pool;
    RT_ATOMIC int64_t ticks;
};

/* Where a thread stopped in which job. */
typedef struct {
    int64_t job, end;
    char apart[112];
} rt_progress;

struct rt_workspace {
    const rt_model *model;
    rt_progress *progress; /* by thread */
    int64_t jobs;
    rt_memory memory;
    rt_store store;
    rt_observer observer;
    void *observer_context;
    const rt_request *request; /* during a run of an emulator */
    rt_memory *late;           /* slots for buffers whose sizes a run finds */
    int64_t *sizes;            /* the given ones, then those */
    int slot_count, has_results, is_planned;
    int64_t plan[]; /* the sizes it was made for, then each buffer's offset */
};

/* `needed` is what the kernels were written for. A compiler's flags may have added to that. */
static RT_ON_ANY_CPU int rt_check_cpu(uint64_t needed, uint64_t compiled_with)
{
    if (!(needed | compiled_with))
        return RT_OK;
    const uint64_t lacking = ~rt_cpu_features();
    return needed & lacking ? RT_WRONG_CPU : compiled_with & lacking ? RT_WRONG_FLAGS : RT_OK;
}

/* `header` names the weights that this code was made for. */
static inline int rt_check_weights(const void *weights, const char *header)
{
    return strncmp(weights, header, RT_HEADER_BYTES) ? RT_WRONG_WEIGHTS : RT_OK;
}

/* Gives a workspace's buffers back to the caller's block. */
static inline void rt_empty_store(rt_workspace *workspace)
{
    rt_store *store = &workspace->store;
    store->next = store->start;
    workspace->has_results = 0;
    workspace->memory = (rt_memory){NULL, 0, store};
    for (int i = 0; i < workspace->slot_count; i++)
        workspace->late[i] = workspace->memory;
}

#if RT_HAS_SYSTEM
static inline void rt_unload(rt_model *model)
{
    if (model)
        rt_free(&model->weights);
    free(model);
}

static __attribute__((noinline)) int rt_load(const char *path, const char *header, int64_t size,
                                             const rt_pool *pool, rt_model **loaded)
{
    FILE *file = path ? fopen(path, "rbe") : NULL;
    if (!file)
        return RT_NO_WEIGHTS;
    rt_model *model = calloc(1, sizeof *model);
    int code = model && rt_reserve(&model->weights, size) ? RT_OK : RT_NO_MEMORY;
    if (!code)
        code = fread(model->weights.bytes, (size_t)size, 1, file) == 1 && fgetc(file) == EOF
                   ? rt_check_weights(model->weights.bytes, header)
                   : RT_WRONG_WEIGHTS;
    fclose(file);
    if (code) {
        rt_unload(model);
        return code;
    }
    model->pool = pool;
    *loaded = model;
    return RT_OK;
}

static inline void rt_workspace_free(rt_workspace *workspace)
{
    if (!workspace || workspace->store.end)
        return;
    for (int i = 0; i < workspace->slot_count; i++)
        rt_free(&workspace->late[i]);
    rt_free(&workspace->memory);
    free(workspace);
}

static inline void rt_observe(rt_workspace *workspace, rt_observer observer, void *context)
{
    workspace->observer = observer;
    workspace->observer_context = context;
}
#endif

/* Handing over data costs many times what handing over an empty job does. */
static inline int64_t rt_least_work(int64_t delay)
{
    return rt_max(RT_PARALLEL_WORK, delay * delay / 4);
}

/* One run of a model. */
typedef struct {
    rt_workspace *workspace;
    const int64_t *sizes;
    int threads;
    int64_t least_work; /* that repays sharing a kernel */
    int is_spread;      /* the last kernel was shared, so its result lies in several caches */
    RT_ATOMIC int fault;
} rt_run;

static inline int rt_bind(const rt_run *run, int symbol, int64_t size)
{
    run->workspace->sizes[symbol] = size;
    return size >= 0 && size <= INT32_MAX;
}

static inline int64_t rt_tick(const rt_run *run)
{
    return ((rt_model *)run->workspace->model)->ticks++;
}

typedef struct {
    _Alignas(64) rt_call call;
    rt_kernel *kernel;
    int64_t tasks;
    char *scratch;
    int64_t scratch_bytes; /* for each thread */
    int64_t parts, number;
    rt_progress *progress;
} rt_job_context;

static inline void rt_run_parts(void *context, int64_t begin, int64_t end, int thread)
{
    const rt_job_context *job = context;
    rt_progress *progress = &job->progress[thread];
    rt_call call = job->call;
    call.resumes = progress->job == job->number && progress->end == begin;
    progress->job = job->number;
    progress->end = end;
    job->kernel(&call, job->tasks * begin / job->parts, job->tasks * end / job->parts,
                (float *)(job->scratch + thread * job->scratch_bytes));
}

static inline void rt_share(const rt_run *run, rt_job_context *job, int64_t work)
{
    int64_t each = rt_min(rt_max(work / RT_PART_WORK / run->threads, 1), RT_PARTS_PER_THREAD);
    int64_t threads = rt_min(run->threads, 2 + work / run->least_work);
    job->parts = rt_min(job->tasks, each * threads);
    job->number = ++run->workspace->jobs;
    job->progress = run->workspace->progress;
    run->workspace->model->pool->run(rt_run_parts, job, job->parts);
}

/* Inlining saves a few nanoseconds of each launch, and costs milliseconds of compiling. */
#if RT_LAUNCHES > 256
#define RT_LAUNCH static __attribute__((noinline))
#else
#define RT_LAUNCH RT_INLINE
#endif

/* `work` is an estimate in cycles, or 0 for a kernel that is never shared. */
RT_LAUNCH void rt_launch(rt_run *run, int number, rt_kernel *kernel, void *const *operands,
                         int64_t tasks, int64_t work, char *scratch, int64_t scratch_bytes)
{
    const rt_call call = {operands, run->sizes, &run->fault, 0};
    const int is_shared = RT_THREADS > 1 && run->threads > 1 && tasks > 1
                          && work * (run->is_spread ? RT_SPREAD_GAIN : 1) >= run->least_work;
    if (work > 0)
        run->is_spread = is_shared;
    if (is_shared)
        rt_share(run, &(rt_job_context){call, kernel, tasks, scratch, scratch_bytes, 0, 0, NULL},
                 work);
    else if (tasks > 0)
        kernel(&call, 0, tasks, (float *)scratch);
    if (RT_HAS_SYSTEM && run->workspace->observer)
        run->workspace->observer(run->workspace->observer_context, number, operands[0]);
}

#endif
