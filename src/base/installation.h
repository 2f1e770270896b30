/* Where this copy of trijet lies. */
#ifndef TJ_BASE_INSTALLATION_H
#define TJ_BASE_INSTALLATION_H

#include "trijet/base.h"

/* The absolute path of the folder that holds libtrijet. */
const char *tj_library_folder(tj_arena *arena);

#endif
