/* Convolution and pooling, on [batch, positions..., channels]. */
#include <math.h>

#include "ops/families.h"

enum { MAX_SPATIAL = 3, MAX_STEP = 1 << 24 };

typedef struct {
    int count;
    tj_dims window, strides, dilations, before, after;
} geometry;

static tj_dims per_position(tj_builder *b, const tj_dims *given, const char *name, int count,
                            int64_t fallback)
{
    bool is_valid = given->count == count;
    for (int i = 0; fallback && i < given->count; i++)
        is_valid &= tj_is_number(given->at[i]) && given->at[i]->number > 0
                    && given->at[i]->number <= MAX_STEP;
    if (given->count && !is_valid)
        tj_reject(b, "%s must be %d %snumbers, not %s", name, count, fallback ? "positive " : "",
                  tj_dims_text(b->arena, given));
    return is_valid ? *given : tj_repeated(b, fallback, count);
}

static geometry geometry_for(tj_builder *b, const tj_node *node, int count, const tj_dims *window)
{
    if (count < 1 || count > MAX_SPATIAL || window->count != count) {
        tj_reject(b,
                  "a window of rank %d does not match an input of rank %d; 1 to %d axes of "
                  "position are supported",
                  window->count, count + 2, MAX_SPATIAL);
        return (geometry){0};
    }
    geometry g = {.count = count, .window = per_position(b, window, "the window", count, 1)};
    g.strides = per_position(b, tj_attr_dims(node, "strides"), "strides", count, 1);
    g.dilations = per_position(b, tj_attr_dims(node, "dilations"), "dilations", count, 1);
    g.before = per_position(b, tj_attr_dims(node, "before"), "the padding", count, 0);
    g.after = per_position(b, tj_attr_dims(node, "after"), "the padding", count, 0);
    return g;
}

static geometry geometry_of(tj_builder *b, const tj_node *node, const tj_dims *window)
{
    return geometry_for(b, node, tj_rank(node->in[0]) - 2, window);
}

static int64_t span_of(const geometry *g, int i)
{
    return (g->window.at[i]->number - 1) * g->dilations.at[i]->number + 1;
}

/* How far the first window can move along axis i and stay inside the padding. */
static tj_expr slack_of(const geometry *g, const tj_value *x, int i)
{
    return tj_offset(tj_plus(tj_dim(x, 1 + i), tj_plus(g->before.at[i], g->after.at[i])),
                     -span_of(g, i));
}

static tj_value *slide_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0];
    geometry g = geometry_of(b, node, tj_attr_dims(node, "window"));
    tj_dims shape = TJ_DIMS(tj_dim(x, 0)), index = TJ_DIMS(tj_at(b, 0));
    bool is_padded = false;
    for (int i = 0; i < g.count; i++) {
        tj_expr slack = slack_of(&g, x, i);
        tj_require(b, slack, "a window of %lld is larger than the padded input, of size %s",
                   (long long)span_of(&g, i), tj_expr_text(tj_offset(slack, span_of(&g, i))));
        tj_dims_push(&shape, tj_offset(tj_over(slack, g.strides.at[i]), 1));
        tj_expr start = tj_minus(tj_times(tj_at(b, 1 + i), g.strides.at[i]), g.before.at[i]);
        tj_dims_push(&index,
                     tj_plus(start, tj_times(tj_at(b, 1 + g.count + i), g.dilations.at[i])));
        is_padded |= g.before.at[i]->high > 0 || g.after.at[i]->high > 0;
    }
    for (int i = 0; i < g.count; i++)
        tj_dims_push(&shape, g.window.at[i]);
    tj_dims_push(&index, tj_at(b, shape.count));
    tj_dims_push(&shape, tj_dim(x, -1));
    return is_padded ? tj_read_padded(b, x, shape, index, tj_attr_float(node, "fill"))
                     : tj_read(b, x, shape, index);
}

const tj_op tj_op_slide = {
    .name = "slide",
    .summary = "Every window of an image, as [batch, positions..., window..., channels].",
    .input_count = 1,
    TJ_SCHEMA({.name = "window", .kind = TJ_ATTR_DIMS, .required = true}, TJ_WINDOW_ATTRS,
              {.name = "fill", .kind = TJ_ATTR_FLOAT}),
    .body = slide_body,
};

