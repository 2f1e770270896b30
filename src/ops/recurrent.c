/* Recurrent layers. The inputs of all steps are projected by one product before the loop, so a
 * step is left with the product of its hidden state, and the gates. */
#include <math.h>
#include <string.h>

#include "ops/families.h"
#include "trijet/quantizers.h"

enum { MAX_STATES = 2, MAX_FIXED = 3 };

/* What a step sees: the states, which it overwrites, and the tensors that no step changes. */
typedef struct {
    const tj_node *node;
    int state_count, fixed_count;
    tj_value *states[MAX_STATES], *fixed[MAX_FIXED];
} cell;

typedef void cell_step(tj_builder *b, cell *c, tj_value *projected);

/* Applies the activation that the attribute `role` names. */
static tj_value *activate(tj_builder *b, const cell *c, const char *role, tj_value *x)
{
    static const tj_op *const choices[] = {
        &tj_op_sigmoid,  &tj_op_map[TJ_TANH], &tj_op_relu, &tj_op_softsign, &tj_op_softplus,
        &tj_op_identity, &tj_op_elu,          &tj_op_selu, &tj_op_silu,     &tj_op_gelu};
    const char *name = tj_attr_of(c->node, role)->text;
    if (!strcmp(name, tj_op_hard_sigmoid.name))
        return TJ_APPLY(b, &tj_op_hard_sigmoid, TJ_IN(x),
                        TJ_WITH(*tj_attr_of(c->node, "alpha"), *tj_attr_of(c->node, "beta")));
    for (int i = 0; i < TJ_COUNT(choices); i++)
        if (!strcmp(name, choices[i]->name))
            return TJ_APPLY(b, choices[i], TJ_IN(x));
    return tj_reject(b, "the activation \"%s\" is not supported", name);
}

static tj_value *gate(tj_builder *b, const cell *c, const char *role, tj_value *x)
{
    double clip = tj_attr_float(c->node, "clip");
    return activate(b, c, role, isinf(clip) ? x : tj_clamp(b, x, -clip, clip));
}

/* `count` of the pieces, each as wide as the hidden state, that lie along the last axis. */
static tj_value *pieces(tj_builder *b, const cell *c, tj_value *x, int first, int count)
{
    tj_expr width = tj_dim(c->states[0], -1);
    return tj_narrow(b, x, -1, tj_scaled(width, first), tj_scaled(width, count));
}

/* A sequence that has ended, or in reverse not begun, keeps its states and gives zeros. A step that
 * a mask skips gives the state. */
static void mask_finished(tj_builder *b, tj_value *time, tj_value *lengths, const cell *before,
                          tj_value **results)
{
    bool is_mask = lengths->type.elem.kind == TJ_BOOL;
    tj_value *active = is_mask ? tj_unsqueeze(b, tj_gather(b, lengths, time, 0), -1)
                               : tj_map2(b, TJ_LESS, time,
                                         tj_unsqueeze(b, tj_cast(b, lengths, time->type.elem), -1));
    for (int i = 0; i < before->state_count; i++)
        results[i] = tj_select(b, active, results[i], before->states[i]);
    tj_value **output = &results[before->state_count];
    *output = is_mask ? results[0] : tj_select(b, active, *output, tj_like(b, *output, 0));
}

/* The region's inputs are the step, the states, the fixed tensors, the projections and lengths. */
static tj_graph *one_step(tj_builder *outer, const tj_values *operands, cell c, cell_step *step,
                          tj_expr steps)
{
    tj_builder region = tj_begin_region(outer), *b = &region;
    tj_value *time = tj_input(b, NULL, (tj_type){.elem = TJ_ELEM(TJ_I64)});
    for (int i = 0; i < operands->count; i++)
        tj_input(b, NULL, operands->at[i]->type);
    tj_value **in = b->graph->inputs.at + 1;
    int used = 0;
    for (int i = 0; i < c.state_count; i++)
        c.states[i] = in[used++];
    for (int i = 0; i < c.fixed_count; i++)
        c.fixed[i] = in[used++];
    if (tj_attr_int(c.node, "reverse"))
        time = tj_sub(b, tj_index(b, (tj_dims){0}, tj_offset(steps, -1)), time);
    cell before = c;
    step(b, &c, tj_gather(b, in[used++], time, 0));
    tj_value *results[MAX_STATES + 1] = {c.states[0], c.states[1]};
    results[c.state_count] = c.states[0];
    if (used < operands->count)
        mask_finished(b, time, in[used], &before, results);
    return tj_end_region(outer, b, results, c.state_count + 1);
}

