/* Epilogues: maps, relabels and transposes that carry each element of an anchor to one place. */
#include "ir/view.h"
#include "jets/group.h"

enum { MAX_EPILOGUE = 48 };

static bool can_follow(const tj_node *node, const tj_node *anchor, int lanes, bool is_sole_path)
{
    if (node->output_count != 1 || tj_count(node->out) != tj_count(anchor->out))
        return false;
    if (node->op->atom == TJ_ATOM_MAP || tj_is_relabel(node))
        return true;
    tj_expr run = tj_dim(node->out, -1);
    return node->op == &tj_op_transpose && is_sole_path
           && tj_equals(tj_attr_dims(node, "order")->at[tj_rank(node->out) - 1],
                        tj_rank(node->out) - 1)
           && (run == tj_dim(anchor->out, -1) || (tj_is_number(run) && run->number % lanes == 0));
}

/* Takes out the waiting user that comes first; `mark` holds each node's position. */
static tj_node *take_earliest(tj_nodes *waiting)
{
    tj_node *earliest = waiting->at[0];
    for (int i = 1; i < waiting->count; i++)
        earliest = waiting->at[i]->mark < earliest->mark ? waiting->at[i] : earliest;
    int kept = 0;
    for (int i = 0; i < waiting->count; i++)
        if (waiting->at[i] != earliest)
            waiting->at[kept++] = waiting->at[i];
    waiting->count = kept;
    return earliest;
}

tj_nodes tj_find_epilogue(const tj_node *anchor, const tj_fusion_rules *rules, const bool *is_taken)
{
    tj_arena *arena = anchor->graph->module->arena;
    tj_nodes members = {0}, waiting = {0};
    int complete = 0;
    for (const tj_node *last = anchor;
         members.count < MAX_EPILOGUE && last->out->use_count <= MAX_EPILOGUE;) {
        TJ_EACH_USE(use, last->out)
            TJ_PUSH(arena, waiting, use->node);
        if (!waiting.count)
            break;
        tj_node *next = take_earliest(&waiting);
        if (!can_follow(next, anchor, rules->lanes, !waiting.count) || is_taken[next->out->id])
            break;
        TJ_PUSH(arena, members, next);
        if (!waiting.count && !tj_is_relabel(next)
            && (rules->takes_prologue
                || (rules->may_end_epilogue && rules->may_end_epilogue(next->out))
                || tj_elem_equal(next->out->type.elem, anchor->out->type.elem)))
            complete = members.count;
        last = next;
    }
    members.count = complete;
    return members;
}

/* Index arithmetic stays simple if the trailing axes that two shapes share are left alone. */
static tj_dims relabelled(const tj_value *from, const tj_value *to, const tj_dims *index)
{
    tj_dims result = *tj_shape(to);
    int i = tj_rank(from) - 1, k = tj_rank(to) - 1;
    while (i >= 0 && k >= 0) {
        if (tj_dim(from, i) == tj_dim(to, k))
            result.at[k--] = index->at[i--];
        else if (tj_equals(tj_dim(from, i), 1))
            i--;
        else if (tj_equals(tj_dim(to, k), 1))
            result.at[k--] = tj_number(from->exprs, 0);
        else
            break;
    }
    tj_dims left = tj_dims_range(tj_shape(from), 0, i + 1),
            right = tj_dims_range(tj_shape(to), 0, k + 1);
    tj_dims leading = tj_unflatten(&right, tj_flatten(from->exprs, &left, index));
    for (int axis = 0; axis < leading.count; axis++)
        result.at[axis] = leading.at[axis];
    return result;
}

tj_dims tj_epilogue_index(const tj_node *anchor, tj_dims index)
{
    /* Every path to the result passes the same transposes, so any one will do. */
    const tj_value *labelled = anchor->out, *value = anchor->out;
    for (const tj_node *node; (node = value->uses->node)->output_count; value = node->out) {
        if (node->op != &tj_op_transpose)
            continue;
        tj_dims before = relabelled(labelled, value, &index);
        index = tj_permuted(&before, tj_attr_dims(node, "order"));
        labelled = node->out;
    }
    return relabelled(labelled, value, &index);
}
