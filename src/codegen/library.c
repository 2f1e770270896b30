#include "codegen/library.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* dlopen does not check that a file holds its segments, and crashes if it does not. */
static bool is_cut_short(tj_bytes file)
{
    ElfW(Ehdr) header;
    if (file.size < sizeof header)
        return false; /* dlopen refuses this one itself */
    memcpy(&header, file.data, sizeof header);
    return !memcmp(header.e_ident, ELFMAG, SELFMAG) && header.e_shentsize == sizeof(ElfW(Shdr))
           && header.e_shoff + header.e_shnum * sizeof(ElfW(Shdr)) > file.size;
}

static const char *family_name(int machine)
{
    return machine == EM_X86_64    ? "x86-64"
           : machine == EM_AARCH64 ? "AArch64"
                                   : "another family of";
}

/* dlopen says of a library for another family that there is no such file. */
static tj_status check_family(tj_arena *arena, tj_bytes file)
{
    static const char here;
    ElfW(Ehdr) header;
    Dl_info own;
    if (file.size < sizeof header || !dladdr(&here, &own))
        return TJ_OK;
    memcpy(&header, file.data, sizeof header);
    if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0
        || header.e_machine == ((const ElfW(Ehdr) *)own.dli_fbase)->e_machine)
        return TJ_OK;
    return tj_fail(arena,
                   "this CPU lacks the instructions that it was built for, those of %s CPUs; "
                   "compile the model on this machine",
                   family_name(header.e_machine));
}

/* dlopen returns the old code for a path that it has seen. So a hash of the contents is spelled
 * into the path, a bit at a time, in steps that lead nowhere. */
static const char *hashed_path(tj_arena *arena, const char *path, tj_bytes contents)
{
    const char *slash = strrchr(path, '/');
    uint64_t hash = tj_hash(contents.data, contents.size, 0);
    tj_text text = {.arena = arena};
    tj_print(&text, "%s/", tj_parent(arena, path));
    for (int bit = 0; bit < 64; bit++)
        tj_append(&text, hash >> bit & 1 ? "./" : "//", 2);
    tj_print(&text, "%s", slash ? slash + 1 : path);
    return tj_string(&text);
}

static void unload(void *handle)
{
    dlclose(handle);
}

static tj_status load(tj_arena *arena, const char *path, tj_bytes contents, void **handle)
{
    path = hashed_path(arena, path, contents);
    if ((*handle = dlopen(path, RTLD_NOW | RTLD_LOCAL))) {
        tj_defer(arena, unload, *handle);
        return TJ_OK;
    }
    const char *reason = dlerror();
    size_t length = strlen(path);
    return tj_fail(arena, "%s", strncmp(reason, path, length) ? reason : reason + length + 2);
}

static tj_status load_copy(tj_arena *arena, tj_bytes contents, void **handle)
{
    /* A debugger opens the same path, and "self" would lead it to a file of its own. */
    char process[32] = "";
    if (readlink("/proc/self", process, sizeof process - 1) < 0)
        return tj_system_failure(arena, "read", "/proc/self");
    int copy = memfd_create("trijet", MFD_CLOEXEC);
    const char *path = tj_format(arena, "/proc/%s/fd/%d", process, copy);
    tj_status status =
        copy >= 0 && write(copy, contents.data, contents.size) == (ssize_t)contents.size
            ? load(arena, path, contents, handle)
            : tj_system_failure(arena, "copy it into", "memory");
    if (copy >= 0)
        close(copy);
    return status;
}

tj_status tj_library_load(tj_arena *arena, const tj_library *library, const char *symbol,
                          void **address)
{
    void *handle = NULL;
    TJ_TRY_IN(check_family(arena, library->contents), "cannot load %s", library->path);
    if (is_cut_short(library->contents))
        return tj_fail(arena, "cannot load %s: the file is cut short", library->path);
    TJ_TRY_IN(library->copied ? load_copy(arena, library->contents, &handle)
                              : load(arena, library->path, library->contents, &handle),
              "cannot load %s", library->path);
    if (!(*address = dlsym(handle, symbol)))
        return tj_fail(arena, "cannot load %s: it does not define %s", library->path, symbol);
    return TJ_OK;
}

tj_status tj_library_symbol(tj_arena *arena, const void *known, const char *symbol, void **address)
{
    Dl_info about;
    void *handle = dladdr(known, &about) ? dlopen(about.dli_fname, RTLD_NOW | RTLD_NOLOAD) : NULL;
    *address = handle ? dlsym(handle, symbol) : NULL;
    if (handle)
        dlclose(handle);
    return *address ? TJ_OK : tj_fail(arena, "the model's library does not define %s", symbol);
}
