/* What only a model for a GPU does. */
#ifndef TJ_DRIVER_DEVICE_H
#define TJ_DRIVER_DEVICE_H

#include "driver/model.h"

/* As trijet_run_device, and then waits. */
trijet_error *tj_run_device_to_end(trijet_model *model, const trijet_array *inputs,
                                   const trijet_array *outputs, void *stream);
/* Runs on host arrays, and adds the card's seconds for each kernel and then for the whole. */
trijet_error *tj_time_on_device(trijet_model *model, const trijet_array *inputs,
                                const trijet_array *outputs, double *seconds);

#endif
