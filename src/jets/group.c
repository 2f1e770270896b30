/* Anchors take their epilogues first. Then, from the outputs backwards, a node joins the one group
 * that uses it if that computes its elements about once each; otherwise it is stored, and starts a
 * group. To count this, each group's loops are followed symbolically: an access is an index over
 * the loop variables, and is evaluated as often as the innermost loop that it depends on runs.
 * So the mean of a layer norm joins its row's kernel, and that of an instance norm does not. */
#include "jets/group.h"

#include <math.h>

#include "ir/view.h"

enum {
    MAX_MEMBERS = 96,
    MAX_PARTS = 64,
    PARTS_IN_BUNDLE = 16,
    MAX_VARIABLES = 19, /* an emitter may make three loops of each */
    MAX_ACCESSES = 4,
    MAX_VIEW_DEPTH = 8,
    MAX_RECOMPUTATION = 3,
};

typedef struct {
    tj_node *root;
    const tj_node *anchor;
    tj_nodes members; /* users before their operands */
    int variable_count;
    double trips[TJ_MAX_AXES]; /* how often each loop's body runs in all */
} group;

typedef struct {
    group *group;
    tj_dims index;
    double least_trips; /* nothing is hoisted out of a condition */
    double share;       /* of the trips on which that condition holds */
    int view_depth;
    bool feeds_anchor;
} access;

typedef struct {
    bool is_stored;
    group *owner; /* of an anchor and its epilogue; of a root */
    TJ_VEC(access) accesses;
} placement;

typedef struct {
    tj_arena *arena;
    const tj_fusion_rules *rules;
    placement *values; /* by id */
} grouper;

static bool stays_outside(const tj_node *node)
{
    return node->op == &tj_op_input || node->op == &tj_op_const || node->op->region_count
           || tj_has_effect(node);
}

static bool is_free(const tj_node *node)
{
    return tj_is_view(node) || node->op == &tj_op_index;
}

static double trips_of(const access *a)
{
    double trips = a->least_trips;
    for (int i = 0; i < a->index.count; i++)
        for (uint64_t axes = a->index.at[i]->axes; axes; axes &= axes - 1)
            trips = fmax(trips, a->group->trips[__builtin_ctzll(axes)]);
    return trips;
}

static tj_expr new_variable(group *g, tj_expr extent, double trips)
{
    int number = (int)tj_min(g->variable_count++, TJ_MAX_AXES - 1);
    g->trips[number] = trips;
    return tj_axis(extent->pool, number, extent);
}

/* Loops over a whole value. */
static access sweep_of(group *g, const tj_value *value)
{
    access a = {.group = g, .least_trips = 1, .share = 1};
    double trips = 1;
    for (int i = 0; i < tj_rank(value); i++) {
        tj_expr size = tj_dim(value, i);
        trips *= tj_estimate(size);
        tj_dims_push(&a.index, tj_equals(size, 1) ? tj_number(value->exprs, 0)
                                                  : new_variable(g, size, trips));
    }
    return a;
}

static void record(grouper *gr, const tj_value *value, access a)
{
    placement *p = &gr->values[value->id];
    for (int i = p->accesses.count - 1; i >= 0 && i >= p->accesses.count - MAX_ACCESSES; i--)
        if (p->accesses.at[i].group == a.group && tj_dims_equal(&p->accesses.at[i].index, &a.index)
            && p->accesses.at[i].least_trips == a.least_trips)
            return;
    if (!p->is_stored && !stays_outside(value->node))
        TJ_PUSH(gr->arena, p->accesses, a);
}

static void follow_read(grouper *gr, const tj_node *node, access a)
{
    const tj_node *read = tj_read_of(node);
    tj_expr axes[TJ_MAX_AXES];
    for (int i = 0; i < a.index.count; i++)
        axes[i] = a.index.at[i];
    for (int i = 1; i < node->input_count; i++) {
        access positions = a;
        positions.index = tj_broadcast_index(node->in[i], &a.index);
        record(gr, node->in[i], positions);
        axes[a.index.count + i - 1] =
            new_variable(a.group, tj_count(node->in[0]), trips_of(&positions));
    }
    access source = a;
    source.index = *tj_attr_dims(read, "index");
    for (int i = 0; i < source.index.count; i++)
        source.index.at[i] =
            tj_substitute(source.index.at[i], axes, a.index.count + node->input_count - 1);
    source.least_trips = tj_attr_int(read, "padded") ? trips_of(&a) : a.least_trips;
    source.view_depth++;
    record(gr, node->in[0], source);
}

