/* The registry as JSON. */
#include "base/json.h"
#include "driver/compiler.h"
#include "trijet/text.h"

static json_t *entry(const char *name, const char *summary)
{
    return json_pack("{ss ss}", "name", name, "summary", summary ? summary : "");
}

static json_t *describe_flow(tj_arena *arena, const tj_registry *registry, const tj_flow *flow)
{
    json_t *result = entry(flow->name, flow->summary), *required = json_array(),
           *passes = json_array();
    tj_strings names = tj_flow_passes(registry, flow, arena);
    for (const char *const *name = flow->required; *name; name++)
        json_array_append_new(required, json_string(*name));
    for (int i = 0; i < names.count; i++)
        json_array_append_new(passes, json_string(names.at[i]));
    json_object_set_new(result, "requires", required);
    json_object_set_new(result, "passes", passes);
    return result;
}

static json_t *describe_pass(tj_arena *arena, const tj_pass *pass)
{
    json_t *result = entry(pass->name, pass->summary), *options = json_array();
    for (const tj_attr *o = pass->options; o < pass->options + pass->option_count; o++)
        json_array_append_new(options, json_sprintf("%s=%s", o->name, tj_attr_text(arena, o)));
    json_object_set_new(result, "options", options);
    return result;
}

json_t *tj_describe_registry(tj_arena *arena, const tj_registry *r)
{
    json_t *flows = json_array(), *passes = json_array(), *operators = json_array();
    for (int i = 0; i < r->flow_names.count; i++)
        json_array_append_new(flows, describe_flow(arena, r, tj_find_flow(r, r->flow_names.at[i])));
    for (int i = 0; i < r->pass_names.count; i++)
        json_array_append_new(passes, describe_pass(arena, tj_find_pass(r, r->pass_names.at[i])));
    for (int i = 0; i < r->op_names.count; i++)
        json_array_append_new(operators,
                              entry(r->op_names.at[i], tj_find_op(r, r->op_names.at[i])->summary));
    return tj_json_keep(
        arena, json_pack("{so so so}", "flows", flows, "passes", passes, "operators", operators));
}
