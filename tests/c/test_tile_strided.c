/* Kernels that any GPU runs, on the simulator beside the interpreter. */
#include <math.h>
#include <string.h>

#include "tile_rig.h"

static tj_builder *one_block(fixture *f, int warpgroups, int vector)
{
    tj_expr block;
    return tj_tiles_begin(f->module, (tj_grid){tj_number(f->exprs, 1), warpgroups, vector}, &block);
}

static void check_all(tile_rig *rig, double tolerance)
{
    build_trials(rig);
    for (int i = 0; i < rig->trials.count; i++) {
        assert_string_equal(check_trial(rig, i, tolerance), "");
        assert_false(rig->trials.at[i]->kernel.needs_hopper);
    }
}

/* y = gelu(x + bias), over rows of a symbolic length that blocks cut anywhere. */
static tj_graph *ragged_map(fixture *f)
{
    tj_expr n = tj_symbol(f->exprs, "n"), count = tj_scaled(n, 37), block;
    tj_builder *b = tj_tiles_begin(f->module, (tj_grid){tj_ceil_over(count, 512), 1, 4}, &block);
    tj_dims shape = TJ_DIMS(N(37), n), index = tj_unflatten(&shape, part(block, 512, AT(0)));
    tj_value *x = tj_tile_load(b, tj_global_buffer(b, F32, shape), SHAPE(512), (tj_place){index});
    tj_value *bias =
        tj_tile_load(b, tj_global_buffer(b, F32, TJ_DIMS(n)), SHAPE(512), PLACE(index.at[1]));
    tj_value *y = TJ_APPLY(b, &tj_op_gelu, TJ_IN(tj_add(b, x, bias)));
    tj_tile_store(b, tj_global_buffer(b, F32, shape), y, (tj_place){index});
    return finish(b);
}

static tj_graph *softmax_rows(fixture *f, int rows, int columns, int warpgroups)
{
    tj_expr n = tj_symbol(f->exprs, "n"), block;
    tj_builder *b = tj_tiles_begin(
        f->module, (tj_grid){tj_number(f->exprs, 9), warpgroups, 4, .approximate = true}, &block);
    tj_dims shape = TJ_DIMS(N(9 * rows - 1), n);
    tj_place place = {TJ_DIMS(part(block, rows, AT(0)), AT(1)), .fill = -INFINITY};
    tj_value *x = tj_tile_load(b, tj_global_buffer(b, F32, shape), SHAPE(rows, columns), place);
    x = TJ_APPLY(b, &tj_op_softmax, TJ_IN(x), TJ_WITH(TJ_INT("axis", 1)));
    tj_tile_store(b, tj_global_buffer(b, F32, shape), x, place);
    return finish(b);
}

static tj_graph *centre_columns(fixture *f, int rows, int columns)
{
    tj_builder *b = one_block(f, 2, 2);
    tj_value *x = load_new(b, F32, SHAPE(rows, columns));
    tj_value *mean = tj_mean(b, x, 1);
    store_new(b, mean);
    store_new(b, tj_sub(b, x, mean));
    return finish(b);
}

static tj_graph *irregular_shapes(fixture *f)
{
    tj_builder *b = one_block(f, 1, 0);
    tj_value *x = load_new(b, F32, SHAPE(5, 6, 7));
    tj_value *middle = tj_reduce(b, TJ_MAX, x, 2), *ends = tj_reduce(b, TJ_ADD, x, 5);
    tj_value *y = tj_mul(b, tj_sub(b, x, middle), ends);
    store_new(b, tj_pad_axis(b, tj_transpose(b, y, SHAPE(2, 0, 1)), 1, N(1), N(2), -3));
    store_new(b, tj_reduce(b, TJ_MIN, y, 7));
    store_new(b, tj_read_padded(b, tj_constant_from(b, F32, SHAPE(2), (double[]){5, 5}), SHAPE(1),
                                SHAPE(2), 9));
    store_new(b, tj_add(b, x, tj_constant_from(b, F32, SHAPE(7), (double[]){1, 2, 3, 4, 5, 6, 7})));
    return finish(b);
}

