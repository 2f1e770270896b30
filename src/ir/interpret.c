/* Running graphs: which items to store, operators through their bodies, and control flow. */
#include "ir/interpret.h"

#include <stdlib.h>
#include <string.h>

#include "ir/binding.h"
#include "ir/fixed.h"

/* Bounds the recursion of a pull. */
enum { MAX_LAZY_DEPTH = 16 };

/* Functions that run something borrow `in` and leave references in `out`, also when they fail. */
static tj_status run_graph(tj_machine *m, const tj_graph *graph, tj_item *const *in, tj_item **out,
                           const tj_observer *observer);

static void drop_all(tj_item **items, int count)
{
    for (int i = 0; i < count; i++) {
        tj_item_drop(items[i]);
        items[i] = NULL;
    }
}

static void *new_array(tj_machine *m, int count, size_t size)
{
    void *array = calloc((size_t)count + 1, size);
    if (!array)
        m->status = tj_fail(m->arena, "out of memory");
    return array;
}

static tj_status store_all(tj_machine *m, tj_item *const *items, int count)
{
    for (int i = 0; i < count; i++)
        TJ_TRY(tj_item_store(m, items[i]));
    return m->status;
}

static tj_item *new_stored(tj_machine *m, tj_tensor tensor)
{
    if (m->status || (m->status = tj_tensor_allocate(m->arena, &tensor)))
        return NULL;
    tj_item *item = tj_item_stored(m, &tensor);
    tj_blob_drop(tensor.blob);
    return item;
}

static int64_t scalar_of(const tj_item *item)
{
    tj_cell cell;
    tj_load_cells(item->tensor.elem, item->tensor.blob->data, 0, 1, 1, &cell);
    return cell.i;
}

static tj_status run_wide(tj_machine *m, const tj_node *node, tj_item *const *in, tj_item **out)
{
    TJ_TRY(store_all(m, in, node->input_count));
    tj_tensor *tensors = new_array(m, node->input_count, sizeof *tensors);
    for (int i = 0; tensors && i < node->input_count; i++)
        tensors[i] = in[i]->tensor;
    if ((*out = new_stored(m, tj_tensor_for(m, node->out))))
        tj_run_wide(m, node, tensors, &(*out)->tensor);
    free(tensors);
    return m->status;
}

static tj_status run_elements(tj_machine *m, const tj_node *node, tj_item *const *in, tj_item **out)
{
    int64_t count = tj_evaluate(tj_count(node->out), m->symbols);
    for (int i = 0; i < node->input_count; i++)
        if (in[i]->depth >= MAX_LAZY_DEPTH
            || (in[i]->costly && count > tj_tensor_count(&in[i]->tensor)))
            TJ_TRY(tj_item_store(m, in[i]));
    *out = tj_item_lazy(m, node, in);
    return *out && node->op->atom > TJ_ATOM_READ ? tj_item_store(m, *out) : m->status;
}

/* One round of a loop: `state` is the region's inputs, of which some from `first` on are carried.
 */
static tj_status run_round(tj_machine *m, const tj_node *loop, tj_item **state, int first,
                           tj_item **results)
{
    const tj_graph *region = loop->regions[0];
    TJ_TRY(run_graph(m, region, state, results, NULL));
    TJ_TRY(store_all(m, results, region->output->input_count));
    for (int i = 0; i < tj_attr_int(loop, "carried"); i++) {
        tj_item_drop(state[first + i]);
        state[first + i] = tj_item_hold(results[i]);
    }
    return TJ_OK;
}

static tj_item *new_number(tj_machine *m, int64_t number)
{
    tj_item *item = new_stored(m, (tj_tensor){.elem = TJ_ELEM(TJ_I64)});
    if (item)
        memcpy(item->tensor.blob->data, &number, sizeof number);
    return item;
}

