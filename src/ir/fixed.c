#include "ir/fixed.h"

#include "ir/sources.h"

_Static_assert((int)RT_ROUND_HALF_EVEN == (int)TJ_ROUND_HALF_EVEN
                   && (int)RT_WRAP_SIGN_MAGNITUDE == (int)TJ_WRAP_SIGN_MAGNITUDE,
               "the modes are in the same order");

tj_elem tj_as_fixed(tj_elem type)
{
    int bits = type.kind == TJ_BOOL ? 1 : 8 * tj_elem_size(type);
    return type.kind == TJ_FIXED
               ? type
               : (tj_elem){TJ_FIXED, (uint8_t)bits, (int16_t)bits, tj_is_unsigned(type)};
}

rt_format tj_format_of(tj_elem type)
{
    return (rt_format){type.width, type.is_unsigned, type.rounding, type.overflow,
                       type.saturation_bits};
}

static rt_wide recast(rt_wide raw, int fraction, tj_elem to)
{
    return rt_wide_cast(raw, to.width - to.integer - fraction, tj_format_of(to), &(int){0});
}

static rt_wide raw_of(tj_cell cell, tj_elem elem)
{
    return rt_wide_of(tj_is_unsigned(elem) ? (__int128)cell.u : cell.i);
}

rt_wide tj_to_fixed(tj_cell cell, tj_elem from, tj_elem to)
{
    int exponent = from.integer - from.width;
    rt_wide raw = tj_is_float(from) ? rt_wide_mantissa(cell.f, &exponent) : raw_of(cell, from);
    return recast(raw, -exponent, to);
}

bool tj_cast_plainly(tj_cell *cell, tj_elem from, tj_elem to)
{
    const int fraction = to.width - to.integer, dropped = from.width - from.integer - fraction;
    int64_t raw;
    bool is_exact;
    if (from.kind == TJ_FIXED && dropped >= 0 && dropped < 63) {
        raw = cell->i >> dropped;
        is_exact = !(cell->u & ((UINT64_C(1) << dropped) - 1));
    } else if (from.kind == TJ_FIXED && dropped < 0 && dropped > -63) {
        is_exact = !__builtin_mul_overflow(cell->i, INT64_C(1) << -dropped, &raw);
        if (!is_exact)
            return false;
    } else if (tj_is_float(from) && fabs(tj_times_two_to(cell->f, fraction)) < 0x1p62) {
        raw = (int64_t)tj_times_two_to(cell->f, fraction);
        if (!(is_exact = tj_times_two_to((double)raw, -fraction) == cell->f))
            return false;
    } else {
        return false;
    }
    const int64_t end = INT64_C(1) << tj_min(to.width - !to.is_unsigned, 62);
    if ((!is_exact && to.rounding != TJ_ROUND_DOWN) || raw >= end
        || raw <= (to.is_unsigned ? -1 : -end))
        return false;
    cell->i = raw;
    return true;
}

tj_cell tj_from_fixed(rt_wide raw, tj_elem from, tj_elem to)
{
    const tj_elem whole = {TJ_FIXED, 64, 64, .rounding = TJ_ROUND_TO_ZERO, .overflow = TJ_SATURATE};
    int fraction = from.width - from.integer;
    if (to.kind == TJ_FIXED)
        return (tj_cell){.u = (uint64_t)recast(raw, fraction, to).low};
    if (tj_is_integer(to))
        return tj_convert((tj_cell){.u = (uint64_t)recast(raw, fraction, whole).low},
                          TJ_ELEM(TJ_I64), to);
    long double value = rt_wide_value(raw, -fraction);
    return tj_convert((tj_cell){.f = to.kind == TJ_F32 ? (float)value : (double)value},
                      TJ_ELEM(TJ_F64), to);
}

static tj_cell cell_at(const tj_tensor *tensor, int64_t position)
{
    tj_cell cell;
    tj_load_cells(tensor->elem, tensor->blob->data, position, 1, 1, &cell);
    return cell;
}

rt_wide tj_raw_at(const tj_tensor *tensor, int64_t position)
{
    return tj_is_wide(tensor->elem) ? ((const rt_wide *)tensor->blob->data)[position]
                                    : raw_of(cell_at(tensor, position), tensor->elem);
}

static void put_raw(tj_tensor *tensor, int64_t position, rt_wide raw)
{
    if (tj_is_wide(tensor->elem))
        ((rt_wide *)tensor->blob->data)[position] = raw;
    else
        tj_store_cells(tensor->elem, tensor->blob->data, position, 1, 1,
                       &(tj_cell){.u = (uint64_t)raw.low});
}

bool tj_is_wide_atom(const tj_node *atom)
{
    return tj_is_wide(atom->out->type.elem)
           || (atom->input_count && tj_is_wide(atom->in[0]->type.elem));
}

