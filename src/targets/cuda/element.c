#include "targets/cuda/element.h"

#include "ir/view.h"
#include "jets/group.h"

tj_space tj_space_new(tj_gpu_kernel *kernel, int rows, int columns)
{
    return (tj_space){kernel, rows, columns, .known = TJ_NEW(kernel->arena, tj_known, 1)};
}

tj_space tj_space_inside(const tj_space *space)
{
    tj_space inner = *space;
    inner.known = TJ_NEW(space->kernel->arena, tj_known, 1);
    inner.known->outer = space->known;
    return inner;
}

/* Keeps the guards that depend on no other axes than these. */
static tj_space narrowed(const tj_space *space, uint64_t axes)
{
    tj_space result = *space;
    result.guards.count = result.limits.count = 0;
    for (int i = 0; i < space->guards.count; i++)
        if (!(space->guards.at[i]->axes & ~axes))
            tj_add_guard(&result, space->guards.at[i], space->limits.at[i]);
    return result;
}

tj_space tj_space_with_columns(const tj_space *space, int columns)
{
    tj_space result = narrowed(space, TJ_ROW_BIT);
    result.columns = columns;
    return result;
}

tj_expr tj_row_axis(const tj_space *space)
{
    return tj_axis(space->kernel->exprs, 0, tj_number(space->kernel->exprs, space->rows));
}

tj_expr tj_column_axis(const tj_space *space)
{
    return tj_axis(space->kernel->exprs, 1, tj_number(space->kernel->exprs, space->columns));
}

void tj_add_guard(tj_space *space, tj_expr at, tj_expr limit)
{
    for (int i = 0; i < space->guards.count; i++)
        if (space->guards.at[i] == at && space->limits.at[i] == limit)
            return;
    if (tj_proves_within(at, limit) || (space->lacks_guards |= space->guards.count == TJ_MAX_RANK))
        return;
    tj_dims_push(&space->guards, at);
    tj_dims_push(&space->limits, limit);
}

uint64_t tj_axes_in(const tj_dims *index)
{
    uint64_t axes = 0;
    for (int i = 0; i < index->count; i++)
        axes |= index->at[i]->axes;
    return axes;
}

/* What varies by column fills the tile, which saves broadcasting it. */
static tj_dims shape_for(const tj_space *space, uint64_t axes)
{
    return axes ? TJ_NUMBERS(space->kernel->exprs, space->rows,
                             axes & TJ_COLUMN_BIT ? space->columns : 1)
                : (tj_dims){0};
}

static tj_elem computed_type(const tj_value *value)
{
    return tj_is_half(value->type.elem) ? TJ_ELEM(TJ_F32) : value->type.elem;
}

/* Codes of 8 bits or fewer stay as they are: the graph has their decoding. */
static tj_value *as_computed(tj_builder *b, tj_value *tile)
{
    return tj_cast(b, tile, computed_type(tile));
}

static tj_value *index_tile(const tj_space *space, tj_expr value)
{
    return tj_index(space->kernel->b, shape_for(space, value->axes), value);
}

tj_value *tj_where_within(const tj_space *space, tj_expr at, tj_expr limit, tj_value *tile,
                          tj_value *other)
{
    tj_builder *b = space->kernel->b;
    if (tj_proves_within(at, limit))
        return tile;
    tj_value *position = index_tile(space, at),
             *inside = tj_map2(b, TJ_LESS, position, index_tile(space, limit));
    if (at->low < 0)
        inside = tj_map2(b, TJ_AND, inside,
                         tj_map2(b, TJ_LESS_EQUAL, tj_like(b, position, 0), position));
    return tj_select(b, inside, tile, other);
}

static tj_value *in_type(tj_builder *b, tj_value *tile, tj_elem elem)
{
    bool was_widened = tj_is(tile, &tj_op_map[TJ_CAST]) && tj_is_half(elem)
                       && tile->type.elem.kind == TJ_F32
                       && tj_elem_equal(tile->node->in[0]->type.elem, elem);
    return was_widened ? tile->node->in[0] : tj_cast(b, tile, elem);
}

tj_value *tj_whole_tile(const tj_space *space, tj_value *tile, tj_elem elem)
{
    tj_builder *b = space->kernel->b;
    return tj_broadcast(b, in_type(b, tile, elem),
                        TJ_NUMBERS(b->exprs, space->rows, space->columns));
}

static bool only_widens(const tj_value *value)
{
    return tj_is(value, &tj_op_map[TJ_CAST]) && value->type.elem.kind == TJ_F32
           && tj_is_half(value->node->in[0]->type.elem);
}

bool tj_find_stored(const tj_value *value, const tj_dims *index, tj_access *access)
{
    *access = tj_resolve_views(value, *index, 2 * TJ_MAX_VIEWS);
    while (only_widens(access->base) || tj_is_relabel(access->base->node))
        access->base = access->base->node->in[0];
    return access->bound_count < TJ_MAX_RANK / 2
           && (access->base->blob || tj_is(access->base, &tj_op_input));
}

