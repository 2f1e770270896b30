/* The tile operators, and what they mean when run one after another. */
#include "targets/cuda/tiles/operators.h"

#include <math.h>

#include "ir/control.h"
#include "trijet/ops.h"

#define PLACE \
    {.name = "index", .kind = TJ_ATTR_PER_AXIS}, TJ_LIST_SPEC("guards"), TJ_LIST_SPEC("limits")

tj_expr tj_attr_expr(const tj_node *node, const char *name)
{
    const tj_dims *list = tj_attr_dims(node, name);
    return list->count ? list->at[0] : tj_number(&node->graph->module->exprs, 0);
}

tj_dims tj_origin_of(const tj_node *node, const char *name, const tj_value *buffer)
{
    tj_dims origin = *tj_attr_dims(node, name);
    for (bool is_empty = !origin.count; is_empty && origin.count < tj_rank(buffer);)
        tj_dims_push(&origin, tj_number(buffer->exprs, 0));
    return origin;
}

bool tj_check_rule(tj_builder *b, bool holds, const tj_node *node, const char *rule)
{
    if (!holds)
        tj_reject(b, "%s: %s", node->op->name, rule);
    return !b->status;
}

static bool names_no_axis_from(const tj_dims *list, int first)
{
    uint64_t axes = 0;
    for (int i = 0; i < list->count; i++)
        axes |= list->at[i]->axes;
    return !(axes >> first);
}

bool tj_check_uniform(tj_builder *b, const tj_node *node)
{
    for (const tj_attr *attr = node->attrs; attr < node->attrs + node->op->attr_count; attr++)
        tj_check_rule(b, attr->kind < TJ_ATTR_DIMS || names_no_axis_from(&attr->dims, 0), node,
                      "an attribute names an axis that does not exist");
    return !b->status;
}

/* Control flow. */

static void infer_loop(tj_builder *b, tj_node *node)
{
    tj_op_scan.infer(b, node);
    tj_check_rule(b, node->output_count == tj_attr_int(node, "carried"), node,
                  "the region must give the carried values, and no others");
}

const tj_op tj_op_grid = {
    .name = "grid",
    .summary = "Runs a region on each block's number and the operands, as a GPU kernel.",
    .optional_inputs = TJ_ANY_COUNT,
    TJ_SCHEMA(TJ_NEEDED_LIST_SPEC("steps"), TJ_INT_SPEC("carried"),
              {.name = "warpgroups", .kind = TJ_ATTR_INT, .i = 1}, TJ_INT_SPEC("vector"),
              TJ_INT_SPEC("approximate")),
    .traits = TJ_HAS_EFFECT,
    .atom = TJ_ATOM_SCAN,
    .region_count = 1,
    .infer = infer_loop,
};

const tj_op tj_op_for = {
    .name = "for",
    .summary = "Runs a region on the step number and the operands; its results feed back.",
    .optional_inputs = TJ_ANY_COUNT,
    TJ_SCHEMA(TJ_NEEDED_LIST_SPEC("steps"), TJ_INT_SPEC("carried"), TJ_INT_SPEC("unroll")),
    .atom = TJ_ATOM_SCAN,
    .region_count = 1,
    .infer = infer_loop,
};

#define SWITCH(regions)                                                                            \
    {                                                                                              \
        .name = "switch",                                                                          \
        .summary = "Runs the region with the first operand's number, else the last, on the rest.", \
        .input_count = 1, .optional_inputs = TJ_ANY_COUNT,                                         \
        .traits = (regions) < TJ_MAX_BRANCHES ? TJ_MORE_REGIONS : 0, .atom = TJ_ATOM_IF,           \
        .region_count = (regions), .infer = tj_infer_branches                                      \
    }
const tj_op tj_op_switch[] = {SWITCH(2), SWITCH(3), SWITCH(4), SWITCH(5),
                              SWITCH(6), SWITCH(7), SWITCH(8)};

