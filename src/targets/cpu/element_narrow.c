/* The vector forms of maps on 8-bit integers, their i32 sums, and bf16. */
#include <float.h>
#include <math.h>

#include "ir/maps.h"
#include "targets/cpu/element_parts.h"

enum { MOST_STEPS = 12 }; /* that the search for bounds goes back */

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

static double largest_in(const tj_value *constant)
{
    tj_tensor tensor = tj_tensor_of(constant);
    double largest = 0;
    for (int64_t i = 0, count = tj_tensor_count(&tensor); i < count; i++)
        largest = fmax(largest, fabs(tj_tensor_at(&tensor, i)));
    return largest;
}

/* A bound on a value's magnitude; infinite if it may be NaN. */
static double magnitude_of(const tj_value *value, int steps)
{
    const tj_node *map = value->node;
    if (tj_is_integer(value->type.elem))
        return bounds_of_type(value->type.elem).high + 1;
    if (value->blob)
        return tj_is_finite(value) ? largest_in(value) : INFINITY;
    if (map->op == &tj_op_reshape)
        return magnitude_of(map->in[0], steps);
    if (!steps || map->op->atom != TJ_ATOM_MAP || value->type.elem.kind != TJ_F32)
        return INFINITY;
    tj_fn fn = tj_fn_of(map);
    double bound = INFINITY, divisor;
    if (fn == TJ_DIV && tj_is_scalar(map->in[1], &divisor))
        bound = magnitude_of(map->in[0], steps - 1) / fabs(divisor);
    if (fn == TJ_CAST || fn == TJ_ROUND)
        bound = magnitude_of(map->in[0], steps - 1) + 1;
    if (fn == TJ_ADD || fn == TJ_SUB || fn == TJ_MUL || fn == TJ_MIN || fn == TJ_MAX) {
        double x = magnitude_of(map->in[0], steps - 1), y = magnitude_of(map->in[1], steps - 1);
        bound = fn == TJ_MUL ? x * y : x + y;
    }
    return bound < FLT_MAX / 2 ? bound : INFINITY;
}

static bool is_never_nan(const tj_value *value)
{
    return isfinite(magnitude_of(value, MOST_STEPS));
}

/* Steps into the first operand, if a value is `fn` of that and of a small whole number. */
static bool take_number(const tj_value **value, tj_fn fn, double *number)
{
    const tj_node *map = (*value)->node;
    if (map->op != &tj_op_map[fn] || !tj_is_scalar(map->in[1], number) || *number != floor(*number)
        || fabs(*number) > UINT8_MAX || !tj_type_equal(&map->in[0]->type, &map->out->type))
        return false;
    *value = map->in[0];
    return true;
}

const char *tj_quantization_form(const tj_kernel *kernel, const tj_node *map,
                                 const tj_value **steps)
{
    const tj_value *value = map->out;
    double taken = 0, low, high, zero;
    bool is_restored = value->type.elem.kind == TJ_F32;
    if (is_restored && take_number(&value, TJ_SUB, &taken) && tj_is(value, &tj_op_map[TJ_CAST]))
        value = value->node->in[0];
    tj_elem bytes = value->type.elem;
    if (!kernel->is_narrow || !tj_is_integer(bytes) || !tj_is(value, &tj_op_map[TJ_CAST]))
        return NULL;
    value = value->node->in[0];
    if (value->type.elem.kind != TJ_F32 || !take_number(&value, TJ_MIN, &high)
        || !take_number(&value, TJ_MAX, &low) || !take_number(&value, TJ_ADD, &zero)
        || !tj_is(value, &tj_op_map[TJ_ROUND]) || low > high || !fits((bounds){low, high}, bytes)
        || !is_never_nan(value))
        return NULL;
    *steps = value->node->in[0];
    return tj_format(kernel->arena, "%s_levels(%%s, %d, %d, %d)", is_restored ? "v" : "vi",
                     (int)(low - zero), (int)(high - zero), (int)(zero - taken));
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
    const char *form = !tj_is_float(from) ? tj_integer_form(tj_fn_of(map))
                       : is_cast ? (fits(own, TJ_ELEM(TJ_I32)) ? "v_truncate(%s)" : "v_to_i32(%s)")
                                 : NULL;
    if (!form || to.kind == TJ_I32 || fits(own, to))
        return form;
    return tj_format(kernel->arena, to.kind == TJ_U8 ? "(%s) & 255" : "(vi)((vu)(%s) << 24) >> 24",
                     form);
}
