/* `trijet explain`: a built model's manifest, as JSON, as text or as a web page. */
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "driver/error.h"
#include "driver/trial.h"

static void add_ports(cli_table *table, const char *role, const trijet_port *ports, int count)
{
    for (int i = 0; i < count; i++) {
        cli_cell(table, "%s", role);
        cli_cell(table, "%s", ports[i].name);
        cli_cell(table, "%s", tj_port_text(table->arena, &ports[i]));
    }
}

static void print_flows(tj_arena *arena, const json_t *flows)
{
    cli_table table = cli_table_new(arena, TJ_NAMES("flow", "pass", ">applied"));
    for (size_t i = 0; i < json_array_size(flows); i++) {
        const json_t *flow = json_array_get(flows, i), *passes = json_object_get(flow, "passes");
        for (size_t j = 0; j < json_array_size(passes); j++) {
            const json_t *pass = json_array_get(passes, j);
            cli_cell(&table, "%s", j ? "" : tj_json_text(flow, "name"));
            cli_cell(&table, "%s", tj_json_text(pass, "name"));
            cli_cell(&table, "%lld", json_integer_value(json_object_get(pass, "count")));
        }
    }
    cli_print_table(&table);
}

static void add_config(cli_table *table, const json_t *config)
{
    char *text = json_dumps(config, JSON_COMPACT);
    cli_cell(table, "%s", json_is_string(config) ? json_string_value(config) : text ? text : "");
    free(text);
}

static void print_kernels(tj_arena *arena, const json_t *kernels)
{
    cli_table table = cli_table_new(
        arena, TJ_NAMES("kernel", "generator", "config", "jets", "result", ">MFLOP", "layers"));
    for (size_t i = 0; i < json_array_size(kernels); i++) {
        const json_t *kernel = json_array_get(kernels, i);
        cli_cell(&table, "%s", tj_json_text(kernel, "name"));
        cli_cell(&table, "%s", tj_json_text(kernel, "generator"));
        add_config(&table, json_object_get(kernel, "config"));
        cli_cell(&table, "%s", cli_list(arena, json_object_get(kernel, "jets"), 3));
        cli_cell(&table, "%s", tj_json_text(kernel, "type"));
        cli_cell(&table, "%.3f", json_number_value(json_object_get(kernel, "flops")) * 1e-6);
        cli_cell(&table, "%s", cli_list(arena, json_object_get(kernel, "layers"), 3));
    }
    cli_print_table(&table);
}

static void print_near_misses(const json_t *kernels)
{
    const char *heading = "\nnear misses\n";
    for (size_t i = 0; i < json_array_size(kernels); i++) {
        const json_t *kernel = json_array_get(kernels, i);
        const json_t *misses = json_object_get(kernel, "near_misses");
        for (size_t k = 0; k < json_array_size(misses); k++, heading = "")
            cli_print("%s%s: %s\n", heading, tj_json_text(kernel, "name"),
                      json_string_value(json_array_get(misses, k)));
    }
}

static const char *bytes_text(tj_arena *arena, const json_t *manifest, const char *part)
{
    const json_t *bytes = json_object_get(json_object_get(manifest, "memory"), part);
    return json_is_number(bytes) ? tj_format(arena, "%.0f bytes", json_number_value(bytes))
                                 : "set by the input sizes";
}

static void free_model(void *model)
{
    trijet_free(model);
}

/* Inputs come from -i, or have the sizes of --shape. If the model does not load, the report says
 * why. */
static tj_status choose_inputs(cli_call *call, trijet_report_request *request)
{
    const char *path = cli_option(call, "input");
    const trijet_compiler *c = call->compiler;
    if ((!path && !c->shapes.count)
        || tj_status_of(call->arena, trijet_load(request->folder, &request->model)))
        return TJ_OK;
    tj_defer(call->arena, free_model, request->model);
    request->folder = NULL;
    if (!path && (request->model->emulator.entry || !tj_is_folder(call->operand)))
        return TJ_OK; /* its sizes are pinned */
    tj_trial trial = tj_trial_new(call->arena, request->model);
    request->inputs = trial.inputs;
    return path ? tj_trial_read(&trial, path)
                : tj_trial_invent(&trial, c->shapes.at, c->shapes.count, 1);
}

static const char *last_name(tj_arena *arena, const char *path)
{
    size_t end = strlen(path), start;
    while (end > 1 && path[end - 1] == '/')
        end--;
    for (start = end; start && path[start - 1] != '/';)
        start--;
    return tj_copy(arena, path + start, end - start);
}

static tj_status write_page(cli_call *call, const tj_folder *folder, double seconds)
{
    trijet_report_request request = {
        .folder = folder->path, .seconds = seconds, .title = last_name(call->arena, call->operand)};
    char *html;
    cli_clear_progress();
    TJ_TRY(choose_inputs(call, &request));
    TJ_TRY(tj_status_of(call->arena, trijet_report(&request, &html)));
    tj_defer(call->arena, free, html);
    return tj_replace_file(call->arena, cli_option(call, "html"), (tj_bytes[]){tj_bytes_of(html)},
                           1);
}

/* With those of the options that the target recorded. */
static void print_heading(tj_arena *arena, const json_t *manifest)
{
    cli_print("%s: target %s", tj_json_text(manifest, "name"), tj_json_text(manifest, "target"));
    for (const char *const *key = TJ_NAMES("cpu", "threads", "gpu", "precision"); *key; key++) {
        const json_t *value = json_object_get(manifest, *key);
        if (value)
            cli_print(", %s %s", *key,
                      json_is_string(value) ? json_string_value(value)
                                            : tj_json_dump(arena, value, JSON_ENCODE_ANY));
    }
    cli_print("\n\n");
}

tj_status cli_explain(cli_call *call)
{
    tj_arena *arena = call->arena;
    tj_folder folder;
    tj_signature signature;
    double seconds = 1;
    bool wants_page = cli_option(call, "html");
    if (!wants_page && (cli_option(call, "input") || cli_option(call, "seconds")))
        return cli_wrong(call,
                         tj_fail(arena, "explain takes --input and --seconds only with --html"));
    TJ_TRY(cli_seconds(call, true, &seconds));
    TJ_TRY(cli_open_folder(call, &folder));
    TJ_TRY(wants_page ? write_page(call, &folder, seconds) : TJ_OK);
    const json_t *manifest = folder.manifest;
    if (cli_option(call, "json")) {
        cli_print_json(manifest);
        return TJ_OK;
    }
    if (wants_page)
        return TJ_OK;
    TJ_TRY(tj_signature_read(arena, manifest, &signature));
    print_heading(arena, manifest);
    cli_table ports = cli_table_new(arena, TJ_NAMES("", "name", "type"));
    add_ports(&ports, "input", signature.inputs, signature.input_count);
    add_ports(&ports, "output", signature.outputs, signature.output_count);
    cli_print_table(&ports);
    cli_print("\n");
    print_flows(arena, json_object_get(manifest, "flows"));
    cli_print("\n");
    if (json_object_get(manifest, "layers")) {
        cli_print_layers(arena, json_object_get(manifest, "layers"));
        return TJ_OK;
    }
    print_kernels(arena, json_object_get(manifest, "kernels"));
    print_near_misses(json_object_get(manifest, "kernels"));
    cli_print("\nweights: %s\nworkspace: %s\n", bytes_text(arena, manifest, "weights"),
              bytes_text(arena, manifest, "workspace"));
    return TJ_OK;
}
