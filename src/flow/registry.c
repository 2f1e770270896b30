/* Naming operators, passes and flows, and changing flows. */
#include <string.h>

#include "trijet/flow.h"

typedef struct {
    const char *pass, *before;
    bool removes;
} amendment;

typedef struct {
    tj_flow flow;
    TJ_VEC(amendment) amendments; /* replayed on the list, which a dynamic flow makes anew */
} flow_entry;

static void *find(const tj_table *table, const char *name)
{
    return tj_table_get(table, name, strlen(name));
}

const tj_op *tj_find_op(const tj_registry *registry, const char *name)
{
    return find(&registry->ops, name);
}

const tj_pass *tj_find_pass(const tj_registry *registry, const char *name)
{
    return find(&registry->passes, name);
}

const tj_flow *tj_find_flow(const tj_registry *registry, const char *name)
{
    return find(&registry->flows, name);
}

static tj_status enter(tj_registry *registry, tj_table *table, tj_strings *names, const char *kind,
                       const char *name, void *entry)
{
    if (!name || !*name)
        return tj_fail(registry->arena, "the %s has no name", kind);
    void **slot = tj_table_slot(registry->arena, table, name, strlen(name));
    if (*slot)
        return tj_fail(registry->arena, "the %s \"%s\" is already registered", kind, name);
    *slot = entry;
    TJ_PUSH(registry->arena, *names, name);
    registry->changes++;
    return TJ_OK;
}

static const char *full_name(tj_arena *arena, const char *target, const char *name)
{
    const char *prefix = target ? tj_format(arena, "%s:", target) : "";
    return name
               ? tj_format(arena, "%s%s", strncmp(name, prefix, strlen(prefix)) ? prefix : "", name)
               : NULL;
}

tj_status tj_register_op(tj_registry *registry, const tj_op *op)
{
    if (!op->body && !op->infer)
        return tj_fail(registry->arena, "the operator \"%s\" has no body", op->name);
    return enter(registry, &registry->ops, &registry->op_names, "operator", op->name, (void *)op);
}

tj_status tj_register_pass(tj_registry *registry, const tj_pass *pass, const char *target)
{
    tj_arena *arena = registry->arena;
    if (!pass->transform == !pass->transform_graph)
        return tj_fail(arena, "the pass \"%s\" needs either transform or transform_graph",
                       pass->name);
    tj_pass *copy = tj_copy(arena, pass, sizeof *pass);
    copy->name = full_name(arena, target, pass->name);
    copy->options = tj_copy(arena, pass->options, (size_t)pass->option_count * sizeof(tj_attr));
    return enter(registry, &registry->passes, &registry->pass_names, "pass", copy->name, copy);
}

static const char *const *copy_names(tj_arena *arena, const char *const *names)
{
    tj_strings copy = {0};
    for (; names && *names; names++)
        TJ_PUSH(arena, copy, tj_format(arena, "%s", *names));
    TJ_PUSH(arena, copy, NULL);
    return copy.at;
}

tj_status tj_register_flow(tj_registry *registry, const tj_flow *flow, const char *target)
{
    tj_arena *arena = registry->arena;
    flow_entry *entry = TJ_NEW(arena, flow_entry, 1);
    entry->flow = *flow;
    entry->flow.name = full_name(arena, target, flow->name);
    entry->flow.passes = copy_names(arena, flow->passes);
    entry->flow.required = copy_names(arena, flow->required);
    return enter(registry, &registry->flows, &registry->flow_names, "flow", entry->flow.name,
                 entry);
}

