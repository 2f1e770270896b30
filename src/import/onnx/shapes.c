/* Operators that rearrange, cut and join tensors. Sizes may be symbolic throughout. */
#include <math.h>

#include "import/onnx/node.h"

/* 1 where a size is positive, else 0. */
static tj_expr is_positive(tj_expr size)
{
    return tj_least(tj_greatest(size, tj_number(size->pool, 0)), tj_number(size->pool, 1));
}

/* Only the run knows which of the sizes from data is 0 or -1. */
static void resolve_in_the_run(tj_builder *b, tj_onnx_node *n, tj_dims *shape, bool zero_copies)
{
    const tj_value *x = n->in[0];
    tj_expr one = tj_number(b->exprs, 1), known = one;
    tj_dims is_inferred = {0};
    for (int i = 0; i < shape->count; i++) {
        tj_expr size = shape->at[i], is_open = is_positive(tj_scaled(size, -1));
        tj_dims_push(&is_inferred, tj_onnx_is_from_data(n, size) ? is_open : tj_offset(one, -1));
        if (tj_onnx_is_from_data(n, size)) {
            tj_require(b, tj_offset(size, 1), "a size to reshape to is below -1");
            tj_expr is_zero = tj_minus(tj_minus(one, is_positive(size)), is_open);
            size = tj_plus(size, tj_scaled(is_open, 2));
            size = zero_copies && i < tj_rank(x) ? tj_plus(size, tj_times(is_zero, tj_dim(x, i)))
                                                 : size;
            shape->at[i] = tj_onnx_renamed(n, size);
        }
        known = tj_times(known, shape->at[i]);
    }
    for (int i = 0; i < shape->count; i++) {
        if (tj_equals(is_inferred.at[i], 0) || known->high <= 0)
            continue;
        tj_expr rest = tj_offset(tj_over(tj_count(x), known), -1);
        shape->at[i] = tj_onnx_renamed(n, tj_plus(shape->at[i], tj_times(is_inferred.at[i], rest)));
    }
}

static tj_value *import_reshape(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0];
    tj_dims shape = tj_onnx_list(n, 1, "shape");
    bool zero_copies = !tj_onnx_int(n, "allowzero", 0);
    tj_expr known = tj_number(b->exprs, 1);
    int inferred = -1;
    if (!n->in[1] && n->opset >= 5)
        return tj_reject(b, "its input 1 is missing");
    for (int i = 0; i < shape.count && i < tj_rank(x); i++)
        if (zero_copies && tj_equals(shape.at[i], 0))
            shape.at[i] = tj_dim(x, i);
    resolve_in_the_run(b, n, &shape, zero_copies);
    for (int i = 0; i < shape.count; i++) {
        if (tj_equals(shape.at[i], -1) && inferred < 0)
            inferred = i;
        else if (shape.at[i]->high < 0)
            return tj_reject(b, "cannot reshape to %s", tj_dims_text(b->arena, &shape));
        else
            known = tj_times(known, shape.at[i]);
    }
    if (inferred >= 0)
        shape.at[inferred] = tj_over(tj_count(x), known);
    return tj_reshape(b, x, shape);
}

static tj_value *import_flatten(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0];
    int axis = tj_onnx_int(n, "axis", 1) == tj_rank(x) ? tj_rank(x) : tj_onnx_own_axis(n, 1);
    tj_dims rows = tj_dims_range(tj_shape(x), 0, axis),
            columns = tj_dims_range(tj_shape(x), axis, tj_rank(x));
    return tj_reshape(b, x, TJ_DIMS(tj_product(b->exprs, &rows), tj_product(b->exprs, &columns)));
}

static tj_value *import_squeeze(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0];
    unsigned named = tj_onnx_axis_set(n, 1, tj_rank(x)), axes = named;
    for (int i = 0; i < tj_rank(x); i++) {
        tj_expr excess = tj_offset(tj_dim(x, i), -1);
        if (named >> i & 1)
            tj_require_equal(b, tj_dim(x, i), tj_number(b->exprs, 1), "the sizes to squeeze");
        else if (!named && tj_equals(excess, 0))
            axes |= 1U << i;
        else if (!named)
            tj_require(b, tj_offset(tj_greatest(excess, tj_scaled(excess, -1)), -1),
                       "without axes, the rank would change where %s is 1; pin the shapes of the "
                       "inputs",
                       tj_expr_text(tj_dim(x, i)));
    }
    return tj_squeeze(b, x, axes);
}

