#include "base/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

enum {
    LARGEST_COPIED_FILE = 1 << 18,
    MOST_RESIDENT = 1 << 23 /* bytes of a mapped file that is gone through */
};

tj_status tj_system_failure(tj_arena *arena, const char *doing, const char *path)
{
    const char *reason = strerror(errno);
    return tj_fail(arena, "cannot %s %s: %s", doing, path, reason);
}

static void unmap(void *mapping)
{
    const tj_bytes *bytes = mapping;
    munmap((void *)bytes->data, bytes->size);
}

static tj_status read_open_file(tj_arena *arena, int file, const char *path, tj_bytes *contents)
{
    struct stat about;
    if (fstat(file, &about) != 0)
        return tj_system_failure(arena, "read", path);
    if (!S_ISREG(about.st_mode))
        return tj_fail(arena, "cannot read %s: it is %s", path,
                       S_ISDIR(about.st_mode) ? "a folder" : "not a regular file");
    size_t size = (size_t)about.st_size;
    if (size > LARGEST_COPIED_FILE) {
        *contents = (tj_bytes){mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0), size, true};
        if (contents->data == MAP_FAILED)
            return tj_system_failure(arena, "read", path);
        tj_defer(arena, unmap, tj_copy(arena, contents, sizeof *contents));
        return TJ_OK;
    }
    char *data = tj_alloc(arena, size);
    *contents = (tj_bytes){data};
    while (contents->size < size) {
        ssize_t count = read(file, data + contents->size, size - contents->size);
        if (count == 0)
            break;
        if (count < 0 && errno != EINTR)
            return tj_system_failure(arena, "read", path);
        contents->size += (size_t)tj_max(count, 0);
    }
    return TJ_OK;
}

tj_status tj_read_file(tj_arena *arena, const char *path, tj_bytes *contents)
{
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* or opening a pipe would wait */
    if (file < 0)
        return tj_system_failure(arena, "read", path);
    tj_status status = read_open_file(arena, file, path, contents);
    close(file);
    return status;
}

void tj_evict(tj_bytes bytes)
{
    if (bytes.mapped)
        madvise((void *)bytes.data, bytes.size, MADV_DONTNEED);
}

static size_t stretch_from(tj_bytes bytes, size_t start)
{
    return (size_t)tj_min((int64_t)(bytes.size - start), MOST_RESIDENT);
}

static bool write_all(int file, tj_bytes bytes)
{
    for (size_t done = 0; done < bytes.size;) {
        ssize_t count = write(file, (const char *)bytes.data + done, stretch_from(bytes, done));
        if (count < 0 && errno != EINTR)
            return false;
        done += (size_t)tj_max(count, 0);
        tj_evict(bytes);
    }
    return true;
}

static int create(const char *path, mode_t mode)
{
    return open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
}

static bool write_and_close(int file, const tj_bytes *parts, int count)
{
    if (file < 0)
        return false;
    bool written = true;
    for (int i = 0; i < count && written; i++)
        written = write_all(file, parts[i]);
    return close(file) == 0 && written;
}

tj_status tj_read_text(tj_arena *arena, const char *path, const char **text)
{
    tj_bytes contents = {0};
    TJ_TRY(tj_read_file(arena, path, &contents));
    *text = tj_copy(arena, contents.data, contents.size);
    return TJ_OK;
}

tj_status tj_write_file(tj_arena *arena, const char *path, mode_t mode, const tj_bytes *parts,
                        int count)
{
    return write_and_close(create(path, mode), parts, count)
               ? TJ_OK
               : tj_system_failure(arena, "write", path);
}

tj_status tj_replace_file(tj_arena *arena, const char *path, const tj_bytes *parts, int count)
{
    struct stat about;
    char linked[PATH_MAX];
    if (stat(path, &about) == 0 && !S_ISREG(about.st_mode)) /* such as /dev/stdout */
        return write_and_close(open(path, O_WRONLY | O_CLOEXEC), parts, count)
                   ? TJ_OK
                   : tj_system_failure(arena, "write", path);
    path = realpath(path, linked) ? linked : path;
    const char *folder;
    TJ_TRY(tj_temporary_folder(arena, tj_parent(arena, path), &folder));
    const char *draft = tj_path(arena, folder, "draft");
    if (!write_and_close(create(draft, 0666), parts, count) || rename(draft, path) != 0)
        return tj_system_failure(arena, "write", path);
    rmdir(folder);
    return TJ_OK;
}

