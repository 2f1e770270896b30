/* Convolution and pooling. The operators are channels-last, so each is wrapped in transposes,
 * which later passes move together and cancel. */
#include "import/onnx/node.h"

enum { MAX_STEP = 1 << 24 };

typedef tj_onnx_geometry geometry;

#define GEOMETRY(g)                                                       \
    TJ_LIST("strides", (g).strides), TJ_LIST("dilations", (g).dilations), \
        TJ_LIST("before", (g).before), TJ_LIST("after", (g).after)

static tj_value *channels_last(tj_builder *b, tj_value *x)
{
    return tj_move_axis(b, x, 1, -1);
}

static tj_value *channels_first(tj_builder *b, tj_value *x)
{
    return tj_move_axis(b, x, -1, 1);
}

/* `count` numbers, none below the default. */
static tj_dims read_numbers(tj_builder *b, tj_onnx_node *n, const char *name, int count,
                            int64_t fallback)
{
    tj_dims list = tj_onnx_list(n, TJ_ONNX_NO_INPUT, name);
    bool is_valid = list.count == count;
    for (int i = 0; i < list.count; i++)
        is_valid &= list.at[i]->number >= fallback && list.at[i]->number <= MAX_STEP;
    if (list.count && !is_valid)
        tj_reject(b, "%s must be %d numbers from %lld to %d, not %s", name, count,
                  (long long)fallback, MAX_STEP, tj_dims_text(b->arena, &list));
    return is_valid ? list : tj_repeated(b, fallback, count);
}

static geometry read_geometry(tj_builder *b, tj_onnx_node *n, int count, const tj_dims *window)
{
    geometry g = {.count = count};
    tj_dims stated = tj_onnx_list(n, TJ_ONNX_NO_INPUT, "kernel_shape");
    g.window = window ? *window : stated;
    for (int i = 0; i < g.window.count; i++)
        tj_onnx_number(n, g.window.at[i], "the size of a window");
    if (g.count < 1 || g.count > TJ_MAX_RANK / 2 || g.window.count != g.count)
        tj_reject(b, "a window of %d axes does not match an input of rank %d", g.window.count,
                  count + 2);
    if (stated.count && !tj_dims_equal(&stated, &g.window))
        tj_reject(b, "kernel_shape does not match the weights");
    g.rule = tj_onnx_choice(n, "auto_pad", TJ_NAMES("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"));
    g.strides = read_numbers(b, n, "strides", g.count, 1);
    g.dilations = read_numbers(b, n, "dilations", g.count, 1);
    tj_dims pads = read_numbers(b, n, "pads", 2 * g.count, 0), none = tj_repeated(b, 0, pads.count);
    if (g.rule == TJ_ONNX_VALID && !tj_dims_equal(&pads, &none))
        tj_reject(b, "it has pads, although auto_pad is VALID");
    g.before = tj_dims_range(&pads, 0, g.count);
    g.after = tj_dims_range(&pads, g.count, 2 * g.count);
    return b->status ? (geometry){0} : g;
}

/* How much of the input `steps` windows cover. */
static tj_expr coverage(const geometry *g, int i, tj_expr steps)
{
    tj_expr span = tj_offset(tj_times(tj_offset(g->window.at[i], -1), g->dilations.at[i]), 1);
    return tj_plus(tj_times(tj_offset(steps, -1), g->strides.at[i]), span);
}

static void share_padding(geometry *g, int i, tj_expr total)
{
    tj_expr positive = tj_greatest(total, tj_number(total->pool, 0));
    g->before.at[i] = (g->rule == TJ_ONNX_SAME_UPPER ? tj_over_int : tj_ceil_over)(positive, 2);
    g->after.at[i] = tj_minus(total, g->before.at[i]);
}

/* A negative total drops elements that no window reaches, and keeps the result's size simple. */
geometry tj_onnx_padded_geometry(tj_builder *b, tj_onnx_node *n, const tj_value *x,
                                 const tj_value *w)
{
    tj_dims window = w ? tj_dims_range(tj_shape(w), 2, TJ_MAX_RANK) : (tj_dims){0};
    geometry g = read_geometry(b, n, tj_rank(x) - 2, w ? &window : NULL);
    for (int i = 0; i < g.count && g.rule >= TJ_ONNX_SAME_UPPER; i++) {
        tj_expr size = tj_dim(x, 2 + i), steps = tj_ceil_over(size, g.strides.at[i]->number);
        share_padding(&g, i, tj_minus(coverage(&g, i, steps), size));
    }
    return g;
}

