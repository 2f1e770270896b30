/* Running flows to a fixed point.
 *
 * Edits append the nodes they touch to one log, and each pass has a cursor into it. The first pass
 * with entries left always goes next, so the order of a flow is priority, and a rewrite costs what
 * it touches. A pattern may look deeper than the nodes that an edit touches, so a last sweep over
 * the whole graph confirms that nothing more applies. */
#include <string.h>

#include "ir/links.h"
#include "trijet/flow.h"

enum {
    /* Rewrites of rewrites, and rewrites in all, beyond which passes are taken to be in a loop. */
    MAX_GENERATION = 1000,
    REWRITES_PER_NODE = 100,
    SPARE_REWRITES = 100000,
    /* Passes that applied within this many rewrites of that point are blamed. */
    RECENT = 64,
    /* Each pass walks the whole log, and in a large graph each node is a cache miss. */
    LOOK_AHEAD = 16,
};

typedef struct {
    const tj_pass *pass;
    int cursor, applied;
    bool is_due;          /* of a whole-model pass */
    int64_t last_rewrite; /* 0 if it never changed the graph */
} lane;

typedef struct {
    tj_graph *graph;
    tj_arena *arena;
    TJ_VEC(lane) lanes;
    struct tj_edit_log log;
    int64_t rewrites, budget;
    int64_t sorted_at; /* the number of rewrites when the graph was last sorted */
} driver;

static bool is_within(const tj_node *node, const tj_graph *root)
{
    while (node && node->graph && node->graph != root)
        node = node->graph->owner;
    return node && node->graph == root;
}

static tj_status report_loop(const driver *d)
{
    tj_strings names = {0};
    for (int i = 0; i < d->lanes.count; i++)
        if (d->lanes.at[i].last_rewrite && d->lanes.at[i].last_rewrite + RECENT > d->rewrites)
            TJ_PUSH(d->arena, names, tj_format(d->arena, "\"%s\"", d->lanes.at[i].pass->name));
    return tj_fail(d->arena,
                   names.count > 1 ? "no fixed point: the passes %s keep undoing each other"
                                   : "no fixed point: the pass %s keeps rewriting its own result",
                   tj_join(d->arena, &names, " and "));
}

/* Runs a transform on a node, or on the graph, and removes what it made but did not use. */
static tj_status transform(driver *d, lane *l, tj_node *node)
{
    int logged = d->log.touched.count;
    int64_t edits = d->log.edits;
    const char *layer = node ? node->layer : NULL;
    tj_builder b = node ? tj_builder_at(node) : tj_builder_for(d->graph);
    d->log.generation = node ? node->generation + 1 : d->log.generation + 1;
    tj_status status = node ? l->pass->transform(&b, node) : l->pass->transform_graph(&b, d->graph);
    status = status ? status : b.status;
    TJ_TRY_IN(layer ? tj_wrap(status, "node \"%s\"", layer) : status, "pass %s", l->pass->name);
    for (int i = d->log.touched.count - 1; i >= logged; i--)
        if (is_within(d->log.touched.at[i], d->graph))
            tj_sweep(d->log.touched.at[i]);
    l->applied += node || d->log.edits != edits || !l->pass->repeats;
    if (d->log.edits == edits) {
        d->log.touched.count = logged;
        return TJ_OK;
    }
    if (node)
        node->generation++;
    l->last_rewrite = ++d->rewrites;
    return d->log.generation > MAX_GENERATION || d->rewrites > d->budget ? report_loop(d) : TJ_OK;
}

static tj_status sort(driver *d)
{
    bool is_sorted = d->sorted_at == d->rewrites;
    d->sorted_at = d->rewrites;
    return is_sorted ? TJ_OK : tj_sort(d->graph);
}

static tj_status step(driver *d, lane *l)
{
    const tj_pass *pass = d->graph->module->pass = l->pass;
    if (pass->transform_graph) {
        l->is_due = false;
        TJ_TRY(sort(d));
        return transform(d, l, NULL);
    }
    for (int64_t rewrites = d->rewrites;
         rewrites == d->rewrites && l->cursor < d->log.touched.count;) {
        if (l->cursor + LOOK_AHEAD < d->log.touched.count)
            __builtin_prefetch(d->log.touched.at[l->cursor + LOOK_AHEAD]);
        tj_node *node = d->log.touched.at[l->cursor++];
        d->log.read_to = (int)tj_max(d->log.read_to, l->cursor);
        if ((!pass->root || node->op == pass->root) && is_within(node, d->graph)
            && (!pass->match || pass->match(node)))
            TJ_TRY(transform(d, l, node));
    }
    return TJ_OK;
}

static lane *next_lane(const driver *d)
{
    for (lane *l = d->lanes.at; l < d->lanes.at + d->lanes.count; l++)
        if (l->pass->transform_graph ? l->is_due : l->cursor < d->log.touched.count)
            return l;
    return NULL;
}

