/* Resize and Upsample, as one interpolation for each axis that changes. Every coordinate mode is
 * a straight line from result to source, and is worked out here in integers. */
#include <math.h>

#include "import/onnx/sampling.h"

typedef enum {
    HALF_PIXEL,
    SYMMETRIC,
    PYTORCH,
    ALIGN_CORNERS,
    ASYMMETRIC,
    TF_NEAREST,
    CROP
} coordinates;
typedef enum { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL } rounding;

/* One axis goes to `size`, by the factor up / down. */
typedef struct {
    tj_expr size, up, down;
} scaling;

typedef struct {
    tj_expr step, offset, divisor;
} line;

static scaling reduced(tj_expr size, tj_expr up, tj_expr down)
{
    tj_expr one = tj_number(size->pool, 1), quotient = tj_over(up, down);
    if (tj_is_number(quotient) && tj_times(quotient, down) == up)
        return (scaling){size, quotient, one};
    quotient = tj_over(down, up);
    if (tj_is_number(quotient) && tj_times(quotient, up) == down)
        return (scaling){size, one, quotient};
    return (scaling){size, up, down};
}

/* A stored 0.6 means 3 / 5: the first fraction, by continued fractions, that rounds to it. */
static scaling by_factor(tj_builder *b, tj_expr size, double factor)
{
    if (!(factor > 1e-6 && factor < 1e6)) {
        tj_reject(b, "the scale %g is not supported", factor);
        factor = 1;
    }
    int64_t up = 1, down = 0, earlier_up = 0, earlier_down = 1;
    for (double rest = factor; !down || (float)((double)up / (double)down) != (float)factor;) {
        int64_t term = (int64_t)rest;
        int64_t next_up = term * up + earlier_up, next_down = term * down + earlier_down;
        earlier_up = up, earlier_down = down;
        up = next_up, down = next_down;
        rest = 1 / (rest - (double)term);
    }
    return (scaling){tj_over_int(tj_scaled(size, up), down), tj_number(b->exprs, up),
                     tj_number(b->exprs, down)};
}

static void read_scales(tj_builder *b, tj_onnx_node *n, const tj_value *given, const int *axes,
                        int count, scaling *scalings)
{
    const TjOnnx__Attribute *listed = tj_onnx_attribute(n, "scales", TJ_ONNX_FLOATS);
    if (given && !given->blob)
        tj_onnx_demand(n, given, "the scales");
    if (given ? !given->blob || !tj_equals(tj_count(given), count)
              : !listed || (int)listed->n_floats != count) {
        tj_reject(b, "it needs sizes, or %d scales that are constant", count);
        return;
    }
    tj_tensor tensor = given ? tj_tensor_of(given) : (tj_tensor){0};
    for (int i = 0; i < count; i++)
        scalings[i] = by_factor(b, tj_dim(n->in[0], axes[i]),
                                given ? tj_tensor_at(&tensor, i) : listed->floats[i]);
}

static void read_sizes(tj_builder *b, tj_onnx_node *n, const int *axes, int count,
                       scaling *scalings)
{
    tj_dims sizes = tj_onnx_shape(n, 3, "sizes");
    if (sizes.count != count)
        tj_reject(b, "it has %d sizes for %d axes", sizes.count, count);
    for (int i = 0; i < count && !b->status; i++)
        scalings[i] = reduced(sizes.at[i], sizes.at[i], tj_dim(n->in[0], axes[i]));
}

/* All axes take the smallest factor, or the largest, and their sizes are rounded. */
static void keep_aspect_ratio(tj_onnx_node *n, const tj_value *x, const int *axes, int count,
                              bool largest, scaling *scalings)
{
    scaling best = scalings[0];
    for (int i = 1; i < count; i++) {
        tj_expr lead =
            tj_minus(tj_times(scalings[i].up, best.down), tj_times(best.up, scalings[i].down));
        if ((tj_onnx_number(n, lead, "the aspect ratio") > 0) == largest)
            best = scalings[i];
    }
    for (int i = 0; i < count; i++) {
        tj_expr twice = tj_scaled(tj_times(tj_dim(x, axes[i]), best.up), 2);
        scalings[i] = best;
        scalings[i].size = tj_over(tj_plus(twice, best.down), tj_scaled(best.down, 2));
    }
}

