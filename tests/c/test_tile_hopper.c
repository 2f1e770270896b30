/* Kernels with tensor copies and wgmma, on the simulator beside the interpreter. */
#include <math.h>

#include "tile_rig.h"

typedef struct {
    tj_kind kind;
    int swizzle, columns, warpgroups, bands;
    bool a_in_registers, b_is_kn;
} product_form;

static tj_value *stage(tj_builder *b, tj_value *tile, int swizzle)
{
    tj_value *buffer = tj_shared_buffer(b, tile->type.elem, *tj_shape(tile), swizzle);
    tj_tile_store(b, buffer, tile, PLACE(AT(0), AT(1)));
    return buffer;
}

/* Factors that threads store, and a product that starts inside them. */
static tj_graph *one_product(fixture *f, product_form form)
{
    tj_expr block;
    tj_builder *b =
        tj_tiles_begin(f->module, (tj_grid){tj_number(f->exprs, 1), form.warpgroups}, &block);
    tj_elem elem = TJ_ELEM(form.kind);
    int rows = 64 * form.warpgroups * form.bands;
    tj_factors factors = {.b_is_kn = form.b_is_kn, .depth = 80};
    factors.a = load_new(b, elem, SHAPE(rows, form.a_in_registers ? 80 : 128));
    if (!form.a_in_registers) {
        factors.a = stage(b, factors.a, form.swizzle);
        factors.a_at = SHAPE(0, 32);
    }
    factors.b =
        stage(b, load_new(b, elem, form.b_is_kn ? SHAPE(96, 192) : SHAPE(144, 128)), form.swizzle);
    factors.b_at = form.b_is_kn ? SHAPE(16, 64) : SHAPE(8, 16);
    tj_value *sum = tj_wgmma(b, load_new(b, F32, SHAPE(rows, form.columns)), factors);
    tj_wgmma_wait(b, &sum, 1, 0);
    store_new(b, sum);
    return finish(b);
}

/* y = relu(x w + bias), for a symbolic number of rows, with a producer and three stages. */
static tj_graph *pipelined_product(fixture *f, int warpgroups, int columns, const char *layout)
{
    enum { DEPTH = 328, STAGES = 3 };
    int rows = 64 * warpgroups;
    tj_expr m = tj_symbol(f->exprs, "m"), block;
    tj_builder *b = tj_tiles_begin(f->module, (tj_grid){tj_ceil_over(m, rows), warpgroups}, &block);
    tj_value *x = tj_global_buffer(b, F16, TJ_DIMS(m, N(DEPTH)));
    tj_value *w = tj_global_buffer(b, F16, SHAPE(DEPTH, columns - 8));
    tj_value *xs = tj_shared_buffer(b, F16, SHAPE(STAGES, rows, 64), 128);
    tj_value *ws = tj_shared_buffer(b, F16, SHAPE(STAGES, 64, columns), 128);
    tj_value *full = tj_barriers(b, STAGES, 2), *empty = tj_barriers(b, STAGES, 0);
    tj_value *sum = filled(b, SHAPE(rows, columns), 0);
    tj_launch_dependents(b);
    tj_grid_wait(b);
    tj_expr k = tj_for_begin(b, N(tj_ceil_div(DEPTH, 64)), 1, &sum, 1);
    tj_expr slot = tj_modulo(k, N(STAGES)), round = tj_over_int(k, STAGES),
            depth = tj_scaled(k, 64);
    tj_dims at = TJ_DIMS(slot, N(0), N(0));
    tj_producer_begin(b);
    tj_barrier_wait(b, empty, slot, tj_offset(round, -1));
    tj_box box = {.origin = TJ_DIMS(tj_scaled(block, rows), depth), SHAPE(rows, 64), .to = at};
    tj_tensor_copy(b, x, xs, box, full, slot);
    box = (tj_box){.origin = TJ_DIMS(depth, N(0)), SHAPE(64, columns), .to = at};
    tj_tensor_copy(b, w, ws, box, full, slot);
    tj_producer_end(b);
    tj_barrier_wait(b, full, slot, round);
    sum = tj_wgmma(b, sum, (tj_factors){xs, at, ws, at, true, 64});
    tj_wgmma_wait(b, &sum, 1, 1);
    tj_branch_begin(b, tj_is_below(b, N(0), k));
    tj_barrier_arrive(b, empty, tj_modulo(tj_offset(k, -1), N(STAGES)));
    tj_branch_end(b, NULL, 0);
    tj_for_end(b, &sum);
    tj_wgmma_wait(b, &sum, 1, 0);
    sum = tj_add(b, sum, load_new(b, F32, SHAPE(columns)));
    sum = tj_layout_cast(b, tj_cast(b, TJ_APPLY(b, &tj_op_relu, TJ_IN(sum)), F16), "wgmma");
    tj_tile_store(b, tj_global_buffer(b, F16, TJ_DIMS(m, N(columns - 8))),
                  tj_layout_cast(b, sum, layout), PLACE(part(block, rows, AT(0)), AT(1)));
    return finish(b);
}

