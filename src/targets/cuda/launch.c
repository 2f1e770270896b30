/* A small model, or a stretch of small layers, needs no step of the grid between its kernels: one
 * block can take a sample, or a few, through them all. Each kernel's blocks become a loop, and what
 * only later kernels of the stretch read stays in shared memory. */
#include "targets/cuda/launch.h"

#include <math.h>
#include <string.h>

#include "codegen/program.h"
#include "ir/view.h"
#include "targets/cuda/element.h"

enum { MOST_PARTS = 40, MOST_SAMPLE_COUNTS = 5, SHARED_VALUES = 48 * 1024 };

/* Compilers' time grows faster than a kernel's length, and so do the misses in fetching it. */
enum { MOST_VALUES = 320 };

/* All of it as one sample; each entry of the batch; or enough of them to fill a tile. */
static tj_dims sample_counts(const tj_graph *graph)
{
    tj_dims counts = TJ_NUMBERS(&graph->module->exprs, 1);
    for (; graph->owner; graph = graph->owner->graph)
        continue;
    tj_expr batch = graph->inputs.count ? tj_dim(graph->inputs.at[0], 0) : counts.at[0];
    if (batch->high > 1)
        tj_dims_push(&counts, batch);
    static const int together[] = {2, 8, 64};
    for (int i = 0; i < TJ_COUNT(together); i++)
        if (tj_is_number(batch) && batch->number > together[i] && batch->number % together[i] == 0)
            tj_dims_push(&counts, tj_over_int(batch, together[i]));
    return counts;
}

static tj_gpu_choice part_choice(const tj_node *call, tj_expr samples)
{
    tj_gpu_kernel kernel = tj_gpu_kernel_for(call);
    kernel.samples = samples;
    bool is_own = strcmp(tj_note(call, "generator")->text, "cublaslt") != 0;
    return is_own && tj_sample_share(&kernel, tj_count(call->out)) && tj_count(call->out)->high > 0
               ? tj_cheapest_choice(&kernel)
               : (tj_gpu_choice){NULL, {NULL, INFINITY}};
}

tj_stretches tj_plan_stretches(const tj_nodes *calls)
{
    tj_stretches plan = {0};
    if (!calls->count)
        return plan;
    tj_module *module = calls->at[0]->graph->module;
    tj_dims counts =
        tj_setting(module, "apart") ? (tj_dims){0} : sample_counts(calls->at[0]->graph);
    tj_gpu_choice *parts[MOST_SAMPLE_COUNTS];
    for (int s = 0; s < counts.count; s++)
        parts[s] = TJ_NEW(module->arena, tj_gpu_choice, calls->count);
    /* From the end: the best first stretch from each kernel on, and the time of all that follows.
     */
    tj_stretch *best = TJ_NEW(module->arena, tj_stretch, calls->count);
    double *cycles = TJ_NEW(module->arena, double, calls->count + 1);
    for (int i = calls->count - 1; i >= 0; i--) {
        best[i] = (tj_stretch){calls->at + i, 1};
        cycles[i] =
            cycles[i + 1] + (counts.count ? part_choice(calls->at[i], NULL).config.cycles : 0);
        cycles[i] = isfinite(cycles[i]) ? cycles[i] : cycles[i + 1];
        for (int s = 0; s < counts.count; s++) {
            parts[s][i] = part_choice(calls->at[i], counts.at[s]);
            double own = TJ_LAUNCH_CYCLES + TJ_MEMORY_CYCLES + parts[s][i].config.cycles;
            int values = calls->at[i]->regions[0]->value_count;
            for (int end = i + 2; end <= calls->count && end - i <= MOST_PARTS; end++) {
                if ((values += calls->at[end - 1]->regions[0]->value_count) > MOST_VALUES)
                    break;
                own += parts[s][end - 1].config.cycles;
                if (own + cycles[end] < cycles[i]) {
                    cycles[i] = own + cycles[end];
                    best[i] = (tj_stretch){calls->at + i, end - i, counts.at[s], parts[s] + i};
                }
            }
        }
    }
    for (int i = 0; i < calls->count; i += best[i].count)
        TJ_PUSH(module->arena, plan, best[i]);
    return plan;
}

