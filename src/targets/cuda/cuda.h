/* The targets cuda and cuda-sim. They read the module's settings "gpu", "precision" and "name", and
 * cuda-sim has "simulated". docs/cuda.md describes them. */
#ifndef TJ_TARGETS_CUDA_CUDA_H
#define TJ_TARGETS_CUDA_CUDA_H

#include "codegen/product.h"
#include "trijet/flow.h"

/* Registers the flow "cuda:compile", and those that it requires. */
tj_status tj_cuda_register(tj_registry *registry);
/* Checks a choice of --gpu, and turns "native" into this machine's card, or sm_90a if it has none.
 */
tj_status tj_cuda_resolve(tj_arena *arena, const char *choice, const char **gpu);
/* Writes a graph that "cuda:compile" has been applied to, and builds its kernels. The manifest is
 * the cpu target's, with "gpu", "precision" and "device_entry" in place of "cpu" and "threads". */
tj_status tj_cuda_write(tj_graph *graph, tj_product_files *product);
/* Add the settings that follow from this machine. */
tj_status tj_cuda_settle(tj_arena *arena, tj_attrs *settings);
tj_status tj_cuda_settle_simulated(tj_arena *arena, tj_attrs *settings);
/* 1209 for NVRTC 12.9; 0 if there is none. */
int tj_nvrtc_release(tj_arena *arena);

#endif