static rt_wide combine(tj_fn fn, rt_wide x, rt_wide y)
{
    switch (fn) {
    case TJ_ADD: return rt_wide_add(x, y);
    case TJ_SUB: return rt_wide_sub(x, y);
    case TJ_MUL: return rt_wide_mul(x, y);
    case TJ_MIN: return rt_wide_less(x, y) ? x : y;
    case TJ_MAX: return rt_wide_less(x, y) ? y : x;
    case TJ_EQUAL: return rt_wide_of(rt_wide_equal(x, y));
    case TJ_LESS: return rt_wide_of(rt_wide_less(x, y));
    case TJ_LESS_EQUAL: return rt_wide_of(!rt_wide_less(y, x));
    default: return rt_wide_of(fn == TJ_NOT && rt_wide_equal(x, rt_wide_of(0)));
    }
}

static void run_cast(const tj_tensor *x, tj_tensor *result)
{
    for (int64_t i = 0, count = tj_tensor_count(result); i < count; i++) {
        if (!tj_is_wide(x->elem)) {
            put_raw(result, i, tj_to_fixed(cell_at(x, i), x->elem, result->elem));
        } else if (tj_is_wide(result->elem)) {
            put_raw(result, i,
                    recast(tj_raw_at(x, i), x->elem.width - x->elem.integer, result->elem));
        } else {
            tj_cell cell = tj_from_fixed(tj_raw_at(x, i), x->elem, result->elem);
            tj_store_cells(result->elem, result->blob->data, i, 1, 1, &cell);
        }
    }
}

/* The position in `x` of an element of the tensor that it broadcasts to. */
static int64_t position_in(const tj_tensor *x, const tj_tensor *whole, int64_t position)
{
    int64_t own = 0, stride = 1;
    for (int back = 1; back <= x->rank; back++) {
        own += position % x->dims[x->rank - back] * stride;
        stride *= x->dims[x->rank - back];
        position /= whole->dims[whole->rank - back];
    }
    return own;
}

static void run_map(const tj_node *map, const tj_tensor *in, tj_tensor *result)
{
    tj_fn fn = tj_fn_of(map);
    for (int64_t i = 0, count = tj_tensor_count(result); i < count; i++) {
        rt_wide raw[3] = {0};
        for (int k = 0; k < map->input_count && k < TJ_COUNT(raw); k++) {
            raw[k] = tj_raw_at(&in[k], position_in(&in[k], result, i));
            if (fn <= TJ_SUB) /* aligns the points */
                raw[k] = recast(raw[k], in[k].elem.width - in[k].elem.integer, result->elem);
        }
        put_raw(result, i, fn == TJ_SELECT ? raw[raw[0].low ? 1 : 2] : combine(fn, raw[0], raw[1]));
    }
}

static void run_reduce(tj_fn fn, const tj_tensor *x, tj_tensor *result)
{
    rt_format type = {result->elem.width, result->elem.is_unsigned};
    for (int64_t i = 0, count = tj_tensor_count(result); i < count; i++)
        put_raw(result, i, fn == TJ_ADD ? rt_wide_of(0) : rt_wide_limit(type, fn == TJ_MAX));
    for (int64_t i = 0, count = tj_tensor_count(x); i < count; i++) {
        int64_t total = position_in(result, x, i);
        put_raw(result, total, combine(fn, tj_raw_at(result, total), tj_raw_at(x, i)));
    }
}

static tj_status run_move(tj_machine *m, const tj_node *atom, const tj_tensor *in,
                          tj_tensor *result)
{
    tj_tensor sources;
    TJ_TRY(tj_find_sources(m, atom, in, NULL, &sources));
    for (int64_t i = 0, count = tj_tensor_count(result); i < count; i++) {
        tj_place_in source = tj_source_at(&sources, i);
        put_raw(result, i,
                source.operand >= 0 ? tj_raw_at(&in[source.operand], source.position)
                                    : tj_to_fixed((tj_cell){.f = tj_attr_float(atom, "fill")},
                                                  TJ_ELEM(TJ_F64), result->elem));
    }
    tj_blob_drop(sources.blob);
    return TJ_OK;
}

tj_status tj_run_wide(tj_machine *m, const tj_node *atom, const tj_tensor *in, tj_tensor *result)
{
    if (atom->op == &tj_op_map[TJ_CAST])
        run_cast(in, result);
    else if (atom->op->atom == TJ_ATOM_MAP)
        run_map(atom, in, result);
    else if (atom->op == &tj_op_reduce)
        run_reduce(tj_fn_of(atom), in, result);
    else
        return run_move(m, atom, in, result);
    return TJ_OK;
}
