/* Recurrent layers. A rule's variant is the number of gates. */
#include <string.h>

#include "import/keras/quantized.h"

/* The results of one direction, with the steps in their original order. */
typedef struct {
    tj_value *output, *states[2];
    int state_count;
    bool is_sequence, is_backwards, returns_states;
} direction;

static tj_attr activation(tj_keras_layer *cell, const char *role, const char *option,
                          const char *fallback)
{
    const char *name = tj_keras_activation_name(cell, option, fallback);
    return TJ_TEXT(role, strcmp(name, "linear") ? name : tj_op_identity.name);
}

static tj_attrs attributes_of(tj_builder *b, tj_keras_layer *cell, bool is_backwards)
{
    const tj_op *op = cell->rule->op;
    tj_attrs attrs = {0};
    tj_put_attr(b->arena, &attrs, TJ_INT("reverse", is_backwards));
    tj_put_attr(b->arena, &attrs, TJ_FLOAT("alpha", tj_keras_hard_sigmoid_slope(cell)));
    tj_put_attr(b->arena, &attrs, activation(cell, "candidate", "activation", "tanh"));
    if (op != &tj_op_rnn)
        tj_put_attr(b->arena, &attrs, activation(cell, "gate", "recurrent_activation", "sigmoid"));
    if (op == &tj_op_lstm)
        tj_put_attr(b->arena, &attrs, activation(cell, "output", "activation", "tanh"));
    if (op == &tj_op_gru)
        tj_put_attr(b->arena, &attrs,
                    TJ_INT("reset_after", tj_keras_flag(cell->o, "reset_after", false)));
    return attrs;
}

static tj_value *gates(tj_builder *b, tj_value *w, tj_expr units, int first, int count)
{
    return tj_narrow(b, w, -1, tj_scaled(units, first), tj_scaled(units, count));
}

/* Keras orders an LSTM's gates i f c o, and the operator i o f c. */
static tj_keras_weights gate_weights(tj_keras_layer *cell, const char *role, tj_value *raw,
                                     tj_expr units)
{
    tj_builder *b = cell->model->b;
    tj_keras_weights w = tj_keras_unscaled(b, tj_keras_quantize(cell, role, raw));
    if (!raw || cell->rule->op != &tj_op_lstm)
        return w;
    tj_value *parts[3];
    parts[0] = gates(b, w.values, units, 0, 1);
    parts[1] = gates(b, w.values, units, 3, 1);
    parts[2] = gates(b, w.values, units, 1, 2);
    w.values = tj_concat(b, parts, 3, -1);
    return w;
}

static tj_value *marked_as(tj_builder *b, tj_keras_weights w, tj_value *values)
{
    w.values = values;
    return tj_keras_marked(b, w);
}

/* The recurrent biases of z and r join those of the input, in a sum that is left unfolded so that
 * a target can round each. */
static void split_gru_bias(tj_builder *b, tj_keras_weights both, tj_expr units, tj_value **in)
{
    tj_value *rows[2];
    for (int i = 0; i < 2; i++)
        rows[i] = tj_gather(b, both.values, tj_scalar(b, TJ_ELEM(TJ_I64), i), 0);
    in[TJ_RNN_EXTRA] = marked_as(b, both, gates(b, rows[1], units, 2, 1));
    tj_value *parts[] = {gates(b, rows[1], units, 0, 2), NULL};
    parts[1] = tj_keras_filled(b, both.values->type.elem, &TJ_DIMS(units), 0);
    rows[1] = tj_concat(b, parts, 2, 0);
    for (int i = 0; i < 2; i++)
        rows[i] = marked_as(b, both, rows[i]);
    tj_node *sum = tj_make(b, &tj_op_map[TJ_ADD], (tj_args){rows, 2});
    in[TJ_RNN_BIAS] = sum ? sum->out : rows[0];
}

static void read_weights(tj_builder *b, tj_keras_layer *cell, tj_value **in)
{
    tj_expr units = tj_keras_sizes(cell->o, "units", 1, 0).at[0],
            all = tj_scaled(units, cell->rule->variant);
    bool has_two = cell->rule->op == &tj_op_gru && tj_keras_flag(cell->o, "reset_after", false);
    tj_value *raw = tj_keras_weight(cell, "kernel", &TJ_DIMS(tj_dim(in[TJ_RNN_X], -1), all));
    in[TJ_RNN_W] = tj_keras_marked(b, gate_weights(cell, "kernel", raw, units));
    raw = tj_keras_weight(cell, "recurrent_kernel", &TJ_DIMS(units, all));
    in[TJ_RNN_R] = tj_keras_marked(b, gate_weights(cell, "recurrent", raw, units));
    tj_dims shape = has_two ? TJ_DIMS(tj_number(b->exprs, 2), all) : TJ_DIMS(all);
    raw = tj_keras_flag(cell->o, "use_bias", true) ? tj_keras_weight(cell, "bias", &shape) : NULL;
    tj_keras_weights bias = gate_weights(cell, "bias", raw, units);
    in[TJ_RNN_HIDDEN] = in[TJ_RNN_EXTRA] = tj_keras_filled(b, cell->elem, &TJ_DIMS(units), 0);
    if (raw && has_two)
        split_gru_bias(b, bias, units, in);
    else
        in[TJ_RNN_BIAS] =
            raw ? tj_keras_marked(b, bias) : tj_keras_filled(b, cell->elem, &TJ_DIMS(all), 0);
    tj_keras_allow(cell->o,
                   TJ_KERAS_NAMES("dropout", "recurrent_dropout", "implementation",
                                  "unit_forget_bias", "use_cudnn", "enable_caching_device"));
}

