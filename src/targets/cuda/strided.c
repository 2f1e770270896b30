/* The generators for groups of atoms that have no anchor.
 *
 *   strided  any group; a block computes consecutive elements of the result
 *   rows     norms and softmax; a block takes whole rows, and reads each once if it fits a tile
 *   window   depthwise convolution and pooling; neighbouring outputs share their loads */
#include "targets/cuda/strided.h"

#include <math.h>

#include "ir/view.h"

enum { CYCLES_PER_OPERATION = 3, MOST_LANES = 4096, LANES_PER_WARPGROUP = 1024 };

typedef struct {
    const tj_value *result;
    double sizes[TJ_MAX_AXES];   /* typical, by axis */
    int row_rank;                /* the result's axes that reductions along a row depend on */
    double longest_row, longest; /* of those reductions, and of all */
    double operations;           /* for each element of the result, were nothing shared */
    double row_operations;       /* for each row */
    bool has_window, has_gather;
    TJ_VEC(struct seen_reduce {
        tj_node *node;
        int rank;
    })
    reductions;
} survey;

/* How many leading axes of the result an index depends on. */
static int rank_of(const tj_dims *index)
{
    uint32_t axes = (uint32_t)tj_axes_in(index);
    return axes ? 32 - __builtin_clz(axes) : 0;
}

static void see_reduce(survey *s, tj_node *node, const tj_dims *index)
{
    enum { SHORT_ROW = 8 };
    const tj_value *x = node->in[0];
    double terms = tj_typical(tj_reduced_count(node));
    for (int axis = 0; axis < tj_rank(x); axis++)
        s->sizes[TJ_FIRST_REDUCED_AXIS + axis] = tj_typical(tj_dim(x, axis));
    s->longest = fmax(s->longest, terms);
    if (tj_axes_in(index) >> TJ_FIRST_REDUCED_AXIS)
        return;
    TJ_PUSH(x->exprs->arena, s->reductions, (struct seen_reduce){node, rank_of(index)});
    tj_dims rest = tj_dims_range(tj_shape(s->result), rank_of(index), TJ_MAX_RANK);
    bool is_along = tj_attr_axes(node, "axes") >> tj_last_long_axis(tj_shape(x)) & 1;
    if (!tj_equals(tj_product(x->exprs, &rest), 1) || (is_along && terms > SHORT_ROW)) {
        s->row_rank = (int)tj_max(s->row_rank, rank_of(index));
        s->longest_row = fmax(s->longest_row, fmax(terms, 1));
    }
}

static bool see(void *context, const tj_value *value, const tj_dims *index)
{
    survey *s = context;
    double trips = 1;
    for (uint64_t axes = tj_axes_in(index) >> TJ_FIRST_REDUCED_AXIS; axes; axes &= axes - 1)
        trips *= s->sizes[TJ_FIRST_REDUCED_AXIS + __builtin_ctzll(axes)];
    s->operations += tj_is_view(value->node) ? 0 : trips;
    s->row_operations += !tj_is_view(value->node);
    s->has_window |= tj_is(value, &tj_op_slide);
    s->has_gather |= tj_read_of(value->node) && !tj_is_view(value->node);
    if (tj_is(value, &tj_op_reduce))
        see_reduce(s, value->node, index);
    return true;
}

static survey survey_of(const tj_value *result)
{
    survey s = {result};
    tj_dims index = tj_axes_over(result->exprs, tj_shape(result), 0);
    tj_walk_elements(result, &index, see, &s);
    return s;
}

static tj_expr size_of_axes(const tj_value *value, int begin, int end)
{
    tj_dims sizes = tj_dims_range(tj_shape(value), begin, end);
    return tj_product(value->exprs, &sizes);
}

tj_nodes tj_repeated_reductions(const tj_node *call)
{
    enum { MOST_REPEATS = 4 };
    const tj_value *result = call->regions[0]->output->in[0];
    survey s = tj_count_anchors(call) ? (survey){0} : survey_of(result);
    tj_nodes repeated = {0};
    for (int i = 0; i < s.reductions.count; i++)
        if (size_of_axes(result, s.reductions.at[i].rank,
                         (int)tj_max(s.row_rank, s.reductions.at[i].rank))
                ->high
            > MOST_REPEATS)
            TJ_PUSH(result->exprs->arena, repeated, s.reductions.at[i].node);
    return repeated;
}

/* A block whose threads each do so many operations, with so many loads one after another. */
static tj_demand demand_of(const tj_gpu_kernel *k, double blocks, int warpgroups, double operations,
                           double rounds)
{
    enum { REGISTERS = 64, PREAMBLE = 40, CACHED_CYCLES = 300 };
    double busy = (operations + PREAMBLE) * warpgroups;
    return (tj_demand){blocks,
                       rounds * (k->samples ? CACHED_CYCLES : TJ_MEMORY_CYCLES)
                           + CYCLES_PER_OPERATION * busy,
                       busy, .registers = REGISTERS * TJ_WARPGROUP * warpgroups};
}

static int least_run(const tj_gpu_kernel *k)
{
    return k->samples ? TJ_PART_VECTOR : 1;
}

