#include "targets/cuda/panel.h"

#include "ir/view.h"

enum { FIRST_AXIS = 8, ALIGNMENT = 16 };

tj_expr tj_matrix_axis(tj_expr const *sizes, int axis)
{
    return tj_axis(sizes[axis]->pool, FIRST_AXIS + axis, sizes[axis]);
}

tj_dims tj_matrix_index(const tj_matrix *matrix, tj_expr batch, tj_expr outer, tj_expr depth)
{
    const tj_expr values[] = {[FIRST_AXIS] = batch, outer, depth};
    tj_dims index = matrix->index;
    for (int i = 0; i < index.count; i++)
        index.at[i] = tj_substitute(index.at[i], values, TJ_COUNT(values));
    return index;
}

tj_matrix tj_operand_matrix(const tj_contraction *p, int kind)
{
    tj_matrix m = {kind == TJ_ROWS ? p->x : p->w,
                   .sizes = {p->extent[TJ_BATCH], p->extent[kind], p->extent[TJ_DEPTH]}};
    tj_expr outer = tj_matrix_axis(m.sizes, TJ_AT_OUTER);
    m.index = tj_contraction_index(p, m.value, tj_matrix_axis(m.sizes, TJ_AT_BATCH),
                                   kind == TJ_ROWS ? outer : NULL, kind == TJ_ROWS ? NULL : outer,
                                   tj_matrix_axis(m.sizes, TJ_AT_DEPTH));
    return m;
}

tj_strides tj_strides_of(const tj_matrix *matrix)
{
    const tj_strides irregular = {.is_along_depth = true};
    tj_access access;
    if (!tj_find_stored(matrix->value, &matrix->index, &access) || access.bound_count)
        return irregular;
    tj_strides s = {access.base, access.offset};
    for (int i = 0; i < TJ_MATRIX_AXES; i++) {
        tj_expr axis = tj_matrix_axis(matrix->sizes, i);
        s.strides[i] = axis->axes ? tj_slope(access.offset, axis) : tj_number(axis->pool, 0);
        if (!s.strides[i] || s.strides[i]->axes || s.strides[i]->low < 0)
            return irregular;
        s.offset = tj_minus(s.offset, tj_times(s.strides[i], axis));
    }
    s.is_along_depth =
        tj_equals(s.strides[TJ_AT_DEPTH], 1) || !tj_equals(s.strides[TJ_AT_OUTER], 1);
    /* An axis of size 1 may have any stride; a library wants a plausible one. */
    if (tj_equals(matrix->sizes[TJ_AT_OUTER], 1))
        s.strides[TJ_AT_OUTER] =
            tj_scaled(tj_ceil_over(matrix->sizes[TJ_AT_DEPTH], ALIGNMENT), ALIGNMENT);
    return s.offset->axes ? irregular : s;
}

bool tj_is_aligned(const tj_strides *s, tj_elem elem)
{
    if (!s->base || !tj_elem_equal(s->base->type.elem, elem))
        return false;
    int along = s->is_along_depth ? TJ_AT_DEPTH : TJ_AT_OUTER,
        other = TJ_AT_DEPTH + TJ_AT_OUTER - along;
    tj_expr unit = tj_number(s->offset->pool, ALIGNMENT / tj_elem_size(elem));
    return tj_equals(s->strides[along], 1) && s->strides[other]->high > 0
           && tj_equals(tj_modulo(s->offset, unit), 0)
           && tj_equals(tj_modulo(s->strides[other], unit), 0)
           && tj_equals(tj_modulo(s->strides[TJ_AT_BATCH], unit), 0);
}

bool tj_has_aligned_runs(const tj_matrix *matrix, tj_elem elem)
{
    tj_exprs *pool = matrix->value->exprs;
    tj_expr unit = tj_number(pool, ALIGNMENT / tj_elem_size(elem)), within = tj_axis(pool, 1, unit);
    tj_expr run = tj_axis(pool, 0, tj_over(matrix->sizes[TJ_AT_DEPTH], unit));
    tj_dims index = tj_matrix_index(matrix, NULL, NULL, tj_plus(tj_times(run, unit), within));
    tj_access access;
    return tj_find_stored(matrix->value, &index, &access)
           && tj_equals(tj_modulo(tj_minus(access.offset, within), unit), 0);
}

bool tj_can_pack(const tj_matrix *matrix)
{
    return tj_is_constant_view(matrix->value) && tj_is_number(matrix->sizes[TJ_AT_BATCH])
           && tj_is_number(matrix->sizes[TJ_AT_OUTER]) && tj_is_number(matrix->sizes[TJ_AT_DEPTH]);
}

