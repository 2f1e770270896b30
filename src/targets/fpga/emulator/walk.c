/* The walk itself: ports, layers and loops. Loops are unrolled, so each round has its own ranges.
 */
#include "targets/fpga/emulator/walk.h"

#include "ir/fixed.h"
#include "ir/interpret.h"
#include "targets/fpga/fixed_graph.h"

/* The most elements in all the tensors of one sample, and in a view of one. */
enum { MAX_TOTAL_ELEMENTS = 1 << 28, MAX_VIEWED_ELEMENTS = 1 << 30 };

tj_lanes tj_lanes_in(tj_walk *w, tj_operand *x)
{
    if (!x->lanes.count)
        x->lanes = tj_lanes_of(&w->drafting, &x->tensor);
    return x->lanes;
}

int tj_fault_number(tj_walk *w, const char *message)
{
    tj_strings *faults = &w->drafting.result->program.faults;
    tj_add_unique(w->machine.arena, faults, message);
    int number = 0;
    while (strcmp(faults->at[number], message) != 0)
        number++;
    return number + 1;
}

static void name_watch(tj_walk *w, const tj_node *node, int number)
{
    tj_emulation *e = w->drafting.result;
    while (e->watches.count <= number)
        TJ_PUSH(w->machine.arena, e->watches, (tj_watched){"", ""});
    if (e->watches.at[number].type.kind != TJ_FIXED)
        e->watches.at[number] = (tj_watched){w->layer ? w->layer : "",
                                             tj_text_note(node, "role", ""), node->out->type.elem};
}

static int limit_fault(tj_walk *w, const tj_node *cast)
{
    const tj_value *x = cast->in[0];
    while (tj_read_of(x->node))
        x = x->node->in[0];
    for (int i = 0; !cast->graph->owner && i < cast->graph->inputs.count; i++) {
        if (cast->graph->inputs.at[i] != x)
            continue;
        w->drafting.result->limits[i] = cast->out->type.elem;
        return tj_fault_number(w, tj_format(w->machine.arena,
                                            "input \"%s\" has a value outside its type %s",
                                            tj_input_name(cast->graph, i),
                                            tj_elem_text(w->machine.arena, cast->out->type.elem)));
    }
    return tj_fault_number(w, tj_format(w->machine.arena, "layer \"%s\": an index is out of range",
                                        w->layer ? w->layer : ""));
}

tj_alarm tj_alarm_of(tj_walk *w, const tj_node *node)
{
    enum { MAX_WATCH = 1 << 20 };
    int64_t watch = tj_int_note(node, "watch", -1);
    tj_alarm alarm = {watch >= 0 && watch < MAX_WATCH ? (int)watch : -1};
    if (alarm.watch >= 0)
        name_watch(w, node, alarm.watch);
    alarm.fault = tj_int_note(node, "limit", 0) ? limit_fault(w, node) : 0;
    return alarm;
}

rt_view tj_view_in(const tj_tensor *tensor, const tj_tensor *space, const int *ranks)
{
    enum { HIGHEST_RANK = 2 };
    int64_t strides[TJ_MAX_RANK] = {0}, stride = 1;
    for (int axis = space->rank - 1, own = tensor->rank - 1; own >= 0; axis--, own--) {
        strides[axis] = tensor->dims[own] > 1 ? stride : 0;
        stride *= tensor->dims[own];
    }
    rt_view view = {0};
    for (int rank = ranks ? HIGHEST_RANK : 0; rank >= 0; rank--)
        for (int axis = space->rank - 1; axis >= 0; axis--)
            if (!ranks || ranks[axis] == rank)
                tj_add_view_axis(&view, space->dims[axis], strides[axis]);
    return view;
}

static void store(tj_walk *w, tj_operand *x, int port, tj_elem type)
{
    tj_lanes lanes = tj_lanes_in(w, x);
    if (!tj_is_float(type) || tj_is_all_zero(lanes))
        lanes = tj_lanes_as(&w->drafting, lanes, tj_is_float(type) ? RT_INT32 : RT_INT64, 0);
    const rt_step step = {.op = RT_STORE,
                          .kind = (uint8_t)lanes.kind,
                          .source = type.kind,
                          .count = (int32_t)lanes.count,
                          .watch = -1,
                          .port = port,
                          .fraction = (int16_t)lanes.fraction};
    tj_emit_step(&w->drafting, step, &lanes, 1);
}

