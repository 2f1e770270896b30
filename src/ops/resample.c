/* Changing the resolution of an image. Positions are exact fractions, so the choice of a
 * neighbour never hangs on a rounding error. */
#include <math.h>
#include <string.h>

#include "ops/families.h"

enum { MAX_REACH = 128 };

typedef struct {
    tj_value *x;
    int axis;
    tj_expr size, at; /* of the result, along the axis */
    tj_expr whole;    /* the element of x at or before each position */
} sampling;

static tj_expr nearest_inside(const sampling *s, int offset)
{
    tj_expr at = tj_greatest(tj_offset(s->whole, offset), tj_number(s->at->pool, 0));
    return tj_least(at, tj_offset(tj_dim(s->x, s->axis), -1));
}

static tj_value *neighbours(tj_builder *b, const sampling *s, int offset)
{
    tj_dims shape = *tj_shape(s->x), index = tj_own_index(b, shape.count);
    tj_expr source = nearest_inside(s, offset);
    shape.at[s->axis] = s->size;
    index.at[s->axis] = s->at->axes ? tj_substitute_axis(source, s->at, tj_at(b, s->axis)) : source;
    return tj_read(b, s->x, shape, index);
}

/* An expression of the position, as floats that broadcast along the axis. */
static tj_value *per_position(tj_builder *b, const sampling *s, tj_expr e)
{
    tj_dims shape = tj_repeated(b, 1, tj_rank(s->x) - s->axis);
    shape.at[0] = s->size;
    e = s->at->axes ? tj_substitute_axis(e, s->at, tj_at(b, 0)) : e;
    return tj_cast(b, tj_index(b, shape, e), s->x->type.elem);
}

static tj_value *linear_weight(tj_builder *b, tj_value *distance)
{
    return tj_with_number(b, TJ_MAX, tj_sub(b, tj_like(b, distance, 1), distance), 0);
}

/* Keys's kernel: ((a + 2) d - (a + 3)) d^2 + 1 up to 1, then a (d - 1) (d - 2)^2 up to 2. */
tj_value *tj_cubic_weight(tj_builder *b, tj_value *distance, double a)
{
    tj_value *d = tj_with_number(b, TJ_MIN, distance, 2);
    tj_value *near = tj_with_number(b, TJ_SUB, tj_with_number(b, TJ_MUL, d, a + 2), a + 3);
    near = tj_with_number(b, TJ_ADD, tj_mul(b, tj_mul(b, near, d), d), 1);
    tj_value *rest = tj_with_number(b, TJ_SUB, d, 2);
    tj_value *far = tj_with_number(b, TJ_MUL, tj_with_number(b, TJ_SUB, d, 1), a);
    far = tj_mul(b, tj_mul(b, far, rest), rest);
    return tj_select(b, tj_with_number(b, TJ_LESS, d, 1), near, far);
}

static tj_value *blend(tj_builder *b, const tj_node *node, const sampling *s, tj_value *fraction,
                       bool is_cubic)
{
    double width = tj_attr_float(node, "width"), reach = ceil((is_cubic ? 2 : 1) * width);
    bool inside_only = tj_attr_int(node, "inside_only");
    if (!(width >= 1 && reach <= MAX_REACH))
        return tj_reject(b, "a filter must reach 1 to %d elements to each side", MAX_REACH);
    tj_value *sum = NULL, *total = NULL;
    for (int offset = 1 - (int)reach; offset <= (int)reach; offset++) {
        tj_value *distance = tj_map(b, TJ_ABS, tj_with_number(b, TJ_SUB, fraction, offset));
        distance = width == 1 ? distance : tj_with_number(b, TJ_DIV, distance, width);
        tj_value *weight = is_cubic ? tj_cubic_weight(b, distance, tj_attr_float(node, "cubic"))
                                    : linear_weight(b, distance);
        if (inside_only) {
            tj_expr overshoot = tj_minus(tj_offset(s->whole, offset), nearest_inside(s, offset));
            tj_value *inside = tj_with_number(b, TJ_EQUAL, per_position(b, s, overshoot), 0);
            weight = tj_select(b, inside, weight, tj_like(b, weight, 0));
        }
        tj_value *term = tj_mul(b, neighbours(b, s, offset), weight);
        sum = sum ? tj_add(b, sum, term) : term;
        total = total ? tj_add(b, total, weight) : weight;
    }
    return inside_only || width != 1 ? tj_div(b, sum, total) : sum;
}

