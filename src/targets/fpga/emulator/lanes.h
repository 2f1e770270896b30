/* Tensors while a graph is lowered. Each is a view of rows, so moving elements costs no step. Each
 * knows its range, from the weights and the types, and that picks the narrowest lanes for a step.
 */
#ifndef TJ_TARGETS_FPGA_EMULATOR_LANES_H
#define TJ_TARGETS_FPGA_EMULATOR_LANES_H

#include "codegen/product.h"
#include "targets/fpga/emulator/emulator.h"
#include "targets/fpga/emulator/rows.h"

typedef struct {
    tj_rows rows;
    int64_t count;
    int kind;
    int fraction;     /* at most that of the tensor's type */
    double low, high; /* bounds on the integers */
} tj_lanes;

/* A step whose rows have no places yet. */
typedef struct {
    rt_step step;
    tj_lanes operands[RT_OPERANDS];
} tj_draft;

typedef struct {
    tj_arena *arena;
    tj_emulation *result;
    bool is_for_this_process;
    TJ_VEC(tj_draft) drafts;
    tj_text constants;
    TJ_VEC(tj_piece) data; /* in order, each padded to whole words */
    int64_t data_size;
    tj_table constant_rows, conversions, tables, stored_data;
} tj_drafting;

/* What an overflow does. */
typedef struct {
    int watch, fault, nan_fault;
} tj_alarm;
#define TJ_NO_ALARM ((tj_alarm){.watch = -1})

/* Rows. */

/* Adds a step, and returns its result with no range. */
tj_lanes tj_emit_step(tj_drafting *l, rt_step step, const tj_lanes *operands, int operand_count);
/* Keeps bytes in the program, once, and returns their offset in its data. */
int64_t tj_keep_data(tj_drafting *l, const void *bytes, size_t size);
/* The range is widened for the rounding of doubles. */
tj_lanes tj_with_range(tj_lanes x, int fraction, double low, double high);
tj_lanes tj_with_type_range(tj_lanes x, tj_elem type);
bool tj_type_holds(tj_elem type, double low, double high); /* as raw integers */
int tj_kind_holding(double low, double high);
tj_lanes tj_lanes_of(tj_drafting *l, const tj_tensor *constant);
tj_lanes tj_lanes_of_number(tj_drafting *l, tj_elem type, double value, int64_t count);
/* The same numbers in other lanes, with no fewer fraction bits. */
tj_lanes tj_lanes_as(tj_drafting *l, tj_lanes x, int kind, int fraction);
/* Puts all parts in the same lanes, and returns those and their range, with no rows. */
tj_lanes tj_lanes_align(tj_drafting *l, tj_lanes *parts, int count);
tj_lanes tj_lanes_join(tj_drafting *l, tj_lanes *parts, int count);
tj_lanes tj_lanes_pick(tj_drafting *l, tj_lanes x, const int32_t *positions, int64_t count);
tj_lanes tj_lanes_viewed(tj_drafting *l, tj_lanes x, const rt_view *view);
/* The rows that x's view repeats, or else x. `*view` of them gives x again. */
tj_lanes tj_lanes_source(tj_lanes x, rt_view *view);

static inline bool tj_is_all_zero(tj_lanes x)
{
    return x.kind != RT_DOUBLE && x.low == 0 && x.high == 0;
}

/* Arithmetic, on operands of one size. */

/* The operations from RT_ADD to RT_SELECT, whose condition comes last. */
tj_lanes tj_lanes_map(tj_drafting *l, int op, const tj_lanes *operands);
tj_lanes tj_lanes_cast(tj_drafting *l, tj_lanes x, tj_elem to, tj_alarm alarm);
/* A position along an axis of this size, from 0. */
tj_lanes tj_lanes_position(tj_drafting *l, tj_lanes x, int64_t size, int fault);
tj_lanes tj_lanes_lookup(tj_drafting *l, const tj_tensor *table, tj_lanes index);
/* As the interpreter's cells of a type, and a step on such cells. */
tj_lanes tj_lanes_cells(tj_drafting *l, tj_lanes x, tj_elem type);
tj_lanes tj_emit_for_host(tj_drafting *l, tj_host_step task, rt_step step, const tj_lanes *operands,
                          int operand_count);

/* Sums. */

typedef struct tj_weights tj_weights;
/* `positions` in the tensor are by [group, column, term]. Without them it is a scalar. */
tj_weights *tj_weights_of(tj_drafting *l, const tj_tensor *tensor, const int32_t *positions,
                          int64_t groups, int64_t columns, int64_t terms);

typedef struct {
    tj_lanes terms;       /* [row, group, term] */
    const tj_lanes *bias; /* null, or repeated over the rows */
    tj_elem bias_type;
    tj_weights *weights;
    tj_elem accum; /* a float for floats */
    int64_t interleave;
    tj_alarm alarm;
} tj_sum;

/* The result is [row, group, column]. */
tj_lanes tj_lanes_sum(tj_drafting *l, const tj_sum *sum);

/* Drops the steps that nothing needs, gives the rows of the others their places, and writes the
 * program, whose counts of ports and watches are in `head`. */
tj_status tj_link_lanes(tj_drafting *l, rt_program head);

#endif
