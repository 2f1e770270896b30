/* Walks a fixed-point graph, through its layers and its operators' bodies, from port to port. */
#include "ir/expr_internal.h"
#include "ir/fixed.h"
#include "targets/fpga/fixed_graph.h"
#include "targets/fpga/verilog/circuit.h"

tj_status tj_too_large(const tj_circuit *d)
{
    return tj_fail(
        d->arena,
        "the design would work on more than %d numbers at once; use %sa larger ReuseFactor",
        TJ_MOST_AT_ONCE, d->is_stream ? "" : "io_stream, or ");
}

tj_wide tj_fill_of(const tj_node *node)
{
    tj_cell fill = {.f = tj_attr_float(node, "fill")};
    tj_elem elem = node->out->type.elem;
    return elem.kind == TJ_FIXED ? (tj_wide)tj_to_fixed(fill, TJ_ELEM(TJ_F64), elem).low
                                 : tj_convert(fill, TJ_ELEM(TJ_F64), elem).i;
}

/* Whether an entry of a read's index is its own axis, less `*before`. */
static bool only_moves(tj_expr index, int axis, int *before)
{
    *before = (int)-tj_constant_term(index);
    if (tj_term_count(index) != 1)
        return false;
    tj_term term = tj_term_at(index, 0);
    return term.scale == 1 && term.factor->kind == TJ_EXPR_AXIS && term.factor->number == axis;
}

static bool padding_of(const tj_node *read, int axis, tj_window_axis *a)
{
    tj_expr index = tj_attr_dims(read, "index")->at[axis];
    int64_t size = tj_dim(read->in[0], axis)->number, padded = tj_dim(read->out, axis)->number;
    *a = (tj_window_axis){(int)size, .window = 1, .stride = 1, .dilation = 1};
    if (!only_moves(index, axis, &a->before) && !(tj_equals(index, 0) && padded == 1))
        return false;
    a->after = (int)(padded - size - a->before);
    return a->before >= 0 && a->after >= 0;
}

/* Whether a node is the windows or the padding of one image, of one or two axes. */
static bool windows_of(const tj_node *node, tj_window_axis axes[2])
{
    const tj_value *x = node->in[0];
    int count = tj_rank(x) - 2;
    if (count < 1 || count > 2 || !tj_equals(tj_dim(x, 0), 1))
        return false;
    axes[0] = (tj_window_axis){1, .window = 1, .stride = 1, .dilation = 1};
    tj_window_axis *own = axes + 2 - count, channels;
    if (node->op == &tj_op_slide) {
        for (int i = 0; i < count; i++)
            own[i] = (tj_window_axis){(int)tj_dim(x, 1 + i)->number,
                                      (int)tj_window_entry(node, "before", i, 0),
                                      (int)tj_window_entry(node, "after", i, 0),
                                      (int)tj_window_entry(node, "window", i, 1),
                                      (int)tj_window_entry(node, "strides", i, 1),
                                      (int)tj_window_entry(node, "dilations", i, 1)};
        return true;
    }
    return node->op == &tj_op_read && node->input_count == 1 && tj_attr_int(node, "padded")
           && tj_rank(node->out) == tj_rank(x) && tj_equals(tj_dim(node->out, 0), 1)
           && padding_of(node, 1, own) && padding_of(node, count, own + count - 1)
           && padding_of(node, count + 1, &channels) && !channels.before && !channels.after;
}

/* Windows that hold each pixel once and in order are the image itself. */
static bool is_plain(const tj_window_axis *a, int window)
{
    return !a->before && !a->after && a->window == window && a->dilation == 1
           && (a->stride == 1 || window == a->size);
}

static bool needs_line_buffer(const tj_circuit *d, const tj_node *node, const tj_lanes *x,
                              tj_window_axis axes[2])
{
    if (!x->section || !windows_of(node, axes))
        return false;
    bool comes_by_pixel = x->beats > 1 && x->count <= tj_dim(node->in[0], -1)->number;
    return (d->is_stream || comes_by_pixel) && !(is_plain(axes, 1) && is_plain(axes + 1, 1))
           && !(is_plain(axes, axes[0].size) && is_plain(axes + 1, axes[1].size));
}

static tj_lanes *stacked(tj_circuit *d, tj_lanes **rows, int64_t steps, const tj_value *value)
{
    int64_t size = steps ? tj_elements(value) / steps : 0;
    for (int64_t step = 0; step < steps; step++)
        rows[step] = tj_regroup(d, rows[step], size);
    tj_lanes *all = tj_lanes_new(d, tj_join_lanes(d, rows, (int)steps), 1, steps * size);
    for (int64_t i = 0; i < steps * size; i++)
        all->at[i] = rows[i / size]->at[i % size];
    return all;
}