static tj_value *import_unsqueeze(tj_builder *b, tj_onnx_node *n)
{
    int rank = tj_rank(n->in[0]) + tj_onnx_list(n, 1, "axes").count;
    unsigned added = tj_onnx_axis_set(n, 1, rank);
    tj_dims shape = {0};
    for (int i = 0, kept = 0; i < rank; i++)
        tj_dims_push(&shape, added >> i & 1 ? tj_number(b->exprs, 1) : tj_dim(n->in[0], kept++));
    return tj_reshape(b, n->in[0], shape);
}

static tj_value *import_transpose(tj_builder *b, tj_onnx_node *n)
{
    tj_dims order = tj_onnx_list(n, TJ_ONNX_NO_INPUT, "perm");
    for (int i = order.count ? 0 : tj_rank(n->in[0]); i > 0; i--)
        tj_dims_push(&order, tj_number(b->exprs, i - 1));
    return tj_transpose(b, n->in[0], order);
}

static tj_value *import_expand(tj_builder *b, tj_onnx_node *n)
{
    tj_dims shape = tj_onnx_shape(n, 1, "shape");
    return tj_broadcast(b, n->in[0], tj_common_shape(b, tj_shape(n->in[0]), &shape));
}

static tj_value *import_tile(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0];
    tj_dims shape = tj_onnx_shape(n, 1, "repeats"), index = tj_own_index(b, shape.count);
    if (shape.count != tj_rank(x))
        return tj_reject(b, "it has %d repeats for rank %d", shape.count, tj_rank(x));
    for (int i = 0; i < shape.count; i++) {
        if (!tj_equals(shape.at[i], 1))
            index.at[i] = tj_modulo(index.at[i], tj_dim(x, i));
        shape.at[i] = tj_times(shape.at[i], tj_dim(x, i));
    }
    return tj_read(b, x, shape, index);
}

/* Empty parts are dropped, since exporters leave their other sizes unmatched. */
static tj_value *import_concat(tj_builder *b, tj_onnx_node *n)
{
    int64_t axis = n->opset < 4 ? tj_onnx_int(n, "axis", 1) : tj_onnx_required_int(n, "axis");
    tj_values parts = {0};
    for (int i = 0; i < n->input_count; i++)
        if (!tj_equals(tj_dim(n->in[i], (int)axis), 0))
            TJ_PUSH(b->arena, parts, n->in[i]);
    if (!parts.count)
        TJ_PUSH(b->arena, parts, n->in[0]);
    axis = tj_onnx_axis(b, axis, tj_rank(parts.at[0]));
    return parts.count == 1 ? parts.at[0] : tj_concat(b, parts.at, parts.count, (int)axis);
}

static tj_value *import_split(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0];
    int axis = tj_onnx_own_axis(n, 0), count = n->output_count;
    tj_onnx_sizes sizes = tj_onnx_long_shape(n, 1, "split");
    if (!count || (sizes.count && sizes.count != count)
        || tj_onnx_int(n, "num_outputs", count) != count)
        return tj_reject(b, "the number of parts does not match its %d outputs", count);
    tj_expr total = tj_dim(x, axis), start = tj_number(b->exprs, 0);
    /* Since opset 18 the last part may be smaller. */
    tj_expr share = n->opset < 18 ? tj_over_int(total, count) : tj_ceil_over(total, count);
    for (int i = 0; i < count; i++) {
        bool takes_rest = n->opset >= 18 && i == count - 1;
        tj_expr size = sizes.count ? sizes.at[i] : takes_rest ? tj_minus(total, start) : share;
        n->out[i] = tj_narrow(b, x, axis, start, size);
        start = tj_plus(start, size);
    }
    tj_require_equal(b, start, total, "the sizes of the parts and of the whole");
    return n->out[0];
}

/* A position from the front. One that no size can reach is put just outside, at `size` or -1,
 * before any arithmetic; exporters write INT32_MAX and INT64_MAX for "to the end". */
static tj_expr from_the_front(tj_expr position, tj_expr size)
{
    tj_expr zero = tj_number(size->pool, 0);
    double reach = tj_is_number(size) ? size->high : TJ_MAX_SYMBOL;
    if (position->low >= reach)
        return size;
    if (position->high <= -reach - tj_is_number(size))
        return tj_offset(zero, -1);
    if (tj_proves_nonnegative(position))
        return position;
    return tj_plus(position, tj_times(is_positive(tj_scaled(position, -1)), size));
}

