/* LSTM and GRU: the state has the type of the result, and all else that of the accumulator. */
#include <math.h>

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

/* A gru's two biases are rounded apart, so the importer's note on how they were added is undone. */
static void split_biases(tj_lowering *l, const cell *c, tj_signal **in, tj_numbers_in *own,
                         tj_numbers_in *recurrent)
{
    *own = tj_numbers_of(l->b, in[TJ_RNN_BIAS]->constant);
    own->shape = TJ_NUMBERS(l->b->exprs, own->count);
    *recurrent = (tj_numbers_in){TJ_NEW(l->b->arena, double, own->count), own->count, own->shape};
    if (l->node->op != &tj_op_gru)
        return;
    tj_numbers_in extra = tj_numbers_of(l->b, in[TJ_RNN_EXTRA]->constant);
    for (int64_t i = 0; i < extra.count; i++)
        recurrent->at[own->count - extra.count + i] = extra.at[i];
    (void)c;
}

static tj_graph *one_step(cell *c, tj_signal **in, tj_signal *operands, int state_count,
                          tj_numbers_in *bias)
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
    tj_signal start = tj_weights(l, bias, "recurrent_bias", (tj_hw_type){0});
    c->recurrent = tj_hls4ml_product(l, states[0], w, &start, c->accum, true);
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
    tj_numbers_in own, recurrent;
    split_biases(l, &c, in, &own, &recurrent);
    tj_signal x = *in[TJ_RNN_X], w = tj_signal_of(l, in, TJ_RNN_W, "weight"), operands[3];
    tj_signal bias = tj_weights(l, &own, "bias", tj_quantizer_of(b->arena, node, TJ_RNN_BIAS));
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
    tj_graph *region = one_step(&c, in, operands, state_count, &recurrent);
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
    bool is_gru =
        node->op == &tj_op_gru && tj_attr_int(node, "reset_after") && node->in[TJ_RNN_EXTRA]->blob;
    if ((node->op != &tj_op_lstm && !is_gru) || node->input_count > node->op->input_count
        || !isinf(tj_attr_float(node, "clip")))
        return NULL;
    return node->in[TJ_RNN_W]->blob && node->in[TJ_RNN_R]->blob && node->in[TJ_RNN_BIAS]->blob
               ? lower_recurrent
               : NULL;
}
