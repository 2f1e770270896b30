/* Loop and Scan. One round is imported as a graph of its own, which a scan or a while then runs.
 *
 * A size that changes from round to round is a symbol that each round binds again, at its end. The
 * round itself works with copies of such symbols, so that nothing can tell when they change. */
#include "import/onnx/subgraphs.h"
#include "ir/binding.h"

enum { MOST_UNROLLED = 256 };

typedef struct {
    tj_onnx_node *n;
    const TjOnnx__Graph *body;
    bool is_scan;
    tj_value *trips, *condition; /* either may be null */
    tj_value *const *states;     /* as they begin: tensors and sequences */
    int state_count, row_count;
    tj_values scanned; /* each has its steps on axis 0 */
    tj_onnx_captures captures;
    tj_dims *shapes; /* by state, as the loop carries it */

    /* The round takes the step, the states that are tensors, the scanned ones and the captures. It
     * gives the condition, those states, the items appended to the others, and its rows. */
    tj_graph *round;
    int *appended; /* by state */
    bool must_retry, always_goes_on;
    TJ_VEC(tj_expr) row_symbols;
} loop;

static bool is_true(const tj_value *condition)
{
    double number;
    return !condition || (condition->node && tj_is_scalar(condition, &number) && number != 0);
}

static tj_value *with_sizes_renamed(tj_builder *b, tj_value *x, const tj_dims *usual)
{
    tj_dims shape = *tj_shape(x);
    for (int axis = 0; axis < shape.count; axis++)
        if (shape.at[axis] != usual->at[axis])
            tj_onnx_bind_size(b, shape.at[axis] = tj_onnx_new_symbol(b), tj_dim(x, axis));
    return tj_onnx_resized(b, x, &shape);
}

/* Passing through a buffer makes the copy now, before the sizes change. */
static tj_value *enter_state(tj_builder *b, tj_value *carried, const tj_value *first)
{
    tj_value *x = with_sizes_renamed(b, carried, tj_shape(first));
    return x == carried ? x : TJ_APPLY(b, &tj_op_load, TJ_IN(TJ_APPLY(b, &tj_op_buffer, TJ_IN(x))));
}

static tj_value *carry(tj_builder *b, const loop *l, int state, tj_value *x)
{
    const tj_dims *shape = &l->shapes[state];
    for (int axis = 0; axis < shape->count; axis++)
        if (shape->at[axis] != tj_dim(l->states[state], axis))
            tj_onnx_bind_size(b, shape->at[axis], tj_dim(x, axis));
    return tj_onnx_resized(b, x, shape);
}

static tj_value *leave_state(tj_builder *b, loop *l, int state, tj_value *next)
{
    const tj_value *first = l->states[state];
    tj_dims *shape = &l->shapes[state];
    if (tj_onnx_as_sequence(next) || tj_rank(next) != shape->count)
        return tj_reject(b, "a carried value must keep its rank");
    for (int axis = 0; axis < shape->count; axis++) {
        if (shape->at[axis] == tj_dim(first, axis) && shape->at[axis] != tj_dim(next, axis)) {
            shape->at[axis] = tj_onnx_new_symbol(b);
            l->must_retry = true;
        }
    }
    return carry(b, l, state, next);
}

/* A size that the round has found must be the same in each. */
static tj_value *leave_row(tj_builder *b, loop *l, tj_value *row)
{
    if (tj_onnx_as_sequence(row))
        return tj_reject(b, "a scan output must be a tensor");
    int *binders = TJ_NEW(b->arena, int, b->exprs->symbols.count);
    tj_find_binders(b->graph, binders);
    tj_dims shape = *tj_shape(row);
    for (int axis = 0; axis < shape.count; axis++) {
        tj_expr size = shape.at[axis];
        if (!tj_known_after(size, binders))
            continue;
        tj_expr step = tj_onnx_new_symbol(b), earlier = tj_onnx_new_symbol(b);
        TJ_PUSH(b->arena, l->row_symbols, shape.at[axis] = tj_onnx_new_symbol(b));
        tj_onnx_bind(b, step, b->graph->inputs.at[0]);
        tj_onnx_bind_size(b, earlier, shape.at[axis]);
        tj_expr change = tj_least(tj_minus(size, earlier), tj_minus(earlier, size));
        tj_require(b, tj_greatest(change, tj_scaled(step, -1)),
                   "what the rounds of a loop collect must have one shape");
        tj_onnx_bind_size(b, shape.at[axis], size);
    }
    return tj_onnx_resized(b, row, &shape);
}

