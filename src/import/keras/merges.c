/* Layers that join several inputs. */
#include <math.h>

#include "import/keras/layer.h"

enum { AVERAGE = TJ_FN_COUNT, AVERAGE_BY_SHIFT };

/* An input of lower rank gains axes after that of the batch. */
static tj_value *import_merge(tj_builder *b, tj_keras_layer *l)
{
    int variant = l->rule->variant, rank = 0;
    tj_fn fn = variant >= AVERAGE ? TJ_ADD : variant;
    if (!l->in.count || (fn == TJ_SUB && l->in.count != 2))
        return tj_reject(b, "it cannot take %d inputs", l->in.count);
    if (fn != TJ_ADD && fn != TJ_SUB && l->model->files.major == 3 && tj_keras_has_masks(l))
        return tj_reject(b,
                         "masked inputs are not supported: versions of Keras 3 disagree on them");
    for (int i = 0; i < l->in.count; i++)
        rank = (int)tj_max(rank, tj_rank(l->in.at[i].value));
    tj_value *y = NULL;
    for (int i = 0; i < l->in.count; i++) {
        tj_value *x = l->in.at[i].value;
        while (tj_rank(x) < rank && !b->status)
            x = tj_unsqueeze(b, x, 1);
        y = y ? tj_map2(b, fn, y, x) : x;
    }
    l->mask = tj_keras_merged_mask(l);
    double share = variant == AVERAGE ? 1.0 / l->in.count : exp2(nearbyint(-log2(l->in.count)));
    return variant >= AVERAGE ? tj_with_number(b, TJ_MUL, y, share) : y;
}

static tj_value *import_concatenate(tj_builder *b, tj_keras_layer *l)
{
    if (!l->in.count)
        return tj_reject(b, "it has no inputs");
    int axis = tj_keras_axis(b, tj_keras_int(l->o, "axis", -1), tj_rank(l->x));
    l->mask = tj_keras_concatenated_mask(l, axis);
    tj_value **parts = tj_keras_values(b, l->in);
    for (int i = 0; i < l->in.count; i++)
        if (!tj_elem_equal(parts[i]->type.elem, l->x->type.elem))
            for (int k = 0; k < l->in.count; k++)
                parts[k] = tj_cast(b, parts[k], l->elem);
    return tj_concat(b, parts, l->in.count, axis);
}

static tj_value *import_dot(tj_builder *b, tj_keras_layer *l)
{
    tj_dims axes = tj_keras_ints(l->o, "axes");
    if (l->in.count != 2 || axes.count < 1 || axes.count > 2)
        return tj_reject(b, "it takes two inputs, and one axis for each");
    tj_value *sides[2];
    tj_dims shape = TJ_DIMS(tj_dim(l->x, 0));
    for (int i = 0; i < 2; i++) {
        tj_value *x = l->in.at[i].value;
        int axis = tj_keras_axis(b, axes.at[i % axes.count]->number, tj_rank(x));
        if (!axis)
            return tj_reject(b, "it cannot sum over the batch");
        if (tj_keras_flag(l->o, "normalize", false))
            x = tj_keras_unit_length(l, x, 1U << axis);
        sides[i] = tj_move_axis(b, x, axis, -1);
        for (int k = 1; k < tj_rank(sides[i]) - 1; k++)
            tj_dims_push(&shape, tj_dim(sides[i], k));
    }
    if (shape.count == 1)
        return tj_reduce(b, TJ_ADD, tj_mul(b, sides[0], sides[1]), 1U << 1);
    for (int i = 0; i < 2; i++)
        sides[i] = tj_merge_axes(b, sides[i], 1, tj_rank(sides[i]) - 1);
    sides[1] = tj_move_axis(b, sides[1], -1, -2);
    return tj_reshape(b, tj_matmul(b, sides[0], sides[1]), shape);
}

enum { MERGE = TJ_KERAS_MANY_INPUTS | TJ_KERAS_IN_HGQ2 };

const tj_keras_rule tj_keras_merge_rules[] = {
    {"Add", import_merge, MERGE, TJ_ADD},
    {"Average", import_merge, TJ_KERAS_MANY_INPUTS, AVERAGE},
    {"AveragePow2", import_merge, MERGE | TJ_KERAS_ONLY_QUANTIZED, AVERAGE_BY_SHIFT},
    {"Concatenate", import_concatenate, TJ_KERAS_MANY_INPUTS | TJ_KERAS_ANY_TYPE},
    {"Dot", import_dot, MERGE},
    {"Maximum", import_merge, MERGE, TJ_MAX},
    {"Minimum", import_merge, MERGE, TJ_MIN},
    {"Multiply", import_merge, MERGE, TJ_MUL},
    {"Subtract", import_merge, MERGE, TJ_SUB},
    {0},
};
