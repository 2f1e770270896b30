/* Building tile programs as straight code: a stack of open regions, each of which takes the values
 * that it needs from the one around it. */
#include "targets/cuda/tiles/operators.h"
#include "trijet/ops.h"

/* A node whose regions are being built. */
typedef struct {
    const tj_op *op;
    tj_attrs attrs;
    tj_graph *outer;
    tj_values operands;
    int carried;
    int first_operand, first_input; /* where the two lists start to correspond */
    TJ_VEC(tj_graph *) regions;     /* the last is open */
} open_node;

typedef struct {
    tj_builder b;
    TJ_VEC(open_node) open;
    int bound_count;
} program_builder;

static program_builder *program_of(const tj_builder *b)
{
    return b->capture_context;
}

static open_node *innermost(const tj_builder *b)
{
    return &program_of(b)->open.at[program_of(b)->open.count - 1];
}

tj_value *tj_add_input(tj_graph *graph, tj_type type)
{
    tj_builder at = tj_builder_for(graph);
    at.before =
        graph->inputs.count ? graph->inputs.at[graph->inputs.count - 1]->node->next : graph->first;
    return tj_input(&at, NULL, type);
}

/* The value as the first `depth` open nodes' innermost region sees it. */
static tj_value *seen_within(program_builder *p, int depth, tj_value *value)
{
    if (!depth)
        return value;
    open_node *node = &p->open.at[depth - 1];
    tj_graph *region = node->regions.at[node->regions.count - 1];
    if (value->node->graph == region)
        return value;
    value = seen_within(p, depth - 1, value);
    if (value->node->graph != node->outer)
        return value; /* of a region that has ended; the builder refuses it */
    int i = node->first_operand + node->carried;
    while (i < node->operands.count && node->operands.at[i] != value)
        i++;
    if (i == node->operands.count) {
        TJ_PUSH(p->b.arena, node->operands, value);
        for (int k = 0; k < node->regions.count; k++)
            tj_add_input(node->regions.at[k], value->type);
    }
    return region->inputs.at[i - node->first_operand + node->first_input];
}

static tj_value *capture(void *context, tj_value *outer)
{
    program_builder *p = context;
    if (!outer->blob)
        return seen_within(p, p->open.count, outer);
    tj_tensor tensor = tj_tensor_of(outer);
    return tj_constant(&p->b, &tensor);
}

static void open_region(tj_builder *b, open_node *node)
{
    b->graph = tj_graph_new(b->graph->module);
    TJ_PUSH(b->arena, node->regions, b->graph);
    if (node->first_input)
        tj_add_input(b->graph, (tj_type){.elem = TJ_ELEM(TJ_I64)});
    for (int i = node->first_operand; i < node->operands.count; i++)
        tj_add_input(b->graph, node->operands.at[i]->type);
}

static void begin(tj_builder *b, const tj_op *op, tj_args args)
{
    open_node node = {.op = op,
                      .outer = b->graph,
                      .first_operand = op->atom == TJ_ATOM_IF,
                      .first_input = op->atom == TJ_ATOM_SCAN};
    for (int i = 0; i < args.attr_count; i++)
        tj_put_attr(b->arena, &node.attrs, args.attrs[i]);
    for (int i = 0; i < args.input_count; i++)
        TJ_PUSH(b->arena, node.operands, args.in[i]);
    node.carried = args.input_count - node.first_operand;
    TJ_PUSH(b->arena, program_of(b)->open, node);
    open_region(b, innermost(b));
}

static void end(tj_builder *b, tj_value **results, int count)
{
    tj_output(b, results, NULL, count);
    open_node node = *innermost(b);
    program_of(b)->open.count--;
    b->graph = node.outer;
    const tj_op *op = node.op;
    while (op->region_count < node.regions.count && op->traits & TJ_MORE_REGIONS)
        op++;
    if (op->region_count != node.regions.count)
        tj_reject(b, "%s cannot have %d regions", op->name, node.regions.count);
    tj_apply_all(b, op,
                 (tj_args){node.operands.at, node.operands.count, node.attrs.at, node.attrs.count,
                           node.regions.at},
                 results, count);
}

static tj_expr bind(tj_builder *b, tj_value *scalar, const char *name)
{
    tj_expr symbol = tj_symbol(b->exprs, name);
    tj_make(b, &tj_op_bind, (tj_args){TJ_IN(scalar), TJ_WITH(TJ_LIST("symbol", TJ_DIMS(symbol)))});
    return symbol;
}

tj_builder *tj_tiles_begin(tj_module *module, tj_grid grid, tj_expr *block)
{
    program_builder *p = TJ_NEW(module->arena, program_builder, 1);
    tj_builder *b = &p->b;
    *b = tj_builder_for(tj_graph_new(module));
    b->verbatim = true;
    b->capture = capture;
    b->capture_context = p;
    begin(
        b, &tj_op_grid,
        (tj_args){TJ_WITH(TJ_LIST("steps", TJ_DIMS(grid.blocks)),
                          TJ_INT("warpgroups", grid.warpgroups ? grid.warpgroups : 1),
                          TJ_INT("vector", grid.vector), TJ_INT("approximate", grid.approximate))});
    *block = bind(b, b->graph->inputs.at[0], "tile_block");
    return b;
}

