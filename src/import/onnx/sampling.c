/* Images, read at positions that tensors hold: GridSample, regions of interest, and deformed
 * convolution. */
#include <math.h>

#include "import/onnx/sampling.h"

enum { MAX_SPATIAL = 3 };

/* Folds positions between two mirrors, at the outermost elements or at their far sides. */
static tj_value *reflect(tj_builder *b, tj_value *at, tj_expr size, bool corners)
{
    double low = corners ? 0 : -0.5;
    tj_value *span = tj_size_scalar(b, tj_offset(size, -corners), at->type.elem);
    tj_value *distance = tj_map(b, TJ_ABS, tj_with_number(b, TJ_SUB, at, low));
    tj_value *period = tj_with_number(b, TJ_MAX, tj_add(b, span, span), 1);
    tj_value *phase = tj_map2(b, TJ_REM, distance, period);
    return tj_with_number(b, TJ_ADD, tj_map2(b, TJ_MIN, phase, tj_sub(b, period, phase)), low);
}

static tj_value *inside(tj_builder *b, tj_value *at, tj_expr size)
{
    tj_value *top = tj_size_scalar(b, tj_offset(size, -1), at->type.elem);
    return tj_map2(b, TJ_MIN, tj_with_number(b, TJ_MAX, at, 0), top);
}

tj_value *tj_onnx_is_within(tj_builder *b, tj_value *at, tj_expr size, double margin)
{
    tj_value *top = tj_size_scalar(b, tj_offset(size, -1), at->type.elem);
    tj_value *is_above = tj_map2(b, TJ_LESS_EQUAL, tj_like(b, at, -margin), at);
    top = tj_with_number(b, TJ_ADD, top, margin);
    return tj_map2(b, TJ_AND, is_above, tj_map2(b, TJ_LESS_EQUAL, at, top));
}

static tj_value *read_at(tj_builder *b, tj_value *image, tj_value *const *at,
                         const tj_onnx_sampling *how)
{
    int count = tj_rank(image) - 2, rank = tj_rank(at[0]);
    tj_value *in[2 + MAX_SPATIAL] = {image}, *is_inside = NULL;
    tj_dims shape = TJ_DIMS(tj_dim(image, -1));
    tj_dims index = TJ_DIMS(tj_at(b, how->batch ? rank + count : 0));
    for (int i = 0; i < count; i++) {
        tj_expr size = tj_dim(image, 1 + i);
        bool mirrors = how->padding == TJ_ONNX_REFLECTION && how->taps > 2;
        tj_value *nearest =
            inside(b, mirrors ? reflect(b, at[i], size, how->corners) : at[i], size);
        tj_value *fits = tj_map2(b, TJ_EQUAL, nearest, at[i]);
        is_inside = i ? tj_map2(b, TJ_AND, is_inside, fits) : fits;
        in[1 + i] = tj_cast(b, nearest, TJ_ELEM(TJ_I64));
        shape = tj_common_shape(b, &shape, tj_shape(at[i]));
        tj_dims_push(&index, tj_at(b, rank + i));
    }
    in[1 + count] = how->batch;
    shape.at[0] = how->batch ? shape.at[0] : tj_dim(image, 0);
    tj_dims_push(&index, tj_at(b, rank - 1));
    tj_value *samples = TJ_APPLY(b, &tj_op_read, in, 1 + count + (how->batch != NULL),
                                 TJ_WITH(TJ_LIST("shape", shape), TJ_LIST("index", index)));
    return how->padding == TJ_ONNX_ZEROS ? tj_select(b, is_inside, samples, tj_like(b, image, 0))
                                         : samples;
}

tj_value *tj_onnx_sample(tj_builder *b, tj_value *image, tj_value *const *at,
                         const tj_onnx_sampling *how)
{
    if (b->status || tj_rank(image) > 2 + MAX_SPATIAL)
        return tj_reject(b, "more than %d axes of position are not supported", MAX_SPATIAL);
    if (how->taps == 1)
        return read_at(b, image, at, how);
    int count = tj_rank(image) - 2, corners = (int)pow(how->taps, count),
        behind = how->taps / 2 - 1;
    tj_value *sum = NULL;
    for (int corner = 0; corner < corners; corner++) {
        tj_value *whole[MAX_SPATIAL], *weight = NULL;
        for (int i = 0, rest = corner; i < count; i++, rest /= how->taps) {
            whole[i] =
                tj_with_number(b, TJ_ADD, tj_map(b, TJ_FLOOR, at[i]), rest % how->taps - behind);
            tj_value *distance = tj_map(b, TJ_ABS, tj_sub(b, at[i], whole[i]));
            tj_value *share = behind ? tj_cubic_weight(b, distance, how->cubic)
                                     : tj_sub(b, tj_like(b, distance, 1), distance);
            weight = i ? tj_mul(b, weight, share) : share;
        }
        tj_value *samples = read_at(b, image, whole, how);
        tj_value *term = tj_mul(b, samples, tj_cast(b, weight, image->type.elem));
        sum = corner ? tj_map2(b, how->is_max ? TJ_MAX : TJ_ADD, sum, term) : term;
    }
    return sum;
}

