/* The lists that hold a graph together, and the log of changes that drives passes. */
#ifndef TJ_IR_LINKS_H
#define TJ_IR_LINKS_H

#include "trijet/builder.h"

struct tj_edit_log {
    tj_nodes touched; /* nodes that passes should look at, oldest first */
    int read_to;      /* no pass has read past this entry */
    int generation;   /* of the nodes being made: how many rewrites led to them */
    int64_t edits;
};

void tj_touch(tj_node *node);
void tj_count_edit(tj_graph *graph);

void tj_link_node(tj_graph *graph, tj_node *node, tj_node *before);
void tj_link_use(tj_node *node, int operand, tj_value *value);
void tj_unlink_use(tj_node *node, int operand);
/* Removes a node if it is dead, and then the producers that this leaves dead. */
void tj_sweep(tj_node *node);
/* Removes it even if it has an effect. */
void tj_erase(tj_node *node);

#endif