tj_value *tj_global_buffer(tj_builder *b, tj_elem elem, tj_dims shape)
{
    return tj_add_input(program_of(b)->open.at[0].outer, (tj_type){elem, true, shape});
}

static bool is_written(const tj_value *buffer)
{
    TJ_EACH_USE(use, buffer) {
        const tj_node *user = use->node;
        for (int i = 0; i < user->op->region_count; i++) {
            const tj_values *inputs = &user->regions[i]->inputs;
            if (is_written(inputs->at[use->operand + inputs->count - user->input_count]))
                return true;
        }
        if (user->op == &tj_op_tile_store || user->op == &tj_op_last_block)
            return true;
    }
    return false;
}

tj_status tj_tiles_end(tj_builder *b, tj_graph **program)
{
    if (program_of(b)->open.count != 1)
        return tj_fail(b->arena, "a region of the tile program is still open");
    end(b, NULL, 0);
    tj_values written = {0};
    for (int i = 0; i < b->graph->inputs.count && !b->status; i++)
        if (is_written(b->graph->inputs.at[i]))
            TJ_PUSH(b->arena, written, b->graph->inputs.at[i]);
    *program = b->graph;
    return tj_output(b, written.at, NULL, written.count);
}

static void take_carried(const tj_builder *b, tj_value **carried)
{
    for (int i = 0; i < innermost(b)->carried; i++)
        carried[i] = b->graph->inputs.at[innermost(b)->first_input + i];
}

tj_expr tj_for_begin(tj_builder *b, tj_expr steps, int unroll, tj_value **carried, int count)
{
    const char *name = tj_format(b->arena, "tile_step%d", program_of(b)->open.count - 1);
    begin(b, &tj_op_for,
          (tj_args){carried, count,
                    TJ_WITH(TJ_LIST("steps", TJ_DIMS(steps)), TJ_INT("carried", count),
                            TJ_INT("unroll", unroll))});
    take_carried(b, carried);
    return bind(b, b->graph->inputs.at[0], name);
}

void tj_while_begin(tj_builder *b, tj_value **carried, int count)
{
    begin(b, &tj_op_while, (tj_args){carried, count, TJ_WITH(TJ_INT("carried", count))});
    take_carried(b, carried);
}

void tj_for_end(tj_builder *b, tj_value **carried)
{
    end(b, carried, innermost(b)->carried);
}

void tj_branch_begin(tj_builder *b, tj_value *selector)
{
    begin(b, selector->type.elem.kind == TJ_BOOL ? &tj_op_if : tj_op_switch,
          (tj_args){TJ_IN(selector)});
}

void tj_branch_next(tj_builder *b, tj_value *const *results, int count)
{
    tj_output(b, results, NULL, count);
    open_region(b, innermost(b));
}

void tj_branch_end(tj_builder *b, tj_value **results, int count)
{
    if (innermost(b)->regions.count == 1 && !count)
        tj_branch_next(b, NULL, 0);
    end(b, results, count);
}

void tj_producer_begin(tj_builder *b)
{
    begin(b, &tj_op_producer, (tj_args){0});
}

void tj_producer_end(tj_builder *b)
{
    end(b, NULL, 0);
}

tj_value *tj_is_below(tj_builder *b, tj_expr x, tj_expr y)
{
    tj_value *left = tj_index(b, (tj_dims){0}, x);
    return tj_map2(b, TJ_LESS, left, tj_index(b, (tj_dims){0}, y));
}

tj_expr tj_bind_scalar(tj_builder *b, tj_value *scalar)
{
    return bind(b, tj_cast(b, tj_reshape(b, scalar, (tj_dims){0}), TJ_ELEM(TJ_I64)),
                tj_format(b->arena, "tile_bound%d", program_of(b)->bound_count++));
}

#define MAKE(b, op, ...) tj_make(b, op, (tj_args){__VA_ARGS__})
#define PLACE_ATTRS(place)                                              \
    TJ_LIST("index", (place).index), TJ_LIST("guards", (place).guards), \
        TJ_LIST("limits", (place).limits)

tj_value *tj_shared_buffer(tj_builder *b, tj_elem elem, tj_dims shape, int swizzle)
{
    return TJ_APPLY(
        b, &tj_op_shared,
        TJ_WITH(TJ_LIST("shape", shape), TJ_TYPE("of", elem), TJ_INT("swizzle", swizzle)));
}

static tj_values access_operands(tj_builder *b, tj_value *buffer, tj_value *tile,
                                 const tj_place *place)
{
    tj_values in = {0};
    TJ_PUSH(b->arena, in, buffer);
    if (tile)
        TJ_PUSH(b->arena, in, tile);
    for (int i = 0; i < place->position_count; i++)
        TJ_PUSH(b->arena, in, place->positions[i]);
    if (place->mask)
        TJ_PUSH(b->arena, in, place->mask);
    return in;
}

