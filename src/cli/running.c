/* The commands that build a model and run it: compile, run, bench and check. */
#include <math.h>
#include <stdlib.h>

#include "cli/cli.h"
#include "driver/design.h"
#include "driver/error.h"
#include "driver/trial.h"
#include "targets/fpga/fpga.h"
#include "trijet/text.h"

/* For sizes that nobody gave. `check` avoids 1, at which wrong strides go unseen. */
enum { BENCH_SIZE = 1, CHECK_SIZE = 3, DESIGN_CHECK_SIZE = 64 };

tj_status cli_compile(cli_call *call)
{
    return tj_status_of(
        call->arena, trijet_compile_to(call->compiler, call->operand, cli_option(call, "output")));
}

static const char *inputs_text(const tj_trial *t)
{
    const tj_signature *s = &t->model->signature;
    tj_strings parts = {0};
    for (int i = 0; i < s->input_count; i++)
        TJ_PUSH(t->arena, parts,
                tj_format(t->arena, "%s %s", s->inputs[i].name,
                          tj_array_text(t->arena, &t->inputs[i])));
    return parts.count ? tj_join(t->arena, &parts, ", ") : "none";
}

static tj_status run_once(cli_call *call, int64_t open_size, tj_trial *trial)
{
    trijet_model *model;
    const char *input = cli_option(call, "input");
    TJ_TRY(cli_open_model(call, &model));
    *trial = tj_trial_new(call->arena, model);
    if (input) {
        TJ_TRY(tj_trial_read(trial, input));
        return tj_trial_run(trial);
    }
    if (call->command->run == cli_run && model->signature.input_count)
        return cli_wrong(call, tj_fail(call->arena, "run needs --input; see trijet run --help"));
    TJ_TRY(
        tj_trial_invent(trial, call->compiler->shapes.at, call->compiler->shapes.count, open_size));
    return tj_wrap(tj_trial_run(trial), "on random inputs (%s; choose others with --shape or -i)",
                   inputs_text(trial));
}

tj_status cli_run(cli_call *call)
{
    tj_trial trial;
    TJ_TRY(run_once(call, 0, &trial));
    return tj_numpy_write(call->arena, cli_option(call, "output"), &trial.output_tensors);
}

static const struct {
    const char *name;
    double percent;
} percentiles[] = {{"min", 0}, {"p50", 50}, {"p90", 90}, {"p99", 99}, {"max", 100}};

static void print_timings_json(tj_arena *arena, const json_t *kernels, const tj_timings *timings)
{
    json_t *seconds = json_object(), *timed = json_deep_copy(kernels);
    for (int i = 0; i < TJ_COUNT(percentiles); i++)
        json_object_set_new(seconds, percentiles[i].name,
                            json_real(tj_percentile(timings, percentiles[i].percent)));
    for (size_t i = 0; i < json_array_size(timed); i++)
        json_object_set_new(json_array_get(timed, i), "seconds", json_real(timings->kernels[i]));
    cli_print_json(tj_json_keep(arena, json_pack("{si so so?}", "runs", timings->run_count,
                                                 "seconds", seconds, "kernels", timed)));
}

static void print_kernel_times(const tj_trial *t, const json_t *kernels, const tj_timings *timings)
{
    cli_table table = cli_table_new(
        t->arena, TJ_NAMES("kernel", ">us", ">share", ">GFLOP/s", "jets", "result", "layers"));
    double total = 0;
    for (size_t i = 0; i < json_array_size(kernels); i++)
        total += timings->kernels[i];
    for (size_t i = 0; i < json_array_size(kernels); i++) {
        const json_t *kernel = json_array_get(kernels, i);
        double seconds = timings->kernels[i];
        /* With open sizes, the manifest's count is for other sizes than these. */
        double flops = t->model->signature.symbol_count
                           ? 0
                           : json_number_value(json_object_get(kernel, "flops"));
        cli_cell(&table, "%s", tj_json_text(kernel, "name"));
        cli_cell(&table, "%.2f", seconds * 1e6);
        cli_cell(&table, "%.1f%%", total > 0 ? 100 * seconds / total : 0);
        cli_cell(&table, "%s",
                 flops > 0 && seconds > 0 ? tj_format(t->arena, "%.1f", flops / seconds * 1e-9)
                                          : "");
        cli_cell(&table, "%s", cli_list(t->arena, json_object_get(kernel, "jets"), 3));
        cli_cell(&table, "%s", tj_json_text(kernel, "type"));
        cli_cell(&table, "%s", cli_list(t->arena, json_object_get(kernel, "layers"), 1));
    }
    cli_print_table(&table);
}

