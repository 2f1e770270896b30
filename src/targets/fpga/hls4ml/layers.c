/* Products, pooling, quantizers and thresholds. */
#include <math.h>
#include <string.h>

#include "targets/fpga/hls4ml/arithmetic.h"
#include "targets/fpga/reuse.h"
#include "targets/fpga/sample_graph.h"
#include "trijet/quantizers.h"

enum { DIGIT_BITS = 40, WIDEST_DIVIDEND = 100 };

static tj_elem declared(tj_signal x, tj_hw_type quantizer)
{
    bool is_encoded = x.encoding == TJ_XNOR || x.encoding == TJ_EXPONENT;
    return !is_encoded             ? x.value->type.elem
           : x.encoding == TJ_XNOR ? tj_fixed_type(1, 0, true)
                                   : quantizer.elem;
}

/* A flatten or a threshold does not take the type that it was given, yet the next layer's is
 * inferred from that. */
static tj_elem declared_input(const tj_lowering *l, const tj_node *node, tj_signal x)
{
    tj_layer before = tj_layer_of(node->in[0]->node);
    tj_hw_type type = tj_config_type(&l->config, &before, "result", TJ_ANYWHERE);
    bool keeps_own =
        tj_has_word("Flatten Reshape", before.class_name) || tj_is(node->in[0], &tj_op_thresholds);
    return keeps_own && tj_is_stated(type) ? type.elem : declared(x, (tj_hw_type){0});
}

static tj_elem sum_of_products(tj_elem x, tj_elem w, int64_t terms, tj_elem bias)
{
    bool is_unsigned = x.is_unsigned && w.is_unsigned;
    int integer = x.integer + w.integer + tj_ceil_log2(terms) + (is_unsigned && !bias.is_unsigned);
    integer = (int)tj_max(integer, bias.integer + (bias.is_unsigned && !is_unsigned)) + 1;
    int fraction = (int)tj_max(tj_fraction_bits(x) + tj_fraction_bits(w), tj_fraction_bits(bias));
    return tj_fixed_type(integer, fraction, is_unsigned && bias.is_unsigned);
}

tj_signal tj_hls4ml_product(tj_lowering *l, tj_signal x, tj_signal w, const tj_signal *bias,
                            tj_hw_type accum, bool is_recurrent)
{
    if (x.encoding != TJ_XNOR || w.encoding != TJ_XNOR)
        return tj_accumulate_products(l, x, w, bias, accum, is_recurrent);
    /* There the accumulator counts agreements, and is then doubled; so is the bias in it. */
    tj_signal sum = tj_accumulate_products(l, x, w, NULL, (tj_hw_type){0}, is_recurrent);
    if (bias && (bias->low != 0 || bias->high != 0))
        sum = tj_combine(l, TJ_ADD, sum,
                         tj_shifted(l, tj_cast_to(l, *bias, accum.elem, NULL, false), 1));
    return tj_rounded(l, sum, 0, TJ_ROUND_TO_ZERO);
}

/* A depthwise layer strides by its reuse through all channels' terms at once, so with a resource
 * strategy each channel has an order of its own. 1 where that changes nothing. */
static int64_t depthwise_stride(const tj_lowering *l, const tj_node *node, tj_elem accum)
{
    int64_t channels = tj_dim(node->out, -1)->number,
            count = tj_count(node->in[TJ_DENSE_W])->number;
    if (node->op != &tj_op_conv || channels == 1 || tj_attr_int(node, "groups") != channels
        || !tj_equals(tj_dim(node->in[TJ_DENSE_W], -2), 1)
        || (accum.overflow == TJ_WRAP && !accum.saturation_bits))
        return 1;
    tj_schedule s =
        tj_choose_schedule(&l->config, &l->layer, (tj_product_size){count, channels, 1}, NULL);
    return strcmp(s.strategy, "resource") ? 1 : tj_min(s.reuse, count);
}