/* In ONNX's order for a Loop. A Scan's body lacks the first two inputs and the first output. */
static tj_value **run_body(const loop *l, tj_onnx_scope *scope, tj_value *step, tj_value **states,
                           tj_value *const *scanned)
{
    tj_builder *b = scope->b;
    tj_value **in = TJ_NEW(b->arena, tj_value *, 2 + l->state_count + l->scanned.count);
    tj_value **out = TJ_NEW(b->arena, tj_value *, 1 + l->state_count + l->row_count);
    in[0] = step;
    in[1] = out[0] = tj_scalar(b, TJ_ELEM(TJ_BOOL), 1);
    memcpy(in + 2, states, (size_t)l->state_count * sizeof(tj_value *));
    for (int i = 0; i < l->scanned.count; i++)
        in[2 + l->state_count + i] = tj_gather(b, scanned[i], step, 0);
    tj_onnx_import_subgraph(scope, l->body, in + (l->is_scan ? 2 : 0), out + l->is_scan);
    if (tj_onnx_as_sequence(out[0]))
        tj_reject(b, "the condition must be a tensor");
    out[0] = l->condition && !b->status ? tj_as_scalar(b, out[0]) : in[1];
    return out;
}

static tj_values leave_round(tj_builder *b, loop *l, tj_value *const *out)
{
    tj_values results = {0};
    TJ_PUSH(b->arena, results, out[0]);
    for (int i = 0; i < l->state_count; i++)
        if (!tj_onnx_as_sequence(l->states[i]))
            TJ_PUSH(b->arena, results, leave_state(b, l, i, out[1 + i]));
    for (int i = 0; i < l->state_count; i++) {
        const tj_onnx_sequence *next = tj_onnx_as_sequence(out[1 + i]);
        if (tj_onnx_as_sequence(l->states[i]) && (!next || next->source != &l->states[i]))
            tj_reject(b, "a loop of open length may only append to a sequence that it carries");
        l->appended[i] = next ? next->items.count : 0;
        for (int k = 0; k < l->appended[i]; k++)
            TJ_PUSH(b->arena, results, leave_row(b, l, next->items.at[k]));
    }
    for (int i = 0; i < l->row_count; i++)
        TJ_PUSH(b->arena, results, leave_row(b, l, out[1 + l->state_count + i]));
    return results;
}

static tj_status import_round(loop *l)
{
    tj_onnx_model *model = l->n->scope->model;
    tj_builder region = tj_begin_region(l->n->scope->b), *b = &region;
    tj_value *step = tj_input(b, NULL, (tj_type){.elem = TJ_ELEM(TJ_I64)});
    tj_onnx_note_counter(model, step);
    tj_value **states = TJ_NEW(b->arena, tj_value *, l->state_count + l->scanned.count);
    for (int i = 0; i < l->state_count; i++) {
        tj_onnx_sequence open = {.form = TJ_ONNX_APPENDED, .source = &l->states[i]};
        states[i] =
            tj_onnx_as_sequence(l->states[i])
                ? &tj_onnx_copy_sequence(model, &open)->handle
                : tj_input(b, NULL, (tj_type){l->states[i]->type.elem, .shape = l->shapes[i]});
    }
    for (int i = 0; i < l->scanned.count; i++)
        states[l->state_count + i] = tj_input(b, NULL, l->scanned.at[i]->type);
    tj_onnx_scope scope = tj_onnx_enter_region(l->n, b, &l->captures);
    for (int i = 0; i < l->state_count; i++)
        states[i] = states[i]->node ? enter_state(b, states[i], l->states[i]) : states[i];
    tj_value **out = run_body(l, &scope, step, states, states + l->state_count);
    TJ_TRY(b->status);
    l->must_retry = false;
    l->row_symbols.count = 0;
    l->always_goes_on = is_true(out[0]);
    l->round = b->graph;
    tj_values results = leave_round(b, l, out);
    return tj_output(b, results.at, NULL, results.count);
}

