/* Convolution and pooling. A rule's variant is the number of axes of position. */
#include <string.h>

#include "import/keras/quantized.h"

typedef enum { VALID, SAME, CAUSAL } padding_rule;

typedef struct {
    int count;
    bool is_channels_first;
    padding_rule padding;
    tj_dims window, strides, dilations, before, after;
    tj_value *x; /* channels last */
} geometry;

#define GEOMETRY(g)                                                         \
    TJ_LIST("strides", (g)->strides), TJ_LIST("dilations", (g)->dilations), \
        TJ_LIST("before", (g)->before), TJ_LIST("after", (g)->after)

static geometry read_input(tj_builder *b, tj_keras_layer *l)
{
    geometry g = {l->rule->variant, tj_keras_is_channels_first(l)};
    if (tj_rank(l->x) != g.count + 2)
        tj_reject(b, "its input has rank %d, not %d", tj_rank(l->x), g.count + 2);
    g.x = g.is_channels_first ? tj_move_axis(b, l->x, 1, -1) : l->x;
    return g;
}

static tj_value *as_given(tj_builder *b, const geometry *g, tj_value *y)
{
    return g->is_channels_first && !b->status ? tj_move_axis(b, y, -1, 1) : y;
}

static int64_t span_of(const geometry *g, int i)
{
    return (g->window.at[i]->number - 1) * g->dilations.at[i]->number + 1;
}

/* An odd amount of padding has the larger part after the input. */
static void pad(geometry *g, int i)
{
    tj_expr size = tj_dim(g->x, 1 + i), zero = tj_number(size->pool, 0);
    int64_t stride = g->strides.at[i]->number;
    tj_expr last_start = tj_scaled(tj_offset(tj_ceil_over(size, stride), -1), stride);
    tj_expr total = tj_greatest(tj_minus(tj_offset(last_start, span_of(g, i)), size), zero);
    g->before.at[i] =
        g->padding == SAME ? tj_over_int(total, 2) : tj_offset(zero, span_of(g, i) - 1);
    g->after.at[i] = g->padding == SAME ? tj_minus(total, g->before.at[i]) : zero;
}

static geometry read_geometry(tj_builder *b, tj_keras_layer *l, const char *window)
{
    geometry g = read_input(b, l);
    g.window = tj_keras_sizes(l->o, window, g.count, 0);
    bool follows_window = !strcmp(window, "pool_size") && !tj_keras_option(l->o, "strides");
    g.strides = follows_window ? g.window : tj_keras_sizes(l->o, "strides", g.count, 1);
    g.dilations = tj_keras_sizes(l->o, "dilation_rate", g.count, 1);
    g.padding = tj_keras_choice(l->o, "padding", TJ_KERAS_NAMES("valid", "same", "causal"));
    g.before = g.after = tj_repeated(b, 0, g.count);
    for (int i = 0; i < g.count && g.padding != VALID; i++)
        pad(&g, i);
    return g;
}

static tj_value *read_kernel(tj_keras_layer *l, const char *name, tj_dims window, tj_expr rows,
                             tj_expr columns)
{
    tj_dims_push(&window, rows);
    tj_dims_push(&window, columns);
    return tj_keras_weight(l, name, &window);
}

static tj_expr positive(tj_keras_layer *l, const char *option, int fallback)
{
    return tj_keras_sizes(l->o, option, 1, fallback).at[0];
}

static tj_value *convolve(tj_keras_layer *l, const geometry *g, tj_expr groups,
                          tj_keras_weights kernel, tj_keras_weights bias)
{
    return tj_keras_linear(l, l->rule->op ? l->rule->op : &tj_op_conv,
                           (tj_args){TJ_WITH(GEOMETRY(g), TJ_INT("groups", groups->number))}, g->x,
                           kernel, bias);
}

static bool folds_batchnorm(const tj_keras_layer *l)
{
    return l->rule->traits & TJ_KERAS_ONLY_QUANTIZED;
}

static tj_value *import_conv(tj_builder *b, tj_keras_layer *l)
{
    geometry g = read_geometry(b, l, "kernel_size");
    tj_expr filters = positive(l, "filters", 0), groups = positive(l, "groups", 1);
    tj_value *kernel =
        read_kernel(l, "kernel", g.window, tj_over(tj_dim(g.x, -1), groups), filters);
    tj_value *bias = tj_keras_bias(l, filters);
    if (folds_batchnorm(l))
        tj_keras_fold_batchnorm(l, TJ_DIMS(filters), &kernel, &bias);
    tj_keras_weights quantized = tj_keras_quantize(l, "kernel", kernel);
    return as_given(b, &g, convolve(l, &g, groups, quantized, tj_keras_quantize(l, "bias", bias)));
}

