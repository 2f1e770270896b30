#include "codegen/access.h"

#include "ir/interpret.h"
#include "ir/view.h"

bool tj_is_constant_view(const tj_value *value)
{
    for (; tj_is_view(value->node); value = value->node->in[0]) {
        const tj_dims *index = tj_attr_dims(tj_read_of(value->node), "index");
        for (int i = 0; i < index->count; i++)
            if (index->at[i]->symbolic)
                return false;
        if (!tj_dims_static(tj_shape(value)))
            return false;
    }
    return value->blob;
}

tj_value *tj_copy_constant_view(tj_builder *scratch, const tj_value *value)
{
    tj_value *operand = value->blob ? NULL : tj_copy_constant_view(scratch, value->node->in[0]),
             *copy;
    tj_clone(scratch, value->node, &operand, &copy);
    return copy;
}

tj_value *tj_computed(tj_builder *b, tj_value *value)
{
    tj_tensor tensor;
    if (b->status || (b->status = tj_interpret_constants(value->node, &tensor)))
        return value;
    tj_value *constant = tj_constant(b, &tensor);
    tj_blob_drop(tensor.blob);
    return constant;
}

tj_value *tj_compute(tj_builder *b, const tj_node *node, tj_value *const *operands)
{
    for (int i = 0; i < node->input_count; i++)
        if (!operands[i] || !operands[i]->blob)
            return NULL;
    if (node->output_count != 1 || node->op->region_count || node->op == &tj_op_input
        || node->op == &tj_op_const)
        return NULL;
    tj_args args = tj_args_of(node);
    args.in = operands;
    tj_node *copy = tj_make(b, node->op, args);
    tj_tensor result;
    if (!copy || (b->status = tj_interpret_constants(copy, &result)))
        return NULL;
    tj_value *constant = tj_constant(b, &result);
    tj_blob_drop(result.blob);
    return constant;
}

unsigned tj_unsafe_axes(const tj_node *read_node)
{
    const tj_node *read = tj_read_of(read_node);
    if (!tj_attr_int(read, "padded"))
        return 0;
    const tj_dims *index = tj_attr_dims(read, "index");
    tj_dims axes = tj_axes_over(read_node->out->exprs, tj_shape(read_node->out), 0);
    unsigned unsafe = 0;
    for (int i = 0; i < index->count; i++) {
        tj_expr at = tj_substitute(index->at[i], axes.at, axes.count);
        unsafe |= (unsigned)!tj_proves_within(at, tj_dim(read_node->in[0], i)) << i;
    }
    return unsafe;
}

tj_access tj_resolve_views(const tj_value *value, tj_dims index, int depth)
{
    tj_access access = {0};
    for (; depth > 0 && tj_is_view(value->node); depth--, value = value->node->in[0]) {
        unsigned unsafe = tj_unsafe_axes(value->node);
        if (unsafe
            && (tj_attr_float(tj_read_of(value->node), "fill") != 0
                || access.bound_count > TJ_MAX_RANK))
            break;
        index = tj_source_index(value->node, &index);
        for (; unsafe; unsafe &= unsafe - 1) {
            access.index[access.bound_count] = index.at[__builtin_ctz(unsafe)];
            access.limit[access.bound_count++] = tj_dim(value->node->in[0], __builtin_ctz(unsafe));
        }
    }
    access.base = value;
    access.offset = tj_flatten(value->exprs, tj_shape(value), &index);
    return access;
}
