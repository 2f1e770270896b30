/* The simulator must catch each kind of fault, and the emitter must refuse what it can see. Right
 * kernels are spoiled by changing their source, so each test also shows that a line is needed. */
#include <string.h>

#include "tile_rig.h"

typedef struct {
    int stages_behind; /* the stage that is given back; 1 is right */
    int last_pending;  /* 0 is right */
    int waited_round;  /* added to the right one */
} pipeline_form;

static tj_builder *one_block(fixture *f)
{
    tj_expr block;
    return tj_tiles_begin(f->module, (tj_grid){tj_number(f->exprs, 1), .vector = 4}, &block);
}

static tj_graph *pipeline(fixture *f, pipeline_form form)
{
    tj_builder *b = one_block(f);
    tj_value *x = tj_global_buffer(b, F16, SHAPE(64, 80));
    tj_value *stages = tj_shared_buffer(b, F16, SHAPE(2, 64, 16), 32);
    tj_value *full = tj_barriers(b, 2, 1), *empty = tj_barriers(b, 2, 0);
    tj_value *sum = filled(b, SHAPE(64, 8), 0);
    tj_expr k = tj_for_begin(b, N(5), 0, &sum, 1), slot = tj_modulo(k, N(2));
    tj_dims at = TJ_DIMS(slot, N(0), N(0));
    tj_producer_begin(b);
    tj_barrier_wait(b, empty, slot, tj_offset(tj_over_int(k, 2), -1));
    tj_box box = {.origin = TJ_DIMS(N(0), tj_scaled(k, 16)), SHAPE(64, 16), .to = at};
    tj_tensor_copy(b, x, stages, box, full, slot);
    tj_producer_end(b);
    tj_barrier_wait(b, full, slot, tj_offset(tj_over_int(k, 2), form.waited_round));
    sum = tj_wgmma(b, sum, (tj_factors){stages, at, stages, at, false, 16});
    tj_wgmma_wait(b, &sum, 1, 1);
    tj_branch_begin(b, tj_is_below(b, N(form.stages_behind - 1), k));
    tj_barrier_arrive(b, empty, tj_modulo(tj_offset(k, -form.stages_behind), N(2)));
    tj_branch_end(b, NULL, 0);
    tj_for_end(b, &sum);
    tj_wgmma_wait(b, &sum, 1, form.last_pending);
    store_new(b, sum);
    return finish(b);
}

static tj_graph *right_pipeline(fixture *f)
{
    return pipeline(f, (pipeline_form){1});
}

static tj_graph *early_release(fixture *f)
{
    return pipeline(f, (pipeline_form){0});
}

static tj_graph *late_release(fixture *f)
{
    return pipeline(f, (pipeline_form){2});
}

static tj_graph *unfinished_sum(fixture *f)
{
    return pipeline(f, (pipeline_form){1, 1});
}

static tj_graph *wrong_round(fixture *f)
{
    return pipeline(f, (pipeline_form){1, 0, 2});
}

/* Threads store both factors, twice, and A comes from registers. */
static tj_graph *stored_factors(fixture *f)
{
    tj_builder *b = one_block(f);
    tj_value *w = tj_shared_buffer(b, F16, SHAPE(8, 16), 32), *sum = filled(b, SHAPE(64, 8), 0);
    tj_value *a = load_new(b, F16, SHAPE(64, 16));
    tj_for_begin(b, N(2), 0, &sum, 1);
    tj_tile_store(b, w, load_new(b, F16, SHAPE(8, 16)), PLACE(AT(0), AT(1)));
    sum = tj_wgmma(b, sum, (tj_factors){a, .b = w, .depth = 16});
    tj_wgmma_wait(b, &sum, 1, 0);
    tj_for_end(b, &sum);
    store_new(b, sum);
    return finish(b);
}

static tj_graph *fragment_in_flight(fixture *f)
{
    tj_builder *b = one_block(f);
    tj_value *w = tj_shared_buffer(b, F16, SHAPE(8, 16), 32), *sum = filled(b, SHAPE(64, 8), 0);
    tj_tile_store(b, w, load_new(b, F16, SHAPE(8, 16)), PLACE(AT(0), AT(1)));
    tj_for_begin(b, N(2), 0, &sum, 1);
    sum = tj_wgmma(b, sum, (tj_factors){load_new(b, F16, SHAPE(64, 16)), .b = w, .depth = 16});
    tj_for_end(b, &sum);
    tj_wgmma_wait(b, &sum, 1, 0);
    store_new(b, sum);
    return finish(b);
}

