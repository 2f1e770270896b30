/* Every form of every registered jet, compiled for the CPU and for the GPU's simulator, against the
 * interpreter. All of them go into one graph for each set of sizes. Arguments name plugins, whose
 * jets are tested too. With TRIJET_TEST_GPU, a card takes the simulator's place. */
#include <math.h>
#include <stdlib.h>

#include "base/files.h"
#include "support.h"
#include "trijet/jet.h"
#include "trijet/trijet.h"

typedef struct {
    const char *sizes[3]; /* null for a random one */
    bool has_weights;     /* the float operands after the first are constants */
    char **plugins;
    bool is_for_gpu;
    const char *precision; /* null for the model's own */
} trial;

static void assert_done(trijet_error *error)
{
    assert_string_equal(error ? trijet_error_message(error) : "", "");
}

/* The sizes of a compiled model's inputs must be numbers or plain symbols. */
static bool can_be_fed(const tj_node *node)
{
    for (int i = 0; i < node->input_count; i++)
        for (int axis = 0; axis < tj_rank(node->in[i]); axis++)
            if (tj_dim(node->in[i], axis)->kind == TJ_EXPR_SUM
                && tj_dim(node->in[i], axis)->symbolic)
                return false;
    return true;
}

static tj_value *operand_like(fixture *f, tj_builder *b, const tj_value *formal, bool is_weight)
{
    if (!is_weight || !tj_is_float(formal->type.elem) || !tj_dims_static(tj_shape(formal)))
        return tj_input(b, tj_format(b->arena, "x%d", b->graph->inputs.count), formal->type);
    tj_tensor tensor = random_tensor(f, &formal->type, NULL);
    return tj_constant(b, &tensor);
}

static void add_form(fixture *f, tj_builder *b, const tj_jet *jet, const tj_form *form,
                     tj_values *results, tj_strings *names)
{
    const trial *t = f->parameter;
    const char *sizes[3], *numbers[3];
    for (int i = 0; i < 3; i++) {
        numbers[i] = tj_format(b->arena, "%d", pick(f, 1, i < 2 ? 9 : 40));
        sizes[i] = t->sizes[i] ? t->sizes[i] : numbers[i];
    }
    tj_node *node;
    if (tj_jet_example(f->registry, f->module, jet, form, sizes, &node) || !can_be_fed(node)) {
        assert_int_equal(*sizes[0], 'n'); /* only symbols may be refused, as by weights */
        assert_ok(tj_jet_example(f->registry, f->module, jet, form, numbers, &node));
    }
    tj_value **in = TJ_NEW(b->arena, tj_value *, node->input_count);
    tj_value **out = TJ_NEW(b->arena, tj_value *, node->output_count);
    for (int i = 0; i < node->input_count; i++)
        in[i] = operand_like(f, b, node->in[i], i && t->has_weights);
    tj_clone(b, node, in, out);
    for (int i = 0; i < node->output_count; i++) {
        TJ_PUSH(b->arena, *results, out[i]);
        TJ_PUSH(b->arena, *names,
                tj_format(b->arena, "%s %d, result %d, sizes %s %s %s", jet->name,
                          (int)(form - jet->forms), i, sizes[0], sizes[1], sizes[2]));
    }
}

static tj_graph *all_jets(fixture *f)
{
    tj_builder b = tj_builder_for(tj_graph_new(f->module));
    tj_values results = {0};
    tj_strings names = {0};
    for (int i = 0; i < f->registry->jets.count; i++)
        for (const tj_form *form = f->registry->jets.at[i]->forms; form->example; form++)
            add_form(f, &b, f->registry->jets.at[i], form, &results, &names);
    assert_ok(tj_output(&b, results.at, names.at, results.count));
    return b.graph;
}

static trijet_array *arrays_of(fixture *f, const tj_tensor *tensors, int count)
{
    trijet_array *arrays = TJ_NEW(&f->arena, trijet_array, count);
    for (int i = 0; i < count; i++) {
        arrays[i] =
            (trijet_array){tensors[i].elem.kind, tensors[i].rank, .data = tensors[i].blob->data};
        for (int axis = 0; axis < tensors[i].rank; axis++)
            arrays[i].dims[axis] = tensors[i].dims[axis];
    }
    return arrays;
}

/* Puts one NaN or infinity into about every other input, which leaves most results finite. */
static void spoil(fixture *f, const tj_graph *graph, const tj_tensor *inputs)
{
    static const float spoilers[] = {NAN, INFINITY, -INFINITY};
    for (int i = 0; i < graph->inputs.count; i++) {
        int place = pick(f, 0, (int)tj_tensor_count(&inputs[i]) - 1);
        if (inputs[i].elem.kind == TJ_F32 && pick(f, 0, 1))
            ((float *)inputs[i].blob->data)[place] = spoilers[pick(f, 0, 2)];
    }
}

