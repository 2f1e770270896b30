/* The generator for attention. A block takes 64 or 128 queries of one head past the keys, a tile at
 * a time, and rescales its sums whenever a row's largest score grows. On tensor cores the scores go
 * from one product into the next without leaving their registers. */
#include <math.h>

#include "targets/cuda/panel.h"

enum { WIDEST = 128 };

bool tj_cuda_is_attention(const tj_node *node)
{
    return tj_is_regular_attention(node) && node->out->type.elem.kind != TJ_F64
           && tj_count(node->out)->high > 0 && tj_dim(node->in[TJ_SDPA_Q], -1)->number <= WIDEST
           && tj_dim(node->out, -1)->number <= WIDEST;
}

typedef struct {
    tj_gpu_kernel *k;
    const tj_node *node;
    tj_elem elem;
    tj_dims leading;
    tj_expr heads, queries, keys; /* heads count over the batch too */
    int depth, width;             /* padded */
    int rows, tile_keys;
    tj_expr head, first_query;
} attention;

static attention attention_of(const tj_gpu_kernel *k)
{
    const tj_node *node = k->anchor;
    attention a = {(tj_gpu_kernel *)k, node, tj_factor_type(node),
                   tj_dims_range(tj_shape(node->out), 0, tj_rank(node->out) - 2)};
    a.heads = tj_sample_share(k, tj_product(k->exprs, &a.leading));
    a.queries = tj_dim(node->out, -2);
    a.keys = tj_dim(node->in[TJ_SDPA_K], -2);
    a.depth = (int)tj_round_up(tj_dim(node->in[TJ_SDPA_Q], -1)->number, 16);
    a.width = (int)tj_round_up(tj_dim(node->out, -1)->number, 16);
    return a;
}

/* The values are summed over their rows, and the queries and keys over their columns. */
static tj_matrix matrix_of(const attention *a, int operand)
{
    const tj_value *value = a->node->in[operand];
    bool is_turned = operand == TJ_SDPA_V;
    tj_matrix m = {value, .sizes = {tj_product(value->exprs, &a->leading),
                                    tj_dim(value, is_turned ? -1 : -2),
                                    tj_dim(value, is_turned ? -2 : -1)}};
    m.index = tj_attention_index(a->node, value, tj_matrix_axis(m.sizes, TJ_AT_BATCH),
                                 tj_matrix_axis(m.sizes, TJ_AT_OUTER + is_turned),
                                 tj_matrix_axis(m.sizes, TJ_AT_DEPTH - is_turned));
    return m;
}

static int slots_for(const attention *a, int tile_keys)
{
    return tj_is_half(a->elem) && a->keys->high > tile_keys ? 2 : 1;
}

static void offer(const tj_gpu_kernel *k, tj_configs *configs)
{
    enum { SOFTMAX = 14, MOST_SUMS = 192, SKEW = 4 };
    if (!k->anchor || k->anchor->op != &tj_op_sdpa)
        return;
    attention a = attention_of(k);
    bool is_half = tj_is_half(a.elem);
    for (int rows = 64;
         a.heads && rows <= (is_half && !k->samples && a.queries->high > 64 ? 128 : 64);
         rows *= 2) {
        for (int keys = 16;
             keys <= tj_power_of_two(a.keys->high, 16, is_half ? 128 : 64)
             && (keys <= 32
                 || keys + a.width <= MOST_SUMS - 64 * (a.node->input_count > TJ_SDPA_MASK));
             keys *= 2) {
            double steps = ceil(tj_typical(a.keys) / keys),
                   products = (double)rows * keys * (a.depth + a.width);
            double step = products / (is_half ? 2048 : 80) + SOFTMAX * rows * keys / 128.0 + 100;
            double elements = slots_for(&a, keys) * keys * (a.depth + a.width + SKEW)
                              + (is_half ? 0 : rows * (a.depth + keys + 2 * SKEW));
            tj_demand d = {
                tj_typical(a.heads) * ceil(tj_typical(a.queries) / rows),
                2 * TJ_MEMORY_CYCLES + steps * (1.5 * step + (is_half ? 200 : TJ_MEMORY_CYCLES)),
                steps * step, elements * tj_elem_size(a.elem), 2.0 * rows * (keys + a.width + 64)};
            tj_offer(k, configs, d, "rows=%d keys=%d", rows, keys);
        }
    }
}