static void trace(tj_walk *w, const tj_node *layer, tj_operand *results)
{
    tj_emulation *e = w->drafting.result;
    const tj_graph *graph = layer->graph;
    const char *name = layer->layer ? layer->layer : "";
    for (int i = 0; i < layer->output_count; i++) {
        store(w, &results[i], graph->inputs.count + graph->output->input_count + e->traces.count,
              TJ_ELEM(TJ_F64));
        TJ_PUSH(
            w->machine.arena, e->traces,
            (tj_trace){i ? tj_format(w->machine.arena, "%s:%d", name, i) : name, &layer->out[i]});
    }
}

static tj_status lower_graph(tj_walk *w, const tj_graph *graph, tj_operand *const *in,
                             tj_operand *out)
{
    tj_arena *arena = w->machine.arena;
    tj_operand **values = TJ_NEW(arena, tj_operand *, graph->value_count);
    for (int i = 0; i < graph->inputs.count; i++)
        values[graph->inputs.at[i]->id] = in[i];
    TJ_EACH_NODE(node, graph) {
        if (node->op == &tj_op_input || node == graph->output)
            continue;
        tj_operand **operands = TJ_NEW(arena, tj_operand *, node->input_count);
        tj_operand *results = TJ_NEW(arena, tj_operand, node->output_count);
        for (int i = 0; i < node->input_count; i++)
            operands[i] = values[node->in[i]->id];
        if (graph == w->graph)
            w->layer = node->layer;
        TJ_TRY(tj_walk_node(w, node, operands, results));
        for (int i = 0; i < node->output_count; i++)
            values[node->out[i].id] = &results[i];
        bool is_traced = tj_int_note(node, "trace", 0)
                         || (tj_note(node, "trace") && tj_setting(graph->module, "apart"));
        if (graph == w->graph && !w->drafting.is_for_this_process && is_traced)
            trace(w, node, results);
    }
    for (int i = 0; i < graph->output->input_count; i++)
        out[i] = *values[graph->output->in[i]->id];
    return TJ_OK;
}

static tj_status step_number(tj_walk *w, int64_t step, tj_operand **number)
{
    *number = TJ_NEW(w->machine.arena, tj_operand, 1);
    (*number)->tensor.elem = TJ_ELEM(TJ_I64);
    TJ_TRY(tj_tensor_allocate(w->machine.arena, &(*number)->tensor));
    tj_keep_blob(w->machine.arena, (*number)->tensor.blob);
    memcpy((*number)->tensor.blob->data, &step, sizeof step);
    return TJ_OK;
}

static tj_status lower_scan(tj_walk *w, const tj_node *scan, tj_operand *const *in, tj_operand *out)
{
    tj_arena *arena = w->machine.arena;
    int64_t steps = tj_attr_dims(scan, "steps")->at[0]->number;
    int carried = (int)tj_attr_int(scan, "carried"), stacked = scan->output_count - carried;
    tj_operand **state = TJ_NEW(arena, tj_operand *, 1 + scan->input_count);
    memcpy(state + 1, in, (size_t)scan->input_count * sizeof(tj_operand *));
    tj_lanes *stacks = TJ_NEW(arena, tj_lanes, stacked * steps);
    for (int64_t step = 0; step < steps; step++) {
        tj_operand *results = TJ_NEW(arena, tj_operand, scan->output_count);
        TJ_TRY(step_number(w, step, state));
        TJ_TRY(lower_graph(w, scan->regions[0], state, results));
        for (int i = 0; i < carried; i++)
            state[1 + i] = &results[i];
        for (int i = 0; i < stacked; i++) {
            tj_operand *row = &results[carried + i];
            stacks[i * steps + step] =
                tj_is_float(row->tensor.elem)
                    ? tj_lanes_cells(&w->drafting, tj_lanes_in(w, row), row->tensor.elem)
                    : tj_lanes_in(w, row);
        }
    }
    for (int i = 0; i < carried; i++)
        out[i] = *state[1 + i];
    for (int i = 0; i < stacked; i++)
        out[carried + i].lanes = tj_lanes_join(&w->drafting, stacks + i * steps, (int)steps);
    return TJ_OK;
}

