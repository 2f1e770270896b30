/* Operators that look along whole axes. Reduced axes stay, at length 1. */
#include <math.h>

#include "ops/families.h"

#define ALONG_AN_AXIS(spelling, text)                                                    \
    .name = #spelling, .summary = (text), .input_count = 1, .traits = TJ_ANY_AXIS_ORDER, \
    .body = spelling##_body
#define AXIS                                          \
    {                                                 \
        .name = "axis", .kind = TJ_ATTR_AXIS, .i = -1 \
    }

static tj_value *mean_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = tj_widen(b, node->in[0]);
    const tj_dims *axes = tj_attr_dims(node, "axes");
    tj_expr count = tj_number(b->exprs, 1);
    for (int i = 0; i < axes->count; i++)
        count = tj_times(count, tj_dim(x, (int)axes->at[i]->number));
    /* Neither the sum nor the count need fit a narrow integer. */
    if (tj_is_integer(x->type.elem) && tj_elem_size(x->type.elem) < 8)
        x = tj_cast(b, x, TJ_ELEM(TJ_I64));
    tj_value *sum = tj_reduce(b, TJ_ADD, x, tj_attr_axes(node, "axes"));
    return tj_cast(b, tj_div(b, sum, tj_size_scalar(b, count, x->type.elem)),
                   node->in[0]->type.elem);
}

const tj_op tj_op_mean = {ALONG_AN_AXIS(mean, "The mean over axes, which stay at length 1."),
                          TJ_SCHEMA({.name = "axes", .kind = TJ_ATTR_AXES})};

tj_value *tj_mean(tj_builder *b, tj_value *x, unsigned axes)
{
    return TJ_APPLY(b, &tj_op_mean, TJ_IN(x), TJ_WITH(TJ_LIST("axes", tj_axes_list(b, axes))));
}

/* Subtracting the maximum cancels in a softmax, and keeps exp finite. */
static tj_value *below_peak(tj_builder *b, const tj_node *node, unsigned axis)
{
    tj_value *x = tj_widen(b, node->in[0]);
    return tj_sub(b, x, tj_reduce(b, TJ_MAX, x, axis));
}

static tj_value *softmax_body(tj_builder *b, const tj_node *node)
{
    unsigned axis = 1U << tj_attr_axis(node, "axis");
    tj_value *e = tj_map(b, TJ_EXP, below_peak(b, node, axis));
    return tj_cast(b, tj_div(b, e, tj_reduce(b, TJ_ADD, e, axis)), node->in[0]->type.elem);
}

const tj_op tj_op_softmax = {
    ALONG_AN_AXIS(softmax, "Exponentials, scaled to sum to 1 along an axis."), TJ_SCHEMA(AXIS)};

/* The peak's own 1 stays out of the sum, where it would swamp the others. */
static tj_value *log_softmax_body(tj_builder *b, const tj_node *node)
{
    unsigned axis = 1U << tj_attr_axis(node, "axis");
    tj_value *x = below_peak(b, node, axis), *zero = tj_like(b, x, 0), *one = tj_like(b, x, 1);
    tj_value *is_peak = tj_map2(b, TJ_EQUAL, x, zero);
    tj_value *ties = tj_sub(b, tj_reduce(b, TJ_ADD, tj_select(b, is_peak, one, zero), axis), one);
    tj_value *rest = tj_reduce(b, TJ_ADD, tj_select(b, is_peak, zero, tj_map(b, TJ_EXP, x)), axis);
    tj_value *y = tj_sub(b, x, tj_map(b, TJ_LOG1P, tj_add(b, rest, ties)));
    return tj_cast(b, y, node->in[0]->type.elem);
}

const tj_op tj_op_log_softmax = {ALONG_AN_AXIS(log_softmax, "The logarithm of a softmax."),
                                 TJ_SCHEMA(AXIS)};

