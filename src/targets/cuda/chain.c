/* The generator for chains of narrow dense layers, with the activations, norms and softmax between
 * them, and the pass that forms them. All weights wait in shared memory while tiles of 64 rows pass
 * through every layer in registers, since a sum has the layout of the next product's operand. */
#include <math.h>

#include "codegen/program.h"
#include "ir/view.h"
#include "targets/cuda/panel.h"
#include "targets/cuda/passes.h"

enum { ROWS = 64, MOST_LIVE = 288, WIDEST = 256, MOST_LAYERS = 16, PADDING = 16 };

typedef struct {
    const tj_gpu_kernel *k;
    tj_expr rows, width; /* of the result */
    TJ_VEC(tj_contraction) layers;
    bool is_valid;
    tj_table reached; /* norms after skip connections lead to one another by many paths */
    double weight_bytes, operations;
    int live; /* columns in registers at once, roughly */
} chain;

static int padded(tj_expr size)
{
    return (int)tj_round_up(size->number, PADDING);
}

static bool is_narrow(tj_expr size)
{
    return tj_is_number(size) && size->number > 0 && size->number <= WIDEST;
}

static tj_dims result_index(const chain *c, tj_expr row, tj_expr column)
{
    return tj_unflatten(tj_shape(c->k->result), tj_plus(tj_times(row, c->width), column));
}

typedef struct {
    chain *chain;
    tj_expr row, column;
} pass;

static void check_reach(chain *c, const tj_value *value, tj_dims index, tj_expr row,
                        tj_expr column);

/* A layer's result must be asked for as it lies: each thread's own row and column. */
static bool check_element(void *context, const tj_value *value, const tj_dims *index)
{
    const pass *p = context;
    chain *c = p->chain;
    const tj_node *node = value->node;
    if (node->op == &tj_op_contract) {
        tj_expr width = tj_contraction_of(node).extent[TJ_COLUMNS];
        c->is_valid &= tj_flatten(value->exprs, tj_shape(value), index)
                           == tj_plus(tj_times(p->row, width), p->column)
                       && p->column->a == width;
    } else if (node->op == &tj_op_reduce) {
        tj_expr terms = tj_reduced_count(node);
        c->is_valid &= !(tj_axes_in(index) & TJ_COLUMN_BIT) && is_narrow(terms) && terms->number > 1
                       && tj_attr_dims(node, "axes")->count == 1;
        tj_dims term = *index;
        tj_expr column =
            term.at[__builtin_ctz(tj_attr_axes(node, "axes") | 1U << (TJ_MAX_RANK - 1))] =
                tj_axis(value->exprs, 1, terms);
        c->live = (int)tj_max(c->live, c->is_valid ? 2 * padded(terms) : 0);
        check_reach(c, node->in[0], term, p->row, column);
    }
    c->operations += tj_is_view(node) || !p->column->axes ? 0 : padded(p->column->a) / 2.0;
    return c->is_valid && node->op != &tj_op_contract && node->op != &tj_op_reduce;
}

static void check_reach(chain *c, const tj_value *value, tj_dims index, tj_expr row, tj_expr column)
{
    tj_expr position = tj_flatten(value->exprs, tj_shape(value), &index);
    const void *key[] = {value, position, column};
    void **is_reached = tj_table_slot(c->k->arena, &c->reached, key, sizeof key);
    if (*is_reached || !c->is_valid)
        return;
    *is_reached = c;
    tj_walk_elements(value, &index, check_element, &(pass){c, row, column});
}

static void add_layer(chain *c, const tj_node *node)
{
    tj_contraction p = tj_contraction_of(node);
    tj_matrix x = tj_operand_matrix(&p, TJ_ROWS), w = tj_operand_matrix(&p, TJ_COLUMNS);
    c->rows = c->rows ? c->rows : p.extent[TJ_ROWS];
    c->is_valid &= tj_is_half(tj_factor_type(node)) && tj_equals(p.extent[TJ_BATCH], 1)
                   && p.extent[TJ_ROWS] == c->rows && is_narrow(p.extent[TJ_COLUMNS])
                   && is_narrow(p.extent[TJ_DEPTH]) && tj_can_pack(&w)
                   && c->layers.count < MOST_LAYERS;
    if (!c->is_valid)
        return;
    TJ_PUSH(c->k->arena, c->layers, p);
    c->weight_bytes += 2.0 * padded(p.extent[TJ_COLUMNS]) * padded(p.extent[TJ_DEPTH]);
    c->live = (int)tj_max(c->live, padded(p.extent[TJ_COLUMNS]) + padded(p.extent[TJ_DEPTH]));
    tj_expr row = tj_axis(c->k->exprs, 0, c->rows),
            column = tj_axis(c->k->exprs, 1, p.extent[TJ_DEPTH]);
    check_reach(c, p.x, tj_matrix_index(&x, NULL, row, column), row, column);
}

