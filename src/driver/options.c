/* The options that are given by name, as text. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/rt-entry.h"
#include "driver/compiler.h"
#include "driver/samples.h"
#include "import/config/config.h"

enum { LONGEST_NAME = 64 };

bool tj_parse_integer(const char *text, int64_t low, int64_t high, int64_t *number)
{
    char *end;
    errno = 0;
    *number = strtoll(text, &end, 10);
    return end != text && !*end && !errno && *number >= low && *number <= high;
}

const tj_attr *tj_option_of(const trijet_compiler *c, const char *name)
{
    return tj_find_attr(c->settings.at, c->settings.count, name);
}

static tj_status put(trijet_compiler *c, tj_attr setting)
{
    if (setting.kind == TJ_ATTR_TEXT)
        setting.text = tj_format(&c->arena, "%s", setting.text);
    tj_put_attr(&c->arena, &c->settings, setting);
    return TJ_OK;
}

static tj_status set_target(trijet_compiler *c, const char *value)
{
    TJ_TRY(tj_find_target(&c->arena, value, &c->target));
    return c->target->settle ? c->target->settle(&c->arena, &c->settings) : TJ_OK;
}

static tj_status set_threads(trijet_compiler *c, const char *value)
{
    int64_t threads;
    if (!tj_parse_integer(value, 1, RT_MAX_THREADS, &threads))
        return tj_fail(&c->arena, "threads must be a whole number from 1 to %d, not \"%s\"",
                       RT_MAX_THREADS, value);
    return put(c, TJ_INT("threads", threads));
}

static tj_status set_name(trijet_compiler *c, const char *value)
{
    size_t length =
        strspn(value, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789");
    if (!length || length > LONGEST_NAME || value[length] || (*value >= '0' && *value <= '9'))
        return tj_fail(&c->arena, "the name \"%s\" is not a C identifier of at most %d characters",
                       value, LONGEST_NAME);
    if (!strncasecmp(value, "rt", 2) && (!value[2] || value[2] == '_'))
        return tj_fail(&c->arena, "the name \"%s\" is taken by the generated code's runtime",
                       value);
    return put(c, TJ_TEXT("name", value));
}

tj_status tj_check_options(const trijet_compiler *compiler, tj_arena *scratch)
{
    const tj_attr *precision = tj_option_of(compiler, "precision");
    if (precision && precision->elem.kind != TJ_F32
        && !(precision->elem.kind == TJ_F16 ? compiler->target->has_fp16
                                            : compiler->target->has_bf16))
        return tj_fail(scratch,
                       "the precision \"%s\" is not available for the target %s, which has: fp32%s",
                       precision->elem.kind == TJ_F16 ? "fp16" : "bf16", compiler->target->name,
                       compiler->target->has_bf16 ? ", bf16" : "");
    return TJ_OK;
}

static tj_status set_precision(trijet_compiler *c, const char *value)
{
    static const char *const names[] = {[TJ_F32] = "fp32", [TJ_F16] = "fp16", [TJ_BF16] = "bf16"};
    for (int kind = 0; kind < TJ_COUNT(names); kind++)
        if (names[kind] && !strcmp(value, names[kind]))
            return put(c, TJ_TYPE("precision", TJ_ELEM(kind)));
    return tj_fail(&c->arena, "the precision \"%s\" is not available; choose fp32, fp16 or bf16",
                   value);
}

static tj_status set_tune(trijet_compiler *c, const char *value)
{
    int64_t tune;
    if (!tj_parse_integer(value, 0, 1, &tune))
        return tj_fail(&c->arena, "tune must be 0 or 1, not \"%s\"", value);
    return put(c, TJ_INT("tune", tune));
}

static tj_status set_tune_seconds(trijet_compiler *c, const char *value)
{
    int64_t seconds;
    if (!tj_parse_integer(value, 1, INT32_MAX, &seconds))
        return tj_fail(&c->arena,
                       "the time for tuning must be a whole number of seconds above 0, not \"%s\"",
                       value);
    return put(c, TJ_INT("tune_seconds", seconds));
}

static tj_status set_tuning(trijet_compiler *c, const char *value)
{
    return put(c, TJ_TEXT("tuning", value));
}

static tj_status set_untie(trijet_compiler *c, const char *size)
{
    tj_add_unique(&c->arena, &c->untied, tj_format(&c->arena, "%s", size));
    return TJ_OK;
}

static tj_status set_weights(trijet_compiler *c, const char *path)
{
    c->weights = tj_format(&c->arena, "%s", path);
    return TJ_OK;
}

static tj_status set_tolerance(trijet_compiler *c, const char *value)
{
    char *end;
    double tolerance = strtod(value, &end);
    if (*end || !(tolerance > 0 && tolerance < 1))
        return tj_fail(&c->arena,
                       "the tolerance is a fraction of the outputs' spread, above 0 and below 1, "
                       "not \"%s\"",
                       value);
    return put(c, TJ_FLOAT("tolerance", tolerance));
}

static tj_status set_samples(trijet_compiler *c, const char *path)
{
    tj_named_tensors samples;
    TJ_TRY_IN(tj_samples_read(&c->arena, path, &samples), "samples");
    c->samples = samples;
    return samples.count ? TJ_OK : tj_fail(&c->arena, "samples: %s holds no arrays", path);
}

/* An option wins over the configuration's key. */
static tj_status adopt_config(trijet_compiler *c, const json_t *config)
{
    const json_t *tolerance = json_object_get(config, "Tolerance");
    if (tolerance && !tj_option_of(c, "tolerance"))
        TJ_TRY(set_tolerance(c, tj_json_dump(&c->arena, tolerance, 0)));
    if (json_object_get(config, "Samples") && !tj_json_text(config, "Samples"))
        return tj_fail(&c->arena, "Samples must be the name of a file");
    if (json_object_get(config, "Samples") && !c->samples.count)
        TJ_TRY(set_samples(c, tj_json_text(config, "Samples")));
    c->config = config;
    return put(c,
               TJ_TEXT("config", tj_json_dump(&c->arena, config, JSON_COMPACT | JSON_SORT_KEYS)));
}

