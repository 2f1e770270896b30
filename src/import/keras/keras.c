/* The model as a whole: its inputs and its outputs. */
#include <string.h>

#include "import/keras/layer.h"
#include "ir/links.h"

typedef struct {
    tj_keras_model *model;
    const tj_keras_source *source;
    tj_expr batch;
} inputs;

tj_elem tj_keras_elem(tj_builder *b, const char *dtype)
{
    static const char *const by_kind[] = {"float32", "float64", "float16", "bfloat16", "int8",
                                          "int16",   "int32",   "int64",   "uint8",    "uint16",
                                          "uint32",  "uint64",  "bool"};
    for (int kind = 0; kind < TJ_COUNT(by_kind); kind++)
        if (!strcmp(dtype, by_kind[kind]))
            return TJ_ELEM(kind);
    tj_reject(b, "the type \"%s\" is not supported", dtype);
    return TJ_ELEM(TJ_F32);
}

static bool is_input_layer(const json_t *layer)
{
    return !strcmp(tj_keras_class(layer), "InputLayer");
}

/* Without an InputLayer, Keras calls the input after the first layer. */
static const char *input_name(tj_keras_model *model, const json_t *layer)
{
    const char *name = tj_json_text(json_object_get(layer, "config"), "name");
    name = tj_format(model->b->arena, is_input_layer(layer) ? "%s" : "%s_input", name ? name : "");
    return tj_keras_unique_name(model, layer, name, NULL);
}

static const json_t *stated_shape(tj_builder *b, const json_t *layer)
{
    tj_keras_options *o = tj_keras_options_of(b, json_object_get(layer, "config"));
    const char *const *key =
        TJ_KERAS_NAMES("batch_shape", "batch_input_shape", "build_input_shape");
    while (key[1] && !tj_keras_option(o, *key))
        key++;
    if (tj_keras_option(o, *key) || !tj_keras_is_network(layer))
        return tj_keras_option(o, *key);
    tj_keras_list inner = tj_keras_input_layers(b, layer);
    return inner.count == 1 ? stated_shape(b, inner.at[0]) : NULL;
}

static const tj_pinned_shape *pin_of(const tj_keras_source *source, const char *name)
{
    for (int i = 0; i < source->shape_count; i++)
        if (!strcmp(source->shapes[i].input, name))
            return &source->shapes[i];
    return NULL;
}

/* Samples do not depend on each other, so a batch size that the model states is left open. */
static tj_expr size_of(const inputs *all, const char *name, const json_t *stated, int axis)
{
    tj_builder *b = all->model->b;
    const tj_pinned_shape *pin = pin_of(all->source, name);
    double size = json_number_value(stated);
    if (axis == 0)
        return all->batch;
    if (!stated)
        return pin ? tj_number(b->exprs, pin->dims[axis])
                   : tj_symbol(b->exprs, tj_format(b->arena, "%s_%d", name, axis));
    if (!(size >= 1 && size <= TJ_MAX_SYMBOL))
        return tj_dim(tj_reject(b, "axis %d has no valid size", axis), 0);
    if (pin && pin->dims[axis] != (int64_t)size)
        tj_reject(b, "the model fixes axis %d at %.0f, not %lld", axis, size,
                  (long long)pin->dims[axis]);
    return tj_number(b->exprs, (int64_t)size);
}

static tj_elem input_elem(tj_builder *b, const json_t *layer)
{
    tj_keras_options *o = tj_keras_options_of(b, json_object_get(layer, "config"));
    const char *dtype = json_string_value(tj_keras_option(o, "dtype"));
    if (is_input_layer(layer)) {
        tj_keras_allow(o, TJ_KERAS_NAMES("batch_shape", "batch_input_shape"));
        tj_keras_forbid(o, TJ_KERAS_NAMES("sparse", "ragged", "optional"));
        tj_keras_refuse_unread(o);
    }
    return tj_keras_elem(b, dtype ? dtype : "float32");
}

static tj_value *add_input(const inputs *all, const json_t *layer, const char *name)
{
    tj_builder *b = all->model->b;
    const tj_pinned_shape *pin = pin_of(all->source, name);
    const json_t *shape = stated_shape(b, layer);
    if (!shape && !is_input_layer(layer))
        shape = stated_shape(b, all->model->files.description);
    int rank = shape ? (int)json_array_size(shape) : pin ? pin->rank : 0;
    if (rank < 1 || rank > TJ_MAX_RANK)
        return tj_reject(b, "it needs a shape of 1 to %d axes; build the model, or give the shape",
                         TJ_MAX_RANK);
    if (pin && pin->rank != rank)
        return tj_reject(b, "it has rank %d, not %d", rank, pin->rank);
    tj_type type = {.elem = input_elem(b, layer)};
    for (int axis = 0; axis < rank; axis++)
        tj_dims_push(
            &type.shape,
            size_of(all, name, tj_keras_unwrap(json_array_get(shape, (size_t)axis)), axis));
    tj_keras_enter(all->model, name, "InputLayer");
    return tj_input(b, name, type);
}