static tj_value *interpolate_body(tj_builder *b, const tj_node *node)
{
    const tj_dims *size = tj_attr_dims(node, "size"), *source = tj_attr_dims(node, "source");
    const char *mode = tj_attr_of(node, "mode")->text;
    if (size->count != 1 || source->count != 3)
        return tj_reject(b, "an interpolation needs one size, and a source of three numbers");
    sampling s = {.x = node->in[0], .axis = tj_attr_axis(node, "axis"), .size = size->at[0]};
    tj_require(b, tj_greatest(tj_offset(tj_dim(s.x, s.axis), -1), tj_scaled(s.size, -1)),
               "an empty axis cannot be enlarged");
    s.at = tj_axis(b->exprs, s.axis, s.size);
    tj_expr position = tj_plus(tj_times(s.at, source->at[0]), source->at[1]);
    s.whole = tj_over(position, source->at[2]);
    if (!strcmp(mode, "nearest"))
        return neighbours(b, &s, 0);
    if (strcmp(mode, "linear") != 0 && strcmp(mode, "cubic") != 0)
        return tj_reject(b, "the mode \"%s\" is not supported", mode);
    if (!tj_is_float(s.x->type.elem))
        return tj_reject(b, "the mode \"%s\" needs floats", mode);
    s.x = tj_widen(b, s.x);
    tj_value *rest = per_position(b, &s, tj_modulo(position, source->at[2]));
    tj_value *fraction = tj_div(b, rest, tj_size_scalar(b, source->at[2], s.x->type.elem));
    return tj_cast(b, blend(b, node, &s, fraction, !strcmp(mode, "cubic")), node->in[0]->type.elem);
}

const tj_op tj_op_interpolate = {
    .name = "interpolate",
    .summary = "Resamples one axis by the mode nearest (which rounds down), linear or cubic.",
    .input_count = 1,
    TJ_SCHEMA({.name = "axis", .kind = TJ_ATTR_AXIS},
              {.name = "size", .kind = TJ_ATTR_DIMS, .required = true},
              {.name = "source", .kind = TJ_ATTR_DIMS, .required = true},
              {.name = "mode", .kind = TJ_ATTR_TEXT, .text = "nearest"},
              {.name = "cubic", .kind = TJ_ATTR_FLOAT, .f = -0.75},
              /* Stretches the filter, against aliasing. */
              {.name = "width", .kind = TJ_ATTR_FLOAT, .f = 1},
              /* Leaves out what lies past an edge, where the default repeats the edge. */
              {.name = "inside_only", .kind = TJ_ATTR_INT}),
    .traits = TJ_ANY_AXIS_ORDER,
    .body = interpolate_body,
};

static tj_expr block_of(tj_builder *b, const tj_node *node)
{
    tj_expr block = tj_number(b->exprs, tj_attr_int(node, "block"));
    if (tj_rank(node->in[0]) != 4 || block->number < 1)
        tj_reject(b, "patches need an image of rank 4 and a positive block size");
    return block;
}

static tj_value *patchify_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0];
    tj_expr block = block_of(b, node);
    x = tj_reshape(b, x,
                   TJ_DIMS(tj_dim(x, 0), tj_over(tj_dim(x, 1), block), block,
                           tj_over(tj_dim(x, 2), block), block, tj_dim(x, 3)));
    tj_dims order = tj_attr_int(node, "channel_major") ? TJ_NUMBERS(b->exprs, 0, 1, 3, 5, 2, 4)
                                                       : TJ_NUMBERS(b->exprs, 0, 1, 3, 2, 4, 5);
    return tj_merge_axes(b, tj_transpose(b, x, order), 3, 6);
}

static tj_value *unpatchify_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0];
    bool channel_major = tj_attr_int(node, "channel_major");
    tj_expr block = block_of(b, node), channels = tj_over(tj_dim(x, 3), tj_times(block, block));
    tj_expr batch = tj_dim(x, 0), rows = tj_dim(x, 1), columns = tj_dim(x, 2);
    x = tj_reshape(b, x,
                   channel_major ? TJ_DIMS(batch, rows, columns, channels, block, block)
                                 : TJ_DIMS(batch, rows, columns, block, block, channels));
    x = tj_transpose(b, x,
                     channel_major ? TJ_NUMBERS(b->exprs, 0, 1, 4, 2, 5, 3)
                                   : TJ_NUMBERS(b->exprs, 0, 1, 3, 2, 4, 5));
    return tj_reshape(b, x,
                      TJ_DIMS(batch, tj_times(rows, block), tj_times(columns, block), channels));
}

/* The channels of a patch are [row, column, channel], or [channel, row, column]. */
#define PATCHES                                                         \
    .input_count = 1,                                                   \
    TJ_SCHEMA({.name = "block", .kind = TJ_ATTR_INT, .required = true}, \
              {.name = "channel_major", .kind = TJ_ATTR_INT}),          \
    .traits = TJ_CHANNELS_LAST

const tj_op tj_op_patchify = {.name = "patchify",
                              .summary = "Moves square blocks of an image into its channels.",
                              PATCHES,
                              .body = patchify_body};

const tj_op tj_op_unpatchify = {.name = "unpatchify",
                                .summary = "Spreads an image's channels over square blocks.",
                                PATCHES,
                                .body = unpatchify_body};

const tj_op *const tj_resample_ops[] = {&tj_op_interpolate, &tj_op_patchify, &tj_op_unpatchify,
                                        NULL};
