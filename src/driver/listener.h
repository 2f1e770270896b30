/* Passes a module's progress and warnings on to the user, and keeps the warnings. */
#ifndef TJ_DRIVER_LISTENER_H
#define TJ_DRIVER_LISTENER_H

#include "driver/compiler.h"
#include "driver/folder.h"

const tj_listener *tj_listener_new(const trijet_compiler *compiler, tj_arena *arena);
/* A new list, of a module that has such a listener. */
json_t *tj_warnings_given(const tj_module *module);
/* Gives those of the compilation that made a folder. */
void tj_warn_again(const trijet_compiler *compiler, const tj_folder *folder);

#endif
