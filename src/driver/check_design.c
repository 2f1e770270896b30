/* Comparing an emulator with its design in the interpreter, and with the model in floats. */
#include <math.h>
#include <string.h>

#include "driver/emulation.h"
#include "driver/error.h"
#include "driver/samples.h"
#include "driver/trial.h"
#include "ir/interpret.h"

enum { MOST_SAMPLES = 256 };

static tj_status one_sample(tj_arena *arena, const tj_tensor *batch, int64_t sample,
                            const tj_value *input, tj_tensor *tensor)
{
    size_t size = batch->blob->size / (size_t)batch->dims[0];
    tj_blob blob = {1, size, (char *)batch->blob->data + (size_t)sample * size};
    tj_tensor part = {batch->elem, tj_rank(input), .blob = &blob};
    for (int axis = 0; axis < part.rank; axis++)
        part.dims[axis] = tj_is_number(tj_dim(input, axis)) ? tj_dim(input, axis)->number : 1;
    if (tj_tensor_count(&part) * batch->dims[0] != tj_tensor_count(batch))
        return tj_fail(arena, "the model's input is not one sample: pin its sizes with --shape");
    return tj_tensor_convert(arena, &part, input->type.elem, tensor);
}

static tj_status interpret(const tj_trial *t, const tj_graph *graph, int64_t sample,
                           const tj_observer *observer, tj_tensor **outputs)
{
    tj_tensor *inputs = TJ_NEW(t->arena, tj_tensor, graph->inputs.count);
    *outputs = TJ_NEW(t->arena, tj_tensor, graph->output->input_count);
    for (int i = 0; i < graph->inputs.count; i++)
        TJ_TRY(one_sample(t->arena, &t->input_tensors[i], sample, graph->inputs.at[i], &inputs[i]));
    TJ_TRY_IN(tj_interpret(graph, inputs, *outputs, observer), "the interpreter");
    for (int i = 0; i < graph->output->input_count; i++)
        tj_keep_blob(t->arena, (*outputs)[i].blob);
    return TJ_OK;
}

typedef struct {
    double low, high, error;
} extent;

static void take_in(extent *e, double got, double real)
{
    *e = (extent){fmin(e->low, real), fmax(e->high, real), fmax(e->error, fabs(got - real))};
}

static double distance_of(extent e)
{
    return e.error > 0 ? e.error / (e.high - e.low) : 0;
}

static int64_t samples_compared(const tj_trial *trial)
{
    return tj_min(trial->outputs->dims[0], MOST_SAMPLES);
}

tj_status tj_trial_take_own_types(tj_trial *trial)
{
    TJ_TRY(tj_emulator_inputs(trial->arena, trial->model, trial->inputs, &trial->inputs));
    for (int i = 0; i < trial->model->signature.input_count; i++) {
        tj_tensor given = tj_view_of(trial->arena, &trial->inputs[i]);
        trial->inputs[i].dtype = trial->model->signature.inputs[i].dtype;
        TJ_TRY(tj_tensor_convert(trial->arena, &given, TJ_ELEM(trial->inputs[i].dtype),
                                 &trial->input_tensors[i]));
        trial->inputs[i].data = trial->input_tensors[i].blob->data;
    }
    return tj_status_of(trial->arena,
                        trijet_emulate(trial->model, trial->inputs, trial->outputs, NULL, NULL));
}

tj_status tj_trial_check_design(const tj_trial *trial, const tj_graph *floats,
                                const tj_graph *design, tj_design_verdict *verdict)
{
    tj_arena *arena = trial->arena;
    int count = trial->output_tensors.count;
    extent *extents = TJ_NEW(arena, extent, count);
    *verdict = (tj_design_verdict){samples_compared(trial), TJ_NEW(arena, int64_t, count),
                                   TJ_NEW(arena, double, count)};
    for (int i = 0; i < count; i++)
        extents[i] = (extent){INFINITY, -INFINITY};
    for (int64_t sample = 0; sample < verdict->samples; sample++) {
        tj_tensor *exact = NULL, *wanted = NULL;
        TJ_TRY(interpret(trial, design, sample, NULL, &exact));
        TJ_TRY(interpret(trial, floats, sample, NULL, &wanted));
        for (int i = 0; i < count; i++) {
            for (int64_t at = 0, size = tj_tensor_count(&exact[i]); at < size; at++) {
                double got = tj_tensor_at(&trial->output_tensors.at[i].tensor, sample * size + at);
                verdict->unequal[i] += got != tj_tensor_at(&exact[i], at);
                take_in(&extents[i], got, tj_tensor_at(&wanted[i], at));
                verdict->distances[i] = distance_of(extents[i]);
            }
        }
    }
    return TJ_OK;
}

/* The first layer whose trace is not the design's result. */

typedef struct {
    double **traces; /* of the samples that are compared, in the order of the design's values */
    int64_t sample;
    int next, first_unequal;
} tracing;