static void follow_concat(grouper *gr, const tj_node *node, access a)
{
    int axis = tj_attr_axis(node, "axis");
    access part = a;
    part.least_trips = trips_of(&a);
    for (int i = 0; i < node->input_count; i++) {
        tj_expr size = tj_dim(node->in[i], axis);
        part.share = a.share * tj_estimate(size) / fmax(tj_estimate(tj_dim(node->out, axis)), 1);
        record(gr, node->in[i], part);
        part.index.at[axis] = tj_minus(part.index.at[axis], size);
    }
}

static void follow_reduce(grouper *gr, const tj_node *node, access a)
{
    double trips = trips_of(&a);
    for (unsigned axes = tj_attr_axes(node, "axes"); axes; axes &= axes - 1) {
        tj_expr size = tj_dim(node->in[0], __builtin_ctz(axes));
        if (!tj_equals(size, 1))
            a.index.at[__builtin_ctz(axes)] =
                new_variable(a.group, size, trips *= tj_estimate(size));
    }
    record(gr, node->in[0], a);
}

/* Passes an access to a node's result on to its operands. */
static void follow(grouper *gr, const tj_node *node, access a)
{
    a.view_depth *= is_free(node);
    if (tj_read_of(node)) {
        follow_read(gr, node, a);
    } else if (node->op == &tj_op_concat) {
        follow_concat(gr, node, a);
    } else if (node->op == &tj_op_reduce) {
        follow_reduce(gr, node, a);
    } else {
        for (int i = 0; i < node->input_count; i++) {
            access operand = a;
            operand.index = tj_broadcast_index(node->in[i], &a.index);
            record(gr, node->in[i], operand);
        }
    }
}

static bool can_join(const grouper *gr, const tj_node *node, const placement *p)
{
    if (p->is_stored || !p->accesses.count)
        return false;
    const group *g = p->accesses.at[0].group;
    bool is_reduce = node->op == &tj_op_reduce;
    double evaluations = 0;
    for (int i = 0, alike = 0; i < p->accesses.count; i++) {
        const access *a = &p->accesses.at[i];
        alike = i && a->group == a[-1].group ? alike + 1 : 0;
        if (a->view_depth > MAX_VIEW_DEPTH
            || (is_free(node) ? alike > MAX_MEMBERS : a->group != g || i >= MAX_ACCESSES))
            return false;
        if (!is_free(node) && a->feeds_anchor && node->op != &tj_op_concat
            && !(gr->rules->takes_prologue && gr->rules->takes_prologue(g->anchor, node)))
            return false;
        evaluations += trips_of(a) * a->share;
    }
    if (is_free(node))
        return true;
    int variables =
        p->accesses.count * (is_reduce ? tj_attr_dims(node, "axes")->count : node->input_count - 1);
    bool opens_loops = is_reduce || tj_read_of(node);
    if (g->members.count + node->input_count > MAX_MEMBERS
        || (opens_loops && g->variable_count + variables > MAX_VARIABLES)
        || (is_reduce && g->anchor))
        return false;
    return p->accesses.at[0].feeds_anchor
           || evaluations
                  <= tj_estimate(tj_count(node->out)) * (is_reduce ? 1 : MAX_RECOMPUTATION) * 1.001;
}

static void join(grouper *gr, tj_node *node, group *g)
{
    if (!g->members.count || g->members.at[g->members.count - 1] != node)
        TJ_PUSH(gr->arena, g->members, node);
}

static void store_operands(grouper *gr, const tj_node *node)
{
    for (int i = 0; i < node->input_count; i++)
        gr->values[node->in[i]->id].is_stored = true;
}

static group *new_group(grouper *gr, tj_node *root)
{
    group *g = gr->values[root->out->id].owner = TJ_NEW(gr->arena, group, 1);
    g->root = root;
    gr->values[root->out->id].is_stored = true;
    return g;
}

