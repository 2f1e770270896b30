#include "driver/pipeline.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "codegen/cc.h"
#include "codegen/manifest.h"
#include "driver/cache.h"
#include "driver/design.h"
#include "driver/error.h"
#include "driver/listener.h"
#include "driver/outline.h"
#include "driver/project.h"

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
                  c->target->name, "name", tj_option_of(c, "name")->text, "files", files,
                  "weights_hash", tj_digest(arena, weights));
    json_t *external = json_array();
    for (int i = 0; i < external_files->count; i++)
        json_array_append_new(external, json_string(external_files->at[i]));
    char *text = NULL;
    if (!json_object_set_new(tj_json_keep(arena, manifest), "external_data", external)
        && !json_object_update(manifest, product->manifest)
        && !json_object_update(manifest, tj_outline_flows(module, c->registry))
        && !json_object_set_new(manifest, "warnings", tj_warnings_given(module)))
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
    TJ_TRY(tj_build_key(b->compiler, b->scratch, b->source, &key));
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
    if (tj_option_of(c, "tune")->i && !tj_cache_open(arena, &cache))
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
    build b = {compiler, source, scratch, {.data_folder = tj_data_folder(scratch, source)}};
    tj_status trouble;
    if (!compiler->target->hardware
        && (tj_option_of(compiler, "config") || tj_option_of(compiler, "tolerance")
            || compiler->samples.count))
        return tj_fail(scratch,
                       "config, samples and tolerance are for FPGA targets, and the target is %s",
                       compiler->target->name);
    TJ_TRY(tj_check_options(compiler, scratch));
    bool writes_tuning = tj_option_of(compiler, "tune")->i && tj_option_of(compiler, "tuning");
    if (compiler->registry->changes == compiler->known_changes && !writes_tuning) {
        TJ_TRY(tj_build_key(compiler, scratch, source, &b.cache.key));
        if ((trouble = tj_cache_open(scratch, &b.cache)))
            go_without_cache(&b, trouble);
    }
    if (b.cache.path && tj_cache_find(scratch, &b.cache, arena, folder)) {
        tj_warn_again(compiler, folder);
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
