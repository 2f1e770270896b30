/* Constants, in the types that were stated for them or in ones that are chosen. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ir/fixed.h"
#include "targets/fpga/lowering.h"

enum { FLOAT_BITS = 28 }; /* below the largest: past these, the float model's own sums are noise */

tj_numbers_in tj_numbers_of(tj_builder *b, const tj_value *constant)
{
    tj_tensor tensor = tj_tensor_of(constant);
    tj_numbers_in numbers = {.count = tj_tensor_count(&tensor),
                             .shape = tj_numbers(b->exprs, tensor.dims, tensor.rank)};
    numbers.at = TJ_NEW(b->arena, double, numbers.count);
    for (int64_t i = 0; i < numbers.count; i++)
        numbers.at[i] = tj_tensor_at(&tensor, i);
    return numbers;
}

static tj_signal range_of(const tj_numbers_in *numbers)
{
    tj_signal range = {.low = numbers->count ? INFINITY : 0,
                       .high = numbers->count ? -INFINITY : 0};
    for (int64_t i = 0; i < numbers->count; i++) {
        range.low = numbers->at[i] < range.low ? numbers->at[i] : range.low;
        range.high = numbers->at[i] > range.high ? numbers->at[i] : range.high;
    }
    return range;
}

static double size_of(const tj_numbers_in *numbers)
{
    tj_signal range = range_of(numbers);
    return fmax(-range.low, range.high);
}

static tj_signal store(tj_lowering *l, tj_numbers_in *numbers, tj_elem type, const char *role)
{
    tj_value *value = tj_constant_from(l->b, type, numbers->shape, numbers->at);
    if (l->b->status)
        return (tj_signal){value};
    const int64_t *raw = value->blob->data;
    double step = ldexp(1, -tj_fraction_bits(type));
    for (int64_t i = 0; i < numbers->count; i++)
        numbers->at[i] = (double)raw[i] * step;
    if (role)
        tj_annotate(value->node, TJ_TEXT("role", role));
    const json_t *most = tj_member(l->config.model, "BramFactor");
    if (role && tj_has_word("weight bias recurrent_weight recurrent_bias embeddings", role)
        && json_is_number(most) && (double)numbers->count > json_number_value(most))
        tj_annotate(value->node, TJ_INT("port", 1));
    tj_signal signal = range_of(numbers);
    signal.encoding = TJ_PLAIN;
    return tj_moved(signal, value);
}

/* In the narrowest type with at most that many fraction bits, to nearest. */
static tj_signal store_rounded(tj_lowering *l, tj_numbers_in *numbers, int fraction,
                               const char *role)
{
    fraction = (int)tj_min(fraction, TJ_WIDEST_CONSTANT - 1 - tj_magnitude(size_of(numbers)));
    for (int64_t i = 0; i < numbers->count; i++)
        numbers->at[i] =
            tj_times_two_to(rint(tj_times_two_to(numbers->at[i], fraction)), -fraction);
    tj_signal range = range_of(numbers);
    fraction = tj_exact_fraction(numbers->at, numbers->count);
    return store(l, numbers, tj_type_for(range.low, range.high, fraction), role);
}

tj_signal tj_exact_constant(tj_lowering *l, tj_numbers_in *numbers, const char *role)
{
    return store_rounded(l, numbers, tj_exact_fraction(numbers->at, numbers->count), role);
}

tj_signal tj_constant_in(tj_lowering *l, tj_numbers_in *numbers, tj_elem type, const char *role)
{
    if (!tj_is_wide(type))
        return store(l, numbers, type, role);
    /* No constant is that wide, so a narrower one is cast to it. */
    for (int64_t i = 0; i < numbers->count; i++)
        numbers->at[i] = tj_on_grid(numbers->at[i], type);
    tj_signal range = range_of(numbers);
    int fraction = tj_exact_fraction(numbers->at, numbers->count);
    if (range.low < tj_lowest(type) || range.high > tj_highest(type)
        || tj_is_wide(tj_type_for(range.low, range.high, fraction)))
        tj_reject(l->b, "in the type stated for its %s, the values span more than 64 bits", role);
    return store(l, numbers, tj_type_for(range.low, range.high, fraction), role);
}

static void report_overflows(const tj_lowering *l, const tj_numbers_in *numbers, tj_hw_type type,
                             const char *role)
{
    int64_t count = 0;
    for (int64_t i = 0; l->warn && i < numbers->count; i++) {
        double rounded = tj_on_grid(numbers->at[i], type.elem);
        count += rounded < tj_lowest(type.elem) || rounded > tj_highest(type.elem);
    }
    if (count)
        tj_module_warn(l->warn,
                       "layer \"%s\": %lld of %lld values of its %s overflow %s; the "
                       "largest is %g",
                       l->layer.name, (long long)count, (long long)numbers->count, role,
                       tj_hw_type_text(l->b->arena, type), size_of(numbers));
}

