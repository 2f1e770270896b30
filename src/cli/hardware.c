/* hls4ml's commands, with its flags: config, convert, build and report. */
#include <string.h>

#include "cli/cli.h"
#include "driver/error.h"
#include "driver/project.h"
#include "import/config/config.h"
#include "targets/fpga/fpga.h"

const cli_option_spec cli_config_options[] = {
    {"model", "FILE", "a Keras or ONNX model", "m"},
    {"weights", "FILE", "the weights of a Keras model in JSON", "w"},
    {"project", "NAME", "ProjectName (default: myproject)", "p"},
    {"dir", "DIR", "OutputDir (default: my-hls-test)", "d"},
    {"fpga", "PART", "Part", "f"},
    {"board", "BOARD", NULL, "bo"},
    {"backend", "NAME", "Vivado (the default), Vitis or Catapult", "ba"},
    {"clock", "NS", "ClockPeriod (default: 5)", "c"},
    {"granularity", "LEVEL", "model (the default), type or name", "g"},
    {"precision", "TYPE", "the type of weights and results (default: auto)", "x"},
    {"reuse-factor", "N", "ReuseFactor (default: 1)", "r"},
    {"output", "FILE", "where it goes, with .yml added (default: standard output)", "o"},
    {NULL},
};

const cli_option_spec cli_convert_options[] = {
    {"config", "FILE", "an hls4ml configuration that names a model", "c"},
    {NULL},
};

const cli_option_spec cli_build_options[] = {
    {"project", "DIR", "a written project", "p"},
    {"simulation", NULL, "simulate the C++; with no step named, this and synthesis run", "c"},
    {"synthesis", NULL, "synthesize it to RTL", "s"},
    {"co-simulation", NULL, "simulate the RTL", "r"},
    {"validation", NULL, "compare the two simulations", "v"},
    {"export", NULL, "export the IP", "e"},
    {"vivado-synthesis", NULL, "run logic synthesis", "l"},
    {"all", NULL, "all of these", "a"},
    {"reset", NULL, "remove earlier builds first"},
    {NULL},
};

const cli_option_spec cli_report_options[] = {
    {"project", "DIR", "a project that was built", "p"},
    {"full", NULL, "show the simulations' results too", "f"},
    {NULL},
};

static tj_status set_option(cli_call *call, const char *name, const char *value)
{
    return value ? tj_status_of(call->arena, trijet_set_option(call->compiler, name, value))
                 : TJ_OK;
}

static tj_status top_level_keys(cli_call *call, json_t **config)
{
    const char *model = cli_option(call, "model");
    const char *source = tj_has_suffix(model, ".json")   ? "KerasJson"
                         : tj_has_suffix(model, ".onnx") ? "OnnxModel"
                                                         : "KerasModel";
    const char *keys[][2] = {
        {"model", source}, {"weights", "KerasH5"}, {"project", "ProjectName"}, {"dir", "OutputDir"},
        {"fpga", "Part"},  {"backend", "Backend"}, {"clock", "ClockPeriod"}};
    json_t *given = tj_json_keep(call->arena, json_object());
    for (int i = 0; i < TJ_COUNT(keys); i++) {
        const char *value = cli_option(call, keys[i][0]);
        if (value && json_object_set_new(given, keys[i][1], json_string(value)))
            return tj_fail(call->arena, "--%s is not UTF-8 text", keys[i][0]);
    }
    return tj_configuration_check(call->arena, given, NULL, config);
}

static tj_status read_style(cli_call *call, tj_configuration_style *style)
{
    const char *granularity = cli_option(call, "granularity");
    const char *reuse = cli_option(call, "reuse-factor");
    *style = (tj_configuration_style){granularity ? granularity : "model",
                                      cli_option(call, "precision"), .reuse = 1};
    if (reuse && !tj_parse_integer(reuse, 1, INT32_MAX, &style->reuse))
        return tj_fail(call->arena, "--reuse-factor must be a whole number above 0");
    return TJ_OK;
}

tj_status cli_config(cli_call *call)
{
    tj_arena *arena = call->arena;
    json_t *config = NULL, *layers, *hls_config;
    tj_configuration_style style;
    tj_source source;
    tj_graph *graph;
    TJ_TRY(cli_wrong(call, top_level_keys(call, &config)));
    TJ_TRY(cli_wrong(call, read_style(call, &style)));
    TJ_TRY(set_option(call, "weights", cli_option(call, "weights")));
    TJ_TRY(tj_source_read(arena, cli_option(call, "model"), &source));
    TJ_TRY(tj_import(call->compiler, arena, &source, &graph, NULL));
    TJ_TRY(tj_fpga_describe_layers(graph, &layers));
    TJ_TRY(cli_wrong(call, tj_configuration_generate(arena, layers, style, &hls_config)));
    json_object_set(config, "HLSConfig", hls_config);
    const char *text = tj_yaml_text(arena, config), *path = cli_option(call, "output");
    if (!path) {
        cli_print("%s", text);
        return TJ_OK;
    }
    if (!tj_has_suffix(path, ".yml") && !tj_has_suffix(path, ".yaml"))
        path = tj_format(arena, "%s.yml", path);
    return tj_replace_file(arena, path, (tj_bytes[]){tj_bytes_of(text)}, 1);
}

