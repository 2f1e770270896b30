/* What a launch moves and computes, for the manifest. */
#ifndef TJ_CODEGEN_TRAFFIC_H
#define TJ_CODEGEN_TRAFFIC_H

#include <jansson.h>

#include "trijet/graph.h"

/* Adds "bytes", and where they apply "formulas" and "in_loop", to the entry of kernels that run as
 * one. They read `extra_bytes` beyond their operands. */
void tj_add_traffic(json_t *kernel, const tj_node *const *calls, int count, tj_expr flops,
                    int64_t extra_bytes);

#endif
