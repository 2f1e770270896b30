/* The names of the graph's layers. Keras keeps them apart only within one model, and an inline
 * activation or a part of a layer needs one too. */
#include <string.h>

#include "import/keras/layer.h"

typedef struct {
    const char *name, *class_name, *part_of;
} label;

static label *label_of(const tj_keras_model *model, const char *name)
{
    return name ? tj_table_get(&model->labels, name, strlen(name)) : NULL;
}

const char *tj_keras_unique_name(tj_keras_model *model, const void *owner, const char *wanted,
                                 const char *prefix)
{
    tj_arena *arena = model->b->arena;
    const char *key = tj_format(arena, "%p %s", owner, wanted);
    label *own = tj_table_get(&model->renamed, key, strlen(key));
    if (own)
        return own->name;
    bool needs_prefix = prefix && label_of(model, wanted);
    const char *stem = needs_prefix ? tj_format(arena, "%s_%s", prefix, wanted) : wanted;
    own = TJ_NEW(arena, label, 1);
    own->name = tj_format(arena, "%s", stem);
    for (int number = 1; label_of(model, own->name); number++)
        own->name = tj_format(arena, "%s_%d", stem, number);
    *tj_table_slot(arena, &model->labels, own->name, strlen(own->name)) = own;
    *tj_table_slot(arena, &model->renamed, key, strlen(key)) = own;
    return own->name;
}

void tj_keras_enter(tj_keras_model *model, const char *name, const char *class_name)
{
    model->b->layer = name;
    label_of(model, name)->class_name = tj_format(model->b->arena, "%s", class_name);
}

const char *tj_keras_enter_after(tj_keras_model *model, const char *name, const char *suffix,
                                 const char *class_name)
{
    const char *wanted = tj_format(model->b->arena, "%s_%s", name, suffix);
    tj_keras_enter(model, tj_keras_unique_name(model, name, wanted, NULL), class_name);
    return model->b->layer;
}

void tj_keras_mark_as_part(tj_keras_model *model, const char *part, const char *whole)
{
    label_of(model, part)->part_of = whole;
}

void tj_keras_write_notes(const tj_keras_model *model)
{
    TJ_EACH_NODE(node, model->b->graph) {
        const label *own = label_of(model, node->layer);
        if (own)
            tj_annotate(node, TJ_TEXT("class", own->class_name));
        if (own && own->part_of)
            tj_annotate(node, TJ_TEXT("part_of", own->part_of));
    }
}
