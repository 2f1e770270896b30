/* What names a build in the cache. docs/formats.md lists it. */
#include "base/template.h"
#include "codegen/cc.h"
#include "driver/pipeline.h"
#include "driver/project.h"
#include "trijet/text.h"
#include "tune/records.h"

static void print_array(tj_text *text, const char *role, const char *name, const tj_tensor *array)
{
    tj_arena *arena = text->arena;
    tj_print(text, "\n%s %s %s %s", role, name ? tj_quoted(arena, name) : "",
             tj_digest(arena, tj_npy_header(arena, array)),
             tj_digest(arena, (tj_bytes){array->blob->data, array->blob->size}));
}

tj_status tj_build_key(const trijet_compiler *c, tj_arena *arena, const tj_source *source,
                       const char **key)
{
    const char *cc;
    tj_text text = {.arena = arena};
    TJ_TRY(tj_cc_identity(arena, &cc));
    tj_print(&text, "%s\n%s\n%s %s\n%s\n%s\n", tj_build_id, cc,
             tj_is_text_source(source) ? "text" : "onnx", tj_digest(arena, source->bytes),
             c->target->name, tj_join(arena, &c->plugin_digests, " "));
    for (const tj_attr *s = c->settings.at; s < c->settings.at + c->settings.count; s++)
        tj_print(&text, "%s = %s\n", s->name, tj_attr_text(arena, s));
    tj_bytes weights = {0}, tuning = {0};
    TJ_TRY(tj_read_weights(c, arena, source, &weights));
    tj_print(&text, "%d %s\n", tj_is_keras_source(source), tj_digest(arena, weights));
    TJ_TRY(tj_option_of(c, "tuning") ? tj_read_file(arena, tj_option_of(c, "tuning")->text, &tuning)
                                     : TJ_OK);
    tj_print(&text, "%s %s\n", tj_digest(arena, tuning),
             tj_option_of(c, "tune")->i ? tj_device_name(arena) : "");
    for (int i = 0; i < c->shapes.count; i++) {
        tj_print(&text, "\n%s", tj_quoted(arena, c->shapes.at[i].input));
        for (int axis = 0; axis < c->shapes.at[i].rank; axis++)
            tj_print(&text, " %lld", (long long)c->shapes.at[i].dims[axis]);
    }
    for (int i = 0; i < c->untied.count; i++)
        tj_print(&text, "\nuntie %s", tj_quoted(arena, c->untied.at[i]));
    for (int i = 0; i < c->constants.count; i++)
        print_array(&text, "constant", c->constants.at[i].input, &c->constants.at[i].value);
    for (int i = 0; i < c->samples.count; i++)
        print_array(&text, "samples", c->samples.at[i].name, &c->samples.at[i].tensor);
    TJ_TRY(tj_project_key(c, &text));
    *key = tj_digest(arena, tj_bytes_of(tj_string(&text)));
    return TJ_OK;
}
