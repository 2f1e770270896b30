#include "driver/pipeline.h"

#include <malloc.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/template.h"
#include "codegen/cc.h"
#include "codegen/manifest.h"
#include "driver/cache.h"
#include "driver/design.h"
#include "driver/error.h"
#include "driver/outline.h"
#include "driver/project.h"
#include "driver/samples.h"
#include "import/keras/keras.h"
#include "trijet/text.h"
#include "tune/records.h"

tj_status tj_source_read(tj_arena *arena, const char *path, tj_source *source)
{
    source->path = path;
    return tj_read_file(arena, path, &source->bytes);
}

static bool is_text(const tj_source *source)
{
    return source->path && tj_has_suffix(source->path, ".tj");
}

static bool is_json(const tj_source *source)
{
    return source->path && tj_has_suffix(source->path, ".json");
}

static bool is_keras(const tj_source *source)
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
    if (*path && !is_keras(source))
        return tj_fail(arena, "the option \"weights\" is for Keras models");
    if (!*path && is_json(source))
        *path = tj_json_text(c->config, "KerasH5");
    return !*path && is_json(source) ? find_weights(arena, source->path, path) : TJ_OK;
}

static tj_status read_weights(const trijet_compiler *c, tj_arena *arena, const tj_source *source,
                              tj_bytes *weights)
{
    const char *path;
    TJ_TRY(tj_weights_path(c, arena, source, &path));
    return path ? tj_read_file(arena, path, weights) : TJ_OK;
}

static const char *data_folder(tj_arena *arena, const tj_source *source)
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

typedef struct {
    tj_listener hooks;
    const trijet_compiler *compiler;
    tj_arena *arena;
    tj_strings warnings; /* kept with the result, for the cache to give again */
} listener;

static void pass_on_progress(const void *context, const char *stage, int done, int total)
{
    tj_report(&((const listener *)context)->compiler->progress, stage, done, total);
}

static void pass_on_warning(const void *context, const char *message)
{
    listener *l = (listener *)context;
    int before = l->warnings.count;
    tj_add_unique(l->arena, &l->warnings, tj_format(l->arena, "%s", message));
    if (l->warnings.count > before)
        tj_warn(l->compiler, message);
}

static bool ask_whether_to_stop(const void *context)
{
    const trijet_compiler *compiler = ((const listener *)context)->compiler;
    return compiler->should_stop && compiler->should_stop(compiler->stop_context);
}

static const tj_listener *new_listener(const trijet_compiler *compiler, tj_arena *arena)
{
    listener *l = TJ_NEW(arena, listener, 1);
    *l = (listener){{pass_on_progress, pass_on_warning, l, ask_whether_to_stop}, compiler, arena};
    return &l->hooks;
}

static json_t *warnings_given(const tj_module *module)
{
    const tj_strings *warnings = &((const listener *)module->listener->context)->warnings;
    json_t *list = json_array();
    for (int i = 0; i < warnings->count; i++)
        if (json_array_append_new(list, json_string(warnings->at[i]))) /* it is not UTF-8 */
            json_array_append_new(list, json_string(tj_quoted(module->arena, warnings->at[i])));
    return list;
}

