/* Follows the batch through the atoms. A value is one of three things:
 *
 *   shared    nothing in it depends on the batch.
 *   in rows   one axis has the size outer * batch * inner. An element is a function of its own row
 *             of the inputs and of its other coordinates, but not of that row's number or of the
 *             size of the batch.
 *   mixed     anything else, or not proved.
 *
 * The rows' own numbers are mixed, but x[arange(batch), ...] is not. So mixed positions are traced
 * back to a formula, which takes their place in the index. */
#include "ir/rows.h"

#include "ir/expr_internal.h"
#include "ir/view.h"
#include "trijet/builder.h"

enum { OUTER_AXIS = TJ_MAX_AXES - 3, ROW_AXIS, INNER_AXIS, MOST_FORMULA_ATOMS = 256 };

typedef struct state {
    tj_expr inner; /* null unless it is in rows */
    int axis;
    const tj_node *mixed_at;
    const tj_node *atom; /* that made it, if that is known */
    const struct state *operands;
} state;

typedef struct {
    tj_arena *arena;
    const bool *is_batch; /* by symbol */
    tj_expr batch, one, row;
    const tj_node *outermost; /* the graph's own node that is being followed */
    const tj_node *spoiler;   /* one whose effect, such as a size that it binds, may mix the rows */
} walk;

static state mixed(const walk *w)
{
    return (state){.mixed_at = w->outermost};
}

static bool is_alike(state a, state b)
{
    return !a.mixed_at && !b.mixed_at && a.inner == b.inner && a.axis == b.axis;
}

static bool mentions_batch(const walk *w, tj_expr e)
{
    if (!e->symbolic || e->kind == TJ_EXPR_AXIS)
        return false;
    if (e->kind == TJ_EXPR_SYMBOL)
        return w->is_batch[e->number];
    bool found = e->a && (mentions_batch(w, e->a) || mentions_batch(w, e->b));
    for (int i = 0; i < e->term_count; i++)
        found |= mentions_batch(w, e->terms[i].factor);
    return found;
}

static bool is_same_for_all_rows(const walk *w, tj_expr e)
{
    return !(e->axes & w->row->axes) && !mentions_batch(w, e);
}

/* With one name for the batch, which is not empty and so broadcasts to itself. */
static tj_expr unified(tj_expr e, const void *context)
{
    const walk *w = context;
    if (!mentions_batch(w, e))
        return e;
    e = e->kind == TJ_EXPR_SYMBOL ? w->batch : tj_expr_rebuild(e, unified, w);
    if (e == tj_times(w->row, tj_least(tj_offset(w->batch, -1), w->one)))
        return w->row;
    return e == tj_least(w->batch, w->one)      ? w->one
           : e == tj_greatest(w->batch, w->one) ? w->batch
                                                : e;
}

static tj_expr size_of(const walk *w, const tj_value *value, int axis)
{
    return unified(tj_dim(value, axis), w);
}

static tj_expr outer_of(const walk *w, const tj_value *value, state s)
{
    return tj_over(tj_over(size_of(w, value, s.axis), w->batch), s.inner);
}

/* Mixed, unless the value's shape suits the state. */
static state checked(const walk *w, const tj_value *value, state s)
{
    for (int axis = 0; axis < tj_rank(value) && !s.mixed_at; axis++) {
        tj_expr size = size_of(w, value, axis);
        if (s.inner && axis == s.axis) {
            tj_expr outer = outer_of(w, value, s);
            if (size != tj_times(tj_times(outer, w->batch), s.inner) || mentions_batch(w, outer)
                || mentions_batch(w, s.inner))
                return mixed(w);
        } else if (mentions_batch(w, size)) {
            return mixed(w);
        }
    }
    return s;
}

