/* Reading the operands that decide a shape.
 *
 * The builder folds integer arithmetic on sizes by itself. Exporters also take sizes through
 * floats, as in floor(float(height) * 0.5); those chains are followed here, as exact fractions. */
#include <math.h>

#include "import/onnx/node.h"

enum { MAX_STEPS = 256, MAX_BELOW = 1 << 20, EXACT_IN_F32 = 1 << 24 };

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

static tj_onnx_fraction follow(tj_builder *b, const tj_value *value, int64_t position, int *steps);

static tj_onnx_fraction follow_map(tj_builder *b, const tj_node *map, int64_t position, int *steps)
{
    tj_onnx_fraction operands[2];
    for (int i = 0; i < 2; i++) {
        const tj_value *x = map->in[i < map->input_count ? i : 0];
        bool is_single = tj_equals(tj_count(x), 1);
        if (!is_single && tj_count(x) != tj_count(map->out))
            return unknown;
        operands[i] =
            i < map->input_count ? follow(b, x, is_single ? 0 : position, steps) : operands[0];
        if (!operands[i].above)
            return unknown;
    }
    tj_onnx_fraction result = combine(tj_fn_of(map), operands[0], operands[1]);
    tj_kind kind = map->out->type.elem.kind;
    if (!result.above || (kind != TJ_I32 && kind != TJ_I64 && kind > TJ_F64))
        return unknown;
    tj_require(b, tj_offset(tj_scaled(result.above, -1), EXACT_IN_F32),
               "the size %s is too large to compute in floats", tj_expr_text(result.above));
    return kind > TJ_F64 ? truncated(result) : result;
}

static tj_onnx_fraction follow_read(tj_builder *b, const tj_node *node, int64_t position,
                                    int *steps)
{
    const tj_node *read = tj_read_of(node);
    if (!read || read->input_count != 1 || tj_attr_int(read, "padded"))
        return unknown;
    tj_dims index = tj_unflatten(tj_shape(node->out), tj_number(b->exprs, position));
    tj_expr source = tj_flatten(b->exprs, tj_shape(node->in[0]), tj_attr_dims(read, "index"));
    source = tj_substitute(source, index.at, index.count);
    return tj_is_number(source) ? follow(b, node->in[0], source->number, steps) : unknown;
}

static tj_onnx_fraction follow(tj_builder *b, const tj_value *value, int64_t position, int *steps)
{
    const tj_node *node = value->node;
    if (--*steps < 0 || !tj_dims_static(tj_shape(value)) || position < 0
        || position >= tj_count(value)->number)
        return unknown;
    tj_dims contents;
    if (value->blob)
        return stored_element(value, position);
    if (tj_known_contents(value, &contents))
        return whole(contents.at[position]);
    if (node->op->atom == TJ_ATOM_MAP)
        return follow_map(b, node, position, steps);
    if (node->op != &tj_op_concat || tj_attr_axis(node, "axis") != 0)
        return follow_read(b, node, position, steps);
    int part = 0;
    for (; position >= tj_count(node->in[part])->number; part++)
        position -= tj_count(node->in[part])->number;
    return follow(b, node->in[part], position, steps);
}

tj_onnx_fraction tj_onnx_element(tj_builder *b, const tj_value *value, int64_t position,
                                 const char *name)
{
    tj_onnx_fraction element = follow(b, value, position, &(int){MAX_STEPS});
    if (element.above)
        return element;
    tj_reject(b,
              "\"%s\" must follow from constants and the sizes of inputs; shapes that depend "
              "on data are not supported",
              name);
    return whole(tj_number(b->exprs, 1));
}

tj_onnx_sizes tj_onnx_long_list(tj_onnx_node *n, int input, const char *name)
{
    tj_builder *b = n->scope->b;
    tj_arena *scratch = &n->scope->model->scratch;
    const tj_value *value = input == TJ_ONNX_NO_INPUT ? NULL : n->in[input];
    const TjOnnx__Attribute *attribute = value ? NULL : tj_onnx_attribute(n, name, TJ_ONNX_INTS);
    tj_onnx_sizes list = {0};
    for (size_t i = 0; attribute && i < attribute->n_ints; i++)
        TJ_PUSH(scratch, list, tj_number(b->exprs, attribute->ints[i]));
    if (value && !tj_is_integer(value->type.elem))
        tj_reject(b, "\"%s\" must hold integers", name);
    if (value && !tj_dims_static(tj_shape(value)))
        tj_reject(b, "\"%s\" must have a fixed length", name);
    for (int64_t i = 0; value && !b->status && i < tj_count(value)->number; i++)
        TJ_PUSH(scratch, list, tj_onnx_element(b, value, i, name).above);
    return list;
}

tj_dims tj_onnx_list(tj_onnx_node *n, int input, const char *name)
{
    tj_onnx_sizes list = tj_onnx_long_list(n, input, name);
    if (list.count > TJ_MAX_RANK)
        tj_reject(n->scope->b, "\"%s\" exceeds the limit of %d axes", name, TJ_MAX_RANK);
    tj_dims dims = {0};
    for (int i = 0; i < list.count && i < TJ_MAX_RANK; i++)
        tj_dims_push(&dims, list.at[i]);
    return dims;
}

int64_t tj_onnx_number(tj_builder *b, tj_expr size, const char *name)
{
    if (tj_is_number(size))
        return size->number;
    tj_reject(b, "%s must be fixed, but is %s; pin the shapes of the inputs", name,
              tj_expr_text(size));
    return 1;
}

int tj_onnx_axis_list(tj_onnx_node *n, int input, int rank, int axes[TJ_MAX_RANK])
{
    tj_builder *b = n->scope->b;
    tj_dims list = tj_onnx_list(n, input, "axes");
    unsigned seen = 0;
    for (int i = 0; i < list.count; i++) {
        axes[i] = tj_onnx_axis(b, tj_onnx_number(b, list.at[i], "an axis"), rank);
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
