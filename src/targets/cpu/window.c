/* The generator for depthwise convolution and pooling: windows over each channel on its own, or
 * over each small group of channels. */
#include <math.h>

#include "codegen/c_text.h"
#include "ir/maps.h"
#include "ir/view.h"
#include "targets/cpu/element.h"

enum { MAX_SPAN = 48, MAX_STRIP = 16, MIN_CHANNELS = 4, STRIPS_IN_SEGMENT = 4 };

static int64_t span_of(const tj_node *slide, int64_t strip)
{
    int64_t taps = tj_window_entry(slide, "window", -1, 1);
    return (strip - 1) * tj_window_entry(slide, "strides", -1, 1)
           + (taps - 1) * tj_window_entry(slide, "dilations", -1, 1) + 1;
}

/* The last axes are [input in group, group, output in group]. A vector must hold whole groups, each
 * with as many outputs as inputs. */
static bool has_small_groups(const tj_node *contract, tj_expr channels)
{
    const tj_value *x = contract->in[0], *w = contract->in[1];
    tj_expr size = tj_dim(x, -3), groups = tj_dim(x, -2);
    tj_dims axes = tj_axes_over(x->exprs, tj_shape(x), 0);
    int last = axes.count - 1;
    return tj_is_number(size) && size->number > 0
           && tj_cpu_isa(contract->graph->module)->lanes % size->number == 0
           && tj_dim(w, -3) == size && tj_dim(w, -1) == size && tj_equals(tj_dim(x, -1), 1)
           && !tj_equals(groups, 1) && tj_attr_axes(contract, "axes") >> (last - 2) == 1
           && tj_times(groups, size) == channels
           && tj_slide_channel(contract)
                  == tj_plus(tj_times(axes.at[last - 1], size), axes.at[last - 2]);
}

static int64_t group_size(const tj_node *anchor)
{
    return anchor->op == &tj_op_contract ? tj_dim(anchor->out, -1)->number : 1;
}

bool tj_cpu_is_window(const tj_node *node)
{
    const tj_node *slide = tj_slide_under(node);
    if (!slide || tj_rank(slide->in[0]) > 4 || node->out->type.elem.kind != TJ_F32
        || span_of(slide, 1) > MAX_SPAN)
        return false;
    /* Padding is skipped, so it must be what changes nothing. */
    tj_fn fn = node->op == &tj_op_reduce ? tj_fn_of(node) : TJ_ADD;
    tj_expr channels = tj_dim(slide->out, -1);
    if (tj_attr_float(slide, "fill") != tj_neutral_cell(fn, TJ_ELEM(TJ_F32)).f
        || channels->high < MIN_CHANNELS)
        return false;
    int taps_end = tj_rank(slide->out) - 1;
    if (node->op == &tj_op_reduce)
        return node->in[0] == slide->out && !(tj_attr_axes(node, "axes") >> taps_end);
    if (tj_attr_int(tj_read_of(slide), "padded") && !tj_is_finite(node->in[1]))
        return false; /* zero times such a weight is not nothing */
    for (int axis = 0; axis < tj_rank(slide->in[0]) - 1; axis++)
        if (!tj_equals(tj_dim(node->in[1], axis), 1))
            return false;
    return tj_rank(node->out) == taps_end + 3 && has_small_groups(node, channels);
}

static bool supports(const tj_generator *self, const tj_node *call)
{
    (void)self;
    return tj_cpu_anchor(call) && tj_cpu_is_window(tj_cpu_anchor(call));
}

static void list_configs(const tj_generator *self, const tj_node *call, tj_configs *configs)
{
    (void)self;
    tj_kernel k = tj_kernel_for(call);
    const tj_node *slide = tj_slide_under(k.anchor);
    tj_expr width = tj_dim(slide->out, tj_rank(slide->in[0]) - 2);
    double taps = (double)tj_window_entry(slide, "window", -1, 1), count = tj_typical(width);
    double rows = tj_typical(tj_count(k.anchor->out)) / fmax(count, 1) / k.isa->lanes
                  * (double)tj_window_entry(slide, "window", -2, 1);
    for (int strip = 1;
         strip == 1
         || (strip <= fmin(MAX_STRIP, width->high) && strip + taps + 2 <= k.isa->registers
             && span_of(slide, strip) <= MAX_SPAN);
         strip++) {
        double step =
            fmax(fmax(strip * taps / 2, ((double)span_of(slide, strip) + taps) / 2), 4 * taps) + 2
            + strip * strip / 64.0;
        TJ_PUSH(
            k.arena, *configs,
            (tj_config){tj_format(k.arena, "strip=%d", strip), rows * ceil(count / strip) * step});
    }
}

/* [image, y, x], without y where there is one axis of position. */
static tj_dims pixel(bool is_flat, tj_expr image, tj_expr y, tj_expr x)
{
    return is_flat ? TJ_DIMS(image, x) : TJ_DIMS(image, y, x);
}