/* Rotates 500 numbers through shared memory, twice. */
static tj_graph *rotation(fixture *f)
{
    tj_builder *b = one_block(f);
    tj_value *x = load_new(b, F32, SHAPE(500)), *buffer = tj_shared_buffer(b, F32, SHAPE(500), 0);
    for (int i = 0; i < 2; i++) {
        tj_tile_store(b, buffer, x, PLACE(AT(0)));
        x = tj_tile_load(b, buffer, SHAPE(500), PLACE(tj_modulo(tj_offset(AT(0), 4), N(500))));
    }
    store_new(b, x);
    return finish(b);
}

static tj_graph *copied_in(fixture *f)
{
    tj_builder *b = one_block(f);
    tj_value *buffer = tj_shared_buffer(b, F32, SHAPE(512), 0);
    tj_async_copy(b, tj_global_buffer(b, F32, SHAPE(512)), buffer, SHAPE(512), PLACE(AT(0)),
                  TJ_DIMS(AT(0)));
    tj_copy_wait(b, 0);
    store_new(b, tj_tile_load(b, buffer, SHAPE(512), PLACE(AT(0))));
    return finish(b);
}

static tj_graph *half_written(fixture *f)
{
    tj_builder *b = one_block(f);
    tj_value *buffer = tj_shared_buffer(b, F32, SHAPE(512), 0);
    tj_tile_store(b, buffer, load_new(b, F32, SHAPE(511)), PLACE(AT(0)));
    store_new(b, tj_tile_load(b, buffer, SHAPE(512), PLACE(AT(0))));
    return finish(b);
}

static tj_graph *copy_without_wait(fixture *f, bool is_read)
{
    tj_builder *b = one_block(f);
    tj_value *x = tj_global_buffer(b, F16, SHAPE(8, 8));
    tj_value *buffer = tj_shared_buffer(b, F16, SHAPE(8, 8), 16);
    tj_box box = {.origin = SHAPE(0, 0), SHAPE(8, 8)};
    tj_tensor_copy(b, x, buffer, box, tj_barriers(b, 1, 1), N(0));
    store_new(b, is_read ? tj_tile_load(b, buffer, SHAPE(8), PLACE(N(0), AT(0)))
                         : filled(b, SHAPE(8), 1));
    return finish(b);
}

static tj_graph *forgotten_copy(fixture *f)
{
    return copy_without_wait(f, false);
}

static tj_graph *early_load(fixture *f)
{
    return copy_without_wait(f, true);
}

static tj_graph *wild_position(fixture *f)
{
    tj_builder *b = one_block(f);
    tj_value *positions = tj_index(b, SHAPE(5), tj_offset(AT(0), -5));
    tj_place place = {TJ_DIMS(AT(1)), .positions = &positions, .position_count = 1};
    store_new(b, tj_tile_load(b, tj_global_buffer(b, F32, SHAPE(4)), SHAPE(5), place));
    return finish(b);
}

static const struct {
    tj_graph *(*build)(fixture *f);
    const char *message; /* null if the kernel is right */
    const char *old, *new;
    int skipped; /* places where the old text stays */
} faults[] = {
    {right_pipeline},
    {stored_factors},
    {rotation},
    {copied_in},
    {rotation, "p0, which has 2000, is out of bounds", "p0, (thread * 4)", "p0, (thread * 4 + 4)"},
    {rotation, "p0, which has 2000, is misaligned", "p0, (thread * 4)", "p0, (thread * 2)"},
    {rotation, "lies in no allocation", "p1, 1, 2000", "p1, 1, 2004"},
    {rotation, "in shared memory is out of bounds", "(thread * 16)", "(thread * 16 + 16)"},
    {rotation, "in shared memory is misaligned", "(thread * 16)", "(thread * 16 + 4)"},
    {rotation, "reads what nothing has written", "RT_SYNC(128);", ""},
    {rotation, "races with another thread's load", "RT_SYNC(128);", "", 1},
    {rotation, "races with another thread's store", "(thread * 16)", "(thread / 2 * 16)"},
    {rotation, "deadlock", "RT_SYNC(128);", "if (thread < 127) RT_SYNC(128);", 2},
    {rotation, "comes before the grid wait", "RT_GRID_WAIT();", ""},
    {half_written, "a load at 2032 in shared memory reads what nothing has written"},
    {wild_position, "a position is out of range"},
    {copied_in, "comes before the wait for a copy", "RT_COPY_WAIT(0);", "RT_COPY_WAIT(1);"},
    {copied_in, "comes before the wait for a copy", "RT_COPY_COMMIT();", ""},
    {stored_factors, "no proxy fence before the barrier", "RT_PROXY_FENCE();", ""},
    {stored_factors, "races with a wgmma that may still read it", "RT_SYNC(128);", ""},
    {stored_factors, "races with a store", "RT_SYNC(128);", "", 1},
    {stored_factors, "does not start with a wgmma fence", "RT_WGMMA_FENCE();", ""},
    {stored_factors, "factor at 16 in shared memory is misaligned", "DESCRIPTOR(0",
     "DESCRIPTOR(16"},
    {fragment_in_flight, "the registers of a wgmma's A are changed before its wait"},
    {early_release, "races with a wgmma that may still read it"},
    {late_release, "deadlock"},
    {unfinished_sum, "the result of a wgmma is read before its wait"},
    {wrong_round, "a wait for round 2 finds its barrier in round"},
    {right_pipeline, "races with a wgmma", "RT_BARRIER_WAIT(", "(void)(", 1},
    {early_load, "comes before the wait for a copy"},
    {right_pipeline, "deadlock", "), 2048);", "), 4096);"},
    {right_pipeline, "may not have been initialised", "RT_SYNC_ALL();", ""},
    {right_pipeline, "a tensor copy comes before the grid wait", "RT_GRID_WAIT();", ""},
    {forgotten_copy, "the block ends before its wait for a tensor copy"},
};