static tj_value *slide(tj_builder *b, tj_value *x, const geometry *g, double fill)
{
    return TJ_APPLY(b, &tj_op_slide, TJ_IN(x),
                    TJ_WITH(TJ_LIST("window", g->window), TJ_LIST("strides", g->strides),
                            TJ_LIST("dilations", g->dilations), TJ_LIST("before", g->before),
                            TJ_LIST("after", g->after), TJ_FLOAT("fill", fill)));
}

static unsigned window_axes(const geometry *g)
{
    return ((1U << g->count) - 1) << (1 + g->count);
}

static tj_dims joined(tj_dims first, tj_dims second)
{
    for (int i = 0; i < second.count; i++)
        tj_dims_push(&first, second.at[i]);
    return first;
}

static tj_value *convolve(tj_builder *b, tj_value *x, tj_value *w, const geometry *g,
                          int64_t group_count)
{
    if (group_count < 1 || !tj_dims_static(tj_shape(w)) || tj_dim(w, -1)->number % group_count)
        return tj_reject(b, "weights of shape %s do not divide into %lld groups",
                         tj_dims_text(b->arena, tj_shape(w)), (long long)group_count);
    tj_expr groups = tj_number(b->exprs, group_count), inputs = tj_dim(w, -2),
            outputs = tj_over(tj_dim(w, -1), groups);
    tj_require_equal(b, tj_dim(x, -1), tj_times(groups, inputs),
                     "the channel sizes of the input and the weights");
    tj_value *windows = slide(b, x, g, 0);
    tj_dims positions = tj_dims_range(tj_shape(windows), 0, 1 + g->count);
    windows = tj_reshape(
        b, windows,
        joined(joined(positions, g->window), TJ_DIMS(inputs, groups, tj_number(b->exprs, 1))));
    if (group_count > 1 && !tj_equals(inputs, 1)) {
        tj_dims by_group =
            joined(joined(positions, g->window), TJ_DIMS(groups, inputs, tj_number(b->exprs, 1)));
        windows = tj_move_axis(b, tj_reshape(b, windows, by_group), -3, -2);
    }
    tj_value *taps = tj_reshape(b, w, joined(g->window, TJ_DIMS(inputs, groups, outputs)));
    tj_value *sums = tj_contract(b, windows, taps, window_axes(g) | 1U << (1 + 2 * g->count));
    return tj_reshape(b, sums, joined(positions, TJ_DIMS(tj_dim(w, -1))));
}

static geometry conv_geometry(tj_builder *b, const tj_node *node)
{
    const tj_value *w = node->in[TJ_DENSE_W];
    tj_dims window = tj_dims_range(tj_shape(w), 0, tj_rank(w) - 2);
    return geometry_of(b, node, &window);
}

static tj_value *add_bias(tj_builder *b, const tj_node *node, tj_value *y)
{
    return node->input_count > TJ_DENSE_B
               ? tj_add(b, y, tj_reshape(b, node->in[TJ_DENSE_B], TJ_DIMS(tj_dim(y, -1))))
               : y;
}

static tj_value *conv_body(tj_builder *b, const tj_node *node)
{
    geometry g = conv_geometry(b, node);
    return add_bias(
        b, node,
        convolve(b, node->in[TJ_DENSE_X], node->in[TJ_DENSE_W], &g, tj_attr_int(node, "groups")));
}

#define CONV_SHAPE                                                               \
    .input_count = 2, .optional_inputs = 1,                                      \
    TJ_SCHEMA(TJ_WINDOW_ATTRS, {.name = "groups", .kind = TJ_ATTR_INT, .i = 1}), \
    .traits = TJ_CHANNELS_LAST

const tj_op tj_op_conv = {.name = "conv",
                          .summary = "Convolution, with groups and an optional bias.",
                          CONV_SHAPE,
                          .body = conv_body};

