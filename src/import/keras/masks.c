/* How masks pass through layers, which has changed within Keras 3. Where the version does not
 * settle it, the mask is in doubt, and the model is refused if a result comes to depend on it. */
#include "import/keras/layer.h"

enum { LAST_JOINING_ALL = 3, FIRST_JOINING_ANY = 8, DROPS_SEQUENCE_MASKS = 16 };

tj_value *tj_keras_mask(tj_keras_layer *l, const char *name, tj_keras_tensor tensor)
{
    tj_keras_tensors given = tj_keras_keyword(l, name);
    return given.count ? tj_cast(l->model->b, given.at[0].value, TJ_ELEM(TJ_BOOL)) : tensor.mask;
}

tj_value *tj_keras_reduce_flags(tj_builder *b, tj_fn fn, tj_value *flags, unsigned axes)
{
    tj_value *numbers = tj_cast(b, tj_cast(b, flags, TJ_ELEM(TJ_BOOL)), TJ_ELEM(TJ_F32));
    return tj_cast(b, tj_reduce(b, fn, numbers, axes), TJ_ELEM(TJ_BOOL));
}

static tj_value *in_doubt(tj_keras_layer *l, tj_value *mask)
{
    tj_builder *b = l->model->b;
    tj_node *node = mask ? tj_make(b, &tj_op_identity, (tj_args){TJ_IN(mask)}) : NULL;
    if (node)
        TJ_PUSH(b->arena, l->model->doubtful_masks, node);
    return node ? node->out : NULL;
}

tj_status tj_keras_check_masks(const tj_keras_model *model)
{
    for (int i = 0; i < model->doubtful_masks.count; i++)
        if (model->doubtful_masks.at[i]->graph)
            return tj_fail(
                model->b->arena,
                "layer \"%s\": versions of Keras 3 disagree on the mask of its result, and "
                "this model's is unstated or untested; give the later layers their masks by "
                "keyword",
                model->doubtful_masks.at[i]->layer);
    return TJ_OK;
}

tj_value *tj_keras_sequence_mask(tj_keras_layer *l, tj_value *mask)
{
    const tj_keras_files *files = &l->model->files;
    if (files->major == 2 || files->minor < DROPS_SEQUENCE_MASKS)
        return mask;
    return files->minor == DROPS_SEQUENCE_MASKS ? NULL : in_doubt(l, mask);
}

bool tj_keras_has_masks(const tj_keras_layer *l)
{
    for (int i = 0; i < l->in.count; i++)
        if (l->in.at[i].mask)
            return true;
    return false;
}

/* At first a step was kept if all masks kept it, and later if any input did. */
tj_value *tj_keras_merged_mask(tj_keras_layer *l)
{
    const tj_keras_files *files = &l->model->files;
    bool joins_all = files->major == 2 || files->minor <= LAST_JOINING_ALL;
    bool joins_any = !joins_all && files->minor >= FIRST_JOINING_ANY, differ = false;
    tj_value *joined = NULL;
    for (int i = 0; i < l->in.count; i++) {
        tj_value *mask = l->in.at[i].mask;
        if (!mask && joins_any)
            return NULL;
        differ |= mask != l->in.at[0].mask;
        if (mask && mask != joined)
            joined = joined ? tj_map2(l->model->b, joins_any ? TJ_OR : TJ_AND, joined, mask) : mask;
    }
    return differ && !joins_all && !joins_any ? in_doubt(l, joined) : joined;
}

tj_value *tj_keras_concatenated_mask(tj_keras_layer *l, int axis)
{
    tj_builder *b = l->model->b;
    if (axis == tj_rank(l->x) - 1 || !tj_keras_has_masks(l))
        return tj_keras_merged_mask(l);
    tj_value **parts = TJ_NEW(b->arena, tj_value *, l->in.count);
    for (int i = 0; i < l->in.count; i++) {
        tj_dims steps = tj_dims_range(tj_shape(l->in.at[i].value), 0, tj_rank(l->x) - 1);
        parts[i] = l->in.at[i].mask;
        parts[i] = parts[i] ? parts[i] : tj_broadcast(b, tj_scalar(b, TJ_ELEM(TJ_BOOL), 1), steps);
    }
    return tj_concat(b, parts, l->in.count, axis);
}
