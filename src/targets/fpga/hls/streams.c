/* The loop of a layer that streams pixel by pixel, around each kind of pivot. */
#include <string.h>

#include "targets/fpga/hls/layer.h"

typedef struct {
    tj_hls_layer *layer;
    const tj_hls_signal *inputs, *outputs;
} stream;

/* Reads a packet from each input, and computes what comes before the pivot. */
static void receive(const stream *s, tj_dims pixel)
{
    tj_hls_layer *layer = s->layer;
    layer->prefix[TJ_HLS_BEFORE] = pixel;
    for (int i = 0; i < layer->graph->inputs.count; i++) {
        tj_hls_place *place = tj_hls_place_of(layer, layer->graph->inputs.at[i]);
        if (place->constant)
            continue;
        const char *packet = tj_hls_variable(layer, "packet");
        tj_hls_line(layer, "const %s %s = in%d.read();", s->inputs[i].type, packet, i);
        place->array = tj_format(layer->arena, "%s.data", packet);
    }
    tj_hls_write_nodes(layer, layer->graph, TJ_HLS_BEFORE);
}

static void send(const stream *s)
{
    tj_hls_write_nodes(s->layer, s->layer->graph, TJ_HLS_AFTER);
    for (int i = 0; i < s->layer->graph->output->input_count; i++)
        tj_hls_write_result(s->layer, i, &s->outputs[i]);
}

static tj_dims each_pixel(tj_hls_layer *layer, const tj_dims *sizes, int64_t interval)
{
    tj_dims pixel = {0};
    for (int i = 0; i < sizes->count; i++)
        tj_dims_push(&pixel, tj_hls_loop(layer, sizes->at[i]->number,
                                         i == tj_last_long_axis(sizes) ? interval : TJ_HLS_ROLLED));
    return pixel;
}

static tj_dims input_pixels(tj_hls_layer *layer)
{
    tj_value *const *input = layer->graph->inputs.at;
    while (tj_hls_place_of(layer, *input)->constant)
        input++;
    return tj_dims_range(tj_shape(*input), 0, tj_rank(*input) - 1);
}

static void write_pointwise(const stream *s)
{
    tj_dims sizes = input_pixels(s->layer);
    receive(s, each_pixel(s->layer, &sizes, tj_hls_pace(s->layer)));
    send(s);
}

/* A global pool keeps one running total for each channel. */
static void write_totals(const stream *s)
{
    tj_hls_layer *layer = s->layer;
    const tj_node *pivot = layer->pivot;
    const tj_value *x = pivot->in[0];
    while (tj_hls_place_of(layer, x)->phase == TJ_HLS_RELABELLED)
        x = x->node->in[0];
    int64_t channels = tj_hls_channels(x);
    const char *type = tj_hls_term_type(layer, pivot);
    const char *totals = tj_hls_registers(layer, type, "totals", channels);
    tj_hls_line(layer, "bool is_first = true;");
    tj_hls_depth outside = tj_hls_here(layer);
    tj_dims sizes = input_pixels(layer), index = each_pixel(layer, &sizes, tj_hls_pace(layer));
    receive(s, index);
    tj_hls_depth per_pixel = tj_hls_here(layer);
    tj_dims_push(&index, tj_hls_loop(layer, channels, TJ_HLS_UNROLLED));
    const char *c = tj_hls_expr(layer, index.at[index.count - 1]);
    tj_hls_line(layer, "const %s term = %s;", type,
                tj_hls_term(layer, pivot, tj_hls_at(layer, x, &index)));
    tj_hls_combiner combiner = tj_hls_combiner_of(pivot);
    tj_hls_line(layer, "%s[%s] = is_first ? term : nnet::%s::of(%s[%s], term);", totals, c,
                combiner.function, totals, c);
    tj_hls_back_to(layer, per_pixel);
    tj_hls_line(layer, "is_first = false;");
    tj_hls_back_to(layer, outside);

    const char *results = tj_hls_declare(layer, pivot->out);
    c = tj_hls_expr(layer, tj_hls_loop(layer, channels, TJ_HLS_UNROLLED));
    const char *total = tj_format(layer->arena, "%s[%s]", totals, c);
    tj_hls_line(layer, "%s[%s] = %s;", results, c,
                combiner.casts_first ? total : tj_hls_cast(layer, total, x, pivot->out));
    tj_hls_back_to(layer, outside);
    send(s);
}

/* One axis of the raster that the loop walks: every pixel of the input and of any window. */
typedef struct {
    struct tj_hls_extent of;
    int64_t span, length;
    int64_t first_pixel, first_window; /* their places in the raster */
} raster;

static raster raster_of(struct tj_hls_extent axis)
{
    raster r = {.of = axis,
                .span = (axis.size - 1) * axis.dilation + 1,
                .first_pixel = tj_max(axis.before, 0),
                .first_window = tj_max(-axis.before, 0)};
    r.length =
        tj_max(r.first_pixel + axis.in, r.first_window + (axis.out - 1) * axis.stride + r.span);
    return r;
}

