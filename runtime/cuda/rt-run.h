/* Whole runs: on host arrays or on the card's, as a graph where one can hold them. */
#ifndef TRIJET_RT_RUN_H
#define TRIJET_RT_RUN_H

#include "rt-launch.h"

enum { RT_PORT_ALIGNMENT = 16 };

static inline int rt_prepare(rt_workspace *workspace, const int64_t *sizes)
{
    const rt_program *program = workspace->model->program;
    int is_current = workspace->is_planned;
    for (int i = 0; i < program->size_count; i++)
        is_current &= sizes && sizes[i] == workspace->plan[i];
    if (is_current)
        return RT_OK;
    workspace->is_planned = 0;
    RT_TRY(program->check_sizes(sizes));
    int64_t bytes = program->plan(sizes, workspace->plan + program->size_count);
    RT_TRY(rt_reserve(workspace, &workspace->memory, (size_t)bytes));
    program->port_bytes(sizes, workspace->port_bytes);
    for (int i = 0; i < program->size_count; i++)
        workspace->plan[i] = sizes[i];
    workspace->is_planned = 1;
    return RT_OK;
}

/* The caller's arrays. */
typedef struct {
    const void *const *inputs;
    void *const *outputs;
    int are_on_host;
} rt_arrays;

static inline void *rt_given(const rt_program *program, const rt_arrays *arrays, int port)
{
    int output = port - program->input_count;
    return output < 0 ? (void *)arrays->inputs[port] : arrays->outputs[output];
}

static inline int rt_needs_staging(const rt_arrays *arrays, const void *given)
{
    return arrays->are_on_host || rt_address_of(given) % RT_PORT_ALIGNMENT;
}

/* Kernels work on the caller's arrays where they can, and else on copies. */
static inline int rt_place_ports(rt_workspace *workspace, const rt_arrays *arrays)
{
    const rt_program *program = workspace->model->program;
    const int count = program->input_count + program->output_count;
    int64_t bytes = 0;
    if ((program->input_count && !arrays->inputs) || !arrays->outputs)
        return RT_NULL_POINTER;
    for (int i = 0; i < count; i++) {
        workspace->ports[i] = rt_given(program, arrays, i);
        if (!workspace->ports[i] && workspace->port_bytes[i])
            return RT_NULL_POINTER;
        bytes += rt_needs_staging(arrays, workspace->ports[i])
                     ? rt_aligned(workspace->port_bytes[i])
                     : 0;
    }
    if (bytes)
        RT_TRY(rt_reserve(workspace, &workspace->staging, (size_t)bytes));
    for (int i = 0; i < count; i++)
        if (rt_needs_staging(arrays, workspace->ports[i]))
            workspace->ports[i] =
                workspace->staging.bytes + (bytes -= rt_aligned(workspace->port_bytes[i]));
    return RT_OK;
}

static inline int rt_move_ports(const rt_run *run, const rt_arrays *arrays, int first, int count)
{
    const rt_program *program = run->workspace->model->program;
    for (int i = first; i < first + count; i++) {
        void *given = rt_given(program, arrays, i);
        const rt_address own = rt_address_of(run->workspace->ports[i]),
                         theirs = rt_address_of(given);
        const size_t bytes = (size_t)run->workspace->port_bytes[i];
        const int is_input = i < program->input_count;
        if (!bytes || !rt_needs_staging(arrays, given))
            continue;
        if (!arrays->are_on_host)
            RT_CU(copy(is_input ? own : theirs, is_input ? theirs : own, bytes, run->stream));
        else if (is_input)
            RT_CU(upload(own, given, bytes, run->stream));
        else
            RT_CU(download(given, own, bytes, run->stream));
    }
    return RT_OK;
}

static inline int rt_all_steps(rt_run *run, const void *what RT_UNUSED)
{
    const rt_workspace *workspace = run->workspace;
    const rt_program *program = workspace->model->program;
    run->follows_kernel = 0;
    int code = program->steps(run, (const void *const *)workspace->ports,
                              workspace->ports + program->input_count);
    return run->code ? run->code : code;
}

/* Replays the graph for these sizes and addresses; a new one takes the place of the stalest. */
static inline int rt_replay_steps(const rt_run *run)
{
    rt_workspace *workspace = run->workspace;
    const rt_program *program = workspace->model->program;
    const int length = rt_key_length(program), sizes = program->size_count;
    for (int i = 0; i < length; i++)
        workspace->key[i] =
            i < sizes ? run->sizes[i] : (int64_t)rt_address_of(workspace->ports[i - sizes]);
    rt_replay *found = NULL, *stalest = workspace->replays;
    for (rt_replay *replay = stalest; replay < workspace->replays + RT_GRAPHS && !found; replay++) {
        if (replay->exec && !memcmp(replay->key, workspace->key, sizeof(int64_t) * (size_t)length))
            found = replay;
        stalest = replay->last_use < stalest->last_use ? replay : stalest;
    }
    if (!found) {
        found = stalest;
        RT_TRY(rt_record(run, rt_all_steps, NULL, 1, &found->exec));
        memcpy(found->key, workspace->key, sizeof(int64_t) * (size_t)length);
    }
    found->last_use = ++workspace->runs;
    return rt_code_of(rt_cu.exec_launch(found->exec, run->stream));
}

