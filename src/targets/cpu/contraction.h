/* The parts of the generator for every product: matrices, convolutions, recurrent gates, einsums.
 *
 * The operand that owns the columns is packed into panels; the other is read in place, through
 * whatever views lie before it, so a convolution needs no im2col. A step along the depth takes one
 * word of 32 bits from each: a float, two bf16 or four bytes. */
#ifndef TJ_TARGETS_CPU_CONTRACTION_H
#define TJ_TARGETS_CPU_CONTRACTION_H

#include "codegen/contraction.h"
#include "targets/cpu/kernel.h"

enum { TJ_BATCH_AXIS = 2, TJ_ROW_AXIS, TJ_TAP_AXIS, TJ_RUN_AXIS };
enum { TJ_FEW_CHANNELS = 4 };

/* How the rows are read: the depth is `taps` runs of `run` elements that lie `stride` apart. */
typedef struct {
    tj_access access; /* of a run's first element */
    tj_expr taps, run, stride;
    tj_expr batch, row, tap; /* the variables in it */
} tj_reading;

/* The longest runs through so many views, each cut into `pieces`; at worst, single elements. */
tj_reading tj_find_reading(const tj_contraction *p, int views, int64_t pieces);
bool tj_is_packed_ahead(const tj_contraction *p);
int tj_elements_in_word(const tj_contraction *p);
/* The words that hold so many elements of the depth. */
tj_expr tj_words_for(const tj_contraction *p, tj_expr elements);

void tj_contraction_configs(const tj_generator *self, const tj_node *call, tj_configs *configs);
/* The fewest equal blocks of the depth that keep a block of a panel within `limit` words. */
int64_t tj_depth_blocks(const tj_contraction *p, tj_reading *r, int64_t limit);

/* Statements that point `w` at a task's panel. It sets the kernel's scratch, which starts with
 * `partial_floats` for the caller. */
tj_status tj_panel_code(tj_kernel *k, const tj_contraction *p, const tj_reading *r, int pitch,
                        tj_expr partial_floats, const char **code);

#endif
