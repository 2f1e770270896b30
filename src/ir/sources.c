/* The atom itself is run, on tensors whose elements name their own operand and position. */
#include "ir/sources.h"

#include <stdlib.h>

enum { POSITION_BITS = 37, OPERAND_BITS = 24 };
/* No fill turns into an odd number this large. */
static const int64_t MARK = INT64_C(1) << 62 | 1;

int tj_moved_operand_count(const tj_node *atom)
{
    return atom->op == &tj_op_concat ? atom->input_count : atom->op == &tj_op_write ? 2 : 1;
}

/* Names that are `kept` serve any tensor that is no larger. */
static tj_item *named_elements(tj_machine *m, tj_tensor tensor, int64_t operand, tj_blob **kept)
{
    int64_t count = tj_tensor_count(&tensor);
    tensor.elem = TJ_ELEM(TJ_I64);
    tensor.blob = kept ? *kept : NULL;
    if (tensor.blob && tensor.blob->size >= (size_t)count * sizeof(int64_t))
        return tj_item_stored(m, &tensor);
    if ((m->status = tj_tensor_allocate(m->arena, &tensor)))
        return NULL;
    for (int64_t i = 0; i < count; i++)
        ((int64_t *)tensor.blob->data)[i] = MARK | (operand << POSITION_BITS | i) << 1;
    tj_item *item = tj_item_stored(m, &tensor);
    if (kept)
        tj_keep_blob(m->arena, *kept = tensor.blob);
    else
        tj_blob_drop(tensor.blob);
    return item;
}

tj_status tj_find_sources(tj_machine *m, const tj_node *atom, const tj_tensor *in,
                          tj_blob **scratch, tj_tensor *sources)
{
    tj_item **items = calloc((size_t)atom->input_count, sizeof(tj_item *));
    if (!items)
        return m->status = tj_fail(m->arena, "out of memory");
    for (int i = 0; i < atom->input_count && !m->status; i++)
        items[i] = i < tj_moved_operand_count(atom)
                       ? named_elements(m, in[i], i, i ? NULL : scratch)
                       : tj_item_stored(m, &in[i]);
    tj_item *moved = m->status ? NULL : tj_item_lazy(m, atom, items);
    if (moved)
        moved->tensor.elem = TJ_ELEM(TJ_I64);
    if (moved && !tj_item_store(m, moved)) {
        *sources = moved->tensor;
        tj_blob_hold(sources->blob);
    }
    tj_item_drop(moved);
    for (int i = 0; i < atom->input_count; i++)
        tj_item_drop(items[i]);
    free(items);
    return m->status;
}

tj_place_in tj_source_at(const tj_tensor *sources, int64_t position)
{
    int64_t name = ((const int64_t *)sources->blob->data)[position];
    if (name <= 0 || (name & MARK) != MARK || name == INT64_MAX)
        return (tj_place_in){-1, 0};
    return (tj_place_in){(int)(name >> (POSITION_BITS + 1)) & ((1 << OPERAND_BITS) - 1),
                         name >> 1 & ((INT64_C(1) << POSITION_BITS) - 1)};
}
