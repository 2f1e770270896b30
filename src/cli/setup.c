/* From a call's options to its compiler and its model. */
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "driver/error.h"

/* An input's name may itself hold '='. */
static tj_status set_shape(cli_call *call, const char *value)
{
    char *name = tj_format(call->arena, "%s", value), *sizes = strrchr(name, '=');
    TJ_VEC(int64_t) dims = {0};
    bool valid = sizes && sizes != name;
    if (valid) {
        *sizes++ = '\0';
        sizes = *sizes ? sizes : NULL;
    }
    while (valid && sizes) {
        int64_t size;
        valid = tj_parse_integer(strsep(&sizes, ","), 0, INT64_MAX, &size);
        TJ_PUSH(call->arena, dims, size);
    }
    if (!valid)
        return tj_fail(call->arena,
                       "--shape takes a name and sizes, as in x=1,3,224,224, not \"%s\"", value);
    return tj_status_of(call->arena, trijet_set_shape(call->compiler, name, dims.count, dims.at));
}

/* Whole numbers stay whole, since a double does not hold every int64. */
static tj_status set_constant(cli_call *call, const char *value)
{
    char *name = tj_format(call->arena, "%s", value), *list = strrchr(name, '='), *end;
    TJ_VEC(int64_t) wholes = {0};
    TJ_VEC(double) reals = {0};
    bool valid = list && list != name, is_whole = true;
    if (valid)
        *list++ = '\0';
    for (list = valid && *list ? list : NULL; valid && list;) {
        const char *number = strsep(&list, ",");
        int64_t whole;
        is_whole &= tj_parse_integer(number, INT64_MIN, INT64_MAX, &whole);
        TJ_PUSH(call->arena, wholes, whole);
        TJ_PUSH(call->arena, reals, strtod(number, &end));
        valid = end != number && !*end;
    }
    if (!valid)
        return tj_fail(call->arena,
                       "--constant takes a name and numbers, as in axes=0,2, not \"%s\"", value);
    trijet_array array = {is_whole ? TRIJET_I64 : TRIJET_F64,
                          1,
                          {reals.count},
                          is_whole ? (void *)wholes.at : (void *)reals.at};
    return tj_status_of(call->arena, trijet_set_constant(call->compiler, name, &array));
}

static bool parse_value(const char *text, tj_attr *option)
{
    char *end;
    switch (option->kind) {
    case TJ_ATTR_INT:
    case TJ_ATTR_AXIS: return tj_parse_integer(text, INT64_MIN, INT64_MAX, &option->i);
    case TJ_ATTR_FLOAT: option->f = strtod(text, &end); return end != text && !*end;
    case TJ_ATTR_TEXT: option->text = text; return true;
    case TJ_ATTR_ELEM: return tj_elem_parse(&text, &option->elem) && !*text;
    default: return false;
    }
}

static tj_status set_pass_option(cli_call *call, const char *setting)
{
    tj_registry *registry = call->compiler->registry;
    char *value = tj_format(call->arena, "%s", setting), *pass_name = strsep(&value, "=");
    char *name = strrchr(pass_name, '.');
    if (!value || !name)
        return tj_fail(call->arena, "--set takes PASS.OPTION=VALUE, not \"%s\"", setting);
    *name++ = '\0';
    const tj_pass *pass = tj_find_pass(registry, pass_name);
    const tj_attr *old = pass ? tj_find_attr(pass->options, pass->option_count, name) : NULL;
    tj_attr option = old ? *old : TJ_INT(name, 0);
    if (old && !parse_value(value, &option))
        return tj_fail(call->arena, "\"%s\" is not a value for %s.%s", value, pass_name, name);
    return tj_configure(registry, pass_name, option);
}

