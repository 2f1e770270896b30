/* The quantizers of QKeras: reading them, and applying them to results. */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "import/keras/quantized.h"

enum { MOST_BITS = 32, MOST_INTEGER_BITS = 64 };
#define EPSILON 1e-7F

typedef tj_value *quantizer_body(tj_builder *b, tj_keras_options *o, tj_value *x);

static tj_value *to_fixed(tj_builder *b, tj_value *x, tj_elem type)
{
    return TJ_APPLY(b, &tj_op_to_fixed, TJ_IN(x), TJ_WITH(TJ_TYPE("type", type)));
}

static int bits_of(tj_keras_options *o)
{
    int bits = tj_keras_int(o, "bits", 8);
    if (bits < 1 || bits > MOST_BITS)
        tj_reject(o->b, "bits must be from 1 to %d, not %d", MOST_BITS, bits);
    return o->b->status ? 8 : bits;
}

static int integer_bits_of(tj_keras_options *o)
{
    int bits = tj_keras_int(o, "integer", 0);
    if (abs(bits) > MOST_INTEGER_BITS)
        tj_reject(o->b, "integer must be within %d of 0, not %d", MOST_INTEGER_BITS, bits);
    return o->b->status ? 0 : bits;
}

static tj_elem fixed_type(int width, int integer, bool is_signed, bool is_symmetric)
{
    return (tj_elem){.kind = TJ_FIXED,
                     .width = width,
                     .integer = integer + is_signed,
                     .is_unsigned = !is_signed,
                     .rounding = TJ_ROUND_HALF_EVEN,
                     .overflow = is_signed && is_symmetric ? TJ_SATURATE_SYMMETRIC : TJ_SATURATE};
}

tj_elem tj_qkeras_type(tj_keras_options *o, bool is_symmetric)
{
    int width = bits_of(o), integer = integer_bits_of(o);
    bool is_signed = tj_keras_flag(o, "keep_negative", true);
    return fixed_type(width, integer, is_signed, tj_keras_flag(o, "symmetric", is_symmetric));
}

static tj_value *hard_sigmoid(tj_builder *b, tj_value *x, double slope)
{
    return TJ_APPLY(b, &tj_op_hard_sigmoid, TJ_IN(x), TJ_WITH(TJ_FLOAT("alpha", slope)));
}

static tj_value *quantized_bits(tj_builder *b, tj_keras_options *o, tj_value *x)
{
    tj_elem type = tj_qkeras_type(o, false);
    return type.width == 1 && !type.is_unsigned ? TJ_APPLY(b, &tj_op_to_binary, TJ_IN(x))
                                                : to_fixed(b, x, type);
}

/* Unlike the others, it divides by alpha first. */
static tj_value *quantized_linear(tj_builder *b, tj_keras_options *o, tj_value *x)
{
    tj_elem type = tj_qkeras_type(o, true);
    double alpha = tj_keras_float(o, "alpha", 1);
    if (type.width == 1 && !type.is_unsigned)
        return tj_reject(b, "a signed quantized_linear of one bit is not supported");
    return to_fixed(b, alpha == 1 ? x : tj_with_number(b, TJ_DIV, x, alpha), type);
}

static tj_value *quantized_hswish(tj_builder *b, tj_keras_options *o, tj_value *x)
{
    double bound = tj_keras_float(o, "relu_upper_bound", 6);
    tj_value *shifted = tj_with_number(b, TJ_ADD, x, tj_keras_float(o, "relu_shift", 3));
    tj_value *product = tj_mul(b, x, tj_clamp(b, shifted, 0, bound));
    return quantized_bits(b, o, tj_with_number(b, TJ_DIV, product, bound));
}

/* The bound applies only without is_quantized_clip, which a saved model does not keep. */
static tj_value *bounded(tj_builder *b, tj_keras_options *o, tj_value *y, double range)
{
    double bound = tj_keras_float(o, "relu_upper_bound", 0);
    bool is_stated = tj_keras_option(o, "is_quantized_clip");
    if (bound == 0 || bound >= range)
        return y;
    if (!is_stated)
        tj_module_warn(
            b->graph->module,
            "layer \"%s\": relu_upper_bound has no effect, as when QKeras loads this model",
            b->layer);
    return tj_keras_flag(o, "is_quantized_clip", true) ? y : tj_clamp(b, y, -INFINITY, bound);
}

