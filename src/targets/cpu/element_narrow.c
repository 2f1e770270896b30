/* The vector forms of maps on 8-bit integers, their i32 sums, and bf16. */
#include <math.h>

#include "ir/maps.h"
#include "targets/cpu/element.h"

enum { MOST_STEPS = 6 }; /* that the search for bounds goes back */

typedef struct {
    double low, high;
} bounds;

bool tj_has_narrow_lanes(const tj_kernel *kernel, const tj_value *value)
{
    tj_kind kind = value->type.elem.kind;
    return kernel->is_narrow
           && (kind == TJ_U8 || kind == TJ_I8 || kind == TJ_I32 || kind == TJ_BF16);
}

static bounds bounds_of_type(tj_elem elem)
{
    bool is_signed;
    int bits = tj_is_integer(elem) ? tj_integer_bits(elem, &is_signed) : 0;
    if (!bits)
        return (bounds){-INFINITY, INFINITY};
    double low = is_signed ? -ldexp(1, bits - 1) : 0;
    return (bounds){low, low + ldexp(1, bits) - 1};
}

static bool fits(bounds own, tj_elem elem)
{
    return own.low >= bounds_of_type(elem).low && own.high <= bounds_of_type(elem).high;
}

static bounds bounds_of(const tj_value *value, int steps);

/* Of a map's result, before it wraps. A float may also be NaN, which becomes the integer 0. */
static bounds unwrapped_bounds(const tj_node *map, int steps)
{
    bounds x = bounds_of(map->in[0], steps),
           y = map->input_count > 1 ? bounds_of(map->in[1], steps) : x;
    tj_fn fn = tj_fn_of(map);
    if (fn == TJ_MIN || fn == TJ_MAX)
        return fn == TJ_MIN ? (bounds){fmin(x.low, y.low), fmin(x.high, y.high)}
                            : (bounds){fmax(x.low, y.low), fmax(x.high, y.high)};
    bool is_integer = tj_is_integer(map->out->type.elem);
    if (is_integer && fn == TJ_CAST)
        return (bounds){fmin(x.low, 0), fmax(x.high, 0)};
    if (is_integer && (fn == TJ_ADD || fn == TJ_SUB))
        return fn == TJ_ADD ? (bounds){x.low + y.low, x.high + y.high}
                            : (bounds){x.low - y.high, x.high - y.low};
    return (bounds){-INFINITY, INFINITY};
}

static bounds bounds_of(const tj_value *value, int steps)
{
    double number;
    if (tj_is_scalar(value, &number) && !isnan(number))
        return (bounds){number, number};
    if (!steps || value->node->op->atom != TJ_ATOM_MAP)
        return bounds_of_type(value->type.elem);
    bounds own = unwrapped_bounds(value->node, steps - 1);
    return fits(own, value->type.elem) ? own : bounds_of_type(value->type.elem);
}

const char *tj_integer_form(tj_fn fn)
{
    static const char *const forms[TJ_FN_COUNT] = {
        [TJ_ADD] = "%s + %s",        [TJ_SUB] = "%s - %s",        [TJ_MUL] = "%s * %s",
        [TJ_MIN] = "vi_min(%s, %s)", [TJ_MAX] = "vi_max(%s, %s)", [TJ_CAST] = "%s"};
    return forms[fn];
}

const char *tj_narrow_form(const tj_kernel *kernel, const tj_node *map)
{
    const tj_value *x = map->in[map->input_count - 1];
    tj_elem from = x->type.elem, to = map->out->type.elem;
    bool is_cast = tj_fn_of(map) == TJ_CAST;
    if ((from.kind != TJ_F32 && !tj_has_narrow_lanes(kernel, x))
        || (to.kind != TJ_F32 && !tj_has_narrow_lanes(kernel, map->out)))
        return NULL;
    if (tj_is_float(to)) {
        if (!is_cast || (to.kind == TJ_BF16 && !tj_is_float(from)))
            return NULL;
        return to.kind == TJ_BF16  ? "v_to_bf16(%s)"
               : tj_is_float(from) ? "%s"
                                   : "__builtin_convertvector(%s, vf)";
    }
    bounds own = unwrapped_bounds(map, MOST_STEPS);
    const char *form = !tj_is_float(from)           ? tj_integer_form(tj_fn_of(map))
                       : !is_cast                   ? NULL
                       : fits(own, TJ_ELEM(TJ_I32)) ? "v_truncate(%s)"
                                                    : "v_to_i32(%s)";
    if (!form || to.kind == TJ_I32 || fits(own, to))
        return form;
    return tj_format(kernel->arena, to.kind == TJ_U8 ? "(%s) & 255" : "(vi)((vu)(%s) << 24) >> 24",
                     form);
}
