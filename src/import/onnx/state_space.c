/* Layers that carry a state of fixed size from token to token, and from run to run. */
#include <math.h>

#include "import/onnx/node.h"

static tj_value *import_causal_conv(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0], *w = n->in[1];
    int64_t dilation = tj_onnx_int(n, "dilation", 1);
    if (tj_rank(x) != 3 || tj_rank(w) != 3 || dilation < 1)
        return tj_reject(b, "it needs an input and weights of three axes, and a positive dilation");
    tj_expr history = tj_scaled(tj_offset(tj_dim(w, 2), -1), dilation),
            one = tj_number(b->exprs, 1);
    tj_dims shape = TJ_DIMS(tj_dim(x, 0), tj_dim(x, 1), history);
    tj_value *parts[] = {
        n->in[3] ? tj_reshape(b, n->in[3], shape) : tj_filled(b, x->type.elem, shape, 0), x};
    tj_value *all = tj_concat(b, parts, 2, 2);
    n->out[1] = tj_narrow(b, all, 2, tj_dim(x, 2), history);
    tj_expr at = tj_plus(tj_at(b, 2), tj_scaled(tj_at(b, 3), dilation));
    tj_value *windows = tj_read(b, tj_widen(b, all),
                                TJ_DIMS(tj_dim(x, 0), tj_dim(x, 1), tj_dim(x, 2), tj_dim(w, 2)),
                                TJ_DIMS(tj_at(b, 0), tj_at(b, 1), at));
    w = tj_reshape(b, tj_widen(b, w), TJ_DIMS(tj_dim(x, 1), one, tj_dim(w, 2)));
    tj_value *y = tj_squeeze(b, tj_reduce(b, TJ_ADD, tj_mul(b, windows, w), 8), 8);
    y = n->in[2] ? tj_add(b, y, tj_along(b, tj_widen(b, n->in[2]), y, 1)) : y;
    if (tj_onnx_choice(n, "activation", TJ_NAMES("none", "silu", "swish")))
        y = TJ_APPLY(b, &tj_op_silu, TJ_IN(y));
    return tj_cast(b, y, x->type.elem);
}

enum { QUERY, KEY, VALUE, STATE, DECAY, BETA, INPUTS };

/* [batch, steps, heads * width] as f32[batch, steps, wanted heads, width]. */
static tj_value *by_heads(tj_builder *b, tj_value *x, tj_expr heads, tj_expr wanted)
{
    if (tj_rank(x) != 3)
        return tj_reject(b, "each sequence must have three axes");
    x = tj_split_axis(b, tj_cast(b, x, TJ_ELEM(TJ_F32)), 2, heads, tj_over(tj_dim(x, 2), heads));
    return tj_onnx_repeat_heads(b, x, 2, wanted);
}

/* The state is [batch, heads, key width, value width]. Returns the token's output. */
static tj_value *attend_to_token(tj_builder *b, tj_value **state, tj_value *const *token)
{
    tj_value *key = tj_unsqueeze(b, token[KEY], 3), *change = tj_unsqueeze(b, token[VALUE], 2);
    if (token[DECAY])
        *state = tj_mul(b, *state, tj_unsqueeze(b, tj_map(b, TJ_EXP, token[DECAY]), 3));
    if (token[BETA]) {
        change = tj_sub(b, change, tj_reduce(b, TJ_ADD, tj_mul(b, *state, key), 4));
        change = tj_mul(b, change, tj_unsqueeze(b, token[BETA], 3));
    }
    *state = tj_add(b, *state, tj_mul(b, key, change));
    tj_value *seen = tj_onnx_repeat_heads(b, *state, 1, tj_dim(token[QUERY], 1));
    return tj_merge_axes(
        b, tj_reduce(b, TJ_ADD, tj_mul(b, seen, tj_unsqueeze(b, token[QUERY], 3)), 4), 1, 4);
}

