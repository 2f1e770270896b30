/* GridSample: an image, read at the positions that a grid holds. */
#include "import/onnx/node.h"

enum { MAX_SPATIAL = 3 };

typedef enum { ZEROS, BORDER, REFLECTION } padding;

/* Folds positions into [low, low + span], as between two mirrors. */
static tj_value *reflect(tj_builder *b, tj_value *at, double low, tj_value *span)
{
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

/* From [-1, 1] to elements. The grid lists the last axis first. */
static tj_value *positions_along(tj_builder *b, tj_onnx_node *n, int axis, padding mode)
{
    bool corners = tj_onnx_int(n, "align_corners", 0);
    tj_expr size = tj_dim(n->in[0], 2 + axis), which = tj_offset(tj_dim(n->in[1], -1), -1 - axis);
    tj_value *at = tj_widen(b, tj_narrow(b, n->in[1], -1, which, tj_number(b->exprs, 1)));
    tj_value *span = tj_size_scalar(b, tj_offset(size, -corners), at->type.elem);
    double low = corners ? 0 : -0.5;
    at = tj_mul(b, tj_with_number(b, TJ_MUL, tj_with_number(b, TJ_ADD, at, 1), 0.5), span);
    at = tj_with_number(b, TJ_ADD, at, low);
    at = mode == REFLECTION ? reflect(b, at, low, span) : at;
    return mode == ZEROS ? at : inside(b, at, size);
}

/* The image, with its channels last, at whole positions; zero outside. */
static tj_value *read_at(tj_builder *b, tj_value *image, tj_value *const *at, int count)
{
    tj_value *in[1 + MAX_SPATIAL] = {image}, *is_inside = NULL;
    tj_dims shape = tj_dims_range(tj_shape(at[0]), 0, count + 1),
            index = tj_own_index(b, count + 2);
    tj_dims_push(&shape, tj_dim(image, -1));
    for (int i = 0; i < count; i++) {
        tj_value *nearest = inside(b, at[i], tj_dim(image, 1 + i));
        tj_value *fits = tj_map2(b, TJ_EQUAL, nearest, at[i]);
        is_inside = i ? tj_map2(b, TJ_AND, is_inside, fits) : fits;
        in[1 + i] = tj_cast(b, nearest, TJ_ELEM(TJ_I64));
        index.at[1 + i] = tj_at(b, count + 2 + i);
    }
    tj_value *samples = TJ_APPLY(b, &tj_op_read, in, 1 + count,
                                 TJ_WITH(TJ_LIST("shape", shape), TJ_LIST("index", index)));
    return tj_select(b, is_inside, samples, tj_like(b, image, 0));
}

static tj_value *blend_corners(tj_builder *b, tj_value *image, tj_value *const *at, int count)
{
    tj_value *sum = NULL;
    for (unsigned corner = 0; corner < 1U << count; corner++) {
        tj_value *whole[MAX_SPATIAL], *weight = NULL;
        for (int i = 0; i < count; i++) {
            whole[i] = tj_with_number(b, TJ_ADD, tj_map(b, TJ_FLOOR, at[i]), corner >> i & 1);
            tj_value *distance = tj_map(b, TJ_ABS, tj_sub(b, at[i], whole[i]));
            tj_value *share = tj_sub(b, tj_like(b, distance, 1), distance);
            weight = i ? tj_mul(b, weight, share) : share;
        }
        tj_value *samples = read_at(b, image, whole, count);
        tj_value *term = tj_mul(b, samples, tj_cast(b, weight, image->type.elem));
        sum = corner ? tj_add(b, sum, term) : term;
    }
    return sum;
}

tj_value *tj_onnx_grid_sample(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0], *grid = n->in[1], *at[MAX_SPATIAL];
    int count = tj_rank(x) - 2;
    if (count < 1 || count > MAX_SPATIAL || tj_rank(grid) != tj_rank(x)
        || !tj_equals(tj_dim(grid, -1), count))
        return tj_reject(b, "the grid does not match an input with 1 to %d axes of position",
                         MAX_SPATIAL);
    tj_require_equal(b, tj_dim(x, 0), tj_dim(grid, 0), "the batches of the input and the grid");
    bool is_nearest = tj_onnx_choice(n, "mode", TJ_NAMES("linear", "nearest", "bilinear")) == 1;
    if (!is_nearest && !tj_is_float(x->type.elem))
        return tj_reject(b, "linear sampling of integers is not supported");
    padding mode = tj_onnx_choice(n, "padding_mode", TJ_NAMES("zeros", "border", "reflection"));
    for (int i = 0; i < count; i++) {
        at[i] = positions_along(b, n, i, mode);
        at[i] = is_nearest ? tj_map(b, TJ_ROUND, at[i]) : at[i];
    }
    tj_value *image = tj_widen(b, tj_move_axis(b, x, 1, -1));
    tj_value *y = (is_nearest ? read_at : blend_corners)(b, image, at, count);
    return tj_move_axis(b, tj_cast(b, y, x->type.elem), -1, 1);
}
