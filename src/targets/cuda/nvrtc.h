/* Building CUDA source with NVRTC, which is opened when it is needed. */
#ifndef TJ_TARGETS_CUDA_NVRTC_H
#define TJ_TARGETS_CUDA_NVRTC_H

#include "base/files.h"
#include "trijet/graph.h"

#define TJ_PRELUDE_NAME "rt-prelude.cuh"

/* X(our name, the library's symbol, result, parameters). A test compares them with nvrtc.h. */
typedef struct _nvrtcProgram *tj_nvrtc_program;
// clang-format off
#define TJ_NVRTC_FUNCTIONS(X) \
    X(version, nvrtcVersion, unsigned, (int *, int *)) \
    X(error_text, nvrtcGetErrorString, const char *, (unsigned)) \
    X(program_new, nvrtcCreateProgram, unsigned, \
      (tj_nvrtc_program *, const char *, const char *, int, const char *const *, \
       const char *const *)) \
    X(program_free, nvrtcDestroyProgram, unsigned, (tj_nvrtc_program *)) \
    X(compile, nvrtcCompileProgram, unsigned, (tj_nvrtc_program, int, const char *const *)) \
    X(log_size, nvrtcGetProgramLogSize, unsigned, (tj_nvrtc_program, size_t *)) \
    X(log, nvrtcGetProgramLog, unsigned, (tj_nvrtc_program, char *)) \
    X(cubin_size, nvrtcGetCUBINSize, unsigned, (tj_nvrtc_program, size_t *)) \
    X(cubin, nvrtcGetCUBIN, unsigned, (tj_nvrtc_program, char *))
// clang-format on

typedef struct {
    const char *name, *source; /* it may include TJ_PRELUDE_NAME */
    tj_bytes cubin;
    const char *log;
} tj_cuda_unit;

/* Builds the units for the module's GPU, one on each CPU at a time. */
tj_status tj_nvrtc_build(const tj_module *module, const char *prelude, tj_cuda_unit *units,
                         int count);
/* What a unit's log says of one of its kernels; -1 where it says nothing. */
void tj_read_usage(const tj_cuda_unit *unit, const char *kernel, int *registers,
                   int *spilled_bytes);

#endif
