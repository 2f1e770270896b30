/* Tile programs: GPU kernels in the common IR. docs/tiles.md describes their text form.
 *
 * A program is a graph whose inputs are buffers in global memory, whose one other node is a `grid`,
 * and whose outputs are the buffers that it writes. It means what the interpreter makes of it:
 * blocks, and the nodes in each, one after another.
 *
 * A *tile* is a value of static shape in the registers of all the block's compute threads, which
 * are 128 for each warpgroup. A tile of one element is a scalar, which every thread has. These work
 * on tiles: maps (which broadcast), `index`, `reduce`, any `read` (so reshape, broadcast, transpose
 * and slice), constants, `if`, `while`, `bind`, and any operator whose body is made of them.
 *
 * The block's number and loop counters are symbols, so they mix with the model's sizes and with the
 * tile's own axes, tj_at(b, n), in every index. The emitter puts in each block barrier and proxy
 * fence that loads and stores need. Only what is asynchronous has to be waited for by hand.
 *
 * Reducing a tile [R,C] over C and broadcasting back stays in registers if C / v is a power of two
 * or a multiple of the threads, where v is the vector width; likewise over R. Other reductions and
 * reads go through shared memory, and count as relayouts. */
#ifndef TJ_TARGETS_CUDA_TILES_TILES_H
#define TJ_TARGETS_CUDA_TILES_TILES_H

#include "trijet/flow.h"

enum { TJ_WARPGROUP = 128 }; /* threads */

static inline bool tj_is_half(tj_elem elem)
{
    return elem.kind == TJ_F16 || elem.kind == TJ_BF16;
}

/* Registers the operators and the flow "cuda:layouts". */
tj_status tj_tiles_register(tj_registry *registry);

/* For a graph that is to be compiled as a model: fails if it holds a tile operator. */
tj_status tj_refuse_tile_ops(const tj_graph *graph);

/* Building.
 *
 * The builder always points into the innermost open region. Any call on it, tj_add as well, may
 * take values of the regions around that one: they become inputs as they are used. */

typedef struct {
    tj_expr blocks;   /* may depend on the model's symbols; may be 0 */
    int warpgroups;   /* that compute: 1 (also for 0), 2, 4 or 8 */
    int vector;       /* the width of strided layouts that nothing decides; 0 infers one */
    bool approximate; /* f32 exp, tanh, erf, sqrt and division may be off by about 1e-6 */
} tj_grid;

/* Whether `approximate` applies to this function. */
bool tj_is_approximated(tj_fn fn);

/* Starts a program, and opens its grid. `block` is the block's number. */
tj_builder *tj_tiles_begin(tj_module *module, tj_grid grid, tj_expr *block);
/* The program's next input: row-major global memory that starts at a multiple of 16 bytes. It may
 * be declared at any time. Two of them must not overlap if one is written. */
tj_value *tj_global_buffer(tj_builder *b, tj_elem elem, tj_dims shape);
/* Returns the builder's first error. */
tj_status tj_tiles_end(tj_builder *b, tj_graph **program);

/* Opens a loop, and returns its counter. In it, `carried` holds the values of this step; change
 * them to those of the next. tj_for_end makes them the loop's results. `unroll` is a factor, or 0
 * to leave it to the CUDA compiler. */
tj_expr tj_for_begin(tj_builder *b, tj_expr steps, int unroll, tj_value **carried, int count);
void tj_for_end(tj_builder *b, tj_value **carried);
/* A loop that runs while carried[0], a bool of rank 0, is true. It also ends in tj_for_end. */
void tj_while_begin(tj_builder *b, tj_value **carried, int count);

/* Opens the first branch of an `if` on a bool, or of a `switch` on an i64, both of rank 0.
 * tj_branch_next ends a branch with its results and opens the next; tj_branch_end ends the last,
 * and overwrites `results` with those of the whole. An `if` with no results may have one branch. A
 * switch has 2 to TJ_MAX_BRANCHES, and takes the last for any number out of range. */
enum { TJ_MAX_BRANCHES = 8 };
void tj_branch_begin(tj_builder *b, tj_value *selector);
void tj_branch_next(tj_builder *b, tj_value *const *results, int count);
void tj_branch_end(tj_builder *b, tj_value **results, int count);
/* The bool of rank 0 that says whether x < y. */
tj_value *tj_is_below(tj_builder *b, tj_expr x, tj_expr y);
/* An integer scalar from data, as a symbol for indices. It must not be negative. */
tj_expr tj_bind_scalar(tj_builder *b, tj_value *scalar);

