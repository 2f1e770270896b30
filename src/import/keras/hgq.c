/* HGQ, whose proxy models have quantizers as layers, and HGQ2, whose layers hold their own. Both
 * may give each element a type. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "import/keras/quantized.h"

enum { MOST_BITS = 62 };

/* As the operands of to_fixed_each. */
typedef struct {
    tj_value *is_signed, *integer, *width;
    tj_elem modes;
} element_types;

static tj_elem read_modes(tj_keras_options *o, const char *rounding, const char *overflow)
{
    static const char *const roundings[] = {"TRN",      "TRN_ZERO", "RND",     "RND_MIN_INF",
                                            "RND_ZERO", "RND_INF",  "RND_CONV"};
    const char *name = tj_keras_text(o, rounding, "TRN");
    name += strncasecmp(name, "S_", 2) ? 0 : 2; /* stochastic only in training */
    tj_elem modes = {.kind = TJ_FIXED, .width = 1, .integer = 1};
    while (modes.rounding < TJ_COUNT(roundings) && strcasecmp(name, roundings[modes.rounding]) != 0)
        modes.rounding++;
    if (modes.rounding == TJ_COUNT(roundings))
        tj_reject(o->b, "%s \"%s\" is not supported", rounding, name);
    modes.overflow =
        tj_keras_choice(o, overflow, TJ_KERAS_NAMES("WRAP", "SAT", "SAT_ZERO", "SAT_SYM"));
    return modes;
}

static bool is_within(tj_builder *b, tj_value *numbers, double limit)
{
    double largest;
    return tj_is_scalar(tj_reduce(b, TJ_MAX, tj_map(b, TJ_ABS, numbers), tj_axes_from(numbers, 0)),
                        &largest)
           && largest <= limit;
}

static tj_value *quantize(tj_builder *b, tj_value *x, element_types t)
{
    double is_signed = 0, integer = 0, width = 0;
    bool is_one_type = tj_is_uniform(t.is_signed, &is_signed) && tj_is_uniform(t.integer, &integer)
                       && tj_is_uniform(t.width, &width);
    if (!is_within(b, t.width, MOST_BITS) || !is_within(b, t.integer, INT8_MAX))
        return tj_reject(b, "a quantizer may have up to %d bits, and its point within %d of them",
                         MOST_BITS, INT8_MAX);
    if (!is_one_type || width < 1)
        return TJ_APPLY(b, &tj_op_to_fixed_each, TJ_IN(x, t.is_signed, t.integer, t.width),
                        TJ_WITH(TJ_TYPE("type", t.modes)));
    t.modes.is_unsigned = is_signed == 0;
    t.modes.integer = (int16_t)integer;
    t.modes.width = (uint8_t)width;
    return TJ_APPLY(b, &tj_op_to_fixed, TJ_IN(x), TJ_WITH(TJ_TYPE("type", t.modes)));
}

/* The overrides state types that hold every value of other layers, and so change none. */
static tj_value *import_proxy_quantizer(tj_builder *b, tj_keras_layer *l)
{
    element_types t = {.modes = read_modes(l->o, "RND", "SAT")};
    tj_keras_allow(l->o, TJ_KERAS_NAMES("shape", "overrides", "fusible"));
    t.is_signed = tj_keras_weight(l, "keep_negative", NULL);
    t.width = tj_keras_weight(l, "bits", NULL);
    t.integer = tj_keras_weight(l, "integers", NULL);
    return quantize(b, l->x, t);
}

/* The table is indexed by the bits of the input. */
static tj_value *import_table(tj_builder *b, tj_keras_layer *l)
{
    tj_dims kif = tj_keras_ints(l->o, "kif_in");
    tj_keras_allow(l->o, TJ_KERAS_NAMES("kif_out"));
    int64_t width = kif.count == 3 ? kif.at[0]->number + kif.at[1]->number + kif.at[2]->number : 0;
    if (width < 1 || width > 30 || llabs(kif.at[2]->number) > INT8_MAX)
        return tj_reject(b, "kif_in must be three numbers with a sum from 1 to 30");
    int fraction = (int)kif.at[2]->number;
    tj_dims shape = TJ_NUMBERS(b->exprs, INT64_C(1) << width);
    tj_value *table = tj_keras_marked(b, tj_keras_exactly(tj_keras_weight(l, "table", &shape)));
    tj_elem bits = {TJ_FIXED, width, width - fraction, true, TJ_ROUND_HALF_EVEN, TJ_WRAP};
    tj_value *index = TJ_APPLY(b, &tj_op_to_fixed, TJ_IN(l->x), TJ_WITH(TJ_TYPE("type", bits)));
    index = tj_cast(b, tj_with_number(b, TJ_MUL, index, ldexp(1, fraction)), TJ_ELEM(TJ_I64));
    return tj_gather(b, table, index, 0);
}

/* k signs, i whole bits and f fraction bits, or b = i + f of both. Those that are trained come
 * first in the file, and i is not trained where it wraps. */
