/* Reading the operands that decide a shape.
 *
 * The builder folds integer arithmetic on sizes by itself. Exporters also take sizes through
 * floats, as in floor(float(height) * 0.5); those chains are followed here, as exact fractions.
 * An integer that cannot be followed is bound to a symbol in the run. */
#include <math.h>

#include "import/onnx/node.h"

enum { MAX_STEPS = 256, MAX_BOUND = 1024, MAX_BELOW = 1 << 20, EXACT_IN_F32 = 1 << 24 };

static const tj_onnx_fraction unknown = {0};

static tj_onnx_fraction whole(tj_expr size)
{
    return (tj_onnx_fraction){size, 1};
}

static tj_onnx_fraction stored_element(const tj_value *constant, int64_t position)
{
    tj_cell cell;
    tj_load_cells(constant->type.elem, constant->blob->data, position, 1, 1, &cell);
    if (!tj_is_float(constant->type.elem))
        return whole(tj_number(constant->exprs, cell.i));
    for (int64_t below = 1; below <= MAX_BELOW; below *= 2) {
        double above = cell.f * (double)below;
        if (above == floor(above) && fabs(above) < 0x1p62)
            return (tj_onnx_fraction){tj_number(constant->exprs, (int64_t)above), below};
    }
    return unknown;
}

/* Only then do floats hold a fraction exactly, so that further arithmetic agrees with theirs. */
static bool is_dyadic(tj_onnx_fraction x)
{
    return x.above && x.below <= MAX_BELOW && !(x.below & (x.below - 1));
}

static tj_onnx_fraction truncated(tj_onnx_fraction x)
{
    bool rounds_down = x.below == 1 || tj_proves_nonnegative(x.above);
    return rounds_down ? whole(tj_over_int(x.above, x.below)) : unknown;
}

static tj_onnx_fraction combine(tj_fn fn, tj_onnx_fraction x, tj_onnx_fraction y)
{
    if (fn == TJ_FLOOR || fn == TJ_CEIL)
        return whole((fn == TJ_FLOOR ? tj_over_int : tj_ceil_over)(x.above, x.below));
    if (fn == TJ_CAST)
        return x;
    if (!is_dyadic(x) || !is_dyadic(y))
        return unknown;
    tj_expr left = tj_scaled(x.above, y.below), right = tj_scaled(y.above, x.below);
    int64_t below = x.below * y.below;
    switch (fn) {
    case TJ_ADD: return (tj_onnx_fraction){tj_plus(left, right), below};
    case TJ_SUB: return (tj_onnx_fraction){tj_minus(left, right), below};
    case TJ_MIN: return (tj_onnx_fraction){tj_least(left, right), below};
    case TJ_MAX: return (tj_onnx_fraction){tj_greatest(left, right), below};
    case TJ_MUL: return (tj_onnx_fraction){tj_times(x.above, y.above), below};
    case TJ_NEG: return (tj_onnx_fraction){tj_scaled(x.above, -1), x.below};
    case TJ_DIV:
        return tj_is_number(right) && right->number > 0 && right->number <= MAX_BELOW
                   ? (tj_onnx_fraction){left, right->number}
                   : unknown;
    default: return unknown;
    }
}

typedef enum { NEVER, AS_SIZE, WITH_SIGN } binding;

typedef struct {
    tj_onnx_node *n;
    int steps;
} walk;

static tj_onnx_fraction follow(walk *w, tj_value *value, int64_t position, binding how);

/* Floats are exact only so far, and a narrow integer wraps. */
static tj_onnx_fraction as_type(tj_builder *b, tj_onnx_fraction x, tj_kind kind)
{
    if (!x.above || (kind != TJ_I32 && kind != TJ_I64 && kind > TJ_F64))
        return unknown;
    x = kind > TJ_F64 ? truncated(x) : x;
    if (x.above && kind != TJ_I64)
        tj_require(b, tj_offset(tj_scaled(x.above, -1), kind == TJ_I32 ? INT32_MAX : EXACT_IN_F32),
                   "the size %s is too large to compute in %s", tj_expr_text(x.above),
                   kind == TJ_I32 ? "32 bits" : "floats");
    return x;
}

static tj_onnx_fraction follow_map(walk *w, const tj_node *map, int64_t position)
{
    tj_onnx_fraction operands[2];
    for (int i = 0; i < 2; i++) {
        tj_value *x = map->in[i < map->input_count ? i : 0];
        bool is_single = tj_equals(tj_count(x), 1);
        if (!is_single && tj_count(x) != tj_count(map->out))
            return unknown;
        operands[i] =
            i < map->input_count ? follow(w, x, is_single ? 0 : position, NEVER) : operands[0];
        if (!operands[i].above)
            return unknown;
    }
    return as_type(w->n->scope->b, combine(tj_fn_of(map), operands[0], operands[1]),
                   map->out->type.elem.kind);
}

