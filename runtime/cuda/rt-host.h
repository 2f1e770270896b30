/* A model on a card, and its workspaces. It is all static, and included once by each model, so that
 * models link together. Device memory is named by `char *`, and never touched from here. */
#ifndef TRIJET_RT_HOST_H
#define TRIJET_RT_HOST_H

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "rt-blas.h"
#include "rt-call.h"
#include "rt-entry.h"

enum {
    RT_OK,
    RT_NO_MEMORY,
    RT_NO_WEIGHTS,
    RT_WRONG_WEIGHTS,
    RT_WRONG_CARD,
    RT_BAD_SIZE,
    RT_NULL_POINTER,
    RT_NO_DRIVER,
    RT_OLD_DRIVER,
    RT_NO_CARD,
    RT_NO_CARD_MEMORY,
    RT_NO_BLAS,
    RT_CANNOT_CAPTURE,
    RT_FORKED,
    RT_FIRST_OWN_ERROR,
    RT_DRIVER_ERRORS = 1 << 24, /* plus the driver's own code */
    RT_BLAS_ERRORS = 2 << 24,
};

enum { RT_HEADER_BYTES = 64, RT_GRAPHS = 16 };

typedef struct {
    int module;
    const char *name;
    int threads, shared_bytes;
} rt_kernel_info;