static tj_signal depthwise_in_order(tj_lowering *l, tj_signal x, tj_signal w, tj_signal start,
                                    tj_hw_type accum, int64_t stride)
{
    tj_builder *b = l->b;
    int64_t channels = tj_dim(w.value, -1)->number, count = tj_count(w.value)->number;
    double *order = TJ_NEW(b->arena, double, count);
    int64_t *taken = TJ_NEW(b->arena, int64_t, channels);
    for (int64_t first = 0; first < stride; first++)
        for (int64_t at = first; at < count; at += stride)
            order[taken[at % channels]++ * channels + at % channels] = (double)at;
    const tj_attr *windows = tj_attrs_for_one(b, l->node); /* the strides, dilations and padding */
    tj_value *seen = TJ_APPLY(
        b, &tj_op_slide, TJ_IN(x.value),
        TJ_WITH(TJ_LIST("window", tj_dims_range(tj_shape(w.value), 0, tj_rank(w.value) - 2)),
                windows[0], windows[1], windows[2], windows[3]));
    x = (tj_signal){
        tj_reshape(b, seen, TJ_DIMS(tj_over_int(tj_count(seen), count), tj_count(w.value))), NULL,
        fmin(x.low, 0), fmax(x.high, 0)};
    tj_signal parts[] = {
        tj_cast_to(l, start, accum.elem, NULL, false),
        tj_combine(l, TJ_MUL, x, tj_moved(w, tj_reshape(b, w.value, TJ_DIMS(tj_count(w.value)))))};
    tj_value *positions = tj_constant_from(b, TJ_ELEM(TJ_I64),
                                           TJ_NUMBERS(b->exprs, count / channels, channels), order);
    parts[1].value = tj_gather(b, parts[1].value, positions, 1);
    tj_unify(l, parts, 2);
    tj_value *first =
        tj_broadcast(b, parts[0].value,
                     TJ_DIMS(tj_dim(x.value, 0), tj_number(b->exprs, 1), tj_dim(w.value, -1)));
    tj_signal terms = {tj_concat(b, (tj_value *[]){first, parts[1].value}, 2, 1), NULL,
                       fmin(parts[0].low, parts[1].low), fmax(parts[0].high, parts[1].high)};
    tj_signal sums = tj_total(l, terms, 1U << 1, accum, false);
    return tj_moved(sums,
                    tj_reshape(b, sums.value, tj_dims_for_one(b->exprs, tj_shape(l->node->out))));
}

static bool follows_thresholds(const tj_lowering *l, const tj_node *node)
{
    return tj_is(node->in[TJ_DENSE_X], &tj_op_thresholds)
           && tj_has_word("BinaryDense TernaryDense", l->layer.class_name);
}

static tj_signal lower_product(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    tj_signal x = *in[TJ_DENSE_X], w = tj_signal_of(l, in, TJ_DENSE_W, "weight"), bias;
    int64_t terms = tj_over(tj_count(node->in[TJ_DENSE_W]), tj_dim(node->out, -1))->number;
    if (follows_thresholds(l, node)) {
        l->inferred = (tj_hw_type){TJ_WHOLE, tj_fixed_type(tj_ceil_log2(terms) + 2, 0, false)};
        l->inferred.elem.rounding = TJ_ROUND_TO_ZERO;
        return tj_hls4ml_product(l, x, w, NULL, l->inferred, false);
    }
    bool has_bias = node->input_count > TJ_DENSE_B;
    if (has_bias) {
        bias = tj_signal_of(l, in, TJ_DENSE_B, "bias");
        bias.value = tj_reshape(l->b, bias.value, TJ_DIMS(tj_count(bias.value)));
    }
    tj_elem exact =
        sum_of_products(declared_input(l, node, x),
                        declared(w, tj_quantizer_of(l->b->arena, node, TJ_DENSE_W)), terms,
                        has_bias ? declared(bias, tj_quantizer_of(l->b->arena, node, TJ_DENSE_B))
                                 : tj_fixed_type(1, 0, true));
    tj_hw_type accum = tj_hls4ml_type_or(l, "accum", exact);
    l->inferred = tj_hls4ml_type_or(l, "result", exact);
    if (w.encoding == TJ_EXPONENT) { /* no type is inferred from these */
        accum = tj_hls4ml_type(l, "accum");
        l->inferred = tj_hls4ml_type(l, "result");
    }
    int64_t stride = depthwise_stride(l, node, accum.elem);
    if (stride > 1 && !l->b->status)
        return depthwise_in_order(l, x, w, has_bias ? bias : tj_exactly(l, 0), accum, stride);
    return tj_hls4ml_product(l, x, w, has_bias ? &bias : NULL, accum, false);
}