static void compare_trace(void *context, const tj_value *value, const tj_tensor *tensor)
{
    tracing *t = context;
    if (!tj_note(value->node, "trace"))
        return;
    int number = t->next++;
    for (int64_t at = 0, size = tj_tensor_count(tensor); at < size && number < t->first_unequal;
         at++)
        if (t->traces[number][t->sample * size + at] != tj_tensor_at(tensor, at))
            t->first_unequal = number;
}

tj_status tj_trial_find_unequal_layer(const tj_trial *trial, const tj_graph *design,
                                      const char **layer)
{
    tj_arena *arena = trial->arena;
    const tj_signature *s = &trial->model->signature;
    const tj_emulator *emulator = &trial->model->emulator;
    int64_t samples = samples_compared(trial);
    trijet_array *inputs = tj_copy(arena, trial->inputs, (size_t)s->input_count * sizeof *inputs);
    trijet_array *outputs =
        tj_copy(arena, trial->outputs, (size_t)s->output_count * sizeof *outputs);
    for (int i = 0; i < s->input_count + s->output_count; i++)
        (i < s->input_count ? &inputs[i] : &outputs[i - s->input_count])->dims[0] = samples;
    tracing t = {TJ_NEW(arena, double *, emulator->trace_count),
                 .first_unequal = emulator->trace_count};
    for (int i = 0; i < emulator->trace_count; i++) {
        int64_t count = samples;
        for (int axis = 1; axis < emulator->traces[i].rank; axis++)
            count *= emulator->traces[i].dims[axis];
        t.traces[i] = TJ_NEW(arena, double, count);
    }
    TJ_TRY(tj_status_of(arena, trijet_emulate(trial->model, inputs, outputs, NULL, t.traces)));
    for (; t.sample < samples; t.sample++, t.next = 0)
        TJ_TRY(interpret(trial, design, t.sample, &(tj_observer){compare_trace, &t},
                         &(tj_tensor *){0}));
    *layer =
        t.first_unequal < emulator->trace_count ? emulator->traces[t.first_unequal].name : NULL;
    return TJ_OK;
}

/* The first layer that is far from its floats. */

typedef struct {
    const char *name;
    tj_tensor results[2]; /* the last that it made: in the design, and in floats */
    extent extent;
} layer_record;

typedef struct {
    tj_arena *arena;
    tj_table by_name;
    TJ_VEC(layer_record *) layers;
    int side;
} layer_records;

static void record_result(void *context, const tj_value *value, const tj_tensor *tensor)
{
    layer_records *r = context;
    const char *name = value->node->op == &tj_op_input ? value->origin.tensor : value->node->layer;
    if (!name || value->blob || !value->use_count)
        return;
    layer_record **slot = (layer_record **)tj_table_slot(r->arena, &r->by_name, name, strlen(name));
    if (!*slot) {
        *slot = tj_copy(r->arena, &(layer_record){name, .extent = {INFINITY, -INFINITY}},
                        sizeof **slot);
        TJ_PUSH(r->arena, r->layers, *slot);
    }
    tj_tensor *kept = &(*slot)->results[r->side];
    tj_blob_drop(kept->blob);
    *kept = *tensor;
    tj_blob_hold(kept->blob);
}

static void drop_results(void *records)
{
    const layer_records *r = records;
    for (int i = 0; i < 2 * r->layers.count; i++)
        tj_blob_drop(r->layers.at[i / 2]->results[i % 2].blob);
}

tj_status tj_trial_find_distant_layer(const tj_trial *trial, const tj_graph *layers,
                                      const tj_graph *design, const char **layer, double *distance)
{
    layer_records *r = tj_copy(trial->arena, &(layer_records){trial->arena}, sizeof *r);
    tj_defer(trial->arena, drop_results, r);
    for (int64_t sample = 0; sample < samples_compared(trial); sample++) {
        for (r->side = 0; r->side < 2; r->side++)
            TJ_TRY(interpret(trial, r->side ? layers : design, sample,
                             &(tj_observer){record_result, r}, &(tj_tensor *){0}));
        for (int i = 0; i < r->layers.count; i++) {
            const tj_tensor *got = r->layers.at[i]->results, *real = got + 1;
            bool are_alike =
                got->blob && real->blob && tj_tensor_count(got) == tj_tensor_count(real);
            for (int64_t at = 0, count = are_alike ? tj_tensor_count(got) : 0; at < count; at++)
                take_in(&r->layers.at[i]->extent, tj_tensor_at(got, at), tj_tensor_at(real, at));
        }
    }
    *layer = NULL;
    for (int i = 0; i < r->layers.count && !*layer; i++)
        if (distance_of(r->layers.at[i]->extent) > *distance) {
            *layer = r->layers.at[i]->name;
            *distance = distance_of(r->layers.at[i]->extent);
        }
    return TJ_OK;
}