/* Gives a stack another number of rows, and keeps the first `kept` bytes. */
static void resize_stack(tj_machine *m, const tj_value *value, int64_t rows, size_t kept,
                         tj_item **stack)
{
    tj_tensor tensor = tj_tensor_for(m, value);
    tensor.dims[0] = rows;
    tj_item *resized = new_stored(m, tensor);
    if (resized && *stack)
        memcpy(resized->tensor.blob->data, (*stack)->tensor.blob->data,
               (size_t)tj_min((int64_t)kept, (int64_t)resized->tensor.blob->size));
    tj_item_drop(*stack);
    *stack = resized;
}

static void stack_rows(tj_machine *m, const tj_node *loop, int64_t step, tj_item **results,
                       tj_item **out)
{
    for (int64_t i = tj_attr_int(loop, "carried"); i < loop->output_count && !m->status; i++) {
        const tj_blob *row = results[i]->tensor.blob;
        size_t filled = (size_t)step * row->size;
        if (filled + row->size > out[i]->tensor.blob->size)
            resize_stack(m, &loop->out[i], 2 * step + 1, out[i]->tensor.blob->size, &out[i]);
        if (!m->status)
            memcpy((char *)out[i]->tensor.blob->data + filled, row->data, row->size);
    }
}

static tj_status set_symbol(tj_machine *m, tj_expr symbol, int64_t size)
{
    if (size < 0 || size > TJ_MAX_SYMBOL)
        return m->status = tj_fail(m->arena, "%lld is not a valid size", (long long)size);
    m->symbols[symbol->number] = size;
    return TJ_OK;
}

static tj_status run_loop(tj_machine *m, const tj_node *loop, tj_item *const *in, tj_item **out)
{
    int first = loop->op->atom == TJ_ATOM_SCAN, carried = (int)tj_attr_int(loop, "carried");
    int state_count = first + loop->input_count;
    tj_item **state = new_array(m, state_count + loop->output_count, sizeof(tj_item *));
    if (!state)
        return m->status;
    tj_item **results = state + state_count;
    for (int i = 0; i < loop->input_count; i++)
        state[first + i] = tj_item_hold(in[i]);
    int64_t step = 0,
            steps = first ? tj_evaluate(tj_attr_dims(loop, "steps")->at[0], m->symbols) : 0;
    for (int i = carried; i < loop->output_count; i++)
        resize_stack(m, &loop->out[i], steps, 0, &out[i]);
    for (; !m->status && (first ? step < steps : scalar_of(state[0])); step++) {
        if (first) {
            drop_all(state, 1);
            state[0] = new_number(m, step);
        }
        if (!m->status && !run_round(m, loop, state, first, results))
            stack_rows(m, loop, step, results, out);
        drop_all(results, loop->output_count);
    }
    if (!m->status && tj_bound_symbol(loop) && !set_symbol(m, tj_bound_symbol(loop), step))
        for (int i = carried; i < loop->output_count; i++)
            resize_stack(m, &loop->out[i], step, out[i]->tensor.blob->size, &out[i]);
    for (int i = 0; i < carried; i++)
        out[i] = tj_item_hold(state[first + i]);
    drop_all(state, state_count);
    free(state);
    return m->status;
}

/* A buffer is an item whose blob is exchanged; blobs themselves never change. */
static tj_status run_effect(tj_machine *m, const tj_node *node, tj_item *const *in, tj_item **out)
{
    if (node->op == &tj_op_store) {
        tj_blob *old = in[0]->tensor.blob;
        in[0]->tensor.blob = tj_blob_hold(in[1]->tensor.blob);
        tj_blob_drop(old);
    } else if (node->op == &tj_op_bind) {
        set_symbol(m, tj_bound_symbol(node), scalar_of(in[0]));
    } else if (node->op == &tj_op_tick) {
        *out = new_number(m, m->ticks++);
    } else {
        *out = tj_item_stored(m, &in[0]->tensor);
    }
    return m->status;
}

/* A number chooses the region with that number, or else the last. */
static int chosen_branch(const tj_node *node, int64_t selector)
{
    int last = node->op->region_count - 1;
    if (node->op == &tj_op_if)
        return !selector;
    return selector >= 0 && selector < last ? (int)selector : last;
}

