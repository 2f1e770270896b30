/* What the CPU's generators share: a kernel while it is being written. */
#ifndef TJ_TARGETS_CPU_KERNEL_H
#define TJ_TARGETS_CPU_KERNEL_H

#include "base/template.h"
#include "codegen/access.h"
#include "codegen/contraction.h"
#include "cpu/rt-call.h"
#include "ir/attributes.h"
#include "targets/cpu/machine.h"
#include "trijet/ops.h"
#include "tune/generator.h"

/* Stands for the kernel's name in its source, so that equal kernels have equal text. */
#define TJ_KERNEL_NAME "@kernel@"

typedef struct {
    const tj_value *value; /* an input or a constant of the region */
    tj_elem elem;
    const tj_blob *blob; /* null for an input */
} tj_kernel_operand;
typedef TJ_VEC(tj_kernel_operand) tj_kernel_operands;

/* For chains of kernels: consecutive tasks make consecutive units of the result, each some rows. A
 * row is made from the same row of `source`, or from the pixel's window under `slide`. */
typedef struct {
    int64_t rows, tasks; /* in a unit; 0 if the kernel does not work so */
    int64_t row_floats;
    const tj_value *source; /* null if none can come in bands */
    int64_t source_floats;  /* in a row */
    const tj_node *slide;
} tj_units;

typedef struct {
    tj_arena *arena;
    tj_exprs *exprs;
    const tj_isa *isa;
    const tj_node *call, *anchor; /* no anchor in a loop nest */
    const tj_value *result;
    tj_kernel_operands operands; /* passed after the result */
    const char *sizes;           /* declares the symbols' variables */
    bool can_fault;
    bool is_narrow; /* it works on bytes, or at the precision bf16 */

    /* What a generator fills in. */
    const char *source;
    tj_expr tasks, scratch_floats; /* scratch is per thread */
    tj_expr work;                  /* cycles, roughly */
    tj_expr flops;
    double saved_share;  /* of those, by a faster algorithm */
    int64_t extra_bytes; /* that it reads for that */
    tj_units units;
} tj_kernel;

typedef struct {
    tj_generator generator;
    tj_status (*write)(tj_kernel *kernel, const char *config);
} tj_cpu_generator;

extern const tj_cpu_generator tj_cpu_nest, tj_cpu_scatter, tj_cpu_custom, tj_cpu_contraction,
    tj_cpu_winograd, tj_cpu_window, tj_cpu_attention, tj_cpu_sort;
extern const tj_generator *const tj_cpu_generators[], *const tj_cpu_challengers[];
tj_status tj_cpu_register_splits(tj_registry *registry);

/* The node of a call that needs a generator of its own, or null. */
const tj_node *tj_cpu_anchor(const tj_node *call);
tj_kernel tj_kernel_for(const tj_node *call);
/* The C name of a stored value. */
const char *tj_kernel_operand_name(tj_kernel *kernel, const tj_value *value);
/* Sets `units`, as far as the rest of the kernel allows. */
void tj_kernel_offer_units(tj_kernel *kernel, tj_units units);
/* Renders one of runtime/cpu/templates, adding the holes "name" and "operands". */
void tj_kernel_render(tj_kernel *kernel, const char *name, const tj_hole *holes, int count);

/* Holes for an expression without axes, and for how many lanes at `variable` are below `extent`. */
tj_hole tj_size_hole(const char *name, tj_expr size);
tj_hole tj_lanes_hole(const tj_kernel *kernel, const char *name, const char *variable,
                      tj_expr extent);

/* Packing weights: constants are rearranged by the IR's own operators, in a scratch graph. */
tj_builder tj_scratch_builder(const tj_kernel *kernel);
/* Stores [batch, point, depth, columns] as [batch, panel, point, depth, pitch], padded with zeros.
 */
tj_status tj_kernel_add_panels(tj_kernel *kernel, tj_builder *scratch, tj_value *matrices,
                               int pitch, const char **name);

/* Windows: the slide that a contraction or a reduction covers, or null. */
const tj_node *tj_slide_under(const tj_node *anchor);
/* The image's channel, as an expression of the anchor's axes. */
tj_expr tj_slide_channel(const tj_node *anchor);

/* What fusion must know of each kind of anchor. */
bool tj_cpu_is_contraction(const tj_node *node); /* narrow or not */
bool tj_cpu_has_product_shape(const tj_contraction *p, bool has_weights);
bool tj_cpu_is_product(const tj_node *contract);
void tj_cpu_product_demand(const tj_node *contract, tj_values *stored);
bool tj_cpu_suits_winograd(const tj_node *contract);
/* Its weights for patches of `size` outputs a side, as [points, inputs, outputs]. */
tj_value *tj_winograd_weights(tj_builder *b, const tj_node *contract, int size);
bool tj_cpu_is_window(const tj_node *node);
bool tj_cpu_is_attention(const tj_node *node);

#endif