tj_registry *tj_registry_new(tj_arena *arena)
{
    static const tj_op *const atoms[] = {
        &tj_op_input,  &tj_op_output, &tj_op_const, &tj_op_index, &tj_op_read, &tj_op_concat,
        &tj_op_write,  &tj_op_reduce, &tj_op_call,  &tj_op_if,    &tj_op_scan, &tj_op_while,
        &tj_op_buffer, &tj_op_load,   &tj_op_store, &tj_op_bind,  &tj_op_tick};
    tj_registry *registry = TJ_NEW(arena, tj_registry, 1);
    registry->arena = arena;
    for (int i = 0; i < TJ_COUNT(atoms); i++)
        tj_register_op(registry, atoms[i]);
    for (int fn = 0; fn < TJ_FN_COUNT; fn++)
        tj_register_op(registry, &tj_op_map[fn]);
    return registry;
}

static tj_strings amended(tj_arena *arena, const tj_strings *passes, amendment change)
{
    tj_strings result = {0};
    for (int i = 0; i < passes->count; i++) {
        if (change.before && !strcmp(passes->at[i], change.before))
            TJ_PUSH(arena, result, change.pass);
        if (strcmp(passes->at[i], change.pass) != 0)
            TJ_PUSH(arena, result, passes->at[i]);
    }
    if (!change.removes)
        tj_add_unique(arena, &result, change.pass);
    return result;
}

tj_strings tj_flow_passes(const tj_registry *registry, const tj_flow *flow, tj_arena *arena)
{
    const flow_entry *entry = find(&registry->flows, flow->name);
    tj_strings passes = {0};
    for (const char *const *name = entry->flow.passes; *name; name++)
        TJ_PUSH(arena, passes, *name);
    if (flow->list_passes)
        flow->list_passes(registry, arena, &passes);
    for (int i = 0; i < entry->amendments.count; i++)
        passes = amended(arena, &passes, entry->amendments.at[i]);
    return passes;
}

static tj_status amend(tj_registry *registry, const char *flow, const char *pass,
                       const char *before, bool removes)
{
    tj_arena *arena = registry->arena;
    flow_entry *entry = find(&registry->flows, flow);
    if (!entry)
        return tj_fail(arena, "unknown flow \"%s\"", flow);
    if (!tj_find_pass(registry, pass))
        return tj_fail(arena, "unknown pass \"%s\"", pass);
    const char *member = removes ? pass : before;
    tj_strings passes = tj_flow_passes(registry, &entry->flow, arena);
    int count = passes.count;
    if (member)
        tj_add_unique(arena, &passes, member);
    if (passes.count != count)
        return tj_fail(arena, "the flow \"%s\" has no pass \"%s\"", flow, member);
    TJ_PUSH(arena, entry->amendments,
            (amendment){full_name(arena, NULL, pass), full_name(arena, NULL, before), removes});
    registry->changes++;
    return TJ_OK;
}

tj_status tj_flow_add(tj_registry *registry, const char *flow, const char *pass, const char *before)
{
    return amend(registry, flow, pass, before, false);
}

tj_status tj_flow_remove(tj_registry *registry, const char *flow, const char *pass)
{
    return amend(registry, flow, pass, NULL, true);
}

tj_status tj_configure(tj_registry *registry, const char *pass, tj_attr option)
{
    tj_arena *arena = registry->arena;
    const tj_pass *found = tj_find_pass(registry, pass);
    if (!found)
        return tj_fail(arena, "unknown pass \"%s\"", pass);
    const tj_attr *old = tj_find_attr(found->options, found->option_count, option.name);
    if (!old)
        return tj_fail(arena, "the pass \"%s\" has no option \"%s\"", pass, option.name);
    if (old->kind == TJ_ATTR_FLOAT && option.kind == TJ_ATTR_INT)
        option = TJ_FLOAT(option.name, (double)option.i);
    if (old->kind != option.kind)
        return tj_fail(arena, "the option \"%s\" of \"%s\" takes another kind of value",
                       option.name, pass);
    tj_put_attr(arena, &(tj_attrs){(tj_attr *)found->options, found->option_count}, option);
    registry->changes++;
    return TJ_OK;
}

const tj_attr *tj_option(const tj_graph *graph, const char *name)
{
    const tj_pass *pass = graph->module->pass;
    return tj_find_attr(pass->options, pass->option_count, name);
}