/* Puts a file of built kernels into the library. */
#define RT_EMBED(symbol, file)                                                                    \
    __asm__(".pushsection .rodata\n.balign 64\n" #symbol ":\n.incbin \"" file "\"\n.popsection"); \
    extern const char symbol[] __attribute__((visibility("hidden")))

typedef struct rt_run rt_run;

/* What the generated part of a model says of itself. */
typedef struct {
    int major, minor, is_hopper;
    const void *const *images;
    const rt_kernel_info *kernels;
    int image_count, kernel_count, launch_count;
    int size_count, buffer_count, input_count, output_count, message_count;
    int calls_blas, can_fault, counter_count;
    int asks_card; /* for a condition, or counts its runs; so no graph can hold one */
    int is_one_launch;
    const char *weights_header;
    size_t weights_bytes;
    int (*check_sizes)(const int64_t *sizes);
    int64_t (*plan)(const int64_t *sizes, int64_t *at);
    void (*port_bytes)(const int64_t *sizes, int64_t *bytes); /* inputs, then outputs */
    int (*steps)(rt_run *run, const void *const *in, void *const *out);
} rt_program;

typedef struct {
    char *bytes;
    size_t size;
} rt_memory;

struct rt_model {
    const rt_program *program;
    rt_memory weights;
    int device;
    rt_context context;
    rt_module *modules;
    rt_function *functions;
    rt_blas_handle blas;
    _Atomic int64_t ticks;
};

/* A run as a graph, which holds its sizes and addresses. */
typedef struct {
    rt_graph_exec exec;
    int64_t *key;
    int64_t last_use;
} rt_replay;

typedef struct rt_retired {
    rt_memory memory;
    struct rt_retired *next;
} rt_retired;

struct rt_workspace {
    const rt_model *model;
    rt_memory memory, staging, blas_scratch;
    rt_memory counters;  /* for blocks that share a tile; zero between kernels */
    rt_retired *retired; /* outgrown, but a caller's graph may still use it */
    int is_planned, is_captured, is_busy;
    rt_stream stream;
    rt_event done;        /* with the last run */
    volatile int *faults; /* by message; on the host, and written by kernels */
    rt_replay replays[RT_GRAPHS];
    int64_t runs, *key, *port_bytes;
    void **ports;
    rt_observer observer;
    void *observer_context;
    int64_t plan[]; /* the sizes it was made for, then each buffer's offset */
};

static rt_driver rt_cu;
static rt_blas rt_lt;
static int rt_driver_state, rt_blas_state;

#if RT_SIMULATED
#include "rt-sim-blas.h"
#define rt_open_driver rt_open_simulated_driver
#define rt_open_blas rt_open_simulated_blas
#endif

static void rt_find_driver(void)
{
    rt_driver_state = rt_open_driver(&rt_cu);
}

static void rt_find_blas(void)
{
    rt_blas_state = rt_open_blas(&rt_lt);
}

static inline int rt_code_of(unsigned result)
{
    switch (result) {
    case 0: return RT_OK;
    case RT_CU_OUT_OF_MEMORY: return RT_NO_CARD_MEMORY;
    case RT_CU_NOT_INITIALIZED: return RT_FORKED;
    case RT_CU_STUB_LIBRARY: return RT_NO_DRIVER;
    case RT_CU_NO_DEVICE: return RT_NO_CARD;
    case RT_CU_INVALID_IMAGE: return RT_OLD_DRIVER;
    case RT_CU_NO_BINARY: return RT_WRONG_CARD;
    default: return RT_DRIVER_ERRORS + (int)result;
    }
}

#define RT_TRY(call)            \
    do {                        \
        const int code_ = call; \
        if (code_)              \
            return code_;       \
    } while (0)
#define RT_CU(call) RT_TRY(rt_code_of(rt_cu.call))

/* It lasts until this thread asks for another. */
static inline const char *rt_library_message(int code)
{
    static _Thread_local char text[512];
    const char *reason = NULL;
    if (code < RT_DRIVER_ERRORS)
        return "unknown error";
    if (code < RT_BLAS_ERRORS && rt_cu.error_text)
        rt_cu.error_text((unsigned)(code - RT_DRIVER_ERRORS), &reason);
    snprintf(text, sizeof text, "%s failed with error %d%s%s",
             code < RT_BLAS_ERRORS ? "the CUDA driver" : "cuBLASLt", code % RT_DRIVER_ERRORS,
             reason ? ": " : "", reason ? reason : "");
    return text;
}

static inline rt_address rt_address_of(const void *pointer)
{
    return (uintptr_t)pointer;
}

static inline int64_t rt_aligned(int64_t bytes)
{
    return (rt_max(bytes, 0) + 255) / 256 * 256;
}

/* Each entry point works in the model's context, and leaves the caller's as it was. Our own calls
 * are safe beside a capture, which by default would forbid many of them in every thread. */
static inline int rt_enter(const rt_model *model, unsigned *mode)
{
    RT_CU(context_push(model->context));
    *mode = RT_CU_CAPTURE_RELAXED;
    rt_cu.capture_mode(mode);
    return RT_OK;
}

static inline int rt_leave(unsigned mode, int code)
{
    rt_context context;
    rt_cu.capture_mode(&mode);
    rt_cu.context_pop(&context);
    return code;
}

static inline int rt_allocate(rt_memory *memory, size_t size)
{
    rt_address address;
    RT_CU(device_allocate(&address, size ? size : 1));
    *memory = (rt_memory){(char *)(uintptr_t)address, size}; // NOLINT(performance-no-int-to-ptr)
    return RT_OK;
}

static inline void rt_free(rt_memory *memory)
{
    if (memory->bytes)
        rt_cu.device_release(rt_address_of(memory->bytes));
    *memory = (rt_memory){NULL, 0};
}

/* Models. */

/* The card of the calling thread's context, else the first. */
static inline int rt_choose_card(rt_model *model)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, rt_find_driver);
    if (rt_driver_state != RT_LIBRARY_READY)
        return rt_driver_state == RT_LIBRARY_OLD ? RT_OLD_DRIVER : RT_NO_DRIVER;
    RT_CU(init(0));
    if (rt_cu.current_device(&model->device))
        RT_CU(device_get(&model->device, 0));
    int major, minor;
    RT_CU(device_attribute(&major, RT_CU_MAJOR, model->device));
    RT_CU(device_attribute(&minor, RT_CU_MINOR, model->device));
    if (major != model->program->major || minor < model->program->minor)
        return RT_WRONG_CARD;
    RT_CU(context_retain(&model->context, model->device));
    return RT_OK;
}

