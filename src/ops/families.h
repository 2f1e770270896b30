/* Each file of operators lists its own, ending in null. */
#ifndef TJ_OPS_FAMILIES_H
#define TJ_OPS_FAMILIES_H

#include "trijet/flow.h"
#include "trijet/ops.h"

extern const tj_op *const tj_shape_ops[], *const tj_product_ops[], *const tj_window_ops[],
                                                                       *const tj_norm_ops[];

tj_status tj_register_ops(tj_registry *registry);

#endif
