/* Random tile programs: inference never fails on them, they give the interpreter's results on the
 * simulator, their layouts do not depend on the order of the nodes, and small ones cost little more
 * than the best that exhaustive search finds. They compute on small integers, and so exactly. */
#include <math.h>
#include <string.h>

#include "targets/cuda/tiles/inference.h"
#include "targets/cuda/tiles/operators.h"
#include "tile_rig.h"

typedef struct {
    fixture *f;
    tj_builder *b;
    int rows, columns, depth;
    bool is_small; /* with few enough choices to try them all */
    tj_values pool;
    tj_value *weights;
} generator;

static tj_dims random_shape(generator *g)
{
    tj_builder *b = g->b;
    int kind = pick(g->f, 0, g->is_small ? 5 : 8);
    return kind < 4    ? SHAPE(g->rows, g->columns)
           : kind == 4 ? SHAPE(g->rows, 1)
           : kind == 5 ? SHAPE(1, g->columns)
           : kind == 6 ? SHAPE(g->columns)
           : kind == 7 ? SHAPE(2, 1, g->columns)
                       : SHAPE(1, 1);
}

static tj_value *source(generator *g, tj_dims shape)
{
    tj_builder *b = g->b;
    int kind = pick(g->f, 0, 5);
    if (kind == 0)
        return filled(b, shape, pick(g->f, -2, 2));
    if (kind == 1 && !g->is_small) {
        tj_expr sum = part(AT(0), 3, AT(shape.count - 1));
        return tj_cast(b, tj_index(b, shape, tj_modulo(sum, N(5))), F32);
    }
    if (kind == 2 && tj_product(b->exprs, &shape)->number <= 128) {
        double values[128];
        for (int i = 0; i < TJ_COUNT(values); i++)
            values[i] = pick(g->f, -2, 2);
        return tj_constant_from(b, F32, shape, values);
    }
    return load_new(b, F32, shape);
}

/* Recent values are the likeliest, so that chains grow. */
static tj_value *any_value(generator *g)
{
    int first = pick(g->f, 0, g->pool.count - 1);
    return g->pool.at[pick(g->f, first, g->pool.count - 1)];
}

static tj_value *shaped(generator *g, tj_dims shape)
{
    for (int attempt = 0; attempt < 8; attempt++) {
        tj_value *x = any_value(g);
        if (tj_dims_equal(tj_shape(x), &shape))
            return x;
    }
    return source(g, shape);
}

static tj_value *made_small(generator *g, tj_value *x)
{
    return g->is_small ? x : tj_with_number(g->b, TJ_REM, x, 7);
}

static tj_value *combine(generator *g)
{
    static const tj_fn functions[] = {TJ_ADD, TJ_SUB, TJ_MAX, TJ_MIN};
    tj_value *x = any_value(g), *y = any_value(g);
    tj_builder attempt = *g->b;
    tj_dims shape = tj_common_shape(&attempt, tj_shape(x), tj_shape(y));
    if (attempt.status || tj_product(attempt.exprs, &shape)->number > 2 * g->rows * g->columns)
        y = shaped(g, *tj_shape(x));
    return tj_map2(g->b, functions[pick(g->f, 0, 3)], x, y);
}

static tj_value *reduction(generator *g)
{
    tj_value *x = any_value(g);
    unsigned axes = (unsigned)pick(g->f, 1, (1 << tj_rank(x)) - 1);
    return pick(g->f, 0, 1) ? tj_reduce(g->b, TJ_MAX, x, axes)
                            : made_small(g, tj_reduce(g->b, TJ_ADD, x, axes));
}

static tj_value *pinned(generator *g)
{
    static const char *const layouts[] = {"wgmma",     "wgmma",     "strided(2)", "strided(4)",
                                          "wgmma_row", "wgmma_col", "strided(1)"};
    tj_value *x = any_value(g);
    for (int attempt = 0; attempt < 8; attempt++) {
        const char *text = layouts[pick(g->f, 0, TJ_COUNT(layouts) - 1)];
        tj_layout layout = tj_parse_layout(text, 0, x);
        bool is_usual = (layout.kind == TJ_WGMMA_ROW) == tj_equals(tj_dim(x, -1), 1)
                        && (layout.kind == TJ_WGMMA_COL) == tj_equals(tj_dim(x, -2), 1)
                        && layout.vector != 1;
        if (tj_layout_fits(layout, x, 2 * g->rows) && (is_usual || !g->is_small))
            return tj_layout_cast(g->b, x, text);
    }
    return x;
}

