/* Rewiring and copying. Each edit costs what it touches. */
#include "ir/attributes.h"
#include "ir/links.h"

static bool check_replacement(tj_builder *b, const tj_value *old, const tj_value *with)
{
    if (!tj_type_equal(&old->type, &with->type))
        tj_reject(b, "cannot replace %s by %s", tj_type_text(b->arena, &old->type),
                  tj_type_text(b->arena, &with->type));
    if (old->node->graph != with->node->graph)
        tj_reject(b, "a replacement was removed, or is in another region");
    return !b->status;
}

static void rewire(tj_node *node, int operand, tj_value *value)
{
    struct tj_edit_log *log = node->graph->module->log;
    tj_unlink_use(node, operand);
    tj_link_use(node, operand, value);
    if (log)
        log->edits++;
    tj_touch(node);
}

static void move_uses(tj_value *old, tj_value *with)
{
    if (!with->origin.tensor && with->node->op != &tj_op_input)
        with->origin = old->origin;
    while (old != with && old->uses)
        rewire(old->uses->node, old->uses->operand, with);
}

static void sweep(tj_builder *b, tj_node *node)
{
    tj_sweep(node);
    if (b->before && !b->before->graph)
        b->before = NULL;
}

tj_status tj_replace_value(tj_builder *b, tj_value *old, tj_value *with)
{
    if (!check_replacement(b, old, with))
        return b->status;
    move_uses(old, with);
    sweep(b, old->node);
    return TJ_OK;
}

tj_status tj_replace_all(tj_builder *b, tj_node *node, tj_value *const *results)
{
    for (int i = 0; i < node->output_count; i++)
        check_replacement(b, &node->out[i], results[i]);
    if (b->status)
        return b->status;
    if (node->output_count && results[0] == node->out)
        return TJ_OK;
    for (int i = 0; i < node->output_count; i++)
        move_uses(&node->out[i], results[i]);
    b->before = b->before == node ? NULL : b->before;
    tj_count_edit(node->graph);
    tj_erase(node);
    return TJ_OK;
}

tj_status tj_replace(tj_builder *b, tj_node *node, tj_value *with)
{
    if (node->output_count != 1)
        tj_reject(b, "%s has %d results to replace, not one", node->op->name, node->output_count);
    return b->status ? b->status : tj_replace_all(b, node, &with);
}

tj_status tj_set_operand(tj_builder *b, tj_node *node, int operand, tj_value *value)
{
    tj_value *old = node->in[operand];
    if (!check_replacement(b, old, value) || old == value)
        return b->status;
    rewire(node, operand, value);
    sweep(b, old->node);
    return TJ_OK;
}

/* Adds to `found` the nodes between `value` and `result`. */
static void find_between(tj_builder *b, const tj_value *value, const tj_value *result,
                         tj_table *found)
{
    tj_nodes pending = {0};
    TJ_PUSH(b->arena, pending, result->node);
    while (pending.count) {
        tj_node *node = pending.at[--pending.count];
        void **slot = tj_table_slot(b->arena, found, &node, sizeof(tj_node *));
        for (int i = 0; !*slot && i < node->input_count; i++)
            if (node->in[i] != value)
                TJ_PUSH(b->arena, pending, node->in[i]->node);
        *slot = node;
    }
}

tj_status tj_insert_after(tj_builder *b, tj_value *value, tj_value *inserted)
{
    if (!check_replacement(b, value, inserted) || value == inserted)
        return b->status;
    tj_table between = {0};
    find_between(b, value, inserted, &between);
    for (tj_use *use = value->uses, *next; use; use = next) {
        next = use->next;
        if (!tj_table_get(&between, &use->node, sizeof(tj_node *)))
            rewire(use->node, use->operand, inserted);
    }
    return TJ_OK;
}

tj_status tj_remove(tj_builder *b, tj_node *node)
{
    if (tj_is_dead(node)) {
        b->before = b->before == node ? NULL : b->before;
        tj_count_edit(node->graph);
        tj_erase(node);
        return b->status;
    }
    if (tj_has_effect(node) || !node->input_count)
        tj_reject(b, "this %s cannot be removed", node->op->name);
    return b->status ? b->status : tj_replace(b, node, node->in[0]);
}