/* [window..., channel, copy] is [window..., 1, channel * copy] of a convolution in groups. */
static tj_value *convolve_channels(tj_keras_layer *l, const geometry *g, tj_value *kernel,
                                   tj_value *bias)
{
    tj_builder *b = l->model->b;
    tj_keras_weights w = tj_keras_quantize(l, "depthwise", kernel);
    if (b->status)
        return g->x;
    tj_expr channels = tj_dim(kernel, -2);
    w.values = tj_unsqueeze(b, tj_merge_axes(b, w.values, g->count, g->count + 2), -2);
    if (w.scale && !tj_equals(tj_count(w.scale), 1))
        w.scale =
            tj_merge_axes(b, tj_broadcast(b, w.scale, TJ_DIMS(channels, tj_dim(kernel, -1))), 0, 2);
    return convolve(l, g, channels, w, tj_keras_quantize(l, "bias", bias));
}

static tj_value *import_depthwise(tj_builder *b, tj_keras_layer *l)
{
    geometry g = read_geometry(b, l, "kernel_size");
    tj_expr channels = tj_dim(g.x, -1), copies = positive(l, "depth_multiplier", 1);
    tj_keras_allow(l->o, TJ_KERAS_NAMES("groups")); /* inherited, and never used */
    tj_value *kernel = read_kernel(l, "depthwise_kernel", g.window, channels, copies);
    tj_value *bias = tj_keras_bias(l, tj_times(channels, copies));
    if (folds_batchnorm(l))
        tj_keras_fold_batchnorm(l, TJ_DIMS(channels, copies), &kernel, &bias);
    return as_given(b, &g, convolve_channels(l, &g, kernel, bias));
}

static void enter_part(tj_keras_layer *l, const char *suffix)
{
    const char *class_name = l->wrapper ? l->wrapper : tj_keras_class(l->description);
    tj_keras_mark_as_part(l->model, tj_keras_enter_after(l->model, l->name, suffix, class_name),
                          l->name);
}

static tj_value *import_separable(tj_builder *b, tj_keras_layer *l)
{
    enter_part(l, "depthwise");
    geometry g = read_geometry(b, l, "kernel_size");
    tj_expr copies = positive(l, "depth_multiplier", 1), filters = positive(l, "filters", 0);
    tj_keras_allow(l->o, TJ_KERAS_NAMES("groups"));
    tj_value *kernel = read_kernel(l, "depthwise_kernel", g.window, tj_dim(g.x, -1), copies);
    geometry point = {.x = convolve_channels(l, &g, kernel, NULL)};
    enter_part(l, "pointwise");
    kernel = read_kernel(l, "pointwise_kernel", tj_repeated(b, 1, g.count), tj_dim(point.x, -1),
                         filters);
    tj_keras_weights quantized = tj_keras_quantize(l, "pointwise", kernel);
    tj_keras_weights bias = tj_keras_quantize(l, "bias", tj_keras_bias(l, filters));
    point.strides = point.dilations = tj_repeated(b, 1, g.count);
    point.before = point.after = tj_repeated(b, 0, g.count);
    return as_given(b, &g, convolve(l, &point, tj_number(b->exprs, 1), quantized, bias));
}

/* How much is cut from each end of the full result; a negative amount adds to it. */
static void crop(tj_builder *b, geometry *g, int i, const tj_dims *extra)
{
    int64_t span = span_of(g, i), stride = g->strides.at[i]->number, total;
    if (extra->count)
        total = (g->padding == SAME ? span / 2 * 2 : 0) - extra->at[i % extra->count]->number;
    else
        total = g->padding == SAME ? span - stride : tj_min(span - stride, 0);
    int64_t before = g->padding == SAME ? tj_max(total, 0) / 2 : 0;
    g->before.at[i] = tj_number(b->exprs, before);
    g->after.at[i] = tj_number(b->exprs, total - before);
}

static tj_value *import_transposed(tj_builder *b, tj_keras_layer *l)
{
    geometry g = read_geometry(b, l, "kernel_size");
    tj_expr filters = positive(l, "filters", 0);
    tj_dims extra = tj_keras_ints(l->o, "output_padding");
    if (g.padding == CAUSAL || tj_keras_int(l->o, "groups", 1) != 1)
        return tj_reject(b, "causal padding and groups are not supported");
    for (int i = 0; i < g.count; i++)
        crop(b, &g, i, &extra);
    /* The last axis, along which a scale lies, is that of the input here. */
    tj_value *raw = read_kernel(l, "kernel", g.window, filters, tj_dim(g.x, -1));
    tj_keras_weights kernel = tj_keras_quantize(l, "kernel", raw);
    if (kernel.scale && !tj_equals(tj_count(kernel.scale), 1))
        kernel = tj_keras_unscaled(b, kernel);
    kernel.values = tj_move_axis(b, kernel.values, -1, -2);
    tj_keras_weights bias = tj_keras_quantize(l, "bias", tj_keras_bias(l, filters));
    return as_given(b, &g, convolve(l, &g, tj_number(b->exprs, 1), kernel, bias));
}

