#include "support.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ir/interpret.h"
#include "jets/jets.h"
#include "ops/families.h"
#include "passes/passes.h"
#include "targets/cuda/tiles/tiles.h"

void renew(fixture *f)
{
    tj_arena_release(&f->arena);
    f->module = tj_module_new(&f->arena);
    f->exprs = &f->module->exprs;
    f->registry = tj_registry_new(&f->arena);
    assert_ok(tj_register_ops(f->registry));
    assert_ok(tj_register_passes(f->registry));
    assert_ok(tj_register_jets(f->registry));
    assert_ok(tj_tiles_register(f->registry));
}

int set_up(void **state)
{
    fixture *f = calloc(1, sizeof *f);
    f->parameter = *state;
    renew(f);
    *state = f;
    return 0;
}

int tear_down(void **state)
{
    fixture *f = *state;
    tj_arena_release(&f->arena);
    free(f);
    return 0;
}

const char *message_of(tj_status status)
{
    return status ? status->message : "";
}

void assert_contains(const char *text, const char *words)
{
    if (!strstr(text, words))
        fail_msg("\"%s\" lacks \"%s\"", text, words);
}

double uniform(fixture *f, double low, double high)
{
    uint64_t bits = tj_hash(&f->seed, sizeof f->seed, 0);
    f->seed++;
    return low + (high - low) * ldexp((double)(bits >> 11), -53);
}

int pick(fixture *f, int low, int high)
{
    return (int)floor(uniform(f, low, high + 1));
}

tj_graph *parse(fixture *f, const char *text)
{
    tj_graph *graph;
    assert_ok(tj_parse_graph(f->module, &f->registry->ops, text, &graph));
    return graph;
}

static void drop_blob(void *blob)
{
    tj_blob_drop(blob);
}

tj_tensor random_tensor(fixture *f, const tj_type *type, const int64_t *symbols)
{
    tj_tensor tensor = {.elem = type->elem, .rank = type->shape.count};
    for (int i = 0; i < tensor.rank; i++)
        tensor.dims[i] = tj_evaluate(type->shape.at[i], symbols);
    assert_ok(tj_tensor_allocate(&f->arena, &tensor));
    tj_defer(&f->arena, drop_blob, tensor.blob);
    bool is_whole = tj_is_integer(type->elem) || type->elem.kind == TJ_BOOL;
    for (int64_t i = 0; i < tj_tensor_count(&tensor); i++) {
        tj_cell cell = {.f = is_whole ? pick(f, 0, 2) : uniform(f, -2, 2)};
        cell = tj_convert(cell, TJ_ELEM(TJ_F64), tensor.elem);
        tj_store_cells(tensor.elem, tensor.blob->data, i, 1, 1, &cell);
    }
    return tensor;
}

tj_tensor *random_inputs(fixture *f, const tj_graph *graph)
{
    int64_t *symbols = TJ_NEW(&f->arena, int64_t, f->exprs->symbols.count);
    for (int i = 0; i < f->exprs->symbols.count; i++)
        symbols[i] = 3 + i;
    tj_tensor *inputs = TJ_NEW(&f->arena, tj_tensor, graph->inputs.count);
    for (int i = 0; i < graph->inputs.count; i++)
        inputs[i] = random_tensor(f, &graph->inputs.at[i]->type, symbols);
    return inputs;
}

tj_status interpret(fixture *f, const tj_graph *graph, const tj_tensor *inputs, tj_tensor **outputs)
{
    *outputs = TJ_NEW(&f->arena, tj_tensor, graph->output->input_count);
    TJ_TRY(tj_interpret(graph, inputs, *outputs, NULL));
    for (int i = 0; i < graph->output->input_count; i++)
        tj_defer(&f->arena, drop_blob, (*outputs)[i].blob);
    return TJ_OK;
}

const char *difference(fixture *f, const tj_tensor *got, const tj_tensor *wanted, double tolerance)
{
    if (!tj_elem_equal(got->elem, wanted->elem) || got->rank != wanted->rank
        || memcmp(got->dims, wanted->dims, (size_t)got->rank * sizeof(int64_t)) != 0)
        return "the types differ";
    double largest = 1;
    for (int64_t i = 0; i < tj_tensor_count(wanted); i++)
        if (isfinite(tj_tensor_at(wanted, i)))
            largest = fmax(largest, fabs(tj_tensor_at(wanted, i)));
    for (int64_t i = 0; i < tj_tensor_count(wanted); i++) {
        double x = tj_tensor_at(got, i), y = tj_tensor_at(wanted, i);
        if (x != y && !(isnan(x) && isnan(y)) && !(fabs(x - y) <= tolerance * largest))
            return tj_format(&f->arena, "element %lld is %.9g, not %.9g", (long long)i, x, y);
    }
    return NULL;
}

void assert_same_results(fixture *f, const tj_graph *got, const tj_graph *wanted)
{
    tj_tensor *inputs = random_inputs(f, wanted), *ours, *theirs;
    assert_ok(interpret(f, wanted, inputs, &theirs));
    assert_ok(interpret(f, got, inputs, &ours));
    for (int i = 0; i < wanted->output->input_count; i++) {
        const char *fault = difference(f, &ours[i], &theirs[i], 1e-5);
        if (fault)
            fail_msg("result %d: %s\n%s\nwas\n%s", i, fault, tj_graph_outline(got, 16),
                     tj_graph_outline(wanted, 16));
    }
}
