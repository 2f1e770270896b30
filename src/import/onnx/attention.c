/* Attention and rotary embeddings, spelled out as exporters of older opsets spell them. */
#include <math.h>

#include "import/onnx/subgraphs.h"

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, LENGTHS };
enum { HEADS = 1, STEPS, FEATURES };

tj_value *tj_onnx_split_heads(tj_builder *b, tj_value *x, tj_expr heads)
{
    if (tj_rank(x) != 3 || heads->high < 1)
        return tj_reject(b, "an input must have four axes, or three and a number of heads");
    return tj_move_axis(b, tj_split_axis(b, x, 2, heads, tj_over(tj_dim(x, 2), heads)), 2, HEADS);
}

static tj_value *split_heads(tj_builder *b, tj_onnx_node *n, tj_value *x, const char *name)
{
    tj_expr heads = tj_number(b->exprs, tj_onnx_int(n, name, 0));
    return tj_rank(x) == 4 ? x : tj_onnx_split_heads(b, x, heads);
}

tj_value *tj_onnx_repeat_heads(tj_builder *b, tj_value *x, int axis, tj_expr heads)
{
    if (b->status || tj_dim(x, axis) == heads)
        return x;
    x = tj_unsqueeze(b, x, axis + 1);
    tj_dims shape = *tj_shape(x);
    shape.at[axis + 1] = tj_over(heads, tj_dim(x, axis));
    tj_require_equal(b, tj_times(tj_dim(x, axis), shape.at[axis + 1]), heads,
                     "the query heads and their groups");
    return tj_merge_axes(b, tj_broadcast(b, x, shape), axis, axis + 2);
}

/* Back to the form of the node's first input. */
static tj_value *merge_heads(tj_builder *b, const tj_onnx_node *n, tj_value *x)
{
    return tj_rank(n->in[0]) == 4 ? x : tj_merge_axes(b, tj_move_axis(b, x, HEADS, 2), 2, 4);
}

/* The keys or the values of all steps so far, repeated for the query heads that share them. */
static tj_value *memory(tj_builder *b, tj_onnx_node *n, int input, tj_expr heads)
{
    tj_value *x = split_heads(b, n, n->in[input], "kv_num_heads");
    tj_value *past = n->in[input == KEY ? PAST_KEY : PAST_VALUE];
    x = n->out[input] = past ? tj_concat(b, (tj_value *[]){past, x}, 2, STEPS) : x;
    return tj_onnx_repeat_heads(b, x, HEADS, heads);
}

static tj_value *as_bias(tj_builder *b, tj_value *is_seen, const tj_value *scores)
{
    tj_value *none = tj_like(b, scores, 0);
    return tj_select(b, is_seen, none, tj_like(b, scores, -INFINITY));
}

static tj_value *add_mask(tj_builder *b, tj_value *scores, tj_value *mask)
{
    mask = mask->type.elem.kind == TJ_BOOL ? as_bias(b, mask, scores)
                                           : tj_cast(b, mask, scores->type.elem);
    tj_expr zero = tj_number(b->exprs, 0), missing = tj_minus(tj_dim(scores, -1), tj_dim(mask, -1));
    if (tj_rank(mask) && missing != zero) {
        tj_require(b, missing, "the mask is longer than the keys");
        mask = tj_pad_axis(b, mask, tj_rank(mask) - 1, zero, missing, -INFINITY);
    }
    return tj_add(b, scores, mask);
}

