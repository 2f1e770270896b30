/* Smooth functions as tables. The interpreter fills them, so any function of one number will do.
 *
 * A table covers only the part of its operand's range where the function still changes. A function
 * that ends in a ramp, such as elu, is that ramp plus a table of the rest. Where the part is still
 * wide, or holds a pole, the index is like a float: an exponent and the leading bits. */
#include <math.h>

#include "ir/fixed.h"
#include "ir/interpret.h"
#include "targets/fpga/rules/rules.h"

enum {
    MOST_SIZE_BITS = 16,
    MOST_COUNTED = 256,
    SPARE_SIZE_BITS = 8, /* of the largest table that a tolerance could need */
    COARSER_STEPS = 3,   /* a table's step starts this many bits coarser than its entries */
    WIDEST_EVEN = 64,    /* the longest domain that is cut into equal steps */
    MOST_LEADING = 10,   /* bits of a float-like index */
    EXACT_ENTRY_BITS = 26,
    ENTRY_BITS = 56,
    FIRST_OCTAVE = -4,
    OCTAVES = 48,
    PROBES_PER_OCTAVE = 4,
};
static const double FAR = 1024, LARGEST_ENTRY = 0x1p34, TALLEST_POLE = 0x1p40;

typedef struct {
    tj_curve curve;
    double ramp; /* the slope that is taken out where x > 0 */
} function;

static double *values_at(tj_builder *outer, function f, const double *points, int64_t count)
{
    double *values = TJ_NEW(outer->arena, double, count);
    tj_builder b = tj_builder_for(tj_graph_new(tj_module_new(outer->arena)));
    tj_value *x = tj_constant_from(&b, TJ_ELEM(TJ_F64), TJ_NUMBERS(b.exprs, count), points);
    tj_value *operands[] = {x, x};
    operands[!f.curve.is_second] = tj_like(&b, x, f.curve.other);
    const tj_op *op = f.curve.op;
    tj_node *node = tj_make(
        &b, op,
        (tj_args){operands, op->input_count, f.curve.attrs, f.curve.attrs ? op->attr_count : 0});
    tj_tensor result;
    tj_status status = node ? tj_interpret_constants(node, &result) : b.status;
    outer->status = outer->status ? outer->status : status;
    for (int64_t i = 0; !status && i < count; i++)
        values[i] = ((const double *)result.blob->data)[i] - f.ramp * fmax(points[i], 0);
    if (!status)
        tj_blob_drop(result.blob);
    return values;
}

static double ramp_of(tj_builder *b, tj_curve curve)
{
    const double *y = values_at(b, (function){curve}, (const double[]){FAR, 2 * FAR, -FAR}, 3);
    bool is_ramp = y[0] > 1 && fabs(y[1] - 2 * y[0]) < 1e-6 && fabs(y[2]) < FAR / 64;
    return is_ramp ? y[0] / FAR : 0;
}

/* The point toward `end` beyond which the function stays within `step` of its value there. */
static double flat_from(tj_builder *b, function f, double end, double other_end, double step)
{
    enum { COUNT = OCTAVES * PROBES_PER_OCTAVE };
    double points[COUNT + 1] = {end};
    int count = 1;
    for (int i = COUNT - 1; i >= 0; i--) {
        double x = copysign(exp2(FIRST_OCTAVE + (double)i / PROBES_PER_OCTAVE), end);
        if (fabs(x) < fabs(end) && (x - other_end) * end > 0)
            points[count++] = x;
    }
    const double *y = values_at(b, f, points, count);
    double edge = end;
    for (int i = 1; i < count && fabs(y[i] - y[0]) <= step; i++)
        edge = frexp(fabs(points[i]), &(int){0}) == 0.5 ? points[i] : edge;
    return edge;
}

