/* Products and pools on an operand that is all at hand. Each pixel of the result comes from a
 * patch: its window, or the row of a dense layer. The pixels are split into partitions, which take
 * turns on the same hardware. */
#include "targets/fpga/hls/layer.h"

/* With more partitions than this, multiplexers cost more than computing the addresses. */
enum { MOST_SELECTED_PARTITIONS = 1024 };

tj_hls_windows tj_hls_windows_of(const tj_node *node)
{
    const tj_value *x = node->in[0];
    tj_hls_windows windows = {.taps = 1, .channels = tj_hls_channels(x)};
    if (node->op == &tj_op_fixed_dense)
        return windows;
    bool is_pool = node->op == &tj_op_fixed_pool;
    const tj_dims *sizes = is_pool ? tj_attr_dims(node, "window") : tj_shape(node->in[TJ_DENSE_W]);
    windows.count = tj_rank(x) - 2;
    windows.fill = is_pool ? tj_attr_float(node, "fill") : 0;
    for (int i = 0; i < windows.count; i++) {
        windows.axis[i] =
            (struct tj_hls_extent){.in = tj_dim(x, i + 1)->number,
                                   .out = tj_dim(node->out, i + 1)->number,
                                   .size = sizes->at[i]->number,
                                   .stride = tj_window_entry(node, "strides", i, 1),
                                   .dilation = tj_window_entry(node, "dilations", i, 1),
                                   .before = tj_window_entry(node, "before", i, 0)};
        windows.taps *= sizes->at[i]->number;
    }
    return windows;
}

void tj_hls_consume_patch(tj_hls_layer *layer, const tj_node *node, const char *patch,
                          const char *results)
{
    if (tj_hls_is_product(node)) {
        tj_hls_multiply(layer, node, patch, results);
        return;
    }
    tj_hls_windows windows = tj_hls_windows_of(node);
    tj_hls_depth outside = tj_hls_here(layer);
    tj_expr channel = tj_hls_loop(layer, windows.channels, TJ_HLS_UNROLLED);
    const char *terms =
        tj_hls_registers(layer, tj_hls_term_type(layer, node), "terms", windows.taps);
    tj_hls_depth per_channel = tj_hls_here(layer);
    tj_expr tap = tj_hls_loop(layer, windows.taps, TJ_HLS_UNROLLED);
    const char *at = tj_hls_expr(layer, tj_plus(tj_scaled(tap, windows.channels), channel));
    tj_hls_line(layer, "%s[%s] = %s;", terms, tj_hls_expr(layer, tap),
                tj_hls_term(layer, node, tj_format(layer->arena, "%s[%s]", patch, at)));
    tj_hls_back_to(layer, per_channel);
    tj_hls_line(layer, "%s[%s] = %s;", results, tj_hls_expr(layer, channel),
                tj_hls_total(layer, node, terms, windows.taps));
    tj_hls_back_to(layer, outside);
}

static tj_dims pixel_shape(tj_hls_layer *layer, const tj_node *node)
{
    return tj_dims_range(tj_shape(node->out), tj_hls_prefix(layer, node->out)->count,
                         tj_rank(node->out) - 1);
}

/* The index of a pixel of the result, without its channel. */
static tj_dims pixel_index(tj_hls_layer *layer, const tj_node *node, tj_expr pixel)
{
    tj_dims shape = pixel_shape(layer, node), index = *tj_hls_prefix(layer, node->out);
    tj_dims own = tj_unflatten(&shape, pixel);
    for (int i = 0; i < own.count; i++)
        tj_dims_push(&index, own.at[i]);
    return index;
}

static void fill_patch(tj_hls_layer *layer, const tj_node *node, tj_expr pixel, const char *patch)
{
    tj_hls_windows windows = tj_hls_windows_of(node);
    tj_hls_depth outside = tj_hls_here(layer);
    tj_dims index = pixel_index(layer, node, pixel);
    tj_expr place = tj_number(pixel->pool, 0);
    for (int i = 0; i < windows.count; i++) {
        const struct tj_hls_extent *axis = &windows.axis[i];
        tj_expr tap = tj_hls_loop(layer, axis->size, TJ_HLS_UNROLLED);
        tj_expr start = tj_offset(tj_scaled(index.at[i + 1], axis->stride), -axis->before);
        index.at[i + 1] = tj_plus(start, tj_scaled(tap, axis->dilation));
        place = tj_plus(tj_scaled(place, axis->size), tap);
    }
    tj_expr channel = tj_hls_loop(layer, windows.channels, TJ_HLS_UNROLLED);
    tj_dims_push(&index, channel);
    const char *element = tj_hls_padded_at(layer, node->in[0], &index, windows.fill);
    place = tj_plus(tj_scaled(place, windows.channels), channel);
    tj_hls_line(layer, "%s[%s] = %s;", patch, tj_hls_expr(layer, place), element);
    tj_hls_back_to(layer, outside);
}

