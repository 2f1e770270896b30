/* The generator for 3 x 3 convolutions at stride 1 by Winograd's method. Patches of 2 x 2 or 4 x 4
 * outputs need 2.25 or 4 times fewer products, and 1.8 or 4 times more weights. */
#include <math.h>

#include "codegen/c_text.h"
#include "targets/cpu/element.h"

enum { MIN_CHANNELS = 8, MAX_ROWS = 14 };

bool tj_cpu_suits_winograd(const tj_node *contract)
{
    const tj_node *slide = tj_slide_under(contract);
    if (!slide || contract->op != &tj_op_contract || tj_rank(slide->in[0]) != 4
        || tj_rank(contract->out) != 8 || tj_note(contract, "exact"))
        return false;
    if (tj_cpu_is_microcontroller(contract->graph->module)) /* its flash is too small */
        return false;
    for (int axis = 0; axis < 2; axis++)
        if (!tj_equals(tj_window_size(slide, "window", axis, 1), 3)
            || !tj_equals(tj_window_size(slide, "strides", axis, 1), 1)
            || !tj_equals(tj_window_size(slide, "dilations", axis, 1), 1))
            return false;
    const tj_value *w = contract->in[1];
    tj_expr inputs = tj_dim(slide->out, -1), outputs = tj_dim(w, -1), one = tj_number(w->exprs, 1),
            three = tj_number(w->exprs, 3);
    return tj_dims_equal(tj_shape(w), &TJ_DIMS(one, one, one, three, three, inputs, one, outputs))
           && w->blob && tj_slide_channel(contract) == tj_axis(w->exprs, 5, inputs)
           && tj_equals(tj_dim(contract->out, 5), 1) && tj_attr_float(slide, "fill") == 0
           && inputs->number >= MIN_CHANNELS && outputs->number > 1 && tj_is_finite(w);
}

static bool supports(const tj_generator *self, const tj_node *call)
{
    (void)self;
    return tj_cpu_anchor(call) && tj_cpu_suits_winograd(tj_cpu_anchor(call));
}

static tj_dims patch_grid(const tj_node *contract, int64_t size)
{
    const tj_value *y = contract->out;
    return TJ_DIMS(tj_dim(y, 0), tj_ceil_over(tj_dim(y, 1), size),
                   tj_ceil_over(tj_dim(y, 2), size));
}

/* Whether blocks of patches add up to whole lines of the result, which lets it join a chain. */
static bool fills_lines(const tj_node *contract, int size, int64_t block)
{
    tj_dims grid = patch_grid(contract, size);
    const tj_value *y = contract->out;
    return tj_is_number(grid.at[1]) && tj_is_number(grid.at[2])
           && (block % grid.at[2]->number == 0 || grid.at[2]->number % block == 0)
           && (tj_equals(grid.at[0], 1) || tj_dim(y, 1)->number % size == 0);
}

static double cycles_for(const tj_kernel *k, int size, tj_tile tile, double block)
{
    const tj_module *module = k->call->graph->module;
    tj_dims grid = patch_grid(k->anchor, size);
    tj_expr patches = tj_product(k->exprs, &grid), outputs = tj_dim(k->anchor->out, -1);
    double points = (size + 2) * (size + 2), inputs = tj_typical(tj_dim(k->anchor->in[1], 5)),
           pitch = tile.vectors * k->isa->lanes;
    double blocks = ceil(tj_typical(patches) / block), panels = ceil(tj_typical(outputs) / pitch),
           threads = tj_cpu_threads(module);
    double products = points
                      * tj_cpu_product_cycles(
                          k->isa, tile, patches,
                          tj_scaled(tj_ceil_over(outputs, (int64_t)pitch), (int64_t)pitch), inputs);
    double weights = 4 * points * inputs * panels * pitch,
           scratch = 4 * points * block * (inputs + pitch);
    /* Later blocks find the weights in a cache, the core's own if they fit beside the scratch. */
    double streaming =
        tj_cpu_stream_cycles(module, weights)
        + (blocks - 1) * weights / (weights + scratch < k->isa->cache_bytes / 2.0 ? 48 : 24);
    double transforms = 4 * points * tj_typical(patches)
                        * (inputs * fmax(1, threads / blocks) + panels * pitch) / k->isa->lanes;
    double crowding = (fills_lines(k->anchor, size, (int64_t)block) ? 1 : 1.03)
                      + 0.15 * scratch / k->isa->cache_bytes;
    return (tj_cpu_overlapped(products, streaming) + transforms) * crowding
           * tj_cpu_imbalance(module, blocks * panels);
}

