/* The part of NVIDIA's driver API that models use, so that they build without the CUDA toolkit and
 * load without a driver. A test compares each declaration with cuda.h. */
#ifndef TRIJET_RT_DRIVER_H
#define TRIJET_RT_DRIVER_H

#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

typedef unsigned long long rt_address;
typedef struct CUctx_st *rt_context;
typedef struct CUmod_st *rt_module;
typedef struct CUfunc_st *rt_function;
typedef struct CUstream_st *rt_stream;
typedef struct CUevent_st *rt_event;
typedef struct CUgraph_st *rt_graph;
typedef struct CUgraphExec_st *rt_graph_exec;
struct CUlaunchConfig_st;
struct CUtensorMap_st;
struct CUgraphExecUpdateResultInfo_st;

/* X(our name, the driver's name, value) */
// clang-format off
#define RT_DRIVER_CONSTANTS(X) \
    X(RT_CU_INVALID_VALUE, CUDA_ERROR_INVALID_VALUE, 1) \
    X(RT_CU_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY, 2) \
    X(RT_CU_NOT_INITIALIZED, CUDA_ERROR_NOT_INITIALIZED, 3) \
    X(RT_CU_STUB_LIBRARY, CUDA_ERROR_STUB_LIBRARY, 34) \
    X(RT_CU_NO_DEVICE, CUDA_ERROR_NO_DEVICE, 100) \
    X(RT_CU_INVALID_IMAGE, CUDA_ERROR_INVALID_IMAGE, 200) \
    X(RT_CU_INVALID_CONTEXT, CUDA_ERROR_INVALID_CONTEXT, 201) \
    X(RT_CU_NO_BINARY, CUDA_ERROR_NO_BINARY_FOR_GPU, 209) \
    X(RT_CU_NOT_FOUND, CUDA_ERROR_NOT_FOUND, 500) \
    X(RT_CU_LAUNCH_FAILED, CUDA_ERROR_LAUNCH_FAILED, 719) \
    X(RT_CU_NOT_WHILE_CAPTURING, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900) \
    X(RT_CU_UPDATE_FAILED, CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE, 910) \
    X(RT_CU_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75) \
    X(RT_CU_MINOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76) \
    X(RT_CU_MAX_SHARED, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8) \
    X(RT_CU_NON_BLOCKING, CU_STREAM_NON_BLOCKING, 1) \
    X(RT_CU_CAPTURE_RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED, 2) \
    X(RT_CU_NO_TIMING, CU_EVENT_DISABLE_TIMING, 2) \
    X(RT_CU_DEVICE_MAP, CU_MEMHOSTALLOC_DEVICEMAP, 2) \
    X(RT_CU_DEPENDENT_LAUNCH, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6) \
    X(RT_CU_MAP_U8, CU_TENSOR_MAP_DATA_TYPE_UINT8, 0) \
    X(RT_CU_MAP_U16, CU_TENSOR_MAP_DATA_TYPE_UINT16, 1) \
    X(RT_CU_MAP_U32, CU_TENSOR_MAP_DATA_TYPE_UINT32, 2) \
    X(RT_CU_MAP_U64, CU_TENSOR_MAP_DATA_TYPE_UINT64, 4) \
    X(RT_CU_SWIZZLE_32, CU_TENSOR_MAP_SWIZZLE_32B, 1) \
    X(RT_CU_SWIZZLE_64, CU_TENSOR_MAP_SWIZZLE_64B, 2) \
    X(RT_CU_SWIZZLE_128, CU_TENSOR_MAP_SWIZZLE_128B, 3) \
    X(RT_CU_PROMOTE_128, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 2)