static tj_value *product(generator *g)
{
    tj_builder *b = g->b;
    tj_dims shape = SHAPE(g->rows, g->columns);
    tj_value *a = tj_cast(b, made_small(g, shaped(g, shape)), F16);
    tj_value *sum = tj_wgmma(
        b, shaped(g, shape),
        (tj_factors){a, .b = g->weights, .b_is_kn = pick(g->f, 0, 1), .depth = g->columns});
    tj_wgmma_wait(b, &sum, 1, 0);
    return made_small(g, sum);
}

static tj_value *rearranged(generator *g)
{
    tj_builder *b = g->b;
    tj_value *x = any_value(g);
    int kind = pick(g->f, 0, 3);
    if (kind == 0)
        return tj_move_axis(b, x, 0, tj_rank(x) - 1);
    if (kind == 1)
        return tj_flip(b, x, tj_rank(x) - 1);
    tj_value *flat = tj_map(b, TJ_NEG, tj_reshape(b, x, TJ_DIMS(tj_count(x))));
    return kind == 2 ? flat : tj_reshape(b, flat, *tj_shape(x));
}

static void grow(generator *g, int steps);

/* Builds a region's nodes, and gives it results like these. */
static void fill_region(generator *g, tj_value **values, int count, bool are_inputs)
{
    int outer = g->pool.count;
    for (int i = 0; i < count && are_inputs; i++)
        TJ_PUSH(&g->f->arena, g->pool, values[i]);
    g->depth++;
    grow(g, pick(g->f, 1, g->is_small ? 2 : 4));
    g->depth--;
    for (int i = 0; i < count; i++)
        values[i] = shaped(g, *tj_shape(values[i]));
    g->pool.count = outer;
}

static tj_value *loop(generator *g)
{
    tj_builder *b = g->b;
    tj_value *state[3] = {tj_scalar(b, TJ_ELEM(TJ_BOOL), 1), any_value(g), any_value(g)};
    int count = g->is_small ? 1 : 2;
    if (g->is_small || pick(g->f, 0, 2)) {
        tj_for_begin(b, N(pick(g->f, 0, 3)), 0, state + 1, count);
        fill_region(g, state + 1, count, true);
        tj_for_end(b, state + 1);
    } else {
        tj_value *both[] = {state[0], state[0], state[1]}; /* runs twice */
        tj_while_begin(b, both, 3);
        fill_region(g, both + 2, 1, true);
        both[0] = both[1];
        both[1] = tj_scalar(b, TJ_ELEM(TJ_BOOL), 0);
        tj_for_end(b, both);
        state[1] = both[2];
    }
    TJ_PUSH(&g->f->arena, g->pool, state[count]);
    return state[1];
}

static tj_value *branches(generator *g)
{
    tj_builder *b = g->b;
    tj_value *result = any_value(g);
    bool is_switch = !g->is_small && pick(g->f, 0, 1);
    tj_branch_begin(b, load_new(b, TJ_ELEM(is_switch ? TJ_I64 : TJ_BOOL), (tj_dims){0}));
    for (int left = is_switch ? 2 : 1; left >= 0; left--) {
        fill_region(g, &result, 1, false);
        if (left)
            tj_branch_next(b, &result, 1);
    }
    tj_branch_end(b, &result, 1);
    return result;
}

static tj_value *step(generator *g)
{
    tj_builder *b = g->b;
    int kind = pick(g->f, 0, g->is_small ? 13 : 17);
    if (kind == 0)
        return source(g, random_shape(g));
    if (kind <= 4)
        return pinned(g);
    if (kind <= 6)
        return reduction(g);
    if (kind == 7 && g->weights)
        return product(g);
    if (kind <= 9 && kind >= 8 && g->depth < 2)
        return kind == 8 ? loop(g) : branches(g);
    if (kind == 14 || kind == 15)
        return rearranged(g);
    if (kind < 16)
        return combine(g);
    tj_value *pair[] = {any_value(g), any_value(g)};
    if (kind == 16) {
        tj_optimization_barrier(b, pair, 2);
        TJ_PUSH(&g->f->arena, g->pool, pair[1]);
        return pair[0];
    }
    tj_value *buffer = tj_shared_buffer(b, F32, *tj_shape(pair[0]), 0);
    tj_place place = {tj_own_index(b, tj_rank(pair[0]))};
    tj_tile_store(b, buffer, pair[0], place);
    return tj_tile_load(b, buffer, *tj_shape(pair[0]), place);
}

