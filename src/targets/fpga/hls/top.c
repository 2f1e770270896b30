/* The top function: its ports, a process for each layer, and the wires between them.
 *
 * Every wire has one writer and one reader, as dataflow demands, so a value with several readers is
 * cloned, and one with none is drained. */
#include <string.h>

#include "ir/view.h"
#include "targets/fpga/hls/layer.h"

typedef struct {
    tj_hls_signal signal;
    const tj_value *value; /* gives its elements and its rows */
    int writer, reader;    /* processes; -1 for a port's outer end */
    bool follows_fork;
} wire;

/* A place that takes a value: an operand of a layer, or an output. */
typedef struct {
    wire *from;
    bool is_output;
} sink;

typedef struct {
    TJ_VEC(sink *) sinks;
    const char *stem; /* of the names of its wire and its type */
    int layer_index;
} fanout;

typedef struct {
    tj_hls_design *design;
    tj_arena *arena;
    tj_table fanouts, sinks;
    TJ_VEC(wire *) wires; /* the inner ones */
    tj_strings processes;
    bool needs_dataflow;
    int64_t interval;
} netlist;

static void *entry_of(netlist *n, tj_table *table, const void *key, size_t size)
{
    void **slot = tj_table_slot(n->arena, table, (const void *)&key, sizeof key);
    return *slot ? *slot : (*slot = tj_alloc(n->arena, size));
}

static fanout *fanout_of(netlist *n, const tj_value *value)
{
    return entry_of(n, &n->fanouts, value, sizeof(fanout));
}

static sink *sink_of(netlist *n, const tj_node *node, int operand)
{
    return entry_of(n, &n->sinks, (const void *)&node->in[operand], sizeof(sink));
}

/* The value in an input's port, and the one in an output's. */
static const tj_value *input_port(const tj_value *input)
{
    bool is_cast = input->type.elem.kind != TJ_FIXED && input->use_count == 1
                   && input->uses->node->op == &tj_op_map[TJ_CAST];
    return is_cast ? input->uses->node->out : input;
}

static const tj_value *output_port(const tj_value *output)
{
    return output->type.elem.kind != TJ_FIXED && tj_is(output, &tj_op_map[TJ_CAST])
               ? output->node->in[0]
               : output;
}

static wire *new_port(netlist *n, const tj_value *value, const char *name, const char *type_stem,
                      int64_t lanes)
{
    tj_hls_design *design = n->design;
    /* An input that nothing reads may have no cast, and still has a port. */
    bool is_unread = !value->use_count && value->type.elem.kind != TJ_FIXED;
    const char *type =
        is_unread ? tj_hls_plain_type(design, 16, 6, false) : tj_hls_type(design, value->type.elem);
    if (!tj_dims_static(tj_shape(value)) || tj_hls_count(value) < 1)
        tj_hls_refuse(design, "hardware cannot carry a tensor of type %s",
                      tj_type_text(n->arena, &value->type));
    lanes = design->options.is_stream ? tj_max(lanes, 1) : 0;
    if (lanes)
        type = tj_format(n->arena, "nnet::array<%s, %" PRId64 ">", type, lanes);
    wire *w = TJ_NEW(n->arena, wire, 1);
    *w = (wire){.signal = {tj_hls_name(design, name), NULL, tj_hls_count(value), lanes},
                .value = value,
                .writer = -1,
                .reader = -1};
    w->signal.type = tj_hls_typedef(design, type_stem, type);
    return w;
}

static wire *new_wire(netlist *n, const tj_value *value, const char *suffix, int64_t lanes)
{
    const char *stem = fanout_of(n, value)->stem;
    wire *w = new_port(n, value, tj_format(n->arena, "%s_%s", stem, suffix), stem, lanes);
    TJ_PUSH(n->arena, n->wires, w);
    return w;
}

static void add_process(netlist *n, const char *call, wire *const *inputs, int input_count,
                        wire *const *outputs, int output_count)
{
    bool follows_fork = output_count > 1;
    for (int i = 0; i < input_count; i++) {
        if (inputs[i]) {
            inputs[i]->reader = n->processes.count;
            follows_fork |= inputs[i]->follows_fork;
        }
    }
    for (int i = 0; i < output_count; i++) {
        outputs[i]->writer = n->processes.count;
        outputs[i]->follows_fork = follows_fork;
    }
    TJ_PUSH(n->arena, n->processes, call);
}

static wire *repack(netlist *n, wire *from, wire *to)
{
    add_process(n,
                tj_format(n->arena, "nnet::repack<%" PRId64 ">(%s, %s);", from->signal.count,
                          from->signal.name, to->signal.name),
                &from, 1, &to, 1);
    return to;
}