static element_types read_types(tj_builder *b, tj_keras_store *store, bool has_b, tj_elem modes)
{
    const char *other = has_b ? "b" : "f";
    const char *const *order = modes.overflow == TJ_WRAP ? TJ_KERAS_NAMES(other, "k", "i")
                               : has_b                   ? TJ_KERAS_NAMES("b", "i", "k")
                                                         : TJ_KERAS_NAMES("i", "f", "k");
    tj_value *k = NULL, *i = NULL, *rest = NULL;
    for (; *order; order++) {
        tj_value *bits = tj_map(b, TJ_ROUND, tj_keras_take(store, *order, NULL, TJ_ELEM(TJ_F32)));
        *(**order == 'k' ? &k : **order == 'i' ? &i : &rest) = bits;
    }
    tj_value *f = has_b ? tj_sub(b, rest, i) : rest, *integer = tj_add(b, k, i);
    return (element_types){k, integer, tj_clamp(b, tj_add(b, integer, f), 0, INFINITY), modes};
}

static tj_value *apply_fixed(tj_builder *b, tj_keras_options *o, tj_keras_store *store, tj_value *x,
                             bool has_b)
{
    tj_elem modes = read_modes(o, "round_mode", "overflow_mode");
    element_types t = read_types(b, tj_keras_part_store(store, "quantizer", NULL), has_b, modes);
    /* Weights that would wrap are only rounded. */
    bool is_plain_rounding = !strcasecmp(tj_keras_text(o, "round_mode", ""), "RND")
                             || !strcasecmp(tj_keras_text(o, "round_mode", ""), "S_RND");
    if (tj_keras_flag(o, "is_weight", false) && modes.overflow == TJ_WRAP
        && tj_keras_flag(o, "trainable", true) && (is_plain_rounding || !has_b)) {
        tj_value *fraction = tj_sub(b, t.width, t.integer);
        t = (element_types){tj_like(b, x, 1), tj_sub(b, tj_like(b, x, MOST_BITS), fraction),
                            tj_like(b, x, MOST_BITS), modes};
        t.modes.overflow = TJ_SATURATE;
    }
    return quantize(b, x, t);
}

static tj_value *apply_quantizer(tj_builder *b, const json_t *description, tj_keras_store *store,
                                 tj_value *x)
{
    enum { KIF, KBI, NONE };
    tj_keras_options *o = tj_keras_options_of(b, json_object_get(description, "config"));
    int kind = tj_keras_choice(o, "q_type", TJ_KERAS_NAMES("kif", "kbi", "dummy"));
    double scaler = tj_keras_float(o, "scaler", 1);
    if (kind == NONE)
        return x;
    tj_keras_allow(o, TJ_KERAS_NAMES("place", "qnoise_factor", "k0", "b0", "i0", "f0", "bc", "ic",
                                     "fc", "br", "ir", "fr", "i_decay_speed", "homogeneous_axis",
                                     "heterogeneous_axis"));
    x = apply_fixed(b, o, store, scaler == 1 ? x : tj_with_number(b, TJ_DIV, x, scaler),
                    kind == KBI);
    tj_keras_refuse_unread(o);
    return scaler == 1 ? x : tj_with_number(b, TJ_MUL, x, scaler);
}

/* The quantizer in an attribute such as "iq", whose option is then "iq_conf". */
static tj_value *apply_own(tj_keras_layer *l, tj_keras_store *store, const char *owner,
                           const char *option_prefix, const char *attribute, tj_value *x)
{
    tj_builder *b = l->model->b;
    const char *option = tj_format(b->arena, "%s%s_conf", option_prefix, attribute);
    if (b->status)
        return x;
    store = tj_keras_part_store(store, attribute, tj_format(b->arena, "%s_%s", owner, attribute));
    x = apply_quantizer(b, tj_keras_option(l->o, option), store, x);
    b->status = tj_wrap(b->status, "%s", option);
    return x;
}

static const char *own_name(const tj_keras_layer *l)
{
    const char *name = tj_json_text(l->o->config, "name");
    return name ? name : "";
}

tj_keras_weights tj_hgq2_weights(tj_keras_layer *l, const char *role, tj_value *values)
{
    if (!values)
        return (tj_keras_weights){0};
    return tj_keras_exactly(
        apply_own(l, l->store, own_name(l), "", strcmp(role, "bias") ? "kq" : "bq", values));
}

void tj_hgq2_quantize_inputs(tj_keras_layer *l)
{
    tj_builder *b = l->model->b;
    const char *class_name = l->wrapper ? l->wrapper : tj_keras_class(l->description);
    tj_keras_allow(
        l->o, TJ_KERAS_NAMES("enable_ebops", "ebops_factor", "beta0", "parallelization_factor"));
    const json_t *list = tj_keras_option(l->o, "iq_confs");
    for (int i = 0; i < l->in.count && tj_keras_flag(l->o, "enable_iq", true); i++) {
        tj_value **x = &l->in.at[i].value;
        tj_keras_enter_after(l->model, l->name, list ? tj_format(b->arena, "iq_%d", i) : "iq",
                             "FixedPointQuantizer");
        if (!list) {
            *x = apply_own(l, l->store, own_name(l), "", "iq", *x);
            continue;
        }
        tj_keras_store *store =
            tj_keras_part_store(tj_keras_part_store(l->store, "iq", NULL), "quantizers", NULL);
        store = tj_keras_part_store(store, i ? tj_format(b->arena, "quantizer_%d", i) : "quantizer",
                                    NULL);
        *x = apply_quantizer(b, json_is_array(list) ? json_array_get(list, (size_t)i) : list, store,
                             *x);
    }
    tj_keras_enter(l->model, l->name, class_name);
}