static tj_builder *begin(tj_launch *launch, const tj_stretch *stretch, tj_grid grid, tj_expr *block)
{
    tj_module *module = stretch->calls[0]->graph->module;
    grid.approximate = tj_is_half(tj_working_type(module));
    for (int i = 0; i < stretch->count; i++)
        grid.approximate &= !tj_note(stretch->calls[i], "exact");
    return launch->b = tj_tiles_begin(module, grid, block);
}

static tj_status build_alone(const tj_stretch *stretch, tj_launch *launch, tj_graph **program)
{
    const tj_node *call = stretch->calls[0];
    const tj_generator *const *found = tj_cuda_generators;
    while (*found && strcmp((*found)->name, tj_note(call, "generator")->text) != 0)
        found++;
    tj_gpu_kernel kernel = tj_gpu_kernel_for(call);
    if (!*found)
        return tj_fail(kernel.arena, "a kernel has no generator");
    const tj_gpu_generator *generator = (const tj_gpu_generator *)*found;
    const char *config = tj_note(call, "config")->text;
    tj_expr block;
    kernel.launch = launch;
    kernel.b = begin(launch, stretch, generator->grid(&kernel, config), &block);
    generator->build(&kernel, config, block);
    return tj_tiles_end(kernel.b, program);
}

/* The last part that uses a value; the count of parts if something else does. */
static int last_user(const tj_stretch *stretch, const tj_value *value)
{
    int last = 0;
    TJ_EACH_USE(use, value) {
        int part = 0;
        while (part < stretch->count && stretch->calls[part] != use->node)
            part++;
        last = (int)tj_max(last, tj_is_view(use->node) ? last_user(stretch, use->node->out) : part);
    }
    return last;
}

/* `held` has, by part, the bytes of shared memory that hold values while it runs. */
static void place_result(const tj_stretch *stretch, int part, tj_gpu_kernel *kernel, int64_t *held)
{
    const tj_value *value = stretch->calls[part]->out;
    tj_made *made = TJ_NEW(kernel->arena, tj_made, 1);
    made->share = tj_sample_share(kernel, tj_count(value));
    int64_t bytes = made->share->number * tj_elem_size(value->type.elem);
    int last = last_user(stretch, value);
    made->is_shared = last < stretch->count && held[part] + bytes <= SHARED_VALUES;
    *tj_table_slot(kernel->arena, &kernel->launch->made, &value, sizeof(tj_value *)) = made;
    if (!made->is_shared)
        return;
    for (int i = part; i <= last; i++)
        held[i] += bytes;
    *tj_table_slot(kernel->arena, &kernel->launch->buffers, &value, sizeof(tj_value *)) =
        tj_shared_buffer(kernel->b, value->type.elem, TJ_DIMS(made->share), 0);
}

tj_status tj_build_launch(const tj_stretch *stretch, tj_launch *launch, tj_graph **program)
{
    *launch = (tj_launch){.samples = stretch->samples};
    if (stretch->count == 1)
        return build_alone(stretch, launch, program);
    tj_builder *b =
        begin(launch, stretch, (tj_grid){stretch->samples, 1, TJ_PART_VECTOR}, &launch->sample);
    launch->sample = tj_equals(stretch->samples, 1) ? tj_number(b->exprs, 0) : launch->sample;
    tj_grid_wait(b);
    tj_launch_dependents(b);
    int64_t held[MOST_PARTS] = {0};
    for (int i = 0; i < stretch->count && !launch->mixes_samples; i++) {
        tj_gpu_choice choice = stretch->choices[i];
        tj_gpu_kernel kernel = tj_gpu_kernel_for(stretch->calls[i]);
        kernel.samples = stretch->samples;
        kernel.launch = launch;
        kernel.b = b;
        place_result(stretch, i, &kernel, held);
        tj_loop loop = tj_loop_begin(b, choice.generator->grid(&kernel, choice.config.text).blocks,
                                     1, NULL, 0);
        choice.generator->build(&kernel, choice.config.text, loop.step);
        tj_loop_end(loop, NULL);
    }
    TJ_TRY(tj_tiles_end(b, program));
    *program = launch->mixes_samples ? NULL : *program;
    return TJ_OK;
}
