/* Fission, and what the tuner does with candidates that misbehave. */
#include "support.h"
#include "targets/cpu/cpu.h"
#include "targets/cpu/kernel.h"
#include "tune/tuner.h"

static tj_graph *grouped(fixture *f, const char *text)
{
    tj_graph *graph = parse(f, text);
    tj_put_attr(&f->arena, &f->module->settings, TJ_TEXT("cpu", "generic"));
    tj_put_attr(&f->arena, &f->module->settings, TJ_INT("threads", 2)); /* so no microcontroller */
    assert_ok(tj_apply_flow(f->registry, graph, "cpu:regroup", TJ_REAPPLY_ALL));
    return graph;
}

static tj_graph *convolution_on_concat(fixture *f)
{
    tj_builder b = tj_builder_for(tj_graph_new(f->module));
    tj_value *x = tj_input(&b, "x", (tj_type){.shape = TJ_NUMBERS(f->exprs, 2, 7, 9, 4)});
    tj_tensor w = random_tensor(f, &(tj_type){.shape = TJ_NUMBERS(f->exprs, 3, 3, 8, 9)}, NULL);
    tj_value *both = tj_concat(&b, (tj_value *[]){x, tj_map(&b, TJ_EXP, x)}, 2, 3);
    tj_value *y = TJ_APPLY(&b, &tj_op_conv, TJ_IN(both, tj_constant(&b, &w)),
                           TJ_WITH(TJ_LIST("before", TJ_NUMBERS(f->exprs, 1, 2))));
    assert_ok(tj_output(&b, (tj_value *[]){tj_map(&b, TJ_ABS, y)}, NULL, 1));
    return b.graph;
}

/* Applies the best config of each split and part, and returns how many there were. */
static int try_every_split(fixture *f, const tj_graph *original)
{
    const tj_generator *fission = tj_cpu_challengers[0];
    const char *text = tj_graph_text(original);
    tj_nodes kernels = tj_kernels_of(grouped(f, text));
    tj_configs configs = tj_ranked_configs(fission, kernels.at[kernels.count - 1]);
    tj_strings seen = {0};
    for (int i = 0; i < configs.count; i++) {
        int before = seen.count;
        tj_add_unique(&f->arena, &seen, tj_format(&f->arena, "%.15s", configs.at[i].text));
        if (seen.count == before)
            continue;
        tj_graph *graph = grouped(f, text);
        tj_node *fused = tj_kernels_of(graph).at[kernels.count - 1];
        tj_builder b = tj_builder_at(fused);
        assert_ok(fission->apply(fission, &b, fused, configs.at[i].text));
        assert_ok(tj_verify(graph));
        assert_null(fused->graph);
        assert_true(tj_kernels_of(graph).count > kernels.count);
        assert_same_results(f, graph, original);
    }
    return seen.count;
}

static void fission_offers_each_product_of_each_split(void **state)
{
    fixture *f = *state;
    assert_string_equal(tj_cpu_challengers[0]->name, "contraction_fission");
    /* A stored concat, im2col, and Winograd's three stages. */
    assert_int_equal(try_every_split(f, convolution_on_concat(f)), 1 + 1 + 3);
    assert_int_equal(
        try_every_split(f, parse(f, "%0 = input : f32[2,5,8]\n%1 = sdpa %0, %0, %0\noutput %1")),
        2);
}

static void fission_leaves_a_plain_product_alone(void **state)
{
    tj_nodes kernels =
        tj_kernels_of(grouped(*state, "%0 = input : f32[5,5]\n%1 = matmul %0, %0\noutput %1"));
    assert_int_equal(tj_ranked_configs(tj_cpu_challengers[0], kernels.at[0]).count, 0);
}

/* Its configs are the bodies of kernels. */
static void list_bodies(const tj_generator *self, const tj_node *kernel, tj_configs *configs)
{
    static const char *const bodies[] = {"*out = 77;", "__builtin_trap();",
                                         "for (;;) *(volatile float *)out = 0;", "nonsense",
                                         "*out = *in0 > 0 ? *in0 : 0;"};
    (void)self;
    for (int i = 0; i < TJ_COUNT(bodies); i++)
        TJ_PUSH(kernel->graph->module->arena, *configs, (tj_config){bodies[i], 1});
}

static tj_status apply_body(const tj_generator *self, tj_builder *b, tj_node *kernel,
                            const char *config)
{
    (void)self;
    tj_annotate((tj_node *)tj_cpu_anchor(kernel), TJ_TEXT("cpu_kernel", config));
    return tj_note_config(&tj_cpu_custom.generator, b, kernel, "");
}

static void keep_warning(const void *text, const char *message)
{
    tj_print((tj_text *)text, "%s\n", message);
}

static void ignore_progress(const void *context, const char *stage, int done, int total)
{
    (void)context, (void)stage, (void)done, (void)total;
}

static void bad_candidates_are_dropped_and_a_fast_one_wins(void **state)
{
    fixture *f = *state;
    tj_graph *graph = grouped(f, "%0 = input : f32[1]\n"
                                 "%1 = relu %0 {!cpu_kernel = \"for (volatile int i = 0; i < 9999; "
                                 "i++) {} *out = fmaxf(*in0, 0);\"}\n"
                                 "output %1");
    const tj_generator bodies = {"bodies", tj_cpu_custom.generator.supports, list_bodies,
                                 apply_body};
    tj_text warnings = {.arena = &f->arena};
    f->module->listener = &(tj_listener){ignore_progress, keep_warning, &warnings};
    tj_put_attr(&f->arena, &f->module->settings, TJ_INT("tune", 1));
    assert_ok(tj_tune(&(tj_tuner){tj_cpu_generators, (const tj_generator *[]){&bodies, NULL},
                                  tj_cpu_write, "test"},
                      graph));
    assert_contains(tj_string(&warnings), "[*out = 77;]: it disagrees with the default");
    assert_contains(tj_string(&warnings), "[__builtin_trap();]: it crashes");
    assert_contains(tj_string(&warnings), "out = 0;]: it hangs");
    assert_contains(tj_string(&warnings), "dropped the candidate bodies [nonsense]");
    assert_string_equal(tj_note(tj_cpu_anchor(tj_kernels_of(graph).at[0]), "cpu_kernel")->text,
                        "*out = *in0 > 0 ? *in0 : 0;");
}

static int set_up_with_target(void **state)
{
    return set_up(state) || tj_cpu_register(((fixture *)*state)->registry);
}
#define CPU_TEST(function) cmocka_unit_test_setup_teardown(function, set_up_with_target, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CPU_TEST(fission_offers_each_product_of_each_split),
        CPU_TEST(fission_leaves_a_plain_product_alone),
        CPU_TEST(bad_candidates_are_dropped_and_a_fast_one_wins),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