static tj_value *run(tj_builder *b, cell c, cell_step *step, int gate_count)
{
    const tj_node *node = c.node;
    tj_value *const *in = node->in, *x = in[TJ_RNN_X];
    tj_expr hidden = tj_dim(in[TJ_RNN_R], 0), steps = tj_dim(x, 0);
    if (tj_rank(x) != 3)
        return tj_reject(b, "a sequence must have the axes [steps, batch, features]");
    for (int i = TJ_RNN_W; i <= TJ_RNN_R; i++)
        tj_require_equal(b, tj_dim(in[i], -1), tj_scaled(hidden, gate_count),
                         "the sizes of the weights and the gates");
    tj_values operands = {0};
    for (int i = 0; i < c.state_count; i++)
        TJ_PUSH(b->arena, operands, tj_broadcast(b, c.states[i], TJ_DIMS(tj_dim(x, 1), hidden)));
    for (int i = 0; i < c.fixed_count; i++)
        TJ_PUSH(b->arena, operands, c.fixed[i]);
    TJ_PUSH(b->arena, operands, TJ_APPLY(b, &tj_op_dense, TJ_IN(x, in[TJ_RNN_W], in[TJ_RNN_BIAS])));
    if (node->input_count > node->op->input_count) {
        tj_value *lengths = in[node->op->input_count];
        int first = lengths->type.elem.kind != TJ_BOOL;
        TJ_PUSH(b->arena, operands, tj_reshape(b, lengths, tj_dims_range(tj_shape(x), first, 2)));
    }
    tj_graph *region = one_step(b, &operands, c, step, steps);
    tj_value *results[MAX_STATES + 1];
    tj_apply_all(
        b, &tj_op_scan,
        (tj_args){operands.at, operands.count, .regions = &region,
                  TJ_WITH(TJ_LIST("steps", TJ_DIMS(steps)), TJ_INT("carried", c.state_count))},
        results, c.state_count + 1);
    for (int i = 0; i < c.state_count; i++)
        tj_also(b, results[i]);
    tj_value *all = results[c.state_count];
    return tj_attr_int(node, "reverse") ? tj_flip(b, all, 0) : all;
}

static void rnn_step(tj_builder *b, cell *c, tj_value *projected)
{
    tj_value *sum = tj_add(b, tj_matmul(b, c->states[0], c->fixed[0]), projected);
    c->states[0] = gate(b, c, "candidate", sum);
}

static tj_value *rnn_body(tj_builder *b, const tj_node *node)
{
    return run(b, (cell){node, 1, 1, {node->in[TJ_RNN_HIDDEN]}, {node->in[TJ_RNN_R]}}, rnn_step, 1);
}

/* Fixed: the recurrent weights, the recurrent bias of h, and, where the reset comes before the
 * product, the weights of h apart from the others. */
static void gru_step(tj_builder *b, cell *c, tj_value *projected)
{
    tj_value *hidden = c->states[0], *recurrent = tj_matmul(b, hidden, c->fixed[0]), *gates[2];
    for (int i = 0; i < 2; i++) {
        tj_value *own = pieces(b, c, recurrent, i, 1);
        gates[i] = gate(b, c, "gate", tj_add(b, own, pieces(b, c, projected, i, 1)));
    }
    tj_value *update = gates[0], *reset = gates[1], *memory;
    if (tj_attr_int(c->node, "reset_after"))
        memory = tj_mul(b, tj_add(b, pieces(b, c, recurrent, 2, 1), c->fixed[1]), reset);
    else
        memory = tj_add(b, tj_matmul(b, tj_mul(b, reset, hidden), c->fixed[2]), c->fixed[1]);
    tj_value *fresh = gate(b, c, "candidate", tj_add(b, memory, pieces(b, c, projected, 2, 1)));
    c->states[0] = tj_add(b, fresh, tj_mul(b, update, tj_sub(b, hidden, fresh)));
}

