/* What floats do where a whole row of logits is masked, and fixed point would not. Under minus
 * infinity the softmax is NaN, which attention tests for; those rows are found from the masks
 * instead. Under a finite mask the scores are lost in rounding, and so are taken out. */
#include <math.h>

#include "ir/view.h"
#include "passes/passes.h"
#include "targets/fpga/passes/passes.h"
#include "targets/fpga/rules/rules.h"

enum { DEEPEST = 12 }; /* the steps from a mask to its softmax */

static tj_value *never(tj_builder *b)
{
    return tj_scalar(b, TJ_ELEM(TJ_BOOL), 0);
}

static bool is_map(const tj_value *x, tj_fn fn)
{
    return tj_is(x, &tj_op_map[fn]);
}

static bool is_moved(const tj_value *x)
{
    return tj_read_of(x->node) && x->node->input_count == 1;
}

/* As in (1 - keep) * -1e9. */
static bool is_scaled_mask(const tj_value *x)
{
    double factor;
    return is_map(x, TJ_MUL)
           && (tj_is_scalar(x->node->in[0], &factor) || tj_is_scalar(x->node->in[1], &factor))
           && factor <= TJ_MASKED;
}

/* Whether a finite mask is part of x. */
static bool has_mask(const tj_value *x, int depth)
{
    if (x->blob) {
        tj_tensor numbers = tj_tensor_of(x);
        for (int64_t i = 0, count = tj_tensor_count(&numbers); i < count; i++)
            if (tj_tensor_at(&numbers, i) <= TJ_MASKED && isfinite(tj_tensor_at(&numbers, i)))
                return true;
        return false;
    }
    bool passes_on = is_moved(x) || is_map(x, TJ_ADD) || is_map(x, TJ_SELECT);
    for (int i = is_map(x, TJ_SELECT); passes_on && depth < DEEPEST && i < x->node->input_count;
         i++)
        if (has_mask(x->node->in[i], depth + 1))
            return true;
    return is_scaled_mask(x);
}

static bool is_never(tj_builder *b, tj_value *flags)
{
    double is_any;
    return tj_is_scalar(tj_reduce(b, TJ_MAX, flags, tj_axes_from(flags, 0)), &is_any) && !is_any;
}

/* Where a mask takes x to `limit` or below, in a shape that broadcasts to its own; else null. */
static tj_value *masked_in(tj_builder *b, tj_value *x, double limit, int depth)
{
    const tj_node *node = x->node;
    if (x->blob || (isfinite(limit) && is_scaled_mask(x))) {
        tj_value *masked = tj_with_number(b, TJ_LESS_EQUAL, x, limit);
        return x->blob && is_never(b, masked) ? NULL : masked;
    }
    if (is_map(x, TJ_LOG))
        return tj_with_number(b, TJ_LESS_EQUAL, node->in[0], 0);
    if (depth == DEEPEST)
        return NULL;
    if (is_moved(x)) {
        tj_value *masked = masked_in(b, node->in[0], limit, depth + 1);
        tj_args args = tj_args_of(node);
        args.in = &masked;
        masked = masked ? tj_broadcast(b, masked, *tj_shape(node->in[0])) : NULL;
        return masked ? tj_remake(b, node, args) : NULL;
    }
    bool selects = is_map(x, TJ_SELECT);
    if (!selects && !is_map(x, TJ_ADD))
        return NULL;
    tj_value *first = masked_in(b, node->in[selects], limit, depth + 1);
    tj_value *second = masked_in(b, node->in[selects + 1], limit, depth + 1);
    if (selects && (first || second))
        return tj_select(b, node->in[0], first ? first : never(b), second ? second : never(b));
    return first && second ? tj_map2(b, TJ_OR, first, second) : first ? first : second;
}

static tj_value *masked_rows(tj_builder *b, const tj_node *softmax)
{
    tj_value *masked = masked_in(b, softmax->in[0], -INFINITY, 0);
    if (!masked)
        return never(b);
    return tj_reduce(b, TJ_MIN, tj_broadcast(b, masked, *tj_shape(softmax->out)),
                     1U << tj_attr_axis(softmax, "axis"));
}

static bool is_guarded(const tj_node *softmax)
{
    for (const tj_use *use = softmax->out->uses; use; use = use->next)
        if (use->node->op == &tj_op_map[TJ_SELECT])
            return true;
    return false;
}

/* A softmax before x whose NaN may reach it. */
static const tj_node *source_of_nan(tj_builder *b, const tj_value *x)
{
    tj_table seen = {0};
    TJ_VEC(const tj_node *) pending = {0};
    TJ_PUSH(b->arena, pending, x->node);
    while (pending.count) {
        const tj_node *node = pending.at[--pending.count];
        void **slot = tj_table_slot(b->arena, &seen, &node, sizeof(tj_node *));
        if (*slot)
            continue;
        *slot = b;
        if (node->op == &tj_op_softmax && !is_guarded(node) && !is_never(b, masked_rows(b, node)))
            return node;
        for (int i = 0; i < node->input_count; i++)
            TJ_PUSH(b->arena, pending, node->in[i]->node);
    }
    return NULL;
}

