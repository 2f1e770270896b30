/* A loaded model. */
#ifndef TJ_DRIVER_MODEL_H
#define TJ_DRIVER_MODEL_H

#include <pthread.h>
#include <stdatomic.h>

#include "cpu/rt-entry.h"
#include "driver/folder.h"
#include "trijet/trijet.h"

/* An axis of an input. */
typedef struct {
    int input, axis;
} tj_input_axis;

/* A model's inputs and outputs, as its manifest gives them. */
typedef struct {
    int input_count, output_count, symbol_count;
    trijet_port *inputs, *outputs;
    int (*symbol_at)[TRIJET_MAX_RANK]; /* by input and axis, where its size is not fixed */
    tj_input_axis *first_uses;         /* by symbol; the input is -1 if none has it */
    bool *is_late;                     /* by output: a run finds one of its sizes */
    bool outputs_vary, has_late_outputs;
} tj_signature;

tj_status tj_signature_read(tj_arena *arena, const json_t *manifest, tj_signature *signature);
tj_status tj_read_ports(tj_arena *arena, const json_t *manifest, const char *key,
                        trijet_port **ports, int *count);
/* "float32[batch, 3]". */
const char *tj_port_text(tj_arena *arena, const trijet_port *port);
const char *tj_array_text(tj_arena *arena, const trijet_array *array);

/* What an emulator has besides. */
typedef struct {
    const rt_emulator *entry; /* null in any other model */
    trijet_watch *watches;
    trijet_port *traces;
    int watch_count, trace_count;
} tj_emulator;

struct trijet_model {
    tj_arena arena;
    tj_folder folder;
    tj_signature signature;
    const rt_entry *entry;
    tj_emulator emulator;
    const rt_device_entry *device; /* null unless it is for a GPU */
    rt_pool pool;
    rt_model *weights;
    _Atomic(struct tj_seat *) seats; /* one for each caller at a time; the list only grows */
    void (*warn)(void *context, const char *message);
    void *warn_context;
    pthread_mutex_t simulating; /* guards the arena too, once the model is loaded */
    const char *simulated_folder;
    void *simulator;
};

/* trijet_run, with an observer of each kernel's result, or null. */
trijet_error *tj_run_observed(trijet_model *model, const trijet_array *inputs,
                              const trijet_array *outputs, rt_observer observer, void *context);
/* Tells the model's listener, given a count for each watch. */
void tj_warn_of_overflows(const trijet_model *model, const int64_t *counts);
/* trijet_run, with another function in place of the library's. That returns its error code. */
typedef struct {
    rt_workspace *workspace;
    const int64_t *sizes;
    const void *const *inputs;
    void *const *outputs;
} tj_bound_call;
typedef int tj_launcher(const trijet_model *model, const tj_bound_call *call, void *context);
trijet_error *tj_run_by(trijet_model *model, const trijet_array *inputs,
                        const trijet_array *outputs, tj_launcher *launcher, void *context);
/* Whether the calling thread's runs leave the pool alone, as under another scheduler they must. */
void tj_run_alone(bool is_alone);
void tj_free_seats(trijet_model *model);

#endif
