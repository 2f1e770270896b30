/* Convolution and pooling. The operators are channels-last, so each is wrapped in transposes,
 * which later passes move together and cancel. */
#include "import/onnx/node.h"

enum { MAX_STEP = 1 << 24 };

typedef enum { EXPLICIT, VALID, SAME_UPPER, SAME_LOWER } padding_rule;

typedef struct {
    int count;
    padding_rule rule;
    tj_dims window, strides, dilations, before, after;
} geometry;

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

/* `w` is null for a pool. No axes are left after an error. */
static geometry read_geometry(tj_builder *b, tj_onnx_node *n, const tj_value *x, const tj_value *w)
{
    geometry g = {.count = tj_rank(x) - 2};
    tj_dims stated = tj_onnx_list(n, TJ_ONNX_NO_INPUT, "kernel_shape");
    g.window = w ? tj_dims_range(tj_shape(w), 2, tj_rank(w)) : stated;
    if (g.count < 1 || g.count > 3 || g.window.count != g.count)
        tj_reject(b, "a window of %d axes does not match an input of rank %d; 1 to 3 are supported",
                  g.window.count, tj_rank(x));
    if (stated.count && !tj_dims_equal(&stated, &g.window))
        tj_reject(b, "kernel_shape does not match the weights");
    g.rule = tj_onnx_choice(n, "auto_pad", TJ_NAMES("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"));
    g.strides = read_numbers(b, n, "strides", g.count, 1);
    g.dilations = read_numbers(b, n, "dilations", g.count, 1);
    tj_dims pads = read_numbers(b, n, "pads", 2 * g.count, 0), none = tj_repeated(b, 0, pads.count);
    if (g.rule == VALID && !tj_dims_equal(&pads, &none))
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
    g->before.at[i] = (g->rule == SAME_UPPER ? tj_over_int : tj_ceil_over)(positive, 2);
    g->after.at[i] = tj_minus(total, g->before.at[i]);
}

/* A negative total drops elements that no window reaches, and keeps the result's size simple. */
static geometry padded_geometry(tj_builder *b, tj_onnx_node *n, const tj_value *x,
                                const tj_value *w)
{
    geometry g = read_geometry(b, n, x, w);
    for (int i = 0; i < g.count && g.rule >= SAME_UPPER; i++) {
        tj_expr size = tj_dim(x, 2 + i), steps = tj_ceil_over(size, g.strides.at[i]->number);
        share_padding(&g, i, tj_minus(coverage(&g, i, steps), size));
    }
    return g;
}

static tj_value *apply_layer(tj_builder *b, const tj_op *op, const geometry *g, int64_t groups,
                             tj_value **in)
{
    in[TJ_DENSE_X] = channels_last(b, in[TJ_DENSE_X]);
    return channels_first(b, TJ_APPLY(b, op, in, in[TJ_DENSE_B] ? 3 : 2,
                                      TJ_WITH(GEOMETRY(*g), TJ_INT("groups", groups))));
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

tj_value *tj_onnx_convolve(tj_builder *b, tj_onnx_node *n, tj_value *x, tj_value *w, tj_value *bias)
{
    geometry g = padded_geometry(b, n, x, w);
    w = tj_transpose(b, w, window_first(b, 2, tj_rank(w), TJ_NUMBERS(b->exprs, 1, 0)));
    return apply_layer(b, &tj_op_conv, &g, tj_onnx_int(n, "group", 1), (tj_value *[]){x, w, bias});
}

static tj_value *import_conv(tj_builder *b, tj_onnx_node *n)
{
    return tj_onnx_convolve(b, n, n->in[0], n->in[1], n->in[2]);
}

static tj_value *import_conv_transpose(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0], *w = n->in[1];
    geometry g = read_geometry(b, n, x, w);
    tj_dims extra = read_numbers(b, n, "output_padding", g.count, 0);
    tj_dims wanted = tj_onnx_list(n, TJ_ONNX_NO_INPUT, "output_shape");
    if (wanted.count && wanted.count != g.count && wanted.count != g.count + 2)
        return tj_reject(b, "output_shape must have %d sizes", g.count);
    for (int i = 0; i < g.count; i++) {
        tj_expr full = tj_plus(coverage(&g, i, tj_dim(x, 2 + i)), extra.at[i]);
        if (wanted.count)
            share_padding(&g, i, tj_minus(full, wanted.at[wanted.count - g.count + i]));
        else if (g.rule >= SAME_UPPER)
            share_padding(&g, i, tj_minus(full, tj_times(tj_dim(x, 2 + i), g.strides.at[i])));
        g.after.at[i] = tj_minus(g.after.at[i], extra.at[i]);
    }
    /* [group * input, output, window...] to [window..., input, group * output]. */
    tj_expr groups = tj_number(b->exprs, tj_onnx_int(n, "group", 1));
    w = tj_split_axis(b, w, 0, groups, tj_over(tj_dim(w, 0), groups));
    w = tj_transpose(b, w, window_first(b, 3, tj_rank(w), TJ_NUMBERS(b->exprs, 1, 0, 2)));
    w = tj_merge_axes(b, w, g.count + 1, g.count + 3);
    return apply_layer(b, &tj_op_conv_transpose, &g, groups->number,
                       (tj_value *[]){x, w, n->in[2]});
}

static tj_value *pool(tj_builder *b, tj_onnx_node *n, const tj_op *op, tj_value *x,
                      bool counts_padding)
{
    geometry g = padded_geometry(b, n, x, NULL);
    const tj_attr attrs[] = {TJ_LIST("window", g.window), GEOMETRY(g),
                             TJ_INT("ceil", tj_onnx_int(n, "ceil_mode", 0) && g.rule < SAME_UPPER),
                             TJ_INT("count_padding", 1)};
    x = channels_last(b, x);
    x = TJ_APPLY(b, op, TJ_IN(x), attrs, TJ_COUNT(attrs) - !counts_padding);
    return channels_first(b, x);
}

static tj_value *import_max_pool(tj_builder *b, tj_onnx_node *n)
{
    tj_onnx_allow(n, TJ_NAMES("storage_order")); /* of the indices, which are refused if read */
    return pool(b, n, &tj_op_max_pool, n->in[0], false);
}

static tj_value *import_average_pool(tj_builder *b, tj_onnx_node *n)
{
    return pool(b, n, &tj_op_avg_pool, n->in[0], tj_onnx_int(n, "count_include_pad", 0));
}

/* The sum of a window is its mean times its size. */
static tj_value *import_lp_pool(tj_builder *b, tj_onnx_node *n)
{
    double p = (double)tj_onnx_int(n, "p", 2);
    geometry g = padded_geometry(b, n, n->in[0], NULL);
    if (tj_onnx_int(n, "ceil_mode", 0))
        return tj_reject(b, "ceil_mode is not supported");
    tj_value *powers = tj_with_number(b, TJ_POW, tj_map(b, TJ_ABS, tj_widen(b, n->in[0])), p);
    tj_value *means = pool(b, n, &tj_op_avg_pool, powers, true);
    tj_value *sums =
        tj_with_number(b, TJ_MUL, means, (double)tj_product(b->exprs, &g.window)->number);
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
    {"Conv", import_conv, 2, 3},
    {"ConvTranspose", import_conv_transpose, 2, 3},
    {"DepthToSpace", import_patches, 1, 1, &tj_op_unpatchify},
    {"LpPool", import_lp_pool, 1, 1},
    {"MaxPool", import_max_pool, 1, 1},
    {"SpaceToDepth", import_patches, 1, 1, &tj_op_patchify},
    {0},
};
