/* Each atom as C. A function here returns no code if its node has no vector form at this index,
 * before it has written anything; the caller then loops over the lanes. */
#include "targets/cpu/element.h"

#include <math.h>

#include "codegen/c_text.h"
#include "ir/maps.h"
#include "ir/view.h"
#include "jets/group.h"

/* A long sum is taken in blocks of this many steps, so that its rounding error stays small. */
enum { SUM_BLOCK = 256 };

static const char *const vector_forms[TJ_FN_COUNT] = {
    [TJ_ADD] = "%s + %s",
    [TJ_SUB] = "%s - %s",
    [TJ_MUL] = "%s * %s",
    [TJ_DIV] = "%s / %s",
    [TJ_MIN] = "v_min(%s, %s)",
    [TJ_MAX] = "v_max(%s, %s)",
    [TJ_NEG] = "-%s",
    [TJ_ABS] = "v_abs(%s)",
    [TJ_FLOOR] = "v_floor(%s)",
    [TJ_CEIL] = "v_ceil(%s)",
    [TJ_ROUND] = "v_round(%s)",
    [TJ_SQRT] = "v_sqrt(%s)",
    [TJ_EXP] = "v_exp(%s)",
    [TJ_LOG] = "v_log(%s)",
    [TJ_TANH] = "v_tanh(%s)",
    [TJ_ERF] = "v_erf(%s)",
    [TJ_EQUAL] = "%s == %s",
    [TJ_LESS] = "%s < %s",
    [TJ_LESS_EQUAL] = "%s <= %s",
    [TJ_IS_NAN] = "v_is_nan(%s)",
    [TJ_SELECT] = "v_select(%s, %s, %s)",
    [TJ_CAST] = "%s",
};
static const char *const mask_forms[TJ_FN_COUNT] = {
    [TJ_NOT] = "~%s", [TJ_AND] = "%s & %s", [TJ_OR] = "%s | %s", [TJ_XOR] = "%s ^ %s"};

static const tj_element no_vector_form = {0};

static bool is_mask(const tj_value *value)
{
    return value->type.elem.kind == TJ_BOOL;
}

static bool varies_by_lane(const tj_emitter *e, const tj_dims *index)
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

static tj_element define(tj_emitter *e, const tj_value *value, bool is_vector, const char *code)
{
    tj_element result = {tj_new_name(e, 't'), is_vector};
    tj_statement(e, "%s %s = %s;", type_of(value, is_vector), result.code, code);
    return result;
}

static const char *spread(tj_emitter *e, const tj_value *value, tj_element element, bool as_vector)
{
    if (element.is_vector || !as_vector)
        return element.code;
    const char *form = tj_is_integer(value->type.elem) ? "vi_splat(%s)" : "v_splat(%s)";
    return tj_format(e->arena, is_mask(value) ? "((vi){0} - %s)" : form, element.code);
}

static tj_element literal(tj_emitter *e, tj_elem elem, tj_cell cell)
{
    return (tj_element){tj_c_literal(e->arena, elem, cell), false};
}

static bool has_numeric_lanes(const tj_emitter *e, const tj_value *value)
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
    if (step < 0 || (step && !has_numeric_lanes(e, value)))
        return no_vector_form;
    const char *name = tj_kernel_operand_name(e->kernel, value), *at = tj_code_for(e, offset);
    if (step)
        return define(e, value, true,
                      tj_format(e->arena, "v_load%s(%s + %s, %s)", memory_suffix(e, elem), name, at,
                                e->scope->lanes));
    return define(e, value, false,
                  tj_c_from_storage(e->arena, elem, tj_format(e->arena, "%s[%s]", name, at)));
}

static tj_element emit_index(tj_emitter *e, const tj_node *node, const tj_dims *index)
{
    if (varies_by_lane(e, index))
        return no_vector_form;
    const tj_dims *values = tj_attr_dims(node, "values");
    if (values->count == 1)
        return define(e, node->out, false,
                      tj_code_for(e, tj_substitute(values->at[0], index->at, index->count)));
    tj_text list = {.arena = e->arena};
    for (int i = 0; i < values->count; i++)
        tj_print(&list, "%s, ", tj_code_for(e, values->at[i]));
    const char *at = tj_code_for(e, tj_flatten(node->out->exprs, tj_shape(node->out), index));
    return define(e, node->out, false,
                  tj_format(e->arena, "(const int64_t[]){%s0}[%s]", tj_string(&list), at));
}