static void grow(generator *g, int steps)
{
    for (int i = 0; i < steps; i++)
        TJ_PUSH(&g->f->arena, g->pool, step(g));
}

static tj_graph *random_program(fixture *f, bool is_small)
{
    static const int widths[] = {16, 16, 32, 24, 5};
    int warpgroups = is_small ? 1 : pick(f, 1, 2);
    tj_expr block;
    tj_builder *b =
        tj_tiles_begin(f->module, (tj_grid){tj_number(f->exprs, 1), warpgroups}, &block);
    generator g = {f, b, 64 * warpgroups, widths[is_small ? 0 : pick(f, 0, 4)], 0, is_small};
    if (g.columns % 16 == 0) {
        tj_dims square = SHAPE(g.columns, g.columns);
        g.weights = tj_shared_buffer(b, F16, square, 32);
        tj_async_copy(b, tj_global_buffer(b, F16, square), g.weights, square, PLACE(AT(0), AT(1)),
                      tj_own_index(b, 2));
        tj_copy_wait(b, 0);
    }
    TJ_PUSH(&f->arena, g.pool, load_new(b, F32, SHAPE(g.rows, g.columns)));
    grow(&g, is_small ? pick(f, 4, 7) : pick(f, 6, 16));
    for (int i = 0; i < g.pool.count; i++)
        if (i == g.pool.count - 1 || (!is_small && !g.pool.at[i]->use_count))
            store_new(b, g.pool.at[i]);
    return finish(b);
}

static void round_floats(tj_tensor *tensor)
{
    for (int64_t i = 0; tj_is_float(tensor->elem) && i < tj_tensor_count(tensor); i++)
        tj_store_cells(tensor->elem, tensor->blob->data, i, 1, 1,
                       &(tj_cell){.f = round(tj_tensor_at(tensor, i))});
}

static void programs_match_the_interpreter(void **state)
{
    fixture *f = *state;
    tile_rig rig = {f};
    int relayouts = 0;
    for (int seed = 0; seed < 40; seed++) {
        f->seed = (uint64_t)seed;
        tile_trial *t =
            add_trial(&rig, tj_format(&f->arena, "seed %d", seed), random_program(f, false), 0);
        for (int i = 0; i < t->original->inputs.count; i++)
            round_floats(&t->inputs[i]);
        relayouts += t->kernel.relayouts;
    }
    assert_true(relayouts > rig.trials.count);
    build_trials(&rig);
    for (int i = 0; i < rig.trials.count; i++)
        assert_string_equal(check_trial(&rig, i, 0), "");
}

static tj_graph *normalized(tj_graph *program)
{
    assert_ok(tj_normalize_tiles(program->output->previous->regions[0]));
    return program;
}

static tj_graph *copy_of(const tj_graph *program)
{
    tj_builder b = tj_builder_for((tj_graph *)program);
    tj_graph *copy = tj_graph_copy(&b, program);
    assert_ok(b.status);
    return copy;
}

static bool may_swap(const tj_node *first, const tj_node *second)
{
    bool may = first->op != &tj_op_input && second && second->next
               && !(tj_has_effect(first) && tj_has_effect(second));
    for (int i = 0; may && i < second->input_count; i++)
        may = second->in[i]->node != first;
    return may;
}

static void shuffle(fixture *f, const tj_nodes *nodes)
{
    for (int i = 0; i < 20 * nodes->count; i++) {
        tj_node *first = nodes->at[pick(f, 0, nodes->count - 1)], *second = first->next;
        if (!may_swap(first, second))
            continue;
        *(first->previous ? &first->previous->next : &first->graph->first) = second;
        second->previous = first->previous;
        first->next = second->next;
        first->next->previous = first;
        second->next = first;
        first->previous = second;
    }
}

static const char *layouts_on(const tj_node *node)
{
    return tj_stated_layouts(node) ? tj_stated_layouts(node) : "";
}