tj_status cli_use_configuration(cli_call *call, const char *path)
{
    const char *weights;
    if (!cli_option(call, "target"))
        call->compiler->target = tj_default_hardware_target();
    TJ_TRY(set_option(call, "config", path));
    TJ_TRY_IN(tj_configuration_model(call->arena, call->compiler->config, &call->operand, &weights),
              "%s", path);
    return set_option(call, "weights", call->compiler->weights ? NULL : weights);
}

tj_status cli_convert(cli_call *call)
{
    const char *folder = cli_option(call, "output");
    TJ_TRY(cli_use_configuration(call, cli_option(call, "config")));
    folder = folder ? folder : tj_json_text(call->compiler->config, "OutputDir");
    return tj_status_of(call->arena, trijet_compile_to(call->compiler, call->operand, folder));
}

static void print_section(tj_arena *arena, const char *title, json_t *section)
{
    cli_table table = cli_table_new(arena, TJ_NAMES(title, ""));
    const char *key;
    json_t *value;
    size_t row;
    json_object_foreach(section, key, value) {
        cli_cell(&table, "  %s", key);
        cli_cell(&table, "%s",
                 json_is_string(value) ? json_string_value(value) : tj_json_dump(arena, value, 0));
    }
    json_array_foreach(section, row, value) {
        cli_cell(&table, "  %zu", row);
        cli_cell(&table, "%s", cli_list(arena, value, SIZE_MAX));
    }
    cli_print_table(&table);
}

static void print_report(cli_call *call, json_t *report)
{
    const char *title;
    json_t *section;
    json_object_foreach(report, title, section) {
        if (json_is_array(section) && !cli_option(call, "full"))
            cli_print("%s: %zu samples\n", title, json_array_size(section));
        else
            print_section(call->arena, title, section);
    }
}

tj_status cli_report(cli_call *call)
{
    const char *folder = cli_option(call, "project");
    json_t *report;
    TJ_TRY(tj_project_report(call->arena, folder, &report));
    if (!json_object_size(report))
        return tj_fail(call->arena, "%s has no reports: run trijet build -p %s", folder, folder);
    if (cli_option(call, "json"))
        cli_print_json(report);
    else
        print_report(call, report);
    return TJ_OK;
}

static bool asks_for(const cli_call *call, const char *step)
{
    return cli_option(call, step) || cli_option(call, "all");
}

tj_status cli_build(cli_call *call)
{
    tj_build_steps steps = {.reset = cli_option(call, "reset"),
                            .csim = asks_for(call, "simulation"),
                            .cosim = asks_for(call, "co-simulation"),
                            .validation = asks_for(call, "validation"),
                            .export_ip = asks_for(call, "export"),
                            .vsynth = asks_for(call, "vivado-synthesis")};
    steps.synth = asks_for(call, "synthesis") || steps.export_ip || steps.vsynth;
    if (!steps.csim && !steps.synth && !steps.cosim && !steps.validation)
        steps.csim = steps.synth = steps.is_default = true;
    const char *folder = cli_option(call, "project");
    json_t *report;
    TJ_TRY(tj_project_synthesize(call->arena, folder, steps));
    if (steps.cosim || steps.validation || (steps.csim && !steps.is_default))
        cli_print("the test bench ran without an error\n");
    TJ_TRY(tj_project_report(call->arena, folder, &report));
    print_report(call, report);
    return TJ_OK;
}

static const char *types_text(tj_arena *arena, json_t *types)
{
    tj_strings parts = {0};
    const char *role;
    json_t *type;
    json_object_foreach(types, role, type)
        TJ_PUSH(arena, parts, tj_format(arena, "%s %s", role, json_string_value(type)));
    return tj_join(arena, &parts, "  ");
}

void cli_print_layers(tj_arena *arena, const json_t *layers)
{
    static const char *const counts[] = {"reuse", "multipliers", "multiplier_cost"};
    cli_table table = cli_table_new(
        arena, TJ_NAMES("layer", "class", "shape", ">reuse", ">multipliers", ">cost", "types"));
    json_int_t total = 0;
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const json_t *layer = json_array_get(layers, i);
        cli_cell(&table, "%s", tj_json_text(layer, "name"));
        cli_cell(&table, "%s", tj_json_text(layer, "class"));
        cli_cell(&table, "%s", tj_json_dump(arena, json_object_get(layer, "shape"), JSON_COMPACT));
        for (int k = 0; k < TJ_COUNT(counts); k++) {
            json_int_t count = json_integer_value(json_object_get(layer, counts[k]));
            cli_cell(&table, "%s", count ? tj_format(arena, "%lld", count) : "");
        }
        cli_cell(&table, "%s", types_text(arena, json_object_get(layer, "types")));
        total += json_integer_value(json_object_get(layer, "multiplier_cost"));
    }
    cli_print_table(&table);
    cli_print("\nmultiplier cost (the sum of the products of operand widths): %lld\n", total);
}