/* From [-1, 1] to elements. The grid lists the last axis first. */
static tj_value *grid_positions(tj_builder *b, tj_onnx_node *n, int axis,
                                const tj_onnx_sampling *how)
{
    tj_expr size = tj_dim(n->in[0], 2 + axis);
    tj_value *at = tj_widen(b, tj_pick(b, n->in[1], -1, tj_rank(n->in[0]) - 3 - axis));
    tj_value *span = tj_size_scalar(b, tj_offset(size, -how->corners), at->type.elem);
    double margin = how->corners ? 0 : 0.5;
    at = tj_mul(b, tj_with_number(b, TJ_MUL, tj_with_number(b, TJ_ADD, at, 1), 0.5), span);
    at = tj_with_number(b, TJ_SUB, at, margin);
    if (how->padding == TJ_ONNX_REFLECTION)
        at = reflect(b, at, size, how->corners);
    /* Cubic taps each stop at the border, as in onnxruntime and PyTorch, so the position stops only
     * where all of them are beyond it. */
    if (how->padding == TJ_ONNX_BORDER) {
        int reach = how->taps > 2;
        at = inside(b, tj_with_number(b, TJ_ADD, at, reach), tj_offset(size, 2L * reach));
        at = tj_with_number(b, TJ_SUB, at, reach);
    }
    return how->taps == 1 ? tj_map(b, TJ_ROUND, at) : at;
}

static tj_value *import_grid_sample(tj_builder *b, tj_onnx_node *n)
{
    static const int taps[] = {2, 1, 4, 2, 4};
    tj_value *x = n->in[0], *grid = n->in[1], *at[MAX_SPATIAL];
    int count = tj_rank(x) - 2;
    if (count < 1 || count > MAX_SPATIAL || tj_rank(grid) != tj_rank(x))
        return tj_reject(b, "the grid does not match an input with 1 to %d axes of position",
                         MAX_SPATIAL);
    tj_require_equal(b, tj_dim(grid, -1), tj_number(b->exprs, count), "the numbers of coordinates");
    tj_require_equal(b, tj_dim(x, 0), tj_dim(grid, 0), "the batches of the input and the grid");
    tj_onnx_sampling how = {.corners = tj_onnx_int(n, "align_corners", 0), .cubic = -0.75};
    how.taps = taps[tj_onnx_choice(n, "mode",
                                   TJ_NAMES("linear", "nearest", "cubic", "bilinear", "bicubic"))];
    how.padding = tj_onnx_choice(n, "padding_mode", TJ_NAMES("zeros", "border", "reflection"));
    for (int i = 0; i < count; i++)
        at[i] = grid_positions(b, n, i, &how);
    tj_value *image = tj_widen(b, tj_move_axis(b, x, 1, -1));
    if (how.taps > 1 && !tj_is_float(x->type.elem))
        image = tj_cast(b, image, TJ_ELEM(TJ_F64));
    return tj_move_axis(b, tj_cast(b, tj_onnx_sample(b, image, at, &how), x->type.elem), -1, 1);
}

