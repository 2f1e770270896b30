/* Turning a kernel's atoms into tiles. A value at an index, which is an expression of a tile's two
 * axes, of the block's number and of loop counters, becomes the tile of those elements.
 *
 * 16-bit floats are widened to f32 as they are loaded, and rounded when they are stored. An element
 * whose guards fail holds anything; it is never stored, summed or used as a position. */
#ifndef TJ_TARGETS_CUDA_ELEMENT_H
#define TJ_TARGETS_CUDA_ELEMENT_H

#include "targets/cuda/kernel.h"

enum { TJ_ROW_BIT = 1, TJ_COLUMN_BIT = 2, TJ_FIRST_REDUCED_AXIS = 32 };

/* The tiles that have been made in a region of the program, and in those around it. */
typedef struct tj_known {
    tj_table tiles;
    struct tj_known *outer;
} tj_known;

typedef struct {
    tj_gpu_kernel *kernel;
    int rows, columns;      /* of a tile */
    tj_dims guards, limits; /* 0 <= guards[i] < limits[i] */
    bool lacks_guards;      /* there were too many */
    /* How many terms a reduction takes at once: along a row, where 0 is one at a time and -1 all of
     * them padded for wgmma; or, in a space of one row, down the columns. */
    int across, down;
    tj_known *known;
} tj_space;

tj_space tj_space_new(tj_gpu_kernel *kernel, int rows, int columns);
/* The same space inside a loop or a branch. */
tj_space tj_space_inside(const tj_space *space);
/* The same rows, with other columns. */
tj_space tj_space_with_columns(const tj_space *space, int columns);
tj_expr tj_row_axis(const tj_space *space);
tj_expr tj_column_axis(const tj_space *space);
void tj_add_guard(tj_space *space, tj_expr at, tj_expr limit);
uint64_t tj_axes_in(const tj_dims *index);

/* Its shape broadcasts to the space's. */
tj_value *tj_element_tile(const tj_space *space, const tj_value *value, const tj_dims *index);
/* With the whole shape of the space, in a type that may be one of 16 bits. */
tj_value *tj_whole_tile(const tj_space *space, tj_value *tile, tj_elem elem);
/* The tile where 0 <= at < limit, and `other`, a scalar or a tile, elsewhere. */
tj_value *tj_where_within(const tj_space *space, tj_expr at, tj_expr limit, tj_value *tile,
                          tj_value *other);
/* Stores the kernel's result. `layout`, unless null, is the one to store it from. */
void tj_store_result(const tj_space *space, const tj_dims *index, const char *layout);
/* Takes the anchor's elements, at its own index, through the epilogue and stores them. */
void tj_store_through_epilogue(const tj_space *space, tj_value *tile, tj_dims index,
                               const char *layout);
/* Loads now what that will need besides the anchor, such as a bias or a skip connection. */
void tj_fetch_for_epilogue(const tj_space *space, tj_dims index);
void tj_give_tile(tj_gpu_kernel *kernel, const tj_value *value, tj_value *tile);

/* Follows views, and casts that only widen. True if they lead to memory. */
bool tj_find_stored(const tj_value *value, const tj_dims *index, tj_access *access);
/* The place of a read's or a write's elements in its first operand, by the operands from `first`.
 */
tj_place tj_place_by_positions(const tj_space *space, const tj_node *node, int first,
                               const tj_dims *index);

/* Calls `visit` once for each value and index that an element needs, and goes on to the operands of
 * those for which it returns true. Axis i of a reduction is number TJ_FIRST_REDUCED_AXIS + i. */
typedef bool tj_visitor(void *context, const tj_value *value, const tj_dims *index);
void tj_walk_elements(const tj_value *value, const tj_dims *index, tj_visitor *visit,
                      void *context);

/* Before a loop over a row's columns: computes the parts of a value that are the same for all. */
void tj_hoist(const tj_space *space, const tj_value *value, const tj_dims *index);

/* Reductions. */

tj_value *tj_reduced_tile(const tj_space *space, const tj_node *reduce, const tj_dims *index);
tj_expr tj_reduced_count(const tj_node *reduce);

/* A loop, unless it has just one step. */
typedef struct {
    tj_builder *b;
    tj_expr step;
    bool is_open;
} tj_loop;
tj_loop tj_loop_begin(tj_builder *b, tj_expr steps, int unroll, tj_value **carried, int count);
void tj_loop_end(tj_loop loop, tj_value **carried);

#endif
