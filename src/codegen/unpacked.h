/* Freeing weights as their kernels are written, so that a compilation holds each of them once. */
#ifndef TJ_CODEGEN_UNPACKED_H
#define TJ_CODEGEN_UNPACKED_H

#include "trijet/graph.h"

/* Empties a call's large constants, and those of the module from `first_made` on, if the module has
 * the setting "last_write". Whoever still needs one of their blobs must hold it first. */
void tj_free_unpacked(const tj_node *call, int first_made);
/* Until the arena ends. */
void tj_hold_packed(tj_arena *arena, const tj_blob *blob);

#endif
