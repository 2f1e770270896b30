#include "import/keras/store.h"

#include <string.h>

typedef struct {
    const char *name; /* within the group: "lstm/lstm_cell/kernel:0" */
    bool taken;
} entry;

typedef enum { NUMBERED, NAMED_ROOT, NAMED } layout;

struct tj_keras_store {
    tj_builder *b;
    tj_hdf5 *file;
    tj_table *constants; /* by path, so that a layer that is called again is not read again */
    layout layout;
    const char *group;
    int taken_count;
    const entry *last; /* that was taken */
    TJ_VEC(entry *) entries;
};

static tj_keras_store *new_store(const tj_keras_store *outer, layout kind, const char *group)
{
    tj_keras_store store = {outer->b, outer->file, outer->constants, kind, group};
    return tj_copy(outer->b->arena, &store, sizeof store);
}

/* A list that outgrows an attribute is split over numbered ones. */
static tj_strings read_list(const tj_keras_store *s, const char *attribute)
{
    tj_builder *b = s->b;
    tj_strings list = {0};
    b->status = b->status ? b->status : tj_hdf5_strings(s->file, s->group, attribute, &list);
    for (int piece = 0, before = -1; !b->status && list.count > before; piece++) {
        before = list.count;
        b->status = tj_hdf5_strings(s->file, s->group,
                                    tj_format(b->arena, "%s%d", attribute, piece), &list);
    }
    return list;
}

tj_keras_store *tj_keras_root_store(tj_builder *b, tj_hdf5 *file)
{
    tj_keras_store *root =
        new_store(&(tj_keras_store){b, file, TJ_NEW(b->arena, tj_table, 1)}, NAMED_ROOT, "");
    if (read_list(root, "layer_names").count)
        return root;
    return tj_hdf5_has(file, "model_weights") ? new_store(root, NAMED_ROOT, "/model_weights")
                                              : new_store(root, NUMBERED, "");
}

/* TensorFlow 1 adds a number to a name that its graph has seen. */
static bool has_component(const char *path, const char *name, bool with_number)
{
    for (const char *at = path; *name && (at = strstr(at, name)); at++) {
        const char *end = at + strlen(name);
        if (with_number && *end == '_')
            end += 1 + strspn(end + 1, "0123456789");
        if ((at == path || at[-1] == '/') && *end == '/')
            return true;
    }
    return false;
}

/* The entries under a name, or else all: models and wrappers leave no trace in some paths. Those
 * of another layer are then left over, and so noticed. */
static tj_keras_store *narrowed(const tj_keras_store *outer, const char *name, bool is_shared)
{
    tj_arena *arena = outer->b->arena;
    tj_keras_store *s = new_store(outer, NAMED, outer->group);
    for (int attempt = 0; attempt < 3 && !s->entries.count; attempt++) {
        for (int i = 0; i < outer->entries.count; i++) {
            entry *e = outer->entries.at[i];
            if (attempt == 2 || has_component(e->name, name, attempt))
                TJ_PUSH(arena, s->entries,
                        is_shared ? e : tj_copy(arena, &(entry){e->name}, sizeof(entry)));
        }
    }
    return s;
}

static tj_keras_store *named_group(const tj_keras_store *root, const char *name)
{
    tj_arena *arena = root->b->arena;
    tj_keras_store *s = new_store(root, NAMED, tj_path(arena, root->group, name));
    tj_strings names =
        tj_hdf5_has(s->file, s->group) ? read_list(s, "weight_names") : (tj_strings){0};
    for (int i = 0; i < names.count; i++)
        TJ_PUSH(arena, s->entries, tj_copy(arena, &(entry){names.at[i]}, sizeof(entry)));
    return s;
}

