/* The top level of a configuration. One table gives each key's kind and default. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "import/config/config.h"

typedef enum { TEXT, CHOICE, NUMBER, FLAG, SECTION, MAPPING, NAMES, FILE_NAME, ANYTHING } key_kind;

typedef struct key {
    const char *name;
    key_kind kind;
    const char *fallback;       /* as YAML; null if there is none */
    const char *const *choices; /* ending in null */
    const struct key *section;  /* ending in a key with no name */
    const char *back_end;       /* one that we lack, which alone has this key */
} key;
#define CHOICES(...)                 \
    .choices = (const char *const[]) \
    {                                \
        __VA_ARGS__, NULL            \
    }

static const key writer_keys[] = {
    {"Namespace", TEXT},
    {"WriteWeightsTxt", FLAG, "true"},
    {"WriteTar", FLAG, "false"},
    {"TBOutputStream", CHOICE, "both", CHOICES("both", "file", "stdout")},
    {"WriteEmulationConstants", FLAG},
    {NULL},
};

static const key hls_keys[] = {
    {"Model", MAPPING},
    {"LayerType", MAPPING},
    {"LayerName", MAPPING},
    {"Flows", NAMES},
    {"Optimizers", NAMES},
    {"SkipOptimizers", NAMES},
    {NULL},
};

static const key top_keys[] = {
    {"OutputDir", TEXT, "my-hls-test"},
    {"ProjectName", TEXT, "myproject"},
    {"ProjectDir", TEXT},
    {"Backend", CHOICE, "Vivado", CHOICES("Vivado", "Vitis", "Catapult")},
    {"Version", TEXT, "1.0.0"},
    {"Part", TEXT, TJ_DEFAULT_PART},
    {"ClockPeriod", NUMBER, "5"},
    {"ClockUncertainty", TEXT, "12.5%"},
    {"IOType", CHOICE, "io_parallel", CHOICES("io_parallel", "io_stream")},
    {"HLSConfig", SECTION, "{}", .section = hls_keys},
    {"WriterConfig", SECTION, "{}", .section = writer_keys},
    {"TraceOutput", FLAG},
    {"MaximumSize", NUMBER},
    {"Stamp", TEXT},
    {"Technology", CHOICE, NULL, CHOICES("fpga", "asic")},
    {"ASICLibs", TEXT},
    {"FIFO", TEXT},
    {"KerasModel", FILE_NAME},
    {"KerasJson", FILE_NAME},
    {"KerasH5", FILE_NAME},
    {"OnnxModel", FILE_NAME},
    {"PytorchModel", ANYTHING},
    {"InputShape", ANYTHING},
    {"InputShapes", ANYTHING}, /* hls4ml notes these two in the file that it writes */
    {"OutputShapes", ANYTHING},
    {"InputData", FILE_NAME},
    {"OutputPredictions", FILE_NAME},
    {"Samples", FILE_NAME},
    {"Tolerance", NUMBER},
    {"AcceleratorConfig", .back_end = "VivadoAccelerator"},
    {"Board", .back_end = "VivadoAccelerator and Libero"},
    {"HyperoptHandshake", .back_end = "oneAPI"},
    {"FPGAFamily", .back_end = "Libero"},
    {"SmartHLSPath", .back_end = "Libero"},
    {"Compiler", .back_end = "SymbolicExpression"},
    {"HLSIncludePath", .back_end = "SymbolicExpression"},
    {"HLSLibsPath", .back_end = "SymbolicExpression"},
    {"NSymbols", .back_end = "SymbolicExpression"},
    {NULL},
};

/* Of keys and of choices. */
static const struct {
    const char *old, *today;
} old_spellings[] = {{"XilinxPart", "Part"}, {"Device", "Part"}, {"io_serial", "io_stream"}};

static const char *respelt(const char *word)
{
    for (int i = 0; i < TJ_COUNT(old_spellings); i++)
        if (!strcasecmp(word, old_spellings[i].old))
            return old_spellings[i].today;
    return word;
}

static const key *find_key(const key *keys, const char *name)
{
    while (keys->name && strcasecmp(keys->name, respelt(name)) != 0)
        keys++;
    return keys->name ? keys : NULL;
}

typedef struct {
    tj_arena *arena;
    const char *folder;
} checker;

static const char *trimmed(tj_arena *arena, const char *text)
{
    size_t length = strlen(text += strspn(text, " \t"));
    while (length && strchr(" \t", text[length - 1]))
        length--;
    return tj_copy(arena, text, length);
}