static tj_value *import_affine_grid(tj_builder *b, tj_onnx_node *n)
{
    tj_value *theta = tj_widen(b, n->in[0]);
    tj_dims size = tj_onnx_shape(n, 1, "size");
    int count = size.count - 2, corners = tj_onnx_int(n, "align_corners", 0) != 0;
    if (count < 1 || tj_rank(theta) != 3)
        return tj_reject(b, "theta must have three axes, and size at least three entries");
    tj_require_equal(b, tj_dim(theta, 2), tj_number(b->exprs, count + 1), "theta and size");
    for (int i = 0; i < count; i++)
        theta = tj_unsqueeze(b, theta, 1);
    tj_value *grid = tj_pick(b, theta, -1, count);
    for (int i = 0; i < count; i++) {
        tj_expr length = size.at[2 + i],
                span = tj_greatest(tj_offset(length, -corners), tj_number(b->exprs, 1));
        tj_dims shape = tj_repeated(b, 1, count - i + 2);
        shape.at[0] = length;
        tj_expr from_middle = tj_minus(tj_offset(tj_scaled(tj_at(b, 0), 2), !corners), span);
        tj_value *at = tj_cast(b, tj_index(b, shape, from_middle), theta->type.elem);
        at = tj_div(b, at, tj_size_scalar(b, span, at->type.elem));
        grid = tj_add(b, grid, tj_mul(b, at, tj_pick(b, theta, -1, count - 1 - i)));
    }
    return tj_cast(b, tj_squeeze(b, grid, 4U << count), n->in[0]->type.elem);
}

/* Regions are sampled as [region, row, sample, column, sample, channel]. */
enum { ROI_RANK = 6, ROI_SAMPLES = 1 << 2 | 1 << 4 };

static tj_value *counting_along(tj_builder *b, int axis, tj_expr size, tj_elem elem)
{
    tj_dims shape = tj_repeated(b, 1, ROI_RANK);
    shape.at[axis] = size;
    return tj_cast(b, tj_index(b, shape, tj_at(b, axis)), elem);
}

static tj_value *per_region(tj_builder *b, tj_value *x)
{
    tj_dims shape = tj_repeated(b, 1, ROI_RANK);
    shape.at[0] = tj_count(x);
    return tj_reshape(b, x, shape);
}

static tj_value *edge(tj_builder *b, tj_onnx_node *n, int column)
{
    tj_value *x = per_region(b, tj_widen(b, tj_pick(b, n->in[1], 1, column)));
    return tj_with_number(b, TJ_MUL, x, tj_onnx_float(n, "spatial_scale", 1));
}

/* Each bin takes as many samples as the one that needs most, and masks the rest. */
static tj_value *sample_numbers(tj_builder *b, tj_onnx_node *n, int axis, tj_value *needed)
{
    tj_value *most = tj_reduce(b, TJ_MAX, needed, tj_axes_from(needed, 0));
    tj_expr count = tj_onnx_found_size(n, tj_with_number(b, TJ_MAX, most, 1));
    return counting_along(b, 2 + 2 * axis, count, needed->type.elem);
}

typedef struct {
    tj_value *at, *is_wanted, *count;
} samples;

static samples align_samples(tj_builder *b, tj_onnx_node *n, int axis, bool is_centred)
{
    int64_t bins = tj_onnx_int(n, axis ? "output_width" : "output_height", 1);
    int64_t ratio = tj_onnx_int(n, "sampling_ratio", 0);
    tj_value *start = edge(b, n, 1 - axis), *size = tj_sub(b, edge(b, n, 3 - axis), start);
    start = is_centred ? tj_with_number(b, TJ_SUB, start, 0.5) : start;
    size = tj_with_number(b, TJ_DIV, is_centred ? size : tj_with_number(b, TJ_MAX, size, 1),
                          (double)bins);
    samples s = {.count = ratio > 0 ? tj_like(b, size, (double)ratio) : tj_map(b, TJ_CEIL, size)};
    tj_value *number = sample_numbers(b, n, axis, s.count);
    s.is_wanted = tj_map2(b, TJ_LESS, number, s.count);
    tj_value *bin = counting_along(b, 1 + 2 * axis, tj_number(b->exprs, bins), size->type.elem);
    tj_value *within = tj_div(b, tj_mul(b, tj_with_number(b, TJ_ADD, number, 0.5), size), s.count);
    s.at = tj_add(b, tj_add(b, start, tj_mul(b, bin, size)), within);
    return s;
}

/* A bin without samples gives 0. */
static tj_value *largest_wanted(tj_builder *b, tj_value *x, tj_value *is_wanted)
{
    x = tj_reduce(b, TJ_MAX, tj_select(b, is_wanted, x, tj_like(b, x, -INFINITY)), ROI_SAMPLES);
    tj_value *has_any = tj_reduce(b, TJ_MAX, is_wanted, ROI_SAMPLES);
    return tj_select(b, has_any, x, tj_like(b, x, 0));
}

static tj_value *pooled(tj_builder *b, const tj_onnx_node *n, tj_value *y)
{
    return tj_move_axis(b, tj_cast(b, tj_squeeze(b, y, ROI_SAMPLES), n->in[0]->type.elem), -1, 1);
}

