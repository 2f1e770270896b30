/* What a tensor copy and a wgmma mean, as loads, stores and a matrix product. */
#include "targets/cuda/tiles/operators.h"
#include "trijet/ops.h"

tj_box tj_box_of(const tj_node *copy)
{
    tj_exprs *pool = copy->in[0]->exprs;
    tj_box box = {*tj_attr_dims(copy, "sizes"),         *tj_attr_dims(copy, "strides"),
                  tj_attr_expr(copy, "offset"),         *tj_attr_dims(copy, "origin"),
                  *tj_attr_dims(copy, "box"),           *tj_attr_dims(copy, "steps"),
                  tj_origin_of(copy, "to", copy->in[1])};
    box.sizes = box.sizes.count ? box.sizes : *tj_shape(copy->in[0]);
    for (int i = 0, given = box.strides.count; !given && i < box.sizes.count; i++) {
        tj_dims inner = tj_dims_range(&box.sizes, i + 1, box.sizes.count);
        tj_dims_push(&box.strides, tj_product(pool, &inner));
    }
    for (int i = 0, given = box.steps.count; !given && i < box.sizes.count; i++)
        tj_dims_push(&box.steps, tj_number(pool, 1));
    return box;
}

/* The index of a matrix that starts at an origin. */
static tj_dims matrix_at(tj_dims origin, tj_expr row, tj_expr column)
{
    origin.at[origin.count - 2] = tj_plus(origin.at[origin.count - 2], row);
    origin.at[origin.count - 1] = tj_plus(origin.at[origin.count - 1], column);
    return origin;
}

static tj_value *tensor_copy_body(tj_builder *b, const tj_node *node)
{
    tj_box box = tj_box_of(node);
    int rank = box.sizes.count;
    tj_check_uniform(b, node);
    tj_check_rule(b, box.to.count >= 2 && tj_dims_static(&box.box) && tj_dims_static(&box.steps),
                  node, "the box must be static, and go to a matrix");
    if (!tj_check_rule(b,
                       rank >= 1 && rank <= 5 && box.strides.count == rank
                           && box.origin.count == rank && box.box.count == rank
                           && box.steps.count == rank,
                       node, "the view's rank must be 1 to 5, and each list must have that length"))
        return NULL;
    tj_place from = {.limits = box.sizes};
    tj_expr flat = box.offset;
    for (int i = 0; i < rank; i++) {
        tj_expr at = tj_plus(box.origin.at[i], tj_times(tj_at(b, i), box.steps.at[i]));
        tj_dims_push(&from.guards, at);
        flat = tj_plus(flat, tj_times(at, box.strides.at[i]));
    }
    from.index = tj_unflatten(tj_shape(node->in[0]), flat);
    tj_dims rows = tj_dims_range(&box.box, 0, rank - 1), own = tj_own_index(b, rank - 1);
    tj_place to = {matrix_at(box.to, tj_flatten(b->exprs, &rows, &own), tj_at(b, rank - 1))};
    tj_tile_store(b, node->in[1], tj_tile_load(b, node->in[0], box.box, from), to);
    return NULL;
}

const tj_op tj_op_tensor_copy = {
    .name = "tensor_copy",
    .summary = "Starts to copy a box from global to shared memory; it arrives at a barrier.",
    .input_count = 3,
    TJ_SCHEMA(TJ_NEEDED_LIST_SPEC("origin"), TJ_NEEDED_LIST_SPEC("box"), TJ_LIST_SPEC("to"),
              TJ_LIST_SPEC("slot"), TJ_LIST_SPEC("sizes"), TJ_LIST_SPEC("strides"),
              TJ_LIST_SPEC("offset"), TJ_LIST_SPEC("steps")),
    .traits = TJ_HAS_EFFECT,
    .body = tensor_copy_body,
};

/* A factor as an f32 matrix. */
static tj_value *factor(tj_builder *b, const tj_node *node, int operand, tj_dims shape, bool flip)
{
    tj_value *x = node->in[operand];
    if (!x->type.is_buffer) {
        tj_check_rule(b, operand == 1 && tj_dims_equal(tj_shape(x), &shape), node,
                      "B must be a buffer, and a tile A must have the shape [M, depth]");
        return tj_widen(b, x);
    }
    tj_dims origin = tj_origin_of(node, operand == 1 ? "a_at" : "b_at", x);
    if (!tj_check_rule(b, origin.count >= 2, node, "a factor must be a matrix"))
        return x;
    tj_place place = {matrix_at(origin, tj_at(b, flip), tj_at(b, !flip))};
    return tj_widen(b, tj_tile_load(b, x, shape, place));
}

static tj_value *wgmma_body(tj_builder *b, const tj_node *node)
{
    tj_value *sum = node->in[0];
    tj_elem elem = node->in[1]->type.elem;
    tj_expr depth = tj_number(b->exprs, tj_attr_int(node, "depth")), columns = tj_dim(sum, 1);
    tj_check_uniform(b, node);
    tj_check_rule(b, depth->number > 0 && depth->number % 16 == 0, node,
                  "the depth is a multiple of 16");
    tj_check_rule(b,
                  (elem.kind == TJ_F16 || elem.kind == TJ_BF16)
                      && tj_elem_equal(elem, node->in[2]->type.elem),
                  node, "the factors must both be f16 or bf16");
    tj_check_rule(b,
                  sum->type.elem.kind == TJ_F32 && tj_rank(sum) == 2 && columns->number % 8 == 0
                      && columns->number <= 256,
                  node, "the sum must be an f32 matrix with a multiple of 8 columns, up to 256");
    tj_value *left = factor(b, node, 1, TJ_DIMS(tj_dim(sum, 0), depth), false);
    tj_value *right = factor(b, node, 2, TJ_DIMS(depth, columns), !tj_attr_int(node, "b_is_kn"));
    return tj_add(b, sum, tj_matmul(b, left, right));
}

const tj_op tj_op_wgmma = {
    .name = "wgmma",
    .summary = "Starts to add a matrix product to a tile, on the tensor cores.",
    .input_count = 3,
    TJ_SCHEMA({.name = "depth", .kind = TJ_ATTR_INT, .required = true}, TJ_LIST_SPEC("a_at"),
              TJ_LIST_SPEC("b_at"), TJ_INT_SPEC("b_is_kn")),
    .traits = TJ_HAS_EFFECT,
    .body = wgmma_body,
};