/* For each place, a bit for each tap of the kernel that meets it in some window. */
static void write_instructions(tj_text *text, const char *name, const raster *r)
{
    tj_print(text, "static const uint64_t %s[%" PRId64 "] = {", name, r->length);
    for (int64_t place = 0; place < r->length; place++) {
        uint64_t taps = 0;
        for (int64_t tap = 0; tap < r->of.size; tap++) {
            int64_t start = place - r->first_window - tap * r->of.dilation;
            if (start >= 0 && start % r->of.stride == 0 && start / r->of.stride < r->of.out)
                taps |= UINT64_C(1) << tap;
        }
        tj_print(text, "%s%#" PRIx64, !place ? "" : place % 16 ? ", " : ",\n    ", taps);
    }
    tj_print(text, "};\n");
}

typedef struct {
    raster rows, columns;
    int64_t taps, channels;
    const char *type, *config;
    const char *instructions[2]; /* null for a line buffer */
} slider;

static void declare_memory(tj_hls_layer *layer, const char *type, const char *name, int64_t rows,
                           int64_t columns, int64_t channels, bool is_registers)
{
    tj_hls_line(layer, "static %s %s[%" PRId64 "][%" PRId64 "][%" PRId64 "];", type, name, rows,
                columns, channels);
    tj_hls_line(layer, "#pragma HLS ARRAY_PARTITION variable=%s complete dim=%d", name,
                !is_registers);
    if (!is_registers)
        tj_hls_line(layer, "#pragma HLS ARRAY_RESHAPE variable=%s complete dim=3", name);
}

static void declare_slider(tj_hls_layer *layer, slider *w)
{
    tj_hls_design *design = layer->design;
    const raster *rows = &w->rows, *columns = &w->columns;
    /* The windows that have begun and not ended. */
    int64_t depth = rows->span > 1 ? ((rows->span - 1) / rows->of.stride + 1) * columns->of.out
                                   : (columns->span - 1) / columns->of.stride + 1;
    w->config = tj_hls_name(design, tj_format(layer->arena, "windows%d", layer->index));
    tj_print(
        &design->parameters,
        "struct %s {\n"
        "    static const unsigned n_taps = %" PRId64 ", kernel_width = %" PRId64
        ", n_chan = %" PRId64 ";\n"
        "    static const unsigned dilation_height = %" PRId64 ", dilation_width = %" PRId64 ";\n"
        "    static const unsigned rows = %" PRId64 ", columns = %" PRId64 ", line_width = %" PRId64
        ", depth = %" PRId64 ";\n"
        "};\n",
        w->config, w->taps, columns->of.size, w->channels, rows->of.dilation, columns->of.dilation,
        rows->span, columns->span, rows->span > 1 ? columns->length : 1, depth);
    if (strcmp(tj_text_note(layer->pivot, "windows", ""), "encoded") != 0
        || tj_max(rows->of.size, columns->of.size) > 64) {
        declare_memory(layer, w->type, "lines", tj_max(1, rows->span - 1),
                       rows->span > 1 ? columns->length : 1, w->channels, false);
        declare_memory(layer, w->type, "window", rows->span, columns->span, w->channels, true);
        return;
    }
    for (int i = 0; i < 2; i++) {
        w->instructions[i] = tj_hls_name(design, tj_format(layer->arena, "%s_instructions%d",
                                                           i ? "column" : "row", layer->index));
        write_instructions(&design->parameters, w->instructions[i], i ? columns : rows);
    }
    declare_memory(layer, w->type, "queues", w->taps, depth, w->channels, false);
    tj_hls_line(layer, "unsigned front = 0, ends[%" PRId64 "] = {};", w->taps);
    tj_hls_line(layer, "#pragma HLS ARRAY_PARTITION variable=ends complete");
}

/* The input's pixel at a place of the raster, or padding. */
static const char *next_pixel(const stream *s, const slider *w, const tj_dims *place, double fill)
{
    tj_hls_layer *layer = s->layer;
    const tj_value *x = layer->pivot->in[0];
    tj_dims index = TJ_DIMS(place->at[0]);
    if (tj_rank(x) == 4)
        tj_dims_push(&index, tj_offset(place->at[1], -w->rows.first_pixel));
    tj_dims_push(&index, tj_offset(place->at[2], -w->columns.first_pixel));
    const char *inside = tj_hls_inside(layer, &index, tj_shape(x));
    const char *pixel = tj_hls_registers(layer, w->type, "pixel", w->channels);
    tj_hls_depth outside = tj_hls_here(layer);
    if (inside) {
        const char *c = tj_hls_expr(layer, tj_hls_loop(layer, w->channels, TJ_HLS_UNROLLED));
        tj_hls_line(layer, "%s[%s] = %s;", pixel, c, tj_hls_fill(layer, x, fill));
        tj_hls_back_to(layer, outside);
        tj_hls_open(layer, "if (%s)", inside);
    }
    receive(s, index);
    tj_hls_copy_to(layer, pixel, x);
    tj_hls_back_to(layer, outside);
    return pixel;
}

