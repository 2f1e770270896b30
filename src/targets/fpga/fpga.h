/* What the FPGA targets share. It reads the module's `samples` and these settings:
 *
 *   config      JSON text: an hls4ml configuration, with "HLSConfig" inside it
 *   tolerance   a float */
#ifndef TJ_TARGETS_FPGA_FPGA_H
#define TJ_TARGETS_FPGA_FPGA_H

#include <jansson.h>

#include "trijet/flow.h"

/* Registers the flows "fpga:layers", which brings an imported graph to the layers that a
 * configuration speaks of, and "fpga:fixed", which goes on to the graph of fixed_graph.h. */
tj_status tj_fpga_register(tj_registry *registry);

/* The setting "config", parsed; null if it is no JSON. The arena releases it. */
json_t *tj_config_document(const tj_module *module);
/* The setting, or its default. */
double tj_tolerance_of(const tj_module *module);

/* Both lists are in the order of the graph, and the arena releases them.
 *
 * Of an imported graph: {"name", "class", "types": {role: "auto" or a quantizer's type},
 * "attributes": {key: default}} for each layer, which is all that a configuration may set. */
tj_status tj_fpga_describe_layers(const tj_graph *graph, json_t **layers);
/* Of a fixed-point graph: {"name", "class", "index", "inputs": [layer names], "shape", "types":
 * {role: type}, "weights": {role: [shape]}, "reuse", "multipliers", "multiplier_cost"}, and "seen"
 * once it is surveyed. */
json_t *tj_fpga_explain(const tj_graph *graph);

/* Notes in a design each layer's range and overflows, and its error against the float layers that
 * it was made from, on some of the samples or on probes. It leaves a very large design alone. */
void tj_fpga_survey(const tj_graph *floats, tj_graph *design);
/* The ranges and overflows alone, on all of the module's samples. */
tj_status tj_fpga_survey_samples(tj_graph *design);

/* A type as hls4ml prints it: "fixed<16,6,TRN,WRAP,0>". */
const char *tj_fpga_type_text(tj_arena *arena, tj_elem type);

#endif
