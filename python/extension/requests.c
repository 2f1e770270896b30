/* Looking at nodes and editing them. */
#include "requests.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "targets/fpga/fpga.h"
#include "targets/fpga/kinds.h"

int py_number_of(py_session *s, tj_node *node)
{
    tj_arena *arena = s->module->arena;
    int **number = (int **)tj_table_slot(arena, &s->numbers, &node, sizeof(tj_node *));
    if (!*number) {
        *number = tj_copy(arena, &s->nodes.count, sizeof(int));
        TJ_PUSH(arena, s->nodes, node);
    }
    return **number;
}

static json_t *argument(const py_request *r, size_t place)
{
    return json_array_get(r->arguments, place);
}

static bool is_below(const json_t *number, int count)
{
    return json_is_integer(number) && json_integer_value(number) >= 0
           && json_integer_value(number) < count;
}

static tj_status find_node(const py_request *r, const json_t *number, tj_node **node)
{
    if (!is_below(number, r->session->nodes.count))
        return tj_fail(r->scratch, "there is no such node");
    *node = r->session->nodes.at[json_integer_value(number)];
    for (const tj_node *outer = *node; outer; outer = outer->graph->owner)
        if (!outer->graph)
            return tj_fail(r->scratch, "this %s node was removed from its graph",
                           (*node)->op->name);
    return TJ_OK;
}

static tj_status find_value(const py_request *r, const json_t *pair, tj_value **value)
{
    tj_node *node = NULL;
    TJ_TRY(find_node(r, json_array_get(pair, 0), &node));
    if (!is_below(json_array_get(pair, 1), node->output_count))
        return tj_fail(r->scratch, "%s has no such result", node->op->name);
    *value = &node->out[json_integer_value(json_array_get(pair, 1))];
    return TJ_OK;
}

static json_t *text_json(const py_request *r, const char *text)
{
    json_t *json = text ? json_string(text) : json_null();
    return json ? json : json_string(tj_quoted(r->scratch, text));
}

static json_t *dims_json(const py_request *r, const tj_dims *dims)
{
    json_t *list = json_array();
    for (int i = 0; i < dims->count; i++)
        json_array_append_new(list, tj_is_number(dims->at[i])
                                        ? json_integer(dims->at[i]->number)
                                        : text_json(r, tj_expr_text(dims->at[i])));
    return list;
}

static json_t *attrs_json(const py_request *r, const tj_attr *attrs, int count)
{
    json_t *object = json_object();
    for (const tj_attr *a = attrs; a < attrs + count; a++)
        json_object_set_new(object, a->name,
                            a->kind <= TJ_ATTR_AXIS ? json_integer(a->i)
                            : a->kind == TJ_ATTR_FLOAT
                                ? json_pack("{ss}", "float", tj_format(r->scratch, "%.17g", a->f))
                            : a->kind == TJ_ATTR_TEXT ? text_json(r, a->text)
                            : a->kind == TJ_ATTR_ELEM
                                ? json_string(tj_elem_text(r->scratch, a->elem))
                                : dims_json(r, &a->dims));
    return object;
}

static json_t *result_json(const py_request *r, const tj_value *value)
{
    tj_elem elem = value->type.elem;
    const char *text = tj_elem_text(r->scratch, elem);
    json_t *users = json_array();
    TJ_EACH_USE(use, value)
        json_array_insert_new(users, 0, json_integer(py_number_of(r->session, use->node)));
    return json_pack("{ss so so so s[siib]}", "elem", text, "dims", dims_json(r, tj_shape(value)),
                     "users", users, "tensor", text_json(r, value->origin.tensor), "precision",
                     elem.kind == TJ_FIXED ? tj_fpga_type_text(r->scratch, elem) : text,
                     elem.kind == TJ_FIXED ? elem.width : 8 * tj_elem_size(elem), elem.integer,
                     !elem.is_unsigned && !tj_is_unsigned(elem));
}

static json_t *numbers_json(const py_request *r, const tj_graph *graph)
{
    json_t *list = json_array();
    TJ_EACH_NODE(node, graph)
        json_array_append_new(list, json_integer(py_number_of(r->session, node)));
    return list;
}

