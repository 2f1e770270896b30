#include "targets/fpga/config.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "import/config/config.h"
#include "targets/fpga/fpga.h"

static const double DEFAULT_TOLERANCE = 0.01;
#define BLANKET_ROLES \
    "result weight bias scale embeddings recurrent_weight recurrent_bias depthwise pointwise"
/* hls4ml takes these from a layer's own keys alone, and from no Precision. */
#define TABLE_ROLES "table exp_table inv_table inv_inp inp_norm slope shift"

json_t *tj_member(const json_t *object, const char *key)
{
    const char *name;
    json_t *value = json_object_get(object, key);
    if (!value) {
        json_object_foreach((json_t *)object, name, value) {
            if (tj_same_key(name, key))
                break;
        }
        value = name ? value : NULL;
    }
    return json_is_null(value) ? NULL : value;
}

static bool says(const json_t *object, const char *key, const char *word)
{
    const char *text = json_string_value(tj_member(object, key));
    return text && tj_same_key(text, word);
}

double tj_tolerance_of(const tj_module *module)
{
    const tj_attr *tolerance = tj_setting(module, "tolerance");
    return tolerance ? tolerance->f : DEFAULT_TOLERANCE;
}

/* hls4ml writes its own default into every configuration, so that one says nothing of the user. */
static bool blanket_covers_auto(const json_t *model)
{
    const json_t *precision = tj_member(model, "Precision");
    const char *blanket =
        json_string_value(json_is_object(precision) ? tj_member(precision, "default") : precision);
    int64_t flag;
    return tj_read_number(tj_member(model, "BlanketCoversAuto"), &flag)
               ? flag != 0
               : blanket && strcmp(blanket, TJ_HLS4ML_PRECISION) != 0;
}

json_t *tj_config_document(const tj_module *module)
{
    const tj_attr *text = tj_setting(module, "config");
    return tj_json_keep(module->arena, json_loads(text ? text->text : "{}", 0, NULL));
}

tj_status tj_config_read(const tj_module *module, tj_config *config)
{
    json_t *all = tj_config_document(module);
    json_t *hls = tj_member(all, "HLSConfig");
    if (!json_is_object(all) || (hls && !json_is_object(hls)))
        return tj_fail(module->arena, "the configuration and its HLSConfig must be mappings");
    *config = (tj_config){
        .arena = module->arena,
        .model = tj_member(hls, "Model"),
        .by_class = tj_member(hls, "LayerType"),
        .by_name = tj_member(hls, "LayerName"),
        .as_hls4ml = says(tj_member(hls, "Model"), "Arithmetic", "hls4ml"),
        .blanket_covers_auto = blanket_covers_auto(tj_member(hls, "Model")),
        .is_stream = says(all, "IOType", "io_stream"),
        .tolerance = tj_tolerance_of(module),
        .has_tolerance = tj_setting(module, "tolerance") != NULL,
    };
    if (tj_setting(module, "bit_exact")) { /* hls4ml then puts lossless types in place of all */
        config->as_hls4ml = false;
        config->ignores_types = true;
    }
    tj_strings known = {0};
    tj_add_words(
        module->arena, &known,
        "Model LayerType LayerName Flows Optimizers SkipOptimizers InputShape PytorchModel");
    const char *key;
    json_t *value;
    json_object_foreach(hls, key, value) {
        if (!tj_has_word(tj_join(module->arena, &known, " "), key))
            return tj_fail(module->arena, "HLSConfig has no key %s%s",
                           tj_quoted(module->arena, key),
                           tj_suggestion(module->arena, key, &known));
    }
    return TJ_OK;
}

typedef struct {
    const json_t *keys;
    const char *part; /* what roles and keys start with here, or null */
    bool is_whole;    /* it describes the layer that this one is a part of */
} section;

enum { MOST_SECTIONS = 7 };

/* In a layer's name an underscore counts. */
static const json_t *entry_named(const json_t *entries, const char *name)
{
    const char *key;
    json_t *entry = json_object_get(entries, name);
    if (entry)
        return entry;
    json_object_foreach((json_t *)entries, key, entry) {
        if (!strcasecmp(key, name))
            return entry;
    }
    return NULL;
}

static int sections_for(const tj_config *c, const tj_layer *layer, int where, section *sections)
{
    int count = 0;
    bool is_part = layer->part_of != NULL;
    if (where & TJ_BY_NAME) {
        sections[count++] =
            (section){entry_named(c->by_name, layer->name), is_part ? NULL : layer->part};
        if (is_part)
            sections[count++] =
                (section){entry_named(c->by_name, layer->part_of), layer->part, true};
    }
    if (where & TJ_BY_CLASS) {
        if (!c->as_hls4ml)
            sections[count++] =
                (section){tj_member(c->by_class, layer->class_name), layer->part, is_part};
        sections[count++] =
            (section){tj_member(c->by_class, layer->kind->name), layer->part, is_part};
    }
    if (where & TJ_BY_MODEL)
        sections[count++] = (section){c->model, layer->part};
    return count;
}

