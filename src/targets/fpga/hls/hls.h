/* The HLS project: writing it, simulating it with a C++ compiler, and driving the vendor's tool.
 * docs/hls.md describes it. A written folder describes itself, in project.tcl. */
#ifndef TJ_TARGETS_FPGA_HLS_HLS_H
#define TJ_TARGETS_FPGA_HLS_HLS_H

#include "targets/fpga/hardware.h"

extern const tj_hardware tj_hls_hardware;

/* Adds the project of a fixed-point graph to `files`, and leaves the graph as it was. Names are
 * relative paths, and those that end in ".sh" are to be executable. The module's setting "config"
 * gives the top-level keys. The test bench reads tb_data/tb_input_features.dat and
 * tb_data/tb_output_predictions.dat, one sample to a line, if someone else has written them. */
tj_status tj_hls_write(const tj_graph *graph, tj_product_files *files);

/* The written C++, built and loaded. It lasts as long as the arena that loaded it. */
typedef struct {
    int input_count, output_count;
    const int64_t *sizes; /* elements in one sample: of each input, then of each output */
    void (*run)(const double *const *inputs, double *const *outputs); /* one sample */
} tj_hls_library;

/* Runs the folder's build_lib.sh, which takes seconds. */
tj_status tj_hls_load(tj_arena *arena, const char *folder, tj_hls_library *library);
/* Each array holds one sample after another. Not for two threads at once. */
void tj_hls_simulate(tj_arena *arena, const tj_hls_library *library, int64_t samples,
                     const double *const *inputs, double *const *outputs);

/* Runs the vendor's tool, whose output goes to build.log in the folder. Fails, and names the tool,
 * if it is not on the PATH, unless a C++ compiler can do all the steps. */
tj_status tj_hls_build(tj_arena *arena, const char *folder, tj_build_steps steps);
/* An object with hls4ml's keys for each report that is there. The arena releases it. */
tj_status tj_hls_report(tj_arena *arena, const char *folder, json_t **report);

#endif