static tj_value *import_roi_align(tj_builder *b, tj_onnx_node *n)
{
    if (tj_rank(n->in[0]) != 4 || tj_rank(n->in[1]) != 2)
        return tj_reject(b, "it needs images of four axes, and regions of two");
    const char *const *modes = TJ_NAMES("half_pixel", "output_half_pixel");
    bool is_centred = !tj_onnx_choice(n, "coordinate_transformation_mode", modes) && n->opset >= 16;
    bool is_max = tj_onnx_choice(n, "mode", TJ_NAMES("avg", "max"));
    tj_value *image = tj_widen(b, tj_move_axis(b, n->in[0], 1, -1)), *at[2], *is_near[2];
    samples s[2];
    for (int i = 0; i < 2; i++) {
        s[i] = align_samples(b, n, i, is_centred);
        is_near[i] = tj_onnx_is_within(b, s[i].at, tj_dim(image, 1 + i), 1);
        at[i] = inside(b, s[i].at, tj_dim(image, 1 + i));
    }
    tj_onnx_sampling how = {2, TJ_ONNX_BORDER, .is_max = is_max, .batch = per_region(b, n->in[2])};
    tj_value *y = tj_onnx_sample(b, image, at, &how), *zero = tj_like(b, y, 0);
    y = tj_select(b, tj_map2(b, TJ_AND, is_near[0], is_near[1]), y, zero);
    tj_value *is_wanted = tj_map2(b, TJ_AND, s[0].is_wanted, s[1].is_wanted);
    if (is_max)
        return pooled(b, n, largest_wanted(b, y, is_wanted));
    y = tj_reduce(b, TJ_ADD, tj_select(b, is_wanted, y, zero), ROI_SAMPLES);
    return pooled(b, n,
                  tj_div(b, y, tj_with_number(b, TJ_MAX, tj_mul(b, s[0].count, s[1].count), 1)));
}

static tj_value *rounded_edge(tj_builder *b, tj_onnx_node *n, int column)
{
    tj_value *x = edge(b, n, column), *size = tj_with_number(b, TJ_ADD, tj_map(b, TJ_ABS, x), 0.5);
    size = tj_map(b, TJ_FLOOR, size);
    tj_value *is_negative = tj_with_number(b, TJ_LESS, x, 0);
    return tj_select(b, is_negative, tj_map(b, TJ_NEG, size), size);
}

static samples bin_elements(tj_builder *b, tj_onnx_node *n, int axis, tj_expr bins)
{
    tj_value *start = rounded_edge(b, n, 2 - axis), *bounds[2];
    tj_value *size = tj_with_number(b, TJ_ADD, tj_sub(b, rounded_edge(b, n, 4 - axis), start), 1);
    size = tj_with_number(b, TJ_DIV, tj_with_number(b, TJ_MAX, size, 1), (double)bins->number);
    tj_value *bin = counting_along(b, 1 + 2 * axis, bins, size->type.elem);
    for (int i = 0; i < 2; i++) {
        bounds[i] = tj_mul(b, tj_with_number(b, TJ_ADD, bin, i), size);
        bounds[i] = tj_add(b, tj_map(b, i ? TJ_CEIL : TJ_FLOOR, bounds[i]), start);
        bounds[i] = inside(b, bounds[i], tj_offset(tj_dim(n->in[0], 2 + axis), 1));
    }
    tj_value *at =
        tj_add(b, bounds[0], sample_numbers(b, n, axis, tj_sub(b, bounds[1], bounds[0])));
    return (samples){at, tj_map2(b, TJ_LESS, at, bounds[1])};
}

static tj_value *import_max_roi_pool(tj_builder *b, tj_onnx_node *n)
{
    tj_dims bins = tj_onnx_list(n, TJ_ONNX_NO_INPUT, "pooled_shape");
    if (tj_rank(n->in[0]) != 4 || tj_rank(n->in[1]) != 2 || bins.count != 2)
        return tj_reject(b, "it needs images of four axes, regions of two, and two sizes");
    samples rows = bin_elements(b, n, 0, bins.at[0]), columns = bin_elements(b, n, 1, bins.at[1]);
    tj_value *batch = per_region(b, tj_cast(b, tj_pick(b, n->in[1], 1, 0), TJ_ELEM(TJ_I64)));
    tj_value *y = tj_onnx_sample(b, tj_widen(b, tj_move_axis(b, n->in[0], 1, -1)),
                                 (tj_value *[]){rows.at, columns.at},
                                 &(tj_onnx_sampling){1, TJ_ONNX_BORDER, .batch = batch});
    return pooled(b, n,
                  largest_wanted(b, y, tj_map2(b, TJ_AND, rows.is_wanted, columns.is_wanted)));
}

