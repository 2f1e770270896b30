/* Calling one layer: finding the rule for its class, and what all classes share. */
#include <string.h>

#include "import/keras/quantized.h"

enum { MAX_CALLS = 1000000 };

static bool has_prefix(const char *text, const char *prefix)
{
    return !strncmp(text, prefix, strlen(prefix));
}

static const tj_keras_rule *find_in(const tj_keras_rule *rule, const char *class_name, int package)
{
    for (; rule->class_name; rule++)
        if (!strcmp(rule->class_name, class_name)
            && (package ? rule->traits & package : !(rule->traits & TJ_KERAS_ONLY_QUANTIZED)))
            return rule;
    return NULL;
}

static const tj_keras_rule *find_layer(const char *class_name, int package)
{
    static const tj_keras_rule *const families[] = {
        tj_keras_activation_rules, tj_keras_attention_rules, tj_keras_garnet_rules,
        tj_keras_hgq_rules,        tj_keras_merge_rules,     tj_keras_network_rules,
        tj_keras_norm_rules,       tj_keras_product_rules,   tj_keras_recurrent_rules,
        tj_keras_shape_rules,      tj_keras_window_rules};
    const tj_keras_rule *rule = NULL;
    for (int i = 0; i < TJ_COUNT(families) && !rule; i++)
        rule = find_in(families[i], class_name, package);
    return rule;
}

/* A user's class may have the name of one of Keras's, and mean something else. */
static bool is_users_class(const json_t *description)
{
    const char *module = tj_json_text(description, "module");
    if (!module)
        return json_object_get(description, "module")
               || strchr(tj_json_text(description, "class_name"), '>');
    return !has_prefix(module, "keras.") && !has_prefix(module, "tf_keras")
           && strcmp(module, "keras") != 0;
}

/* Older files do not say where a class is from; there, only layers can be frozen. */
static bool is_operation(const tj_keras_layer *l)
{
    const char *module = tj_json_text(l->description, "module");
    if (module && has_prefix(module, "keras.src."))
        return strstr(module, ".ops") || has_prefix(module, "keras.src.activations");
    return !module && l->model->files.major == 3 && l->arguments
           && !json_object_get(l->o->config, "trainable")
           && tj_keras_find_operation(tj_keras_class(l->description));
}

static void choose_rule(tj_builder *b, tj_keras_layer *l)
{
    const char *name = tj_keras_class(l->description);
    if (!strcmp(name, "Lambda")) {
        tj_reject(b, "a Lambda holds Python code, which is never run; use layers or keras.ops");
        return;
    }
    bool is_function = !strcmp(name, "TFOpLambda") || !strcmp(name, "SlicingOpLambda");
    if (is_function || is_operation(l)) {
        name = is_function ? tj_keras_text(l->o, "function", "") : name;
        l->rule = tj_keras_find_operation(name);
        if (!l->rule)
            tj_reject(b, "the operation %s is not supported", name);
        return;
    }
    if (!(l->rule = find_layer(name, 0)) && *name == 'Q') {
        l->package =
            json_object_get(l->o->config, "enable_iq") ? TJ_KERAS_IN_HGQ2 : TJ_KERAS_IN_QKERAS;
        l->rule = find_layer(name + 1, l->package);
    }
    if (!l->rule)
        tj_reject(b, "the class is not supported");
    else if (!l->package && !(l->rule->traits & TJ_KERAS_IN_ANY_MODULE)
             && is_users_class(l->description))
        tj_reject(b, "the class is not Keras's own, and exists only as Python code");
}

/* Sixteen-bit policies get the precision of f32. */
static tj_elem computed_type(tj_builder *b, tj_keras_layer *l)
{
    const json_t *policy = tj_keras_option(l->o, "dtype");
    const char *name = json_is_object(policy)
                           ? tj_json_text(json_object_get(policy, "config"), "name")
                           : json_string_value(policy);
    if (policy && (!name || strstr(name, "_from_")))
        tj_reject(b, "the quantized dtype policy \"%s\" is not supported",
                  name ? name : tj_keras_class(policy));
    return TJ_ELEM(name && !strcmp(name, "float64") && !l->package ? TJ_F64 : TJ_F32);
}

bool tj_keras_prepare(tj_keras_layer *l)
{
    tj_builder *b = l->model->b;
    l->o = tj_keras_options_of(b, json_object_get(l->description, "config"));
    l->o->keywords = l->keywords;
    choose_rule(b, l);
    l->elem = computed_type(b, l);
    tj_keras_allow(l->o, TJ_KERAS_NAMES("batch_input_shape", "autocast", "dynamic"));
    tj_keras_forbid(l->o, TJ_KERAS_NAMES("training"));
    if (++l->model->call_count > MAX_CALLS)
        tj_reject(b, "the model calls more than %d layers", MAX_CALLS);
    return !b->status;
}

