/* Jansson's values, in arenas. */
#ifndef TJ_BASE_JSON_H
#define TJ_BASE_JSON_H

#include <jansson.h>

#include "trijet/base.h"

/* Hands a reference to the arena, and returns the value, which may be null. */
json_t *tj_json_keep(tj_arena *arena, json_t *value);
/* A member that is a string; else null. */
const char *tj_json_text(const json_t *object, const char *key);
/* Any value as text, by Jansson's `flags`. */
const char *tj_json_dump(tj_arena *arena, const json_t *value, size_t flags);

#endif
