/* The atoms with regions or effects. */
#include "ir/control.h"

static void check_type(tj_builder *b, const tj_type *got, const tj_type *wanted, const char *what)
{
    if (!tj_type_equal(got, wanted))
        tj_reject(b, "%s has the type %s, which does not match %s", what,
                  tj_type_text(b->arena, got), tj_type_text(b->arena, wanted));
}

static void check_scalar(tj_builder *b, const tj_value *value, tj_kind kind, const char *what)
{
    check_type(b, &value->type, &(tj_type){.elem = TJ_ELEM(kind)}, what);
}

/* The region's inputs from `first_input` on must take the operands from `first_operand` on. */
static bool check_region(tj_builder *b, const tj_node *node, const tj_graph *region,
                         int first_operand, int first_input)
{
    int count = node->input_count - first_operand;
    if (!region->output || region->inputs.count != first_input + count)
        tj_reject(b, "the region of %s must have %d inputs and an output", node->op->name,
                  first_input + count);
    for (int i = 0; i < count && !b->status; i++)
        check_type(b, &region->inputs.at[first_input + i]->type, &node->in[first_operand + i]->type,
                   "an input of the region");
    return !b->status;
}

static void infer_call(tj_builder *b, tj_node *node)
{
    const tj_graph *region = node->regions[0];
    if (check_region(b, node, region, 0, 0))
        for (int i = 0; i < region->output->input_count; i++)
            tj_add_result(node, region->output->in[i]->type);
}

const tj_op tj_op_call = {
    .name = "call",
    .summary = "A region, run once. Targets make one kernel of it.",
    .optional_inputs = TJ_ANY_COUNT,
    .atom = TJ_ATOM_CALL,
    .region_count = 1,
    .infer = infer_call,
};

void tj_infer_branches(tj_builder *b, tj_node *node)
{
    check_scalar(b, node->in[0], node->op == &tj_op_if ? TJ_BOOL : TJ_I64, "the condition");
    for (int k = 0; k < node->op->region_count; k++)
        if (!check_region(b, node, node->regions[k], 1, 0))
            return;
    const tj_node *first = node->regions[0]->output;
    for (int k = 1; k < node->op->region_count; k++) {
        const tj_node *other = node->regions[k]->output;
        if (first->input_count != other->input_count)
            tj_reject(b, "the branches give %d and %d results", first->input_count,
                      other->input_count);
        for (int i = 0; i < first->input_count && !b->status; i++)
            check_type(b, &other->in[i]->type, &first->in[i]->type,
                       k == 1 ? "a result of the second branch" : "a result of a later branch");
    }
    for (int i = 0; i < first->input_count && !b->status; i++)
        tj_add_result(node, first->in[i]->type);
}

const tj_op tj_op_if = {
    .name = "if",
    .summary = "Runs the first region on the other operands if the first is true, else the second.",
    .input_count = 1,
    .optional_inputs = TJ_ANY_COUNT,
    .atom = TJ_ATOM_IF,
    .region_count = 2,
    .infer = tj_infer_branches,
};

/* The region's first results become the first operands of its next round. */
static int add_carried_results(tj_builder *b, tj_node *node)
{
    int64_t carried = tj_attr_int(node, "carried");
    const tj_node *output = node->regions[0]->output;
    if (carried < 0 || carried > node->input_count || carried > output->input_count)
        tj_reject(b, "%s cannot carry %lld values", node->op->name, (long long)carried);
    for (int i = 0; i < carried && !b->status; i++) {
        check_type(b, &output->in[i]->type, &node->in[i]->type, "a carried value");
        tj_add_result(node, node->in[i]->type);
    }
    return (int)carried;
}

static void add_stacked_results(tj_builder *b, tj_node *node, int first)
{
    const tj_node *output = node->regions[0]->output;
    for (int i = first; !b->status && i < output->input_count; i++) {
        tj_type stacked = {.elem = output->in[i]->type.elem, .shape = *tj_attr_dims(node, "steps")};
        for (int axis = 0; axis < tj_rank(output->in[i]); axis++)
            tj_dims_push(&stacked.shape, tj_dim(output->in[i], axis));
        tj_add_result(node, stacked);
    }
}

static void infer_scan(tj_builder *b, tj_node *node)
{
    const tj_graph *region = node->regions[0];
    const tj_dims *steps = tj_attr_dims(node, "steps");
    if (steps->count != 1 || steps->at[0]->axes)
        tj_reject(b, "\"steps\" must hold one size");
    if (!check_region(b, node, region, 0, 1)
        || !tj_require(b, steps->at[0], "the number of steps is negative"))
        return;
    check_scalar(b, region->inputs.at[0], TJ_I64, "the step number");
    add_stacked_results(b, node, add_carried_results(b, node));
}