static XXH128_hash_t hash_in_stretches(XXH3_state_t *state, tj_bytes bytes)
{
    XXH3_128bits_reset(state);
    for (size_t done = 0; done < bytes.size; done += MOST_RESIDENT) {
        XXH3_128bits_update(state, (const char *)bytes.data + done, stretch_from(bytes, done));
        tj_evict(bytes);
    }
    return XXH3_128bits_digest(state);
}

const char *tj_digest(tj_arena *arena, tj_bytes bytes)
{
    XXH3_state_t *state = bytes.mapped ? XXH3_createState() : NULL;
    XXH128_hash_t hash =
        state ? hash_in_stretches(state, bytes) : XXH3_128bits(bytes.data, bytes.size);
    XXH3_freeState(state);
    return tj_format(arena, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
}

tj_bytes tj_bytes_of(const char *text)
{
    return (tj_bytes){text, strlen(text)};
}

const char *tj_path(tj_arena *arena, const char *folder, const char *name)
{
    return tj_format(arena, "%s%s%s", folder, tj_has_suffix(folder, "/") ? "" : "/", name);
}

const char *tj_parent(tj_arena *arena, const char *path)
{
    return dirname(tj_copy(arena, path, strlen(path)));
}

bool tj_has_suffix(const char *path, const char *suffix)
{
    size_t length = strlen(path), wanted = strlen(suffix);
    return length >= wanted && !strcasecmp(path + length - wanted, suffix);
}

bool tj_is_folder(const char *path)
{
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

tj_status tj_make_folder(tj_arena *arena, const char *path, mode_t mode)
{
    if (tj_is_folder(path))
        return TJ_OK;
    const char *parent = tj_parent(arena, path);
    if (strcmp(parent, path) != 0)
        TJ_TRY(tj_make_folder(arena, parent, mode));
    if (mkdir(path, mode) == 0 || (errno == EEXIST && tj_is_folder(path)))
        return TJ_OK;
    return tj_system_failure(arena, "make the folder", path);
}

tj_status tj_temporary_folder(tj_arena *arena, const char *parent, const char **path)
{
    parent = parent ? parent : getenv("TMPDIR");
    parent = parent && *parent ? parent : "/tmp";
    *path = mkdtemp((char *)tj_path(arena, parent, TJ_TEMPORARY "XXXXXX"));
    if (!*path)
        return tj_system_failure(arena, "write in", parent);
    tj_remove_later(arena, *path);
    return TJ_OK;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

tj_status tj_list_folder(tj_arena *arena, const char *path, tj_strings *names)
{
    *names = (tj_strings){0};
    DIR *folder = opendir(path);
    if (!folder)
        return tj_system_failure(arena, "read", path);
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            TJ_PUSH(arena, *names, tj_format(arena, "%s", entry->d_name));
    closedir(folder);
    if (names->count)
        qsort(names->at, (size_t)names->count, sizeof *names->at, by_name);
    return TJ_OK;
}

static void unlock(void *folder)
{
    flock(*(int *)folder, LOCK_UN); /* a forked child would keep the lock past the close */
    close(*(int *)folder);
}

tj_status tj_lock_folder(tj_arena *arena, const char *path, bool exclusive)
{
    int *folder = TJ_NEW(arena, int, 1);
    if ((*folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return tj_system_failure(arena, "open the folder", path);
    tj_defer(arena, unlock, folder);
    /* Any other failure means that the file system has no locks. */
    while (flock(*folder, exclusive ? LOCK_EX : LOCK_SH) != 0 && errno == EINTR)
        continue;
    return TJ_OK;
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place)
{
    (void)about, (void)kind, (void)place;
    remove(path);
    return 0;
}

void tj_remove_tree(const char *path)
{
    nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void remove_path(void *path)
{
    tj_remove_tree(path);
}

void tj_remove_later(tj_arena *arena, const char *path)
{
    tj_defer(arena, remove_path, tj_format(arena, "%s", path));
}
