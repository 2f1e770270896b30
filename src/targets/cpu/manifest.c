/* The cpu target's part of manifest.json. */
#include "codegen/manifest.h"

#include "targets/cpu/program.h"

static json_t *function_json(const tj_program *p, const tj_function *function)
{
    json_t *kernel = tj_kernel_json(p, function->kernel.call,
                                    tj_format(p->arena, "%s_kernel_%d", p->name, function->number),
                                    function->kernel.flops);
    if (function->parts) {
        json_t *parts = json_array();
        for (int i = 0; i < function->part_count; i++)
            json_array_append_new(parts, function_json(p, &function->parts[i]));
        tj_merge_parts(p->arena, kernel, parts, "bands");
    }
    return kernel;
}

json_t *tj_cpu_manifest(const tj_cpu_program *program)
{
    const tj_program *p = &program->program;
    json_t *kernels = json_array();
    for (int i = 0; i < program->launches.count; i++)
        json_array_append_new(kernels, function_json(p, &program->launches.at[i]));
    return tj_program_manifest(p,
                               json_pack("{ss si}", "cpu", tj_cpu_needed_isa(p->graph)->name,
                                         "threads", tj_cpu_threads(p->graph->module)),
                               kernels);
}
