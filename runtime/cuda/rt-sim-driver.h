/* The driver's functions, on the simulated card. They refuse what the driver's manual forbids, so
 * the host code that runs here is the one that runs on a GPU.
 *
 * The file that includes this defines RT_SIM_MAJOR and RT_SIM_MINOR, the card's capability. */
#ifndef TRIJET_RT_SIM_DRIVER_H
#define TRIJET_RT_SIM_DRIVER_H

#include "rt-sim-card.h"

enum { SIM_MOST_PARAMETERS = 4096, SIM_DEFAULT_SHARED = 48 * 1024 };

struct CUfunc_st {
    const rt_sim_symbol *symbol;
    int shared_bytes;
};

struct CUgraphExec_st {
    sim_queue work;
};

static _Thread_local int sim_context_depth;

static inline void sim_unlock(pthread_mutex_t **lock)
{
    pthread_mutex_unlock(*lock);
}

/* Starts a function that needs a current context. */
#define SIM_ENTER()                                                                      \
    if (!sim_context_depth)                                                              \
        return RT_CU_INVALID_CONTEXT;                                                    \
    pthread_mutex_t *held __attribute__((cleanup(sim_unlock), unused)) = &sim_card.lock; \
    pthread_mutex_lock(&sim_card.lock)

#define SIM_REQUIRE(condition)           \
    do {                                 \
        if (!(condition)) {              \
            sim_fail("not " #condition); \
            return RT_CU_INVALID_VALUE;  \
        }                                \
    } while (0)

static unsigned sim_init(unsigned flags)
{
    return flags ? RT_CU_INVALID_VALUE : 0;
}

static unsigned sim_error_text(unsigned code, const char **text)
{
    *text = code == RT_CU_LAUNCH_FAILED || code == RT_CU_INVALID_VALUE ? sim_card.trouble
                                                                       : "on the simulator";
    return 0;
}

static unsigned sim_device_get(int *device, int ordinal)
{
    *device = 0;
    return ordinal ? RT_CU_INVALID_VALUE : 0;
}

static unsigned sim_device_attribute(int *value, unsigned which, int device)
{
    *value = which == RT_CU_MAJOR ? RT_SIM_MAJOR : RT_SIM_MINOR;
    return device || (which != RT_CU_MAJOR && which != RT_CU_MINOR) ? RT_CU_INVALID_VALUE : 0;
}

static unsigned sim_current_device(int *device)
{
    return sim_context_depth ? sim_device_get(device, 0) : RT_CU_INVALID_CONTEXT;
}

static unsigned sim_context_retain(rt_context *context, int device)
{
    *context = (rt_context)&sim_card;
    return device ? RT_CU_INVALID_VALUE : 0;
}

static unsigned sim_context_release(int device)
{
    return device ? RT_CU_INVALID_VALUE : 0;
}

static unsigned sim_context_push(rt_context context)
{
    sim_context_depth += context == (rt_context)&sim_card;
    return context == (rt_context)&sim_card ? 0 : RT_CU_INVALID_CONTEXT;
}

static unsigned sim_context_pop(rt_context *context)
{
    SIM_ENTER();
    sim_context_depth--;
    return sim_context_retain(context, 0);
}

/* Modules. One is an array of its functions. */

static unsigned sim_module_load(rt_module *module, const void *image)
{
    SIM_ENTER();
    const rt_sim_symbol *symbols = image;
    size_t count = 0;
    while (symbols[count].name)
        count++;
    rt_function functions = calloc(count + 1, sizeof *functions);
    for (size_t i = 0; functions && i < count; i++)
        functions[i] = (struct CUfunc_st){&symbols[i], SIM_DEFAULT_SHARED};
    *module = (rt_module)functions;
    return functions ? 0 : RT_CU_OUT_OF_MEMORY;
}

static unsigned sim_module_unload(rt_module module)
{
    SIM_ENTER();
    free(module);
    return 0;
}

static unsigned sim_module_function(rt_function *function, rt_module module, const char *name)
{
    SIM_ENTER();
    for (*function = (rt_function)module; (*function)->symbol; ++*function)
        if (!strcmp((*function)->symbol->name, name))
            return 0;
    return RT_CU_NOT_FOUND;
}

static unsigned sim_function_set(rt_function function, unsigned which, int bytes)
{
    SIM_ENTER();
    SIM_REQUIRE(which == RT_CU_MAX_SHARED
                && bytes <= (RT_SIM_MAJOR == 9 ? RT_SIM_MAX_SHARED_BYTES : 99 * 1024));
    function->shared_bytes = bytes;
    return 0;
}

/* Memory. Freeing does not wait for streams, so work that still needs the memory fails. */

static unsigned sim_host_allocate(void **memory, size_t bytes, unsigned flags)
{
    SIM_ENTER();
    SIM_REQUIRE(bytes > 0 && flags == RT_CU_DEVICE_MAP);
    return (*memory = sim_allocate(bytes)) ? 0 : RT_CU_OUT_OF_MEMORY;
}

static unsigned sim_host_release(void *memory)
{
    SIM_ENTER();
    SIM_REQUIRE(sim_release(memory));
    return 0;
}

static unsigned sim_device_allocate(rt_address *address, size_t bytes)
{
    void *memory = NULL;
    unsigned result = sim_host_allocate(&memory, bytes, RT_CU_DEVICE_MAP);
    *address = (uintptr_t)memory;
    return result;
}

static unsigned sim_device_release(rt_address address)
{
    return sim_host_release(sim_pointer(address));
}

typedef struct {
    void *to;
    const void *from; /* null to fill with `word` */
    size_t bytes;
    bool is_to_card, is_from_card;
    unsigned word;
} sim_transfer;

static bool sim_run_transfer(const void *details)
{
    static const char weights[] = "trijet weights";
    const sim_transfer *t = details;
    rt_sim_allocation *to = sim_allocation_of(t->to, t->bytes);
    if ((t->is_to_card && !to) || (t->is_from_card && !sim_allocation_of(t->from, t->bytes)))
        return sim_fail("a copy leaves the card's memory");
    for (size_t at = 0; !t->from && at < t->bytes; at += sizeof t->word)
        memcpy((char *)t->to + at, &t->word, sizeof t->word);
    if (t->from)
        memmove(t->to, t->from, t->bytes);
    if (t->is_to_card && to->start == t->to && t->bytes >= sizeof weights)
        to->is_constant = !memcmp(t->to, weights, sizeof weights - 1);
    return true;
}

static unsigned sim_transfer_on(rt_stream stream, sim_transfer transfer)
{
    SIM_ENTER();
    SIM_REQUIRE(!sim_stream(stream)->capture
                || (transfer.is_to_card && (transfer.is_from_card || !transfer.from)));
    return sim_enqueue(stream, sim_run_transfer, &transfer, sizeof transfer);
}

static unsigned sim_upload(rt_address to, const void *from, size_t bytes, rt_stream stream)
{
    return sim_transfer_on(stream, (sim_transfer){sim_pointer(to), from, bytes, true, false, 0});
}

static unsigned sim_download(void *to, rt_address from, size_t bytes, rt_stream stream)
{
    return sim_transfer_on(stream, (sim_transfer){to, sim_pointer(from), bytes, false, true, 0});
}

static unsigned sim_copy(rt_address to, rt_address from, size_t bytes, rt_stream stream)
{
    return sim_transfer_on(
        stream, (sim_transfer){sim_pointer(to), sim_pointer(from), bytes, true, true, 0});
}

static unsigned sim_fill(rt_address to, unsigned word, size_t count, rt_stream stream)
{
    return to % sizeof word
               ? RT_CU_INVALID_VALUE
               : sim_transfer_on(stream, (sim_transfer){sim_pointer(to), NULL, count * sizeof word,
                                                        true, false, word});
}

/* Streams and events. */

static unsigned sim_stream_new(rt_stream *stream, unsigned flags)
{
    SIM_ENTER();
    SIM_REQUIRE(flags <= RT_CU_NON_BLOCKING);
    return (*stream = calloc(1, sizeof **stream)) ? 0 : RT_CU_OUT_OF_MEMORY;
}

static unsigned sim_stream_finish(rt_stream stream)
{
    SIM_ENTER();
    stream = sim_stream(stream);
    if (stream->capture)
        return RT_CU_NOT_WHILE_CAPTURING;
    return sim_finish(stream, stream->added) ? 0 : RT_CU_LAUNCH_FAILED;
}

static unsigned sim_stream_free(rt_stream stream)
{
    unsigned result = sim_stream_finish(stream);
    free(stream);
    return result;
}

static unsigned sim_event_new(rt_event *event, unsigned flags)
{
    SIM_ENTER();
    if (!(*event = calloc(1, sizeof **event)))
        return RT_CU_OUT_OF_MEMORY;
    (*event)->has_clock = !(flags & RT_CU_NO_TIMING);
    return 0;
}

/* Also for a copy of the event, as a wait holds it. */
static bool sim_reach(const void *event)
{
    const struct CUevent_st *e = event;
    return !e->stream || sim_finish(e->stream, e->position);
}

static unsigned sim_event_finish(rt_event event)
{
    SIM_ENTER();
    bool is_sound = sim_reach(event);
    event->stream = NULL;
    return is_sound ? 0 : RT_CU_LAUNCH_FAILED;
}

static unsigned sim_event_free(rt_event event)
{
    unsigned result = event->has_clock ? sim_event_finish(event) : 0;
    free(event);
    return result;
}

static bool sim_read_clock(const void *event)
{
    (*(const rt_event *)event)->seconds = sim_now();
    return true;
}

static unsigned sim_event_record(rt_event event, rt_stream stream)
{
    SIM_ENTER();
    SIM_REQUIRE(!sim_stream(stream)->capture);
    unsigned result =
        event->has_clock ? sim_enqueue(stream, sim_read_clock, &event, sizeof(rt_event)) : 0;
    event->stream = sim_stream(stream);
    event->position = event->stream->added;
    return result;
}

static unsigned sim_stream_await(rt_stream stream, rt_event event, unsigned flags)
{
    SIM_ENTER();
    SIM_REQUIRE(!flags && !sim_stream(stream)->capture);
    return sim_enqueue(stream, sim_reach, event, sizeof *event);
}

static unsigned sim_event_elapsed(float *milliseconds, rt_event start, rt_event end)
{
    SIM_ENTER();
    SIM_REQUIRE(start->seconds > 0 && end->seconds > 0);
    *milliseconds = (float)(1e3 * (end->seconds - start->seconds));
    return 0;
}

/* Graphs. */

static unsigned sim_is_capturing(rt_stream stream, unsigned *status)
{
    SIM_ENTER();
    *status = sim_stream(stream)->capture != NULL;
    return 0;
}

static unsigned sim_capture_mode(unsigned *mode)
{
    return *mode > RT_CU_CAPTURE_RELAXED ? RT_CU_INVALID_VALUE : 0;
}

static unsigned sim_capture_begin(rt_stream stream, unsigned mode)
{
    SIM_ENTER();
    SIM_REQUIRE(stream == sim_stream(stream) && !stream->capture && mode <= RT_CU_CAPTURE_RELAXED);
    return (stream->capture = calloc(1, sizeof *stream->capture)) ? 0 : RT_CU_OUT_OF_MEMORY;
}

static unsigned sim_capture_end(rt_stream stream, rt_graph *graph)
{
    SIM_ENTER();
    SIM_REQUIRE(stream->capture);
    *graph = stream->capture;
    stream->capture = NULL;
    return 0;
}

static unsigned sim_graph_free(rt_graph graph)
{
    sim_clear(&graph->work);
    free(graph);
    return 0;
}

static unsigned sim_exec_free(rt_graph_exec exec)
{
    sim_clear(&exec->work);
    free(exec);
    return 0;
}

static unsigned sim_copy_work(sim_queue *to, const sim_queue *from)
{
    sim_clear(to);
    for (const sim_work *work = from->first; work; work = work->next)
        if (!sim_append(to, work->run, work->details, work->size))
            return RT_CU_OUT_OF_MEMORY;
    return 0;
}

static unsigned sim_exec_new(rt_graph_exec *exec, rt_graph graph, unsigned long long flags)
{
    SIM_ENTER();
    SIM_REQUIRE(graph && !flags);
    return (*exec = calloc(1, sizeof **exec)) ? sim_copy_work(&(*exec)->work, &graph->work)
                                              : RT_CU_OUT_OF_MEMORY;
}

/* Only a graph of the same shape can take another's place. */
static unsigned sim_exec_update(rt_graph_exec exec, rt_graph graph,
                                struct CUgraphExecUpdateResultInfo_st *report)
{
    SIM_ENTER();
    SIM_REQUIRE(graph && report);
    const sim_work *old = exec->work.first, *new = graph->work.first;
    for (; old && new && old->run == new->run; new = new->next)
        old = old->next;
    return old || new ? RT_CU_UPDATE_FAILED : sim_copy_work(&exec->work, &graph->work);
}

static unsigned sim_exec_launch(rt_graph_exec exec, rt_stream stream)
{
    SIM_ENTER();
    SIM_REQUIRE(!sim_stream(stream)->capture);
    unsigned result = 0;
    for (const sim_work *work = exec->work.first; work && !result; work = work->next)
        result = sim_enqueue(stream, work->run, work->details, work->size);
    return result;
}

/* Kernels. */

typedef struct {
    rt_sim_launch launch;
    const char *name;
    uint64_t parameters[SIM_MOST_PARAMETERS / 8];
} sim_kernel_call;

static bool sim_run_kernel(const void *details)
{
    rt_sim_launch launch;
    const char *name;
    char reason[RT_SIM_MESSAGE_BYTES];
    memcpy(&launch, details, sizeof launch);
    memcpy(&name, (const char *)details + offsetof(sim_kernel_call, name), sizeof name);
    launch.parameters = (const char *)details + offsetof(sim_kernel_call, parameters);
    launch.allocations = sim_card.allocations;
    launch.allocation_count = sim_card.allocation_count;
    launch.workers = (int)sysconf(_SC_NPROCESSORS_ONLN);
    if (rt_sim_run(&launch, reason))
        return true;
    snprintf(sim_card.trouble, sizeof sim_card.trouble, "%.80s: %.170s", name, reason);
    return false;
}

static unsigned sim_launch(const struct CUlaunchConfig_st *given, rt_function function,
                           void **parameters, void **extra)
{
    SIM_ENTER();
    const rt_launch_config *c = (const void *)given;
    const sim_work *last = sim_queue_of(c->stream)->first ? sim_queue_of(c->stream)->last : NULL;
    SIM_REQUIRE(c->grid[0] > 0 && c->grid[0] <= INT32_MAX && c->grid[1] == 1 && c->grid[2] == 1);
    SIM_REQUIRE(c->block[0] > 0 && c->block[0] <= 1024 && c->block[1] == 1 && c->block[2] == 1);
    SIM_REQUIRE((int)c->shared_bytes <= function->shared_bytes);
    SIM_REQUIRE(parameters && !extra && function->symbol->parameter_bytes <= SIM_MOST_PARAMETERS);
    SIM_REQUIRE(!c->attribute_count
                || (RT_SIM_MAJOR >= 9 && c->attributes->id == RT_CU_DEPENDENT_LAUNCH));
    SIM_REQUIRE(!c->attribute_count || (last && last->run == sim_run_kernel));
    sim_kernel_call call = {{function->symbol->kernel, NULL, c->grid[0], (int)c->block[0],
                             (int)c->shared_bytes, NULL, 0, 0},
                            function->symbol->name,
                            {0}};
    memcpy(call.parameters, parameters[0], (size_t)function->symbol->parameter_bytes);
    return sim_enqueue(c->stream, sim_run_kernel, &call,
                       offsetof(sim_kernel_call, parameters)
                           + (size_t)function->symbol->parameter_bytes);
}

static unsigned sim_encode_map(struct CUtensorMap_st *map, unsigned type, uint32_t rank,
                               void *start, const uint64_t *sizes, const uint64_t *strides,
                               const uint32_t *box, const uint32_t *steps, unsigned interleave,
                               unsigned swizzle, unsigned promotion, unsigned fill)
{
    SIM_ENTER();
    SIM_REQUIRE((uintptr_t)map % 64 == 0 && type <= RT_CU_MAP_U64 && !interleave && !fill);
    SIM_REQUIRE(RT_SIM_MAJOR >= 9 && swizzle <= RT_CU_SWIZZLE_128 && promotion <= 3);
    static const int element_bytes[] = {1, 2, 4, 4, 8};
    const rt_sim_tensor tensor = {
        start, element_bytes[type], (int)rank, 16 << swizzle, sizes, strides, box, steps};
    const char *broken_rule = rt_sim_encode_map(map, &tensor);
    return !broken_rule || sim_fail(broken_rule) ? 0 : RT_CU_INVALID_VALUE;
}

static inline int rt_open_simulated_driver(rt_driver *table)
{
#define SIM_ENTRY(name, symbol, parameters) table->name = sim_##name;
    RT_DRIVER_FUNCTIONS(SIM_ENTRY)
    return RT_LIBRARY_READY;
}

#endif