/* Opens the block for places where a window ends, and gives the pixel of the result. */
static tj_dims where_window_ends(tj_hls_layer *layer, const slider *w, const tj_dims *place)
{
    tj_dims pixel = TJ_DIMS(place->at[0]);
    tj_strings tests = {0};
    for (int i = tj_rank(layer->pivot->out) == 4 ? 1 : 2; i < 3; i++) {
        const raster *r = i == 1 ? &w->rows : &w->columns;
        tj_expr start = tj_offset(place->at[i], 1 - r->span - r->first_window);
        tj_expr starts = tj_number(start->pool, (r->of.out - 1) * r->of.stride + 1);
        const char *inside = tj_hls_inside(layer, &TJ_DIMS(start), &TJ_DIMS(starts));
        const char *at = tj_hls_expr(layer, start);
        if (inside)
            TJ_PUSH(layer->arena, tests, inside);
        if (r->of.stride > 1)
            TJ_PUSH(layer->arena, tests,
                    tj_format(layer->arena, "(%s) %% %" PRId64 " == 0", at, r->of.stride));
        at = tj_format(layer->arena, "((%s) / %" PRId64 ")", at, r->of.stride);
        tj_dims_push(&pixel, tj_hls_axis(layer, at, r->of.out));
    }
    if (tests.count)
        tj_hls_open(layer, "if (%s)", tj_join(layer->arena, &tests, " && "));
    return pixel;
}

static void push_pixel(tj_hls_layer *layer, const slider *w, const char *pixel,
                       const tj_dims *place)
{
    const char *row = tj_hls_expr(layer, place->at[1]), *column = tj_hls_expr(layer, place->at[2]);
    if (w->instructions[0])
        tj_hls_line(layer, "nnet::encoded_push<%s>(%s, %s[%s], %s[%s], queues, ends);", w->config,
                    pixel, w->instructions[0], row, w->instructions[1], column);
    else
        tj_hls_line(layer, "nnet::line_buffer_push<%s>(%s, %s, lines, window);", w->config, pixel,
                    column);
}

static const char *take_patch(tj_hls_layer *layer, const slider *w)
{
    const char *patch = tj_hls_registers(layer, w->type, "patch", w->taps * w->channels);
    if (w->instructions[0])
        tj_hls_line(layer, "nnet::encoded_patch<%s>(queues, front, %s);", w->config, patch);
    else
        tj_hls_line(layer, "nnet::line_buffer_patch<%s>(window, %s);", w->config, patch);
    return patch;
}

static void write_windows(const stream *s)
{
    tj_hls_layer *layer = s->layer;
    const tj_node *pivot = layer->pivot;
    tj_hls_windows windows;
    bool is_view = tj_hls_view_windows(pivot, &windows);
    if (!is_view)
        windows = tj_hls_windows_of(pivot);
    const struct tj_hls_extent one_row = {1, 1, 1, 1, 1, 0};
    slider w = {.rows = raster_of(windows.count == 2 ? windows.axis[0] : one_row),
                .columns = raster_of(windows.axis[windows.count - 1]),
                .taps = windows.taps,
                .channels = windows.channels,
                .type = tj_hls_type_of(layer, pivot->in[0])};
    if (w.taps > 1)
        declare_slider(layer, &w);
    tj_dims sizes = TJ_NUMBERS(layer->design->exprs, tj_dim(pivot->out, 0)->number, w.rows.length,
                               w.columns.length);
    tj_dims place = each_pixel(layer, &sizes, tj_hls_pace(layer));
    const char *patch = next_pixel(s, &w, &place, windows.fill);
    if (w.taps > 1)
        push_pixel(layer, &w, patch, &place);
    layer->prefix[TJ_HLS_AFTER] = where_window_ends(layer, &w, &place);
    if (w.taps > 1)
        patch = take_patch(layer, &w);
    if (is_view)
        tj_hls_place_of(layer, pivot->out)->array = patch;
    else
        tj_hls_consume_patch(layer, pivot, patch, tj_hls_declare(layer, pivot->out));
    send(s);
}

void tj_hls_write_pixels(tj_hls_layer *layer, const tj_hls_signal *inputs,
                         const tj_hls_signal *outputs)
{
    const stream s = {layer, inputs, outputs};
    tj_hls_depth outside = tj_hls_here(layer);
    if (!layer->pivot)
        write_pointwise(&s);
    else if (tj_hls_combines_all_pixels(layer->pivot))
        write_totals(&s);
    else
        write_windows(&s);
    tj_hls_back_to(layer, outside);
}
