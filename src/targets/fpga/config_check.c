/* A key that would change nothing is a mistake, so each is checked against what its layers have. */
#include <string.h>

#include "targets/fpga/config.h"

/* hls4ml's own files give these to layers that have no use for them. */
#define COMMON_KEYS "Precision Trace ReuseFactor Strategy Compression ParallelizationFactor"
#define COMMON_ROLES "default result accum"
#define MODEL_KEYS                                                                               \
    "Arithmetic BramFactor PipelineStyle PipelineInterval TraceOutput BitExact AllowDAFallback " \
    "AllowV2Fallback ChannelsLastConversion TransposeOutputs BlanketCoversAuto"

/* What a section may hold. */
typedef struct {
    tj_strings keys, roles;
} vocabulary;

static void learn(tj_arena *arena, vocabulary *v, const tj_layer_kind *kind)
{
    tj_add_words(arena, &v->keys, COMMON_KEYS);
    tj_add_words(arena, &v->roles, COMMON_ROLES);
    tj_add_words(arena, &v->keys, kind->keys);
    tj_add_words(arena, &v->roles, kind->roles);
}

static bool knows(const tj_strings *words, const char *word)
{
    for (int i = 0; i < words->count; i++)
        if (tj_same_key(words->at[i], word))
            return true;
    return false;
}

static tj_status unknown(tj_arena *arena, const char *what, const char *word,
                         const tj_strings *choices)
{
    const char *hint = tj_suggestion(arena, word, choices);
    if (!*hint && choices->count <= 20)
        hint = tj_format(arena, "; there are: %s", tj_join(arena, choices, ", "));
    return tj_fail(arena, "there is no %s %s%s", what, tj_quoted(arena, word), hint);
}

static tj_status check_type(tj_arena *arena, const char *role, const json_t *text)
{
    tj_hw_type type;
    if (json_is_null(text))
        return TJ_OK;
    if (!json_is_string(text))
        return tj_fail(arena, "a type must be text, such as \"fixed<16,6>\"");
    TJ_TRY(tj_hw_type_parse(arena, json_string_value(text), &type));
    if (type.encoding == TJ_EXPONENT && !tj_has_word("weight recurrent_weight scale", role))
        return tj_fail(arena, "only weights can have an exponent type");
    if (type.encoding == TJ_XNOR && !tj_has_word("weight recurrent_weight result", role))
        return tj_fail(arena, "only weights and results can have the type xnor");
    return TJ_OK;
}

static tj_status check_precision(tj_arena *arena, json_t *precision, const vocabulary *v)
{
    const char *role;
    json_t *text;
    if (!json_is_object(precision))
        return check_type(arena, "default", precision);
    json_object_foreach(precision, role, text) {
        if (!knows(&v->roles, role))
            return unknown(arena, "type", role, &v->roles);
        TJ_TRY_IN(check_type(arena, role, text), "%s", role);
    }
    return TJ_OK;
}

static tj_status check_choice(tj_arena *arena, const json_t *value, const char *words)
{
    tj_strings choices = {0};
    tj_add_words(arena, &choices, words);
    const char *text = json_is_string(value) ? json_string_value(value) : "";
    return knows(&choices, text) ? TJ_OK : unknown(arena, "choice", text, &choices);
}

static tj_status check_value(tj_arena *arena, const char *name, const json_t *value)
{
    const tj_layer_key *key = tj_find_key(name);
    int64_t number;
    if (json_is_null(value))
        return TJ_OK;
    if (tj_same_key(name, "Arithmetic"))
        return check_choice(arena, value, "trijet hls4ml");
    if (tj_same_key(name, "BlanketCoversAuto") && !tj_read_number(value, &number))
        return tj_fail(arena, "it must be true or false");
    if (tj_same_key(name, "BramFactor") && !json_is_number(value)
        && !tj_read_number(value, &number))
        return tj_fail(arena, "it must be a number");
    if (!key || key->is_ignored)
        return TJ_OK;
    if (key->choices)
        return check_choice(arena, value, key->choices);
    if (tj_has_word("true false", key->fallback))
        return tj_read_number(value, &number) && (number == 0 || number == 1)
                   ? TJ_OK
                   : tj_fail(arena, "it must be true or false");
    int64_t most = tj_same_key(name, "TableSize") ? 1 << 20 : INT32_MAX;
    if (!tj_read_number(value, &number) || number < 1 || number > most)
        return tj_fail(arena, "it must be a whole number from 1 to %lld", (long long)most);
    return TJ_OK;
}

/* The role that a key such as table_t or ExpTableT names; else null. */
static const char *role_in_key(tj_arena *arena, const char *key, const vocabulary *v)
{
    for (int i = 0; i < v->roles.count; i++)
        if (tj_same_key(key, tj_format(arena, "%s_t", v->roles.at[i])))
            return v->roles.at[i];
    return NULL;
}

