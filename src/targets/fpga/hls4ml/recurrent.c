/* LSTM and GRU: the state has the type of the result, and all else that of the accumulator. */
#include <math.h>
#include <string.h>

#include "targets/fpga/hls4ml/arithmetic.h"

typedef struct {
    tj_lowering *l;
    tj_hw_type accum, result;
    int64_t units;
    tj_signal projected, recurrent; /* of one step */
} cell;

static tj_signal in_accum(const cell *c, tj_signal x)
{
    return tj_cast_to(c->l, x, c->accum.elem, "accum", true);
}

static tj_signal in_state(const cell *c, tj_signal x)
{
    return tj_cast_to(c->l, x, c->result.elem, "state", true);
}

static tj_signal piece(const cell *c, tj_signal x, int which)
{
    tj_exprs *pool = c->l->b->exprs;
    return tj_moved(x, tj_narrow(c->l->b, x.value, -1, tj_number(pool, which * c->units),
                                 tj_number(pool, c->units)));
}

static tj_signal activated(const cell *c, const char *role, tj_signal x)
{
    return in_accum(c, tj_hls4ml_activate(c->l, tj_attr_of(c->l->node, role)->text, x));
}

static tj_signal gate(const cell *c, const char *role, int which, tj_signal recurrent)
{
    return activated(
        c, role, in_accum(c, tj_combine(c->l, TJ_ADD, piece(c, c->projected, which), recurrent)));
}

static void lstm_step(const cell *c, tj_signal *states)
{
    enum { INPUT, OUTPUT, FORGET, CANDIDATE, GATES };
    tj_signal gates[GATES];
    for (int i = 0; i < GATES; i++)
        gates[i] = gate(c, i == CANDIDATE ? "candidate" : "gate", i, piece(c, c->recurrent, i));
    tj_signal fresh = tj_combine(c->l, TJ_MUL, gates[CANDIDATE], gates[INPUT]);
    states[1] = in_state(
        c, tj_combine(c->l, TJ_ADD, fresh, tj_combine(c->l, TJ_MUL, states[1], gates[FORGET])));
    states[0] =
        in_state(c, tj_combine(c->l, TJ_MUL, gates[OUTPUT], activated(c, "output", states[1])));
}

static void gru_step(const cell *c, tj_signal *states)
{
    tj_lowering *l = c->l;
    tj_signal update = gate(c, "gate", 0, piece(c, c->recurrent, 0));
    tj_signal reset = gate(c, "gate", 1, piece(c, c->recurrent, 1));
    tj_signal memory = in_accum(c, tj_combine(l, TJ_MUL, reset, piece(c, c->recurrent, 2)));
    tj_signal fresh = gate(c, "candidate", 2, memory);
    fresh = tj_combine(l, TJ_MUL, fresh, tj_combine(l, TJ_SUB, tj_exactly(l, 1), update));
    states[0] = in_state(c, tj_combine(l, TJ_ADD, fresh, tj_combine(l, TJ_MUL, states[0], update)));
}

static tj_value *two_biases_body(tj_builder *b, const tj_node *node)
{
    tj_value *operands[TJ_RNN_EXTRA + 1], *both = node->in[TJ_RNN_EXTRA], *results[2];
    tj_expr units = tj_dim(node->in[TJ_RNN_R], 0), gates = tj_scaled(units, 2),
            zero = tj_number(b->exprs, 0);
    memcpy(operands, node->in, sizeof operands);
    operands[TJ_RNN_BIAS] =
        tj_add(b, operands[TJ_RNN_BIAS],
               tj_pad_axis(b, tj_narrow(b, both, 0, zero, gates), 0, zero, units, 0));
    operands[TJ_RNN_EXTRA] = tj_narrow(b, both, 0, gates, units);
    tj_apply_all(b, &tj_op_gru,
                 (tj_args){operands, TJ_COUNT(operands), node->attrs, node->op->attr_count},
                 results, 2);
    tj_also(b, results[1]);
    return results[0];
}

const tj_op tj_op_gru_with_two_biases = {
    .name = "gru_with_two_biases",
    .summary = "A gru that resets after its product, with a recurrent bias for every gate.",
    .input_count = TJ_RNN_EXTRA + 1,
    TJ_SCHEMA({.name = "reverse", .kind = TJ_ATTR_INT},
              {.name = "reset_after", .kind = TJ_ATTR_INT, .i = 1},
              {.name = "alpha", .kind = TJ_ATTR_FLOAT}, {.name = "beta", .kind = TJ_ATTR_FLOAT},
              {.name = "gate", .kind = TJ_ATTR_TEXT}, {.name = "candidate", .kind = TJ_ATTR_TEXT}),
    .body = two_biases_body,
};

static bool is_in_hls4ml(const tj_node *node)
{
    const tj_attr *clip = tj_find_attr(node->attrs, node->op->attr_count, "clip");
    bool fits = node->input_count == node->op->input_count && (!clip || isinf(clip->f));
    for (const tj_attr *attr = node->attrs; attr < node->attrs + node->op->attr_count; attr++)
        fits &= attr->kind != TJ_ATTR_TEXT
                || tj_has_word("sigmoid tanh relu softplus softsign hard_sigmoid", attr->text);
    return fits;
}

