/* The cpu target's part of manifest.json. */
#include "codegen/manifest.h"

#include "codegen/traffic.h"
#include "targets/cpu/narrow.h"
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

static json_t *launch_json(const tj_program *p, const tj_function *launch)
{
    json_t *kernel = function_json(p, launch);
    int count = launch->parts ? launch->part_count : 1;
    const tj_node **calls = TJ_NEW(p->arena, const tj_node *, count);
    double saved = 0;
    int64_t extra_bytes = 0;
    for (int i = 0; i < count; i++) {
        const tj_kernel *part = &(launch->parts ? &launch->parts[i] : launch)->kernel;
        calls[i] = part->call;
        saved += part->saved_share * tj_estimate(part->flops);
        extra_bytes += part->extra_bytes;
        TJ_EACH_NODE(node, calls[i]->regions[0]) {
            if (node->op == &tj_op_narrow_contract)
                json_object_set_new(
                    kernel, "factors",
                    json_string(tj_is_float(node->out->type.elem) ? "bf16" : "int8"));
        }
    }
    if (saved > 0)
        json_object_set_new(kernel, "saved", json_real(saved / tj_estimate(launch->kernel.flops)));
    tj_add_traffic(kernel, calls, count, launch->kernel.flops, extra_bytes);
    return kernel;
}

json_t *tj_cpu_manifest(const tj_cpu_program *program)
{
    const tj_program *p = &program->program;
    json_t *kernels = json_array();
    for (int i = 0; i < program->launches.count; i++)
        json_array_append_new(kernels, launch_json(p, &program->launches.at[i]));
    return tj_program_manifest(p,
                               json_pack("{ss si}", "cpu", tj_cpu_needed_isa(p->graph)->name,
                                         "threads", tj_cpu_threads(p->graph->module)),
                               kernels);
}
