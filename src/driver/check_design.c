/* Comparing an emulator with its design in the interpreter, and with the model in floats. */
#include <math.h>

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
                           tj_tensor **outputs)
{
    tj_tensor *inputs = TJ_NEW(t->arena, tj_tensor, graph->inputs.count);
    *outputs = TJ_NEW(t->arena, tj_tensor, graph->output->input_count);
    for (int i = 0; i < graph->inputs.count; i++)
        TJ_TRY(one_sample(t->arena, &t->input_tensors[i], sample, graph->inputs.at[i], &inputs[i]));
    TJ_TRY_IN(tj_interpret(graph, inputs, *outputs, NULL), "the interpreter");
    for (int i = 0; i < graph->output->input_count; i++)
        tj_keep_blob(t->arena, (*outputs)[i].blob);
    return TJ_OK;
}

typedef struct {
    double low, high, error;
} extent;

tj_status tj_trial_check_design(const tj_trial *trial, const tj_graph *floats,
                                const tj_graph *design, tj_design_verdict *verdict)
{
    tj_arena *arena = trial->arena;
    int count = trial->output_tensors.count;
    extent *extents = TJ_NEW(arena, extent, count);
    *verdict = (tj_design_verdict){tj_min(trial->outputs->dims[0], MOST_SAMPLES),
                                   TJ_NEW(arena, int64_t, count), TJ_NEW(arena, double, count)};
    for (int i = 0; i < count; i++)
        extents[i] = (extent){INFINITY, -INFINITY};
    for (int64_t sample = 0; sample < verdict->samples; sample++) {
        tj_tensor *exact = NULL, *wanted = NULL;
        TJ_TRY(interpret(trial, design, sample, &exact));
        TJ_TRY(interpret(trial, floats, sample, &wanted));
        for (int i = 0; i < count; i++) {
            for (int64_t at = 0, size = tj_tensor_count(&exact[i]); at < size; at++) {
                double got = tj_tensor_at(&trial->output_tensors.at[i].tensor, sample * size + at);
                double real = tj_tensor_at(&wanted[i], at);
                extent *e = &extents[i];
                verdict->unequal[i] += got != tj_tensor_at(&exact[i], at);
                *e = (extent){fmin(e->low, real), fmax(e->high, real),
                              fmax(e->error, fabs(got - real))};
                verdict->distances[i] = e->error > 0 ? e->error / (e->high - e->low) : 0;
            }
        }
    }
    return TJ_OK;
}