/* An anchor's kernel visits operands in an order of its own, so nothing counts as hoisted. */
static void place_owned(grouper *gr, tj_node *node, group *g)
{
    join(gr, node, g);
    tj_role role = gr->rules->role(node);
    if (role == TJ_ROLE_ALONE)
        store_operands(gr, node);
    for (int i = 0; i < node->input_count && role != TJ_ROLE_ALONE; i++) {
        access a = {.group = g,
                    .index = tj_axes_over(node->out->exprs, tj_shape(node->in[i]), 0),
                    .least_trips = tj_estimate(tj_count(node->out)),
                    .share = 1,
                    .feeds_anchor = role == TJ_ROLE_ANCHOR};
        g->variable_count = (int)tj_max(g->variable_count, tj_rank(node->in[i]));
        record(gr, node->in[i], a);
    }
}

static void place(grouper *gr, tj_node *node)
{
    placement *p = stays_outside(node) ? NULL : &gr->values[node->out->id];
    if (p && p->owner) {
        place_owned(gr, node, p->owner);
    } else if (p && can_join(gr, node, p)) {
        for (int i = 0; i < p->accesses.count; i++) {
            join(gr, node, p->accesses.at[i].group);
            follow(gr, node, p->accesses.at[i]);
        }
    } else if (!p || tj_is_relabel(node)) {
        store_operands(gr, node);
    } else {
        group *g = new_group(gr, node);
        join(gr, node, g);
        follow(gr, node, sweep_of(g, node->out));
    }
}

static void claim_epilogues(grouper *gr, tj_graph *graph)
{
    bool *is_taken = TJ_NEW(gr->arena, bool, graph->value_count);
    TJ_EACH_NODE(node, graph) {
        tj_role role = stays_outside(node) ? TJ_ROLE_ELEMENTS : gr->rules->role(node);
        if (role == TJ_ROLE_ELEMENTS)
            continue;
        tj_nodes epilogue = role == TJ_ROLE_ANCHOR && !tj_note(node, "stored")
                                ? tj_find_epilogue(node, gr->rules, is_taken)
                                : (tj_nodes){0};
        group *g = gr->values[node->out->id].owner =
            new_group(gr, epilogue.count ? epilogue.at[epilogue.count - 1] : node);
        g->anchor = node;
        for (int i = 0; i < epilogue.count; i++) {
            is_taken[epilogue.at[i]->out->id] = true;
            gr->values[epilogue.at[i]->out->id].owner = g;
        }
        tj_values stored = {0};
        if (role == TJ_ROLE_ANCHOR)
            gr->rules->demand(node, &stored);
        for (int i = 0; i < stored.count; i++)
            gr->values[stored.at[i]->id].is_stored = true;
    }
}

/* Moves a group into a call. Constants go inside, so that a generator can pack them. */
static tj_status outline(const group *g)
{
    tj_builder b = tj_builder_at(g->root), inner = tj_begin_region(&b);
    inner.verbatim = true;
    inner.layer = NULL;
    inner.source = NULL;
    tj_table copies = {0};
    tj_values operands = {0};
    tj_value *result = NULL;
    for (int i = g->members.count - 1; i >= 0; i--) {
        const tj_node *member = g->members.at[i];
        tj_value **in = TJ_NEW(b.arena, tj_value *, member->input_count);
        for (int k = 0; k < member->input_count; k++) {
            tj_value *operand = member->in[k];
            tj_value **copy =
                (tj_value **)tj_table_slot(b.arena, &copies, &operand, sizeof(tj_value *));
            if (!*copy && operand->blob) {
                tj_clone(&inner, operand->node, NULL, copy);
            } else if (!*copy) {
                *copy = tj_input(&inner, NULL, operand->type);
                TJ_PUSH(b.arena, operands, operand);
            }
            in[k] = *copy;
        }
        tj_clone(&inner, member, in, &result);
        *tj_table_slot(b.arena, &copies, &member->out, sizeof(tj_value *)) = result;
    }
    tj_graph *region = tj_end_region(&b, &inner, &result, 1);
    return tj_replace(&b, g->root,
                      TJ_APPLY(&b, &tj_op_call, .in = operands.at, .input_count = operands.count,
                               .regions = &region));
}

