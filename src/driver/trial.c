#include "driver/trial.h"

#include <stdlib.h>
#include <string.h>

#include "driver/error.h"
#include "driver/samples.h"

tj_trial tj_trial_new(tj_arena *arena, trijet_model *model)
{
    const tj_signature *s = &model->signature;
    return (tj_trial){.arena = arena,
                      .model = model,
                      .input_tensors = TJ_NEW(arena, tj_tensor, s->input_count),
                      .inputs = TJ_NEW(arena, trijet_array, s->input_count),
                      .outputs = TJ_NEW(arena, trijet_array, s->output_count)};
}

/* Gives an array memory, and returns it as a tensor too. */
static tj_status allocate(tj_arena *arena, trijet_array *array, tj_tensor *tensor)
{
    *tensor = (tj_tensor){.elem = TJ_ELEM(array->dtype), .rank = array->rank};
    memcpy(tensor->dims, array->dims, sizeof array->dims);
    TJ_TRY(tj_tensor_allocate(arena, tensor));
    tj_keep_blob(arena, tensor->blob);
    array->data = tensor->blob->data;
    return TJ_OK;
}

static tj_status place_input(tj_trial *t, const tj_named_tensor *given)
{
    const tj_signature *s = &t->model->signature;
    int i = 0;
    if (given->name)
        TJ_TRY(tj_status_of(t->arena, trijet_find_input(t->model, given->name, &i)));
    else if (s->input_count != 1)
        return tj_fail(t->arena, "it holds one array, and the model takes %d: use a .npz file",
                       s->input_count);
    if (t->inputs[i].data)
        return tj_fail(t->arena, "it holds two arrays named \"%s\"", s->inputs[i].name);
    const tj_tensor *tensor = &given->tensor;
    t->input_tensors[i] = *tensor;
    t->inputs[i] = (trijet_array){tensor->elem.kind, tensor->rank, .data = tensor->blob->data};
    memcpy(t->inputs[i].dims, tensor->dims, sizeof tensor->dims);
    return TJ_OK;
}

/* A table has no names or shapes, so it takes those of the inputs. */
static tj_status split_table(const tj_trial *t, tj_named_tensors *given)
{
    const tj_signature *s = &t->model->signature;
    tj_named_tensors ports = {0};
    tj_tensor *samples;
    for (const trijet_port *p = s->inputs; p < s->inputs + s->input_count; p++) {
        /* An emulator reads doubles, as its test bench does. */
        tj_elem elem = TJ_ELEM(t->model->emulator.entry ? TRIJET_F64 : p->dtype);
        tj_named_tensor port = {p->name, {elem, p->rank, {1}}};
        bool fits = p->rank > 0;
        for (int axis = 1; axis < p->rank; axis++)
            fits &= (port.tensor.dims[axis] = p->dims[axis]) > 0;
        if (!fits)
            return tj_fail(t->arena,
                           "input \"%s\" is %s, which a table cannot give: use a .npz file",
                           p->name, tj_port_text(t->arena, p));
        TJ_PUSH(t->arena, ports, port);
    }
    TJ_TRY(tj_samples_arrange(t->arena, given, &ports, &samples));
    for (int i = 0; i < ports.count; i++)
        ports.at[i].tensor = samples[i];
    *given = ports;
    return TJ_OK;
}

tj_status tj_trial_read(tj_trial *trial, const char *path)
{
    const tj_signature *s = &trial->model->signature;
    tj_named_tensors given;
    TJ_TRY(tj_samples_read(trial->arena, path, &given));
    TJ_TRY_IN(tj_is_table_file(path) ? split_table(trial, &given) : TJ_OK, "%s", path);
    for (int i = 0; i < given.count; i++)
        TJ_TRY_IN(place_input(trial, &given.at[i]), "%s", path);
    for (int i = 0; i < s->input_count; i++)
        if (!trial->inputs[i].data)
            return tj_fail(trial->arena, "%s: input \"%s\", %s, is missing", path,
                           s->inputs[i].name, tj_port_text(trial->arena, &s->inputs[i]));
    return TJ_OK;
}

static tj_status apply_shape(tj_trial *t, const tj_pinned_shape *shape, int64_t *sizes)
{
    const tj_signature *s = &t->model->signature;
    int i;
    TJ_TRY(tj_status_of(t->arena, trijet_find_input(t->model, shape->input, &i)));
    t->inputs[i].rank = shape->rank;
    memcpy(t->inputs[i].dims, shape->dims, sizeof shape->dims);
    for (int axis = 0; axis < shape->rank; axis++)
        if (s->inputs[i].dim_names[axis])
            sizes[s->symbol_at[i][axis]] = shape->dims[axis];
    return TJ_OK;
}

tj_status tj_trial_invent(tj_trial *trial, const tj_pinned_shape *shapes, int shape_count,
                          int64_t open_size)
{
    const tj_signature *s = &trial->model->signature;
    int64_t *sizes = TJ_NEW(trial->arena, int64_t, s->symbol_count);
    for (int i = 0; i < s->symbol_count; i++)
        sizes[i] = open_size;
    for (int i = 0; i < s->input_count; i++) {
        trial->inputs[i] = (trijet_array){s->inputs[i].dtype, s->inputs[i].rank};
        memcpy(trial->inputs[i].dims, s->inputs[i].dims, sizeof s->inputs[i].dims);
    }
    for (int i = 0; i < shape_count; i++)
        TJ_TRY(apply_shape(trial, &shapes[i], sizes));
    for (int i = 0; i < s->input_count; i++) {
        trijet_array *array = &trial->inputs[i];
        for (int axis = 0; axis < array->rank; axis++)
            if (array->dims[axis] < 0)
                array->dims[axis] = sizes[s->symbol_at[i][axis]];
        TJ_TRY_IN(allocate(trial->arena, array, &trial->input_tensors[i]), "input \"%s\"",
                  s->inputs[i].name);
        tj_fill_randomly(&trial->input_tensors[i], (uint64_t)i);
    }
    return TJ_OK;
}

tj_status tj_trial_run(tj_trial *trial)
{
    tj_arena *arena = trial->arena;
    const tj_signature *s = &trial->model->signature;
    TJ_TRY(tj_status_of(arena, trijet_run_allocating(trial->model, trial->inputs, trial->outputs)));
    for (int i = 0; i < s->output_count; i++)
        tj_defer(arena, free, trial->outputs[i].data);
    for (int i = 0; i < s->output_count; i++) {
        tj_named_tensor output = {s->outputs[i].name};
        const void *result = trial->outputs[i].data;
        TJ_TRY_IN(allocate(arena, &trial->outputs[i], &output.tensor), "output \"%s\"",
                  output.name);
        memcpy(trial->outputs[i].data, result, output.tensor.blob->size);
        TJ_PUSH(arena, trial->output_tensors, output);
    }
    return TJ_OK;
}