static tj_status lower_body(tj_walk *w, const tj_node *node, tj_operand *const *in, tj_operand *out)
{
    if (!tj_find_attr(node->attrs, node->op->attr_count, "accum"))
        return lower_graph(w, node->body, in, out);
    w->accumulator = node;
    TJ_TRY(lower_graph(w, node->body, in, out));
    w->accumulator = NULL;
    /* Its watch sees the result even if the body needed no cast. */
    tj_lanes_cast(&w->drafting, tj_lanes_in(w, out), out->tensor.elem, tj_alarm_of(w, node));
    return TJ_OK;
}

static tj_status compute(tj_walk *w, const tj_node *atom, tj_operand *const *in, tj_operand *out)
{
    tj_tensor *tensors = TJ_NEW(w->machine.arena, tj_tensor, atom->input_count);
    for (int i = 0; i < atom->input_count; i++)
        tensors[i] = in[i]->tensor;
    TJ_TRY(tj_interpret_atom(w->machine.arena, atom, tensors, &out->tensor));
    tj_keep_blob(w->machine.arena, out->tensor.blob);
    return TJ_OK;
}

static tj_status refuse_size(const tj_walk *w, const tj_value *value)
{
    return tj_fail(w->machine.arena,
                   "the emulator takes tensors of 1 to 2^26 elements, 2^28 in all, and 2^30 in the "
                   "windows of one, which rules out %s",
                   tj_type_text(w->machine.arena, &value->type));
}

tj_status tj_count_elements(tj_walk *w, const tj_value *value)
{
    int64_t count = tj_count(value)->number;
    w->elements += value->blob ? 0 : count;
    return count > TJ_MAX_ROWS || w->elements > MAX_TOTAL_ELEMENTS ? refuse_size(w, value) : TJ_OK;
}

static tj_status take_type(tj_walk *w, const tj_value *value, tj_operand *x)
{
    if (!tj_dims_static(tj_shape(value)) || value->type.is_buffer)
        return tj_fail(w->machine.arena, "the emulator needs tensors of known sizes, not %s",
                       tj_type_text(w->machine.arena, &value->type));
    *x = (tj_operand){tj_tensor_for(&w->machine, value)};
    int64_t count = tj_tensor_count(&x->tensor);
    return count < 1 || count > MAX_VIEWED_ELEMENTS ? refuse_size(w, value) : TJ_OK;
}

tj_status tj_walk_node(tj_walk *w, const tj_node *node, tj_operand *const *in, tj_operand *out)
{
    tj_atom atom = node->op->atom;
    bool is_known = !tj_note(node, "watch") && !(w->accumulator && node->op == &tj_op_map[TJ_CAST]);
    for (int i = 0; i < node->input_count; i++)
        is_known &= in[i]->tensor.blob != NULL;
    for (int i = 0; i < node->output_count; i++)
        TJ_TRY(take_type(w, &node->out[i], &out[i]));
    if (atom == TJ_ATOM_CONST || node->op->traits & TJ_RELABELS) {
        *out = atom == TJ_ATOM_CONST ? *out
                                     : (tj_operand){out->tensor, in[0]->lanes, in[0]->nan_fault};
        out->tensor.blob = atom == TJ_ATOM_CONST ? node->out->blob : in[0]->tensor.blob;
        return atom == TJ_ATOM_CONST ? tj_count_elements(w, node->out) : TJ_OK;
    }
    if (node->body && !tj_is_whole_sum(node, in))
        return lower_body(w, node, in, out);
    if (!is_known && node->op == &tj_op_read && tj_walk_view(w, node, in[0], out))
        return TJ_OK;
    for (int i = 0; i < node->output_count; i++)
        TJ_TRY(tj_count_elements(w, &node->out[i]));
    if (node->body)
        return tj_walk_sum(w, node, in, out);
    if (is_known && atom <= TJ_ATOM_REDUCE)
        return compute(w, node, in, out);
    if (atom == TJ_ATOM_MAP)
        return tj_walk_map(w, node, in, out);
    if (atom == TJ_ATOM_READ || atom == TJ_ATOM_CONCAT
        || (atom == TJ_ATOM_WRITE && tj_fn_of(node) == TJ_FN_COUNT))
        return tj_walk_move(w, node, in, out);
    if (atom == TJ_ATOM_REDUCE)
        return tj_walk_reduce(w, node, in[0], out);
    if (atom == TJ_ATOM_CALL)
        return lower_graph(w, node->regions[0], in, out);
    if (atom == TJ_ATOM_SCAN && tj_dims_static(tj_attr_dims(node, "steps")))
        return lower_scan(w, node, in, out);
    return tj_fail(w->machine.arena, "the emulator does not support this %s", node->op->name);
}