static void infer_producer(tj_builder *b, tj_node *node)
{
    tj_op_call.infer(b, node);
    tj_check_rule(b, !node->output_count, node, "the region can have no results");
}

const tj_op tj_op_producer = {
    .name = "producer",
    .summary = "A region of tensor copies, which a warp of its own runs ahead of the others.",
    .optional_inputs = TJ_ANY_COUNT,
    .traits = TJ_HAS_EFFECT,
    .atom = TJ_ATOM_CALL,
    .region_count = 1,
    .infer = infer_producer,
};

/* Memory. */

static tj_value *new_buffer(tj_builder *b, tj_elem elem, tj_dims shape)
{
    tj_value *undefined = tj_scalar(b, elem, tj_is_float(elem) ? NAN : 0);
    return TJ_APPLY(b, &tj_op_buffer, TJ_IN(tj_broadcast(b, undefined, shape)));
}

static tj_value *shared_body(tj_builder *b, const tj_node *node)
{
    const tj_dims *shape = tj_attr_dims(node, "shape");
    tj_elem elem = tj_attr_of(node, "of")->elem;
    int64_t span = tj_attr_int(node, "swizzle");
    tj_check_rule(b, tj_dims_static(shape), node, "the shape must be static");
    tj_check_rule(b, !span || span == 16 || span == 32 || span == 64 || span == 128, node,
                  "the swizzle must be 0, 16, 32, 64 or 128");
    if (span && !b->status)
        tj_check_rule(b,
                      shape->count >= 2 && shape->at[shape->count - 2]->number % 8 == 0
                          && shape->at[shape->count - 1]->number * tj_elem_size(elem) % span == 0,
                      node, "a swizzled buffer has a multiple of 8 rows, which fill whole slabs");
    return new_buffer(b, elem, *shape);
}

const tj_op tj_op_shared = {
    .name = "shared",
    .summary = "A buffer in a block's shared memory.",
    TJ_SCHEMA(TJ_LIST_SPEC("shape"), {.name = "of", .kind = TJ_ATTR_ELEM}, TJ_INT_SPEC("swizzle")),
    .traits = TJ_HAS_EFFECT,
    .body = shared_body,
};

tj_place tj_place_of(const tj_node *node)
{
    int first = node->op == &tj_op_tile_load ? 1 : 2, end = node->input_count;
    bool is_masked = end > first && node->in[end - 1]->type.elem.kind == TJ_BOOL;
    return (tj_place){.index = *tj_attr_dims(node, "index"),
                      .guards = *tj_attr_dims(node, "guards"),
                      .limits = *tj_attr_dims(node, "limits"),
                      .mask = is_masked ? node->in[end - 1] : NULL,
                      .positions = node->in + first,
                      .position_count = end - first - is_masked,
                      .fill = first == 1 ? tj_attr_float(node, "fill") : 0};
}

static bool check_place(tj_builder *b, const tj_node *node, const tj_place *place, int rank)
{
    for (int i = 0; i < node->input_count; i++)
        tj_check_rule(b, node->in[i]->type.is_buffer == (i == 0), node,
                      "the first operand, and no other, must be a buffer");
    for (int i = 0; i < place->position_count; i++) {
        int alone = 0;
        for (int k = 0; k < place->index.count; k++)
            alone += place->index.at[k] == tj_at(b, rank + i);
        tj_check_rule(b, alone == 1, node,
                      "each tile of positions stands alone in one entry of the index");
    }
    for (int k = 0; k < place->index.count; k++) {
        tj_expr at = place->index.at[k];
        bool is_position = at->kind == TJ_EXPR_AXIS && at->number < rank + place->position_count;
        tj_check_rule(b, is_position || !(at->axes >> rank), node,
                      "the index names an unknown axis");
    }
    return tj_check_rule(b,
                         place->guards.count == place->limits.count
                             && names_no_axis_from(&place->guards, rank)
                             && names_no_axis_from(&place->limits, rank),
                         node, "each guard needs a limit, and both may name only the tile's axes");
}

