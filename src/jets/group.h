/* Grouping atoms into kernels. Each group becomes a call whose region computes one stored value
 * from other stored values; only relabels, effects and control flow stay outside. */
#ifndef TJ_JETS_GROUP_H
#define TJ_JETS_GROUP_H

#include "trijet/ops.h"

typedef enum {
    TJ_ROLE_ELEMENTS, /* computed an element at a time, wherever it is needed */
    TJ_ROLE_ANCHOR,   /* has a kernel of its own, which takes an epilogue */
    TJ_ROLE_ALONE,    /* has a kernel of its own, on stored operands */
} tj_role;

/* What a target can fuse. An anchor reads its operands through views, and through a concat. */
typedef struct {
    tj_role (*role)(const tj_node *node);
    /* Lists values before an anchor that it needs in memory. */
    void (*demand)(const tj_node *anchor, tj_values *stored);
    int lanes; /* of a vector: an epilogue does not split runs that are no multiple of it */
    /* May be null. Whether the anchor computes this operand's elements itself, as it reads them. A
     * target that has this also takes a cast to another type as the end of an epilogue. */
    bool (*takes_prologue)(const tj_node *anchor, const tj_node *node);
    /* May be null. Whether an epilogue may end in this value, of another type than its anchor. */
    bool (*may_end_epilogue)(const tj_value *value);
} tj_fusion_rules;

/* The note "stored" keeps a node out of the kernels that use it, and an anchor without an epilogue.
 */
tj_status tj_group_kernels(tj_graph *graph, const tj_fusion_rules *rules);

/* The nodes that can be applied to an anchor's elements as they are produced, in order. Only the
 * last one's result is used elsewhere. `is_taken` tells which nodes other anchors have. */
tj_nodes tj_find_epilogue(const tj_node *anchor, const tj_fusion_rules *rules,
                          const bool *is_taken);
/* Where an anchor's element ends up in the result of its kernel. */
tj_dims tj_epilogue_index(const tj_node *anchor, tj_dims index);

#endif
