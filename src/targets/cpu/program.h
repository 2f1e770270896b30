/* A grouped graph as C: its kernels, and the steps that launch them. */
#ifndef TJ_TARGETS_CPU_PROGRAM_H
#define TJ_TARGETS_CPU_PROGRAM_H

#include "codegen/program.h"
#include "targets/cpu/kernel.h"

/* A kernel that has been written, or a chain of them. */
typedef struct tj_function {
    tj_kernel kernel;
    int number; /* equal kernels share one */
    const struct tj_function *parts;
    int part_count;
} tj_function;

typedef struct {
    tj_program program;
    TJ_VEC(tj_function) launches;
    tj_strings functions; /* their sources */
    tj_table numbers;     /* by source */
    tj_expr shared_work;  /* the cycles of the kernels that threads share */
} tj_cpu_program;

enum { TJ_CPU_FIRST_OWN_ERROR = 10 }; /* after those of rt-runtime.h */

/* What a program needs in its folder, besides what all have. */
typedef struct {
    bool has_whole_files; /* each of its functions is one */
    const char *declarations, *definitions;
    const char *const *headers; /* of the runtime, without "rt-", ending in null */
} tj_cpu_extras;

void tj_cpu_write_files(const tj_cpu_program *program, const tj_cpu_extras *extras,
                        tj_product_files *product);
tj_status tj_cpu_write_program(const tj_graph *graph, tj_cpu_program *program);

/* 1 if no kernel is shared. */
int tj_cpu_program_threads(const tj_cpu_program *program);
/* Of a workspace's own fields, on any machine. */
int64_t tj_cpu_head_bytes(const tj_cpu_program *program, int slot_count);
bool tj_cpu_has_weights_array(const tj_program *p);
/* For the header, and the source of that array. */
const char *tj_cpu_in_place_declarations(const tj_program *p, int64_t head_bytes, bool has_array);
const char *tj_cpu_weights_array(const tj_program *p);

const char *tj_function_prototype(const tj_program *program, int number);
json_t *tj_cpu_manifest(const tj_cpu_program *program);

/* For kernels that run one after another: whether each continues into the next, in bands. */
bool *tj_find_chains(tj_arena *arena, const tj_function *kernels, int count);
tj_function tj_chain_function(const tj_program *program, const tj_function *chain, int length);

#endif
