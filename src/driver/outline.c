/* A layer is a run of nodes with one name, so layers come after those that they read. What is
 * computed from constants alone is left out. */
#include "driver/outline.h"

#include <string.h>

#include "base/json.h"
#include "codegen/manifest.h"
#include "ir/view.h"

/* A value's source is the number of a layer, from 1, or one of these. */
enum { CONSTANT = 0, LOOP_STATE = -1 };

typedef struct {
    const char *name, *op;
    const char *within; /* the loop or branch around it */
    const tj_value *result;
    int weight; /* of `op` */
    int last_reader;
    TJ_VEC(int) inputs;
} layer;

typedef struct {
    tj_arena *arena;
    TJ_VEC(layer) layers;
} outline;

/* A layer is called after its weightiest node: a convolution, not the transposes around it. */
static int weight_of(const tj_node *node)
{
    if (node->op->region_count || node->op == &tj_op_input)
        return 4;
    return tj_is_view(node) ? 1 : (node->op->traits & TJ_ELEMENTWISE) == TJ_ELEMENTWISE ? 2 : 3;
}

static void add_edge(outline *o, int source)
{
    int reader = o->layers.count;
    if (source <= CONSTANT || source == reader || o->layers.at[source - 1].last_reader == reader)
        return;
    o->layers.at[source - 1].last_reader = reader;
    TJ_PUSH(o->arena, o->layers.at[reader - 1].inputs, source - 1);
}

static bool are_equal(const char *a, const char *b)
{
    return a && b && !strcmp(a, b);
}

static void take_node(outline *o, const tj_node *node)
{
    const tj_node *owner = node->graph->owner;
    const layer *last = o->layers.count ? &o->layers.at[o->layers.count - 1] : NULL;
    if (!last || !are_equal(last->name, node->layer) || tj_is(last->result, &tj_op_input)) {
        bool is_inside = owner && !are_equal(owner->layer, node->layer);
        TJ_PUSH(o->arena, o->layers,
                (layer){node->layer, .within = is_inside ? owner->layer : NULL});
    }
    layer *own = &o->layers.at[o->layers.count - 1];
    const tj_attr *kind = tj_note(node, "class");
    if (weight_of(node) > own->weight) {
        own->op = kind && kind->kind == TJ_ATTR_TEXT ? kind->text : node->op->name;
        own->weight = weight_of(node);
    }
    own->result = node->out;
}

static int *walk(outline *o, const tj_graph *graph, const int *inputs);

/* A region's last inputs are the node's last operands. */
static const int *walk_region(outline *o, const tj_node *node, const tj_graph *region,
                              const int *sources)
{
    int *inputs = TJ_NEW(o->arena, int, region->inputs.count);
    for (int i = 0; i < region->inputs.count; i++) {
        int operand = i + node->input_count - region->inputs.count;
        int source = operand >= 0 ? sources[node->in[operand]->id] : CONSTANT;
        bool is_state = node->op != &tj_op_if && operand < node->output_count;
        inputs[i] = source == CONSTANT && is_state ? LOOP_STATE : source;
    }
    return walk(o, region, inputs);
}

static void walk_node(outline *o, const tj_node *node, int *sources)
{
    bool varies = node->op->region_count > 0;
    for (int i = 0; i < node->input_count; i++)
        varies |= sources[node->in[i]->id] != CONSTANT;
    if (!varies || !node->output_count)
        return;
    const int **inner = TJ_NEW(o->arena, const int *, node->op->region_count);
    for (int r = 0; r < node->op->region_count; r++)
        inner[r] = walk_region(o, node, node->regions[r], sources);
    take_node(o, node);
    for (int r = 0; r < node->op->region_count; r++)
        for (int i = 0; i < node->regions[r]->output->input_count; i++)
            add_edge(o, inner[r][node->regions[r]->output->in[i]->id]);
    for (int i = 0; i < node->input_count; i++)
        add_edge(o, sources[node->in[i]->id]);
    for (int i = 0; i < node->output_count; i++)
        sources[node->out[i].id] = o->layers.count;
}

/* Returns the source of each value. */
static int *walk(outline *o, const tj_graph *graph, const int *inputs)
{
    int *sources = TJ_NEW(o->arena, int, graph->value_count);
    for (int i = 0; i < graph->inputs.count; i++)
        sources[graph->inputs.at[i]->id] = inputs[i];
    TJ_EACH_NODE(node, graph)
        walk_node(o, node, sources);
    return sources;
}

static json_t *layer_json(tj_arena *arena, const layer *l)
{
    const char *tensor = l->result->origin.tensor;
    bool is_renamed = tensor && !are_equal(tensor, l->name);
    json_t *inputs = json_array();
    for (int i = 0; i < l->inputs.count; i++)
        json_array_append_new(inputs, json_integer(l->inputs.at[i]));
    return json_pack("{so so so so so* so*}", "name", tj_name_json(arena, l->name), "op",
                     tj_name_json(arena, l->op), "type",
                     tj_name_json(arena, tj_type_text(arena, &l->result->type)), "inputs", inputs,
                     "within", l->within ? tj_name_json(arena, l->within) : NULL, "tensor",
                     is_renamed ? tj_name_json(arena, tensor) : NULL);
}

json_t *tj_outline_layers(const tj_graph *graph)
{
    outline o = {graph->module->arena};
    int *inputs = TJ_NEW(o.arena, int, graph->inputs.count);
    for (int i = 0; i < graph->inputs.count; i++) {
        TJ_PUSH(o.arena, o.layers,
                (layer){tj_input_name(graph, i), "input", .result = graph->inputs.at[i]});
        inputs[i] = o.layers.count;
    }
    const int *sources = walk(&o, graph, inputs);
    for (int i = 0; i < graph->output->input_count; i++) {
        const tj_value *result = graph->output->in[i];
        TJ_PUSH(o.arena, o.layers, (layer){tj_output_name(graph, i), "output", .result = result});
        add_edge(&o, sources[result->id]);
    }
    json_t *list = tj_json_keep(o.arena, json_array());
    for (int i = 0; i < o.layers.count; i++)
        json_array_append_new(list, layer_json(o.arena, &o.layers.at[i]));
    return list;
}

json_t *tj_outline_flows(const tj_module *module, const tj_registry *registry)
{
    json_t *flows = json_array(), *summaries = json_object();
    for (int i = 0; i < module->history.count; i++) {
        const tj_flow_record *flow = &module->history.at[i];
        json_t *passes = json_array();
        for (const tj_pass_record *r = flow->passes.at; r < flow->passes.at + flow->passes.count;
             r++) {
            const tj_pass *pass = tj_find_pass(registry, r->pass);
            json_array_append_new(passes, json_pack("{ss si}", "name", r->pass, "count", r->count));
            if (pass && pass->summary)
                json_object_set_new(summaries, r->pass, tj_name_json(module->arena, pass->summary));
        }
        json_array_append_new(flows,
                              json_pack("{ss so s[ii]}", "name", flow->flow, "passes", passes,
                                        "nodes", flow->nodes_before, flow->nodes_after));
    }
    return tj_json_keep(module->arena,
                        json_pack("{so so}", "flows", flows, "summaries", summaries));
}