/* Each bound is clamped on one side only: past the other, the slice is empty anyway. */
static tj_expr slice_length(tj_expr *start, tj_expr end, int64_t step, tj_expr size)
{
    tj_expr zero = tj_number(size->pool, 0), distance;
    *start = tj_greatest(from_the_front(*start, size), zero);
    end = from_the_front(end, size);
    if (step > 0) {
        distance = tj_minus(tj_least(end, size), *start);
    } else {
        *start = tj_least(*start, tj_offset(size, -1));
        distance = tj_minus(*start, tj_greatest(end, tj_offset(zero, -1)));
    }
    return tj_ceil_over(tj_greatest(distance, zero), step > 0 ? step : -step);
}

static tj_value *import_slice(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0];
    tj_dims firsts = tj_onnx_list(n, 1, "starts"), ends = tj_onnx_list(n, 2, "ends");
    tj_dims strides = n->in[4] ? tj_onnx_list(n, 4, "steps") : tj_repeated(b, 1, firsts.count);
    int axes[TJ_MAX_RANK], axis_count = tj_onnx_axis_list(n, 3, tj_rank(x), axes);
    if (b->status || ends.count != firsts.count || strides.count != firsts.count
        || (axis_count && axis_count != firsts.count) || firsts.count > tj_rank(x))
        return tj_reject(b, "its starts, ends, axes and steps do not match in number");
    tj_dims starts = tj_repeated(b, 0, tj_rank(x)), steps = tj_repeated(b, 1, tj_rank(x));
    tj_dims shape = *tj_shape(x);
    bool is_whole = true;
    for (int i = 0; i < firsts.count; i++) {
        int axis = axis_count ? axes[i] : i;
        int64_t step = tj_onnx_number(n, strides.at[i], "a step");
        step = tj_max(tj_min(step, TJ_MAX_TENSOR_BYTES), -TJ_MAX_TENSOR_BYTES);
        if (!step)
            return tj_reject(b, "a step cannot be 0");
        starts.at[axis] = firsts.at[i];
        shape.at[axis] = slice_length(&starts.at[axis], ends.at[i], step, tj_dim(x, axis));
        if (tj_onnx_is_from_data(n, firsts.at[i]) || tj_onnx_is_from_data(n, ends.at[i])) {
            starts.at[axis] =
                tj_onnx_renamed(n, tj_greatest(starts.at[axis], tj_number(b->exprs, 0)));
            shape.at[axis] = tj_onnx_renamed(n, shape.at[axis]);
        }
        steps.at[axis] = tj_number(b->exprs, shape.at[axis]->high > 1 ? step : 1);
        is_whole &= step == 1 && shape.at[axis] == tj_dim(x, axis);
    }
    return is_whole ? x
                    : TJ_APPLY(b, &tj_op_slice, TJ_IN(x),
                               TJ_WITH(TJ_LIST("starts", starts), TJ_LIST("steps", steps),
                                       TJ_LIST("shape", shape)));
}

typedef struct {
    tj_dims before, after;
    const char *mode;
    tj_onnx_node *found_by; /* if the amounts come from data */
} padding;

/* A product of sums of many symbols has too many terms, so such a size becomes one symbol. */
static tj_expr shortened(const padding *p, tj_expr size)
{
    return p->found_by && !tj_is_number(size) ? tj_onnx_renamed(p->found_by, size) : size;
}

static tj_value *pad(tj_builder *b, tj_value *x, const padding *p, double fill)
{
    return TJ_APPLY(b, &tj_op_pad, TJ_IN(x),
                    TJ_WITH(TJ_LIST("before", p->before), TJ_LIST("after", p->after),
                            TJ_TEXT("mode", p->mode), TJ_FLOAT("fill", fill)));
}

static void shorten_result(const tj_value *x, padding *p)
{
    for (int i = 0; i < p->before.count; i++) {
        tj_expr rest = tj_plus(tj_dim(x, i), p->before.at[i]);
        p->after.at[i] = tj_minus(shortened(p, tj_plus(rest, p->after.at[i])), rest);
    }
}