static tj_value *quantized_relu(tj_builder *b, tj_keras_options *o, tj_value *x)
{
    int width = bits_of(o), integer = integer_bits_of(o);
    double slope = tj_keras_float(o, "negative_slope", 0), range = ldexp(1, integer);
    bool uses_sigmoid = tj_keras_flag(o, "use_sigmoid", false);
    if (slope != 0 && (uses_sigmoid || ldexp(slope, width - 1) < 1))
        return tj_reject(b, "negative_slope must be at least 2^(1 - bits), without use_sigmoid");
    if (uses_sigmoid) {
        x = to_fixed(b, hard_sigmoid(b, x, 0.5 / range), fixed_type(width + 1, 1, false, false));
        x = tj_with_number(b, TJ_SUB, tj_with_number(b, TJ_MUL, x, 2 * range), range);
    } else if (slope != 0) {
        x = tj_clamp(b, x, -range, INFINITY);
        x = TJ_APPLY(b, &tj_op_leaky_relu, TJ_IN(x), TJ_WITH(TJ_FLOAT("alpha", slope)));
    } else {
        x = TJ_APPLY(b, &tj_op_relu, TJ_IN(x));
    }
    return bounded(b, o, to_fixed(b, x, fixed_type(width, integer, slope != 0, false)), range);
}

static tj_value *quantized_tanh(tj_builder *b, tj_keras_options *o, tj_value *x)
{
    x = tj_keras_flag(o, "use_real_tanh", false) ? tj_map(b, TJ_TANH, x) : tj_clamp(b, x, -1, 1);
    int width = bits_of(o);
    return to_fixed(b, x, fixed_type(width, 0, true, tj_keras_flag(o, "symmetric", false)));
}

static tj_value *quantized_sigmoid(tj_builder *b, tj_keras_options *o, tj_value *x)
{
    int width = bits_of(o);
    x = tj_keras_flag(o, "use_real_sigmoid", false) ? TJ_APPLY(b, &tj_op_sigmoid, TJ_IN(x))
                                                    : hard_sigmoid(b, x, 0.5);
    x = tj_keras_flag(o, "symmetric", false) ? tj_clamp(b, x, ldexp(1, -width), INFINITY) : x;
    return to_fixed(b, x, fixed_type(width, 0, false, false));
}

static tj_value *binary(tj_builder *b, tj_keras_options *o, tj_value *x)
{
    tj_keras_allow(o, TJ_KERAS_NAMES("temperature", "use_real_sigmoid"));
    tj_value *sign = TJ_APPLY(b, &tj_op_to_binary, TJ_IN(x));
    return tj_keras_flag(o, "use_01", false) ? to_fixed(b, sign, fixed_type(1, 1, false, false))
                                             : sign;
}

static tj_value *ternary(tj_builder *b, tj_keras_options *o, tj_value *x)
{
    tj_keras_allow(o, TJ_KERAS_NAMES("temperature", "use_real_sigmoid", "number_of_unrolls"));
    double threshold = fmaxf((float)tj_keras_float(o, "threshold", 0.33), FLT_MIN);
    return TJ_APPLY(b, &tj_op_to_ternary, TJ_IN(x),
                    TJ_WITH(TJ_FLOAT("threshold", threshold), TJ_INT("symmetric", 1)));
}

/* The power of two for a magnitude, with an exponent of `bits` bits. */
static tj_value *nearest_power(tj_builder *b, tj_keras_options *o, tj_value *x, int bits)
{
    double most = tj_keras_float(o, "max_value", INFINITY), lowest = -ldexp(1, bits - (most > 1));
    bool is_quadratic = tj_keras_flag(o, "quadratic_approximation", false);
    bool rounds_down = tj_keras_choice(o, "log2_rounding", TJ_KERAS_NAMES("rnd", "floor"));
    tj_value *kept = tj_clamp(b, x, EPSILON, most);
    tj_value *e = tj_map(b, TJ_LOG, is_quadratic ? tj_map(b, TJ_SQRT, kept) : kept);
    e = tj_map(b, rounds_down ? TJ_FLOOR : TJ_ROUND, tj_with_number(b, TJ_DIV, e, M_LN2));
    e = tj_clamp(b, e, lowest, is_quadratic ? 2 * floor((-lowest - 1) / 2) : -lowest - 1);
    e = is_quadratic ? tj_add(b, e, e) : e;
    tj_value *is_tiny = tj_with_number(b, TJ_LESS, x, EPSILON);
    e = tj_select(b, is_tiny, tj_like(b, x, lowest), e);
    return tj_map2(b, TJ_POW, tj_like(b, x, 2), e);
}