static tj_value *gru_body(tj_builder *b, const tj_node *node)
{
    tj_value *r = node->in[TJ_RNN_R];
    cell c = {node, 1, 2, {node->in[TJ_RNN_HIDDEN]}, {r, node->in[TJ_RNN_EXTRA]}};
    if (!tj_attr_int(node, "reset_after")) {
        c.fixed[0] = pieces(b, &c, r, 0, 2);
        c.fixed[c.fixed_count++] = pieces(b, &c, r, 2, 1);
    }
    return run(b, c, gru_step, 3);
}

enum { INPUT_GATE, OUTPUT_GATE, FORGET_GATE, CANDIDATE };

static tj_value *lstm_gate(tj_builder *b, const cell *c, tj_value *sums, int which)
{
    tj_value *sum = pieces(b, c, sums, which, 1);
    if (c->fixed_count > 1)
        sum = tj_add(b, sum, tj_mul(b, pieces(b, c, c->fixed[1], which, 1), c->states[1]));
    return gate(b, c, "gate", sum);
}

static void lstm_step(tj_builder *b, cell *c, tj_value *projected)
{
    tj_value *sums = tj_add(b, tj_matmul(b, c->states[0], c->fixed[0]), projected);
    tj_value *kept = tj_mul(b, lstm_gate(b, c, sums, FORGET_GATE), c->states[1]);
    tj_value *fresh = gate(b, c, "candidate", pieces(b, c, sums, CANDIDATE, 1));
    c->states[1] = tj_add(b, kept, tj_mul(b, lstm_gate(b, c, sums, INPUT_GATE), fresh));
    tj_value *shown = lstm_gate(b, c, sums, OUTPUT_GATE);
    c->states[0] = tj_mul(b, shown, activate(b, c, "output", c->states[1]));
}

static tj_value *lstm_body(tj_builder *b, const tj_node *node)
{
    enum { PEEPHOLES = TJ_RNN_EXTRA + 2 };
    cell c = {node, 2, 1, {node->in[TJ_RNN_HIDDEN], node->in[TJ_RNN_EXTRA]}, {node->in[TJ_RNN_R]}};
    if (node->input_count > PEEPHOLES)
        c.fixed[c.fixed_count++] = node->in[PEEPHOLES];
    return run(b, c, lstm_step, 4);
}

/* Alpha and beta are those of any hard_sigmoid among the activations. */
#define SCHEMA(...)                                                   \
    TJ_SCHEMA({.name = "reverse", .kind = TJ_ATTR_INT},               \
              {.name = "clip", .kind = TJ_ATTR_FLOAT, .f = INFINITY}, \
              {.name = "alpha", .kind = TJ_ATTR_FLOAT, .f = 0.2F},    \
              {.name = "beta", .kind = TJ_ATTR_FLOAT, .f = 0.5},      \
              {.name = "candidate", .kind = TJ_ATTR_TEXT, .text = "tanh"}, __VA_ARGS__)

const tj_op tj_op_rnn = {
    .name = "rnn",
    .summary = "A plain recurrent layer.",
    .input_count = TJ_RNN_EXTRA,
    .optional_inputs = 1,
    SCHEMA(),
    .body = rnn_body,
};

const tj_op tj_op_gru = {
    .name = "gru",
    .summary = "A layer of gated recurrent units.",
    .input_count = TJ_RNN_EXTRA + 1,
    .optional_inputs = 1,
    SCHEMA({.name = "gate", .kind = TJ_ATTR_TEXT, .text = "sigmoid"},
           {.name = "reset_after", .kind = TJ_ATTR_INT}),
    .body = gru_body,
};

const tj_op tj_op_lstm = {
    .name = "lstm",
    .summary = "A long short-term memory layer.",
    .input_count = TJ_RNN_EXTRA + 1,
    .optional_inputs = 2,
    SCHEMA({.name = "gate", .kind = TJ_ATTR_TEXT, .text = "sigmoid"},
           {.name = "output", .kind = TJ_ATTR_TEXT, .text = "tanh"}),
    .body = lstm_body,
};

const tj_op *const tj_recurrent_ops[] = {&tj_op_rnn, &tj_op_gru, &tj_op_lstm, NULL};
