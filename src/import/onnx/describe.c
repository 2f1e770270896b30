/* What a model says of itself, without importing it. */
#include "base/json.h"
#include "import/onnx/model.h"

static json_t *text(const char *chars)
{
    json_t *valid = json_string(chars);
    return valid ? valid : json_string("");
}

static json_t *shape_json(const TjOnnx__Shape *shape)
{
    json_t *sizes = shape ? json_array() : json_null();
    for (size_t i = 0; shape && i < shape->n_dims; i++) {
        const TjOnnx__Dimension *dim = shape->dims[i];
        json_array_append_new(sizes, dim->has_value && dim->value >= 0 ? json_integer(dim->value)
                                     : *dim->param                     ? text(dim->param)
                                                                       : json_null());
    }
    return sizes;
}

static json_t *ports_json(TjOnnx__Port *const *ports, size_t count, const tj_table *initializers)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        const TjOnnx__TensorType *type = tj_onnx_tensor_type(ports[i]);
        json_array_append_new(list,
                              json_pack("{so ss so sb}", "name", text(ports[i]->name), "type",
                                        tj_onnx_type_name(type ? type->elem_type : 0), "shape",
                                        shape_json(type ? type->shape : NULL), "has_default",
                                        tj_onnx_find(initializers, ports[i]->name) != NULL));
    }
    return list;
}

tj_status tj_describe_onnx(tj_arena *arena, tj_onnx_source *source, json_t **description)
{
    tj_onnx_model *model = tj_onnx_new_model(arena, source);
    TJ_TRY(tj_onnx_decode(model));
    const TjOnnx__Model *proto = model->proto;
    const TjOnnx__Graph *graph = proto->graph;
    tj_table initializers = {0};
    for (size_t i = 0; i < graph->n_initializers; i++)
        *tj_onnx_slot(model, &initializers, graph->initializers[i]->name) = model;
    json_t *metadata = json_object();
    for (size_t i = 0; i < proto->n_metadata; i++)
        json_object_set_new(metadata, proto->metadata[i]->key, text(proto->metadata[i]->value));
    *description = tj_json_keep(
        arena, json_pack("{so so so so so so so sI so}", "inputs",
                         ports_json(graph->inputs, graph->n_inputs, &initializers), "outputs",
                         ports_json(graph->outputs, graph->n_outputs, &(tj_table){0}),
                         "producer_name", text(proto->producer), "graph_name", text(graph->name),
                         "domain", text(proto->domain), "description", text(proto->description),
                         "graph_description", text(graph->description), "version",
                         (json_int_t)proto->version, "custom_metadata_map", metadata));
    return TJ_OK;
}
