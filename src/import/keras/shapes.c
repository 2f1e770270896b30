/* Layers that move elements, or do nothing outside training. */
#include "import/keras/layer.h"

static tj_value *import_nothing(tj_builder *b, tj_keras_layer *l)
{
    (void)b;
    tj_keras_allow(l->o,
                   TJ_KERAS_NAMES("rate", "noise_shape", "stddev", "data_format", "l1", "l2"));
    return l->x;
}

static tj_value *import_masking(tj_builder *b, tj_keras_layer *l)
{
    tj_value *is_blank = tj_with_number(b, TJ_EQUAL, l->x, tj_keras_float(l->o, "mask_value", 0));
    unsigned last = 1U << tj_keras_axis(b, -1, tj_rank(l->x));
    tj_value *kept = tj_keras_reduce_flags(b, TJ_MAX, tj_map(b, TJ_NOT, is_blank), last);
    l->mask = tj_squeeze(b, kept, last);
    return tj_select(b, kept, l->x, tj_like(b, l->x, 0));
}

tj_dims tj_keras_order_ending_in(tj_builder *b, const tj_value *x, unsigned axes)
{
    tj_dims order = tj_axes_list(b, tj_axes_from(x, 0) & ~axes), last = tj_axes_list(b, axes);
    for (int i = 0; i < last.count; i++)
        tj_dims_push(&order, last.at[i]);
    return order;
}

tj_value *tj_keras_reshape(tj_builder *b, tj_value *x, tj_dims shape, int kept)
{
    tj_dims whole = tj_dims_range(tj_shape(x), 0, kept),
            rest = tj_dims_range(tj_shape(x), kept, tj_rank(x));
    tj_dims known = {0};
    for (int i = 0; i < shape.count; i++)
        if (shape.at[i]->number >= 0)
            tj_dims_push(&known, shape.at[i]);
    if (shape.count - known.count > 1)
        return tj_reject(b, "only one size of a shape may be left open");
    tj_expr open = tj_over(tj_product(b->exprs, &rest), tj_product(b->exprs, &known));
    for (int i = 0; i < shape.count; i++)
        tj_dims_push(&whole, shape.at[i]->number < 0 ? open : shape.at[i]);
    return tj_reshape(b, x, whole);
}

static tj_value *import_reshape(tj_builder *b, tj_keras_layer *l)
{
    return tj_keras_reshape(b, l->x, tj_keras_ints(l->o, "target_shape"), 1);
}

static tj_value *import_flatten(tj_builder *b, tj_keras_layer *l)
{
    bool moves = tj_keras_is_channels_first(l) && tj_rank(l->x) > 2;
    return tj_merge_axes(b, moves ? tj_move_axis(b, l->x, 1, -1) : l->x, 1, tj_rank(l->x));
}

static tj_value *import_permute(tj_builder *b, tj_keras_layer *l)
{
    tj_dims given = tj_keras_ints(l->o, "dims"), order = TJ_NUMBERS(b->exprs, 0);
    for (int i = 0; i < given.count; i++)
        tj_dims_push(&order, given.at[i]);
    return tj_transpose(b, l->x, order);
}

static tj_value *import_repeat(tj_builder *b, tj_keras_layer *l)
{
    tj_expr count = tj_keras_sizes(l->o, "n", 1, 0).at[0];
    return tj_broadcast(b, tj_unsqueeze(b, l->x, 1),
                        TJ_DIMS(tj_dim(l->x, 0), count, tj_dim(l->x, 1)));
}

/* The first of the axes of position, of which the rule's variant is the number. */
static int first_position(tj_builder *b, tj_keras_layer *l)
{
    if (tj_rank(l->x) != l->rule->variant + 2)
        tj_reject(b, "its input has rank %d, not %d", tj_rank(l->x), l->rule->variant + 2);
    return tj_keras_is_channels_first(l) ? 2 : 1;
}

