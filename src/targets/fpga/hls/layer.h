/* Writing the function of one layer.
 *
 * A value is either stored, in an array, or computed an element at a time where it is used, so a
 * chain of maps and reads costs no loop of its own.
 *
 * A layer that streams pixel by pixel has at most one node that needs other pixels, its pivot.
 * Values before and after it then exist for one pixel only: the leading part of their index, the
 * prefix, is fixed, and their arrays hold the rest. */
#ifndef TJ_TARGETS_FPGA_HLS_LAYER_H
#define TJ_TARGETS_FPGA_HLS_LAYER_H

#include "targets/fpga/adders/adders.h"
#include "targets/fpga/hls/design.h"

typedef enum {
    TJ_HLS_WHOLE, /* held, or computed, with no prefix */
    TJ_HLS_BEFORE,
    TJ_HLS_RELABELLED, /* on its way to a pivot that combines all pixels */
    TJ_HLS_AFTER,
    TJ_HLS_PHASES,
} tj_hls_phase;

typedef struct {
    const char *array, *type;
    const tj_value *constant; /* that it is, perhaps from outside its region */
    const void *user;         /* the loop that computes its elements */
    bool is_stored;
    tj_hls_phase phase;
} tj_hls_place;

typedef struct {
    const tj_value *value;
    tj_dims index;
    const char *code;
} tj_hls_element;

/* How deep the code is, to come back to. */
typedef struct {
    int indent, axis_count, element_count;
} tj_hls_depth;

/* The windows of a convolution, a pool, or a view that pads, crops or strides. */
typedef struct {
    int count;
    struct tj_hls_extent {
        int64_t in, out, size, stride, dilation, before;
    } axis[TJ_MAX_RANK];
    int64_t taps, channels;
    double fill;
} tj_hls_windows;

typedef struct {
    tj_hls_design *design;
    tj_arena *arena;
    int index;
    const char *name, *kind;
    tj_graph *graph; /* a copy of the region, with only what can be written */
    const tj_node *pivot;
    bool by_pixel;    /* it streams pixel by pixel */
    bool buffers;     /* it streams, but through whole arrays */
    bool takes_turns; /* it has a loop that a pipeline around it must not unroll */
    bool convolves;
    bool loops; /* over partitions or steps, so the function is no pipeline */
    int64_t interval;

    tj_text code;
    int indent, variable_count, axis_count;
    const char *axis_names[TJ_MAX_AXES];
    TJ_VEC(tj_hls_element) elements; /* those that have a variable here */
    tj_table places;
    tj_dims prefix[TJ_HLS_PHASES];
} tj_hls_layer;

/* layer.c */

tj_hls_layer *tj_hls_plan_layer(tj_hls_design *design, const tj_node *call, int index);
/* Writes the function, and returns a call of it. */
const char *tj_hls_write_layer(tj_hls_layer *layer, const tj_hls_signal *inputs,
                               const tj_hls_signal *outputs);
/* Writes result `number`, or its present pixel, to the function's parameter. */
void tj_hls_write_result(tj_hls_layer *layer, int number, const tj_hls_signal *signal);

/* loops.c */

enum { TJ_HLS_UNROLLED = -1, TJ_HLS_ROLLED = 0 }; /* more is the interval of a pipelined loop */

void tj_hls_line(tj_hls_layer *layer, const char *format, ...) TJ_PRINTF(2);
void tj_hls_open(tj_hls_layer *layer, const char *format, ...) TJ_PRINTF(2);
const char *tj_hls_variable(tj_hls_layer *layer, const char *stem);
tj_hls_depth tj_hls_here(const tj_hls_layer *layer);
/* Closes the blocks opened since, and forgets their axes and elements. */
void tj_hls_back_to(tj_hls_layer *layer, tj_hls_depth depth);
/* An axis whose value is the code. */
tj_expr tj_hls_axis(tj_hls_layer *layer, const char *code, int64_t extent);
tj_expr tj_hls_loop(tj_hls_layer *layer, int64_t extent, int64_t interval);
/* The interval for a loop around the layer's kernels. */
int64_t tj_hls_pace(const tj_hls_layer *layer);
/* Opens loops over the axes of a shape that an index lacks, but for the last `spared`. */
void tj_hls_extend(tj_hls_layer *layer, tj_dims *index, const tj_dims *shape, int spared);
const char *tj_hls_expr(const tj_hls_layer *layer, tj_expr e);
/* The condition that each entry is inside its size; null if that is certain. */
const char *tj_hls_inside(const tj_hls_layer *layer, const tj_dims *index, const tj_dims *shape);
/* Declares an array of registers. */
const char *tj_hls_registers(tj_hls_layer *layer, const char *type, const char *stem,
                             int64_t count);

