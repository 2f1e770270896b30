/* `trijet jets`: the registered jets, by name. */
#include <inttypes.h>

#include "cli/cli.h"
#include "trijet/jet.h"

tj_status cli_jets(cli_call *call)
{
    const tj_registry *registry = call->compiler->registry;
    const tj_jet **jets = tj_sorted_jets(registry, call->arena);
    json_t *list = tj_json_keep(call->arena, json_array());
    cli_table table = cli_table_new(call->arena, TJ_NAMES("jet", "hash", "formula"));
    for (int i = 0; i < registry->jets.count; i++) {
        const tj_jet *jet = jets[i];
        uint64_t hash;
        TJ_TRY(tj_jet_hash(registry, jet, call->arena, &hash));
        const char *digits = tj_format(call->arena, "%016" PRIx64, hash);
        const char *summary = jet->summary ? jet->summary : jet->op->summary;
        cli_cell(&table, "%s", jet->name);
        cli_cell(&table, "%s", digits);
        cli_cell(&table, "%s", summary ? summary : "");
        json_array_append_new(list, json_pack("{ss ss ss ss? ss}", "name", jet->name, "hash",
                                              digits, "operator", jet->op->name, "summary", summary,
                                              "example", jet->forms->example));
    }
    if (cli_option(call, "json"))
        cli_print_json(list);
    else
        cli_print_table(&table);
    return TJ_OK;
}
