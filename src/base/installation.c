#include "base/installation.h"

#include <assert.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>

/* The loader's own record stays right after a chdir, even if it found the library by a relative
 * path. */
const char *tj_library_folder(tj_arena *arena)
{
    static const char inside = 0;
    char origin[PATH_MAX] = "", resolved[PATH_MAX];
    Dl_info about;
    void *library = NULL;
    dladdr1(&inside, &about, &library, RTLD_DL_LINKMAP);
    assert(library);
    dlinfo(library, RTLD_DI_ORIGIN, origin);
    return tj_format(arena, "%s", realpath(origin, resolved) ? resolved : origin);
}