tj_elem tj_emulated_port(tj_elem own)
{
    return own.kind == TJ_FIXED ? TJ_ELEM(TJ_F64) : own;
}

static tj_elem port_type(const tj_walk *w, tj_elem own)
{
    return w->drafting.is_for_this_process ? TJ_ELEM(TJ_F64) : tj_emulated_port(own);
}

static tj_status load(tj_walk *w, int port, tj_operand *x)
{
    TJ_TRY(take_type(w, w->graph->inputs.at[port], x));
    TJ_TRY(tj_count_elements(w, w->graph->inputs.at[port]));
    tj_elem own = x->tensor.elem, given = port_type(w, own);
    const rt_step step = {.op = RT_LOAD,
                          .kind = tj_is_float(given)     ? RT_DOUBLE
                                  : given.kind == TJ_U64 ? RT_WIDE
                                                         : RT_INT64,
                          .source = given.kind,
                          .count = (int32_t)tj_tensor_count(&x->tensor),
                          .watch = -1,
                          .port = port};
    x->lanes = tj_emit_step(&w->drafting, step, NULL, 0);
    if (!tj_is_float(given))
        x->lanes = tj_with_type_range(x->lanes, own);
    else if (!tj_is_float(own))
        x->lanes = tj_lanes_cast(&w->drafting, x->lanes, tj_as_fixed(own), TJ_NO_ALARM);
    else
        x->nan_fault = tj_fault_number(
            w, tj_format(w->machine.arena, "input \"%s\" has a NaN, which fixed point cannot hold",
                         tj_input_name(w->graph, port)));
    return TJ_OK;
}

tj_status tj_fpga_emulation(tj_arena *arena, const tj_graph *graph, bool is_for_this_process,
                            tj_emulation *emulation)
{
    int inputs = graph->inputs.count, outputs = graph->output->input_count;
    *emulation = (tj_emulation){.limits = TJ_NEW(arena, tj_elem, inputs)};
    tj_walk w = {{arena, emulation, is_for_this_process, .constants = {arena}}, {arena}, graph};
    tj_operand **in = TJ_NEW(arena, tj_operand *, inputs),
               *out = TJ_NEW(arena, tj_operand, outputs);
    for (int i = 0; i < inputs; i++)
        TJ_TRY(load(&w, i, in[i] = TJ_NEW(arena, tj_operand, 1)));
    TJ_TRY_IN(lower_graph(&w, graph, in, out), "layer \"%s\"", w.layer ? w.layer : "");
    for (int i = 0; i < outputs; i++) {
        if (out[i].lanes.count > TJ_MAX_ROWS)
            return refuse_size(&w, graph->output->in[i]);
        store(&w, &out[i], inputs + i, port_type(&w, out[i].tensor.elem));
    }
    if (emulation->host_steps.count && !is_for_this_process)
        return tj_fail(arena, "the emulator computes only with fixed point, not with %s",
                       tj_elem_text(arena, emulation->host_steps.at[0].elem));
    return tj_link_lanes(&w.drafting, (rt_program){.watch_count = emulation->watches.count,
                                                   .input_count = inputs,
                                                   .output_count = outputs});
}