static tj_grid grid(const tj_gpu_kernel *k, const char *config)
{
    attention a = attention_of(k);
    int rows = (int)tj_config_value(config, "rows");
    return (tj_grid){tj_times(a.heads, tj_ceil_over(a.queries, rows)), rows / 64,
                     16 / tj_elem_size(a.elem)};
}

static tj_value *masked_scores(const attention *a, tj_value *scores, tj_expr first_key)
{
    tj_builder *b = a->k->b;
    const tj_node *node = a->node;
    tj_space space = tj_space_new(a->k, a->rows, a->tile_keys);
    tj_expr query = tj_plus(a->first_query, tj_row_axis(&space)),
            key = tj_plus(first_key, tj_column_axis(&space));
    tj_add_guard(&space, query, a->queries);
    tj_add_guard(&space, key, a->keys);
    tj_value *never = tj_like(b, scores, -INFINITY),
             *fill = tj_like(b, scores, tj_attr_float(node, "fill"));
    scores = tj_with_number(b, TJ_MUL, scores, tj_attr_float(node, "scale"));
    bool hides = tj_attr_int(node, "hides");
    for (int i = TJ_SDPA_MASK; i < node->input_count; i++) {
        tj_dims index = tj_attention_index(a->node, node->in[i], a->head, query, key);
        tj_value *mask = tj_element_tile(&space, node->in[i], &index);
        scores = mask->type.elem.kind != TJ_BOOL
                     ? tj_add(b, scores, mask)
                     : tj_select(b, mask, hides ? fill : scores, hides ? scores : fill);
    }
    if (tj_attr_int(node, "causal"))
        scores = tj_where_within(&space, key, tj_offset(query, 1), scores, never);
    bool has_tail = tj_scaled(tj_ceil_over(a->keys, a->tile_keys), a->tile_keys) != a->keys;
    return has_tail ? tj_where_within(&space, key, a->keys, scores, never) : scores;
}

static tj_value *zero_for_nan(const attention *a, tj_value *x)
{
    tj_builder *b = a->k->b;
    if (tj_attr_int(a->node, "guard") != TJ_GUARD_NANS)
        return x;
    tj_value *is_nan = tj_map(b, TJ_IS_NAN, x);
    return tj_select(b, is_nan, tj_like(b, x, 0), x);
}

enum { PEAK, TOTAL, SUM, STATE };

/* Returns the weights of these keys, and brings the state to their scale. */
static tj_value *weigh(const attention *a, tj_value *scores, tj_value **state)
{
    tj_builder *b = a->k->b;
    tj_value *peak = tj_map2(b, TJ_MAX, state[PEAK], tj_reduce(b, TJ_MAX, scores, TJ_COLUMN_BIT));
    tj_value *is_blind = tj_with_number(b, TJ_EQUAL, peak, -INFINITY); /* so far */
    tj_value *shift = tj_select(b, is_blind, tj_like(b, peak, 0), peak);
    tj_value *fading = tj_map(b, TJ_EXP, tj_sub(b, state[PEAK], shift));
    tj_value *weights = tj_map(b, TJ_EXP, tj_sub(b, scores, shift));
    tj_value *faded = tj_mul(b, state[TOTAL], fading);
    state[PEAK] = peak;
    state[TOTAL] = tj_add(b, faded, tj_reduce(b, TJ_ADD, weights, TJ_COLUMN_BIT));
    state[SUM] = tj_mul(b, state[SUM], zero_for_nan(a, fading));
    return tj_cast(b, zero_for_nan(a, weights), a->elem);
}

static void finish(const attention *a, tj_value **state)
{
    tj_builder *b = a->k->b;
    tj_space space = tj_space_new(a->k, a->rows, a->width);
    tj_value *zero = tj_like(b, state[TOTAL], 0),
             *share = tj_div(b, tj_like(b, zero, 1), state[TOTAL]);
    if (tj_attr_int(a->node, "guard"))
        share = tj_select(b, tj_map2(b, TJ_LESS, zero, state[TOTAL]), share, zero);
    share =
        tj_where_within(&space, tj_number(b->exprs, 0), a->keys, share, zero); /* an empty sum */
    tj_expr query = tj_plus(a->first_query, tj_row_axis(&space));
    tj_add_guard(&space, query, a->queries);
    tj_add_guard(&space, tj_column_axis(&space), tj_dim(a->node->out, -1));
    tj_store_through_epilogue(
        &space, tj_mul(b, state[SUM], share),
        tj_attention_index(a->node, a->node->out, a->head, query, tj_column_axis(&space)), NULL);
}

typedef struct {
    tj_matrix keys, values;
    tj_panel key_slots, value_slots;
    int slots;
} stream;

