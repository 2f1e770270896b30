/* Writing the C that computes an element of a value, or a vector of them.
 *
 * Indices are expressions over C variables. One variable may be the lane axis: it holds the first
 * of up to RT_LANES consecutive positions. What depends on it becomes a vector, or, if it has no
 * vector form, a loop over the lanes. Each statement goes in the outermost scope that knows its
 * index, so a row's mean is computed once per row, before the loop that uses it. */
#ifndef TJ_TARGETS_CPU_ELEMENT_H
#define TJ_TARGETS_CPU_ELEMENT_H

#include "targets/cpu/kernel.h"

typedef struct tj_scope {
    struct tj_scope *parent;
    const char *header; /* what comes before its brace */
    tj_text code;
    tj_table known;
    uint64_t axes;   /* declared here */
    bool is_guarded; /* what is inside may be invalid outside */
    int depth;
    tj_expr lane;
    const char *lanes;       /* how many are in use */
    const char *lane_number; /* in a loop over lanes */
} tj_scope;

typedef struct {
    tj_kernel *kernel;
    tj_arena *arena;
    tj_scope *scope;
    const char *names[TJ_MAX_AXES];
    uint64_t axes_in_use;
    int serial;
    bool has_result;       /* the anchor's elements are in the vector `result` */
    int lane_loops;        /* how many were needed */
    int shallowest_reduce; /* the depth of the outermost scope that holds one */
} tj_emitter;

typedef struct {
    const char *code;
    bool is_vector;
} tj_element;

tj_emitter *tj_emitter_new(tj_kernel *kernel);
/* A variable that the surrounding code declares; as the lane axis, with the count `lanes`. */
tj_expr tj_variable(tj_emitter *e, const char *name, tj_expr extent);
tj_expr tj_lane_variable(tj_emitter *e, const char *name, tj_expr extent);
const char *tj_code_for(const tj_emitter *e, tj_expr index);
void tj_statement(tj_emitter *e, const char *format, ...) TJ_PRINTF(2);

/* Opens a loop over [from, to), which lies within [0, extent); null bounds mean all of that. */
tj_expr tj_open_loop(tj_emitter *e, tj_expr extent, const char *from, const char *to,
                     bool by_lanes);
void tj_open_scope(tj_emitter *e, bool is_guarded);
void tj_close_scope(tj_emitter *e);

tj_element tj_emit_element(tj_emitter *e, const tj_value *value, const tj_dims *index);
/* Computes the kernel's result at an index and stores it. */
void tj_emit_store(tj_emitter *e, const tj_dims *index);
/* Where a read or a write goes, once its operands from `first` on are loaded and checked. */
tj_dims tj_emit_positions(tj_emitter *e, const tj_node *node, int first, const tj_dims *index);

/* The statements so far; the emitter starts afresh, with the same variables. */
const char *tj_take_code(tj_emitter *e);
/* Statements that end with `assignment` (such as "x =") of a vector of a value. */
const char *tj_vector_code(tj_emitter *e, const char *assignment, const tj_value *value,
                           tj_dims index);
/* Statements that take `result`, the anchor's elements at an index, through the epilogue. */
const char *tj_epilogue_code(tj_emitter *e, tj_dims index);

/* Whether a value that is no f32 and no mask has vectors: `vi` of integers, or `vf` of bf16. */
bool tj_has_narrow_lanes(const tj_kernel *kernel, const tj_value *value);

#endif
