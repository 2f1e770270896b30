/* "optimize" keeps the interpreter's results on random graphs. */
#include "support.h"

enum { ROUNDS = 1500 };

static tj_value *random_constant(fixture *f, tj_builder *b, tj_dims shape)
{
    tj_tensor tensor = random_tensor(f, &(tj_type){.shape = shape}, NULL);
    return tj_constant(b, &tensor);
}

static tj_dims shuffled(fixture *f, tj_dims list)
{
    for (int i = list.count - 1; i > 0; i--) {
        int k = pick(f, 0, i);
        tj_expr moved = list.at[i];
        list.at[i] = list.at[k];
        list.at[k] = moved;
    }
    return list;
}

static tj_value *transposed(fixture *f, tj_builder *b, tj_value *x)
{
    return tj_transpose(b, x, shuffled(f, tj_axes_list(b, (1U << tj_rank(x)) - 1)));
}

static tj_value *reshaped(fixture *f, tj_builder *b, tj_value *x)
{
    int kept = pick(f, 0, tj_rank(x) - 1);
    tj_dims shape = tj_dims_range(tj_shape(x), 0, kept);
    tj_dims rest = tj_dims_range(tj_shape(x), kept, tj_rank(x));
    tj_dims_push(&shape, tj_product(b->exprs, &rest));
    if (tj_rank(x) < 4 && pick(f, 0, 2) == 0)
        return tj_unsqueeze(b, x, pick(f, 0, tj_rank(x)));
    return tj_reshape(b, x, pick(f, 0, 1) ? shape : shuffled(f, *tj_shape(x)));
}

static tj_value *with_constant(fixture *f, tj_builder *b, tj_value *x)
{
    tj_dims shape = tj_dims_range(tj_shape(x), pick(f, 0, tj_rank(x)), tj_rank(x));
    for (int i = 0; i < shape.count; i++)
        if (!tj_is_number(shape.at[i]) || pick(f, 0, 2) == 0)
            shape.at[i] = tj_number(b->exprs, 1);
    tj_value *constant = pick(f, 0, 5) ? random_constant(f, b, shape) : tj_like(b, x, 1);
    tj_fn fn = pick(f, TJ_ADD, TJ_MUL);
    return pick(f, 0, 1) ? tj_map2(b, fn, x, constant) : tj_map2(b, fn, constant, x);
}

/* Some value of the same shape as x; x itself if there is no other. */
static tj_value *partner(fixture *f, tj_builder *b, tj_value *x)
{
    TJ_EACH_NODE(node, b->graph)
        if (tj_type_equal(&node->out->type, &x->type) && pick(f, 0, 2) == 0)
            return node->out;
    return x;
}

static tj_value *with_partner(fixture *f, tj_builder *b, tj_value *x)
{
    tj_value *parts[] = {x, partner(f, b, x)};
    return pick(f, 0, 3) ? tj_map2(b, pick(f, 0, 1) ? TJ_ADD : TJ_MAX, x, parts[1])
                         : tj_concat(b, parts, 2, pick(f, 0, tj_rank(x) - 1));
}

static tj_value *squashed(fixture *f, tj_builder *b, tj_value *x)
{
    x = tj_map(b, TJ_TANH, x);
    return pick(f, 0, 1) ? x : tj_map2(b, TJ_POW, x, tj_like(b, x, pick(f, 1, 4)));
}

static tj_value *reduced(fixture *f, tj_builder *b, tj_value *x)
{
    tj_value *peak = tj_reduce(b, TJ_MAX, x, (unsigned)pick(f, 0, (1 << tj_rank(x)) - 1));
    return pick(f, 0, 2) ? tj_sub(b, x, peak) : peak;
}

static tj_value *shifted(fixture *f, tj_builder *b, tj_value *x)
{
    int axis = pick(f, 0, tj_rank(x) - 1);
    tj_dims before = tj_repeated(b, 0, tj_rank(x)), after = before;
    before.at[axis] = tj_number(b->exprs, pick(f, 0, 2));
    tj_value *padded = TJ_APPLY(b, &tj_op_pad, TJ_IN(x),
                                TJ_WITH(TJ_LIST("before", before), TJ_LIST("after", after),
                                        TJ_TEXT("mode", pick(f, 0, 1) ? "edge" : "constant")));
    return tj_narrow(b, padded, axis, tj_number(b->exprs, 0), tj_dim(x, axis));
}

