/* What a language model does around attention: positions, the cache, and choosing a token. */
#include <math.h>

#include "ops/families.h"

#define INTERLEAVED                                \
    {                                              \
        .name = "interleaved", .kind = TJ_ATTR_INT \
    }

/* The first or second members of the pairs along the last axis. */
static tj_value *members(tj_builder *b, tj_value *x, bool interleaved, int which)
{
    int last = tj_rank(x) - 1;
    tj_dims starts = tj_repeated(b, 0, last + 1), steps = tj_repeated(b, 1, last + 1);
    tj_dims shape = *tj_shape(x);
    shape.at[last] = tj_over_int(shape.at[last], 2);
    starts.at[last] = interleaved ? tj_number(b->exprs, which) : tj_scaled(shape.at[last], which);
    steps.at[last] = tj_number(b->exprs, 1 + interleaved);
    return TJ_APPLY(
        b, &tj_op_slice, TJ_IN(x),
        TJ_WITH(TJ_LIST("starts", starts), TJ_LIST("steps", steps), TJ_LIST("shape", shape)));
}

static tj_value *paired(tj_builder *b, tj_value *first, tj_value *second, bool interleaved)
{
    tj_value *parts[] = {first, second};
    for (int i = 0; i < 2 && interleaved; i++)
        parts[i] = tj_unsqueeze(b, parts[i], -1);
    tj_value *joined = tj_concat(b, parts, 2, -1);
    return interleaved ? tj_merge_axes(b, joined, tj_rank(joined) - 2, tj_rank(joined)) : joined;
}

static tj_value *rope_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0], *cosine = node->in[1], *sine = node->in[2];
    bool interleaved = tj_attr_int(node, "interleaved");
    tj_expr width = tj_dim(x, -1);
    if (!tj_require(b, tj_scaled(tj_modulo(width, tj_number(b->exprs, 2)), -1),
                    "the last axis must hold pairs, but has the size %s", tj_expr_text(width)))
        return x;
    tj_value *first = members(b, x, interleaved, 0), *second = members(b, x, interleaved, 1);
    if (tj_dim(cosine, -1) == width) {
        tj_value *turned = paired(b, tj_map(b, TJ_NEG, second), first, interleaved);
        tj_value *kept = tj_mul(b, x, cosine);
        return tj_add(b, kept, tj_mul(b, turned, sine));
    }
    tj_value *real = tj_mul(b, first, cosine), *imaginary = tj_mul(b, second, cosine);
    real = tj_sub(b, real, tj_mul(b, second, sine));
    return paired(b, real, tj_add(b, imaginary, tj_mul(b, first, sine)), interleaved);
}

const tj_op tj_op_rope = {
    .name = "rope",
    .summary = "Rotates the pairs of the last axis, its halves or its neighbours, by cosines and "
               "sines that are given for each pair or for each element.",
    .input_count = 3,
    TJ_SCHEMA(INTERLEAVED),
    .body = rope_body,
};

static tj_value *sinusoidal_embed_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0];
    tj_elem elem = tj_is_float(x->type.elem) ? x->type.elem : TJ_ELEM(TJ_F32);
    int64_t width = tj_attr_int(node, "width"), half = width / 2;
    if (width < 2 || width % 2 || width > 1 << 20)
        return tj_reject(b, "the width must be even, and from 2 to 2^20");
    double *frequencies = TJ_NEW(b->arena, double, half);
    for (int64_t i = 0; i < half; i++)
        frequencies[i] = pow(tj_attr_float(node, "base"), -(double)i / (double)half);
    x = tj_unsqueeze(b, tj_widen(b, tj_cast(b, x, elem)), -1);
    tj_value *angles =
        tj_mul(b, x, tj_constant_from(b, x->type.elem, TJ_NUMBERS(b->exprs, half), frequencies));
    tj_value *sines = tj_map(b, TJ_SIN, angles);
    return tj_cast(b, paired(b, sines, tj_map(b, TJ_COS, angles), tj_attr_int(node, "interleaved")),
                   elem);
}

