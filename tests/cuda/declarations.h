/* Compiles only if our declarations of NVIDIA's libraries agree with their own headers. */
#include <cublasLt.h>
#include <cuda.h>
#include <nvrtc.h>

#define RT_BLAS_TYPES
typedef cublasLtMatmulDesc_t rt_blas_operation;
typedef cublasLtMatrixLayout_t rt_blas_layout;
typedef cublasLtMatmulPreference_t rt_blas_wishes;
typedef cublasLtMatmulAlgo_t rt_blas_algorithm;
typedef cublasLtMatmulHeuristicResult_t rt_blas_offer;

#include "cuda/rt-blas.h"
#include "targets/cuda/nvrtc.h"

#define SAME_VALUE(ours, theirs, value) _Static_assert((int)(ours) == (int)(theirs), #theirs);
#define SAME_TYPE(name, symbol, result, parameters)                                           \
    _Static_assert(__builtin_types_compatible_p(__typeof__(&(symbol)), result(*) parameters), \
                   #symbol);
#define SAME_FUNCTION(name, symbol, parameters) SAME_TYPE(name, symbol, unsigned, parameters)
#define SAME_PLACE(ours, field, theirs, their_field)                      \
    _Static_assert(offsetof(ours, field) == offsetof(theirs, their_field) \
                       && sizeof(ours) == sizeof(theirs),                 \
                   #their_field);

RT_DRIVER_CONSTANTS(SAME_VALUE)
RT_DRIVER_FUNCTIONS(SAME_FUNCTION)
RT_BLAS_CONSTANTS(SAME_VALUE)
RT_BLAS_FUNCTIONS(SAME_FUNCTION)
TJ_NVRTC_FUNCTIONS(SAME_TYPE)

SAME_PLACE(rt_launch_config, grid, CUlaunchConfig, gridDimX)
SAME_PLACE(rt_launch_config, block, CUlaunchConfig, blockDimX)
SAME_PLACE(rt_launch_config, shared_bytes, CUlaunchConfig, sharedMemBytes)
SAME_PLACE(rt_launch_config, stream, CUlaunchConfig, hStream)
SAME_PLACE(rt_launch_config, attributes, CUlaunchConfig, attrs)
SAME_PLACE(rt_launch_config, attribute_count, CUlaunchConfig, numAttrs)
SAME_PLACE(rt_launch_attribute, id, CUlaunchAttribute, id)
SAME_PLACE(rt_launch_attribute, value.is_allowed, CUlaunchAttribute,
           value.programmaticStreamSerializationAllowed)
SAME_PLACE(rt_update_report, result, CUgraphExecUpdateResultInfo, result)
SAME_PLACE(rt_blas_result, algorithm, cublasLtMatmulHeuristicResult_t, algo)
SAME_PLACE(rt_blas_result, state, cublasLtMatmulHeuristicResult_t, state)

/* What the code passes as plain numbers. */
_Static_assert(sizeof(CUtensorMap) == 128 && _Alignof(CUtensorMap) <= 128, "a tensor map");
_Static_assert(CU_TENSOR_MAP_INTERLEAVE_NONE == 0 && CU_TENSOR_MAP_SWIZZLE_NONE == 0
                   && CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE == 0,
               "a plain tensor map");
_Static_assert(CU_STREAM_CAPTURE_STATUS_NONE == 0 && CU_EVENT_DEFAULT == 0, "streams and events");
_Static_assert(CUBLAS_OP_N == 0 && CUBLAS_OP_T == 1, "transposes");
_Static_assert(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES == RT_BLAS_ALIGNMENT_A + 1
                   && CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES == RT_BLAS_ALIGNMENT_A + 2,
               "alignments");
