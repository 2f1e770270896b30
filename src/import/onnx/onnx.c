/* The model as a whole: its version, its inputs and its outputs. */
#include "import/onnx/model.h"
#include "ir/links.h"

enum { OLDEST_OPSET = 1, NEWEST_OPSET = 29 };

typedef struct {
    tj_onnx_scope *scope;
    TJ_VEC(const TjOnnx__Port *) ports; /* those without an initializer */
    tj_table pins;                      /* by input */
    tj_table symbols;                   /* by name: the size, once it is known */
    tj_table untied;                    /* by name */
} inputs;

static tj_status check_opset(tj_arena *arena, int64_t version)
{
    if (version < 0)
        return tj_fail(arena, "the model names no opset; the file may be cut short");
    if (version < OLDEST_OPSET || version > NEWEST_OPSET)
        return tj_fail(arena, "opset %lld is not supported; opsets %d to %d are",
                       (long long)version, OLDEST_OPSET, NEWEST_OPSET);
    return TJ_OK;
}

static tj_status read_opsets(tj_onnx_model *model)
{
    const TjOnnx__Model *proto = model->proto;
    int64_t version =
        tj_onnx_opset(proto->opsets, proto->n_opsets, proto->n_opsets ? NEWEST_OPSET : -1);
    TJ_TRY(check_opset(model->arena, version));
    for (size_t i = 0; i < proto->n_functions; i++) {
        const TjOnnx__Function *f = proto->functions[i];
        TJ_TRY_IN(check_opset(model->arena, tj_onnx_opset(f->opsets, f->n_opsets, version)),
                  "function \"%s\"", f->name);
    }
    model->opset = (int)version;
    return TJ_OK;
}

static const TjOnnx__Shape *declared_shape(const TjOnnx__Port *port)
{
    return tj_onnx_tensor_type(port) ? tj_onnx_tensor_type(port)->shape : NULL;
}

static bool is_fixed(const TjOnnx__Dimension *dim)
{
    return dim->has_value && dim->value >= 0;
}

/* Converters write these words for sizes that have nothing to do with each other. */
static bool is_named(const inputs *all, const TjOnnx__Dimension *dim)
{
    const char *name = dim->param;
    return *name && strcmp(name, "?") != 0 && strcmp(name, "None") != 0 && strcmp(name, "-1") != 0
           && !tj_onnx_find(&all->untied, name);
}

static tj_status pin_axis(inputs *all, const TjOnnx__Dimension *dim, int64_t size)
{
    tj_builder *b = all->scope->b;
    if (size < 0 || size > TJ_MAX_SYMBOL)
        return tj_fail(b->arena, "%lld is not a valid size", (long long)size);
    if (dim && is_fixed(dim) && dim->value != size)
        return tj_fail(b->arena, "the model fixes its size at %lld, not %lld",
                       (long long)dim->value, (long long)size);
    if (!dim || !is_named(all, dim))
        return TJ_OK;
    void **slot = tj_onnx_slot(all->scope->model, &all->symbols, dim->param);
    if (*slot && !tj_equals(*slot, size))
        return tj_fail(b->arena, "\"%s\" cannot be both %s and %lld", dim->param,
                       tj_expr_text(*slot), (long long)size);
    *slot = (void *)tj_number(b->exprs, size);
    return TJ_OK;
}

static tj_status apply_pin(inputs *all, const tj_pinned_shape *pin)
{
    tj_onnx_model *model = all->scope->model;
    const TjOnnx__Port *port = NULL;
    tj_strings names = {0};
    for (int i = 0; i < all->ports.count; i++) {
        port = strcmp(all->ports.at[i]->name, pin->input) ? port : all->ports.at[i];
        TJ_PUSH(&model->scratch, names,
                tj_format(&model->scratch, "\"%s\"", all->ports.at[i]->name));
    }
    if (!port)
        return tj_fail(model->arena, "the model has no such input; its inputs are %s",
                       tj_join(&model->scratch, &names, ", "));
    const TjOnnx__Shape *shape = declared_shape(port);
    if (shape && (int)shape->n_dims != pin->rank)
        return tj_fail(model->arena, "the input has rank %zu, not %d", shape->n_dims, pin->rank);
    for (int i = 0; i < pin->rank; i++)
        TJ_TRY_IN(pin_axis(all, shape ? shape->dims[i] : NULL, pin->dims[i]), "axis %d", i);
    *tj_onnx_slot(model, &all->pins, pin->input) = (void *)pin;
    return TJ_OK;
}