tj_matrix tj_packed(const tj_gpu_kernel *kernel, const tj_matrix *matrix, tj_elem elem,
                    bool along_depth, tj_status *status)
{
    tj_builder scratch = tj_builder_for(tj_graph_new(kernel->call->graph->module)), *b = &scratch;
    b->verbatim = true; /* one pass over the weights at the end, with no copies on the way */
    int along = along_depth ? TJ_AT_DEPTH : TJ_AT_OUTER, other = TJ_AT_DEPTH + TJ_AT_OUTER - along;
    tj_dims shape = TJ_DIMS(matrix->sizes[TJ_AT_BATCH], matrix->sizes[other], matrix->sizes[along]);
    tj_dims index =
        tj_matrix_index(matrix, tj_at(b, 0), tj_at(b, 2 - along_depth), tj_at(b, 1 + along_depth));
    tj_value *runs = tj_read(b, tj_copy_constant_view(b, matrix->value), shape, index);
    int64_t gap = -shape.at[2]->number & (ALIGNMENT / tj_elem_size(elem) - 1);
    runs =
        gap ? tj_pad_axis(b, runs, 2, tj_number(b->exprs, 0), tj_number(b->exprs, gap), 0) : runs;
    tj_matrix packed = *matrix;
    packed.value = tj_computed(b, tj_cast(b, runs, elem));
    packed.sizes[along] = tj_offset(shape.at[2], gap);
    packed.index =
        TJ_DIMS(tj_matrix_axis(packed.sizes, TJ_AT_BATCH), tj_matrix_axis(packed.sizes, other),
                tj_matrix_axis(packed.sizes, along));
    *status = *status ? *status : b->status;
    return b->status ? *matrix : packed;
}

tj_elem tj_factor_type(const tj_node *product)
{
    const tj_module *module = product->graph->module;
    tj_elem elem = product->out->type.elem;
    return !tj_gpu_of(module).is_hopper ? TJ_ELEM(TJ_F32)
           : tj_is_half(elem)           ? elem
                                        : tj_working_type(module);
}

tj_panel tj_panel_new(const tj_gpu_kernel *kernel, tj_elem elem, int slots, int outers, int depth,
                      bool along_depth)
{
    enum { WIDEST_SLAB = 128, SKEW = 4 }; /* which puts the rows of a warp in different banks */
    int rows = along_depth ? outers : depth, columns = along_depth ? depth : outers;
    int slab = tj_is_half(elem) ? (int)tj_min(2 * columns & -(2 * columns), WIDEST_SLAB) : 0;
    tj_dims shape =
        TJ_NUMBERS(kernel->exprs, slots, rows, columns + (!slab && along_depth ? SKEW : 0));
    return (tj_panel){tj_shared_buffer(kernel->b, elem, shape, slab), outers, depth, along_depth};
}

bool tj_stages_ahead(const tj_gpu_kernel *kernel, const tj_matrix *matrix, tj_elem elem)
{
    tj_access access;
    return tj_find_stored(matrix->value, &matrix->index, &access)
           && tj_elem_equal(access.base->type.elem, elem)
           && !tj_is_in_shared_memory(kernel, access.base);
}

/* The index of a tile whose outer axis and depth lie along these axes of the space. */
static tj_dims enter(tj_space *space, const tj_matrix *matrix, tj_corner *at, tj_expr outer_axis,
                     tj_expr depth_axis)
{
    at->outer = tj_plus(at->outer, outer_axis);
    at->depth = tj_plus(at->depth, depth_axis);
    tj_add_guard(space, at->outer, matrix->sizes[TJ_AT_OUTER]);
    tj_add_guard(space, at->depth, matrix->sizes[TJ_AT_DEPTH]);
    return tj_matrix_index(matrix, at->batch, at->outer, at->depth);
}

static tj_value *tile_with_zeros(const tj_space *space, const tj_matrix *matrix,
                                 const tj_dims *index, tj_expr depth, tj_elem elem)
{
    tj_value *tile = tj_element_tile(space, matrix->value, index);
    tj_access access;
    if (!tj_find_stored(matrix->value, index, &access) || (depth->axes & ~access.offset->axes))
        tile = tj_where_within(space, depth, matrix->sizes[TJ_AT_DEPTH], tile,
                               tj_like(space->kernel->b, tile, 0));
    return tj_whole_tile(space, tile, elem);
}

tj_value *tj_matrix_tile(const tj_space *space, const tj_matrix *matrix, tj_corner corner,
                         tj_elem elem)
{
    tj_space inner = *space;
    tj_dims index = enter(&inner, matrix, &corner, tj_row_axis(space), tj_column_axis(space));
    return tile_with_zeros(&inner, matrix, &index, corner.depth, elem);
}

void tj_stage(tj_gpu_kernel *kernel, const tj_panel *panel, tj_expr slot, const tj_matrix *matrix,
              tj_corner corner)
{
    tj_builder *b = kernel->b;
    tj_elem elem = panel->buffer->type.elem;
    bool along = panel->is_along_depth;
    tj_space space = tj_space_new(kernel, along ? panel->outers : panel->depth,
                                  along ? panel->depth : panel->outers);
    tj_expr row = tj_row_axis(&space), column = tj_column_axis(&space);
    tj_dims index = enter(&space, matrix, &corner, along ? row : column, along ? column : row);
    if (!tj_stages_ahead(kernel, matrix, elem)) {
        tj_value *tile = tile_with_zeros(&space, matrix, &index, corner.depth, elem);
        tj_tile_store(b, panel->buffer, tile, (tj_place){TJ_DIMS(slot, row, column)});
        return;
    }
    tj_access access;
    tj_find_stored(matrix->value, &index, &access);
    for (int i = 0; i < access.bound_count; i++)
        tj_add_guard(&space, access.index[i], access.limit[i]);
    tj_place from = {TJ_DIMS(access.offset), space.guards, space.limits};
    tj_value *global = tj_buffer_of(kernel, access.base, &from);
    tj_async_copy(b, global, panel->buffer, TJ_NUMBERS(b->exprs, space.rows, space.columns), from,
                  TJ_DIMS(slot, row, column));
}

