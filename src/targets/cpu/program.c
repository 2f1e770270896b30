/* The statements that launch the CPU's kernels. */
#include "targets/cpu/program.h"

#include <math.h>
#include <string.h>

#include "codegen/c_text.h"
#include "codegen/late.h"
#include "codegen/unpacked.h"

enum { MOST_WORK_TERMS = 48, MOST_WORK_WEIGHT = 1 << 14 };

static void number_function(tj_cpu_program *w, tj_function *function)
{
    const char *source = function->kernel.source;
    int **number = (int **)tj_table_slot(w->program.arena, &w->numbers, source, strlen(source));
    if (!*number) {
        *number = tj_copy(w->program.arena, &w->functions.count, sizeof(int));
        TJ_PUSH(w->program.arena, w->functions, source);
    }
    function->number = **number;
}

static tj_status write_kernel(tj_cpu_program *w, const tj_node *call, tj_function *function)
{
    const tj_generator *const *generator = tj_cpu_generators;
    const tj_attr *name = tj_note(call, "generator");
    while (*generator && (!name || strcmp((*generator)->name, name->text) != 0))
        generator++;
    if (!*generator)
        return tj_fail(w->program.arena, "a kernel has no generator");
    const int first_made = call->graph->module->constants.count;
    *function = (tj_function){tj_kernel_for(call)};
    function->kernel.sizes = tj_declare_all_sizes(&w->program, "call->sizes");
    TJ_TRY(((const tj_cpu_generator *)*generator)
               ->write(&function->kernel, tj_note(call, "config")->text));
    for (int i = 0; i < function->kernel.operands.count; i++)
        tj_hold_packed(w->program.arena, function->kernel.operands.at[i].blob);
    tj_free_unpacked(call, first_made);
    number_function(w, function);
    return TJ_OK;
}

const char *tj_function_prototype(const tj_program *program, int number)
{
    return tj_format(program->arena,
                     "__attribute__((visibility(\"hidden\"))) rt_kernel %s_kernel_%d;\n",
                     program->name, number);
}

int tj_cpu_program_threads(const tj_cpu_program *program)
{
    return tj_equals(program->shared_work, 0) ? 1 : tj_cpu_threads(program->program.graph->module);
}

static void write_launch(tj_cpu_program *w, tj_frame *f, tj_function launch)
{
    tj_program *p = &w->program;
    const tj_kernel *k = &launch.kernel;
    const tj_node *call = k->call;
    p->step++;
    tj_strings operands = {0};
    tj_location result = tj_location_of(p, f, call->out);
    tj_make_room_for(f, result, call->out);
    TJ_PUSH(w->program.arena, operands, result.address);
    for (const tj_kernel_operand *operand = k->operands.at;
         operand < k->operands.at + k->operands.count; operand++)
        TJ_PUSH(w->program.arena, operands,
                (operand->blob ? tj_weights_location(p, operand->blob)
                               : tj_location_of(p, f,
                                                tj_call_argument(operand->value->node->graph->owner,
                                                                 operand->value)))
                    .address);

    int threads = k->tasks->high > 1 && k->work->high * RT_SPREAD_GAIN >= RT_PARALLEL_WORK
                      ? tj_cpu_threads(p->graph->module)
                      : 1;
    tj_expr scratch = tj_scaled(tj_ceil_over(k->scratch_floats, 32), 128);
    if (threads > 1 && k->work->high >= RT_PARALLEL_WORK) {
        tj_expr is_shared =
            tj_least(tj_over_int(k->work, RT_PARALLEL_WORK), tj_number(k->exprs, 1));
        tj_expr work = tj_times(p->repeats, tj_times(is_shared, k->work));
        /* Threads are woken before any late size is known. */
        if (tj_is_late(p, work))
            work = tj_number(k->exprs, (int64_t)fmin(tj_estimate(work), 0x1p40) + 1);
        /* A sum has room for only so many terms, and a capped one counts as one. */
        if (w->shared_work->term_count + work->term_count > MOST_WORK_TERMS)
            w->shared_work = tj_least(w->shared_work, tj_number(k->exprs, INT32_MAX));
        if (w->shared_work->weight < MOST_WORK_WEIGHT)
            w->shared_work = tj_plus(w->shared_work, work);
    }
    tj_location spare = tj_equals(scratch, 0) ? (tj_location){"work"}
                                              : tj_new_buffer(p, tj_scaled(scratch, threads));
    tj_make_room(f, spare, threads, &TJ_DIMS(scratch));
    tj_print(&f->code,
             "rt_launch(run, %d, %s_kernel_%d, (void *const[]){%s},\n    %s, %s, %s, %s);\n",
             w->launches.count, p->name, launch.number, tj_join(w->program.arena, &operands, ", "),
             tj_c_expr(k->tasks, NULL), threads > 1 ? tj_c_expr(k->work, NULL) : "0", spare.address,
             tj_c_expr(scratch, NULL));
    if (k->can_fault)
        tj_print(&f->code, "if (run->fault)\n    return %d;\n", tj_index_fault_code(p, call));
    TJ_PUSH(w->program.arena, w->launches, launch);
}

static tj_status write_calls(tj_program *p, tj_frame *f, const tj_nodes *calls)
{
    tj_cpu_program *w = (tj_cpu_program *)p;
    tj_function *functions = TJ_NEW(w->program.arena, tj_function, calls->count);
    for (int i = 0; i < calls->count; i++)
        TJ_TRY_IN(write_kernel(w, calls->at[i], &functions[i]), "node \"%s\"",
                  calls->at[i]->layer ? calls->at[i]->layer : "");
    const bool *continues = tj_find_chains(w->program.arena, functions, calls->count);
    for (int i = 0, length; i < calls->count; i += length) {
        for (length = 1; !tj_setting(f->graph->module, "apart") && continues[i + length - 1];)
            length++;
        tj_function launch =
            length > 1 ? tj_chain_function(&w->program, &functions[i], length) : functions[i];
        number_function(w, &launch);
        tj_end_long_stretch(p, f);
        write_launch(w, f, launch);
    }
    return TJ_OK;
}

tj_status tj_cpu_write_program(const tj_graph *graph, tj_cpu_program *program)
{
    static const tj_dialect dialect = {.target = "cpu",
                                       .first_own_error = TJ_CPU_FIRST_OWN_ERROR,
                                       .alignment = 1,
                                       .copy = "memcpy(",
                                       .test = "*(const uint8_t *)(",
                                       .is_host = true,
                                       .write_calls = write_calls};
    *program = (tj_cpu_program){.shared_work = tj_number(&graph->module->exprs, 0)};
    return tj_write_program(graph, &dialect, &program->program);
}