/* Gives each result memory of its own, by copying those that are operands, constants or twice. */
static tj_status separate_results(tj_graph *graph)
{
    tj_builder b = tj_builder_at(graph->output);
    b.verbatim = true;
    tj_table claimed = {0};
    for (int i = 0; i < graph->output->input_count; i++) {
        tj_value *result = graph->output->in[i], *base = result;
        while (tj_is_relabel(base->node))
            base = base->node->in[0];
        void **slot = tj_table_slot(b.arena, &claimed, &base, sizeof(tj_value *));
        bool is_shared = *slot || base->blob || tj_is(base, &tj_op_input);
        *slot = base;
        if (is_shared && !result->type.is_buffer)
            TJ_TRY(tj_set_operand(&b, graph->output, i,
                                  TJ_APPLY(&b, &tj_op_map[TJ_CAST], TJ_IN(result),
                                           TJ_WITH(TJ_TYPE("to", result->type.elem)))));
    }
    return TJ_OK;
}

/* Joins a few parts as soon as the last of them exists. Marks stay in the order of the nodes. */
static tj_value *bundle(tj_builder *b, tj_value *const *parts, int count, int axis)
{
    tj_node *last = parts[0]->node;
    for (int i = 1; i < count; i++)
        last = parts[i]->node->mark > last->mark ? parts[i]->node : last;
    b->before = last->next;
    while (b->before->op == &tj_op_input || b->before->mark == last->mark)
        b->before = b->before->next;
    tj_value *joined = tj_concat(b, parts, count, axis);
    if (!b->status) {
        joined->node->mark = joined->node->previous->mark;
        tj_annotate(joined->node, TJ_INT("stored", 1));
    }
    return joined;
}

/* A kernel tests each element against every part, and keeps them all alive until it runs. */
static tj_status split_wide_concats(tj_graph *graph)
{
    tj_nodes wide = {0};
    int position = 0;
    TJ_EACH_NODE(node, graph) {
        node->mark = position++;
        if (node->op == &tj_op_concat && node->input_count > MAX_PARTS)
            TJ_PUSH(graph->module->arena, wide, node);
    }
    for (int n = 0; n < wide.count; n++) {
        tj_node *concat = wide.at[n];
        tj_builder b = tj_builder_at(concat);
        b.verbatim = true;
        int axis = tj_attr_axis(concat, "axis"), count = concat->input_count;
        tj_value **parts = tj_copy(b.arena, concat->in, (size_t)count * sizeof(tj_value *));
        for (; count > 1 && !b.status; count = (int)tj_ceil_div(count, PARTS_IN_BUNDLE))
            for (int i = 0; i < count; i += PARTS_IN_BUNDLE)
                parts[i / PARTS_IN_BUNDLE] =
                    bundle(&b, parts + i, (int)tj_min(count - i, PARTS_IN_BUNDLE), axis);
        TJ_TRY(tj_replace(&b, concat, parts[0]));
    }
    return TJ_OK;
}

tj_status tj_group_kernels(tj_graph *graph, const tj_fusion_rules *rules)
{
    TJ_TRY(split_wide_concats(graph));
    TJ_TRY(separate_results(graph));
    tj_arena *arena = graph->module->arena;
    grouper gr = {arena, rules, TJ_NEW(arena, placement, graph->value_count)};
    tj_nodes nodes = {0};
    TJ_EACH_NODE(node, graph) {
        for (int i = 0; i < node->op->region_count && node->op != &tj_op_call; i++)
            TJ_TRY(tj_group_kernels(node->regions[i], rules));
        if (node->output_count && tj_note(node, "stored"))
            gr.values[node->out->id].is_stored = true;
        node->mark = nodes.count;
        TJ_PUSH(arena, nodes, node);
    }
    claim_epilogues(&gr, graph);
    for (int i = nodes.count - 1; i >= 0; i--)
        place(&gr, nodes.at[i]);
    for (int i = 0; i < nodes.count; i++) {
        const group *g = nodes.at[i]->output_count ? gr.values[nodes.at[i]->out->id].owner : NULL;
        if (g && g->root == nodes.at[i] && g->root->graph)
            TJ_TRY(outline(g));
    }
    return TJ_OK;
}