/* Rows of a table, by positions that may count from the end, where a mask is true. */
static tj_graph *gather_rows(fixture *f)
{
    tj_builder *b = one_block(f, 1, 8);
    tj_value *rows = tj_with_number(b, TJ_SUB, load_new(b, TJ_ELEM(TJ_I64), SHAPE(20, 1)), 1);
    tj_place place = {TJ_DIMS(AT(2), AT(1)), .positions = &rows, .position_count = 1, .fill = 7};
    tj_value *table = tj_global_buffer(b, F16, SHAPE(9, 64));
    store_new(b, tj_tile_load(b, table, SHAPE(20, 64), place));
    place.mask = load_new(b, TJ_ELEM(TJ_BOOL), SHAPE(20, 64));
    store_new(b, tj_tile_load(b, table, SHAPE(20, 64), place));
    tj_expr row = tj_bind_scalar(b, load_new(b, TJ_ELEM(TJ_I32), SHAPE(1)));
    store_new(b, tj_tile_load(b, table, SHAPE(64), PLACE(row, AT(0))));
    return finish(b);
}

/* Later updates see earlier ones, though positions repeat. */
static tj_graph *scatter_in_order(fixture *f)
{
    tj_builder *b = one_block(f, 1, 0);
    tj_value *targets = tj_global_buffer(b, TJ_ELEM(TJ_U8), SHAPE(12));
    tj_value *updates = tj_global_buffer(b, F32, SHAPE(12, 200));
    tj_value *totals = tj_global_buffer(b, F32, SHAPE(3, 200));
    tj_expr k = tj_for_begin(b, N(12), 0, NULL, 0);
    tj_value *target = tj_tile_load(b, targets, SHAPE(1), PLACE(k));
    tj_place place = {TJ_DIMS(AT(1), AT(0)), .positions = &target, .position_count = 1};
    tj_value *total = tj_tile_load(b, totals, SHAPE(200), place);
    total = tj_add(b, total, tj_tile_load(b, updates, SHAPE(200), PLACE(k, AT(0))));
    place.index.at[1] = tj_minus(N(199), AT(0));
    tj_tile_store(b, totals, total, place);
    tj_for_end(b, NULL);
    return finish(b);
}

/* A loop whose tiles change places, with a switch in it, inside a while. */
static tj_graph *control_flow(fixture *f)
{
    tj_builder *b = one_block(f, 1, 0);
    tj_value *x = load_new(b, F32, SHAPE(3, 100));
    tj_value *state[] = {tj_scalar(b, TJ_ELEM(TJ_BOOL), 1), x, filled(b, SHAPE(3, 100), 1)};
    tj_while_begin(b, state, 3);
    tj_expr k = tj_for_begin(b, N(4), 2, state + 1, 2);
    tj_branch_begin(b, tj_index(b, (tj_dims){0}, k));
    tj_branch_next(b, (tj_value *[]){tj_add(b, state[1], state[2])}, 1);
    tj_branch_next(b, &x, 1);
    tj_value *chosen = tj_add(b, tj_map(b, TJ_ABS, state[1]), tj_map(b, TJ_ABS, state[2]));
    tj_branch_end(b, &chosen, 1);
    state[2] = state[1];
    state[1] = chosen;
    tj_for_end(b, state + 1);
    tj_value *peak = tj_reshape(b, tj_reduce(b, TJ_MAX, state[1], 3), (tj_dims){0});
    state[0] = tj_with_number(b, TJ_LESS, peak, 100);
    tj_for_end(b, state);
    tj_optimization_barrier(b, state, 3);
    store_new(b, state[1]);
    store_new(b, state[2]);
    return finish(b);
}