static inline int rt_load_kernels(rt_model *model)
{
    const rt_program *program = model->program;
    model->modules = calloc((size_t)program->image_count + 1, sizeof(rt_module));
    model->functions = calloc((size_t)program->kernel_count + 1, sizeof(rt_function));
    if (!model->modules || !model->functions)
        return RT_NO_MEMORY;
    for (int i = 0; i < program->image_count; i++)
        RT_CU(module_load(&model->modules[i], program->images[i]));
    for (int i = 0; i < program->kernel_count; i++) {
        const rt_kernel_info *kernel = &program->kernels[i];
        RT_CU(module_function(&model->functions[i], model->modules[kernel->module], kernel->name));
        RT_CU(function_set(model->functions[i], RT_CU_MAX_SHARED, kernel->shared_bytes));
    }
    return RT_OK;
}

static inline int rt_start_blas(rt_model *model)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, rt_find_blas);
    if (rt_blas_state != RT_LIBRARY_READY)
        return RT_NO_BLAS;
    unsigned status = rt_lt.handle_new(&model->blas);
    return status ? RT_BLAS_ERRORS + (int)status : RT_OK;
}

static inline int rt_stream_weights(rt_model *model, FILE *file, char *piece, size_t room,
                                    rt_stream stream)
{
    const size_t size = model->program->weights_bytes;
    for (size_t at = 0; at < size; at += room) {
        size_t length = size - at < room ? size - at : room;
        if (fread(piece, 1, length, file) != length
            || (!at && strncmp(piece, model->program->weights_header, RT_HEADER_BYTES) != 0))
            return RT_WRONG_WEIGHTS;
        RT_CU(upload(rt_address_of(model->weights.bytes + at), piece, length, stream));
        RT_CU(stream_finish(stream));
    }
    return fgetc(file) == EOF ? RT_OK : RT_WRONG_WEIGHTS;
}

static inline int rt_load_weights(rt_model *model, FILE *file)
{
    enum { PIECE = 4 << 20 };
    rt_stream stream;
    RT_TRY(rt_allocate(&model->weights, model->program->weights_bytes));
    RT_CU(stream_new(&stream, RT_CU_NON_BLOCKING));
    char *piece = malloc(PIECE);
    int code = piece ? rt_stream_weights(model, file, piece, PIECE, stream) : RT_NO_MEMORY;
    free(piece);
    rt_cu.stream_free(stream);
    return code;
}

static inline void rt_unload(rt_model *model)
{
    unsigned mode;
    if (!model)
        return;
    if (model->context && !rt_enter(model, &mode)) {
        if (model->blas)
            rt_lt.handle_free(model->blas);
        rt_free(&model->weights);
        for (int i = 0; model->modules && model->modules[i]; i++)
            rt_cu.module_unload(model->modules[i]);
        rt_leave(mode, RT_OK);
        rt_cu.context_release(model->device);
    }
    free(model->modules);
    free(model->functions);
    free(model);
}

static inline int rt_start(rt_model *model, FILE *file)
{
    unsigned mode;
    RT_TRY(rt_choose_card(model));
    RT_TRY(rt_enter(model, &mode));
    int code = rt_load_kernels(model);
    if (!code && model->program->calls_blas)
        code = rt_start_blas(model);
    return rt_leave(mode, code ? code : rt_load_weights(model, file));
}

static inline int rt_load(const rt_program *program, const char *path, rt_model **loaded)
{
    if (!loaded)
        return RT_NULL_POINTER;
    *loaded = NULL;
    FILE *file = path ? fopen(path, "rbe") : NULL;
    if (!file)
        return RT_NO_WEIGHTS;
    rt_model *model = calloc(1, sizeof *model);
    if (model)
        model->program = program;
    int code = model ? rt_start(model, file) : RT_NO_MEMORY;
    fclose(file);
    if (code)
        rt_unload(model);
    else
        *loaded = model;
    return code;
}

/* Workspaces. */

static inline int rt_key_length(const rt_program *program)
{
    return program->size_count + program->input_count + program->output_count;
}

/* Waits for the last run on a caller's stream. */
static inline int rt_settle(rt_workspace *workspace)
{
    int was_busy = workspace->is_busy;
    workspace->is_busy = 0;
    return was_busy ? rt_code_of(rt_cu.event_finish(workspace->done)) : RT_OK;
}