static tj_status check_section(tj_arena *arena, json_t *section, const vocabulary *v)
{
    const char *key, *role;
    json_t *value;
    if (section && !json_is_null(section) && !json_is_object(section))
        return tj_fail(arena, "it must be a mapping");
    json_object_foreach(section, key, value) {
        if (tj_member(section, tj_format(arena, "_%s", key)) != value && !json_is_null(value))
            return tj_fail(arena, "%s is given twice, in two spellings", tj_quoted(arena, key));
        if (tj_same_key(key, "Precision"))
            TJ_TRY_IN(check_precision(arena, value, v), "%s", key);
        else if ((role = role_in_key(arena, key, v)))
            TJ_TRY_IN(check_type(arena, role, value), "%s", key);
        else if (knows(&v->keys, key) || (tj_find_key(key) && tj_find_key(key)->is_ignored))
            TJ_TRY_IN(check_value(arena, key, value), "%s", key);
        else
            return unknown(arena, "key", key, &v->keys);
    }
    return TJ_OK;
}

static tj_status check_model(tj_arena *arena, json_t *section)
{
    vocabulary v = {0};
    for (const tj_layer_kind *kind = tj_layer_kinds; kind->name; kind++)
        learn(arena, &v, kind);
    tj_add_words(arena, &v.keys, MODEL_KEYS);
    tj_add_words(arena, &v.roles, "maximum");
    return check_section(arena, section, &v);
}

static tj_status check_class(tj_arena *arena, const char *name, json_t *section,
                             const tj_layers *layers)
{
    vocabulary v = {0};
    tj_strings names = {0};
    for (const tj_layer *layer = layers->at; layer < layers->at + layers->count; layer++) {
        tj_add_unique(arena, &names, layer->class_name);
        if (tj_same_key(name, layer->class_name))
            learn(arena, &v, layer->kind);
    }
    if (tj_find_kind(name))
        learn(arena, &v, tj_find_kind(name));
    for (const tj_layer_kind *kind = tj_layer_kinds; kind->name; kind++)
        tj_add_unique(arena, &names, kind->name);
    if (!v.keys.count)
        return unknown(arena, "type of layer", name, &names);
    return tj_wrap(check_section(arena, section, &v), "%s", name);
}

/* Whether an entry holds only what a generated configuration starts with. */
static bool says_nothing(json_t *value)
{
    const char *key;
    json_t *member;
    json_object_foreach(value, key, member) {
        if (!says_nothing(member))
            return false;
    }
    const char *text = json_string_value(value);
    return json_is_object(value) || json_is_null(value) || json_is_false(value)
           || (text && tj_same_key(text, "auto"));
}

static tj_status check_names(const tj_module *module, json_t *sections, const tj_layers *layers)
{
    tj_arena *arena = module->arena;
    tj_strings names = {0};
    tj_table by_name = {0};
    for (tj_layer *layer = layers->at; layer < layers->at + layers->count; layer++)
        for (int i = 0; i < (layer->part_of ? 2 : 1); i++) {
            const char *name = i ? layer->part_of : layer->name;
            TJ_PUSH(arena, names, name);
            *tj_table_slot(arena, &by_name, name, strlen(name)) = layer;
        }
    const char *name;
    json_t *section;
    json_object_foreach(sections, name, section) {
        const tj_layer *layer = tj_table_get(&by_name, name, strlen(name));
        for (int i = 0; !layer && i < names.count; i++)
            if (!strcasecmp(names.at[i], name))
                layer = tj_table_get(&by_name, names.at[i], strlen(names.at[i]));
        if (!layer && says_nothing(section))
            continue;
        if (!layer && tj_nearest(name, &names))
            return unknown(arena, "layer", name, &names);
        if (!layer) { /* real files are copied from one model to the next, leftovers and all */
            tj_module_warn(module, "LayerName: %s", unknown(arena, "layer", name, &names)->message);
            continue;
        }
        vocabulary v = {0};
        learn(arena, &v, layer->kind);
        if (layer->part_of)
            tj_add_words(arena, &v.roles, "weight");
        TJ_TRY_IN(check_section(arena, section, &v), "%s", name);
    }
    return TJ_OK;
}

tj_status tj_config_check(const tj_module *module, const tj_config *config, const tj_layers *layers)
{
    tj_arena *arena = config->arena;
    const char *name;
    json_t *section;
    if ((config->by_class && !json_is_object(config->by_class))
        || (config->by_name && !json_is_object(config->by_name)))
        return tj_fail(arena, "LayerType and LayerName must be mappings");
    TJ_TRY_IN(check_model(arena, config->model), "HLSConfig: Model");
    json_object_foreach(config->by_class, name, section) {
        TJ_TRY_IN(check_class(arena, name, section, layers), "HLSConfig: LayerType");
    }
    return tj_wrap(check_names(module, config->by_name, layers), "HLSConfig: LayerName");
}
