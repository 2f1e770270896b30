/* The types that hls4ml infers. */
#include "targets/fpga/hls4ml/arithmetic.h"

/* The model's own default is never "auto" there, so it stands for hls4ml's. */
bool tj_hls4ml_is_auto(const tj_config *config, const tj_layer *layer, const char *role)
{
    tj_hw_type own = tj_config_type(config, layer, role, TJ_BY_NAME | TJ_BY_CLASS);
    return (own.encoding ? own : tj_model_type(config, role)).encoding == TJ_AUTO;
}

tj_hw_type tj_hls4ml_type_or(const tj_lowering *l, const char *role, tj_elem inferred)
{
    if (!tj_hls4ml_is_auto(&l->config, &l->layer, role))
        return tj_hls4ml_type(l, role);
    tj_hw_type most = tj_model_type(&l->config, "maximum");
    if (tj_is_stated(most)) {
        inferred.width =
            (uint8_t)tj_min(inferred.width ? inferred.width : UINT8_MAX, most.elem.width);
        inferred.integer = (int16_t)tj_min(inferred.integer, most.elem.integer);
    }
    return (tj_hw_type){TJ_PLAIN, inferred};
}

tj_hw_type tj_hls4ml_result_type(const tj_lowering *l, const tj_value *result, tj_signal x)
{
    if (l->inferred.encoding)
        return l->inferred;
    tj_elem own = x.value->type.elem;
    /* An average has the type of its sum. */
    if (tj_same_key(l->layer.class_name, "Average") && tj_is(x.value, &tj_op_map[TJ_MUL]))
        own = x.value->node->in[0]->type.elem;
    bool is_inferred = tj_is_kind(&l->layer, "BatchNormalization Merge Concatenate Dot");
    bool is_auto = tj_hls4ml_is_auto(&l->config, &l->layer, "result");
    if (is_auto && tj_is_quantizer(result->node))
        return (tj_hw_type){x.encoding, own};
    return is_inferred ? tj_hls4ml_type_or(l, "result", own) : tj_hls4ml_type(l, "result");
}

bool tj_hls4ml_drops_linear(const tj_config *config, const tj_layer *before, const tj_layer *linear)
{
    tj_hw_type from = tj_config_type(config, before, "result", TJ_ANYWHERE),
               to = tj_config_type(config, linear, "result", TJ_ANYWHERE);
    bool is_auto = tj_hls4ml_is_auto(config, before, "result");
    if (is_auto == tj_hls4ml_is_auto(config, linear, "result") && tj_elem_equal(from.elem, to.elem))
        return true;
    return is_auto
           && tj_is_kind(before, "Dense Conv1D Conv2D DepthwiseConv1D DepthwiseConv2D "
                                 "SeparableConv1D SeparableConv2D BatchNormalization Activation "
                                 "HardActivation ParametrizedActivation PReLU Softmax");
}
