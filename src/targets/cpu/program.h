/* A grouped graph as C: its kernels, and the steps that launch them. */
#ifndef TJ_TARGETS_CPU_PROGRAM_H
#define TJ_TARGETS_CPU_PROGRAM_H

#include "codegen/memory_plan.h"
#include "codegen/product.h"
#include "targets/cpu/kernel.h"

enum { TJ_WEIGHTS_HEADER = 64 };

typedef struct {
    tj_kernel kernel;
    int function; /* equal kernels share one */
} tj_launch;

typedef struct {
    const tj_graph *graph;
    tj_arena *arena;
    const char *name;
    TJ_VEC(tj_expr) symbols; /* in the order of `sizes` */
    TJ_VEC(tj_launch) launches;
    tj_strings functions; /* their sources */
    tj_strings messages;  /* of the model's own errors */
    tj_file weights;      /* its first piece is the header */
    int64_t weights_size;
    uint64_t weights_hash;
    tj_memory_plan memory;
    const char *checks, *steps;
    tj_strings shared_work; /* the cycles of each kernel that threads share, as C */
} tj_program;

tj_status tj_cpu_program(const tj_graph *graph, tj_program *program);
/* Declares each symbol's variable, from an array in the order of `sizes`. */
const char *tj_declare_sizes(const tj_program *program, const char *array);

json_t *tj_cpu_manifest(const tj_program *program);

#endif