static tj_place place_of(const tj_space *space, const tj_access *access)
{
    tj_space own = {0}, outer = narrowed(space, access->offset->axes);
    for (int i = 0; i < access->bound_count; i++)
        tj_add_guard(&own, access->index[i], access->limit[i]);
    for (int i = 0; i < outer.guards.count; i++)
        tj_add_guard(&own, outer.guards.at[i], outer.limits.at[i]);
    return (tj_place){TJ_DIMS(access->offset), own.guards, own.limits};
}

static tj_text key_of(const tj_space *space, const tj_value *value, const tj_dims *index,
                      const tj_dims *guards, const tj_dims *limits)
{
    tj_text key = {.arena = space->kernel->arena};
    tj_append(&key, &value, sizeof(tj_value *));
    tj_append(&key, &space->rows, sizeof space->rows);
    tj_append(&key, index->at, (size_t)index->count * sizeof(tj_expr));
    tj_append(&key, guards->at, (size_t)guards->count * sizeof(tj_expr));
    tj_append(&key, limits->at, (size_t)limits->count * sizeof(tj_expr));
    return key;
}

static tj_value *recall(const tj_space *space, const tj_text *key)
{
    tj_value *tile = NULL;
    for (const tj_known *known = space->known; known && !tile; known = known->outer)
        tile = tj_table_get(&known->tiles, key->chars, key->length);
    return tile;
}

static tj_value *remember(const tj_space *space, const tj_text *key, tj_value *tile)
{
    return *tj_table_slot(space->kernel->arena, &space->known->tiles, key->chars, key->length) =
               tile;
}

static tj_value *load(const tj_space *space, const tj_access *access)
{
    tj_gpu_kernel *k = space->kernel;
    if (!access->bound_count && tj_is_scalar(access->base, &(double){0})) {
        tj_tensor scalar = tj_tensor_of(access->base);
        scalar.rank = 0;
        return as_computed(k->b, tj_constant(k->b, &scalar));
    }
    tj_place place = place_of(space, access);
    tj_text key = key_of(space, access->base, &place.index, &place.guards, &place.limits);
    tj_value *tile = recall(space, &key);
    if (tile)
        return tile;
    tj_dims shape = shape_for(space, access->offset->axes | tj_axes_in(&place.guards));
    tj_value *buffer = tj_buffer_of(k, access->base, &place);
    return remember(space, &key, as_computed(k->b, tj_tile_load(k->b, buffer, shape, place)));
}

tj_place tj_place_by_positions(const tj_space *space, const tj_node *node, int first,
                               const tj_dims *index)
{
    tj_gpu_kernel *k = space->kernel;
    int count = node->input_count - first;
    tj_value **positions = TJ_NEW(k->arena, tj_value *, count);
    tj_place place = {*tj_attr_dims(first == 1 ? tj_read_of(node) : node, "index"), space->guards,
                      space->limits, .positions = positions, .position_count = count};
    tj_expr axes[TJ_MAX_AXES];
    for (int i = 0; i < index->count; i++)
        axes[i] = index->at[i];
    for (int i = 0; i < count; i++) {
        tj_dims own = tj_broadcast_index(node->in[first + i], index);
        positions[i] = tj_element_tile(space, node->in[first + i], &own);
        axes[index->count + i] = tj_at(k->b, 2 + i);
    }
    for (int i = 0; i < place.index.count; i++)
        place.index.at[i] = tj_substitute(place.index.at[i], axes, index->count + count);
    if (space->lacks_guards)
        tj_reject(k->b, "a gather lies under more than %d paddings and concats", TJ_MAX_RANK);
    return place;
}

/* Grouping has stored the source, so at most a cast lies between. */
static tj_value *gather(const tj_space *space, const tj_node *node, const tj_dims *index)
{
    tj_gpu_kernel *k = space->kernel;
    const tj_value *source = node->in[0];
    while (only_widens(source) || tj_is_relabel(source->node))
        source = source->node->in[0];
    const tj_value *outer = tj_outer_value(k, source);
    k->launch->mixes_samples |= tj_table_get(&k->launch->made, &outer, sizeof(tj_value *)) != NULL;
    tj_value *buffer =
        tj_pass_argument(k->launch, (tj_argument){outer->blob ? NULL : outer, outer->blob},
                         source->type.elem, *tj_shape(node->in[0]));
    tj_place place = tj_place_by_positions(space, node, 1, index);
    place.fill = tj_attr_float(tj_read_of(node), "fill");
    tj_dims shape = shape_for(space, tj_axes_in(index) | TJ_ROW_BIT);
    return as_computed(k->b, tj_tile_load(k->b, buffer, shape, place));
}

static tj_value *view(const tj_space *space, const tj_node *node, const tj_dims *index)
{
    tj_builder *b = space->kernel->b;
    tj_dims source = tj_source_index(node, index);
    tj_space inner = *space;
    for (unsigned axes = tj_unsafe_axes(node); axes; axes &= axes - 1)
        tj_add_guard(&inner, source.at[__builtin_ctz(axes)],
                     tj_dim(node->in[0], __builtin_ctz(axes)));
    tj_value *tile = tj_element_tile(&inner, node->in[0], &source);
    for (unsigned axes = tj_unsafe_axes(node); axes; axes &= axes - 1) {
        tj_value *fill =
            tj_scalar(b, node->out->type.elem, tj_attr_float(tj_read_of(node), "fill"));
        tile =
            tj_where_within(space, source.at[__builtin_ctz(axes)],
                            tj_dim(node->in[0], __builtin_ctz(axes)), tile, as_computed(b, fill));
    }
    return tile;
}