/* Before any name is made up, so that none is made up that the model uses. */
static void name_symbols(inputs *all, const TjOnnx__Shape *shape)
{
    for (size_t i = 0; shape && i < shape->n_dims; i++) {
        const TjOnnx__Dimension *dim = shape->dims[i];
        if (!is_fixed(dim) && is_named(all, dim) && !tj_onnx_find(&all->symbols, dim->param))
            *tj_onnx_slot(all->scope->model, &all->symbols, dim->param) =
                (void *)tj_symbol(all->scope->b->exprs, dim->param);
    }
}

static tj_expr size_of(inputs *all, const TjOnnx__Port *port, int axis)
{
    tj_builder *b = all->scope->b;
    const TjOnnx__Dimension *dim = declared_shape(port)->dims[axis];
    if (is_fixed(dim))
        return tj_number(b->exprs, dim->value);
    if (is_named(all, dim))
        return tj_onnx_find(&all->symbols, dim->param);
    const char *name = tj_format(b->arena, "%s_%d", port->name, axis);
    while (tj_onnx_find(&all->symbols, name))
        name = tj_format(b->arena, "%s_", name);
    return *tj_onnx_slot(all->scope->model, &all->symbols, name) =
               (void *)tj_symbol(b->exprs, name);
}

static tj_status add_input(inputs *all, const TjOnnx__Port *port)
{
    tj_builder *b = all->scope->b;
    const tj_pinned_shape *pin = tj_onnx_find(&all->pins, port->name);
    const TjOnnx__Shape *shape = declared_shape(port);
    if (!tj_onnx_tensor_type(port))
        return tj_fail(b->arena, "a sequence or a map is not supported as an input");
    if (!shape && !pin) {
        TJ_PUSH(b->arena, all->scope->model->source->needs.shapes,
                tj_format(b->arena, "%s", port->name));
        return tj_fail(b->arena, "the model does not state its rank; give its shape");
    }
    if (shape && shape->n_dims > TJ_MAX_RANK)
        return tj_fail(b->arena, "its rank exceeds the limit of %d", TJ_MAX_RANK);
    tj_type type = {.elem = tj_onnx_elem(b, tj_onnx_tensor_type(port)->elem_type)};
    for (int i = 0; i < (pin ? pin->rank : (int)shape->n_dims); i++)
        tj_dims_push(&type.shape, pin ? tj_number(b->exprs, pin->dims[i]) : size_of(all, port, i));
    tj_value *input = tj_input(b, port->name, type);
    tj_onnx_check_size(b, input);
    tj_onnx_define(all->scope, port->name, input);
    return b->status;
}

/* It takes the input's type, and its shape too if that is fixed. */
static tj_status add_constant(tj_onnx_scope *scope, const tj_pinned_value *given)
{
    tj_builder *b = scope->b;
    const TjOnnx__Graph *graph = scope->model->proto->graph;
    const TjOnnx__TensorType *type = NULL;
    for (size_t i = 0; i < graph->n_inputs; i++)
        type = strcmp(graph->inputs[i]->name, given->input) ? type
                                                            : tj_onnx_tensor_type(graph->inputs[i]);
    if (!type)
        return tj_fail(b->arena, "the model has no such input");
    tj_value *value = tj_constant(b, &given->value), *exact = value;
    value = tj_cast(b, value, tj_onnx_elem(b, type->elem_type));
    if (value != exact && !tj_is_float(value->type.elem)) {
        tj_value *is_kept = tj_map2(b, TJ_EQUAL, tj_cast(b, value, exact->type.elem), exact);
        double all = 1;
        if (tj_is_scalar(tj_reduce(b, TJ_MIN, is_kept, tj_axes_from(value, 0)), &all) && all == 0)
            tj_reject(b, "the input holds %s", tj_onnx_type_name(type->elem_type));
    }
    tj_dims shape = {0};
    for (size_t i = 0; type->shape && i < type->shape->n_dims; i++)
        tj_dims_push(&shape, is_fixed(type->shape->dims[i])
                                 ? tj_number(b->exprs, type->shape->dims[i]->value)
                                 : tj_dim(value, (int)i));
    tj_onnx_define(scope, given->input, type->shape ? tj_reshape(b, value, shape) : value);
    return b->status;
}

static tj_status untie(inputs *all, const TjOnnx__Graph *graph, const char *name)
{
    tj_onnx_model *model = all->scope->model;
    for (size_t i = 0; i < graph->n_inputs; i++) {
        const TjOnnx__Shape *shape = declared_shape(graph->inputs[i]);
        for (size_t axis = 0; shape && axis < shape->n_dims; axis++)
            if (!strcmp(shape->dims[axis]->param, name))
                *tj_onnx_slot(model, &all->untied, name) = all;
    }
    return tj_onnx_find(&all->untied, name)
               ? TJ_OK
               : tj_fail(model->arena, "no input has a size \"%s\" to untie", name);
}

