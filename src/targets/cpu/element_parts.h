/* What the emitter's own files share. */
#ifndef TJ_TARGETS_CPU_ELEMENT_PARTS_H
#define TJ_TARGETS_CPU_ELEMENT_PARTS_H

#include "targets/cpu/element.h"

/* What the function for an atom returns, before it has written anything, if its node has no vector
 * form at this index. The caller then loops over the lanes. */
#define TJ_NO_VECTOR_FORM ((tj_element){0})

static inline bool tj_is_mask(const tj_value *value)
{
    return value->type.elem.kind == TJ_BOOL;
}

/* element.c */
bool tj_varies_by_lane(const tj_emitter *e, const tj_dims *index);
bool tj_has_numeric_lanes(const tj_emitter *e, const tj_value *value);
/* A new variable of the value's type. */
tj_element tj_new_element(tj_emitter *e, const tj_value *value, bool is_vector, const char *code);
/* An element's code; in every lane, if a vector is wanted of a single one. */
const char *tj_spread(tj_emitter *e, const tj_value *value, tj_element element, bool as_vector);
const char *tj_emit_vector(tj_emitter *e, const tj_value *value, const tj_dims *index);

/* element_map.c and element_reduce.c */
tj_element tj_map_element(tj_emitter *e, const tj_node *node, const tj_dims *index);
const char *tj_float_form(tj_fn fn);
tj_element tj_reduced_element(tj_emitter *e, const tj_node *node, const tj_dims *index);

/* element_narrow.c */
const char *tj_narrow_form(const tj_kernel *kernel, const tj_node *map); /* a format, or null */
const char *tj_integer_form(tj_fn fn);
/* For the last map of a quantization, or of one that is undone at once: a shorter form of all its
 * maps, on `steps`. Else null. */
const char *tj_quantization_form(const tj_kernel *kernel, const tj_node *map,
                                 const tj_value **steps);

/* scope.c */
tj_scope *tj_scope_knowing(const tj_emitter *e, const tj_dims *index);
const char *tj_new_name(tj_emitter *e, char prefix);
/* The distance between lanes, 0 or 1, in an expression; else -1. */
int tj_lane_step(tj_emitter *e, tj_expr position);
/* Opens a loop over the lanes in use, and moves an index into it. */
tj_dims tj_open_lane_loop(tj_emitter *e, const tj_dims *index);

#endif