static tj_value *and_within(tj_builder *b, tj_value *on, tj_expr at, tj_expr limit)
{
    tj_expr margin = tj_least(at, tj_offset(tj_minus(limit, at), -1));
    tj_value *margins = tj_index(b, *tj_shape(on), margin);
    return tj_map2(b, TJ_AND, on, tj_map2(b, TJ_LESS_EQUAL, tj_like(b, margins, 0), margins));
}

static tj_value *pick(tj_builder *b, tj_value *list, tj_value *positions)
{
    return TJ_APPLY(b, &tj_op_read, TJ_IN(list, positions),
                    TJ_WITH(TJ_LIST("shape", *tj_shape(positions)),
                            TJ_LIST("index", TJ_DIMS(tj_at(b, tj_rank(positions))))));
}

/* Each element's row-major position in the buffer; for one that is off, the position past the end.
 */
static tj_value *locate(tj_builder *b, const tj_node *node, tj_dims shape)
{
    tj_place place = tj_place_of(node);
    const tj_value *buffer = node->in[0];
    if (!check_place(b, node, &place, shape.count))
        return node->in[0];
    tj_value *on =
        tj_broadcast(b, place.mask ? place.mask : tj_scalar(b, TJ_ELEM(TJ_BOOL), 1), shape);
    for (int i = 0; i < place.guards.count; i++)
        on = and_within(b, on, place.guards.at[i], place.limits.at[i]);
    for (int i = 0; i < place.index.count; i++)
        if (!(place.index.at[i]->axes >> shape.count))
            on = and_within(b, on, place.index.at[i], tj_dim(buffer, i));
    tj_value *flat = tj_index(b, shape, tj_number(b->exprs, 0));
    for (int i = 0; i < place.index.count; i++) {
        tj_expr at = place.index.at[i], size = tj_dim(buffer, i);
        tj_value *along;
        if (at->axes >> shape.count) { /* reading 0, 1, 2, ... wraps and checks them */
            tj_value *given = tj_broadcast(b, place.positions[at->number - shape.count], shape);
            tj_value *all = tj_index(b, TJ_DIMS(size), tj_at(b, 0));
            along = pick(b, all, tj_select(b, on, given, tj_like(b, given, 0)));
        } else {
            along = tj_index(b, shape, at);
        }
        tj_value *scaled = tj_mul(b, flat, tj_index(b, (tj_dims){0}, size));
        flat = tj_add(b, scaled, along);
    }
    return tj_select(b, on, flat, tj_index(b, (tj_dims){0}, tj_count(buffer)));
}

/* The buffer's contents as a list, with one more element for those that are off. */
static tj_value *contents_and_spare(tj_builder *b, tj_value *buffer, double fill)
{
    tj_expr count = tj_count(buffer);
    tj_value *list = tj_reshape(b, TJ_APPLY(b, &tj_op_load, TJ_IN(buffer)), TJ_DIMS(count));
    return tj_read_padded(b, list, TJ_DIMS(tj_offset(count, 1)), TJ_DIMS(tj_at(b, 0)), fill);
}

static tj_value *load_body(tj_builder *b, const tj_node *node)
{
    tj_value *positions = locate(b, node, *tj_attr_dims(node, "shape"));
    return pick(b, contents_and_spare(b, node->in[0], tj_attr_float(node, "fill")), positions);
}

const tj_op tj_op_tile_load = {
    .name = "tile_load",
    .summary = "A tile from a buffer, by an index, tiles of positions and a mask.",
    .input_count = 1,
    .optional_inputs = TJ_MAX_RANK,
    TJ_SCHEMA(TJ_LIST_SPEC("shape"), PLACE, {.name = "fill", .kind = TJ_ATTR_FLOAT}),
    .traits = TJ_HAS_EFFECT,
    .body = load_body,
};