/* Skipped steps repeat the last output, of which there is none at the start. */
static tj_value *blank_masked(tj_builder *b, tj_value *steps, tj_value *mask, bool blanks_all,
                              bool is_backwards)
{
    tj_value *shown = tj_cast(b, mask, steps->type.elem);
    if (!blanks_all) {
        shown = is_backwards ? tj_flip(b, shown, 0) : shown;
        shown = TJ_APPLY(b, &tj_op_cumsum, TJ_IN(shown), TJ_WITH(TJ_INT("axis", 0)));
        shown = is_backwards ? tj_flip(b, shown, 0) : shown;
    }
    shown = tj_unsqueeze(b, tj_cast(b, shown, TJ_ELEM(TJ_BOOL)), -1);
    return tj_select(b, shown, steps, tj_like(b, steps, 0));
}

static tj_value *output_of(tj_builder *b, const direction *d, tj_value *steps, tj_value *mask,
                           bool blanks_all, bool starts_at_zero)
{
    bool blanks = mask && (blanks_all || !starts_at_zero);
    if (!d->is_sequence && !blanks)
        return d->states[0];
    steps = blanks ? blank_masked(b, steps, mask, blanks_all, d->is_backwards) : steps;
    if (d->is_sequence)
        return tj_move_axis(b, steps, 0, 1);
    tj_expr last = d->is_backwards ? tj_number(b->exprs, 0) : tj_offset(tj_dim(steps, 0), -1);
    return tj_squeeze(b, tj_narrow(b, steps, 0, last, tj_number(b->exprs, 1)), 1);
}

/* The layer RNN has a cell; the others have its options themselves. */
static tj_keras_layer cell_of(tj_builder *b, tj_keras_layer *l)
{
    tj_keras_layer cell = *l;
    if (!l->rule->op) {
        cell = tj_keras_wrapped(l, "cell", "cell");
        if (tj_keras_prepare(&cell) && !tj_has_suffix(cell.rule->class_name, "Cell"))
            tj_reject(b, "it is no cell");
        b->status = tj_wrap(b->status, "its %s", tj_keras_class(cell.description));
    } else {
        cell.store = tj_keras_part_store(l->store, "cell", NULL);
    }
    return cell;
}

static direction run(tj_builder *b, tj_keras_layer *l, tj_value *x, tj_value *mask,
                     tj_keras_tensors states, bool is_half)
{
    direction d = {.is_sequence = tj_keras_flag(l->o, "return_sequences", false),
                   .is_backwards = tj_keras_flag(l->o, "go_backwards", false),
                   .returns_states = tj_keras_flag(l->o, "return_state", false)};
    bool blanks_all = tj_keras_flag(l->o, "zero_output_for_mask", false);
    tj_keras_allow(l->o, TJ_KERAS_NAMES("unroll"));
    tj_keras_forbid(l->o, TJ_KERAS_NAMES("stateful", "time_major"));
    tj_keras_layer cell = cell_of(b, l);
    if (b->status || !x || tj_rank(x) != 3)
        return (direction){tj_reject(b, "its input needs the axes [batch, steps, features]")};
    const tj_op *op = cell.rule->op;
    d.state_count = op == &tj_op_lstm ? 2 : 1;
    if (states.count && states.count != d.state_count)
        return (direction){tj_reject(b, "it has %d states, not %d", d.state_count, states.count)};
    tj_value *in[TJ_RNN_EXTRA + 2] = {tj_move_axis(b, x, 1, 0)}, *results[3];
    read_weights(b, &cell, in);
    for (int i = 0; i < states.count; i++)
        in[TJ_RNN_HIDDEN + i] = tj_cast(b, states.at[i].value, cell.elem);
    in[op->input_count] = mask = mask ? tj_move_axis(b, mask, 1, 0) : NULL;
    tj_attrs attrs = attributes_of(b, &cell, d.is_backwards);
    tj_apply_all(b, op, (tj_args){in, op->input_count + !!mask, attrs.at, attrs.count}, results,
                 1 + d.state_count);
    memcpy(d.states, results + 1, (size_t)d.state_count * sizeof *results);
    d.output =
        output_of(b, &d, results[0], mask, is_half ? d.is_sequence : blanks_all, !states.count);
    tj_keras_refuse_unread(cell.o);
    return d;
}

