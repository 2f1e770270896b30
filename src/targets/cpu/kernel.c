#include "targets/cpu/kernel.h"

#include <string.h>

#include "codegen/c_text.h"
#include "ir/view.h"
#include "targets/cpu/narrow.h"

const tj_node *tj_cpu_anchor(const tj_node *call)
{
    TJ_EACH_NODE(node, call->regions[0])
        if (node->op == &tj_op_write || (node->body && !tj_read_of(node)) || tj_cpu_is_window(node))
            return node;
    return NULL;
}

bool tj_cpu_is_contraction(const tj_node *node)
{
    return node->op == &tj_op_contract || node->op == &tj_op_narrow_contract;
}

static bool is_narrow(const tj_node *call)
{
    TJ_EACH_NODE(node, call->regions[0])
        if (node->output_count && tj_cpu_is_narrow(node->out))
            return true;
    return false;
}

tj_kernel tj_kernel_for(const tj_node *call)
{
    tj_module *module = call->graph->module;
    tj_expr zero = tj_number(&module->exprs, 0);
    return (tj_kernel){.arena = module->arena,
                       .exprs = &module->exprs,
                       .isa = tj_cpu_isa(module),
                       .call = call,
                       .anchor = tj_cpu_anchor(call),
                       .result = call->regions[0]->output->in[0],
                       .is_narrow = is_narrow(call),
                       .scratch_floats = zero,
                       .flops = zero};
}

const char *tj_kernel_operand_name(tj_kernel *kernel, const tj_value *value)
{
    int i = 0;
    while (i < kernel->operands.count && kernel->operands.at[i].value != value)
        i++;
    if (i == kernel->operands.count)
        TJ_PUSH(kernel->arena, kernel->operands,
                (tj_kernel_operand){value, value->type.elem, value->blob});
    return tj_format(kernel->arena, "p%d", i + 1);
}

void tj_kernel_render(tj_kernel *kernel, const char *name, const tj_hole *holes, int count)
{
    tj_text operands = {.arena = kernel->arena};
    tj_print(&operands, "%s *restrict p0 RT_UNUSED = call->operands[0];\n",
             tj_c_storage_type(kernel->result->type.elem));
    for (int i = 0; i < kernel->operands.count; i++)
        tj_print(&operands, "const %s *restrict p%d RT_UNUSED = call->operands[%d];\n",
                 tj_c_storage_type(kernel->operands.at[i].elem), i + 1, i + 1);
    tj_print(&operands, "%s", kernel->sizes);
    tj_hole *all = TJ_NEW(kernel->arena, tj_hole, count + 2);
    memcpy(all, holes, (size_t)count * sizeof *holes);
    all[count] = (tj_hole){"name", TJ_KERNEL_NAME};
    all[count + 1] = (tj_hole){"operands", tj_string(&operands)};
    kernel->source = tj_render(
        kernel->arena, tj_format(kernel->arena, "cpu/templates/%s.c.in", name), all, count + 2);
}

tj_hole tj_size_hole(const char *name, tj_expr size)
{
    return (tj_hole){name, tj_c_expr(size, NULL)};
}

tj_hole tj_lanes_hole(const tj_kernel *kernel, const char *name, const char *variable,
                      tj_expr extent)
{
    if (tj_equals(tj_modulo(extent, tj_number(kernel->exprs, kernel->isa->lanes)), 0))
        return (tj_hole){name, "RT_LANES"};
    if (extent->high < kernel->isa->lanes)
        return tj_size_hole(name, extent);
    return (tj_hole){name, tj_format(kernel->arena, "rt_min(RT_LANES, %s - %s)",
                                     tj_c_expr(extent, NULL), variable)};
}

tj_builder tj_scratch_builder(const tj_kernel *kernel)
{
    tj_builder b = tj_builder_for(tj_graph_new(kernel->call->graph->module));
    b.verbatim = true; /* one pass over the weights at the end, with no copies on the way */
    return b;
}

tj_status tj_kernel_add_panels(tj_kernel *kernel, tj_builder *scratch, tj_value *matrices,
                               int pitch, const char **name)
{
    tj_builder *b = scratch;
    tj_dims shape = TJ_DIMS(tj_dim(matrices, 0), tj_ceil_over(tj_dim(matrices, 3), pitch),
                            tj_dim(matrices, 1), tj_dim(matrices, 2), tj_number(b->exprs, pitch));
    tj_dims index = TJ_DIMS(tj_at(b, 0), tj_at(b, 2), tj_at(b, 3),
                            tj_plus(tj_scaled(tj_at(b, 1), pitch), tj_at(b, 4)));
    tj_value *panels = tj_read_padded(b, matrices, shape, index, 0);
    *name = tj_kernel_operand_name(kernel, tj_computed(b, panels));
    return b->status;
}

/* Follows an anchor's own axes down to a slide. */
static const tj_node *find_slide(const tj_node *anchor, tj_dims *index)
{
    if (anchor->op != &tj_op_contract && anchor->op != &tj_op_reduce)
        return NULL;
    const tj_node *node = anchor->in[0]->node;
    for (int views = 0; views < 3 && (node->op == &tj_op_reshape || node->op == &tj_op_transpose);
         views++)
        node = node->in[0]->node;
    if (node->op != &tj_op_slide)
        return NULL;
    *index = tj_axes_over(anchor->out->exprs, tj_shape(anchor->in[0]), 0);
    for (const tj_node *view = anchor->in[0]->node; view != node; view = view->in[0]->node)
        *index = tj_source_index(view, index);
    return node;
}

const tj_node *tj_slide_under(const tj_node *anchor)
{
    tj_dims index;
    const tj_node *slide = find_slide(anchor, &index);
    if (!slide || tj_rank(anchor->out) < index.count)
        return NULL;
    /* The anchor keeps the slide's leading axes, and sums or compares over exactly its windows. */
    int count = tj_rank(slide->in[0]) - 2;
    for (int axis = 0; axis < 1 + 2 * count; axis++)
        if (index.at[axis] != tj_axis(slide->out->exprs, axis, tj_dim(slide->out, axis)))
            return NULL;
    unsigned leading = tj_attr_axes(anchor, "axes") & ((2U << 2 * count) - 1);
    return leading == ((1U << count) - 1) << (1 + count) ? slide : NULL;
}

tj_expr tj_slide_channel(const tj_node *anchor)
{
    tj_dims index = {0};
    return find_slide(anchor, &index) ? index.at[index.count - 1] : NULL;
}
