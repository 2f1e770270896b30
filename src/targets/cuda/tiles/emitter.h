/* What the files of the emitter share.
 *
 * A tile becomes an array of each thread's registers, indexed only in unrolled loops. The source is
 * both C and CUDA: all that differs between a GPU and the simulator is in the prelude. */
#ifndef TJ_TARGETS_CUDA_TILES_EMITTER_H
#define TJ_TARGETS_CUDA_TILES_EMITTER_H

#include "targets/cuda/tiles/layout.h"
#include "targets/cuda/tiles/operators.h"

/* The variables of generated code, as axes of expressions. Lower ones are positions from data. */
enum {
    TJ_AXIS_THREAD = 32,
    TJ_AXIS_WARPGROUP,
    TJ_AXIS_OUTER, /* i, of an unrolled loop */
    TJ_AXIS_INNER, /* j */
    TJ_AXIS_FIRST_COUNTER,
};

typedef struct {
    const char *name; /* of an array, or a literal */
    tj_elem elem;
    tj_layout layout;
    int count;
    /* Only 16-bit floats have three forms. Rounding is put off so that a store can do it alone. */
    enum { TJ_COMPUTED, TJ_UNROUNDED, TJ_STORED } form;
    bool is_literal;
    bool is_own;         /* no other value lives in the array, so a sole user may overwrite it */
    bool may_be_pending; /* a wgmma could still be writing it */
    tj_expr counter;     /* that a step number is */
} tj_registers;

typedef struct {
    const char *name; /* null in shared memory */
    int input;        /* of the program; -1 for a constant */
    tj_elem elem;
    tj_dims shape;
    int swizzle;
    int offset, bytes; /* in shared memory */
    int first, last;   /* the positions of the nodes between which it is in use */
    const tj_node *node;
    bool is_stored_to, is_multiplied, is_tensor_copied, is_async_copied;
} tj_memory;

/* An access that no barrier has ordered yet. */
typedef struct {
    const tj_memory *global;
    int start, end;
    bool writes, needs_fence;
} tj_hazard;
typedef TJ_VEC(tj_hazard) tj_hazards;

typedef struct {
    tj_expr symbol, counter; /* the counter is null for a number from data */
    const char *name;
} tj_binding;

typedef struct {
    tj_arena *arena;
    tj_exprs *exprs;
    tj_status status; /* the first failure */
    const char *name;
    tj_tile_kernel *kernel;
    const tj_node *grid, *node; /* the node is the one being written */
    int threads;                /* that compute */
    bool is_producer;

    tj_text code, preamble;
    int indent, names;
    int counters, loops; /* that are open; the block's number is a counter, and a while has none */
    tj_table registers, memories, products; /* by value, by value, and by name */
    TJ_VEC(tj_memory *) globals, shared;
    tj_hazards hazards;
    tj_table loop_hazards;
    TJ_VEC(tj_binding) bindings; /* in scope */
    bool *is_bound,
        *is_parameter; /* by symbol: anywhere in the program, and used but never bound */
    bool can_fault;
} tj_tile_emitter;

/* writer.c: lines, loops and integer expressions. */

void tj_refuse(tj_tile_emitter *e, const char *format, ...) TJ_PRINTF(2);
void tj_line(tj_tile_emitter *e, const char *format, ...) TJ_PRINTF(2);
void tj_open_block(tj_tile_emitter *e, const char *format, ...) TJ_PRINTF(2);
void tj_close_block(tj_tile_emitter *e);
/* Opens an unrolled loop over TJ_AXIS_OUTER or TJ_AXIS_INNER, and returns its variable. */
tj_expr tj_open_unrolled(tj_tile_emitter *e, int axis, int count);
/* A new loop counter below `steps`; the caller lowers e->counters again. */
tj_expr tj_new_counter(tj_tile_emitter *e, tj_expr steps);
tj_expr tj_open_counted(tj_tile_emitter *e, tj_expr steps);
void tj_close_counted(tj_tile_emitter *e);
tj_expr tj_thread(const tj_tile_emitter *e);
/* With counters in place of their symbols, so that their ranges take part in proofs. */
tj_expr tj_resolve(const tj_tile_emitter *e, tj_expr expr);
/* As code, which is 32 bits wide where that is sure to hold it. */
const char *tj_code(tj_tile_emitter *e, tj_expr expr);
/* The condition that an expression is not negative. */
const char *tj_sign_test(tj_tile_emitter *e, tj_expr expr);
/* Whether its symbols are all the model's, or among the first so many bindings. */
bool tj_is_known(const tj_tile_emitter *e, tj_expr expr, int bindings);
bool tj_is_multiple(tj_expr expr, int64_t of);

/* registers.c: tiles. */