/* Every step gets hardware of its own. */
static tj_status lower_scan(tj_circuit *d, const tj_node *scan, tj_lanes **in, tj_lanes **out)
{
    int64_t steps = tj_attr_dims(scan, "steps")->at[0]->number;
    int carried = (int)tj_attr_int(scan, "carried");
    tj_lanes **state = TJ_NEW(d->arena, tj_lanes *, 1 + scan->input_count);
    tj_lanes **rows = TJ_NEW(d->arena, tj_lanes *, steps * scan->output_count);
    for (int i = 0; i < scan->input_count; i++)
        state[1 + i] = in[i];
    d->loops++;
    for (int64_t step = 0; step < steps; step++) {
        state[0] = tj_lanes_new(d, NULL, 1, 1);
        *state[0]->at = tj_constant_wire(step);
        TJ_TRY(tj_build_graph(d, scan->regions[0], state, out));
        for (int i = 0; i < scan->output_count; i++)
            *(i < carried ? &state[1 + i] : &rows[i * steps + step]) = out[i];
    }
    d->loops--;
    for (int i = 0; i < scan->output_count; i++)
        out[i] = i < carried ? state[1 + i] : stacked(d, rows + i * steps, steps, &scan->out[i]);
    return TJ_OK;
}

static bool is_port_cast(const tj_circuit *d, const tj_node *node)
{
    return node->graph == d->graph && node->op == &tj_op_map[TJ_CAST]
           && (tj_is(node->in[0], &tj_op_input) || node->out->type.elem.kind != TJ_FIXED);
}

tj_status tj_build_node(tj_circuit *d, const tj_node *node, tj_lanes **in, tj_lanes **out)
{
    tj_window_axis axes[2];
    if (is_port_cast(d, node)) {
        *out = *in;
        return TJ_OK;
    }
    for (int i = 0; i < node->output_count; i++)
        if (tj_is_float(node->out[i].type.elem) || !tj_dims_static(tj_shape(&node->out[i])))
            return tj_fail(d->arena, "%s gives %s, and hardware needs fixed point of a known shape",
                           node->op->name, tj_type_text(d->arena, &node->out[i].type));
    if (node->input_count && needs_line_buffer(d, node, *in, axes)) {
        tj_lanes *pixels = tj_regroup(d, *in, tj_dim(node->in[0], -1)->number);
        *out = tj_buffer_lines(d, pixels, axes, tj_fill_of(node));
        return TJ_OK;
    }
    if (node->op == &tj_op_fixed_dense || node->op == &tj_op_fixed_conv)
        return tj_build_product(d, node, in, out);
    if (node->body || node->op == &tj_op_call)
        return tj_build_graph(d, node->body ? node->body : node->regions[0], in, out);
    if (node->op == &tj_op_scan)
        return lower_scan(d, node, in, out);
    if (node->op->atom > TJ_ATOM_REDUCE || node->op == &tj_op_write)
        return tj_fail(d->arena, "%s has no hardware", node->op->name);
    return tj_build_atom(d, node, in, out);
}

static tj_status check_width(const tj_circuit *d, const tj_lanes *x)
{
    if (tj_netlist_of(d, x->section)->is_too_wide)
        return tj_fail(d->arena,
                       "a number needs more than %d bits, which is the limit in Verilog; "
                       "give the layer a narrower Precision",
                       TJ_MAX_WORD);
    return TJ_OK;
}

tj_status tj_build_graph(tj_circuit *d, const tj_graph *graph, tj_lanes *const *in, tj_lanes **out)
{
    tj_lanes **values = TJ_NEW(d->arena, tj_lanes *, graph->value_count);
    for (int i = 0; i < graph->inputs.count; i++)
        values[graph->inputs.at[i]->id] = in[i];
    for (const tj_node *node = graph->first; node != graph->output; node = node->next) {
        tj_lanes **operands = TJ_NEW(d->arena, tj_lanes *, node->input_count);
        for (int i = 0; i < node->input_count; i++)
            operands[i] = values[node->in[i]->id];
        d->layer = graph == d->graph && node->layer ? node->layer : d->layer;
        tj_lanes **results = &values[node->out ? node->out->id : 0];
        tj_status status =
            node->op == &tj_op_input ? TJ_OK : tj_build_node(d, node, operands, results);
        for (int i = 0; i < node->output_count && !status; i++) {
            tj_lanes *x = results[i];
            if (node->out[i].use_count > 1) /* else each user would build its sums again */
                tj_settle_wires(tj_netlist_of(d, x->section), x->at, x->count, TJ_AS_TERM);
            status = check_width(d, x);
        }
        TJ_TRY(graph == d->graph && node->layer ? tj_wrap(status, "layer \"%s\"", node->layer)
                                                : status);
    }
    for (int i = 0; i < graph->output->input_count; i++)
        out[i] = values[graph->output->in[i]->id];
    return TJ_OK;
}

static tj_circuit_port port_for(const tj_circuit *d, const char *name, const tj_value *value)
{
    int64_t count = tj_elements(value);
    int64_t elements = d->is_stream ? tj_dim(value, -1)->number : count;
    return (tj_circuit_port){
        name,          value->type.elem, elements, count / tj_max(1, elements), d->blocks.count,
        .value = value};
}