/* Rows that lie one after another along the first axis that mentions the batch; else shared. */
static state from_shape(const walk *w, const tj_value *value)
{
    for (int axis = 0; axis < tj_rank(value); axis++)
        if (mentions_batch(w, size_of(w, value, axis)))
            return (state){tj_over(size_of(w, value, axis), w->batch), axis};
    return (state){0};
}

static tj_expr coordinate(int number, tj_expr extent)
{
    return tj_equals(extent, 1) ? tj_number(extent->pool, 0)
                                : tj_axis(extent->pool, number, extent);
}

/* Any element of a value, in terms of its row. */
static tj_dims place_in(const walk *w, const tj_value *value, state s)
{
    tj_dims place = {0};
    for (int axis = 0; axis < tj_rank(value); axis++)
        tj_dims_push(&place, coordinate(axis, size_of(w, value, axis)));
    if (s.inner) {
        tj_expr slab = tj_times(coordinate(OUTER_AXIS, outer_of(w, value, s)), w->batch);
        place.at[s.axis] =
            tj_plus(tj_times(tj_plus(slab, w->row), s.inner), coordinate(INNER_AXIS, s.inner));
    }
    return place;
}

static tj_dims index_at(const walk *w, const tj_dims *index, const tj_dims *place)
{
    tj_dims at = *index;
    for (int i = 0; i < at.count; i++)
        at.at[i] = unified(tj_substitute(unified(at.at[i], w), place->at, place->count), w);
    return at;
}

static tj_expr formula_of(const walk *w, state s, tj_dims place, int *atoms_left);

static tj_expr operand_formula(const walk *w, const tj_node *atom, const state *in, int i,
                               const tj_dims *place, int *atoms_left)
{
    return formula_of(w, in[i], tj_broadcast_index(atom->in[i], place), atoms_left);
}

static tj_expr map_formula(const walk *w, state s, const tj_dims *place, int *atoms_left)
{
    bool is_sum = s.atom->op == &tj_op_map[TJ_ADD], is_product = s.atom->op == &tj_op_map[TJ_MUL];
    if (!is_sum && !is_product && s.atom->op != &tj_op_map[TJ_CAST])
        return NULL;
    tj_expr a = operand_formula(w, s.atom, s.operands, 0, place, atoms_left);
    if (!a || s.atom->input_count == 1)
        return a;
    tj_expr b = operand_formula(w, s.atom, s.operands, 1, place, atoms_left);
    return b ? (is_sum ? tj_plus : tj_times)(a, b) : NULL;
}

static tj_expr concat_formula(const walk *w, state s, tj_dims place, int *atoms_left)
{
    int axis = tj_attr_axis(s.atom, "axis");
    for (int i = 0; i < s.atom->input_count; i++) {
        tj_expr size = size_of(w, s.atom->in[i], axis);
        if (tj_proves_within(place.at[axis], size))
            return formula_of(w, s.operands[i], place, atoms_left);
        place.at[axis] = tj_minus(place.at[axis], size);
    }
    return NULL;
}

/* The element at a place, of integers that come from sizes alone; else null. */
static tj_expr formula_of(const walk *w, state s, tj_dims place, int *atoms_left)
{
    const tj_node *atom = s.atom;
    tj_dims contents;
    if (!atom || --*atoms_left < 0
        || (atom->out->type.elem.kind != TJ_I64 && atom->out->type.elem.kind != TJ_I32))
        return NULL;
    if (atom->op == &tj_op_index && tj_attr_dims(atom, "values")->count == 1)
        return index_at(w, tj_attr_dims(atom, "values"), &place).at[0];
    if (tj_known_contents(atom->out, &contents))
        return contents.count == 1 ? unified(contents.at[0], w) : NULL;
    if (atom->op == &tj_op_read && atom->input_count == 1 && !tj_attr_int(atom, "padded"))
        return formula_of(w, s.operands[0], index_at(w, tj_attr_dims(atom, "index"), &place),
                          atoms_left);
    return atom->op == &tj_op_concat ? concat_formula(w, s, place, atoms_left)
                                     : map_formula(w, s, &place, atoms_left);
}

