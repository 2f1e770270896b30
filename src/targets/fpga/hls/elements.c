/* The code for one element of a value: it is read from an array, or pulled through maps and reads.
 */
#include <math.h>
#include <string.h>

#include "ir/view.h"
#include "targets/fpga/hls/layer.h"

tj_hls_place *tj_hls_place_of(tj_hls_layer *layer, const tj_value *value)
{
    void **slot = tj_table_slot(layer->arena, &layer->places, (const void *)&value, sizeof(void *));
    if (!*slot) {
        tj_hls_place *place = TJ_NEW(layer->arena, tj_hls_place, 1);
        place->constant = value->blob ? value : NULL;
        *slot = place;
    }
    return *slot;
}

const tj_dims *tj_hls_prefix(tj_hls_layer *layer, const tj_value *value)
{
    return &layer->prefix[tj_hls_place_of(layer, value)->phase];
}

static tj_dims held_shape(tj_hls_layer *layer, const tj_value *value)
{
    return tj_dims_range(tj_shape(value), tj_hls_prefix(layer, value)->count, tj_rank(value));
}

const char *tj_hls_type_of(tj_hls_layer *layer, const tj_value *value)
{
    tj_hls_place *place = tj_hls_place_of(layer, value);
    if (place->type)
        return place->type;
    if (tj_read_of(value->node))
        return place->type = tj_hls_type_of(layer, value->node->in[0]);
    const char *role = tj_text_note(value->node, "role", NULL);
    place->type = tj_hls_type(layer->design, value->type.elem);
    if (role && value->type.elem.kind == TJ_FIXED)
        place->type = tj_hls_typedef(
            layer->design, tj_format(layer->arena, "%s%d", role, layer->index), place->type);
    return place->type;
}

static const char *new_array(tj_hls_layer *layer, const tj_value *value)
{
    tj_dims shape = held_shape(layer, value);
    int64_t count = tj_product(value->exprs, &shape)->number, channels = tj_hls_channels(value);
    const char *type = tj_hls_type_of(layer, value);
    if (!layer->buffers || count <= channels)
        return tj_hls_registers(layer, type, "a", count);
    const char *name = tj_hls_variable(layer, "a");
    tj_hls_line(layer, "%s %s[%" PRId64 "];", type, name, count);
    if (channels > 1)
        tj_hls_line(layer, "#pragma HLS ARRAY_PARTITION variable=%s cyclic factor=%" PRId64, name,
                    channels);
    return name;
}

const char *tj_hls_declare(tj_hls_layer *layer, const tj_value *value)
{
    const char *name = new_array(layer, value);
    return tj_hls_place_of(layer, value)->array = name;
}

const int64_t *tj_hls_raw(const tj_value *constant)
{
    return constant->blob->data;
}

static const char *literal(tj_hls_layer *layer, const char *type, tj_elem elem, tj_cell cell)
{
    if (elem.kind != TJ_FIXED)
        return tj_format(layer->arena, "%" PRId64, cell.i);
    if (tj_hls_fits_double(cell.i))
        return tj_format(layer->arena, "%s(%s)", type, tj_hls_decimal(layer->arena, elem, cell.i));
    int64_t low = cell.i % (INT64_C(1) << 32);
    return tj_format(layer->arena, "%s(%s + %s)", type,
                     literal(layer, type, elem, (tj_cell){.i = cell.i - low}),
                     literal(layer, type, elem, (tj_cell){.i = low}));
}

const char *tj_hls_fill(tj_hls_layer *layer, const tj_value *value, double fill)
{
    const char *type = tj_hls_type_of(layer, value);
    tj_elem elem = value->type.elem;
    if (!tj_is_wide(elem))
        return literal(layer, type, elem, tj_convert((tj_cell){.f = fill}, TJ_ELEM(TJ_F64), elem));
    fill = isinf(fill) ? copysign(ldexp(1, elem.integer + 1), fill) : fill;
    return tj_format(layer->arena, "%s(%.17e)", type, fill);
}

/* A table of positions or of truths, which is no weight. */
static const char *local_table(tj_hls_layer *layer, const tj_value *value, const tj_value *constant)
{
    tj_text numbers = {.arena = layer->arena};
    for (int64_t i = 0; i < tj_hls_count(value); i++) {
        tj_cell cell;
        if (constant)
            tj_load_cells(value->type.elem, constant->blob->data, i, 1, 1, &cell);
        else
            cell.i = tj_attr_dims(value->node, "values")->at[i]->number;
        tj_print(&numbers, "%s%" PRId64, !i ? "" : i % 16 ? ", " : ",\n    ", cell.i);
    }
    const char *name =
        tj_hls_name(layer->design, tj_format(layer->arena, "positions%d", layer->index));
    tj_print(&layer->design->parameters, "static const %s %s[] = {\n    %s};\n",
             tj_hls_type_of(layer, value), name, tj_string(&numbers));
    return name;
}

