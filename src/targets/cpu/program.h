/* A grouped graph as C: its kernels, and the steps that launch them. */
#ifndef TJ_TARGETS_CPU_PROGRAM_H
#define TJ_TARGETS_CPU_PROGRAM_H

#include "codegen/memory_plan.h"
#include "codegen/product.h"
#include "targets/cpu/kernel.h"

enum { TJ_WEIGHTS_HEADER = 64 };

/* A kernel that has been written, or a chain of them. */
typedef struct tj_function {
    tj_kernel kernel;
    int number; /* equal kernels share one */
    const struct tj_function *parts;
    int part_count;
} tj_function;

typedef struct {
    const tj_graph *graph;
    tj_arena *arena;
    const char *name;
    TJ_VEC(tj_expr) symbols; /* in the order of `sizes` */
    TJ_VEC(tj_function) launches;
    tj_strings functions; /* their sources */
    tj_strings messages;  /* of the model's own errors */
    tj_file weights;      /* its first piece is the header */
    int64_t weights_size;
    uint64_t weights_hash;
    tj_memory_plan memory;
    const char *checks;
    tj_strings steps;    /* statements, in stretches that each become a function */
    tj_expr shared_work; /* the cycles of the kernels that threads share */
} tj_program;

tj_status tj_cpu_program(const tj_graph *graph, tj_program *program);
/* Declares each symbol's variable, from an array in the order of `sizes`. */
const char *tj_declare_sizes(const tj_program *program, const char *array);

const char *tj_function_prototype(const tj_program *program, int number);
/* The operand that a call passes for an input of its region. */
const tj_value *tj_call_argument(const tj_node *call, const tj_value *input);
json_t *tj_cpu_manifest(const tj_program *program);

/* For kernels that run one after another: whether each continues into the next, in bands. */
bool *tj_find_chains(tj_arena *arena, const tj_function *kernels, int count);
tj_function tj_chain_function(const tj_program *program, const tj_function *chain, int length);

#endif