static tj_status sweep(driver *d, bool is_first)
{
    TJ_TRY(sort(d));
    d->log.touched = tj_all_nodes(d->graph);
    d->log.read_to = 0;
    for (int i = 0; i < d->log.touched.count; i++) {
        d->log.touched.at[i]->logged_at = i;
        d->log.touched.at[i]->generation *= !is_first;
    }
    if (is_first)
        d->budget = (int64_t)d->log.touched.count * REWRITES_PER_NODE + SPARE_REWRITES;
    for (lane *l = d->lanes.at; l < d->lanes.at + d->lanes.count; l++) {
        l->cursor = 0;
        l->is_due = is_first || l->pass->repeats;
    }
    for (lane *l; (l = next_lane(d));)
        TJ_TRY(step(d, l));
    return TJ_OK;
}

static tj_status reach_fixed_point(driver *d)
{
    TJ_TRY(sweep(d, true));
    for (int64_t before = 0; before != d->rewrites;) {
        before = d->rewrites;
        TJ_TRY(sweep(d, false));
    }
    return TJ_OK;
}

static const char *skip_setting(const tj_module *module, const char *pass)
{
    return tj_format(module->arena, "skip %s", pass);
}

void tj_skip_pass(tj_module *module, const char *pass)
{
    tj_put_attr(module->arena, &module->settings, TJ_INT(skip_setting(module, pass), 1));
}

static int count_operations(const tj_graph *graph)
{
    int count = 0;
    TJ_EACH_NODE(node, graph) {
        count += node->op != &tj_op_input && node->op != &tj_op_output && node->op != &tj_op_const
                 && node->op != &tj_op_call;
        for (int i = 0; i < node->op->region_count; i++)
            count += count_operations(node->regions[i]);
    }
    return count;
}

static tj_status run_passes(const tj_registry *registry, tj_graph *graph, const char *name,
                            const tj_strings *passes)
{
    tj_module *module = graph->module;
    driver d = {.graph = graph, .arena = module->arena, .sorted_at = -1};
    for (int i = 0; i < passes->count; i++) {
        const tj_pass *pass = tj_find_pass(registry, passes->at[i]);
        if (!pass)
            return tj_fail(d.arena, "unknown pass \"%s\"", passes->at[i]);
        if (!tj_setting(module, skip_setting(module, pass->name)))
            TJ_PUSH(d.arena, d.lanes, (lane){.pass = pass});
    }
    int before = count_operations(graph);
    /* A pass may apply a flow to a graph of its own. */
    struct tj_edit_log *outer_log = module->log;
    const tj_pass *outer_pass = module->pass;
    module->log = &d.log;
    module->registry = registry;
    tj_status status = passes->count ? reach_fixed_point(&d) : TJ_OK;
    module->log = outer_log;
    module->pass = outer_pass;
    TJ_TRY(status);
    tj_flow_record record = {.flow = tj_format(d.arena, "%s", name),
                             .nodes_before = before,
                             .nodes_after = d.rewrites ? count_operations(graph) : before};
    for (lane *l = d.lanes.at; l < d.lanes.at + d.lanes.count; l++)
        if (l->applied)
            TJ_PUSH(d.arena, record.passes, (tj_pass_record){l->pass->name, l->applied});
    TJ_PUSH(d.arena, module->history, record);
    return d.rewrites ? tj_wrap(tj_verify(graph), "the result is not valid") : TJ_OK;
}

tj_status tj_apply_pass(const tj_registry *registry, tj_graph *graph, const char *pass)
{
    return run_passes(registry, graph, "", &(tj_strings){&pass, 1});
}

static bool was_applied(const tj_module *module, const char *flow)
{
    for (int i = 0; i < module->history.count; i++)
        if (!strcmp(module->history.at[i].flow, flow))
            return true;
    return false;
}

/* Lists a flow after all that it requires, each once. `path` holds the flows that wait for it. */
static tj_status plan(const tj_registry *registry, tj_arena *arena, const char *name,
                      tj_strings *path, tj_strings *order)
{
    const tj_flow *flow = tj_find_flow(registry, name);
    if (!flow)
        return tj_fail(arena, "unknown flow \"%s\"", name);
    TJ_PUSH(arena, *path, name);
    for (int i = 0; i < path->count - 1; i++)
        if (!strcmp(path->at[i], name))
            return tj_fail(arena, "flows require each other in a cycle: %s",
                           tj_join(arena, &(tj_strings){path->at + i, path->count - i}, " -> "));
    for (const char *const *required = flow->required; *required; required++)
        TJ_TRY(plan(registry, arena, *required, path, order));
    path->count--;
    tj_add_unique(arena, order, flow->name);
    return TJ_OK;
}

tj_status tj_apply_flow(const tj_registry *registry, tj_graph *graph, const char *flow,
                        tj_reapply reapply)
{
    tj_module *module = graph->module;
    tj_strings path = {0}, order = {0};
    TJ_TRY(plan(registry, module->arena, flow, &path, &order));
    for (int i = 0; i < order.count; i++) {
        bool again =
            reapply == TJ_REAPPLY_ALL || (reapply == TJ_REAPPLY_SINGLE && i == order.count - 1);
        if (!again && was_applied(module, order.at[i]))
            continue;
        tj_strings passes =
            tj_flow_passes(registry, tj_find_flow(registry, order.at[i]), module->arena);
        TJ_TRY_IN(run_passes(registry, graph, order.at[i], &passes), "flow %s", order.at[i]);
    }
    return TJ_OK;
}
