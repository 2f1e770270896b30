/* Reductions as C. */
#include <math.h>

#include "codegen/c_text.h"
#include "ir/maps.h"
#include "targets/cpu/element_parts.h"

/* A long sum is taken in blocks of this many steps, so that its rounding error stays small. */
enum { SUM_BLOCK = 256 };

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
    return tj_new_element(e, r->node->out, r->is_vector,
                          tj_spread(e, r->node->out, (tj_element){r->neutral}, r->is_vector));
}

static void add_to_total(tj_emitter *e, const reduction *r, tj_element total, const char *item)
{
    tj_elem elem = r->node->out->type.elem;
    const char *form = tj_is_float(elem) ? tj_float_form(r->fn) : tj_integer_form(r->fn);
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
        const char *item = tj_spread(e, x, tj_emit_element(e, x, &index), r->is_vector);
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

tj_element tj_reduced_element(tj_emitter *e, const tj_node *node, const tj_dims *index)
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
                   has_lanes || tj_varies_by_lane(e, index)};
    bool combines_lanes = elem.kind == TJ_F32
                          || (tj_has_numeric_lanes(e, x) && tj_is_integer(elem)
                              && (elem.kind == TJ_I32 || r.fn == TJ_MIN || r.fn == TJ_MAX));
    if (tj_varies_by_lane(e, index) && (has_lanes || !combines_lanes))
        return TJ_NO_VECTOR_FORM;
    r.neutral = tj_c_literal(e->arena, elem, tj_neutral_cell(r.fn, elem));
    e->shallowest_reduce = (int)tj_min(e->shallowest_reduce, e->scope->depth);
    const char *total = reduce_axes(e, &r, axes, *index, NULL, 0);
    if (!has_lanes)
        return (tj_element){total, r.is_vector};
    int lanes = (int)fmin(tj_dim(x, innermost)->high, e->kernel->isa->lanes);
    return tj_new_element(
        e, node->out, false,
        tj_format(e->arena, "V_ACROSS(v_%s, %s, %d)", tj_op_map[r.fn].name, total, lanes));
}