/* Sums windows that hang over both ends, through two stages of asynchronous copies. */
static tj_graph *pipelined_sum(fixture *f, int pitch)
{
    tj_builder *b = one_block(f, 1, 4);
    tj_value *x = tj_global_buffer(b, F32, SHAPE(50, pitch));
    tj_value *stages = tj_shared_buffer(b, F32, SHAPE(2, 16, 32), 64);
    tj_async_copy(b, x, stages, SHAPE(16, 32), PLACE(tj_offset(AT(0), -3), AT(1)),
                  TJ_DIMS(N(0), AT(0), AT(1)));
    tj_value *sum = filled(b, SHAPE(32, 16), 0);
    tj_expr k = tj_for_begin(b, N(4), 0, &sum, 1);
    tj_copy_wait(b, 0);
    tj_async_copy(b, x, stages, SHAPE(16, 32), PLACE(part(k, 16, tj_offset(AT(0), 13)), AT(1)),
                  TJ_DIMS(tj_modulo(tj_offset(k, 1), N(2)), AT(0), AT(1)));
    sum = tj_add(b, sum,
                 tj_tile_load(b, stages, SHAPE(32, 16), PLACE(tj_modulo(k, N(2)), AT(1), AT(0))));
    tj_for_end(b, &sum);
    store_new(b, sum);
    return finish(b);
}

/* Eight blocks each sum a part of K, and the last to finish adds the parts in order. */
static tj_graph *split_sum(fixture *f)
{
    tj_expr block;
    tj_builder *b = tj_tiles_begin(f->module, (tj_grid){tj_number(f->exprs, 16)}, &block);
    tj_value *counters = tj_global_buffer(b, TJ_ELEM(TJ_I32), SHAPE(2));
    tj_value *parts = tj_global_buffer(b, F32, SHAPE(8, 128));
    tj_expr tile = tj_modulo(block, N(2)), piece = tj_over_int(block, 2),
            column = part(tile, 64, AT(1));
    tj_value *x = tj_tile_load(b, tj_global_buffer(b, F32, SHAPE(128, 128)), SHAPE(16, 64),
                               PLACE(part(piece, 16, AT(0)), column));
    tj_tile_store(b, parts, tj_reduce(b, TJ_ADD, x, 1), PLACE(piece, column));
    tj_branch_begin(b, tj_last_block(b, counters, tile, N(8)));
    tj_value *all = tj_tile_load(b, parts, SHAPE(8, 64), PLACE(AT(0), column));
    tj_tile_store(b, tj_global_buffer(b, F32, SHAPE(128)), tj_reduce(b, TJ_ADD, all, 1),
                  PLACE(column));
    tj_branch_end(b, NULL, 0);
    return finish(b);
}

static void kernels_match_the_interpreter(void **state)
{
    fixture *f = *state;
    tile_rig rig = {f};
    add_trial(&rig, "ragged map", ragged_map(f), 31);
    add_trial(&rig, "aligned map", ragged_map(f), 32);
    static const int rows[][3] = {{4, 128, 1}, {3, 512, 2}, {2, 1024, 1}, {1, 1024, 8}, {70, 8, 1}};
    for (int i = 0; i < TJ_COUNT(rows); i++) {
        tj_graph *program = softmax_rows(f, rows[i][0], rows[i][1], rows[i][2]);
        assert_int_equal(add_trial(&rig, "softmax", program, rows[i][1] - 3)->kernel.relayouts, 0);
    }
    assert_int_equal(add_trial(&rig, "columns", centre_columns(f, 37, 16), 0)->kernel.relayouts, 0);
    assert_int_equal(add_trial(&rig, "columns", centre_columns(f, 5, 256), 0)->kernel.relayouts, 0);
    assert_int_equal(add_trial(&rig, "columns", centre_columns(f, 3, 1024), 0)->kernel.relayouts,
                     0);
    add_trial(&rig, "irregular shapes", irregular_shapes(f), 0);
    add_trial(&rig, "gather", gather_rows(f), 0);
    add_trial(&rig, "scatter", scatter_in_order(f), 0);
    add_trial(&rig, "control flow", control_flow(f), 0);
    assert_contains(add_trial(&rig, "copies", pipelined_sum(f, 28), 0)->kernel.source,
                    "RT_ASYNC_COPY");
    add_trial(&rig, "misaligned copies", pipelined_sum(f, 31), 0);
    tj_blob *counters = add_trial(&rig, "split sum", split_sum(f), 0)->inputs[0].blob;
    memset(counters->data, 0, counters->size);
    check_all(&rig, 1e-5);
    build_for_gpu(&rig, "sm_80");
}