/* As in NumPy, a NaN beats every number. */
static tj_value *position_of_extreme(tj_builder *b, const tj_node *node, tj_fn fn)
{
    tj_value *x = node->in[0];
    int axis = tj_attr_axis(node, "axis");
    bool last = tj_attr_int(node, "last");
    tj_require(b, tj_offset(tj_dim(x, axis), -1), "an empty axis has no extreme");
    tj_value *hit = tj_map2(b, TJ_EQUAL, x, tj_reduce(b, fn, x, 1U << axis));
    if (tj_is_float(x->type.elem))
        hit = tj_map2(b, TJ_OR, hit, tj_map(b, TJ_IS_NAN, x));
    tj_value *positions = tj_positions(b, x, axis);
    tj_value *miss = tj_index(b, (tj_dims){0}, last ? tj_number(b->exprs, 0) : tj_dim(x, axis));
    return tj_reduce(b, last ? TJ_MAX : TJ_MIN, tj_select(b, hit, positions, miss), 1U << axis);
}

static tj_value *argmax_body(tj_builder *b, const tj_node *node)
{
    return position_of_extreme(b, node, TJ_MAX);
}

const tj_op tj_op_argmax = {
    ALONG_AN_AXIS(argmax, "The first, or last, position of the maximum along an axis."),
    TJ_SCHEMA(AXIS, {.name = "last", .kind = TJ_ATTR_INT})};

static tj_value *argmin_body(tj_builder *b, const tj_node *node)
{
    return position_of_extreme(b, node, TJ_MIN);
}

const tj_op tj_op_argmin = {
    ALONG_AN_AXIS(argmin, "The first, or last, position of the minimum along an axis."),
    TJ_SCHEMA(AXIS, {.name = "last", .kind = TJ_ATTR_INT})};

/* Two equal infinities differ by nothing, not by NaN. */
static tj_value *log_add_exp(tj_builder *b, tj_value *x, tj_value *y)
{
    tj_value *high = tj_map2(b, TJ_MAX, x, y), *gap = tj_sub(b, tj_map2(b, TJ_MIN, x, y), high);
    tj_value *is_tie = tj_map2(b, TJ_EQUAL, x, y);
    gap = tj_select(b, is_tie, tj_like(b, x, 0), gap);
    return tj_add(b, high, tj_map(b, TJ_LOG1P, tj_map(b, TJ_EXP, gap)));
}

/* TJ_LOG stands for log_add_exp. */
static tj_value *running(tj_builder *b, const tj_node *node, tj_fn fn, double neutral)
{
    int axis = tj_attr_axis(node, "axis");
    tj_value *x = tj_widen(b, node->in[0]);
    tj_dims row = *tj_shape(x);
    row.at[axis] = tj_number(b->exprs, 1);
    tj_value *in[] = {tj_squeeze(b, tj_filled(b, x->type.elem, row, neutral), 1U << axis), x};
    tj_builder loop;
    tj_value **own = tj_begin_scan(b, &loop, in, TJ_COUNT(in));
    tj_value *item = tj_gather(&loop, own[1], own[-1], axis), *totals[2];
    totals[0] = totals[1] =
        fn == TJ_LOG ? log_add_exp(&loop, own[0], item) : tj_map2(&loop, fn, own[0], item);
    tj_end_scan(b, &loop, in, tj_dim(x, axis), 1, totals, 2);
    return tj_cast(b, tj_move_axis(b, totals[1], 0, axis), node->in[0]->type.elem);
}

static tj_value *cumsum_body(tj_builder *b, const tj_node *node)
{
    return running(b, node, TJ_ADD, 0);
}

const tj_op tj_op_cumsum = {ALONG_AN_AXIS(cumsum, "Running sums along an axis."), TJ_SCHEMA(AXIS)};

static tj_value *cumprod_body(tj_builder *b, const tj_node *node)
{
    return running(b, node, TJ_MUL, 1);
}

const tj_op tj_op_cumprod = {ALONG_AN_AXIS(cumprod, "Running products along an axis."),
                             TJ_SCHEMA(AXIS)};

static tj_value *log_cumsum_exp_body(tj_builder *b, const tj_node *node)
{
    return running(b, node, TJ_LOG, -INFINITY);
}

const tj_op tj_op_log_cumsum_exp = {
    ALONG_AN_AXIS(log_cumsum_exp, "The logarithms of running sums of exponentials."),
    TJ_SCHEMA(AXIS)};

const tj_op *const tj_statistics_ops[] = {&tj_op_mean,    &tj_op_softmax,        &tj_op_log_softmax,
                                          &tj_op_argmax,  &tj_op_argmin,         &tj_op_cumsum,
                                          &tj_op_cumprod, &tj_op_log_cumsum_exp, NULL};