tj_status cli_bench(cli_call *call)
{
    double seconds = 2;
    TJ_TRY(cli_seconds(call, false, &seconds));
    tj_trial trial;
    tj_timings timings;
    TJ_TRY(run_once(call, BENCH_SIZE, &trial));
    trijet_on_model_warning(trial.model, NULL, NULL); /* each run would repeat them */
    TJ_TRY(tj_trial_time(&trial, seconds, &timings));
    const json_t *kernels = json_object_get(trial.model->folder.manifest, "kernels");
    if (cli_option(call, "json")) {
        print_timings_json(call->arena, kernels, &timings);
        return TJ_OK;
    }
    print_kernel_times(&trial, kernels, &timings);
    cli_print("\ninputs: %s\nlatency in us, over %d runs:", inputs_text(&trial), timings.run_count);
    for (int i = 0; i < TJ_COUNT(percentiles); i++)
        cli_print("  %s %.2f", percentiles[i].name,
                  tj_percentile(&timings, percentiles[i].percent) * 1e6);
    cli_print("\n");
    return TJ_OK;
}

static tj_status disagreement(const tj_trial *t, const tj_verdict *verdict)
{
    const char *summary = "the compiled model differs from the interpreter";
    if (verdict->kernel < 0)
        return tj_fail(t->arena, "%s", summary);
    const json_t *kernel = json_array_get(json_object_get(t->model->folder.manifest, "kernels"),
                                          (size_t)verdict->kernel);
    return tj_fail(t->arena, "%s, first in tensor \"%s\", by %.3g: kernel %s, of the layers %s",
                   summary, tj_json_text(kernel, "tensor"), verdict->kernel_difference.error,
                   tj_json_text(kernel, "name"),
                   cli_list(t->arena, json_object_get(kernel, "layers"), SIZE_MAX));
}

/* A chain of kernels hides the tensors within it, so the search is made again with no chains. If
 * the model is then right, the fault is the chain's. */
static tj_status locate(cli_call *call, const tj_reference *reference, const tj_trial *trial,
                        const tj_verdict *verdict)
{
    const json_t *kernels = json_object_get(trial->model->folder.manifest, "kernels");
    if (verdict->kernel >= 0
        && !json_object_get(json_array_get(kernels, (size_t)verdict->kernel), "parts"))
        return disagreement(trial, verdict);
    tj_trial apart;
    tj_verdict finer;
    tj_put_attr(&call->compiler->arena, &call->compiler->settings, TJ_INT("apart", 1));
    TJ_TRY(run_once(call, CHECK_SIZE, &apart));
    TJ_TRY(tj_trial_check(&apart, reference, &finer));
    return finer.agrees ? disagreement(trial, verdict) : disagreement(&apart, &finer);
}

static tj_status locate_in_design(cli_call *call, const tj_graph *design)
{
    const char *summary = "the emulator differs from the design in the interpreter", *layer;
    tj_trial traced;
    tj_put_attr(&call->compiler->arena, &call->compiler->settings, TJ_INT("apart", 1));
    TJ_TRY(run_once(call, DESIGN_CHECK_SIZE, &traced));
    TJ_TRY(tj_trial_take_own_types(&traced));
    TJ_TRY(tj_trial_find_unequal_layer(&traced, design, &layer));
    return layer ? tj_fail(call->arena, "%s, first in layer \"%s\"", summary, layer)
                 : tj_fail(call->arena, "%s", summary);
}

