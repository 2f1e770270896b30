/* Products of narrow factors: the operator that stands for them, and the passes that find them. */
#ifndef TJ_TARGETS_CPU_NARROW_H
#define TJ_TARGETS_CPU_NARROW_H

#include "codegen/contraction.h"
#include "trijet/flow.h"

/* A contraction of u8 rows by i8 columns into i32, or of bf16 into f32. */
extern const tj_op tj_op_narrow_contract;
extern const tj_pass tj_pass_byte_products, tj_pass_exact_float_products, tj_pass_bf16_products,
    tj_pass_fold_steps, tj_pass_widen_halves;

/* Whether it holds bytes, or bf16 at that precision. */
bool tj_cpu_is_narrow(const tj_value *value);
/* Whether it only widens a narrow value for one map, whose kernel can do that itself. */
bool tj_cpu_is_better_kept_narrow(const tj_value *value);
/* What lies under a value's views. */
tj_value *tj_under_views(const tj_value *value);
/* The views that make `value`, applied to `base` in place of what lies under them. */
tj_value *tj_same_views(tj_builder *b, const tj_value *value, tj_value *base);
/* The contraction p with other factors, which may be narrow. */
tj_value *tj_same_contraction(tj_builder *b, const tj_op *op, const tj_contraction *p, tj_value *x,
                              tj_value *w);

#endif
