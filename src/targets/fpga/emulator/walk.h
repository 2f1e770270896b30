/* The walk over a graph that lowers it: an interpreter whose tensors are known, or else lanes. */
#ifndef TJ_TARGETS_FPGA_EMULATOR_WALK_H
#define TJ_TARGETS_FPGA_EMULATOR_WALK_H

#include "ir/pull.h"
#include "targets/fpga/emulator/lanes.h"

enum { TJ_MAX_ROWS = 1 << 26 }; /* that are computed or listed for one tensor */

typedef struct {
    tj_tensor tensor; /* with a blob if it is the same for every sample */
    tj_lanes lanes;   /* with a count of 0 until they are needed, if it is */
    int nan_fault;    /* of an input */
} tj_operand;

typedef struct {
    tj_drafting drafting;
    tj_machine machine;
    const tj_graph *graph; /* the outermost */
    const char *layer;
    const tj_node *accumulator; /* whose body is being walked */
    tj_table by_node;           /* what a loop's next round can use again */
    tj_blob *names;             /* for tj_find_sources */
    int64_t elements;
} tj_walk;

tj_lanes tj_lanes_in(tj_walk *w, tj_operand *x);
/* A number for a run's fault. */
int tj_fault_number(tj_walk *w, const char *message);
tj_alarm tj_alarm_of(tj_walk *w, const tj_node *node);
/* Where each element of `space` lies in a tensor that broadcasts to it. If `ranks` is given, axes
 * with a lower one vary more slowly, and those with a negative one not at all. */
rt_view tj_view_in(const tj_tensor *tensor, const tj_tensor *space, const int *ranks);
/* For a tensor whose elements are computed or listed: fails past the emulator's limits. */
tj_status tj_count_elements(tj_walk *w, const tj_value *value);

/* Each fills in out->lanes. */
tj_status tj_walk_node(tj_walk *w, const tj_node *node, tj_operand *const *in, tj_operand *out);
tj_status tj_walk_map(tj_walk *w, const tj_node *map, tj_operand *const *in, tj_operand *out);
tj_status tj_walk_move(tj_walk *w, const tj_node *atom, tj_operand *const *in, tj_operand *out);
/* Whether a read could be lowered as a view. */
bool tj_walk_view(tj_walk *w, const tj_node *read, tj_operand *x, tj_operand *out);
tj_status tj_walk_reduce(tj_walk *w, const tj_node *reduce, tj_operand *in, tj_operand *out);
/* A contraction or an accumulator that tj_is_whole_sum accepts. */
bool tj_is_whole_sum(const tj_node *node, tj_operand *const *in);
tj_status tj_walk_sum(tj_walk *w, const tj_node *node, tj_operand *const *in, tj_operand *out);

#endif
