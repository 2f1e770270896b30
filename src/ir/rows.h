/* Whether a graph treats the rows of a batch one by one, so that a batch may be cut anywhere. */
#ifndef TJ_IR_ROWS_H
#define TJ_IR_ROWS_H

#include "trijet/graph.h"

typedef struct {
    bool *is_batched;      /* by input; null unless the rows are proved to be independent */
    const tj_node *mixing; /* if not, the node where the proof fails; null without a batch axis */
} tj_rows;

/* The batch is an open first axis of every output and of some inputs. The graph must be sorted. */
tj_rows tj_find_rows(const tj_graph *graph);

#endif
