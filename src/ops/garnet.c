#include "trijet/garnet.h"

#include <string.h>

#include "ops/families.h"

static tj_value *collapsed(tj_builder *b, const char *collapse, tj_value *y, tj_value *divisor)
{
    enum { VERTICES = 1U << 1 };
    if (!strcmp(collapse, "none"))
        return y;
    if (!strcmp(collapse, "mean"))
        return tj_squeeze(b, tj_div(b, tj_reduce(b, TJ_ADD, y, VERTICES), divisor), VERTICES);
    if (strcmp(collapse, "sum") != 0 && strcmp(collapse, "max") != 0)
        return tj_reject(b, "the collapse \"%s\" is not supported", collapse);
    return tj_squeeze(b, tj_reduce(b, *collapse == 's' ? TJ_ADD : TJ_MAX, y, VERTICES), VERTICES);
}

/* The aggregators pass through the output weights before they return to the many vertices. */
static tj_value *garnet_body(tj_builder *b, const tj_node *node)
{
    tj_value *const *in = node->in, *x = in[TJ_GARNET_X];
    if (tj_rank(x) != 3)
        return tj_reject(b, "the features must have the axes [batch, vertices, features]");
    tj_expr one = tj_number(b->exprs, 1);
    tj_value *count = tj_reshape(b, in[TJ_GARNET_COUNT], TJ_DIMS(tj_dim(x, 0), one, one));
    tj_value *whole = tj_cast(b, count, TJ_ELEM(TJ_I64));
    tj_value *counts = tj_map2(b, TJ_LESS, tj_positions(b, x, 1), whole), *zero = tj_like(b, x, 0);
    tj_value *divisor = tj_attr_int(node, "mean_by_nvert")
                            ? tj_cast(b, count, x->type.elem)
                            : tj_size_scalar(b, tj_dim(x, 1), x->type.elem);
    tj_value *f = TJ_APPLY(b, &tj_op_dense, TJ_IN(x, in[TJ_GARNET_INPUT_W], in[TJ_GARNET_INPUT_B]));
    tj_value *d =
        TJ_APPLY(b, &tj_op_dense, TJ_IN(x, in[TJ_GARNET_DISTANCE_W], in[TJ_GARNET_DISTANCE_B]));
    tj_value *e = tj_select(b, counts, tj_map(b, TJ_EXP, tj_map(b, TJ_NEG, tj_mul(b, d, d))), zero);
    tj_value *h =
        tj_unsqueeze(b, tj_div(b, tj_matmul(b, tj_move_axis(b, e, 1, 2), f), divisor), -1);
    tj_value *w = tj_split_axis(b, in[TJ_GARNET_OUTPUT_W], 0, tj_dim(e, -1), tj_dim(f, -1));
    tj_value *y = tj_matmul(b, e, tj_squeeze(b, tj_contract(b, h, w, 1U << 2), 1U << 2));
    y = tj_select(b, counts, tj_add(b, y, in[TJ_GARNET_OUTPUT_B]), zero);
    return collapsed(b, tj_attr_of(node, "collapse")->text, y, divisor);
}

const tj_op tj_op_garnet = {
    .name = "garnet",
    .summary = "Vertices exchange features through a few aggregators, weighted by distance.",
    .input_count = TJ_GARNET_OUTPUT_B + 1,
    TJ_SCHEMA({.name = "collapse", .kind = TJ_ATTR_TEXT, .text = "none"},
              {.name = "mean_by_nvert", .kind = TJ_ATTR_INT}),
    .body = garnet_body,
};

const tj_op *const tj_garnet_ops[] = {&tj_op_garnet, NULL};