static tj_value *where_nan(tj_builder *b, const tj_value *x)
{
    tj_value *const *in = x->node->in;
    if (tj_is(x, &tj_op_softmax))
        return masked_rows(b, x->node);
    const tj_node *source = source_of_nan(b, x);
    if (source)
        return tj_reject(b,
                         "fixed point has no NaN, so that of the masked softmax \"%s\" cannot be "
                         "found here: test the softmax's own result",
                         source->layer ? source->layer : "");
    if (is_map(x, TJ_SQRT) || is_map(x, TJ_LOG))
        return tj_with_number(b, TJ_LESS, in[0], 0);
    if (is_map(x, TJ_DIV))
        return tj_map2(b, TJ_AND, tj_with_number(b, TJ_EQUAL, in[0], 0),
                       tj_with_number(b, TJ_EQUAL, in[1], 0));
    return never(b);
}

static tj_status find_nan(tj_builder *b, tj_node *node)
{
    const tj_node *earlier = node->previous;
    tj_value *found = tj_broadcast(b, where_nan(b, node->in[0]), *tj_shape(node->out));
    return tj_replace_in_layer(b, node, earlier, found);
}

const tj_pass tj_pass_find_nan = {
    .name = "find-nan",
    .summary = "Finds where floats would give NaN from what causes it, such as a masked row.",
    .root = &tj_op_map[TJ_IS_NAN],
    .transform = find_nan,
};

static bool joins_masks(const tj_value *x)
{
    return (is_map(x, TJ_ADD) || is_map(x, TJ_SELECT)) && has_mask(x, 0);
}

/* A term of the logits that is no mask, and has not been taken out already. */
static bool is_score(const tj_value *x)
{
    double chosen;
    bool is_out = is_map(x, TJ_SELECT) && tj_is_scalar(x->node->in[1], &chosen) && chosen == 0;
    return !is_out && !tj_equals(tj_dim(x, -1), 1) && !has_mask(x, 0)
           && (!x->blob || tj_is_finite(x));
}

static bool has_scores(const tj_value *x)
{
    int first = is_map(x, TJ_SELECT);
    return joins_masks(x) ? has_scores(x->node->in[first]) || has_scores(x->node->in[first + 1])
                          : is_score(x);
}

static tj_value *without_scores(tj_builder *b, tj_value *x, tj_value *masked)
{
    if (!has_scores(x))
        return x;
    if (!joins_masks(x))
        return tj_select(b, masked, tj_like(b, x, 0), x);
    int first = is_map(x, TJ_SELECT);
    tj_value *left = without_scores(b, x->node->in[first], masked);
    tj_value *right = without_scores(b, x->node->in[first + 1], masked);
    return first ? tj_select(b, x->node->in[0], left, right) : tj_add(b, left, right);
}

static bool sums_masks(const tj_value *x)
{
    if (!joins_masks(x))
        return false;
    tj_value *const *in = x->node->in + is_map(x, TJ_SELECT);
    return (is_map(x, TJ_ADD) && has_mask(in[0], 0) && has_mask(in[1], 0)) || sums_masks(in[0])
           || sums_masks(in[1]);
}

/* Lowering would cut each mask to a size of its own, but the logits under one of them are tied. */
static tj_value *levelled(tj_builder *b, tj_value *x)
{
    if (!has_mask(x, 0))
        return x;
    if (x->blob || is_scaled_mask(x))
        return tj_select(b, masked_in(b, x, TJ_MASKED, 0), tj_like(b, x, TJ_MASK_LEVEL),
                         x->blob ? x : tj_like(b, x, 0));
    tj_args args = tj_args_of(x->node);
    tj_value **in = TJ_NEW(b->arena, tj_value *, args.input_count);
    for (int i = 0; i < args.input_count; i++)
        in[i] = levelled(b, args.in[i]);
    args.in = in;
    return tj_remake(b, x->node, args);
}

static bool adds_last_mask(const tj_node *node)
{
    return tj_only_feeds_softmax(node->out) && node->out->uses->node->op != node->op
           && has_mask(node->out, 0) && has_scores(node->out);
}

static tj_status absorb_scores(tj_builder *b, tj_node *node)
{
    const tj_node *earlier = node->previous;
    tj_value *masked = masked_in(b, node->out, TJ_MASKED, 0);
    tj_value *logits = without_scores(b, node->out, masked);
    return tj_replace_in_layer(b, node, earlier, sums_masks(logits) ? levelled(b, logits) : logits);
}

const tj_pass tj_pass_absorb_scores = {
    .name = "absorb-scores",
    .summary = "Takes out the scores that floats lose in adding a huge mask.",
    .root = &tj_op_map[TJ_ADD],
    .match = adds_last_mask,
    .transform = absorb_scores,
};
