/* Loads, reads and stores as C, and what has been computed already. */
#include "codegen/c_text.h"
#include "ir/view.h"
#include "jets/group.h"
#include "targets/cpu/element_parts.h"

bool tj_varies_by_lane(const tj_emitter *e, const tj_dims *index)
{
    for (int i = 0; e->scope->lane && i < index->count; i++)
        if (index->at[i]->axes & e->scope->lane->axes)
            return true;
    return false;
}

static const char *type_of(const tj_value *value, bool is_vector)
{
    return is_vector ? (tj_is_float(value->type.elem) ? "vf" : "vi") : tj_c_type(value->type.elem);
}

tj_element tj_new_element(tj_emitter *e, const tj_value *value, bool is_vector, const char *code)
{
    tj_element result = {tj_new_name(e, 't'), is_vector};
    tj_statement(e, "%s %s = %s;", type_of(value, is_vector), result.code, code);
    return result;
}

const char *tj_spread(tj_emitter *e, const tj_value *value, tj_element element, bool as_vector)
{
    if (element.is_vector || !as_vector)
        return element.code;
    const char *form = tj_is_integer(value->type.elem) ? "vi_splat(%s)" : "v_splat(%s)";
    return tj_format(e->arena, tj_is_mask(value) ? "((vi){0} - %s)" : form, element.code);
}

static tj_element literal(tj_emitter *e, tj_elem elem, tj_cell cell)
{
    return (tj_element){tj_c_literal(e->arena, elem, cell), false};
}

bool tj_has_numeric_lanes(const tj_emitter *e, const tj_value *value)
{
    return value->type.elem.kind == TJ_F32 || tj_has_narrow_lanes(e->kernel, value);
}

/* What follows "v_load" or "v_store" in the name of a function. */
static const char *memory_suffix(const tj_emitter *e, tj_elem elem)
{
    return elem.kind == TJ_F32 ? "" : tj_format(e->arena, "_%s", tj_elem_text(e->arena, elem));
}

static tj_element emit_load(tj_emitter *e, const tj_value *value, const tj_dims *index)
{
    tj_elem elem = value->type.elem;
    if (tj_is_scalar(value, &(double){0})) {
        tj_cell cell;
        tj_load_cells(elem, value->blob->data, 0, 1, 1, &cell);
        return literal(e, elem, cell);
    }
    tj_expr offset = tj_flatten(value->exprs, tj_shape(value), index);
    int step = tj_lane_step(e, offset);
    if (step < 0 || (step && !tj_has_numeric_lanes(e, value)))
        return TJ_NO_VECTOR_FORM;
    const char *name = tj_kernel_operand_name(e->kernel, value), *at = tj_code_for(e, offset);
    if (step)
        return tj_new_element(e, value, true,
                              tj_format(e->arena, "v_load%s(%s + %s, %s)", memory_suffix(e, elem),
                                        name, at, e->scope->lanes));
    return tj_new_element(
        e, value, false,
        tj_c_from_storage(e->arena, elem, tj_format(e->arena, "%s[%s]", name, at)));
}

static tj_element emit_index(tj_emitter *e, const tj_node *node, const tj_dims *index)
{
    if (tj_varies_by_lane(e, index))
        return TJ_NO_VECTOR_FORM;
    const tj_dims *values = tj_attr_dims(node, "values");
    if (values->count == 1)
        return tj_new_element(
            e, node->out, false,
            tj_code_for(e, tj_substitute(values->at[0], index->at, index->count)));
    tj_text list = {.arena = e->arena};
    for (int i = 0; i < values->count; i++)
        tj_print(&list, "%s, ", tj_code_for(e, values->at[i]));
    const char *at = tj_code_for(e, tj_flatten(node->out->exprs, tj_shape(node->out), index));
    return tj_new_element(e, node->out, false,
                          tj_format(e->arena, "(const int64_t[]){%s0}[%s]", tj_string(&list), at));
}

/* Whether all lanes fall on the same side of position = 0. */
static bool agree_on_sign(tj_emitter *e, tj_expr position)
{
    return tj_lane_step(e, tj_over_int(position, e->kernel->isa->lanes)) == 0;
}

static void assign_if(tj_emitter *e, const char *header, tj_element target, const tj_value *value,
                      const tj_dims *index)
{
    tj_open_scope(e, true);
    e->scope->header = header;
    tj_statement(e, "%s = %s;", target.code,
                 tj_spread(e, value, tj_emit_element(e, value, index), target.is_vector));
    tj_close_scope(e);
}

