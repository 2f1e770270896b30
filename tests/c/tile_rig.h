/* Runs tile programs on the simulator. They are built together, since the C compiler is slow to
 * start. */
#ifndef TJ_TESTS_TILE_RIG_H
#define TJ_TESTS_TILE_RIG_H

#include "support.h"
#include "targets/cuda/tiles/tiles.h"

typedef struct {
    const char *name;
    const tj_graph *original; /* as it was before inference */
    tj_tile_kernel kernel;
    tj_tensor *inputs; /* random to begin with */
    int64_t *symbols;
    int32_t fault;
} tile_trial;

typedef struct {
    fixture *f;
    TJ_VEC(tile_trial *) trials;
    const void *entries;
} tile_rig;

/* Emits a program, in which each of the model's symbols is `size`. */
tile_trial *add_trial(tile_rig *rig, const char *name, tj_graph *program, int64_t size);
void build_trials(tile_rig *rig);
/* Both return what went wrong, or "". The second also compares with the interpreter. */
const char *simulate(const tile_rig *rig, int number, tj_tensor **outputs);
const char *check_trial(const tile_rig *rig, int number, double tolerance);

/* NVRTC, if it is installed, must build them all for this GPU with no warning and no spill. */
void build_for_gpu(const tile_rig *rig, const char *gpu);

/* Shorthand for building programs, with the builder `b` in scope. */
#define N(value) tj_number(b->exprs, value)
#define SHAPE(...) TJ_NUMBERS(b->exprs, __VA_ARGS__)
#define AT(axis) tj_at(b, axis)
#define PLACE(...) ((tj_place){.index = TJ_DIMS(__VA_ARGS__)})
#define F32 TJ_ELEM(TJ_F32)
#define F16 TJ_ELEM(TJ_F16)

/* number * size + offset */
tj_expr part(tj_expr number, int64_t size, tj_expr offset);
tj_value *filled(tj_builder *b, tj_dims shape, double value);
/* A tile from, or to, a new global buffer of its shape. */
tj_value *load_new(tj_builder *b, tj_elem elem, tj_dims shape);
void store_new(tj_builder *b, tj_value *tile);
tj_graph *finish(tj_builder *b);

#endif
