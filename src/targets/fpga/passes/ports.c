/* The types of the inputs. */
#include <math.h>

#include "targets/fpga/passes/lower.h"
#include "targets/fpga/rules/rules.h"
#include "trijet/quantizers.h"

enum {
    UNSTATED_RANGE = 32,
    /* A quantized model's result jumps, so no tolerance can choose its inputs' bits. */
    QUANTIZED_FRACTION = 10,
    QUANTIZED_WIDTH = 16,
};

static const tj_node *sole_user(const tj_value *value)
{
    while (value->use_count == 1 && value->uses->node->input_count == 1
           && tj_read_of(value->uses->node))
        value = value->uses->node->out;
    return value->use_count == 1 ? value->uses->node : NULL;
}

/* The type that the configuration states, or else the one of a quantizer that alone reads it. */
static tj_hw_type given_type(const tj_config *config, const tj_value *input, bool *is_quantizer)
{
    tj_layer layer = tj_layer_of(input->node);
    const tj_node *user = sole_user(input);
    tj_hw_type named = tj_config_type(config, &layer, "result", TJ_BY_NAME);
    *is_quantizer =
        user && user->op == &tj_op_to_fixed && !tj_is_stated(named) && !config->as_hls4ml;
    if (*is_quantizer) {
        tj_layer next = tj_layer_of(user);
        /* A generated configuration repeats the quantizer's own type. */
        tj_hw_type stated = tj_config_type(config, &next, "result", TJ_BY_NAME);
        *is_quantizer =
            !tj_is_stated(stated) || tj_elem_equal(stated.elem, tj_attr_of(user, "type")->elem);
    }
    if (*is_quantizer)
        return (tj_hw_type){TJ_PLAIN, tj_attr_of(user, "type")->elem};
    return tj_config_type(config, &layer, "result", TJ_ANYWHERE);
}

tj_domain tj_input_domain(const tj_config *config, const tj_value *input, const tj_hints *hints)
{
    tj_elem own = input->type.elem;

    tj_hw_type type = given_type(config, input, &(bool){0});
    if (hints->are_all_positions || own.kind == TJ_BOOL)
        return (tj_domain){0, hints->are_all_positions ? hints->reach : 1, true};
    if (tj_is_stated(type))
        return (tj_domain){tj_lowest(type.elem), tj_highest(type.elem), !tj_is_float(own)};
    if (tj_elem_size(own) == 1)
        return own.kind == TJ_U8 ? (tj_domain){0, UINT8_MAX, true}
                                 : (tj_domain){INT8_MIN, INT8_MAX, true};
    double reach = fmax(UNSTATED_RANGE, hints->reach);
    return (tj_domain){tj_is_unsigned(own) ? 0 : -reach, reach, !tj_is_float(own)};
}

/* Cutting bits off below the finest that a quantizer rounds at changes nothing but exact ties. */
static int quantized_fraction(tj_lowering *l, const tj_value *input, tj_domain domain)
{
    const tj_node *user = sole_user(input);
    int fraction = (int)tj_max(QUANTIZED_FRACTION, QUANTIZED_WIDTH - 1 - tj_magnitude(domain.high));
    if (user && user->op == &tj_op_to_fixed_each && user->in[TJ_EACH_X] == input)
        fraction = (int)tj_max(fraction, tj_finest_fraction(l->b, user) + 1);
    return fraction;
}

static tj_elem chosen_type(tj_lowering *l, const tj_value *input, int number)
{
    const tj_hints *hints = &l->knobs->hints[number];
    tj_domain domain = tj_input_domain(&l->config, input, hints);
    const double *sizes = l->knobs->input_sizes;
    if (sizes && sizes[number] > 0 && !hints->are_all_positions
        && tj_elem_size(input->type.elem) > 1) {
        domain.high = fmax(2 * sizes[number], hints->reach);
        domain.low = domain.low < 0 ? -domain.high : 0;
    }
    int fraction = 0;
    if (!domain.is_whole && l->is_exact)
        fraction = quantized_fraction(l, input, domain);
    else if (!domain.is_whole)
        fraction = tj_knob_fraction(l, tj_next_knob(l, (double)tj_count(input)->number * 32),
                                    domain.high / 2, INT16_MAX);
    tj_elem type = tj_type_for(domain.low, domain.high, fraction);
    const tj_node *user = sole_user(input);
    type.rounding = domain.is_whole                 ? TJ_ROUND_TO_ZERO
                    : user && tj_is_quantizer(user) ? TJ_ROUND_DOWN
                                                    : TJ_ROUND_HALF_UP;
    type.overflow = TJ_SATURATE;
    return type;
}

tj_signal tj_lower_input(tj_lowering *l, const tj_value *input, tj_value *port, int number)
{
    bool is_quantizer;
    tj_hw_type type = given_type(&l->config, input, &is_quantizer);
    type = l->config.as_hls4ml ? tj_hls4ml_type(l, "result") : type;
    if (type.encoding == TJ_XNOR)
        tj_reject(l->b, "input \"%s\" cannot have the type xnor", l->layer.name);
    tj_value *value =
        tj_cast(l->b, port, tj_is_stated(type) ? type.elem : chosen_type(l, input, number));
    tj_signal x = tj_bounded(l, value, -INFINITY, INFINITY, "result", !is_quantizer);
    if (!tj_is_stated(type))
        tj_annotate(value->node, TJ_INT("limit", 1));
    x.encoding = tj_is_stated(type) ? type.encoding : TJ_PLAIN;
    return x;
}
