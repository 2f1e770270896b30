/* Passes, flows and the registry. */
#include <string.h>

#include "support.h"

static const char chain[] = "%0 = input : f32[2]  %1 = neg %0  %2 = exp %1  output %2";

static const char *operators(fixture *f, const tj_graph *graph)
{
    tj_strings names = {0};
    TJ_EACH_NODE(node, graph)
        if (node->op != &tj_op_input && node != graph->output)
            TJ_PUSH(&f->arena, names, node->op->name);
    return tj_join(&f->arena, &names, " ");
}

static const char *history(fixture *f)
{
    tj_text text = {.arena = &f->arena};
    for (int i = 0; i < f->module->history.count; i++) {
        const tj_flow_record *record = &f->module->history.at[i];
        tj_print(&text, "%s(", record->flow);
        for (int k = 0; k < record->passes.count; k++)
            tj_print(&text, "%s%s:%d", k ? " " : "", record->passes.at[k].pass,
                     record->passes.at[k].count);
        tj_print(&text, ")");
    }
    return tj_string(&text);
}

static tj_status change_function(tj_builder *b, tj_node *node)
{
    const tj_op *to = b->graph->module->pass->data;
    return tj_replace(b, node, TJ_APPLY(b, to, TJ_IN(node->in[0])));
}

/* Registers "neg-to-abs" and the like. */
static void add_change(fixture *f, tj_fn from, tj_fn to)
{
    tj_pass pass = {.name =
                        tj_format(&f->arena, "%s-to-%s", tj_op_map[from].name, tj_op_map[to].name),
                    .root = &tj_op_map[from],
                    .transform = change_function,
                    .data = (void *)&tj_op_map[to]};
    assert_ok(tj_register_pass(f->registry, &pass, NULL));
}

static void add_flow(fixture *f, const char *name, const char *const *passes,
                     const char *const *required)
{
    tj_flow flow = {.name = name, .passes = passes, .required = required};
    assert_ok(tj_register_flow(f->registry, &flow, NULL));
}

static const char *after_flow(fixture *f, const char *flow)
{
    tj_graph *graph = parse(f, chain);
    assert_ok(tj_apply_flow(f->registry, graph, flow, TJ_REAPPLY_SINGLE));
    return operators(f, graph);
}

static const char *passes_of(fixture *f, const char *flow)
{
    tj_strings passes = tj_flow_passes(f->registry, tj_find_flow(f->registry, flow), &f->arena);
    return tj_join(&f->arena, &passes, " ");
}

static tj_status mark(tj_builder *b, tj_node *node)
{
    tj_annotate(node, *tj_option(b->graph, "level"));
    return TJ_OK;
}

static const tj_attr mark_options[] = {{.name = "level", .kind = TJ_ATTR_FLOAT, .f = 1}};
static const tj_pass marker = {
    .name = "mark", .transform = mark, .options = mark_options, .option_count = 1};

static bool reads_an_input(const tj_node *node)
{
    return node->input_count && tj_is(node->in[0], &tj_op_input);
}

static int marked_nodes(fixture *f, tj_pass pass, const char *name)
{
    pass.name = name;
    assert_ok(tj_register_pass(f->registry, &pass, NULL));
    tj_graph *graph = parse(f, chain);
    assert_ok(tj_apply_pass(f->registry, graph, name));
    int count = 0;
    TJ_EACH_NODE(node, graph)
        count += tj_note(node, "level") != NULL;
    return count;
}

static void passes_are_global_conditional_or_per_operator(void **state)
{
    tj_pass conditional = marker, per_operator = marker;
    conditional.match = reads_an_input;
    per_operator.root = &tj_op_map[TJ_EXP];
    assert_int_equal(marked_nodes(*state, marker, "global"), 4);
    assert_int_equal(marked_nodes(*state, conditional, "conditional"), 1);
    assert_int_equal(marked_nodes(*state, per_operator, "per-operator"), 1);
}

static tj_status count_runs(tj_builder *b, tj_graph *graph)
{
    ++*(int *)graph->module->pass->data;
    return b->status;
}

static void a_whole_model_pass_runs_once_unless_it_repeats(void **state)
{
    fixture *f = *state;
    int once = 0, repeated = 0;
    tj_pass pass = {.name = "once", .transform_graph = count_runs, .data = &once};
    assert_ok(tj_register_pass(f->registry, &pass, NULL));
    pass = (tj_pass){"again", .transform_graph = count_runs, .repeats = true, .data = &repeated};
    assert_ok(tj_register_pass(f->registry, &pass, NULL));
    add_change(f, TJ_NEG, TJ_ABS);
    add_flow(f, "flow", TJ_NAMES("once", "again", "neg-to-abs"), NULL);
    assert_string_equal(after_flow(f, "flow"), "abs exp");
    assert_int_equal(once, 1);
    assert_int_equal(repeated, 2);
}

