/* Adder graphs give their matrices, within their depth, and with few adders. */
#include "support.h"
#include "targets/fpga/adders/adders.h"

static tj_matrix random_matrix(fixture *f, int inputs, int outputs, int bits, int percent)
{
    tj_weight *weights = TJ_NEW(&f->arena, tj_weight, inputs * outputs);
    double *spans = TJ_NEW(&f->arena, double, inputs);
    int count = 0;
    for (int i = 0; i < inputs * outputs; i++) {
        int64_t value = pick(f, -(1 << (bits - 1)), (1 << (bits - 1)) - 1);
        if (pick(f, 1, 100) <= percent)
            weights[count++] = (tj_weight){i / outputs, i % outputs, value};
        spans[i / outputs] = 255;
    }
    return (tj_matrix){inputs, outputs, count, weights, spans, 2, -1};
}

static int64_t total(const tj_addends *sum, const int64_t *nodes)
{
    int64_t value = 0;
    for (const tj_addend *a = sum->at; a < sum->at + sum->count; a++)
        value += nodes[a->node] * (INT64_C(1) << a->shift) * (a->is_negative ? -1 : 1);
    return value;
}

static void assert_same_product(fixture *f, const tj_matrix *m, const tj_adder_graph *graph)
{
    int64_t *nodes = TJ_NEW(&f->arena, int64_t, m->input_count + graph->shared.count);
    int64_t *wanted = TJ_NEW(&f->arena, int64_t, m->output_count);
    for (int i = 0; i < m->input_count; i++)
        nodes[i] = pick(f, -1000000, 1000000);
    for (const tj_weight *w = m->weights; w < m->weights + m->weight_count; w++)
        wanted[w->output] += w->value * nodes[w->input];
    for (int i = 0; i < graph->shared.count; i++) {
        assert_in_range(graph->shared.at[i].count, 2, m->arity);
        nodes[m->input_count + i] = total(&graph->shared.at[i], nodes);
    }
    for (int i = 0; i < m->output_count; i++)
        assert_int_equal(total(&graph->outputs[i], nodes), wanted[i]);
}

static int count_adders(const tj_matrix *m, const tj_adder_graph *graph)
{
    int adders = graph->shared.count;
    for (int i = 0; i < m->output_count; i++)
        adders += (int)tj_max(0, graph->outputs[i].count - 1);
    return adders;
}

static void graphs_give_their_matrices(void **state)
{
    fixture *f = *state;
    for (int round = 0; round < 200; round++) {
        renew(f);
        bool has_tiles = round % 50 == 0;
        tj_matrix m = has_tiles
                          ? random_matrix(f, 150, 300, 4, 10)
                          : random_matrix(f, 1 + round % 9, 1 + round % 7, 1 + round % 24, 80);
        m.arity = 2 + round / 50 % 2;
        m.slack = round % 4 - 1;
        tj_adder_graph graph = tj_solve_adders(&f->arena, &m);
        assert_same_product(f, &m, &graph);
    }
}

static void the_widest_weights_fit(void **state)
{
    fixture *f = *state;
    const int64_t most = (INT64_C(1) << TJ_WEIGHT_BITS) - 1;
    const tj_weight weights[] = {{0, 0, most}, {0, 1, -most}, {1, 0, most / 3}, {1, 1, most / 5}};
    tj_matrix m = {2, 2, 4, weights, (double[]){1, 1}, 2, -1};
    tj_adder_graph graph = tj_solve_adders(&f->arena, &m);
    assert_same_product(f, &m, &graph);
}

static void zeros_and_powers_of_two_cost_nothing(void **state)
{
    fixture *f = *state;
    const tj_weight weights[] = {{0, 0, 8}, {1, 0, 0}, {1, 1, -4}};
    tj_matrix m = {2, 3, 3, weights, (double[]){255, 255}, 2, -1};
    tj_adder_graph graph = tj_solve_adders(&f->arena, &m);
    assert_int_equal(count_adders(&m, &graph), 0);
}

/* Without sharing, such a matrix takes about 690. */
static void sharing_halves_the_adders(void **state)
{
    fixture *f = *state;
    tj_matrix m = random_matrix(f, 16, 16, 8, 100);
    tj_adder_graph graph = tj_solve_adders(&f->arena, &m);
    assert_in_range(count_adders(&m, &graph), 300, 390);
}

/* A column has 33 to 64 digits, so a balanced tree has 6 levels. */
static void no_slack_keeps_the_depth_of_a_tree(void **state)
{
    fixture *f = *state;
    tj_matrix m = random_matrix(f, 16, 16, 8, 100);
    m.slack = 0;
    tj_adder_graph graph = tj_solve_adders(&f->arena, &m);
    int *depths = TJ_NEW(&f->arena, int, m.input_count + graph.shared.count);
    for (int i = 0; i < graph.shared.count; i++) {
        const tj_addend *pair = graph.shared.at[i].at;
        depths[m.input_count + i] = 1 + (int)tj_max(depths[pair[0].node], depths[pair[1].node]);
    }
    for (const tj_addends *sum = graph.outputs; sum < graph.outputs + m.output_count; sum++) {
        int leaves = 0;
        for (int i = 0; i < sum->count; i++)
            leaves += 1 << depths[sum->at[i].node];
        assert_in_range(leaves, 1, 1 << 6);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(graphs_give_their_matrices),           TEST(the_widest_weights_fit),
        TEST(zeros_and_powers_of_two_cost_nothing), TEST(sharing_halves_the_adders),
        TEST(no_slack_keeps_the_depth_of_a_tree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
