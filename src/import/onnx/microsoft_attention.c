/* The attention operators of the domain com.microsoft. Heads are [batch, heads, steps, features].
 */
#include <math.h>

#include "import/onnx/node.h"

enum { QUERY, KEY, VALUE };
enum { BATCH, HEADS, STEPS, FEATURES };

typedef struct {
    tj_value *in[3];
    tj_value *bias, *is_seen; /* either may be null */
} attention;

static tj_expr head_count(tj_builder *b, tj_onnx_node *n, const char *name)
{
    int64_t count = tj_onnx_required_int(n, name);
    if (count < 1)
        tj_reject(b, "%s must be positive", name);
    return tj_number(b->exprs, tj_max(count, 1));
}

static double scale_of(tj_onnx_node *n, const attention *a)
{
    double scale = tj_onnx_float(n, "scale", 0);
    tj_expr width = tj_dim(a->in[QUERY], FEATURES);
    return scale != 0 ? scale : 1 / sqrt((double)tj_onnx_number(n, width, "the size of a head"));
}

static void add_bias(tj_builder *b, attention *a, tj_value *bias)
{
    if (bias)
        a->bias = a->bias ? tj_add(b, a->bias, tj_widen(b, bias)) : tj_widen(b, bias);
}

/* A mask with the sizes of the scores, or 1, as the fast kernel needs it. */
static tj_value *fitted(tj_builder *b, const attention *a, tj_value *mask)
{
    tj_dims scores = *tj_shape(a->in[QUERY]);
    scores.at[FEATURES] = tj_dim(a->in[KEY], STEPS);
    return tj_rank(mask) > scores.count ? mask : tj_align(b, mask, &scores);
}

static tj_value *as_result(tj_builder *b, const attention *a, tj_value *y)
{
    y = tj_merge_axes(b, tj_move_axis(b, y, HEADS, STEPS), 2, 4);
    return tj_cast(b, y, a->in[QUERY]->type.elem);
}

static tj_value *attend(tj_builder *b, tj_onnx_node *n, const attention *a)
{
    tj_value *in[TJ_SDPA_SECOND_MASK + 1];
    int count = 0;
    for (; count <= VALUE; count++) {
        tj_value *x = tj_widen(b, a->in[count]);
        tj_dims shape = *tj_shape(x);
        shape.at[BATCH] = tj_dim(a->in[QUERY], BATCH);
        shape.at[STEPS] = tj_dim(a->in[count ? KEY : QUERY], STEPS);
        in[count] = tj_reshape(b, x, shape);
    }
    if (a->bias)
        in[count++] = fitted(b, a, a->bias);
    if (a->is_seen)
        in[count++] = fitted(b, a, a->is_seen);
    return as_result(
        b, a, TJ_APPLY(b, &tj_op_sdpa, in, count, TJ_WITH(TJ_FLOAT("scale", scale_of(n, a)))));
}

/* [queries, keys]: how far each key lies after a query, if the first query is at 0. */
static tj_value *lead_of_keys(tj_builder *b, const attention *a)
{
    return tj_index(b, TJ_DIMS(tj_dim(a->in[QUERY], STEPS), tj_dim(a->in[KEY], STEPS)),
                    tj_minus(tj_at(b, 1), tj_at(b, 0)));
}

/* A vector holds where each sequence ends, and then perhaps where each starts. */
static tj_value *between_ends(tj_builder *b, const attention *a, tj_value *ends)
{
    const tj_value *q = a->in[QUERY];
    tj_expr batch = tj_dim(q, BATCH), zero = tj_number(b->exprs, 0);
    tj_value *key = tj_index(b, TJ_DIMS(tj_dim(a->in[KEY], STEPS)), tj_at(b, 0));
    ends = tj_cast(b, ends, key->type.elem);
    tj_value *is_seen =
        tj_map2(b, TJ_LESS, key, tj_along(b, tj_narrow(b, ends, 0, zero, batch), q, BATCH));
    tj_expr rest = tj_minus(tj_count(ends), batch);
    if (rest == zero)
        return is_seen;
    tj_require(b, tj_minus(batch, rest), "a mask_index of 3 * batch + 2 entries is not supported");
    tj_value *starts =
        tj_read_padded(b, ends, TJ_DIMS(batch), TJ_DIMS(tj_plus(tj_at(b, 0), batch)), 0);
    return tj_map2(b, TJ_AND, is_seen,
                   tj_map2(b, TJ_LESS_EQUAL, tj_along(b, starts, q, BATCH), key));
}

