/* Running and timing a model on a GPU's own memory. */
#include "driver/device.h"

#include "driver/error.h"

int trijet_device(const trijet_model *model)
{
    return model->device ? model->device->device(model->weights) : -1;
}

static int launch_on(const trijet_model *model, const tj_bound_call *call, void *stream)
{
    int code =
        model->device->run(call->workspace, call->sizes, call->inputs, call->outputs, stream);
    return code ? code : model->device->check(call->workspace);
}

trijet_error *trijet_run_device(trijet_model *model, const trijet_array *inputs,
                                const trijet_array *outputs, void *stream)
{
    return model->device ? tj_run_by(model, inputs, outputs, launch_on, stream)
                         : tj_error("the model was not compiled for a GPU");
}

static int launch_and_wait(const trijet_model *model, const tj_bound_call *call, void *stream)
{
    int code = launch_on(model, call, stream);
    return code ? code : model->device->wait(call->workspace);
}

trijet_error *tj_run_device_to_end(trijet_model *model, const trijet_array *inputs,
                                   const trijet_array *outputs, void *stream)
{
    return tj_run_by(model, inputs, outputs, launch_and_wait, stream);
}

static int launch_timed(const trijet_model *model, const tj_bound_call *call, void *seconds)
{
    return model->device->time(call->workspace, call->sizes, call->inputs, call->outputs, seconds);
}

trijet_error *tj_time_on_device(trijet_model *model, const trijet_array *inputs,
                                const trijet_array *outputs, double *seconds)
{
    return tj_run_by(model, inputs, outputs, launch_timed, seconds);
}
