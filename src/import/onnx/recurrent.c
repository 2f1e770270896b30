/* RNN, GRU and LSTM, as one operator for each direction. */
#include <math.h>

#include "import/onnx/node.h"

enum { X, W, R, BIAS, LENGTHS, HIDDEN, CELL, PEEPHOLES };
enum { FORWARD, REVERSE, BOTH };

typedef struct {
    tj_onnx_node *n;
    const tj_op *op;
    int direction, direction_count, gate_count;
    bool batch_first;
    tj_expr hidden;
} layer;

/* One direction's part of an input, or null. */
static tj_value *part(tj_builder *b, const layer *l, int input, int which)
{
    tj_value *x = l->n->in[input];
    if (!x)
        return NULL;
    int axis = l->batch_first && (input == HIDDEN || input == CELL);
    tj_require_equal(b, tj_dim(x, axis), tj_number(b->exprs, l->direction_count),
                     "the numbers of directions");
    x = tj_narrow(b, x, axis, tj_number(b->exprs, which), tj_number(b->exprs, 1));
    return tj_squeeze(b, x, 1U << axis);
}

static tj_value *or_zeros(tj_builder *b, const layer *l, tj_value *x, tj_expr count)
{
    return x ? x : tj_broadcast(b, tj_like(b, l->n->in[X], 0), TJ_DIMS(count));
}

/* The two biases are added, except that a gru's reset gate scales the recurrent one of h. */
static void add_biases(tj_builder *b, const layer *l, int which, tj_value **in)
{
    tj_expr width = tj_scaled(l->hidden, l->gate_count), zero = tj_number(b->exprs, 0);
    tj_value *both = or_zeros(b, l, part(b, l, BIAS, which), tj_scaled(width, 2));
    tj_value *recurrent = tj_narrow(b, both, 0, width, width);
    if (l->op == &tj_op_gru) {
        tj_expr gates = tj_minus(width, l->hidden);
        in[TJ_RNN_EXTRA] = tj_narrow(b, recurrent, 0, gates, l->hidden);
        recurrent = tj_pad_axis(b, tj_narrow(b, recurrent, 0, zero, gates), 0, zero, l->hidden, 0);
    }
    in[TJ_RNN_BIAS] = tj_add(b, tj_narrow(b, both, 0, zero, width), recurrent);
}

static int list_operands(tj_builder *b, const layer *l, tj_value *x, int which, tj_value **in)
{
    int count = l->op->input_count;
    in[TJ_RNN_X] = x;
    in[TJ_RNN_W] = tj_move_axis(b, part(b, l, W, which), 0, 1);
    in[TJ_RNN_R] = tj_move_axis(b, part(b, l, R, which), 0, 1);
    in[TJ_RNN_HIDDEN] = or_zeros(b, l, part(b, l, HIDDEN, which), l->hidden);
    if (l->op == &tj_op_lstm)
        in[TJ_RNN_EXTRA] = or_zeros(b, l, part(b, l, CELL, which), l->hidden);
    add_biases(b, l, which, in);
    tj_value *lengths = l->n->in[LENGTHS], *peepholes = part(b, l, PEEPHOLES, which);
    if (lengths || peepholes)
        in[count++] = lengths ? lengths : tj_index(b, TJ_DIMS(tj_dim(x, 1)), tj_dim(x, 0));
    if (peepholes)
        in[count++] = peepholes;
    return count;
}

static const char *activation_name(tj_builder *b, const char *name)
{
    static const char *const known[][2] = {
        {"Sigmoid", "sigmoid"},   {"Tanh", "tanh"},         {"Relu", "relu"},
        {"Softsign", "softsign"}, {"Softplus", "softplus"}, {"HardSigmoid", "hard_sigmoid"}};
    for (int i = 0; i < TJ_COUNT(known); i++)
        if (!strcasecmp(name, known[i][0]))
            return known[i][1];
    tj_reject(b, "the activation \"%s\" is not supported", name);
    return "";
}

/* Of the supported activations, only HardSigmoid takes entries from these lists. */
static void add_parameter(tj_builder *b, const layer *l, const char *name, tj_attrs *attrs)
{
    const TjOnnx__Attribute *list =
        tj_onnx_attribute(l->n, tj_format(b->arena, "activation_%s", name), TJ_ONNX_FLOATS);
    for (size_t i = 0; list && i < list->n_floats; i++) {
        if (list->floats[i] != list->floats[0])
            tj_reject(b, "differing values in activation_%s are not supported", name);
        tj_put_attr(b->arena, attrs, TJ_FLOAT(name, list->floats[i]));
    }
}