static void add_masks(tj_builder *b, tj_onnx_node *n, attention *a, tj_value *mask, tj_expr past)
{
    double fill = tj_onnx_float(n, "mask_filter_value", -10000);
    if (tj_onnx_int(n, "unidirectional", 0)) {
        tj_value *lead = lead_of_keys(b, a);
        a->is_seen = tj_map2(b, TJ_LESS_EQUAL, lead, tj_size_scalar(b, past, lead->type.elem));
    }
    if (!mask)
        return;
    if (tj_rank(mask) < 1 || tj_rank(mask) > 3)
        tj_reject(b, "a mask of rank %d is not supported", tj_rank(mask));
    tj_value *is_seen = tj_rank(mask) == 1 ? between_ends(b, a, mask)
                                           : tj_map2(b, TJ_LESS, tj_like(b, mask, 0), mask);
    for (int rank = tj_rank(is_seen); rank < 4; rank++)
        is_seen = tj_unsqueeze(b, is_seen, 1);
    tj_value *none = tj_widen(b, tj_like(b, a->in[QUERY], 0));
    add_bias(b, a, tj_select(b, is_seen, none, tj_like(b, none, fill)));
}

static tj_value *after_past(tj_builder *b, tj_value *past, tj_value *x)
{
    if (!past || tj_rank(past) != tj_rank(x))
        return past ? tj_reject(b, "the past must have the axes [batch, heads, steps, features]")
                    : x;
    tj_dims shape = *tj_shape(x);
    shape.at[STEPS] = tj_dim(past, STEPS);
    return tj_concat(b, (tj_value *[]){tj_reshape(b, past, shape), x}, 2, STEPS);
}

/* Cuts queries, keys and values of the given widths from the last axis. */
static void unpack(tj_builder *b, tj_value *all, const tj_dims *widths, tj_value **parts)
{
    tj_expr start = tj_number(b->exprs, 0);
    for (int i = QUERY; i <= VALUE; start = tj_plus(start, widths->at[i++]))
        parts[i] = tj_narrow(b, all, -1, start, widths->at[i]);
    tj_require_equal(b, start, tj_dim(all, -1), "the widths of the parts and of the whole");
}

/* From the projections of Attention and QAttention on. */
static tj_value *attend_packed(tj_builder *b, tj_onnx_node *n, tj_value *all, tj_value *mask,
                               tj_value *past, tj_value *bias)
{
    if (tj_onnx_int(n, "do_rotary", 0) || tj_onnx_int(n, "past_present_share_buffer", 0))
        return tj_reject(b, "do_rotary and past_present_share_buffer are not supported");
    tj_dims widths = tj_onnx_list(n, TJ_ONNX_NO_INPUT, "qkv_hidden_sizes");
    tj_expr third = tj_over_int(tj_dim(all, -1), 3), heads = head_count(b, n, "num_heads");
    attention a = {0};
    unpack(b, all, widths.count == 3 ? &widths : &TJ_DIMS(third, third, third), a.in);
    for (int i = QUERY; i <= VALUE; i++) {
        a.in[i] = tj_onnx_split_heads(b, a.in[i], heads);
        if (i != QUERY && past)
            a.in[i] = after_past(b, tj_squeeze(b, tj_pick(b, past, 0, i - KEY), 1), a.in[i]);
    }
    if (b->status)
        return NULL;
    n->out[1] = tj_onnx_wants(n, 1) ? tj_stack(b, a.in + KEY, 2, 0) : NULL;
    add_bias(b, &a, bias);
    add_masks(b, n, &a, mask, past ? tj_dim(past, -2) : tj_number(b->exprs, 0));
    return attend(b, n, &a);
}

static tj_value *import_attention(tj_builder *b, tj_onnx_node *n)
{
    tj_value *all = TJ_APPLY(b, &tj_op_dense, n->in, n->in[2] ? 3 : 2);
    return attend_packed(b, n, all, n->in[3], n->in[4], n->in[5]);
}