static tj_status describe(py_request *r)
{
    tj_node *node = NULL;
    TJ_TRY(find_node(r, argument(r, 0), &node));
    json_t *inputs = json_array(), *outputs = json_array(), *regions = json_array();
    for (int i = 0; i < node->input_count; i++)
        json_array_append_new(inputs, json_pack("[ii]", py_number_of(r->session, node->in[i]->node),
                                                (int)(node->in[i] - node->in[i]->node->out)));
    for (int i = 0; i < node->output_count; i++)
        json_array_append_new(outputs, result_json(r, &node->out[i]));
    for (int i = 0; i < node->op->region_count; i++)
        json_array_append_new(regions, numbers_json(r, node->regions[i]));

    r->answer = json_pack("{ss so ss so so so so so}", "op", node->op->name, "name",
                          text_json(r, node->layer), "kind", tj_layer_of(node).kind->name, "inputs",
                          inputs, "outputs", outputs, "regions", regions, "attributes",
                          attrs_json(r, node->attrs, node->op->attr_count), "notes",
                          attrs_json(r, node->notes.at, node->notes.count));
    return TJ_OK;
}

/* [whether of the design]; in a pass, those of its graph. */
static tj_status list_nodes(py_request *r)
{
    const py_session *s = r->session;
    bool of_design = json_is_true(argument(r, 0));
    TJ_TRY(of_design && !s->active && !s->design && s->layers ? py_make_design(r) : TJ_OK);
    const tj_graph *graph = s->active ? s->active : of_design ? s->design : s->layers;
    r->answer = graph ? numbers_json(r, graph) : json_array();
    return TJ_OK;
}

static tj_status read_contents(py_request *r)
{
    tj_value *value = NULL;
    TJ_TRY(find_value(r, argument(r, 0), &value));
    if (!value->blob)
        return tj_fail(r->scratch, "the result of %s is not a constant", value->node->op->name);
    tj_tensor tensor = tj_tensor_of(value);
    int64_t count = tj_tensor_count(&tensor);
    double *numbers = TJ_NEW(r->scratch, double, count);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = tj_tensor_at(&tensor, i);
    r->data = (tj_bytes){numbers, (size_t)count * sizeof *numbers};
    return TJ_OK;
}

static bool read_dims(const py_request *r, const json_t *list, tj_dims *dims)
{
    *dims = (tj_dims){0};
    for (size_t i = 0; i < json_array_size(list) && i < TJ_MAX_RANK; i++)
        if (json_is_integer(json_array_get(list, i)))
            tj_dims_push(dims, tj_number(&r->session->module->exprs,
                                         json_integer_value(json_array_get(list, i))));
    return json_is_array(list) && (size_t)dims->count == json_array_size(list);
}

/* `op` is null for a note. */
static tj_status read_attr(const py_request *r, const tj_op *op, const char *name,
                           const json_t *value, tj_attr *attr)
{
    tj_arena *arena = r->session->module->arena;
    const tj_attr *spec = op ? tj_find_attr(op->attrs, op->attr_count, name) : NULL;
    const char *text = json_string_value(value), *real = tj_json_text(value, "float");
    name = tj_format(arena, "%s", name);
    *attr = real   ? TJ_FLOAT(name, strtod(real, NULL))
            : text ? TJ_TEXT(name, tj_format(arena, "%s", text))
                   : TJ_INT(name, json_integer_value(value));
    bool is_valid = real || text || json_is_integer(value);
    if (json_is_array(value)) {
        attr->kind = TJ_ATTR_DIMS;
        is_valid = read_dims(r, value, &attr->dims);
    } else if (text && spec && spec->kind == TJ_ATTR_ELEM) {
        attr->kind = TJ_ATTR_ELEM;
        is_valid = tj_elem_parse(&text, &attr->elem) && !*text;
    }
    return is_valid ? TJ_OK
                    : tj_fail(r->scratch, "\"%s\" cannot be %.60s", name,
                              tj_json_dump(r->scratch, value, 0));
}

static tj_status read_attrs(const py_request *r, const tj_op *op, json_t *given, tj_attrs *attrs)
{
    const char *name;
    json_t *value;
    json_object_foreach(given, name, value) {
        tj_attr attr;
        TJ_TRY(read_attr(r, op, name, value, &attr));
        tj_put_attr(r->session->module->arena, attrs, attr);
    }
    return TJ_OK;
}

