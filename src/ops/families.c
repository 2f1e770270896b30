#include "ops/families.h"

tj_status tj_register_ops(tj_registry *registry)
{
    static const tj_op *const *const families[] = {
        tj_shape_ops,          tj_product_ops,    tj_window_ops,    tj_norm_ops,
        tj_activation_ops,     tj_statistics_ops, tj_resample_ops,  tj_quantize_ops,
        tj_recurrent_ops,      tj_attention_ops,  tj_composite_ops, tj_sequence_ops,
        tj_linear_algebra_ops, tj_quantizer_ops,  tj_garnet_ops,    tj_code_ops,
        tj_sort_ops,           tj_fourier_ops};
    for (int i = 0; i < TJ_COUNT(families); i++)
        for (const tj_op *const *op = families[i]; *op; op++)
            TJ_TRY(tj_register_op(registry, *op));
    return TJ_OK;
}
