#include "driver/design.h"

#include <ctype.h>
#include <string.h>

#include "base/json.h"
#include "targets/fpga/fpga.h"

#define LAYERS_FLOW "fpga:layers"
#define TYPES_FLOW "fpga:fixed"

tj_status tj_register_design_flows(tj_registry *registry)
{
    static const char *const back_ends[] = {"vivado", "vitis", "catapult"};
    for (int i = 0; i < TJ_COUNT(back_ends); i++) {
        const char *first = tj_format(registry->arena, "%s:init_layers", back_ends[i]);
        const char *second = tj_format(registry->arena, "%s:optimize", back_ends[i]);
        const tj_flow flows[] = {
            {first, "For your passes on layers.", .required = TJ_NAMES(LAYERS_FLOW)},
            {second, "For your passes on layers, after those.", .required = TJ_NAMES(first)},
            {"ip", "For your passes on the design.", .required = TJ_NAMES(second, TYPES_FLOW)},
        };
        for (int k = 0; k < TJ_COUNT(flows); k++)
            TJ_TRY(tj_register_flow(registry, &flows[k], back_ends[i]));
    }
    return TJ_OK;
}

/* Adds a flow and all that it requires. */
static void gather(const tj_registry *registry, tj_arena *arena, const char *name, tj_strings *all)
{
    const tj_flow *flow = tj_find_flow(registry, name);
    int known = all->count;
    tj_add_unique(arena, all, name);
    if (flow && all->count > known)
        for (const char *const *required = flow->required; *required; required++)
            gather(registry, arena, *required, all);
}

static bool is_among(const tj_strings *names, const char *name)
{
    for (int i = 0; i < names->count; i++)
        if (!strcmp(names->at[i], name))
            return true;
    return false;
}

bool tj_flow_needs_types(const tj_registry *registry, const char *flow)
{
    tj_strings flows = {0};
    gather(registry, registry->arena, flow, &flows);
    return is_among(&flows, TYPES_FLOW);
}

static tj_strings listed(const trijet_compiler *c, tj_arena *arena, const char *key)
{
    const json_t *list = json_object_get(json_object_get(c->config, "HLSConfig"), key);
    tj_strings names = {0};
    for (size_t i = 0; i < json_array_size(list); i++)
        TJ_PUSH(arena, names, json_string_value(json_array_get(list, i)));
    return names;
}

static tj_status check_names(const trijet_compiler *c, tj_arena *arena, const char *key,
                             const tj_strings *known)
{
    tj_strings names = listed(c, arena, key);
    for (int i = 0; i < names.count; i++)
        if (!is_among(known, names.at[i]))
            return tj_fail(arena, "%s: \"%s\" is not registered%s", key, names.at[i],
                           tj_suggestion(arena, names.at[i], known));
    return TJ_OK;
}

/* hls4ml passes over the names that it does not know, and most of its own are not ours. */
static tj_status skip_passes(const trijet_compiler *c, tj_module *module)
{
    tj_arena *arena = module->arena;
    tj_strings names = listed(c, arena, "SkipOptimizers");
    for (int i = 0; i < names.count; i++) {
        if (!strncmp(names.at[i], "fpga:", strlen("fpga:")))
            return tj_fail(arena, "SkipOptimizers: a design needs \"%s\"", names.at[i]);
        if (!tj_find_pass(c->registry, names.at[i]))
            tj_module_warn(module, "SkipOptimizers: there is no pass \"%s\" to skip%s", names.at[i],
                           tj_suggestion(arena, names.at[i], &c->registry->pass_names));
        tj_skip_pass(module, names.at[i]);
    }
    return TJ_OK;
}

static tj_status apply_flows(const trijet_compiler *c, tj_graph *graph, const char *own_flow,
                             bool with_types)
{
    tj_arena *arena = graph->module->arena;
    const char *back_end = tj_json_text(c->config, "Backend");
    char *first = tj_format(arena, "%s:%s", back_end ? back_end : "Vivado", own_flow);
    *first = (char)tolower(*first);
    TJ_TRY(tj_apply_flow(c->registry, graph, first, TJ_REAPPLY_NONE));
    tj_strings flows = listed(c, arena, "Flows");
    for (int i = 0; i < flows.count; i++)
        if (tj_flow_needs_types(c->registry, flows.at[i]) == with_types)
            TJ_TRY(tj_apply_flow(c->registry, graph, flows.at[i], TJ_REAPPLY_NONE));
    return TJ_OK;
}

tj_status tj_design_layers(const trijet_compiler *compiler, tj_graph *graph)
{
    tj_arena *arena = graph->module->arena;
    TJ_TRY(check_names(compiler, arena, "Flows", &compiler->registry->flow_names));
    TJ_TRY(check_names(compiler, arena, "Optimizers", &compiler->registry->pass_names));
    TJ_TRY(skip_passes(compiler, graph->module));
    TJ_TRY(apply_flows(compiler, graph, "optimize", false));
    tj_strings passes = listed(compiler, arena, "Optimizers");
    for (int i = 0; i < passes.count; i++)
        TJ_TRY(tj_apply_pass(compiler->registry, graph, passes.at[i]));
    return TJ_OK;
}

/* Whether a user's pass has applied since the layers were formed. */
static bool was_amended(const tj_module *module)
{
    for (int i = module->history.count - 1; i >= 0; i--) {
        if (!strcmp(module->history.at[i].flow, LAYERS_FLOW))
            break;
        if (module->history.at[i].passes.count)
            return true;
    }
    return false;
}

tj_status tj_design_types(const trijet_compiler *compiler, tj_graph *graph)
{
    if (was_amended(graph->module)) /* it may have made operators that have no rule */
        TJ_TRY(tj_apply_flow(compiler->registry, graph, LAYERS_FLOW, TJ_REAPPLY_SINGLE));
    return apply_flows(compiler, graph, "ip", true);
}

bool tj_is_design(const tj_graph *graph)
{
    for (int i = 0; i < graph->inputs.count; i++)
        TJ_EACH_USE(use, graph->inputs.at[i])
            if (tj_note(use->node, "index") && use->node->out->type.elem.kind == TJ_FIXED)
                return true;
    return false;
}

tj_status tj_copy_layers(tj_graph *layers, tj_graph **copy)
{
    tj_builder b = tj_builder_for(layers);
    *copy = tj_graph_copy(&b, layers);
    TJ_TRY(b.status);
    for (int i = 0; i < layers->inputs.count; i++) {
        const tj_node *input = layers->inputs.at[i]->node;
        tj_node *twin = (*copy)->inputs.at[i]->node;
        twin->layer = input->layer;
        for (int k = 0; k < input->notes.count; k++)
            tj_annotate(twin, input->notes.at[k]);
    }
    return TJ_OK;
}

tj_status tj_design(const trijet_compiler *compiler, tj_graph *graph)
{
    if (tj_is_design(graph))
        return TJ_OK;
    TJ_TRY(tj_design_layers(compiler, graph));
    tj_graph *floats;
    TJ_TRY(tj_copy_layers(graph, &floats));
    TJ_TRY(tj_design_types(compiler, graph));
    tj_fpga_survey(floats, graph);
    return TJ_OK;
}