static tj_value *apply_layer(tj_builder *b, tj_onnx_node *n, const tj_op *op, const geometry *g,
                             tj_value *w, tj_value *const *operands, int count)
{
    tj_value *in[4] = {channels_last(b, operands[0]), w};
    for (int i = 0; i < tj_rank(w); i++)
        tj_onnx_number(n, tj_dim(w, i), "the shape of the weights");
    memcpy(in + 2, operands + 2, (size_t)(count - 2) * sizeof(tj_value *));
    return channels_first(
        b, TJ_APPLY(b, op, in, count,
                    TJ_WITH(GEOMETRY(*g), TJ_INT("groups", tj_onnx_int(n, "group", 1)))));
}

/* The axes from `first` on, then the given ones. */
static tj_dims window_first(tj_builder *b, int first, int rank, tj_dims rest)
{
    tj_dims order = {0};
    for (int i = first; i < rank; i++)
        tj_dims_push(&order, tj_number(b->exprs, i));
    for (int i = 0; i < rest.count; i++)
        tj_dims_push(&order, rest.at[i]);
    return order;
}

tj_value *tj_onnx_convolve(tj_builder *b, tj_onnx_node *n, const tj_op *op, tj_value *const *in,
                           int count)
{
    geometry g = tj_onnx_padded_geometry(b, n, in[0], in[1]);
    tj_dims order = window_first(b, 2, tj_rank(in[1]), TJ_NUMBERS(b->exprs, 1, 0));
    return apply_layer(b, n, op, &g, tj_transpose(b, in[1], order), in, count);
}

static tj_value *import_conv(tj_builder *b, tj_onnx_node *n)
{
    return tj_onnx_convolve(b, n, &tj_op_conv, n->in, n->input_count);
}

static tj_value *import_conv_transpose(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0], *w = n->in[1];
    tj_dims window = tj_dims_range(tj_shape(w), 2, TJ_MAX_RANK);
    geometry g = read_geometry(b, n, tj_rank(x) - 2, &window);
    tj_dims extra = read_numbers(b, n, "output_padding", g.count, 0);
    tj_dims wanted = tj_onnx_list(n, TJ_ONNX_NO_INPUT, "output_shape");
    if (wanted.count && wanted.count != g.count && wanted.count != g.count + 2)
        return tj_reject(b, "output_shape must have %d sizes", g.count);
    for (int i = 0; i < g.count; i++) {
        tj_expr full = tj_plus(coverage(&g, i, tj_dim(x, 2 + i)), extra.at[i]);
        if (wanted.count)
            share_padding(&g, i, tj_minus(full, wanted.at[wanted.count - g.count + i]));
        else if (g.rule >= TJ_ONNX_SAME_UPPER)
            share_padding(&g, i,
                          tj_greatest(tj_minus(full, tj_times(tj_dim(x, 2 + i), g.strides.at[i])),
                                      tj_number(b->exprs, 0)));
        g.after.at[i] = tj_minus(g.after.at[i], extra.at[i]);
    }
    /* [group * input, output, window...] to [window..., input, group * output]. */
    tj_expr groups = tj_number(b->exprs, tj_onnx_int(n, "group", 1));
    w = tj_split_axis(b, w, 0, groups, tj_over(tj_dim(w, 0), groups));
    w = tj_transpose(b, w, window_first(b, 3, tj_rank(w), TJ_NUMBERS(b->exprs, 1, 0, 2)));
    w = tj_merge_axes(b, w, g.count + 1, g.count + 3);
    return apply_layer(b, n, &tj_op_conv_transpose, &g, w, n->in, n->input_count);
}

static tj_value *pool(tj_builder *b, tj_onnx_node *n, const tj_op *op, tj_value *x,
                      bool counts_padding)
{
    geometry g = tj_onnx_padded_geometry(b, n, x, NULL);
    const tj_attr attrs[] = {
        TJ_LIST("window", g.window), GEOMETRY(g),
        TJ_INT("ceil", tj_onnx_int(n, "ceil_mode", 0) && g.rule < TJ_ONNX_SAME_UPPER),
        TJ_INT("count_padding", 1)};
    x = channels_last(b, x);
    x = TJ_APPLY(b, op, TJ_IN(x), attrs, TJ_COUNT(attrs) - !counts_padding);
    return channels_first(b, x);
}

