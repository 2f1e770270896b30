/* MultiHeadAttention, over all the axes between that of the batch and the last. */
#include <math.h>

#include "import/keras/quantized.h"

enum { QUERY, VALUE, KEY };

static tj_value *project(tj_keras_layer *l, const char *attribute, tj_value *x, int contracted)
{
    tj_keras_layer part = *l;
    part.store = tj_keras_part_store(l->store, attribute, NULL);
    tj_keras_weights kernel = {tj_keras_weight(&part, "kernel", NULL)};
    tj_keras_weights bias = {
        tj_keras_flag(l->o, "use_bias", true) ? tj_keras_weight(&part, "bias", NULL) : NULL};
    return tj_keras_project(&part, x, contracted, kernel, bias);
}

/* [batch, heads, positions, features] */
static tj_value *heads_of(tj_builder *b, tj_keras_layer *l, const char *attribute, tj_value *x,
                          int width)
{
    x = project(l, attribute, tj_merge_axes(b, x, 1, tj_rank(x) - 1), 1);
    if (tj_rank(x) != 4 || !tj_equals(tj_dim(x, 2), tj_keras_int(l->o, "num_heads", 0))
        || !tj_equals(tj_dim(x, 3), width))
        return tj_reject(b, "its weights do not match num_heads, key_dim and value_dim");
    return tj_move_axis(b, x, 2, 1);
}

static tj_value *both(tj_builder *b, tj_value *mask, tj_value *other)
{
    return mask ? tj_map2(b, TJ_AND, mask, other) : other;
}

/* Broadcasts against [batch, heads, queries, keys]; may be null. */
static tj_value *visible_keys(tj_builder *b, tj_keras_layer *l, const tj_keras_tensor *in)
{
    static const char *const keywords[] = {"query_mask", "value_mask", "key_mask"};
    tj_value *mask = NULL;
    for (int i = QUERY; i <= KEY; i++) {
        tj_value *own = tj_keras_mask(l, keywords[i], in[i]);
        mask = own ? both(b, mask, tj_unsqueeze(b, own, i == QUERY ? -1 : -2)) : mask;
        l->mask = i == QUERY ? own : l->mask;
    }
    mask = mask ? tj_unsqueeze(b, mask, 1) : NULL;
    tj_value *given = tj_keras_mask(l, "attention_mask",
                                    l->in.count > 3 ? (tj_keras_tensor){.mask = l->in.at[3].value}
                                                    : (tj_keras_tensor){0});
    if (given)
        mask = both(
            b, mask,
            tj_cast(b, tj_rank(given) == 3 ? tj_unsqueeze(b, given, 1) : given, TJ_ELEM(TJ_BOOL)));
    if (!tj_keras_flag(l->o, "use_causal_mask", false))
        return mask;
    tj_value *key = tj_index(b, TJ_DIMS(tj_dim(in[KEY].value, 1)), tj_at(b, 0));
    tj_value *query =
        tj_unsqueeze(b, tj_index(b, TJ_DIMS(tj_dim(in[QUERY].value, 1)), tj_at(b, 0)), -1);
    return both(b, mask, tj_map2(b, TJ_LESS_EQUAL, key, query));
}

