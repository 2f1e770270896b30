/* Saving a built model into a folder that may hold an earlier model and the user's own files.
 *
 * All that can run out of space happens in a staging folder. Then come only renames, which are
 * undone if one fails: the old files out, the manifest over, the new files in. So a kill leaves no
 * mixture of two models, and no file that the manifest does not list.
 *
 * People edit an FPGA project, and write one over a project of hls4ml's. So there only a file that
 * still has its hash counts as ours, and any other that is in the way moves into a backup. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "driver/folder.h"

#define STAGE ".trijet-staging"
#define BACKUP "trijet-backup"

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

static bool has_digest(tj_arena *arena, const char *path, const char *digest)
{
    tj_bytes contents;
    return digest && !tj_read_file(arena, path, &contents)
           && !strcmp(tj_digest(arena, contents), digest);
}

/* The files of the model that is there, its manifest last. */
static tj_status earlier_files(tj_arena *arena, const char *path, tj_strings *earlier)
{
    struct stat about;
    tj_strings listed = {0};
    tj_bytes text;
    const json_t *hashes = NULL;
    const char *manifest = tj_path(arena, path, TJ_MANIFEST);
    if (lstat(manifest, &about) != 0)
        return TJ_OK;
    TJ_TRY(tj_read_file(arena, manifest, &text));
    TJ_TRY_IN(tj_manifest_files(arena, text, &listed, &hashes), "will not overwrite %s", manifest);
    for (int i = 0; i < listed.count; i++) {
        const char *name = listed.at[i], *file = tj_path(arena, path, name);
        if (lstat(file, &about) == 0 && !S_ISDIR(about.st_mode)
            && (hashes ? has_digest(arena, file, tj_json_text(hashes, name)) : !strchr(name, '/')))
            TJ_PUSH(arena, *earlier, name);
    }
    TJ_PUSH(arena, *earlier, TJ_MANIFEST);
    return TJ_OK;
}

/* Lists the files that are in the way and not ours. */
static tj_status find_clashes(tj_arena *arena, const tj_folder *folder, const char *path,
                              const tj_strings *earlier, tj_strings *clashes)
{
    struct stat about;
    bool is_project = json_object_get(folder->manifest, "hashes");
    bool over_project = is_project && lstat(tj_path(arena, path, TJ_PROJECT_CONFIG), &about) == 0;
    for (int i = 0; i < folder->files.count; i++) {
        const char *name = folder->files.at[i].name, *file = tj_path(arena, path, name);
        if (lstat(file, &about) != 0 || contains(earlier, name)
            || (is_project && has_digest(arena, file, folder->files.at[i].digest)))
            continue;
        if (!over_project || S_ISDIR(about.st_mode))
            return tj_fail(arena,
                           "will not overwrite %s, which is no part of a built model: move it, or "
                           "choose another folder",
                           file);
        TJ_PUSH(arena, *clashes, name);
    }
    return TJ_OK;
}

static tj_status plan_move(tj_arena *arena, moves *plan, const char *from, const char *to)
{
    TJ_PUSH(arena, *plan, (move){from, to});
    return tj_make_folder(arena, tj_parent(arena, to), 0777);
}

static tj_status plan_backup(tj_arena *arena, const char *path, const tj_strings *clashes,
                             moves *plan, const char **notice)
{
    struct stat about;
    const char *backup = NULL;
    for (int number = 1; !backup || lstat(backup, &about) == 0; number++)
        backup = tj_path(arena, path, tj_format(arena, BACKUP "/%d", number));
    for (int i = 0; i < clashes->count; i++)
        TJ_TRY(plan_move(arena, plan, tj_path(arena, path, clashes->at[i]),
                         tj_path(arena, backup, clashes->at[i])));
    if (notice)
        *notice = tj_format(
            arena, "moved %s%s to %s, rather than overwrite what trijet did not write",
            clashes->at[0],
            clashes->count > 1 ? tj_format(arena, " and %d more", clashes->count - 1) : "", backup);
    return TJ_OK;
}

static tj_status stage_file(tj_arena *arena, const tj_folder *folder, const tj_stored_file *file,
                            const char *path)
{
    bool runs = !strcmp(file->name, folder->library.name) || tj_has_suffix(file->name, ".sh");
    tj_bytes written;
    TJ_TRY(tj_write_file(arena, path, runs ? 0777 : 0666, &file->contents, 1));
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
                          const char *stage, const char **notice)
{
    tj_strings earlier = {0}, clashes = {0};
    moves plan = {0};
    TJ_TRY(earlier_files(arena, path, &earlier));
    TJ_TRY(find_clashes(arena, folder, path, &earlier, &clashes));
    TJ_TRY(tj_make_folder(arena, stage, 0700));
    for (int i = 0; i < earlier.count; i++)
        TJ_PUSH(
            arena, plan,
            (move){tj_path(arena, path, earlier.at[i]), tj_format(arena, "%s/.old-%d", stage, i)});
    for (int i = 0; i < folder->files.count; i++)
        TJ_TRY(
            stage_file(arena, folder, &folder->files.at[i], tj_format(arena, "%s/%d", stage, i)));
    TJ_TRY(clashes.count ? plan_backup(arena, path, &clashes, &plan, notice) : TJ_OK);
    for (int i = 0; i < folder->files.count; i++)
        TJ_TRY(plan_move(arena, &plan, tj_format(arena, "%s/%d", stage, i),
                         tj_path(arena, path, folder->files.at[i].name)));
    return move_all(arena, &plan);
}

tj_status tj_folder_save(tj_arena *scratch, const tj_folder *folder, const char *path,
                         const char **notice)
{
    bool existed = tj_is_folder(path);
    const char *stage = tj_path(scratch, path, STAGE);
    TJ_TRY(tj_make_folder(scratch, path, 0777));
    TJ_TRY(tj_lock_folder(scratch, path, true));
    tj_remove_tree(stage); /* of a save that was killed */
    tj_status status = exchange(scratch, folder, path, stage, notice);
    tj_remove_tree(stage);
    if (status && !existed)
        rmdir(path);
    return status;
}