static tj_status check_choice(tj_arena *arena, const key *k, const char *word, json_t **value)
{
    tj_strings choices = {0};
    for (const char *const *choice = k->choices; *choice; choice++) {
        if (!strcasecmp(*choice, respelt(word))) {
            *value = json_string(*choice);
            return TJ_OK;
        }
        TJ_PUSH(arena, choices, *choice);
    }
    return tj_fail(arena, "\"%s\" is not available; there are: %s", word,
                   tj_join(arena, &choices, ", "));
}

/* A path that leads nowhere is kept, since only its use is an error. */
static const char *find_file(const checker *c, const char *path)
{
    if (!c->folder || *path == '/' || access(path, F_OK) == 0)
        return path;
    const char *beside = tj_path(c->arena, c->folder, path);
    const char *above = tj_path(c->arena, tj_path(c->arena, c->folder, ".."), path);
    return access(beside, F_OK) == 0 ? beside : access(above, F_OK) == 0 ? above : path;
}

static bool is_names(const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_string(json_array_get(list, i)))
            return false;
    return json_is_array(list);
}

static tj_status check_section(const checker *c, const key *keys, const json_t *given,
                               json_t **checked);

/* `value` is a new reference, or stays null. */
static tj_status check_value(const checker *c, const key *k, json_t *given, json_t **value)
{
    static const char *const wanted[] = {"a word",         "a word",        "a number above 0",
                                         "true or false",  "a set of keys", "a set of keys",
                                         "a list of names"};
    const char *shown = tj_json_dump(c->arena, given, JSON_REAL_PRECISION(15));
    const char *word = json_is_string(given)   ? trimmed(c->arena, json_string_value(given))
                       : json_is_number(given) ? shown
                                               : NULL;
    json_t *parsed = given;
    if (word && (k->kind == NUMBER || k->kind == FLAG)) /* it may stand in quotes */
        TJ_TRY(tj_yaml_parse(c->arena, tj_bytes_of(word), &parsed));
    if (k->kind == SECTION && json_is_object(given))
        TJ_TRY(check_section(c, k->section, given, &parsed));
    if (k->kind == CHOICE && word)
        return check_choice(c->arena, k, word, value);
    if (word && (k->kind == TEXT || k->kind == FILE_NAME))
        *value = json_string(k->kind == TEXT ? word : find_file(c, word));
    else if (k->kind == FLAG && json_is_integer(parsed))
        *value = json_boolean(json_integer_value(parsed));
    else if (k->kind == NUMBER    ? json_number_value(parsed) > 0
             : k->kind == FLAG    ? json_is_boolean(parsed)
             : k->kind == NAMES   ? is_names(parsed)
             : k->kind <= CHOICE  ? false
             : k->kind <= MAPPING ? json_is_object(parsed)
                                  : true)
        *value = json_incref(parsed);
    return *value ? TJ_OK : tj_fail(c->arena, "it must be %s, not %.60s", wanted[k->kind], shown);
}

static tj_status unknown_key(tj_arena *arena, const key *keys, const char *name)
{
    tj_strings names = {0};
    for (const key *k = keys; k->name; k++)
        TJ_PUSH(arena, names, k->name);
    for (const key *k = hls_keys; keys == top_keys && k->name; k++)
        TJ_PUSH(arena, names, k->name);
    bool is_misplaced = keys == top_keys && find_key(writer_keys, name);
    if (is_misplaced || find_key(top_keys, name))
        return tj_fail(arena, "\"%s\" belongs %s", name,
                       is_misplaced ? "in WriterConfig" : "at the top level");
    return tj_fail(arena, "unknown key \"%s\"%s", name, tj_suggestion(arena, name, &names));
}

static tj_status check_entry(const checker *c, const key *k, json_t *given, json_t *section)
{
    json_t *value = NULL;
    if (!given && k->fallback)
        TJ_TRY(tj_yaml_parse(c->arena, tj_bytes_of(k->fallback), &given));
    if (!given)
        return TJ_OK;
    if (k->back_end)
        return tj_fail(c->arena, "%s is a key of the back end %s, which is not available", k->name,
                       k->back_end);
    TJ_TRY_IN(check_value(c, k, given, &value), "%s", k->name);
    json_object_set_new(section, k->name, value);
    return TJ_OK;
}

/* A null value counts as none. */
static tj_status name_keys(tj_arena *arena, const key *keys, const json_t *given, json_t *named)
{
    const char *name;
    json_t *value, *old = tj_json_keep(arena, json_object());
    json_object_foreach((json_t *)given, name, value) {
        const key *k = find_key(keys, name);
        if (!k)
            return unknown_key(arena, keys, name);
        json_t *into = respelt(name) == name ? named : old;
        if (json_object_get(into, k->name) && !json_is_null(value))
            return tj_fail(arena, "%s is given twice", k->name);
        if (!json_is_null(value))
            json_object_set(into, k->name, value);
    }
    json_object_update(named, old); /* scripts add an old key to a dict that has the default */
    return TJ_OK;
}