static const char *replaced(fixture *f, const char *text, const char *old, const char *new,
                            int skip)
{
    const char *at = strstr(text, old);
    for (; at && skip > 0; skip--)
        at = strstr(at + 1, old);
    assert_non_null(at);
    return tj_format(&f->arena, "%.*s%s%s", (int)(at - text), text, new, at + strlen(old));
}

static void the_simulator_catches_each_fault(void **state)
{
    fixture *f = *state;
    tile_rig rig = {f};
    for (int i = 0; i < TJ_COUNT(faults); i++) {
        const char *name = tj_format(&f->arena, "row %d", i);
        tj_tile_kernel *kernel = &add_trial(&rig, name, faults[i].build(f), 0)->kernel;
        if (faults[i].old)
            kernel->source =
                replaced(f, kernel->source, faults[i].old, faults[i].new, faults[i].skipped);
    }
    build_trials(&rig);
    for (int i = 0; i < TJ_COUNT(faults); i++) {
        tj_tensor *outputs;
        if (faults[i].message)
            assert_contains(simulate(&rig, i, &outputs), faults[i].message);
        else
            assert_string_equal(check_trial(&rig, i, 1e-5), "");
    }
}

static const struct {
    const char *body, *message;
} refusals[] = {
    {"%s = wgmma %sum, %w, %w {depth = 16} tile_store %y, %s {index = [$0, $1]}",
     "has not passed through a wgmma_wait"},
    {"%s = wgmma %sum, %w, %w {depth = 32}", "does not lie inside the shared buffer"},
    {"%s = wgmma %sum, %w, %w {depth = 16, b_at = [4, 0]}", "must start at a multiple of 8 rows"},
    {"%s = wgmma %sum, %x, %w {depth = 16}", "needs a shared buffer with a swizzle"},
    {"%b = barriers tensor_copy %x, %w, %b {origin = [0, 0], box = [64, 16]}",
     "counts either tensor copies or"},
    {"%b = barriers {copies = 1} tensor_copy %x, %w, %b {origin = [0, 4], box = [64, 16]}",
     "starts at a multiple of 16 bytes"},
    {"%b = barriers {copies = 1} bind %n {symbol = [n]} "
     "tensor_copy %x, %w, %b {origin = [0, 0], box = [64, 16], sizes = [n, 16]}",
     "may depend only on the model's sizes"},
    {"%b = barriers barrier_wait %b {slot = [1]}", "there is no barrier 1"},
    {"producer %y (%z = input : &f32[64,8] tile_store %z, 1 {index = [0, 0]} output)",
     "tile_store: the producer cannot run this"},
    {"for {steps = [2]} (%k = input : i64[] bind %k {symbol = [k]} output) "
     "tile_store %y, 1 {index = [k, 0]}",
     "the symbol k has no value here"},
    {"%c = concat %sum, %sum", "cannot hold concat"},
    {"%t = tile_load %y {shape = [open], index = [$0, 0]}", "a tile has a static shape"},
};

static void the_emitter_names_what_it_refuses(void **state)
{
    fixture *f = *state;
    for (int i = 0; i < TJ_COUNT(refusals); i++) {
        const char *inputs = "%x = input : &f16[64,16] %y = input : &f32[64,8]";
        const char *text = tj_format(&f->arena,
                                     "%s grid %%x, %%y {steps = [1]} (%%n = input : i64[] %s "
                                     "%%w = shared {shape = [64, 16], of = f16, swizzle = 32} "
                                     "%%sum = broadcast 0 {shape = [64, 8]} %s output) output %%y",
                                     inputs, inputs, refusals[i].body);
        assert_fails(tj_emit_tile_kernel(parse(f, text), "kernel", &(tj_tile_kernel){0}),
                     refusals[i].message);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(the_simulator_catches_each_fault),
                                       TEST(the_emitter_names_what_it_refuses)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
