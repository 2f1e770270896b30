/* Matrix products by cuBLASLt, which is opened only by models that call it. A test compares each
 * declaration with cublasLt.h. */
#ifndef TRIJET_RT_BLAS_H
#define TRIJET_RT_BLAS_H

#include "rt-driver.h"

typedef struct cublasLtContext *rt_blas_handle;

// clang-format off
#define RT_BLAS_CONSTANTS(X) \
    X(RT_BLAS_F32, CUDA_R_32F, 0) \
    X(RT_BLAS_F16, CUDA_R_16F, 2) \
    X(RT_BLAS_BF16, CUDA_R_16BF, 14) \
    X(RT_BLAS_COMPUTE_F32, CUBLAS_COMPUTE_32F, 68) \
    X(RT_BLAS_NOT_SUPPORTED, CUBLAS_STATUS_NOT_SUPPORTED, 15) \
    X(RT_BLAS_TRANSPOSE_A, CUBLASLT_MATMUL_DESC_TRANSA, 3) \
    X(RT_BLAS_TRANSPOSE_B, CUBLASLT_MATMUL_DESC_TRANSB, 4) \
    X(RT_BLAS_BATCH, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 5) \
    X(RT_BLAS_BATCH_STRIDE, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 6) \
    X(RT_BLAS_MAX_SCRATCH, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1) \
    X(RT_BLAS_REDUCTIONS, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 3) \
    X(RT_BLAS_ALIGNMENT_A, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 5) \
    X(RT_BLAS_ALIGNMENT_D, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 8) \
    X(RT_BLAS_REDUCE_WIDE, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 2)

/* The library's own types have no tags to name them by, so a test may define these first. */
#ifndef RT_BLAS_TYPES
typedef void *rt_blas_operation, *rt_blas_layout, *rt_blas_wishes;
typedef void rt_blas_algorithm, rt_blas_offer;
#endif

#define RT_BLAS_FUNCTIONS(X) \
    X(handle_new, cublasLtCreate, (rt_blas_handle *)) \
    X(handle_free, cublasLtDestroy, (rt_blas_handle)) \
    X(operation_new, cublasLtMatmulDescCreate, (rt_blas_operation *, unsigned, unsigned)) \
    X(operation_set, cublasLtMatmulDescSetAttribute, \
      (rt_blas_operation, unsigned, const void *, size_t)) \
    X(operation_free, cublasLtMatmulDescDestroy, (rt_blas_operation)) \
    X(layout_new, cublasLtMatrixLayoutCreate, \
      (rt_blas_layout *, unsigned, uint64_t, uint64_t, int64_t)) \
    X(layout_set, cublasLtMatrixLayoutSetAttribute, \
      (rt_blas_layout, unsigned, const void *, size_t)) \
    X(layout_free, cublasLtMatrixLayoutDestroy, (rt_blas_layout)) \
    X(wishes_new, cublasLtMatmulPreferenceCreate, (rt_blas_wishes *)) \
    X(wishes_set, cublasLtMatmulPreferenceSetAttribute, \
      (rt_blas_wishes, unsigned, const void *, size_t)) \
    X(wishes_free, cublasLtMatmulPreferenceDestroy, (rt_blas_wishes)) \
    X(offers, cublasLtMatmulAlgoGetHeuristic, \
      (rt_blas_handle, rt_blas_operation, rt_blas_layout, rt_blas_layout, rt_blas_layout, \
       rt_blas_layout, rt_blas_wishes, int, rt_blas_offer *, int *)) \
    X(multiply, cublasLtMatmul, \
      (rt_blas_handle, rt_blas_operation, const void *, const void *, rt_blas_layout, \
       const void *, rt_blas_layout, const void *, const void *, rt_blas_layout, void *, \
       rt_blas_layout, const rt_blas_algorithm *, void *, size_t, rt_stream))
// clang-format on

enum { RT_BLAS_CONSTANTS(RT_CONSTANT) };
enum { RT_BLAS_SCRATCH = 8 << 20, RT_BLAS_OFFERS = 4 };

typedef struct {
    RT_BLAS_FUNCTIONS(RT_MEMBER)
} rt_blas;

typedef struct {
    uint64_t algorithm[8];
    size_t scratch_bytes;
    unsigned state;
    float waves;
    int reserved[4];
} rt_blas_result;

/* An operand: `pitch` elements from one row or column to the next, and `stride` between batches. */
typedef struct {
    const void *data;
    int is_along_depth; /* elements that follow each other in the sum do so in memory */
    int64_t pitch, stride;
} rt_matrix;

/* y[batch, row, column] is the sum of x * w over the depth, in f32. */
typedef struct {
    int64_t batch, rows, columns, depth;
    unsigned operand_type, result_type;
    rt_matrix x, w;
    void *y;
    int offer; /* which of the library's suggestions to take, if it has so many */
} rt_product;

