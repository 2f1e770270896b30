/* Files and folders. A failure names the path and the system's reason. */
#ifndef TJ_BASE_FILES_H
#define TJ_BASE_FILES_H

#include <sys/types.h>

#include "trijet/base.h"

typedef struct {
    const void *data;
    size_t size;
    bool mapped;
} tj_bytes;

/* A regular file's contents, which last as long as the arena even if the file is replaced or
 * removed. A large file is mapped, and costs no memory until it is touched. */
tj_status tj_read_file(tj_arena *arena, const char *path, tj_bytes *contents);
/* The same, with a zero byte after them. */
tj_status tj_read_text(tj_arena *arena, const char *path, const char **text);
/* Makes a file that must not exist yet, from its parts in order. */
tj_status tj_write_file(tj_arena *arena, const char *path, mode_t mode, const tj_bytes *parts,
                        int count);
/* Makes or replaces a file, all at once or not at all. */
tj_status tj_replace_file(tj_arena *arena, const char *path, const tj_bytes *parts, int count);
/* Lets a mapped file leave memory. Its contents can still be read. */
void tj_evict(tj_bytes bytes);
/* A 128-bit hash in hexadecimal. A mapped file leaves memory again afterwards. */
const char *tj_digest(tj_arena *arena, tj_bytes bytes);
tj_bytes tj_bytes_of(const char *text);

const char *tj_path(tj_arena *arena, const char *folder, const char *name);
const char *tj_parent(tj_arena *arena, const char *path);
bool tj_has_suffix(const char *path, const char *suffix); /* in either case */
bool tj_is_folder(const char *path);
/* "doing path: " and the text of errno. */
tj_status tj_system_failure(tj_arena *arena, const char *doing, const char *path);

/* Also makes its parents. A folder that exists is left as it is. */
tj_status tj_make_folder(tj_arena *arena, const char *path, mode_t mode);
/* A private folder in `parent`, or with null in the system's place for them. Its name starts with
 * TJ_TEMPORARY, and it is removed when the arena is released. */
tj_status tj_temporary_folder(tj_arena *arena, const char *parent, const char **path);
#define TJ_TEMPORARY "trijet-tmp-"
/* Sorted names, without "." and "..". */
tj_status tj_list_folder(tj_arena *arena, const char *path, tj_strings *names);
/* Waits for an advisory lock, and holds it until the arena is released. */
tj_status tj_lock_folder(tj_arena *arena, const char *path, bool exclusive);
/* Removes a file or a whole folder as far as it can, following no links. */
void tj_remove_tree(const char *path);
void tj_remove_later(tj_arena *arena, const char *path);

#endif
