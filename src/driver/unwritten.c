/* Refusals for the parts of the hls target that are not there yet. */
#include "driver/emulation.h"
#include "targets/fpga/fpga.h"

__attribute__((weak)) tj_status tj_write_emulator(tj_graph *graph, tj_product_files *product)
{
    (void)product;
    return tj_fail(graph->module->arena, "the emulator is not available");
}

__attribute__((weak)) tj_status tj_fpga_describe_layers(const tj_graph *graph, json_t **layers)
{
    (void)layers;
    return tj_fail(graph->module->arena, "layers cannot be described");
}

__attribute__((weak)) json_t *tj_fpga_explain(const tj_graph *graph)
{
    (void)graph;
    return NULL;
}
