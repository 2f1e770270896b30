#include "driver/compiler.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/rt-entry.h"
#include "driver/design.h"
#include "driver/error.h"
#include "driver/samples.h"
#include "import/config/config.h"
#include "jets/jets.h"
#include "ops/families.h"
#include "passes/passes.h"
#include "targets/cpu/cpu.h"
#include "targets/cuda/cuda.h"
#include "targets/cuda/tiles/tiles.h"
#include "targets/fpga/fpga.h"

enum { LONGEST_NAME = 64 };

bool tj_parse_integer(const char *text, int64_t low, int64_t high, int64_t *number)
{
    char *end;
    errno = 0;
    *number = strtoll(text, &end, 10);
    return end != text && !*end && !errno && *number >= low && *number <= high;
}

void tj_warn(const trijet_compiler *compiler, const char *message)
{
    if (compiler->warn)
        compiler->warn(compiler->warn_context, message);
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

static tj_status set_cpu(trijet_compiler *c, const char *value)
{
    TJ_TRY(tj_cpu_resolve(&c->arena, value, &value));
    return put(c, TJ_TEXT("cpu", value));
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
    const tj_attr *precision =
        tj_find_attr(compiler->settings.at, compiler->settings.count, "precision");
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

static tj_status set_gpu(trijet_compiler *c, const char *value)
{
    TJ_TRY(tj_cuda_resolve(&c->arena, value, &value));
    return put(c, TJ_TEXT("gpu", value));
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
    if (tolerance && !tj_find_attr(c->settings.at, c->settings.count, "tolerance"))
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
    {"target", set_target},   {"cpu", set_cpu},
    {"gpu", set_gpu},         {"threads", set_threads},
    {"name", set_name},       {"precision", set_precision},
    {"tune", set_tune},       {"tune-seconds", set_tune_seconds},
    {"tuning", set_tuning},   {"weights", set_weights},
    {"config", set_config},   {"config-text", set_config_text},
    {"samples", set_samples}, {"tolerance", set_tolerance},
    {"untie", set_untie},
};

static tj_status start(tj_arena *scratch, void *compiler)
{
    trijet_compiler *c = compiler;
    c->registry = tj_registry_new(&c->arena);
    TJ_TRY(tj_register_ops(c->registry));
    TJ_TRY(tj_register_passes(c->registry));
    TJ_TRY(tj_register_jets(c->registry));
    TJ_TRY(tj_fpga_register(c->registry));
    TJ_TRY(tj_tiles_register(c->registry));
    TJ_TRY(tj_register_design_flows(c->registry));
    for (const tj_target *target = tj_targets; target->name; target++)
        TJ_TRY(target->add_to ? target->add_to(c->registry) : TJ_OK);
    json_t *defaults;
    TJ_TRY(
        tj_configuration_check(&c->arena, tj_json_keep(scratch, json_object()), NULL, &defaults));
    c->config = defaults;
    c->known_changes = c->registry->changes;
    c->target = tj_targets;
    put(c, TJ_TEXT("name", "model"));
    put(c, TJ_INT("threads", tj_min(tj_cpu_count(), RT_MAX_THREADS)));
    put(c, TJ_INT("tune", 0));
    return set_cpu(c, "native");
}

trijet_error *trijet_compiler_new(trijet_compiler **compiler)
{
    trijet_compiler *c = calloc(1, sizeof *c);
    trijet_error *error = c ? tj_enter(&c->arena, start, c) : tj_error("out of memory");
    if (error)
        trijet_compiler_free(c);
    *compiler = error ? NULL : c;
    return error;
}

void trijet_compiler_free(trijet_compiler *compiler)
{
    if (compiler)
        tj_arena_release(&compiler->arena);
    free(compiler);
}

typedef struct {
    trijet_compiler *compiler;
    const char *name, *value;
    int rank;
    const int64_t *dims;
    const trijet_array *array;
} request;

static tj_status set_option(tj_arena *scratch, void *argument)
{
    const request *r = argument;
    for (int i = 0; i < TJ_COUNT(options); i++)
        if (!strcmp(options[i].name, r->name))
            return options[i].set(r->compiler, r->value);
    return tj_fail(scratch, "unknown option \"%s\"", r->name);
}

trijet_error *trijet_set_option(trijet_compiler *compiler, const char *name, const char *value)
{
    return tj_enter(&compiler->arena, set_option, &(request){compiler, name, value});
}

static tj_status set_shape(tj_arena *scratch, void *argument)
{
    const request *r = argument;
    trijet_compiler *c = r->compiler;
    if (r->rank < 0 || r->rank > TJ_MAX_RANK)
        return tj_fail(scratch, "the shape of \"%s\" has %d axes; the limit is %d", r->name,
                       r->rank, TJ_MAX_RANK);
    tj_pinned_shape shape = {tj_format(&c->arena, "%s", r->name), r->rank};
    for (int axis = 0; axis < r->rank; axis++) {
        shape.dims[axis] = r->dims[axis];
        if (r->dims[axis] < 0 || r->dims[axis] > TJ_MAX_SYMBOL)
            return tj_fail(scratch, "the shape of \"%s\" has the size %lld; sizes are from 0 to %d",
                           r->name, (long long)r->dims[axis], TJ_MAX_SYMBOL);
    }
    for (int i = 0; i < c->shapes.count; i++) {
        if (!strcmp(c->shapes.at[i].input, r->name)) {
            c->shapes.at[i] = shape;
            return TJ_OK;
        }
    }
    TJ_PUSH(&c->arena, c->shapes, shape);
    return TJ_OK;
}

trijet_error *trijet_set_shape(trijet_compiler *compiler, const char *input, int rank,
                               const int64_t *dims)
{
    return tj_enter(&compiler->arena, set_shape,
                    &(request){compiler, input, .rank = rank, .dims = dims});
}

static tj_status copy_array(const request *r, tj_tensor *tensor)
{
    tj_arena *arena = &r->compiler->arena;
    size_t size = trijet_array_bytes(r->array);
    if (size == SIZE_MAX || (size && !r->array->data))
        return tj_fail(arena, "the array is not valid");
    *tensor = (tj_tensor){TJ_ELEM(r->array->dtype), r->array->rank};
    memcpy(tensor->dims, r->array->dims, sizeof r->array->dims);
    TJ_TRY(tj_tensor_allocate(arena, tensor));
    tj_keep_blob(arena, tensor->blob);
    if (size)
        memcpy(tensor->blob->data, r->array->data, size);
    return TJ_OK;
}

static tj_status set_constant(tj_arena *scratch, void *argument)
{
    const request *r = argument;
    trijet_compiler *c = r->compiler;
    tj_pinned_value constant = {tj_format(&c->arena, "%s", r->name)};
    TJ_TRY_IN(copy_array(r, &constant.value), "the constant \"%s\"", r->name);
    for (int i = 0; i < c->constants.count; i++)
        if (!strcmp(c->constants.at[i].input, r->name))
            return tj_fail(scratch, "the constant \"%s\" is given twice", r->name);
    TJ_PUSH(&c->arena, c->constants, constant);
    return TJ_OK;
}

trijet_error *trijet_set_constant(trijet_compiler *compiler, const char *input,
                                  const trijet_array *value)
{
    return tj_enter(&compiler->arena, set_constant, &(request){compiler, input, .array = value});
}

static tj_status add_samples(tj_arena *scratch, void *argument)
{
    (void)scratch;
    const request *r = argument;
    trijet_compiler *c = r->compiler;
    tj_named_tensor samples = {r->name ? tj_format(&c->arena, "%s", r->name) : NULL};
    TJ_TRY_IN(copy_array(r, &samples.tensor), "samples");
    TJ_PUSH(&c->arena, c->samples, samples);
    return TJ_OK;
}

trijet_error *trijet_add_samples(trijet_compiler *compiler, const char *input,
                                 const trijet_array *samples)
{
    return tj_enter(&compiler->arena, add_samples, &(request){compiler, input, .array = samples});
}

static tj_status add_plugin(tj_arena *scratch, void *argument)
{
    const request *r = argument;
    return tj_load_plugins(r->compiler, scratch, r->name);
}

trijet_error *trijet_add_plugin(trijet_compiler *compiler, const char *path)
{
    return tj_enter(&compiler->arena, add_plugin, &(request){compiler, path});
}

tj_registry *trijet_registry(trijet_compiler *compiler)
{
    return compiler->registry;
}

void trijet_on_progress(trijet_compiler *compiler,
                        void (*report)(void *context, const char *stage, int done, int total),
                        void *context)
{
    compiler->progress = (tj_progress){report, context};
}

void trijet_stop_when(trijet_compiler *compiler, int (*should_stop)(void *context), void *context)
{
    compiler->should_stop = should_stop;
    compiler->stop_context = context;
}

void trijet_on_warning(trijet_compiler *compiler, void (*warn)(void *context, const char *message),
                       void *context)
{
    compiler->warn = warn;
    compiler->warn_context = context;
}