/* Only to one element, as when sizes are multiplied into a count. */
static tj_onnx_fraction follow_reduce(walk *w, const tj_node *reduce)
{
    tj_expr count = tj_count(reduce->in[0]);
    if (!tj_equals(tj_count(reduce->out), 1) || !tj_is_number(count))
        return unknown;
    tj_onnx_fraction total = follow(w, reduce->in[0], 0, NEVER);
    for (int64_t i = 1; i < count->number && total.above; i++)
        total = combine(tj_fn_of(reduce), total, follow(w, reduce->in[0], i, NEVER));
    return as_type(w->n->scope->b, total, reduce->out->type.elem.kind);
}

static tj_onnx_fraction follow_read(walk *w, const tj_node *node, int64_t position, binding how)
{
    tj_exprs *pool = node->out->exprs;
    const tj_node *read = tj_read_of(node);
    if (node->op == &tj_op_gather && tj_rank(node->in[0]) == 1 && node->in[1]->blob) {
        int64_t at = stored_element(node->in[1], position).above->number;
        return follow(w, node->in[0], at < 0 ? at + tj_dim(node->in[0], 0)->number : at, how);
    }
    if (!read || read->input_count != 1 || tj_attr_int(read, "padded"))
        return unknown;
    tj_dims index = tj_unflatten(tj_shape(node->out), tj_number(pool, position));
    tj_expr source = tj_flatten(pool, tj_shape(node->in[0]), tj_attr_dims(read, "index"));
    source = tj_substitute(source, index.at, index.count);
    return tj_is_number(source) ? follow(w, node->in[0], source->number, how) : unknown;
}

static tj_onnx_fraction follow_node(walk *w, tj_value *value, int64_t position, binding how)
{
    const tj_node *node = value->node;
    tj_dims contents;
    if (value->blob)
        return stored_element(value, position);
    if (tj_known_contents(value, &contents))
        return whole(contents.at[position]);
    if (node->op->atom == TJ_ATOM_MAP)
        return follow_map(w, node, position);
    if (node->op == &tj_op_reduce)
        return follow_reduce(w, node);
    if (node->op != &tj_op_concat || tj_attr_axis(node, "axis") != 0)
        return follow_read(w, node, position, how);
    int part = 0;
    for (; position >= tj_count(node->in[part])->number; part++)
        position -= tj_count(node->in[part])->number;
    return follow(w, node->in[part], position, how);
}

/* Symbols are never negative, so a signed element takes two. No size reaches where they stop. */
static tj_expr signed_size(tj_onnx_node *n, tj_value *x)
{
    tj_builder *b = n->scope->b;
    tj_onnx_model *model = n->scope->model;
    tj_expr above = tj_onnx_found_size(n, tj_clamp(b, x, 0, TJ_MAX_SYMBOL));
    x = tj_map(b, TJ_NEG, tj_clamp(b, x, -TJ_MAX_SYMBOL, 0));
    tj_expr size = tj_minus(above, tj_onnx_found_size(n, x));
    *tj_table_slot(&model->scratch, &model->signed_sizes, &size, sizeof(tj_expr)) = model;
    return size;
}

bool tj_onnx_is_from_data(const tj_onnx_node *n, tj_expr size)
{
    return tj_table_get(&n->scope->model->signed_sizes, &size, sizeof(tj_expr));
}

void tj_onnx_note_counter(tj_onnx_model *model, const tj_value *step)
{
    *tj_table_slot(&model->scratch, &model->counters, &step, sizeof(tj_value *)) = model;
}

static tj_expr bound_element(tj_onnx_node *n, tj_value *value, int64_t position, binding how)
{
    tj_builder *b = n->scope->b;
    tj_onnx_model *model = n->scope->model;
    const int64_t key[] = {(int64_t)(intptr_t)value, position, how};
    tj_expr size = tj_table_get(&model->elements, key, sizeof key);
    if (size)
        return size;
    tj_value *x = tj_cast(b, tj_pick(b, tj_flattened(b, value), 0, position), TJ_ELEM(TJ_I64));
    size = how == WITH_SIGN ? signed_size(n, x) : tj_onnx_found_size(n, x);
    return *tj_table_slot(&model->scratch, &model->elements, key, sizeof key) = (void *)size;
}

