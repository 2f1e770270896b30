#include "tune/fission.h"

#include <math.h>
#include <string.h>

#include "ir/attributes.h"

/* Applies a flow alone, as no part of the model's history, and tells whether a pass applied. */
static tj_status rewrite(tj_graph *graph, const char *flow, bool *applied)
{
    tj_module *module = graph->module;
    int recorded = module->history.count;
    tj_status status = tj_apply_flow(module->registry, graph, flow, TJ_REAPPLY_ALL);
    *applied = !status && module->history.at[module->history.count - 1].passes.count;
    module->history.count = recorded;
    return status;
}

/* The kernel as a graph of smaller kernels; null if this rewrite does nothing to it. */
static tj_status take_apart(const tj_fission *fission, const tj_node *kernel, int split,
                            tj_graph **parts)
{
    tj_builder b = tj_builder_for(kernel->graph);
    tj_graph *copy = tj_graph_copy(&b, kernel->regions[0]);
    bool applied;
    *parts = NULL;
    TJ_TRY(b.status);
    TJ_TRY(rewrite(copy, fission->rewrites[split], &applied));
    *parts = applied ? copy : NULL;
    return applied ? rewrite(copy, fission->regroup, &applied) : TJ_OK;
}

static double default_cycles(const tj_fission *fission, const tj_node *part)
{
    tj_choices all = tj_choices_for(fission->others, part);
    return all.count ? all.at->cycles : INFINITY;
}

/* A rewrite puts its rare case in the first branch of an if. */
static bool is_rare(const tj_node *part)
{
    const tj_node *owner = part->graph->owner;
    return owner && owner->op == &tj_op_if && owner->regions[0] == part->graph;
}

void tj_fission_configs(const tj_generator *self, const tj_node *kernel, tj_configs *configs)
{
    const tj_fission *fission = (const tj_fission *)self;
    tj_arena *arena = kernel->graph->module->arena;
    if (tj_note(kernel, "split_by"))
        return;
    for (int split = 0; fission->rewrites[split]; split++) {
        tj_graph *graph;
        if (take_apart(fission, kernel, split, &graph) || !graph)
            continue;
        tj_nodes parts = tj_kernels_of(graph);
        double whole = 0;
        for (int i = 0; i < parts.count; i++)
            whole += is_rare(parts.at[i]) ? 0 : default_cycles(fission, parts.at[i]);
        for (int i = 0; i < parts.count; i++) {
            tj_configs own = is_rare(parts.at[i]) ? (tj_configs){0}
                                                  : tj_ranked_configs(fission->inner, parts.at[i]);
            double rest = whole - default_cycles(fission, parts.at[i]);
            for (int k = 0; k < own.count; k++)
                TJ_PUSH(
                    arena, *configs,
                    (tj_config){tj_format(arena, "split=%d part=%d %s", split, i, own.at[k].text),
                                rest + own.at[k].cycles});
        }
    }
}

tj_status tj_fission_apply(const tj_generator *self, tj_builder *b, tj_node *kernel,
                           const char *config)
{
    const tj_fission *fission = (const tj_fission *)self;
    tj_graph *graph;
    TJ_TRY(take_apart(fission, kernel, (int)tj_config_value(config, "split"), &graph));
    tj_nodes parts = tj_kernels_of(graph);
    tj_node *chosen = parts.at[tj_config_value(config, "part")];
    for (int i = 0; i < parts.count; i++) {
        tj_annotate(parts.at[i], TJ_TEXT("split_by", self->name));
        tj_copy_notes(parts.at[i], kernel);
    }
    const char *inner_config = strchr(strchr(config, ' ') + 1, ' ') + 1;
    tj_builder inner = tj_builder_at(chosen);
    TJ_TRY(fission->inner->apply(fission->inner, &inner, chosen, inner_config));
    tj_value *result;
    b->verbatim = true;
    tj_inline(b, graph, kernel->in, &result);
    return tj_replace(b, kernel, result);
}

tj_status tj_register_rewrites(tj_registry *registry, const tj_fission *fission,
                               const tj_pass *passes, const char *target)
{
    for (int i = 0; fission->rewrites[i]; i++) {
        const tj_flow flow = {fission->rewrites[i], "One way for fission to split a kernel.",
                              TJ_NAMES(fission->rewrites[i])};
        TJ_TRY(tj_register_pass(registry, &passes[i], target));
        TJ_TRY(tj_register_flow(registry, &flow, target));
    }
    return TJ_OK;
}
