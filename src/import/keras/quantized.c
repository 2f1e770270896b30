#include "import/keras/quantized.h"

#include <limits.h>
#include <math.h>

/* Weights that need more bits than this were not quantized. */
enum { WIDEST_EXACT = 32 };

tj_keras_weights tj_keras_exactly(tj_value *values)
{
    tj_keras_weights w = {values};
    if (!values->blob || !tj_is_finite(values))
        return w;
    tj_tensor tensor = tj_tensor_of(values);
    int fraction = INT_MIN, integer = INT_MIN;
    bool is_signed = false;
    for (int64_t i = 0, count = tj_tensor_count(&tensor); i < count; i++) {
        int exponent;
        double mantissa = frexp(tj_tensor_at(&tensor, i), &exponent);
        if (mantissa == 0)
            continue;
        int zeros = __builtin_ctzll((uint64_t)ldexp(fabs(mantissa), 53));
        fraction = (int)tj_max(fraction, 53 - zeros - exponent);
        integer = (int)tj_max(integer, exponent - (mantissa == -0.5));
        is_signed |= mantissa < 0;
    }
    int width = fraction == INT_MIN ? 1 : integer + is_signed + fraction;
    tj_elem type = {TJ_FIXED, width, fraction == INT_MIN ? 1 : integer + is_signed, !is_signed};
    return width > WIDEST_EXACT
               ? w
               : (tj_keras_weights){values, &tj_op_to_fixed, TJ_TYPE("type", type)};
}

tj_keras_weights tj_keras_as_powers(tj_value *values, int bits)
{
    tj_tensor tensor = values->blob ? tj_tensor_of(values) : (tj_tensor){.rank = 1};
    for (int64_t i = 0, count = tj_tensor_count(&tensor); i < count; i++) {
        int above;
        if (fabs(frexp(tj_tensor_at(&tensor, i), &above)) != 0.5)
            return (tj_keras_weights){values};
        while (above - 1 < -ldexp(1, bits - 1) || above - 1 >= ldexp(1, bits - 1))
            bits++;
    }
    return (tj_keras_weights){values, &tj_op_powers_of_two, TJ_INT("bits", bits)};
}

tj_keras_weights tj_keras_quantize(tj_keras_layer *l, const char *role, tj_value *values)
{
    if (l->package == TJ_KERAS_IN_QKERAS)
        return tj_qkeras_weights(l, role, values);
    if (l->package == TJ_KERAS_IN_HGQ2)
        return tj_hgq2_weights(l, role, values);
    /* HGQ's proxy models hold quantized weights in plain layers. */
    return values && l->model->files.is_hgq_proxy ? tj_keras_exactly(values)
                                                  : (tj_keras_weights){values};
}

tj_keras_weights tj_keras_unscaled(tj_builder *b, tj_keras_weights w)
{
    return w.scale ? tj_keras_exactly(tj_mul(b, w.values, w.scale)) : w;
}

tj_value *tj_keras_marked(tj_builder *b, tj_keras_weights w)
{
    w = tj_keras_unscaled(b, w);
    if (!w.marker)
        return w.values;
    tj_node *node = tj_make(b, w.marker, (tj_args){TJ_IN(w.values), &w.type, w.type.name != NULL});
    return node ? node->out : w.values;
}

tj_value *tj_keras_linear(tj_keras_layer *l, const tj_op *op, tj_args attributes, tj_value *x,
                          tj_keras_weights kernel, tj_keras_weights bias)
{
    tj_builder *b = l->model->b;
    tj_value *scale = kernel.scale;
    kernel.scale = NULL;
    tj_value *in[] = {x, tj_keras_marked(b, kernel), NULL};
    in[TJ_DENSE_B] = scale ? NULL : tj_keras_marked(b, bias);
    attributes.in = in;
    attributes.input_count = in[TJ_DENSE_B] ? 3 : 2;
    tj_value *y = tj_apply(b, op, attributes);
    if (!scale)
        return y;
    tj_keras_enter_after(l->model, b->layer, "alpha", "ApplyAlpha");
    y = tj_mul(b, y, tj_keras_marked(b, tj_keras_as_powers(scale, 1)));
    return bias.values ? tj_add(b, y, tj_keras_marked(b, bias)) : y;
}