/* The im2col buffer. Unrolled over the partitions, every address is a constant, so each register
 * gets a multiplexer with one input for each partition. */
static const char *fill_buffer(tj_hls_layer *layer, const tj_node *node, tj_expr partition,
                               int64_t partitions, int64_t parallel)
{
    tj_hls_windows windows = tj_hls_windows_of(node);
    const char *buffer = tj_hls_variable(layer, "patches");
    tj_hls_line(layer, "%s %s[%" PRId64 "][%" PRId64 "];", tj_hls_type_of(layer, node->in[0]),
                buffer, parallel, windows.taps * windows.channels);
    tj_hls_line(layer, "#pragma HLS ARRAY_PARTITION variable=%s complete dim=0", buffer);
    tj_hls_depth outside = tj_hls_here(layer);
    if (!layer->buffers && partitions > 1 && partitions <= MOST_SELECTED_PARTITIONS) {
        const char *wanted = tj_hls_expr(layer, partition);
        partition = tj_hls_loop(layer, partitions, TJ_HLS_UNROLLED);
        tj_hls_open(layer, "if (%s == %s)", tj_hls_expr(layer, partition), wanted);
    }
    tj_expr nth = tj_hls_loop(layer, parallel, TJ_HLS_UNROLLED);
    fill_patch(layer, node, tj_plus(tj_scaled(partition, parallel), nth),
               tj_format(layer->arena, "%s[%s]", buffer, tj_hls_expr(layer, nth)));
    tj_hls_back_to(layer, outside);
    return buffer;
}

static int64_t pixels_at_once(const tj_hls_layer *layer, const tj_node *node, int64_t pixels)
{
    bool takes_all = node->op != &tj_op_fixed_conv && !layer->buffers;
    int64_t parallel = tj_int_note(node, "parallel", takes_all ? pixels : 1);
    return parallel > 0 && pixels % parallel == 0 ? parallel : 1;
}

void tj_hls_write_patches(tj_hls_layer *layer, const tj_node *node)
{
    tj_dims shape = pixel_shape(layer, node);
    int64_t pixels = tj_product(node->out->exprs, &shape)->number;
    if (node->op == &tj_op_fixed_dense && pixels == 1) {
        const char *row = tj_hls_array_of(layer, node->in[TJ_DENSE_X]);
        tj_hls_multiply(layer, node, row, tj_hls_declare(layer, node->out));
        return;
    }
    const char *results = tj_hls_declare(layer, node->out);
    int64_t parallel = pixels_at_once(layer, node, pixels), channels = tj_hls_channels(node->out);
    tj_hls_depth outside = tj_hls_here(layer);
    tj_expr partition = tj_hls_loop(layer, pixels / parallel, tj_hls_pace(layer));
    const char *buffer = fill_buffer(layer, node, partition, pixels / parallel, parallel);
    tj_expr nth = tj_hls_loop(layer, parallel, TJ_HLS_UNROLLED);
    const char *sums = tj_hls_registers(layer, tj_hls_type_of(layer, node->out), "sums", channels);
    tj_hls_consume_patch(layer, node,
                         tj_format(layer->arena, "%s[%s]", buffer, tj_hls_expr(layer, nth)), sums);
    tj_expr channel = tj_hls_loop(layer, channels, TJ_HLS_UNROLLED);
    tj_expr pixel = tj_plus(tj_scaled(partition, parallel), nth);
    tj_hls_line(layer, "%s[%s] = %s[%s];", results,
                tj_hls_expr(layer, tj_plus(tj_scaled(pixel, channels), channel)), sums,
                tj_hls_expr(layer, channel));
    tj_hls_back_to(layer, outside);
    layer->loops |= pixels > parallel;
}