static tj_lanes *add_input(tj_circuit *d, int number)
{
    const tj_value *input = d->graph->inputs.at[number];
    tj_circuit_port port = port_for(d, tj_input_name(d->graph, number), input);
    port.type = input->uses ? input->uses->node->out->type.elem : tj_as_fixed(TJ_ELEM(TJ_BOOL));
    if (d->is_stream || !number)
        tj_add_block(d, (tj_block){TJ_BLOCK_INPUT, .count = port.beats});
    port.block = d->blocks.count - 1;
    tj_lanes *x = tj_lanes_new(d, d->blocks.at[port.block].section, port.beats, port.elements);
    tj_netlist *n = x->section->netlist;
    tj_wide low, high;
    tj_type_range((tj_elem){TJ_FIXED, port.type.width, .is_unsigned = port.type.is_unsigned}, &low,
                  &high);
    for (int64_t i = 0; i < x->count && tj_fits_word(n, port.type.width); i++)
        x->at[i] = tj_word_wire(n, tj_input_word(n, low, high), 0);
    TJ_PUSH(d->arena, d->inputs, port);
    return x;
}

/* Positions and bools take the bits that they need. */
static tj_elem narrowed(tj_elem elem, const tj_lanes *y)
{
    int width = 1;
    bool is_signed = false;
    for (const tj_wire *s = y->at; s < y->at + y->count; s++) {
        is_signed |= s->low < 0;
        width = (int)tj_max(width, tj_width_for(s->low, s->high) + s->shift - (s->low < 0));
    }
    width += is_signed;
    return elem.kind == TJ_FIXED ? elem
                                 : (tj_elem){TJ_FIXED, (uint8_t)width, (int16_t)width, !is_signed};
}

/* The outputs from `first` to before `end` leave together. */
static tj_status add_outputs(tj_circuit *d, tj_lanes *timer, tj_lanes **results, int first, int end)
{
    for (int i = first; i < end; i++) {
        const tj_value *value = d->graph->output->in[i];
        value = is_port_cast(d, value->node) && value->type.elem.kind != TJ_FIXED
                    ? value->node->in[0]
                    : value;
        TJ_PUSH(d->arena, d->outputs, port_for(d, tj_output_name(d->graph, i), value));
        if (!results[i]->section) { /* a constant leaves once for each sample */
            tj_lanes *whole = tj_regroup(d, timer, timer->beats * timer->count);
            results[i] = tj_copy(d->arena, results[i], sizeof(tj_lanes));
            results[i]->section = whole->section;
        }
        results[i] = tj_regroup(d, results[i], d->outputs.at[i].elements);
    }
    tj_section *section = tj_join_lanes(d, results + first, end - first);
    tj_block block = {TJ_BLOCK_OUTPUT, .count = results[first]->beats};
    tj_link link = tj_begin_link(section, block.count);
    for (int i = first; i < end; i++) {
        tj_circuit_port *port = &d->outputs.at[i];
        tj_lanes *y = results[i];
        tj_settle_wires(section->netlist, y->at, y->count, TJ_AS_WORD);
        port->type = narrowed(port->type, y);
        port->block = d->blocks.count;
        for (int64_t k = 0; k < y->count && tj_fits_word(section->netlist, port->type.width); k++)
            tj_send(&link, tj_wire_word(section->netlist, y->at[k], 0), port->type.width);
        TJ_TRY_IN(check_width(d, y), "output \"%s\"", port->name);
    }
    TJ_PUSH(d->arena, block.links, link);
    tj_add_block(d, block);
    return TJ_OK;
}

static tj_status check_ports(const tj_circuit *d, tj_value *const *values, int count, bool is_input)
{
    for (int i = 0; i < count; i++) {
        const tj_value *v = values[i];
        bool is_cast = !v->uses
                       || (v->use_count == 1 && is_port_cast(d, v->uses->node)
                           && v->uses->node->out->type.elem.kind == TJ_FIXED);
        if (!tj_dims_static(tj_shape(v)) || !tj_elements(v) || (is_input && !is_cast))
            return tj_fail(d->arena,
                           "\"%s\" cannot be a port: it must have elements, a known "
                           "shape and one fixed-point type",
                           (is_input ? tj_input_name : tj_output_name)(d->graph, i));
    }
    return count ? TJ_OK : tj_fail(d->arena, "hardware needs an input and an output");
}

tj_status tj_build_circuit(tj_circuit *d)
{
    const tj_graph *graph = d->graph;
    int count = graph->output->input_count;
    TJ_TRY(check_ports(d, graph->inputs.at, graph->inputs.count, true));
    TJ_TRY(check_ports(d, graph->output->in, count, false));
    tj_lanes **in = TJ_NEW(d->arena, tj_lanes *, graph->inputs.count);
    tj_lanes **out = TJ_NEW(d->arena, tj_lanes *, count);
    for (int i = 0; i < graph->inputs.count; i++)
        in[i] = add_input(d, i);
    TJ_TRY(tj_build_graph(d, graph, in, out));
    for (int i = 0, together = d->is_stream ? 1 : count; i < count; i += together)
        TJ_TRY(add_outputs(d, in[0], out, i, i + together));
    for (const tj_block *b = d->blocks.at; b < d->blocks.at + d->blocks.count; b++)
        TJ_TRY(check_width(d, &(tj_lanes){b->section}));
    return TJ_OK;
}
