/* The cuda target's own rewrites. */
#ifndef TJ_TARGETS_CUDA_PASSES_H
#define TJ_TARGETS_CUDA_PASSES_H

#include "targets/cuda/kernel.h"

/* Before grouping: products of one operand with several weights become one. */
extern const tj_pass tj_cuda_merge_products;
/* After it: neighbouring kernels that the chain generator can compute become one. */
extern const tj_pass tj_cuda_form_chains;
/* And then: what kernels hand each other is stored in the chosen precision. */
extern const tj_pass tj_cuda_narrow;
/* Last: kernels that must not approximate get the note "exact". */
extern const tj_pass tj_cuda_keep_exact;

/* cuBLASLt, and the fission around it, ending in null. */
extern const tj_generator *const tj_cuda_challengers[];
tj_status tj_cuda_register_splits(tj_registry *registry);

/* The cheapest config that a generator of tile programs has for a kernel. */
typedef struct {
    const tj_gpu_generator *generator; /* null if there is none */
    tj_config config;
} tj_gpu_choice;
tj_gpu_choice tj_cheapest_choice(const tj_gpu_kernel *kernel);

#endif
