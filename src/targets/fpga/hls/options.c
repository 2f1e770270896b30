/* The keys of a configuration that shape the project. Their text reaches C++, Tcl and a shell, so
 * anything but plain words and numbers is refused. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/json.h"
#include "import/config/config.h"
#include "targets/fpga/fpga.h"
#include "targets/fpga/hls/design.h"

#define DIGITS "0123456789"
#define WORD "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_" DIGITS

const char *const tj_hls_backend_names[] = {"vivado", "vitis", "catapult"};

typedef struct {
    tj_arena *arena;
    tj_status status;
} reader;

static const char *text_of(reader *r, const json_t *object, const char *key, const char *otherwise)
{
    const json_t *value = json_object_get(object, key);
    if (!value || json_is_null(value))
        return otherwise;
    if (json_is_number(value))
        return tj_format(r->arena, "%.15g", json_number_value(value));
    return json_is_string(value) ? json_string_value(value)
                                 : tj_json_dump(r->arena, value, JSON_ENCODE_ANY);
}

static const char *checked(reader *r, const char *key, const char *text, bool is_valid,
                           const char *wanted)
{
    if (!is_valid && !r->status)
        r->status =
            tj_fail(r->arena, "%s is %s, but must be %s", key, tj_quoted(r->arena, text), wanted);
    return text;
}

static bool has_only(const char *text, const char *letters)
{
    return !text[strspn(text, letters)];
}

static const char *plain(reader *r, const json_t *object, const char *key, const char *otherwise)
{
    const char *text = text_of(r, object, key, otherwise);
    bool is_valid =
        text == otherwise || (*text && !strchr("-.", *text) && has_only(text, WORD "-+.%"));
    return checked(r, key, text, is_valid, "letters, digits and _ - + . %");
}

static const char *identifier(reader *r, const json_t *object, const char *key,
                              const char *otherwise)
{
    const char *text = text_of(r, object, key, otherwise);
    bool is_valid =
        !strcmp(text, otherwise) || (*text && has_only(text, WORD) && tj_hls_is_free_word(text));
    return checked(r, key, text, is_valid, "a name that is free in C++");
}

static const char *positive(reader *r, const json_t *object, const char *key, const char *otherwise,
                            const char *letters)
{
    const char *text = text_of(r, object, key, otherwise);
    char *end;
    bool is_valid =
        text == otherwise || (has_only(text, letters) && strtod(text, &end) > 0 && !*end);
    return checked(r, key, text, is_valid,
                   strchr(letters, '.') ? "a positive number" : "a positive whole number");
}

/* The first choice is the default. */
static int choice(reader *r, const json_t *object, const char *key, const char *const *choices)
{
    const char *text = text_of(r, object, key, choices[0]);
    tj_strings all = {0};
    for (int i = 0; choices[i]; i++) {
        if (!strcasecmp(text, choices[i]))
            return i;
        TJ_PUSH(r->arena, all, choices[i]);
    }
    checked(r, key, text, false, tj_join(r->arena, &all, " or "));
    return 0;
}

static const char *asic_libraries(reader *r, const json_t *config)
{
    if (!choice(r, config, "Technology", TJ_NAMES("fpga", "asic")))
        return "";
    const char *text = text_of(r, config, "ASICLibs", "nangate-45nm");
    return checked(r, "ASICLibs", text, *text && has_only(text, WORD "-+. "),
                   "names with spaces between them");
}

tj_status tj_hls_read_options(const tj_module *module, tj_hls_options *options)
{
    reader r = {.arena = module->arena};
    json_t *config = tj_config_document(module);
    if (!json_is_object(config))
        return tj_fail(r.arena, "the configuration is not a JSON object");
    const json_t *writer = json_object_get(config, "WriterConfig");
    const json_t *model = json_object_get(json_object_get(config, "HLSConfig"), "Model");
    tj_hls_options *o = options;
    o->backend = choice(&r, config, "Backend", TJ_NAMES("Vivado", "Vitis", "Catapult"));
    o->name = identifier(&r, config, "ProjectName", "myproject");
    o->folder = plain(&r, config, "ProjectDir", tj_format(r.arena, "%s_prj", o->name));
    o->stamp = plain(&r, config, "Stamp", "");
    o->part = plain(&r, config, "Part", TJ_DEFAULT_PART);
    o->version = plain(&r, config, "Version", "1.0.0");
    o->clock_period = positive(&r, config, "ClockPeriod", "5", DIGITS ".");
    o->clock_uncertainty =
        plain(&r, config, "ClockUncertainty", o->backend == TJ_HLS_VITIS ? "27%" : "12.5%");
    o->maximum_size = positive(&r, config, "MaximumSize", "4096", DIGITS);
    o->asic_libraries = asic_libraries(&r, config);
    o->is_stream = choice(&r, config, "IOType", TJ_NAMES("io_parallel", "io_stream"));
    o->style = choice(&r, model, "PipelineStyle", TJ_NAMES("auto", "pipeline", "dataflow"));
    o->interval = strtoll(positive(&r, model, "PipelineInterval", "0", DIGITS), NULL, 10);
    o->namespace_name = identifier(&r, writer, "Namespace", "");
    o->writes_text = !choice(&r, writer, "WriteWeightsTxt", TJ_NAMES("true", "false"));
    o->bench_output = choice(&r, writer, "TBOutputStream", TJ_NAMES("both", "stdout", "file"));
    /* The tool's reset empties this folder. */
    checked(&r, "ProjectDir", o->folder,
            strcmp(o->folder, "firmware") != 0 && strcmp(o->folder, "tb_data") != 0,
            "a folder of its own");
    return r.status;
}
