/* Making and editing graphs.
 *
 * The builder evaluates constant operands at once and remembers its first error. After an error
 * every call returns a harmless placeholder, so a chain of calls needs one check, at its end. */
#ifndef TRIJET_BUILDER_H
#define TRIJET_BUILDER_H

#include "trijet/graph.h"
#include "trijet/scalar.h"

struct tj_builder {
    tj_graph *graph;
    tj_arena *arena;
    tj_exprs *exprs;
    tj_node *before;     /* new nodes go before this one, else at the end */
    const char *layer;   /* given to new nodes */
    const tj_op *source; /* likewise */
    bool verbatim;       /* do not fold */
    tj_status status;
    tj_values also;
    /* If set, brings an operand from a region around this one into it. */
    tj_value *(*capture)(void *context, tj_value *outer);
    void *capture_context;
};

tj_builder tj_builder_for(tj_graph *graph);
/* New nodes go before this one, and come from its layer. */
tj_builder tj_builder_at(tj_node *node);
/* A builder for a new region; tj_end_region finishes it and hands any error to the outer one. */
tj_builder tj_begin_region(const tj_builder *outer);
tj_graph *tj_end_region(tj_builder *outer, tj_builder *region, tj_value *const *results, int count);

/* Records an error, unless there is one, and returns the placeholder. */
tj_value *tj_reject(tj_builder *b, const char *format, ...) TJ_PRINTF(2);
/* Conditions on sizes: an error if false, a run-time check if unknown. They return whether the
 * builder is still sound. */
bool tj_require(tj_builder *b, tj_expr nonnegative, const char *format, ...) TJ_PRINTF(3);
bool tj_require_equal(tj_builder *b, tj_expr x, tj_expr y, const char *what);

/* Making nodes. */

typedef struct {
    tj_value *const *in;
    int input_count;
    const tj_attr *attrs;
    int attr_count;
    tj_graph *const *regions; /* the node takes them over */
} tj_args;
#define TJ_IN(...)                          \
    .in = (tj_value *const[]){__VA_ARGS__}, \
    .input_count = sizeof((tj_value *const[]){__VA_ARGS__}) / sizeof(tj_value *)
#define TJ_WITH(...)                         \
    .attrs = (const tj_attr[]){__VA_ARGS__}, \
    .attr_count = sizeof((const tj_attr[]){__VA_ARGS__}) / sizeof(tj_attr)

/* A node, never folded; null after an error. */
tj_node *tj_make(tj_builder *b, const tj_op *op, tj_args args);
/* The first result: TJ_APPLY(b, &tj_op_softmax, TJ_IN(x), TJ_WITH(TJ_INT("axis", 1))). */
tj_value *tj_apply(tj_builder *b, const tj_op *op, tj_args args);
#define TJ_APPLY(b, op, ...) tj_apply(b, op, (tj_args){__VA_ARGS__})
/* The first `count` results. */
void tj_apply_all(tj_builder *b, const tj_op *op, tj_args args, tj_value **results, int count);
/* A node's own operands, attributes and regions. */
tj_args tj_args_of(const tj_node *node);

tj_value *tj_input(tj_builder *b, const char *name, tj_type type);
/* Ends a graph. `names` may be null. */
tj_status tj_output(tj_builder *b, tj_value *const *results, const char *const *names, int count);
/* In a body: a result after the first. */
void tj_also(tj_builder *b, tj_value *result);
/* In an atom's `infer`. */
void tj_add_result(tj_node *node, tj_type type);

/* Constants. */

tj_value *tj_constant(tj_builder *b, const tj_tensor *tensor); /* takes its own reference */
tj_value *tj_constant_from(tj_builder *b, tj_elem elem, tj_dims shape, const double *values);
tj_value *tj_scalar(tj_builder *b, tj_elem elem, double value);
/* A scalar of the same element type as `x`. */
tj_value *tj_like(tj_builder *b, const tj_value *x, double value);
/* Sizes as an i64 tensor of the given shape; passes compute with them at compile time. */
tj_value *tj_sizes(tj_builder *b, tj_dims shape, tj_dims values);
/* The contents of a small integer constant, or of sizes. */
bool tj_known_contents(const tj_value *value, tj_dims *contents);

/* Atoms. */

extern const tj_op tj_op_input, tj_op_output, tj_op_const, tj_op_index, tj_op_read, tj_op_concat,
    tj_op_write, tj_op_reduce, tj_op_call, tj_op_if, tj_op_scan, tj_op_while, tj_op_buffer,
    tj_op_load, tj_op_store, tj_op_bind, tj_op_tick;
