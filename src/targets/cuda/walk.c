/* Walking what an element needs: to survey a kernel, or to compute parts of it early. */
#include "ir/view.h"
#include "jets/group.h"
#include "targets/cuda/element.h"

typedef struct {
    tj_arena *arena;
    tj_visitor *visit;
    void *context;
    tj_table seen;
} walk;

static void walk_from(walk *w, const tj_value *value, tj_dims index)
{
    const tj_node *node = value->node;
    tj_text key = {.arena = w->arena};
    tj_append(&key, &value, sizeof(tj_value *));
    tj_append(&key, index.at, (size_t)index.count * sizeof(tj_expr));
    void **seen = tj_table_slot(w->arena, &w->seen, key.chars, key.length);
    if (*seen)
        return;
    *seen = w;
    if (!w->visit(w->context, value, &index))
        return;
    for (unsigned axes = node->op == &tj_op_reduce ? tj_attr_axes(node, "axes") : 0; axes;
         axes &= axes - 1)
        index.at[__builtin_ctz(axes)] =
            tj_axis(value->exprs, TJ_FIRST_REDUCED_AXIS + __builtin_ctz(axes),
                    tj_dim(node->in[0], __builtin_ctz(axes)));
    for (int i = tj_read_of(node) && !tj_is_view(node); i < node->input_count; i++) {
        walk_from(w, node->in[i],
                  tj_is_view(node) ? tj_source_index(node, &index)
                                   : tj_broadcast_index(node->in[i], &index));
        if (node->op == &tj_op_concat) {
            int axis = tj_attr_axis(node, "axis");
            index.at[axis] = tj_minus(index.at[axis], tj_dim(node->in[i], axis));
        }
    }
}

void tj_walk_elements(const tj_value *value, const tj_dims *index, tj_visitor *visit, void *context)
{
    walk_from(&(walk){value->exprs->arena, visit, context}, value, *index);
}

static bool hoist_one(void *space, const tj_value *value, const tj_dims *index)
{
    if (tj_axes_in(index) & TJ_COLUMN_BIT)
        return !tj_is(value, &tj_op_reduce) && !tj_is(value, &tj_op_concat)
               && !(tj_read_of(value->node) && tj_unsafe_axes(value->node));
    tj_element_tile(space, value, index);
    return false;
}

void tj_hoist(const tj_space *space, const tj_value *value, const tj_dims *index)
{
    tj_walk_elements(value, index, hoist_one, (void *)space);
}

static bool fetch_one(void *context, const tj_value *value, const tj_dims *index)
{
    const tj_space *space = context;
    tj_access access;
    if (tj_find_stored(value, index, &access)) {
        tj_element_tile(space, value, index);
        return false;
    }
    return value->node->op->atom == TJ_ATOM_MAP
           || (tj_is_view(value->node) && !tj_unsafe_axes(value->node));
}

void tj_fetch_for_epilogue(const tj_space *space, tj_dims index)
{
    index = tj_epilogue_index(space->kernel->anchor, index);
    tj_walk_elements(space->kernel->result, &index, fetch_one, (void *)space);
}