/* [node, notes] */
static tj_status annotate(py_request *r)
{
    tj_node *node = NULL;
    TJ_TRY(find_node(r, argument(r, 0), &node));
    return read_attrs(r, NULL, argument(r, 1), &node->notes);
}

static void copy_notes(const tj_node *from, tj_node *to)
{
    for (int i = 0; i < from->notes.count; i++)
        tj_annotate(to, from->notes.at[i]);
}

/* Nothing would check the indices of a read or a write. */
static tj_status check_makeable(const py_request *r, const tj_op *op)
{
    if (op->body || op->atom == TJ_ATOM_MAP || op->atom == TJ_ATOM_CONCAT
        || op->atom == TJ_ATOM_REDUCE)
        return TJ_OK;
    return tj_fail(r->scratch, "a %s node cannot be made from Python", op->name);
}

/* [node, attributes]. Answers with the node that takes its place. */
static tj_status set_attrs(py_request *r)
{
    tj_node *node = NULL;
    TJ_TRY(find_node(r, argument(r, 0), &node));
    TJ_TRY(check_makeable(r, node->op));
    tj_builder b = tj_builder_at(node);
    tj_attrs attrs = {0};
    for (int i = 0; i < node->op->attr_count; i++)
        TJ_PUSH(b.arena, attrs, node->attrs[i]);
    TJ_TRY(read_attrs(r, node->op, argument(r, 1), &attrs));
    tj_node *new =
        tj_make(&b, node->op, (tj_args){node->in, node->input_count, attrs.at, attrs.count});
    if (!new || new->output_count != node->output_count)
        return new ? tj_fail(r->scratch, "that changes the number of results") : b.status;
    tj_value **results = TJ_NEW(r->scratch, tj_value *, new->output_count);
    for (int i = 0; i < new->output_count; i++)
        results[i] = &new->out[i];
    copy_notes(node, new);
    r->answer = json_integer(py_number_of(r->session, new));
    return tj_replace_all(&b, node, results);
}

/* [operator, operands, attributes, layer] */
static tj_status make(py_request *r)
{
    const tj_registry *registry = r->session->compiler->registry;
    const char *name = json_string_value(argument(r, 0)),
               *layer = json_string_value(argument(r, 3));
    const tj_op *op = tj_find_op(registry, name = name ? name : "");
    int count = (int)json_array_size(argument(r, 1));
    if (!op || !count)
        return op ? tj_fail(r->scratch, "a node needs an operand")
                  : tj_fail(r->scratch, "unknown operator \"%s\"%s", name,
                            tj_suggestion(r->scratch, name, &registry->op_names));
    TJ_TRY(check_makeable(r, op));
    tj_value **in = TJ_NEW(r->scratch, tj_value *, count);
    tj_attrs attrs = {0};
    for (int i = 0; i < count; i++)
        TJ_TRY(find_value(r, json_array_get(argument(r, 1), (size_t)i), &in[i]));
    TJ_TRY(read_attrs(r, op, argument(r, 2), &attrs));
    tj_builder b = tj_builder_for(in[0]->node->graph);
    b.layer = layer ? tj_format(b.arena, "%s", layer) : NULL;
    tj_node *node = tj_make(&b, op, (tj_args){in, count, attrs.at, attrs.count});
    if (!node)
        return b.status;
    tj_annotate(node, TJ_TEXT("kind", tj_layer_of(node).kind->name)); /* it outlasts expansion */
    r->answer = json_integer(py_number_of(r->session, node));
    return TJ_OK;
}

/* [a value whose graph and element type it gets, shape], with the numbers as data. */
static tj_status make_constant(py_request *r)
{
    tj_value *like = NULL;
    tj_dims shape;
    TJ_TRY(find_value(r, argument(r, 0), &like));
    tj_builder b = tj_builder_at(like->node);
    b.before = NULL;
    if (!read_dims(r, argument(r, 1), &shape)
        || !tj_equals(tj_product(b.exprs, &shape), (int64_t)(r->data.size / sizeof(double))))
        return tj_fail(r->scratch, "a constant has at most %d axes", TJ_MAX_RANK);
    tj_value *constant = tj_constant_from(&b, like->type.elem, shape,
                                          tj_copy(r->scratch, r->data.data, r->data.size));
    TJ_TRY(b.status);
    if (like->blob)
        copy_notes(like->node, constant->node);
    r->answer = json_integer(py_number_of(r->session, constant->node));
    return TJ_OK;
}

