/* GarNet and GarNetStack, in the simplified form that is made for hardware. */
#include "trijet/garnet.h"
#include "import/keras/quantized.h"

static tj_value *transform_weight(tj_keras_layer *l, const char *transform, const char *number,
                                  const char *name, tj_dims shape, bool is_ternary)
{
    tj_builder *b = l->model->b;
    tj_value *raw =
        tj_keras_weight(l, tj_format(b->arena, "%s%s_%s", transform, number, name), &shape);
    if (!is_ternary)
        return raw;
    raw = TJ_APPLY(b, &tj_op_to_ternary, TJ_IN(raw), TJ_WITH(TJ_INT("symmetric", 1)));
    return tj_keras_marked(b, (tj_keras_weights){raw, &tj_op_to_ternary});
}

static tj_value *sublayer(tj_keras_layer *l, tj_value *x, int which, int count,
                          const char *collapse)
{
    tj_builder *b = l->model->b;
    const char *number = l->rule->variant ? tj_format(b->arena, "%d", which) : "";
    tj_expr features = tj_dim(x, -1);
    tj_expr propagated = tj_keras_sizes(l->o, "n_propagate", count, 0).at[which];
    tj_expr aggregators = tj_keras_sizes(l->o, "n_aggregators", count, 0).at[which];
    tj_expr filters = tj_keras_sizes(l->o, "n_filters", count, 0).at[which];
    bool is_ternary = tj_keras_flag(l->o, "quantize_transforms", false);
    tj_value *in[TJ_GARNET_OUTPUT_B + 1] = {x, l->in.at[1].value};
    in[TJ_GARNET_INPUT_W] =
        transform_weight(l, "FLR", number, "kernel", TJ_DIMS(features, propagated), is_ternary);
    in[TJ_GARNET_INPUT_B] =
        transform_weight(l, "FLR", number, "bias", TJ_DIMS(propagated), is_ternary);
    in[TJ_GARNET_DISTANCE_W] =
        transform_weight(l, "S", number, "kernel", TJ_DIMS(features, aggregators), false);
    in[TJ_GARNET_DISTANCE_B] =
        transform_weight(l, "S", number, "bias", TJ_DIMS(aggregators), false);
    in[TJ_GARNET_OUTPUT_W] =
        transform_weight(l, "Fout", number, "kernel",
                         TJ_DIMS(tj_times(aggregators, propagated), filters), is_ternary);
    in[TJ_GARNET_OUTPUT_B] = transform_weight(l, "Fout", number, "bias", TJ_DIMS(filters), false);
    return TJ_APPLY(b, &tj_op_garnet, in, TJ_COUNT(in),
                    TJ_WITH(TJ_TEXT("collapse", collapse),
                            TJ_INT("mean_by_nvert", tj_keras_flag(l->o, "mean_by_nvert", false))));
}

static tj_value *import_garnet(tj_builder *b, tj_keras_layer *l)
{
    int count = l->rule->variant ? tj_keras_int(l->o, "n_sublayers", 0) : 1;
    const char *collapse = tj_keras_text(l->o, "collapse", "none");
    tj_keras_choice(l->o, "input_format", TJ_KERAS_NAMES("xn"));
    tj_keras_choice(l->o, "output_activation", TJ_KERAS_NAMES("linear"));
    if (!tj_keras_flag(l->o, "simplified", false))
        return tj_reject(b, "only simplified=True is supported");
    if (l->in.count != 2 || count < 1 || count > TJ_MAX_RANK)
        return tj_reject(b, "it takes features and a count of vertices, in 1 to %d sublayers",
                         TJ_MAX_RANK);
    if (tj_keras_flag(l->o, "quantize_transforms", false)
        && (l->model->files.major > 2 || l->model->files.minor > 4))
        tj_module_warn(b->graph->module,
                       "layer \"%s\": quantize_transforms is taken to mean ternary weights; the "
                       "file does not keep total_bits",
                       l->name);
    tj_value *x = tj_cast(b, l->x, l->elem);
    for (int i = 0; i < count; i++)
        x = sublayer(l, x, i, count, i + 1 < count ? "none" : collapse);
    return x;
}

enum { GARNET = TJ_KERAS_MANY_INPUTS | TJ_KERAS_ANY_TYPE | TJ_KERAS_IN_ANY_MODULE };

const tj_keras_rule tj_keras_garnet_rules[] = {
    {"GarNet", import_garnet, GARNET},
    {"GarNetStack", import_garnet, GARNET, true},
    {0},
};
