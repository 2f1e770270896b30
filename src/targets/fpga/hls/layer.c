/* The function of one layer: its parameters, its pace, and how its data come and go. */
#include "targets/fpga/hls/layer.h"

#include <string.h>

static bool must_expand(const tj_node *node)
{
    if (tj_hls_is_product(node))
        return !tj_hls_has_kernel(node);
    return node->op == &tj_op_call
           || (node->body && !tj_read_of(node) && node->op != &tj_op_fixed_pool
               && node->op != &tj_op_fixed_sum);
}

/* Leaves only atoms, views and the operators that have hardware of their own. */
static tj_status expand_all(tj_graph *graph)
{
    for (bool expanded = true; expanded;) {
        expanded = false;
        tj_nodes nodes = tj_all_nodes(graph);
        for (int i = nodes.count - 1; i >= 0; i--) {
            if (!nodes.at[i]->graph || !must_expand(nodes.at[i]))
                continue;
            if (nodes.at[i]->op == &tj_op_lookup)
                tj_annotate(nodes.at[i], TJ_INT("inside", 1)); /* so its read needs no clamp */
            tj_builder b = tj_builder_at(nodes.at[i]);
            b.verbatim = true; /* folding would lose the notes of constants */
            TJ_TRY(tj_expand(&b, nodes.at[i]));
            expanded = true;
        }
    }
    return tj_sort(graph);
}

static void find_pace(tj_hls_layer *layer)
{
    tj_nodes nodes = tj_all_nodes(layer->graph);
    for (int i = 0; i < nodes.count; i++) {
        const tj_node *node = nodes.at[i];
        int64_t reuse = tj_int_note(node, "reuse", 1);
        bool is_rolled = !strcmp(tj_text_note(node, "strategy", ""), "resource")
                         || tj_int_note(node, "compression", 0);
        layer->interval = tj_max(layer->interval, reuse);
        layer->takes_turns |= tj_hls_is_product(node) && is_rolled && reuse > 1;
        layer->convolves |= node->op == &tj_op_fixed_conv;
        layer->loops |= node->op == &tj_op_scan;
    }
}

tj_hls_layer *tj_hls_plan_layer(tj_hls_design *design, const tj_node *call, int index)
{
    tj_hls_layer *layer = TJ_NEW(design->arena, tj_hls_layer, 1);
    *layer = (tj_hls_layer){.design = design,
                            .arena = design->arena,
                            .index = index,
                            .name = call->layer ? call->layer : "",
                            .kind = tj_text_note(call, "class", ""),
                            .interval = 1,
                            .code = {.arena = design->arena},
                            .indent = 1};
    tj_builder b = tj_builder_for(call->graph);
    layer->graph = tj_graph_copy(&b, call->regions[0]);
    tj_status status = b.status ? b.status : expand_all(layer->graph);
    if (status) {
        tj_hls_refuse(design, "%s", status->message);
        return NULL;
    }
    for (int i = 0; i < call->input_count; i++)
        if (call->in[i]->blob)
            tj_hls_place_of(layer, layer->graph->inputs.at[i])->constant = call->in[i];
    find_pace(layer);
    layer->by_pixel = design->options.is_stream && tj_hls_plan_pixels(layer);
    layer->buffers = design->options.is_stream && !layer->by_pixel;
    tj_hls_plan_storage(layer, layer->graph);
    return layer;
}

void tj_hls_write_result(tj_hls_layer *layer, int number, const tj_hls_signal *signal)
{
    const tj_value *value = layer->graph->output->in[number];
    if (!signal->lanes) {
        tj_hls_copy_to(layer, tj_format(layer->arena, "out%d", number), value);
        return;
    }
    tj_hls_depth outside = tj_hls_here(layer);
    tj_dims index = *tj_hls_prefix(layer, value);
    tj_hls_extend(layer, &index, tj_shape(value), 1);
    const char *packet = tj_hls_variable(layer, "packet");
    tj_hls_line(layer, "%s %s;", signal->type, packet);
    tj_hls_line(layer, "#pragma HLS DATA_PACK variable=%s", packet);
    tj_hls_depth per_packet = tj_hls_here(layer);
    tj_hls_extend(layer, &index, tj_shape(value), 0);
    const char *element = tj_hls_at(layer, value, &index);
    tj_hls_line(layer, "%s[%s] = %s;", packet,
                index.count ? tj_hls_expr(layer, index.at[index.count - 1]) : "0", element);
    tj_hls_back_to(layer, per_packet);
    tj_hls_line(layer, "out%d.write(%s);", number, packet);
    tj_hls_back_to(layer, outside);
}

