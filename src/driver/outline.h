/* What a manifest tells of a compilation itself: the model's layers, and the flows. */
#ifndef TJ_DRIVER_OUTLINE_H
#define TJ_DRIVER_OUTLINE_H

#include <jansson.h>

#include "trijet/flow.h"

/* Its "graph", from a graph that no pass has seen. The arena releases both. */
json_t *tj_outline_layers(const tj_graph *graph);
/* An object with its "flows" and "summaries". */
json_t *tj_outline_flows(const tj_module *module, const tj_registry *registry);

#endif
