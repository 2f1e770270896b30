/* The cache of built models. An entry is a model's folder, named by a hash of all that went into
 * it. It appears by a rename, and is checked against a seal whenever it is read. */
#ifndef TJ_DRIVER_CACHE_H
#define TJ_DRIVER_CACHE_H

#include "driver/folder.h"

typedef struct {
    const char *path;
    const char *key;         /* of everything but the model's external data */
    const char *data_folder; /* where that lies */
} tj_cache;

/* Finds or makes the user's cache. */
tj_status tj_cache_open(tj_arena *scratch, tj_cache *cache);
/* On a hit, `folder` lives in `arena`. A damaged entry is removed. */
bool tj_cache_find(tj_arena *scratch, const tj_cache *cache, tj_arena *arena, tj_folder *folder);
/* The entry for the external files as they are now, which later look-ups will read too. */
tj_status tj_cache_entry(tj_arena *scratch, const tj_cache *cache, const tj_strings *external_files,
                         const char **entry);
/* Moves a temporary folder of the cache into an entry, unless another process was first, and
 * removes old entries. */
tj_status tj_cache_store(tj_arena *scratch, const tj_cache *cache, const char *entry,
                         tj_arena *arena, tj_folder *folder);

#endif