/* Toward zero on x's grid: the product with a reciprocal that is rounded up far enough down. */
static tj_signal divided(tj_lowering *l, tj_signal x, tj_numbers_in counts)
{
    int bits = x.value->type.elem.width + 24;
    if (x.value->type.elem.width > WIDEST_DIVIDEND)
        tj_reject(l->b, "an average takes at most %d bits", WIDEST_DIVIDEND);
    double largest = 1;
    for (int64_t i = 0; i < counts.count; i++)
        largest = fmax(largest, counts.at[i]);
    bits = (int)tj_min(bits, x.value->type.elem.width + tj_ceil_log2((int64_t)largest));
    tj_signal quotient = {0};
    for (int first = 0; first <= bits && !l->b->status; first += DIGIT_BITS) {
        tj_numbers_in digits = counts;
        digits.at = TJ_NEW(l->b->arena, double, counts.count);
        for (int64_t i = 0; i < counts.count; i++) {
            __int128 n = (int64_t)counts.at[i], inverse = (((__int128)1 << bits) + n - 1) / n;
            digits.at[i] =
                ldexp((double)(inverse >> first & ((INT64_C(1) << DIGIT_BITS) - 1)), first - bits);
        }
        tj_signal part = tj_combine(l, TJ_MUL, x, tj_exact_constant(l, &digits, NULL));
        quotient = first ? tj_combine(l, TJ_ADD, quotient, part) : part;
    }
    return l->b->status ? x : tj_rounded(l, quotient, tj_fraction_of(&x), TJ_ROUND_TO_ZERO);
}

static tj_signal lower_pool(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    tj_signal x = *in[0];
    tj_elem own = x.value->type.elem, wide = own;
    bool is_max = node->op == &tj_op_max_pool;
    if (is_max && x.encoding == TJ_XNOR) {
        l->inferred = (tj_hw_type){TJ_XNOR, tj_fixed_type(1, 0, true)};
        return tj_pooled(l, x, TJ_MAX, (tj_hw_type){0}, false);
    }
    int growth = tj_ceil_log2(tj_product(node->out->exprs, tj_attr_dims(node, "window"))->number);
    if (!is_max)
        wide = tj_fixed_type(own.integer + growth, tj_fraction_bits(own) + growth, own.is_unsigned);
    tj_hw_type accum = tj_hls4ml_is_auto(&l->config, &l->layer, "accum")
                           ? (tj_hw_type){TJ_PLAIN, wide}
                           : tj_hls4ml_type(l, "accum");
    l->inferred = tj_hls4ml_is_auto(&l->config, &l->layer, "result") ? (tj_hw_type){x.encoding, own}
                                                                     : tj_hls4ml_type(l, "result");
    if (is_max && l->config.is_stream)
        x = tj_cast_to(l, x, accum.elem, "accum", true);
    if (is_max)
        return tj_pooled(l, x, TJ_MAX, accum, false);
    return divided(l, tj_pooled(l, x, TJ_ADD, accum, l->config.is_stream), tj_averaged_counts(l));
}

static tj_signal lower_reduction(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    unsigned axes = tj_attr_axes(node, "axes");
    tj_hw_type accum = tj_hls4ml_type(l, "accum");
    tj_signal x = *in[0];
    if (node->op == &tj_op_mean)
        return divided(l, tj_total(l, x, axes, accum, false), tj_averaged_counts(l));
    if (tj_fn_of(node) == TJ_ADD) {
        tj_elem exact = x.value->type.elem;
        int growth = tj_ceil_log2(tj_over(tj_count(node->in[0]), tj_count(node->out))->number);
        exact = tj_fixed_type(exact.integer + growth, tj_fraction_bits(exact), exact.is_unsigned);
        l->inferred = tj_hls4ml_type_or(l, "result", exact);
        return tj_total(l, x, axes, accum, false);
    }
    x = l->config.is_stream ? tj_cast_to(l, x, accum.elem, "accum", true) : x;
    return tj_cast_to(l, tj_moved(x, tj_reduce(l->b, TJ_MAX, x.value, axes)), accum.elem, "accum",
                      true);
}

static tj_signal lower_to_fixed(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    /* QKeras's activation types act only through the configuration. */
    bool is_qkeras = tj_same_key(l->layer.class_name, "QActivation")
                     || tj_same_key(l->layer.class_name, "Activation");
    if (is_qkeras && tj_note(node, "class") && !tj_hls4ml_is_auto(&l->config, &l->layer, "result"))
        return *in[0];
    l->inferred = (tj_hw_type){TJ_PLAIN, tj_attr_of(node, "type")->elem};
    return tj_cast_to(l, *in[0], l->inferred.elem, "result", false);
}