/* A 3 x 3 convolution with stride 2, on 2 pictures. Its padding is what hangs over the edges. */
static tj_graph *convolution(fixture *f, int swizzle)
{
    tj_expr block;
    tj_builder *b = tj_tiles_begin(f->module, (tj_grid){tj_number(f->exprs, 2)}, &block);
    tj_value *x = tj_global_buffer(b, F16, SHAPE(2 * 13 * 13 * 64 + 8));
    tj_value *w = tj_global_buffer(b, F16, SHAPE(9, 24, 64));
    tj_value *xs = tj_shared_buffer(b, F16, SHAPE(64, 64), swizzle);
    tj_value *ws = tj_shared_buffer(b, F16, SHAPE(24, 64), swizzle);
    tj_value *full = tj_barriers(b, 1, 2), *sum = filled(b, SHAPE(64, 24), 0);
    tj_expr k = tj_for_begin(b, N(9), 0, &sum, 1);
    tj_box box = {SHAPE(1, 2, 13, 13, 64), .offset = N(8), .box = SHAPE(1, 1, 7, 7, 64),
                  .steps = SHAPE(1, 1, 2, 2, 1),
                  .origin = TJ_DIMS(N(0), block, tj_offset(tj_over_int(k, 3), -1),
                                    tj_offset(tj_modulo(k, N(3)), -1), N(0))};
    tj_tensor_copy(b, x, xs, box, full, N(0));
    box = (tj_box){.origin = TJ_DIMS(k, N(0), N(0)), SHAPE(1, 24, 64)};
    tj_tensor_copy(b, w, ws, box, full, N(0));
    tj_barrier_wait(b, full, N(0), k);
    sum = tj_wgmma(b, sum, (tj_factors){xs, .b = ws, .depth = 64});
    tj_wgmma_wait(b, &sum, 1, 0);
    tj_for_end(b, &sum);
    tj_tile_store(b, tj_global_buffer(b, F32, SHAPE(2, 49, 24)), sum, PLACE(block, AT(0), AT(1)));
    return finish(b);
}

static tj_value *multiply(tj_builder *b, tj_value *sum, tj_factors factors)
{
    sum = tj_wgmma(b, sum, factors);
    tj_wgmma_wait(b, &sum, 1, 0);
    return sum;
}

/* Causal attention with online softmax. Keys and values come by cp.async, a step ahead. */
static tj_graph *attention(fixture *f)
{
    tj_expr n = tj_symbol(f->exprs, "n"), block;
    tj_builder *b =
        tj_tiles_begin(f->module, (tj_grid){tj_ceil_over(n, 64), .approximate = true}, &block);
    tj_dims shape = TJ_DIMS(n, N(64)), tile = SHAPE(64, 64);
    tj_place own = PLACE(part(block, 64, AT(0)), AT(1));
    tj_value *q = tj_tile_load(b, tj_global_buffer(b, F16, shape), tile, own), *from[2], *to[2];
    for (int i = 0; i < 2; i++) {
        from[i] = tj_global_buffer(b, F16, shape);
        to[i] = tj_shared_buffer(b, F16, SHAPE(2, 64, 64), 128);
        tj_async_copy(b, from[i], to[i], tile, PLACE(AT(0), AT(1)), TJ_DIMS(N(0), AT(0), AT(1)));
    }
    tj_value *state[] = {filled(b, tile, 0), filled(b, SHAPE(64, 1), -INFINITY),
                         filled(b, SHAPE(64, 1), 0)};
    tj_expr k = tj_for_begin(b, tj_offset(block, 1), 0, state, 3), next = tj_offset(k, 1);
    tj_dims at = TJ_DIMS(tj_modulo(k, N(2)), N(0), N(0));
    tj_copy_wait(b, 0);
    for (int i = 0; i < 2; i++)
        tj_async_copy(b, from[i], to[i], tile, PLACE(part(next, 64, AT(0)), AT(1)),
                      TJ_DIMS(tj_modulo(next, N(2)), AT(0), AT(1)));
    tj_value *s = multiply(b, filled(b, tile, 0), (tj_factors){q, .b = to[0], at, false, 64});
    tj_value *lead = tj_index(b, tile, tj_minus(own.index.at[0], part(k, 64, AT(1))));
    s = tj_select(b, tj_with_number(b, TJ_LESS, lead, 0), tj_scalar(b, F32, -INFINITY),
                  tj_with_number(b, TJ_MUL, s, 0.125));
    tj_value *peak = tj_map2(b, TJ_MAX, state[1], tj_reduce(b, TJ_MAX, s, 2));
    tj_value *decay = tj_map(b, TJ_EXP, tj_sub(b, state[1], peak));
    tj_value *p = tj_map(b, TJ_EXP, tj_sub(b, s, peak)), *kept = tj_mul(b, state[2], decay);
    state[2] = tj_add(b, kept, tj_reduce(b, TJ_ADD, p, 2));
    state[1] = peak;
    kept = tj_mul(b, state[0], decay);
    state[0] = multiply(b, kept, (tj_factors){tj_cast(b, p, F16), .b = to[1], at, true, 64});
    tj_for_end(b, state);
    tj_tile_store(b, tj_global_buffer(b, F32, shape), tj_div(b, state[0], state[2]), own);
    return finish(b);
}