static inline void rt_forget_graphs(rt_workspace *workspace)
{
    for (rt_replay *replay = workspace->replays; replay < workspace->replays + RT_GRAPHS;
         replay++) {
        if (replay->exec)
            rt_cu.exec_free(replay->exec);
        *replay = (rt_replay){.key = replay->key};
    }
}

/* Makes room for `size` bytes, forgetting the contents. */
static inline int rt_reserve(rt_workspace *workspace, rt_memory *memory, size_t size)
{
    if (memory->bytes && size <= memory->size)
        return RT_OK;
    RT_TRY(rt_settle(workspace));
    rt_forget_graphs(workspace);
    if (memory->bytes && workspace->is_captured) {
        rt_retired *old = malloc(sizeof *old);
        if (!old)
            return RT_NO_MEMORY;
        *old = (rt_retired){*memory, workspace->retired};
        workspace->retired = old;
        memory->bytes = NULL;
    }
    rt_free(memory);
    return rt_allocate(memory, size);
}

static inline void rt_workspace_free(rt_workspace *workspace)
{
    unsigned mode;
    if (workspace && !rt_enter(workspace->model, &mode)) {
        rt_settle(workspace);
        rt_forget_graphs(workspace);
        rt_free(&workspace->memory);
        rt_free(&workspace->staging);
        rt_free(&workspace->counters);
        rt_free(&workspace->blas_scratch);
        for (rt_retired *old; (old = workspace->retired); free(old)) {
            workspace->retired = old->next;
            rt_free(&old->memory);
        }
        if (workspace->faults)
            rt_cu.host_release((void *)workspace->faults);
        if (workspace->done)
            rt_cu.event_free(workspace->done);
        if (workspace->stream)
            rt_cu.stream_free(workspace->stream);
        rt_leave(mode, RT_OK);
    }
    free(workspace);
}

static inline int rt_equip(rt_workspace *workspace)
{
    const rt_program *program = workspace->model->program;
    size_t fault_bytes = sizeof(int) * (size_t)program->message_count;
    void *faults;
    RT_CU(stream_new(&workspace->stream, RT_CU_NON_BLOCKING));
    RT_CU(event_new(&workspace->done, RT_CU_NO_TIMING));
    if (program->can_fault) {
        RT_CU(host_allocate(&faults, fault_bytes, RT_CU_DEVICE_MAP));
        workspace->faults = memset(faults, 0, fault_bytes);
    }
    if (program->counter_count) {
        RT_TRY(rt_allocate(&workspace->counters, sizeof(int32_t) * (size_t)program->counter_count));
        RT_CU(fill(rt_address_of(workspace->counters.bytes), 0, (size_t)program->counter_count,
                   workspace->stream));
        RT_CU(stream_finish(workspace->stream));
    }
    return program->calls_blas ? rt_allocate(&workspace->blas_scratch, RT_BLAS_SCRATCH) : RT_OK;
}

static inline int workspace_new(const rt_model *model, rt_workspace **made)
{
    if (!model || !made)
        return RT_NULL_POINTER;
    const rt_program *program = model->program;
    size_t plan = (size_t)program->size_count + (size_t)program->buffer_count,
           key = (size_t)rt_key_length(program);
    rt_workspace *workspace =
        calloc(1, sizeof *workspace + sizeof(int64_t) * (plan + (RT_GRAPHS + 3) * key));
    *made = NULL;
    if (!workspace)
        return RT_NO_MEMORY;
    workspace->model = model;
    workspace->key = workspace->plan + plan;
    workspace->port_bytes = workspace->key + key;
    workspace->ports = (void **)(workspace->key + 2 * key);
    for (size_t i = 0; i < RT_GRAPHS; i++)
        workspace->replays[i].key = workspace->key + (3 + i) * key;
    unsigned mode;
    int code = rt_enter(model, &mode);
    if (code || (code = rt_leave(mode, rt_equip(workspace))))
        rt_workspace_free(workspace);
    else
        *made = workspace;
    return code;
}

static inline void rt_observe(rt_workspace *workspace, rt_observer observer, void *context)
{
    workspace->observer = observer;
    workspace->observer_context = context;
}

#endif
