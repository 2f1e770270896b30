/* trijet.h: what only a caller in C can do, or get wrong. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "driver/error.h"
#include "support.h"

#define assert_done(call) assert_ok(tj_status_of(&f->arena, call))
#define assert_refused(call, words) assert_fails(tj_status_of(&f->arena, call), words)

enum { ROWS = 500, CALLERS = 4 };

static const char square[] = "%0 = input \"x\" : f32[n,2]  %1 = mul %0, %0  %2 = neg %1  "
                             "output %2 \"y\"";

typedef struct {
    const char *folder, *source;
    trijet_compiler *compiler;
} project;

static void free_compiler(void *compiler)
{
    trijet_compiler_free(compiler);
}

static void free_model(void *model)
{
    trijet_free(model);
}

static project new_project(fixture *f)
{
    project p;
    tj_bytes text = tj_bytes_of(square);
    assert_ok(tj_temporary_folder(&f->arena, NULL, &p.folder));
    setenv("TRIJET_CACHE", p.folder, 1);
    p.source = tj_path(&f->arena, p.folder, "square.tj");
    assert_ok(tj_write_file(&f->arena, p.source, 0600, &text, 1));
    assert_done(trijet_compiler_new(&p.compiler));
    tj_defer(&f->arena, free_compiler, p.compiler);
    return p;
}

static trijet_model *compile(fixture *f, const project *p)
{
    trijet_model *model;
    assert_done(trijet_compile(p->compiler, p->source, &model));
    tj_defer(&f->arena, free_model, model);
    return model;
}

static float answer_for_3(fixture *f, trijet_model *model)
{
    float x[2] = {3, 3}, y[2];
    assert_done(trijet_run(model, &(trijet_array){TRIJET_F32, 2, {1, 2}, x},
                           &(trijet_array){TRIJET_F32, 2, {1, 2}, y}));
    return y[1];
}

static void describes_its_ports(void **state)
{
    fixture *f = *state;
    project p = new_project(f);
    trijet_model *model = compile(f, &p);
    int count, index;
    const trijet_port *x = trijet_inputs(model, &count);
    assert_true(count == 1 && x->rank == 2 && x->dims[0] == -1 && x->dims[1] == 2);
    assert_string_equal(x->dim_names[0], "n");
    assert_string_equal(trijet_outputs(model, &count)->name, "y");
    assert_done(trijet_find_input(model, "x", &index));
    assert_int_equal(index, 0);
    trijet_array y;
    assert_done(trijet_output_shapes(model, &(trijet_array){TRIJET_F32, 2, {7, 2}}, &y));
    assert_int_equal(trijet_array_bytes(&y), 7 * 2 * 4);
    assert_true(trijet_array_bytes(&(trijet_array){TRIJET_F32, 2, {INT64_MAX, 9}}) == SIZE_MAX);
}

static void checks_every_array(void **state)
{
    fixture *f = *state;
    project p = new_project(f);
    trijet_model *model = compile(f, &p);
    float data[4] = {0};
    const trijet_array good = {TRIJET_F32, 2, {1, 2}, data};
    const struct {
        trijet_array x, y;
        const char *message;
    } cases[] = {
        {{TRIJET_I32, 2, {1, 2}, data}, good, "input \"x\" must be float32[n, 2], but is int32"},
        {{TRIJET_F32, -1, {0}, data}, good, "an array of rank -1"},
        {{TRIJET_F32, 2, {-1, 2}, data}, good, "where n is from 0 to 2147483647"},
        {{TRIJET_F32, 2, {INT64_C(1) << 31, 2}, data}, good, "where n is from 0 to 2147483647"},
        {{TRIJET_F32, 2, {1, 2}}, good, "input \"x\" has no data"},
        {{TRIJET_F32, 2, {2, 2}, data}, good, "output \"y\" must be float32[2, 2], but is"},
        {good, {TRIJET_F32, 2, {1, 2}}, "output \"y\" has no data"},
    };
    for (int i = 0; i < TJ_COUNT(cases); i++)
        assert_refused(trijet_run(model, &cases[i].x, &cases[i].y), cases[i].message);
    assert_true(answer_for_3(f, model) == -9);
}

typedef struct {
    pthread_t thread;
    trijet_model *model;
    int rows, faults;
} caller;

static void *call_repeatedly(void *argument)
{
    caller *c = argument;
    float x[2 * ROWS], y[2 * ROWS];
    for (int round = 0; round < 1000; round++) {
        for (int i = 0; i < 2 * c->rows; i++)
            x[i] = (float)(round + c->rows);
        trijet_error *error = trijet_run(c->model, &(trijet_array){TRIJET_F32, 2, {c->rows, 2}, x},
                                         &(trijet_array){TRIJET_F32, 2, {c->rows, 2}, y});
        for (int i = 0; i < 2 * c->rows; i++)
            c->faults += error || y[i] != -x[i] * x[i];
        trijet_error_free(error);
    }
    return NULL;
}

static void serves_many_threads(void **state)
{
    fixture *f = *state;
    project p = new_project(f);
    trijet_model *model = compile(f, &p);
    caller callers[CALLERS];
    for (int i = 0; i < CALLERS; i++) {
        callers[i] = (caller){.model = model, .rows = ROWS - 100 * i};
        assert_int_equal(pthread_create(&callers[i].thread, NULL, call_repeatedly, &callers[i]), 0);
    }
    for (int i = 0; i < CALLERS; i++) {
        pthread_join(callers[i].thread, NULL);
        assert_int_equal(callers[i].faults, 0);
    }
}

static void saves_and_loads(void **state)
{
    fixture *f = *state;
    project p = new_project(f);
    const char *out = tj_path(&f->arena, p.folder, "out");
    trijet_model *model = compile(f, &p), *loaded;
    assert_refused(trijet_load(out, &loaded), "No such file");
    assert_null(loaded);
    assert_done(trijet_save(model, out));
    assert_done(trijet_load(out, &loaded));
    tj_defer(&f->arena, free_model, loaded);
    assert_true(answer_for_3(f, loaded) == -9);
    assert_string_equal(trijet_explain(loaded), trijet_explain(model));
}

static void count_report(void *reports, const char *stage, int done, int total)
{
    assert_true(*stage && done <= total);
    ++*(int *)reports;
}

static tj_status drop_node(tj_builder *b, tj_node *node)
{
    return tj_remove(b, node);
}

static void a_changed_registry_skips_the_cache(void **state)
{
    fixture *f = *state;
    project p = new_project(f);
    int reports = 0;
    compile(f, &p);
    trijet_on_progress(p.compiler, count_report, &reports);
    assert_true(answer_for_3(f, compile(f, &p)) == -9);
    assert_int_equal(reports, 0);
    tj_registry *registry = trijet_registry(p.compiler);
    tj_pass pass = {.name = "drop-neg", .root = &tj_op_map[TJ_NEG], .transform = drop_node};
    assert_ok(tj_register_pass(registry, &pass, NULL));
    assert_ok(tj_flow_add(registry, "optimize", "drop-neg", NULL));
    assert_true(answer_for_3(f, compile(f, &p)) == 9);
    assert_true(reports > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(describes_its_ports),
        TEST(checks_every_array),
        TEST(serves_many_threads),
        TEST(saves_and_loads),
        TEST(a_changed_registry_skips_the_cache),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
