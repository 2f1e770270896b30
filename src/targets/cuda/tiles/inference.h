/* Layout inference, as a labelling problem.
 *
 * A *site* is one choice of layout: that of a node's result, or of a value all the way round a
 * loop. Its *ports* are where it makes or uses a tile, at any depth, each in a layout that follows
 * from the choice. A tile costs a relayout, or a recomputation, for each other layout that its
 * users want. Splats and constants suit every layout, and take no part. */
#ifndef TJ_TARGETS_CUDA_TILES_INFERENCE_H
#define TJ_TARGETS_CUDA_TILES_INFERENCE_H

#include "targets/cuda/tiles/layout.h"

typedef struct tj_site tj_site;
typedef struct tj_port tj_port;
typedef TJ_VEC(tj_port *) tj_ports;
typedef TJ_VEC(tj_site *) tj_sites;

typedef struct {
    tj_value *value;
    tj_ports ports; /* the one that makes it, then its uses */
    double cost;    /* of each further layout */
    bool is_recomputed;
} tj_tile;

struct tj_port {
    tj_site *site;
    tj_tile *tile;
    enum { TJ_OWN_SIDE, TJ_NARROW_SIDE, TJ_WIDE_SIDE } side; /* of the site's folding */
    tj_node *user;                                           /* null where the tile is made */
    int operand;
    tj_layout layout;
};

struct tj_site {
    const tj_value *value; /* has its shape */
    tj_layout layout;
    bool is_fixed;
    tj_ports ports;
    tj_folding folding;
    double exchange_cost; /* when a port on the other side of the folding has no layout */
    uint64_t hash;        /* of its place in the program, whatever the order of the nodes */
    bool has_moved;       /* the solver's */
};

typedef struct {
    tj_arena *arena;
    int threads;
    int vector; /* that the grid asks for, or 0 */
    tj_sites sites;
} tj_layout_problem;

/* Checks what a block's region holds, expands operators into atoms, and spells out broadcasts. */
tj_status tj_normalize_tiles(tj_graph *block);
/* Gives a layout to each site that is not fixed, and to every port. */
void tj_solve_layouts(tj_layout_problem *problem);
/* Gives each user the tile in the layout of its port. Nodes' marks must rise within each region. */
tj_status tj_convert_for_users(const tj_tile *tile);

#endif