static wire *in_whole_pixels(netlist *n, wire *from, const tj_value *value)
{
    if (!from->signal.lanes || from->signal.lanes == tj_hls_channels(value))
        return from;
    return repack(n, from, new_wire(n, value, "packed", tj_hls_channels(value)));
}

static void write_clone(netlist *n, wire *from, wire *const *copies, int count)
{
    tj_hls_design *design = n->design;
    const tj_hls_signal *in = &from->signal;
    const char *name =
        tj_hls_name(design, tj_format(n->arena, "%s_%s", count ? "clone" : "drain", in->name));
    tj_hls_layer body = {.design = design, .arena = n->arena, .code = {n->arena}, .indent = 1};
    tj_text arguments = {.arena = n->arena};
    tj_strings parameters = {0};
    TJ_PUSH(n->arena, parameters, tj_hls_parameter(design, in, "in"));
    tj_hls_depth outside = tj_hls_here(&body);
    const char *i = tj_hls_expr(&body, in->lanes ? tj_hls_loop(&body, in->count / in->lanes, 1)
                                                 : tj_hls_loop(&body, in->count, TJ_HLS_UNROLLED));
    if (in->lanes)
        tj_hls_line(&body, "const %s packet = in.read();", in->type);
    for (int k = 0; k < count; k++) {
        const char *out = tj_format(n->arena, "out%d", k);
        TJ_PUSH(n->arena, parameters, tj_hls_parameter(design, &copies[k]->signal, out));
        tj_print(&arguments, ", %s", copies[k]->signal.name);
        if (in->lanes)
            tj_hls_line(&body, "%s.write(packet);", out);
        else
            tj_hls_line(&body, "%s[%s] = in[%s];", out, i, i);
    }
    tj_hls_back_to(&body, outside);
    tj_print(&design->functions, "%svoid %s(%s)\n{\n%s}\n\n",
             in->lanes ? "#pragma hls_design block\n" : "", name,
             tj_hls_parameter_list(n->arena, &parameters), tj_string(&body.code));
    add_process(n, tj_format(n->arena, "%s(%s%s);", name, in->name, tj_string(&arguments)), &from,
                1, copies, count);
}

/* The wire that a value's writer fills: the port itself, if nothing else takes the value. */
static wire *wire_for(netlist *n, const tj_value *value)
{
    const fanout *f = fanout_of(n, value);
    return f->sinks.count == 1 && f->sinks.at[0]->is_output
               ? f->sinks.at[0]->from
               : new_wire(n, value, "out", tj_hls_channels(value));
}

static void distribute(netlist *n, const tj_value *value, wire *from)
{
    const fanout *f = fanout_of(n, value);
    sink *only = f->sinks.count == 1 ? f->sinks.at[0] : NULL;
    if (only && (!only->is_output || only->from == from)) {
        only->from = from;
        return;
    }
    if (only && only->from->signal.lanes != from->signal.lanes) {
        repack(n, from, only->from);
        return;
    }
    if (!f->sinks.count && !from->signal.lanes)
        return;
    wire **copies = TJ_NEW(n->arena, wire *, f->sinks.count);
    for (int i = 0; i < f->sinks.count; i++)
        if (f->sinks.at[i]->is_output)
            from = in_whole_pixels(n, from, value);
    for (int i = 0; i < f->sinks.count; i++) {
        if (!f->sinks.at[i]->is_output)
            f->sinks.at[i]->from =
                new_wire(n, value, tj_format(n->arena, "copy%d", i + 1), from->signal.lanes);
        copies[i] = f->sinks.at[i]->from;
    }
    write_clone(n, from, copies, f->sinks.count);
}

/* Such a layer leaves a stream as it is; a reader that minds the size of a packet repacks it. */
static bool only_relabels(const tj_node *call)
{
    const tj_graph *region = call->regions[0];
    if (call->input_count != 1 || call->output_count != 1 || call->in[0]->blob)
        return false;
    const tj_value *value = region->output->in[0];
    while (tj_is_relabel(value->node)
           || (tj_is(value, &tj_op_map[TJ_CAST])
               && tj_elem_equal(value->type.elem, value->node->in[0]->type.elem)))
        value = value->node->in[0];
    return value == region->inputs.at[0];
}