/* Strided. A thread has `run` elements, and `down` threads share the terms of a reduction. */

static void offer_strided(const tj_gpu_kernel *k, tj_configs *configs)
{
    enum {
        IN_FLIGHT = 8,
        MANY_TERMS = 32,
        LONG_CODE = 400,
        SECTOR = 32
    }; /* elements worth loading together */
    tj_expr count = tj_sample_share(k, tj_count(k->result));
    if (tj_count_anchors(k->call) || !count)
        return;
    survey s = survey_of(k->result);
    if (s.longest_row > 0 && tj_sample_share(k, size_of_axes(k->result, 0, s.row_rank)))
        return;
    for (int down = 1; down <= (s.longest >= MANY_TERMS ? 64 : 1); down *= 4) {
        for (int run = least_run(k); run <= tj_kernel_vector(k)
                                     && (run == least_run(k) || s.row_operations * run < LONG_CODE);
             run *= 2) {
            double rounds = ceil(fmax(s.longest, 1) / down / IN_FLIGHT) + (down > 1);
            double scattering = fmax(1, (double)SECTOR * down / (TJ_WARPGROUP * run));
            double blocks = ceil(tj_typical(count) * down / (TJ_WARPGROUP * run));
            tj_offer(k, configs,
                     demand_of(k, blocks, 1, s.operations / down * (run + 2) * scattering, rounds),
                     "run=%d down=%d", run, down);
        }
    }
}

static int strided_columns(const char *config)
{
    return (int)(TJ_WARPGROUP * tj_config_value(config, "run") / tj_config_value(config, "down"));
}

static tj_grid strided_grid(const tj_gpu_kernel *k, const char *config)
{
    return (tj_grid){tj_ceil_over(tj_sample_share(k, tj_count(k->result)), strided_columns(config)),
                     1, (int)tj_config_value(config, "run")};
}

static void build_strided(tj_gpu_kernel *k, const char *config, tj_expr block)
{
    tj_space space = tj_space_new(k, 1, strided_columns(config));
    space.down = (int)tj_config_value(config, "down");
    tj_expr count = tj_sample_share(k, tj_count(k->result)),
            at = tj_plus(tj_scaled(block, space.columns), tj_column_axis(&space));
    tj_add_guard(&space, at, count);
    tj_dims index = tj_unflatten(tj_shape(k->result), tj_in_share(k, count, at));
    tj_await_operands(k);
    tj_store_result(&space, &index, NULL);
}

const tj_gpu_generator tj_cuda_strided = {TJ_GPU_GENERATOR("strided"), offer_strided, strided_grid,
                                          build_strided};

/* Rows. A tile is `rows` by `lanes`. */

static int row_warpgroups(const tj_gpu_kernel *k, int64_t lanes)
{
    return k->samples ? 1 : (int)tj_ceil_div(lanes, LANES_PER_WARPGROUP);
}

static void offer_rows(const tj_gpu_kernel *k, tj_configs *configs)
{
    survey s = tj_count_anchors(k->call) ? (survey){0} : survey_of(k->result);
    tj_expr rows = tj_sample_share(k, size_of_axes(k->result, 0, s.row_rank));
    if (s.longest_row == 0 || !rows)
        return;
    double length =
        fmax(s.longest_row, tj_typical(size_of_axes(k->result, s.row_rank, TJ_MAX_RANK)));
    int lanes = tj_power_of_two(length, 2, k->samples ? LANES_PER_WARPGROUP : MOST_LANES),
        warpgroups = row_warpgroups(k, lanes);
    for (int run = least_run(k); run <= LANES_PER_WARPGROUP / TJ_WARPGROUP; run *= 2) {
        int tile_rows = TJ_WARPGROUP * warpgroups * run / lanes;
        double passes = ceil(length / lanes), shuffles = 30 * s.reductions.count;
        if (tile_rows)
            tj_offer(k, configs,
                     demand_of(k, ceil(tj_typical(rows) / tile_rows), warpgroups,
                               s.row_operations * passes * run + shuffles, passes),
                     "rows=%d lanes=%d", tile_rows, lanes);
    }
}

static tj_grid rows_grid(const tj_gpu_kernel *k, const char *config)
{
    int64_t rows = tj_config_value(config, "rows"), lanes = tj_config_value(config, "lanes");
    int warpgroups = row_warpgroups(k, lanes);
    tj_expr all = tj_sample_share(k, size_of_axes(k->result, 0, survey_of(k->result).row_rank));
    return (tj_grid){
        tj_ceil_over(all, rows), warpgroups,
        (int)tj_min(tj_min(tj_kernel_vector(k), lanes), rows * lanes / TJ_WARPGROUP / warpgroups)};
}

static tj_dims row_index(const tj_value *value, int row_rank, tj_expr row, tj_expr column)
{
    tj_dims leading = tj_dims_range(tj_shape(value), 0, row_rank),
            rest = tj_dims_range(tj_shape(value), row_rank, TJ_MAX_RANK);
    tj_dims index = tj_unflatten(&leading, row), digits = tj_unflatten(&rest, column);
    for (int i = 0; i < digits.count; i++)
        tj_dims_push(&index, digits.at[i]);
    return index;
}

