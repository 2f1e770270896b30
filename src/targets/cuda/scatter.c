/* The generator for a write. The launch first copies the operand to the result. Later updates must
 * win, so threads share only the axes along which no two can meet, and loop over the others. */
#include <math.h>

#include "targets/cuda/element.h"

enum { APART, IN_ORDER };

typedef struct {
    unsigned apart; /* a bit for each such axis of the updates */
    tj_dims sizes[2];
    tj_expr count[2];
} division;

/* An axis keeps updates apart if some entry of the index moves with it, and with nothing else. */
static division division_of(const tj_node *write)
{
    const tj_value *updates = write->in[1];
    const tj_dims *index = tj_attr_dims(write, "index");
    tj_dims axes = tj_axes_over(updates->exprs, tj_shape(updates), 0);
    division d = {0};
    for (int axis = 0; axis < axes.count; axis++) {
        for (int i = 0; i < index->count && axes.at[axis]->axes; i++) {
            tj_expr entry = tj_substitute(index->at[i], axes.at, axes.count);
            tj_expr slope =
                entry->axes == axes.at[axis]->axes ? tj_slope(entry, axes.at[axis]) : NULL;
            d.apart |= (unsigned)(slope && (slope->low > 0 || slope->high < 0)) << axis;
        }
        tj_dims_push(&d.sizes[d.apart >> axis & 1 ? APART : IN_ORDER], tj_dim(updates, axis));
    }
    for (int kind = APART; kind <= IN_ORDER; kind++)
        d.count[kind] = tj_product(updates->exprs, &d.sizes[kind]);
    return d;
}

static void offer(const tj_gpu_kernel *k, tj_configs *configs)
{
    if (!k->anchor || k->anchor->op != &tj_op_write || k->samples)
        return;
    division d = division_of(k->anchor);
    tj_demand demand = {ceil(tj_typical(d.count[APART]) / TJ_WARPGROUP),
                        TJ_MEMORY_CYCLES * tj_typical(d.count[IN_ORDER])};
    tj_offer(k, configs, demand, "%s", "");
}

static tj_grid grid(const tj_gpu_kernel *k, const char *config)
{
    (void)config;
    return (tj_grid){tj_ceil_over(division_of(k->anchor).count[APART], TJ_WARPGROUP), 1, 1};
}

static void build(tj_gpu_kernel *k, const char *config, tj_expr block)
{
    (void)config;
    const tj_node *write = k->anchor;
    tj_builder *b = k->b;
    division d = division_of(write);
    tj_value *result = tj_pass_argument(k->launch, (tj_argument){k->call->out},
                                        k->result->type.elem, *tj_shape(k->result));
    tj_await_operands(k);
    tj_loop loop = tj_loop_begin(b, d.count[IN_ORDER], 1, NULL, 0);
    tj_space space = tj_space_new(k, 1, d.apart ? TJ_WARPGROUP : 1);
    tj_expr lane = tj_plus(tj_scaled(block, TJ_WARPGROUP), tj_column_axis(&space));
    tj_add_guard(&space, lane, d.count[APART]);
    tj_dims digits[] = {tj_unflatten(&d.sizes[APART], lane),
                        tj_unflatten(&d.sizes[IN_ORDER], loop.step)},
            index = {0};
    for (int axis = 0, next[2] = {0}; axis < tj_rank(write->in[1]); axis++) {
        int kind = d.apart >> axis & 1 ? APART : IN_ORDER;
        tj_dims_push(&index, digits[kind].at[next[kind]++]);
    }
    tj_place place = tj_place_by_positions(&space, write, 2, &index);
    tj_value *update = tj_element_tile(&space, write->in[1], &index);
    if (tj_fn_of(write) != TJ_FN_COUNT) {
        tj_value *old = tj_tile_load(b, result, TJ_NUMBERS(b->exprs, 1, space.columns), place);
        update = tj_map2(b, tj_fn_of(write), tj_widen(b, old), update);
    }
    tj_tile_store(b, result, tj_whole_tile(&space, update, k->result->type.elem), place);
    tj_loop_end(loop, NULL);
}

const tj_gpu_generator tj_cuda_scatter = {TJ_GPU_GENERATOR("scatter"), offer, grid, build};
