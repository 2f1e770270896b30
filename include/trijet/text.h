/* The text form of the IR, which round-trips. docs/ir.md gives its grammar. */
#ifndef TRIJET_TEXT_H
#define TRIJET_TEXT_H

#include "trijet/graph.h"

/* Values are numbered in order, and constants are written where they are used. */
const char *tj_graph_text(const tj_graph *graph);
/* The same, but a constant of more than `limit` elements shows only its type and a hash, so the
 * result cannot be parsed. */
const char *tj_graph_outline(const tj_graph *graph, int64_t limit);
const char *tj_attr_text(tj_arena *arena, const tj_attr *attr);

/* `ops` maps names to operators, as a registry's does. */
tj_status tj_parse_graph(tj_module *module, const tj_table *ops, const char *text,
                         tj_graph **graph);

#endif