/* Each function that takes the type, a cast to each other type, and each reduction. */
static tj_graph *all_functions(fixture *f, tj_kind kind)
{
    tj_builder *b = one_block(f, 1, 0);
    tj_elem elem = TJ_ELEM(kind);
    tj_value *x = load_new(b, elem, SHAPE(60)), *y = load_new(b, elem, SHAPE(60));
    x = tj_is_integer(elem) ? tj_with_number(b, TJ_MUL, tj_with_number(b, TJ_SUB, x, 1), 101) : x;
    for (tj_fn fn = 0; fn < TJ_SELECT; fn++) {
        tj_builder attempt = *b;
        tj_value *z =
            TJ_APPLY(&attempt, &tj_op_map[fn], (tj_value *[]){x, y}, tj_op_map[fn].input_count);
        if (!attempt.status)
            store_new(b, z);
    }
    store_new(b, tj_select(b, tj_map2(b, TJ_LESS, x, y), x, y));
    for (tj_kind to = 0; to < TJ_FIXED; to++) {
        store_new(b, tj_cast(b, x, TJ_ELEM(to)));
        if (tj_is_float(elem) && tj_is_integer(TJ_ELEM(to))
            && tj_elem_size(TJ_ELEM(to)) == tj_elem_size(elem))
            store_new(
                b,
                tj_bitcast(b, tj_with_number(b, TJ_ADD, tj_bitcast(b, x, TJ_ELEM(to)), 100), elem));
    }
    store_new(b, tj_reduce(b, TJ_ADD, x, 1));
    store_new(b, tj_reduce(b, TJ_MIN, x, 1));
    return finish(b);
}

static void approximations_stay_close(void **state)
{
    fixture *f = *state;
    tile_rig rig = {f};
    tj_expr block;
    tj_builder *b =
        tj_tiles_begin(f->module, (tj_grid){tj_number(f->exprs, 1), .approximate = true}, &block);
    tj_value *x = tj_with_number(b, TJ_MUL, load_new(b, F32, SHAPE(8192)), 4);
    tj_value *edges =
        tj_constant_from(b, F32, SHAPE(6), (double[]){0, 1e-30, 1e30, INFINITY, -INFINITY, NAN});
    for (int i = 0; i < 4; i++)
        store_new(b, tj_map(b, i % 2 ? TJ_ERF : TJ_TANH, i / 2 ? edges : x));
    store_new(b, TJ_APPLY(b, &tj_op_sigmoid, TJ_IN(edges)));
    assert_contains(add_trial(&rig, "approximations", finish(b), 0)->kernel.source, "rt_rough_erf");
    check_all(&rig, 1e-6);
    build_for_gpu(&rig, "sm_80");
}

static void every_type_has_every_function(void **state)
{
    fixture *f = *state;
    tile_rig rig = {f};
    for (tj_kind kind = 0; kind < TJ_FIXED; kind++)
        add_trial(&rig, tj_elem_text(&f->arena, TJ_ELEM(kind)), all_functions(f, kind), 0);
    build_trials(&rig);
    /* 16-bit results may round to the next number, since a GPU computes them in f32. */
    static const double tolerances[TJ_FIXED] = {
        [TJ_F32] = 1e-6, [TJ_F64] = 1e-14, [TJ_F16] = 0x1p-10, [TJ_BF16] = 0x1p-7};
    for (int kind = 0; kind < TJ_FIXED; kind++)
        assert_string_equal(check_trial(&rig, kind, tolerances[kind]), "");
    build_for_gpu(&rig, "sm_90a");
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(kernels_match_the_interpreter),
                                       TEST(approximations_stay_close),
                                       TEST(every_type_has_every_function)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