static void fetch(const attention *a, const stream *s, tj_expr step)
{
    tj_expr zero = tj_number(a->k->exprs, 0), first = tj_scaled(step, a->tile_keys);
    tj_expr slot = tj_modulo(step, tj_number(a->k->exprs, s->slots));
    tj_stage(a->k, &s->key_slots, slot, &s->keys, (tj_corner){a->head, first, zero});
    tj_stage(a->k, &s->value_slots, slot, &s->values, (tj_corner){a->head, zero, first});
}

static tj_panel fetch_queries(const attention *a)
{
    tj_matrix queries = matrix_of(a, TJ_SDPA_Q);
    tj_corner corner = {a->head, a->first_query, tj_number(a->k->exprs, 0)};
    if (tj_is_half(a->elem)) {
        tj_space space = tj_space_new(a->k, a->rows, a->depth);
        return (tj_panel){tj_matrix_tile(&space, &queries, corner, a->elem)};
    }
    tj_panel panel = tj_panel_new(a->k, a->elem, 1, a->rows, a->depth, true);
    tj_stage(a->k, &panel, corner.depth, &queries, corner);
    return panel;
}

/* In f32 hidden keys are visited too, so that a NaN among their values shows as in the formula. */
static tj_expr step_count(const attention *a)
{
    bool stops_early =
        tj_attr_int(a->node, "causal") && tj_is_half(a->elem) && a->keys->high > a->tile_keys;
    return tj_ceil_over(stops_early ? tj_least(a->keys, tj_offset(a->first_query, a->rows))
                                    : a->keys,
                        a->tile_keys);
}

static void build(tj_gpu_kernel *k, const char *config, tj_expr block)
{
    tj_builder *b = k->b;
    attention a = attention_of(k);
    a.rows = (int)tj_config_value(config, "rows");
    a.tile_keys = (int)tj_config_value(config, "keys");
    tj_expr zero = tj_number(b->exprs, 0);
    tj_dims at = tj_unflatten(&TJ_DIMS(a.heads, tj_ceil_over(a.queries, a.rows)), block);
    a.head = tj_in_share(k, a.heads, at.at[0]);
    a.first_query = tj_scaled(at.at[1], a.rows);
    stream s = {matrix_of(&a, TJ_SDPA_K), matrix_of(&a, TJ_SDPA_V),
                .slots = slots_for(&a, a.tile_keys)};
    s.key_slots = tj_panel_new(k, a.elem, s.slots, a.tile_keys, a.depth, true);
    s.value_slots = tj_panel_new(k, a.elem, s.slots, a.width, a.tile_keys, false);
    bool fetches_early = s.slots > 1 || tj_equals(step_count(&a), 1);
    tj_await_operands(k);
    if (fetches_early)
        fetch(&a, &s, zero);
    tj_panel queries = fetch_queries(&a);
    tj_dims column = TJ_NUMBERS(b->exprs, a.rows, 1);
    tj_value *state[STATE] = {tj_broadcast(b, tj_scalar(b, TJ_ELEM(TJ_F32), -INFINITY), column)};
    state[TOTAL] = tj_broadcast(b, tj_scalar(b, TJ_ELEM(TJ_F32), 0), column);
    state[SUM] = tj_zero_sum(b, a.rows, a.width);
    tj_loop loop = tj_loop_begin(b, step_count(&a), 1, state, STATE);
    if (!fetches_early)
        fetch(&a, &s, loop.step);
    tj_copy_wait(b, 0);
    if (s.slots > 1)
        fetch(&a, &s, tj_offset(loop.step, 1));
    tj_expr slot = tj_modulo(loop.step, tj_number(b->exprs, s.slots));
    tj_value *scores =
        tj_multiply(k, tj_zero_sum(b, a.rows, a.tile_keys), &queries, zero, &s.key_slots, slot);
    scores = masked_scores(&a, tj_await_sum(k, scores, &s.key_slots, 0),
                           tj_scaled(loop.step, a.tile_keys));
    tj_panel weights = {weigh(&a, scores, state)};
    state[SUM] = tj_await_sum(k, tj_multiply(k, state[SUM], &weights, zero, &s.value_slots, slot),
                              &s.value_slots, 0);
    tj_loop_end(loop, state);
    if (loop.is_open)
        tj_copy_wait(b, 0);
    finish(&a, state);
}

const tj_gpu_generator tj_cuda_attention = {TJ_GPU_GENERATOR("attention"), offer, grid, build};