static const char *vector_form(const tj_emitter *e, const tj_node *node)
{
    tj_fn fn = tj_fn_of(node);
    const tj_value *x = node->in[node->input_count - 1];
    if (tj_has_narrow_lanes(e->kernel, x) || tj_has_narrow_lanes(e->kernel, node->out))
        return tj_narrow_form(e->kernel, node);
    if (is_mask(x))
        return fn == TJ_CAST && !is_mask(node->out) ? "__builtin_convertvector(-%s, vf)"
                                                    : mask_forms[fn];
    if (x->type.elem.kind != TJ_F32)
        return NULL;
    return fn == TJ_CAST && is_mask(node->out) ? "%s != 0" : vector_forms[fn];
}

/* The erf or tanh to which a node adds 1, or null. */
static const tj_node *raised_by_one(const tj_node *node)
{
    for (int i = 0; i < 2 && tj_fn_of(node) == TJ_ADD; i++) {
        const tj_value *odd = node->in[i];
        double number;
        if ((tj_is(odd, &tj_op_map[TJ_ERF]) || tj_is(odd, &tj_op_map[TJ_TANH]))
            && tj_type_equal(&odd->type, &node->out->type) && odd->type.elem.kind == TJ_F32
            && tj_is_scalar(node->in[!i], &number) && number == 1)
            return odd->node;
    }
    return NULL;
}

static tj_element emit_raised(tj_emitter *e, const tj_node *odd, const tj_dims *index)
{
    tj_element x = tj_emit_element(e, odd->in[0], index);
    const char *sum = tj_format(e->arena, "v_one_plus_%s(%s)%s", odd->op->name,
                                spread(e, odd->in[0], x, true), x.is_vector ? "" : "[0]");
    return define(e, odd->out, x.is_vector, sum);
}

static tj_element emit_map(tj_emitter *e, const tj_node *node, const tj_dims *index)
{
    if (raised_by_one(node))
        return emit_raised(e, raised_by_one(node), index);
    bool is_vector = varies_by_lane(e, index);
    const tj_value *steps;
    const char *levels = is_vector ? tj_quantization_form(e->kernel, node, &steps) : NULL;
    if (levels)
        return define(e, node->out, true,
                      tj_format(e->arena, levels, tj_emit_vector(e, steps, index)));
    const char *form = vector_form(e, node), *operands[3] = {0};
    if (is_vector && !form)
        return no_vector_form;
    for (int i = 0; i < node->input_count && i < TJ_COUNT(operands); i++) {
        tj_dims own = tj_broadcast_index(node->in[i], index);
        operands[i] = spread(e, node->in[i], tj_emit_element(e, node->in[i], &own), is_vector);
    }
    tj_fn fn = tj_fn_of(node);
    tj_elem from = node->in[node->input_count - 1]->type.elem;
    const char *code = is_vector
                           ? tj_format(e->arena, form, operands[0], operands[1], operands[2])
                           : tj_c_function(e->arena, fn, from, node->out->type.elem, operands);
    double limit;
    for (int i = 0; is_vector && (fn == TJ_MIN || fn == TJ_MAX) && i < 2; i++)
        if (tj_is_float(from) && tj_is_scalar(node->in[i], &limit) && !isnan(limit))
            code = tj_format(e->arena, "v_at_%s(%s, %s)", fn == TJ_MIN ? "most" : "least",
                             operands[i], operands[!i]);
    if (fn == TJ_MUL && from.kind == TJ_F32 && node->out->use_count > 1)
        code = tj_format(e->arena, "%s_rounded(%s)", is_vector ? "v" : "rt", code);
    return define(e, node->out, is_vector, code);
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
                 spread(e, value, tj_emit_element(e, value, index), target.is_vector));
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
        if (varies_by_lane(e, &own))
            return no_vector_form;
    }
    tj_dims source = tj_emit_positions(e, node, 1, index);
    tj_strings tests = {0};
    for (unsigned unsafe = tj_unsafe_axes(node); unsafe; unsafe &= unsafe - 1) {
        tj_expr at = source.at[__builtin_ctz(unsafe)],
                size = tj_dim(node->in[0], __builtin_ctz(unsafe));
        if (!agree_on_sign(e, at) || !agree_on_sign(e, tj_minus(at, size)))
            return no_vector_form;
        TJ_PUSH(e->arena, tests,
                tj_format(e->arena, "rt_within(%s, %s)", tj_code_for(e, at), tj_code_for(e, size)));
    }
    if (!tests.count)
        return tj_emit_element(e, node->in[0], &source);
    bool is_vector = varies_by_lane(e, index);
    tj_elem elem = node->out->type.elem;
    tj_cell fill =
        tj_convert((tj_cell){.f = tj_attr_float(tj_read_of(node), "fill")}, TJ_ELEM(TJ_F64), elem);
    tj_element result =
        define(e, node->out, is_vector, spread(e, node->out, literal(e, elem, fill), is_vector));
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
            return no_vector_form;
    bool is_vector = varies_by_lane(e, index);
    tj_element result = define(e, node->out, is_vector, is_vector ? "{0}" : "0");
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

