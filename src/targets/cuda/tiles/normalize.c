/* Bringing a tile program to the few forms that inference and the emitter know. */
#include "targets/cuda/tiles/inference.h"
#include "targets/cuda/tiles/operators.h"
#include "trijet/ops.h"

/* Registers and local memory hold no more. */
enum { MAX_ELEMENTS_PER_THREAD = 4096 };

static bool is_composite(const tj_node *node)
{
    return node->op == &tj_op_call || (node->body && !tj_is_tile_op(node->op) && !tj_read_of(node));
}

static tj_status expand_all(tj_graph *graph)
{
    for (tj_node *node = graph->first; node;) {
        for (int i = 0; i < node->op->region_count; i++)
            TJ_TRY(expand_all(node->regions[i]));
        if (!is_composite(node)) {
            node = node->next;
            continue;
        }
        tj_node *earlier = node->previous;
        tj_builder b = tj_builder_at(node);
        TJ_TRY(tj_expand(&b, node));
        node = earlier && earlier->graph ? earlier->next : graph->first;
    }
    return TJ_OK;
}

static tj_status check_result(tj_arena *arena, const tj_value *value)
{
    const tj_node *node = value->node;
    const char *type = tj_type_text(arena, &value->type);
    if (value->type.elem.kind == TJ_FIXED)
        return tj_fail(arena, "a tile program cannot hold fixed point, such as %s", type);
    if (value->type.is_buffer)
        return node->op->region_count ? tj_fail(arena, "%s cannot give a buffer", node->op->name)
                                      : TJ_OK;
    if (!tj_dims_static(tj_shape(value)) || tj_equals(tj_count(value), 0))
        return tj_fail(arena, "a tile has a static shape and some elements, unlike %s", type);
    if (tj_count(value)->number > MAX_ELEMENTS_PER_THREAD * tj_threads_of(node->graph))
        return tj_fail(arena, "the tile %s has over %d elements for each thread", type,
                       MAX_ELEMENTS_PER_THREAD);
    return TJ_OK;
}

static tj_status check_node(tj_arena *arena, const tj_node *node)
{
    tj_atom atom = node->op->atom;
    bool stacks = atom == TJ_ATOM_SCAN && node->output_count != tj_attr_int(node, "carried");
    if (atom == TJ_ATOM_CONCAT || atom == TJ_ATOM_WRITE || atom == TJ_ATOM_BUFFER
        || atom == TJ_ATOM_LOAD || atom == TJ_ATOM_STORE || node->op == &tj_op_grid || stacks)
        return tj_fail(arena, "a block of a tile program cannot hold %s", node->op->name);
    for (int i = 0; i < node->output_count; i++)
        TJ_TRY(check_result(arena, &node->out[i]));
    return TJ_OK;
}

static tj_status spell_out_broadcasts(tj_node *node)
{
    bool is_map = node->op->atom == TJ_ATOM_MAP;
    if (!is_map && !tj_read_of(node) && node->op != &tj_op_tile_load
        && node->op != &tj_op_tile_store)
        return TJ_OK;
    tj_builder b = tj_builder_at(node);
    b.verbatim = true;
    tj_args args = tj_args_of(node);
    tj_value **in = tj_copy(b.arena, node->in, (size_t)node->input_count * sizeof(tj_value *));
    bool changed = false;
    for (int i = !is_map; i < node->input_count; i++) {
        if (tj_tile_size(in[i]) > 1)
            in[i] = tj_broadcast(&b, in[i], *tj_shape(tj_tile_of(node, 0)));
        changed |= in[i] != node->in[i];
    }
    args.in = in;
    tj_node *with = changed ? tj_make(&b, node->op, args) : NULL;
    if (!with)
        return b.status;
    with->notes = node->notes;
    return tj_replace_all(&b, node, (tj_value *[]){with->out});
}

tj_status tj_normalize_tiles(tj_graph *block)
{
    TJ_TRY(expand_all(block));
    tj_nodes nodes = tj_all_nodes(block);
    for (int i = 0; i < nodes.count; i++)
        TJ_TRY(check_node(block->module->arena, nodes.at[i]));
    for (int i = 0; i < nodes.count; i++)
        TJ_TRY(spell_out_broadcasts(nodes.at[i]));
    return TJ_OK;
}