static void run_as_scan(tj_builder *b, const loop *l, const tj_values *operands, int carried,
                        tj_value **results)
{
    tj_value *trips = tj_with_number(b, TJ_MAX, l->trips, 0);
    if (!is_true(l->condition))
        trips = tj_select(b, l->condition, trips, tj_like(b, trips, 0));
    tj_expr steps = tj_onnx_found_size(l->n, trips);
    tj_builder region;
    tj_inline(&region, l->round, tj_begin_scan(b, &region, operands->at, operands->count) - 1,
              results);
    tj_end_scan(b, &region, operands->at, steps, carried, results + 1,
                l->round->output->input_count - 1);
}

/* It carries the condition, the step and the states, and takes the number of trips last. */
static void run_as_while(tj_builder *b, const loop *l, const tj_values *operands, int carried,
                         tj_value **results)
{
    tj_value *trips = l->trips ? l->trips : tj_scalar(b, TJ_ELEM(TJ_I64), 0x1p63);
    tj_value *zero = tj_like(b, trips, 0), *starts = tj_map2(b, TJ_LESS, zero, trips);
    tj_values in = {0};
    TJ_PUSH(b->arena, in, l->condition ? tj_map2(b, TJ_AND, starts, l->condition) : starts);
    TJ_PUSH(b->arena, in, zero);
    for (int i = 0; i <= operands->count; i++)
        TJ_PUSH(b->arena, in, i < operands->count ? operands->at[i] : trips);
    tj_builder region = tj_begin_region(b);
    for (int i = 0; i < in.count; i++)
        tj_input(&region, NULL, in.at[i]->type);
    int count = l->round->output->input_count + 1;
    tj_value **own = region.graph->inputs.at, **out = TJ_NEW(b->arena, tj_value *, count);
    tj_inline(&region, l->round, own + 1, out + 1);
    tj_value *next = tj_with_number(&region, TJ_ADD, own[1], 1);
    out[0] = tj_map2(&region, TJ_AND, out[1], tj_map2(&region, TJ_LESS, next, own[in.count - 1]));
    out[1] = next;
    tj_graph *graph = tj_end_region(b, &region, out, count);
    tj_dims steps = count > carried + 2 ? TJ_DIMS(tj_onnx_new_symbol(b)) : (tj_dims){0};
    tj_apply_all(b, &tj_op_while,
                 (tj_args){in.at, in.count,
                           TJ_WITH(TJ_INT("carried", carried + 2), TJ_LIST("steps", steps)),
                           &graph},
                 out, count);
    memcpy(results, out + 1, (size_t)(count - 1) * sizeof(tj_value *));
}

static bool has_known_count(const loop *l)
{
    tj_dims known;
    return tj_known_contents(l->trips, &known)
           && (!l->condition || tj_known_contents(l->condition, &known));
}

static void run_rolled(tj_builder *b, loop *l, tj_value **out)
{
    tj_values operands = {0};
    for (int i = 0; i < l->state_count; i++)
        if (!tj_onnx_as_sequence(l->states[i]))
            TJ_PUSH(b->arena, operands, carry(b, l, i, l->states[i]));
    int carried = operands.count;
    for (int i = 0; i < l->scanned.count; i++)
        TJ_PUSH(b->arena, operands, l->scanned.at[i]);
    for (int i = 0; i < l->captures.operands.count; i++)
        TJ_PUSH(b->arena, operands, l->captures.operands.at[i]);
    for (int i = 0; i < l->row_symbols.count; i++)
        tj_onnx_bind_size(b, l->row_symbols.at[i], tj_number(b->exprs, 0));
    tj_value **results = TJ_NEW(b->arena, tj_value *, l->round->output->input_count);
    /* A count from data becomes a size, which few targets take; only rows need one. */
    bool is_counted = l->trips && l->always_goes_on && !l->row_symbols.count
                      && (has_known_count(l) || l->round->output->input_count > 1 + carried);
    (is_counted ? run_as_scan : run_as_while)(b, l, &operands, carried, results);
    tj_value **state = results + 1, **rows = state + carried;
    for (int i = 0; i < l->state_count && !b->status; rows += l->appended[i++]) {
        const tj_onnx_sequence *sequence = tj_onnx_as_sequence(l->states[i]);
        out[i] = sequence ? l->states[i] : with_sizes_renamed(b, *state++, tj_shape(l->states[i]));
        if (l->appended[i])
            out[i] = tj_onnx_append_rows(
                l->n, sequence, tj_merge_axes(b, tj_stack(b, rows, l->appended[i], 1), 0, 2));
    }
    memcpy(out + l->state_count, rows, (size_t)l->row_count * sizeof(tj_value *));
}