static tj_status run_node(tj_machine *m, const tj_node *node, tj_item *const *in, tj_item **out)
{
    tj_atom atom = node->op->atom;
    if (node->op == &tj_op_const || (node->op->traits & TJ_RELABELS && in[0]->tensor.blob)) {
        tj_tensor tensor = tj_tensor_for(m, node->out);
        tensor.blob = node->input_count ? in[0]->tensor.blob : node->out->blob;
        *out = tj_item_stored(m, &tensor);
        return m->status;
    }
    if (node->body || atom == TJ_ATOM_CALL)
        return run_graph(m, node->body ? node->body : node->regions[0], in, out, NULL);
    if (atom <= TJ_ATOM_REDUCE)
        return (tj_is_wide_atom(node) ? run_wide : run_elements)(m, node, in, out);
    TJ_TRY(store_all(m, in, node->input_count));
    if (atom == TJ_ATOM_IF)
        return run_graph(m, node->regions[chosen_branch(node, scalar_of(in[0]))], in + 1, out,
                         NULL);
    return node->op->region_count ? run_loop(m, node, in, out) : run_effect(m, node, in, out);
}

typedef struct {
    tj_item **items; /* by value id */
    int *uses_left, *check_positions;
    tj_item **operands;
} frame;

static void keep_result(tj_machine *m, const tj_value *value, frame *f, const tj_observer *observer)
{
    tj_item *item = f->items[value->id];
    f->uses_left[value->id] = value->use_count;
    if (observer || (item->costly && value->use_count > 1))
        tj_item_store(m, item);
    if (observer && !m->status)
        observer->see(observer->context, value, &item->tensor);
    if (!value->use_count)
        drop_all(&f->items[value->id], 1);
}

static tj_status run_in_frame(tj_machine *m, const tj_node *node, frame *f,
                              const tj_observer *observer)
{
    for (int i = 0; i < node->input_count; i++)
        f->operands[i] = f->items[node->in[i]->id];
    if (node->op != &tj_op_input)
        run_node(m, node, f->operands, node->out ? &f->items[node->out->id] : f->items);
    for (int i = 0; i < node->output_count && !m->status; i++)
        keep_result(m, &node->out[i], f, observer);
    for (int i = 0; i < node->input_count; i++)
        if (--f->uses_left[node->in[i]->id] == 0)
            drop_all(&f->items[node->in[i]->id], 1);
    return m->status = node->layer ? tj_wrap(m->status, "node \"%s\"", node->layer) : m->status;
}

/* Those that can be tested once the node at a position has run. */
static tj_status run_checks(tj_machine *m, const tj_graph *graph, const frame *f, int position)
{
    for (int i = 0; i < graph->checks.count; i++) {
        tj_check check = graph->checks.at[i];
        if (f->check_positions[i] == position && tj_evaluate(check.nonnegative, m->symbols) < 0)
            return m->status = tj_fail(m->arena, "%s", check.message);
    }
    return TJ_OK;
}

static tj_status run_graph(tj_machine *m, const tj_graph *graph, tj_item *const *in, tj_item **out,
                           const tj_observer *observer)
{
    int widest = 0, position = 0;
    TJ_EACH_NODE(node, graph)
        widest = (int)tj_max(widest, node->input_count);
    int numbers = graph->value_count + graph->checks.count + graph->module->exprs.symbols.count;
    frame f = {.items = new_array(m, graph->value_count + widest, sizeof(tj_item *)),
               .uses_left = new_array(m, numbers, sizeof(int))};
    if (f.items && f.uses_left) {
        f.operands = f.items + graph->value_count;
        f.check_positions = f.uses_left + graph->value_count;
        int *binders = f.check_positions + graph->checks.count;
        tj_find_binders(graph, binders);
        for (int i = 0; i < graph->checks.count; i++)
            f.check_positions[i] = tj_known_after(graph->checks.at[i].nonnegative, binders);
        run_checks(m, graph, &f, 0);
        for (int i = 0; i < graph->inputs.count; i++)
            f.items[graph->inputs.at[i]->id] = tj_item_hold(in[i]);
        for (const tj_node *node = graph->first; node != graph->output && !m->status;
             node = node->next) {
            position++;
            if (!run_in_frame(m, node, &f, observer) && node->op->atom >= TJ_ATOM_CALL)
                run_checks(m, graph, &f, position);
        }
        for (int i = 0; i < graph->output->input_count && !m->status; i++)
            out[i] = tj_item_hold(f.items[graph->output->in[i]->id]);
        drop_all(f.items, graph->value_count);
    }
    free(f.items);
    free(f.uses_left);
    return m->status;
}

