/* The atoms that move and combine elements. */
#include <math.h>

#include "ir/maps.h"

static void infer_nothing(tj_builder *b, tj_node *node)
{
    (void)b, (void)node;
}

const tj_op tj_op_input = {.name = "input",
                           .summary = "An input of the graph.",
                           .atom = TJ_ATOM_INPUT,
                           .infer = infer_nothing};
const tj_op tj_op_const = {.name = "const",
                           .summary = "A tensor known at compile time.",
                           .atom = TJ_ATOM_CONST,
                           .infer = infer_nothing};
const tj_op tj_op_output = {
    .name = "output",
    .summary = "The results of the graph.",
    .optional_inputs = TJ_ANY_COUNT,
    .traits = TJ_HAS_EFFECT,
    .atom = TJ_ATOM_OUTPUT,
    .infer = infer_nothing,
};

static void check_shape(tj_builder *b, const tj_dims *shape)
{
    for (int i = 0; i < shape->count; i++) {
        if (shape->at[i]->axes)
            tj_reject(b, "a shape cannot depend on an index");
        if (shape->at[i]->low < 0)
            tj_require(b, shape->at[i], "the size %s is negative", tj_expr_text(shape->at[i]));
    }
    tj_product(b->exprs, shape); /* notices an overflow */
}

static void check_axes_below(tj_builder *b, const tj_dims *list, int limit)
{
    for (int i = 0; i < list->count; i++)
        if (limit < TJ_MAX_AXES && list->at[i]->axes >> limit)
            tj_reject(b, "%s names an axis that does not exist", tj_expr_text(list->at[i]));
}

static void infer_index(tj_builder *b, tj_node *node)
{
    const tj_dims *shape = tj_attr_dims(node, "shape"), *values = tj_attr_dims(node, "values");
    tj_elem elem = tj_attr_of(node, "of")->elem;
    check_shape(b, shape);
    check_axes_below(b, values, values->count == 1 ? shape->count : 0);
    if (values->count != 1 && !tj_equals(tj_product(b->exprs, shape), values->count))
        tj_reject(b, "an index needs one value, or one for each element");
    if (!tj_is_integer(elem) && elem.kind != TJ_BOOL)
        tj_reject(b, "an index has an integer type or bool");
    tj_add_result(node, (tj_type){.elem = elem, .shape = *shape});
}

const tj_op tj_op_index = {
    .name = "index",
    .summary = "Integers computed from sizes and from each element's own index.",
    TJ_SCHEMA({.name = "shape", .kind = TJ_ATTR_DIMS},
              {.name = "values", .kind = TJ_ATTR_DIMS, .required = true},
              {.name = "of", .kind = TJ_ATTR_ELEM, .elem = {TJ_I64}}),
    .atom = TJ_ATOM_INDEX,
    .infer = infer_index,
};

/* Operands from `first` on hold positions. Each broadcasts to `space`, and its element is the axis
 * after those of `space` that stands alone in one entry of the index. */
static void check_index(tj_builder *b, const tj_node *node, const tj_dims *space, int first)
{
    const tj_dims *index = tj_attr_dims(node, "index");
    check_axes_below(b, index, space->count + node->input_count - first);
    for (int i = first; i < node->input_count; i++) {
        tj_value *positions = node->in[i];
        tj_expr axis = tj_at(b, space->count + i - first);
        int alone = 0, mentions = 0;
        for (int k = 0; k < index->count; k++) {
            alone += index->at[k] == axis;
            mentions += (index->at[k]->axes & axis->axes) != 0;
        }
        if (!tj_is_integer(positions->type.elem))
            tj_reject(b, "indices must have an integer type, not %s",
                      tj_elem_text(b->arena, positions->type.elem));
        if (alone != 1 || mentions != 1 || tj_rank(positions) != space->count)
            tj_reject(b, "operand %d does not fit the index of this %s", i, node->op->name);
        for (int k = 0; k < space->count; k++)
            if (!tj_equals(tj_dim(positions, k), 1))
                tj_require_equal(b, tj_dim(positions, k), space->at[k], "the sizes of the indices");
    }
}