/* One amount for all ends, one for each axis, or one for each end. */
static void read_margins(tj_builder *b, tj_keras_layer *l, const char *option, tj_dims *before,
                         tj_dims *after)
{
    int count = l->rule->variant, first = first_position(b, l);
    tj_dims given = tj_keras_ints(l->o, option);
    *before = *after = tj_repeated(b, 0, tj_rank(l->x));
    bool is_valid = given.count == 1 || given.count == count || given.count == 2 * count;
    for (int i = 0; i < given.count; i++)
        is_valid &= given.at[i]->number >= 0;
    if (!is_valid)
        tj_reject(b, "\"%s\" must hold %d pairs of sizes", option, count);
    for (int i = 0; i < count && !b->status; i++) {
        before->at[first + i] = given.at[2 * i * given.count / (2 * count)];
        after->at[first + i] = given.at[(2 * i + 1) * given.count / (2 * count)];
    }
}

static tj_value *import_padding(tj_builder *b, tj_keras_layer *l)
{
    tj_dims before, after;
    read_margins(b, l, "padding", &before, &after);
    return TJ_APPLY(b, &tj_op_pad, TJ_IN(l->x),
                    TJ_WITH(TJ_LIST("before", before), TJ_LIST("after", after)));
}

static tj_value *import_cropping(tj_builder *b, tj_keras_layer *l)
{
    tj_dims before, after, shape = *tj_shape(l->x);
    read_margins(b, l, "cropping", &before, &after);
    for (int i = 1; i < shape.count; i++) {
        shape.at[i] = tj_minus(shape.at[i], tj_plus(before.at[i], after.at[i]));
        tj_require(b, shape.at[i], "it crops more than its input has");
    }
    return TJ_APPLY(b, &tj_op_slice, TJ_IN(l->x),
                    TJ_WITH(TJ_LIST("starts", before),
                            TJ_LIST("steps", tj_repeated(b, 1, shape.count)),
                            TJ_LIST("shape", shape)));
}

/* With interpolation, element i lies at (i + 1/2) / factor - 1/2. */
static tj_value *import_upsampling(tj_builder *b, tj_keras_layer *l)
{
    int first = first_position(b, l);
    tj_dims factors = tj_keras_sizes(l->o, "size", l->rule->variant, 2);
    bool blends = tj_keras_choice(l->o, "interpolation", TJ_KERAS_NAMES("nearest", "bilinear"));
    if (blends && l->model->files.major == 2 && l->model->files.minor < 3)
        return tj_reject(b, "before Keras 2.3, bilinear interpolation depends on the back end");
    tj_value *x = l->x;
    for (int i = 0; i < factors.count; i++) {
        int64_t factor = factors.at[i]->number;
        tj_dims source = blends ? TJ_NUMBERS(b->exprs, 2, 1 - factor, 2 * factor)
                                : TJ_NUMBERS(b->exprs, 1, 0, factor);
        if (factor > 1)
            x = TJ_APPLY(b, &tj_op_interpolate, TJ_IN(x),
                         TJ_WITH(TJ_INT("axis", first + i), TJ_LIST("source", source),
                                 TJ_LIST("size", TJ_DIMS(tj_scaled(tj_dim(x, first + i), factor))),
                                 TJ_TEXT("mode", blends ? "linear" : "nearest")));
    }
    return x;
}

enum { NOTHING = TJ_KERAS_KEEPS_MASK | TJ_KERAS_ANY_TYPE };

const tj_keras_rule tj_keras_shape_rules[] = {
    {"ActivityRegularization", import_nothing, NOTHING},
    {"AlphaDropout", import_nothing, NOTHING},
    {"Dropout", import_nothing, NOTHING},
    {"Flatten", import_flatten, TJ_KERAS_ANY_TYPE},
    {"GaussianDropout", import_nothing, NOTHING},
    {"GaussianNoise", import_nothing, NOTHING},
    {"Identity", import_nothing, NOTHING},
    {"Masking", import_masking},
    {"Permute", import_permute, TJ_KERAS_ANY_TYPE},
    {"RepeatVector", import_repeat, TJ_KERAS_ANY_TYPE},
    {"Reshape", import_reshape, TJ_KERAS_ANY_TYPE},
    TJ_KERAS_EACH_RANK("Cropping", "", import_cropping, TJ_KERAS_ANY_TYPE, NULL),
    TJ_KERAS_EACH_RANK("SpatialDropout", "", import_nothing, NOTHING, NULL),
    TJ_KERAS_EACH_RANK("UpSampling", "", import_upsampling, 0, NULL),
    TJ_KERAS_EACH_RANK("ZeroPadding", "", import_padding, TJ_KERAS_ANY_TYPE, NULL),
    {0},
};