/* Hides the keys that are padding, or lie too far ahead of a query or behind it. */
static tj_value *hide_by_position(tj_builder *b, tj_onnx_node *n, tj_value *scores)
{
    int64_t ahead = tj_onnx_int(n, "right_window_size", -1);
    int64_t behind = tj_onnx_int(n, "left_window_size", -1);
    ahead = tj_onnx_int(n, "is_causal", 0) ? 0 : ahead;
    tj_expr queries = tj_dim(scores, -2), past = tj_number(b->exprs, 0);
    past = n->in[PAST_KEY]  ? tj_dim(n->in[PAST_KEY], STEPS)
           : n->in[LENGTHS] ? tj_scaled(queries, -1)
                            : past;
    tj_value *lead = tj_index(b, TJ_DIMS(queries, tj_dim(scores, -1)),
                              tj_minus(tj_at(b, 1), tj_plus(tj_at(b, 0), past)));
    if (n->in[LENGTHS]) {
        tj_value *lengths = tj_along(b, n->in[LENGTHS], scores, 0);
        tj_value *is_real = tj_map2(b, TJ_LESS, tj_positions(b, scores, 3), lengths);
        scores = tj_add(b, scores, as_bias(b, is_real, scores));
        lead = tj_sub(b, lead, lengths);
    }
    for (int side = 0; side < 2; side++) {
        int64_t reach = side ? behind : ahead;
        tj_value *distance = side ? tj_map(b, TJ_NEG, lead) : lead;
        if (reach >= 0)
            scores = tj_add(
                b, scores,
                as_bias(b, tj_with_number(b, TJ_LESS_EQUAL, distance, (double)reach), scores));
    }
    return scores;
}

/* A query that sees no key gets zeros. */
static tj_value *weigh(tj_builder *b, tj_onnx_node *n, tj_value *scores)
{
    tj_value *weights = TJ_APPLY(b, &tj_op_softmax, TJ_IN(scores));
    if (!n->in[MASK] && !n->in[LENGTHS] && tj_onnx_int(n, "left_window_size", -1) < 0)
        return weights;
    tj_value *is_blind =
        tj_with_number(b, TJ_EQUAL, tj_reduce(b, TJ_MAX, scores, 1U << 3), -INFINITY);
    return tj_select(b, is_blind, tj_like(b, weights, 0), weights);
}

static double scale_of(tj_onnx_node *n, const tj_value *queries)
{
    double scale = tj_onnx_float(n, "scale", NAN);
    return isnan(scale)
               ? 1 / sqrt((double)tj_onnx_number(n, tj_dim(queries, FEATURES), "the head size"))
               : scale;
}

static tj_value *import_attention(tj_builder *b, tj_onnx_node *n)
{
    tj_elem elem = n->in[QUERY]->type.elem;
    tj_value *queries = tj_widen(b, split_heads(b, n, n->in[QUERY], "q_num_heads"));
    tj_value *keys = tj_widen(b, memory(b, n, KEY, tj_dim(queries, HEADS)));
    tj_value *values = tj_widen(b, memory(b, n, VALUE, tj_dim(queries, HEADS)));
    if (b->status)
        return NULL;
    double scale = scale_of(n, queries), cap = tj_onnx_float(n, "softcap", 0);
    tj_value *stages[4], *scores = tj_matmul(b, queries, tj_move_axis(b, keys, STEPS, FEATURES));
    scores = stages[0] = tj_with_number(b, TJ_MUL, scores, scale);
    if (cap > 0)
        scores = tj_with_number(b, TJ_MUL,
                                tj_map(b, TJ_TANH, tj_with_number(b, TJ_DIV, scores, cap)), cap);
    stages[1] = scores;
    stages[2] = hide_by_position(b, n, n->in[MASK] ? add_mask(b, scores, n->in[MASK]) : scores);
    int64_t precision = tj_onnx_int(n, "softmax_precision", 0);
    bool in_double = precision && tj_onnx_elem(b, precision).kind == TJ_F64;
    stages[3] = weigh(b, n, in_double ? tj_cast(b, stages[2], TJ_ELEM(TJ_F64)) : stages[2]);
    int64_t shown = tj_onnx_int(n, "qk_matmul_output_mode", 0);
    if (shown >= 0 && shown < TJ_COUNT(stages))
        n->out[3] = tj_cast(b, stages[shown], elem);
    tj_value *y = tj_matmul(b, tj_cast(b, stages[3], values->type.elem), values);
    return merge_heads(b, n, tj_cast(b, y, elem));
}