/* Whether an index lies in the present row of a value, at the same place in every row. */
static bool stays_in_row(const walk *w, tj_dims index, const tj_value *value, state s)
{
    bool stays = true;
    if (s.inner) {
        tj_expr slab_size = tj_times(w->batch, s.inner);
        tj_expr rest = tj_minus(index.at[s.axis], tj_times(w->row, s.inner));
        tj_expr slab = tj_equals(outer_of(w, value, s), 1) ? tj_number(rest->pool, 0)
                                                           : tj_over(rest, slab_size);
        index.at[s.axis] = tj_minus(rest, tj_times(slab, slab_size));
        stays = is_same_for_all_rows(w, slab) && tj_proves_within(index.at[s.axis], s.inner);
    }
    for (int axis = 0; axis < index.count; axis++)
        stays &= is_same_for_all_rows(w, index.at[axis]);
    return stays;
}

/* The state of a result that is `s` so far, and broadcasts these operands to its shape. */
static state broadcast(const walk *w, const tj_value *result, state s, const tj_node *node,
                       int first, const state *in)
{
    for (int i = first; i < node->input_count; i++) {
        state own = {in[i].inner, in[i].axis + tj_rank(result) - tj_rank(node->in[i])};
        if (own.inner && s.inner && !is_alike(own, s))
            return mixed(w);
        s = own.inner ? own : s;
    }
    for (int i = first; i < node->input_count && s.inner; i++) {
        tj_expr size = size_of(w, node->in[i], s.axis - tj_rank(result));
        if (!in[i].mixed_at && size != (in[i].inner ? size_of(w, result, s.axis) : w->one))
            return mixed(w);
    }
    return s;
}

/* For a read or a write, whose index runs over `space`, and whose positions start at `first`. */
static bool index_keeps_rows(const walk *w, const tj_node *node, const state *in, int first,
                             const tj_value *space, state s)
{
    if (checked(w, space, s).mixed_at || !is_alike(s, broadcast(w, space, s, node, first, in)))
        return false;
    tj_dims place = place_in(w, space, s), index = index_at(w, tj_attr_dims(node, "index"), &place);
    for (int i = first; i < node->input_count; i++) {
        if (!in[i].mixed_at)
            continue;
        tj_expr formula = operand_formula(w, node, in, i, &place, &(int){MOST_FORMULA_ATOMS});
        if (!formula)
            return false;
        tj_expr stand_in = tj_axis(formula->pool, place.count + i - first, NULL);
        for (int axis = 0; axis < index.count; axis++)
            index.at[axis] = index.at[axis] == stand_in ? formula : index.at[axis];
    }
    return stays_in_row(w, index, node->in[0], in[0]);
}

static tj_expr elements_after(const walk *w, const tj_value *value, int axis)
{
    tj_dims later = tj_dims_range(tj_shape(value), axis + 1, tj_rank(value));
    return unified(tj_product(value->exprs, &later), w);
}

static state follow_read(const walk *w, const tj_node *node, const state *in)
{
    const tj_value *from = node->in[0];
    state s = from_shape(w, node->out);
    tj_expr guesses[] = {s.inner, w->one, in->inner, NULL};
    if (s.inner && in->inner) /* a reshape keeps the distance from one row to the next */
        guesses[3] = tj_over(tj_times(in->inner, elements_after(w, from, in->axis)),
                             elements_after(w, node->out, s.axis));
    for (int i = 0; i < (s.inner ? TJ_COUNT(guesses) : 1); i++) {
        state guess = {guesses[i], s.axis};
        if ((guess.inner || !i) && index_keeps_rows(w, node, in, 1, node->out, guess))
            return guess;
    }
    return mixed(w);
}

static state follow_write(const walk *w, const tj_node *node, const state *in)
{
    bool stays =
        !in[0].inner == !in[1].inner && index_keeps_rows(w, node, in, 2, node->in[1], in[1]);
    return stays ? in[0] : mixed(w);
}

