/* The steps of a run, as generated code calls them. Each puts work on a stream, or records it if
 * that is being captured. After an error they do nothing. */
#ifndef TRIJET_RT_LAUNCH_H
#define TRIJET_RT_LAUNCH_H

#include "rt-host.h"

struct rt_run {
    rt_workspace *workspace;
    const int64_t *sizes;
    rt_stream stream;
    double *seconds; /* by launch, if they are to be timed */
    int code;
    int follows_kernel; /* of our own, which it may start before the end of */
};

/* Puts something on the run's stream. */
typedef int rt_work(rt_run *run, const void *what);

/* The work as a graph, in `exec`; one that is there is updated if it can be. */
static inline int rt_record(const rt_run *like, rt_work *work, const void *what, int times,
                            rt_graph_exec *exec)
{
    rt_run run = {like->workspace, like->sizes, like->workspace->stream, NULL, RT_OK, 0};
    rt_graph graph = NULL;
    rt_update_report report;
    int code = RT_OK;
    RT_CU(capture_begin(run.stream, RT_CU_CAPTURE_RELAXED));
    for (int i = 0; i < times && !code; i++)
        code = work(&run, what);
    int ending = rt_code_of(rt_cu.capture_end(run.stream, &graph));
    code = code ? code : ending;
    if (*exec && (code || rt_cu.exec_update(*exec, graph, (void *)&report))) {
        rt_cu.exec_free(*exec);
        *exec = NULL;
    }
    if (!code && !*exec)
        code = rt_code_of(rt_cu.exec_new(exec, graph, 0));
    if (graph)
        rt_cu.graph_free(graph);
    return code;
}

static inline int rt_replay_between(rt_graph_exec exec, rt_stream stream, rt_event *marks,
                                    float *milliseconds)
{
    RT_CU(event_new(&marks[0], 0));
    RT_CU(event_new(&marks[1], 0));
    RT_CU(exec_launch(exec, stream));
    RT_CU(event_record(marks[0], stream));
    RT_CU(exec_launch(exec, stream));
    RT_CU(event_record(marks[1], stream));
    RT_CU(event_finish(marks[1]));
    RT_CU(event_elapsed(milliseconds, marks[0], marks[1]));
    return RT_OK;
}

/* A kernel is shorter than the host's jitter, so the card times a graph of many. */
static inline int rt_time(const rt_run *run, rt_work *work, const void *what, double *seconds)
{
    enum { TIMES = RT_SIMULATED ? 1 : 8 };
    rt_graph_exec exec = NULL;
    rt_event marks[2] = {NULL, NULL};
    float milliseconds = 0;
    RT_TRY(rt_record(run, work, what, TIMES, &exec));
    int code = rt_replay_between(exec, run->stream, marks, &milliseconds);
    *seconds += 1e-3 * milliseconds / TIMES;
    for (int i = 0; i < 2 && marks[i]; i++)
        rt_cu.event_free(marks[i]);
    rt_cu.exec_free(exec);
    return code;
}

static inline int rt_fetch(const rt_run *run, void *to, const void *from, size_t bytes)
{
    if (bytes)
        RT_CU(download(to, rt_address_of(from), bytes, run->stream));
    return rt_code_of(rt_cu.stream_finish(run->stream));
}

/* The first fault that a finished kernel has reported. It is reported once. */
static inline int rt_take_fault(rt_workspace *workspace)
{
    int code = RT_OK;
    for (int i = workspace->model->program->message_count - 1; workspace->faults && i > 0; i--)
        if (workspace->faults[i]) {
            workspace->faults[i] = 0;
            code = i;
        }
    return code;
}

static inline int rt_show(const rt_run *run, int number, const void *result, size_t bytes)
{
    void *copy = malloc(bytes + 1);
    int code = copy ? rt_fetch(run, copy, result, bytes) : RT_NO_MEMORY;
    if (!code)
        run->workspace->observer(run->workspace->observer_context, number, copy);
    free(copy);
    return code;
}

/* An entry of the manifest's "kernels", and where its result goes. */
typedef struct {
    int number;
    const void *result;
    int64_t bytes;
} rt_step;

static inline void rt_take_step(rt_run *run, rt_step step, rt_work *work, const void *what)
{
    if (!run->code && step.bytes > 0)
        run->code =
            run->seconds ? rt_time(run, work, what, &run->seconds[step.number]) : work(run, what);
    if (!run->code && run->workspace->observer) {
        run->code = rt_show(run, step.number, step.result, (size_t)step.bytes);
        run->follows_kernel = 0;
    }
}

