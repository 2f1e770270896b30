/* Questions about graphs, nodes and values. */
#include <assert.h>
#include <math.h>
#include <string.h>

#include "ir/binding.h"

static void release_constants(void *resource)
{
    const tj_module *module = resource;
    for (int i = 0; i < module->constants.count; i++)
        tj_blob_drop(module->constants.at[i]->blob);
}

tj_module *tj_module_new(tj_arena *arena)
{
    tj_module *module = TJ_NEW(arena, tj_module, 1);
    module->arena = module->exprs.arena = arena;
    tj_defer(arena, release_constants, module);
    return module;
}

void tj_module_report(const tj_module *module, const char *stage, int done, int total)
{
    if (module->listener)
        module->listener->report(module->listener->context, stage, done, total);
}

void tj_module_warn(const tj_module *module, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (module->listener)
        module->listener->warn(module->listener->context,
                               tj_vformat(module->arena, format, arguments));
    va_end(arguments);
}

tj_graph *tj_graph_new(tj_module *module)
{
    tj_graph *graph = TJ_NEW(module->arena, tj_graph, 1);
    graph->module = module;
    return graph;
}

static void collect(const tj_graph *graph, tj_nodes *nodes)
{
    TJ_EACH_NODE(node, graph) {
        TJ_PUSH(graph->module->arena, *nodes, node);
        for (int i = 0; i < node->op->region_count; i++)
            collect(node->regions[i], nodes);
    }
}

tj_nodes tj_all_nodes(const tj_graph *graph)
{
    tj_nodes nodes = {0};
    collect(graph, &nodes);
    return nodes;
}

tj_expr tj_dim(const tj_value *value, int axis)
{
    axis += axis < 0 ? tj_rank(value) : 0;
    return axis >= 0 && axis < tj_rank(value) ? tj_shape(value)->at[axis]
                                              : tj_number(value->exprs, 1);
}

tj_expr tj_count(const tj_value *value)
{
    return tj_product(value->exprs, tj_shape(value));
}

bool tj_type_equal(const tj_type *a, const tj_type *b)
{
    return tj_elem_equal(a->elem, b->elem) && a->is_buffer == b->is_buffer
           && tj_dims_equal(&a->shape, &b->shape);
}

tj_tensor tj_tensor_of(const tj_value *constant)
{
    tj_tensor tensor = {
        .elem = constant->type.elem, .rank = tj_rank(constant), .blob = constant->blob};
    for (int i = 0; i < tensor.rank; i++)
        tensor.dims[i] = tj_dim(constant, i)->number;
    return tensor;
}

bool tj_is_scalar(const tj_value *value, double *number)
{
    if (!value->blob || value->blob->size != (size_t)tj_elem_size(value->type.elem))
        return false;
    tj_tensor tensor = tj_tensor_of(value);
    *number = tj_tensor_at(&tensor, 0);
    return true;
}

bool tj_is_finite(const tj_value *constant)
{
    if (!constant->blob)
        return false;
    tj_tensor tensor = tj_tensor_of(constant);
    for (int64_t i = tj_tensor_count(&tensor) - 1; i >= 0; i--)
        if (!isfinite(tj_tensor_at(&tensor, i)))
            return false;
    return true;
}

const char *tj_input_name(const tj_graph *graph, int number)
{
    const char *name = graph->inputs.at[number]->origin.tensor;
    return name ? name : tj_format(graph->module->arena, "input%d", number);
}

const char *tj_output_name(const tj_graph *graph, int number)
{
    const char *name = graph->output_names ? graph->output_names[number] : NULL;
    return name ? name : tj_format(graph->module->arena, "output%d", number);
}

const tj_attr *tj_setting(const tj_module *module, const char *name)
{
    return tj_find_attr(module->settings.at, module->settings.count, name);
}

const tj_attr *tj_find_attr(const tj_attr *attrs, int count, const char *name)
{
    for (int i = 0; i < count; i++)
        if (!strcmp(attrs[i].name, name))
            return &attrs[i];
    return NULL;
}

void tj_put_attr(tj_arena *arena, tj_attrs *attrs, tj_attr attr)
{
    attr.name = tj_format(arena, "%s", attr.name);
    if (attr.kind == TJ_ATTR_TEXT)
        attr.text = tj_format(arena, "%s", attr.text);
    const tj_attr *old = tj_find_attr(attrs->at, attrs->count, attr.name);
    if (old)
        attrs->at[old - attrs->at] = attr;
    else
        TJ_PUSH(arena, *attrs, attr);
}

void tj_append_attr_key(tj_text *key, const tj_attr *attr)
{
    if (attr->kind == TJ_ATTR_TEXT) {
        tj_append(key, attr->text, strlen(attr->text) + 1);
    } else if (attr->kind >= TJ_ATTR_DIMS) {
        tj_append(key, &attr->dims.count, sizeof attr->dims.count);
        for (int i = 0; i < attr->dims.count; i++)
            tj_append(key, &attr->dims.at[i]->hash, sizeof(uint64_t));
    } else {
        tj_append(key, &attr->i, sizeof attr->i); /* a float and an element type are as wide */
    }
}

const tj_attr *tj_attr_of(const tj_node *node, const char *name)
{
    const tj_attr *attr = tj_find_attr(node->attrs, node->op->attr_count, name);
    assert(attr);
    return attr;
}

int64_t tj_attr_int(const tj_node *node, const char *name)
{
    return tj_attr_of(node, name)->i;
}

int tj_attr_axis(const tj_node *node, const char *name)
{
    return (int)tj_attr_of(node, name)->i;
}

double tj_attr_float(const tj_node *node, const char *name)
{
    return tj_attr_of(node, name)->f;
}

const tj_dims *tj_attr_dims(const tj_node *node, const char *name)
{
    return &tj_attr_of(node, name)->dims;
}

unsigned tj_attr_axes(const tj_node *node, const char *name)
{
    const tj_dims *list = tj_attr_dims(node, name);
    unsigned axes = 0;
    for (int i = 0; i < list->count; i++)
        axes |= 1U << list->at[i]->number;
    return axes;
}

void tj_annotate(tj_node *node, tj_attr note)
{
    tj_put_attr(node->graph->module->arena, &node->notes, note);
}

const tj_attr *tj_note(const tj_node *node, const char *name)
{
    return tj_find_attr(node->notes.at, node->notes.count, name);
}

static bool graph_has_effect(const tj_graph *graph)
{
    TJ_EACH_NODE(node, graph)
        if (node != graph->output && tj_has_effect(node))
            return true;
    return false;
}

bool tj_has_effect(const tj_node *node)
{
    for (int i = 0; i < node->op->region_count; i++)
        if (graph_has_effect(node->regions[i]))
            return true;
    return node->op->traits & TJ_HAS_EFFECT || tj_bound_symbol(node);
}

bool tj_is_dead(const tj_node *node)
{
    for (int i = 0; i < node->output_count; i++)
        if (node->out[i].use_count)
            return false;
    return node->op != &tj_op_input && !tj_has_effect(node);
}
