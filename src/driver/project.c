#include "driver/project.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "codegen/cc.h"
#include "codegen/model_files.h"
#include "driver/samples.h"
#include "import/config/config.h"
#include "targets/fpga/fpga.h"
#include "trijet/text.h"

#define EMULATOR "emulator"

static const struct {
    const char *key, *file;
    bool is_input;
} test_bench[] = {
    {"InputData", "tb_data/tb_input_features.dat", true},
    {"OutputPredictions", "tb_data/tb_output_predictions.dat", false},
};

tj_status tj_project_key(const trijet_compiler *compiler, tj_text *key)
{
    for (int i = 0; i < TJ_COUNT(test_bench); i++) {
        const char *path = tj_json_text(compiler->config, test_bench[i].key);
        tj_bytes data = {0};
        if (!path && json_object_get(compiler->config, test_bench[i].key))
            return tj_fail(key->arena, "%s must be the name of a file", test_bench[i].key);
        TJ_TRY_IN(path ? tj_read_file(key->arena, path, &data) : TJ_OK, "%s", test_bench[i].key);
        tj_print(key, "%s\n", tj_digest(key->arena, data));
    }
    return TJ_OK;
}

static tj_status test_bench_text(const tj_graph *design, const char *path, bool is_input,
                                 const char **text)
{
    tj_arena *arena = design->module->arena;
    tj_named_tensors arrays, ports = {0};
    tj_tensor *samples;
    for (int i = 0; i < (is_input ? design->inputs.count : design->output->input_count); i++) {
        TJ_TRY(tj_sample_port(arena, (is_input ? tj_input_name : tj_output_name)(design, i),
                              is_input ? design->inputs.at[i] : design->output->in[i], &ports));
        ports.at[i].tensor.elem = TJ_ELEM(TJ_F64);
    }
    TJ_TRY(tj_samples_read(arena, path, &arrays));
    TJ_TRY_IN(tj_samples_arrange(arena, &arrays, &ports, &samples), "%s", path);
    *text = tj_samples_text(arena, samples, ports.count);
    return TJ_OK;
}

static tj_status list_project(const trijet_compiler *c, const tj_graph *design,
                              tj_product_files *project)
{
    tj_arena *arena = design->module->arena;
    TJ_TRY(c->target->hardware->write(design, project));
    for (int i = 0; i < TJ_COUNT(test_bench); i++) {
        const char *path = tj_json_text(c->config, test_bench[i].key), *text = NULL;
        TJ_TRY_IN(path ? test_bench_text(design, path, test_bench[i].is_input, &text) : TJ_OK, "%s",
                  test_bench[i].key);
        if (text)
            tj_add_text_file(arena, project, test_bench[i].file, text, NULL);
    }
    tj_add_text_file(arena, project, TJ_PROJECT_CONFIG, tj_yaml_text(arena, c->config), NULL);
    tj_add_text_file(arena, project, TJ_DESIGN, tj_graph_text(design), NULL);
    return TJ_OK;
}

static tj_status write_project(tj_arena *arena, const tj_product_files *project, const char *folder)
{
    for (const tj_file *f = project->files.at; f < project->files.at + project->files.count; f++) {
        TJ_TRY(tj_make_folder(arena, tj_parent(arena, tj_path(arena, folder, f->name)), 0777));
        TJ_TRY(tj_write_pieces(arena, f, folder));
    }
    return TJ_OK;
}

static void move_into_emulator(tj_arena *arena, tj_product_files *product)
{
    static const char *const keys[] = {"library", "weights"};
    for (int i = 0; i < product->files.count; i++)
        product->files.at[i].name = tj_path(arena, EMULATOR, product->files.at[i].name);
    product->library = tj_path(arena, EMULATOR, product->library);
    for (int i = 0; i < TJ_COUNT(keys); i++)
        json_object_set_new(
            product->manifest, keys[i],
            json_string(tj_path(arena, EMULATOR, tj_json_text(product->manifest, keys[i]))));
}