static tj_status set_config(trijet_compiler *c, const char *path)
{
    json_t *config;
    TJ_TRY(tj_configuration_read(&c->arena, path, &config));
    return adopt_config(c, config);
}

static tj_status set_config_text(trijet_compiler *c, const char *text)
{
    json_t *given, *config;
    TJ_TRY_IN(tj_yaml_parse(&c->arena, tj_bytes_of(text), &given), "the configuration");
    TJ_TRY_IN(tj_configuration_check(&c->arena, given, NULL, &config), "the configuration");
    return adopt_config(c, config);
}

static const struct {
    const char *name;
    tj_status (*set)(trijet_compiler *c, const char *value);
} options[] = {
    {"target", set_target},   {"threads", set_threads},
    {"name", set_name},       {"precision", set_precision},
    {"tune", set_tune},       {"tune-seconds", set_tune_seconds},
    {"tuning", set_tuning},   {"weights", set_weights},
    {"config", set_config},   {"config-text", set_config_text},
    {"samples", set_samples}, {"tolerance", set_tolerance},
    {"untie", set_untie},
};

tj_status tj_set_option(trijet_compiler *c, tj_arena *scratch, const char *name, const char *value)
{
    for (int i = 0; i < TJ_COUNT(options); i++)
        if (!strcmp(options[i].name, name))
            return options[i].set(c, value);
    for (const tj_machine_option *machine = tj_machine_options; machine->name; machine++) {
        if (!strcmp(machine->name, name)) {
            TJ_TRY(machine->resolve(&c->arena, value, &value));
            return put(c, TJ_TEXT(machine->name, value));
        }
    }
    return tj_fail(scratch, "unknown option \"%s\"", name);
}

bool tj_is_option(const char *name)
{
    bool found = false;
    for (int i = 0; i < TJ_COUNT(options); i++)
        found |= !strcmp(options[i].name, name);
    for (const tj_machine_option *machine = tj_machine_options; machine->name; machine++)
        found |= !strcmp(machine->name, name);
    return found;
}

tj_status tj_set_default_options(trijet_compiler *c, tj_arena *scratch)
{
    json_t *config;
    TJ_TRY(tj_configuration_check(&c->arena, tj_json_keep(scratch, json_object()), NULL, &config));
    c->config = config;
    c->target = tj_targets;
    put(c, TJ_TEXT("name", "model"));
    put(c, TJ_INT("threads", tj_min(tj_cpu_count(), RT_MAX_THREADS)));
    put(c, TJ_INT("tune", 0));
    return tj_set_option(c, scratch, tj_machine_options[0].name, "native");
}