static void options_are_set_and_read(void **state)
{
    fixture *f = *state;
    assert_ok(tj_register_pass(f->registry, &marker, NULL));
    assert_ok(tj_configure(f->registry, "mark", TJ_INT("level", 3)));
    assert_true(tj_find_pass(f->registry, "mark")->options[0].f == 3);
    assert_true(mark_options[0].f == 1);
    tj_graph *graph = parse(f, chain);
    assert_ok(tj_apply_pass(f->registry, graph, "mark"));
    assert_true(tj_note(graph->first, "level")->f == 3);
    assert_fails(tj_configure(f->registry, "mark", TJ_INT("depth", 3)), "no option \"depth\"");
    assert_fails(tj_configure(f->registry, "mark", TJ_TEXT("level", "x")), "another kind");
    assert_fails(tj_configure(f->registry, "nothing", TJ_INT("level", 3)), "unknown pass");
}

static void names_get_their_target_and_are_unique(void **state)
{
    fixture *f = *state;
    tj_pass prefixed = marker;
    prefixed.name = "cpu:mark";
    assert_ok(tj_register_pass(f->registry, &marker, "cpu"));
    assert_ok(tj_register_pass(f->registry, &marker, NULL));
    assert_non_null(tj_find_pass(f->registry, "cpu:mark"));
    assert_fails(tj_register_pass(f->registry, &prefixed, "cpu"), "\"cpu:mark\" is already");
    assert_ok(tj_register_flow(f->registry, &(tj_flow){.name = "cpus"}, "cpu"));
    assert_non_null(tj_find_flow(f->registry, "cpu:cpus"));
    assert_fails(tj_register_flow(f->registry, &(tj_flow){.name = "optimize"}, NULL), "already");
    assert_fails(tj_register_op(f->registry, &tj_op_dense), "already");
    assert_fails(tj_register_pass(f->registry, &(tj_pass){.name = "idle"}, NULL), "needs either");
}

static void order_is_priority(void **state)
{
    fixture *f = *state;
    add_change(f, TJ_NEG, TJ_ABS);
    add_change(f, TJ_NEG, TJ_SIN);
    add_change(f, TJ_EXP, TJ_NEG);
    add_flow(f, "one", TJ_NAMES("neg-to-abs", "neg-to-sin"), NULL);
    add_flow(f, "two", TJ_NAMES("neg-to-sin", "exp-to-neg", "neg-to-abs"), NULL);
    assert_string_equal(after_flow(f, "one"), "abs exp");
    assert_string_equal(after_flow(f, "two"), "sin sin");
    assert_string_equal(history(f), "one(neg-to-abs:1)two(neg-to-sin:2 exp-to-neg:1)");
}

static void list_changes(const tj_registry *registry, tj_arena *arena, tj_strings *passes)
{
    for (int i = 0; i < registry->pass_names.count; i++)
        if (strstr(registry->pass_names.at[i], "-to-"))
            TJ_PUSH(arena, *passes, registry->pass_names.at[i]);
}

static void flows_gain_and_lose_passes(void **state)
{
    fixture *f = *state;
    tj_flow dynamic = {.name = "dynamic", .list_passes = list_changes};
    assert_ok(tj_register_flow(f->registry, &dynamic, NULL));
    add_change(f, TJ_NEG, TJ_ABS);
    assert_ok(tj_flow_add(f->registry, "dynamic", "dead-code", "neg-to-abs"));
    add_change(f, TJ_EXP, TJ_SIN);
    assert_string_equal(passes_of(f, "dynamic"), "dead-code neg-to-abs exp-to-sin");
    assert_ok(tj_flow_remove(f->registry, "dynamic", "neg-to-abs"));
    assert_string_equal(after_flow(f, "dynamic"), "neg sin");

    add_flow(f, "fixed", TJ_NAMES("neg-to-abs", "dead-code"), NULL);
    assert_ok(tj_flow_add(f->registry, "fixed", "exp-to-sin", NULL));
    assert_ok(tj_flow_remove(f->registry, "fixed", "dead-code"));
    assert_string_equal(passes_of(f, "fixed"), "neg-to-abs exp-to-sin");
    assert_fails(tj_flow_remove(f->registry, "fixed", "dead-code"), "has no pass \"dead-code\"");
    assert_fails(tj_flow_add(f->registry, "fixed", "nothing", NULL), "unknown pass");
    assert_fails(tj_flow_add(f->registry, "nothing", "dead-code", NULL), "unknown flow");
}

static void requirements_run_first_and_once(void **state)
{
    fixture *f = *state;
    add_flow(f, "base", NULL, NULL);
    add_flow(f, "left", NULL, TJ_NAMES("base"));
    add_flow(f, "right", NULL, TJ_NAMES("base"));
    add_flow(f, "top", NULL, TJ_NAMES("left", "right"));
    const char *whole = "base()left()right()top()";
    const char *const added[] = {
        [TJ_REAPPLY_SINGLE] = "top()", [TJ_REAPPLY_ALL] = whole, [TJ_REAPPLY_NONE] = ""};
    tj_graph *graph = parse(f, chain);
    for (int mode = 0; mode < TJ_COUNT(added); mode++) {
        f->module->history.count = 0;
        assert_ok(tj_apply_flow(f->registry, graph, "top", mode));
        assert_ok(tj_apply_flow(f->registry, graph, "top", mode));
        assert_string_equal(history(f), tj_format(&f->arena, "%s%s", whole, added[mode]));
    }
}