static tj_value *store_body(tj_builder *b, const tj_node *node)
{
    tj_value *buffer = node->in[0], *tile = node->in[1];
    tj_value *positions = locate(b, node, *tj_shape(tile));
    tj_value *list = contents_and_spare(b, buffer, 0);
    list = TJ_APPLY(b, &tj_op_write, TJ_IN(list, tile, positions),
                    TJ_WITH(TJ_LIST("index", TJ_DIMS(tj_at(b, tj_rank(tile))))));
    list = tj_read(b, list, TJ_DIMS(tj_count(buffer)), TJ_DIMS(tj_at(b, 0)));
    tj_make(b, &tj_op_store, (tj_args){TJ_IN(buffer, tj_reshape(b, list, *tj_shape(buffer)))});
    return NULL;
}

const tj_op tj_op_tile_store = {
    .name = "tile_store",
    .summary = "Puts a tile into a buffer, by an index, tiles of positions and a mask.",
    .input_count = 2,
    .optional_inputs = TJ_MAX_RANK,
    TJ_SCHEMA(PLACE),
    .traits = TJ_HAS_EFFECT,
    .body = store_body,
};

static tj_value *async_copy_body(tj_builder *b, const tj_node *node)
{
    tj_value *tile = tj_tile_load(b, node->in[0], *tj_attr_dims(node, "shape"), tj_place_of(node));
    tj_tile_store(b, node->in[1], tile, (tj_place){.index = *tj_attr_dims(node, "to")});
    return NULL;
}

const tj_op tj_op_async_copy = {
    .name = "async_copy",
    .summary = "Starts to copy a tile from global to shared memory.",
    .input_count = 2,
    TJ_SCHEMA(TJ_LIST_SPEC("shape"), PLACE, TJ_LIST_SPEC("to")),
    .traits = TJ_HAS_EFFECT,
    .body = async_copy_body,
};

static tj_value *last_block_body(tj_builder *b, const tj_node *node)
{
    tj_elem i32 = TJ_ELEM(TJ_I32);
    tj_check_rule(b, tj_elem_equal(node->in[0]->type.elem, i32), node, "the counters must be i32");
    tj_place place = {.index = *tj_attr_dims(node, "at")};
    tj_value *count = tj_tile_load(b, node->in[0], (tj_dims){0}, place);
    count = tj_with_number(b, TJ_ADD, count, 1);
    tj_value *is_last =
        tj_map2(b, TJ_EQUAL, count, tj_size_scalar(b, tj_attr_expr(node, "arrivals"), i32));
    tj_tile_store(b, node->in[0], tj_select(b, is_last, tj_like(b, count, 0), count), place);
    return is_last;
}

const tj_op tj_op_last_block = {
    .name = "last_block",
    .summary = "Counts a block's arrival, and says whether it was the last.",
    .input_count = 1,
    TJ_SCHEMA(TJ_NEEDED_LIST_SPEC("at"), TJ_NEEDED_LIST_SPEC("arrivals")),
    .traits = TJ_HAS_EFFECT,
    .body = last_block_body,
};

static tj_value *barriers_body(tj_builder *b, const tj_node *node)
{
    int64_t count = tj_attr_int(node, "count"), copies = tj_attr_int(node, "copies");
    tj_check_rule(b, count > 0 && count <= 1024 && copies >= 0 && copies <= 1024, node,
                  "there may be 1 to 1024 barriers, each for up to 1024 copies");
    return new_buffer(b, TJ_ELEM(TJ_U64), TJ_NUMBERS(b->exprs, count));
}

const tj_op tj_op_barriers = {
    .name = "barriers",
    .summary = "Barriers in shared memory, which tensor copies or the compute threads arrive at.",
    TJ_SCHEMA({.name = "count", .kind = TJ_ATTR_INT, .i = 1}, TJ_INT_SPEC("copies")),
    .traits = TJ_HAS_EFFECT,
    .body = barriers_body,
};

/* Operators that change nothing when run in order. */

static tj_value *identity_body(tj_builder *b, const tj_node *node)
{
    for (int i = 0; i < node->input_count; i++) {
        tj_check_rule(b, !node->in[i]->type.is_buffer, node, "an operand is a buffer");
        if (i)
            tj_also(b, node->in[i]);
    }
    return node->input_count ? node->in[0] : NULL;
}

