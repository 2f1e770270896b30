/* Loading shared libraries. One stays loaded until its arena is released. */
#ifndef TJ_CODEGEN_LIBRARY_H
#define TJ_CODEGEN_LIBRARY_H

#include "base/files.h"

typedef struct {
    const char *path;
    tj_bytes contents; /* as read from `path` */
    /* Runs a copy in memory, which is safe from changes to the file. Debuggers and profilers find
     * the symbols only of a library that is loaded in place. */
    bool copied;
} tj_library;

/* Loads a library and finds one symbol in it, such as a model's rt_entry. */
tj_status tj_library_load(tj_arena *arena, const tj_library *library, const char *symbol,
                          void **address);

/* Finds another symbol in the loaded library that holds `known`. */
tj_status tj_library_symbol(tj_arena *arena, const void *known, const char *symbol, void **address);

#endif
