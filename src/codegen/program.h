/* A grouped graph as C statements: where each value lies, and the steps that launch kernels, copy,
 * branch and loop. A target says how it launches, in a dialect. */
#ifndef TJ_CODEGEN_PROGRAM_H
#define TJ_CODEGEN_PROGRAM_H

#include "codegen/memory_plan.h"
#include "codegen/product.h"
#include "trijet/builder.h"

typedef struct tj_program tj_program;

typedef struct {
    const char *address; /* a C expression */
    int buffer;          /* in the memory plan, from 1; 0 if it lies elsewhere */
    int late;            /* among the late buffers, likewise */
    bool is_part;        /* of a buffer that has its room already */
} tj_location;

/* One graph while it is written. */
typedef struct {
    const tj_graph *graph;
    tj_location *places; /* by value */
    tj_text code;
} tj_frame;

typedef struct {
    const char *target;
    int first_own_error; /* after those of its runtime */
    int alignment;       /* that kernels need of a result, in bytes */
    /* Calls, up to their last arguments: to copy bytes, to read a bool, and to store a loop's
     * counter where kernels see it, which is null if they see the variable itself. */
    const char *copy, *test, *count;
    bool is_host; /* the steps can read and write values, and so bind sizes */
    /* Kernels with no control flow between them. It advances `step` before each launch. */
    tj_status (*write_calls)(tj_program *program, tj_frame *frame, const tj_nodes *calls);
} tj_dialect;

/* A target makes this the first member of its own program. */
struct tj_program {
    const tj_graph *graph;
    tj_arena *arena;
    const tj_dialect *dialect;
    const char *name;
    TJ_VEC(tj_expr) symbols; /* in the order of `sizes` */
    TJ_VEC(tj_expr) late_symbols;
    int *binders; /* by symbol: not 0 for the late ones */
    TJ_VEC(tj_buffer) late_buffers;
    tj_location *outputs;
    tj_strings messages; /* of the model's own errors */
    tj_file weights;     /* its first piece is the header */
    int64_t weights_size;
    uint64_t weights_hash;
    tj_table stored_weights;
    tj_memory_plan memory;
    const char *checks;
    tj_strings steps; /* statements, in stretches that each become a function */
    int step, loop_depth;
    tj_expr repeats; /* of the current statement, in loops */
};

tj_status tj_write_program(const tj_graph *graph, const tj_dialect *dialect, tj_program *p);

/* For `write_calls`. A value's location is new if nothing has asked for it before. */
tj_location tj_location_of(tj_program *p, tj_frame *f, const tj_value *value);
tj_location tj_weights_location(tj_program *p, const tj_blob *blob);
tj_location tj_new_buffer(tj_program *p, tj_expr bytes);
int tj_error_code(tj_program *p, const char *message);
int tj_index_fault_code(tj_program *p, const tj_node *call);
void tj_end_long_stretch(tj_program *p, tj_frame *f);

/* Declares each symbol's variable, from an array in the order of `sizes`. */
const char *tj_declare_sizes(const tj_program *program, const char *array);
tj_expr tj_value_bytes(const tj_value *value);
/* The value that holds the memory of one that only relabels it. */
const tj_value *tj_stored_base(const tj_value *value);
/* The operand that a call passes for an input of its region. */
const tj_value *tj_call_argument(const tj_node *call, const tj_value *input);

#endif