static line source_line(tj_builder *b, coordinates mode, tj_expr from, scaling s)
{
    tj_expr zero = tj_number(b->exprs, 0), one = tj_number(b->exprs, 1);
    tj_expr cut = tj_minus(tj_times(from, s.up), tj_times(s.size, s.down));
    line centred = {tj_scaled(s.down, 2), tj_minus(s.down, s.up), tj_scaled(s.up, 2)};
    switch (mode) {
    case ASYMMETRIC: return (line){s.down, zero, s.up};
    case ALIGN_CORNERS:
        return (line){tj_offset(from, -1), zero, tj_greatest(tj_offset(s.size, -1), one)};
    case SYMMETRIC: centred.offset = tj_plus(centred.offset, cut); break;
    case PYTORCH:
        centred.offset = tj_times(centred.offset, tj_least(tj_offset(s.size, -1), one));
        break;
    case TF_NEAREST: centred.offset = s.down; break;
    default: break;
    }
    return centred;
}

/* Moves a line so that rounding down gives the wanted neighbour. */
static line rounded(line l, rounding mode)
{
    if (mode == FLOOR || mode == CEIL)
        return (line){l.step, mode == CEIL ? tj_plus(l.offset, tj_offset(l.divisor, -1)) : l.offset,
                      l.divisor};
    tj_expr offset = tj_plus(tj_scaled(l.offset, 2), l.divisor);
    return (line){tj_scaled(l.step, 2), tj_offset(offset, mode == PREFER_FLOOR ? -1 : 0),
                  tj_scaled(l.divisor, 2)};
}

typedef struct {
    const char *mode;
    coordinates coordinates;
    rounding rounding;
    double cubic, outside;
    bool is_legacy, antialias, inside_only;
} method;

static method read_method(tj_onnx_node *n)
{
    static const char *const modes[] = {"nearest", "linear", "cubic", NULL};
    method m = {.mode = modes[tj_onnx_choice(n, "mode", modes)], .is_legacy = n->opset < 11};
    m.coordinates =
        m.is_legacy ? ASYMMETRIC
                    : tj_onnx_choice(n, "coordinate_transformation_mode",
                                     TJ_NAMES("half_pixel", "half_pixel_symmetric",
                                              "pytorch_half_pixel", "align_corners", "asymmetric",
                                              "tf_half_pixel_for_nn", "tf_crop_and_resize"));
    m.rounding = tj_onnx_choice(
        n, "nearest_mode", TJ_NAMES("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"));
    m.cubic = tj_onnx_float(n, "cubic_coeff_a", -0.75);
    m.antialias = tj_onnx_int(n, "antialias", 0);
    m.inside_only = tj_onnx_int(n, "exclude_outside", 0);
    m.outside = tj_onnx_float(n, "extrapolation_value", 0);
    return m;
}

static tj_value *resize_axis(tj_builder *b, tj_onnx_node *n, tj_value *x, int axis, scaling s,
                             const method *m)
{
    if (s.up == s.down && m->coordinates != TF_NEAREST)
        return x;
    line l = source_line(b, m->coordinates, tj_dim(x, axis), s);
    double width = 1;
    if (!strcmp(m->mode, "nearest")) {
        /* Opset 10 leaves the rounding open; runtimes round up when they shrink. */
        l = rounded(l, !m->is_legacy ? m->rounding : s.up->number < s.down->number ? CEIL : FLOOR);
    } else if (m->antialias) {
        const char *what = "with antialias, the scale";
        width = (double)tj_onnx_number(n, s.down, what) / (double)tj_onnx_number(n, s.up, what);
    }
    return TJ_APPLY(b, &tj_op_interpolate, TJ_IN(x),
                    TJ_WITH(TJ_INT("axis", axis), TJ_LIST("size", TJ_DIMS(s.size)),
                            TJ_LIST("source", TJ_DIMS(l.step, l.offset, l.divisor)),
                            TJ_TEXT("mode", m->mode), TJ_FLOAT("cubic", m->cubic),
                            TJ_FLOAT("width", fmax(width, 1)),
                            TJ_INT("inside_only", m->inside_only)));
}

/* Evenly from one fraction of the axis to another, as [1, size, 1]. A single one is between them.
 */
static tj_value *crop_positions(tj_builder *b, tj_value *start, tj_value *end, tj_expr from,
                                tj_expr size)
{
    tj_expr one = tj_number(b->exprs, 1), gaps = tj_offset(size, -1);
    tj_elem elem = start->type.elem;
    tj_expr half_steps = tj_plus(tj_scaled(tj_at(b, 1), 2), tj_minus(one, tj_least(gaps, one)));
    tj_value *top = tj_size_scalar(b, tj_offset(from, -1), elem), *span = tj_sub(b, end, start);
    span = tj_mul(b, tj_mul(b, span, top),
                  tj_cast(b, tj_index(b, TJ_DIMS(one, size, one), half_steps), elem));
    span = tj_div(b, span, tj_size_scalar(b, tj_scaled(tj_greatest(gaps, one), 2), elem));
    return tj_add(b, span, tj_mul(b, start, top));
}

