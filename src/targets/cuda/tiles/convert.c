/* Putting in relayouts, and copies of loads, in the region where their tile is made. */
#include "ir/links.h"
#include "targets/cuda/tiles/inference.h"
#include "targets/cuda/tiles/operators.h"

static void add_operand(tj_node *node, tj_value *value)
{
    tj_arena *arena = node->graph->module->arena;
    tj_value **old = node->in;
    for (int i = 0; i < node->input_count; i++)
        tj_unlink_use(node, i);
    node->input_count++;
    node->in = TJ_NEW(arena, tj_value *, node->input_count);
    node->uses = TJ_NEW(arena, tj_use, node->input_count);
    for (int i = 0; i < node->input_count; i++)
        tj_link_use(node, i, i + 1 < node->input_count ? old[i] : value);
    for (int i = 0; i < node->op->region_count; i++)
        tj_add_input(node->regions[i], value->type);
}

/* The value as a region inside its own sees it. */
static tj_value *brought_into(const tj_graph *region, tj_value *value)
{
    if (value->node->graph == region)
        return value;
    value = brought_into(region->owner->graph, value);
    for (int i = 0; i < region->inputs.count; i++)
        if (tj_captured(region->inputs.at[i]) == value)
            return region->inputs.at[i];
    add_operand(region->owner, value);
    return region->inputs.at[region->inputs.count - 1];
}

static tj_node *first_user(const tj_tile *tile, tj_layout layout)
{
    const tj_graph *graph = tile->value->node->graph;
    tj_node *first = graph->output;
    for (int i = 1; i < tile->ports.count; i++) {
        tj_node *user = tile->ports.at[i]->user;
        while (user->graph != graph)
            user = user->graph->owner;
        if (tj_same_layout(tile->ports.at[i]->layout, layout) && user->mark < first->mark)
            first = user;
    }
    return first;
}

static tj_status convert(const tj_tile *tile, tj_layout layout)
{
    tj_node *maker = tile->value->node;
    tj_builder b = tj_builder_at(tile->is_recomputed ? maker->next : first_user(tile, layout));
    tj_attr stated = TJ_TEXT("layout", tj_layout_text(b.arena, layout));
    tj_node *copy = tile->is_recomputed
                        ? tj_make(&b, maker->op, tj_args_of(maker))
                        : tj_make(&b, &tj_op_relayout, (tj_args){&tile->value, 1, &stated, 1});
    TJ_TRY(b.status);
    if (tile->is_recomputed) {
        tj_annotate(copy, stated);
        tj_annotate(copy, TJ_INT("recomputed", 1));
    }
    for (int i = 1; i < tile->ports.count; i++) {
        const tj_port *port = tile->ports.at[i];
        if (tj_same_layout(port->layout, layout))
            TJ_TRY(tj_set_operand(&b, port->user, port->operand,
                                  brought_into(port->user->graph, copy->out)));
    }
    return TJ_OK;
}

tj_status tj_convert_for_users(const tj_tile *tile)
{
    for (int i = 1; i < tile->ports.count; i++) {
        const tj_port *port = tile->ports.at[i];
        if (port->layout.kind && !tj_same_layout(port->layout, tile->ports.at[0]->layout)
            && tj_outermost(port->user->in[port->operand]) == tile->value)
            TJ_TRY(convert(tile, port->layout));
    }
    return TJ_OK;
}
