/* The cpu target. It reads the module's settings "cpu", "threads" and "name". */
#ifndef TJ_TARGETS_CPU_CPU_H
#define TJ_TARGETS_CPU_CPU_H

#include "codegen/lane_program.h"
#include "codegen/product.h"
#include "trijet/flow.h"

/* Registers the flow "cpu:compile", and those that it requires. */
tj_status tj_cpu_register(tj_registry *registry);
/* Checks a choice of --cpu, and turns "native" into the best set that this machine has. */
tj_status tj_cpu_resolve(tj_arena *arena, const char *choice, const char **instruction_set);
/* Writes a graph that "cpu:compile" has been applied to. The manifest gets "library", "weights",
 * "entry" (the name of the rt_entry), "cpu", "threads", "symbols", "inputs", "outputs", "kernels"
 * and "memory"; docs/formats.md describes them. */
tj_status tj_cpu_write(tj_graph *graph, tj_product_files *product);
/* The same for an emulator, whose inputs and outputs are those of `ports`. Their one symbol is the
 * number of samples. */
tj_status tj_cpu_write_emulator(const tj_graph *ports, const tj_lane_program *lanes,
                                tj_product_files *product);
/* Gives {"peaks": FLOP/s by the type of the factors, "bandwidths": [{"bytes", "rate"}]}: for bytes
 * in the cores' own caches, and then, if it is larger, for the `footprint`. The arena releases it.
 */
tj_status tj_cpu_measure_roofline(tj_arena *arena, const char *cpu, int threads, double footprint,
                                  json_t **roofline);

#endif