static void run_unrolled(tj_builder *b, const loop *l, int count, tj_value **out)
{
    tj_values *rows = TJ_NEW(b->arena, tj_values, l->row_count);
    memcpy(out, l->states, (size_t)l->state_count * sizeof(tj_value *));
    bool goes_on = true;
    for (int step = 0; step < count && goes_on && !b->status; step++) {
        tj_value *number = tj_scalar(b, TJ_ELEM(TJ_I64), step);
        tj_value **results = run_body(l, l->n->scope, number, out, l->scanned.at);
        if (!results[0]->blob && step + 1 < count)
            tj_onnx_demand(l->n, results[0], "the condition of this loop");
        goes_on = is_true(results[0]);
        memcpy(out, results + 1, (size_t)l->state_count * sizeof(tj_value *));
        for (int i = 0; i < l->row_count; i++) {
            TJ_PUSH(b->arena, rows[i], results[1 + l->state_count + i]);
            if (tj_onnx_as_sequence(rows[i].at[step]))
                tj_reject(b, "a scan output must be a tensor");
        }
    }
    for (int i = 0; i < l->row_count && !b->status; i++)
        out[l->state_count + i] = tj_stack(b, rows[i].at, rows[i].count, 0);
}

/* A short loop is written out if that is the only way, or if it collects tensors in a sequence,
 * since they may then differ in shape. */
static void run(tj_builder *b, loop *l, tj_value **out)
{
    l->captures = tj_onnx_capture(l->n);
    l->shapes = TJ_NEW(b->arena, tj_dims, l->state_count);
    l->appended = TJ_NEW(b->arena, int, l->state_count);
    bool has_sequence = false;
    for (int i = 0; i < l->state_count; i++) {
        l->shapes[i] = *tj_shape(l->states[i]);
        has_sequence |= tj_onnx_as_sequence(l->states[i]) != NULL;
    }
    if (b->status)
        return;
    tj_status trouble;
    while (!(trouble = import_round(l)) && l->must_retry)
        continue;
    double count = 0;
    bool is_short = l->trips && tj_is_scalar(l->trips, &count) && count >= 1
                    && count <= MOST_UNROLLED && is_true(l->condition);
    if (is_short && (trouble || (has_sequence && l->always_goes_on))) {
        l->n->scope->model->source->needs = (tj_onnx_needs){0};
        run_unrolled(b, l, (int)count, out);
    } else if (!(b->status = trouble)) {
        run_rolled(b, l, out);
    }
}

tj_value *tj_onnx_loop(tj_builder *b, tj_onnx_node *n)
{
    loop l = {n, .states = n->in + 2, .state_count = (int)tj_max(n->input_count - 2, 0)};
    l.row_count = n->output_count - l.state_count;
    l.body = tj_onnx_subgraph(n, "body", 2 + l.state_count, 1 + n->output_count);
    for (int i = 0; i < n->input_count; i++)
        if (i < 2 ? tj_onnx_as_sequence(n->in[i]) != NULL : !n->in[i] || l.row_count < 0)
            return tj_reject(b, "its inputs do not match its outputs");
    if (!n->in[0] && !n->in[1])
        return tj_reject(b, "without a number of trips or a condition, it would never end");
    l.trips = n->in[0] ? tj_cast(b, tj_as_scalar(b, n->in[0]), TJ_ELEM(TJ_I64)) : NULL;
    l.condition = n->in[1] ? tj_as_scalar(b, n->in[1]) : NULL;
    run(b, &l, n->out);
    return n->out[0];
}

