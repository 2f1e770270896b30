/* An emulator as a model of this target: one kernel, whose tasks are tiles of samples. */
#include "codegen/c_text.h"
#include "codegen/manifest.h"
#include "targets/cpu/cpu.h"
#include "targets/cpu/program.h"

typedef struct {
    tj_cpu_program cpu;
    const tj_lane_program *lanes;
} emulator;

static const rt_step *steps_of(const rt_program *program)
{
    return (const rt_step *)(program + 1);
}

static int64_t operations_in(const rt_step *step)
{
    return (int64_t)step->count * (step->columns ? 2 * step->terms : 1);
}

static int64_t cycles_per_tile(const rt_program *program)
{
    enum { PORT = 32, WIDE = 1000 };
    int64_t cycles = 0;
    for (const rt_step *s = steps_of(program); s < steps_of(program) + program->step_count; s++)
        cycles += operations_in(s)
                  * (s->op >= RT_LOAD     ? PORT
                     : s->kind == RT_WIDE ? WIDE
                                          : 1 + s->kind);
    return cycles;
}

static tj_status write_launch(tj_program *p, tj_frame *f, const tj_nodes *calls)
{
    (void)calls;
    emulator *e = (emulator *)p;
    const rt_program *program = e->lanes->start;
    tj_blob *blob = TJ_NEW(p->arena, tj_blob, 1);
    *blob = (tj_blob){.size = e->lanes->size, .data = (void *)program};
    int threads = tj_cpu_threads(p->graph->module);
    for (int i = 0; i < e->lanes->faults.count; i++)
        tj_error_code(p, e->lanes->faults.at[i]);
    tj_expr tiles = tj_ceil_over(p->symbols.at[0], RT_TILE);
    /* A lone tile needs no other thread. */
    tj_expr work =
        tj_scaled(tj_times(tiles, tj_least(tj_over_int(tiles, 2), tj_number(tiles->pool, 1))),
                  tj_min(cycles_per_tile(program), INT32_MAX));
    e->cpu.shared_work = threads > 1 ? work : tj_number(tiles->pool, 0);
    int64_t scratch = tj_ceil_div(program->words + program->watch_count, 16) * 128;
    p->step++;
    tj_print(&f->code,
             "rt_launch(run, 0, %s_kernel_0,\n"
             "    (void *const[]){%s, (void *)in, (void *)out, (void *)run->workspace->request},\n"
             "    %s, %s, %s, %lld);\n"
             "if (run->fault)\n    return %d + run->fault;\n",
             p->name, tj_weights_location(p, blob).address, tj_c_expr(tiles, NULL),
             tj_c_expr(e->cpu.shared_work, NULL),
             tj_new_buffer(p, tj_number(tiles->pool, scratch * threads)).address,
             (long long)scratch, TJ_CPU_FIRST_OWN_ERROR - 1);
    return TJ_OK;
}

static const char *kernel_file(const emulator *e)
{
    const tj_program *p = &e->cpu.program;
    const rt_step *steps = steps_of(e->lanes->start);
    uint32_t used[RT_DOUBLE + 1] = {0};
    for (const rt_step *s = steps; s < steps + e->lanes->start->step_count; s++)
        if (s->op < RT_LOAD)
            used[s->op == RT_CONVERT && s->source == RT_WIDE ? RT_WIDE : s->kind] |= 1U << s->op;
    const tj_hole holes[] = {{"name", p->name},
                             {"prototype", tj_function_prototype(p, 0)},
                             {"used_32", .number = used[RT_INT32]},
                             {"used_64", .number = used[RT_INT64] | used[RT_DOUBLE]},
                             {"used_wide", .number = used[RT_WIDE]}};
    return tj_render(p->arena, "cpu/templates/emulator.c.in", holes, TJ_COUNT(holes));
}

static json_t *kernel_json(const emulator *e)
{
    const tj_program *p = &e->cpu.program;
    const rt_step *steps = steps_of(e->lanes->start);
    int64_t operations = 0;
    for (int i = 0; i < e->lanes->start->step_count; i++)
        operations += operations_in(&steps[i]);
    return json_pack(
        "{ss s[] s[] ss ss sI ss}", "name", tj_format(p->arena, "%s_kernel_0", p->name), "jets",
        "layers", "generator", "lanes", "config",
        tj_format(p->arena, "steps=%d", e->lanes->start->step_count), "flops",
        (json_int_t)operations * tj_evaluate(p->symbols.at[0], tj_typical_sizes(p->graph)), "type",
        tj_type_text(p->arena, &p->graph->output->in[0]->type));
}

tj_status tj_cpu_write_emulator(const tj_graph *ports, const tj_lane_program *lanes,
                                tj_product_files *product)
{
    static const tj_dialect dialect = {
        .target = "cpu", .first_own_error = TJ_CPU_FIRST_OWN_ERROR, .write_calls = write_launch};
    emulator e = {.lanes = lanes};
    tj_program *p = &e.cpu.program;
    TJ_TRY(tj_write_program(ports, &dialect, p));
    TJ_PUSH(p->arena, e.cpu.functions, kernel_file(&e));
    const tj_hole holes[] = {{"name", p->name},
                             {"watch_count", .number = lanes->start->watch_count},
                             {"trace_count", .number = lanes->trace_count},
                             {"legend", lanes->legend}};
    const tj_cpu_extras extras = {
        .has_whole_files = true,
        .declarations = tj_render(p->arena, "cpu/templates/emulate.h.in", holes, TJ_COUNT(holes)),
        .definitions = tj_render(p->arena, "cpu/templates/emulate.c.in", holes, 2),
        .headers = TJ_NAMES("wide.h", "lanes.h", "lanes_blocks.h", "lanes_ports.h", "lanes_run.h",
                            "lanes_typed.h", "lanes_views.h", "lanes_wide.h")};
    tj_cpu_write_files(&e.cpu, &extras, product);
    json_array_append_new(json_object_get(product->manifest, "kernels"), kernel_json(&e));
    return TJ_OK;
}
