/* The cost model of products. */
#include <math.h>

#include "targets/cpu/contraction.h"

enum {
    /* Rows at a fixed distance share one address register; others need one each. */
    MAX_EVEN_ROWS = 14,
    MAX_POINTERS = 10,
    TASK_CYCLES = 40,
    FIRST_CACHE = 32768, /* a larger panel comes from the second level for each tile */
    WIDENING_REGISTERS = 2,
};

static double typical_words(const tj_contraction *p)
{
    return tj_typical(tj_words_for(p, p->extent[TJ_DEPTH]));
}

/* Without dot products, bytes take a mask and a product beside the tile. */
static tj_isa isa_for_tiles(const tj_isa *isa, const tj_contraction *p)
{
    tj_isa left = *isa;
    left.registers -= p->x->type.elem.kind == TJ_U8 && !isa->has_byte_dots ? WIDENING_REGISTERS : 0;
    return left;
}

/* Threads split whichever is larger: the weights, so that each is fetched once, or the rows, so
 * that each thread keeps its part of the data from one kernel to the next. */
static bool splits_columns(const tj_module *module, const tj_contraction *p)
{
    enum { FEW_ROWS = 16 };
    double rows = tj_typical(p->extent[TJ_ROWS]), depth = typical_words(p),
           columns = tj_typical(p->extent[TJ_COLUMNS]);
    bool are_cheap = 4 * depth * columns < tj_cpu_isa(module)->cache_bytes * 0.75
                     && rows > FEW_ROWS * tj_cpu_threads(module);
    return depth * columns > rows * (depth + columns) && !are_cheap;
}

/* Small weights stay in the cache while a few rows pass them; large ones are passed by many. */
static int64_t task_rows(const tj_module *module, const tj_contraction *p, tj_tile tile,
                         bool by_columns)
{
    enum { MOST_ROWS = 256, FEW_ROWS = 48, TASKS_PER_THREAD = 4 };
    int threads = by_columns ? 1 : tj_cpu_threads(module);
    double rows = by_columns && !tj_is_number(p->extent[TJ_ROWS]) ? MOST_ROWS
                                                                  : tj_typical(p->extent[TJ_ROWS]),
           share = rows / threads;
    double weights = 4 * typical_words(p) * tj_typical(p->extent[TJ_COLUMNS]);
    if (by_columns || weights > tj_cpu_isa(module)->cache_bytes / 16.0)
        return (int64_t)ceil(share / ceil(share / MOST_ROWS) / tile.rows) * tile.rows;
    return (int64_t)fmax(
               floor(fmin(FEW_ROWS, share * tj_typical(p->extent[TJ_BATCH]) / TASKS_PER_THREAD)
                     / tile.rows),
               1)
           * tile.rows;
}

/* Blocks of rows that are shorter than the rest make threads take work from each other. */
static double imbalance(const tj_module *module, const tj_contraction *p, double task_rows,
                        double tasks_per_block)
{
    double rows = tj_typical(p->extent[TJ_ROWS]), blocks = ceil(rows / task_rows);
    return tj_cpu_imbalance(module, blocks * tasks_per_block)
           * (blocks > 1 ? 0.7 + 0.3 * blocks * task_rows / rows : 1);
}

void tj_contraction_configs(const tj_generator *self, const tj_node *call, tj_configs *configs)
{
    (void)self;
    tj_kernel k = tj_kernel_for(call);
    const tj_module *module = call->graph->module;
    tj_contraction p = tj_contraction_of(k.anchor);
    tj_reading r = tj_find_reading(&p, TJ_MAX_VIEWS, 1);
    tj_expr distance = r.row->axes ? tj_slope(r.access.offset, r.row) : r.row;
    bool is_even = distance && tj_is_number(distance) && !r.access.bound_count;
    tj_isa isa = isa_for_tiles(k.isa, &p);
    tj_tiles tiles = tj_cpu_tiles(k.arena, &isa, p.extent[TJ_ROWS], p.extent[TJ_COLUMNS],
                                  is_even ? MAX_EVEN_ROWS : MAX_POINTERS);
    double batches = tj_typical(p.extent[TJ_BATCH]), depth = typical_words(&p);
    for (int i = 0; i < 2 * tiles.count; i++) {
        tj_tile tile = tiles.at[i / 2];
        bool by_columns = i % 2;
        if (p.x->type.elem.kind == TJ_U8 && tj_cpu_has_signed_dots(k.isa)
            && (tile.rows + 2) * tile.vectors + WIDENING_REGISTERS >= isa.registers)
            continue;
        int64_t rows = task_rows(module, &p, tile, by_columns);
        double panels = ceil(tj_typical(p.extent[TJ_COLUMNS]) / tile.vectors / k.isa->lanes);
        double cycles =
            batches
            * tj_cpu_product_cycles(k.isa, tile, p.extent[TJ_ROWS], p.extent[TJ_COLUMNS], depth);
        cycles +=
            is_even ? 0 : batches * panels * tj_typical(p.extent[TJ_ROWS]) * tj_typical(r.taps) / 2;
        cycles +=
            batches * panels * ceil(tj_typical(p.extent[TJ_ROWS]) / (double)rows) * TASK_CYCLES;
        if (4 * depth * tile.vectors * k.isa->lanes > FIRST_CACHE)
            cycles *= 1 + 0.03 * tile.vectors / tile.rows;
        if (tj_cpu_streams_weights(module))
            cycles = tj_cpu_overlapped(
                cycles,
                tj_cpu_stream_cycles(module, 4 * depth * panels * tile.vectors * k.isa->lanes));
        cycles *= by_columns == splits_columns(module, &p) ? 1 : 1.1;
        if (cycles > RT_PARALLEL_WORK)
            cycles *= imbalance(module, &p, (double)rows, batches * panels);
        TJ_PUSH(k.arena, *configs,
                (tj_config){tj_format(k.arena, "rows=%d vectors=%d task_rows=%d by_columns=%d",
                                      tile.rows, tile.vectors, (int)rows, by_columns),
                            cycles});
    }
}

int64_t tj_depth_blocks(const tj_contraction *p, tj_reading *r, int64_t limit)
{
    if (!tj_is_number(p->extent[TJ_DEPTH]))
        return 1;
    int64_t least = tj_ceil_div(tj_words_for(p, p->extent[TJ_DEPTH])->number, limit);
    for (int64_t blocks = least; blocks < 2 * least + 2; blocks++) {
        if (r->taps->number % blocks == 0)
            return blocks;
        if (blocks % r->taps->number == 0 && r->run->number % (blocks / r->taps->number) == 0) {
            tj_reading cut = tj_find_reading(p, TJ_MAX_VIEWS, blocks / r->taps->number);
            if (tj_equals(cut.taps, blocks))
                return *r = cut, blocks;
        }
    }
    return 1;
}