static tj_value *overlap_add_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0];
    const tj_dims *size = tj_attr_dims(node, "size");
    int n = size->count;
    if (tj_rank(x) != 2 * n + 2)
        return tj_reject(b, "windows of rank %d do not match %d sizes", tj_rank(x), n);
    tj_dims window = tj_dims_range(tj_shape(x), n + 1, 2 * n + 1),
            index = tj_own_index(b, 2 * n + 2);
    geometry g = geometry_for(b, node, n, &window);
    tj_dims shape =
        joined(joined(TJ_DIMS(tj_dim(x, 0)), *size), joined(window, TJ_DIMS(tj_dim(x, -1))));
    for (int i = 0; i < g.count; i++) {
        tj_expr at = tj_plus(index.at[1 + i], g.before.at[i]), tap = index.at[1 + n + i];
        tj_expr stride = g.strides.at[i];
        if (tj_equals(g.dilations.at[i], 1)) { /* only every stride-th tap lands here */
            shape.at[1 + n + i] = tj_ceil_over(g.window.at[i], stride->number);
            index.at[1 + i] = tj_minus(tj_over(at, stride), tap);
            index.at[1 + n + i] = tj_plus(tj_modulo(at, stride), tj_times(tap, stride));
            continue;
        }
        /* A tap that lands between two outputs steps outside the window, to read a zero. */
        at = tj_minus(at, tj_times(tap, g.dilations.at[i]));
        index.at[1 + i] = tj_over(at, stride);
        index.at[1 + n + i] = tj_plus(tap, tj_times(tj_modulo(at, stride), g.window.at[i]));
    }
    tj_value *sums = tj_reduce(b, TJ_ADD, tj_read_padded(b, x, shape, index, 0), window_axes(&g));
    return tj_squeeze(b, sums, window_axes(&g));
}

const tj_op tj_op_overlap_add = {
    .name = "overlap_add",
    .summary = "Sums windows, laid out as a slide gives them, into an image of the given size.",
    .input_count = 1,
    TJ_SCHEMA({.name = "size", .kind = TJ_ATTR_DIMS, .required = true}, TJ_WINDOW_ATTRS),
    .body = overlap_add_body,
};

/* Each input times every tap, summed where they land. */
static tj_value *scatter_taps(tj_builder *b, tj_value *x, tj_value *w, const geometry *g,
                              tj_expr groups, tj_dims size)
{
    int n = g->count;
    tj_dims ones = tj_repeated(b, 1, n), zeros = tj_repeated(b, 0, n);
    tj_expr inputs = tj_dim(w, -2), outputs = tj_over(tj_dim(w, -1), groups);
    tj_expr taps = tj_product(b->exprs, &g->window);
    w = tj_transpose(b, tj_reshape(b, w, TJ_DIMS(taps, inputs, groups, outputs)),
                     TJ_NUMBERS(b->exprs, 1, 2, 0, 3));
    w = tj_with_rank(b, tj_merge_axes(b, w, 1, 4), n + 2);
    tj_value *y = convolve(b, x, w, &(geometry){n, ones, ones, ones, zeros, zeros}, groups->number);
    tj_dims positions = tj_dims_range(tj_shape(x), 0, n + 1);
    y = tj_reshape(b, y,
                   joined(joined(positions, TJ_DIMS(groups)), joined(g->window, TJ_DIMS(outputs))));
    y = tj_merge_axes(b, tj_move_axis(b, y, n + 1, -2), 2 * n + 1, 2 * n + 3);
    return TJ_APPLY(b, &tj_op_overlap_add, TJ_IN(y),
                    TJ_WITH(TJ_LIST("size", size), TJ_LIST("strides", g->strides),
                            TJ_LIST("dilations", g->dilations), TJ_LIST("before", g->before)));
}

/* Output q * stride + r is the sum over t of x[q - t] * w[t * stride + r]. These are the weights
 * of that plain convolution, whose output channels are [group, r..., channel]. */
static tj_value *phase_weights(tj_builder *b, tj_value *w, const geometry *g, const tj_dims *taps,
                               tj_expr groups)
{
    int n = g->count;
    tj_expr outputs = tj_over(tj_dim(w, -1), groups);
    tj_dims index = {0};
    for (int i = 0; i < n; i++) {
        tj_expr t = tj_minus(tj_offset(taps->at[i], -1), tj_at(b, i));
        tj_dims_push(&index, tj_plus(tj_times(t, g->strides.at[i]), tj_at(b, n + 2 + i)));
    }
    index = joined(index, TJ_DIMS(tj_at(b, n), tj_plus(tj_times(tj_at(b, n + 1), outputs),
                                                       tj_at(b, 2 * n + 2))));
    tj_dims shape =
        joined(joined(joined(*taps, TJ_DIMS(tj_dim(w, -2), groups)), g->strides), TJ_DIMS(outputs));
    tj_expr channels = tj_times(tj_dim(w, -1), tj_product(b->exprs, &g->strides));
    return tj_reshape(b, tj_read(b, w, shape, index),
                      joined(*taps, TJ_DIMS(tj_dim(w, -2), channels)));
}