/* Chosen types may let a layer err by more than the tolerance where that does no harm. */
static tj_status print_distant_layer(cli_call *call, const tj_trial *trial, tj_graph *floats,
                                     const tj_graph *design, double worst)
{
    const char *layer;
    double distance = fmin(worst, 1) / 2;
    if (worst <= tj_tolerance_of(floats->module) || tj_is_design(floats))
        return TJ_OK;
    floats->module->listener = NULL; /* compiling gave its warnings */
    TJ_TRY(tj_design_layers(call->compiler, floats));
    TJ_TRY(tj_trial_find_distant_layer(trial, floats, design, &layer, &distance));
    if (layer)
        cli_print("the first layer that is far from its floats is \"%s\", by %.2f%%\n", layer,
                  100 * distance);
    return TJ_OK;
}

static tj_status check_design(cli_call *call, const tj_source *source)
{
    tj_arena *arena = call->arena;
    tj_graph *floats, *design;
    tj_trial trial;
    tj_design_verdict verdict;
    TJ_TRY(run_once(call, DESIGN_CHECK_SIZE, &trial));
    TJ_TRY(tj_trial_take_own_types(&trial));
    const tj_stored_file *text = tj_folder_file(&trial.model->folder, TJ_DESIGN);
    TJ_TRY(tj_import(call->compiler, arena, source, &floats, NULL));
    TJ_TRY(tj_parse_graph(tj_module_new(arena), &call->compiler->registry->ops,
                          tj_copy(arena, text->contents.data, text->contents.size), &design));
    TJ_TRY(tj_trial_check_design(&trial, floats, design, &verdict));
    cli_table table = cli_table_new(arena, TJ_NAMES("output", "type", ">from floats", "bits"));
    bool agrees = true;
    double worst = 0;
    for (int i = 0; i < trial.output_tensors.count; i++) {
        cli_cell(&table, "%s", trial.output_tensors.at[i].name);
        cli_cell(&table, "%s", tj_array_text(arena, &trial.outputs[i]));
        cli_cell(&table, "%.2f%%", 100 * verdict.distances[i]);
        cli_cell(&table, "%s", verdict.unequal[i] ? "DIFFER" : "ok");
        agrees &= !verdict.unequal[i];
        worst = fmax(worst, verdict.distances[i]);
    }
    cli_print("inputs: %s; %lld samples compared\n", inputs_text(&trial),
              (long long)verdict.samples);
    cli_print_table(&table);
    return agrees ? print_distant_layer(call, &trial, floats, design, worst)
                  : locate_in_design(call, design);
}

tj_status cli_check(cli_call *call)
{
    tj_source source;
    tj_graph *graph;
    tj_reference reference;
    tj_trial trial;
    tj_verdict verdict;
    TJ_TRY(tj_source_read(call->arena, call->operand, &source));
    if (call->compiler->target->hardware)
        return check_design(call, &source);
    TJ_TRY(run_once(call, CHECK_SIZE, &trial));
    tj_report(&call->compiler->progress, "interpreting", 0, 1);
    TJ_TRY(tj_import(call->compiler, call->arena, &source, &graph, NULL));
    TJ_TRY(tj_reference_of(call->compiler, graph, &reference));
    TJ_TRY(tj_trial_check(&trial, &reference, &verdict));
    cli_table table =
        cli_table_new(call->arena, TJ_NAMES("output", "type", ">error", ">limit", ""));
    for (int i = 0; i < trial.output_tensors.count; i++) {
        tj_difference difference = verdict.outputs[i];
        cli_cell(&table, "%s", trial.output_tensors.at[i].name);
        cli_cell(&table, "%s", tj_array_text(call->arena, &trial.outputs[i]));
        cli_cell(&table, "%.2g", difference.error);
        cli_cell(&table, "%.2g", difference.limit);
        cli_cell(&table, "%s", difference.error <= difference.limit ? "ok" : "DIFFERS");
    }
    cli_print("inputs: %s\n", inputs_text(&trial));
    cli_print_table(&table);
    return verdict.agrees ? TJ_OK : locate(call, &reference, &trial, &verdict);
}
