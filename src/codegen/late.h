/* Late sizes, which a run finds in its data, and the buffers that have them. The memory plan cannot
 * hold those, so each takes a slot that grows, and that others use before and after its life. */
#ifndef TJ_CODEGEN_LATE_H
#define TJ_CODEGEN_LATE_H

#include "codegen/program.h"

/* Lists the symbols that the graph binds. */
tj_status tj_find_late_sizes(tj_program *p);
bool tj_is_late(const tj_program *p, tj_expr size);
bool tj_has_late_shape(const tj_program *p, const tj_value *value);
tj_location tj_new_late_buffer(tj_program *p);
/* Before a whole late buffer is written, makes room for the product of the factors, in bytes. */
void tj_make_room(tj_frame *f, tj_location place, int64_t unit, const tj_dims *factors);
void tj_make_room_for(tj_frame *f, tj_location place, const tj_value *value);
/* Gives a node's symbol the value of a C expression. */
void tj_write_bind(tj_program *p, tj_frame *f, const tj_node *node, const char *value);
/* Each late buffer's slot, as the entries of an array; and how many slots there are. */
const char *tj_assign_slots(const tj_program *p, int *slot_count);
/* As tj_declare_sizes, and the late ones too, which follow in the array. */
const char *tj_declare_all_sizes(const tj_program *p, const char *array);

#endif
