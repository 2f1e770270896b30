/* What callers of an emulator see: ports, counts, traces, errors, and the saved library. */
#include <math.h>

#include "base/files.h"
#include "base/process.h"
#include "emulator_rig.h"
#include "targets/fpga/fixed_graph.h"

static const char scaler[] =
    "%x = input \"x\" : f32[1,2]\n"
    "%i = input \"i\" : i32[]\n"
    "%0 = cast %x {to = fixed<60,4>, !limit = 1}\n"
    "%1 = call %0 (\n"
    "  %a = input : fixed<60,4>[1,2]\n"
    "  %b = mul %a, fixed<3,3>(2)\n"
    "  %c = cast %b {to = fixed<60,4,down,saturate>, !watch = 0, !role = \"result\"}\n"
    "  output %c\n"
    ") @\"twice\"\n"
    "%2 = cast %1 {to = f32}\n"
    "%3 = cast %i {to = fixed<8,8>}\n"
    "%4 = lookup fixed<8,8>([10, 20, 30]), %3 @\"table\"\n"
    "%5 = cast %4 {to = i16}\n"
    "output %2 \"y\", %5 \"entry\"";

static trijet_model *compile_scaler(fixture *f)
{
    tj_graph *graph = parse(f, scaler);
    tj_annotate(graph->output->in[0]->node->in[0]->node, TJ_INT("trace", 1));
    return compile_emulator(f, tj_graph_text(graph), "native");
}

typedef struct {
    double x[2];
    int32_t i;
    float y[2];
    int16_t entry;
    int64_t overflows;
    double trace[2];
} exchange;

static trijet_error *run_scaler(trijet_model *model, exchange *e)
{
    const trijet_array in[] = {{TRIJET_F64, 2, {1, 2}, e->x}, {TRIJET_I32, 1, {1}, &e->i}};
    const trijet_array out[] = {{TRIJET_F32, 2, {1, 2}, e->y}, {TRIJET_I16, 1, {1}, &e->entry}};
    return trijet_emulate(model, in, out, &e->overflows, (double *[]){e->trace});
}

static void runs_give_counts_traces_and_reasons(void **state)
{
    fixture *f = *state;
    assert_ok(tj_register_fixed_ops(f->registry));
    trijet_model *model = compile_scaler(f);
    int count;
    assert_string_equal(trijet_watches(model, &count)->layer, "twice");
    assert_string_equal(trijet_traces(model, &count)->name, "twice");

    /* A float would have lost the last bit of the input, and a double that of the output's tie. */
    exchange e = {{0.5 + 0x1p-25 + 0x1p-53, -5}, 2};
    assert_done(run_scaler(model, &e));
    assert_true(e.y[0] == 1 + 0x1p-23F && e.y[1] == -8 && e.entry == 30 && e.overflows == 1);
    assert_true(e.trace[0] == 2 * e.x[0] && e.trace[1] == -8);

    assert_refused(run_scaler(model, &(exchange){{1, 40}}),
                   "input \"x\" has the value 40, outside");
    assert_refused(run_scaler(model, &(exchange){{1, 40}}), "give it the type fixed<63,7");
    assert_refused(run_scaler(model, &(exchange){{NAN, 0}}), "input \"x\" has a NaN");
    assert_refused(run_scaler(model, &(exchange){.i = 3}), "\"table\": an index is out of range");
}

static void floats_give_what_doubles_give(void **state)
{
    fixture *f = *state;
    enum { COUNT = 70, SIZE = 21 };
    const tj_graph *graph = parse(f, "%x = input : f32[21]\n"
                                     "%0 = cast %x {to = fixed<12,2,half_even,saturate>}\n"
                                     "%1 = cast %0 {to = f32}\n"
                                     "output %1");
    trijet_model *model = compile_emulator(f, tj_graph_text(graph), "native");
    float x[COUNT * SIZE], y[COUNT * SIZE];
    double doubles[COUNT * SIZE];
    for (int i = 0; i < COUNT * SIZE; i++)
        doubles[i] = x[i] = (float)uniform(f, -3, 3);
    assert_done(trijet_run(model, &(trijet_array){TRIJET_F32, 2, {COUNT, SIZE}, x},
                           &(trijet_array){TRIJET_F32, 2, {COUNT, SIZE}, y}));
    const double *wanted = *interpret_samples(f, &(samples){graph, COUNT, doubles});
    for (int i = 0; i < COUNT * SIZE; i++)
        assert_true(y[i] == wanted[i]);
}

static void any_batch_runs_on_threads(void **state)
{
    fixture *f = *state;
    enum { MANY = 100003 };
    const tj_graph *graph = parse(f, "%x = input : f32[1]\n"
                                     "%0 = cast %x {to = ufixed<16,16>, !watch = 0}\n"
                                     "%1 = cast %0 {to = f32}\n"
                                     "output %1");
    trijet_model *model = compile_emulator(f, tj_graph_text(graph), "native");
    double *x = TJ_NEW(&f->arena, double, MANY);
    for (int i = 0; i < MANY; i++)
        x[i] = i;
    const int64_t counts[] = {MANY, 0, 1, 32};
    for (int i = 0; i < TJ_COUNT(counts); i++) {
        int64_t overflows;
        const double *y = *emulate_samples(f, model, &(samples){graph, counts[i], x}, &overflows);
        assert_int_equal(overflows, tj_max(counts[i] - 65536, 0));
        for (int k = 0; k < counts[i]; k++)
            assert_true(y[k] == k % 65536);
    }
}

static void a_saved_emulator_stands_alone(void **state)
{
    static const char program[] =
        "#include \"model.h\"\n"
        "int main() {\n"
        "    model_t *m; model_workspace_t *w;\n"
        "    if (model_load(\"model.weights\", &m) || model_workspace_new(m, &w)) return 1;\n"
        "    float x[] = {1.5, 7}, y[2]; int32_t i = 1; int16_t entry; int64_t one = 1, count;\n"
        "    const void *in[] = {x, &i}; void *out[] = {y, &entry};\n"
        "    if (model_run(w, &one, in, out) || y[0] != 3 || entry != 20) return 2;\n"
        "    return model_emulate(w, &one, in, out, nullptr, &count, nullptr) || count != 1;\n"
        "}\n";
    fixture *f = *state;
    assert_ok(tj_register_fixed_ops(f->registry));
    const tj_bytes text = tj_bytes_of(program);
    const char *folder,
        *words[] = {tj_find_program(&f->arena, "sh"), "-c",
                    "make libmodel.a && c++ main.cpp libmodel.a -pthread && ./a.out", NULL};
    assert_ok(tj_temporary_folder(&f->arena, NULL, &folder));
    assert_done(trijet_save(compile_scaler(f), folder));
    assert_ok(tj_write_file(&f->arena, tj_path(&f->arena, folder, "main.cpp"), 0600, &text, 1));
    assert_ok(
        tj_run_commands(&f->arena, folder, &(tj_strings){words, TJ_COUNT(words)}, 1, NULL, ""));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(runs_give_counts_traces_and_reasons),
        TEST(floats_give_what_doubles_give),
        TEST(any_batch_runs_on_threads),
        TEST(a_saved_emulator_stands_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