static tj_value *import_quantized_attention(tj_builder *b, tj_onnx_node *n)
{
    tj_value *const *in = n->in;
    tj_value *all = tj_onnx_scaled_product(b, in[0], in[1], in[3], in[4], in[6], in[7]);
    return attend_packed(b, n, tj_add(b, all, in[2]), in[5], in[8], NULL);
}

/* One of the three, which may lie packed in an earlier input, or be in heads already. */
static tj_value *projection(tj_builder *b, tj_onnx_node *n, int which, tj_expr heads,
                            tj_expr *start)
{
    int holder = which;
    while (!n->in[holder])
        holder--;
    tj_value *x = n->in[holder];
    if (tj_rank(x) == 5)
        x = tj_merge_axes(b, tj_pick(b, x, 3, which - holder), 2, 5);
    else if (holder != which)
        return tj_reject(b, "its input %d is missing", which);
    tj_expr first = *start,
            width = tj_rank(x) == 4 ? tj_times(heads, tj_dim(x, -1)) : tj_dim(x, -1);
    *start = tj_plus(first, width);
    if (tj_rank(x) == 4)
        return x;
    return tj_onnx_split_heads(
        b, n->in[3] ? tj_add(b, x, tj_narrow(b, n->in[3], 0, first, width)) : x, heads);
}

static tj_value *import_multi_head(tj_builder *b, tj_onnx_node *n)
{
    enum { MASK = 4, BIAS, PAST };
    tj_expr heads = head_count(b, n, "num_heads"), zero = tj_number(b->exprs, 0), start = zero;
    attention a = {0};
    for (int i = QUERY; i <= VALUE; i++) {
        a.in[i] = projection(b, n, i, heads, &start);
        if (i != QUERY)
            a.in[i] = n->out[i] = after_past(b, n->in[PAST + i - KEY], a.in[i]);
    }
    if (b->status)
        return NULL;
    add_bias(b, &a, n->in[BIAS]);
    add_masks(b, n, &a, n->in[MASK], n->in[PAST] ? tj_dim(n->in[PAST], STEPS) : zero);
    return attend(b, n, &a);
}

/* The tables are [positions, pairs], and the positions [batch, steps]. */
static tj_value *rotate(tj_builder *b, tj_value *x, tj_value *const *tables, tj_value *positions,
                        tj_expr pairs, bool interleaved)
{
    tj_value *angles[2];
    for (int i = 0; i < 2; i++) {
        angles[i] = tj_narrow(b, tables[i], -1, tj_number(b->exprs, 0), pairs);
        angles[i] =
            tj_unsqueeze(b, tj_with_rank(b, tj_gather(b, angles[i], positions, 0), 3), HEADS);
    }
    return tj_onnx_rotate(b, x, angles[0], angles[1], interleaved);
}

/* A single position is that of the first step. */
static tj_value *all_positions(tj_builder *b, tj_value *given, const tj_value *x)
{
    tj_value *steps = tj_index(b, TJ_DIMS(tj_dim(x, STEPS)), tj_at(b, 0));
    return tj_equals(tj_count(given), 1) || tj_rank(given) < 2 ? tj_add(b, given, steps) : given;
}

static tj_value *import_rotary_embedding(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0];
    if (tj_onnx_int(n, "is_packed_batching", 0) || tj_onnx_float(n, "scale", 1) != 1)
        return tj_reject(b, "is_packed_batching and scale are not supported");
    int64_t width = tj_onnx_int(n, "rotary_embedding_dim", 0),
            given = tj_onnx_int(n, "num_heads", 0);
    tj_expr pairs = width ? tj_number(b->exprs, width / 2) : tj_dim(n->in[2], -1);
    tj_expr heads =
        width ? tj_number(b->exprs, given) : tj_over(tj_dim(x, -1), tj_scaled(pairs, 2));
    x = tj_rank(x) == 4 ? x : tj_onnx_split_heads(b, x, heads);
    x = rotate(b, x, n->in + 2, all_positions(b, n->in[1], x), pairs,
               tj_onnx_int(n, "interleaved", 0));
    return tj_rank(n->in[0]) == 4 ? x : tj_merge_axes(b, tj_move_axis(b, x, HEADS, STEPS), 2, 4);
}

enum { PAST = 3, LENGTHS = 5, TOTAL, TABLES, POSITIONS = 9, SCORE_BIAS, SINK };