static tj_value *empty_body(tj_builder *b, const tj_node *node)
{
    tj_check_uniform(b, node);
    return NULL;
}

#define LAYOUT TJ_SCHEMA({.name = "layout", .kind = TJ_ATTR_TEXT, .required = true})
#define WAIT TJ_SCHEMA(TJ_INT_SPEC("pending")), .traits = TJ_HAS_EFFECT
#define ORDERED .traits = TJ_HAS_EFFECT, .body = empty_body

const tj_op tj_op_layout_cast = {"layout_cast", "A tile, which has this layout on both sides.", 1,
                                 LAYOUT, .body = identity_body};
const tj_op tj_op_relayout = {"relayout", "A tile, moved from any layout into this one.", 1, LAYOUT,
                              .body = identity_body};
const tj_op tj_op_optimization_barrier = {
    "optimization_barrier",
    "Tiles, which the CUDA compiler must have computed by now.",
    1,
    TJ_ANY_COUNT,
    .traits = TJ_HAS_EFFECT,
    .body = identity_body};
const tj_op tj_op_wgmma_wait = {"wgmma_wait",
                                "Sums, once only `pending` products are unfinished.",
                                0,
                                TJ_ANY_COUNT,
                                WAIT,
                                .body = identity_body};
const tj_op tj_op_copy_wait = {"copy_wait", "Waits until only `pending` copies are unfinished.",
                               WAIT, .body = empty_body};
const tj_op tj_op_grid_wait = {"grid_wait", "Waits for the kernels before this one.", ORDERED};
const tj_op tj_op_launch_dependents = {"launch_dependents", "Lets the next kernel start.", ORDERED};
const tj_op tj_op_barrier_arrive = {"barrier_arrive", "Ends a round of an mbarrier.", 1,
                                    TJ_SCHEMA(TJ_LIST_SPEC("slot")), ORDERED};
const tj_op tj_op_barrier_wait = {"barrier_wait", "Waits for the end of an mbarrier's round.", 1,
                                  TJ_SCHEMA(TJ_LIST_SPEC("slot"), TJ_LIST_SPEC("round")), ORDERED};

static const tj_op *const operators[] = {&tj_op_grid,
                                         &tj_op_for,
                                         tj_op_switch,
                                         &tj_op_producer,
                                         &tj_op_shared,
                                         &tj_op_tile_load,
                                         &tj_op_tile_store,
                                         &tj_op_async_copy,
                                         &tj_op_copy_wait,
                                         &tj_op_layout_cast,
                                         &tj_op_relayout,
                                         &tj_op_optimization_barrier,
                                         &tj_op_last_block,
                                         &tj_op_grid_wait,
                                         &tj_op_launch_dependents,
                                         &tj_op_barriers,
                                         &tj_op_barrier_arrive,
                                         &tj_op_barrier_wait,
                                         &tj_op_tensor_copy,
                                         &tj_op_wgmma,
                                         &tj_op_wgmma_wait};

tj_status tj_register_tile_ops(tj_registry *registry)
{
    for (int i = 0; i < TJ_COUNT(operators); i++)
        TJ_TRY(tj_register_op(registry, operators[i]));
    return TJ_OK;
}

bool tj_is_tile_op(const tj_op *op)
{
    for (int i = 0; i < TJ_COUNT(operators); i++)
        if (op == operators[i])
            return true;
    return op->atom == TJ_ATOM_IF && op != &tj_op_if;
}

tj_status tj_refuse_tile_ops(const tj_graph *graph)
{
    tj_nodes nodes = tj_all_nodes(graph);
    for (int i = 0; i < nodes.count; i++)
        if (tj_is_tile_op(nodes.at[i]->op))
            return tj_fail(graph->module->arena,
                           "%s belongs in a tile program, not in a model; see its layouts with "
                           "trijet opt --flow cuda:layouts",
                           nodes.at[i]->op->name);
    return TJ_OK;
}