static tj_status check_section(const checker *c, const key *keys, const json_t *given,
                               json_t **checked)
{
    json_t *named = tj_json_keep(c->arena, json_object());
    *checked = tj_json_keep(c->arena, json_object());
    TJ_TRY(name_keys(c->arena, keys, given, named));
    const char *backend = tj_json_text(named, "Backend");
    if (backend && !strcasecmp(backend, "Vitis") && !json_object_get(named, "ClockUncertainty"))
        json_object_set_new(named, "ClockUncertainty", json_string("27%"));
    for (const key *k = keys; k->name; k++)
        TJ_TRY(check_entry(c, k, json_object_get(named, k->name), *checked));
    return TJ_OK;
}

/* What config_from_* returns may be given as it is, or as "HLSConfig" with PyTorch's keys in it. */
static tj_status regroup(tj_arena *arena, json_t *top)
{
    const char *name;
    json_t *value, *bare = tj_json_keep(arena, json_object());
    void *next;
    json_object_foreach_safe(top, next, name, value) {
        if (find_key(hls_keys, name)) {
            json_object_set(bare, name, value);
            json_object_del(top, name);
        }
    }
    if (json_object_size(bare) && json_object_size(json_object_get(top, "HLSConfig")))
        return tj_fail(arena, "\"%s\" belongs in HLSConfig",
                       json_object_iter_key(json_object_iter(bare)));
    if (json_object_size(bare))
        json_object_set(top, "HLSConfig", bare);
    json_object_del(json_object_get(top, "HLSConfig"), "PytorchModel");
    json_object_del(json_object_get(top, "HLSConfig"), "InputShape");
    return TJ_OK;
}

/* The old way to ask for the softmax that is now the default. */
static void drop_stable_strategies(json_t *layers)
{
    const char *name;
    json_t *layer;
    json_object_foreach(layers, name, layer) {
        const char *strategy = tj_json_text(layer, "Strategy");
        if (strategy && !strcasecmp(strategy, "Stable"))
            json_object_del(layer, "Strategy");
    }
}

tj_status tj_configuration_check(tj_arena *arena, const json_t *given, const char *folder,
                                 json_t **config)
{
    if (!json_is_object(given))
        return tj_fail(arena, json_is_null(given) ? "it is empty"
                                                  : "it is not a set of keys, such as HLSConfig");
    json_t *top = tj_json_keep(arena, json_deep_copy(given));
    TJ_TRY(regroup(arena, top));
    TJ_TRY(check_section(&(checker){arena, folder}, top_keys, top, config));
    const json_t *hls = json_object_get(*config, "HLSConfig");
    drop_stable_strategies(json_object_get(hls, "LayerName"));
    drop_stable_strategies(json_object_get(hls, "LayerType"));
    if (json_object_get(hls, "Optimizers") && json_object_get(hls, "SkipOptimizers"))
        return tj_fail(arena, "HLSConfig takes either Optimizers or SkipOptimizers");
    return TJ_OK;
}

tj_status tj_configuration_read(tj_arena *arena, const char *path, json_t **config)
{
    tj_bytes text;
    json_t *given;
    TJ_TRY(tj_read_file(arena, path, &text));
    TJ_TRY_IN(tj_yaml_parse(arena, text, &given), "%s", path);
    return tj_wrap(tj_configuration_check(arena, given, tj_parent(arena, path), config), "%s",
                   path);
}

tj_status tj_configuration_model(tj_arena *arena, const json_t *config, const char **model,
                                 const char **weights)
{
    static const char *const sources[] = {"OnnxModel", "PytorchModel", "KerasModel", "KerasJson",
                                          "KerasH5"};
    for (int i = 0; i < TJ_COUNT(sources); i++) {
        if (!json_object_get(config, sources[i]))
            continue;
        bool is_json = !strcmp(sources[i], "KerasJson");
        *model = tj_json_text(config, sources[i]);
        *weights = is_json ? tj_json_text(config, "KerasH5") : NULL;
        if (!strcmp(sources[i], "PytorchModel"))
            return tj_fail(arena, "a PytorchModel is converted from Python, as a module; or export "
                                  "it and name the file as OnnxModel");
        if (!*model)
            return tj_fail(arena, "%s must be the name of a file", sources[i]);
        return is_json && !*weights ? tj_fail(arena, "KerasJson needs its weights, as KerasH5")
                                    : TJ_OK;
    }
    return tj_fail(arena, "the configuration names no model: give KerasModel, KerasJson with "
                          "KerasH5, or OnnxModel");
}
