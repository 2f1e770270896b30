/* Running the written project itself, in place of the emulator. */
#include <string.h>

#include "driver/emulation.h"
#include "driver/error.h"
#include "driver/project.h"
#include "driver/samples.h"

typedef struct {
    trijet_model *model;
    const char *folder;
    const trijet_array *inputs, *outputs;
} request;

static tj_status as_doubles(tj_arena *arena, const trijet_array *arrays, int count,
                            tj_tensor *tensors, double **numbers)
{
    for (int i = 0; i < count; i++) {
        tj_tensor given = tj_view_of(arena, &arrays[i]);
        TJ_TRY(tj_tensor_convert(arena, &given, TJ_ELEM(TJ_F64), &tensors[i]));
        numbers[i] = tensors[i].blob->data;
    }
    return TJ_OK;
}

/* A project is built where it lies, so the model's own goes into a private folder. */
static tj_status find_project(tj_arena *scratch, const request *r)
{
    trijet_model *model = r->model;
    const char *folder = r->folder;
    if (model->simulated_folder)
        return TJ_OK;
    if (!folder) {
        TJ_TRY(tj_temporary_folder(&model->arena, NULL, &folder));
        TJ_TRY(tj_folder_save(scratch, &model->folder, folder, NULL));
    }
    model->simulated_folder = tj_format(&model->arena, "%s", folder);
    return TJ_OK;
}

static tj_status simulate(tj_arena *scratch, void *argument)
{
    const request *r = argument;
    trijet_model *model = r->model;
    const tj_target *target;
    const char *name = tj_json_text(model->folder.manifest, "target");
    TJ_TRY(tj_find_target(scratch, name ? name : "", &target));
    if (!target->hardware)
        return tj_fail(scratch, "a model for the target %s has nothing to simulate", name);
    /* The emulator checks the arrays, and refuses an input that its port cannot hold. */
    TJ_TRY(tj_status_of(scratch, trijet_run(model, r->inputs, r->outputs)));
    int inputs = model->signature.input_count, outputs = model->signature.output_count;
    tj_tensor *tensors = TJ_NEW(scratch, tj_tensor, inputs + outputs);
    double **numbers = TJ_NEW(scratch, double *, inputs + outputs);
    trijet_array *read;
    TJ_TRY(tj_emulator_inputs(scratch, model, r->inputs, &read));
    TJ_TRY(as_doubles(scratch, read, inputs, tensors, numbers));
    TJ_TRY(as_doubles(scratch, r->outputs, outputs, tensors + inputs, numbers + inputs));
    for (int i = inputs; i < inputs + outputs; i++)
        memset(numbers[i], 0, tensors[i].blob->size);
    TJ_TRY(find_project(scratch, r));
    TJ_TRY(target->hardware->simulate(&model->arena, &model->simulator, model->simulated_folder,
                                      r->outputs->dims[0], (const double *const *)numbers,
                                      numbers + inputs));
    for (int i = 0; i < outputs; i++) {
        tj_tensor result;
        TJ_TRY(tj_tensor_convert(scratch, &tensors[inputs + i], TJ_ELEM(r->outputs[i].dtype),
                                 &result));
        if (result.blob->size)
            memcpy(r->outputs[i].data, result.blob->data, result.blob->size);
    }
    return TJ_OK;
}

trijet_error *tj_simulate_in(trijet_model *model, const char *folder, const trijet_array *inputs,
                             const trijet_array *outputs)
{
    pthread_mutex_lock(&model->simulating);
    trijet_error *error =
        tj_enter(&model->arena, simulate, &(request){model, folder, inputs, outputs});
    pthread_mutex_unlock(&model->simulating);
    return error;
}

trijet_error *trijet_simulate(trijet_model *model, const trijet_array *inputs,
                              const trijet_array *outputs)
{
    return tj_simulate_in(model, NULL, inputs, outputs);
}