static chain chain_of(const tj_gpu_kernel *k)
{
    chain c = {k, .is_valid = !k->anchor};
    TJ_EACH_NODE(node, k->call->regions[0]) {
        c.is_valid &= !tj_is_anchor(node) || node->op == &tj_op_contract;
        if (c.is_valid && node->op == &tj_op_contract)
            add_layer(&c, node);
    }
    if (!(c.is_valid &= c.layers.count > 0))
        return c;
    c.width = tj_over(tj_count(k->result), c.rows);
    c.is_valid &= is_narrow(c.width) && tj_times(c.width, c.rows) == tj_count(k->result)
                  && tj_sample_share(k, c.rows);
    tj_expr row = tj_axis(k->exprs, 0, c.rows), column = tj_axis(k->exprs, 1, c.width);
    if (c.is_valid)
        check_reach(&c, k->result, result_index(&c, row, column), row, column);
    c.is_valid &= c.live <= MOST_LIVE;
    return c;
}

/* `tiles` is how many each block takes, which saves fetching the weights again. */
static void offer(const tj_gpu_kernel *k, tj_configs *configs)
{
    enum { LAYER = 120, OTHER_REGISTERS = 48 };
    chain c = chain_of(k);
    double all = c.is_valid ? ceil(tj_typical(tj_sample_share(k, c.rows)) / ROWS) : 0;
    for (int tiles = 1; c.is_valid && (tiles == 1 || tiles < 2 * all); tiles *= 2) {
        double busy = c.operations + c.weight_bytes * ROWS / 2 / 2048,
               fetching = c.weight_bytes / TJ_SM_BYTES_PER_CYCLE;
        tj_demand d = {ceil(all / tiles),
                       fetching + tiles * (TJ_MEMORY_CYCLES + 2 * busy + LAYER * c.layers.count),
                       fetching + tiles * busy,
                       c.weight_bytes + 1024 * c.layers.count,
                       TJ_WARPGROUP * (c.live / 2.0 + OTHER_REGISTERS),
                       c.weight_bytes};
        tj_offer(k, configs, d, "tiles=%d", tiles);
    }
}

static tj_grid grid(const tj_gpu_kernel *k, const char *config)
{
    return (tj_grid){
        tj_ceil_over(tj_sample_share(k, chain_of(k).rows), ROWS * tj_config_value(config, "tiles")),
        1, 8};
}

static tj_panel fetch_weights(tj_gpu_kernel *k, const tj_contraction *layer)
{
    tj_elem elem = tj_factor_type(layer->node);
    tj_matrix w = tj_operand_matrix(layer, TJ_COLUMNS);
    tj_expr zero = tj_number(k->exprs, 0);
    tj_panel panel = tj_panel_new(k, elem, 1, padded(layer->extent[TJ_COLUMNS]),
                                  padded(layer->extent[TJ_DEPTH]), true);
    w = tj_packed(k, &w, elem, true, &k->b->status);
    tj_stage(k, &panel, zero, &w, (tj_corner){zero, zero, zero});
    return panel;
}

static void apply_layer(const tj_space *rows, const tj_contraction *layer, const tj_panel *weights,
                        tj_expr row)
{
    tj_gpu_kernel *k = rows->kernel;
    tj_expr zero = tj_number(k->exprs, 0);
    tj_space space = tj_space_with_columns(rows, weights->depth);
    tj_matrix x = tj_operand_matrix(layer, TJ_ROWS);
    x.index = tj_matrix_index(&x, NULL, row, NULL);
    x.sizes[TJ_AT_OUTER] = tj_number(k->exprs, ROWS); /* the space has the guard for rows */
    tj_panel operand = {
        tj_matrix_tile(&space, &x, (tj_corner){zero, zero, zero}, weights->buffer->type.elem)};
    tj_value *sum =
        tj_multiply(k, tj_zero_sum(k->b, ROWS, weights->outers), &operand, zero, weights, zero);
    tj_give_tile(k, layer->node->out, tj_await_sum(k, sum, weights, 0));
}

static void build(tj_gpu_kernel *k, const char *config, tj_expr block)
{
    chain c = chain_of(k);
    tj_panel weights[MOST_LAYERS];
    for (int i = 0; i < c.layers.count; i++)
        weights[i] = fetch_weights(k, &c.layers.at[i]);
    tj_await_operands(k);
    tj_copy_wait(k->b, 0);
    int64_t tiles = tj_config_value(config, "tiles");
    tj_loop loop = tj_loop_begin(k->b, tj_number(k->exprs, tiles), 1, NULL, 0);
    tj_space space = tj_space_new(k, ROWS, padded(c.width));
    space.across = -1;
    tj_expr rows = tj_sample_share(k, c.rows),
            row = tj_plus(tj_scaled(tj_plus(tj_scaled(block, tiles), loop.step), ROWS),
                          tj_row_axis(&space));
    tj_add_guard(&space, row, rows);
    row = tj_in_share(k, rows, row);
    for (int i = 0; i < c.layers.count; i++)
        apply_layer(&space, &c.layers.at[i], &weights[i], row);
    tj_add_guard(&space, tj_column_axis(&space), c.width);
    tj_dims index = result_index(&c, tj_axis(k->exprs, 0, c.rows), tj_axis(k->exprs, 1, c.width));
    for (int i = 0; i < index.count; i++)
        index.at[i] = tj_substitute(index.at[i], (tj_expr[]){row, tj_column_axis(&space)}, 2);
    tj_store_result(&space, &index, NULL);
    tj_loop_end(loop, NULL);
}

const tj_gpu_generator tj_cuda_chain = {TJ_GPU_GENERATOR("chain"), offer, grid, build};