static tj_status bind_inputs(tj_machine *m, const tj_graph *graph, const tj_tensor *inputs)
{
    for (int i = graph->inputs.count - 1; i >= 0; i--)
        for (int axis = 0; axis < inputs[i].rank; axis++)
            if (tj_dim(graph->inputs.at[i], axis)->kind == TJ_EXPR_SYMBOL)
                m->symbols[tj_dim(graph->inputs.at[i], axis)->number] = inputs[i].dims[axis];
    for (int i = 0; i < graph->inputs.count; i++) {
        const tj_value *input = graph->inputs.at[i];
        tj_tensor wanted = tj_tensor_for(m, input);
        if (!tj_elem_equal(wanted.elem, inputs[i].elem) || wanted.rank != inputs[i].rank
            || memcmp(wanted.dims, inputs[i].dims, (size_t)wanted.rank * sizeof(int64_t)) != 0)
            return tj_fail(m->arena, "input %d does not have the type %s", i,
                           tj_type_text(m->arena, &input->type));
    }
    return TJ_OK;
}

static tj_machine machine_for(tj_module *module)
{
    return (tj_machine){.arena = module->arena,
                        .symbols = TJ_NEW(module->arena, int64_t, module->exprs.symbols.count)};
}

/* Hands the first `result_count` items to the caller as tensors, and drops all the items. */
static tj_status finish(tj_machine *m, tj_item **items, int count, int result_count,
                        tj_tensor *results)
{
    if (!m->status)
        store_all(m, items, result_count);
    for (int i = 0; i < result_count && !m->status; i++) {
        results[i] = items[i]->tensor;
        tj_blob_hold(results[i].blob);
    }
    drop_all(items, count);
    return m->status;
}

tj_status tj_interpret(const tj_graph *graph, const tj_tensor *inputs, tj_tensor *outputs,
                       const tj_observer *observer)
{
    tj_machine m = machine_for(graph->module);
    TJ_TRY(bind_inputs(&m, graph, inputs));
    int results = graph->output->input_count;
    tj_item **items = TJ_NEW(m.arena, tj_item *, results + graph->inputs.count);
    for (int i = 0; i < graph->inputs.count; i++)
        items[results + i] = tj_item_stored(&m, &inputs[i]);
    if (!m.status)
        run_graph(&m, graph, items + results, items, observer);
    return finish(&m, items, results + graph->inputs.count, results, outputs);
}

static void run_constant_node(tj_machine *m, const tj_node *node, tj_item **out)
{
    tj_item **in = TJ_NEW(m->arena, tj_item *, node->input_count);
    for (int i = 0; i < node->input_count && !m->status; i++)
        run_constant_node(m, node->in[i]->node, &in[i]);
    if (!m->status)
        run_node(m, node, in, out);
    drop_all(in, node->input_count);
}

tj_status tj_interpret_constants(const tj_node *node, tj_tensor *outputs)
{
    tj_machine m = machine_for(node->graph->module);
    tj_item **items = TJ_NEW(m.arena, tj_item *, node->output_count);
    run_constant_node(&m, node, items);
    return finish(&m, items, node->output_count, node->output_count, outputs);
}

tj_status tj_interpret_atom(tj_arena *arena, const tj_node *atom, const tj_tensor *in,
                            tj_tensor *result)
{
    tj_machine m = {.arena = arena};
    tj_item **items = TJ_NEW(arena, tj_item *, 1 + atom->input_count);
    for (int i = 0; i < atom->input_count; i++)
        items[1 + i] = tj_item_stored(&m, &in[i]);
    if (!m.status)
        run_node(&m, atom, items + 1, items);
    return finish(&m, items, 1 + atom->input_count, 1, result);
}