/* The results are the last state, the outputs and, if wanted, every state. */
static void scan_tokens(tj_builder *b, tj_value *const *in, tj_value **results, int count)
{
    tj_value *operands[INPUTS] = {in[STATE]}, *token[INPUTS] = {0};
    int used = 1;
    for (int i = 0; i < INPUTS; i++)
        if (in[i] && i != STATE)
            operands[used++] = in[i];
    tj_builder loop;
    tj_value **own = tj_begin_scan(b, &loop, operands, used);
    for (int i = 0, next = 1; i < INPUTS; i++)
        if (in[i] && i != STATE)
            token[i] = tj_gather(&loop, own[next++], own[-1], 1);
    results[0] = own[0];
    results[1] = attend_to_token(&loop, &results[0], token);
    results[2] = results[0];
    tj_end_scan(b, &loop, operands, tj_dim(in[QUERY], 1), 1, results, count);
}

static tj_value *import_linear_attention(tj_builder *b, tj_onnx_node *n)
{
    tj_onnx_allow(n, TJ_NAMES("chunk_size"));
    int rule =
        tj_onnx_choice(n, "update_rule", TJ_NAMES("gated_delta", "gated", "delta", "linear"));
    int64_t counts[] = {tj_onnx_required_int(n, "q_num_heads"),
                        tj_onnx_required_int(n, "kv_num_heads"), tj_onnx_int(n, "v_num_heads", 0)};
    if ((n->in[DECAY] != NULL) != (rule < 2) || (n->in[BETA] != NULL) != (rule % 2 == 0))
        return tj_reject(b, "decay and beta do not match the update_rule");
    if (counts[QUERY] < 1 || counts[KEY] < 1 || counts[VALUE] < 0)
        return tj_reject(b, "the numbers of heads must be positive");
    counts[VALUE] = counts[VALUE] ? counts[VALUE] : counts[KEY];
    tj_expr heads = tj_number(b->exprs, counts[VALUE]), one = tj_number(b->exprs, 1);
    tj_value *in[INPUTS] = {0}, *results[3];
    for (int i = QUERY; i <= VALUE; i++)
        in[i] = by_heads(b, n->in[i], tj_number(b->exprs, counts[i]),
                         tj_number(b->exprs, tj_max(counts[i], counts[VALUE])));
    in[DECAY] = n->in[DECAY] ? by_heads(b, n->in[DECAY], heads, heads) : NULL;
    if (n->in[BETA])
        in[BETA] = by_heads(b, n->in[BETA], tj_dim(n->in[BETA], 2) == one ? one : heads, heads);
    tj_dims shape = TJ_DIMS(tj_dim(in[KEY], 0), heads, tj_dim(in[KEY], 3), tj_dim(in[VALUE], 3));
    in[STATE] = n->in[STATE] ? tj_cast(b, tj_reshape(b, n->in[STATE], shape), TJ_ELEM(TJ_F32))
                             : tj_filled(b, TJ_ELEM(TJ_F32), shape, 0);
    scan_tokens(b, in, results, 2 + tj_onnx_wants(n, 2));
    tj_elem kept = n->in[n->in[STATE] ? STATE : QUERY]->type.elem;
    n->out[1] = tj_cast(b, results[0], kept);
    n->out[2] = tj_onnx_wants(n, 2) ? tj_cast(b, tj_move_axis(b, results[2], 0, 1), kept) : NULL;
    double scale = tj_onnx_float(n, "scale", 0);
    if (scale == 0)
        scale = 1 / sqrt((double)tj_onnx_number(n, shape.at[2], "the width of a head"));
    tj_value *y = tj_with_number(b, TJ_MUL, tj_move_axis(b, results[1], 0, 1), scale);
    return tj_cast(b, y, n->in[QUERY]->type.elem);
}

const tj_onnx_rule tj_onnx_state_space_rules[] = {
    {"CausalConvWithState", import_causal_conv, 2, 4},
    {"LinearAttention", import_linear_attention, 3, 6},
    {0},
};
