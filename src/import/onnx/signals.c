/* Fourier transforms, windows and the mel filter bank. */
#include <math.h>

#include "import/onnx/node.h"

static tj_expr one_size(tj_onnx_node *n, int input, const char *name)
{
    tj_dims sizes = tj_onnx_shape(n, input, name);
    if (sizes.count != 1)
        tj_reject(n->scope->b, "\"%s\" must hold one number", name);
    return sizes.count ? sizes.at[0] : tj_number(n->scope->b->exprs, 1);
}

/* Cuts or extends [..., steps, parts]. */
static tj_value *with_length(tj_builder *b, tj_value *x, tj_expr length)
{
    tj_expr zero = tj_number(b->exprs, 0), missing = tj_minus(length, tj_dim(x, -2));
    return missing == zero ? x : tj_pad_axis(b, x, tj_rank(x) - 2, zero, missing, 0);
}

static tj_value *lower_half(tj_builder *b, tj_value *spectrum)
{
    tj_expr bins = tj_offset(tj_over_int(tj_dim(spectrum, -2), 2), 1);
    return tj_narrow(b, spectrum, -2, tj_number(b->exprs, 0), bins);
}

/* Each bin of a lower half also stands for its mirror image, unless it is its own. */
static tj_value *both_halves(tj_builder *b, tj_value *x, tj_expr length)
{
    x = with_length(b, with_length(b, x, tj_offset(tj_over_int(length, 2), 1)), length);
    tj_expr one = tj_number(b->exprs, 1), twice = tj_modulo(tj_scaled(tj_at(b, 0), 2), length);
    tj_value *counts = tj_index(b, TJ_DIMS(length, one), tj_offset(tj_least(twice, one), 1));
    return tj_mul(b, x, tj_cast(b, counts, x->type.elem));
}

static tj_value *import_dft(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0];
    int64_t given = tj_onnx_int(n, "axis", n->opset < 20 ? 1 : -2);
    if (n->in[2])
        given = tj_onnx_number(n, tj_onnx_element(n, n->in[2], 0, "axis").above, "the axis");
    int axis = tj_onnx_axis(b, given, tj_rank(x));
    if (axis >= tj_rank(x) - 1)
        return tj_reject(b, "the last axis holds the parts of a number, and cannot be transformed");
    bool inverse = tj_onnx_int(n, "inverse", 0), is_half = tj_onnx_int(n, "onesided", 0);
    tj_expr length =
        inverse && is_half ? tj_offset(tj_scaled(tj_dim(x, axis), 2), -2) : tj_dim(x, axis);
    length = n->in[1] ? one_size(n, 1, "dft_length") : length;
    x = (inverse && is_half ? both_halves : with_length)(b, tj_move_axis(b, x, axis, -2), length);
    x = TJ_APPLY(b, &tj_op_dft, TJ_IN(x), TJ_WITH(TJ_INT("inverse", inverse)));
    if (is_half)
        x = inverse ? tj_pick(b, x, -1, 0) : lower_half(b, x);
    return tj_move_axis(b, x, -2, axis);
}

static tj_value *import_stft(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = tj_rank(n->in[0]) == 2 ? tj_unsqueeze(b, n->in[0], 2) : n->in[0],
             *window = n->in[2];
    if (tj_rank(x) != 3)
        return tj_reject(b, "the signal must have three axes");
    tj_expr step = one_size(n, 1, "frame_step"), length = window ? tj_count(window) : tj_dim(x, 1);
    if (n->in[3] && window)
        tj_require_equal(b, one_size(n, 3, "frame_length"), length, "the frame and the window");
    else if (n->in[3])
        length = one_size(n, 3, "frame_length");
    tj_expr slack = tj_minus(tj_dim(x, 1), length);
    tj_require(b, tj_offset(step, -1), "frame_step must be positive");
    tj_require(b, slack, "a frame is longer than the signal");
    x = tj_read(
        b, x, TJ_DIMS(tj_dim(x, 0), tj_offset(tj_over(slack, step), 1), length, tj_dim(x, 2)),
        TJ_DIMS(tj_at(b, 0), tj_plus(tj_times(tj_at(b, 1), step), tj_at(b, 2)), tj_at(b, 3)));
    x = window ? tj_mul(b, x, tj_along(b, window, x, 2)) : x;
    x = TJ_APPLY(b, &tj_op_dft, TJ_IN(x));
    return tj_onnx_int(n, "onesided", 1) ? lower_half(b, x) : x;
}

static tj_value *counting(tj_builder *b, tj_dims shape)
{
    return tj_cast(b, tj_index(b, shape, tj_at(b, 0)), TJ_ELEM(TJ_F64));
}

static tj_value *in_output_type(tj_builder *b, tj_onnx_node *n, tj_value *y)
{
    return tj_cast(b, y, tj_onnx_elem(b, tj_onnx_int(n, "output_datatype", 1)));
}