/* Those that gave the pool's result y, channels last, with any overhang. */
static tj_value *windows_of(tj_builder *b, tj_onnx_node *n, tj_value *x, const tj_value *y,
                            double fill, unsigned *axes)
{
    geometry g = tj_onnx_padded_geometry(b, n, x, NULL);
    for (int i = 0; i < g.count; i++)
        g.after.at[i] =
            tj_minus(coverage(&g, i, tj_dim(y, 2 + i)), tj_plus(tj_dim(x, 2 + i), g.before.at[i]));
    *axes = ((1U << g.count) - 1) << (1 + g.count);
    return TJ_APPLY(b, &tj_op_slide, TJ_IN(channels_last(b, x)),
                    TJ_WITH(TJ_LIST("window", g.window), GEOMETRY(g), TJ_FLOAT("fill", fill)));
}

/* Of the first element of each window that is its maximum, in the whole of x. */
static tj_value *positions_of_maxima(tj_builder *b, tj_onnx_node *n, tj_value *y)
{
    tj_value *x = n->in[0];
    tj_dims own = tj_own_index(b, tj_rank(x));
    unsigned axes;
    tj_value *places = tj_index(b, *tj_shape(x), tj_flatten(b->exprs, tj_shape(x), &own));
    places = windows_of(b, n, places, y, 0x1p63, &axes);
    tj_value *windows = windows_of(b, n, x, y, 0, &axes);
    tj_dims kept = *tj_shape(windows);
    for (int axis = 0; axis < kept.count; axis++)
        kept.at[axis] = axes >> axis & 1 ? tj_number(b->exprs, 1) : kept.at[axis];
    tj_value *is_peak = tj_map2(b, TJ_EQUAL, windows, tj_reshape(b, channels_last(b, y), kept));
    is_peak = tj_map2(b, TJ_OR, is_peak, tj_map(b, TJ_IS_NAN, windows));
    places = tj_reduce(b, TJ_MIN, tj_select(b, is_peak, places, tj_like(b, places, 0x1p63)), axes);
    places = channels_first(b, tj_squeeze(b, places, axes));
    if (!tj_onnx_int(n, "storage_order", 0))
        return places;
    tj_dims order = TJ_DIMS(own.at[0], own.at[1]), sizes = TJ_DIMS(tj_dim(x, 0), tj_dim(x, 1));
    for (int axis = tj_rank(x) - 1; axis >= 2; axis--) {
        tj_dims_push(&order, own.at[axis]);
        tj_dims_push(&sizes, tj_dim(x, axis));
    }
    tj_value *by_columns = tj_index(b, *tj_shape(x), tj_flatten(b->exprs, &sizes, &order));
    return tj_gather(b, tj_flattened(b, by_columns), places, 0);
}

static tj_value *import_max_pool(tj_builder *b, tj_onnx_node *n)
{
    tj_onnx_allow(n, TJ_NAMES("storage_order"));
    tj_value *y = pool(b, n, &tj_op_max_pool, n->in[0], false);
    n->out[1] = tj_onnx_wants(n, 1) && !b->status ? positions_of_maxima(b, n, y) : NULL;
    return y;
}

static tj_value *import_max_unpool(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0];
    geometry g = read_geometry(b, n, tj_rank(x) - 2, NULL);
    tj_dims shape = n->in[2] ? tj_onnx_shape(n, 2, "output_shape") : *tj_shape(x);
    for (int i = 0; i < g.count && !n->in[2]; i++)
        shape.at[2 + i] =
            tj_minus(coverage(&g, i, shape.at[2 + i]), tj_plus(g.before.at[i], g.after.at[i]));
    tj_expr count = tj_product(b->exprs, &shape);
    tj_value *places = tj_never_from_the_end(b, tj_flattened(b, n->in[1]), count);
    tj_value *zeros = tj_filled(b, x->type.elem, TJ_DIMS(count), 0);
    return tj_reshape(b, tj_put_along(b, zeros, tj_flattened(b, x), places, 0), shape);
}

