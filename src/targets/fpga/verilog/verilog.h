/* The Verilog project: writing it, simulating it with Verilator, and synthesizing it.
 * docs/verilog.md describes it. A written folder describes itself, in manifest.json. */
#ifndef TJ_TARGETS_FPGA_VERILOG_VERILOG_H
#define TJ_TARGETS_FPGA_VERILOG_VERILOG_H

#include "targets/fpga/hardware.h"

extern const tj_hardware tj_verilog_hardware;

/* Quickly refuses bad options, and a graph that is too large. */
tj_status tj_verilog_check(const tj_graph *graph);
/* Adds the project of a fixed-point graph, and its part of the manifest. It reads the module's
 * settings "name" and "config". */
tj_status tj_verilog_write(const tj_graph *graph, tj_product_files *files);
/* Each array holds one sample after another. `*kept` starts null, and then holds the compiled test
 * bench, which lasts as long as the arena. */
tj_status tj_verilog_simulate(tj_arena *arena, void **kept, const char *folder, int64_t samples,
                              const double *const *inputs, double *const *outputs);
/* Synthesizes with the part's own tool, or else with Yosys. Any step that simulates runs the test
 * bench. */
tj_status tj_verilog_build(tj_arena *arena, const char *folder, tj_build_steps steps);
/* The estimates, and Yosys's counts if it has run. The arena releases them. */
tj_status tj_verilog_report(tj_arena *arena, const char *folder, json_t **report);

#endif
