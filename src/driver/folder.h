/* Built models on disk: a manifest, and the files that it lists. docs/formats.md describes them. */
#ifndef TJ_DRIVER_FOLDER_H
#define TJ_DRIVER_FOLDER_H

#include <jansson.h>

#include "base/files.h"
#include "base/json.h"

#define TJ_MANIFEST "manifest.json"
#define TJ_DESIGN "design.tj"
#define TJ_PROJECT_CONFIG "hls4ml_config.yml"
enum { TJ_FORMAT = 1 };

typedef struct {
    const char *name;
    tj_bytes contents;
    const char *digest;
} tj_stored_file;

/* It stays whole when the folder that it was read from is replaced or removed. */
typedef struct {
    const char *path;
    bool cached; /* nothing changes its files in place */
    json_t *manifest;
    const char *manifest_text;
    TJ_VEC(tj_stored_file) files; /* the manifest first */
    tj_stored_file library, weights;
} tj_folder;

tj_status tj_folder_read(tj_arena *arena, const char *path, tj_folder *folder);
/* Null if it has none of that name. */
const tj_stored_file *tj_folder_file(const tj_folder *folder, const char *name);
/* `notice` may be null. It is left alone unless there is something to tell the user. */
tj_status tj_folder_save(tj_arena *scratch, const tj_folder *folder, const char *path,
                         const char **notice);

/* The files that a manifest of any format version lists, all inside its folder, and their
 * hashes, which only a project has. */
tj_status tj_manifest_files(tj_arena *arena, tj_bytes text, tj_strings *files,
                            const json_t **hashes);

#endif
