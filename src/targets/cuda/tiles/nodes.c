/* Writing a block's nodes in order, for the compute threads or for the producer. The producer gets
 * its own regions, the control flow around them, and the scalars that it can work out. */
#include <string.h>

#include "targets/cuda/tiles/emitter.h"

static void emit_graph(tj_tile_emitter *e, const tj_graph *graph);

bool tj_holds(const tj_node *node, const tj_op *op)
{
    for (int i = 0; i < node->op->region_count; i++)
        TJ_EACH_NODE(inner, node->regions[i])
            if (tj_holds(inner, op))
                return true;
    return node->op == op;
}

static bool is_in_producer(const tj_node *node)
{
    while (node && node->op != &tj_op_producer)
        node = node->graph->owner;
    return node;
}

/* The results that a role computes: the producer has none. */
static int result_count(const tj_tile_emitter *e, const tj_node *node)
{
    return e->is_producer ? 0 : node->output_count;
}

/* Gives a node's results what its region ends with, as if all at once. */
static void assign_results(tj_tile_emitter *e, const tj_node *node, const tj_graph *region,
                           const tj_registers *results)
{
    int count = result_count(e, node);
    tj_registers *next = TJ_NEW(e->arena, tj_registers, count);
    for (int i = 0; i < count; i++) {
        const tj_value *value = region->output->in[i];
        next[i] = tj_renamed(e, value, results[i].layout);
        for (int k = 0; k < count; k++) {
            if (k == i || strcmp(next[i].name, results[k].name) != 0)
                continue;
            tj_registers from = next[i];
            next[i] = tj_declare(e, from.elem, tj_tile_size(value), from.layout, TJ_COMPUTED);
            tj_assign(e, next[i], from);
        }
    }
    for (int i = 0; i < count; i++)
        if (strcmp(next[i].name, results[i].name) != 0 || next[i].form != TJ_COMPUTED)
            tj_assign(e, results[i], next[i]);
}

static tj_hazards copy_of(tj_tile_emitter *e, const tj_hazards *hazards)
{
    tj_hazards copy = {0};
    tj_merge_hazards(e->arena, &copy, hazards);
    return copy;
}

static void open_loop(tj_tile_emitter *e, const tj_node *node, const tj_registers *carried)
{
    const tj_graph *region = node->regions[0];
    bool is_counted = node->op->atom == TJ_ATOM_SCAN;
    for (int i = 0; i < result_count(e, node); i++)
        tj_define(e, region->inputs.at[is_counted + i], carried[i]);
    if (!is_counted) {
        tj_registers condition =
            tj_operand_registers(e, region->inputs.at[0], (tj_layout){TJ_SPLAT});
        tj_open_block(e, "while (%s)", tj_element_of(e, condition, NULL));
        return;
    }
    if (node->op == &tj_op_for && tj_attr_int(node, "unroll") > 0)
        tj_line(e, "RT_UNROLL(%d)", (int)tj_min(tj_attr_int(node, "unroll"), 1024));
    tj_define_counter(e, region->inputs.at[0], tj_open_counted(e, tj_attr_expr(node, "steps")));
}

/* A step may conflict with the one before, so the body is written again until it starts with all
 * the hazards that it ends with. */
static void emit_loop(tj_tile_emitter *e, const tj_node *node)
{
    tj_registers *carried = TJ_NEW(e->arena, tj_registers, node->output_count);
    for (int i = 0; i < result_count(e, node); i++) {
        carried[i] = tj_take(e, node->in[i], tj_layout_of(&node->out[i]));
        carried[i].may_be_pending |= carried[i].layout.kind == TJ_WGMMA
                                     && carried[i].elem.kind == TJ_F32
                                     && tj_holds(node, &tj_op_wgmma);
        tj_define(e, &node->out[i], carried[i]);
    }
    /* Kept for when an outer loop is written again, or time would double with each level. */
    void **slot = tj_table_slot(e->arena, &e->loop_hazards, &node, sizeof(tj_node *));
    tj_hazards *at_start = *slot ? *slot : (*slot = TJ_NEW(e->arena, tj_hazards, 1));
    tj_merge_hazards(e->arena, at_start, &e->hazards);
    size_t start = e->code.length;
    e->loops++;
    do {
        e->code.length = start;
        e->hazards = copy_of(e, at_start);
        e->node = node;
        open_loop(e, node, carried);
        emit_graph(e, node->regions[0]);
        assign_results(e, node, node->regions[0], carried);
        e->counters -= node->op->atom == TJ_ATOM_SCAN;
        tj_close_block(e);
    } while (tj_merge_hazards(e->arena, at_start, &e->hazards) && !e->status);
    e->loops--;
    if (node->op->atom != TJ_ATOM_SCAN || tj_resolve(e, tj_attr_expr(node, "steps"))->low < 1)
        e->hazards = copy_of(e, at_start);
}