/* Keras 2 lists them among the inputs. */
static tj_keras_tensors initial_states(tj_keras_layer *l)
{
    tj_keras_tensors states = tj_keras_keyword(l, "initial_state");
    return l->in.count > 1 ? (tj_keras_tensors){l->in.at + 1, l->in.count - 1} : states;
}

static tj_value *mask_of(tj_keras_layer *l)
{
    return l->x ? tj_keras_mask(l, "mask", l->in.at[0]) : NULL;
}

static void add_states(tj_builder *b, tj_keras_layer *l, const direction *d)
{
    for (int i = 0; i < d->state_count && d->returns_states; i++)
        TJ_PUSH(b->arena, l->more, (tj_keras_tensor){d->states[i]});
}

/* Keras gives a sequence in the order in which it was computed. */
static tj_value *as_computed(tj_builder *b, const direction *d, bool is_flipped)
{
    return d->is_sequence && d->is_backwards != is_flipped ? tj_flip(b, d->output, 1) : d->output;
}

static tj_value *import_recurrent(tj_builder *b, tj_keras_layer *l)
{
    tj_value *mask = mask_of(l);
    direction d = run(b, l, l->x, mask, initial_states(l), false);
    l->mask = tj_keras_sequence_mask(l, d.is_sequence ? mask : NULL);
    add_states(b, l, &d);
    return as_computed(b, &d, false);
}

static direction run_half(tj_builder *b, tj_keras_layer *l, int which, tj_value *mask,
                          tj_keras_tensors states)
{
    bool is_own = which && tj_keras_option(l->o, "backward_layer");
    tj_keras_layer half = tj_keras_wrapped(l, is_own ? "backward_layer" : "layer",
                                           which ? "backward_layer" : "forward_layer");
    if (which && !is_own) {
        const json_t *config = json_object_get(half.description, "config");
        bool goes_back = json_is_true(json_object_get(config, "go_backwards"));
        half.keywords = tj_json_keep(b->arena, json_pack("{sb}", "go_backwards", !goes_back));
    }
    if (!tj_keras_prepare(&half) || half.rule->import != import_recurrent)
        return (direction){tj_reject(b, "the layer that it wraps is not recurrent")};
    states.count /= 2;
    states.at = which && states.count ? states.at + states.count : states.at;
    direction d = run(b, &half, l->x, mask, states, true);
    tj_keras_refuse_unread(half.o);
    return d;
}

static tj_value *import_bidirectional(tj_builder *b, tj_keras_layer *l)
{
    enum { CONCAT, SUM, MUL, AVERAGE };
    tj_value *mask = mask_of(l), *y[2];
    tj_keras_tensors states = initial_states(l);
    direction halves[2];
    for (int i = 0; i < 2; i++) {
        halves[i] = run_half(b, l, i, mask, states);
        y[i] = as_computed(b, &halves[i], i);
    }
    l->mask = tj_keras_sequence_mask(l, halves[0].is_sequence ? mask : NULL);
    bool is_apart = json_is_null(json_object_get(l->o->config, "merge_mode"));
    int mode = tj_keras_choice(l->o, "merge_mode", TJ_KERAS_NAMES("concat", "sum", "mul", "ave"));
    if (is_apart)
        TJ_PUSH(b->arena, l->more, (tj_keras_tensor){y[1], l->mask});
    for (int i = 0; i < 2; i++)
        add_states(b, l, &halves[i]);
    if (is_apart || mode == CONCAT)
        return is_apart ? y[0] : tj_concat(b, y, 2, -1);
    tj_value *merged = tj_map2(b, mode == MUL ? TJ_MUL : TJ_ADD, y[0], y[1]);
    return mode == AVERAGE ? tj_with_number(b, TJ_MUL, merged, 0.5) : merged;
}

static tj_value *import_lone_cell(tj_builder *b, tj_keras_layer *l)
{
    (void)l;
    return tj_reject(b, "a cell is supported only inside an RNN layer");
}

enum { RECURRENT = TJ_KERAS_MANY_INPUTS | TJ_KERAS_IN_QKERAS };

const tj_keras_rule tj_keras_recurrent_rules[] = {
    {"Bidirectional", import_bidirectional, RECURRENT},
    {"GRU", import_recurrent, RECURRENT, 3, &tj_op_gru},
    {"GRUCell", import_lone_cell, RECURRENT, 3, &tj_op_gru},
    {"LSTM", import_recurrent, RECURRENT, 4, &tj_op_lstm},
    {"LSTMCell", import_lone_cell, RECURRENT, 4, &tj_op_lstm},
    {"RNN", import_recurrent, TJ_KERAS_MANY_INPUTS},
    {"SimpleRNN", import_recurrent, RECURRENT, 1, &tj_op_rnn},
    {"SimpleRNNCell", import_lone_cell, RECURRENT, 1, &tj_op_rnn},
    {0},
};