tj_dims tj_emit_positions(tj_emitter *e, const tj_node *node, int first, const tj_dims *index)
{
    tj_dims source = *tj_attr_dims(first == 1 ? tj_read_of(node) : node, "index");
    for (int axis = 0; axis < source.count; axis++) {
        if (!(source.at[axis]->axes >> index->count)) {
            source.at[axis] = tj_substitute(source.at[axis], index->at, index->count);
            continue;
        }
        const tj_value *positions = node->in[first + source.at[axis]->number - index->count];
        tj_dims own = tj_broadcast_index(positions, index);
        tj_scope *inner = e->scope;
        e->scope = tj_scope_knowing(e, &own);
        const char *given = tj_emit_element(e, positions, &own).code, *name = tj_new_name(e, 'i');
        const char *size = tj_code_for(e, tj_dim(node->in[0], axis));
        const char *wrap = tj_is_unsigned(positions->type.elem)
                               ? ""
                               : tj_format(e->arena, " + (%s < 0 ? %s : 0)", given, size);
        tj_statement(e, "const int64_t %s = (int64_t)%s%s;", name, given, wrap);
        tj_statement(e, "if (!rt_within(%s, %s)) {\n    *call->fault = 1;\n    return;\n}", name,
                     size);
        source.at[axis] = tj_variable(e, name, tj_dim(node->in[0], axis));
        e->kernel->can_fault = true;
        e->scope = inner;
    }
    return source;
}

static tj_element emit_read(tj_emitter *e, const tj_node *node, const tj_dims *index)
{
    for (int i = 1; i < node->input_count; i++) {
        tj_dims own = tj_broadcast_index(node->in[i], index);
        if (tj_varies_by_lane(e, &own))
            return TJ_NO_VECTOR_FORM;
    }
    tj_dims source = tj_emit_positions(e, node, 1, index);
    tj_strings tests = {0};
    for (unsigned unsafe = tj_unsafe_axes(node); unsafe; unsafe &= unsafe - 1) {
        tj_expr at = source.at[__builtin_ctz(unsafe)],
                size = tj_dim(node->in[0], __builtin_ctz(unsafe));
        if (!agree_on_sign(e, at) || !agree_on_sign(e, tj_minus(at, size)))
            return TJ_NO_VECTOR_FORM;
        TJ_PUSH(e->arena, tests,
                tj_format(e->arena, "rt_within(%s, %s)", tj_code_for(e, at), tj_code_for(e, size)));
    }
    if (!tests.count)
        return tj_emit_element(e, node->in[0], &source);
    bool is_vector = tj_varies_by_lane(e, index);
    tj_elem elem = node->out->type.elem;
    tj_cell fill =
        tj_convert((tj_cell){.f = tj_attr_float(tj_read_of(node), "fill")}, TJ_ELEM(TJ_F64), elem);
    tj_element result = tj_new_element(e, node->out, is_vector,
                                       tj_spread(e, node->out, literal(e, elem, fill), is_vector));
    assign_if(e, tj_format(e->arena, "if (%s) ", tj_join(e->arena, &tests, " && ")), result,
              node->in[0], &source);
    return result;
}

static tj_element emit_concat(tj_emitter *e, const tj_node *node, const tj_dims *index)
{
    int axis = tj_attr_axis(node, "axis");
    tj_dims rest = *index;
    for (int i = 0; i + 1 < node->input_count; i++)
        if (!agree_on_sign(e, rest.at[axis] = tj_minus(rest.at[axis], tj_dim(node->in[i], axis))))
            return TJ_NO_VECTOR_FORM;
    bool is_vector = tj_varies_by_lane(e, index);
    tj_element result = tj_new_element(e, node->out, is_vector, is_vector ? "{0}" : "0");
    rest = *index;
    for (int i = 0; i < node->input_count; i++) {
        tj_expr size = tj_dim(node->in[i], axis);
        if (size->high > 0)
            assign_if(e,
                      tj_format(e->arena, "if (rt_within(%s, %s)) ", tj_code_for(e, rest.at[axis]),
                                tj_code_for(e, size)),
                      result, node->in[i], &rest);
        rest.at[axis] = tj_minus(rest.at[axis], size);
    }
    return result;
}