enum { HANN, HAMMING, BLACKMAN };

/* a - b cos(x) + c cos(2 x). */
static tj_value *import_window(tj_builder *b, tj_onnx_node *n)
{
    static const double shapes[][3] = {{0.5, 0.5}, {25.0 / 46, 21.0 / 46}, {0.42, 0.5, 0.08}};
    const double *terms = shapes[n->callee.rule->variant];
    double level = terms[0], depth = terms[1];
    if (n->callee.rule->variant == HAMMING && n->opset >= 29) {
        level = tj_onnx_float(n, "alpha", 0.54F);
        depth = tj_onnx_float(n, "beta", 0.46F);
    }
    tj_expr size = one_size(n, 0, "size"),
            period = tj_offset(size, -!tj_onnx_int(n, "periodic", 1));
    tj_value *x = tj_with_number(b, TJ_MUL, counting(b, TJ_DIMS(size)), 2 * M_PI);
    x = tj_div(b, x, tj_size_scalar(b, period, x->type.elem));
    tj_value *y = tj_with_number(b, TJ_MUL, tj_map(b, TJ_COS, x), -depth);
    y = tj_with_number(b, TJ_ADD, y, level);
    y = tj_add(b, y, tj_with_number(b, TJ_MUL, tj_map(b, TJ_COS, tj_add(b, x, x)), terms[2]));
    return in_output_type(b, n, y);
}

enum { BANDS, LENGTH, RATE, LOWEST, HIGHEST };

/* The bins of the corners of the triangles, which are evenly spaced in log(1 + hertz / 700). */
static tj_value *mel_corners(tj_builder *b, const tj_onnx_node *n, tj_expr bands)
{
    tj_value *in[HIGHEST + 1];
    for (int i = 0; i <= HIGHEST; i++) {
        in[i] = tj_cast(b, tj_as_scalar(b, n->in[i]), TJ_ELEM(TJ_F64));
        in[i] = i < LOWEST ? in[i] : tj_map(b, TJ_LOG1P, tj_with_number(b, TJ_DIV, in[i], 700));
    }
    tj_value *span = tj_sub(b, in[HIGHEST], in[LOWEST]);
    tj_value *step = tj_div(b, span, tj_with_number(b, TJ_ADD, in[BANDS], 2));
    tj_value *mels =
        tj_add(b, tj_mul(b, counting(b, TJ_DIMS(tj_offset(bands, 2))), step), in[LOWEST]);
    tj_value *hertz = tj_with_number(b, TJ_MUL, tj_map(b, TJ_EXPM1, mels), 700);
    tj_value *scaled = tj_mul(b, hertz, tj_with_number(b, TJ_ADD, in[LENGTH], 1));
    return tj_map(b, TJ_FLOOR, tj_div(b, scaled, in[RATE]));
}

static tj_value *import_mel_weight_matrix(tj_builder *b, tj_onnx_node *n)
{
    tj_expr bands = one_size(n, BANDS, "num_mel_bins"), length = one_size(n, LENGTH, "dft_length");
    tj_value *corners = mel_corners(b, n, bands), *at[3], *slopes[2];
    for (int i = 0; i < 3; i++)
        at[i] = tj_narrow(b, corners, 0, tj_number(b->exprs, i), bands);
    tj_value *bin =
        counting(b, TJ_DIMS(tj_offset(tj_over_int(length, 2), 1), tj_number(b->exprs, 1)));
    for (int i = 0; i < 2; i++) {
        tj_value *foot = at[i ? 2 : 0], *rise = tj_sub(b, bin, foot);
        rise = tj_div(b, rise, tj_sub(b, at[1], foot));
        tj_value *is_steep = tj_map2(b, TJ_EQUAL, at[1], foot);
        slopes[i] = tj_select(b, is_steep, tj_like(b, bin, 0), tj_with_number(b, TJ_MAX, rise, 0));
    }
    tj_value *y = tj_select(b, tj_map2(b, TJ_LESS, bin, at[1]), slopes[0], slopes[1]);
    tj_value *is_peak = tj_map2(b, TJ_EQUAL, bin, at[1]);
    return in_output_type(b, n, tj_select(b, is_peak, tj_like(b, y, 1), y));
}

const tj_onnx_rule tj_onnx_signal_rules[] = {
    {"BlackmanWindow", import_window, 1, 1, .variant = BLACKMAN},
    {"DFT", import_dft, 1, 3},
    {"HammingWindow", import_window, 1, 1, .variant = HAMMING},
    {"HannWindow", import_window, 1, 1, .variant = HANN},
    {"MelWeightMatrix", import_mel_weight_matrix, 5, 5},
    {"STFT", import_stft, 2, 4},
    {0},
};