/* [old, new, whether new is computed from old] */
static tj_status replace(py_request *r)
{
    tj_value *old = NULL, *new = NULL;
    TJ_TRY(find_value(r, argument(r, 0), &old));
    TJ_TRY(find_value(r, argument(r, 1), &new));
    tj_builder b = tj_builder_at(old->node);
    return (json_is_true(argument(r, 2)) ? tj_insert_after : tj_replace_value)(&b, old, new);
}

/* [node, place, value] */
static tj_status set_operand(py_request *r)
{
    tj_node *node = NULL;
    tj_value *value = NULL;
    TJ_TRY(find_node(r, argument(r, 0), &node));
    TJ_TRY(find_value(r, argument(r, 2), &value));
    if (!is_below(argument(r, 1), node->input_count))
        return tj_fail(r->scratch, "%s has no such operand", node->op->name);
    tj_builder b = tj_builder_at(node);
    return tj_set_operand(&b, node, (int)json_integer_value(argument(r, 1)), value);
}

static tj_status remove_node(py_request *r)
{
    tj_node *node = NULL;
    TJ_TRY(find_node(r, argument(r, 0), &node));
    if (node->op == &tj_op_input || node->op == &tj_op_output)
        return tj_fail(r->scratch, "an %s cannot be removed", node->op->name);
    tj_builder b = tj_builder_at(node);
    return tj_remove(&b, node);
}

typedef enum { LOOKS, EDITS, CONVERTS } request_kind;

static const struct {
    const char *name;
    tj_status (*serve)(py_request *r);
    request_kind kind;
} requests[] = {
    {"describe", describe, LOOKS},
    {"nodes", list_nodes, LOOKS},
    {"contents", read_contents, LOOKS},
    {"annotate", annotate, LOOKS},
    {"set_attrs", set_attrs, EDITS},
    {"make", make, EDITS},
    {"constant", make_constant, EDITS},
    {"replace", replace, EDITS},
    {"set_operand", set_operand, EDITS},
    {"remove", remove_node, EDITS},
    {"layers", py_make_layers, CONVERTS},
    {"design", py_make_design, CONVERTS},
    {"apply", py_apply, CONVERTS},
    {"config", py_generate_config, CONVERTS},
    {"explain", py_explain, CONVERTS},
    {"text", py_design_text, CONVERTS},
    {"companions", py_list_companions, CONVERTS},
    {"samples", py_read_samples, CONVERTS},
    {"evaluate", py_evaluate, CONVERTS},
    {"estimate", py_estimate, CONVERTS},
};

static tj_status check_allowed(const py_request *r, request_kind kind)
{
    const py_session *s = r->session;
    if (s->is_broken)
        return tj_fail(r->scratch, "an earlier error left the graph unusable: convert it again");
    if (kind == EDITS && s->is_matching)
        return tj_fail(r->scratch, "match may only look at the graph; edit it in transform");
    if (kind == CONVERTS && (s->active || !s->layers))
        return tj_fail(r->scratch, "that cannot be done from inside a pass");
    return TJ_OK;
}

tj_status py_answer(tj_arena *scratch, py_request *r)
{
    json_error_t error;
    json_t *list = tj_json_keep(scratch, json_loads(r->text, 0, &error));
    const char *name = json_string_value(json_array_get(list, 0));
    const void *given = r->data.data;
    r->scratch = scratch;
    for (int i = 0; name && i < TJ_COUNT(requests); i++) {
        if (strcmp(requests[i].name, name) != 0)
            continue;
        TJ_TRY(check_allowed(r, requests[i].kind));
        json_array_remove(list, 0);
        r->arguments = list;
        tj_status status = requests[i].serve(r);
        tj_json_keep(scratch, r->answer);
        r->text = r->answer ? tj_json_dump(scratch, r->answer, 0) : "null";
        r->data = r->data.data == given ? (tj_bytes){""} : r->data;
        return status;
    }
    return tj_fail(scratch, "an argument is not valid: %s", list ? "no such request" : error.text);
}