/* One reduction while its loops are written. */
typedef struct {
    const tj_node *node;
    tj_fn fn;
    int lane_axis; /* of the operand, if the reduction has lanes of its own; else -1 */
    bool is_vector;
    const char *neutral;
} reduction;

static tj_element start_total(tj_emitter *e, const reduction *r)
{
    return define(e, r->node->out, r->is_vector,
                  spread(e, r->node->out, (tj_element){r->neutral}, r->is_vector));
}

static void add_to_total(tj_emitter *e, const reduction *r, tj_element total, const char *item)
{
    tj_elem elem = r->node->out->type.elem;
    const char *form = tj_is_float(elem) ? vector_forms[r->fn] : tj_integer_form(r->fn);
    const char *code = r->is_vector ? tj_format(e->arena, form, total.code, item)
                                    : tj_c_function(e->arena, r->fn, elem, elem,
                                                    (const char *[]){total.code, item});
    tj_statement(e, "%s = %s;", total.code, code);
}

/* Reduces over `axes`; along the first of them, only over `span` elements from `start` on. Each
 * loop has a total of its own, which keeps sums accurate. */
static const char *reduce_axes(tj_emitter *e, const reduction *r, unsigned axes, tj_dims index,
                               tj_expr start, int64_t span)
{
    const tj_value *x = r->node->in[0];
    if (!axes) {
        const char *item = spread(e, x, tj_emit_element(e, x, &index), r->is_vector);
        return r->lane_axis < 0
                   ? item
                   : tj_format(e->arena, "v_pad(%s, %s, %s)", item, e->scope->lanes, r->neutral);
    }
    int axis = __builtin_ctz(axes);
    tj_expr size = tj_dim(x, axis), end = start ? tj_least(tj_offset(start, span), size) : size;
    int64_t step = axis == r->lane_axis ? e->kernel->isa->lanes : 1, block = step;
    while (r->fn == TJ_ADD && block < step * SUM_BLOCK * SUM_BLOCK
           && (double)(block * SUM_BLOCK) < (start ? (double)span : size->high))
        block *= SUM_BLOCK;
    const char *from = start ? tj_code_for(e, tj_over_int(start, block > step ? block : 1)) : NULL;
    tj_element total = start_total(e, r);
    if (block > step) {
        tj_expr number = tj_open_loop(e, tj_ceil_over(size, block), from,
                                      tj_code_for(e, tj_ceil_over(end, block)), false);
        add_to_total(e, r, total, reduce_axes(e, r, axes, index, tj_scaled(number, block), block));
    } else {
        index.at[axis] = tj_open_loop(e, size, from, tj_code_for(e, end), axis == r->lane_axis);
        add_to_total(e, r, total, reduce_axes(e, r, axes & (axes - 1), index, NULL, 0));
    }
    tj_close_scope(e);
    return total.code;
}

