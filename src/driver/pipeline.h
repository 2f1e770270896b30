/* From a model's file to a built folder: import, the target's flow, the C compiler, the cache. */
#ifndef TJ_DRIVER_PIPELINE_H
#define TJ_DRIVER_PIPELINE_H

#include "driver/folder.h"
#include "driver/source.h"

/* A hash of all that decides the result, but for external data. */
tj_status tj_build_key(const trijet_compiler *c, tj_arena *arena, const tj_source *source,
                       const char **key);
/* `folder` lives in `arena`; its files stay on disk at least until `scratch` is released. */
tj_status tj_build(const trijet_compiler *compiler, tj_arena *scratch, const tj_source *source,
                   tj_arena *arena, tj_folder *folder);

#endif