static tj_status add_hash(tj_arena *arena, json_t *hashes, const char *folder, const char *name)
{
    tj_bytes contents;
    TJ_TRY(tj_read_file(arena, tj_path(arena, folder, name), &contents));
    json_object_set_new(hashes, name, json_string(tj_digest(arena, contents)));
    return TJ_OK;
}

tj_status tj_project_build(const trijet_compiler *compiler, const tj_graph *design,
                           const char *folder, tj_product_files *product)
{
    tj_arena *arena = design->module->arena;
    tj_product_files project = {0};
    TJ_TRY(list_project(compiler, design, &project));
    TJ_TRY(write_project(arena, &project, folder));
    TJ_TRY(tj_make_folder(arena, tj_path(arena, folder, EMULATOR), 0777));
    TJ_TRY(tj_cc_build(arena, product, tj_path(arena, folder, EMULATOR), &compiler->progress));
    move_into_emulator(arena, product);
    for (int i = 0; i < project.files.count; i++)
        TJ_PUSH(arena, product->files, project.files.at[i]);
    json_t *hashes = json_object();
    json_object_update(product->manifest, project.manifest);
    json_object_set(product->manifest, "layers", tj_fpga_explain(design));
    json_object_set_new(product->manifest, "config", json_deep_copy(compiler->config));
    json_object_set_new(product->manifest, "hashes", hashes);
    for (int i = 0; i < product->files.count; i++)
        TJ_TRY(add_hash(arena, hashes, folder, product->files.at[i].name));
    return add_hash(arena, hashes, folder, product->library);
}

tj_status tj_project_archive(tj_arena *arena, const tj_folder *folder, const char *path)
{
    const json_t *config = json_object_get(folder->manifest, "config");
    if (!json_is_true(json_object_get(json_object_get(config, "WriterConfig"), "WriteTar")))
        return TJ_OK;
    const char *tar = tj_find_program(arena, "tar");
    char *absolute = realpath(path, NULL);
    tj_defer(arena, free, absolute);
    if (!tar || !absolute)
        return tj_fail(arena, "WriteTar needs the program tar, which is not on the PATH");
    tj_strings command = {0};
    const char *words[] = {tar, "-czf", tj_format(arena, "%s.tar.gz", absolute), "--"};
    for (int i = 0; i < TJ_COUNT(words) + folder->files.count; i++)
        TJ_PUSH(arena, command,
                i < TJ_COUNT(words) ? words[i] : folder->files.at[i - TJ_COUNT(words)].name);
    TJ_PUSH(arena, command, NULL);
    return tj_run_commands(arena, path, &command, 1, NULL, "archiving");
}

static tj_status target_of(tj_arena *arena, const char *folder, const tj_target **target)
{
    const char *path = tj_path(arena, folder, TJ_MANIFEST);
    json_t *manifest = tj_json_keep(arena, json_load_file(path, 0, NULL));
    const char *name = tj_json_text(manifest, "target");
    *target = tj_default_hardware_target();
    if (!tj_is_folder(folder))
        return tj_fail(arena, "%s is not a folder: write the project first", folder);
    TJ_TRY(name ? tj_find_target(arena, name, target) : TJ_OK);
    if (!(*target)->hardware || !(*target)->hardware->build || !(*target)->hardware->report)
        return tj_fail(arena, "%s is for the target %s, which has no such step", folder, name);
    return TJ_OK;
}

tj_status tj_project_synthesize(tj_arena *arena, const char *folder, tj_build_steps steps)
{
    const tj_target *target;
    TJ_TRY(target_of(arena, folder, &target));
    return target->hardware->build(arena, folder, steps);
}

tj_status tj_project_report(tj_arena *arena, const char *folder, json_t **report)
{
    const tj_target *target;
    TJ_TRY(target_of(arena, folder, &target));
    return target->hardware->report(arena, folder, report);
}