static void list_configs(const tj_generator *self, const tj_node *call, tj_configs *configs)
{
    (void)self;
    tj_kernel k = tj_kernel_for(call);
    for (int size = 2; size <= 4; size += 2) {
        tj_dims grid = patch_grid(k.anchor, size);
        tj_expr patches = tj_product(k.exprs, &grid);
        tj_tiles tiles = tj_cpu_tiles(k.arena, k.isa, patches, tj_dim(k.anchor->out, -1), MAX_ROWS);
        for (const tj_tile *tile = tiles.at; tile < tiles.at + tiles.count; tile++) {
            for (int count = 1;
                 count <= 10 && (count == 1 || (count - 1) * tile->rows < patches->high); count++) {
                const char *text = tj_format(k.arena, "size=%d rows=%d vectors=%d block=%d", size,
                                             tile->rows, tile->vectors, count * tile->rows);
                TJ_PUSH(k.arena, *configs,
                        (tj_config){text, cycles_for(&k, size, *tile, count * tile->rows)});
            }
        }
    }
}

tj_value *tj_winograd_weights(tj_builder *b, const tj_node *contract, int size)
{
    static const double taps_to_points[2][6][3] = {
        {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}},
        {{1 / 4., 0, 0},
         {-1 / 6., -1 / 6., -1 / 6.},
         {-1 / 6., 1 / 6., -1 / 6.},
         {1 / 24., 1 / 12., 1 / 6.},
         {1 / 24., -1 / 12., 1 / 6.},
         {0, 0, 1}},
    };
    const tj_value *w = contract->in[1];
    int64_t side = size + 2, inputs = tj_dim(w, 5)->number, outputs = tj_dim(w, 7)->number;
    tj_value *g = tj_constant_from(b, w->type.elem, TJ_NUMBERS(b->exprs, side, 3),
                                   taps_to_points[size == 4][0]);
    tj_value *u = tj_matmul(
        b, g,
        tj_reshape(b, tj_copy_constant_view(b, w), TJ_NUMBERS(b->exprs, 3, 3 * inputs * outputs)));
    u = tj_matmul(b, g, tj_reshape(b, u, TJ_NUMBERS(b->exprs, side, 3, inputs * outputs)));
    return tj_reshape(b, u, TJ_NUMBERS(b->exprs, side * side, inputs, outputs));
}