static void add_layer(netlist *n, const tj_node *call, int index)
{
    if (n->design->options.is_stream && only_relabels(call)) {
        distribute(n, call->out, sink_of(n, call, 0)->from);
        return;
    }
    tj_hls_layer *layer = tj_hls_plan_layer(n->design, call, index);
    if (!layer)
        return;
    int count = call->input_count + call->output_count;
    wire **wires = TJ_NEW(n->arena, wire *, count), **outputs = wires + call->input_count;
    tj_hls_signal *signals = TJ_NEW(n->arena, tj_hls_signal, count);
    for (int i = 0; i < count; i++) {
        wires[i] = i < call->input_count ? sink_of(n, call, i)->from
                                         : wire_for(n, &call->out[i - call->input_count]);
        if (wires[i] && i < call->input_count && layer->by_pixel)
            wires[i] = in_whole_pixels(n, wires[i], call->in[i]);
        signals[i] = wires[i] ? wires[i]->signal : signals[i];
    }
    add_process(n, tj_hls_write_layer(layer, signals, signals + call->input_count), wires,
                call->input_count, outputs, call->output_count);
    for (int i = 0; i < call->output_count; i++)
        distribute(n, &call->out[i], outputs[i]);
    n->needs_dataflow |= layer->takes_turns || layer->convolves;
    n->interval = tj_max(n->interval, layer->interval);
}

static void add_sink(netlist *n, const tj_node *node, int operand, const tj_value *value)
{
    TJ_PUSH(n->arena, fanout_of(n, value)->sinks, sink_of(n, node, operand));
    if (!fanout_of(n, value)->stem)
        tj_hls_refuse(n->design, "the result of %s is neither a port nor a layer's",
                      value->node->op->name);
}

static int index_of(const tj_node *node, int *last)
{
    return *last = (int)tj_int_note(node, "index", *last + 1);
}

static void find_sinks(netlist *n, const tj_graph *graph)
{
    int index = 0;
    for (int i = 0; i < graph->inputs.count; i++) {
        const tj_value *port = input_port(graph->inputs.at[i]);
        fanout_of(n, port)->stem = tj_format(n->arena, "layer%d", index_of(port->node, &index));
    }
    TJ_EACH_NODE(node, graph) {
        if (node->op != &tj_op_call)
            continue;
        const char *stem = tj_format(n->arena, "layer%d", index_of(node, &index));
        for (int i = 0; i < node->output_count; i++)
            fanout_of(n, &node->out[i])->stem = stem;
        fanout_of(n, node->out)->layer_index = index;
        for (int i = 0; i < node->input_count; i++)
            if (!node->in[i]->blob)
                add_sink(n, node, i, node->in[i]);
    }
    for (int i = 0; i < graph->output->input_count; i++)
        add_sink(n, graph->output, i, output_port(graph->output->in[i]));
}

static void add_ports(netlist *n, const tj_graph *graph)
{
    tj_hls_design *design = n->design;
    wire **inputs = TJ_NEW(n->arena, wire *, graph->inputs.count);
    for (int i = 0; i < graph->inputs.count; i++) {
        const tj_value *port = input_port(graph->inputs.at[i]);
        const char *stem = i ? tj_format(n->arena, "input%d", i + 1) : "input";
        inputs[i] = new_port(n, port, tj_input_name(graph, i), stem, tj_hls_channels(port));
        TJ_PUSH(n->arena, design->inputs, inputs[i]->signal);
    }
    for (int i = 0; i < graph->output->input_count; i++) {
        const tj_value *port = output_port(graph->output->in[i]);
        const char *stem = fanout_of(n, port)->stem;
        wire *w = new_port(n, port, tj_format(n->arena, "%s_out", stem), i ? stem : "result",
                           tj_hls_channels(port));
        *sink_of(n, graph->output, i) = (sink){w, true};
        TJ_PUSH(n->arena, design->outputs, w->signal);
    }
    for (int i = 0; i < graph->inputs.count && !design->status; i++)
        distribute(n, inputs[i]->value, inputs[i]);
}

/* Deadlock needs a cycle of wires, whatever their directions. A wire is on none if no fork comes
 * before it, or if no other wire passes its writer; a row of packets then keeps both ends busy.
 * Every other wire holds its whole tensor, so its writer never waits. */
static int64_t depth_of(const wire *w, const int *passing)
{
    int64_t packets = w->signal.count / w->signal.lanes;
    int64_t row = tj_rank(w->value) > 3 ? tj_dim(w->value, -2)->number : 1;
    return tj_max(2, w->follows_fork && passing[w->writer] > 1 ? packets : tj_min(row, packets));
}