static void write_body(tj_hls_layer *layer, const tj_hls_signal *inputs,
                       const tj_hls_signal *outputs)
{
    const tj_graph *graph = layer->graph;
    for (int i = 0; i < graph->inputs.count; i++) {
        const tj_value *input = graph->inputs.at[i];
        tj_hls_place *place = tj_hls_place_of(layer, input);
        if (place->constant)
            continue;
        place->type =
            tj_format(layer->arena, inputs[i].lanes ? "%s::value_type" : "%s", inputs[i].type);
        if (layer->buffers)
            tj_hls_line(layer, "nnet::unpack<%" PRId64 ">(in%d, %s);", inputs[i].count, i,
                        tj_hls_declare(layer, input));
        else
            place->array = tj_format(layer->arena, "in%d", i);
    }
    tj_hls_write_nodes(layer, graph, TJ_HLS_WHOLE);
    if (layer->by_pixel) {
        tj_hls_write_pixels(layer, inputs, outputs);
        return;
    }
    for (int i = 0; i < graph->output->input_count; i++)
        tj_hls_write_result(layer, i, &outputs[i]);
}

typedef struct {
    tj_strings parameters, arguments;
} signature;

static void add_ports(tj_hls_layer *layer, signature *s, const tj_hls_signal *signals, int count,
                      const char *stem)
{
    for (int i = 0; i < count; i++) {
        if (!signals[i].name)
            continue;
        const char *name = stem ? tj_format(layer->arena, "%s%d", stem, i) : signals[i].name;
        TJ_PUSH(layer->arena, s->parameters, tj_hls_parameter(layer->design, &signals[i], name));
        TJ_PUSH(layer->arena, s->arguments, signals[i].name);
    }
}

const char *tj_hls_write_layer(tj_hls_layer *layer, const tj_hls_signal *inputs,
                               const tj_hls_signal *outputs)
{
    tj_hls_design *design = layer->design;
    tj_arena *arena = layer->arena;
    int first_port = design->weight_ports.count;
    size_t earlier = design->parameters.length;
    write_body(layer, inputs, outputs);
    if (design->parameters.length > earlier)
        tj_print(&design->parameters, "\n");
    signature s = {0};
    add_ports(layer, &s, inputs, layer->graph->inputs.count, "in");
    add_ports(layer, &s, outputs, layer->graph->output->input_count, "out");
    if (design->weight_ports.count > first_port)
        add_ports(layer, &s, &design->weight_ports.at[first_port],
                  design->weight_ports.count - first_port, NULL);
    const char *name = tj_hls_name(design, tj_format(arena, *layer->name ? "layer%d_%s" : "layer%d",
                                                     layer->index, layer->name));
    tj_text *text = &design->functions;
    tj_print(text, "// Layer %s of class %s.\n", tj_quoted(arena, layer->name),
             tj_quoted(arena, layer->kind));
    tj_print(text, "%svoid %s(%s)\n{\n",
             design->options.is_stream ? "#pragma hls_design block\n" : "", name,
             tj_hls_parameter_list(arena, &s.parameters));
    if (!design->options.is_stream && !layer->takes_turns && !layer->loops)
        tj_print(text, "    #pragma HLS PIPELINE II=%" PRId64 "\n", layer->interval);
    tj_print(text, "%s}\n\n", tj_string(&layer->code));
    return tj_format(arena, "%s(%s);", name, tj_join(arena, &s.arguments, ", "));
}