static void take_inputs(tj_builder *b, tj_keras_layer *l)
{
    int traits = l->rule->traits;
    if (!l->in.count)
        l->in = tj_keras_keyword(l, "inputs");
    if (l->in.count != 1 && !(traits & TJ_KERAS_MANY_INPUTS))
        tj_reject(b, "it takes one input, not %d", l->in.count);
    l->in.at = tj_copy(b->arena, l->in.at, (size_t)l->in.count * sizeof *l->in.at);
    for (int i = 0; i < l->in.count && !(traits & TJ_KERAS_ANY_TYPE); i++)
        l->in.at[i].value = tj_cast(b, l->in.at[i].value, l->elem);
    if (l->package == TJ_KERAS_IN_HGQ2)
        tj_hgq2_quantize_inputs(l);
    l->x = l->in.count ? l->in.at[0].value : NULL;
    int keeping = TJ_KERAS_KEEPS_MASK | (l->model->files.major == 3 ? TJ_KERAS_3_KEEPS_MASK : 0);
    l->mask = l->x && traits & keeping ? l->in.at[0].mask : NULL;
}

static tj_value *compute(tj_builder *b, tj_keras_layer *l)
{
    take_inputs(b, l);
    tj_value *y = b->status ? NULL : l->rule->import(b, l);
    if (!b->status && l->rule->traits & TJ_KERAS_ACTIVATES)
        y = tj_keras_activate_inline(l, y);
    if (!b->status && l->package == TJ_KERAS_IN_HGQ2)
        y = tj_hgq2_quantize_output(l, y);
    tj_keras_refuse_unread(l->o);
    if (!b->status && !(l->rule->traits & TJ_KERAS_SPARE_WEIGHTS) && l->package != TJ_KERAS_IN_HGQ2)
        tj_keras_refuse_untaken(l->store);
    return y;
}

tj_keras_tensors tj_keras_call(tj_keras_layer *l)
{
    tj_builder *b = l->model->b;
    const char *class_name = tj_keras_class(l->description);
    tj_keras_tensors results = {0};
    if (b->status)
        return results;
    if (l->name)
        tj_keras_enter(l->model, l->name, l->wrapper ? l->wrapper : class_name);
    tj_value *y = tj_keras_prepare(l) ? compute(b, l) : NULL;
    if (b->status) {
        b->status = !l->name     ? b->status
                    : l->wrapper ? tj_wrap(b->status, "its %s", class_name)
                                 : tj_wrap(b->status, "layer \"%s\" (%s)", l->name, class_name);
        return results;
    }
    TJ_PUSH(b->arena, results, (tj_keras_tensor){y, l->mask});
    for (int i = 0; i < l->more.count; i++)
        TJ_PUSH(b->arena, results, l->more.at[i]);
    return results;
}

tj_keras_layer tj_keras_wrapped(tj_keras_layer *l, const char *option, const char *attribute)
{
    return (tj_keras_layer){l->model,
                            tj_keras_option(l->o, option),
                            l->name,
                            l->wrapper ? l->wrapper : tj_keras_class(l->description),
                            tj_keras_part_store(l->store, attribute, NULL),
                            l->in,
                            l->network};
}

tj_keras_tensors tj_keras_keyword(tj_keras_layer *l, const char *name)
{
    const json_t *argument = tj_keras_option(l->o, name);
    tj_keras_tensors tensors = tj_keras_tensors_in(l, argument);
    if (argument && !tensors.count && strcmp(name, "mask") != 0)
        tj_reject(l->model->b, "\"%s\" must come from a layer, and not be a constant", name);
    return tensors;
}

tj_value *tj_keras_weight(tj_keras_layer *l, const char *name, const tj_dims *shape)
{
    tj_builder *b = l->model->b;
    /* The names that Keras 3 and HGQ2 have for some. */
    const char *other = !strcmp(name, "depthwise_kernel") ? "kernel"
                        : l->package == TJ_KERAS_IN_HGQ2  ? tj_format(b->arena, "bn_%s", name)
                                                          : NULL;
    tj_value *weight = tj_keras_take(l->store, name, other, l->elem);
    if (shape && !tj_dims_equal(shape, tj_shape(weight)))
        return tj_reject(b, "its %s has the shape %s, where its description and input need %s",
                         name, tj_dims_text(b->arena, tj_shape(weight)),
                         tj_dims_text(b->arena, shape));
    return weight;
}

bool tj_keras_is_channels_first(tj_keras_layer *l)
{
    return tj_keras_choice(l->o, "data_format", TJ_KERAS_NAMES("channels_last", "channels_first"));
}

unsigned tj_keras_axes_or_last(tj_keras_layer *l, const char *option)
{
    int rank = tj_rank(l->x);
    return tj_keras_axes(l->o, option, rank, 1U << tj_keras_axis(l->model->b, -1, rank));
}

tj_value *tj_keras_bias(tj_keras_layer *l, tj_expr size)
{
    return tj_keras_flag(l->o, "use_bias", true) ? tj_keras_weight(l, "bias", &TJ_DIMS(size))
                                                 : NULL;
}

tj_value **tj_keras_values(tj_builder *b, tj_keras_tensors tensors)
{
    tj_value **values = TJ_NEW(b->arena, tj_value *, tensors.count);
    for (int i = 0; i < tensors.count; i++)
        values[i] = tensors.at[i].value;
    return values;
}
