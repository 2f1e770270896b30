/* Instruction sets, and the model of a core that picks configs. Costs are in cycles. */
#ifndef TJ_TARGETS_CPU_MACHINE_H
#define TJ_TARGETS_CPU_MACHINE_H

#include "trijet/graph.h"

typedef struct tj_isa {
    const char *name;
    int lanes, registers;
    int cache_bytes; /* of one core's own */
    const char *flags[8];
    const char *features; /* that it needs, as an expression of rt-features.h */
    bool has_byte_dots, has_bf16;
    const struct tj_isa *extends; /* the set without the last of those, or null */
} tj_isa;

const tj_isa *tj_cpu_isa(const tj_module *module);
/* The chosen set, without the extensions that a graph's kernels do not use. */
const tj_isa *tj_cpu_needed_isa(const tj_graph *graph);
const tj_isa *tj_cpu_plain_isa(const tj_module *module);
/* Whether that precision is chosen, on a CPU that has products for it. */
bool tj_cpu_wants_bf16(const tj_module *module);
/* Null unless the user may have named the wrong C compiler for the set. */
const char *tj_cpu_compiler_advice(const tj_isa *isa);
int tj_cpu_threads(const tj_module *module);
/* Whether the options are those for one: the generic set, and one thread. */
bool tj_cpu_is_microcontroller(const tj_module *module);
/* Whether the set's dot product takes only signed bytes, so that a tile needs one more row. */
bool tj_cpu_has_signed_dots(const tj_isa *isa);

/* A register tile: rows of vectors. */
typedef struct {
    int rows, vectors;
} tj_tile;
typedef TJ_VEC(tj_tile) tj_tiles;

/* The tiles that fit the registers and are no larger than a product of these sizes. */
tj_tiles tj_cpu_tiles(tj_arena *arena, const tj_isa *isa, tj_expr rows, tj_expr columns,
                      int max_rows);
/* The smaller tile for rows that are left over, and whether single rows can still remain. */
int tj_cpu_fewer_rows(tj_expr rows, int tile_rows);
bool tj_cpu_has_single_rows(tj_expr rows, int tile_rows);
double tj_cpu_product_cycles(const tj_isa *isa, tj_tile tile, tj_expr rows, tj_expr columns,
                             double depth);
/* For one core to read weights that it does not hold. */
double tj_cpu_stream_cycles(const tj_module *module, double bytes);
/* For computing while weights arrive. */
double tj_cpu_overlapped(double computing, double streaming);
/* Whether a model's weights outgrow the cores' own caches. */
bool tj_cpu_streams_weights(const tj_module *module);
/* How much longer than an even share the busiest thread works. */
double tj_cpu_imbalance(const tj_module *module, double tasks);

#endif