/* Dense layers, each centred over the batch, whose weights take turns in shared memory. */
static tj_graph *dense_chain(fixture *f)
{
    tj_expr block;
    tj_builder *b = tj_tiles_begin(f->module, (tj_grid){tj_number(f->exprs, 1), 2}, &block);
    static const int widths[] = {16, 64, 32, 8};
    tj_value *x = load_new(b, F32, SHAPE(128, widths[0]));
    for (int i = 1; i < TJ_COUNT(widths); i++) {
        tj_value *w = stage(b, load_new(b, F16, SHAPE(widths[i], widths[i - 1])), 32);
        tj_value *bias = tj_broadcast(b, load_new(b, F32, SHAPE(widths[i])), SHAPE(128, widths[i]));
        x = multiply(b, bias, (tj_factors){tj_cast(b, x, F16), .b = w, .depth = widths[i - 1]});
        x = tj_map2(b, TJ_MAX, x, tj_mean(b, x, 1));
    }
    store_new(b, x);
    return finish(b);
}

static void every_form_of_product_is_right(void **state)
{
    fixture *f = *state;
    tile_rig rig = {f};
    for (int i = 0; i < 16; i++) {
        product_form form = {i % 3 ? TJ_F16 : TJ_BF16,
                             16 << i / 4,
                             8 * pick(f, 1, 16),
                             pick(f, 1, 2),
                             pick(f, 1, 2),
                             i & 1,
                             i & 2};
        add_trial(&rig, tj_format(&f->arena, "form %d", i), one_product(f, form), 0);
    }
    for (int swizzle = 16; swizzle <= 128; swizzle *= 2)
        add_trial(&rig, "convolution", convolution(f, swizzle), 0);
    build_trials(&rig);
    for (int i = 0; i < rig.trials.count; i++)
        assert_string_equal(check_trial(&rig, i, 1e-5), "");
    build_for_gpu(&rig, "sm_90a");
}

static void whole_kernels_are_right(void **state)
{
    fixture *f = *state;
    tile_rig rig = {f};
    const tj_tile_kernel *small =
        &add_trial(&rig, "small product", pipelined_product(f, 1, 64, "wgmma"), 70)->kernel;
    assert_int_equal(small->threads, 160);
    assert_int_equal(small->relayouts, 0);
    const tj_tile_kernel *large =
        &add_trial(&rig, "large product", pipelined_product(f, 2, 256, "strided(8)"), 130)->kernel;
    assert_int_equal(large->threads, 384);
    assert_int_equal(large->relayouts, 1);
    /* The relayout takes the place of the stages; six barriers follow them. */
    assert_int_equal(large->shared_bytes, 3 * (128 + 256) * 64 * 2 + 32 + 24);
    add_trial(&rig, "least product with spare registers", pipelined_product(f, 2, 192, "wgmma"), 1);
    assert_int_equal(add_trial(&rig, "attention", attention(f), 150)->kernel.relayouts, 0);
    assert_int_equal(add_trial(&rig, "dense chain", dense_chain(f), 0)->kernel.relayouts, 0);
    build_trials(&rig);
    /* Each has an f16 in it that may round to the next number. */
    for (int i = 0; i < rig.trials.count; i++) {
        assert_string_equal(check_trial(&rig, i, 0x1p-10), "");
        assert_true(rig.trials.at[i]->kernel.needs_hopper);
    }
    build_for_gpu(&rig, "sm_90a");
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(every_form_of_product_is_right),
                                       TEST(whole_kernels_are_right)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