static tj_onnx_fraction follow(walk *w, tj_value *value, int64_t position, binding how)
{
    if (!tj_dims_static(tj_shape(value)) || position < 0 || position >= tj_count(value)->number)
        return unknown;
    tj_onnx_fraction x = --w->steps < 0 ? unknown : follow_node(w, value, position, how);
    if (tj_table_get(&w->n->scope->model->counters, &value, sizeof(tj_value *)))
        how = AS_SIZE;
    return x.above || !how ? x : whole(bound_element(w->n, value, position, how));
}

static tj_onnx_fraction element(tj_onnx_node *n, tj_value *value, int64_t position, binding how,
                                const char *name)
{
    tj_onnx_fraction x = follow(&(walk){n, MAX_STEPS}, value, position, how);
    if (!x.above)
        tj_reject(n->scope->b, "\"%s\" must hold a fixed number of elements, and at least one",
                  name);
    return x.above ? x : whole(tj_number(value->exprs, 1));
}

tj_onnx_fraction tj_onnx_element(tj_onnx_node *n, tj_value *value, int64_t position,
                                 const char *name)
{
    return element(n, value, position, WITH_SIGN, name);
}

tj_onnx_fraction tj_onnx_known_element(tj_onnx_node *n, tj_value *value)
{
    return follow(&(walk){n, MAX_STEPS}, value, 0, NEVER);
}

static tj_onnx_sizes read_list(tj_onnx_node *n, int input, binding how, const char *name)
{
    tj_builder *b = n->scope->b;
    tj_arena *scratch = &n->scope->model->scratch;
    tj_value *value = input == TJ_ONNX_NO_INPUT ? NULL : n->in[input];
    const TjOnnx__Attribute *attribute = value ? NULL : tj_onnx_attribute(n, name, TJ_ONNX_INTS);
    tj_onnx_sizes list = {0};
    for (size_t i = 0; attribute && i < attribute->n_ints; i++)
        TJ_PUSH(scratch, list, tj_number(b->exprs, attribute->ints[i]));
    if (value && !tj_is_integer(value->type.elem))
        tj_reject(b, "\"%s\" must hold integers", name);
    if (value && !tj_dims_static(tj_shape(value)))
        tj_onnx_demand(n, value, tj_format(b->arena, "\"%s\", whose length is open,", name));
    if (value && !value->blob && !b->status && tj_count(value)->number > MAX_BOUND)
        tj_reject(b, "\"%s\" exceeds the limit of %d sizes from data", name, MAX_BOUND);
    for (int64_t i = 0; value && !b->status && i < tj_count(value)->number; i++)
        TJ_PUSH(scratch, list, element(n, value, i, how, name).above);
    return list;
}

static tj_dims as_dims(tj_onnx_node *n, tj_onnx_sizes list, const char *name)
{
    if (list.count > TJ_MAX_RANK)
        tj_reject(n->scope->b, "\"%s\" exceeds the limit of %d axes", name, TJ_MAX_RANK);
    tj_dims dims = {0};
    for (int i = 0; i < list.count && i < TJ_MAX_RANK; i++)
        tj_dims_push(&dims, list.at[i]);
    return dims;
}

tj_onnx_sizes tj_onnx_long_list(tj_onnx_node *n, int input, const char *name)
{
    return read_list(n, input, WITH_SIGN, name);
}

tj_onnx_sizes tj_onnx_long_shape(tj_onnx_node *n, int input, const char *name)
{
    return read_list(n, input, AS_SIZE, name);
}

tj_dims tj_onnx_list(tj_onnx_node *n, int input, const char *name)
{
    return as_dims(n, read_list(n, input, WITH_SIGN, name), name);
}

tj_dims tj_onnx_shape(tj_onnx_node *n, int input, const char *name)
{
    return as_dims(n, read_list(n, input, AS_SIZE, name), name);
}

int tj_onnx_axis_list(tj_onnx_node *n, int input, int rank, int axes[TJ_MAX_RANK])
{
    tj_builder *b = n->scope->b;

    tj_dims list = tj_onnx_list(n, input, "axes");
    unsigned seen = 0;
    for (int i = 0; i < list.count; i++) {
        axes[i] = tj_onnx_axis(b, tj_onnx_number(n, list.at[i], "an axis"), rank);
        if (seen >> axes[i] & 1)
            tj_reject(b, "axis %d is named twice", axes[i]);
        seen |= 1U << axes[i];
    }
    return list.count;
}

unsigned tj_onnx_axis_set(tj_onnx_node *n, int input, int rank)
{
    int axes[TJ_MAX_RANK];
    unsigned set = 0;
    for (int i = tj_onnx_axis_list(n, input, rank, axes) - 1; i >= 0; i--)
        set |= 1U << axes[i];
    return set;
}
