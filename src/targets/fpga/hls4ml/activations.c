/* Activations. Tables hold what float arithmetic gives, step for step as in hls4ml's C++. */
#include <math.h>
#include <string.h>

#include "targets/fpga/hls4ml/arithmetic.h"
#include "trijet/quantizers.h"

enum { USUAL_TABLE_SIZE = 1024, REACH = 8, PARAMETER_BITS = 8 };
static const double SELU_SCALE = 1.0507009873554805, SELU_ALPHA = 1.6732632423543772;

static float sigmoid(float x)
{
    return (float)(1.0 / (1 + expf(-x)));
}

static float hyperbolic_tangent(float x)
{
    return (float)tanh((double)x);
}

static float softplus(float x)
{
    return (float)log(expf(x) + 1.0);
}

static float softsign(float x)
{
    return (float)(x / (fabsf(x) + 1.0));
}

static float elu(float x)
{
    return (float)(expf(x) - 1.0);
}

static float selu(float x)
{
    return (float)(SELU_SCALE * (SELU_ALPHA * (expf(x) - 1.0)));
}

tj_signal tj_hls4ml_table(tj_lowering *l, float (*function)(float), double first, double step,
                          int64_t size, tj_elem type, const char *role)
{
    tj_numbers_in entries = {TJ_NEW(l->b->arena, double, size), size,
                             TJ_NUMBERS(l->b->exprs, size)};
    for (int64_t i = 0; i < size; i++)
        entries.at[i] = function((float)(first + (double)i * step));
    return tj_constant_in(l, &entries, type, role);
}

tj_signal tj_hls4ml_look_up(tj_lowering *l, tj_signal table, tj_signal x, double scale,
                            int64_t offset)
{
    double last = (double)tj_count(table.value)->number - 1;
    tj_signal index =
        tj_rounded(l, tj_combine(l, TJ_MUL, x, tj_exactly(l, scale)), 0, TJ_ROUND_TO_ZERO);
    index = tj_clamped(l, index, (double)-offset, last - (double)offset);
    return tj_look_up(l, table,
                      offset ? tj_combine(l, TJ_ADD, index, tj_exactly(l, (double)offset)) : index);
}

static int64_t table_size(const tj_lowering *l)
{
    return tj_config_number(&l->config, &l->layer, "TableSize", USUAL_TABLE_SIZE);
}

static tj_elem type_or(const tj_lowering *l, const char *role, tj_elem fallback)
{
    tj_hw_type type = tj_stated(l, role);
    return tj_is_stated(type) ? type.elem : fallback;
}

static tj_signal tabulated(tj_lowering *l, tj_signal x, float (*function)(float), double first,
                           double last)
{
    double size = (double)table_size(l), step = (last - first) / size;
    tj_signal table = tj_hls4ml_table(l, function, first, step, table_size(l),
                                      type_or(l, "table", tj_fixed_type(8, 10, false)), "table");
    return tj_hls4ml_look_up(l, table, x, size / (last - first), first ? table_size(l) / 2 : 0);
}

static tj_signal number_in(tj_lowering *l, double number, tj_elem type, const char *role)
{
    return tj_constant_in(l, &(tj_numbers_in){&number, 1}, type, role);
}

static tj_signal hard_sigmoid(tj_lowering *l, tj_signal x)
{
    /* The slope is printed as the shortest decimal that is the same float. */
    double slope = round(tj_attr_float(l->node, "alpha") * 1e7) / 1e7;
    x = tj_combine(l, TJ_MUL, x,
                   number_in(l, slope, type_or(l, "slope", tj_fixed_type(0, 16, true)), "slope"));
    tj_signal shift = number_in(l, tj_attr_float(l->node, "beta"),
                                type_or(l, "shift", tj_fixed_type(0, 2, true)), "shift");
    return tj_clamped(l, tj_combine(l, TJ_ADD, x, shift), 0, 1);
}