static tj_value *layer(fixture *f, tj_builder *b, tj_value *x)
{
    if (!tj_is_number(tj_dim(x, -1)))
        return x;
    tj_expr outputs = tj_number(b->exprs, pick(f, 1, 4));
    tj_value *w = random_constant(f, b, TJ_DIMS(tj_dim(x, -1), outputs));
    if (tj_rank(x) < 3 || pick(f, 0, 1))
        return tj_matmul(b, x, w);
    return TJ_APPLY(b, &tj_op_conv, TJ_IN(x, tj_with_rank(b, w, tj_rank(x))));
}

static tj_value *normalized(fixture *f, tj_builder *b, tj_value *x)
{
    int axis = pick(f, 0, 1) ? tj_rank(x) - 1 : pick(f, 0, tj_rank(x) - 1);
    if (!tj_is_number(tj_dim(x, axis)))
        return x;
    tj_value *in[5] = {x};
    for (int i = 1; i < TJ_COUNT(in); i++)
        in[i] = random_constant(f, b, TJ_DIMS(tj_dim(x, axis)));
    return TJ_APPLY(b, &tj_op_batchnorm, .in = in, .input_count = TJ_COUNT(in),
                    TJ_WITH(TJ_INT("axis", axis), TJ_FLOAT("eps", 3)));
}

static tj_graph *random_graph(fixture *f)
{
    static tj_value *(*const steps[])(fixture *, tj_builder *, tj_value *) = {
        transposed, transposed, reshaped, with_constant, with_constant, with_partner, with_partner,
        squashed,   reduced,    shifted,  layer,         layer,         normalized};
    tj_builder b = tj_builder_for(tj_graph_new(f->module));
    b.verbatim = true;
    tj_type type = {0};
    for (int rank = pick(f, 1, 4); rank; rank--)
        tj_dims_push(&type.shape,
                     pick(f, 0, 7) ? tj_number(f->exprs, pick(f, 1, 3)) : tj_symbol(f->exprs, "n"));
    tj_values made = {0};
    TJ_PUSH(&f->arena, made, tj_input(&b, "x", type));
    for (int count = pick(f, 2, 14); count; count--) {
        tj_value *x = made.at[pick(f, 0, 4) ? made.count - 1 : pick(f, 0, made.count - 1)];
        x = steps[pick(f, 0, TJ_COUNT(steps) - 1)](f, &b, x);
        TJ_PUSH(&f->arena, made, x);
    }
    tj_value *results[] = {made.at[made.count - 1], made.at[pick(f, 0, made.count - 1)]};
    assert_ok(tj_output(&b, results, NULL, pick(f, 1, 2)));
    return b.graph;
}

static void optimize_keeps_results_and_reaches_a_fixed_point(void **state)
{
    fixture *f = *state;
    for (int round = 0; round < ROUNDS; round++) {
        renew(f);
        tj_graph *original = random_graph(f), *graph = parse(f, tj_graph_text(original));
        assert_ok(tj_apply_flow(f->registry, graph, "optimize", TJ_REAPPLY_SINGLE));
        assert_same_results(f, graph, original);
        const char *once = tj_graph_text(graph);
        assert_ok(tj_apply_flow(f->registry, graph, "optimize", TJ_REAPPLY_SINGLE));
        assert_string_equal(tj_graph_text(graph), once);
    }
}

static bool has_body(const tj_node *node)
{
    return node->body;
}

static void expanding_into_atoms_keeps_results(void **state)
{
    fixture *f = *state;
    for (int round = 0; round < ROUNDS / 5; round++) {
        renew(f);
        tj_pass expand = {.name = "expand", .match = has_body, .transform = tj_expand};
        assert_ok(tj_register_pass(f->registry, &expand, NULL));
        tj_graph *original = random_graph(f), *graph = parse(f, tj_graph_text(original));
        assert_ok(tj_apply_pass(f->registry, graph, "expand"));
        assert_same_results(f, parse(f, tj_graph_text(graph)), original);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(optimize_keeps_results_and_reaches_a_fixed_point),
                                       TEST(expanding_into_atoms_keeps_results)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
