/* The layers of the fixed-point graph that accumulate, and table lookup. */
#include <math.h>
#include <string.h>

#include "targets/fpga/fixed_graph.h"

enum { TERMS = 1 }; /* the axis of a [rows, terms, columns] tensor that is summed */

static tj_value *three_axes(tj_builder *b, tj_value *x, int first, int last)
{
    return tj_merge_axes(b, tj_merge_axes(b, tj_merge_axes(b, x, last, tj_rank(x)), first, last), 0,
                         first);
}

static tj_value *some_terms(tj_builder *b, tj_value *terms, int64_t first, int64_t step,
                            int64_t count)
{
    tj_dims shape = *tj_shape(terms), index = tj_own_index(b, 3);
    shape.at[TERMS] = tj_number(b->exprs, count);
    index.at[TERMS] = tj_offset(tj_scaled(index.at[TERMS], step), first);
    return tj_read(b, terms, shape, index);
}

/* Wrapping commutes with addition, so only the total can overflow and the order is free. */
static tj_value *sum_wrapping(tj_builder *b, tj_value *terms, tj_value *start, tj_elem accum)
{
    tj_elem own = terms->type.elem;
    if (tj_fraction_bits(own) > tj_fraction_bits(accum)) {
        int fraction = tj_fraction_bits(accum);
        int integer = (int)tj_max(own.integer + (accum.rounding > TJ_ROUND_TO_ZERO), 2 - fraction);
        terms = tj_cast(b, terms,
                        (tj_elem){TJ_FIXED, (uint8_t)(integer + fraction), (int16_t)integer,
                                  own.is_unsigned, accum.rounding});
    }
    tj_value *total = tj_reduce(b, TJ_ADD, terms, 1U << TERMS);
    return tj_cast(b, start ? tj_add(b, total, start) : total, accum);
}

static tj_value *sum_in_order(tj_builder *b, tj_value *terms, tj_value *start, tj_elem accum,
                              int64_t interleave)
{
    tj_dims shape = *tj_shape(terms), index = tj_own_index(b, 3);
    tj_expr count = shape.at[TERMS], per_pass = tj_over_int(count, interleave);
    index.at[TERMS] = tj_plus(tj_over(index.at[TERMS], per_pass),
                              tj_scaled(tj_modulo(index.at[TERMS], per_pass), interleave));
    terms = interleave > 1 ? tj_read(b, terms, shape, index) : terms;
    shape.at[TERMS] = tj_number(b->exprs, 1);
    start = tj_broadcast(b, start ? start : tj_scalar(b, accum, 0), shape);

    tj_builder step = tj_begin_region(b);
    tj_value *number = tj_input(&step, NULL, (tj_type){.elem = TJ_ELEM(TJ_I64)});
    tj_value *sum = tj_input(&step, NULL, start->type);
    tj_value *term = tj_gather(&step, tj_input(&step, NULL, terms->type), number, TERMS);
    term = tj_cast(&step, tj_unsqueeze(&step, term, TERMS), accum);
    sum = tj_cast(&step, tj_add(&step, sum, term), accum);
    tj_graph *region = tj_end_region(b, &step, &sum, 1);
    return TJ_APPLY(b, &tj_op_scan, TJ_IN(start, terms), .regions = &region,
                    TJ_WITH(TJ_LIST("steps", TJ_DIMS(count)), TJ_INT("carried", 1)));
}

/* Adding neighbours level by level, with an odd one carried up, gives the documented tree. */
static tj_value *sum_as_tree(tj_builder *b, tj_value *terms, tj_elem accum)
{
    terms = tj_cast(b, terms, accum);
    for (int64_t count; !b->status && (count = tj_dim(terms, TERMS)->number) > 1;) {
        tj_value *left = some_terms(b, terms, 0, 2, count / 2);
        tj_value *sums = tj_cast(b, tj_add(b, left, some_terms(b, terms, 1, 2, count / 2)), accum);
        tj_value *parts[] = {sums, some_terms(b, terms, count - 1, 1, 1)};
        terms = count % 2 ? tj_concat(b, parts, 2, TERMS) : sums;
    }
    return terms;
}