/* elements.c */

tj_hls_place *tj_hls_place_of(tj_hls_layer *layer, const tj_value *value);
const tj_dims *tj_hls_prefix(tj_hls_layer *layer, const tj_value *value);
const char *tj_hls_type_of(tj_hls_layer *layer, const tj_value *value);
/* Gives a value its array. */
const char *tj_hls_declare(tj_hls_layer *layer, const tj_value *value);
const int64_t *tj_hls_raw(const tj_value *constant);
const char *tj_hls_fill(tj_hls_layer *layer, const tj_value *value, double fill);
/* The code for an element, after any statements that it needs. */
const char *tj_hls_at(tj_hls_layer *layer, const tj_value *value, const tj_dims *index);
const char *tj_hls_padded_at(tj_hls_layer *layer, const tj_value *value, const tj_dims *index,
                             double fill);
const char *tj_hls_cast(tj_hls_layer *layer, const char *code, const tj_value *from,
                        const tj_value *to);
/* Where an element is, in an array for the value. */
const char *tj_hls_slot(tj_hls_layer *layer, const char *array, const tj_value *value,
                        const tj_dims *index);
void tj_hls_copy_to(tj_hls_layer *layer, const char *array, const tj_value *value);
/* The value's array, which is made now if there is none. */
const char *tj_hls_array_of(tj_hls_layer *layer, const tj_value *value);

/* nodes.c */

/* Decides which values are stored. */
void tj_hls_plan_storage(tj_hls_layer *layer, const tj_graph *graph);
void tj_hls_write_nodes(tj_hls_layer *layer, const tj_graph *graph, tj_hls_phase phase);
/* How a reduce, a fixed_sum or a fixed_pool combines its terms. */
typedef struct {
    const char *function;
    bool casts_first; /* else it casts the result */
    bool may_chain, may_branch;
} tj_hls_combiner;
tj_hls_combiner tj_hls_combiner_of(const tj_node *node);
/* An element of the operand as a term, and the type of one. */
const char *tj_hls_term(tj_hls_layer *layer, const tj_node *node, const char *element);
const char *tj_hls_term_type(tj_hls_layer *layer, const tj_node *node);
const char *tj_hls_total(tj_hls_layer *layer, const tj_node *node, const char *terms,
                         int64_t count);

/* dense.c */

bool tj_hls_is_product(const tj_node *node);
/* Whether its weights and bias have shapes that the kernels take. */
bool tj_hls_has_kernel(const tj_node *product);
/* Writes the weights and the configuration, and a call of the kernel on one patch. */
void tj_hls_multiply(tj_hls_layer *layer, const tj_node *product, const char *patch,
                     const char *sums);

/* distributed.c */

/* Writes a kernel of adders alone, and returns its name. The terms are in the order of the sums. */
const char *tj_hls_write_adders(tj_hls_layer *layer, const tj_node *product, const tj_weight *terms,
                                int64_t term_count, int64_t input_count);

/* patches.c */

tj_hls_windows tj_hls_windows_of(const tj_node *node);
/* Computes one pixel of a product or a pool into an array, from its patch. */
void tj_hls_consume_patch(tj_hls_layer *layer, const tj_node *node, const char *patch,
                          const char *results);
/* A product or a pool whose whole operand is at hand. */
void tj_hls_write_patches(tj_hls_layer *layer, const tj_node *node);

/* pixels.c */

/* Finds out whether the layer can stream pixel by pixel, and gives its values their phases. */
bool tj_hls_plan_pixels(tj_hls_layer *layer);
bool tj_hls_view_windows(const tj_node *view, tj_hls_windows *windows);
bool tj_hls_combines_all_pixels(const tj_node *node);

/* streams.c */

void tj_hls_write_pixels(tj_hls_layer *layer, const tj_hls_signal *inputs,
                         const tj_hls_signal *outputs);

#endif
