/* Plugins: shared libraries that add to the registry. */
#include "codegen/library.h"
#include "driver/compiler.h"

static tj_status load_plugin(trijet_compiler *c, tj_arena *scratch, const char *path)
{
    tj_library library = {path};
    tj_status (*add_to)(tj_registry *);
    TJ_TRY(tj_read_file(scratch, path, &library.contents));
    TJ_TRY(tj_library_load(&c->arena, &library, "trijet_plugin", (void **)&add_to));
    int before = c->registry->changes;
    TJ_TRY_IN(add_to(c->registry), "%s", path);
    c->known_changes += c->registry->changes - before;
    TJ_PUSH(&c->arena, c->plugin_digests, tj_digest(&c->arena, library.contents));
    return TJ_OK;
}

tj_status tj_load_plugins(trijet_compiler *compiler, tj_arena *scratch, const char *path)
{
    if (!tj_is_folder(path))
        return tj_wrap(load_plugin(compiler, scratch, path), "plugin");
    tj_strings names;
    int before = compiler->plugin_digests.count;
    TJ_TRY_IN(tj_list_folder(scratch, path, &names), "plugin");
    for (int i = 0; i < names.count; i++)
        if (names.at[i][0] != '.' && tj_has_suffix(names.at[i], ".so"))
            TJ_TRY_IN(load_plugin(compiler, scratch, tj_path(scratch, path, names.at[i])),
                      "plugin");
    if (compiler->plugin_digests.count == before)
        return tj_fail(scratch, "the folder %s has no plugin: no file in it ends in .so", path);
    return TJ_OK;
}