const tj_op tj_op_sinusoidal_embed = {
    .name = "sinusoidal_embed",
    .summary = "Adds an axis of the sines, then the cosines, of position * base^(-2 i / width).",
    .input_count = 1,
    TJ_SCHEMA({.name = "width", .kind = TJ_ATTR_INT, .required = true},
              {.name = "base", .kind = TJ_ATTR_FLOAT, .f = 10000}, INTERLEAVED),
    .body = sinusoidal_embed_body,
};

static tj_value *kv_cache_body(tj_builder *b, const tj_node *node)
{
    tj_value *past = node->in[0], *fresh = node->in[1];
    int axis = tj_attr_axis(node, "axis"), rank = tj_rank(past);
    if (node->input_count == 2)
        return tj_concat(b, node->in, 2, axis);
    if (tj_rank(fresh) != rank)
        return tj_reject(b, "the cache has rank %d, and the new entries %d", rank, tj_rank(fresh));
    for (int i = 0; i < rank; i++)
        if (i != axis)
            tj_require_equal(b, tj_dim(past, i), tj_dim(fresh, i), "the cache and the new entries");
    tj_value *start = tj_cast(b, tj_reshape(b, node->in[2], (tj_dims){0}), TJ_ELEM(TJ_I64));
    start = tj_never_from_the_end(b, start, tj_dim(past, axis));
    return tj_put_along(b, past, fresh, tj_add(b, tj_positions(b, fresh, axis), start), axis);
}

const tj_op tj_op_kv_cache = {
    .name = "kv_cache",
    .summary = "Appends new entries to past ones; given a position, writes them there instead.",
    .input_count = 2,
    .optional_inputs = 1,
    TJ_SCHEMA({.name = "axis", .kind = TJ_ATTR_AXIS, .i = -2}),
    .body = kv_cache_body,
};

/* Scores are at most 0. Below the floor their exponentials are 0, and the steps narrow the range
 * from there to 2^-38, which no weight in f32 can show. */
enum { SCORE_FLOOR = -1024, BISECTION_STEPS = 48 };

static tj_value *sum_from(tj_builder *b, tj_value *scores, tj_value *weights, tj_value *threshold)
{
    tj_value *counts = tj_map2(b, TJ_LESS_EQUAL, threshold, scores);
    return tj_reduce(b, TJ_ADD, tj_select(b, counts, weights, tj_like(b, weights, 0)),
                     tj_axis_bit(tj_rank(scores) - 1));
}

/* Zeroes the weights of all but the fewest highest scores whose `measure` sums to `needed`. The
 * threshold is found by bisection, which needs no sort; ties with the last one stay. */
static tj_value *keep_top(tj_builder *b, tj_value *scores, tj_value *weights, tj_value *measure,
                          tj_value *needed)
{
    tj_dims rows = *tj_shape(scores);
    rows.at[tj_max(rows.count - 1, 0)] = tj_number(b->exprs, 1);
    tj_value *in[] = {tj_broadcast(b, tj_like(b, scores, SCORE_FLOOR), rows), NULL, scores, measure,
                      needed};
    in[1] = tj_broadcast(b, tj_like(b, scores, 0), rows);

    tj_builder loop = tj_begin_region(b);
    tj_input(&loop, NULL, (tj_type){.elem = TJ_ELEM(TJ_I64)});
    tj_value *own[TJ_COUNT(in)], *bounds[2];
    for (int i = 0; i < TJ_COUNT(in); i++)
        own[i] = tj_input(&loop, NULL, in[i]->type);
    tj_value *middle = tj_with_number(&loop, TJ_MUL, tj_add(&loop, own[0], own[1]), 0.5);
    tj_value *is_enough =
        tj_map2(&loop, TJ_LESS_EQUAL, own[4], sum_from(&loop, own[2], own[3], middle));
    bounds[0] = tj_select(&loop, is_enough, middle, own[0]);
    bounds[1] = tj_select(&loop, is_enough, own[1], middle);
    tj_graph *region = tj_end_region(b, &loop, bounds, 2);

    tj_value *threshold = TJ_APPLY(
        b, &tj_op_scan, in, TJ_COUNT(in), .regions = &region,
        TJ_WITH(TJ_LIST("steps", TJ_NUMBERS(b->exprs, BISECTION_STEPS)), TJ_INT("carried", 2)));
    tj_value *stays = tj_map2(b, TJ_LESS_EQUAL, threshold, scores);
    return tj_select(b, stays, weights, tj_like(b, weights, 0));
}