static double encoded(double x, tj_hw_type type)
{
    if (type.encoding == TJ_XNOR)
        return x < 0 ? -1 : 1;
    double most = ldexp(1, type.elem.width - 1);
    return x == 0 ? 0 : copysign(exp2(fmax(fmin(trunc(log2(fabs(x))), most - 1), -most)), x);
}

/* Weights reach hls4ml's C++ as decimal text with one place for each fraction bit. */
static void round_as_printed(tj_numbers_in *numbers, tj_elem type)
{
    char text[512];
    for (double *x = numbers->at; x < numbers->at + numbers->count; x++)
        if (snprintf(text, sizeof text, "%.*f", (int)tj_max(tj_fraction_bits(type), 0), *x)
            < (int)sizeof text)
            *x = strtod(text, NULL);
}

static tj_signal in_stated_type(tj_lowering *l, tj_numbers_in *numbers, tj_hw_type type,
                                const char *role, bool is_quantized)
{
    tj_signal weights;
    if (type.encoding == TJ_XNOR || type.encoding == TJ_EXPONENT) {
        for (int64_t i = 0; i < numbers->count && !is_quantized; i++)
            numbers->at[i] = encoded(numbers->at[i], type);
        weights = tj_exact_constant(l, numbers, role);
    } else {
        if (l->config.as_hls4ml)
            round_as_printed(numbers, type.elem);
        report_overflows(l, numbers, type, role);
        weights = tj_constant_in(l, numbers, type.elem, role);
    }
    weights.encoding = type.encoding;
    return weights;
}

/* hls4ml's files spell xnor as uint<1>, and an exponent as an int of its width. */
static bool repeats(tj_hw_type stated, tj_hw_type quantizer)
{
    return quantizer.encoding >= TJ_XNOR && stated.encoding == TJ_WHOLE
           && stated.elem.width == quantizer.elem.width;
}

tj_signal tj_weights(tj_lowering *l, tj_numbers_in *numbers, const char *role, tj_hw_type quantizer)
{
    for (int64_t i = 0; i < numbers->count; i++)
        if (!isfinite(numbers->at[i]))
            return (tj_signal){
                tj_reject(l->b, "its %s holds %g, which fixed point cannot", role, numbers->at[i])};
    tj_hw_type named = tj_config_type(&l->config, &l->layer, role, TJ_BY_NAME);
    bool is_overruled = tj_is_stated(named) && !repeats(named, quantizer) && !l->config.as_hls4ml;
    if (tj_is_stated(quantizer) && !is_overruled)
        return in_stated_type(l, numbers, quantizer, role, true);
    if (quantizer.encoding == TJ_AUTO && !is_overruled) /* quantized, in no one type */
        return store_rounded(l, numbers, FLOAT_BITS - tj_magnitude(size_of(numbers)), role);
    tj_hw_type type = l->config.as_hls4ml ? tj_hls4ml_type(l, role) : tj_stated(l, role);
    if (tj_is_stated(type))
        return in_stated_type(l, numbers, type, role, false);
    double size = size_of(numbers);
    int useful = (int)tj_min(tj_exact_fraction(numbers->at, numbers->count),
                             FLOAT_BITS - tj_magnitude(size));
    tj_knob *knob = l->is_exact ? NULL : tj_next_knob(l, (double)numbers->count);
    /* A short constant, such as the 6 of a clamp, costs little and means just what it says. */
    bool is_short = numbers->count == 1 && useful + tj_magnitude(size) <= 8;
    return store_rounded(
        l, numbers, knob && !is_short ? tj_knob_fraction(l, knob, size, useful) : useful, role);
}

tj_hw_type tj_quantizer_of(tj_arena *arena, const tj_node *node, int operand)
{
    const tj_attr *note = tj_note(node, tj_format(arena, "quantizer%d", operand));
    tj_hw_type type = {TJ_UNSTATED};
    note = note ? note : tj_note(node->in[operand]->node, "type");
    if (note && note->kind == TJ_ATTR_TEXT && tj_hw_type_parse(arena, note->text, &type))
        type.encoding = TJ_UNSTATED;
    return type;
}

tj_signal tj_signal_of(tj_lowering *l, tj_signal **in, int operand, const char *role)
{
    if (!in[operand]->constant)
        return *in[operand];
    tj_numbers_in numbers = tj_numbers_of(l->b, in[operand]->constant);
    if (!tj_is_float(in[operand]->constant->type.elem))
        return tj_exact_constant(l, &numbers, NULL);
    return tj_weights(l, &numbers, role, tj_quantizer_of(l->b->arena, l->node, operand));
}