static void emit_branches(tj_tile_emitter *e, const tj_node *node)
{
    tj_registers *results = TJ_NEW(e->arena, tj_registers, node->output_count);
    for (int i = 0; i < result_count(e, node); i++) {
        const tj_value *out = &node->out[i];
        results[i] =
            tj_declare(e, out->type.elem, tj_tile_size(out), tj_layout_of(out), TJ_COMPUTED);
        tj_define(e, out, results[i]);
    }
    const char *selector =
        tj_element_of(e, tj_operand_registers(e, node->in[0], (tj_layout){TJ_SPLAT}), NULL);
    tj_hazards before = e->hazards, after = {0};
    for (int k = 0; k < node->op->region_count; k++) {
        e->indent -= k > 0;
        if (k == node->op->region_count - 1)
            tj_open_block(e, "} else");
        else if (node->op == &tj_op_if)
            tj_open_block(e, "if (%s)", selector);
        else
            tj_open_block(e, "%sif (%s == %d)", k ? "} else " : "", selector, k);
        e->hazards = copy_of(e, &before);
        emit_graph(e, node->regions[k]);
        assign_results(e, node, node->regions[k], results);
        tj_merge_hazards(e->arena, &after, &e->hazards);
    }
    tj_close_block(e);
    e->hazards = after;
}

static void emit_producer(tj_tile_emitter *e, const tj_node *node)
{
    if (e->is_producer)
        emit_graph(e, node->regions[0]);
}

static void emit_bind(tj_tile_emitter *e, const tj_node *node)
{
    tj_registers x = tj_operand_registers(e, node->in[0], (tj_layout){TJ_SPLAT});
    tj_binding binding = {tj_attr_expr(node, "symbol"), x.counter};
    if (!x.counter) {
        const char *code = tj_element_of(e, x, NULL);
        binding.name = tj_format(e->arena, "b%d", e->names++);
        tj_line(e, "const int %s = %s >= 0 && %s <= %d ? %s : 0;", binding.name, code, code,
                TJ_MAX_SYMBOL, code);
        tj_line(e, "has_fault |= %s != %s;", binding.name, code);
        e->can_fault = true;
    }
    TJ_PUSH(e->arena, e->bindings, binding);
}

static void emit_load(tj_tile_emitter *e, const tj_node *node)
{
    tj_define(e, node->out,
              tj_emit_load(e, tj_memory_of(e, node->in[0]), tj_shape(node->out),
                           tj_layout_of(node->out), tj_place_of(node)));
}

static void emit_store(tj_tile_emitter *e, const tj_node *node)
{
    const tj_value *tile = node->in[1];
    tj_layout layout = tj_tile_size(tile) == 1 ? (tj_layout){TJ_SPLAT}
                                               : tj_parse_layout(tj_stated_layouts(node), 0, tile);
    tj_emit_tile_store(e, tj_memory_of(e, node->in[0]), tj_shape(tile), layout, tj_place_of(node),
                       tj_operand_registers(e, tile, layout));
}

static void emit_copy_wait(tj_tile_emitter *e, const tj_node *node)
{
    int64_t pending = tj_attr_int(node, "pending");
    if (pending < 0 || pending > 62)
        tj_refuse(e, "0 to 62 copies may stay pending");
    tj_line(e, "RT_COPY_WAIT(%d);", (int)pending);
    for (int i = 0; i < e->shared.count; i++) {
        const tj_memory *memory = e->shared.at[i];
        if (memory->is_async_copied && memory->first <= node->mark && node->mark <= memory->last)
            tj_record_access(e, memory, true, false);
    }
}

static void emit_optimization_barrier(tj_tile_emitter *e, const tj_node *node)
{
    for (int i = 0; i < node->input_count; i++) {
        tj_registers r = tj_take(e, node->in[i], tj_layout_of(&node->out[i]));
        tj_line(e, "RT_PIN(%s, %d);", r.name, r.count);
        tj_define(e, &node->out[i], r);
    }
}

static void emit_grid_control(tj_tile_emitter *e, const tj_node *node)
{
    tj_line(e, node->op == &tj_op_grid_wait ? "RT_GRID_WAIT();" : "RT_LAUNCH_DEPENDENTS();");
}