static const json_t *type_in(const tj_config *c, const json_t *keys, const char *role)
{
    const json_t *own = tj_member(keys, tj_format(c->arena, "%s_t", role));
    if (own || (c->as_hls4ml && tj_has_word(TABLE_ROLES, role)))
        return own;
    return tj_member(tj_member(keys, "Precision"), role);
}

static const json_t *type_in_section(const tj_config *c, const section *s, const char *role)
{
    const json_t *type = NULL;
    if (s->part)
        type = type_in(c, s->keys, tj_format(c->arena, "%s_%s", s->part, role));
    if (s->part && !type && !strcmp(role, "weight"))
        type = type_in(c, s->keys, s->part);
    bool is_inner_result =
        s->is_whole && !strcmp(role, "result") && s->part && !strcmp(s->part, "depthwise");
    if (!type && is_inner_result)
        type = type_in(c, s->keys, "dw_output");
    if (!type && !is_inner_result)
        type = type_in(c, s->keys, role);
    bool takes_blanket =
        c->as_hls4ml ? !tj_has_word(TABLE_ROLES, role) : tj_has_word(BLANKET_ROLES, role);
    if (type || !takes_blanket)
        return type;
    const json_t *precision = tj_member(s->keys, "Precision");
    return json_is_object(precision) ? tj_member(precision, "default") : precision;
}

/* Whether `auto` means the model's blanket to hls4ml. */
static bool takes_default(const tj_layer *layer, const char *role)
{
    return strcmp(role, "result") != 0
               ? tj_has_word(BLANKET_ROLES, role)
               : tj_is_kind(layer, "Input Activation HardActivation ParametrizedActivation PReLU "
                                   "Softmax Embedding");
}

tj_hw_type tj_config_type(const tj_config *config, const tj_layer *layer, const char *role,
                          int where)
{
    section sections[MOST_SECTIONS];
    tj_hw_type type = {TJ_UNSTATED};
    int count = config->ignores_types ? 0 : sections_for(config, layer, where, sections);
    for (int i = 0; i < count && !type.encoding; i++) {
        const json_t *text = sections[i].keys ? type_in_section(config, &sections[i], role) : NULL;
        if (json_is_string(text) && tj_hw_type_parse(config->arena, json_string_value(text), &type))
            type = (tj_hw_type){TJ_UNSTATED};
    }
    if (type.encoding == TJ_AUTO && where & TJ_BY_MODEL && where != TJ_BY_MODEL
        && config->blanket_covers_auto && !config->as_hls4ml && takes_default(layer, role))
        return tj_config_type(config, layer, role, TJ_BY_MODEL);
    return type;
}

static const json_t *value_for(const tj_config *config, const tj_layer *layer, const char *key)
{
    section sections[MOST_SECTIONS];
    const json_t *value = NULL;
    int count = sections_for(config, layer, TJ_ANYWHERE, sections);
    for (const section *s = sections; s < sections + count && !value; s++) {
        if (s->part && s->keys)
            value = tj_member(s->keys, tj_format(config->arena, "%s%s", s->part, key));
        value = value ? value : tj_member(s->keys, key);
    }
    return value;
}

bool tj_read_number(const json_t *value, int64_t *number)
{
    const char *text = json_string_value(value);
    char *end = NULL;
    bool is_true = json_is_true(value) || (text && !strcasecmp(text, "true"));
    *number = is_true;
    if (is_true || json_is_false(value) || (text && !strcasecmp(text, "false")))
        return true;
    double real = text ? strtod(text, &end) : json_number_value(value);
    bool is_number = text ? end != text && !*end : json_is_number(value);
    if (!is_number || real != floor(real))
        return false;
    *number = (int64_t)fmax(fmin(real, 0x1p62), -1);
    return true;
}

int64_t tj_config_number(const tj_config *config, const tj_layer *layer, const char *key,
                         int64_t fallback)
{
    int64_t number;
    return tj_read_number(value_for(config, layer, key), &number) ? number : fallback;
}

const tj_layer_key *tj_find_key(const char *name)
{
    for (const tj_layer_key *key = tj_layer_keys; key->name; key++)
        if (tj_same_key(key->name, name))
            return key;
    return NULL;
}

const char *tj_config_choice(const tj_config *config, const tj_layer *layer, const char *key)
{
    tj_strings choices = {0};
    const char *text = json_string_value(value_for(config, layer, key));
    tj_add_words(config->arena, &choices, tj_find_key(key)->choices);
    for (int i = 0; text && i < choices.count; i++)
        if (tj_same_key(choices.at[i], text))
            return choices.at[i];
    return choices.at[0];
}

tj_hw_type tj_model_type(const tj_config *config, const char *role)
{
    const json_t *precision = tj_member(config->model, "Precision");
    const char *text = json_string_value(tj_member(precision, role));
    tj_hw_type type = {TJ_UNSTATED};
    if (!text && tj_same_key(role, "default"))
        text = json_string_value(precision);
    return text && !tj_hw_type_parse(config->arena, text, &type) ? type : (tj_hw_type){TJ_UNSTATED};
}