tj_status tj_hls4ml_split_gru_bias(tj_builder *b, tj_node *gru)
{
    if (!is_in_hls4ml(gru) || !tj_attr_int(gru, "reset_after") || tj_rank(gru->in[TJ_RNN_BIAS]) != 1
        || tj_rank(gru->in[TJ_RNN_EXTRA]) != 1)
        return TJ_OK;
    const tj_op *op = &tj_op_gru_with_two_biases;
    tj_value *operands[TJ_RNN_EXTRA + 1], *sum = gru->in[TJ_RNN_BIAS], *results[2];
    memcpy(operands, gru->in, sizeof operands);
    tj_expr gates = tj_scaled(tj_dim(gru->in[TJ_RNN_R], 0), 2);
    tj_value *recurrent =
        tj_pad_axis(b, gru->in[TJ_RNN_EXTRA], 0, gates, tj_number(b->exprs, 0), 0);
    bool is_sum = tj_is(sum, &tj_op_map[TJ_ADD]); /* as an importer leaves it */
    operands[TJ_RNN_BIAS] = is_sum ? sum->node->in[0] : sum;
    operands[TJ_RNN_EXTRA] = is_sum ? tj_add(b, recurrent, sum->node->in[1]) : recurrent;
    tj_attrs attrs = {0};
    for (int i = 0; i < op->attr_count; i++)
        TJ_PUSH(b->arena, attrs, *tj_attr_of(gru, op->attrs[i].name));
    tj_apply_all(b, op, (tj_args){operands, TJ_COUNT(operands), attrs.at, attrs.count}, results, 2);
    if (!b->status)
        tj_copy_notes(results[0]->node, gru);
    return tj_replace_all(b, gru, results);
}

static tj_graph *one_step(cell *c, tj_signal **in, tj_signal *operands, int state_count)
{
    tj_lowering *l = c->l;
    tj_builder *outer = l->b, inner = tj_begin_region(outer);
    l->b = &inner;
    tj_value *step = tj_input(&inner, NULL, (tj_type){.elem = TJ_ELEM(TJ_I64)});
    tj_signal states[3];
    for (int i = 0; i <= state_count; i++)
        states[i] = tj_moved(operands[i], tj_input(&inner, NULL, operands[i].value->type));
    c->projected =
        tj_moved(states[state_count], tj_gather(&inner, states[state_count].value, step, 0));
    tj_signal w = tj_signal_of(l, in, TJ_RNN_R, "recurrent_weight");
    tj_signal bias = state_count == 1 ? tj_signal_of(l, in, TJ_RNN_EXTRA, "recurrent_bias") : w;
    c->recurrent =
        tj_hls4ml_product(l, states[0], w, state_count == 1 ? &bias : NULL, c->accum, true);
    (state_count == 2 ? lstm_step : gru_step)(c, states);
    tj_value *results[] = {states[0].value, states[1].value, states[0].value};
    results[state_count] = states[0].value;
    l->b = outer;
    return tj_end_region(outer, &inner, results, state_count + 1);
}

static tj_signal lower_recurrent(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    tj_builder *b = l->b;
    cell c = {l, tj_hls4ml_type(l, "accum"), tj_hls4ml_type(l, "result"),
              tj_dim(node->out, -1)->number};
    int state_count = node->op == &tj_op_lstm ? 2 : 1;
    bool is_reversed = tj_attr_int(node, "reverse");

    tj_signal x = *in[TJ_RNN_X], w = tj_signal_of(l, in, TJ_RNN_W, "weight"), operands[3];
    tj_signal bias = tj_signal_of(l, in, TJ_RNN_BIAS, "bias");
    x.value = is_reversed ? tj_flip(b, x.value, 0) : x.value;
    operands[state_count] = tj_hls4ml_product(l, x, w, &bias, c.accum, false);
    tj_signal any = {NULL, NULL, tj_lowest(c.result.elem), tj_highest(c.result.elem), TJ_PLAIN};
    tj_value *values[3], *results[3];
    for (int i = 0; i < state_count; i++) {
        tj_value *start = in_state(&c, tj_signal_of(l, in, TJ_RNN_HIDDEN + i, "result")).value;
        operands[i] = tj_moved(
            any, tj_broadcast(b, start, TJ_DIMS(tj_dim(x.value, 1), tj_number(b->exprs, c.units))));
    }
    if (b->status)
        return x;
    tj_graph *region = one_step(&c, in, operands, state_count);
    for (int i = 0; i <= state_count; i++)
        values[i] = operands[i].value;
    tj_apply_all(b, &tj_op_scan,
                 (tj_args){values, state_count + 1, .regions = &region,
                           TJ_WITH(TJ_LIST("steps", TJ_DIMS(tj_dim(x.value, 0))),
                                   TJ_INT("carried", state_count))},
                 results, state_count + 1);
    for (int i = 0; i < state_count; i++)
        TJ_PUSH(b->arena, l->also, tj_moved(any, results[i]));
    return tj_moved(any, is_reversed ? tj_flip(b, results[state_count], 0) : results[state_count]);
}

tj_rule tj_hls4ml_recurrent_rule(const tj_node *node)
{
    bool is_gru = node->op == &tj_op_gru_with_two_biases && node->in[TJ_RNN_EXTRA]->blob;
    if ((node->op != &tj_op_lstm && !is_gru) || !is_in_hls4ml(node)
        || tj_rank(node->in[TJ_RNN_BIAS]) != 1)
        return NULL;
    return node->in[TJ_RNN_W]->blob && node->in[TJ_RNN_R]->blob && node->in[TJ_RNN_BIAS]->blob
               ? lower_recurrent
               : NULL;
}
