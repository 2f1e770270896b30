/* Whether a layer can stream pixel by pixel: each node but one pivot must keep to its own pixel. */
#include "ir/view.h"
#include "targets/fpga/hls/layer.h"

static tj_dims pixels_of(const tj_value *value)
{
    return tj_dims_range(tj_shape(value), 0, (int)tj_max(0, tj_rank(value) - 1));
}

static bool starts_with(const tj_value *value, const tj_dims *pixels)
{
    tj_dims start = tj_dims_range(tj_shape(value), 0, (int)tj_min(pixels->count, tj_rank(value)));
    return tj_dims_equal(&start, pixels);
}

static bool varies(tj_hls_layer *layer, const tj_value *value)
{
    return tj_hls_place_of(layer, value)->phase != TJ_HLS_WHOLE;
}

static bool reads_own_pixel(const tj_node *node, const tj_dims *pixels)
{
    tj_dims own = tj_axes_over(node->out->exprs, tj_shape(node->out), 0);
    tj_dims source = tj_source_index(node, &own);
    for (int i = 0; i < pixels->count; i++)
        if (source.at[i] != own.at[i]
            && !(tj_equals(pixels->at[i], 1) && tj_equals(source.at[i], 0)))
            return false;
    return true;
}

/* The operands that vary already start with these pixels. */
static bool keeps_to_pixel(tj_hls_layer *layer, const tj_node *node, const tj_dims *pixels)
{
    if (node->output_count != 1 || !starts_with(node->out, pixels))
        return false;
    bool first_varies = varies(layer, node->in[0]), others_vary = false, has_one_rank = true;
    for (int i = 0; i < node->input_count; i++) {
        others_vary |= i && varies(layer, node->in[i]);
        has_one_rank &= !varies(layer, node->in[i]) || tj_rank(node->in[i]) == tj_rank(node->out);
    }
    if (tj_read_of(node))
        return !first_varies || reads_own_pixel(node, pixels);
    if (node->op == &tj_op_fixed_dense)
        return !others_vary && tj_rank(node->out) > pixels->count;
    if (node->op == &tj_op_concat)
        return tj_attr_axis(node, "axis") >= pixels->count;
    return has_one_rank
           && (node->op->atom == TJ_ATOM_MAP || node->op == &tj_op_reduce
               || node->op == &tj_op_fixed_sum);
}

bool tj_hls_view_windows(const tj_node *view, tj_hls_windows *windows)
{
    const tj_value *x = view->in[0], *y = view->out;
    if (!tj_is_view(view) || tj_rank(x) != tj_rank(y) || tj_rank(x) < 3)
        return false;
    *windows = (tj_hls_windows){.count = tj_rank(x) - 2,
                                .taps = 1,
                                .channels = tj_hls_channels(x),
                                .fill = tj_attr_float(tj_read_of(view), "fill")};
    tj_dims own = tj_axes_over(x->exprs, tj_shape(y), 0), source = tj_source_index(view, &own);
    for (int i = 0; i < own.count; i++) {
        tj_expr stride = tj_is_number(source.at[i]) && tj_equals(tj_dim(y, i), 1)
                             ? tj_number(x->exprs, 1)
                         : tj_is_number(own.at[i]) ? NULL
                                                   : tj_slope(source.at[i], own.at[i]);
        if (!stride || !tj_is_number(stride) || stride->number < 1)
            return false;
        tj_expr start = tj_is_number(source.at[i])
                            ? source.at[i]
                            : tj_minus(source.at[i], tj_times(stride, own.at[i]));
        bool stays = tj_equals(start, 0) && tj_equals(stride, 1) && tj_dim(x, i) == tj_dim(y, i);
        bool is_position = i > 0 && i < own.count - 1;
        if (is_position ? !tj_is_number(start) : !stays)
            return false;
        if (is_position)
            windows->axis[i - 1] = (struct tj_hls_extent){
                tj_dim(x, i)->number, tj_dim(y, i)->number, 1, stride->number, 1, -start->number};
    }
    return true;
}

bool tj_hls_combines_all_pixels(const tj_node *node)
{
    bool is_pool = node->op == &tj_op_fixed_pool;
    if (!is_pool && node->op != &tj_op_reduce && node->op != &tj_op_fixed_sum)
        return false;
    int64_t channels = tj_hls_channels(node->in[0]);
    if (tj_hls_count(node->out) != channels || tj_hls_channels(node->out) != channels
        || !tj_hls_combiner_of(node).may_chain)
        return false;
    tj_hls_windows windows = is_pool ? tj_hls_windows_of(node) : (tj_hls_windows){0};
    for (int i = 0; i < windows.count; i++) {
        const struct tj_hls_extent *axis = &windows.axis[i];
        if (axis->size != axis->in || axis->before || (axis->dilation != 1 && axis->size > 1))
            return false;
    }
    return true;
}