typedef struct {
    int kernel;
    int64_t blocks;
    void *parameters;
} rt_kernel_call;

static inline int rt_start_kernel(rt_run *run, const void *what)
{
    const rt_kernel_call *call = what;
    const rt_model *model = run->workspace->model;
    const rt_kernel_info *kernel = &model->program->kernels[call->kernel];
    rt_launch_attribute early = {RT_CU_DEPENDENT_LAUNCH, {1}};
    const rt_launch_config config = {{(unsigned)call->blocks, 1, 1},
                                     {(unsigned)kernel->threads, 1, 1},
                                     (unsigned)kernel->shared_bytes,
                                     run->stream,
                                     &early,
                                     model->program->is_hopper && run->follows_kernel};
    if (call->blocks < 1 || call->blocks > INT32_MAX)
        return call->blocks < 1 ? RT_OK : RT_BAD_SIZE;
    run->follows_kernel = 1;
    return rt_code_of(rt_cu.launch((const void *)&config, model->functions[call->kernel],
                                   (void *[]){call->parameters}, NULL));
}

static RT_UNUSED __attribute__((noinline)) void rt_launch(rt_run *run, rt_step step, int kernel,
                                                          int64_t blocks, void *parameters)
{
    rt_take_step(run, step, rt_start_kernel, &(rt_kernel_call){kernel, blocks, parameters});
}

static inline int rt_start_product(rt_run *run, const void *what)
{
    const rt_workspace *workspace = run->workspace;
    unsigned status = rt_blas_multiply(&rt_lt, workspace->model->blas, what,
                                       workspace->blas_scratch.bytes, run->stream);
    run->follows_kernel = 0;
    return status ? RT_BLAS_ERRORS + (int)status : RT_OK;
}

static inline void rt_multiply(rt_run *run, rt_step step, const rt_product *product)
{
    rt_take_step(run, step, rt_start_product, product);
}

/* A tensor for the copy engine. Axes are innermost first, and strides in bytes from the second. */
typedef struct {
    const void *data;
    int element_bytes, swizzle_bytes, rank;
    uint64_t sizes[5], strides[4];
    uint32_t box[5];
} rt_tensor;

/* An empty tensor has no map, and no kernel that runs copies from it. */
static RT_UNUSED __attribute__((noinline)) void rt_map(rt_run *run, uint64_t *map,
                                                       const rt_tensor *t)
{
    static const uint32_t steps[] = {1, 1, 1, 1, 1};
    static const unsigned types[] = {
        [1] = RT_CU_MAP_U8, [2] = RT_CU_MAP_U16, [4] = RT_CU_MAP_U32, [8] = RT_CU_MAP_U64};
    static const unsigned swizzles[] = {
        [1] = RT_CU_SWIZZLE_32, [2] = RT_CU_SWIZZLE_64, [4] = RT_CU_SWIZZLE_128};
    for (int i = 0; i < t->rank; i++)
        if (!t->sizes[i])
            return;
    if (!run->code)
        run->code = rt_code_of(rt_cu.encode_map(
            (void *)map, types[t->element_bytes], (uint32_t)t->rank, (void *)t->data, t->sizes,
            t->strides, t->box, steps, 0, swizzles[t->swizzle_bytes / 32], RT_CU_PROMOTE_128, 0));
}

static inline void rt_copy(rt_run *run, void *to, const void *from, size_t bytes)
{
    if (!run->code && bytes)
        run->code =
            rt_code_of(rt_cu.copy(rt_address_of(to), rt_address_of(from), bytes, run->stream));
    run->follows_kernel = 0;
}

static inline void rt_count(rt_run *run, char *counter, int64_t step)
{
    for (int half = 0; half < 2 && !run->code; half++)
        run->code = rt_code_of(rt_cu.fill(rt_address_of(counter + 4 * half),
                                          (unsigned)(step >> 32 * half), 1, run->stream));
    run->follows_kernel = 0;
}

static inline int64_t rt_tick(const rt_run *run)
{
    return ((rt_model *)run->workspace->model)->ticks++;
}

/* False after an error, which so ends a loop. */
static inline int rt_is_true(rt_run *run, const void *flag)
{
    uint8_t value = 0;
    if (!run->code && !(run->code = rt_fetch(run, &value, flag, 1)))
        run->code = rt_take_fault(run->workspace);
    run->follows_kernel = 0;
    return !run->code && value;
}

#endif