static tj_value *modified(tj_builder *b, tj_onnx_node *n, const char *name, tj_value *x)
{
    const TjOnnx__Graph *graph =
        tj_onnx_attribute(n, name, TJ_ONNX_GRAPH) ? tj_onnx_subgraph(n, name, 1, 1) : NULL;
    if (graph)
        tj_onnx_import_subgraph(n->scope, graph, &x, &x);
    return x->node ? x : tj_reject(b, "%s must give a tensor", name);
}

static tj_value *import_flex_attention(tj_builder *b, tj_onnx_node *n)
{
    int64_t precision = tj_onnx_int(n, "softmax_precision", 0);
    tj_value *in[3];
    for (int i = QUERY; i <= VALUE; i++) {
        if (tj_rank(n->in[i]) != 4)
            return tj_reject(b, "its inputs must have four axes");
        in[i] = tj_onnx_repeat_heads(b, tj_widen(b, n->in[i]), HEADS, tj_dim(n->in[QUERY], HEADS));
    }
    tj_value *x = tj_matmul(b, in[QUERY], tj_move_axis(b, in[KEY], STEPS, FEATURES));
    x = tj_with_number(b, TJ_MUL, x, scale_of(n, in[QUERY]));
    x = modified(b, n, "score_mod", precision ? tj_cast(b, x, tj_onnx_elem(b, precision)) : x);
    x = modified(b, n, "prob_mod", TJ_APPLY(b, &tj_op_softmax, TJ_IN(x)));
    x = tj_matmul(b, tj_cast(b, x, in[VALUE]->type.elem), in[VALUE]);
    return tj_cast(b, x, n->in[QUERY]->type.elem);
}

tj_value *tj_onnx_rotate(tj_builder *b, tj_value *x, tj_value *cosines, tj_value *sines,
                         bool interleaved)
{
    tj_expr zero = tj_number(b->exprs, 0), width = tj_scaled(tj_dim(cosines, -1), 2);
    tj_expr rest = tj_minus(tj_dim(x, FEATURES), width);
    tj_value *y =
        TJ_APPLY(b, &tj_op_rope, TJ_IN(tj_narrow(b, x, FEATURES, zero, width), cosines, sines),
                 TJ_WITH(TJ_INT("interleaved", interleaved)));
    return rest == zero ? y
                        : tj_concat(b, (tj_value *[]){y, tj_narrow(b, x, FEATURES, width, rest)}, 2,
                                    FEATURES);
}

/* The cosines or the sines, as [batch, 1, steps, pairs]. */
static tj_value *angles(tj_builder *b, tj_onnx_node *n, int input, tj_expr width)
{
    tj_value *table = n->in[3] ? tj_gather(b, n->in[input], n->in[3], 0) : n->in[input];
    if (tj_rank(table) != 3)
        return tj_reject(b, "the caches must have three axes, or two and position_ids");
    tj_require_equal(b, tj_scaled(tj_dim(table, -1), 2), width,
                     "twice the width of a cache and the width to rotate");
    return tj_unsqueeze(b, table, HEADS);
}

static tj_value *import_rotary_embedding(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = split_heads(b, n, n->in[0], "num_heads");
    tj_expr zero = tj_number(b->exprs, 0);
    tj_expr width = tj_number(b->exprs, tj_onnx_int(n, "rotary_embedding_dim", 0));
    width = width == zero ? tj_dim(x, FEATURES) : width;
    tj_value *cosines = angles(b, n, 1, width), *sines = angles(b, n, 2, width);
    return merge_heads(b, n,
                       tj_onnx_rotate(b, x, cosines, sines, tj_onnx_int(n, "interleaved", 0)));
}

const tj_onnx_rule tj_onnx_attention_rules[] = {
    {"Attention", import_attention, 3, 7},
    {"RotaryEmbedding", import_rotary_embedding, 3, 4},
    {"ai.onnx.preview.FlexAttention", import_flex_attention, 3, 3},
    {0},
};
