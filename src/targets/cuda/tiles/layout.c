#include "targets/cuda/tiles/layout.h"

#include <stdio.h>
#include <string.h>

#include "ir/view.h"
#include "targets/cuda/tiles/operators.h"

static const char *const names[] = {"any",         "splat", "strided",   "strided_row",
                                    "strided_col", "wgmma", "wgmma_row", "wgmma_col"};

tj_layout tj_wgmma_layout(const tj_value *tile)
{
    return (tj_layout){TJ_WGMMA, .columns = (int)tj_dim(tile, -1)->number};
}

tj_layout tj_strided_for(int64_t size, int vector)
{
    while (size % vector)
        vector /= 2;
    return tj_strided(vector);
}

/* Whether rows of a strided matrix always fall on the same threads, or on equal groups of them. */
static bool rows_align(int columns, int vector, int threads)
{
    int runs = columns / vector;
    return runs > 0 && columns % vector == 0 && (threads % runs == 0 || runs % threads == 0);
}

bool tj_layout_fits(tj_layout layout, const tj_value *tile, int threads)
{
    int size = tj_tile_size(tile), v = layout.vector;
    int rows_at_once = threads / TJ_WARPGROUP * TJ_WGMMA_ROWS;
    bool has_vector = v > 0 && v <= TJ_MAX_VECTOR && !(v & (v - 1));
    switch (layout.kind) {
    case TJ_STRIDED: return has_vector && size % v == 0;
    case TJ_STRIDED_ROW: return has_vector && rows_align(layout.columns, v, threads);
    case TJ_STRIDED_COL: return has_vector && rows_align(size, v, threads) && size < v * threads;
    case TJ_WGMMA:
        return tj_equals(tj_dim(tile, -1), layout.columns) && layout.columns % 8 == 0
               && size / layout.columns % rows_at_once == 0;
    case TJ_WGMMA_ROW: return size % rows_at_once == 0;
    case TJ_WGMMA_COL: return size % 8 == 0;
    default: return false;
    }
}

const char *tj_layout_text(tj_arena *arena, tj_layout layout)
{
    if (layout.kind == TJ_STRIDED_ROW)
        return tj_format(arena, "%s(%d,%d)", names[layout.kind], layout.vector, layout.columns);
    return layout.vector ? tj_format(arena, "%s(%d)", names[layout.kind], layout.vector)
                         : names[layout.kind];
}

tj_layout tj_parse_layout(const char *list, int number, const tj_value *tile)
{
    for (; number > 0; number--) {
        list += strcspn(list, " ");
        list += *list == ' ';
    }
    size_t length = strcspn(list, " ");
    int vector = 0, columns = 0;
    sscanf(list + strcspn(list, "( "), "(%4d,%8d", &vector, &columns);
    for (tj_layout_kind kind = TJ_SPLAT; kind <= TJ_WGMMA_COL; kind++) {
        bool is_strided = kind >= TJ_STRIDED && kind <= TJ_STRIDED_COL;
        tj_layout layout = {kind, is_strided ? vector : 0, kind == TJ_STRIDED_ROW ? columns : 0};
        const char *text = tj_layout_text(tile->exprs->arena, layout);
        if (strlen(text) == length && !strncmp(text, list, length))
            return kind == TJ_WGMMA ? tj_wgmma_layout(tile) : layout;
    }
    return (tj_layout){0};
}

static tj_expr position_over(const tj_dims *shape, const tj_dims *index, int begin, int end)
{
    tj_dims sizes = tj_dims_range(shape, begin, end), part = tj_dims_range(index, begin, end);
    return tj_flatten(shape->at[0]->pool, &sizes, &part);
}

bool tj_is_plain_read(const tj_node *node)
{
    return tj_is_view(node) && !tj_attr_int(tj_read_of(node), "padded");
}

tj_folding tj_folding_of(const tj_node *node)
{
    bool reduces = node->op == &tj_op_reduce;
    const tj_value *wide = reduces ? node->in[0] : node->out,
                   *narrow = reduces ? node->out : node->in[0];
    const tj_dims *shape = tj_shape(wide);
    tj_folding folding = {TJ_IRREGULAR, .wide = wide};
    if (!reduces && !tj_is_plain_read(node))
        return folding;
    tj_dims index = tj_axes_over(wide->exprs, shape, 0);
    tj_dims source = reduces ? tj_broadcast_index(narrow, &index) : tj_source_index(node, &index);
    tj_expr position = tj_flatten(wide->exprs, tj_shape(narrow), &source);
    int size = tj_tile_size(wide), kept = tj_tile_size(narrow);
    if (size == kept
        && (node->op->traits & TJ_RELABELS || position == tj_flatten(wide->exprs, shape, &index)))
        return (tj_folding){TJ_SAME_ORDER, 1, wide};
    for (int split = 1, rows = 1; split < shape->count; split++) {
        rows *= (int)shape->at[split - 1]->number;
        if (kept == rows && position == position_over(shape, &index, 0, split))
            return (tj_folding){TJ_PER_ROW, size / rows, wide};
        if (kept == size / rows && position == position_over(shape, &index, split, shape->count))
            return (tj_folding){TJ_PER_COLUMN, kept, wide};
    }
    return folding;
}