/* [batch, groups * taps * parts, positions...] as [batch * groups, positions..., taps, parts]. */
static tj_value *by_tap(tj_builder *b, tj_value *x, tj_expr images, tj_expr taps, int parts,
                        const tj_dims *positions)
{
    tj_dims shape = TJ_DIMS(images, taps, tj_number(b->exprs, parts));
    for (int i = 0; i < positions->count; i++)
        tj_dims_push(&shape, positions->at[i]);
    return tj_move_axis(b, tj_move_axis(b, tj_reshape(b, tj_widen(b, x), shape), 1, -1), 1, -1);
}

/* Each tap's samples become channels of a convolution by 1. */
static tj_value *import_deform_conv(tj_builder *b, tj_onnx_node *n)
{
    enum { X, W, OFFSETS, BIAS, MASK };
    tj_value *x = tj_widen(b, n->in[X]), *w = tj_widen(b, n->in[W]), *at[MAX_SPATIAL];
    tj_onnx_geometry g = tj_onnx_padded_geometry(b, n, x, w);
    tj_expr groups = tj_number(b->exprs, tj_onnx_int(n, "offset_group", 1));
    tj_expr taps = tj_product(b->exprs, &g.window), images = tj_times(tj_dim(x, 0), groups);
    tj_dims positions = tj_dims_range(tj_shape(n->in[OFFSETS]), 2, TJ_MAX_RANK);
    if (b->status || positions.count != g.count)
        return tj_reject(b, "the offsets must have the rank of the input");
    tj_value *offsets = by_tap(b, n->in[OFFSETS], images, taps, g.count, &positions);
    if (b->status)
        return offsets;
    tj_dims tap = tj_unflatten(&g.window, tj_at(b, 1 + g.count)), grid = *tj_shape(offsets);
    grid.at[0] = grid.at[grid.count - 1] = tj_number(b->exprs, 1);
    for (int i = 0; i < g.count; i++) {
        tj_expr start = tj_minus(tj_times(tj_at(b, 1 + i), g.strides.at[i]), g.before.at[i]);
        at[i] = tj_index(b, grid, tj_plus(start, tj_times(tap.at[i], g.dilations.at[i])));
        at[i] = tj_cast(b, at[i], x->type.elem);
        at[i] = tj_add(b, at[i], tj_pick(b, offsets, -1, i));
    }
    tj_value *image = tj_split_axis(b, x, 1, groups, tj_over(tj_dim(x, 1), groups));
    image = tj_move_axis(b, tj_merge_axes(b, image, 0, 2), 1, -1);
    tj_value *y = tj_onnx_sample(b, image, at, &(tj_onnx_sampling){2});
    y = n->in[MASK] ? tj_mul(b, y, by_tap(b, n->in[MASK], images, taps, 1, &positions)) : y;
    y = tj_split_axis(b, tj_move_axis(b, y, -1, -2), 0, tj_dim(x, 0), groups);
    y = tj_merge_axes(b, tj_move_axis(b, y, 1, -3), 1 + g.count, 4 + g.count);
    w = tj_with_rank(b, tj_move_axis(b, tj_merge_axes(b, w, 1, tj_rank(w)), 0, 1), 2 + g.count);
    tj_value *in[] = {y, w, n->in[BIAS] ? tj_widen(b, n->in[BIAS]) : NULL};
    y = TJ_APPLY(b, &tj_op_conv, in, in[2] ? 3 : 2,
                 TJ_WITH(TJ_INT("groups", tj_onnx_int(n, "group", 1))));
    return tj_move_axis(b, tj_cast(b, y, n->in[X]->type.elem), -1, 1);
}

const tj_onnx_rule tj_onnx_sampling_rules[] = {
    {"AffineGrid", import_affine_grid, 2, 2}, {"DeformConv", import_deform_conv, 3, 5},
    {"GridSample", import_grid_sample, 2, 2}, {"MaxRoiPool", import_max_roi_pool, 2, 2},
    {"RoiAlign", import_roi_align, 3, 3},     {0},
};
