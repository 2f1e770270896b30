#include "ir/links.h"

/* Looking again at a node after each change to one of its operands would be quadratic in their
 * number; the driver's last sweep finds such nodes. */
enum { MANY_OPERANDS = 64 };

void tj_touch(tj_node *node)
{
    tj_module *module = node->graph->module;
    struct tj_edit_log *log = module->log;
    if (!log || node->input_count > MANY_OPERANDS)
        return;
    int at = node->logged_at;
    if (at >= log->read_to && at < log->touched.count && log->touched.at[at] == node)
        return;
    node->logged_at = log->touched.count;
    TJ_PUSH(module->arena, log->touched, node);
}

void tj_count_edit(tj_graph *graph)
{
    if (graph->module->log)
        graph->module->log->edits++;
}

void tj_link_node(tj_graph *graph, tj_node *node, tj_node *before)
{
    node->graph = graph;
    node->next = before;
    node->previous = before ? before->previous : graph->last;
    *(node->previous ? &node->previous->next : &graph->first) = node;
    *(before ? &before->previous : &graph->last) = node;
}

void tj_link_use(tj_node *node, int operand, tj_value *value)
{
    tj_use *use = &node->uses[operand];
    *use = (tj_use){.node = node, .operand = operand, .next = value->uses};
    if (value->uses)
        value->uses->previous = use;
    value->uses = use;
    value->use_count++;
    node->in[operand] = value;
}

void tj_unlink_use(tj_node *node, int operand)
{
    tj_use *use = &node->uses[operand];
    tj_value *value = node->in[operand];
    *(use->previous ? &use->previous->next : &value->uses) = use->next;
    if (use->next)
        use->next->previous = use->previous;
    if (--value->use_count == 1 && value->uses->node->graph)
        tj_touch(value->uses->node); /* many rewrites wait for a sole consumer */
}

static void release_constants(tj_node *node)
{
    if (node->op == &tj_op_const) {
        tj_blob_drop(node->out->blob);
        node->out->blob = NULL;
    }
    for (int i = 0; i < node->op->region_count; i++)
        if (node->regions[i]->owner == node)
            TJ_EACH_NODE(inner, node->regions[i])
                release_constants(inner);
}

static void unlink_node(tj_node *node)
{
    tj_graph *graph = node->graph;
    *(node->previous ? &node->previous->next : &graph->first) = node->next;
    *(node->next ? &node->next->previous : &graph->last) = node->previous;
    node->graph = NULL;
    release_constants(node);
}

void tj_erase(tj_node *node)
{
    /* An unlinked node's `previous` chains the ones whose operands are still to let go. */
    unlink_node(node);
    node->previous = NULL;
    while (node) {
        tj_node *pending = node->previous;
        for (int i = 0; i < node->input_count; i++) {
            tj_node *producer = node->in[i]->node;
            tj_unlink_use(node, i);
            if (producer->graph && tj_is_dead(producer)) {
                unlink_node(producer);
                producer->previous = pending;
                pending = producer;
            }
        }
        node = pending;
    }
}

void tj_sweep(tj_node *node)
{
    if (node->graph && tj_is_dead(node))
        tj_erase(node);
}

/* Places a node, then each node that was waiting only for it. `mark` counts what a node awaits. */
static void place(tj_graph *graph, tj_node *node, tj_table *next_effect, tj_nodes *ready)
{
    tj_arena *arena = graph->module->arena;
    TJ_PUSH(arena, *ready, node);
    while (ready->count) {
        node = ready->at[--ready->count];
        tj_link_node(graph, node, NULL);
        tj_node *follower = tj_table_get(next_effect, &node, sizeof(tj_node *));
        if (follower && --follower->mark == 0)
            TJ_PUSH(arena, *ready, follower);
        for (int i = 0; i < node->output_count; i++)
            TJ_EACH_USE(use, &node->out[i])
                if (--use->node->mark == 0)
                    TJ_PUSH(arena, *ready, use->node);
    }
}

static bool is_sorted(const tj_graph *graph)
{
    int position = 0;
    TJ_EACH_NODE(node, graph)
        node->mark = position++;
    TJ_EACH_NODE(node, graph)
        for (int i = 0; i < node->input_count; i++)
            if (node->in[i]->node->mark >= node->mark)
                return false;
    return true;
}

static tj_status reorder(tj_graph *graph)
{
    tj_arena *arena = graph->module->arena;
    tj_nodes nodes = {0}, ready = {0};
    tj_table next_effect = {0};
    tj_node *last_effect = NULL;
    TJ_EACH_NODE(node, graph) {
        TJ_PUSH(arena, nodes, node);
        node->mark = node->input_count + 1;
        if (tj_has_effect(node) && last_effect) {
            *tj_table_slot(arena, &next_effect, &last_effect, sizeof(tj_node *)) = node;
            node->mark++;
        }
        last_effect = tj_has_effect(node) ? node : last_effect;
    }
    graph->first = graph->last = NULL;
    for (int i = 0; i < nodes.count; i++)
        if (--nodes.at[i]->mark == 0)
            place(graph, nodes.at[i], &next_effect, &ready);
    for (int i = 0; i < nodes.count; i++)
        if (nodes.at[i]->mark)
            return tj_fail(arena, "the graph has a cycle at a %s node", nodes.at[i]->op->name);
    return TJ_OK;
}

tj_status tj_sort(tj_graph *graph)
{
    if (!is_sorted(graph))
        TJ_TRY(reorder(graph));
    TJ_EACH_NODE(node, graph)
        for (int i = 0; i < node->op->region_count; i++)
            TJ_TRY(tj_sort(node->regions[i]));
    return TJ_OK;
}
