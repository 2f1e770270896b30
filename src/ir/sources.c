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

static tj_item *named_elements(tj_machine *m, tj_tensor tensor, int64_t operand)
{
    tensor.elem = TJ_ELEM(TJ_I64);
    if ((m->status = tj_tensor_allocate(m->arena, &tensor)))
        return NULL;
    for (int64_t i = 0, count = tj_tensor_count(&tensor); i < count; i++)
        ((int64_t *)tensor.blob->data)[i] = MARK | (operand << POSITION_BITS | i) << 1;
    tj_item *item = tj_item_stored(m, &tensor);
    tj_blob_drop(tensor.blob);
    return item;
}

tj_status tj_find_sources(tj_machine *m, const tj_node *atom, const tj_tensor *in,
                          tj_tensor *sources)
{
    tj_item **items = calloc((size_t)atom->input_count, sizeof(tj_item *));
    if (!items)
        return m->status = tj_fail(m->arena, "out of memory");
    for (int i = 0; i < atom->input_count && !m->status; i++)
        items[i] = i < tj_moved_operand_count(atom) ? named_elements(m, in[i], i)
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