static void declare_wires(netlist *n, tj_text *text)
{
    int *passing = TJ_NEW(n->arena, int, n->processes.count + 1);
    for (int i = 0; i < n->wires.count; i++) {
        const wire *w = n->wires.at[i];
        passing[w->writer]++;
        passing[tj_max(w->reader, w->writer)]--;
    }
    for (int i = 1; i < n->processes.count; i++)
        passing[i] += passing[i - 1];
    for (int i = 0; i < n->wires.count; i++) {
        const tj_hls_signal *s = &n->wires.at[i]->signal;
        if (!s->lanes) {
            tj_print(text, "    %s;\n", tj_hls_parameter(n->design, s, s->name));
            tj_print(text, "    #pragma HLS ARRAY_PARTITION variable=%s complete dim=0\n", s->name);
            continue;
        }
        int64_t depth = depth_of(n->wires.at[i], passing);
        if (n->design->options.backend == TJ_HLS_CATAPULT)
            tj_print(text, "    static ac_channel<%s> %s;\n", s->type, s->name);
        else
            tj_print(text, "    hls::stream<%s> %s(\"%s\");\n", s->type, s->name, s->name);
        tj_print(text, "    #pragma HLS STREAM variable=%s depth=%" PRId64 "\n", s->name, depth);
        tj_print(&n->design->fifo_depths, "%s%s %" PRId64, i ? " " : "", s->name, depth);
    }
}

static void list_ports(netlist *n, const tj_hls_signals *ports, tj_strings *names,
                       tj_strings *parameters)
{
    for (int i = 0; i < ports->count; i++) {
        TJ_PUSH(n->arena, *names, ports->at[i].name);
        TJ_PUSH(n->arena, *parameters,
                tj_hls_parameter(n->design, &ports->at[i], ports->at[i].name));
    }
}

static void write_interface(netlist *n, tj_text *text, const tj_strings *data,
                            const tj_strings *weights)
{
    bool is_stream = n->design->options.is_stream;
    for (int i = 0; i < data->count && !is_stream; i++)
        tj_print(text, "    #pragma HLS ARRAY_%s variable=%s complete dim=0\n",
                 i < n->design->inputs.count ? "RESHAPE" : "PARTITION", data->at[i]);
    tj_print(text, "    #pragma HLS INTERFACE %s port=%s\n", is_stream ? "axis" : "ap_vld",
             tj_join(n->arena, data, ","));
    if (weights->count)
        tj_print(text, "    #pragma HLS INTERFACE bram port=%s\n", tj_join(n->arena, weights, ","));
}

static void write_function(netlist *n)
{
    tj_hls_design *design = n->design;
    const tj_hls_options *options = &design->options;
    tj_strings data = {0}, weights = {0}, parameters = {0};
    list_ports(n, &design->inputs, &data, &parameters);
    list_ports(n, &design->outputs, &data, &parameters);
    list_ports(n, &design->weight_ports, &weights, &parameters);
    const char *ports = tj_hls_parameter_list(n->arena, &parameters);
    design->declaration = tj_format(n->arena, "void %s(%s);", options->name, ports);
    bool flows = options->is_stream || options->style == TJ_HLS_DATAFLOW
                 || (options->style == TJ_HLS_AUTO && n->needs_dataflow);
    int64_t interval = options->interval ? options->interval : n->interval;
    tj_text *text = &design->functions;
    tj_print(text, "#pragma hls_design top\n");
    if (!flows)
        tj_print(text, "#pragma hls_pipeline_init_interval %" PRId64 "\n", interval);
    tj_print(text,
             options->backend == TJ_HLS_CATAPULT ? "void CCS_BLOCK(%s)(%s)\n{\n"
                                                 : "void %s(%s)\n{\n",
             options->name, ports);
    write_interface(n, text, &data, &weights);
    if (flows)
        tj_print(text, "    #pragma HLS DATAFLOW\n\n");
    else
        tj_print(text, "    #pragma HLS PIPELINE II=%" PRId64 "\n\n", interval);
    declare_wires(n, text);
    tj_print(text, "%s    %s\n}\n", n->wires.count ? "\n" : "",
             tj_join(n->arena, &n->processes, "\n    "));
}

void tj_hls_write_top(tj_hls_design *design, const tj_graph *graph)
{
    netlist n = {.design = design, .arena = design->arena, .interval = 1};
    if (!graph->inputs.count || !graph->output->input_count)
        tj_hls_refuse(design, "a design needs an input and an output");
    find_sinks(&n, graph);
    if (!design->status)
        add_ports(&n, graph);
    for (const tj_node *node = graph->first; node && !design->status; node = node->next) {
        if (node->op != &tj_op_call)
            continue;
        add_layer(&n, node, fanout_of(&n, node->out)->layer_index);
        design->status = tj_wrap(design->status, "layer %s",
                                 tj_quoted(design->arena, node->layer ? node->layer : ""));
    }
    if (!design->status)
        write_function(&n);
}
