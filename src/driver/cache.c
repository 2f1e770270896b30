#include "driver/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "driver/compiler.h"

#define SEAL "seal"

enum { DEFAULT_MEGABYTES = 4096, MOST_ENTRIES = 1000, STALE_SECONDS = 6 * 3600 };

static const char *setting(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

tj_status tj_cache_open(tj_arena *scratch, tj_cache *cache)
{
    const char *root = setting("TRIJET_CACHE"), *base;
    if (!root && (base = setting("XDG_CACHE_HOME")))
        root = tj_path(scratch, base, "trijet");
    if (!root && (base = setting("HOME")))
        root = tj_path(scratch, base, ".cache/trijet");
    if (!root)
        return tj_fail(scratch, "neither TRIJET_CACHE nor HOME is set");
    /* A folder of our own, because pruning must never meet the user's files. */
    const char *path = tj_path(scratch, root, "trijet-builds");
    struct stat about;
    TJ_TRY(tj_make_folder(scratch, path, 0700));
    if (lstat(path, &about) != 0 || !S_ISDIR(about.st_mode) || about.st_uid != geteuid()
        || about.st_mode & (S_IWGRP | S_IWOTH))
        return tj_fail(scratch, "%s is not a folder that you alone can write to", path);
    cache->path = path;
    return TJ_OK;
}

static tj_bytes seal_of(tj_arena *scratch, const tj_folder *folder)
{
    tj_text seal = {.arena = scratch};
    for (int i = 0; i < folder->files.count; i++)
        tj_print(&seal, "%s %s\n", folder->files.at[i].digest, folder->files.at[i].name);
    return tj_bytes_of(tj_string(&seal));
}

/* The name is gone at once, so that no reader meets half an entry. */
static void discard(tj_arena *scratch, const tj_cache *cache, const char *entry)
{
    const char *bin;
    if (unlink(entry) != 0 && !tj_temporary_folder(scratch, cache->path, &bin)) {
        rename(entry, bin);
        tj_remove_tree(bin);
    }
}

static void mark_used(const char *entry)
{
    utimensat(AT_FDCWD, entry, NULL, 0);
}

static bool is_sound(tj_arena *scratch, const char *entry, tj_arena *arena, tj_folder *folder)
{
    tj_bytes seal;
    if (tj_read_file(scratch, tj_path(scratch, entry, SEAL), &seal)
        || tj_folder_read(arena, entry, folder))
        return false;
    tj_bytes actual = seal_of(scratch, folder);
    return seal.size == actual.size && !memcmp(seal.data, actual.data, seal.size);
}

static bool read_entry(tj_arena *scratch, const tj_cache *cache, const char *entry, tj_arena *arena,
                       tj_folder *folder)
{
    if (tj_lock_folder(scratch, entry, false))
        return false;
    if (!is_sound(scratch, entry, arena, folder)) {
        discard(scratch, cache, entry);
        return false;
    }
    mark_used(entry);
    folder->cached = true;
    return true;
}

/* Only importing a model tells which external files it has, so a note keeps their names, each with
 * a zero byte after it. */
static const char *note_path(tj_arena *scratch, const tj_cache *cache)
{
    return tj_format(scratch, "%s/%s.external", cache->path, cache->key);
}

static tj_status entry_for(tj_arena *scratch, const tj_cache *cache, tj_bytes note,
                           const char **entry)
{
    const char *key = cache->key, *names = tj_copy(scratch, note.data, note.size);
    for (const char *name = names; name < names + note.size; name += strlen(name) + 1) {
        tj_bytes data;
        TJ_TRY(tj_read_file(scratch, tj_path(scratch, cache->data_folder, name), &data));
        const char *both = tj_format(scratch, "%s %s %s", key, name, tj_digest(scratch, data));
        key = tj_digest(scratch, tj_bytes_of(both));
    }
    *entry = tj_path(scratch, cache->path, key);
    return TJ_OK;
}

bool tj_cache_find(tj_arena *scratch, const tj_cache *cache, tj_arena *arena, tj_folder *folder)
{
    const char *entry, *path = note_path(scratch, cache);
    tj_bytes note = {0};
    if (cache->data_folder && !tj_read_file(scratch, path, &note))
        mark_used(path);
    else
        note = (tj_bytes){0};
    return !entry_for(scratch, cache, note, &entry)
           && read_entry(scratch, cache, entry, arena, folder);
}

tj_status tj_cache_entry(tj_arena *scratch, const tj_cache *cache, const tj_strings *external_files,
                         const char **entry)
{
    tj_text names = {.arena = scratch};
    for (int i = 0; i < external_files->count; i++)
        tj_append(&names, external_files->at[i], strlen(external_files->at[i]) + 1);
    tj_bytes note = {names.chars, names.length};
    if (note.size)
        TJ_TRY(tj_replace_file(scratch, note_path(scratch, cache), &note, 1));
    return entry_for(scratch, cache, note, entry);
}

typedef struct {
    const char *path;
    double used_at;
} aged_entry;

static int newest_first(const void *a, const void *b)
{
    double x = ((const aged_entry *)a)->used_at, y = ((const aged_entry *)b)->used_at;
    return (x < y) - (x > y);
}

static int64_t bytes_in(tj_arena *scratch, const char *entry)
{
    int64_t total = 0;
    tj_strings names;
    struct stat about;
    if (!tj_list_folder(scratch, entry, &names))
        for (int i = 0; i < names.count; i++)
            if (lstat(tj_path(scratch, entry, names.at[i]), &about) == 0)
                total += S_ISDIR(about.st_mode)
                             ? bytes_in(scratch, tj_path(scratch, entry, names.at[i]))
                             : about.st_size;
    return total;
}

/* Readers lock an entry until they have loaded it. */
static bool is_in_use(const char *entry)
{
    int folder = open(entry, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return false;
    bool locked = flock(folder, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    close(folder);
    return locked;
}

/* Keeps the entries that were used last. */
static void prune(tj_arena *scratch, const tj_cache *cache)
{
    TJ_VEC(aged_entry) entries = {0};
    tj_strings names;
    if (tj_list_folder(scratch, cache->path, &names))
        return;
    for (int i = 0; i < names.count; i++) {
        const char *path = tj_path(scratch, cache->path, names.at[i]);
        struct stat about;
        if (lstat(path, &about) != 0)
            continue;
        if (strncmp(names.at[i], TJ_TEMPORARY, strlen(TJ_TEMPORARY)) != 0)
            TJ_PUSH(
                scratch, entries,
                (aged_entry){path, (double)about.st_mtime + 1e-9 * (double)about.st_mtim.tv_nsec});
        else if (time(NULL) - about.st_mtime > STALE_SECONDS)
            tj_remove_tree(path);
    }
    if (entries.count)
        qsort(entries.at, (size_t)entries.count, sizeof *entries.at, newest_first);
    const char *limit = setting("TRIJET_CACHE_MB");
    int64_t megabytes, total = 0;
    if (!limit || !tj_parse_integer(limit, 0, INT32_MAX, &megabytes))
        megabytes = DEFAULT_MEGABYTES;
    for (int i = 0; i < entries.count; i++) {
        const char *path = entries.at[i].path;
        total += bytes_in(scratch, path);
        if ((i >= MOST_ENTRIES || total > megabytes << 20) && !is_in_use(path))
            discard(scratch, cache, path);
    }
}

tj_status tj_cache_store(tj_arena *scratch, const tj_cache *cache, const char *entry,
                         tj_arena *arena, tj_folder *folder)
{
    tj_bytes seal = seal_of(scratch, folder);
    TJ_TRY(tj_write_file(scratch, tj_path(scratch, folder->path, SEAL), 0600, &seal, 1));
    TJ_TRY(tj_lock_folder(scratch, folder->path, false));
    if (rename(folder->path, entry) == 0) {
        folder->path = tj_format(arena, "%s", entry);
        folder->cached = true;
    }
    prune(scratch, cache);
    return TJ_OK;
}
