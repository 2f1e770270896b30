/* Products by cuBLASLt. */
#ifndef TJ_TARGETS_CUDA_BLAS_H
#define TJ_TARGETS_CUDA_BLAS_H

#include "targets/cuda/panel.h"

extern const tj_generator tj_cuda_cublaslt;

/* A kernel that is one product of stored matrices, and nothing more. */
typedef struct {
    tj_expr batches, rows, columns, depth;
    tj_elem elem; /* of the factors */
    tj_strides x, w;
} tj_library_product;

/* Packs constant operands. */
tj_status tj_library_product_of(const tj_gpu_kernel *kernel, tj_library_product *product);

#endif