enum { THRESHOLD_X, THRESHOLD_LOW, THRESHOLD_HIGH };

static tj_value *thresholds_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[THRESHOLD_X], *below = tj_sub(b, x, node->in[THRESHOLD_LOW]);
    if (node->input_count == THRESHOLD_HIGH)
        return TJ_APPLY(b, &tj_op_to_binary, TJ_IN(below));
    tj_value *is_up = tj_map2(b, TJ_LESS, node->in[THRESHOLD_HIGH], x);
    tj_value *down = tj_cast(b, tj_with_number(b, TJ_LESS_EQUAL, below, 0), x->type.elem);
    tj_value *one = tj_like(b, x, 1);
    return tj_select(b, is_up, one, tj_map(b, TJ_NEG, down));
}

const tj_op tj_op_thresholds = {
    .name = "thresholds",
    .summary = "With one threshold, -1 below it and else 1. With two, 1 above the second, -1 up to "
               "the first, and else 0.",
    .input_count = 2,
    .optional_inputs = 1,
    .traits = TJ_ELEMENTWISE,
    .body = thresholds_body,
};

tj_value *tj_hls4ml_thresholds(tj_builder *b, const tj_node *activation, tj_value *x,
                               tj_value *scale, tj_value *shift)
{
    tj_value *middle = tj_div(b, tj_map(b, TJ_NEG, shift), scale);
    if (activation->op == &tj_op_to_binary)
        return TJ_APPLY(b, &tj_op_thresholds, TJ_IN(x, middle));
    tj_value *reach = tj_div(b, tj_like(b, x, tj_attr_float(activation, "threshold")), scale);
    tj_value *low = tj_sub(b, middle, reach);
    return TJ_APPLY(b, &tj_op_thresholds, TJ_IN(x, low, tj_add(b, middle, reach)));
}

static tj_signal threshold(tj_lowering *l, tj_signal **in, int operand)
{
    tj_numbers_in numbers = tj_numbers_of(l->b, in[operand]->constant);
    tj_elem type = in[THRESHOLD_X]->value->type.elem, grid = type;
    grid.rounding = TJ_ROUND_DOWN;
    for (int64_t i = 0; i < numbers.count; i++)
        numbers.at[i] = tj_on_grid(numbers.at[i], grid);
    return tj_constant_in(l, &numbers, type, "threshold");
}

static tj_signal lower_thresholds(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    tj_signal x = *in[THRESHOLD_X], low = threshold(l, in, THRESHOLD_LOW);
    l->inferred = (tj_hw_type){TJ_XNOR, tj_fixed_type(1, 0, true)};
    if (node->input_count == THRESHOLD_HIGH)
        return tj_sign_of(l, tj_test(l, TJ_LESS, x, low));
    l->inferred = (tj_hw_type){TJ_WHOLE, tj_fixed_type(2, 0, false)};
    tj_value *is_up = tj_test(l, TJ_LESS, threshold(l, in, THRESHOLD_HIGH), x);
    tj_value *is_down = tj_test(l, TJ_LESS_EQUAL, x, low);
    return tj_trit_of(l, is_up, tj_map2(l->b, TJ_AND, is_down, tj_map(l->b, TJ_NOT, is_up)));
}

tj_rule tj_hls4ml_rule(const tj_node *node)
{
    const tj_op *op = node->op;
    tj_layer layer = tj_layer_of(node);
    if (tj_garnet_rule(node))
        return tj_hls4ml_garnet;
    if (node->source || tj_is_kind(&layer, "LayerNormalization MultiHeadAttention Other"))
        return NULL;
    if ((op == &tj_op_dense || op == &tj_op_conv) && tj_product_rule(node))
        return lower_product;
    if (op == &tj_op_max_pool || op == &tj_op_avg_pool)
        return lower_pool;
    if (op == &tj_op_mean
        || (op == &tj_op_reduce && (tj_fn_of(node) == TJ_ADD || tj_fn_of(node) == TJ_MAX)))
        return lower_reduction;
    if (op == &tj_op_softmax)
        return tj_hls4ml_softmax;
    if (op == &tj_op_to_fixed || op == &tj_op_thresholds)
        return op == &tj_op_to_fixed ? lower_to_fixed : lower_thresholds;
    return tj_hls4ml_recurrent_rule(node) ? tj_hls4ml_recurrent_rule(node)
                                          : tj_hls4ml_activation_rule(node);
}