static inline int rt_open_blas(rt_blas *table)
{
    void *library = dlopen("libcublasLt.so.13", RTLD_NOW | RTLD_LOCAL);
    if (!library && !(library = dlopen("libcublasLt.so.12", RTLD_NOW | RTLD_LOCAL)))
        return RT_LIBRARY_MISSING;
    int is_whole = 1;
    RT_BLAS_FUNCTIONS(RT_RESOLVE)
    return is_whole ? RT_LIBRARY_READY : RT_LIBRARY_OLD;
}

/* The library's matrices are column-major, so it computes the transpose: y' = w' x'. */
typedef struct {
    rt_blas_operation operation;
    rt_blas_layout w, x, y;
    rt_blas_wishes wishes;
} rt_blas_plan;

static inline unsigned rt_describe_matrix(const rt_blas *blas, rt_blas_layout *layout,
                                          unsigned type, const rt_product *p, const rt_matrix *m,
                                          int64_t depth, int64_t other)
{
    const int32_t batch = (int32_t)p->batch;
    unsigned status = blas->layout_new(layout, type, (uint64_t)(m->is_along_depth ? depth : other),
                                       (uint64_t)(m->is_along_depth ? other : depth), m->pitch);
    status = status ? status : blas->layout_set(*layout, RT_BLAS_BATCH, &batch, sizeof batch);
    return status ? status
                  : blas->layout_set(*layout, RT_BLAS_BATCH_STRIDE, &m->stride, sizeof m->stride);
}

static inline unsigned rt_describe_product(const rt_blas *blas, const rt_product *p,
                                           rt_blas_plan *plan)
{
    const int32_t turns_w = p->w.is_along_depth, turns_x = !p->x.is_along_depth;
    const uint64_t scratch = RT_BLAS_SCRATCH;
    const uint32_t alignment = 16, reductions = RT_BLAS_REDUCE_WIDE;
    const rt_matrix y = {p->y, 0, p->columns, p->rows * p->columns};
    unsigned status;
    if ((status = blas->operation_new(&plan->operation, RT_BLAS_COMPUTE_F32, RT_BLAS_F32))
        || (status =
                blas->operation_set(plan->operation, RT_BLAS_TRANSPOSE_A, &turns_w, sizeof turns_w))
        || (status =
                blas->operation_set(plan->operation, RT_BLAS_TRANSPOSE_B, &turns_x, sizeof turns_x))
        || (status =
                rt_describe_matrix(blas, &plan->w, p->operand_type, p, &p->w, p->depth, p->columns))
        || (status =
                rt_describe_matrix(blas, &plan->x, p->operand_type, p, &p->x, p->depth, p->rows))
        || (status = rt_describe_matrix(blas, &plan->y, p->result_type, p, &y, p->rows, p->columns))
        || (status = blas->wishes_new(&plan->wishes))
        || (status = blas->wishes_set(plan->wishes, RT_BLAS_MAX_SCRATCH, &scratch, sizeof scratch)))
        return status;
    for (unsigned which = RT_BLAS_ALIGNMENT_A; which <= RT_BLAS_ALIGNMENT_D && !status; which++)
        status = blas->wishes_set(plan->wishes, which, &alignment, sizeof alignment);
    return status
               ? status
               : blas->wishes_set(plan->wishes, RT_BLAS_REDUCTIONS, &reductions, sizeof reductions);
}

static inline void rt_forget_product(const rt_blas *blas, const rt_blas_plan *plan)
{
    const rt_blas_layout layouts[] = {plan->w, plan->x, plan->y};
    for (int i = 0; i < 3; i++)
        if (layouts[i])
            blas->layout_free(layouts[i]);
    if (plan->wishes)
        blas->wishes_free(plan->wishes);
    if (plan->operation)
        blas->operation_free(plan->operation);
}

/* Returns the library's status. */
static inline unsigned rt_blas_multiply(const rt_blas *blas, rt_blas_handle handle,
                                        const rt_product *p, void *scratch, rt_stream stream)
{
    const float one = 1, zero = 0;
    rt_blas_plan plan = {0};
    rt_blas_result offers[RT_BLAS_OFFERS];
    int count = 0;
    unsigned status = rt_describe_product(blas, p, &plan);
    if (!status)
        status = blas->offers(handle, plan.operation, plan.w, plan.x, plan.y, plan.y, plan.wishes,
                              p->offer + 1, (rt_blas_offer *)offers, &count);
    if (!status)
        status = count < 1 ? RT_BLAS_NOT_SUPPORTED
                           : blas->multiply(handle, plan.operation, &one, p->w.data, plan.w,
                                            p->x.data, plan.x, &zero, p->y, plan.y, p->y, plan.y,
                                            (const rt_blas_algorithm *)offers[count - 1].algorithm,
                                            scratch, RT_BLAS_SCRATCH, stream);
    rt_forget_product(blas, &plan);
    return status;
}

#endif