static int64_t entry(tj_onnx_node *n, const char *name, int position)
{
    const TjOnnx__Attribute *list = tj_onnx_attribute(n, name, TJ_ONNX_INTS);
    return list && position < (int)list->n_ints ? list->ints[position] : 0;
}

static void scan(tj_builder *b, tj_onnx_node *n, tj_value *const *in, int count, tj_value **out)
{
    int64_t scanned = tj_onnx_required_int(n, "num_scan_inputs");
    if (scanned < 1 || scanned > count || count - scanned > n->output_count)
        tj_reject(b, "num_scan_inputs does not match its inputs and outputs");
    loop l = {n, tj_onnx_subgraph(n, "body", count, n->output_count), true, .states = in};
    if (b->status)
        return;
    l.state_count = count - (int)scanned;
    l.row_count = n->output_count - l.state_count;
    for (int i = 0; i < scanned; i++) {
        tj_value *x = in[l.state_count + i];
        x = tj_move_axis(b, x, tj_onnx_axis(b, entry(n, "scan_input_axes", i), tj_rank(x)), 0);
        bool is_reversed = entry(n, n->opset < 9 ? "directions" : "scan_input_directions", i);
        TJ_PUSH(b->arena, l.scanned, is_reversed && !b->status ? tj_flip(b, x, 0) : x);
        tj_require_equal(b, tj_dim(x, 0), tj_dim(l.scanned.at[0], 0), "the lengths to scan");
    }
    l.trips = tj_index(b, (tj_dims){0}, tj_dim(l.scanned.at[0], 0));
    run(b, &l, out);
    tj_onnx_allow(n, TJ_NAMES("scan_output_axes", "scan_output_directions"));
    for (int i = 0; i < l.row_count && !b->status; i++) {
        tj_value *y = out[l.state_count + i];
        y = entry(n, "scan_output_directions", i) ? tj_flip(b, y, 0) : y;
        int axis = tj_onnx_axis(b, entry(n, "scan_output_axes", i), tj_rank(y));
        out[l.state_count + i] = tj_move_axis(b, y, 0, axis);
    }
}

/* Opset 8 takes the lengths first, and has a batch on axis 0 of everything. */
static void scan_batches(tj_builder *b, tj_onnx_node *n)
{
    int count = n->input_count - 1;
    int64_t batch = tj_onnx_number(n, tj_dim(n->in[1], 0), "the size of the batch");
    if (n->in[0] || batch < 1 || batch > MOST_UNROLLED)
        tj_reject(b, "sequence_lens, and a batch outside 1 to %d, are not supported",
                  MOST_UNROLLED);
    tj_values *parts = TJ_NEW(b->arena, tj_values, n->output_count);
    tj_value **in = TJ_NEW(b->arena, tj_value *, count);
    for (int which = 0; which < batch && !b->status; which++) {
        for (int i = 0; i < count; i++)
            in[i] = tj_squeeze(b, tj_pick(b, n->in[1 + i], 0, which), 1);
        scan(b, n, in, count, n->out);
        for (int i = 0; i < n->output_count; i++)
            TJ_PUSH(b->arena, parts[i], n->out[i]);
    }
    for (int i = 0; i < n->output_count && !b->status; i++)
        n->out[i] = tj_stack(b, parts[i].at, parts[i].count, 0);
}

tj_value *tj_onnx_scan(tj_builder *b, tj_onnx_node *n)
{
    for (int i = n->opset < 9; i < tj_max(n->input_count, 1 + (n->opset < 9)); i++)
        if (!n->in[i])
            return tj_reject(b, "its input %d is missing", i);
    if (n->opset < 9)
        scan_batches(b, n);
    else
        scan(b, n, n->in, n->input_count, n->out);
    return n->out[0];
}