static void infer_read(tj_builder *b, tj_node *node)
{
    const tj_dims *shape = tj_attr_dims(node, "shape");
    check_shape(b, shape);
    check_index(b, node, shape, 1);
    tj_add_result(node, (tj_type){.elem = node->in[0]->type.elem, .shape = *shape});
}

const tj_op tj_op_read = {
    .name = "read",
    .summary = "Elements chosen by an index expression, and by tensors of positions.",
    .input_count = 1,
    .optional_inputs = TJ_MAX_RANK,
    TJ_SCHEMA({.name = "shape", .kind = TJ_ATTR_DIMS}, {.name = "index", .kind = TJ_ATTR_PER_AXIS},
              {.name = "padded", .kind = TJ_ATTR_INT}, {.name = "fill", .kind = TJ_ATTR_FLOAT}),
    .atom = TJ_ATOM_READ,
    .infer = infer_read,
};

static void check_same_elem(tj_builder *b, const tj_value *x, const tj_value *y)
{
    if (!tj_elem_equal(x->type.elem, y->type.elem))
        tj_reject(b, "operand types do not match: %s and %s", tj_elem_text(b->arena, x->type.elem),
                  tj_elem_text(b->arena, y->type.elem));
}

static void check_combiner(tj_builder *b, const tj_node *node)
{
    tj_fn fn = tj_fn_of(node);
    bool is_extreme = fn == TJ_MIN || fn == TJ_MAX;
    if (!is_extreme && fn != TJ_ADD && fn != TJ_MUL)
        tj_reject(b, "\"fn\" must be add, mul, min or max");
    else if (!is_extreme && node->in[0]->type.elem.kind == TJ_FIXED)
        tj_reject(b, "the order of fixed-point steps that round decides their bits: write a scan");
}

static void infer_write(tj_builder *b, tj_node *node)
{
    check_same_elem(b, node->in[0], node->in[1]);
    check_index(b, node, tj_shape(node->in[1]), 2);
    if (*tj_attr_of(node, "fn")->text)
        check_combiner(b, node);
    if (*tj_attr_of(node, "fn")->text && tj_is_wide(node->in[0]->type.elem))
        tj_reject(b, "a write combines fixed point of at most 64 bits");
    tj_add_result(node, node->in[0]->type);
}

const tj_op tj_op_write = {
    .name = "write",
    .summary = "A copy of a tensor with updates placed, or combined, at an index; later ones win.",
    .input_count = 2,
    .optional_inputs = TJ_MAX_RANK,
    TJ_SCHEMA({.name = "index", .kind = TJ_ATTR_PER_AXIS},
              {.name = "fn", .kind = TJ_ATTR_TEXT, .text = ""}),
    .atom = TJ_ATOM_WRITE,
    .infer = infer_write,
};

static void infer_concat(tj_builder *b, tj_node *node)
{
    int axis = tj_attr_axis(node, "axis");
    tj_type type = node->in[0]->type;
    for (int i = 1; i < node->input_count; i++) {
        const tj_value *part = node->in[i];
        check_same_elem(b, node->in[0], part);
        if (tj_rank(part) != type.shape.count)
            tj_reject(b, "the ranks of the parts do not match: %d and %d", type.shape.count,
                      tj_rank(part));
        for (int k = 0; k < type.shape.count; k++)
            if (k != axis)
                tj_require_equal(b, type.shape.at[k], tj_dim(part, k), "the sizes of the parts");
        type.shape.at[axis] = tj_plus(type.shape.at[axis], tj_dim(part, axis));
    }
    tj_add_result(node, type);
}

const tj_op tj_op_concat = {
    .name = "concat",
    .summary = "Tensors side by side along an axis.",
    .input_count = 1,
    .optional_inputs = TJ_ANY_COUNT,
    TJ_SCHEMA({.name = "axis", .kind = TJ_ATTR_AXIS}),
    .traits = TJ_ANY_AXIS_ORDER,
    .atom = TJ_ATOM_CONCAT,
    .infer = infer_concat,
};