const tj_op tj_op_scan = {
    .name = "scan",
    .summary = "Runs a region on the step number and the operands, `steps` times. The first "
               "`carried` results feed back; the others are stacked.",
    .optional_inputs = TJ_ANY_COUNT,
    TJ_SCHEMA({.name = "steps", .kind = TJ_ATTR_DIMS, .required = true},
              {.name = "carried", .kind = TJ_ATTR_INT}),
    .atom = TJ_ATOM_SCAN,
    .region_count = 1,
    .infer = infer_scan,
};

static void infer_while(tj_builder *b, tj_node *node)
{
    check_scalar(b, node->in[0], TJ_BOOL, "the condition");
    if (!check_region(b, node, node->regions[0], 0, 0))
        return;
    int carried = add_carried_results(b, node);
    const tj_dims *steps = tj_attr_dims(node, "steps");
    if (steps->count > 1 || (steps->count && steps->at[0]->kind != TJ_EXPR_SYMBOL))
        tj_reject(b, "\"steps\" must hold one symbol");
    if (carried < 1 || (!steps->count && carried != node->regions[0]->output->input_count))
        tj_reject(b, "a while carries its condition and all its results, unless it has \"steps\"");
    add_stacked_results(b, node, carried);
}

const tj_op tj_op_while = {
    .name = "while",
    .summary = "Runs a region while the first of the `carried` values is true. It binds "
               "`steps` to the number of rounds, and stacks the other results.",
    .input_count = 1,
    .optional_inputs = TJ_ANY_COUNT,
    TJ_SCHEMA({.name = "carried", .kind = TJ_ATTR_INT, .i = 1},
              {.name = "steps", .kind = TJ_ATTR_DIMS}),
    .atom = TJ_ATOM_WHILE,
    .region_count = 1,
    .infer = infer_while,
};

/* A buffer's first operand is its first contents; that of a load or a store is the buffer. */
static void infer_access(tj_builder *b, tj_node *node)
{
    tj_type other = node->in[0]->type;
    if (other.is_buffer == (node->op == &tj_op_buffer))
        tj_reject(b, "%s cannot take %s", node->op->name, tj_type_text(b->arena, &other));
    other.is_buffer = !other.is_buffer;
    if (node->op == &tj_op_store)
        check_type(b, &node->in[1]->type, &other, "the stored value");
    else
        tj_add_result(node, other);
}

const tj_op tj_op_buffer = {.name = "buffer",
                            .summary = "New mutable memory that holds the operand.",
                            .input_count = 1,
                            .traits = TJ_HAS_EFFECT,
                            .atom = TJ_ATOM_BUFFER,
                            .infer = infer_access};
const tj_op tj_op_load = {.name = "load",
                          .summary = "What a buffer holds now.",
                          .input_count = 1,
                          .traits = TJ_HAS_EFFECT,
                          .atom = TJ_ATOM_LOAD,
                          .infer = infer_access};
const tj_op tj_op_store = {.name = "store",
                           .summary = "Overwrites a buffer.",
                           .input_count = 2,
                           .traits = TJ_HAS_EFFECT,
                           .atom = TJ_ATOM_STORE,
                           .infer = infer_access};

static void infer_bind(tj_builder *b, tj_node *node)
{
    const tj_dims *symbol = tj_attr_dims(node, "symbol");
    check_scalar(b, node->in[0], TJ_I64, "the size");
    if (symbol->count != 1 || symbol->at[0]->kind != TJ_EXPR_SYMBOL)
        tj_reject(b, "\"symbol\" must hold one symbol");
}

const tj_op tj_op_bind = {
    .name = "bind",
    .summary = "Gives a new symbol a size computed from data, for the nodes after it.",
    .input_count = 1,
    TJ_SCHEMA({.name = "symbol", .kind = TJ_ATTR_DIMS, .required = true}),
    .traits = TJ_HAS_EFFECT,
    .atom = TJ_ATOM_BIND,
    .infer = infer_bind,
};

static void infer_tick(tj_builder *b, tj_node *node)
{
    (void)b;
    tj_add_result(node, (tj_type){.elem = TJ_ELEM(TJ_I64)});
}

const tj_op tj_op_tick = {.name = "tick",
                          .summary = "How many ticks have run since the model was loaded.",
                          .traits = TJ_HAS_EFFECT,
                          .atom = TJ_ATOM_TICK,
                          .infer = infer_tick};
