/* Saving a built model into a folder that may hold an earlier model and the user's own files.
 *
 * All that can run out of space happens in a staging folder. Then come only renames, which are
 * undone if one fails: the old files out, the manifest over, the new files in. So a kill leaves no
 * mixture of two models, and no file that the manifest does not list. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "driver/folder.h"

#define STAGE ".trijet-staging"

typedef struct {
    const char *from, *to;
} move;

typedef TJ_VEC(move) moves;

static bool contains(const tj_strings *names, const char *name)
{
    for (int i = 0; i < names->count; i++)
        if (!strcmp(names->at[i], name))
            return true;
    return false;
}

/* The files of the model that is there, its manifest last. */
static tj_status earlier_files(tj_arena *arena, const char *path, tj_strings *earlier)
{
    struct stat about;
    tj_strings listed = {0};
    tj_bytes text;
    const char *manifest = tj_path(arena, path, TJ_MANIFEST);
    if (lstat(manifest, &about) != 0)
        return TJ_OK;
    TJ_TRY(tj_read_file(arena, manifest, &text));
    TJ_TRY_IN(tj_manifest_files(arena, text, &listed), "will not overwrite %s", manifest);
    for (int i = 0; i < listed.count; i++)
        if (lstat(tj_path(arena, path, listed.at[i]), &about) == 0 && !S_ISDIR(about.st_mode))
            TJ_PUSH(arena, *earlier, listed.at[i]);
    TJ_PUSH(arena, *earlier, TJ_MANIFEST);
    return TJ_OK;
}

static tj_status refuse_clashes(tj_arena *arena, const tj_folder *folder, const char *path,
                                const tj_strings *earlier)
{
    for (int i = 0; i < folder->files.count; i++) {
        struct stat about;
        const char *name = folder->files.at[i].name, *file = tj_path(arena, path, name);
        if (lstat(file, &about) == 0 && !contains(earlier, name))
            return tj_fail(arena,
                           "will not overwrite %s, which is no part of a built model: move it, or "
                           "choose another folder",
                           file);
    }
    return TJ_OK;
}

static tj_status stage_file(tj_arena *arena, const tj_folder *folder, const tj_stored_file *file,
                            const char *path)
{
    mode_t mode = strcmp(file->name, folder->library.name) ? 0666 : 0777;
    tj_bytes written;
    TJ_TRY(tj_write_file(arena, path, mode, &file->contents, 1));
    if (!file->contents.mapped)
        return TJ_OK;
    /* A mapping follows writes into its file, such as those of cp. */
    TJ_TRY(tj_read_file(arena, path, &written));
    if (strcmp(tj_digest(arena, written), file->digest) != 0)
        return tj_fail(arena, "%s was changed after the model was loaded",
                       tj_path(arena, folder->path, file->name));
    return TJ_OK;
}

static tj_status move_all(tj_arena *arena, const moves *plan)
{
    for (int i = 0; i < plan->count; i++) {
        if (rename(plan->at[i].from, plan->at[i].to) == 0)
            continue;
        tj_status failure = tj_system_failure(arena, "move", plan->at[i].from);
        while (i-- > 0)
            rename(plan->at[i].to, plan->at[i].from);
        return failure;
    }
    return TJ_OK;
}

static tj_status exchange(tj_arena *arena, const tj_folder *folder, const char *path,
                          const char *stage)
{
    tj_strings earlier = {0};
    moves plan = {0};
    TJ_TRY(earlier_files(arena, path, &earlier));
    TJ_TRY(refuse_clashes(arena, folder, path, &earlier));
    TJ_TRY(tj_make_folder(arena, stage, 0700));
    for (int i = 0; i < earlier.count; i++)
        TJ_PUSH(
            arena, plan,
            (move){tj_path(arena, path, earlier.at[i]), tj_format(arena, "%s/.old-%d", stage, i)});
    for (int i = 0; i < folder->files.count; i++) {
        const tj_stored_file *file = &folder->files.at[i];
        const char *staged = tj_path(arena, stage, file->name);
        TJ_TRY(stage_file(arena, folder, file, staged));
        TJ_PUSH(arena, plan, (move){staged, tj_path(arena, path, file->name)});
    }
    return move_all(arena, &plan);
}

tj_status tj_folder_save(tj_arena *scratch, const tj_folder *folder, const char *path)
{
    bool existed = tj_is_folder(path);
    const char *stage = tj_path(scratch, path, STAGE);
    TJ_TRY(tj_make_folder(scratch, path, 0777));
    TJ_TRY(tj_lock_folder(scratch, path, true));
    tj_remove_tree(stage); /* of a save that was killed */
    tj_status status = exchange(scratch, folder, path, stage);
    tj_remove_tree(stage);
    if (status && !existed)
        rmdir(path);
    return status;
}
