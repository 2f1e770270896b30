/* What grouping must know of the generators for groups with no anchor. */
#ifndef TJ_TARGETS_CUDA_STRIDED_H
#define TJ_TARGETS_CUDA_STRIDED_H

#include "targets/cuda/element.h"

/* The reductions of a kernel that each of many rows would compute again. */
tj_nodes tj_repeated_reductions(const tj_node *call);

#endif
