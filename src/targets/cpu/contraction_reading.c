/* Which contractions are products, and how their rows are read. */
#include "ir/view.h"
#include "targets/cpu/contraction.h"

enum { MAX_ZEROS = 1 << 24 };

/* A constant that is broadcast along an open part of the depth has no packed form yet. */
bool tj_is_packed_ahead(const tj_contraction *p)
{
    return tj_is_constant_view(p->w) && tj_is_number(p->extent[TJ_DEPTH]);
}

int tj_elements_in_word(const tj_contraction *p)
{
    return (int)sizeof(float) / tj_elem_size(p->x->type.elem);
}

tj_expr tj_words_for(const tj_contraction *p, tj_expr elements)
{
    return tj_ceil_over(elements, tj_elements_in_word(p));
}

/* Tries runs over the depth's axes from `first` on, each cut into `pieces`. */
static bool try_reading(const tj_contraction *p, int views, int first, int64_t pieces,
                        tj_reading *r)
{
    tj_exprs *pool = p->x->exprs;
    tj_dims outer = tj_dims_range(&p->sizes[TJ_DEPTH], 0, first),
            inner = tj_dims_range(&p->sizes[TJ_DEPTH], first, TJ_MAX_RANK);
    *r = (tj_reading){.taps = tj_scaled(tj_product(pool, &outer), pieces),
                      .run = tj_over_int(tj_product(pool, &inner), pieces)};
    r->batch = tj_axis(pool, TJ_BATCH_AXIS, p->extent[TJ_BATCH]);
    r->row = tj_axis(pool, TJ_ROW_AXIS, p->extent[TJ_ROWS]);
    r->tap = tj_axis(pool, TJ_TAP_AXIS, r->taps);
    tj_expr k = tj_axis(pool, TJ_RUN_AXIS, r->run), zero = tj_number(pool, 0);
    tj_dims digits[TJ_AXIS_KINDS] = {tj_unflatten(&p->sizes[TJ_BATCH], r->batch),
                                     tj_unflatten(&p->sizes[TJ_ROWS], r->row),
                                     tj_unflatten(&p->sizes[TJ_COLUMNS], zero),
                                     tj_unflatten(&outer, tj_over_int(r->tap, pieces))};
    tj_dims in_run = tj_unflatten(
        &inner, tj_plus(tj_times(tj_modulo(r->tap, tj_number(pool, pieces)), r->run), k));
    for (int i = 0; i < in_run.count; i++)
        tj_dims_push(&digits[TJ_DEPTH], in_run.at[i]);
    tj_dims index = tj_join_digits(p, digits);
    r->access = tj_resolve_views(p->x, tj_broadcast_index(p->x, &index), views);
    r->stride = k->axes ? tj_slope(r->access.offset, k) : zero;
    for (int i = 0; i < r->access.bound_count; i++)
        if (r->access.index[i]->axes & k->axes)
            return false;
    if (!r->stride || r->stride->axes || r->stride->low < 0)
        return false;
    r->access.offset = tj_minus(r->access.offset, tj_times(r->stride, k));
    return !r->access.bound_count || tj_times(r->run, r->stride)->high < MAX_ZEROS;
}

tj_reading tj_find_reading(const tj_contraction *p, int views, int64_t pieces)
{
    tj_reading r;
    for (int first = 0;
         !try_reading(p, views, first, first < p->sizes[TJ_DEPTH].count ? pieces : 1, &r);)
        first++;
    return r;
}

static tj_expr innermost_depth(const tj_contraction *p)
{
    tj_expr size = tj_number(p->x->exprs, 1);
    for (int i = 0; i < p->sizes[TJ_DEPTH].count; i++)
        size = tj_equals(p->sizes[TJ_DEPTH].at[i], 1) ? size : p->sizes[TJ_DEPTH].at[i];
    return size;
}

bool tj_cpu_has_product_shape(const tj_contraction *p, bool has_weights)
{
    int innermost = tj_last_long_axis(tj_shape(p->node->out));
    /* Packing at run time pays only if several rows share it. */
    return p->kind[innermost] == TJ_COLUMNS && p->extent[TJ_DEPTH]->high > 0
           && tj_count(p->node->out)->high > 0
           && (p->extent[TJ_ROWS]->high > 1 || (has_weights && tj_is_number(p->extent[TJ_DEPTH])));
}

bool tj_cpu_is_product(const tj_node *contract)
{
    if (contract->out->type.elem.kind != TJ_F32 || !tj_rank(contract->out))
        return false;
    tj_contraction p = tj_contraction_of(contract);
    return tj_cpu_has_product_shape(&p, tj_is_constant_view(p.w));
}

/* Reads through as many views as leave whole runs, close together unless they are very short. */
void tj_cpu_product_demand(const tj_node *contract, tj_values *stored)
{
    tj_contraction p = tj_contraction_of(contract);
    tj_expr channels = innermost_depth(&p);
    tj_reading r;
    for (int views = TJ_MAX_VIEWS; views >= 0; views--) {
        r = tj_find_reading(&p, views, 1);
        bool is_whole = !tj_equals(r.run, 1) || channels->high <= TJ_FEW_CHANNELS;
        bool may_skip = tj_elements_in_word(&p) == 1
                        && (channels->high <= TJ_FEW_CHANNELS || p.extent[TJ_COLUMNS]->high <= 64);
        if (is_whole && (r.stride->high <= 1 || may_skip))
            break;
    }
    /* The Winograd generator reads a concat in place. */
    if (!tj_is(r.access.base, &tj_op_concat) || !tj_cpu_suits_winograd(contract))
        TJ_PUSH(p.x->exprs->arena, *stored, (tj_value *)r.access.base);
}
