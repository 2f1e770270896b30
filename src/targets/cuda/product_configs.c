/* Which contractions are products, and the tiles that each may have. */
#include <math.h>

#include "targets/cuda/product.h"

bool tj_cuda_is_product(const tj_node *contract)
{
    enum { LEAST_DEPTH = 4, LEAST_COLUMNS = 4, LEAST_ROWS = 8 };
    tj_elem elem = contract->out->type.elem;
    if (!tj_is_float(elem) || elem.kind == TJ_F64 || !tj_rank(contract->out)
        || tj_count(contract->out)->high <= 0)
        return false;
    tj_contraction p = tj_contraction_of(contract);
    /* Tensor cores have rows to spare, as long as all blocks do not start with the same few. */
    bool takes_few_rows = tj_is_half(tj_factor_type(contract)) && tj_equals(p.extent[TJ_BATCH], 1);
    return p.extent[TJ_DEPTH]->high >= LEAST_DEPTH
           && p.extent[TJ_COLUMNS]->high >= (takes_few_rows ? 2 : LEAST_COLUMNS)
           && (takes_few_rows || p.extent[TJ_ROWS]->high >= LEAST_ROWS);
}

tj_gpu_product tj_gpu_product_of(const tj_gpu_kernel *kernel)
{
    tj_gpu_product p = {tj_contraction_of(kernel->anchor), tj_factor_type(kernel->anchor)};
    p.x = tj_operand_matrix(&p.axes, TJ_ROWS);
    p.w = tj_operand_matrix(&p.axes, TJ_COLUMNS);
    bool has_batch = !tj_equals(p.axes.extent[TJ_BATCH], 1),
         has_copies = tj_is_half(p.elem) && !kernel->samples;
    p.batches =
        has_batch ? tj_sample_share(kernel, p.axes.extent[TJ_BATCH]) : p.axes.extent[TJ_BATCH];
    p.rows = has_batch ? p.axes.extent[TJ_ROWS] : tj_sample_share(kernel, p.axes.extent[TJ_ROWS]);
    tj_strides x = tj_strides_of(&p.x), w = tj_strides_of(&p.w);
    p.packs = tj_can_pack(&p.w);
    p.is_w_along_depth = p.packs ? tj_is_half(p.elem) : w.is_along_depth;
    p.copies_w = has_copies && tj_is_number(p.axes.extent[TJ_DEPTH])
                 && (p.packs || tj_is_aligned(&w, p.elem));
    p.copies_x = p.copies_w && x.is_along_depth && tj_is_aligned(&x, p.elem);
    return p;
}

tj_tiling tj_tiling_of(const char *config)
{
    return (tj_tiling){
        (int)tj_config_value(config, "rows"),  (int)tj_config_value(config, "columns"),
        (int)tj_config_value(config, "depth"), (int)tj_config_value(config, "stages"),
        (int)tj_config_value(config, "split"), tj_config_value(config, "staged")};
}

tj_expr tj_tile_count(const tj_gpu_product *p, tj_tiling t)
{
    return tj_times(p->batches, tj_times(tj_ceil_over(p->rows, t.rows),
                                         tj_ceil_over(p->axes.extent[TJ_COLUMNS], t.columns)));
}

tj_expr tj_depth_steps(const tj_gpu_product *p, tj_tiling t)
{
    return tj_ceil_over(p->axes.extent[TJ_DEPTH], t.depth * t.split);
}

int tj_product_warpgroups(const tj_gpu_kernel *kernel, tj_tiling t)
{
    return t.rows > 64 && !kernel->samples && tj_is_half(tj_factor_type(kernel->anchor)) ? 2 : 1;
}

