/* Where the elements come from in an atom that only moves them: a read, a concat, or a write with
 * no function. */
#ifndef TJ_IR_SOURCES_H
#define TJ_IR_SOURCES_H

#include "ir/pull.h"

typedef struct {
    int operand; /* -1 where a read pads */
    int64_t position;
} tj_place_in;

/* How many of the atom's operands hold elements; the others hold positions. */
int tj_moved_operand_count(const tj_node *atom);
/* Only operands that hold positions need contents. The caller drops the blob of `sources`. A
 * `scratch` that is not null starts at null, lives in the arena, and spares later calls the cost of
 * a large first operand. */
tj_status tj_find_sources(tj_machine *m, const tj_node *atom, const tj_tensor *in,
                          tj_blob **scratch, tj_tensor *sources);
tj_place_in tj_source_at(const tj_tensor *sources, int64_t position);

#endif