static state follow_concat(const walk *w, const tj_node *node, const state *in)
{
    for (int i = 1; i < node->input_count; i++)
        if (!is_alike(in[0], in[i]) || (in->inner && in->axis == tj_attr_axis(node, "axis")))
            return mixed(w);
    return in[0];
}

static state follow_index(const walk *w, const tj_node *node)
{
    state s = checked(w, node->out, from_shape(w, node->out));
    tj_dims place = place_in(w, node->out, s);
    tj_dims values = index_at(w, tj_attr_dims(node, "values"), &place);
    return stays_in_row(w, values, NULL, (state){0}) ? s : mixed(w);
}

static const tj_node *first_mixing(const state *in, int count)
{
    for (int i = 0; i < count; i++)
        if (in[i].mixed_at)
            return in[i].mixed_at;
    return NULL;
}

static state follow_atom(const walk *w, const tj_node *node, const state *in)
{
    tj_atom atom = node->op->atom;
    if (first_mixing(in, atom == TJ_ATOM_READ ? 1 : atom == TJ_ATOM_WRITE ? 2 : node->input_count))
        return mixed(w);
    switch (atom) {
    case TJ_ATOM_CONST: return (state){0};
    case TJ_ATOM_INDEX: return follow_index(w, node);
    case TJ_ATOM_MAP: return broadcast(w, node->out, (state){0}, node, 0, in);
    case TJ_ATOM_READ: return follow_read(w, node, in);
    case TJ_ATOM_WRITE: return follow_write(w, node, in);
    case TJ_ATOM_CONCAT: return follow_concat(w, node, in);
    case TJ_ATOM_REDUCE: return in[0]; /* a sum over the rows has no shape that suits them */
    default: return mixed(w);
    }
}

static state *follow_graph(walk *w, const tj_graph *graph, const state *inputs);

static void follow_branches(walk *w, const tj_node *node, const state *in, state *out)
{
    for (int k = 0; k < node->op->region_count; k++) {
        const state *results = follow_graph(w, node->regions[k], in + 1);
        for (int i = 0; i < node->output_count; i++)
            out[i] = !in->mixed_at && is_alike(k ? out[i] : results[i], results[i])
                         ? (state){results[i].inner, results[i].axis}
                         : mixed(w);
    }
}

static void follow_loop(walk *w, const tj_node *node, const state *in, state *out)
{
    bool is_scan = node->op->atom == TJ_ATOM_SCAN;
    int carried = (int)tj_attr_int(node, "carried");
    state *inputs = TJ_NEW(w->arena, state, is_scan + node->input_count);
    for (int i = 0; i < node->input_count; i++) {
        inputs[is_scan + i] = in[i];
        inputs[is_scan + i].atom = i < carried ? NULL : in[i].atom;
    }
    const state *results = follow_graph(w, node->regions[0], inputs);
    bool is_steady = !is_scan || !mentions_batch(w, tj_attr_dims(node, "steps")->at[0]);
    for (int i = 0; i < carried; i++)
        is_steady &= is_alike(in[i], results[i]);
    for (int i = 0; i < node->output_count; i++) {
        state s = results[i];
        out[i] =
            is_steady ? (state){s.inner, s.axis + (s.inner && i >= carried), s.mixed_at} : mixed(w);
    }
}

static void follow_node(walk *w, const tj_node *node, const state *in, state *out)
{
    tj_atom atom = node->op->atom;
    if (node->body || atom == TJ_ATOM_CALL) {
        const state *results = follow_graph(w, node->body ? node->body : node->regions[0], in);
        for (int i = 0; i < node->output_count; i++)
            out[i] = results[i];
    } else if (atom == TJ_ATOM_IF) {
        follow_branches(w, node, in, out);
    } else if (atom == TJ_ATOM_SCAN || atom == TJ_ATOM_WHILE) {
        follow_loop(w, node, in, out);
    } else if (node->output_count) {
        *out = follow_atom(w, node, in);
        out->atom = node;
        out->operands = in;
    }
    const tj_node *earlier = first_mixing(in, node->input_count);
    for (int i = 0; i < node->output_count; i++)
        if (checked(w, &node->out[i], out[i]).mixed_at)
            out[i] =
                (state){NULL, 0, earlier ? earlier : w->outermost, out[i].atom, out[i].operands};
}