static tj_signal make_table(tj_lowering *l, function f, tj_numbers_in points, int fraction,
                            const char *role)
{
    tj_numbers_in entries = points;
    entries.at = values_at(l->b, f, points.at, points.count);
    double size = 0, least = INFINITY;
    for (int64_t i = 0; i < entries.count; i++) {
        size = isfinite(entries.at[i]) ? fmax(size, fabs(entries.at[i])) : size;
        least = fmin(least, fabs(entries.at[i]));
    }
    size = fmin(size, fmax(least, 1) * TALLEST_POLE); /* or it would leave the rest no bits */
    fraction = (int)tj_min(fraction, ENTRY_BITS - tj_magnitude(size));
    tj_hw_type stated = tj_stated(l, role);
    for (double *y = entries.at; y < entries.at + entries.count; y++) {
        *y = isnan(*y) ? 0 : fmax(fmin(*y, size), -size);
        *y = tj_is_stated(stated) ? *y
                                  : tj_times_two_to(rint(tj_times_two_to(*y, fraction)), -fraction);
    }
    return tj_is_stated(stated) ? tj_weights(l, &entries, role, (tj_hw_type){0})
                                : tj_exact_constant(l, &entries, role);
}

static tj_numbers_in new_points(tj_builder *b, int64_t count)
{
    return (tj_numbers_in){TJ_NEW(b->arena, double, count), count, TJ_NUMBERS(b->exprs, count)};
}

tj_signal tj_look_up(tj_lowering *l, tj_signal table, tj_signal index)
{
    tj_value *at = tj_cast(l->b, index.value, tj_type_for(0, index.high, 0));
    return tj_moved(table, TJ_APPLY(l->b, &tj_op_lookup, TJ_IN(table.value, at)));
}

/* The points of a table in equal steps, and the nearest of them for each element. */
static tj_signal even_index(tj_lowering *l, tj_signal x, int fraction, int64_t most,
                            tj_numbers_in *points)
{
    fraction = (int)tj_min(fraction, tj_fraction_of(&x));
    while (floor(ldexp(x.high, fraction) + 0.5) - floor(ldexp(x.low, fraction) + 0.5)
           > (double)most)
        fraction--;
    tj_signal steps = tj_shifted(l, tj_rounded(l, x, fraction, TJ_ROUND_HALF_UP), fraction);
    /* One point too many goes, at the end that is farther out. */
    if (steps.high - steps.low == (double)most)
        steps = -steps.low > steps.high ? tj_clamped(l, steps, steps.low + 1, INFINITY)
                                        : tj_clamped(l, steps, -INFINITY, steps.high - 1);
    *points = new_points(l->b, l->b->status ? 1 : (int64_t)(steps.high - steps.low) + 1);
    for (int64_t i = 0; i < points->count; i++)
        points->at[i] = tj_times_two_to(steps.low + (double)i, -fraction);
    return steps.low == 0 ? steps : tj_combine(l, TJ_SUB, steps, tj_exactly(l, steps.low));
}

/* The same in steps that grow with the size of x: `leading` bits follow its highest one. */
static tj_signal floating_index(tj_lowering *l, tj_signal x, int leading, int64_t most,
                                tj_numbers_in *points)
{
    int fraction = tj_fraction_of(&x), sides = x.low < 0 ? 2 : 1;
    tj_signal zero = tj_exactly(l, 0);
    tj_value *is_negative = sides > 1 ? tj_test(l, TJ_LESS, x, zero) : NULL;
    tj_signal size = is_negative ? tj_choose(l, is_negative, tj_combine(l, TJ_SUB, zero, x), x) : x;
    size = tj_shifted(l, tj_ranged(l, size.value, 0, fmax(-x.low, x.high), false), fraction);
    int bits = tj_magnitude(size.high);
    while (leading > 0 && (tj_max(bits - leading, 1) + 1) * sides << leading > most)
        leading--;
    int shifts = (int)tj_max(bits - leading - 1, 0);
    tj_signal index = zero;
    for (int shift = 1 << tj_ceil_log2(shifts + 1) >> 1; shift; shift /= 2) {
        double bound = ldexp(1, leading + shift);
        tj_value *is_small = tj_test(l, TJ_LESS, size, tj_exactly(l, bound));
        tj_signal lower = tj_rounded(l, tj_shifted(l, size, -shift), 0, TJ_ROUND_DOWN);
        size = tj_ranged(l, tj_choose(l, is_small, size, lower).value, 0,
                         fmax(bound - 1, lower.high), false);
        tj_signal offset = tj_choose(l, is_small, zero, tj_exactly(l, ldexp(shift, leading)));
        index = tj_combine(l, TJ_ADD, index, offset);
    }
    int64_t per_side = (int64_t)(shifts + 2) << leading;
    index = tj_ranged(l, tj_combine(l, TJ_ADD, index, size).value, 0, (double)per_side - 1, false);
    *points = new_points(l->b, per_side * sides);
    for (int64_t i = 0; i < points->count; i++) {
        int shift = (int)tj_max((i % per_side >> leading) - 1, 0);
        double middle =
            ldexp((double)(i % per_side - ((int64_t)shift << leading)) + 0.5, shift) - 0.5;
        points->at[i] =
            fmin(fmax(ldexp(i < per_side ? middle : -middle, -fraction), x.low), x.high);
    }
    if (!is_negative)
        return index;
    return tj_combine(l, TJ_ADD, index,
                      tj_choose(l, is_negative, tj_exactly(l, (double)per_side), zero));
}