tj_value *tj_tile_load(tj_builder *b, tj_value *buffer, tj_dims shape, tj_place place)
{
    tj_values in = access_operands(b, buffer, NULL, &place);
    return TJ_APPLY(
        b, &tj_op_tile_load, in.at, in.count,
        TJ_WITH(TJ_LIST("shape", shape), PLACE_ATTRS(place), TJ_FLOAT("fill", place.fill)));
}

void tj_tile_store(tj_builder *b, tj_value *buffer, tj_value *tile, tj_place place)
{
    tj_values in = access_operands(b, buffer, tile, &place);
    MAKE(b, &tj_op_tile_store, in.at, in.count, TJ_WITH(PLACE_ATTRS(place)));
}

void tj_async_copy(tj_builder *b, tj_value *global, tj_value *shared, tj_dims shape, tj_place from,
                   tj_dims to)
{
    if (from.mask || from.position_count || from.fill != 0)
        tj_reject(b, "an asynchronous copy has no mask or positions, and fills with 0");
    MAKE(b, &tj_op_async_copy, TJ_IN(global, shared),
         TJ_WITH(TJ_LIST("shape", shape), PLACE_ATTRS(from), TJ_LIST("to", to)));
}

void tj_copy_wait(tj_builder *b, int pending)
{
    MAKE(b, &tj_op_copy_wait, TJ_WITH(TJ_INT("pending", pending)));
}

tj_value *tj_layout_cast(tj_builder *b, tj_value *tile, const char *layout)
{
    return TJ_APPLY(b, &tj_op_layout_cast, TJ_IN(tile), TJ_WITH(TJ_TEXT("layout", layout)));
}

void tj_optimization_barrier(tj_builder *b, tj_value **tiles, int count)
{
    tj_apply_all(b, &tj_op_optimization_barrier, (tj_args){tiles, count}, tiles, count);
}

tj_value *tj_last_block(tj_builder *b, tj_value *counters, tj_expr at, tj_expr arrivals)
{
    return TJ_APPLY(b, &tj_op_last_block, TJ_IN(counters),
                    TJ_WITH(TJ_LIST("at", TJ_DIMS(at)), TJ_LIST("arrivals", TJ_DIMS(arrivals))));
}

void tj_grid_wait(tj_builder *b)
{
    MAKE(b, &tj_op_grid_wait, 0);
}

void tj_launch_dependents(tj_builder *b)
{
    MAKE(b, &tj_op_launch_dependents, 0);
}

tj_value *tj_barriers(tj_builder *b, int count, int copies)
{
    return TJ_APPLY(b, &tj_op_barriers, TJ_WITH(TJ_INT("count", count), TJ_INT("copies", copies)));
}

void tj_barrier_arrive(tj_builder *b, tj_value *barriers, tj_expr slot)
{
    MAKE(b, &tj_op_barrier_arrive, TJ_IN(barriers), TJ_WITH(TJ_LIST("slot", TJ_DIMS(slot))));
}

void tj_barrier_wait(tj_builder *b, tj_value *barriers, tj_expr slot, tj_expr round)
{
    MAKE(b, &tj_op_barrier_wait, TJ_IN(barriers),
         TJ_WITH(TJ_LIST("slot", TJ_DIMS(slot)), TJ_LIST("round", TJ_DIMS(round))));
}

void tj_tensor_copy(tj_builder *b, tj_value *global, tj_value *shared, tj_box box,
                    tj_value *barriers, tj_expr slot)
{
    MAKE(b, &tj_op_tensor_copy, TJ_IN(global, shared, barriers),
         TJ_WITH(TJ_LIST("origin", box.origin), TJ_LIST("box", box.box), TJ_LIST("to", box.to),
                 TJ_LIST("slot", TJ_DIMS(slot)), TJ_LIST("sizes", box.sizes),
                 TJ_LIST("strides", box.strides), TJ_LIST("steps", box.steps),
                 TJ_LIST("offset", box.offset ? TJ_DIMS(box.offset) : (tj_dims){0})));
}

tj_value *tj_wgmma(tj_builder *b, tj_value *sum, tj_factors factors)
{
    return TJ_APPLY(b, &tj_op_wgmma, TJ_IN(sum, factors.a, factors.b),
                    TJ_WITH(TJ_INT("depth", factors.depth), TJ_LIST("a_at", factors.a_at),
                            TJ_LIST("b_at", factors.b_at), TJ_INT("b_is_kn", factors.b_is_kn)));
}

void tj_wgmma_wait(tj_builder *b, tj_value **sums, int count, int pending)
{
    tj_apply_all(b, &tj_op_wgmma_wait, (tj_args){sums, count, TJ_WITH(TJ_INT("pending", pending))},
                 sums, count);
}
