/* The commands for those who write passes: opt and flows. */
#include <string.h>

#include "cli/cli.h"
#include "trijet/text.h"

enum { LARGEST_PRINTED_CONSTANT = 16 };

static tj_status check_step(const tj_registry *registry, const cli_argument *step)
{
    if ((!strcmp(step->option, "pass") && !tj_find_pass(registry, step->value))
        || (!strcmp(step->option, "flow") && !tj_find_flow(registry, step->value)))
        return tj_fail(registry->arena, "unknown %s \"%s\"; see trijet flows", step->option,
                       step->value);
    return TJ_OK;
}

tj_status cli_opt(cli_call *call)
{
    const tj_registry *registry = call->compiler->registry;
    tj_source source;
    tj_graph *graph;
    for (int i = 0; i < call->arguments.count; i++)
        TJ_TRY(cli_wrong(call, check_step(registry, &call->arguments.at[i])));
    TJ_TRY(tj_source_read(call->arena, call->operand, &source));
    TJ_TRY(tj_import(call->compiler, call->arena, &source, &graph, NULL));
    for (int i = 0; i < call->arguments.count; i++) {
        const cli_argument *step = &call->arguments.at[i];
        if (!strcmp(step->option, "pass"))
            TJ_TRY(tj_apply_pass(registry, graph, step->value));
        if (!strcmp(step->option, "flow"))
            TJ_TRY(tj_apply_flow(registry, graph, step->value, TJ_REAPPLY_SINGLE));
    }
    cli_print("%s", cli_option(call, "full") ? tj_graph_text(graph)
                                             : tj_graph_outline(graph, LARGEST_PRINTED_CONSTANT));
    return TJ_OK;
}

static void print_entries(tj_arena *arena, const char *heading, const json_t *entries)
{
    static const char *const lists[] = {"requires", "passes", "options"};
    cli_table table = cli_table_new(arena, TJ_NAMES(heading, ""));
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *item = json_array_get(entries, i);
        cli_cell(&table, "  %s", tj_json_text(item, "name"));
        cli_cell(&table, "%s", tj_json_text(item, "summary"));
        for (int j = 0; j < TJ_COUNT(lists); j++) {
            const json_t *list = json_object_get(item, lists[j]);
            if (!json_array_size(list))
                continue;
            cli_cell(&table, "%s", "");
            cli_cell(&table, "%s: %s", lists[j], cli_list(arena, list, SIZE_MAX));
        }
    }
    cli_print_table(&table);
}

tj_status cli_flows(cli_call *call)
{
    static const char *const parts[] = {"flows", "passes", "operators"};
    const json_t *all = tj_describe_registry(call->arena, call->compiler->registry);
    if (cli_option(call, "json")) {
        cli_print_json(all);
        return TJ_OK;
    }
    for (int i = 0; i < TJ_COUNT(parts); i++) {
        cli_print("%s", i ? "\n" : "");
        print_entries(call->arena, parts[i], json_object_get(all, parts[i]));
    }
    return TJ_OK;
}