/* Returns the states of the results. */
static state *follow_graph(walk *w, const tj_graph *graph, const state *inputs)
{
    state *states = TJ_NEW(w->arena, state, graph->value_count), *in = NULL;
    bool is_outermost = !w->outermost;
    for (int i = 0; i < graph->inputs.count; i++)
        states[graph->inputs.at[i]->id] = inputs[i];
    TJ_EACH_NODE(node, graph) {
        w->outermost = is_outermost ? node : w->outermost;
        in = TJ_NEW(w->arena, state, node->input_count + node->output_count);
        for (int i = 0; i < node->input_count; i++)
            in[i] = states[node->in[i]->id];
        if (node->op->atom == TJ_ATOM_INPUT || node == graph->output)
            continue;
        follow_node(w, node, in, in + node->input_count);
        for (int i = 0; i < node->output_count; i++)
            states[node->out[i].id] = in[node->input_count + i];
        for (int i = 0; i < node->input_count + node->output_count && !w->spoiler; i++)
            if ((in[i].inner || in[i].mixed_at) && tj_has_effect(node))
                w->spoiler = in[i].mixed_at ? in[i].mixed_at : w->outermost;
    }
    return in;
}

/* The batch is the first axis of each input where that is `only`, or any symbol if that is null. */
static tj_rows try_batch(const tj_graph *graph, tj_expr only)
{
    tj_arena *arena = graph->module->arena;
    tj_exprs *pool = &graph->module->exprs;
    bool *is_batch = TJ_NEW(arena, bool, pool->symbols.count);
    bool *is_batched = TJ_NEW(arena, bool, graph->inputs.count);
    walk w = {arena, is_batch, .one = tj_number(pool, 1)};
    for (int i = 0; i < graph->inputs.count; i++) {
        tj_expr size = tj_dim(graph->inputs.at[i], 0);
        if ((is_batched[i] = size->kind == TJ_EXPR_SYMBOL && (!only || size == only))) {
            is_batch[size->number] = true;
            w.batch = size;
        }
    }
    if (!w.batch)
        return (tj_rows){0};
    w.row = tj_axis(pool, ROW_AXIS, w.batch);
    state *inputs = TJ_NEW(arena, state, graph->inputs.count), in_rows = {w.one};
    for (int i = 0; i < graph->inputs.count; i++) {
        w.outermost = graph->inputs.at[i]->node;
        inputs[i] = checked(&w, graph->inputs.at[i], is_batched[i] ? in_rows : (state){0});
    }
    for (int i = 0; i < graph->output->input_count; i++)
        if (size_of(&w, graph->output->in[i], 0) != w.batch)
            return (tj_rows){0};
    w.outermost = NULL;
    const state *results = follow_graph(&w, graph, inputs);
    for (int i = 0; i < graph->output->input_count; i++)
        if (!is_alike(results[i], in_rows))
            return (tj_rows){.mixing = results[i].mixed_at};
    return w.spoiler ? (tj_rows){.mixing = w.spoiler} : (tj_rows){is_batched};
}

tj_rows tj_find_rows(const tj_graph *graph)
{
    /* Exporters often give each input's batch a name of its own. */
    tj_rows all = try_batch(graph, NULL);
    if (all.is_batched || !graph->output->input_count)
        return all;
    tj_rows some = try_batch(graph, tj_dim(graph->output->in[0], 0));
    return some.is_batched ? some : all;
}
