#include "codegen/manifest.h"

#include "ir/rows.h"

#include "base/json.h"
#include "ir/view.h"
#include "trijet/flow.h"
#include "trijet/ops.h"

json_t *tj_name_json(tj_arena *arena, const char *name)
{
    json_t *text = name ? json_string(name) : json_null();
    return text ? text : json_string(tj_quoted(arena, name));
}

static json_t *dims_json(tj_arena *arena, const tj_dims *dims)
{
    json_t *list = json_array();
    for (int i = 0; i < dims->count; i++) {
        tj_expr size = dims->at[i];
        json_array_append_new(
            list, tj_is_number(size)
                      ? json_integer(size->number)
                      : tj_name_json(arena, size->name ? size->name : tj_expr_text(size)));
    }
    return list;
}

json_t *tj_port_json(tj_arena *arena, const char *name, const tj_type *type)
{
    return json_pack("{so ss so}", "name", tj_name_json(arena, name), "dtype",
                     tj_elem_text(arena, type->elem), "shape", dims_json(arena, &type->shape));
}

static void add_notes(tj_arena *arena, const tj_node *node, const char *const *names,
                      tj_strings *found)
{
    for (; names && *names; names++)
        if (tj_note(node, *names) && tj_note(node, *names)->kind == TJ_ATTR_TEXT)
            tj_add_unique(arena, found, tj_note(node, *names)->text);
}

/* The distinct values of some notes in a kernel, and on the loops and branches around it; with no
 * notes named, its layers. */
static json_t *notes_json(tj_arena *arena, const tj_node *call, const char *const *names)
{
    tj_strings found = {0};
    for (const tj_node *owner = call->graph->owner; owner; owner = owner->graph->owner)
        add_notes(arena, owner, names, &found);
    TJ_EACH_NODE(node, call->regions[0]) {
        if (node->op == &tj_op_const || tj_is_relabel(node))
            continue;
        add_notes(arena, node, names, &found);
        if (!names && node->layer)
            tj_add_unique(arena, &found, node->layer);
    }
    json_t *list = json_array();
    for (int i = 0; i < found.count; i++)
        json_array_append_new(list, tj_name_json(arena, found.at[i]));
    return list;
}

/* A result that is only relabelled into one of the model's tensors holds that tensor. */
static tj_origin origin_of(const tj_value *value, const tj_value **holder)
{
    while (!value->origin.tensor && value->use_count == 1
           && value->uses->node->op == &tj_op_reshape)
        value = value->uses->node->out;
    *holder = value;
    return value->origin;
}

json_t *tj_rows_json(const tj_graph *graph)
{
    tj_rows rows = tj_find_rows(graph);
    if (rows.mixing) {
        const char *name = rows.mixing->layer ? rows.mixing->layer : rows.mixing->op->name;
        return json_pack("{so}", "mixed_at", tj_name_json(graph->module->arena, name));
    }
    if (!rows.is_batched)
        return json_object();
    json_t *batched = json_array();
    for (int i = 0; i < graph->inputs.count; i++)
        json_array_append_new(batched, json_boolean(rows.is_batched[i]));
    return json_pack("{so}", "batched", batched);
}

json_t *tj_kernel_json(const tj_program *p, const tj_node *call, const char *name, tj_expr flops)
{
    const tj_value *holder;
    tj_origin origin = call->graph == p->graph ? origin_of(call->out, &holder)
                                               : (holder = call->out, (tj_origin){0});
    json_t *kernel = json_pack(
        "{ss so so so ss ss sI ss ss so so}", "name", name, "jets",
        notes_json(p->arena, call, TJ_NAMES("jet", "inner_jet")), "near_misses",
        notes_json(p->arena, call, TJ_NAMES("near_miss")), "layers",
        notes_json(p->arena, call, NULL), "generator",
        tj_note(call, tj_note(call, "split_by") ? "split_by" : "generator")->text, "config",
        tj_note(call, "config")->text, "flops", (json_int_t)tj_estimate(flops), "dtype",
        tj_elem_text(p->arena, holder->type.elem), "type", tj_type_text(p->arena, &holder->type),
        "tensor", tj_name_json(p->arena, origin.tensor), "order",
        origin.order ? dims_json(p->arena, origin.order) : json_null());
    if (tj_note(call, "candidates"))
        json_object_set_new(kernel, "candidates",
                            json_loads(tj_note(call, "candidates")->text, 0, NULL));
    return kernel;
}

static bool holds(const json_t *list, const json_t *item)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_equal(json_array_get(list, i), item))
            return true;
    return false;
}

void tj_merge_parts(tj_arena *arena, json_t *kernel, json_t *parts, const char *generator)
{
    static const char *const lists[] = {"jets", "near_misses", "layers", "candidates"};
    tj_strings configs = {0};
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i);
        TJ_PUSH(arena, configs,
                tj_format(arena, "%s(%s)", tj_json_text(part, "generator"),
                          tj_json_text(part, "config")));
    }
    for (int n = 0; n < TJ_COUNT(lists) && json_object_get(kernel, lists[n]); n++) {
        json_t *all = json_array();
        for (size_t i = 0; i < json_array_size(parts); i++) {
            const json_t *own = json_object_get(json_array_get(parts, i), lists[n]);
            for (size_t k = 0; k < json_array_size(own); k++)
                if (!holds(all, json_array_get(own, k)))
                    json_array_append(all, json_array_get(own, k));
        }
        json_object_set_new(kernel, lists[n], all);
    }
    json_object_set_new(kernel, "generator", json_string(generator));
    json_object_set_new(kernel, "config", json_string(tj_join(arena, &configs, " ")));
    json_object_set_new(kernel, "parts", parts);
}

json_t *tj_program_manifest(const tj_program *p, json_t *machine, json_t *kernels)
{
    const tj_graph *graph = p->graph;
    json_t *symbols = json_array(), *inputs = json_array(), *outputs = json_array();
    for (int i = 0; i < p->symbols.count; i++)
        json_array_append_new(symbols, tj_name_json(p->arena, p->symbols.at[i]->name));
    for (int i = 0; i < graph->inputs.count; i++)
        json_array_append_new(
            inputs, tj_port_json(p->arena, tj_input_name(graph, i), &graph->inputs.at[i]->type));
    for (int i = 0; i < graph->output->input_count; i++)
        json_array_append_new(
            outputs, tj_port_json(p->arena, tj_output_name(graph, i), &graph->output->in[i]->type));
    for (int i = 0; i < graph->output->input_count; i++)
        if (p->outputs[i].late)
            json_object_set_new(json_array_get(outputs, (size_t)i), "late", json_true());
    bool is_open = p->symbols.count || p->late_symbols.count;
    json_t *memory = json_pack("{sI so so}", "weights", (json_int_t)p->weights_size, "workspace",
                               is_open ? json_null() : json_integer(p->memory.size), "live",
                               is_open ? json_null() : json_integer(p->memory.most_live));
    json_t *manifest = tj_json_keep(p->arena, json_pack("{ss ss ss}", "library",
                                                        tj_format(p->arena, "lib%s.so", p->name),
                                                        "weights", p->weights.name, "entry",
                                                        tj_format(p->arena, "%s_entry", p->name)));
    json_object_update_new(manifest, machine);
    json_object_update_new(manifest,
                           json_pack("{so so so so so}", "symbols", symbols, "inputs", inputs,
                                     "outputs", outputs, "kernels", kernels, "memory", memory));
    return manifest;
}