tj_value *tj_hgq2_quantize_output(tj_keras_layer *l, tj_value *y)
{
    if (!tj_keras_flag(l->o, "enable_oq", false))
        return y;
    tj_keras_enter_after(l->model, l->name, "oq", "FixedPointQuantizer");
    return apply_own(l, l->store, own_name(l), "", "oq", y);
}

static tj_value *import_quantizer(tj_builder *b, tj_keras_layer *l)
{
    return apply_quantizer(b, tj_keras_option(l->o, "config"), l->store, l->x);
}

static tj_value *import_function(tj_builder *b, tj_keras_layer *l)
{
    (void)b;
    tj_keras_allow(l->o, TJ_KERAS_NAMES("allow_heterogeneous_table", "allow_heterogeneous_input"));
    return tj_keras_activate(l, l->x);
}

static tj_value *apply_in_table(tj_keras_layer *l, const char *function, const char *attribute,
                                tj_value *x)
{
    tj_arena *arena = l->model->b->arena;
    const char *table = tj_format(arena, "%s_table", function),
               *name = tj_format(arena, "%s_%s", own_name(l), table);
    return apply_own(l, tj_keras_part_store(l->store, table, name), name,
                     tj_format(arena, "%s_", function), attribute, x);
}

static tj_value *import_softmax(tj_builder *b, tj_keras_layer *l)
{
    unsigned axes = tj_keras_axes_or_last(l, "axes");
    double scaler = tj_keras_float(l->o, "input_scaler", 1);
    tj_keras_allow(l->o, TJ_KERAS_NAMES("allow_heterogeneous_table"));
    if (tj_keras_mask(l, "mask", l->in.at[0]))
        return tj_reject(b, "a mask is not supported");
    tj_value *x = l->x;
    if (tj_keras_flag(l->o, "stable", true)) {
        x = apply_in_table(l, "exp", "iq", tj_sub(b, tj_reduce(b, TJ_MAX, x, axes), x));
        scaler = -scaler;
    }
    tj_value *e =
        apply_in_table(l, "exp", "oq", tj_map(b, TJ_EXP, tj_with_number(b, TJ_MUL, x, scaler)));
    tj_value *sum = tj_with_number(
        b, TJ_ADD, apply_in_table(l, "inv", "iq", tj_reduce(b, TJ_ADD, e, axes)), 1e-7);
    return tj_mul(b, e, apply_in_table(l, "inv", "oq", tj_div(b, tj_like(b, e, 1), sum)));
}

/* The variant divides by the power of two nearest to the count. */
static tj_value *import_sum(tj_builder *b, tj_keras_layer *l)
{
    unsigned axes = tj_keras_axes_or_last(l, "axes");
    tj_value *y = tj_reduce(b, TJ_ADD, l->x, axes);
    tj_expr count = tj_over(tj_count(l->x), tj_count(y));
    if (l->rule->variant && !tj_is_number(count))
        return tj_reject(b, "the sizes that it sums over must be known");
    double scale = l->rule->variant ? exp2(nearbyint(-log2((double)count->number)))
                                    : tj_keras_float(l->o, "scale", 1);
    y = scale == 1 ? y : tj_with_number(b, TJ_MUL, y, scale);
    return tj_keras_flag(l->o, "keepdims", false) ? y : tj_squeeze(b, y, axes);
}

static tj_value *import_einsum(tj_builder *b, tj_keras_layer *l)
{
    return tj_einsum(b, tj_keras_text(l->o, "equation", ""), tj_keras_values(b, l->in),
                     l->in.count);
}

enum { HGQ2 = TJ_KERAS_IN_HGQ2 | TJ_KERAS_ONLY_QUANTIZED };

const tj_keras_rule tj_keras_hgq_rules[] = {
    {"Einsum", import_einsum, HGQ2 | TJ_KERAS_MANY_INPUTS},
    {"FixedPointQuantizer", import_proxy_quantizer, TJ_KERAS_IN_ANY_MODULE},
    {"MeanPow2", import_sum, HGQ2, true},
    {"Quantizer", import_quantizer, TJ_KERAS_IN_ANY_MODULE | TJ_KERAS_SPARE_WEIGHTS},
    {"Softmax", import_softmax, HGQ2},
    {"Sum", import_sum, HGQ2},
    {"UnaryFunctionLUT", import_function, HGQ2},
    {"UnaryLUT", import_table, TJ_KERAS_IN_ANY_MODULE},
    {0},
};
