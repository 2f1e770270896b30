/* Each kernel's time, arithmetic and traffic in one run, and the roofline of this machine. */
#include <math.h>

#include "codegen/manifest.h"
#include "driver/report/report.h"
#include "driver/target.h"
#include "driver/trial.h"
#include "ir/formula.h"
#include "tune/records.h"

typedef struct {
    tj_module *module; /* its first symbols are the model's */
    int64_t *values;
    int count;
} sizes;

static sizes sizes_of(const tj_trial *t)
{
    const tj_signature *s = &t->model->signature;
    const json_t *names = json_object_get(t->model->folder.manifest, "symbols");
    sizes known = {tj_module_new(t->arena), TJ_NEW(t->arena, int64_t, s->symbol_count)};
    for (int i = 0; i < s->symbol_count; i++) {
        tj_input_axis use = s->first_uses[i];
        const char *name = json_string_value(json_array_get(names, (size_t)i));
        if (use.input >= 0 && name)
            known.values[tj_symbol(&known.module->exprs, name)->number] =
                t->inputs[use.input].dims[use.axis];
    }
    known.count = known.module->exprs.symbols.count;
    return known;
}

/* "flops" or "bytes" of all of a kernel's launches in a run; null if it is not known. */
static json_t *amount(const sizes *known, const json_t *kernel, const char *key, double launches)
{
    const char *text = tj_json_text(json_object_get(kernel, "formulas"), key);
    const json_t *fixed = json_object_get(kernel, key);
    /* A manifest without bytes has no formulas either, and its flops are for other sizes. */
    if (launches < 0 || !fixed || (known->count && !json_object_get(kernel, "bytes")))
        return json_null();
    if (!text)
        return json_real(json_number_value(fixed) * launches);
    tj_expr formula;
    if (tj_parse_formula(known->module, text, &formula) || tj_last_symbol(formula) >= known->count)
        return json_null();
    return json_real((double)tj_evaluate(formula, known->values) * launches);
}

static json_t *kernels_json(const tj_trial *t, const tj_timings *timings)
{
    const json_t *kernels = json_object_get(t->model->folder.manifest, "kernels");
    sizes known = sizes_of(t);
    json_t *list = json_array();
    for (size_t i = 0; i < json_array_size(kernels); i++) {
        const json_t *kernel = json_array_get(kernels, i);
        double launches = timings->launches                    ? timings->launches[i]
                          : json_object_get(kernel, "in_loop") ? -1
                                                               : 1;
        json_array_append_new(list,
                              json_pack("{sf so so so}", "seconds", timings->kernels[i], "launches",
                                        launches < 0 ? json_null() : json_real(launches), "flops",
                                        amount(&known, kernel, "flops", launches), "bytes",
                                        amount(&known, kernel, "bytes", launches)));
    }
    return list;
}

static json_t *inputs_json(const tj_trial *t)
{
    json_t *list = json_array();
    for (int i = 0; i < t->model->signature.input_count; i++)
        json_array_append_new(list, json_string(tj_array_text(t->arena, &t->inputs[i])));
    return list;
}

/* What a run keeps coming back to. */
static double footprint_of(const tj_trial *t, const json_t *kernels)
{
    const json_t *memory = json_object_get(t->model->folder.manifest, "memory");
    double largest = 0;
    for (size_t i = 0; i < json_array_size(kernels); i++) {
        const json_t *kernel = json_array_get(kernels, i);
        double launches = json_number_value(json_object_get(kernel, "launches"));
        if (launches > 0)
            largest = fmax(largest, json_number_value(json_object_get(kernel, "bytes")) / launches);
    }
    return fmax(largest, json_number_value(json_object_get(memory, "weights"))
                             + json_number_value(json_object_get(memory, "live")));
}

static void add_roofline(const tj_report_draft *r, const tj_target *target, double footprint)
{
    const json_t *manifest = r->folder->manifest;
    json_t *roofline = NULL;
    tj_status trouble =
        target->measure_roofline
            ? target->measure_roofline(
                r->arena, tj_json_text(manifest, "cpu"),
                (int)json_integer_value(json_object_get(manifest, "threads")), footprint, &roofline)
            : tj_fail(r->arena, "the target %s has no probe for it", target->name);
    if (trouble)
        tj_add_remark(r, trouble, "The roofline was not measured");
    else
        json_object_update_new(r->data,
                               json_pack("{sO so}", "roofline", roofline, "machine",
                                         tj_name_json(r->arena, tj_device_name(r->arena))));
}

static tj_status time_trial(const tj_report_draft *r, tj_trial *trial, double seconds,
                            tj_timings *timings)
{
    size_t size = (size_t)r->model->signature.input_count * sizeof *r->inputs;
    if (r->inputs)
        trial->inputs = tj_copy(r->arena, r->inputs, size);
    TJ_TRY(r->inputs ? TJ_OK : tj_trial_invent(trial, NULL, 0, 1));
    TJ_TRY(tj_trial_run(trial));
    return tj_trial_time(trial, seconds, timings);
}

tj_status tj_add_timing(const tj_report_draft *r, double seconds)
{
    const char *name = tj_json_text(r->folder->manifest, "target");
    const tj_target *target;
    TJ_TRY(tj_find_target(r->arena, name ? name : "", &target));
    if (target->is_simulated) {
        tj_add_remark(r, tj_fail(r->arena, "a simulation tells nothing of a device's speed"),
                      "Nothing was timed");
        return TJ_OK;
    }
    tj_trial trial = tj_trial_new(r->arena, r->model);
    tj_timings timings;
    tj_status trouble = time_trial(r, &trial, seconds, &timings);
    if (trouble && !r->inputs)
        tj_add_remark(r, trouble, "Nothing was timed; give inputs, as random ones failed");
    if (trouble)
        return r->inputs ? trouble : TJ_OK;
    json_t *kernels = kernels_json(&trial, &timings);
    json_object_set_new(r->data, "timing",
                        json_pack("{si sf sf so so}", "runs", timings.run_count, "p50",
                                  tj_percentile(&timings, 50), "p99", tj_percentile(&timings, 99),
                                  "inputs", inputs_json(&trial), "kernels", kernels));
    add_roofline(r, target, footprint_of(&trial, kernels));
    return TJ_OK;
}