/* Shared memory. Its contents start undefined, and buffers whose lives do not overlap share it.
 *
 * With `swizzle` 0 it is row-major. With 16, 32, 64 or 128, which tensor copies and wgmma need, the
 * last two axes are a matrix cut into slabs that many bytes wide; its rows are a multiple of 8, and
 * fill whole slabs. Axes before them, such as a pipeline's stages, are free. */
tj_value *tj_shared_buffer(tj_builder *b, tj_elem elem, tj_dims shape, int swizzle);

/* Where each element of a tile lies in a buffer, global or shared. An element is *off* if its index
 * is outside the buffer, if a guard fails, or if the mask is false: a load gives `fill` for it, and
 * a store leaves it out. Tests that can be proved cost nothing, and runs of elements that lie side
 * by side move as vectors. */
typedef struct {
    tj_dims index;          /* for each axis of the buffer */
    tj_dims guards, limits; /* 0 <= guards[i] < limits[i] */
    tj_value *mask;         /* null, or a bool tile that broadcasts */
    /* Integer tiles that broadcast. As in `read`, number i is the axis after the tile's last plus
     * i, alone in one entry of the index. A negative one counts from the end. One out of range, of
     * an element that is not off anyway, is an error: the kernel sets its fault flag. */
    tj_value *const *positions;
    int position_count;
    double fill;
} tj_place;

tj_value *tj_tile_load(tj_builder *b, tj_value *buffer, tj_dims shape, tj_place place);
/* No two elements of a tile, and no two blocks, may store to one place. */
void tj_tile_store(tj_builder *b, tj_value *buffer, tj_value *tile, tj_place place);

/* Starts what a load of `shape` from global memory and a store at the index `to` of shared memory
 * would do, with no registers between (cp.async; sm_80 has it). `from` has no mask or positions,
 * and fills with 0. Unless runs of 16 bytes can be proved, the copy is done at once. */
void tj_async_copy(tj_builder *b, tj_value *global, tj_value *shared, tj_dims shape, tj_place from,
                   tj_dims to);
/* Waits until only the latest `pending` of those copies are unfinished. */
void tj_copy_wait(tj_builder *b, int pending);

/* Layouts. */

/* Pins a tile to "wgmma", "strided(8)", and so on. */
tj_value *tj_layout_cast(tj_builder *b, tj_value *tile, const char *layout);
/* Keeps the CUDA compiler from moving the tiles' computation past this point. Replaces them. */
void tj_optimization_barrier(tj_builder *b, tj_value **tiles, int count);

/* Between blocks and between kernels. */

/* Adds 1 to counters[at], an i32 in global memory. The block that makes it `arrivals` sets it back
 * to 0, gets true, and from then on sees what the others stored before they arrived. */
tj_value *tj_last_block(tj_builder *b, tj_value *counters, tj_expr at, tj_expr arrivals);
/* Programmatic dependent launch; both do nothing before Hopper. Until it has waited, a kernel may
 * touch only memory that no earlier kernel writes or reads back, such as weights. A program with no
 * wait waits first of all. The producer below also obeys a wait outside its regions. */
void tj_grid_wait(tj_builder *b);
void tj_launch_dependents(tj_builder *b);

/* Hopper. */

/* `count` mbarriers, declared outside all loops. A *round* of one ends when `copies` tensor copies
 * have landed or, if that is 0, when the compute threads have passed one tj_barrier_arrive. */
tj_value *tj_barriers(tj_builder *b, int count, int copies);
void tj_barrier_arrive(tj_builder *b, tj_value *barriers, tj_expr slot);
/* Waits for the end of a round. They count from 0, and round -1 has always ended. */
void tj_barrier_wait(tj_builder *b, tj_value *barriers, tj_expr slot, tj_expr round);

/* A box of a view of global memory, of rank 1 to 5. What hangs over an edge becomes zeros. */
typedef struct {
    /* The view, in elements; with no `sizes` it is the buffer. The last stride is 1, and the other
     * strides and the offset are multiples of 16 bytes. All depend only on the model's symbols. */
    tj_dims sizes, strides;
    tj_expr offset; /* null for 0 */
    tj_dims origin; /* may be negative; the last is a multiple of 16 bytes */
    tj_dims box;    /* numbers of elements to copy; each times its step is at most 256 */
    tj_dims steps;  /* none, or from 1 to 8 for each axis, and 1 for the last */
    /* The index of the box's first element in a swizzled buffer: a row that is a multiple of 8, and
     * the start of a slab. The box's last axis fills whole slabs; the others count rows. */
    tj_dims to;
} tj_box;
void tj_tensor_copy(tj_builder *b, tj_value *global, tj_value *shared, tj_box box,
                    tj_value *barriers, tj_expr slot);