static const struct {
    const tj_op *op;
    void (*emit)(tj_tile_emitter *e, const tj_node *node);
    bool suits_producer;
} emitters[] = {
    {&tj_op_producer, emit_producer, true},
    {&tj_op_tensor_copy, tj_emit_tensor_copy, true},
    {&tj_op_barrier_wait, tj_emit_barrier_wait, true},
    {&tj_op_grid_wait, emit_grid_control, true},
    {&tj_op_launch_dependents, emit_grid_control, true},
    {&tj_op_bind, emit_bind},
    {&tj_op_index, tj_emit_index},
    {&tj_op_reduce, tj_emit_reduce},
    {&tj_op_tile_load, emit_load},
    {&tj_op_tile_store, emit_store},
    {&tj_op_async_copy, tj_emit_async_copy},
    {&tj_op_copy_wait, emit_copy_wait},
    {&tj_op_layout_cast, tj_emit_relayout},
    {&tj_op_relayout, tj_emit_relayout},
    {&tj_op_optimization_barrier, emit_optimization_barrier},
    {&tj_op_last_block, tj_emit_last_block},
    {&tj_op_barrier_arrive, tj_emit_barrier_arrive},
    {&tj_op_wgmma, tj_emit_wgmma},
    {&tj_op_wgmma_wait, tj_emit_wgmma_wait},
};

static bool is_producers_scalar(tj_tile_emitter *e, const tj_node *node)
{
    bool is_known = node->op == &tj_op_bind
                    || ((node->op == &tj_op_index || node->op->atom == TJ_ATOM_MAP)
                        && tj_tile_size(node->out) == 1);
    for (int i = 0; is_known && i < node->input_count; i++)
        is_known = tj_lookup(e, node->in[i]);
    return is_known
           && (node->op != &tj_op_index
               || tj_is_known(e, tj_attr_expr(node, "values"), e->bindings.count));
}

static bool is_producers(tj_tile_emitter *e, const tj_node *node, bool suits_producer)
{
    if (is_producers_scalar(e, node) || tj_holds(node, &tj_op_producer)
        || tj_holds(node, &tj_op_grid_wait))
        return true;
    if (is_in_producer(node) && !suits_producer && !node->op->region_count)
        tj_refuse(e, "the producer cannot run this");
    return is_in_producer(node) && !e->status;
}

static void emit_node(tj_tile_emitter *e, const tj_node *node)
{
    tj_atom atom = node->op->atom;
    if (atom == TJ_ATOM_INPUT || atom == TJ_ATOM_OUTPUT || atom == TJ_ATOM_CONST
        || node->op == &tj_op_shared || node->op == &tj_op_barriers)
        return;
    int row = 0;
    while (row < TJ_COUNT(emitters) && emitters[row].op != node->op)
        row++;
    bool is_listed = row < TJ_COUNT(emitters);
    if (e->is_producer && !is_producers(e, node, is_listed && emitters[row].suits_producer))
        return;
    if (is_listed)
        emitters[row].emit(e, node);
    else if (atom == TJ_ATOM_MAP)
        tj_emit_map(e, node);
    else if (atom == TJ_ATOM_IF)
        emit_branches(e, node);
    else if (node->op->region_count)
        emit_loop(e, node);
    else
        tj_emit_read(e, node);
}

static void emit_graph(tj_tile_emitter *e, const tj_graph *graph)
{
    int bindings = e->bindings.count;
    for (e->node = graph->first; e->node != graph->output && !e->status;) {
        const tj_node *node = e->node;
        emit_node(e, node);
        e->node = node->next;
    }
    e->bindings.count = bindings;
}

static bool waits_for_grid(const tj_tile_emitter *e)
{
    tj_nodes nodes = tj_all_nodes(e->grid->regions[0]);
    for (int i = 0; i < nodes.count; i++)
        if (nodes.at[i]->op == &tj_op_grid_wait && (e->is_producer || !is_in_producer(nodes.at[i])))
            return true;
    return false;
}

void tj_emit_block(tj_tile_emitter *e, bool as_producer)
{
    const tj_graph *block = e->grid->regions[0];
    e->is_producer = as_producer;
    e->registers = (tj_table){0};
    e->counters = 0;
    e->node = e->grid;
    if (!waits_for_grid(e))
        tj_line(e, "RT_GRID_WAIT();");
    tj_define_counter(e, block->inputs.at[0], tj_new_counter(e, e->kernel->blocks));
    emit_graph(e, block);
    if (!as_producer && tj_holds(e->grid, &tj_op_async_copy))
        tj_line(e, "RT_COPY_WAIT(0);");
}
