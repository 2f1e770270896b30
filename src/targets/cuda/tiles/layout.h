/* Layouts: which thread holds which element of a tile, in which register.
 *
 * Each is a function of an element's row-major position, so a reshape can keep it. */
#ifndef TJ_TARGETS_CUDA_TILES_LAYOUT_H
#define TJ_TARGETS_CUDA_TILES_LAYOUT_H

#include "targets/cuda/tiles/tiles.h"

enum { TJ_WARP = 32, TJ_WGMMA_ROWS = 64, TJ_MAX_VECTOR = 16 };

typedef enum {
    TJ_ANY_LAYOUT, /* none yet, or whichever */
    TJ_SPLAT,
    TJ_STRIDED,
    TJ_STRIDED_ROW,
    TJ_STRIDED_COL,
    TJ_WGMMA,
    TJ_WGMMA_ROW,
    TJ_WGMMA_COL,
} tj_layout_kind;

typedef struct {
    tj_layout_kind kind;
    int vector;  /* of the strided kinds */
    int columns; /* of wgmma, and of the matrix whose rows a strided_row lies along */
} tj_layout;

static inline tj_layout tj_strided(int vector)
{
    return (tj_layout){TJ_STRIDED, vector};
}

static inline bool tj_same_layout(tj_layout a, tj_layout b)
{
    return a.kind == b.kind && a.vector == b.vector && a.columns == b.columns;
}

static inline int tj_tile_size(const tj_value *tile)
{
    return (int)tj_count(tile)->number;
}

tj_layout tj_wgmma_layout(const tj_value *tile);
/* The widest strided layout, up to `vector`, for this many elements. */
tj_layout tj_strided_for(int64_t size, int vector);
bool tj_layout_fits(tj_layout layout, const tj_value *tile, int threads);
const char *tj_layout_text(tj_arena *arena, tj_layout layout);
/* Word `number` of a list of layouts; TJ_ANY_LAYOUT if it is missing or no layout. */
tj_layout tj_parse_layout(const char *list, int number, const tj_value *tile);

/* How the wide side of a reduction or a read, seen as a matrix, relates to its narrow side. */
typedef struct {
    enum {
        TJ_IRREGULAR,
        TJ_SAME_ORDER,
        TJ_PER_ROW,    /* the narrow side has an element for each row */
        TJ_PER_COLUMN, /* or for each column */
    } kind;
    int columns;
    const tj_value *wide;
} tj_folding;

/* Whether a read has neither positions nor padding, and so keeps a splat uniform. */
bool tj_is_plain_read(const tj_node *node);
/* Of a reduction or a read. */
tj_folding tj_folding_of(const tj_node *node);
/* The layout of one side that needs no exchange with this layout of the other, if there is one. */
tj_layout tj_narrow_layout(tj_layout wide, tj_folding folding, int threads);
tj_layout tj_wide_layout(tj_layout narrow, tj_folding folding, int threads);
/* The narrow side's register that goes with one of the wide side's. */
tj_expr tj_narrow_register(tj_layout wide, tj_folding folding, int threads, tj_expr reg);

typedef struct {
    int registers;
    int run;         /* registers that hold neighbouring elements */
    unsigned copies; /* threads that differ only in these bits hold the same elements */
} tj_share;

tj_share tj_share_of(tj_layout layout, int size, int threads);
/* The row-major position of what a thread holds in a register: `size` or more if it is spare. */
tj_expr tj_position_in(tj_layout layout, int size, int threads, tj_expr thread, tj_expr reg);

/* Reading a program. */

/* The compute threads of the grid around a region. */
int tj_threads_of(const tj_graph *graph);
/* For an input of a region that stands for a value outside it, that value; else null. */
tj_value *tj_captured(const tj_value *value);
const tj_value *tj_outermost(const tj_value *value);
/* The tile that gives a node its shape: the stored one, or a result. */
tj_value *tj_tile_of(const tj_node *node, int result);
/* The layout written on a node, as an attribute or a note; null if there is none. */
const char *tj_stated_layouts(const tj_node *node);
/* After inference. A constant that is not uniform has TJ_ANY_LAYOUT: each user takes its own. */
tj_layout tj_layout_of(const tj_value *value);
/* After inference: the layout that a reduction works in. */
tj_layout tj_reduced_operand_layout(const tj_node *reduce);
/* After inference: whether a node sends its operand through shared memory. */
bool tj_exchanges(const tj_node *node);

#endif
