/* The verifier. It derives each node's types again, in a scratch graph, and compares. */
#include "trijet/builder.h"

static tj_status verify_uses(tj_arena *arena, const tj_value *value)
{
    int count = 0;
    TJ_EACH_USE(use, value) {
        if (use->node->graph != value->node->graph || use->node->in[use->operand] != value)
            return tj_fail(arena, "a use list names a node that does not use the value");
        count++;
    }
    return count == value->use_count ? TJ_OK : tj_fail(arena, "a use count is wrong");
}

static tj_status verify_types(tj_builder *scratch, const tj_node *node)
{
    tj_node again = *node;
    again.graph = scratch->graph;
    again.output_count = 0;
    if (node->body) {
        for (int i = 0; i < node->input_count; i++)
            if (!tj_type_equal(&node->in[i]->type, &node->body->inputs.at[i]->type))
                return tj_fail(scratch->arena, "operand %d has changed its type", i);
        for (int i = 0; i < node->body->output->input_count; i++)
            tj_add_result(&again, node->body->output->in[i]->type);
    } else {
        node->op->infer(scratch, &again);
    }
    TJ_TRY(scratch->status);
    for (int i = 0; i < again.output_count; i++)
        if (i >= node->output_count || !tj_type_equal(&again.out[i].type, &node->out[i].type))
            return tj_fail(scratch->arena, "result %d should have the type %s", i,
                           tj_type_text(scratch->arena, &again.out[i].type));
    return TJ_OK;
}

static tj_status verify_node(tj_builder *scratch, const tj_node *node)
{
    for (int i = 0; i < node->input_count; i++) {
        const tj_node *producer = node->in[i]->node;
        if (producer->graph != node->graph || producer->mark >= node->mark)
            return tj_fail(scratch->arena,
                           "operand %d is not defined before it, in the same region", i);
    }
    for (int i = 0; i < node->output_count; i++)
        TJ_TRY(verify_uses(scratch->arena, &node->out[i]));
    for (int i = 0; i < node->op->region_count; i++) {
        if (node->regions[i]->owner != node)
            return tj_fail(scratch->arena, "region %d belongs to another node", i);
        TJ_TRY_IN(tj_verify(node->regions[i]), "region %d", i);
    }
    return verify_types(scratch, node);
}

tj_status tj_verify(const tj_graph *graph)
{
    tj_builder scratch = tj_builder_for(tj_graph_new(graph->module));
    if (!graph->output || graph->output != graph->last)
        return tj_fail(scratch.arena, "the graph does not end with its output");
    int position = 0;
    TJ_EACH_NODE(node, graph)
        node->mark = position++;
    TJ_EACH_NODE(node, graph)
        TJ_TRY_IN(verify_node(&scratch, node), "node %d (%s)", node->mark, node->op->name);
    return TJ_OK;
}