static const char *constant_array(tj_hls_layer *layer, const tj_value *constant)
{
    tj_hls_place *place = tj_hls_place_of(layer, constant);
    if (place->array)
        return place->array;
    if (constant->type.elem.kind != TJ_FIXED)
        return place->array = local_table(layer, constant, constant);
    tj_hls_weights weights = {.role = tj_text_note(constant->node, "role", "constant"),
                              .layer_index = layer->index,
                              .elem = constant->type.elem,
                              .raw = tj_hls_raw(constant),
                              .count = tj_hls_count(constant),
                              .is_port = tj_int_note(constant->node, "port", 0)};
    return place->array = tj_hls_write_weights(layer->design, weights).name;
}

const char *tj_hls_slot(tj_hls_layer *layer, const char *array, const tj_value *value,
                        const tj_dims *index)
{
    tj_dims shape = held_shape(layer, value);
    tj_dims own = tj_dims_range(index, index->count - shape.count, index->count);
    return tj_format(layer->arena, "%s[%s]", array,
                     tj_hls_expr(layer, tj_flatten(value->exprs, &shape, &own)));
}

static const char *constant_at(tj_hls_layer *layer, const tj_value *constant, const tj_dims *index)
{
    if (tj_hls_count(constant) > 1 || tj_int_note(constant->node, "port", 0))
        return tj_hls_slot(layer, constant_array(layer, constant), constant, index);
    tj_cell cell;
    tj_load_cells(constant->type.elem, constant->blob->data, 0, 1, 1, &cell);
    return literal(layer, tj_hls_type_of(layer, constant), constant->type.elem, cell);
}

static const char *define(tj_hls_layer *layer, const tj_value *value, const char *code)
{
    const char *name = tj_hls_variable(layer, "v");
    tj_hls_line(layer, "const %s %s = %s;", tj_hls_type_of(layer, value), name, code);
    return name;
}

const char *tj_hls_cast(tj_hls_layer *layer, const char *code, const tj_value *from,
                        const tj_value *to)
{
    tj_elem source = from->type.elem, target = to->type.elem;
    const char *type = tj_hls_type_of(layer, to);
    if (tj_elem_equal(source, target))
        return code;
    if (source.kind != TJ_FIXED && target.kind != TJ_FIXED)
        return tj_format(layer->arena, "%s(%s)", type, code);
    if (source.kind != TJ_FIXED)
        code = tj_format(layer->arena, "%s(%s)", tj_hls_plain_type(layer->design, 32, 32, false),
                         code);
    if (target.kind == TJ_FIXED)
        return tj_format(layer->arena, "nnet::cast<%s>(%s)", type, code);
    if (target.kind == TJ_BOOL)
        return tj_format(layer->arena, "%s != %s", code, tj_hls_fill(layer, from, 0));
    tj_elem whole = {TJ_FIXED, 32, 32, .rounding = TJ_ROUND_TO_ZERO, .overflow = TJ_SATURATE};
    if (tj_fraction_bits(source) || source.width > 31)
        code =
            tj_format(layer->arena, "nnet::cast<%s>(%s)", tj_hls_type(layer->design, whole), code);
    return tj_format(layer->arena, "%s.to_int()", code);
}

/* Over the operands A, B and C. The vendors' types make sums and products exact by themselves. */
static const char *const formulas[TJ_FN_COUNT] = {
    [TJ_ADD] = "A + B",          [TJ_SUB] = "A - B",         [TJ_MUL] = "A * B",
    [TJ_MIN] = "A < B ? A : B",  [TJ_MAX] = "A < B ? B : A", [TJ_NEG] = "-A",
    [TJ_ABS] = "A < 0 ? -A : A", [TJ_EQUAL] = "A == B",      [TJ_LESS] = "A < B",
    [TJ_LESS_EQUAL] = "A <= B",  [TJ_NOT] = "A == 0",        [TJ_AND] = "A & B",
    [TJ_OR] = "A | B",           [TJ_XOR] = "A ^ B",         [TJ_SELECT] = "A ? B : C",
};

static const char *map_at(tj_hls_layer *layer, const tj_node *map, const tj_dims *index)
{
    const char *operands[3] = {0}, *formula = formulas[tj_fn_of(map)];
    for (int i = 0; i < map->input_count; i++) {
        tj_dims own = tj_broadcast_index(map->in[i], index);
        operands[i] = tj_hls_at(layer, map->in[i], &own);
    }
    if (tj_fn_of(map) == TJ_CAST)
        return define(layer, map->out, tj_hls_cast(layer, operands[0], map->in[0], map->out));
    if (!formula) {
        tj_hls_refuse(layer->design, "%s is no part of a fixed-point graph", map->op->name);
        return "0";
    }
    tj_text code = {.arena = layer->arena};
    for (; *formula; formula++) {
        const char *operand = *formula >= 'A' && *formula <= 'C' ? operands[*formula - 'A'] : NULL;
        if (operand)
            tj_print(&code, *operand == '-' ? "(%s)" : "%s", operand);
        else
            tj_append(&code, formula, 1);
    }
    return define(layer, map->out, tj_string(&code));
}