static tj_demand resources(const tj_gpu_kernel *k, const tj_gpu_product *p, tj_tiling t)
{
    enum { OTHER_REGISTERS = 56, SKEW = 4 };
    int threads = TJ_WARPGROUP * tj_product_warpgroups(k, t);
    double sums = t.rows * t.columns;
    return (tj_demand){
        .shared_bytes = (double)t.stages * (t.rows + t.columns)
                            * (t.depth + (tj_is_half(p->elem) ? 0 : SKEW)) * tj_elem_size(p->elem)
                        + (t.is_staged ? 4 * sums : 0),
        .registers = (threads + 32.0 * p->copies_x)
                     * (1.25 * sums / threads + OTHER_REGISTERS * (p->copies_x ? 1 : 1.5))};
}

int64_t tj_persistent_blocks(const tj_gpu_kernel *kernel, const tj_gpu_product *p, tj_tiling t)
{
    int64_t blocks = tj_resident_blocks(&kernel->gpu, resources(kernel, p, t));
    return p->copies_x && t.split == 1 && tj_tile_count(p, t)->high > (double)blocks ? blocks : 0;
}

/* Cycles in which a step of the depth keeps its processor busy. */
static double step_cycles(const tj_gpu_product *p, tj_tiling t, bool is_computed)
{
    enum { TENSOR_PRODUCTS = 2048, PLAIN_PRODUCTS = 128, SHARED_BYTES = 128, GATHERING = 4 };
    double products = (double)t.rows * t.columns * t.depth, size = tj_elem_size(p->elem);
    double feeding = (t.rows + t.columns) * t.depth * size / TJ_SM_BYTES_PER_CYCLE;
    double addressing = p->copies_x ? 0 : t.rows * t.depth * (is_computed ? 1.0 / GATHERING : 0.02);

    if (!tj_is_half(p->elem))
        return fmax(feeding, products / PLAIN_PRODUCTS * (1 + 24.0 / t.rows + 12.0 / t.columns))
               + addressing;
    double reading = (t.rows + t.rows / 64.0 * t.columns) * t.depth * size / SHARED_BYTES;
    return fmax(fmax(products / TENSOR_PRODUCTS, reading), fmax(feeding, addressing));
}

static tj_demand demand_of(const tj_gpu_kernel *k, const tj_gpu_product *p, tj_tiling t,
                           bool is_computed, int operations)
{
    enum { BARRIERS = 80, MEETING = 2000, STAGING = 200 };
    const double JITTER = 0.15; /* of the wait shows even where a step should hide it */
    tj_demand d = resources(k, p, t);
    double steps = tj_typical(tj_depth_steps(p, t)), step = step_cycles(p, t, is_computed),
           sums = t.rows * t.columns;
    double ahead = is_computed ? 1 : fmax(t.stages - 1 - !p->copies_x, 1);
    double waiting = steps <= t.stages && !is_computed ? 0 : (TJ_MEMORY_CYCLES + step) / ahead;
    double storing = sums * tj_elem_size(k->result->type.elem) / TJ_SM_BYTES_PER_CYCLE
                     * (t.is_staged || t.split > 1 ? 1 : 1.6);
    double epilogue = fmax(sums / TJ_WARPGROUP * operations, storing);
    double partials = t.split > 1 ? 4 * sums / TJ_SM_BYTES_PER_CYCLE : 0;
    d.blocks = tj_typical(tj_tile_count(p, t)) * t.split;
    d.busy = steps * step + epilogue / t.split + 2 * partials;
    d.latency = TJ_MEMORY_CYCLES
                + steps * (fmax(step, waiting) + JITTER * waiting + BARRIERS * !p->copies_x)
                + epilogue + STAGING * t.is_staged
                + (t.split > 1 ? MEETING + (1 + t.split) * partials : 0);
    d.bytes = p->packs ? tj_typical(tj_count(p->w.value)) * tj_elem_size(p->elem) : 0;
    return d;
}