extern const tj_op tj_op_map[TJ_FN_COUNT];

/* The function of a map, or the combiner of a reduce. */
tj_fn tj_fn_of(const tj_node *node);

/* Maps broadcast as NumPy does. */
tj_value *tj_map(tj_builder *b, tj_fn fn, tj_value *x);
tj_value *tj_map2(tj_builder *b, tj_fn fn, tj_value *x, tj_value *y);
tj_value *tj_select(tj_builder *b, tj_value *condition, tj_value *x, tj_value *y);
tj_value *tj_cast(tj_builder *b, tj_value *x, tj_elem to);
/* The same bits in another type of their size. */
tj_value *tj_bitcast(tj_builder *b, tj_value *x, tj_elem to);
#define tj_add(b, x, y) tj_map2(b, TJ_ADD, x, y)
#define tj_sub(b, x, y) tj_map2(b, TJ_SUB, x, y)
#define tj_mul(b, x, y) tj_map2(b, TJ_MUL, x, y)
#define tj_div(b, x, y) tj_map2(b, TJ_DIV, x, y)
/* 1 where a size is the wanted one and 0 where it is 1, which may be known only at run time. */
tj_expr tj_broadcast_stride(tj_builder *b, tj_expr size, tj_expr wanted);
/* The shape that two broadcast to. */
tj_dims tj_common_shape(tj_builder *b, const tj_dims *x, const tj_dims *y);
/* Leaves axes of size 1 alone, and stretches those whose size is known only at run time. */
tj_value *tj_align(tj_builder *b, tj_value *x, const tj_dims *shape);

/* Axis n of a result, for the index of a read or the value of tj_index. */
tj_expr tj_at(tj_builder *b, int axis);
/* An i64 tensor whose elements are an expression of their own index. */
tj_value *tj_index(tj_builder *b, tj_dims shape, tj_expr value);
/* result[i...] = x[index(i...)], which must be inside x; or else `fill` where it is outside. */
tj_value *tj_read(tj_builder *b, tj_value *x, tj_dims shape, tj_dims index);
tj_value *tj_read_padded(tj_builder *b, tj_value *x, tj_dims shape, tj_dims index, double fill);
tj_value *tj_concat(tj_builder *b, tj_value *const *parts, int count, int axis);
/* Combines by TJ_ADD, TJ_MUL, TJ_MIN or TJ_MAX over the axes whose bits are set. They stay, at
 * length 1, so the result broadcasts back. */
tj_value *tj_reduce(tj_builder *b, tj_fn fn, tj_value *x, unsigned axes);
/* Axis bits as a list, for an attribute. */
tj_dims tj_axes_list(tj_builder *b, unsigned axes);

/* The read that a node is or, like a transpose, amounts to; else null. Its operands correspond. */
const tj_node *tj_read_of(const tj_node *node);

/* Editing. Each edit removes the nodes that it leaves dead, and returns the builder's status. */

/* Moves every use of `old` to `with`, which has the same type. */
tj_status tj_replace_value(tj_builder *b, tj_value *old, tj_value *with);
tj_status tj_replace(tj_builder *b, tj_node *node, tj_value *with);
tj_status tj_replace_all(tj_builder *b, tj_node *node, tj_value *const *results);
tj_status tj_set_operand(tj_builder *b, tj_node *node, int operand, tj_value *value);
/* Puts `inserted`, computed from `value`, between it and its other users. */
tj_status tj_insert_after(tj_builder *b, tj_value *value, tj_value *inserted);
/* Removes a dead node, or one whose users can read its first operand in its place. */
tj_status tj_remove(tj_builder *b, tj_node *node);
/* Replaces a node by two in a row: `first` takes its operands, `second` the result of that. */
tj_status tj_split(tj_builder *b, tj_node *node, const tj_op *first, tj_args first_args,
                   const tj_op *second, tj_args second_args);
/* Copies a node, or a graph's nodes, onto other operands. */
void tj_clone(tj_builder *b, const tj_node *node, tj_value *const *in, tj_value **results);
void tj_inline(tj_builder *b, const tj_graph *graph, tj_value *const *in, tj_value **results);
tj_graph *tj_graph_copy(tj_builder *b, const tj_graph *graph);
/* Replaces an operator by its body, whose nodes get its notes, or a call by its region. */
tj_status tj_expand(tj_builder *b, tj_node *node);
/* Computes a node's results now, if its operands are known and the results are no larger. */
bool tj_can_fold(const tj_node *node);
bool tj_fold(tj_builder *b, const tj_node *node, tj_value **results);

#endif