static tj_value *quantized_po2(tj_builder *b, tj_keras_options *o, tj_value *x)
{
    tj_value *magnitude = tj_map(b, TJ_ABS, x);
    magnitude = nearest_power(b, o, magnitude, bits_of(o) - 1);
    return tj_mul(b, magnitude, TJ_APPLY(b, &tj_op_to_binary, TJ_IN(x)));
}

static tj_value *quantized_relu_po2(tj_builder *b, tj_keras_options *o, tj_value *x)
{
    double slope = tj_keras_float(o, "negative_slope", 0);
    tj_value *leaked = TJ_APPLY(b, &tj_op_leaky_relu, TJ_IN(x), TJ_WITH(TJ_FLOAT("alpha", slope)));
    leaked = tj_map(b, TJ_ABS, leaked);
    tj_value *magnitude = nearest_power(b, o, leaked, bits_of(o));
    return slope == 0 ? magnitude : tj_mul(b, magnitude, TJ_APPLY(b, &tj_op_to_binary, TJ_IN(x)));
}

/* These two round a half to even, so zero goes down. */

static tj_value *binary_sigmoid(tj_builder *b, tj_keras_options *o, tj_value *x)
{
    (void)o;
    return to_fixed(b, hard_sigmoid(b, x, 0.5), fixed_type(1, 1, false, false));
}

static tj_value *binary_tanh(tj_builder *b, tj_keras_options *o, tj_value *x)
{
    return tj_with_number(b, TJ_SUB, tj_with_number(b, TJ_MUL, binary_sigmoid(b, o, x), 2), 1);
}

static tj_value *smooth_sigmoid(tj_builder *b, tj_keras_options *o, tj_value *x)
{
    (void)o;
    return hard_sigmoid(b, x, 0.1875);
}

static tj_value *smooth_tanh(tj_builder *b, tj_keras_options *o, tj_value *x)
{
    (void)o;
    return tj_clamp(b, tj_with_number(b, TJ_MUL, x, 0.375), -1, 1);
}

/* The stochastic ones are the plain ones when they are not training. */
static const struct quantizer_class {
    const char *name;
    quantizer_body *body;
    const char *parameters; /* in their order in a call */
} classes[] = {
    {"quantized_bits", quantized_bits,
     "bits integer symmetric keep_negative alpha use_stochastic_rounding scale_axis"},
    {"quantized_linear", quantized_linear,
     "bits integer symmetric keep_negative alpha use_stochastic_rounding scale_axis"},
    {"quantized_hswish", quantized_hswish, "bits integer symmetric alpha use_stochastic_rounding"},
    {"quantized_relu", quantized_relu,
     "bits integer use_sigmoid negative_slope use_stochastic_rounding relu_upper_bound "
     "is_quantized_clip"},
    {"quantized_tanh", quantized_tanh, "bits use_stochastic_rounding symmetric use_real_tanh"},
    {"quantized_sigmoid", quantized_sigmoid,
     "bits symmetric use_real_sigmoid use_stochastic_rounding"},
    {"quantized_po2", quantized_po2,
     "bits max_value use_stochastic_rounding quadratic_approximation log2_rounding"},
    {"quantized_relu_po2", quantized_relu_po2,
     "bits max_value negative_slope use_stochastic_rounding quadratic_approximation log2_rounding"},
    {"binary", binary, "use_01 alpha"},
    {"stochastic_binary", binary, "alpha temperature use_real_sigmoid"},
    {"ternary", ternary, "alpha threshold use_stochastic_rounding number_of_unrolls"},
    {"stochastic_ternary", ternary,
     "alpha threshold temperature use_real_sigmoid number_of_unrolls"},
    {"binary_sigmoid", binary_sigmoid, ""},
    {"binary_tanh", binary_tanh, ""},
    {"smooth_sigmoid", smooth_sigmoid, ""},
    {"smooth_tanh", smooth_tanh, ""},
};