static bool has_pole(tj_curve curve, tj_signal x)
{
    const tj_op *op = curve.op;
    return (op == &tj_op_map[TJ_POW] || op == &tj_op_map[TJ_SQRT] || op == &tj_op_map[TJ_LOG])
           && !curve.is_second && x.high > 16 * x.low;
}

/* A function that explodes, as exp does, takes its operand only so far. Beyond is an overflow. An
 * end of the range that lies nearer, such as the pole of log, is no reason to cut it. */
static tj_signal within_reach(tj_lowering *l, tj_signal x, tj_curve curve)
{
    int all_bits = tj_magnitude(fmax(-x.low, x.high)), bits = all_bits;
    const double *y = NULL;
    for (; bits > 0; bits--) {
        double reach = ldexp(1, bits);
        y = values_at(l->b, (function){curve},
                      (const double[]){fmin(reach, x.high), fmax(-reach, x.low), x.high, x.low}, 4);
        if (!(x.high >= reach / 2 && fabs(y[0]) > LARGEST_ENTRY)
            && !(x.low <= -reach / 2 && fabs(y[1]) > LARGEST_ENTRY))
            break;
    }
    if (!y || bits == all_bits)
        return x;
    double reach = ldexp(1, bits), top = reach - ldexp(1, -tj_fraction_of(&x));
    x = tj_clamped(l, x, fabs(y[1] - y[3]) < 1e-6 ? -reach : -INFINITY,
                   fabs(y[0] - y[2]) < 1e-6 ? top : INFINITY);
    tj_elem type = tj_fixed_type(bits + 1, tj_fraction_of(&x), false);
    type.overflow = TJ_SATURATE;
    return tj_cast_to(l, x, type, "operand", true);
}

/* A table has the size that was stated, or that the knob gives it. */
static tj_signal index_for(tj_lowering *l, tj_signal x, tj_curve curve, tj_knob *knob,
                           tj_numbers_in *points)
{
    bool is_periodic = curve.op == &tj_op_map[TJ_SIN] || curve.op == &tj_op_map[TJ_COS];
    bool floats = has_pole(curve, x) || (x.high - x.low > WIDEST_EVEN && !is_periodic);
    int64_t stated = tj_config_number(&l->config, &l->layer, "TableSize", 0);
    int size_bits =
        (int)tj_min(SPARE_SIZE_BITS - tj_magnitude(l->config.tolerance), MOST_SIZE_BITS);
    bool is_finest = l->feeds_quantizer || l->knobs->is_strained;
    size_bits = stated                     ? tj_ceil_log2(stated)
                : is_finest || is_periodic ? MOST_SIZE_BITS
                                           : size_bits;
    int step = floats
                   ? (is_finest ? MOST_SIZE_BITS : MOST_LEADING)
                   : (int)tj_min(size_bits + 1 - tj_magnitude(x.high - x.low), tj_fraction_of(&x));
    bool counts = !tj_fraction_of(&x) && x.high - x.low <= MOST_COUNTED; /* each count matters */
    if (!stated && !l->feeds_quantizer && !counts)
        step = tj_knob_fraction(l, knob, 0.5, step + COARSER_STEPS) - COARSER_STEPS;
    int64_t most = stated ? tj_max(stated, 2) : INT64_C(1) << size_bits;
    return floats ? floating_index(l, x, (int)tj_max(step, 1), most, points)
                  : even_index(l, x, step, most, points);
}

