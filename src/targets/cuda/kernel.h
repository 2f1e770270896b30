/* What the GPU's generators share: a kernel while its tile program is being built. */
#ifndef TJ_TARGETS_CUDA_KERNEL_H
#define TJ_TARGETS_CUDA_KERNEL_H

#include "codegen/access.h"
#include "targets/cuda/machine.h"
#include "targets/cuda/tiles/tiles.h"
#include "trijet/ops.h"
#include "tune/generator.h"

enum {
    TJ_COUNTERS = 1024, /* that a workspace has for tj_last_block */
    TJ_PART_VECTOR = 2, /* the vector width where several kernels run as one */
};

/* Memory that a launch passes: a value of the graph, weights, scratch, or else the counters. */
typedef struct {
    const tj_value *value;
    const tj_blob *blob;
    tj_expr scratch_bytes;
} tj_argument;

/* One tile program, which computes one kernel or several. */
typedef struct {
    tj_builder *b;
    TJ_VEC(tj_argument) arguments; /* by input of the program */
    tj_table buffers;              /* by value of the graph, or by blob */
    /* Several kernels run as one with a block for each of `samples`. A block may use only its own
     * share of what they make; `mixes_samples` is set if one does not. */
    tj_expr samples, sample;
    tj_table made;
    bool mixes_samples;
} tj_launch;

typedef struct {
    tj_arena *arena;
    tj_exprs *exprs;
    tj_gpu gpu;
    const tj_node *call;
    const tj_node *anchor; /* its product, attention or write; null if it has none, or several */
    const tj_value *result;
    tj_expr samples; /* null unless it is a part of a launch */

    /* While it is built. */
    tj_launch *launch;
    tj_builder *b;
    tj_table given; /* by value, the tiles that the generator has computed itself */
} tj_gpu_kernel;

typedef struct {
    tj_generator generator; /* from TJ_GPU_GENERATOR */
    /* Adds no config if it does not support the kernel. */
    void (*offer)(const tj_gpu_kernel *kernel, tj_configs *configs);
    tj_grid (*grid)(const tj_gpu_kernel *kernel, const char *config);
    /* One block's work. It calls tj_await_operands once. */
    void (*build)(tj_gpu_kernel *kernel, const char *config, tj_expr block);
} tj_gpu_generator;

#define TJ_GPU_GENERATOR(name)                     \
    {                                              \
        name, NULL, tj_gpu_configs, tj_note_config \
    }
void tj_gpu_configs(const tj_generator *self, const tj_node *call, tj_configs *configs);

extern const tj_gpu_generator tj_cuda_strided, tj_cuda_rows, tj_cuda_window, tj_cuda_scatter,
    tj_cuda_wgmma, tj_cuda_tiled, tj_cuda_attention, tj_cuda_chain;
/* Those that write tile programs, ending in null. */
extern const tj_generator *const tj_cuda_generators[];

tj_gpu_kernel tj_gpu_kernel_for(const tj_node *call);
void tj_offer(const tj_gpu_kernel *kernel, tj_configs *configs, tj_demand demand,
              const char *format, ...) TJ_PRINTF(4);
/* Operators that only a generator can compute. */
bool tj_is_anchor(const tj_node *node);
int tj_count_anchors(const tj_node *call);
/* Of its operands and its result, at typical sizes. */
double tj_kernel_bytes(const tj_gpu_kernel *kernel);
tj_expr tj_kernel_flops(const tj_node *call);
/* How many elements of its narrowest stored type make 16 bytes, but at most 8. */
int tj_kernel_vector(const tj_gpu_kernel *kernel);

/* A part's share of its outermost extent; null if the samples do not divide it. */
tj_expr tj_sample_share(const tj_gpu_kernel *kernel, tj_expr extent);
/* The position in the whole extent of one in the share. */
tj_expr tj_in_share(const tj_gpu_kernel *kernel, tj_expr share, tj_expr position);

/* Everything but weights must be left alone until this. */
void tj_await_operands(tj_gpu_kernel *kernel);
tj_value *tj_pass_argument(tj_launch *launch, tj_argument argument, tj_elem elem, tj_dims shape);
/* An input of the kernel's region, a constant, or its result, as a value of the graph around it. */
const tj_value *tj_outer_value(const tj_gpu_kernel *kernel, const tj_value *stored);
/* The flat buffer that holds one of those. It adjusts the place, an offset into the whole value. */
tj_value *tj_buffer_of(tj_gpu_kernel *kernel, const tj_value *stored, tj_place *place);
bool tj_is_in_shared_memory(const tj_gpu_kernel *kernel, const tj_value *stored);

/* A value that a launch of several kernels makes. */
typedef struct {
    tj_expr share;
    bool is_shared; /* else it is in global memory, whole */
} tj_made;

static inline int64_t tj_round_up(int64_t number, int64_t multiple)
{
    return tj_ceil_div(number, multiple) * multiple;
}

/* The least power of two that is at least `size`, within [least, most]. */
static inline int tj_power_of_two(double size, int least, int most)
{
    while (least < most && least < size)
        least *= 2;
    return least;
}

#endif
