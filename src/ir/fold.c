/* Computing at compile time: constants by the interpreter, and sizes by expression algebra. */
#include "ir/interpret.h"
#include "ir/maps.h"
#include "ir/view.h"

/* A result may outgrow its operands only up to this many elements. */
enum { SMALL_TENSOR = 1024 };

static int small_count(const tj_value *value)
{
    tj_elem elem = value->type.elem;
    if (!(tj_is_integer(elem) || elem.kind == TJ_BOOL) || value->type.is_buffer
        || !tj_dims_static(tj_shape(value)))
        return -1;
    int64_t count = tj_count(value)->number;
    return count <= TJ_MAX_RANK ? (int)count : -1;
}

static tj_dims index_at(const tj_value *value, int position)
{
    return tj_unflatten(tj_shape(value), tj_number(value->exprs, position));
}

bool tj_known_contents(const tj_value *value, tj_dims *contents)
{
    if (!value->blob && !tj_is(value, &tj_op_index))
        return false;
    contents->count = small_count(value);
    for (int i = 0; i < contents->count; i++) {
        if (value->blob) {
            tj_cell cell;
            tj_load_cells(value->type.elem, value->blob->data, i, 1, 1, &cell);
            contents->at[i] = tj_number(value->exprs, cell.i);
        } else {
            const tj_dims *values = tj_attr_dims(value->node, "values");
            tj_dims index = index_at(value, i);
            contents->at[i] =
                tj_substitute(values->at[values->count > 1 ? i : 0], index.at, index.count);
        }
    }
    bool known = contents->count >= 0;
    contents->count *= known;
    return known;
}

static tj_expr element(const tj_value *value, const tj_dims *contents, const tj_dims *index)
{
    tj_dims own = tj_broadcast_index(value, index);
    return contents->at[tj_flatten(value->exprs, tj_shape(value), &own)->number];
}

/* 1 where e > 0, else 0. */
static tj_expr is_positive(tj_expr e)
{
    return tj_least(tj_greatest(e, tj_number(e->pool, 0)), tj_number(e->pool, 1));
}

static tj_expr truncated_quotient(tj_expr x, tj_expr y)
{
    tj_expr zero = tj_number(x->pool, 0);
    return tj_minus(tj_over(tj_greatest(x, zero), y),
                    tj_over(tj_greatest(tj_scaled(x, -1), zero), y));
}

static tj_expr differs(tj_expr x, tj_expr y)
{
    return tj_plus(is_positive(tj_minus(x, y)), is_positive(tj_minus(y, x)));
}

static tj_expr apply_to_sizes(tj_fn fn, tj_elem result, tj_expr x, tj_expr y, tj_expr z)
{
    tj_expr zero = tj_number(x->pool, 0), one = tj_number(x->pool, 1);
    bool is_bool = result.kind == TJ_BOOL;
    switch (fn) {
    case TJ_ADD: return tj_plus(x, y);
    case TJ_SUB: return tj_minus(x, y);
    case TJ_MUL: return tj_times(x, y);
    case TJ_DIV: return y->low >= 0 ? truncated_quotient(x, y) : NULL;
    case TJ_REM: return y->low > 0 ? tj_minus(x, tj_times(y, truncated_quotient(x, y))) : NULL;
    case TJ_MIN: return tj_least(x, y);
    case TJ_MAX: return tj_greatest(x, y);
    case TJ_NEG: return tj_scaled(x, -1);
    case TJ_ABS: return tj_greatest(x, tj_scaled(x, -1));
    case TJ_EQUAL: return tj_minus(one, differs(x, y));
    case TJ_LESS: return is_positive(tj_minus(y, x));
    case TJ_LESS_EQUAL: return tj_minus(one, is_positive(tj_minus(x, y)));
    case TJ_NOT: return tj_minus(one, differs(x, zero));
    case TJ_AND: return is_bool ? tj_least(x, y) : NULL;
    case TJ_OR: return is_bool ? tj_greatest(x, y) : NULL;
    case TJ_XOR: return is_bool ? differs(x, y) : NULL;
    case TJ_SELECT: return tj_plus(tj_times(x, y), tj_times(tj_minus(one, x), z));
    case TJ_CAST: return is_bool ? differs(x, zero) : x;
    default: return NULL;
    }
}

