/* From kernels to tile programs: one alone, or several in one launch. */
#ifndef TJ_TARGETS_CUDA_LAUNCH_H
#define TJ_TARGETS_CUDA_LAUNCH_H

#include "targets/cuda/passes.h"

/* Consecutive kernels that one launch computes. */
typedef struct {
    tj_node *const *calls;
    int count;
    tj_expr samples;              /* null for a kernel alone */
    const tj_gpu_choice *choices; /* of the parts */
} tj_stretch;
typedef TJ_VEC(tj_stretch) tj_stretches;

/* Divides kernels that run one after another, so that the cost model's time is least. */
tj_stretches tj_plan_stretches(const tj_nodes *calls);
/* `program` is null if the kernels turn out not to keep to their samples. */
tj_status tj_build_launch(const tj_stretch *stretch, tj_launch *launch, tj_graph **program);

#endif