/* What negative padding removes is not there to be reflected or wrapped. */
static tj_value *crop(tj_builder *b, tj_value *x, padding *p)
{
    tj_expr zero = tj_number(b->exprs, 0);
    for (int i = 0; i < p->before.count; i++) {
        tj_expr front = tj_least(p->before.at[i], zero), back = tj_least(p->after.at[i], zero);
        tj_expr kept = shortened(p, tj_plus(tj_dim(x, i), tj_plus(front, back)));
        x = tj_narrow(b, x, i, shortened(p, tj_scaled(front, -1)), kept);
        p->before.at[i] = shortened(p, tj_greatest(p->before.at[i], zero));
        p->after.at[i] = tj_greatest(p->after.at[i], zero);
    }
    return x;
}

static tj_value *import_pad(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0], *value = n->in[2];
    tj_onnx_sizes pads = tj_onnx_long_list(n, 1, n->opset < 2 ? "paddings" : "pads");
    int axes[TJ_MAX_RANK],
        count = n->in[3] ? tj_onnx_axis_list(n, 3, tj_rank(x), axes) : tj_rank(x);
    if (pads.count != 2 * count)
        return tj_reject(b, "it has %d pads for %d axes", pads.count, count);
    padding p = {tj_repeated(b, 0, tj_rank(x)), tj_repeated(b, 0, tj_rank(x)),
                 tj_onnx_text(n, "mode", "constant")};
    for (int i = 0; i < count; i++) {
        p.before.at[n->in[3] ? axes[i] : i] = pads.at[i];
        p.after.at[n->in[3] ? axes[i] : i] = pads.at[count + i];
        if (tj_onnx_is_from_data(n, pads.at[i]) || tj_onnx_is_from_data(n, pads.at[count + i]))
            p.found_by = n;
    }
    double fill = tj_onnx_float(n, "value", 0);
    bool repeats = tj_onnx_choice(n, "mode", TJ_NAMES("constant", "edge", "reflect", "wrap"));
    x = repeats ? crop(b, x, &p) : x;
    shorten_result(x, &p);
    if (repeats)
        return pad(b, x, &p, 0);
    if (!value
        || (tj_is_scalar(value, &fill) && (tj_is_float(x->type.elem) || fabs(fill) < 0x1p53)))
        return pad(b, x, &p, fill);
    tj_value *inside =
        pad(b, tj_broadcast(b, tj_scalar(b, TJ_ELEM(TJ_BOOL), 1), *tj_shape(x)), &p, 0);
    tj_value *y = pad(b, x, &p, 0);
    return tj_select(b, inside, y, tj_as_scalar(b, value));
}

static tj_value *import_center_crop_pad(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0];
    tj_dims sizes = tj_onnx_shape(n, 1, "shape"), shape = *tj_shape(x),
            index = tj_own_index(b, tj_rank(x));
    int axes[TJ_MAX_RANK], count = tj_onnx_axis_list(n, TJ_ONNX_NO_INPUT, tj_rank(x), axes);
    if (b->status || sizes.count != (count ? count : tj_rank(x)))
        return tj_reject(b, "it needs a size for each axis");
    for (int i = 0; i < sizes.count; i++) {
        int axis = count ? axes[i] : i;
        tj_expr excess = tj_minus(shape.at[axis], sizes.at[i]), zero = tj_number(b->exprs, 0);
        tj_expr cut = tj_over_int(tj_greatest(excess, zero), 2);
        tj_expr added = tj_over_int(tj_greatest(tj_scaled(excess, -1), zero), 2);
        index.at[axis] = tj_plus(index.at[axis], tj_minus(cut, added));
        shape.at[axis] = sizes.at[i];
    }
    return tj_read_padded(b, x, shape, index, 0);
}

const tj_onnx_rule tj_onnx_shape_rules[] = {
    {"CenterCropPad", import_center_crop_pad, 2, 2},
    {"Concat", import_concat, 1, TJ_ANY_COUNT},
    {"Expand", import_expand, 2, 2},
    {"Flatten", import_flatten, 1, 1},
    {"Pad", import_pad, 1, 4},
    {"Reshape", import_reshape, 1, 2},
    {"Slice", import_slice, 1, 5},
    {"Split", import_split, 1, 2},
    {"Squeeze", import_squeeze, 1, 2},
    {"Tile", import_tile, 2, 2},
    {"Transpose", import_transpose, 1, 1},
    {"Unsqueeze", import_unsqueeze, 1, 2},
    {0},
};