static tj_expr map_sizes(const tj_node *node, const tj_dims *in, const tj_dims *index)
{
    tj_expr operands[3] = {0};
    for (int i = 0; i < 3; i++)
        operands[i] = i < node->input_count ? element(node->in[i], &in[i], index) : operands[0];
    tj_elem elem = node->out->type.elem;
    tj_expr result = apply_to_sizes(tj_fn_of(node), elem, operands[0], operands[1], operands[2]);
    /* Expressions do not wrap, so a narrower result must be sure to fit. */
    bool fits = elem.kind == TJ_I64
                || (result && result->low >= (double)tj_neutral_cell(TJ_MAX, elem).i
                    && result->high <= (double)tj_neutral_cell(TJ_MIN, elem).u);
    return fits ? result : NULL;
}

static tj_expr read_sizes(const tj_node *node, const tj_dims *in, const tj_dims *index)
{
    tj_expr axes[TJ_MAX_AXES];
    for (int i = 0; i < index->count + node->input_count - 1; i++) {
        int operand = i - index->count + 1;
        axes[i] = operand < 1 ? index->at[i] : element(node->in[operand], &in[operand], index);
    }
    tj_dims source = *tj_attr_dims(node, "index");
    for (int i = 0; i < source.count; i++) {
        bool wraps = source.at[i]->axes >> index->count;
        tj_expr at = tj_substitute(source.at[i], axes, index->count + node->input_count - 1);
        at = wraps && at->high < 0 ? tj_plus(at, tj_dim(node->in[0], i)) : at;
        if (!tj_is_number(at) || at->number < 0 || at->number >= tj_dim(node->in[0], i)->number)
            return NULL;
        source.at[i] = at;
    }
    return element(node->in[0], &in[0], &source);
}

static tj_expr concat_sizes(const tj_node *node, const tj_dims *in, const tj_dims *index)
{
    int axis = tj_attr_axis(node, "axis"), part = 0;
    tj_dims rest = *index;
    for (; rest.at[axis]->number >= tj_dim(node->in[part], axis)->number; part++)
        rest.at[axis] = tj_minus(rest.at[axis], tj_dim(node->in[part], axis));
    return element(node->in[part], &in[part], &rest);
}

/* Only to one element, as when sizes are multiplied into a count. */
static tj_expr reduce_sizes(const tj_node *node, const tj_dims *in, const tj_dims *index)
{
    (void)index;
    tj_elem elem = node->out->type.elem;
    if (!tj_equals(tj_count(node->out), 1) || !in->count
        || (elem.kind != TJ_I64 && tj_fn_of(node) <= TJ_MUL))
        return NULL;
    tj_expr total = in->at[0];
    for (int i = 1; i < in->count; i++)
        total = apply_to_sizes(tj_fn_of(node), elem, total, in->at[i], total);
    return total;
}

static bool compute_sizes(const tj_node *node, const tj_dims *in, tj_dims *result);

static bool compute_body(const tj_graph *body, const tj_dims *in, tj_dims *result)
{
    tj_arena *arena = body->module->arena;
    tj_dims *known = TJ_NEW(arena, tj_dims, body->value_count);
    for (int i = 0; i < body->inputs.count; i++)
        known[body->inputs.at[i]->id] = in[i];
    TJ_EACH_NODE(node, body) {
        tj_dims *operands = TJ_NEW(arena, tj_dims, node->input_count);
        for (int i = 0; i < node->input_count; i++)
            operands[i] = known[node->in[i]->id];
        if (node == body->output)
            *result = operands[0];
        else if (node->op != &tj_op_input
                 && (!node->out || !compute_sizes(node, operands, &known[node->out->id])))
            return false;
    }
    return true;
}

