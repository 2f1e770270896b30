/* The layers as JSON: what may be configured, and what was chosen. */
#include <string.h>

#include "base/json.h"
#include "codegen/manifest.h"
#include "targets/fpga/fpga.h"
#include "targets/fpga/lowering.h"
#include "trijet/quantizers.h"

static json_t *describe_layer(tj_arena *arena, const tj_layer *layer)
{
    json_t *types = json_object(), *attributes = json_object();
    tj_strings roles = {0}, keys = {0};
    tj_add_words(arena, &roles, layer->kind->roles);
    tj_add_words(arena, &keys, layer->kind->keys);
    for (int i = 0; i < roles.count; i++)
        json_object_set_new(types, roles.at[i], json_string("auto"));
    for (int i = 0; i < keys.count; i++) {
        const tj_layer_key *key = tj_find_key(keys.at[i]);
        if (!key->is_ignored && strcmp(key->fallback, "null") != 0)
            json_object_set_new(attributes, key->name,
                                json_loads(key->fallback, JSON_DECODE_ANY, NULL));
    }
    return json_pack("{ss ss ss so so}", "name", layer->part_of ? layer->part_of : layer->name,
                     "class", layer->class_name, "kind", layer->kind->name, "types", types,
                     "attributes", attributes);
}

static void note_quantizers(tj_arena *arena, const tj_node *node, json_t *types)
{
    static const char *const roles[] = {[TJ_DENSE_W] = "weight", [TJ_DENSE_B] = "bias"};
    if (node->op == &tj_op_to_fixed && !node->in[0]->blob && json_object_get(types, "result")
        && tj_layer_of(node).kind == tj_find_kind("Activation") && node->out->use_count
        && tj_layer_of(node->out->uses->node).index != tj_layer_of(node).index)
        json_object_set_new(types, "result",
                            json_string(tj_fpga_type_text(arena, tj_attr_of(node, "type")->elem)));
    for (int i = TJ_DENSE_W;
         (node->op == &tj_op_dense || node->op == &tj_op_conv) && i < node->input_count; i++)
        if (tj_is(node->in[i], &tj_op_to_fixed) && json_object_get(types, roles[i]))
            json_object_set_new(
                types, roles[i],
                json_string(tj_fpga_type_text(arena, tj_attr_of(node->in[i]->node, "type")->elem)));
}

tj_status tj_fpga_describe_layers(const tj_graph *graph, json_t **layers)
{
    tj_arena *arena = graph->module->arena;
    tj_layers all = tj_name_layers(graph);
    json_t **by_index = TJ_NEW(arena, json_t *, all.count + 1);
    *layers = tj_json_keep(arena, json_array());
    for (const tj_layer *layer = all.at; layer < all.at + all.count; layer++) {
        bool is_listed = layer > all.at && layer->part_of && layer[-1].part_of
                         && !strcmp(layer->part_of, layer[-1].part_of);
        if (!is_listed
            && json_array_append_new(*layers,
                                     by_index[layer->index] = describe_layer(arena, layer)))
            return tj_fail(arena, "the name of layer %d is not UTF-8 text", layer->index);
    }
    TJ_EACH_NODE(node, graph)
        note_quantizers(arena, node, json_object_get(by_index[tj_layer_of(node).index], "types"));
    return TJ_OK;
}

static json_t *shape_of(const tj_value *value)
{
    json_t *shape = json_array();
    for (int i = 0; i < tj_rank(value); i++)
        json_array_append_new(shape, json_integer(tj_dim(value, i)->number));
    return shape;
}

typedef struct {
    json_t *types, *weights;
    int64_t reuse;
    double multipliers, cost;
    json_t *overflows; /* by role */
} findings;

static bool is_power_of_two(const tj_value *x)
{
    const int64_t *raw = x->blob ? x->blob->data : NULL;
    for (int64_t i = 0; raw && i < tj_count(x)->number; i++)
        if (__builtin_popcountll((uint64_t)(raw[i] < 0 ? -raw[i] : raw[i])) > 1)
            return false;
    return raw != NULL;
}