tj_signal tj_tabulate(tj_lowering *l, tj_signal x, tj_curve curve, const char *role)
{
    tj_builder *b = l->b;
    if (b->status)
        return x;
    function f = {curve, x.high > 0 ? ramp_of(b, curve) : 0};
    x = f.ramp == 0 ? within_reach(l, x, curve) : x;
    double readers = (double)tj_count(x.value)->number;
    tj_knob *entry_knob = tj_next_knob(l, readers), *step_knob = tj_next_knob(l, readers);
    int fraction =
        l->feeds_quantizer ? EXACT_ENTRY_BITS : tj_knob_fraction(l, entry_knob, 0.5, INT16_MAX);
    tj_hw_type stated = tj_stated(l, role);
    double error = ldexp(0.5, -(tj_is_stated(stated) ? tj_fraction_bits(stated.elem) : fraction));
    double low = x.low < 0 ? flat_from(b, f, x.low, x.high, error) : x.low;
    double high = x.high > 0 ? flat_from(b, f, x.high, x.low, error) : x.high;
    tj_numbers_in points;
    tj_signal index = index_for(l, tj_clamped(l, x, low, high), curve, step_knob, &points);
    tj_signal y = tj_look_up(l, make_table(l, f, points, fraction, role), index);
    if (f.ramp == 0)
        return y;
    tj_signal ramp = tj_clamped(l, x, 0, INFINITY);
    tj_numbers_in slope = {&f.ramp, 1};
    if (fabs(f.ramp - 1) > 1e-9)
        ramp = tj_combine(l, TJ_MUL, ramp, tj_weights(l, &slope, "factor", (tj_hw_type){0}));
    return tj_combine(l, TJ_ADD, ramp, y);
}

static tj_signal lower_curve(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    tj_curve curve = {node->op, node->attrs, .is_second = in[0]->constant != NULL};
    if (node->input_count > 1)
        tj_is_scalar(in[!curve.is_second]->constant, &curve.other);

    tj_signal y = tj_tabulate(l, tj_ready(l, in[curve.is_second], "input"), curve, "table");
    if (node->op == &tj_op_map[TJ_LOG] && in[0]->low <= 0 && tj_only_feeds_softmax(node->out))
        y = tj_choose(l, tj_test(l, TJ_LESS_EQUAL, *in[0], tj_exactly(l, 0)),
                      tj_exactly(l, TJ_MASK_LEVEL), y);
    tj_dims shape = tj_repeated(l->b, 1, tj_rank(node->out) - tj_rank(y.value));
    for (int i = 0; i < tj_rank(y.value); i++)
        tj_dims_push(&shape, tj_dim(y.value, i));
    return tj_moved(y, tj_reshape(l->b, y.value, shape));
}

tj_rule tj_table_rule(const tj_node *node)
{
    static const tj_op *const smooth[] = {&tj_op_sigmoid,  &tj_op_silu,     &tj_op_gelu,
                                          &tj_op_softplus, &tj_op_softsign, &tj_op_mish,
                                          &tj_op_elu,      &tj_op_celu,     &tj_op_selu};
    for (int i = 0; i < TJ_COUNT(smooth); i++)
        if (node->op == smooth[i])
            return lower_curve;
    if (node->op->atom != TJ_ATOM_MAP)
        return NULL;
    tj_fn fn = tj_fn_of(node);
    double number;
    if (fn == TJ_POW)
        return tj_is_scalar(node->in[0], &number) || tj_is_scalar(node->in[1], &number)
                   ? lower_curve
                   : NULL;
    return fn >= TJ_SQRT && fn <= TJ_ATANH ? lower_curve : NULL;
}
