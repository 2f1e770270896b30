/* Refusals for the parts of the hls target that are not there yet. */
#include "driver/emulation.h"
#include "targets/fpga/fpga.h"
#include "trijet/trijet.h"

__attribute__((weak)) tj_status tj_write_emulator(tj_graph *graph, tj_product_files *product)
{
    (void)product;
    return tj_fail(graph->module->arena, "the emulator is not available");
}

__attribute__((weak)) const trijet_watch *trijet_watches(const trijet_model *model, int *count)
{
    (void)model;
    *count = 0;
    return NULL;
}

__attribute__((weak)) const trijet_port *trijet_traces(const trijet_model *model, int *count)
{
    (void)model;
    *count = 0;
    return NULL;
}

__attribute__((weak)) trijet_error *trijet_emulate(trijet_model *model, const trijet_array *inputs,
                                                   const trijet_array *outputs, int64_t *overflows,
                                                   double *const *traces)
{
    (void)overflows, (void)traces;
    return trijet_run(model, inputs, outputs);
}