/* X(our name, the library's symbol, parameters). Each returns 0 or an error. */
#define RT_DRIVER_FUNCTIONS(X) \
    X(init, cuInit, (unsigned)) \
    X(error_text, cuGetErrorString, (unsigned, const char **)) \
    X(device_get, cuDeviceGet, (int *, int)) \
    X(device_attribute, cuDeviceGetAttribute, (int *, unsigned, int)) \
    X(current_device, cuCtxGetDevice, (int *)) \
    X(context_retain, cuDevicePrimaryCtxRetain, (rt_context *, int)) \
    X(context_release, cuDevicePrimaryCtxRelease_v2, (int)) \
    X(context_push, cuCtxPushCurrent_v2, (rt_context)) \
    X(context_pop, cuCtxPopCurrent_v2, (rt_context *)) \
    X(module_load, cuModuleLoadData, (rt_module *, const void *)) \
    X(module_unload, cuModuleUnload, (rt_module)) \
    X(module_function, cuModuleGetFunction, (rt_function *, rt_module, const char *)) \
    X(function_set, cuFuncSetAttribute, (rt_function, unsigned, int)) \
    X(device_allocate, cuMemAlloc_v2, (rt_address *, size_t)) \
    X(device_release, cuMemFree_v2, (rt_address)) \
    X(host_allocate, cuMemHostAlloc, (void **, size_t, unsigned)) \
    X(host_release, cuMemFreeHost, (void *)) \
    X(upload, cuMemcpyHtoDAsync_v2, (rt_address, const void *, size_t, rt_stream)) \
    X(download, cuMemcpyDtoHAsync_v2, (void *, rt_address, size_t, rt_stream)) \
    X(copy, cuMemcpyDtoDAsync_v2, (rt_address, rt_address, size_t, rt_stream)) \
    X(fill, cuMemsetD32Async, (rt_address, unsigned, size_t, rt_stream)) \
    X(stream_new, cuStreamCreate, (rt_stream *, unsigned)) \
    X(stream_free, cuStreamDestroy_v2, (rt_stream)) \
    X(stream_finish, cuStreamSynchronize, (rt_stream)) \
    X(stream_await, cuStreamWaitEvent, (rt_stream, rt_event, unsigned)) \
    X(is_capturing, cuStreamIsCapturing, (rt_stream, unsigned *)) \
    X(capture_begin, cuStreamBeginCapture_v2, (rt_stream, unsigned)) \
    X(capture_end, cuStreamEndCapture, (rt_stream, rt_graph *)) \
    X(capture_mode, cuThreadExchangeStreamCaptureMode, (unsigned *)) \
    X(graph_free, cuGraphDestroy, (rt_graph)) \
    X(exec_new, cuGraphInstantiateWithFlags, (rt_graph_exec *, rt_graph, unsigned long long)) \
    X(exec_update, cuGraphExecUpdate_v2, \
      (rt_graph_exec, rt_graph, struct CUgraphExecUpdateResultInfo_st *)) \
    X(exec_launch, cuGraphLaunch, (rt_graph_exec, rt_stream)) \
    X(exec_free, cuGraphExecDestroy, (rt_graph_exec)) \
    X(event_new, cuEventCreate, (rt_event *, unsigned)) \
    X(event_free, cuEventDestroy_v2, (rt_event)) \
    X(event_record, cuEventRecord, (rt_event, rt_stream)) \
    X(event_finish, cuEventSynchronize, (rt_event)) \
    X(event_elapsed, cuEventElapsedTime, (float *, rt_event, rt_event)) \
    X(launch, cuLaunchKernelEx, (const struct CUlaunchConfig_st *, rt_function, void **, void **)) \
    X(encode_map, cuTensorMapEncodeTiled, \
      (struct CUtensorMap_st *, unsigned, uint32_t, void *, const uint64_t *, const uint64_t *, \
       const uint32_t *, const uint32_t *, unsigned, unsigned, unsigned, unsigned))
// clang-format on

#define RT_CONSTANT(name, theirs, value) name = (value),
#define RT_MEMBER(name, symbol, parameters) unsigned(*name) parameters;
/* Inside a function that has `library`, `table` and `is_whole`. */
#define RT_RESOLVE(name, symbol, parameters) \
    is_whole &= (*(void **)&table->name = dlsym(library, #symbol)) != NULL;

enum { RT_DRIVER_CONSTANTS(RT_CONSTANT) };

typedef struct {
    RT_DRIVER_FUNCTIONS(RT_MEMBER)
} rt_driver;

typedef struct {
    unsigned id;
    union {
        int is_allowed;
        uint64_t room[8];
    } value;
} rt_launch_attribute;

typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    rt_stream stream;
    rt_launch_attribute *attributes;
    unsigned attribute_count;
} rt_launch_config;

typedef struct {
    unsigned result;
    void *nodes[2];
} rt_update_report;

enum { RT_LIBRARY_READY, RT_LIBRARY_MISSING, RT_LIBRARY_OLD };

/* The library stays loaded: it has threads of its own. */
static inline int rt_open_driver(rt_driver *table)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return RT_LIBRARY_MISSING;
    int is_whole = 1;
    RT_DRIVER_FUNCTIONS(RT_RESOLVE)
    return is_whole ? RT_LIBRARY_READY : RT_LIBRARY_OLD;
}

#endif