static tj_value *nearest(tj_builder *b, tj_value *at, rounding mode)
{
    double shift = mode == PREFER_FLOOR ? -0.5 : mode == PREFER_CEIL ? 0.5 : 0;
    return tj_map(b, mode == PREFER_FLOOR || mode == CEIL ? TJ_CEIL : TJ_FLOOR,
                  tj_with_number(b, TJ_ADD, at, shift));
}

/* Also clears `is_inside` where the crop leaves the axis. */
static tj_value *crop_axis(tj_builder *b, tj_value *x, int axis, tj_value *at, const method *m,
                           tj_value **is_inside)
{
    tj_dims shape = *tj_shape(x), outer = tj_dims_range(&shape, 0, axis);
    tj_dims inner = tj_dims_range(&shape, axis + 1, shape.count);
    tj_onnx_sampling how = {*m->mode == 'n'   ? 1
                            : *m->mode == 'l' ? 2
                                              : 4,
                            TJ_ONNX_BORDER, .cubic = m->cubic};
    tj_value *fits = tj_onnx_is_within(b, at, shape.at[axis], 0);
    x = tj_reshape(
        b, x, TJ_DIMS(tj_product(b->exprs, &outer), shape.at[axis], tj_product(b->exprs, &inner)));
    shape.at[axis] = tj_dim(at, 1);
    at = how.taps == 1 ? nearest(b, at, m->rounding) : at;
    x = tj_reshape(b, tj_onnx_sample(b, x, &at, &how), shape);
    *is_inside = tj_map2(b, TJ_AND, *is_inside, tj_along(b, fits, x, axis));
    return x;
}

static tj_value *crop(tj_builder *b, tj_onnx_node *n, tj_value *x, const int *axes, int count,
                      const scaling *scalings, const method *m)
{
    if (!n->in[1] || m->antialias || m->inside_only)
        return tj_reject(b,
                         "a crop needs roi; antialias and exclude_outside are not supported in it");
    tj_value *is_inside = tj_scalar(b, TJ_ELEM(TJ_BOOL), 1), *roi = tj_widen(b, n->in[1]);
    for (int i = 0; i < count && !b->status; i++) {
        tj_value *start = tj_pick(b, roi, 0, i), *end = tj_pick(b, roi, 0, count + i);
        tj_value *at = crop_positions(b, start, end, tj_dim(x, axes[i]), scalings[i].size);
        x = crop_axis(b, x, axes[i], at, m, &is_inside);
    }
    return tj_select(b, is_inside, x, tj_like(b, x, m->outside));
}

/* Integers are blended as floats, and then rounded and saturated. */
static tj_value *as_type_of(tj_builder *b, tj_value *y, const tj_value *x)
{
    bool is_signed;
    int bits = tj_integer_bits(x->type.elem, &is_signed);
    double top = ldexp(1, bits - is_signed);
    if (bits && tj_is_float(y->type.elem))
        y = tj_clamp(b, tj_map(b, TJ_ROUND, y), is_signed ? -top : 0, top - 1);
    return tj_cast(b, y, x->type.elem);
}

static tj_value *import_resize(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0];
    method m = read_method(n);
    int axes[TJ_MAX_RANK], count = tj_onnx_axis_list(n, TJ_ONNX_NO_INPUT, tj_rank(x), axes);
    for (bool all = !count; all && count < tj_rank(x); count++)
        axes[count] = count;
    int policy = tj_onnx_choice(n, "keep_aspect_ratio_policy",
                                TJ_NAMES("stretch", "not_larger", "not_smaller"));
    bool has_sizes = n->in[3] && !tj_equals(tj_count(n->in[3]), 0);
    scaling scalings[TJ_MAX_RANK] = {0};
    if (has_sizes)
        read_sizes(b, n, axes, count, scalings);
    else
        read_scales(b, n, n->in[m.is_legacy ? 1 : 2], axes, count, scalings);
    if (has_sizes && policy && !b->status)
        keep_aspect_ratio(n, x, axes, count, policy == 2, scalings);
    if (b->status)
        return NULL;
    if (*m.mode != 'n' && tj_is_integer(x->type.elem))
        x = tj_cast(b, x, TJ_ELEM(tj_elem_size(x->type.elem) < 4 ? TJ_F32 : TJ_F64));
    if (m.coordinates == CROP)
        x = crop(b, n, x, axes, count, scalings, &m);
    for (int i = 0; i < count && m.coordinates != CROP; i++)
        x = resize_axis(b, n, x, axes[i], scalings[i], &m);
    return as_type_of(b, x, n->in[0]);
}

const tj_onnx_rule tj_onnx_resize_rules[] = {

    {"Resize", import_resize, 1, 4},
    {"Upsample", import_resize, 1, 2},
    {0},
};