static tj_status apply(cli_call *call, const cli_argument *a)
{
    if (a->is_own)
        return TJ_OK;
    if (!strcmp(a->option, "shape"))
        return set_shape(call, a->value);
    if (!strcmp(a->option, "constant"))
        return set_constant(call, a->value);
    if (!strcmp(a->option, "set"))
        return set_pass_option(call, a->value);
    return tj_is_option(a->option)
               ? tj_status_of(call->arena, trijet_set_option(call->compiler, a->option, a->value))
               : TJ_OK;
}

static void free_compiler(void *compiler)
{
    trijet_compiler_free(compiler);
}

tj_status cli_make_compiler(cli_call *call)
{
    const cli_argument *first = call->arguments.at;
    TJ_TRY(tj_status_of(call->arena, trijet_compiler_new(&call->compiler)));
    tj_defer(call->arena, free_compiler, call->compiler);
    cli_listen(call->compiler);
    /* Plugins come first, since they bring the passes that other options name. */
    for (int i = 0; i < call->arguments.count; i++)
        if (!strcmp(first[i].option, "plugin"))
            TJ_TRY(tj_status_of(call->arena, trijet_add_plugin(call->compiler, first[i].value)));
    for (int i = 0; i < call->arguments.count; i++) {
        bool reads_file = !strcmp(first[i].option, "config") || !strcmp(first[i].option, "samples");
        tj_status status = apply(call, &first[i]);
        TJ_TRY(reads_file ? status : cli_wrong(call, status));
    }
    TJ_TRY(cli_wrong(call, tj_check_options(call->compiler, call->arena)));
    const char *path = call->operand ? call->operand : "";
    if (!tj_has_suffix(path, ".yml") && !tj_has_suffix(path, ".yaml"))
        return TJ_OK;
    return cli_option(call, "config")
               ? cli_wrong(call, tj_fail(call->arena, "%s is a configuration already", path))
               : cli_use_configuration(call, path);
}

/* They would be ignored without a word. */
static tj_status refuse_build_options(cli_call *call)
{
    for (int i = 0; i < call->arguments.count; i++) {
        const char *option = call->arguments.at[i].option;
        bool sizes_inputs = (call->command->run == cli_bench || cli_option(call, "html"))
                            && !cli_option(call, "input");
        if (tj_is_option(option) || !strcmp(option, "set") || !strcmp(option, "constant")
            || (!strcmp(option, "shape") && !sizes_inputs))
            return cli_wrong(call, tj_fail(call->arena,
                                           "%s is already built: give --%s when you compile it",
                                           call->operand, option));
    }
    return TJ_OK;
}

static void free_model(void *model)
{
    trijet_free(model);
}

tj_status cli_open_model(cli_call *call, trijet_model **model)
{
    bool built = tj_is_folder(call->operand);
    TJ_TRY(built ? refuse_build_options(call) : TJ_OK);
    TJ_TRY(tj_status_of(call->arena, built ? trijet_load(call->operand, model)
                                           : trijet_compile(call->compiler, call->operand, model)));
    tj_defer(call->arena, free_model, *model);
    trijet_on_model_warning(*model, call->compiler->warn, call->compiler->warn_context);
    cli_clear_progress();
    return TJ_OK;
}

tj_status cli_open_folder(cli_call *call, tj_folder *folder)
{
    tj_source source;
    if (tj_is_folder(call->operand)) {
        TJ_TRY(refuse_build_options(call));
        return tj_folder_read(call->arena, call->operand, folder);
    }
    TJ_TRY(tj_source_read(call->arena, call->operand, &source));
    return tj_build(call->compiler, call->arena, &source, call->arena, folder);
}

tj_status cli_seconds(cli_call *call, bool allows_zero, double *seconds)
{
    const char *given = cli_option(call, "seconds");
    char *end = "";
    *seconds = given ? strtod(given, &end) : *seconds;
    if (*end || !((*seconds > 0 || (allows_zero && *seconds == 0)) && *seconds <= 3600))
        return cli_wrong(call, tj_fail(call->arena, "--seconds must be %s 0 and at most 3600",
                                       allows_zero ? "at least" : "above"));
    return TJ_OK;
}