static void offer_tile(const tj_gpu_kernel *k, const tj_gpu_product *p, tj_tiling t,
                       bool is_computed, tj_configs *configs)
{
    static const int splits[] = {1, 2, 3, 4, 6, 8, 12, 16}, depths[] = {1, 2, 3, 4, 6, 8};
    enum { MOST_STAGED = 128 * 128, MOST_SPLIT = 128 * 64 };
    int operations = 0;
    TJ_EACH_NODE(node, k->call->regions[0])
        operations += node->op->atom == TJ_ATOM_MAP
                          ? 1 + 8 * (tj_fn_of(node) >= TJ_SQRT && tj_fn_of(node) <= TJ_ERF)
                          : 0;
    double tiles = tj_tile_count(p, t)->high,
           all_steps = tj_typical(tj_ceil_over(p->axes.extent[TJ_DEPTH], t.depth));
    for (const int *split = splits; split < splits + TJ_COUNT(splits); split++) {
        t.split = *split;
        double steps = tj_typical(tj_depth_steps(p, t));
        if (t.split > 1
            && (k->samples || t.rows * t.columns > MOST_SPLIT
                || tiles * t.split > 2 * k->gpu.processors || steps * (t.split - 1) >= all_steps))
            continue;
        /* One stage serves only a loop of one step. */
        bool is_short =
            tj_equals(tj_depth_steps(p, t), 1) && !(p->copies_x && tiles > k->gpu.processors);
        for (int i = !is_short; i < (is_short                    ? 1
                                     : is_computed || k->samples ? 2
                                                                 : TJ_COUNT(depths));
             i++) {
            t.stages = depths[i];
            for (int staged = 0;
                 staged <= (t.split == 1 && t.rows * t.columns <= MOST_STAGED && tj_is_half(p->elem)
                            && tiles > k->gpu.processors && !k->samples);
                 staged++) {
                t.is_staged = staged;
                tj_offer(k, configs, demand_of(k, p, t, is_computed, operations),
                         "rows=%d columns=%d depth=%d stages=%d split=%d staged=%d", t.rows,
                         t.columns, t.depth, t.stages, t.split, staged);
            }
            if (t.stages >= steps * (tiles > k->gpu.processors ? 2 : 1))
                break;
        }
    }
}

/* The largest tile leaves no registers for the operands of an epilogue. */
static bool is_bare(const tj_gpu_kernel *k)
{
    int operands = 0;
    TJ_EACH_NODE(node, k->call->regions[0])
        operands += node->op == &tj_op_input
                    || (node->op == &tj_op_const && !tj_equals(tj_count(node->out), 1));
    return operands <= 2;
}

static void offer(const tj_gpu_kernel *k, bool on_tensor_cores, tj_configs *configs)
{
    if (!k->anchor || k->anchor->op != &tj_op_contract
        || tj_is_half(tj_factor_type(k->anchor)) != on_tensor_cores)
        return;
    tj_gpu_product p = tj_gpu_product_of(k);
    if (!p.batches || !p.rows)
        return;
    bool is_computed = !tj_stages_ahead(k, &p.x, p.elem) || !tj_has_aligned_runs(&p.x, p.elem)
                       || (!p.packs && !tj_stages_ahead(k, &p.w, p.elem));
    int most_sums = !on_tensor_cores || k->samples ? 128 * 64
                    : p.copies_x && is_bare(k)     ? 128 * 256
                                                   : 128 * 128;
    int widest = tj_power_of_two(tj_typical(p.axes.extent[TJ_COLUMNS]), 16, 256);
    int depth = tj_power_of_two(p.axes.extent[TJ_DEPTH]->high, 16,
                                on_tensor_cores ? 64
                                : is_computed   ? 16
                                                : 32);
    for (int rows = 64;
         rows <= tj_power_of_two(tj_typical(p.rows), 64, k->samples && is_computed ? 64 : 128);
         rows *= 2)
        for (int columns = 16;
             columns <= widest && rows * columns <= most_sums && (rows > 64 || columns <= 128);
             columns *= 2)
            offer_tile(k, &p, (tj_tiling){rows, columns, depth}, is_computed, configs);
}

void tj_offer_wgmma(const tj_gpu_kernel *kernel, tj_configs *configs)
{
    offer(kernel, true, configs);
}

void tj_offer_tiled(const tj_gpu_kernel *kernel, tj_configs *configs)
{
    offer(kernel, false, configs);
}