static void layouts_ignore_the_order_of_nodes(void **state)
{
    fixture *f = *state;
    for (int seed = 0; seed < 300; seed++) {
        renew(f);
        f->seed = (uint64_t)seed;
        tj_graph *program = copy_of(normalized(random_program(f, false))),
                 *other = copy_of(program);
        tj_nodes nodes = tj_all_nodes(program), others = tj_all_nodes(other);
        shuffle(f, &others);
        assert_ok(tj_infer_layouts(program));
        assert_ok(tj_infer_layouts(other));
        assert_ok(tj_verify(other));
        for (int i = 0; i < nodes.count; i++)
            if (strcmp(layouts_on(nodes.at[i]), layouts_on(others.at[i])) != 0)
                fail_msg("seed %d: node %d differs in\n%s", seed, i, tj_graph_outline(other, 4));
        const char *once = tj_graph_text(program);
        assert_ok(tj_infer_layouts(program));
        assert_string_equal(tj_graph_text(program), once);
    }
}

/* As docs/tiles.md states it. */
static double cost_of(const tj_graph *region, double weight)
{
    double cost = 0;
    TJ_EACH_NODE(node, region) {
        bool is_loop = node->op == &tj_op_for || node->op == &tj_op_while;
        for (int i = 0; i < node->op->region_count; i++)
            cost += cost_of(node->regions[i], is_loop ? 8 * weight : weight);
        const tj_value *tile = tj_exchanges(node) ? node->in[0] : node->out;
        double factor = tj_exchanges(node) ? 2 : tj_note(node, "recomputed") ? 1 : 0;
        if (factor)
            cost += factor * weight * tj_tile_size(tile) * tj_elem_size(tile->type.elem);
    }
    return cost;
}

/* The layouts that the search tries for a node, which inference has been through. */
static const char *const *choices_for(const tj_node *node)
{
    static const char *const matrix[] = {"wgmma", "strided(2)", "strided(4)", NULL};
    static const char *const rows[] = {"wgmma_row", "strided_row(2,16)", "strided_row(4,16)", NULL};
    static const char *const columns[] = {"wgmma_col", "strided_col(2)", "strided_col(4)", NULL};
    if (!tj_note(node, "layout") || !strcmp(layouts_on(node), "splat") || node->op == &tj_op_wgmma
        || node->op == &tj_op_wgmma_wait)
        return NULL;
    int size = tj_tile_size(tj_tile_of(node, 0));
    return size == 64 ? rows : size == 16 ? columns : matrix;
}

/* Infinite if there are too many assignments to try. */
static double best_cost(const tj_graph *program, const tj_nodes *inferred)
{
    enum { MOST_ASSIGNMENTS = 729 };
    int assignments = 1;
    for (int i = 0; i < inferred->count && assignments <= MOST_ASSIGNMENTS; i++)
        assignments *= choices_for(inferred->at[i]) ? 3 : 1;
    double best = INFINITY;
    for (int number = 0; assignments <= MOST_ASSIGNMENTS && number < assignments; number++) {
        tj_graph *trial = copy_of(program);
        tj_nodes nodes = tj_all_nodes(trial);
        for (int i = 0, rest = number; i < nodes.count; i++) {
            const char *const *choices = choices_for(inferred->at[i]);
            if (choices)
                tj_annotate(nodes.at[i], TJ_TEXT("layout", choices[rest % 3]));
            rest /= choices ? 3 : 1;
        }
        assert_ok(tj_infer_layouts(trial));
        best = fmin(best, cost_of(trial, 1));
    }
    return best;
}

static void costs_are_near_the_best(void **state)
{
    enum { PROGRAMS = 60 };
    fixture *f = *state;
    double ratios = 0;
    int compared = 0;
    for (int seed = 0; compared < PROGRAMS; seed++) {
        renew(f);
        f->seed = (uint64_t)seed;
        tj_graph *program = normalized(random_program(f, true)), *inferred = copy_of(program);
        program = copy_of(program);
        tj_nodes nodes = tj_all_nodes(inferred);
        assert_ok(tj_infer_layouts(inferred));
        double cost = cost_of(inferred, 1), best = cost ? best_cost(program, &nodes) : INFINITY;
        if (isinf(best)) /* programs that cost nothing would flatter the mean */
            continue;
        ratios += fmax(cost / best, 1);
        compared++;
    }
    print_message("mean cost: %.3f of the best\n", ratios / PROGRAMS);
    assert_true(ratios / PROGRAMS <= 1.1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(programs_match_the_interpreter),
                                       TEST(layouts_ignore_the_order_of_nodes),
                                       TEST(costs_are_near_the_best)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