static bool compute_sizes(const tj_node *node, const tj_dims *in, tj_dims *result)
{
    static tj_expr (*const rules[TJ_ATOM_TICK + 1])(
        const tj_node *, const tj_dims *, const tj_dims *) = {[TJ_ATOM_MAP] = map_sizes,
                                                              [TJ_ATOM_READ] = read_sizes,
                                                              [TJ_ATOM_CONCAT] = concat_sizes,
                                                              [TJ_ATOM_REDUCE] = reduce_sizes};
    if (node->output_count != 1 || small_count(node->out) < 0)
        return false;
    if (node->body)
        return compute_body(node->body, in, result);
    if (!rules[node->op->atom])
        return tj_known_contents(node->out, result);
    result->count = small_count(node->out);
    for (int i = 0; i < result->count; i++) {
        tj_dims index = index_at(node->out, i);
        if (!(result->at[i] = rules[node->op->atom](node, in, &index)))
            return false;
    }
    return true;
}

static bool fold_sizes(const tj_node *node, tj_dims *result)
{
    if (!node->input_count || node->input_count > 2 * TJ_MAX_RANK || node->output_count != 1)
        return false;
    tj_dims in[2 * TJ_MAX_RANK];
    for (int i = 0; i < node->input_count; i++)
        if (!tj_known_contents(node->in[i], &in[i]))
            return false;
    /* A step that overflows is left for run time, where it wraps. */
    bool folded = compute_sizes(node, in, result) && !node->out->exprs->overflowed;
    node->out->exprs->overflowed = false;
    return folded;
}

bool tj_mentions_symbols(const tj_node *node)
{
    for (int i = 0; i < node->op->attr_count; i++)
        for (int k = 0; node->attrs[i].kind >= TJ_ATTR_DIMS && k < node->attrs[i].dims.count; k++)
            if (node->attrs[i].dims.at[k]->symbolic)
                return true;
    return false;
}

static bool folds_to_constants(const tj_node *node)
{
    double operand_bytes = 0, bytes = 0, count = 0;
    for (int i = 0; i < node->input_count; i++) {
        if (!node->in[i]->blob)
            return false;
        operand_bytes += (double)node->in[i]->blob->size;
    }
    for (int i = 0; i < node->output_count; i++) {
        if (tj_is_wide(node->out[i].type.elem))
            return false;
        count += tj_estimate(tj_count(&node->out[i]));
        bytes += tj_estimate(tj_count(&node->out[i])) * tj_elem_size(node->out[i].type.elem);
    }
    return !tj_mentions_symbols(node) && (bytes <= operand_bytes || count <= SMALL_TENSOR);
}

bool tj_can_fold(const tj_node *node)
{
    if (node->op == &tj_op_input || node->op == &tj_op_const || node->op->region_count
        || tj_has_effect(node))
        return false;
    return folds_to_constants(node) || fold_sizes(node, &(tj_dims){0});
}

bool tj_fold(tj_builder *b, const tj_node *node, tj_value **results)
{
    tj_dims sizes;
    if (!folds_to_constants(node)) {
        if (!fold_sizes(node, &sizes))
            return false;
        results[0] =
            TJ_APPLY(b, &tj_op_index,
                     TJ_WITH(TJ_LIST("shape", *tj_shape(node->out)), TJ_LIST("values", sizes),
                             TJ_TYPE("of", node->out->type.elem)));
        return !b->status;
    }
    tj_tensor *tensors = TJ_NEW(b->arena, tj_tensor, node->output_count);
    if (b->status || (b->status = tj_interpret_constants(node, tensors)))
        return false;
    for (int i = 0; i < node->output_count; i++) {
        results[i] = tj_constant(b, &tensors[i]);
        tj_blob_drop(tensors[i].blob);
    }
    return !b->status;
}