/* [batch, q..., group * r... * channel] to [batch, q * stride + r..., group * channel]. */
static tj_value *interleave_phases(tj_builder *b, tj_value *y, const geometry *g, tj_expr groups,
                                   tj_expr channels)
{
    int n = g->count;
    tj_dims positions = tj_dims_range(tj_shape(y), 0, n + 1), order = TJ_NUMBERS(b->exprs, 0),
            shape = TJ_DIMS(tj_dim(y, 0));
    y = tj_reshape(b, y,
                   joined(joined(joined(positions, TJ_DIMS(groups)), g->strides),
                          TJ_DIMS(tj_over(channels, groups))));
    for (int i = 0; i < n; i++) {
        order = joined(order, TJ_NUMBERS(b->exprs, 1 + i, n + 2 + i));
        tj_dims_push(&shape, tj_times(positions.at[1 + i], g->strides.at[i]));
    }
    y = tj_transpose(b, y, joined(order, TJ_NUMBERS(b->exprs, n + 1, 2 * n + 2)));
    return tj_reshape(b, y, joined(shape, TJ_DIMS(channels)));
}

/* A plain convolution with a channel for each phase, where every phase has as many taps. */
static tj_value *convolve_phases(tj_builder *b, tj_value *x, tj_value *w, const geometry *g,
                                 tj_expr groups, tj_dims size)
{
    geometry plain = {.count = g->count};
    for (int i = 0; i < g->count; i++) {
        tj_dims_push(&plain.window, tj_over(g->window.at[i], g->strides.at[i]));
        tj_dims_push(&plain.before, tj_offset(plain.window.at[i], -1));
    }
    plain.after = plain.before;
    tj_value *y =
        convolve(b, x, phase_weights(b, w, g, &plain.window, groups), &plain, groups->number);
    if (b->status)
        return y;
    y = interleave_phases(b, y, g, groups, tj_dim(w, -1));
    /* Padding crops here; negative padding extends with zeros. */
    tj_dims shape = *tj_shape(y), index = tj_own_index(b, tj_rank(y));
    bool extends = false;
    for (int i = 0; i < g->count && !b->status; i++) {
        shape.at[1 + i] = size.at[i];
        index.at[1 + i] = tj_plus(index.at[1 + i], g->before.at[i]);
        extends |= g->before.at[i]->low < 0 || g->after.at[i]->low < 0;
    }
    return extends ? tj_read_padded(b, y, shape, index, 0) : tj_read(b, y, shape, index);
}

/* Neither way multiplies by a zero between taps, which would turn an infinity into NaN. */
static tj_value *conv_transpose_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[TJ_DENSE_X], *w = node->in[TJ_DENSE_W];
    geometry g = conv_geometry(b, node);
    int64_t groups = tj_attr_int(node, "groups");
    if (b->status || groups < 1 || !tj_dims_static(tj_shape(w)) || tj_dim(w, -1)->number % groups)
        return convolve(b, x, w, &g, groups); /* which says what is wrong */
    tj_dims size = {0};
    bool has_even_phases = true;
    for (int i = 0; i < g.count; i++) {
        tj_expr whole =
            tj_offset(tj_times(tj_offset(tj_dim(x, 1 + i), -1), g.strides.at[i]), span_of(&g, i));
        tj_dims_push(&size, tj_minus(whole, tj_plus(g.before.at[i], g.after.at[i])));
        has_even_phases &= span_of(&g, i) == g.window.at[i]->number
                           && span_of(&g, i) % g.strides.at[i]->number == 0;
    }
    tj_value *y = (has_even_phases ? convolve_phases
                                   : scatter_taps)(b, x, w, &g, tj_number(b->exprs, groups), size);
    return add_bias(b, node, y);
}

const tj_op tj_op_conv_transpose = {.name = "conv_transpose",
                                    .summary =
                                        "Transposed convolution, with groups and an optional bias.",
                                    CONV_SHAPE,
                                    .body = conv_transpose_body};

