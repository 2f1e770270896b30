/* The layouts of tile programs, for the manifest. */
#ifndef TJ_TARGETS_CUDA_EXPLAIN_H
#define TJ_TARGETS_CUDA_EXPLAIN_H

#include <jansson.h>

#include "trijet/graph.h"

typedef struct {
    tj_arena *arena;
    json_t *layouts;  /* the manifest's list */
    tj_table numbers; /* in that list, by description */
} tj_layout_list;

/* Adds "layouts" and "exchanges" to a kernel's entry, from its program after inference. */
void tj_explain_layouts(tj_layout_list *list, const tj_graph *program, json_t *kernel);

#endif
