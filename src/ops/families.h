/* Each file of operators lists its own, ending in null. */
#ifndef TJ_OPS_FAMILIES_H
#define TJ_OPS_FAMILIES_H

#include "trijet/flow.h"
#include "trijet/ops.h"

extern const tj_op *const tj_shape_ops[];
extern const tj_op *const tj_composite_ops[];
extern const tj_op *const tj_sequence_ops[];
extern const tj_op *const tj_linear_algebra_ops[];
extern const tj_op *const tj_product_ops[];
extern const tj_op *const tj_window_ops[];
extern const tj_op *const tj_norm_ops[];
extern const tj_op *const tj_activation_ops[];
extern const tj_op *const tj_statistics_ops[];
extern const tj_op *const tj_resample_ops[];
extern const tj_op *const tj_quantize_ops[];
extern const tj_op *const tj_quantizer_ops[];
extern const tj_op *const tj_code_ops[];
extern const tj_op *const tj_sort_ops[];
extern const tj_op *const tj_fourier_ops[];
extern const tj_op *const tj_recurrent_ops[];
extern const tj_op *const tj_attention_ops[];
extern const tj_op *const tj_garnet_ops[];

#define TJ_WINDOW_ATTRS                                                                     \
    {.name = "strides", .kind = TJ_ATTR_DIMS}, {.name = "dilations", .kind = TJ_ATTR_DIMS}, \
        {.name = "before", .kind = TJ_ATTR_DIMS},                                           \
    {                                                                                       \
        .name = "after", .kind = TJ_ATTR_DIMS                                               \
    }

tj_status tj_register_ops(tj_registry *registry);

#endif