/* With `ceil`, a last window may hang over the padding, if it starts before the input ends. */
static geometry with_overhang(const tj_node *node, geometry g)
{
    tj_value *x = node->in[0];
    for (int i = 0; i < g.count && tj_attr_int(node, "ceil"); i++) {
        int64_t stride = g.strides.at[i]->number;
        tj_expr slack = slack_of(&g, x, i),
                last_start = tj_offset(tj_plus(tj_dim(x, 1 + i), g.before.at[i]), -1);
        tj_expr moves = tj_least(tj_ceil_over(slack, stride), tj_over_int(last_start, stride));
        g.after.at[i] = tj_plus(g.after.at[i], tj_minus(tj_scaled(moves, stride), slack));
    }
    return g;
}

static tj_value *pool(tj_builder *b, const tj_node *node, const geometry *g, tj_fn fn, double fill)
{
    geometry moved = with_overhang(node, *g);
    return tj_squeeze(b, tj_reduce(b, fn, slide(b, node->in[0], &moved, fill), window_axes(g)),
                      window_axes(g));
}

static tj_value *max_pool_body(tj_builder *b, const tj_node *node)
{
    tj_elem elem = node->in[0]->type.elem;
    geometry g = geometry_of(b, node, tj_attr_dims(node, "window"));
    double lowest = tj_is_unsigned(elem)  ? 0
                    : tj_is_integer(elem) ? -ldexp(1, 8 * tj_elem_size(elem) - 1)
                                          : -INFINITY;
    return pool(b, node, &g, TJ_MAX, lowest);
}

#define POOL_ATTRS                                                               \
    {.name = "window", .kind = TJ_ATTR_DIMS, .required = true}, TJ_WINDOW_ATTRS, \
    {                                                                            \
        .name = "ceil", .kind = TJ_ATTR_INT                                      \
    }

const tj_op tj_op_max_pool = {
    .name = "max_pool",
    .summary = "The largest element of each window.",
    .input_count = 1,
    TJ_SCHEMA(POOL_ATTRS),
    .traits = TJ_CHANNELS_LAST,
    .body = max_pool_body,
};

/* How many taps of the window at `start` lie below `limit`. */
static tj_expr taps_below(const geometry *g, int i, tj_expr start, tj_expr limit)
{
    tj_expr taps = tj_ceil_over(tj_minus(limit, start), g->dilations.at[i]->number);
    return tj_least(tj_greatest(taps, tj_number(start->pool, 0)), g->window.at[i]);
}

static tj_value *avg_pool_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0];
    geometry g = geometry_of(b, node, tj_attr_dims(node, "window"));
    tj_value *sums = pool(b, node, &g, TJ_ADD, 0);
    bool counts_padding = tj_attr_int(node, "count_padding");
    tj_dims shape = tj_repeated(b, 1, g.count + 2);
    tj_expr count = tj_number(b->exprs, 1);
    for (int i = 0; i < g.count; i++) {
        tj_expr at = tj_axis(b->exprs, 1 + i, tj_dim(sums, 1 + i)), zero = tj_number(b->exprs, 0);
        tj_expr start = tj_minus(tj_times(at, g.strides.at[i]), g.before.at[i]);
        tj_expr taps = taps_below(&g, i, start,
                                  tj_plus(tj_dim(x, 1 + i), counts_padding ? g.after.at[i] : zero));
        taps = counts_padding ? taps : tj_minus(taps, taps_below(&g, i, start, zero));
        shape.at[1 + i] = taps->axes ? tj_dim(sums, 1 + i) : shape.at[1 + i];
        count = tj_times(count, taps->axes ? tj_substitute_axis(taps, at, tj_at(b, 1 + i)) : taps);
    }
    return tj_div(b, sums, tj_cast(b, tj_index(b, shape, count), x->type.elem));
}

const tj_op tj_op_avg_pool = {
    .name = "avg_pool",
    .summary = "The mean of each window, over the input alone or over its padding too.",
    .input_count = 1,
    TJ_SCHEMA(POOL_ATTRS, {.name = "count_padding", .kind = TJ_ATTR_INT}),
    .traits = TJ_CHANNELS_LAST,
    .body = avg_pool_body,
};

const tj_op *const tj_window_ops[] = {
    &tj_op_slide,       &tj_op_conv, &tj_op_conv_transpose, &tj_op_max_pool, &tj_op_avg_pool,
    &tj_op_overlap_add, NULL};
