/* The interpreter: the meaning of a graph, from its atoms alone. */
#ifndef TJ_IR_INTERPRET_H
#define TJ_IR_INTERPRET_H

#include "trijet/builder.h"

/* Sees every value of the outermost graph. The tensor is borrowed. */
typedef struct {
    void (*see)(void *context, const tj_value *value, const tj_tensor *tensor);
    void *context;
} tj_observer;

/* Runs a sorted graph; symbols take their sizes from the inputs. The caller drops the outputs'
 * blobs. `observer` may be null. */
tj_status tj_interpret(const tj_graph *graph, const tj_tensor *inputs, tj_tensor *outputs,
                       const tj_observer *observer);
/* Runs one node whose operands are constants, or short chains of nodes that start at constants. */
tj_status tj_interpret_constants(const tj_node *node, tj_tensor *outputs);

/* Runs an atom of known sizes that has no region. The caller drops the result's blob. */
tj_status tj_interpret_atom(tj_arena *arena, const tj_node *atom, const tj_tensor *in,
                            tj_tensor *result);

#endif
