/* Moving a scale and a bias into the norm before them, so that its formula need not cover them. */
#include "jets/jets.h"
#include "passes/passes.h"

static bool is_parameter(const tj_value *value)
{
    return value->blob || (tj_is(value, &tj_op_input) && tj_rank(value) == 1);
}

/* The one axis of the result along which a parameter varies, or -1. */
static int varying_axis(const tj_value *parameter, const tj_value *result)
{
    for (int back = 1; back <= tj_rank(parameter); back++)
        if (tj_count(parameter) == tj_dim(parameter, -back)
            && tj_count(parameter) == tj_dim(result, -back))
            return tj_rank(result) - back;
    return -1;
}

static bool has_room_for(const tj_node *norm, const tj_value *parameter, tj_fn fn)
{
    if (norm->input_count != (fn == TJ_MUL ? 1 : 2))
        return false;
    if (norm->op == &tj_op_layernorm || (norm->op == &tj_op_rmsnorm && fn == TJ_MUL))
        return true;
    int axis = varying_axis(parameter, norm->out);
    /* Without a scale, the axis of an instance norm means nothing yet. */
    return (norm->op == &tj_op_instancenorm || norm->op == &tj_op_groupnorm) && axis >= 0
           && (axis == tj_attr_axis(norm, "axis")
               || (norm->op == &tj_op_instancenorm && fn == TJ_MUL));
}

static bool can_absorb_affine(const tj_node *node)
{
    if (node->op != &tj_op_map[TJ_MUL] && node->op != &tj_op_map[TJ_ADD])
        return false;
    int side = is_parameter(node->in[1]);
    const tj_value *parameter = node->in[side], *normalized = node->in[!side];
    return is_parameter(parameter) && normalized->use_count == 1
           && tj_type_equal(&normalized->type, &node->out->type)
           && has_room_for(normalized->node, parameter, tj_fn_of(node)) && !tj_has_stated_type(node)
           && !tj_has_stated_type(normalized->node);
}

static tj_status absorb_affine(tj_builder *b, tj_node *node)
{
    int side = is_parameter(node->in[1]);
    tj_value *parameter = node->in[side];
    const tj_node *norm = node->in[!side]->node;
    tj_attrs attrs = {
        tj_copy(b->arena, norm->attrs, (size_t)norm->op->attr_count * sizeof(tj_attr)),
        norm->op->attr_count};
    if (norm->op->traits & TJ_VECTOR_PARAMETERS)
        tj_put_attr(b->arena, &attrs, TJ_INT("axis", varying_axis(parameter, norm->out)));
    if (norm->op->traits & TJ_VECTOR_PARAMETERS || tj_count(parameter) == tj_dim(parameter, -1))
        parameter = tj_reshape(b, parameter, TJ_DIMS(tj_count(parameter)));
    tj_value *in[] = {norm->in[0], norm->in[norm->input_count - 1], NULL};
    in[norm->input_count] = parameter;
    return tj_replace(
        b, node, tj_remake(b, norm, (tj_args){in, norm->input_count + 1, attrs.at, attrs.count}));
}

const tj_pass tj_pass_absorb_affine = {
    .name = "absorb-affine",
    .summary = "Makes the factor and the offset after a norm its scale and bias.",
    .match = can_absorb_affine,
    .transform = absorb_affine,
};
