/* From an imported graph to a design: the fixed-point graph that FPGA targets write.
 *
 * It takes two steps, so that a user's passes can work on layers of floats in between. Both apply
 * the flows of the configuration's back end, and those that HLSConfig adds. */
#ifndef TJ_DRIVER_DESIGN_H
#define TJ_DRIVER_DESIGN_H

#include "driver/compiler.h"

/* "vivado:init_layers", "vivado:optimize", "vivado:ip" and the like, which hls4ml's users extend
 * and require. */
tj_status tj_register_design_flows(tj_registry *registry);

tj_status tj_design_layers(const trijet_compiler *compiler, tj_graph *graph);
tj_status tj_design_types(const trijet_compiler *compiler, tj_graph *graph);
/* The second step replaces the floats, so whoever needs them later copies them first. */
tj_status tj_copy_layers(tj_graph *layers, tj_graph **copy);
/* Both, and a survey; or neither, for the text of a graph that is a design already. */
tj_status tj_design(const trijet_compiler *compiler, tj_graph *graph);

bool tj_is_design(const tj_graph *graph);

/* Whether a flow belongs to the second step. */
bool tj_flow_needs_types(const tj_registry *registry, const char *flow);

#endif