static int count_faults(fixture *f, const tj_graph *graph, trijet_model *model, bool is_spoiled)
{
    int count = graph->output->input_count, faults = 0;
    tj_tensor *inputs = random_inputs(f, graph), *wanted,
              *got = TJ_NEW(&f->arena, tj_tensor, count);
    if (is_spoiled)
        spoil(f, graph, inputs);
    assert_ok(interpret(f, graph, inputs, &wanted));
    for (int i = 0; i < count; i++)
        got[i] =
            random_tensor(f,
                          &(tj_type){wanted[i].elem,
                                     .shape = tj_numbers(f->exprs, wanted[i].dims, wanted[i].rank)},
                          NULL);
    assert_done(
        trijet_run(model, arrays_of(f, inputs, graph->inputs.count), arrays_of(f, got, count)));
    for (int i = 0; i < count; i++) {
        const char *fault = difference(f, &got[i], &wanted[i],
                                       ((const trial *)f->parameter)->precision ? 6e-3 : 2e-5);
        if (fault)
            print_error("%s%s: %s\n", graph->output_names[i], is_spoiled ? ", spoiled" : "", fault);
        faults += fault != NULL;
    }
    return faults;
}

static void kernels_agree_with_formulas(void **state)
{
    fixture *f = *state;
    const trial *t = f->parameter;
    trijet_compiler *compiler;
    trijet_model *model;
    assert_done(trijet_compiler_new(&compiler));
    for (char **plugin = t->plugins; *plugin; plugin++)
        assert_done(trijet_add_plugin(compiler, *plugin));
    if (t->is_for_gpu)
        assert_done(
            trijet_set_option(compiler, "target", getenv("TRIJET_TEST_GPU") ? "cuda" : "cuda-sim"));
    if (t->precision)
        assert_done(trijet_set_option(compiler, "precision", t->precision));
    f->registry = trijet_registry(compiler);
    f->seed = tj_hash(&t->has_weights, 1, t->sizes[2] ? (uint64_t)*t->sizes[2] : 0);
    tj_graph *graph = all_jets(f);
    const char *path = tj_format(&f->arena, "%s/jets.tj", getenv("TRIJET_CACHE"));
    tj_bytes text = tj_bytes_of(tj_graph_text(graph));
    assert_ok(tj_replace_file(&f->arena, path, &text, 1));
    assert_done(trijet_compile(compiler, path, &model));
    int faults = count_faults(f, graph, model, false);
    /* Folded, an adapter has no two infinite products to cancel into NaN. */
    assert_ok(tj_apply_pass(f->registry, graph, "fold-lora"));
    for (int round = 0; round < (t->is_for_gpu ? 2 : 8); round++)
        faults += count_faults(f, graph, model, true);
    trijet_free(model);
    trijet_compiler_free(compiler);
    assert_int_equal(faults, 0);
}

int main(int count, char **words)
{
    char **plugins = count > 1 ? words + 1 : (char *[]){EXAMPLE_PLUGIN, NULL};
    trial ones = {{"1", "1", "1"}, false, plugins}, primes = {{"3", "7", "13"}, true, plugins},
          past_a_vector = {{"2", "17", "33"}, false, plugins}, random = {{NULL}, true, plugins},
          symbols = {{"n", "m", "17"}, true, plugins},
          gpu_symbols = {{"n", "m", "17"}, false, plugins, true},
          gpu_half = {{"3", "7", "13"}, true, plugins, true, "fp16"};
#define TRIAL(name)                                                    \
    {                                                                  \
#name, kernels_agree_with_formulas, set_up, tear_down, &(name) \
    }
    const struct CMUnitTest tests[] = {TRIAL(ones),    TRIAL(primes),  TRIAL(past_a_vector),
                                       TRIAL(random),  TRIAL(symbols), TRIAL(gpu_symbols),
                                       TRIAL(gpu_half)};
    if (getenv("TRIJET_TEST_FILTER"))
        cmocka_set_test_filter(getenv("TRIJET_TEST_FILTER"));
    tj_arena arena = {0};
    const char *cache;
    if (tj_temporary_folder(&arena, NULL, &cache) || setenv("TRIJET_CACHE", cache, 1) != 0)
        return 1;
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    tj_arena_release(&arena);
    return failures;
}