static tj_status write_winograd(tj_kernel *k, const char *config)
{
    const tj_node *slide = tj_slide_under(k->anchor);
    const tj_value *x = slide->in[0], *y = k->anchor->out;
    int size = (int)tj_config_value(config, "size"), rows = (int)tj_config_value(config, "rows"),
        vectors = (int)tj_config_value(config, "vectors");
    int lanes = k->isa->lanes, pitch = vectors * lanes;
    int64_t block = tj_config_value(config, "block"), points = (int64_t)(size + 2) * (size + 2);
    tj_expr inputs = tj_dim(x, 3), outputs = tj_dim(y, 7), zero = tj_number(k->exprs, 0);
    int64_t padded_inputs = tj_ceil_div(inputs->number, lanes) * lanes,
            panels = tj_ceil_div(outputs->number, pitch);
    tj_dims grid = patch_grid(k->anchor, size);
    tj_expr patches = tj_product(k->exprs, &grid);
    const char *weights;
    tj_builder b = tj_scratch_builder(k);
    TJ_TRY(tj_kernel_add_panels(
        k, &b, tj_with_rank(&b, tj_winograd_weights(&b, k->anchor, size), 4), pitch, &weights));

    tj_emitter *in = tj_emitter_new(k), *out = tj_emitter_new(k);
    tj_expr image = tj_variable(in, "image", tj_dim(x, 0)),
            in_y = tj_variable(in, "in_y", tj_dim(x, 1)),
            in_x = tj_variable(in, "in_x", tj_dim(x, 2));
    const char *input = tj_vector_code(
        in, "*to =", x, TJ_DIMS(image, in_y, in_x, tj_lane_variable(in, "c", inputs)));
    image = tj_variable(out, "image", tj_dim(x, 0));
    tj_expr out_y = tj_variable(out, "y", tj_dim(y, 1)),
            out_x = tj_variable(out, "x", tj_dim(y, 2));
    const char *epilogue =
        tj_epilogue_code(out, TJ_DIMS(image, out_y, out_x, zero, zero, zero, zero,
                                      tj_lane_variable(out, "n", outputs)));
    tj_dims patch = tj_unflatten(&grid, tj_variable(out, "patch", patches));

    k->tasks = tj_scaled(tj_ceil_over(patches, block), panels);
    int64_t across = grid.at[2]->number;
    if (fills_lines(k->anchor, size, block))
        tj_kernel_offer_units(
            k, (tj_units){tj_ceil_div(block, across) * size * tj_dim(y, 2)->number,
                          tj_ceil_div(across, block) * panels, outputs->number, .slide = slide});
    k->scratch_floats =
        tj_number(k->exprs, points * (block * (padded_inputs + pitch) + 2 * (int64_t)lanes));
    k->flops = tj_scaled(tj_count(y), 18 * inputs->number);
    k->saved_share = 1 - (double)points / (9.0 * size * size);
    k->extra_bytes = 4 * (points - 9) * inputs->number * outputs->number;
    k->work = tj_scaled(patches, points * (padded_inputs + 16) * panels * vectors / 2);
    bool streams = 4 * points * inputs->number * outputs->number > k->isa->cache_bytes / 4;
    const tj_hole holes[] = {
        {"size", .number = size},
        {"rows", .number = rows},
        {"vectors", .number = vectors},
        {"block", .number = block},
        {"panels", .number = panels},
        {"fewer_rows", .number = tj_cpu_fewer_rows(patches, rows)},
        {"has_single_rows", .number = tj_cpu_has_single_rows(patches, rows)},
        {"lines", .number = streams ? tj_ceil_div(4 * (int64_t)pitch, 64 * (block / rows)) : 0},
        tj_size_hole("patches", patches),
        {"image", tj_code_for(out, patch.at[0])},
        {"y0", tj_code_for(out, tj_scaled(patch.at[1], size))},
        {"x0", tj_code_for(out, tj_scaled(patch.at[2], size))},
        tj_size_hole("top", tj_window_size(slide, "before", -2, 0)),
        tj_size_hole("left", tj_window_size(slide, "before", -1, 0)),
        tj_size_hole("in_height", tj_dim(x, 1)),
        tj_size_hole("in_width", tj_dim(x, 2)),
        tj_size_hole("height", tj_dim(y, 1)),
        tj_size_hole("width", tj_dim(y, 2)),
        tj_size_hole("inputs", inputs),
        {"padded_inputs", .number = padded_inputs},
        tj_lanes_hole(k, "input_lanes", "c", inputs),
        tj_size_hole("outputs", outputs),
        tj_lanes_hole(k, "output_lanes", "n", outputs),
        {"weights", weights},
        {"input", input},
        {"epilogue", epilogue},
    };
    tj_kernel_render(k, "winograd", holes, TJ_COUNT(holes));
    return TJ_OK;
}

const tj_cpu_generator tj_cpu_winograd = {{"winograd", supports, list_configs, tj_note_config},
                                          write_winograd};