static tj_value *import_col2im(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0];
    tj_dims size = tj_onnx_shape(n, 1, "image_shape"), window = tj_onnx_shape(n, 2, "block_shape");
    geometry g = read_geometry(b, n, size.count, &window);
    tj_dims shape = TJ_DIMS(tj_dim(x, 0), tj_over(tj_dim(x, 1), tj_product(b->exprs, &g.window)));
    for (int i = 0; i < g.count; i++)
        tj_dims_push(&shape, g.window.at[i]);
    for (int i = 0; i < g.count; i++) {
        tj_expr padded = tj_plus(size.at[i], tj_plus(g.before.at[i], g.after.at[i]));
        tj_expr slack = tj_minus(padded, coverage(&g, i, tj_number(b->exprs, 1)));
        tj_dims_push(&shape, tj_offset(tj_over(slack, g.strides.at[i]), 1));
    }
    x = tj_reshape(b, x, shape);
    for (int i = 0; i < g.count; i++)
        x = tj_move_axis(b, x, 2, -1);
    x = TJ_APPLY(b, &tj_op_overlap_add, TJ_IN(channels_last(b, x)),
                 TJ_WITH(TJ_LIST("size", size), GEOMETRY(g)));
    return channels_first(b, x);
}

/* ONNX's reference counts the overhang of ceil_mode as padding, and onnxruntime does not. PyTorch,
 * which exports such pools, sides with onnxruntime, but has none with dilations. */
static tj_value *import_average_pool(tj_builder *b, tj_onnx_node *n)
{
    bool counts_padding = tj_onnx_int(n, "count_include_pad", 0);
    tj_value *x = n->in[0], *y = pool(b, n, &tj_op_avg_pool, x, counts_padding);
    geometry g = tj_onnx_padded_geometry(b, n, x, NULL);
    bool is_in_doubt = counts_padding && tj_onnx_int(n, "ceil_mode", 0);
    for (int i = 0; i < g.count && is_in_doubt; i++) {
        tj_expr padded = tj_plus(tj_dim(x, 2 + i), tj_plus(g.before.at[i], g.after.at[i]));
        if (!tj_equals(g.dilations.at[i], 1))
            tj_require(b, tj_minus(padded, coverage(&g, i, tj_dim(y, 2 + i))),
                       "runtimes disagree on count_include_pad where ceil_mode makes a dilated "
                       "window overhang; state the overhang in pads, or do not count padding");
    }
    return y;
}

static tj_value *import_lp_pool(tj_builder *b, tj_onnx_node *n)
{
    double p = n->opset < 2 ? tj_onnx_float(n, "p", 2) : (double)tj_onnx_int(n, "p", 2);
    tj_value *powers = tj_with_number(b, TJ_POW, tj_map(b, TJ_ABS, tj_widen(b, n->in[0])), p);
    unsigned axes;
    tj_value *sums = windows_of(b, n, powers, pool(b, n, &tj_op_max_pool, powers, false), 0, &axes);
    sums = channels_first(b, tj_squeeze(b, tj_reduce(b, TJ_ADD, sums, axes), axes));
    return tj_cast(b, tj_with_number(b, TJ_POW, sums, 1 / p), n->in[0]->type.elem);
}

static tj_value *import_patches(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = channels_last(b, n->in[0]);
    int channel_major = tj_onnx_choice(n, "mode", TJ_NAMES("DCR", "CRD"));
    x = TJ_APPLY(b, n->callee.rule->op, TJ_IN(x),
                 TJ_WITH(TJ_INT("block", tj_onnx_required_int(n, "blocksize")),
                         TJ_INT("channel_major", channel_major)));
    return channels_first(b, x);
}

const tj_onnx_rule tj_onnx_window_rules[] = {
    {"AveragePool", import_average_pool, 1, 1},
    {"Col2Im", import_col2im, 3, 3},
    {"Conv", import_conv, 2, 3},
    {"ConvTranspose", import_conv_transpose, 2, 3},
    {"DepthToSpace", import_patches, 1, 1, &tj_op_unpatchify},
    {"LpPool", import_lp_pool, 1, 1},
    {"MaxPool", import_max_pool, 1, 1},
    {"MaxUnpool", import_max_unpool, 2, 3},
    {"SpaceToDepth", import_patches, 1, 1, &tj_op_patchify},
    {0},
};