static tj_status add_inputs(tj_onnx_scope *scope, const TjOnnx__Graph *graph)
{
    const tj_onnx_source *source = scope->model->source;
    inputs all = {.scope = scope};
    for (size_t i = 0; i < graph->n_inputs; i++)
        if (!tj_onnx_is_defined(scope, graph->inputs[i]->name))
            TJ_PUSH(&scope->model->scratch, all.ports, graph->inputs[i]);
    for (int i = 0; i < source->untied.count; i++)
        TJ_TRY(untie(&all, graph, source->untied.at[i]));
    for (int i = 0; i < source->shape_count; i++)
        TJ_TRY_IN(apply_pin(&all, &source->shapes[i]), "the shape given for \"%s\"",
                  source->shapes[i].input);
    for (int i = 0; i < all.ports.count; i++)
        name_symbols(&all, declared_shape(all.ports.at[i]));
    for (int i = 0; i < all.ports.count; i++)
        TJ_TRY_IN(add_input(&all, all.ports.at[i]), "input \"%s\"", all.ports.at[i]->name);
    return TJ_OK;
}

/* The declared shape is only a hint, and is often stale. */
static tj_status check_output(tj_builder *b, const TjOnnx__Port *port, const tj_value *result)
{
    if (!result->node)
        return tj_fail(b->arena, "a sequence or an empty optional is not supported as an output");
    if (!port->type || !port->type->tensor || !port->type->tensor->elem_type)
        return TJ_OK;
    tj_elem declared = tj_onnx_elem(b, port->type->tensor->elem_type);
    if (!tj_elem_equal(declared, result->type.elem))
        tj_reject(b, "its declared type, %s, does not match the computed one, %s",
                  tj_elem_text(b->arena, declared), tj_elem_text(b->arena, result->type.elem));
    return b->status;
}

static tj_status add_outputs(tj_onnx_scope *scope, const TjOnnx__Graph *graph)
{
    tj_value **results = TJ_NEW(&scope->model->scratch, tj_value *, graph->n_outputs);
    const char **names = TJ_NEW(&scope->model->scratch, const char *, graph->n_outputs);
    if (!graph->n_outputs)
        return tj_fail(scope->b->arena, "the graph has no outputs");
    for (size_t i = 0; i < graph->n_outputs; i++) {
        names[i] = graph->outputs[i]->name;
        results[i] = tj_onnx_result(scope, names[i]);
        TJ_TRY(scope->b->status);
        TJ_TRY_IN(check_output(scope->b, graph->outputs[i], results[i]), "output \"%s\"", names[i]);
    }
    return tj_output(scope->b, results, names, (int)graph->n_outputs);
}

/* Folding leaves its operands behind, among them weights in ONNX's layout. */
static void sweep(tj_graph *graph)
{
    for (tj_node *node = graph->first, *next; node; node = next) {
        next = node->next;
        for (int i = 0; i < node->op->region_count; i++)
            sweep(node->regions[i]);
        tj_sweep(node);
    }
}

static tj_status import_model(tj_onnx_model *model, tj_graph *graph)
{
    TJ_TRY(tj_onnx_decode(model));
    TJ_TRY(read_opsets(model));
    TJ_TRY(tj_onnx_survey(model));
    const TjOnnx__Graph *proto = model->proto->graph;
    tj_builder b = tj_builder_for(graph);
    tj_onnx_scope scope = {.model = model, .b = &b, .opset = model->opset};
    for (int i = 0; i < model->source->constant_count; i++)
        TJ_TRY_IN(add_constant(&scope, &model->source->constants[i]),
                  "the constant given for \"%s\"", model->source->constants[i].input);
    tj_onnx_define_initializers(&scope, proto);
    TJ_TRY(b.status);
    TJ_TRY(add_inputs(&scope, proto));
    tj_onnx_import_nodes(&scope, proto->nodes, proto->n_nodes);
    TJ_TRY(b.status);
    TJ_TRY(add_outputs(&scope, proto));
    sweep(graph);
    return TJ_OK;
}

tj_status tj_import_onnx(tj_module *module, const tj_registry *registry, tj_onnx_source *source,
                         tj_graph **graph)
{
    tj_onnx_model *model = tj_onnx_new_model(module->arena, source);
    model->registry = registry;
    model->graph = *graph = tj_graph_new(module);
    tj_status status = import_model(model, *graph);
    tj_arena_release(&model->scratch);
    return status;
}