/* The first `kept` steps of the past, then the new ones, then zeros. */
static tj_value *updated_cache(tj_builder *b, tj_value *past, tj_value *x, tj_value *kept,
                               tj_expr length)
{
    tj_dims shape = *tj_shape(x);
    shape.at[STEPS] = length;
    tj_value *step = tj_index(b, TJ_DIMS(length, tj_number(b->exprs, 1)), tj_at(b, 0));
    tj_value *own = tj_sub(b, step, kept), *zero = tj_like(b, x, 0);
    tj_value *last = tj_size_scalar(b, tj_offset(tj_dim(x, STEPS), -1), own->type.elem);
    tj_value *nearest = tj_map2(b, TJ_MIN, tj_with_number(b, TJ_MAX, own, 0), last);
    tj_value *fresh = tj_take_along(b, x, nearest, STEPS);
    fresh = tj_select(b, tj_map2(b, TJ_EQUAL, nearest, own), fresh, zero);
    if (!past)
        return fresh;
    for (int axis = 0; axis <= FEATURES; axis++)
        if (axis != STEPS)
            tj_require_equal(b, tj_dim(past, axis), shape.at[axis], "the past and the new steps");
    past = tj_read_padded(b, past, shape, tj_own_index(b, shape.count), 0);
    return tj_select(b, tj_with_number(b, TJ_LESS, own, 0), past, fresh);
}

/* Capped scores, and a sink that takes a share of each softmax, have no fast kernel. */
static tj_value *attend_spelled_out(tj_builder *b, tj_onnx_node *n, const attention *a, double cap)
{
    tj_value *q = tj_widen(b, a->in[QUERY]), *in[3];
    for (int i = KEY; i <= VALUE; i++)
        in[i] = tj_onnx_repeat_heads(b, tj_widen(b, a->in[i]), HEADS, tj_dim(q, HEADS));
    tj_value *x = tj_matmul(b, q, tj_move_axis(b, in[KEY], STEPS, FEATURES));
    x = tj_with_number(b, TJ_MUL, x, scale_of(n, a));
    if (cap > 0)
        x = tj_with_number(b, TJ_MUL, tj_map(b, TJ_TANH, tj_with_number(b, TJ_DIV, x, cap)), cap);
    x = a->bias ? tj_add(b, x, a->bias) : x;
    x = tj_select(b, a->is_seen, x, tj_like(b, x, -INFINITY));
    tj_value *sink = n->in[SINK]
                         ? tj_along(b, tj_widen(b, n->in[SINK]), x, HEADS)
                         : tj_like(b, x, tj_onnx_int(n, "smooth_softmax", 0) == 1 ? 0 : -INFINITY);
    tj_value *peak = tj_map2(b, TJ_MAX, tj_reduce(b, TJ_MAX, x, 1U << 3), sink);
    x = tj_map(b, TJ_EXP, tj_sub(b, x, peak));
    tj_value *total = tj_reduce(b, TJ_ADD, x, 1U << 3);
    x = tj_div(b, x, tj_add(b, total, tj_map(b, TJ_EXP, tj_sub(b, sink, peak))));
    return as_result(b, a, tj_matmul(b, x, in[VALUE]));
}

static void grouped_projections(tj_builder *b, tj_onnx_node *n, attention *a)
{
    tj_expr heads[] = {head_count(b, n, "num_heads"), head_count(b, n, "kv_num_heads")};
    tj_expr width = tj_over(tj_dim(n->in[QUERY], -1), tj_plus(heads[0], tj_scaled(heads[1], 2)));
    tj_expr shared = tj_times(width, heads[1]);
    memcpy(a->in, n->in, sizeof a->in);
    if (!n->in[KEY] || !n->in[VALUE])
        unpack(b, n->in[QUERY], &TJ_DIMS(tj_times(width, heads[0]), shared, shared), a->in);
    for (int i = QUERY; i <= VALUE; i++)
        a->in[i] = tj_onnx_split_heads(b, a->in[i], heads[i != QUERY]);
}

