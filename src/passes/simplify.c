/* Local identities. Only those that hold for NaN and infinity too: x * 0 is not 0. */
#include "ir/view.h"
#include "passes/passes.h"
#include "trijet/quantizers.h"

static bool is_scalar_operand(const tj_node *node, int operand, double *number)
{
    return tj_is_scalar(node->in[operand], number)
           && tj_type_equal(&node->in[!operand]->type, &node->out->type);
}

/* The operand that a node leaves as it is, or null. */
static tj_value *unchanged_operand(const tj_node *node)
{
    tj_fn fn = tj_fn_of(node);
    double number;
    if (fn == TJ_CAST)
        return tj_type_equal(&node->in[0]->type, &node->out->type) ? node->in[0] : NULL;
    if ((fn == TJ_MUL || fn == TJ_DIV || fn == TJ_POW) && is_scalar_operand(node, 1, &number)
        && number == 1)
        return node->in[0];
    return fn == TJ_MUL && is_scalar_operand(node, 0, &number) && number == 1 ? node->in[1] : NULL;
}

static bool is_small_power(const tj_node *node, double *power)
{
    return tj_fn_of(node) == TJ_POW && is_scalar_operand(node, 1, power)
           && (*power == 2 || *power == 3);
}

static bool match_arithmetic(const tj_node *node)
{
    return node->op->atom == TJ_ATOM_MAP
           && (unchanged_operand(node) || is_small_power(node, &(double){0}));
}

static tj_status simplify_arithmetic(tj_builder *b, tj_node *node)
{
    double power;
    if (!is_small_power(node, &power))
        return tj_replace(b, node, unchanged_operand(node));
    tj_value *square = tj_mul(b, node->in[0], node->in[0]);
    return tj_replace(b, node, power == 2 ? square : tj_mul(b, square, node->in[0]));
}

const tj_pass tj_pass_simplify_arithmetic = {
    .name = "simplify-arithmetic",
    .summary = "Drops products with 1 and casts to the same type; writes small powers as products.",
    .match = match_arithmetic,
    .transform = simplify_arithmetic,
};

static bool is_identity(const tj_node *node)
{
    if (node->op == &tj_op_identity || node->op == &tj_op_powers_of_two)
        return !tj_has_stated_type(node);
    return node->input_count == 1 && node->output_count == 1
           && tj_type_equal(&node->in[0]->type, &node->out->type)
           && (node->op == &tj_op_concat || (node->op != &tj_op_transpose && tj_is_relabel(node)));
}

static bool is_plain_order(const tj_node *transpose)
{
    const tj_dims *order = tj_attr_dims(transpose, "order");
    for (int i = 0; i < order->count; i++)
        if (!tj_equals(order->at[i], i))
            return false;
    return true;
}

static bool match_views(const tj_node *node)
{
    if (node->op == &tj_op_transpose)
        return tj_is(node->in[0], &tj_op_transpose) || is_plain_order(node);
    return is_identity(node) || (node->op == &tj_op_reshape && tj_is_relabel(node->in[0]->node));
}

static tj_status simplify_views(tj_builder *b, tj_node *node)
{
    const tj_node *inner = node->in[0]->node;
    if (node->op == &tj_op_transpose ? is_plain_order(node) : is_identity(node))
        return tj_remove(b, node);
    if (node->op == &tj_op_reshape)
        return tj_replace(b, node, tj_reshape(b, inner->in[0], *tj_shape(node->out)));
    tj_dims order = tj_permuted(tj_attr_dims(inner, "order"), tj_attr_dims(node, "order"));
    return tj_replace(b, node, tj_transpose(b, inner->in[0], order));
}

const tj_pass tj_pass_simplify_views = {
    .name = "simplify-views",
    .summary = "Merges transposes and reshapes in a row, and drops those that change nothing.",
    .match = match_views,
    .transform = simplify_views,
};
