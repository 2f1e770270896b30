/* Lets callers link until the writer is there. */
#include "targets/fpga/hls/hls.h"

static tj_status unwritten(tj_arena *arena)
{
    return tj_fail(arena, "the HLS project is not written yet");
}

tj_status tj_hls_write(const tj_graph *graph, tj_product_files *files)
{
    (void)files;
    return unwritten(graph->module->arena);
}

tj_status tj_hls_load(tj_arena *arena, const char *folder, tj_hls_library *library)
{
    (void)folder, (void)library;
    return unwritten(arena);
}

void tj_hls_simulate(tj_arena *arena, const tj_hls_library *library, int64_t samples,
                     const double *const *inputs, double *const *outputs)
{
    (void)arena, (void)library, (void)samples, (void)inputs, (void)outputs;
}

tj_status tj_hls_build(tj_arena *arena, const char *folder, tj_hls_steps steps)
{
    (void)folder, (void)steps;
    return unwritten(arena);
}

tj_status tj_hls_report(tj_arena *arena, const char *folder, json_t **report)
{
    (void)folder, (void)report;
    return unwritten(arena);
}