static void warn_again(const trijet_compiler *compiler, const tj_folder *folder)
{
    const json_t *warnings = json_object_get(folder->manifest, "warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++)
        tj_warn(compiler, json_string_value(json_array_get(warnings, i)));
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
        source->bytes.data, source->bytes.size, data_folder(arena, source),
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
    bool fails = !is_text(source) && !is_keras(source)
                 && tj_import_onnx(tj_module_new(arena), compiler->registry, &onnx, &graph);
    return fails ? onnx.needs : (tj_onnx_needs){0};
}

tj_status tj_import(const trijet_compiler *compiler, tj_arena *arena, const tj_source *source,
                    tj_graph **graph, tj_strings *external_files)
{
    tj_module *module = tj_module_new(arena);
    module->listener = new_listener(compiler, arena);
    for (int i = 0; i < compiler->settings.count; i++)
        tj_put_attr(arena, &module->settings, compiler->settings.at[i]);
    if (compiler->constants.count && (is_text(source) || is_keras(source)))
        return tj_fail(arena, "constants can be given for the inputs of ONNX models only");
    if (compiler->untied.count && (is_text(source) || is_keras(source)))
        return tj_fail(arena, "sizes can be untied in ONNX models only");
    tj_onnx_source onnx = onnx_source(compiler, arena, source);
    tj_keras_source keras = {source->bytes, {0}, compiler->shapes.at, compiler->shapes.count};
    TJ_TRY(read_weights(compiler, arena, source, &keras.weights));
    TJ_TRY_IN(is_text(source)    ? import_text(compiler, module, source->bytes, graph)
              : is_keras(source) ? tj_import_keras(module, &keras, graph)
                                 : tj_import_onnx(module, compiler->registry, &onnx, graph),
              "reading %s", source->path ? source->path : "the model");
    TJ_TRY_IN(compiler->samples.count ? attach_samples(compiler, *graph) : TJ_OK, "samples");
    if (external_files)
        *external_files = onnx.external_files;
    return TJ_OK;
}

static const tj_attr *setting(const trijet_compiler *c, const char *name)
{
    return tj_find_attr(c->settings.at, c->settings.count, name);
}

static void print_array(tj_text *text, const char *role, const char *name, const tj_tensor *array)
{
    tj_arena *arena = text->arena;
    tj_print(text, "\n%s %s %s %s", role, name ? tj_quoted(arena, name) : "",
             tj_digest(arena, tj_npy_header(arena, array)),
             tj_digest(arena, (tj_bytes){array->blob->data, array->blob->size}));
}

static tj_status cache_key(const trijet_compiler *c, tj_arena *arena, const tj_source *source,
                           const char **key)
{
    const char *cc;
    tj_text text = {.arena = arena};
    TJ_TRY(tj_cc_identity(arena, &cc));
    tj_print(&text, "%s\n%s\n%s %s\n%s\n%s\n", tj_build_id, cc, is_text(source) ? "text" : "onnx",
             tj_digest(arena, source->bytes), c->target->name,
             tj_join(arena, &c->plugin_digests, " "));
    for (const tj_attr *s = c->settings.at; s < c->settings.at + c->settings.count; s++)
        tj_print(&text, "%s = %s\n", s->name, tj_attr_text(arena, s));
    tj_bytes weights = {0}, tuning = {0};
    TJ_TRY(read_weights(c, arena, source, &weights));
    tj_print(&text, "%d %s\n", is_keras(source), tj_digest(arena, weights));
    TJ_TRY(setting(c, "tuning") ? tj_read_file(arena, setting(c, "tuning")->text, &tuning) : TJ_OK);
    tj_print(&text, "%s %s\n", tj_digest(arena, tuning),
             setting(c, "tune")->i ? tj_device_name(arena) : "");
    for (int i = 0; i < c->shapes.count; i++) {
        tj_print(&text, "\n%s", tj_quoted(arena, c->shapes.at[i].input));
        for (int axis = 0; axis < c->shapes.at[i].rank; axis++)
            tj_print(&text, " %lld", (long long)c->shapes.at[i].dims[axis]);
    }
    for (int i = 0; i < c->untied.count; i++)
        tj_print(&text, "\nuntie %s", tj_quoted(arena, c->untied.at[i]));
    for (int i = 0; i < c->constants.count; i++)
        print_array(&text, "constant", c->constants.at[i].input, &c->constants.at[i].value);
    for (int i = 0; i < c->samples.count; i++)
        print_array(&text, "samples", c->samples.at[i].name, &c->samples.at[i].tensor);
    TJ_TRY(tj_project_key(c, &text));
    *key = tj_digest(arena, tj_bytes_of(tj_string(&text)));
    return TJ_OK;
}

static tj_status write_manifest(const trijet_compiler *c, const tj_module *module,
                                const tj_product_files *product, const tj_strings *external_files,
                                const char *folder)
{
    tj_arena *arena = module->arena;
    tj_bytes weights;
    TJ_TRY(tj_read_file(arena, tj_path(arena, folder, tj_json_text(product->manifest, "weights")),
                        &weights));
    json_t *files = json_array();
    for (int i = 0; i < product->files.count; i++)
        json_array_append_new(files, json_string(product->files.at[i].name));
    json_array_append_new(files, json_string(product->library)); /* last, so newest for make */
    json_t *manifest =
        json_pack("{si ss ss ss so ss}", "format", TJ_FORMAT, "trijet", TRIJET_VERSION, "target",
                  c->target->name, "name", setting(c, "name")->text, "files", files, "weights_hash",
                  tj_digest(arena, weights));
    json_t *external = json_array();
    for (int i = 0; i < external_files->count; i++)
        json_array_append_new(external, json_string(external_files->at[i]));
    char *text = NULL;
    if (!json_object_set_new(tj_json_keep(arena, manifest), "external_data", external)
        && !json_object_update(manifest, product->manifest)
        && !json_object_update(manifest, tj_outline_flows(module, c->registry))
        && !json_object_set_new(manifest, "warnings", warnings_given(module)))
        text = json_dumps(manifest, JSON_INDENT(1));
    if (!text)
        return tj_fail(arena, "out of memory");
    tj_defer(arena, free, text);
    return tj_write_file(arena, tj_path(arena, folder, TJ_MANIFEST), 0666,
                         (tj_bytes[]){tj_bytes_of(text), tj_bytes_of("\n")}, 2);
}

typedef struct {
    const trijet_compiler *compiler;
    const tj_source *source;
    tj_arena *scratch;
    tj_cache cache;     /* its path is null when it is not used */
    const char *folder; /* to build in */
    const char *entry;  /* of the cache, if the result belongs there */
} build;

static tj_status choose_entry(build *b, const tj_strings *external_files)
{
    const char *key = NULL;
    TJ_TRY(cache_key(b->compiler, b->scratch, b->source, &key));
    if (strcmp(key, b->cache.key) != 0)
        return tj_fail(b->scratch, "the model was changed while it was being read");
    return tj_cache_entry(b->scratch, &b->cache, external_files, &b->entry);
}

static tj_status compile(tj_arena *arena, void *argument)
{
    build *b = argument;
    const trijet_compiler *c = b->compiler;
    tj_graph *graph = NULL;
    tj_strings external_files = {0};
    tj_product_files product = {0};
    tj_report(&c->progress, "reading", 0, 1);
    TJ_TRY(tj_import(c, arena, b->source, &graph, &external_files));
    TJ_TRY(tj_refuse_inner_ops(graph));
    TJ_TRY(b->cache.path ? choose_entry(b, &external_files) : TJ_OK);
    tj_cache cache = {0};
    if (setting(c, "tune")->i && !tj_cache_open(arena, &cache))
        tj_put_attr(arena, &graph->module->settings, TJ_TEXT("tuning_cache", cache.path));
    json_t *rows = c->target->hardware ? NULL : tj_json_keep(arena, tj_rows_json(graph));
    json_t *layers = c->target->hardware ? NULL : tj_outline_layers(graph);
    tj_report(&c->progress, "optimizing", 0, 1);
    TJ_TRY(c->target->hardware
               ? tj_design(c, graph)
               : tj_apply_flow(c->registry, graph, c->target->flow, TJ_REAPPLY_SINGLE));
    if (c->target->hardware && c->target->hardware->check)
        TJ_TRY(c->target->hardware->check(graph));
    tj_report(&c->progress, "generating", 0, 1);
    tj_put_attr(arena, &graph->module->settings, TJ_INT("last_write", 1));
    TJ_TRY(c->target->write(graph, &product));
    TJ_TRY(c->target->hardware ? tj_project_build(c, graph, b->folder, &product)
                               : tj_cc_build(arena, &product, b->folder, &c->progress));
    if (rows)
        json_object_set(product.manifest, "rows", rows);
    if (layers)
        json_object_set(product.manifest, "graph", layers);
    return write_manifest(c, graph->module, &product, &external_files, b->folder);
}

static void go_without_cache(build *b, tj_status reason)
{
    tj_warn(b->compiler, tj_wrap(reason, "compiling without the cache")->message);
    b->cache.path = NULL;
}

tj_status tj_build(const trijet_compiler *compiler, tj_arena *scratch, const tj_source *source,
                   tj_arena *arena, tj_folder *folder)
{
    build b = {compiler, source, scratch, {.data_folder = data_folder(scratch, source)}};
    tj_status trouble;
    if (!compiler->target->hardware
        && (setting(compiler, "config") || setting(compiler, "tolerance")
            || compiler->samples.count))
        return tj_fail(scratch,
                       "config, samples and tolerance are for FPGA targets, and the target is %s",
                       compiler->target->name);
    TJ_TRY(tj_check_options(compiler, scratch));
    bool writes_tuning = setting(compiler, "tune")->i && setting(compiler, "tuning");
    if (compiler->registry->changes == compiler->known_changes && !writes_tuning) {
        TJ_TRY(cache_key(compiler, scratch, source, &b.cache.key));
        if ((trouble = tj_cache_open(scratch, &b.cache)))
            go_without_cache(&b, trouble);
    }
    if (b.cache.path && tj_cache_find(scratch, &b.cache, arena, folder)) {
        warn_again(compiler, folder);
        return TJ_OK;
    }
    if (b.cache.path && (trouble = tj_temporary_folder(scratch, b.cache.path, &b.folder)))
        go_without_cache(&b, trouble);
    TJ_TRY(b.cache.path ? TJ_OK : tj_temporary_folder(scratch, NULL, &b.folder));
    /* The compiler's memory goes back to the system before the model takes its own. */
    trijet_error *error = tj_enter(NULL, compile, &b);
    malloc_trim(0);
    TJ_TRY(tj_status_of(scratch, error));
    TJ_TRY(tj_folder_read(arena, b.folder, folder));
    return b.entry ? tj_cache_store(scratch, &b.cache, b.entry, arena, folder) : TJ_OK;
}