static tj_value *concat(const tj_space *space, const tj_node *node, const tj_dims *index)
{
    int axis = tj_attr_axis(node, "axis");
    tj_value *tile = NULL;
    tj_dims rest = *index;
    for (int i = 0; i < node->input_count; i++) {
        tj_expr size = tj_dim(node->in[i], axis), at = rest.at[axis];
        if (size->high > 0 && at->high >= 0 && at->low < size->high) {
            tj_space inner = *space;
            tj_add_guard(&inner, at, size);
            tj_value *part = tj_element_tile(&inner, node->in[i], &rest);
            tile = tile ? tj_where_within(space, at, size, part, tile) : part;
        }
        rest.at[axis] = tj_minus(at, size);
    }
    return tile ? tile : tj_scalar(space->kernel->b, computed_type(node->out), 0);
}

static tj_value *numbers(const tj_space *space, const tj_node *node, const tj_dims *index)
{
    const tj_dims *values = tj_attr_dims(node, "values");
    tj_exprs *pool = space->kernel->exprs;
    tj_expr at = tj_flatten(pool, tj_shape(node->out), index);
    tj_value *tile = index_tile(
        space, values->count ? tj_substitute(values->at[0], index->at, index->count) : at);
    for (int i = 1; i < values->count; i++)
        tile =
            tj_where_within(space, at, tj_number(pool, i), tile, index_tile(space, values->at[i]));
    return tj_cast(space->kernel->b, tile, node->out->type.elem);
}

static tj_value *map(const tj_space *space, const tj_node *node, const tj_dims *index)
{
    tj_builder *b = space->kernel->b;
    tj_value *in[3] = {0};
    for (int i = 0; i < node->input_count && i < TJ_COUNT(in); i++) {
        tj_dims own = tj_broadcast_index(node->in[i], index);
        in[i] = tj_element_tile(space, node->in[i], &own);
    }
    if (tj_fn_of(node) == TJ_CAST)
        return as_computed(b, tj_cast(b, in[0], node->out->type.elem));
    if (tj_fn_of(node) == TJ_BITCAST)
        return as_computed(
            b, tj_bitcast(b, in_type(b, in[0], node->in[0]->type.elem), node->out->type.elem));
    return TJ_APPLY(b, node->op, .in = in, .input_count = node->input_count);
}

static tj_value *compute(const tj_space *space, const tj_node *node, const tj_dims *index)
{
    if (tj_read_of(node))
        return (tj_is_view(node) ? view : gather)(space, node, index);
    switch (node->op->atom) {
    case TJ_ATOM_MAP: return map(space, node, index);
    case TJ_ATOM_INDEX: return numbers(space, node, index);
    case TJ_ATOM_CONCAT: return concat(space, node, index);
    case TJ_ATOM_REDUCE: return tj_reduced_tile(space, node, index);
    default:
        return tj_reject(space->kernel->b, "the cuda target has no kernel for %s", node->op->name);
    }
}

tj_value *tj_element_tile(const tj_space *space, const tj_value *value, const tj_dims *index)
{
    tj_value *tile = tj_table_get(&space->kernel->given, &value, sizeof(tj_value *));
    tj_access access;
    if (tile)
        return tile;
    if (tj_find_stored(value, index, &access))
        return load(space, &access);
    tj_space own = narrowed(space, tj_axes_in(index));
    tj_text key = key_of(space, value, index, &own.guards, &own.limits);
    tile = recall(space, &key);
    return tile ? tile : remember(space, &key, compute(&own, value->node, index));
}

void tj_give_tile(tj_gpu_kernel *kernel, const tj_value *value, tj_value *tile)
{
    *tj_table_slot(kernel->arena, &kernel->given, &value, sizeof(tj_value *)) = tile;
}

void tj_store_result(const tj_space *space, const tj_dims *index, const char *layout)
{
    tj_gpu_kernel *k = space->kernel;
    tj_value *tile =
        tj_whole_tile(space, tj_element_tile(space, k->result, index), k->result->type.elem);
    tj_place place = {TJ_DIMS(tj_flatten(k->exprs, tj_shape(k->result), index)), space->guards,
                      space->limits};
    tj_value *buffer = tj_buffer_of(k, k->result, &place);
    tj_tile_store(k->b, buffer, layout ? tj_layout_cast(k->b, tile, layout) : tile, place);
}

void tj_store_through_epilogue(const tj_space *space, tj_value *tile, tj_dims index,
                               const char *layout)
{
    tj_give_tile(space->kernel, space->kernel->anchor->out, tile);
    index = tj_epilogue_index(space->kernel->anchor, index);
    tj_store_result(space, &index, layout);
}