/* The fixed-point type that holds any sum of a reduce's terms. */
static tj_elem exact_total(tj_builder *b, const tj_node *node)
{
    tj_elem type = node->in[0]->type.elem;
    const tj_dims *axes = tj_attr_dims(node, "axes");
    double terms = 1;
    for (int i = 0; i < axes->count; i++)
        terms *= (double)tj_dim(node->in[0], (int)axes->at[i]->number)->high;
    int growth = terms > 1 ? (int)ceil(log2(terms)) : 0;
    if (type.width + growth > TJ_MAX_FIXED_WIDTH)
        tj_reject(b, "a fixed-point sum needs %d bits; the limit is %d", type.width + growth,
                  TJ_MAX_FIXED_WIDTH);
    return (tj_elem){TJ_FIXED, (uint8_t)(type.width + growth), (int16_t)(type.integer + growth),
                     type.is_unsigned};
}

static void infer_reduce(tj_builder *b, tj_node *node)
{
    tj_type type = node->in[0]->type;
    const tj_dims *axes = tj_attr_dims(node, "axes");
    for (int i = 0; i < axes->count; i++)
        type.shape.at[axes->at[i]->number] = tj_number(b->exprs, 1);
    if (type.elem.kind == TJ_FIXED && tj_fn_of(node) == TJ_ADD)
        type.elem = exact_total(b, node);
    else
        check_combiner(b, node);
    tj_add_result(node, type);
}

const tj_op tj_op_reduce = {
    .name = "reduce",
    .summary = "The sum, product, minimum or maximum over axes, which stay at length 1.",
    .input_count = 1,
    TJ_SCHEMA({.name = "fn", .kind = TJ_ATTR_TEXT, .required = true},
              {.name = "axes", .kind = TJ_ATTR_AXES}),
    .traits = TJ_ANY_AXIS_ORDER,
    .atom = TJ_ATOM_REDUCE,
    .infer = infer_reduce,
};

tj_expr tj_at(tj_builder *b, int axis)
{
    if (axis < 0) /* the last axis of the placeholder that an error has left */
        tj_reject(b, "a scalar has no axis");
    return tj_axis(b->exprs, tj_max(axis, 0), NULL);
}

tj_value *tj_sizes(tj_builder *b, tj_dims shape, tj_dims values)
{
    return TJ_APPLY(b, &tj_op_index, TJ_WITH(TJ_LIST("shape", shape), TJ_LIST("values", values)));
}

tj_value *tj_index(tj_builder *b, tj_dims shape, tj_expr value)
{
    return tj_sizes(b, shape, TJ_DIMS(value));
}

tj_value *tj_read(tj_builder *b, tj_value *x, tj_dims shape, tj_dims index)
{
    return TJ_APPLY(b, &tj_op_read, TJ_IN(x),
                    TJ_WITH(TJ_LIST("shape", shape), TJ_LIST("index", index)));
}

tj_value *tj_read_padded(tj_builder *b, tj_value *x, tj_dims shape, tj_dims index, double fill)
{
    return TJ_APPLY(b, &tj_op_read, TJ_IN(x),
                    TJ_WITH(TJ_LIST("shape", shape), TJ_LIST("index", index), TJ_INT("padded", 1),
                            TJ_FLOAT("fill", fill)));
}

tj_value *tj_concat(tj_builder *b, tj_value *const *parts, int count, int axis)
{
    return TJ_APPLY(b, &tj_op_concat, .in = parts, .input_count = count,
                    TJ_WITH(TJ_INT("axis", axis)));
}

tj_dims tj_axes_list(tj_builder *b, unsigned axes)
{
    tj_dims list = {0};
    for (int axis = 0; axis < TJ_MAX_RANK; axis++)
        if (axes >> axis & 1)
            tj_dims_push(&list, tj_number(b->exprs, axis));
    return list;
}

tj_value *tj_reduce(tj_builder *b, tj_fn fn, tj_value *x, unsigned axes)
{
    return TJ_APPLY(
        b, &tj_op_reduce, TJ_IN(x),
        TJ_WITH(TJ_TEXT("fn", tj_op_map[fn].name), TJ_LIST("axes", tj_axes_list(b, axes))));
}

const tj_node *tj_read_of(const tj_node *node)
{
    if (!node->body || node->output_count != 1)
        return node->op == &tj_op_read ? node : NULL;
    const tj_node *inner = node->body->output->in[0]->node;
    if (inner->input_count != node->input_count)
        return NULL;
    for (int i = 0; i < inner->input_count; i++)
        if (inner->in[i] != node->body->inputs.at[i])
            return NULL;
    return tj_read_of(inner);
}