tj_signal tj_hls4ml_activate(tj_lowering *l, const char *name, tj_signal x)
{
    if (!strcmp(name, "hard_sigmoid"))
        return hard_sigmoid(l, x);
    if (!strcmp(name, "relu"))
        return tj_clamped(l, x, 0, INFINITY);
    if (!strcmp(name, "tanh"))
        return tabulated(l, x, hyperbolic_tangent, -REACH / 2.0, REACH / 2.0);
    float (*function)(float) = !strcmp(name, "sigmoid")    ? sigmoid
                               : !strcmp(name, "softplus") ? softplus
                                                           : softsign;
    return tabulated(l, x, function, -REACH, REACH);
}

static tj_signal lower_named(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    return tj_hls4ml_activate(l, node->op->name, *in[0]);
}

/* "auto" takes the shortest type that holds it, cut to a few bits. */
static tj_signal parameter(tj_lowering *l, double number, const tj_elem *if_auto)
{
    tj_elem exact = tj_type_for(number, number, tj_exact_fraction(&number, 1));
    exact.width = (uint8_t)tj_min(exact.width, PARAMETER_BITS + !exact.is_unsigned);
    bool is_auto = tj_hls4ml_is_auto(&l->config, &l->layer, "param");
    return number_in(l, number,
                     !is_auto  ? tj_hls4ml_type(l, "param").elem
                     : if_auto ? *if_auto
                               : exact,
                     "param");
}

static tj_signal below_zero(tj_lowering *l, tj_signal x, tj_signal negative, tj_signal otherwise)
{
    return tj_choose(l, tj_test(l, TJ_LESS, x, tj_exactly(l, 0)), negative, otherwise);
}

static tj_signal lower_parametrized(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    tj_signal x = *in[0];
    const tj_elem *own = &x.value->type.elem;
    if (node->op == &tj_op_prelu) {
        tj_numbers_in slopes = tj_numbers_of(l->b, in[1]->constant);
        tj_hw_type type = tj_hls4ml_is_auto(&l->config, &l->layer, "param")
                              ? (tj_hw_type){TJ_PLAIN, *own}
                              : tj_hls4ml_type(l, "param");
        return below_zero(l, x, tj_combine(l, TJ_MUL, x, tj_weights(l, &slopes, "param", type)), x);
    }
    double alpha = tj_attr_float(node, "alpha");
    if (node->op == &tj_op_thresholded_relu) {
        tj_value *passes = tj_test(l, TJ_LESS, parameter(l, alpha, own), x);
        return tj_choose(l, passes, x, tj_exactly(l, 0));
    }
    tj_signal negative = node->op == &tj_op_elu ? tabulated(l, x, elu, 0, -REACH) : x;
    return below_zero(l, x, tj_combine(l, TJ_MUL, negative, parameter(l, alpha, NULL)), x);
}

static tj_signal lower_selu(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    (void)node;
    tj_signal x = *in[0], negative = tabulated(l, x, selu, 0, -REACH);
    tj_elem type = l->config.is_stream ? x.value->type.elem : tj_fixed_type(1, 15, true);
    return below_zero(l, x, negative,
                      tj_combine(l, TJ_MUL, x, number_in(l, SELU_SCALE, type, NULL)));
}

static tj_signal lower_ternary(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    (void)node;
    tj_signal x = *in[0];
    if (!l->config.is_stream)
        x = tj_cast_to(l, tj_shifted(l, x, 1), x.value->type.elem, NULL, true);
    tj_value *is_up = tj_test(l, TJ_LESS, tj_exactly(l, 1), x);
    return tj_trit_of(l, is_up, tj_test(l, TJ_LESS_EQUAL, x, tj_exactly(l, -1)));
}

tj_rule tj_hls4ml_activation_rule(const tj_node *node)
{
    const tj_op *op = node->op;
    if (tj_has_word("sigmoid tanh softplus softsign", op->name) || op == &tj_op_hard_sigmoid)
        return lower_named;
    if (op == &tj_op_leaky_relu || op == &tj_op_thresholded_relu || op == &tj_op_elu
        || (op == &tj_op_prelu && node->in[1]->blob))
        return lower_parametrized;
    if (op == &tj_op_to_ternary && tj_attr_float(node, "threshold") == 0.5)
        return lower_ternary;
    return op == &tj_op_selu
                   && fabs(tj_attr_float(node, "gamma") * tj_attr_float(node, "alpha")
                           - SELU_SCALE * SELU_ALPHA)
                          < 1e-6
               ? lower_selu
               : NULL;
}