static void build_rows(tj_gpu_kernel *k, const char *config, tj_expr block)
{
    int row_rank = survey_of(k->result).row_rank, lanes = (int)tj_config_value(config, "lanes");
    tj_expr rows = tj_sample_share(k, size_of_axes(k->result, 0, row_rank)),
            length = size_of_axes(k->result, row_rank, TJ_MAX_RANK);
    tj_space space =
        tj_space_new(k, (int)tj_config_value(config, "rows"), tj_equals(length, 1) ? 1 : lanes);
    space.across = lanes;
    tj_expr row = tj_plus(tj_scaled(block, space.rows), tj_row_axis(&space)),
            steps = tj_ceil_over(length, lanes);
    tj_add_guard(&space, row, rows);
    row = tj_in_share(k, rows, row);
    tj_await_operands(k);
    if (!tj_equals(steps, 1)) {
        tj_dims any = row_index(k->result, row_rank, row, tj_axis(k->exprs, 1, length));
        tj_hoist(&space, k->result, &any);
    }
    tj_loop loop = tj_loop_begin(k->b, steps, 1, NULL, 0);
    space = tj_space_inside(&space);
    tj_expr column = tj_plus(tj_scaled(loop.step, lanes), tj_column_axis(&space));
    tj_add_guard(&space, column, length);
    tj_dims index = row_index(k->result, row_rank, row, column);
    tj_store_result(&space, &index, NULL);
    tj_loop_end(loop, NULL);
}

const tj_gpu_generator tj_cuda_rows = {TJ_GPU_GENERATOR("rows"), offer_rows, rows_grid, build_rows};

/* Windows. A thread has `run` channels of a `strip` of pixels along the last axis of position. */

static tj_dims strips_of(const tj_value *result, int64_t strip, int *axis)
{
    tj_dims shape = *tj_shape(result);
    tj_dims leading = tj_dims_range(&shape, 0, tj_last_long_axis(&shape));
    *axis = tj_last_long_axis(&leading);
    shape.at[*axis] = tj_ceil_over(shape.at[*axis], strip);
    return shape;
}

static tj_expr strip_count(const tj_gpu_kernel *k, int64_t strip)
{
    tj_dims shape = strips_of(k->result, strip, &(int){0});
    return tj_product(k->exprs, &shape);
}

static void offer_window(const tj_gpu_kernel *k, tj_configs *configs)
{
    enum { MOST_TAPS = 25, MOST_VALUES = 160 }; /* in a thread's registers */
    survey s = tj_count_anchors(k->call) || k->samples ? (survey){0} : survey_of(k->result);
    if (!s.has_window || s.has_gather || s.longest_row > 0 || s.longest < 2 || s.longest > MOST_TAPS
        || tj_last_long_axis(tj_shape(k->result)) < 2)
        return;
    for (int strip = 2; strip <= 4; strip *= 2) {
        double shared = (1 + (strip - 1) / sqrt(s.longest)) / strip; /* of the loads remain */
        for (int run = 2;
             run <= tj_kernel_vector(k) && s.longest * (1 + strip * shared) * run <= MOST_VALUES;
             run *= 2) {
            double blocks = ceil(tj_typical(strip_count(k, strip)) / (TJ_WARPGROUP * run));
            double operations = s.operations * strip * (run + 2) * (0.4 + 0.6 * shared);
            tj_offer(k, configs, demand_of(k, blocks, 1, operations, ceil(s.longest / 8)),
                     "run=%d strip=%d", run, strip);
        }
    }
}

static tj_grid window_grid(const tj_gpu_kernel *k, const char *config)
{
    int run = (int)tj_config_value(config, "run");
    return (tj_grid){
        tj_ceil_over(strip_count(k, tj_config_value(config, "strip")), TJ_WARPGROUP * run), 1, run};
}

static void build_window(tj_gpu_kernel *k, const char *config, tj_expr block)
{
    int axis, strip = (int)tj_config_value(config, "strip");
    tj_dims shape = strips_of(k->result, strip, &axis);
    tj_space space = tj_space_new(k, 1, TJ_WARPGROUP * (int)tj_config_value(config, "run"));
    tj_expr at = tj_plus(tj_scaled(block, space.columns), tj_column_axis(&space));
    tj_add_guard(&space, at, strip_count(k, strip));
    tj_dims first = tj_unflatten(&shape, at);
    tj_await_operands(k);
    for (int i = 0; i < strip; i++) {
        tj_dims index = first;
        index.at[axis] = tj_offset(tj_scaled(first.at[axis], strip), i);
        /* Without the last guard, so that all pixels ask for the same loads. */
        tj_give_tile(k, k->result, NULL);
        tj_give_tile(k, k->result, tj_element_tile(&space, k->result, &index));
        tj_space inside = space;
        tj_add_guard(&inside, index.at[axis], tj_dim(k->result, axis));
        tj_store_result(&inside, &index, NULL);
    }
}

const tj_gpu_generator tj_cuda_window = {TJ_GPU_GENERATOR("window"), offer_window, window_grid,
                                         build_window};