/* An index in the anchor's operands or result. */
static tj_dims full_index(const tj_node *anchor, tj_dims at, const tj_expr *tap, tj_expr channel)
{
    if (at.count > 2)
        tj_dims_push(&at, tap[0]);
    tj_dims_push(&at, tap[1]);
    if (anchor->op == &tj_op_contract) {
        tj_dims_push(&at, tap[2]);
        tj_dims_push(&at, tj_over_int(channel, group_size(anchor)));
        channel = tj_modulo(channel, tj_dim(anchor->out, -1));
    }
    tj_dims_push(&at, channel);
    return at;
}

static tj_status write_window(tj_kernel *k, const char *config)
{
    const tj_node *anchor = k->anchor, *slide = tj_slide_under(anchor);
    const tj_value *x = slide->in[0];
    bool is_flat = tj_rank(x) == 3, has_weights = anchor->op == &tj_op_contract;
    tj_expr zero = tj_number(k->exprs, 0), one = tj_number(k->exprs, 1), channels = tj_dim(x, -1);
    tj_expr height = is_flat ? one : tj_dim(slide->out, 1), width = tj_dim(slide->out, 2 - is_flat),
            in_height = is_flat ? one : tj_dim(x, 1);
    tj_expr taps_y = tj_window_size(slide, "window", -2, 1),
            taps_x = tj_window_size(slide, "window", -1, 1);

    tj_emitter *e = tj_emitter_new(k);
    tj_expr image = tj_variable(e, "image", tj_dim(x, 0)), c = tj_lane_variable(e, "c", channels);
    tj_expr in_y = tj_variable(e, "in_y", in_height), y = tj_variable(e, "y", height),
            tap_y = tj_variable(e, "tap_y", taps_y);
    tj_dims source = pixel(is_flat, image, in_y, tj_variable(e, "in_x", tj_dim(x, -2)));
    tj_dims_push(&source, c);
    const char *input = tj_vector_code(e, "vf input =", x, source), *weight = "";
    if (has_weights) {
        tj_expr tap_x = tj_variable(e, "tap_x", taps_x),
                member = tj_variable(e, "member", tj_dim(anchor->out, -1));
        tj_dims tap = full_index(anchor, pixel(is_flat, zero, zero, zero),
                                 (tj_expr[]){tap_y, tap_x, member}, c);
        weight = tj_vector_code(e, "weights[tap_x] =", anchor->in[1],
                                tj_broadcast_index(anchor->in[1], &tap));
    }
    const char *epilogue =
        tj_epilogue_code(e, full_index(anchor, pixel(is_flat, image, y, tj_variable(e, "x", width)),
                                       (tj_expr[]){zero, zero, zero}, c));

    tj_fn fn = has_weights ? TJ_ADD : tj_fn_of(anchor);
    int64_t strip = tj_config_value(config, "strip"), segment = strip * STRIPS_IN_SEGMENT;
    tj_expr segments = is_flat ? tj_greatest(tj_over_int(width, segment), one) : one;
    k->tasks = tj_times(tj_times(tj_dim(x, 0), height), segments);
    if (tj_is_number(width) && tj_is_number(channels) && width->number > 0)
        tj_kernel_offer_units(
            k, (tj_units){width->number, segments->number, channels->number, .slide = slide});
    k->flops = tj_scaled(tj_count(slide->out), has_weights ? 2 * group_size(anchor) : 1);
    k->work = tj_over_int(tj_scaled(tj_count(slide->out), 1 + group_size(anchor)),
                          2 * (int64_t)k->isa->lanes);
    const tj_hole holes[] = {
        {"group", .number = group_size(anchor)},
        {"strip", .number = strip},
        {"segment", .number = segment},
        tj_size_hole("segments", segments),
        tj_size_hole("height", height),
        tj_size_hole("width", width),
        tj_size_hole("in_height", in_height),
        tj_size_hole("in_width", tj_dim(x, -2)),
        tj_size_hole("channels", channels),
        tj_lanes_hole(k, "lanes", "c", channels),
        tj_size_hole("taps_y", taps_y),
        tj_size_hole("taps_x", taps_x),
        tj_size_hole("stride_y", tj_window_size(slide, "strides", -2, 1)),
        tj_size_hole("stride_x", tj_window_size(slide, "strides", -1, 1)),
        tj_size_hole("dilation_y", tj_window_size(slide, "dilations", -2, 1)),
        tj_size_hole("dilation_x", tj_window_size(slide, "dilations", -1, 1)),
        tj_size_hole("top", tj_window_size(slide, "before", -2, 0)),
        tj_size_hole("left", tj_window_size(slide, "before", -1, 0)),
        {"neutral", tj_c_literal(k->arena, x->type.elem, tj_neutral_cell(fn, x->type.elem))},
        {"combine", has_weights ? "sum[i] + input * weights[tap_x]"
                                : tj_format(k->arena, "v_%s(sum[i], input)", tj_op_map[fn].name)},
        {"weight", weight},
        {"input", input},
        {"epilogue", epilogue},
    };
    tj_kernel_render(k, "window", holes, TJ_COUNT(holes));
    return TJ_OK;
}

const tj_cpu_generator tj_cpu_window = {{"window", supports, list_configs, tj_note_config},
                                        write_window};