static tj_element emit_reduce(tj_emitter *e, const tj_node *node, const tj_dims *index)
{
    enum { SHORT_ROW = 3 };
    const tj_value *x = node->in[0];
    tj_elem elem = x->type.elem;
    unsigned axes = 0;
    int innermost = -1;
    for (int i = 0; i < tj_rank(x); i++) {
        axes |= tj_equals(tj_dim(x, i), 1) ? 0 : tj_attr_axes(node, "axes") & 1U << i;
        innermost = tj_equals(tj_dim(x, i), 1) ? innermost : i;
    }
    bool has_lanes =
        elem.kind == TJ_F32 && axes && axes >> innermost && tj_dim(x, innermost)->high > SHORT_ROW;
    reduction r = {node, tj_fn_of(node), has_lanes ? innermost : -1,
                   has_lanes || varies_by_lane(e, index)};
    bool combines_lanes = elem.kind == TJ_F32
                          || (has_numeric_lanes(e, x) && tj_is_integer(elem)
                              && (elem.kind == TJ_I32 || r.fn == TJ_MIN || r.fn == TJ_MAX));
    if (varies_by_lane(e, index) && (has_lanes || !combines_lanes))
        return no_vector_form;
    r.neutral = tj_c_literal(e->arena, elem, tj_neutral_cell(r.fn, elem));
    e->shallowest_reduce = (int)tj_min(e->shallowest_reduce, e->scope->depth);
    const char *total = reduce_axes(e, &r, axes, *index, NULL, 0);
    if (!has_lanes)
        return (tj_element){total, r.is_vector};
    int lanes = (int)fmin(tj_dim(x, innermost)->high, e->kernel->isa->lanes);
    return define(
        e, node->out, false,
        tj_format(e->arena, "V_ACROSS(v_%s, %s, %d)", tj_op_map[r.fn].name, total, lanes));
}

static tj_element emit_node(tj_emitter *e, const tj_value *value, const tj_dims *index)
{
    const tj_node *node = value->node;
    if (tj_read_of(node))
        return emit_read(e, node, index);
    switch (node->op->atom) {
    case TJ_ATOM_MAP: return emit_map(e, node, index);
    case TJ_ATOM_INDEX: return emit_index(e, node, index);
    case TJ_ATOM_CONCAT: return emit_concat(e, node, index);
    case TJ_ATOM_REDUCE: return emit_reduce(e, node, index);
    default: return emit_load(e, value, index);
    }
}

static tj_element emit_each_lane(tj_emitter *e, const tj_value *value, const tj_dims *index)
{
    const char *lanes = tj_new_name(e, 't');
    tj_statement(e, "%s %s = {0};", type_of(value, true), lanes);
    tj_dims each = tj_open_lane_loop(e, index);
    const char *element = tj_emit_element(e, value, &each).code;
    tj_statement(e, "%s[%s] = %s%s;", lanes, e->scope->lane_number, is_mask(value) ? "-" : "",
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
    return spread(e, value, tj_emit_element(e, value, index), true);
}

void tj_emit_store(tj_emitter *e, const tj_dims *index)
{
    const tj_value *result = e->kernel->result;
    tj_expr offset = tj_flatten(result->exprs, tj_shape(result), index);
    tj_element element = tj_emit_element(e, result, index);
    const char *vector = spread(e, result, element, true);
    if (!e->scope->lane) {
        tj_statement(e, "p0[%s] = %s;", tj_code_for(e, offset),
                     tj_c_to_storage(e->arena, result->type.elem, element.code));
    } else if (tj_lane_step(e, offset) == 1 && !is_mask(result)) {
        tj_statement(e, "v_store%s(p0 + %s, %s, %s);", memory_suffix(e, result->type.elem),
                     tj_code_for(e, offset), vector, e->scope->lanes);
    } else {
        offset = tj_open_lane_loop(e, &TJ_DIMS(offset)).at[0];
        const char *lane = tj_format(e->arena, "%s%s[%s]", is_mask(result) ? "-" : "", vector,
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