static inline int rt_enqueue(rt_run *run, const rt_arrays *arrays, int is_captured)
{
    rt_workspace *workspace = run->workspace;
    const rt_program *program = workspace->model->program;
    RT_TRY(rt_prepare(workspace, run->sizes));
    RT_TRY(rt_place_ports(workspace, arrays));
    /* Runs share the workspace's memory, so they take turns even on different streams. */
    if (workspace->is_busy && !is_captured)
        RT_CU(stream_await(run->stream, workspace->done, 0));
    RT_TRY(rt_move_ports(run, arrays, 0, program->input_count));
    const int is_direct = is_captured || program->asks_card || program->is_one_launch
                          || workspace->observer || run->seconds;
    RT_TRY(is_direct ? rt_all_steps(run, NULL) : rt_replay_steps(run));
    return rt_move_ports(run, arrays, program->input_count, program->output_count);
}

/* `seconds` is null, or gets the card's time for each launch and then for the whole. */
static inline int rt_run_on_host(rt_workspace *workspace, const int64_t *sizes,
                                 const void *const *inputs, void *const *outputs, double *seconds)
{
    unsigned mode;
    if (!workspace)
        return RT_NULL_POINTER;
    const rt_program *program = workspace->model->program;
    RT_TRY(rt_enter(workspace->model, &mode));
    rt_run run = {workspace, sizes, workspace->stream, seconds, RT_OK, 0};
    int code = rt_enqueue(&run, &(rt_arrays){inputs, outputs, 1}, 0);
    int ending = rt_code_of(rt_cu.stream_finish(run.stream));
    for (int i = 0; seconds && program->asks_card && i < program->launch_count; i++)
        seconds[program->launch_count] += seconds[i];
    if (seconds && !program->asks_card && !code && !ending)
        code = rt_time(&run, rt_all_steps, NULL, &seconds[program->launch_count]);
    int fault = rt_take_fault(workspace);
    return rt_leave(mode, code ? code : ending ? ending : fault);
}

static inline int run(rt_workspace *workspace, const int64_t *sizes, const void *const *inputs,
                      void *const *outputs)
{
    return rt_run_on_host(workspace, sizes, inputs, outputs, NULL);
}

static inline int rt_enqueue_on(rt_run *run, const rt_arrays *arrays)
{
    rt_workspace *workspace = run->workspace;
    unsigned is_captured;
    RT_CU(is_capturing(run->stream, &is_captured));
    if (is_captured && workspace->model->program->asks_card)
        return RT_CANNOT_CAPTURE;
    if (is_captured)
        RT_TRY(rt_settle(workspace));
    workspace->is_captured |= is_captured != 0;
    int code = rt_enqueue(run, arrays, is_captured != 0);
    if (!is_captured) {
        RT_CU(event_record(workspace->done, run->stream));
        workspace->is_busy = 1;
    }
    return code;
}

static inline int rt_run_on_card(rt_workspace *workspace, const int64_t *sizes,
                                 const void *const *inputs, void *const *outputs, void *stream)
{
    unsigned mode;
    if (!workspace)
        return RT_NULL_POINTER;
    RT_TRY(rt_take_fault(workspace));
    RT_TRY(rt_enter(workspace->model, &mode));
    rt_run run = {workspace, sizes, stream, NULL, RT_OK, 0};
    return rt_leave(mode, rt_enqueue_on(&run, &(rt_arrays){inputs, outputs, 0}));
}

static inline int rt_wait(rt_workspace *workspace)
{
    unsigned mode;
    if (!workspace)
        return RT_NULL_POINTER;
    RT_TRY(rt_enter(workspace->model, &mode));
    RT_TRY(rt_leave(mode, rt_settle(workspace)));
    return rt_take_fault(workspace);
}

static inline int rt_check(rt_workspace *workspace)
{
    return workspace->faults ? rt_wait(workspace) : RT_OK;
}

static inline int rt_device_of(const rt_model *model)
{
    return model->device;
}

static inline int rt_new_array(const rt_model *model, size_t bytes, void **array)
{
    unsigned mode;
    rt_memory memory = {NULL, 0};
    RT_TRY(rt_enter(model, &mode));
    int code = rt_allocate(&memory, bytes);
    *array = memory.bytes;
    return rt_leave(mode, code);
}

static inline void rt_free_array(const rt_model *model, void *array)
{
    unsigned mode;
    if (rt_enter(model, &mode))
        return;
    rt_free(&(rt_memory){array, 0});
    rt_leave(mode, RT_OK);
}

#endif