static tj_status apply_pin(inputs *all, const tj_pinned_shape *pin, const tj_strings *names)
{
    tj_builder *b = all->model->b;
    bool is_known = false;
    for (int i = 0; i < names->count; i++)
        is_known |= !strcmp(names->at[i], pin->input);
    if (!is_known)
        return tj_fail(b->arena, "the model has no such input; its inputs are \"%s\"",
                       tj_join(b->arena, names, "\", \""));
    if (pin->rank && tj_is_number(all->batch) && !tj_equals(all->batch, pin->dims[0]))
        return tj_fail(b->arena, "the batch cannot be both %s and %lld", tj_expr_text(all->batch),
                       (long long)pin->dims[0]);
    all->batch = pin->rank ? tj_number(b->exprs, pin->dims[0]) : all->batch;
    return TJ_OK;
}

static tj_status add_inputs(tj_keras_model *model, const tj_keras_source *source,
                            tj_keras_tensors *tensors)
{
    tj_builder *b = model->b;
    tj_keras_list layers = tj_keras_input_layers(b, model->files.description);
    tj_strings names = {0};
    inputs all = {model, source, tj_symbol(b->exprs, "batch")};
    TJ_TRY(b->status);
    for (int i = 0; i < layers.count; i++)
        TJ_PUSH(b->arena, names, input_name(model, layers.at[i]));
    for (int i = 0; i < source->shape_count; i++)
        TJ_TRY_IN(apply_pin(&all, &source->shapes[i], &names), "the shape given for \"%s\"",
                  source->shapes[i].input);
    for (int i = 0; i < layers.count; i++) {
        TJ_PUSH(b->arena, *tensors, (tj_keras_tensor){add_input(&all, layers.at[i], names.at[i])});
        TJ_TRY_IN(b->status, "input \"%s\"", names.at[i]);
    }
    return TJ_OK;
}

/* A layer may give several outputs, which are then numbered. */
static tj_status add_outputs(tj_builder *b, const json_t *description, tj_keras_tensors results)
{
    tj_strings layers = tj_keras_output_names(b, description);
    tj_value **values = TJ_NEW(b->arena, tj_value *, results.count);
    const char **names = TJ_NEW(b->arena, const char *, results.count);
    tj_table used = {0};
    for (int i = 0; i < results.count; i++) {
        const char *layer = names[i] = layers.at[tj_min(i, layers.count - 1)];
        for (int number = 1; tj_table_get(&used, names[i], strlen(names[i])); number++)
            names[i] = tj_format(b->arena, "%s_%d", layer, number);
        *tj_table_slot(b->arena, &used, names[i], strlen(names[i])) = values;
        values[i] = results.at[i].value;
    }
    b->layer = NULL;
    return tj_output(b, values, names, results.count);
}

static tj_status import_model(tj_keras_model *model, const tj_keras_source *source)
{
    tj_builder *b = model->b;
    const json_t *description = model->files.description;
    if (!tj_keras_is_network(description))
        return tj_fail(b->arena,
                       "the class %s is neither Sequential nor Functional; a subclassed model "
                       "exists only as Python code",
                       tj_keras_class(description));
    tj_keras_layer whole = {model, description,
                            .store = tj_keras_root_store(b, model->files.weights)};
    tj_keras_name_layers(model, description, NULL);
    TJ_TRY(add_inputs(model, source, &whole.in));
    tj_keras_tensors results = tj_keras_call(&whole);
    TJ_TRY(b->status);
    TJ_TRY(add_outputs(b, description, results));
    for (tj_node *node = b->graph->first, *next; node; node = next) {
        next = node->next;
        tj_sweep(node);
    }
    TJ_TRY(tj_keras_check_masks(model));
    tj_keras_write_notes(model);
    tj_module *module = b->graph->module;
    tj_put_attr(b->arena, &module->settings, TJ_TEXT("source", "keras"));
    tj_put_attr(b->arena, &module->settings, TJ_INT("keras_version", model->files.major));
    return TJ_OK;
}

static void close_files(void *scratch)
{
    tj_arena_release(scratch);
}

tj_status tj_import_keras(tj_module *module, const tj_keras_source *source, tj_graph **graph)
{
    tj_arena *scratch = TJ_NEW(module->arena, tj_arena, 1);
    scratch->on_exhausted = module->arena->on_exhausted;
    tj_defer(module->arena, close_files, scratch); /* for when memory runs out */
    tj_builder b = tj_builder_for(*graph = tj_graph_new(module));
    tj_keras_model model = {.b = &b};
    tj_status status = tj_keras_open(module->arena, scratch, source, &model.files);
    status = status ? status : import_model(&model, source);
    tj_arena_release(scratch);
    return status;
}
