#include "driver/listener.h"

typedef struct {
    tj_listener hooks;
    const trijet_compiler *compiler;
    tj_arena *arena;
    tj_strings warnings; /* kept with the result, for the cache to give again */
} listener;

static void pass_on_progress(const void *context, const char *stage, int done, int total)
{
    tj_report(&((const listener *)context)->compiler->progress, stage, done, total);
}

static void pass_on_warning(const void *context, const char *message)
{
    listener *l = (listener *)context;
    int before = l->warnings.count;
    tj_add_unique(l->arena, &l->warnings, tj_format(l->arena, "%s", message));
    if (l->warnings.count > before)
        tj_warn(l->compiler, message);
}

static bool ask_whether_to_stop(const void *context)
{
    const trijet_compiler *compiler = ((const listener *)context)->compiler;
    return compiler->should_stop && compiler->should_stop(compiler->stop_context);
}

const tj_listener *tj_listener_new(const trijet_compiler *compiler, tj_arena *arena)
{
    listener *l = TJ_NEW(arena, listener, 1);
    *l = (listener){{pass_on_progress, pass_on_warning, l, ask_whether_to_stop}, compiler, arena};
    return &l->hooks;
}

json_t *tj_warnings_given(const tj_module *module)
{
    const tj_strings *warnings = &((const listener *)module->listener->context)->warnings;
    json_t *list = json_array();
    for (int i = 0; i < warnings->count; i++)
        if (json_array_append_new(list, json_string(warnings->at[i]))) /* it is not UTF-8 */
            json_array_append_new(list, json_string(tj_quoted(module->arena, warnings->at[i])));
    return list;
}

void tj_warn_again(const trijet_compiler *compiler, const tj_folder *folder)
{
    const json_t *warnings = json_object_get(folder->manifest, "warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++)
        tj_warn(compiler, json_string_value(json_array_get(warnings, i)));
}
