/* Reading a built model's folder. */
#include "driver/folder.h"

#include <string.h>
#include <unistd.h>

#include "trijet/trijet.h"

static bool is_plain_name(const char *name)
{
    return name && *name && !strchr("./", *name) && !strstr(name, "/.")
           && strcmp(name, TJ_MANIFEST) != 0;
}

static tj_status parse_json(tj_arena *arena, tj_bytes text, json_t **manifest)
{
    json_error_t error;
    if (!(*manifest = tj_json_keep(arena, json_loadb(text.data, text.size, 0, &error))))
        return tj_fail(arena, "line %d: %s", error.line, error.text);
    if (!json_is_integer(json_object_get(*manifest, "format")))
        return tj_fail(arena, "it is not a manifest that trijet wrote");
    return TJ_OK;
}

static tj_status list_files(tj_arena *arena, const json_t *manifest, tj_strings *files)
{
    const json_t *names = json_object_get(manifest, "files");
    if (!tj_json_text(manifest, "trijet") || !json_is_array(names))
        return tj_fail(arena, "it is not a manifest that trijet wrote");
    *files = (tj_strings){0};
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (!is_plain_name(name))
            return tj_fail(arena, "entry %zu of \"files\" is not a plain file name", i);
        tj_add_unique(arena, files, name);
    }
    return TJ_OK;
}

tj_status tj_manifest_files(tj_arena *arena, tj_bytes text, tj_strings *files,
                            const json_t **hashes)
{
    json_t *manifest;
    TJ_TRY(parse_json(arena, text, &manifest));
    *hashes = json_object_get(manifest, "hashes");
    return list_files(arena, manifest, files);
}

static tj_status read_manifest(tj_arena *arena, tj_folder *folder, tj_strings *names)
{
    tj_bytes text = folder->files.at[0].contents;
    TJ_TRY(parse_json(arena, text, &folder->manifest));
    folder->manifest_text = tj_copy(arena, text.data, text.size);
    json_int_t format = json_integer_value(json_object_get(folder->manifest, "format"));
    if (format != TJ_FORMAT)
        return tj_fail(arena,
                       "it has format version %lld, and trijet " TRIJET_VERSION " reads version "
                       "%d: upgrade trijet, or compile the model again",
                       format, TJ_FORMAT);
    return list_files(arena, folder->manifest, names);
}

static tj_status add_file(tj_arena *arena, tj_folder *folder, const char *name)
{
    tj_stored_file file = {name};
    TJ_TRY(tj_read_file(arena, tj_path(arena, folder->path, name), &file.contents));
    file.digest = tj_digest(arena, file.contents);
    TJ_PUSH(arena, folder->files, file);
    return TJ_OK;
}

const tj_stored_file *tj_folder_file(const tj_folder *folder, const char *name)
{
    for (int i = 0; i < folder->files.count; i++)
        if (!strcmp(folder->files.at[i].name, name))
            return &folder->files.at[i];
    return NULL;
}

static tj_status find_file(tj_arena *arena, const tj_folder *folder, const char *role,
                           tj_stored_file *file)
{
    const char *name = tj_json_text(folder->manifest, role);
    const tj_stored_file *found = name ? tj_folder_file(folder, name) : NULL;
    if (found) {
        *file = *found;
        return TJ_OK;
    }
    return tj_fail(arena, "%s lacks the model's %s, %s", folder->path, role,
                   name ? name : "which its manifest does not name");
}

tj_status tj_folder_read(tj_arena *arena, const char *path, tj_folder *folder)
{
    tj_strings names = {0};
    *folder = (tj_folder){.path = tj_format(arena, "%s", path)};
    TJ_TRY_IN(add_file(arena, folder, TJ_MANIFEST), "%s is not a built model", path);
    TJ_TRY_IN(read_manifest(arena, folder, &names), "%s", tj_path(arena, path, TJ_MANIFEST));
    /* Users may edit or drop the sources, and rebuild the library. */
    for (int i = 0; i < names.count; i++)
        if (access(tj_path(arena, path, names.at[i]), F_OK) == 0)
            TJ_TRY(add_file(arena, folder, names.at[i]));
    TJ_TRY(find_file(arena, folder, "library", &folder->library));
    TJ_TRY(find_file(arena, folder, "weights", &folder->weights));
    const char *digest = tj_json_text(folder->manifest, "weights_hash");
    if (!digest || strcmp(digest, folder->weights.digest) != 0)
        return tj_fail(arena, "%s is damaged, or belongs to another model",
                       tj_path(arena, path, folder->weights.name));
    return TJ_OK;
}
