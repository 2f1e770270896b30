/* Runs one file of tests/ir; docs/passes.md describes them. Besides its expectation, each case
 * checks that its text round-trips, and that a rewrite keeps the interpreter's results. */
#include <stdio.h>
#include <string.h>

#include "support.h"

typedef struct {
    const char *action, *subject; /* the file's first line */
    const char *name, *expectation;
    tj_text graph, given, expected;
} test_case;

static bool starts_with(const char *line, const char *word)
{
    size_t length = strlen(word);
    return !strncmp(line, word, length) && (!line[length] || line[length] == ' ');
}

static const char *after_word(const char *line)
{
    line += strcspn(line, " ");
    return line + strspn(line, " ");
}

static void assert_same_text(const char *got, const char *wanted)
{
    if (strcmp(got, wanted) != 0)
        fail_msg("got\n%swanted\n%s", got, wanted);
}

/* Replaces a graph by one that has its results as constants. */
static tj_status evaluate(fixture *f, const test_case *c, tj_graph **graph)
{
    tj_tensor *inputs = NULL, *outputs;
    if (c->given.length)
        assert_ok(interpret(f, parse(f, tj_string(&c->given)), NULL, &inputs));
    TJ_TRY(interpret(f, *graph, inputs, &outputs));
    tj_builder b = tj_builder_for(tj_graph_new(f->module));
    tj_values results = {0};
    for (int i = 0; i < (*graph)->output->input_count; i++)
        TJ_PUSH(&f->arena, results, tj_constant(&b, &outputs[i]));
    *graph = b.graph;
    return tj_output(&b, results.at, NULL, results.count);
}

static tj_status perform(fixture *f, const test_case *c, tj_graph **graph)
{
    TJ_TRY(tj_parse_graph(f->module, &f->registry->ops, tj_string(&c->graph), graph));
    assert_ok(tj_verify(*graph));
    tj_graph *original = parse(f, tj_graph_text(*graph));
    assert_same_text(tj_graph_text(original), tj_graph_text(*graph));
    if (starts_with(c->action, "print"))
        return TJ_OK;
    if (starts_with(c->action, "interpret"))
        return evaluate(f, c, graph);
    TJ_TRY(starts_with(c->action, "flow")
               ? tj_apply_flow(f->registry, *graph, c->subject, TJ_REAPPLY_SINGLE)
               : tj_apply_pass(f->registry, *graph, c->subject));
    assert_same_results(f, *graph, original);
    return TJ_OK;
}

static void run_case(void **state)
{
    fixture *f = *state;
    const test_case *c = f->parameter;
    assert_non_null(c->expectation);
    tj_graph *graph;
    tj_status status = perform(f, c, &graph);
    if (starts_with(c->expectation, "error")) {
        assert_fails(status, after_word(c->expectation));
        return;
    }
    assert_ok(status);
    const char *text =
        tj_string(starts_with(c->expectation, "unchanged") ? &c->graph : &c->expected);
    assert_same_text(tj_graph_text(graph), tj_graph_text(parse(f, text)));
}

typedef TJ_VEC(struct CMUnitTest) unit_tests;

static unit_tests read_cases(tj_arena *arena, FILE *file)
{
    unit_tests tests = {0};
    const char *action = NULL;
    test_case *c = NULL;
    tj_text *section = NULL, empty = {.arena = arena};
    for (char buffer[1024]; fgets(buffer, sizeof buffer, file);) {
        const char *line = tj_copy(arena, buffer, strcspn(buffer, "\n"));
        action = action ? action : line;
        if (starts_with(line, "case")) {
            c = TJ_NEW(arena, test_case, 1);
            *c = (test_case){action, after_word(action), after_word(line), NULL, empty, empty,
                             empty};
            TJ_PUSH(arena, tests, (struct CMUnitTest){c->name, run_case, set_up, tear_down, c});
            section = &c->graph;
        } else if (c && starts_with(line, "given")) {
            section = &c->given;
        } else if (c && starts_with(line, "expect")) {
            c->expectation = after_word(line);
            section = &c->expected;
        } else if (section) {
            tj_print(section, "%s\n", line);
        }
    }
    return tests;
}

int main(int argc, char **argv)
{
    FILE *file = argc == 2 ? fopen(argv[1], "r") : NULL;
    if (!file)
        return fputs("usage: run_cases FILE\n", stderr), 2;
    tj_arena arena = {0};
    unit_tests tests = read_cases(&arena, file);
    fclose(file);
    int failures = _cmocka_run_group_tests(argv[1], tests.at, (size_t)tests.count, NULL, NULL);
    tj_arena_release(&arena);
    return failures || !tests.count;
}
