/* The simulator, as a host sees it. It runs an emitted kernel on the CPU, with a fiber for each
 * thread, and stops at the first thing that would be wrong or undefined on a GPU. It keeps no state
 * between calls, so any thread may launch. */
#ifndef TRIJET_RT_SIM_H
#define TRIJET_RT_SIM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { RT_SIM_MESSAGE_BYTES = 256, RT_SIM_MAX_SHARED_BYTES = 227 * 1024 };

/* What an emitted kernel is, once the C compiler has built it. */
struct rt_sim_thread;
typedef void rt_sim_kernel(struct rt_sim_thread *thread, const void *parameters);

/* Host memory that stands for device memory. */
typedef struct {
    const void *start;
    size_t bytes;
    bool is_constant; /* never written, so a kernel may read it before its grid wait */
} rt_sim_allocation;

typedef struct {
    rt_sim_kernel *kernel;
    const void *parameters; /* the kernel's one argument, aligned to 8 bytes */
    int64_t blocks;
    int threads, shared_bytes;
    /* Each buffer of the kernel must lie in one of these, and each access in its buffer. */
    const rt_sim_allocation *allocations;
    int allocation_count;
    int workers; /* CPU threads to share the blocks; 0 is 1 */
} rt_sim_launch;

/* Returns when every block has ended: true, or false and what went wrong where. */
bool rt_sim_run(const rt_sim_launch *launch, char message[RT_SIM_MESSAGE_BYTES]);

/* The arguments of cuTensorMapEncodeTiled, with the innermost axis first. */
typedef struct {
    const void *start;
    int elem_size, rank;
    int swizzle;             /* in bytes; 16 is none */
    const uint64_t *sizes;   /* in elements */
    const uint64_t *strides; /* in bytes, of each axis after the first */
    const uint32_t *box, *steps;
} rt_sim_tensor;

/* Fills the 128 bytes at `map`. Returns null, or the rule of the driver's that the tensor breaks.
 */
const char *rt_sim_encode_map(void *map, const rt_sim_tensor *tensor);

#endif