tj_layout tj_narrow_layout(tj_layout wide, tj_folding folding, int threads)
{
    bool per_row = folding.kind == TJ_PER_ROW;
    if (folding.kind == TJ_IRREGULAR || !tj_layout_fits(wide, folding.wide, threads))
        return (tj_layout){0};
    if (folding.kind == TJ_SAME_ORDER)
        return wide;
    if (wide.kind == TJ_WGMMA && wide.columns == folding.columns)
        return (tj_layout){per_row ? TJ_WGMMA_ROW : TJ_WGMMA_COL};
    if (wide.kind != TJ_STRIDED || !rows_align(folding.columns, wide.vector, threads))
        return (tj_layout){0};
    if (per_row)
        return (tj_layout){TJ_STRIDED_ROW, wide.vector, folding.columns};
    return folding.columns < wide.vector * threads ? (tj_layout){TJ_STRIDED_COL, wide.vector}
                                                   : wide;
}

tj_layout tj_wide_layout(tj_layout narrow, tj_folding folding, int threads)
{
    tj_layout wide = folding.kind == TJ_SAME_ORDER ? narrow
                     : narrow.vector               ? tj_strided(narrow.vector)
                                                   : tj_wgmma_layout(folding.wide);
    return tj_same_layout(tj_narrow_layout(wide, folding, threads), narrow) ? wide : (tj_layout){0};
}

static tj_expr modulo(tj_expr e, int64_t divisor)
{
    return tj_modulo(e, tj_number(e->pool, divisor));
}

/* scale * a + b */
static tj_expr join(tj_expr a, int64_t scale, tj_expr b)
{
    return tj_plus(tj_scaled(a, scale), b);
}

tj_expr tj_narrow_register(tj_layout wide, tj_folding folding, int threads, tj_expr reg)
{
    if (folding.kind == TJ_SAME_ORDER)
        return reg;
    if (wide.kind == TJ_STRIDED) {
        int64_t per_row = tj_max(wide.vector, folding.columns / threads);
        return folding.kind == TJ_PER_ROW ? tj_over_int(reg, per_row) : modulo(reg, per_row);
    }
    int fragment = folding.columns / 2;
    return folding.kind == TJ_PER_ROW
               ? join(tj_over_int(reg, fragment), 2, modulo(tj_over_int(reg, 2), 2))
               : join(tj_over_int(modulo(reg, fragment), 4), 2, modulo(reg, 2));
}

tj_share tj_share_of(tj_layout layout, int size, int threads)
{
    unsigned all = (unsigned)threads - 1;
    int v = layout.vector;
    switch (layout.kind) {
    case TJ_STRIDED: return (tj_share){(int)tj_ceil_div(size, v * threads) * v, v};
    case TJ_STRIDED_ROW: {
        int sharing = (int)tj_min(layout.columns / v, threads);
        return (tj_share){(int)tj_ceil_div(size, threads / sharing), 1, (unsigned)sharing - 1};
    }
    case TJ_STRIDED_COL: return (tj_share){v, v, all & ~(unsigned)(size / v - 1)};
    case TJ_WGMMA: return (tj_share){size / threads, 2};
    case TJ_WGMMA_ROW: return (tj_share){size * 4 / threads, 1, 3};
    case TJ_WGMMA_COL: return (tj_share){size / 4, 2, all & ~3U};
    default: return (tj_share){1, 1, all};
    }
}

/* Each warp has 16 rows of a tensor core's fragment, and each thread two of those, 8 apart. */
static tj_expr fragment_row(int threads, tj_expr thread, tj_expr reg)
{
    tj_expr own = join(tj_over_int(thread, TJ_WARP), 16, modulo(tj_over_int(thread, 4), 8));
    return join(tj_over_int(reg, 2), threads / 2, join(modulo(reg, 2), 8, own));
}

static tj_expr fragment_column(tj_expr thread, tj_expr reg)
{
    return join(tj_over_int(reg, 2), 8, join(modulo(thread, 4), 2, modulo(reg, 2)));
}