/* What is built between these runs on a thread of an extra warp, the producer, which goes ahead of
 * the compute threads as far as barriers let it. It may hold tensor copies, barrier waits, grid
 * waits, and `for` and branches on sizes and counters. A pipeline is thus written in order:
 *
 *   for k:  producer { wait(empty, k % S, k / S - 1); copy(..., full, k % S) }
 *           wait(full, k % S, k / S); sum = wgmma(sum, ...); sum = wgmma_wait(sum, 1)
 *           if 0 < k: arrive(empty, (k - 1) % S)
 *
 * Outside such a region, the first compute thread issues a tensor copy. */
void tj_producer_begin(tj_builder *b);
void tj_producer_end(tj_builder *b);

typedef struct {
    /* f16 or bf16: a tile [M,K], or a swizzled buffer [..., rows, columns] with K along columns. */
    tj_value *a;
    tj_dims a_at; /* the index of a buffer's first element; none for zeros */
    tj_value *b;  /* a swizzled buffer [..., N, K], or with `b_is_kn` [..., K, N] */
    tj_dims b_at;
    bool b_is_kn;
    int depth; /* K, a multiple of 16 */
} tj_factors;
/* Starts sum + A B, as one group. The sum is an f32 tile [M,N]: M is a multiple of 64 times the
 * warpgroups, and N a multiple of 8 up to 256. Origins are multiples of 8 along rows, of 16 along
 * K, and of a slab along N in columns. Until a wait has finished it, the result may only go round a
 * loop or, as its one use, into the next wgmma or a wait; A and B must stay as they are. */
tj_value *tj_wgmma(tj_builder *b, tj_value *sum, tj_factors factors);
/* Waits until only the latest `pending` groups are unfinished. Replaces the sums, all of which that
 * it finishes must pass through it. */
void tj_wgmma_wait(tj_builder *b, tj_value **sums, int count, int pending);

/* Inference and emission. */

/* What the flow "cuda:layouts" does; it needs no registry. */
tj_status tj_infer_layouts(tj_graph *program);
/* After inference: how many nodes move a tile between threads through shared memory. */
int tj_count_relayouts(const tj_graph *program);

/* The arguments of cuTensorMapEncodeTiled, with the innermost axis first. The rest are no
 * interleave, and zeros out of bounds. Only the elements' size matters, not their type. */
typedef struct {
    int elem_size, swizzle; /* in bytes; a swizzle of 16 is none */
    tj_expr offset;         /* bytes into the buffer */
    tj_dims sizes;
    tj_dims strides; /* in bytes, of each axis after the first */
    int box[5], steps[5];
} tj_tensor_map;

typedef enum {
    TJ_PARAMETER_TENSOR_MAP, /* 128 bytes: `map` of input `number` */
    TJ_PARAMETER_BUFFER,     /* a pointer to input `number` */
    TJ_PARAMETER_FAULT,      /* a pointer to an int32_t that a position out of range sets to 1 */
    TJ_PARAMETER_SYMBOL,     /* an int64_t: the value of the module's symbol `number` */
} tj_parameter_kind;

typedef struct {
    tj_parameter_kind kind;
    int number;
    int offset; /* in bytes */
    tj_tensor_map map;
} tj_tile_parameter;

typedef struct {
    const char *source; /* to follow the prelude, beside any other kernels */
    /* The kernel has one argument, a struct of these: cuLaunchKernel takes (void *[]){bytes}. */
    TJ_VEC(tj_tile_parameter) parameters;
    int parameter_bytes;
    tj_expr blocks; /* along x */
    int threads;
    int shared_bytes; /* all dynamic; the caller checks it against the card's limit */
    int relayouts;
    bool needs_hopper; /* else it also builds for sm_80 */
} tj_tile_kernel;

/* Infers the layouts, and writes the extern "C" kernel `name`, which must be an identifier. Sizes
 * that the program `require`s are the caller's to check. */
tj_status tj_emit_tile_kernel(tj_graph *program, const char *name, tj_tile_kernel *kernel);

/* What precedes kernels in a source. For NVRTC and nvcc it is CUDA that includes nothing. For the
 * simulator it is C that includes some of tj_simulator_files. */
const char *tj_tile_prelude(tj_arena *arena, bool simulated);
/* Paths for tj_embedded, ending in null. They go into one folder, under their last names. Those
 * that end in ".c", and the kernels, build with tj_simulator_flags and link with -lm -pthread. */
extern const char *const tj_simulator_files[], *const tj_simulator_flags[];

#endif
