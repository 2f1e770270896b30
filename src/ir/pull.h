/* Values while the interpreter runs. Most are never stored: their elements are pulled a row at a
 * time through maps and reads, so a matrix product needs no M x N x K memory. */
#ifndef TJ_IR_PULL_H
#define TJ_IR_PULL_H

#include "trijet/builder.h"

typedef struct tj_item {
    int references;
    int depth;           /* of the unstored items beneath it */
    bool costly;         /* pulling it computes, and not only copies */
    tj_tensor tensor;    /* without a blob until stored */
    const tj_node *node; /* the atom that computes it */
    int input_count;
    struct tj_item *in[];
} tj_item;

typedef struct {
    tj_arena *arena;
    int64_t *symbols, ticks;
    tj_status status;
} tj_machine;

/* Items are counted by reference. Both return null, with the status set, if memory is short. */
tj_item *tj_item_stored(tj_machine *machine, const tj_tensor *tensor);
tj_item *tj_item_lazy(tj_machine *machine, const tj_node *atom, tj_item *const *in);
tj_item *tj_item_hold(tj_item *item);
void tj_item_drop(tj_item *item);
/* Computes and keeps all its elements. */
tj_status tj_item_store(tj_machine *machine, tj_item *item);
/* A tensor of the value's type at the current sizes, with no blob. */
tj_tensor tj_tensor_for(const tj_machine *machine, const tj_value *value);

#endif
