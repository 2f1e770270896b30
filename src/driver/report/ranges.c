/* A design's ranges and overflows on the user's inputs, from the text in its folder. */
#include "driver/compiler.h"
#include "driver/error.h"
#include "driver/report/report.h"
#include "driver/samples.h"
#include "targets/fpga/fpga.h"
#include "trijet/text.h"

static void free_compiler(void *compiler)
{
    trijet_compiler_free(compiler);
}

static tj_status survey(const tj_report_draft *r)
{
    const tj_stored_file *file = tj_folder_file(r->folder, TJ_DESIGN);
    if (!file)
        return tj_fail(r->arena, "the folder lacks " TJ_DESIGN);
    trijet_compiler *compiler;
    tj_graph *design;
    TJ_TRY(tj_status_of(r->arena, trijet_compiler_new(&compiler)));
    tj_defer(r->arena, free_compiler, compiler);
    TJ_TRY(tj_parse_graph(tj_module_new(r->arena), &compiler->registry->ops,
                          tj_copy(r->arena, file->contents.data, file->contents.size), &design));
    if (design->inputs.count != r->model->signature.input_count)
        return tj_fail(r->arena, TJ_DESIGN " belongs to another model");
    tj_tensor *samples = TJ_NEW(r->arena, tj_tensor, design->inputs.count);
    for (int i = 0; i < design->inputs.count; i++)
        samples[i] = tj_view_of(r->arena, &r->inputs[i]);
    design->module->samples = samples;
    TJ_TRY(tj_fpga_survey_samples(design));
    json_object_set(r->data, "on_inputs", tj_fpga_explain(design));
    return TJ_OK;
}

tj_status tj_add_ranges(const tj_report_draft *r)
{
    trijet_array *outputs = TJ_NEW(r->arena, trijet_array, r->model->signature.output_count);
    TJ_TRY(tj_status_of(r->arena, trijet_output_shapes(r->model, r->inputs, outputs)));
    tj_status trouble = survey(r);
    if (trouble)
        tj_add_remark(r, trouble, "The design could not be run on your inputs");
    return TJ_OK;
}