/* A query that sees no key attends to all alike, but to none where Keras 3 uses its own softmax. */
static tj_value *attend(tj_builder *b, tj_keras_layer *l, tj_value **in, tj_value *mask)
{
    double scale = 1 / sqrt((double)tj_dim(in[TJ_SDPA_Q], -1)->number);
    bool has_scores = tj_keras_flag(l->o, "return_attention_scores", false);
    bool sees_none = mask && l->model->files.major == 3
                     && (has_scores || tj_keras_float(l->o, "dropout", 0) > 0);
    if (!has_scores)
        return TJ_APPLY(b, &tj_op_sdpa, (tj_value *[]){in[0], in[1], in[2], mask}, mask ? 4 : 3,
                        TJ_WITH(TJ_FLOAT("scale", scale),
                                TJ_INT("guard", sees_none ? TJ_GUARD_MASKED_ROWS : 0),
                                TJ_FLOAT("fill", mask && !sees_none ? -1e9 : -INFINITY)));
    tj_value *scores = tj_matmul(b, in[TJ_SDPA_Q], tj_move_axis(b, in[TJ_SDPA_K], -1, -2));
    scores = tj_with_number(b, TJ_MUL, scores, scale);
    scores = mask ? tj_select(b, mask, scores, tj_like(b, scores, -1e9)) : scores;
    scores = TJ_APPLY(b, &tj_op_softmax, TJ_IN(scores));
    scores = sees_none ? tj_select(b, mask, scores, tj_like(b, scores, 0)) : scores;
    TJ_PUSH(b->arena, l->more, (tj_keras_tensor){scores});
    return tj_matmul(b, scores, in[TJ_SDPA_V]);
}

static bool read_inputs(tj_builder *b, tj_keras_layer *l, tj_keras_tensor *in)
{
    static const char *const keywords[] = {"query", "value", "key"};
    for (int i = QUERY; i <= KEY; i++) {
        tj_keras_tensors named = tj_keras_keyword(l, keywords[i]);
        in[i] = named.count ? named.at[0] : i < l->in.count ? l->in.at[i] : (tj_keras_tensor){0};
        in[i] = i == KEY && !in[i].value ? in[VALUE] : in[i];
        if (!in[i].value || tj_rank(in[i].value) < 3)
            return !tj_reject(b, "it needs a %s with the axes [batch, positions..., features]",
                              keywords[i]);
        in[i].value = tj_cast(b, in[i].value, l->elem);
    }
    if (l->in.count > (l->model->files.major == 2 ? 4 : 3))
        tj_reject(b, "masks must be given by keyword");
    return !b->status;
}

static tj_value *import_attention(tj_builder *b, tj_keras_layer *l)
{
    tj_keras_tensor in[3];
    if (!read_inputs(b, l, in))
        return NULL;
    int rank = tj_rank(in[QUERY].value), width = tj_keras_int(l->o, "key_dim", 0);
    unsigned middle = tj_axes_from(in[QUERY].value, 1) & ~tj_axis_bit(rank - 1);
    if (tj_keras_axes(l->o, "attention_axes", rank, middle) != middle)
        return tj_reject(b, "attention_axes must be all the axes between the first and the last");
    tj_keras_allow(l->o, TJ_KERAS_NAMES("dropout", "output_shape", "query_shape", "key_shape",
                                        "value_shape", "flash_attention"));
    tj_keras_forbid(l->o, TJ_KERAS_NAMES("use_gate"));
    tj_value *heads[3], *mask = visible_keys(b, l, in);
    if (rank > 3 && (mask || tj_keras_flag(l->o, "return_attention_scores", false)))
        return tj_reject(b, "masks and scores are supported only over one axis");
    heads[TJ_SDPA_Q] = heads_of(b, l, "query_dense", in[QUERY].value, width);
    heads[TJ_SDPA_K] = heads_of(b, l, "key_dense", in[KEY].value, width);
    heads[TJ_SDPA_V] =
        heads_of(b, l, "value_dense", in[VALUE].value, tj_keras_int(l->o, "value_dim", width));
    tj_value *y = project(l, "output_dense", tj_move_axis(b, attend(b, l, heads, mask), 1, 2), 2);
    tj_dims shape = tj_dims_range(tj_shape(in[QUERY].value), 0, rank - 1);
    for (int i = 2; i < tj_rank(y); i++)
        tj_dims_push(&shape, tj_dim(y, i));
    return tj_reshape(b, y, shape);
}

const tj_keras_rule tj_keras_attention_rules[] = {
    {"MultiHeadAttention", import_attention, TJ_KERAS_MANY_INPUTS},
    {0},
};