static void hide_keys(tj_builder *b, tj_onnx_node *n, attention *a, tj_value *kept,
                      tj_value *lengths)
{
    int64_t window = tj_onnx_int(n, "local_window_size", -1);
    tj_value *lead = tj_sub(b, lead_of_keys(b, a), kept);
    tj_value *key = tj_index(b, TJ_DIMS(tj_dim(a->in[KEY], STEPS)), tj_at(b, 0));
    a->is_seen = tj_map2(b, TJ_LESS, key, lengths);
    if (tj_onnx_int(n, "causal", 1))
        a->is_seen = tj_map2(b, TJ_AND, a->is_seen, tj_with_number(b, TJ_LESS_EQUAL, lead, 0));
    if (window > 0) {
        /* A query in the padding looks at the last real keys. */
        tj_value *behind =
            tj_map2(b, TJ_MAX, lead, tj_with_number(b, TJ_ADD, tj_sub(b, key, lengths), 1));
        tj_value *is_near = tj_map2(b, TJ_LESS, tj_like(b, lead, (double)-window), behind);
        a->is_seen = tj_map2(b, TJ_AND, a->is_seen, is_near);
    }
    tj_value *bias = n->in[SCORE_BIAS];
    if (bias && tj_rank(bias))
        add_bias(b, a,
                 tj_pad_axis(b, bias, tj_rank(bias) - 1, tj_number(b->exprs, 0),
                             tj_minus(tj_count(key), tj_dim(bias, -1)), 0));
}

/* Each sequence has its own length. In the first prompt, which is as long as the total, nothing of
 * the past counts. */
static tj_value *import_group_query(tj_builder *b, tj_onnx_node *n)
{
    attention a = {0};
    grouped_projections(b, n, &a);
    if (!n->in[LENGTHS] || !n->in[TOTAL] || tj_onnx_int(n, "qk_output", 0))
        return tj_reject(b, "it needs seqlens_k and total_sequence_length, and has no qk_output");
    tj_dims total = tj_onnx_shape(n, TOTAL, "total_sequence_length");
    if (b->status || total.count != 1)
        return tj_reject(b, "total_sequence_length must hold one number");
    tj_value *q = a.in[QUERY], *lengths = tj_cast(b, n->in[LENGTHS], TJ_ELEM(TJ_I64));
    lengths = tj_with_number(b, TJ_ADD, tj_along(b, lengths, q, BATCH), 1);
    tj_value *steps = tj_size_scalar(b, tj_dim(q, STEPS), lengths->type.elem);
    tj_value *kept = tj_with_number(b, TJ_MAX, tj_sub(b, lengths, steps), 0);
    bool interleaved = tj_onnx_int(n, "rotary_interleaved", 0);
    for (int i = QUERY; i <= KEY && tj_onnx_int(n, "do_rotary", 0); i++) {
        if (!n->in[TABLES] || !n->in[TABLES + 1])
            return tj_reject(b, "do_rotary needs cos_cache and sin_cache");
        tj_value *own = tj_add(b, tj_squeeze(b, kept, 2 | 4),
                               tj_index(b, TJ_DIMS(tj_dim(q, STEPS)), tj_at(b, 0)));
        own = n->in[POSITIONS] ? all_positions(b, n->in[POSITIONS], q) : own;
        a.in[i] = rotate(b, a.in[i], n->in + TABLES, own, tj_dim(n->in[TABLES], -1), interleaved);
    }
    tj_expr length =
        n->in[PAST] ? tj_greatest(total.at[0], tj_dim(n->in[PAST], STEPS)) : total.at[0];
    for (int i = KEY; i <= VALUE; i++)
        a.in[i] = n->out[i] = updated_cache(b, n->in[PAST + i - KEY], a.in[i], kept, length);
    hide_keys(b, n, &a, kept, lengths);
    double cap = tj_onnx_float(n, "softcap", 0);
    bool is_plain = tj_onnx_int(n, "smooth_softmax", 0) != 1 && cap <= 0 && !n->in[SINK];
    return is_plain ? attend(b, n, &a) : attend_spelled_out(b, n, &a, cap);
}

const tj_onnx_rule tj_onnx_microsoft_attention_rules[] = {
    {"com.microsoft.Attention", import_attention, 2, 6},
    {"com.microsoft.GroupQueryAttention", import_group_query, 1, 12},
    {"com.microsoft.MultiHeadAttention", import_multi_head, 1, 8},
    {"com.microsoft.QAttention", import_quantized_attention, 5, 9},
    {"com.microsoft.RotaryEmbedding", import_rotary_embedding, 4, 4},
    {0},
};