/* The first of the spellings that the file has. */
static tj_keras_store *numbered_group(const tj_keras_store *outer, const char *const *prefixes,
                                      const char *name)
{
    const char *first = NULL;
    for (; *prefixes; prefixes++) {
        const char *group = tj_format(outer->b->arena, "%s%s%s", outer->group, *prefixes, name);
        if (tj_hdf5_has(outer->file, group))
            return new_store(outer, NUMBERED, group);
        first = first ? first : group;
    }
    return new_store(outer, NUMBERED, first);
}

tj_keras_store *tj_keras_layer_store(tj_keras_store *model, const char *name, const char *numbered)
{
    static const char *const lists[] = {"/layers/", "/_layer_checkpoint_dependencies/", NULL};
    if (model->layout == NUMBERED)
        return numbered_group(model, lists, numbered);
    return model->layout == NAMED ? narrowed(model, name, false) : named_group(model, name);
}

tj_keras_store *tj_keras_part_store(tj_keras_store *whole, const char *attribute, const char *name)
{
    static const char *const public_or_private[] = {"/", "/_", NULL};
    if (whole->layout == NUMBERED)
        return numbered_group(whole, public_or_private, attribute);
    return name ? narrowed(whole, name, true) : whole;
}

static bool is_called(const entry *e, const char *name)
{
    const char *last = strrchr(e->name, '/') ? strrchr(e->name, '/') + 1 : e->name;
    if (!name || strncmp(last, name, strlen(name)) != 0)
        return false;
    last += strlen(name);
    return strspn(last, "_0123456789") == strcspn(last, ":");
}

static bool are_siblings(const entry *a, const entry *b)
{
    const char *slash = strrchr(a->name, '/');
    return slash && !strncmp(a->name, b->name, (size_t)(slash + 1 - a->name));
}

/* Trainable weights are listed first, so those of one part need not be together. */
static const char *next_path(tj_keras_store *s, const char *name, const char *other_name)
{
    if (s->layout == NUMBERED)
        return tj_format(s->b->arena, "%s/vars/%d", s->group, s->taken_count++);
    for (int attempt = !s->last; attempt < 2; attempt++) {
        for (int i = 0; i < s->entries.count; i++) {
            entry *e = s->entries.at[i];
            if (e->taken || !(is_called(e, name) || is_called(e, other_name))
                || !(attempt || are_siblings(s->last, e)))
                continue;
            e->taken = true;
            s->taken_count++;
            s->last = e;
            return tj_path(s->b->arena, s->group, e->name);
        }
    }
    return NULL;
}

tj_value *tj_keras_take(tj_keras_store *store, const char *name, const char *other_name,
                        tj_elem elem)
{
    tj_builder *b = store->b;
    const char *path = b->status ? NULL : next_path(store, name, other_name);
    if (!path)
        return tj_reject(b, "the file of weights has no \"%s\" for it", name);
    tj_value *known = tj_table_get(store->constants, path, strlen(path));
    tj_tensor tensor = {.elem = elem};
    if (known) {
        tensor = tj_tensor_of(known);
        return tj_constant(b, &tensor);
    }
    if ((b->status = tj_wrap(tj_hdf5_tensor(store->file, path, &tensor), "its %s", name)))
        return tj_reject(b, "unreadable");
    tj_value *constant = tj_constant(b, &tensor);
    tj_blob_drop(tensor.blob);
    return *tj_table_slot(b->arena, store->constants, path, strlen(path)) = constant;
}

void tj_keras_refuse_untaken(tj_keras_store *store)
{
    const char *spare = store->layout == NUMBERED ? next_path(store, NULL, NULL) : NULL;
    spare = spare && store->taken_count > 1 && tj_hdf5_has(store->file, spare) ? spare : NULL;
    for (int i = 0; i < store->entries.count && store->taken_count; i++)
        if (!store->entries.at[i]->taken
            && !is_called(store->entries.at[i], "seed_generator_state"))
            spare = store->entries.at[i]->name;
    if (spare)
        tj_reject(store->b, "the file of weights has \"%s\", which its description does not use",
                  spare);
}
