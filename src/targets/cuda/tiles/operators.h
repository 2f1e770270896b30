/* The operators that tile programs add to the IR. */
#ifndef TJ_TARGETS_CUDA_TILES_OPERATORS_H
#define TJ_TARGETS_CUDA_TILES_OPERATORS_H

#include "targets/cuda/tiles/tiles.h"

extern const tj_op tj_op_grid, tj_op_for, tj_op_producer, tj_op_shared, tj_op_tile_load,
    tj_op_tile_store, tj_op_async_copy, tj_op_copy_wait, tj_op_layout_cast, tj_op_relayout,
    tj_op_optimization_barrier, tj_op_last_block, tj_op_grid_wait, tj_op_launch_dependents,
    tj_op_barriers, tj_op_barrier_arrive, tj_op_barrier_wait, tj_op_tensor_copy, tj_op_wgmma,
    tj_op_wgmma_wait;
/* For two regions, three, and so on. */
extern const tj_op tj_op_switch[TJ_MAX_BRANCHES - 1];

tj_status tj_register_tile_ops(tj_registry *registry);
bool tj_is_tile_op(const tj_op *op);

/* Adds an input after the others, to a graph that may have nodes already. */
tj_value *tj_add_input(tj_graph *graph, tj_type type);

/* The place that a tile_load, a tile_store or the source of an async_copy states. */
tj_place tj_place_of(const tj_node *node);
/* A tensor copy's box, with nothing left out. */
tj_box tj_box_of(const tj_node *copy);
/* An index attribute, with zeros if it is empty. */
tj_dims tj_origin_of(const tj_node *node, const char *name, const tj_value *buffer);
/* An attribute that lists one expression. */
tj_expr tj_attr_expr(const tj_node *node, const char *name);

/* For defining them. The checks return whether the builder is still sound. */
#define TJ_LIST_SPEC(n)                   \
    {                                     \
        .name = (n), .kind = TJ_ATTR_DIMS \
    }
#define TJ_NEEDED_LIST_SPEC(n)                              \
    {                                                       \
        .name = (n), .kind = TJ_ATTR_DIMS, .required = true \
    }
#define TJ_INT_SPEC(n)                   \
    {                                    \
        .name = (n), .kind = TJ_ATTR_INT \
    }
bool tj_check_rule(tj_builder *b, bool holds, const tj_node *node, const char *rule);
/* For operators whose lists are scalars, not functions of an element's index. */
bool tj_check_uniform(tj_builder *b, const tj_node *node);

#endif
