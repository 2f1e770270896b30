/* A grouped graph for the GPU: its kernels as CUDA, and the C statements that launch them. */
#ifndef TJ_TARGETS_CUDA_PROGRAM_H
#define TJ_TARGETS_CUDA_PROGRAM_H

#include "codegen/program.h"
#include "targets/cuda/launch.h"

typedef struct {
    const char *name;
    int number;
    const tj_graph *tiles;
    tj_tile_kernel code;
    int image;                    /* that it is built into */
    int registers, spilled_bytes; /* of a thread, once it is built for a card */
} tj_gpu_function;

typedef struct {
    tj_stretch stretch;
    const tj_gpu_function *function; /* null for cuBLASLt */
} tj_gpu_step;

typedef struct {
    tj_program program;
    TJ_VEC(tj_gpu_function *) functions; /* equal kernels share one */
    tj_table known;                      /* by the text of their tile programs */
    TJ_VEC(tj_gpu_step) launches;
    bool calls_blas, can_fault, has_counters, copies;
} tj_cuda_program;

tj_status tj_cuda_write_program(const tj_graph *graph, tj_cuda_program *program);

#endif