static void add_activations(tj_builder *b, const layer *l, int which, tj_attrs *attrs)
{
    static const char *const roles[] = {"gate", "candidate", "output"};
    const TjOnnx__Attribute *names = tj_onnx_attribute(l->n, "activations", TJ_ONNX_STRINGS);
    int first = l->op == &tj_op_rnn, count = first ? 1 : l->gate_count - 1;
    if (names && (int)names->n_strings < count * l->direction_count)
        tj_reject(b, "it needs %d activations", count * l->direction_count);
    for (int i = 0; names && i < count && !b->status; i++)
        tj_put_attr(
            b->arena, attrs,
            TJ_TEXT(roles[first + i], activation_name(b, names->strings[which * count + i])));
    add_parameter(b, l, "alpha", attrs);
    add_parameter(b, l, "beta", attrs);
}

static void run_direction(tj_builder *b, const layer *l, tj_value *x, int which, tj_value **results,
                          int result_count)
{
    tj_attrs attrs = {0};
    tj_put_attr(b->arena, &attrs, TJ_INT("reverse", which || l->direction == REVERSE));
    tj_put_attr(b->arena, &attrs, TJ_FLOAT("clip", tj_onnx_float(l->n, "clip", INFINITY)));
    if (l->op == &tj_op_gru)
        tj_put_attr(b->arena, &attrs,
                    TJ_INT("reset_after", tj_onnx_int(l->n, "linear_before_reset", 0) != 0));
    add_activations(b, l, which, &attrs);
    tj_value *in[TJ_RNN_EXTRA + 3];
    int count = list_operands(b, l, x, which, in);
    tj_apply_all(b, l->op, (tj_args){in, count, attrs.at, attrs.count}, results, result_count);
}

static tj_value *import_recurrent(tj_builder *b, tj_onnx_node *n)
{
    layer l = {.n = n,
               .op = n->callee.rule->op,
               .gate_count = n->callee.rule->variant,
               .batch_first = tj_onnx_int(n, "layout", 0),
               .hidden = tj_dim(n->in[R], -1)};
    l.direction = tj_onnx_choice(n, "direction", TJ_NAMES("forward", "reverse", "bidirectional"));
    l.direction_count = l.direction == BOTH ? 2 : 1;
    if (tj_rank(n->in[X]) != 3 || tj_rank(n->in[W]) != 3 || tj_rank(n->in[R]) != 3)
        return tj_reject(b, "X, W and R must each have three axes");
    if (!tj_equals(l.hidden, tj_onnx_int(n, "hidden_size", l.hidden->number)))
        return tj_reject(b, "hidden_size does not match the weights");
    if (n->opset < 7) /* whether the first output is named */
        tj_onnx_allow(n, TJ_NAMES("output_sequence"));
    if (tj_onnx_int(n, "input_forget", 0))
        return tj_reject(b, "input_forget is not supported");
    tj_value *x = tj_move_axis(b, n->in[X], l.batch_first, 0), *results[2][3];
    int result_count = l.op == &tj_op_lstm ? 3 : 2;
    for (int which = 0; which < l.direction_count; which++)
        run_direction(b, &l, x, which, results[which], result_count);
    /* Each result gains an axis of directions before that of the batch. */
    for (int i = 0; i < result_count && !b->status; i++) {
        tj_value *parts[2];
        for (int which = 0; which < l.direction_count; which++)
            parts[which] = tj_unsqueeze(b, results[which][i], -3);
        tj_value *joined = l.direction == BOTH ? tj_concat(b, parts, 2, -3) : parts[0];
        n->out[i] = l.batch_first ? tj_move_axis(b, joined, -2, 0) : joined;
    }
    return n->out[0];
}

const tj_onnx_rule tj_onnx_recurrent_rules[] = {
    {"GRU", import_recurrent, 3, 6, &tj_op_gru, 3},
    {"LSTM", import_recurrent, 3, 8, &tj_op_lstm, 4},
    {"RNN", import_recurrent, 3, 6, &tj_op_rnn, 1},
    {0},
};
