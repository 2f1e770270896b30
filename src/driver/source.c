#include "driver/source.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

#include "driver/listener.h"
#include "driver/samples.h"
#include "import/keras/keras.h"
#include "trijet/text.h"

tj_status tj_source_read(tj_arena *arena, const char *path, tj_source *source)
{
    source->path = path;
    return tj_read_file(arena, path, &source->bytes);
}

bool tj_is_text_source(const tj_source *source)
{
    return source->path && tj_has_suffix(source->path, ".tj");
}

static bool is_json(const tj_source *source)
{
    return source->path && tj_has_suffix(source->path, ".json");
}

bool tj_is_keras_source(const tj_source *source)
{
    const char *path = source->path ? source->path : "";
    return tj_looks_like_keras(source->bytes) || is_json(source) || tj_has_suffix(path, ".keras")
           || tj_has_suffix(path, ".h5") || tj_has_suffix(path, ".hdf5");
}

static tj_status find_weights(tj_arena *arena, const char *json, const char **found)
{
    static const char *const endings[] = {"_weights.h5", ".weights.h5", ".h5"};
    int stem = (int)(strlen(json) - strlen(".json"));
    for (int i = 0; i < TJ_COUNT(endings); i++) {
        const char *path = tj_format(arena, "%.*s%s", stem, json, endings[i]);
        if (access(path, F_OK) != 0)
            continue;
        if (*found)
            return tj_fail(arena,
                           "%s: both %s and %s may hold its weights; name one with the "
                           "option \"weights\"",
                           json, *found, path);
        *found = path;
    }
    return *found ? TJ_OK
                  : tj_fail(arena,
                            "%s: there is no %.*s%s beside it; name its weights with the "
                            "option \"weights\"",
                            json, stem, json, endings[0]);
}

tj_status tj_weights_path(const trijet_compiler *c, tj_arena *arena, const tj_source *source,
                          const char **path)
{
    *path = c->weights;
    if (*path && !tj_is_keras_source(source))
        return tj_fail(arena, "the option \"weights\" is for Keras models");
    if (!*path && is_json(source))
        *path = tj_json_text(c->config, "KerasH5");
    return !*path && is_json(source) ? find_weights(arena, source->path, path) : TJ_OK;
}

tj_status tj_read_weights(const trijet_compiler *c, tj_arena *arena, const tj_source *source,
                          tj_bytes *weights)
{
    const char *path;
    TJ_TRY(tj_weights_path(c, arena, source, &path));
    return path ? tj_read_file(arena, path, weights) : TJ_OK;
}

const char *tj_data_folder(tj_arena *arena, const tj_source *source)
{
    return source->path ? tj_parent(arena, source->path) : NULL;
}

static tj_status import_text(const trijet_compiler *c, tj_module *module, tj_bytes bytes,
                             tj_graph **graph)
{
    const char *text = tj_copy(module->arena, bytes.data, bytes.size);
    if (c->shapes.count)
        return tj_fail(module->arena, "shapes cannot be pinned in the text IR: edit its inputs");
    if (strlen(text) != bytes.size)
        return tj_fail(module->arena, "it has zero bytes, so it is not UTF-8 text");
    return tj_parse_graph(module, &c->registry->ops, text, graph);
}

static tj_status attach_samples(const trijet_compiler *compiler, tj_graph *graph)
{
    tj_arena *arena = graph->module->arena;
    tj_named_tensors ports = {0};
    tj_tensor *samples;
    for (int i = 0; i < graph->inputs.count; i++)
        TJ_TRY(tj_sample_port(arena, tj_input_name(graph, i), graph->inputs.at[i], &ports));
    TJ_TRY(tj_samples_arrange(arena, &compiler->samples, &ports, &samples));
    for (int i = 0; i < ports.count; i++) {
        int64_t count = tj_tensor_count(&samples[i]);
        if (!count)
            return tj_fail(arena, "there are none");
        for (int64_t at = 0; at < count; at++)
            if (!isfinite(tj_tensor_at(&samples[i], at)))
                return tj_fail(arena, "sample %lld of \"%s\" holds a NaN or an infinity",
                               (long long)(at / (count / samples[i].dims[0])), ports.at[i].name);
    }
    graph->module->samples = samples;
    return TJ_OK;
}

static tj_onnx_source onnx_source(const trijet_compiler *c, tj_arena *arena,
                                  const tj_source *source)
{
    return (tj_onnx_source){
        source->bytes.data, source->bytes.size, tj_data_folder(arena, source),
        c->shapes.at,       c->shapes.count,    c->constants.at,
        c->constants.count, c->untied,          .is_mapped = source->bytes.mapped};
}

tj_status tj_describe_source(const trijet_compiler *compiler, tj_arena *arena,
                             const tj_source *source, json_t **description)
{
    tj_onnx_source onnx = onnx_source(compiler, arena, source);
    TJ_TRY_IN(tj_describe_onnx(arena, &onnx, description), "reading %s",
              source->path ? source->path : "the model");
    return TJ_OK;
}

tj_onnx_needs tj_find_needs(const trijet_compiler *compiler, tj_arena *arena,
                            const tj_source *source)
{
    tj_onnx_source onnx = onnx_source(compiler, arena, source);
    tj_graph *graph;
    bool fails = !tj_is_text_source(source) && !tj_is_keras_source(source)
                 && tj_import_onnx(tj_module_new(arena), compiler->registry, &onnx, &graph);
    return fails ? onnx.needs : (tj_onnx_needs){0};
}

tj_status tj_import(const trijet_compiler *compiler, tj_arena *arena, const tj_source *source,
                    tj_graph **graph, tj_strings *external_files)
{
    tj_module *module = tj_module_new(arena);
    module->listener = tj_listener_new(compiler, arena);
    for (int i = 0; i < compiler->settings.count; i++)
        tj_put_attr(arena, &module->settings, compiler->settings.at[i]);
    if (compiler->constants.count && (tj_is_text_source(source) || tj_is_keras_source(source)))
        return tj_fail(arena, "constants can be given for the inputs of ONNX models only");
    if (compiler->untied.count && (tj_is_text_source(source) || tj_is_keras_source(source)))
        return tj_fail(arena, "sizes can be untied in ONNX models only");
    tj_onnx_source onnx = onnx_source(compiler, arena, source);
    tj_keras_source keras = {source->bytes, {0}, compiler->shapes.at, compiler->shapes.count};
    TJ_TRY(tj_read_weights(compiler, arena, source, &keras.weights));
    TJ_TRY_IN(tj_is_text_source(source) ? import_text(compiler, module, source->bytes, graph)
              : tj_is_keras_source(source)
                  ? tj_import_keras(module, &keras, graph)
                  : tj_import_onnx(module, compiler->registry, &onnx, graph),
              "reading %s", source->path ? source->path : "the model");
    TJ_TRY_IN(compiler->samples.count ? attach_samples(compiler, *graph) : TJ_OK, "samples");
    if (external_files)
        *external_files = onnx.external_files;
    return TJ_OK;
}
