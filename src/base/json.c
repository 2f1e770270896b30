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

static int append_text(const char *bytes, size_t size, void *text)
{
    tj_append(text, bytes, size);
    return 0;
}

const char *tj_json_dump(tj_arena *arena, const json_t *value, size_t flags)
{
    tj_text text = {.arena = arena};
    json_dump_callback(value, append_text, &text, flags | JSON_ENCODE_ANY);
    return tj_string(&text);
}