static const struct quantizer_class *class_of(const char *name)
{
    for (int i = 0; i < TJ_COUNT(classes); i++)
        if (!strcmp(name, classes[i].name))
            return &classes[i];
    return NULL;
}

/* Up to one of some characters, without the spaces around it. */
static const char *next_word(tj_arena *arena, const char **text, const char *ends)
{
    *text += strspn(*text, " ");
    size_t length = strcspn(*text, ends);
    char *word = tj_copy(arena, *text, length);
    *text += length;
    while (length && word[length - 1] == ' ')
        word[--length] = 0;
    return word;
}

static json_t *python_literal(const char *word)
{
    char *end;
    double number = strtod(word, &end);
    size_t length = strlen(word);
    if (!strcmp(word, "True") || !strcmp(word, "False") || !strcmp(word, "None"))
        return *word == 'N' ? json_null() : json_boolean(*word == 'T');
    if (length > 1 && strchr("'\"", *word) && word[length - 1] == *word)
        return json_stringn(word + 1, length - 2);
    return length && !*end ? json_real(number) : NULL;
}

static bool parse_arguments(tj_arena *arena, const char *text, const char *parameters,
                            json_t *config)
{
    while (*text == '(' || *text == ',') {
        text++;
        const char *word = next_word(arena, &text, "=,)"), *name = word;
        if (!*word && *text == ')')
            break;
        if (*text == '=') {
            text++;
            word = next_word(arena, &text, ",)");
        } else {
            name = next_word(arena, &parameters, " ");
        }
        if (json_object_set_new(config, name, python_literal(word)) || !*name)
            return false;
    }
    return *text == ')';
}

tj_qkeras_quantizer tj_qkeras_read(tj_builder *b, const json_t *description)
{
    const json_t *config = json_object_get(description, "config");
    const char *whole = json_string_value(json_is_string(config) ? config : description),
               *text = whole;
    if (!text)
        return (tj_qkeras_quantizer){tj_format(b->arena, "%s", tj_keras_class(description)),
                                     tj_keras_options_of(b, config)};
    json_t *parsed = tj_json_keep(b->arena, json_object());
    tj_qkeras_quantizer q = {next_word(b->arena, &text, "("), tj_keras_options_of(b, parsed)};
    if (*text
        && !(class_of(q.name)
             && parse_arguments(b->arena, text, class_of(q.name)->parameters, parsed)))
        tj_reject(b, "the quantizer \"%s\" is not supported", whole);
    return q;
}

void tj_qkeras_finish(tj_builder *b, const tj_qkeras_quantizer *q)
{
    tj_keras_allow(q->o, TJ_KERAS_NAMES("use_stochastic_rounding", "use_ste", "var_name",
                                        "use_variables", "is_quantized_clip"));
    if (tj_keras_float(q->o, "qnoise_factor", 1) != 1)
        tj_reject(b, "with a qnoise_factor other than 1, it is still being trained");
    tj_keras_refuse_unread(q->o);
    b->status = tj_wrap(b->status, "%s", q->name);
}

tj_value *tj_qkeras_round(tj_builder *b, const tj_qkeras_quantizer *q, tj_value *x)
{
    return class_of(q->name) ? class_of(q->name)->body(b, q->o, x) : NULL;
}

tj_value *tj_qkeras_activate(tj_builder *b, const tj_qkeras_quantizer *q, tj_value *x)
{
    if (json_is_string(tj_keras_option(q->o, "alpha")))
        return tj_reject(b, "%s: an automatic alpha makes a result depend on the rest of its batch",
                         q->name);
    tj_value *y = tj_qkeras_round(b, q, x);
    if (!y)
        return NULL;
    double alpha = tj_keras_float(q->o, "alpha", 1);
    tj_qkeras_finish(b, q);
    return alpha == 1 ? y : tj_with_number(b, TJ_MUL, y, alpha);
}