static tj_element emit_node(tj_emitter *e, const tj_value *value, const tj_dims *index)
{
    const tj_node *node = value->node;
    if (tj_read_of(node))
        return emit_read(e, node, index);
    switch (node->op->atom) {
    case TJ_ATOM_MAP: return tj_map_element(e, node, index);
    case TJ_ATOM_INDEX: return emit_index(e, node, index);
    case TJ_ATOM_CONCAT: return emit_concat(e, node, index);
    case TJ_ATOM_REDUCE: return tj_reduced_element(e, node, index);
    default: return emit_load(e, value, index);
    }
}

static tj_element emit_each_lane(tj_emitter *e, const tj_value *value, const tj_dims *index)
{
    const char *lanes = tj_new_name(e, 't');
    tj_statement(e, "%s %s = {0};", type_of(value, true), lanes);
    tj_dims each = tj_open_lane_loop(e, index);
    const char *element = tj_emit_element(e, value, &each).code;
    tj_statement(e, "%s[%s] = %s%s;", lanes, e->scope->lane_number, tj_is_mask(value) ? "-" : "",
                 element);
    tj_close_scope(e);
    return (tj_element){lanes, true};
}

static tj_element *recall(const tj_emitter *e, const tj_text *key)
{
    tj_element *known = NULL;
    for (const tj_scope *scope = e->scope; scope && !known; scope = scope->parent)
        known = tj_table_get(&scope->known, key->chars, key->length);
    return known;
}

tj_element tj_emit_element(tj_emitter *e, const tj_value *value, const tj_dims *index)
{
    if (e->has_result && value->node == e->kernel->anchor) {
        const char *lane = e->scope->lane_number ? e->scope->lane_number : "0";
        const char *result = tj_is_float(value->type.elem) ? "result" : "((vi)result)";
        return e->scope->lane ? (tj_element){result, true}
                              : (tj_element){tj_format(e->arena, "%s[%s]", result, lane)};
    }
    tj_text key = {.arena = e->arena};
    tj_append(&key, &value, sizeof(tj_value *));
    tj_append(&key, index->at, (size_t)index->count * sizeof(tj_expr));
    const tj_element *known = recall(e, &key);
    if (known)
        return *known;
    tj_scope *inner = e->scope;
    e->scope = tj_scope_knowing(e, index);
    tj_element element = emit_node(e, value, index);
    element = element.code ? element : emit_each_lane(e, value, index);
    *tj_table_slot(e->arena, &e->scope->known, key.chars, key.length) =
        tj_copy(e->arena, &element, sizeof element);
    e->scope = inner;
    return element;
}

const char *tj_emit_vector(tj_emitter *e, const tj_value *value, const tj_dims *index)
{
    return tj_spread(e, value, tj_emit_element(e, value, index), true);
}

void tj_emit_store(tj_emitter *e, const tj_dims *index)
{
    const tj_value *result = e->kernel->result;
    tj_expr offset = tj_flatten(result->exprs, tj_shape(result), index);
    tj_element element = tj_emit_element(e, result, index);
    const char *vector = tj_spread(e, result, element, true);
    if (!e->scope->lane) {
        tj_statement(e, "p0[%s] = %s;", tj_code_for(e, offset),
                     tj_c_to_storage(e->arena, result->type.elem, element.code));
    } else if (tj_lane_step(e, offset) == 1 && !tj_is_mask(result)) {
        tj_statement(e, "v_store%s(p0 + %s, %s, %s);", memory_suffix(e, result->type.elem),
                     tj_code_for(e, offset), vector, e->scope->lanes);
    } else {
        offset = tj_open_lane_loop(e, &TJ_DIMS(offset)).at[0];
        const char *lane = tj_format(e->arena, "%s%s[%s]", tj_is_mask(result) ? "-" : "", vector,
                                     e->scope->lane_number);
        tj_statement(e, "p0[%s] = %s;", tj_code_for(e, offset),
                     tj_c_to_storage(e->arena, result->type.elem, lane));
        tj_close_scope(e);
    }
}

const char *tj_vector_code(tj_emitter *e, const char *assignment, const tj_value *value,
                           tj_dims index)
{
    tj_statement(e, "%s %s;", assignment, tj_emit_vector(e, value, &index));
    return tj_take_code(e);
}

const char *tj_epilogue_code(tj_emitter *e, tj_dims index)
{
    index = tj_epilogue_index(e->kernel->anchor, index);
    e->has_result = true;
    tj_emit_store(e, &index);
    e->has_result = false;
    return tj_take_code(e);
}