static tj_value *accumulate(tj_builder *b, const tj_node *node, tj_value *terms, tj_value *bias,
                            int64_t interleave, bool is_tree)
{
    tj_elem accum = tj_attr_of(node, "accum")->elem;
    if (b->status)
        return terms;
    if (accum.kind != TJ_FIXED || terms->type.elem.kind != TJ_FIXED
        || !tj_dims_static(tj_shape(terms)))
        return tj_reject(b, "an accumulator takes fixed point of a known shape");
    if (interleave < 1 || tj_dim(terms, TERMS)->number % interleave)
        return tj_reject(b, "the interleave must divide the number of terms");
    tj_value *start = bias ? tj_cast(b, bias, accum) : NULL;
    if (accum.overflow == TJ_WRAP && !accum.saturation_bits)
        return sum_wrapping(b, terms, start, accum);
    return is_tree ? sum_as_tree(b, terms, accum)
                   : sum_in_order(b, terms, start, accum, interleave);
}

static tj_value *accumulate_products(tj_builder *b, const tj_node *node, tj_value *products,
                                     tj_dims rows)
{
    tj_value *bias = node->input_count > TJ_DENSE_B ? node->in[TJ_DENSE_B] : NULL;
    tj_value *sums = accumulate(b, node, products, bias, tj_attr_int(node, "interleave"), false);
    tj_dims_push(&rows, tj_dim(sums, -1));
    return tj_reshape(b, sums, rows);
}

static tj_value *dense_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[TJ_DENSE_X];
    tj_value *column = tj_unsqueeze(b, tj_merge_axes(b, x, 0, tj_rank(x) - 1), -1);
    return accumulate_products(b, node, tj_mul(b, column, node->in[TJ_DENSE_W]),
                               tj_dims_range(tj_shape(x), 0, tj_rank(x) - 1));
}

static tj_value *windows_of(tj_builder *b, const tj_node *node, tj_dims window, double fill)
{
    return TJ_APPLY(b, &tj_op_slide, TJ_IN(node->in[0]),
                    TJ_WITH(TJ_LIST("window", window), *tj_attr_of(node, "strides"),
                            *tj_attr_of(node, "dilations"), *tj_attr_of(node, "before"),
                            *tj_attr_of(node, "after"), TJ_FLOAT("fill", fill)));
}

static tj_value *conv_body(tj_builder *b, const tj_node *node)
{
    tj_value *w = node->in[TJ_DENSE_W];
    int row_axes = tj_rank(w) - 1;
    tj_value *windows = windows_of(b, node, tj_dims_range(tj_shape(w), 0, row_axes - 1), 0);
    tj_dims rows = tj_dims_range(tj_shape(windows), 0, row_axes);
    tj_expr groups = tj_number(b->exprs, tj_attr_int(node, "groups")), inputs = tj_dim(w, -2);
    windows = three_axes(b, windows, row_axes, tj_rank(windows) - 1);
    windows = tj_move_axis(b, tj_split_axis(b, windows, 2, groups, inputs), 2, 3);
    windows = tj_unsqueeze(b, tj_merge_axes(b, windows, 1, 3), -1); /* [row, term, group, 1] */
    w = tj_split_axis(b, tj_merge_axes(b, w, 0, row_axes), 1, groups,
                      tj_over(tj_dim(w, -1), groups));
    return accumulate_products(b, node, tj_merge_axes(b, tj_mul(b, windows, w), 2, 4), rows);
}

