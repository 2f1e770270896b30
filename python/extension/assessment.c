/* A design's results and costs, found in this process, with no files and no C compiler. */
#include <string.h>

#include "codegen/manifest.h"
#include "requests.h"
#include "targets/fpga/evaluate.h"
#include "targets/fpga/passes/probes.h"

/* [the file of the weights or null, the files of external data] */
tj_status py_list_companions(py_request *r)
{
    const py_session *s = r->session;
    json_t *external = json_array();
    for (int i = 0; i < s->external_files.count; i++)
        json_array_append_new(external, tj_name_json(r->scratch, s->external_files.at[i]));
    r->answer =
        json_pack("[oo]", s->weights_path ? tj_name_json(r->scratch, s->weights_path) : json_null(),
                  external);
    return TJ_OK;
}

/* Answers with the shape of each value for this many samples, and the arrays one after another. */
static void give_arrays(py_request *r, tj_value *const *values, int count, int64_t samples,
                        double *const *arrays)
{
    size_t total = 0;
    for (int i = 0; i < count; i++)
        total += (size_t)(samples * tj_count(values[i])->number);
    double *next = TJ_NEW(r->scratch, double, total);
    r->data = (tj_bytes){next, total * sizeof *next};
    r->answer = json_array();
    for (int i = 0; i < count; i++) {
        json_t *shape = json_pack("[I]", (json_int_t)samples);
        for (int axis = tj_equals(tj_dim(values[i], 0), 1); axis < tj_rank(values[i]); axis++)
            json_array_append_new(shape, json_integer(tj_dim(values[i], axis)->number));
        json_array_append_new(r->answer, shape);
        size_t size = (size_t)(samples * tj_count(values[i])->number);
        memcpy(next, arrays[i], size * sizeof *next);
        next += size;
    }
}

/* The compiler's samples, in the order and the shapes of the layers' inputs. */
tj_status py_read_samples(py_request *r)
{
    const tj_graph *graph = r->session->layers;
    int64_t count;
    TJ_TRY(tj_count_samples(graph, &count));
    give_arrays(r, graph->inputs.at, graph->inputs.count, count,
                tj_take_samples(r->scratch, graph, 0, 1, count).inputs);
    return TJ_OK;
}

/* [samples], with the inputs as data. It runs the design if there is one yet, else the layers. */
tj_status py_evaluate(py_request *r)
{
    const tj_graph *graph = r->session->design ? r->session->design : r->session->layers;
    int64_t samples = json_integer_value(json_array_get(r->arguments, 0)), taken = 0;
    const double **inputs = TJ_NEW(r->scratch, const double *, graph->inputs.count);
    for (int i = 0; i < graph->inputs.count; i++) {
        inputs[i] = (const double *)r->data.data + taken;
        taken += samples * tj_count(graph->inputs.at[i])->number;
    }
    if ((size_t)taken * sizeof(double) != r->data.size)
        return tj_fail(r->scratch, "the events do not fit the inputs of this design");
    double **outputs = TJ_NEW(r->scratch, double *, graph->output->input_count);
    TJ_TRY(tj_fpga_evaluate(r->scratch, graph, samples, inputs, outputs, NULL));
    give_arrays(r, graph->output->in, graph->output->input_count, samples, outputs);
    return TJ_OK;
}

/* What the target would add to the manifest, such as its count of LUTs. */
tj_status py_estimate(py_request *r)
{
    const tj_hardware *hardware = r->session->compiler->target->hardware;
    if (!hardware)
        return tj_fail(r->scratch, "%s is not an FPGA target", r->session->compiler->target->name);
    tj_product_files project = {0};
    TJ_TRY(py_make_design(r));
    TJ_TRY(hardware->check ? hardware->check(r->session->design) : TJ_OK);
    TJ_TRY(hardware->write(r->session->design, &project));
    r->answer = project.manifest ? json_incref(project.manifest) : json_object();
    return TJ_OK;
}