static void count_products(const tj_node *node, findings *f)
{
    const tj_attr *reuse = tj_note(node, "reuse"), *parallel = tj_note(node, "parallel");
    bool is_map = node->op == &tj_op_map[TJ_MUL];
    if ((!is_map && !reuse) || is_power_of_two(node->in[0]) || is_power_of_two(node->in[1]))
        return;
    double count = (double)tj_count(is_map ? node->out : node->in[TJ_DENSE_W])->number;
    count *= (parallel ? (double)parallel->i : 1) / (reuse ? (double)reuse->i : 1);
    f->multipliers += count;
    f->cost += count * node->in[0]->type.elem.width * node->in[1]->type.elem.width;
}

static void count_overflows(const tj_node *node, json_t *counts)
{
    const tj_attr *count = tj_note(node, "overflows"), *note = tj_note(node, "role");
    const char *role = note && note->kind == TJ_ATTR_TEXT ? note->text : "result";
    if (count && count->kind == TJ_ATTR_INT && count->i)
        json_object_set_new(
            counts, role,
            json_integer(json_integer_value(json_object_get(counts, role)) + count->i));
}

/* Null unless the layer was surveyed. */
static json_t *seen_json(const tj_node *layer, json_t *overflows)
{
    static const char *const keys[] = {"samples",   "probes",     "low",  "high",
                                       "float_low", "float_high", "error"};
    if (!tj_note(layer, "samples"))
        return NULL;
    json_t *seen = json_pack("{sO}", "overflows", overflows);
    for (int i = 0; i < TJ_COUNT(keys); i++) {
        const tj_attr *note = tj_note(layer, keys[i]);
        if (note && (note->kind == TJ_ATTR_INT || note->kind == TJ_ATTR_FLOAT))
            json_object_set_new(seen, keys[i],
                                note->kind == TJ_ATTR_INT ? json_integer(note->i)
                                                          : json_real(note->f));
    }
    return seen;
}

static void survey(const tj_graph *region, findings *f)
{
    TJ_EACH_NODE(node, region) {
        const tj_attr *role = tj_note(node, "role"), *reuse = tj_note(node, "reuse");
        if (role && !json_object_get(f->types, role->text)) {
            json_object_set_new(
                f->types, role->text,
                json_string(tj_fpga_type_text(region->module->arena, node->out->type.elem)));
            if (node->op == &tj_op_const)
                json_object_set_new(f->weights, role->text, shape_of(node->out));
        }
        f->reuse = reuse ? tj_max(f->reuse, reuse->i) : f->reuse;
        count_products(node, f);
        count_overflows(node, f->overflows);
        for (int i = 0; i < node->op->region_count; i++)
            survey(node->regions[i], f);
    }
}

json_t *tj_fpga_explain(const tj_graph *graph)
{
    tj_arena *arena = graph->module->arena;
    json_t *layers = tj_json_keep(arena, json_array());
    TJ_EACH_NODE(node, graph) {
        if (!node->output_count || node->out->type.elem.kind != TJ_FIXED)
            continue;
        findings f = {json_object(), json_object(), 1,
                      .overflows = tj_json_keep(arena, json_object())};
        count_overflows(node, f.overflows);
        json_t *inputs = json_array();
        for (int i = 0; node->op == &tj_op_call && i < node->input_count; i++)
            json_array_append_new(inputs, tj_name_json(arena, tj_layer_of(node->in[i]->node).name));
        if (node->op == &tj_op_call)
            survey(node->regions[0], &f);
        json_object_set_new(f.types, "result",
                            json_string(tj_fpga_type_text(arena, node->out->type.elem)));
        tj_layer layer = tj_layer_of(node);
        json_array_append_new(
            layers, json_pack("{so ss si so so so so sI sI sI so*}", "name",
                              tj_name_json(arena, layer.name), "class", layer.class_name, "index",
                              layer.index, "inputs", inputs, "shape", shape_of(node->out), "types",
                              f.types, "weights", f.weights, "reuse", (json_int_t)f.reuse,
                              "multipliers", (json_int_t)f.multipliers, "multiplier_cost",
                              (json_int_t)f.cost, "seen", seen_json(node, f.overflows)));
    }
    return layers;
}
