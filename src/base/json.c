#include "base/json.h"

static void release_json(void *value)
{
    json_decref(value);
}

json_t *tj_json_keep(tj_arena *arena, json_t *value)
{
    tj_defer(arena, release_json, value);
    return value;
}

const char *tj_json_text(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}