static void a_cycle_of_requirements_is_named(void **state)
{
    fixture *f = *state;
    add_flow(f, "top", NULL, TJ_NAMES("a"));
    add_flow(f, "a", NULL, TJ_NAMES("b"));
    add_flow(f, "b", NULL, TJ_NAMES("a"));
    add_flow(f, "lost", TJ_NAMES("nothing"), NULL);
    tj_graph *graph = parse(f, chain);
    assert_fails(tj_apply_flow(f->registry, graph, "top", TJ_REAPPLY_ALL), "cycle: a -> b -> a");
    assert_fails(tj_apply_flow(f->registry, graph, "c", TJ_REAPPLY_ALL), "unknown flow \"c\"");
    assert_fails(tj_apply_flow(f->registry, graph, "lost", TJ_REAPPLY_ALL),
                 "flow lost: unknown pass \"nothing\"");
}

static void passes_that_undo_each_other_are_named(void **state)
{
    fixture *f = *state;
    add_change(f, TJ_EXP, TJ_COS);
    add_change(f, TJ_NEG, TJ_ABS);
    add_change(f, TJ_ABS, TJ_NEG);
    add_change(f, TJ_EXP, TJ_EXP);
    add_flow(f, "flow", TJ_NAMES("exp-to-cos", "neg-to-abs", "abs-to-neg"), NULL);
    tj_text text = {.arena = &f->arena};
    tj_print(&text, "%%0 = input : f32[2] %%1 = exp %%0\n");
    for (int i = 1; i < 200; i++) {
        tj_print(&text, "%%%d = neg %%%d\n", i + 1, i);
        if (i == 1 || i == 199)
            assert_fails(
                tj_apply_flow(f->registry,
                              parse(f, tj_format(&f->arena, "%s output %%%d", text.chars, i + 1)),
                              "flow", TJ_REAPPLY_ALL),
                "the passes \"neg-to-abs\" and \"abs-to-neg\" keep undoing each other");
    }
    assert_fails(tj_apply_pass(f->registry, parse(f, chain), "exp-to-exp"),
                 "\"exp-to-exp\" keeps rewriting");
}

static tj_status change_type(tj_builder *b, tj_node *node)
{
    return tj_replace(b, node, tj_cast(b, node->in[0], TJ_ELEM(TJ_I8)));
}

static void a_failure_names_flow_pass_and_node(void **state)
{
    fixture *f = *state;
    tj_pass pass = {.name = "wrong", .root = &tj_op_map[TJ_NEG], .transform = change_type};
    assert_ok(tj_register_pass(f->registry, &pass, NULL));
    add_flow(f, "flow", TJ_NAMES("wrong"), NULL);
    tj_graph *graph = parse(f, "%0 = input : f32[2]  %1 = neg %0 @\"minus\"  output %1");
    assert_fails(tj_apply_flow(f->registry, graph, "flow", TJ_REAPPLY_ALL),
                 "flow flow: pass wrong: node \"minus\": cannot replace f32[2] by i8[2]");
}

static void edits_keep_the_graph_valid(void **state)
{
    fixture *f = *state;
    tj_graph *graph = parse(f, chain);
    tj_value *x = graph->inputs.at[0];
    tj_builder b = tj_builder_for(graph);
    assert_ok(tj_insert_after(&b, x, tj_mul(&b, tj_map(&b, TJ_SIN, x), x)));
    assert_fails(tj_verify(graph), "not defined before it");
    assert_ok(tj_sort(graph));
    assert_string_equal(operators(f, graph), "sin mul neg exp");
    assert_int_equal(x->use_count, 2);

    tj_node *last = graph->output->in[0]->node;
    assert_ok(tj_remove(&b, last->in[0]->node));
    assert_ok(tj_split(&b, last, &tj_op_map[TJ_COS], (tj_args){0}, &tj_op_map[TJ_ADD],
                       (tj_args){TJ_IN(x)}));
    assert_string_equal(operators(f, graph), "sin mul cos add");

    b = tj_builder_at(graph->output->in[0]->node);
    assert_ok(tj_replace_value(&b, graph->output->in[0], tj_mul(&b, x, x)));
    assert_ok(tj_set_operand(&b, graph->output, 0, tj_map(&b, TJ_ABS, x)));
    assert_string_equal(operators(f, graph), "abs");
    assert_ptr_equal(x->uses->node, graph->output->in[0]->node);
    assert_ok(tj_verify(graph));
    assert_fails(tj_remove(&b, x->node), "cannot be removed");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(passes_are_global_conditional_or_per_operator),
        TEST(a_whole_model_pass_runs_once_unless_it_repeats),
        TEST(options_are_set_and_read),
        TEST(names_get_their_target_and_are_unique),
        TEST(order_is_priority),
        TEST(flows_gain_and_lose_passes),
        TEST(requirements_run_first_and_once),
        TEST(a_cycle_of_requirements_is_named),
        TEST(passes_that_undo_each_other_are_named),
        TEST(a_failure_names_flow_pass_and_node),
        TEST(edits_keep_the_graph_valid),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