tj_status tj_split(tj_builder *b, tj_node *node, const tj_op *first, tj_args first_args,
                   const tj_op *second, tj_args second_args)
{
    first_args.in = node->in;
    first_args.input_count = node->input_count;
    tj_values operands = {0};
    TJ_PUSH(b->arena, operands, tj_apply(b, first, first_args));
    for (int i = 0; i < second_args.input_count; i++)
        TJ_PUSH(b->arena, operands, second_args.in[i]);
    second_args.in = operands.at;
    second_args.input_count = operands.count;
    return tj_replace(b, node, tj_apply(b, second, second_args));
}

void tj_clone(tj_builder *b, const tj_node *node, tj_value *const *in, tj_value **results)
{
    tj_builder copier = *b;
    copier.layer = node->layer ? node->layer : b->layer;
    copier.source = node->source ? node->source : b->source;
    tj_args args = tj_args_of(node);
    tj_graph **regions = TJ_NEW(b->arena, tj_graph *, node->op->region_count);
    for (int i = 0; i < node->op->region_count; i++)
        regions[i] = tj_graph_copy(&copier, node->regions[i]);
    args.in = in;
    args.regions = regions;
    if (node->op == &tj_op_const) {
        tj_tensor tensor = tj_tensor_of(node->out);
        results[0] = tj_constant(&copier, &tensor);
    } else {
        tj_apply_all(&copier, node->op, args, results, node->output_count);
    }
    b->status = copier.status;
    for (int i = 0; i < node->output_count && !b->status; i++) {
        results[i]->origin = node->out[i].origin;
        tj_copy_notes(results[i]->node, node);
    }
}

void tj_inline(tj_builder *b, const tj_graph *graph, tj_value *const *in, tj_value **results)
{
    tj_value **copies = TJ_NEW(b->arena, tj_value *, graph->value_count);
    for (int i = 0; i < graph->inputs.count; i++)
        copies[graph->inputs.at[i]->id] = in[i];
    for (int i = 0; i < graph->checks.count; i++)
        tj_require(b, graph->checks.at[i].nonnegative, "%s", graph->checks.at[i].message);
    TJ_EACH_NODE(node, graph) {
        tj_value **operands =
            node == graph->output ? results : TJ_NEW(b->arena, tj_value *, node->input_count);
        for (int i = 0; i < node->input_count; i++)
            operands[i] = copies[node->in[i]->id];
        if (node != graph->output && node->op != &tj_op_input)
            tj_clone(b, node, operands, node->output_count ? &copies[node->out->id] : copies);
    }
}

tj_graph *tj_graph_copy(tj_builder *b, const tj_graph *graph)
{
    tj_builder copier = tj_begin_region(b);
    copier.verbatim = true;
    for (int i = 0; i < graph->inputs.count; i++)
        tj_input(&copier, graph->inputs.at[i]->origin.tensor, graph->inputs.at[i]->type);
    tj_value **results = TJ_NEW(b->arena, tj_value *, graph->output->input_count);
    tj_inline(&copier, graph, copier.graph->inputs.at, results);
    copier.graph->output_names = graph->output_names;
    return tj_end_region(b, &copier, results, graph->output->input_count);
}

tj_status tj_expand(tj_builder *b, tj_node *node)
{
    const tj_graph *meaning = node->op == &tj_op_call ? node->regions[0] : node->body;
    if (!meaning)
        return tj_fail(b->arena, "%s is an atom, and has no body", node->op->name);
    if (node->op == &tj_op_call)
        TJ_TRY(tj_sort(node->regions[0]));
    tj_value **results = TJ_NEW(b->arena, tj_value *, node->output_count);
    b->source = node->source || !node->body ? node->source : node->op;
    const tj_node *earlier = node->previous;
    tj_inline(b, meaning, node->in, results);
    for (tj_node *part = node->previous; node->body && part != earlier; part = part->previous)
        if (part->op != &tj_op_const)
            tj_copy_notes(part, node);
    return tj_replace_all(b, node, results);
}