const char *tj_hls_padded_at(tj_hls_layer *layer, const tj_value *value, const tj_dims *index,
                             double fill)
{
    const char *inside = tj_hls_inside(layer, index, tj_shape(value));
    if (!inside)
        return tj_hls_at(layer, value, index);
    const char *name = tj_hls_variable(layer, "v");
    tj_hls_line(layer, "%s %s = %s;", tj_hls_type_of(layer, value), name,
                tj_hls_fill(layer, value, fill));
    tj_hls_depth outside = tj_hls_here(layer);
    tj_hls_open(layer, "if (%s)", inside);
    tj_hls_line(layer, "%s = %s;", name, tj_hls_at(layer, value, index));
    tj_hls_back_to(layer, outside);
    return name;
}

static int64_t size_chosen_by(const tj_node *read, int axis)
{
    const tj_dims *index = tj_attr_dims(read, "index");
    for (int i = 0; i < index->count; i++)
        if (index->at[i]->axes >> axis & 1)
            return tj_dim(read->in[0], i)->number;
    return 1;
}

static const char *read_at(tj_hls_layer *layer, const tj_node *node, const tj_dims *index)
{
    const tj_node *read = tj_read_of(node);
    const char *positions[TJ_MAX_RANK + 1];
    for (int i = 1; i < node->input_count; i++) {
        tj_dims own = tj_broadcast_index(node->in[i], index);
        positions[i] = tj_hls_at(layer, node->in[i], &own);
    }
    tj_hls_depth outside = tj_hls_here(layer);
    tj_expr axes[2 * TJ_MAX_RANK];
    memcpy((void *)axes, (const void *)index->at, sizeof index->at);
    for (int i = 1; i < node->input_count; i++) {
        int64_t size = size_chosen_by(read, index->count + i - 1);
        const char *at =
            tj_int_note(node, "inside", 0)
                ? positions[i]
                : tj_format(layer->arena, "nnet::position(%s, %" PRId64 ")", positions[i], size);
        axes[index->count + i - 1] = tj_hls_axis(layer, at, size);
    }
    tj_dims source = *tj_attr_dims(read, "index");
    for (int i = 0; i < source.count; i++)
        source.at[i] = tj_substitute(source.at[i], axes, index->count + node->input_count - 1);
    const char *code = tj_attr_int(read, "padded") ? tj_hls_padded_at(layer, node->in[0], &source,
                                                                      tj_attr_float(read, "fill"))
                                                   : tj_hls_at(layer, node->in[0], &source);
    if (node->input_count > 1)
        tj_hls_back_to(layer, outside); /* the next read gives these axes another meaning */
    return code;
}

static const char *index_at(tj_hls_layer *layer, const tj_value *value, const tj_dims *index)
{
    const tj_dims *values = tj_attr_dims(value->node, "values");
    if (values->count != 1)
        return tj_hls_slot(layer, local_table(layer, value, NULL), value, index);
    tj_expr own = tj_substitute(values->at[0], index->at, index->count);
    return define(layer, value, tj_hls_expr(layer, own));
}

const char *tj_hls_at(tj_hls_layer *layer, const tj_value *value, const tj_dims *index)
{
    const tj_hls_place *place = tj_hls_place_of(layer, value);
    if (place->constant)
        return constant_at(layer, place->constant, index);
    if (place->array)
        return tj_hls_slot(layer, place->array, value, index);
    for (int i = layer->elements.count - 1; i >= 0; i--) {
        const tj_hls_element *known = &layer->elements.at[i];
        if (known->value == value && tj_dims_equal(&known->index, index))
            return known->code;
    }
    const tj_node *node = value->node;
    const char *code = "0";
    if (node->op->atom == TJ_ATOM_MAP)
        code = map_at(layer, node, index);
    else if (node->op == &tj_op_index)
        code = index_at(layer, value, index);
    else if (tj_read_of(node))
        code = read_at(layer, node, index);
    TJ_PUSH(layer->arena, layer->elements, (tj_hls_element){value, *index, code});
    return code;
}

void tj_hls_copy_to(tj_hls_layer *layer, const char *array, const tj_value *value)
{
    tj_hls_depth outside = tj_hls_here(layer);
    tj_dims index = *tj_hls_prefix(layer, value);
    tj_hls_extend(layer, &index, tj_shape(value), 0);
    const char *element = tj_hls_at(layer, value, &index);
    tj_hls_line(layer, "%s = %s;", tj_hls_slot(layer, array, value, &index), element);
    tj_hls_back_to(layer, outside);
}

const char *tj_hls_array_of(tj_hls_layer *layer, const tj_value *value)
{
    const tj_hls_place *place = tj_hls_place_of(layer, value);
    if (place->constant)
        return constant_array(layer, place->constant);
    if (place->array)
        return place->array;
    const char *array = new_array(layer, value);
    tj_hls_copy_to(layer, array, value);
    return array;
}