tj_expr tj_position_in(tj_layout layout, int size, int threads, tj_expr thread, tj_expr reg)
{
    int v = layout.vector;
    switch (layout.kind) {
    case TJ_STRIDED: return join(join(tj_over_int(reg, v), threads, thread), v, modulo(reg, v));
    case TJ_STRIDED_ROW: {
        int64_t sharing = tj_min(layout.columns / v, threads);
        return join(reg, threads / sharing, tj_over_int(thread, sharing));
    }
    case TJ_STRIDED_COL: return join(modulo(thread, size / v), v, reg);
    case TJ_WGMMA: {
        tj_folding rows = {TJ_PER_ROW, layout.columns}, columns = {TJ_PER_COLUMN, layout.columns};
        return join(fragment_row(threads, thread, tj_narrow_register(layout, rows, threads, reg)),
                    layout.columns,
                    fragment_column(thread, tj_narrow_register(layout, columns, threads, reg)));
    }
    case TJ_WGMMA_ROW: return fragment_row(threads, thread, reg);
    case TJ_WGMMA_COL: return fragment_column(thread, reg);
    default: return tj_number(reg->pool, 0);
    }
}

int tj_threads_of(const tj_graph *graph)
{
    while (graph->owner && graph->owner->op != &tj_op_grid)
        graph = graph->owner->graph;
    return TJ_WARPGROUP * (graph->owner ? (int)tj_attr_int(graph->owner, "warpgroups") : 1);
}

/* The operand of a region's node that an input starts as; -1 for a step number. */
static int operand_behind(const tj_value *input)
{
    const tj_graph *region = input->node->graph;
    int number = 0;
    while (region->inputs.at[number] != input)
        number++;
    return number + region->owner->input_count - region->inputs.count;
}

tj_value *tj_captured(const tj_value *value)
{
    const tj_node *owner = value->node->graph->owner;
    if (!owner || !tj_is(value, &tj_op_input))
        return NULL;
    bool is_loop = owner->op->atom == TJ_ATOM_SCAN || owner->op->atom == TJ_ATOM_WHILE;
    int operand = operand_behind(value);
    return operand >= (is_loop ? owner->output_count : 0) ? owner->in[operand] : NULL;
}

const tj_value *tj_outermost(const tj_value *value)
{
    for (const tj_value *outer; (outer = tj_captured(value));)
        value = outer;
    return value;
}

tj_value *tj_tile_of(const tj_node *node, int result)
{
    return node->op == &tj_op_tile_store ? node->in[1] : &node->out[result];
}

const char *tj_stated_layouts(const tj_node *node)
{
    bool is_attribute = node->op == &tj_op_layout_cast || node->op == &tj_op_relayout;
    const tj_attr *stated = is_attribute ? tj_attr_of(node, "layout") : tj_note(node, "layout");
    return !stated ? NULL : stated->kind == TJ_ATTR_TEXT ? stated->text : "";
}

static bool is_uniform(const tj_value *constant)
{
    const char *bytes = constant->blob->data;
    size_t size = (size_t)tj_elem_size(constant->type.elem);
    return !memcmp(bytes, bytes + size, constant->blob->size - size);
}

tj_layout tj_layout_of(const tj_value *value)
{
    value = tj_outermost(value);
    if (tj_tile_size(value) == 1 || (value->blob && is_uniform(value)))
        return (tj_layout){TJ_SPLAT};
    if (tj_is(value, &tj_op_input) && value->node->graph->owner)
        value = &value->node->graph->owner->out[operand_behind(value)];
    const char *stated = tj_stated_layouts(value->node);
    return stated ? tj_parse_layout(stated, (int)(value - value->node->out), value)
                  : (tj_layout){0};
}

tj_layout tj_reduced_operand_layout(const tj_node *reduce)
{
    tj_layout layout = tj_layout_of(reduce->in[0]);
    if (layout.kind <= TJ_SPLAT)
        layout = tj_wide_layout(tj_layout_of(reduce->out), tj_folding_of(reduce),
                                tj_threads_of(reduce->graph));
    return layout.kind <= TJ_SPLAT ? tj_strided(1) : layout;
}

bool tj_exchanges(const tj_node *node)
{
    bool reduces = node->op == &tj_op_reduce;
    if (!reduces && node->op != &tj_op_relayout && !tj_read_of(node))
        return false;
    tj_layout from = tj_layout_of(node->in[0]), to = tj_layout_of(node->out);
    if (node->op == &tj_op_relayout)
        return from.kind > TJ_SPLAT && !tj_same_layout(from, to);
    int threads = tj_threads_of(node->graph);
    tj_folding folding = tj_folding_of(node);
    if (reduces)
        return to.kind != TJ_SPLAT
               && !tj_same_layout(
                   tj_narrow_layout(tj_reduced_operand_layout(node), folding, threads), to);
    if (tj_outermost(node->in[0])->blob)
        return false;
    if (from.kind == TJ_SPLAT)
        return !tj_is_plain_read(node);
    return !tj_same_layout(tj_narrow_layout(to, folding, threads), from);
}

int tj_count_relayouts(const tj_graph *program)
{
    tj_nodes nodes = tj_all_nodes(program);
    int count = 0;
    for (int i = 0; i < nodes.count; i++)
        count += tj_exchanges(nodes.at[i]);
    return count;
}
