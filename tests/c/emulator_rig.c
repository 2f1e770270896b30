#include "emulator_rig.h"

#include <math.h>
#include <string.h>

#include "base/files.h"
#include "driver/compiler.h"
#include "driver/emulation.h"

tj_elem fixed_type(int width, int fraction, bool is_unsigned)
{
    return (tj_elem){TJ_FIXED, (uint8_t)width, (int16_t)(width - fraction), is_unsigned};
}

void add_pieces(tj_builder *b, tj_value *x, tj_values *outputs)
{
    tj_elem type = x->type.elem;
    for (int low = 0; low < type.width; low += PIECE_BITS) {
        int bits = (int)tj_min(PIECE_BITS, type.width - low);
        tj_value *piece = tj_cast(b, x, fixed_type(bits, type.width - type.integer - low, true));
        TJ_PUSH(b->arena, *outputs, tj_cast(b, piece, TJ_ELEM(TJ_F64)));
    }
}

int64_t values_in_output(const samples *s, int output)
{
    return s->count * tj_count(s->graph->output->in[output])->number;
}

static double **new_outputs(fixture *f, const samples *s)
{
    double **outputs = TJ_NEW(&f->arena, double *, s->graph->output->input_count);
    for (int i = 0; i < s->graph->output->input_count; i++)
        outputs[i] = TJ_NEW(&f->arena, double, values_in_output(s, i));
    return outputs;
}

double **interpret_samples(fixture *f, const samples *s)
{
    double **results = new_outputs(f, s);
    tj_tensor input = random_tensor(f, &s->graph->inputs.at[0]->type, NULL), *outputs;
    for (int64_t sample = 0, size = tj_tensor_count(&input); sample < s->count; sample++) {
        tj_store_cells(input.elem, input.blob->data, 0, 1, (int)size,
                       (const tj_cell *)s->values + sample * size);
        assert_ok(interpret(f, s->graph, &input, &outputs));
        for (int i = 0; i < s->graph->output->input_count; i++)
            for (int64_t k = 0, own = tj_tensor_count(&outputs[i]); k < own; k++)
                results[i][sample * own + k] = tj_tensor_at(&outputs[i], k);
    }
    return results;
}

double **emulate_samples(fixture *f, trijet_model *model, const samples *s, int64_t *overflows)
{
    int count;
    const trijet_port *port = trijet_inputs(model, &count);
    trijet_array input = {TRIJET_F64, port->rank, .data = (void *)s->values};
    memcpy(input.dims, port->dims, sizeof input.dims);
    input.dims[0] = s->count;
    double **results = new_outputs(f, s);
    trijet_array *outputs = TJ_NEW(&f->arena, trijet_array, s->graph->output->input_count);
    assert_done(trijet_output_shapes(model, &input, outputs));
    for (int i = 0; i < s->graph->output->input_count; i++) {
        outputs[i].dtype = TRIJET_F64;
        outputs[i].data = results[i];
    }
    assert_done(trijet_emulate(model, &input, outputs, overflows, NULL));
    return results;
}

void assert_outputs(const samples *s, double *const *got, double *const *wanted, double tolerance)
{
    for (int i = 0; i < s->graph->output->input_count; i++)
        for (int64_t k = 0; k < values_in_output(s, i); k++)
            if (!(fabs(got[i][k] - wanted[i][k]) <= tolerance))
                fail_msg("element %lld of output %d is %.17g, not %.17g", (long long)k, i,
                         got[i][k], wanted[i][k]);
}

static void free_model(void *model)
{
    trijet_free(model);
}

trijet_model *compile_emulator(fixture *f, const char *graph_text, const char *cpu)
{
    static const tj_target target = {"emulator", "nothing", NULL, tj_write_emulator};
    const char *folder;
    assert_ok(tj_temporary_folder(&f->arena, NULL, &folder));
    const char *path = tj_path(&f->arena, folder, "graph.tj");
    const tj_bytes text = tj_bytes_of(graph_text);
    assert_ok(tj_write_file(&f->arena, path, 0600, &text, 1));
    trijet_compiler *compiler;
    trijet_model *model;
    assert_done(trijet_compiler_new(&compiler));
    assert_ok(tj_register_flow(trijet_registry(compiler), &(tj_flow){"nothing", ""}, NULL));
    assert_done(trijet_set_option(compiler, "cpu", cpu));
    assert_done(trijet_set_option(compiler, "threads", "2"));
    compiler->target = &target;
    tj_status status = tj_status_of(&f->arena, trijet_compile(compiler, path, &model));
    trijet_compiler_free(compiler);
    if (status && (strstr(status->message, "this CPU lacks") || strstr(status->message, "set CC=")))
        return NULL;
    assert_ok(status);
    tj_defer(&f->arena, free_model, model);
    return model;
}