void tj_stage_box(tj_gpu_kernel *kernel, const tj_panel *panel, tj_expr slot,
                  const tj_matrix *matrix, tj_corner corner, tj_value *barriers)
{
    tj_strides s = tj_strides_of(matrix);
    bool along_depth = panel->is_along_depth;
    int along = along_depth ? TJ_AT_DEPTH : TJ_AT_OUTER, other = TJ_AT_DEPTH + TJ_AT_OUTER - along;
    const tj_expr origin[] = {corner.batch, corner.outer, corner.depth};
    const int64_t box[] = {1, panel->outers, panel->depth};
    const int order[] = {TJ_AT_BATCH, other, along};
    tj_expr zero = tj_number(kernel->exprs, 0);
    tj_box copy = {.offset = s.offset, .to = TJ_DIMS(slot, zero, zero)};
    for (int i = tj_equals(s.strides[TJ_AT_BATCH], 0); i < TJ_MATRIX_AXES; i++) {
        tj_dims_push(&copy.sizes, matrix->sizes[order[i]]);
        tj_dims_push(&copy.strides, s.strides[order[i]]);
        tj_dims_push(&copy.origin, origin[order[i]]);
        tj_dims_push(&copy.box, tj_number(kernel->exprs, box[order[i]]));
    }
    tj_tensor_copy(kernel->b, tj_buffer_of(kernel, s.base, NULL), panel->buffer, copy, barriers,
                   slot);
}

tj_value *tj_zero_sum(tj_builder *b, int rows, int columns)
{
    return tj_layout_cast(
        b, tj_broadcast(b, tj_scalar(b, TJ_ELEM(TJ_F32), 0), TJ_NUMBERS(b->exprs, rows, columns)),
        "wgmma");
}

/* One step of the depth, as a column or a row of the sum. */
static tj_value *factor(tj_builder *b, const tj_panel *panel, tj_expr slot, int axis, tj_expr step)
{
    tj_expr outer = tj_at(b, axis);
    tj_dims shape = TJ_NUMBERS(b->exprs, axis ? 1 : panel->outers, axis ? panel->outers : 1);
    return tj_tile_load(b, panel->buffer, shape,
                        (tj_place){panel->is_along_depth ? TJ_DIMS(slot, outer, step)
                                                         : TJ_DIMS(slot, step, outer)});
}

static tj_value *multiply_and_add(tj_gpu_kernel *kernel, tj_value *sum, tj_panel a, tj_expr a_slot,
                                  const tj_panel *w, tj_expr w_slot)
{
    enum { UNROLL = 4 };
    tj_builder *b = kernel->b;
    if (!a.buffer->type.is_buffer) {
        tj_value *tile = a.buffer;
        a = tj_panel_new(kernel, tile->type.elem, 1, (int)tj_dim(tile, 0)->number, w->depth, true);
        a_slot = tj_number(b->exprs, 0);
        tj_tile_store(b, a.buffer, tile, (tj_place){TJ_DIMS(a_slot, tj_at(b, 0), tj_at(b, 1))});
    }
    tj_expr step = tj_for_begin(b, tj_number(b->exprs, w->depth), UNROLL, &sum, 1);
    tj_value *column = factor(b, &a, a_slot, 0, step);
    sum = tj_add(b, sum, tj_mul(b, column, factor(b, w, w_slot, 1, step)));
    sum = tj_layout_cast(b, sum, "wgmma");
    tj_for_end(b, &sum);
    return sum;
}

tj_value *tj_multiply(tj_gpu_kernel *kernel, tj_value *sum, const tj_panel *a, tj_expr a_slot,
                      const tj_panel *w, tj_expr w_slot)
{
    if (!tj_is_half(w->buffer->type.elem))
        return multiply_and_add(kernel, sum, *a, a_slot, w, w_slot);
    tj_expr zero = tj_number(kernel->exprs, 0);
    tj_dims a_at = a->buffer->type.is_buffer ? TJ_DIMS(a_slot, zero, zero) : (tj_dims){0};
    return tj_wgmma(kernel->b, sum,
                    (tj_factors){a->buffer, a_at, w->buffer, TJ_DIMS(w_slot, zero, zero),
                                 !w->is_along_depth, w->depth});
}

tj_value *tj_await_sum(tj_gpu_kernel *kernel, tj_value *sum, const tj_panel *w, int pending)
{
    if (tj_is_half(w->buffer->type.elem))
        tj_wgmma_wait(kernel->b, &sum, 1, pending);
    return sum;
}