static bool can_slide(tj_hls_layer *layer, const tj_node *node, const tj_dims *pixels)
{
    tj_hls_windows windows;
    for (int i = 1; i < node->input_count; i++)
        if (varies(layer, node->in[i]))
            return false;
    int rank = tj_rank(node->in[0]);
    return rank == pixels->count + 1 && (rank == 3 || rank == 4)
           && (node->op == &tj_op_fixed_conv || node->op == &tj_op_fixed_pool
               || tj_hls_view_windows(node, &windows));
}

/* The phase of a node's results, from that of its operands; TJ_HLS_PHASES if there is none. */
static tj_hls_phase advance(tj_hls_layer *layer, const tj_node *node, tj_hls_phase phase,
                            tj_dims *pixels)
{
    if (phase == TJ_HLS_WHOLE || (phase == TJ_HLS_AFTER && !pixels[phase].count)
        || (phase != TJ_HLS_RELABELLED && keeps_to_pixel(layer, node, &pixels[phase])))
        return phase;
    bool is_one_packet = tj_rank(node->in[0]) == pixels[TJ_HLS_BEFORE].count + 1;
    if (phase == TJ_HLS_AFTER || layer->pivot || (phase == TJ_HLS_BEFORE && !is_one_packet))
        return TJ_HLS_PHASES;
    bool combines = tj_hls_combines_all_pixels(node);
    if (combines || (phase == TJ_HLS_BEFORE && can_slide(layer, node, &pixels[phase]))) {
        layer->pivot = node;
        pixels[TJ_HLS_AFTER] = combines ? (tj_dims){0} : pixels_of(node->out);
        return TJ_HLS_AFTER;
    }
    return tj_is_relabel(node) && tj_hls_channels(node->out) == tj_hls_channels(node->in[0])
               ? TJ_HLS_RELABELLED
               : TJ_HLS_PHASES;
}

static tj_hls_phase phase_of_operands(tj_hls_layer *layer, const tj_node *node)
{
    tj_hls_phase phase = TJ_HLS_WHOLE;
    for (int i = 0; i < node->input_count; i++) {
        tj_hls_phase own = tj_hls_place_of(layer, node->in[i])->phase;
        if (own && phase && own != phase)
            return TJ_HLS_PHASES;
        phase = own ? own : phase;
    }
    return phase;
}

static bool assign_phases(tj_hls_layer *layer)
{
    const tj_graph *graph = layer->graph;
    tj_dims pixels[TJ_HLS_PHASES] = {0};
    for (int i = 0; i < graph->inputs.count; i++) {
        tj_hls_place *place = tj_hls_place_of(layer, graph->inputs.at[i]);
        tj_dims own = pixels_of(graph->inputs.at[i]);
        if (place->constant)
            continue;
        if (tj_equals(tj_product(layer->design->exprs, &own), 1)
            || (pixels[TJ_HLS_BEFORE].count && !tj_dims_equal(&own, &pixels[TJ_HLS_BEFORE])))
            return false;
        pixels[place->phase = TJ_HLS_BEFORE] = own;
    }
    for (const tj_node *node = graph->first; node != graph->output; node = node->next) {
        tj_hls_phase phase = phase_of_operands(layer, node);
        if (phase == TJ_HLS_PHASES
            || (phase = advance(layer, node, phase, pixels)) == TJ_HLS_PHASES)
            return false;
        for (int i = 0; i < node->output_count && phase; i++)
            tj_hls_place_of(layer, &node->out[i])->phase = phase;
    }
    tj_hls_phase last = layer->pivot ? TJ_HLS_AFTER : TJ_HLS_BEFORE;
    for (int i = 0; i < graph->output->input_count; i++) {
        const tj_value *result = graph->output->in[i];
        if (tj_hls_place_of(layer, result)->phase != last || tj_rank(result) <= pixels[last].count)
            return false;
    }
    return pixels[TJ_HLS_BEFORE].count > 0;
}

bool tj_hls_plan_pixels(tj_hls_layer *layer)
{
    if (assign_phases(layer))
        return true;
    layer->pivot = NULL;
    TJ_EACH_NODE(node, layer->graph)
        for (int i = 0; i < node->output_count; i++)
            tj_hls_place_of(layer, &node->out[i])->phase = TJ_HLS_WHOLE;
    return false;
}
