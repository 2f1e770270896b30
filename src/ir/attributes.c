#include "ir/attributes.h"

int64_t tj_int_note(const tj_node *node, const char *name, int64_t fallback)
{
    const tj_attr *note = tj_note(node, name);
    return note && note->kind == TJ_ATTR_INT ? note->i : fallback;
}

const char *tj_text_note(const tj_node *node, const char *name, const char *fallback)
{
    const tj_attr *note = tj_note(node, name);
    return note && note->kind == TJ_ATTR_TEXT ? note->text : fallback;
}

void tj_copy_notes(tj_node *to, const tj_node *from)
{
    for (int i = 0; i < from->notes.count; i++)
        tj_annotate(to, from->notes.at[i]);
}

tj_expr tj_window_size(const tj_node *node, const char *name, int axis, int64_t fallback)
{
    const tj_dims *list = tj_attr_dims(node, name);
    axis += axis < 0 ? list->count : 0;
    return axis >= 0 && list->count ? list->at[axis] : tj_number(node->out->exprs, fallback);
}

int64_t tj_window_entry(const tj_node *node, const char *name, int axis, int64_t fallback)
{
    return tj_window_size(node, name, axis, fallback)->number;
}