static tj_value *pool_body(tj_builder *b, const tj_node *node)
{
    int row_axes = tj_rank(node->in[0]) - 1;
    tj_value *windows =
        windows_of(b, node, *tj_attr_dims(node, "window"), tj_attr_float(node, "fill"));
    tj_dims shape = tj_dims_range(tj_shape(windows), 0, row_axes);
    tj_dims_push(&shape, tj_dim(windows, -1));
    tj_value *terms = three_axes(b, windows, row_axes, tj_rank(windows) - 1);
    if (!strcmp(tj_attr_of(node, "fn")->text, "add"))
        return tj_reshape(b, accumulate(b, node, terms, NULL, 1, tj_attr_int(node, "tree")), shape);
    tj_value *largest = tj_reshape(b, tj_reduce(b, TJ_MAX, terms, 1U << TERMS), shape);
    return tj_cast(b, largest, tj_attr_of(node, "accum")->elem);
}

static tj_value *sum_body(tj_builder *b, const tj_node *node)
{
    int axis = tj_attr_axis(node, "axis");
    tj_dims shape = *tj_shape(node->in[0]);
    shape.at[axis] = tj_number(b->exprs, 1);
    tj_value *terms = three_axes(b, node->in[0], axis, axis + 1);
    return tj_reshape(b, accumulate(b, node, terms, NULL, 1, tj_attr_int(node, "tree")), shape);
}

static tj_value *lookup_body(tj_builder *b, const tj_node *node)
{
    return tj_gather(b, node->in[0], tj_cast(b, node->in[1], TJ_ELEM(TJ_I64)), 0);
}

// clang-format off
#define ACCUM {.name = "accum", .kind = TJ_ATTR_ELEM, .required = true}
#define INTERLEAVE {.name = "interleave", .kind = TJ_ATTR_INT, .i = 1}
#define TREE {.name = "tree", .kind = TJ_ATTR_INT}
#define WINDOWS \
    {.name = "strides", .kind = TJ_ATTR_DIMS}, {.name = "dilations", .kind = TJ_ATTR_DIMS}, \
    {.name = "before", .kind = TJ_ATTR_DIMS}, {.name = "after", .kind = TJ_ATTR_DIMS}
// clang-format on

const tj_op tj_op_fixed_dense = {
    .name = "fixed_dense",
    .summary = "x W + bias along the last axis, in an accumulator.",
    .input_count = 2,
    .optional_inputs = 1,
    TJ_SCHEMA(ACCUM, INTERLEAVE),
    .body = dense_body,
};

const tj_op tj_op_fixed_conv = {
    .name = "fixed_conv",
    .summary = "Convolution, with groups and an optional bias, in an accumulator.",
    .input_count = 2,
    .optional_inputs = 1,
    TJ_SCHEMA(ACCUM, INTERLEAVE, WINDOWS, {.name = "groups", .kind = TJ_ATTR_INT, .i = 1}),
    .body = conv_body,
};

const tj_op tj_op_fixed_pool = {
    .name = "fixed_pool",
    .summary = "The sum (add) or the largest (max) of each window, in an accumulator.",
    .input_count = 1,
    TJ_SCHEMA(ACCUM, TREE, WINDOWS, {.name = "window", .kind = TJ_ATTR_DIMS, .required = true},
              {.name = "fn", .kind = TJ_ATTR_TEXT, .text = "add"},
              {.name = "fill", .kind = TJ_ATTR_FLOAT}),
    .body = pool_body,
};

const tj_op tj_op_fixed_sum = {
    .name = "fixed_sum",
    .summary = "The sum along an axis, which stays at length 1, in an accumulator.",
    .input_count = 1,
    TJ_SCHEMA(ACCUM, TREE, {.name = "axis", .kind = TJ_ATTR_AXIS, .i = -1}),
    .body = sum_body,
};

const tj_op tj_op_lookup = {
    .name = "lookup",
    .summary = "The entries of a table at whole fixed-point positions.",
    .input_count = 2,
    .body = lookup_body,
};

tj_status tj_register_fixed_ops(tj_registry *registry)
{
    static const tj_op *const ops[] = {&tj_op_fixed_dense, &tj_op_fixed_conv, &tj_op_fixed_pool,
                                       &tj_op_fixed_sum, &tj_op_lookup};
    for (int i = 0; i < TJ_COUNT(ops); i++)
        TJ_TRY(tj_register_op(registry, ops[i]));
    return TJ_OK;
}
