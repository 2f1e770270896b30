/* Attention. */
#include <math.h>

#include "ops/families.h"

/* Each key head serves a run of query heads. */
static tj_value *share_heads(tj_builder *b, tj_value *x, const tj_value *q)
{
    tj_expr own = tj_dim(x, -3), heads = tj_dim(q, -3);
    if (!tj_is_number(own) || !tj_is_number(heads) || own->number <= 1
        || heads->number <= own->number || heads->number % own->number)
        return x;
    int axis = tj_rank(x) - 3;
    tj_dims shape = *tj_shape(x), index = {0};
    shape.at[axis] = heads;
    for (int i = 0; i < shape.count; i++)
        tj_dims_push(&index, tj_over_int(tj_at(b, i), i == axis ? heads->number / own->number : 1));
    return tj_read(b, x, shape, index);
}

static tj_value *apply_mask(tj_builder *b, const tj_node *node, tj_value *scores, tj_value *mask)
{
    if (mask->type.elem.kind != TJ_BOOL)
        return tj_add(b, scores, mask);
    tj_value *fill = tj_like(b, scores, tj_attr_float(node, "fill"));
    bool hides = tj_attr_int(node, "hides");
    return tj_select(b, mask, hides ? fill : scores, hides ? scores : fill);
}

/* Whether a row holds NaN or plus infinity. It is asked of a softmax, since the FPGA targets answer
 * that while compiling. */
static tj_value *is_spoiled(tj_builder *b, tj_value *scores)
{
    tj_value *peak = tj_reduce(b, TJ_MAX, scores, tj_axis_bit(tj_rank(scores) - 1));
    peak = tj_with_number(b, TJ_MAX, peak, 0);
    return tj_map(b, TJ_IS_NAN, TJ_APPLY(b, &tj_op_softmax, TJ_IN(peak)));
}

static tj_value *sdpa_body(tj_builder *b, const tj_node *node)
{
    tj_value *q = node->in[TJ_SDPA_Q], *k = node->in[TJ_SDPA_K], *v = node->in[TJ_SDPA_V];
    if (tj_rank(q) < 2 || tj_rank(k) < 2 || tj_rank(v) < 2)
        return tj_reject(b, "the queries, keys and values of attention must be matrices");
    int64_t guard = tj_attr_int(node, "guard");
    if (guard < 0 || guard > TJ_GUARD_MASKED_ROWS)
        return tj_reject(b, "the guard of attention must be 0, 1 or 2");
    tj_value *scores = tj_matmul(b, q, tj_move_axis(b, share_heads(b, k, q), -1, -2));
    scores = tj_mul(b, scores, tj_like(b, q, tj_attr_float(node, "scale")));
    for (int i = TJ_SDPA_MASK; i < node->input_count; i++)
        scores = apply_mask(b, node, scores, node->in[i]);
    if (tj_attr_int(node, "causal")) {
        tj_value *key = tj_index(b, TJ_DIMS(tj_dim(scores, -1)), tj_at(b, 0));
        tj_value *query =
            tj_index(b, TJ_DIMS(tj_dim(scores, -2), tj_number(b->exprs, 1)), tj_at(b, 0));
        tj_value *visible = tj_map2(b, TJ_LESS_EQUAL, key, query);
        scores = tj_select(b, visible, scores, tj_like(b, q, -INFINITY));
    }
    tj_value *weights = TJ_APPLY(b, &tj_op_softmax, TJ_IN(scores), TJ_WITH(TJ_INT("axis", -1)));
    if (guard) {
        tj_value *undefined = tj_map(b, TJ_IS_NAN, weights);
        if (guard == TJ_GUARD_MASKED_ROWS)
            undefined = tj_map2(b, TJ_AND, undefined, tj_map(b, TJ_NOT, is_spoiled(b, scores)));
        weights = tj_select(b, undefined, tj_like(b, q, 0), weights);
    }
    return tj_matmul(b, weights, share_heads(b, v, q));
}

const tj_op tj_op_sdpa = {
    .name = "sdpa",
    .summary = "softmax(q k' * scale + mask) v. A bool mask puts `fill` where it is false, or with "
               "`hides` where it is true. With `causal`, query i sees keys up to i. With "
               "`guard` = 1, weights that are NaN become 0; with 2, only those of a row whose "
               "scores are all minus infinity.",
    .input_count = 3,
    .optional_inputs = 2,
    TJ_SCHEMA({.name = "scale", .kind = TJ_ATTR_FLOAT, .f = 1},
              {.name = "causal", .kind = TJ_ATTR_INT}, {.name = "guard", .kind = TJ_ATTR_INT},
              {.name = "fill", .kind = TJ_ATTR_FLOAT, .f = -INFINITY},
              {.name = "hides", .kind = TJ_ATTR_INT}),
    .body = sdpa_body,
};

const tj_op *const tj_attention_ops[] = {&tj_op_sdpa, NULL};