tj_registers tj_declare(tj_tile_emitter *e, tj_elem elem, int size, tj_layout layout, int form);
void tj_define(tj_tile_emitter *e, const tj_value *value, tj_registers registers);
void tj_define_counter(tj_tile_emitter *e, const tj_value *step, tj_expr counter);
/* As defined; null for what this role does not compute, and for a constant that is no splat. */
const tj_registers *tj_lookup(tj_tile_emitter *e, const tj_value *value);
/* To be read now. It is a splat, or in this layout; a constant is loaded in it. */
tj_registers tj_operand_registers(tj_tile_emitter *e, const tj_value *value, tj_layout layout);
/* The operand's registers as those of a result that only renames it. */
tj_registers tj_renamed(tj_tile_emitter *e, const tj_value *value, tj_layout layout);
/* Computed registers in this layout, which the caller may overwrite. */
tj_registers tj_take(tj_tile_emitter *e, const tj_value *value, tj_layout layout);
void tj_assign(tj_tile_emitter *e, tj_registers to, tj_registers from);
/* An array in this layout, of the type in memory. */
tj_registers tj_as_stored(tj_tile_emitter *e, tj_registers from, int size, tj_layout layout);
const char *tj_element_of(tj_tile_emitter *e, tj_registers registers, tj_expr reg);
const char *tj_function_code(tj_tile_emitter *e, tj_fn fn, tj_elem from, tj_elem to,
                             const char *const *operands);
void tj_emit_map(tj_tile_emitter *e, const tj_node *node);
void tj_emit_index(tj_tile_emitter *e, const tj_node *node);

/* memory.c: where buffers lie, and the barriers between accesses. */

void tj_plan_tile_memory(tj_tile_emitter *e);
/* Of a buffer or a constant. */
tj_memory *tj_memory_of(tj_tile_emitter *e, const tj_value *value);
/* Shared memory for the node being written. */
tj_memory *tj_scratch(tj_tile_emitter *e, tj_elem elem, tj_dims shape);
/* In elements from the buffer's start, before the swizzle's exclusive or. */
tj_expr tj_offset_in(tj_exprs *pool, const tj_memory *memory, const tj_dims *index);
/* Writes a barrier if an access would conflict with an earlier one. */
void tj_order_access(tj_tile_emitter *e, const tj_memory *memory, bool writes);
void tj_record_access(tj_tile_emitter *e, const tj_memory *memory, bool writes, bool is_async);
void tj_emit_sync(tj_tile_emitter *e);
/* Writes a proxy fence if the tensor cores or the copy engine may next touch what threads did. */
void tj_emit_fence(tj_tile_emitter *e);
/* Returns whether any was new. */
bool tj_merge_hazards(tj_arena *arena, tj_hazards *into, const tj_hazards *from);

/* access.c: loads and stores. */

tj_registers tj_emit_load(tj_tile_emitter *e, const tj_memory *memory, const tj_dims *shape,
                          tj_layout layout, tj_place place);
void tj_emit_tile_store(tj_tile_emitter *e, const tj_memory *memory, const tj_dims *shape,
                        tj_layout layout, tj_place place, tj_registers tile);
/* Of a tile whose copies in threads that differ in these bits are not equal, so each stores one. */
void tj_emit_partial_store(tj_tile_emitter *e, const tj_memory *memory, const tj_dims *shape,
                           tj_place place, tj_registers tile, unsigned differing);
void tj_emit_async_copy(tj_tile_emitter *e, const tj_node *node);
/* The place of each element at its own index. */
tj_place tj_same_place(tj_exprs *pool, int rank);

/* exchange.c: what moves elements between threads. */

void tj_emit_reduce(tj_tile_emitter *e, const tj_node *node);
void tj_emit_read(tj_tile_emitter *e, const tj_node *node);
void tj_emit_relayout(tj_tile_emitter *e, const tj_node *node);
void tj_emit_last_block(tj_tile_emitter *e, const tj_node *node);

/* hopper.c */

void tj_emit_barrier_setup(tj_tile_emitter *e);
void tj_emit_barrier_arrive(tj_tile_emitter *e, const tj_node *node);
void tj_emit_barrier_wait(tj_tile_emitter *e, const tj_node *node);
void tj_emit_tensor_copy(tj_tile_emitter *e, const tj_node *node);
void tj_emit_wgmma(tj_tile_emitter *e, const tj_node *node);
void tj_emit_wgmma_wait(tj_tile_emitter *e, const tj_node *node);

/* nodes.c: control flow, and each role's part of a block. */

void tj_emit_block(tj_tile_emitter *e, bool as_producer);
/* Whether a node is, or holds, this operator. */
bool tj_holds(const tj_node *node, const tj_op *op);

#endif