/* The first token whose running weight passes the share; the last one if rounding leaves none. */
static tj_value *token_at(tj_builder *b, tj_value *weights, tj_value *share)
{
    int last = tj_rank(weights) - 1;
    tj_value *positions = tj_positions(b, weights, last);
    tj_value *is_possible = tj_map2(b, TJ_LESS, tj_like(b, weights, 0), weights);
    tj_value *fallback =
        tj_reduce(b, TJ_MAX, tj_select(b, is_possible, positions, tj_like(b, positions, 0)),
                  tj_axis_bit(last));
    tj_value *goal = tj_mul(b, share, tj_reduce(b, TJ_ADD, weights, tj_axis_bit(last)));
    tj_value *passes = tj_map2(b, TJ_LESS, goal, TJ_APPLY(b, &tj_op_cumsum, TJ_IN(weights)));
    passes = tj_map2(b, TJ_AND, passes, is_possible);
    return tj_reduce(b, TJ_MIN, tj_select(b, passes, positions, fallback), tj_axis_bit(last));
}

static tj_value *sample_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = tj_widen(b, node->in[0]);
    double temperature = tj_attr_float(node, "temperature"), top_p = tj_attr_float(node, "top_p");
    int64_t top_k = tj_attr_int(node, "top_k");
    if (!tj_rank(x) || !(temperature >= 0) || top_k < 0 || !(top_p > 0))
        return tj_reject(b,
                         "sample needs an axis of tokens, a temperature and a top_k that are not "
                         "negative, and a positive top_p");
    unsigned tokens = tj_axis_bit(tj_rank(x) - 1);
    tj_require(b, tj_offset(tj_dim(x, -1), -1), "there are no tokens to sample");
    if (temperature == 0)
        return tj_squeeze(b, TJ_APPLY(b, &tj_op_argmax, TJ_IN(x)), tokens);
    tj_value *scores =
        tj_with_number(b, TJ_DIV, tj_sub(b, x, tj_reduce(b, TJ_MAX, x, tokens)), temperature);
    tj_value *weights = tj_map(b, TJ_EXP, scores);
    if (top_k) {
        tj_value *one = tj_like(b, x, 1);
        weights = keep_top(b, scores, weights, one, tj_like(b, x, (double)top_k));
    }
    if (top_p < 1)
        weights = keep_top(b, scores, weights, weights,
                           tj_with_number(b, TJ_MUL, tj_reduce(b, TJ_ADD, weights, tokens), top_p));
    tj_dims rows = tj_dims_range(tj_shape(x), 0, tj_rank(x) - 1);
    tj_value *share =
        tj_unsqueeze(b, tj_reshape(b, tj_cast(b, node->in[1], x->type.elem), rows), -1);
    return tj_squeeze(b, token_at(b, weights, share), tokens);
}

const tj_op tj_op_sample = {
    .name = "sample",
    .summary = "A token for each row of logits, chosen by a uniform number in [0, 1) for each.",
    .input_count = 2,
    TJ_SCHEMA({.name = "temperature", .kind = TJ_ATTR_FLOAT, .f = 1},
              {.name = "top_k", .kind = TJ_ATTR_INT},
              {.name = "top_p", .kind = TJ_ATTR_FLOAT, .f = 1}),
    .body = sample_body,
};

const tj_op *const tj_sequence_ops[] = {&tj_op_rope, &tj_op_sinusoidal_embed, &tj_op_kv_cache,
                                        &tj_op_sample, NULL};