/* QKeras multiplies the sum by a quantized reciprocal of the area. */
static tj_value *with_quantized_area(tj_builder *b, tj_keras_layer *l, tj_value *mean, tj_expr area)
{
    if (l->package != TJ_KERAS_IN_QKERAS || !tj_keras_option(l->o, "average_quantizer"))
        return mean;
    if (!tj_is_number(area))
        return tj_reject(b, "the size of its input must be known");
    tj_value *share = tj_like(b, mean, 1 / (double)area->number);
    tj_keras_weights w = tj_keras_unscaled(b, tj_keras_quantize(l, "average", share));
    double number, factor = tj_is_scalar(w.values, &number) ? number * (double)area->number : 1;
    if (factor == 1)
        return mean;
    tj_value *sum = tj_with_number(b, TJ_MUL, mean, (double)area->number);
    return tj_mul(b, sum, tj_keras_marked(b, w));
}

static tj_value *import_pool(tj_builder *b, tj_keras_layer *l)
{
    geometry g = read_geometry(b, l, "pool_size");
    tj_value *y =
        TJ_APPLY(b, l->rule->op, TJ_IN(g.x), TJ_WITH(TJ_LIST("window", g.window), GEOMETRY(&g)));
    return as_given(b, &g, with_quantized_area(b, l, y, tj_product(b->exprs, &g.window)));
}

static tj_value *masked_mean(tj_builder *b, tj_value *x, tj_value *mask)
{
    mask = tj_unsqueeze(b, mask, -1);
    tj_value *sum = tj_reduce(b, TJ_ADD, tj_select(b, mask, x, tj_like(b, x, 0)), 1U << 1);
    return tj_div(b, sum, tj_reduce(b, TJ_ADD, tj_cast(b, mask, x->type.elem), 1U << 1));
}

static tj_value *import_global_pool(tj_builder *b, tj_keras_layer *l)
{
    geometry g = read_input(b, l);
    unsigned positions = ((1U << g.count) - 1) << 1;
    bool is_mean = l->rule->op == &tj_op_avg_pool;
    tj_value *mask = is_mean && g.count == 1 ? tj_keras_mask(l, "mask", l->in.at[0]) : NULL;
    tj_value *y = mask      ? masked_mean(b, g.x, mask)
                  : is_mean ? tj_mean(b, g.x, positions)
                            : tj_reduce(b, TJ_MAX, g.x, positions);
    y = with_quantized_area(b, l, y, tj_times(tj_dim(g.x, 1), tj_dim(g.x, 2)));
    return tj_keras_flag(l->o, "keepdims", false) ? as_given(b, &g, y)
                                                  : tj_squeeze(b, y, positions);
}

enum {
    CONV = TJ_KERAS_ACTIVATES | TJ_KERAS_IN_QKERAS,
    FOLDED = CONV | TJ_KERAS_ONLY_QUANTIZED | TJ_KERAS_SPARE_WEIGHTS,
    AVERAGE = CONV | TJ_KERAS_IN_HGQ2,
};

const tj_keras_rule tj_keras_window_rules[] = {
    TJ_KERAS_EACH_RANK("Conv", "", import_conv, CONV | TJ_KERAS_IN_HGQ2, NULL),
    TJ_KERAS_EACH_RANK("Conv", "Transpose", import_transposed, CONV, &tj_op_conv_transpose),
    TJ_KERAS_EACH_RANK("DepthwiseConv", "", import_depthwise, CONV, NULL),
    TJ_KERAS_EACH_RANK("SeparableConv", "", import_separable, CONV, NULL),
    TJ_KERAS_EACH_RANK("MaxPooling", "", import_pool, TJ_KERAS_IN_HGQ2, &tj_op_max_pool),
    TJ_KERAS_EACH_RANK("AveragePooling", "", import_pool, AVERAGE, &tj_op_avg_pool),
    TJ_KERAS_EACH_RANK("GlobalMaxPooling", "", import_global_pool, TJ_KERAS_IN_HGQ2,
                       &tj_op_max_pool),
    TJ_KERAS_EACH_RANK("GlobalAveragePooling", "", import_global_pool, AVERAGE, &tj_op_avg_pool),
    {"Conv2DBatchnorm", import_conv, FOLDED, 2},
    {"DepthwiseConv2DBatchnorm", import_depthwise, FOLDED, 2},
    {0},
};
