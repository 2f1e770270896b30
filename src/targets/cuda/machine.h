/* The GPU that a module is compiled for, and the model of it that picks configs. Costs are in
 * cycles. Its figures come from data sheets, and none has been fitted to a measurement. */
#ifndef TJ_TARGETS_CUDA_MACHINE_H
#define TJ_TARGETS_CUDA_MACHINE_H

#include "trijet/graph.h"

enum {
    TJ_LAUNCH_CYCLES = 1500, /* from the end of a kernel to the start of the next */
    TJ_MEMORY_CYCLES = 600,  /* for a load that misses the first cache */
    TJ_SM_BYTES_PER_CYCLE = 44,
};

typedef struct {
    const char *name; /* "sm_90a" */
    int major, minor;
    bool is_hopper;
    int processors;
    int shared_bytes; /* that a block may have */
    double memory_bytes_per_cycle;
} tj_gpu;

tj_gpu tj_gpu_of(const tj_module *module);
bool tj_is_simulated(const tj_module *module);
/* f16 or bf16 if the user chose that precision; else f32. */
tj_elem tj_working_type(const tj_module *module);

/* What a config asks of the card. */
typedef struct {
    double blocks;
    double latency; /* of a block that has its processor to itself */
    double busy;    /* the part of that in which no other block could use the processor */
    double shared_bytes, registers; /* of a block */
    double bytes;                   /* that all blocks move to or from memory */
} tj_demand;

/* For a kernel of its own; or, with `samples` above 0, for a part of a kernel that has a block for
 * each sample, which does the work of `blocks` one after another. */
double tj_gpu_cycles(const tj_gpu *gpu, tj_demand demand, double samples);
/* How many such blocks the card holds at once. */
int64_t tj_resident_blocks(const tj_gpu *gpu, tj_demand demand);

#endif
