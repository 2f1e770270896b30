/* The life of a model: compiled or loaded, described, saved, freed. */
#include "driver/model.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "codegen/library.h"
#include "driver/emulation.h"
#include "driver/error.h"
#include "driver/pipeline.h"
#include "driver/project.h"

typedef struct {
    const trijet_compiler *compiler; /* null to load `folder` */
    tj_source source;
    const char *folder;
    trijet_model *model;
} request;

static _Thread_local bool runs_alone;

void tj_run_alone(bool is_alone)
{
    runs_alone = is_alone;
}

static int acquire_unless_alone(int threads, int64_t nanoseconds)
{
    return runs_alone ? 0 : trijet_pool_1.acquire(threads, nanoseconds);
}

static tj_status start(tj_arena *scratch, trijet_model *model)
{
    const tj_folder *folder = &model->folder;
    const char *entry = tj_json_text(folder->manifest, "entry");
    TJ_TRY_IN(tj_signature_read(&model->arena, folder->manifest, &model->signature), "%s",
              folder->path);
    if (!entry)
        return tj_fail(scratch, "%s: the manifest names no \"entry\"", folder->path);
    tj_library library = {tj_path(scratch, folder->path, folder->library.name),
                          folder->library.contents};
    library.copied = !folder->cached || access(library.path, X_OK) != 0; /* a noexec mount */
    TJ_TRY_IN(tj_emulator_read(&model->arena, folder->manifest, &model->emulator), "%s",
              folder->path);
    const char *emulator = tj_json_text(json_object_get(folder->manifest, "emulator"), "entry");
    void *address;
    TJ_TRY(tj_library_load(&model->arena, &library, emulator ? emulator : entry, &address));
    model->emulator.entry = emulator ? address : NULL;
    model->entry = emulator ? model->emulator.entry->entry : address;
    const char *device_entry = tj_json_text(folder->manifest, "device_entry");
    if (device_entry)
        TJ_TRY(tj_library_symbol(scratch, model->entry, device_entry, (void **)&model->device));
    rt_model *weights = NULL;
    model->pool = (rt_pool){acquire_unless_alone, trijet_pool_1.run, trijet_pool_1.release};
    int code = model->entry->load(tj_path(scratch, folder->path, folder->weights.name),
                                  &model->pool, &weights);
    if (code)
        return tj_fail(scratch, "cannot load the model: %s", model->entry->message(code));
    model->weights = weights;
    return TJ_OK;
}

static tj_status build(tj_arena *scratch, request *r, tj_arena *arena, tj_folder *folder)
{
    if (r->source.path)
        TJ_TRY(tj_source_read(scratch, r->source.path, &r->source));
    return tj_build(r->compiler, scratch, &r->source, arena, folder);
}

static tj_status open_model(tj_arena *scratch, void *argument)
{
    request *r = argument;
    trijet_model *model = r->model;
    if (r->compiler) {
        TJ_TRY(build(scratch, r, &model->arena, &model->folder));
    } else {
        TJ_TRY(tj_lock_folder(scratch, r->folder, false));
        TJ_TRY(tj_folder_read(&model->arena, r->folder, &model->folder));
    }
    return start(scratch, model);
}

static trijet_error *new_model(request r, trijet_model **model)
{
    r.model = calloc(1, sizeof *r.model);
    if (r.model)
        pthread_mutex_init(&r.model->simulating, NULL);
    trijet_error *error =
        r.model ? tj_enter(&r.model->arena, open_model, &r) : tj_error("out of memory");
    if (error)
        trijet_free(r.model);
    *model = error ? NULL : r.model;
    return error;
}

trijet_error *trijet_compile(trijet_compiler *compiler, const char *path, trijet_model **model)
{
    return new_model((request){compiler, {path}}, model);
}

trijet_error *trijet_compile_bytes(trijet_compiler *compiler, const void *onnx, size_t size,
                                   trijet_model **model)
{
    return new_model((request){compiler, {.bytes = {onnx, size}}}, model);
}

trijet_error *trijet_load(const char *folder, trijet_model **model)
{
    return new_model((request){.folder = folder}, model);
}

static tj_status save_and_tell(tj_arena *scratch, const tj_folder *folder, const char *path,
                               void (*warn)(void *, const char *), void *context)
{
    const char *notice = NULL;
    TJ_TRY(tj_folder_save(scratch, folder, path, &notice));
    if (notice && warn)
        warn(context, notice);
    return TJ_OK;
}

static tj_status compile_to(tj_arena *scratch, void *argument)
{
    request *r = argument;
    tj_folder folder;
    TJ_TRY(build(scratch, r, scratch, &folder));
    TJ_TRY(
        save_and_tell(scratch, &folder, r->folder, r->compiler->warn, r->compiler->warn_context));
    return tj_project_archive(scratch, &folder, r->folder);
}

trijet_error *trijet_compile_to(trijet_compiler *compiler, const char *path, const char *folder)
{
    return tj_enter(NULL, compile_to, &(request){compiler, {path}, folder});
}

static tj_status save(tj_arena *scratch, void *argument)
{
    const request *r = argument;
    return save_and_tell(scratch, &r->model->folder, r->folder, r->model->warn,
                         r->model->warn_context);
}

trijet_error *trijet_save(const trijet_model *model, const char *folder)
{
    return tj_enter(NULL, save, &(request){.folder = folder, .model = (trijet_model *)model});
}

void trijet_on_model_warning(trijet_model *model, void (*warn)(void *context, const char *message),
                             void *context)
{
    model->warn = warn;
    model->warn_context = context;
}

void trijet_free(trijet_model *model)
{
    if (!model)
        return;
    tj_free_seats(model);
    if (model->weights)
        model->entry->unload(model->weights);
    tj_arena_release(&model->arena);
    pthread_mutex_destroy(&model->simulating);
    free(model);
}

const trijet_port *trijet_inputs(const trijet_model *model, int *count)
{
    *count = model->signature.input_count;
    return model->signature.inputs;
}

const trijet_port *trijet_outputs(const trijet_model *model, int *count)
{
    *count = model->signature.output_count;
    return model->signature.outputs;
}

const char *trijet_explain(const trijet_model *model)
{
    return model->folder.manifest_text;
}

double trijet_flops(const trijet_model *model)
{
    const json_t *kernels = json_object_get(model->folder.manifest, "kernels");
    double flops = 0;
    for (size_t i = 0; i < json_array_size(kernels); i++)
        flops += json_number_value(json_object_get(json_array_get(kernels, i), "flops"));
    return flops;
}

typedef struct {
    const tj_signature *signature;
    const char *name;
    int *index;
} search;

static tj_status find_input(tj_arena *scratch, void *argument)
{
    const search *s = argument;
    tj_strings names = {0};
    for (*s->index = 0; *s->index < s->signature->input_count; ++*s->index) {
        const char *name = s->signature->inputs[*s->index].name;
        if (!strcmp(name, s->name))
            return TJ_OK;
        TJ_PUSH(scratch, names, tj_format(scratch, "\"%s\"", name));
    }
    return tj_fail(scratch, "the model has no input \"%s\"; it takes %s", s->name,
                   names.count ? tj_join(scratch, &names, ", ") : "none");
}

trijet_error *trijet_find_input(const trijet_model *model, const char *name, int *index)
{
    return tj_enter(NULL, find_input, &(search){&model->signature, name, index});
}
