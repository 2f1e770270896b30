/* Running Verilator, Yosys and the vendors' tools on a written project. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/json.h"
#include "base/process.h"
#include "ir/fixed.h"
#include "targets/fpga/verilog/text.h"
#include "targets/fpga/verilog/verilog.h"
#include "trijet/flow.h"

typedef struct {
    tj_elem type;
    int64_t count; /* in a sample */
} port;
typedef TJ_VEC(port) ports;

typedef struct {
    const json_t *manifest;
    const char *top, *program;
    ports inputs, outputs;
} project;

static bool read_ports(tj_arena *arena, const json_t *list, ports *all)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);
        const char *type = tj_json_text(entry, "type");
        port p = {.count = json_integer_value(json_object_get(entry, "elements"))
                           * json_integer_value(json_object_get(entry, "beats"))};
        if (!type || !tj_elem_parse(&type, &p.type) || p.type.kind != TJ_FIXED
            || p.type.width > TJ_MAX_WORD || p.count < 1)
            return false;
        TJ_PUSH(arena, *all, p);
    }
    return all->count > 0;
}

static tj_status open_project(tj_arena *arena, const char *folder, project *p)
{
    *p = (project){
        tj_json_keep(arena, json_load_file(tj_path(arena, folder, "manifest.json"), 0, NULL))};
    const json_t *lists = json_object_get(p->manifest, "ports");
    p->top = tj_json_text(p->manifest, "top");
    if (!p->top || !tj_json_text(p->manifest, "part")
        || !read_ports(arena, json_object_get(lists, "inputs"), &p->inputs)
        || !read_ports(arena, json_object_get(lists, "outputs"), &p->outputs))
        return tj_fail(arena, "%s has no manifest.json that describes a Verilog design", folder);
    return TJ_OK;
}

static tj_status copy_files(tj_arena *arena, const char *from, const char *suffix, const char *to,
                            tj_strings *copied)
{
    tj_strings names;
    TJ_TRY(tj_list_folder(arena, from, &names));
    for (const char **name = names.at; name < names.at + names.count; name++) {
        tj_bytes contents;
        if (!tj_has_suffix(*name, suffix))
            continue;
        TJ_TRY(tj_read_file(arena, tj_path(arena, from, *name), &contents));
        TJ_TRY(tj_write_file(arena, tj_path(arena, to, *name), 0666, &contents, 1));
        TJ_PUSH(arena, *copied, tj_path(arena, ".", *name));
    }
    return TJ_OK;
}

/* In a private folder, for make cannot bear every name that a user's may have. */
static tj_status compile_bench(tj_arena *arena, const char *folder, project *p)
{
    const char *verilator = tj_find_program(arena, "verilator"), *work;
    if (!verilator)
        return tj_fail(arena, "simulating Verilog needs verilator, which is not on the PATH");
    TJ_TRY(tj_temporary_folder(arena, NULL, &work));
    tj_strings command = {0};
    /* Compiling takes far longer than running, so nothing is optimised. */
    for (const char *const *word = TJ_NAMES(
             verilator, "--cc", "--exe", "--build", "-j", tj_format(arena, "%d", tj_cpu_count()),
             "-MAKEFLAGS", "-s OPT_FAST=-O0 OPT_GLOBAL=-O0", "-Wno-fatal", "-Wno-lint", "--prefix",
             "Vbench", "--top-module", tj_format(arena, "%s_tb", p->top));
         *word; word++)
        TJ_PUSH(arena, command, *word);
    TJ_TRY(copy_files(arena, tj_path(arena, folder, "rtl"), ".v", work, &command));
    TJ_TRY(copy_files(arena, tj_path(arena, folder, "tb"), ".v", work, &command));
    TJ_TRY(copy_files(arena, tj_path(arena, folder, "tb"), ".cpp", work, &command));
    TJ_PUSH(arena, command, NULL);
    TJ_TRY(tj_run_command(arena, work, command.at));
    p->program = tj_find_program(arena, tj_path(arena, work, "obj_dir/Vbench"));
    return p->program ? TJ_OK : tj_fail(arena, "verilator made no program");
}

static tj_status run_bench(tj_arena *arena, const project *p, const char *work, const char *option)
{
    const char *verdict;
    TJ_TRY(tj_run_command(arena, work, TJ_NAMES(p->program, option)));
    TJ_TRY(tj_read_text(arena, tj_path(arena, work, "verdict.txt"), &verdict));
    if (strncmp(verdict, "PASS", 4) != 0)
        return tj_fail(arena, "the test bench says %.*s", (int)strcspn(verdict, "\n"), verdict);
    return TJ_OK;
}

static tj_status write_numbers(tj_arena *arena, const char *path, const port *to, int64_t samples,
                               const double *numbers)
{
    tj_text text = {.arena = arena};
    for (int64_t i = 0; i < samples * to->count; i++) {
        rt_wide raw = tj_to_fixed((tj_cell){.f = numbers[i]}, TJ_ELEM(TJ_F64), to->type);
        tj_print_hex(&text, (tj_wide)raw.low, to->type.width);
        tj_append(&text, "\n", 1);
    }
    return tj_write_file(arena, path, 0666, &(tj_bytes){text.chars, text.length}, 1);
}

static tj_status read_numbers(tj_arena *arena, const char *path, const port *from, int64_t samples,
                              double *numbers)
{
    const char *text;
    TJ_TRY(tj_read_text(arena, path, &text));
    for (int64_t i = 0; i < samples * from->count; i++, text++) {
        tj_wide raw = 0;
        for (; isxdigit((unsigned char)*text); text++)
            raw = raw * 16 + (isdigit((unsigned char)*text) ? *text - '0' : *text - 'a' + 10);
        if (*text != '\n')
            return tj_fail(arena, "the simulation gave too few numbers");
        if (!from->type.is_unsigned && raw >> (from->type.width - 1))
            raw -= tj_two_to(from->type.width);
        numbers[i] = tj_from_fixed(rt_wide_of(raw), from->type, TJ_ELEM(TJ_F64)).f;
    }
    return TJ_OK;
}

typedef struct {
    tj_arena scratch;
    const project *p;
    int64_t samples;
    const double *const *inputs;
    double *const *outputs;
} simulation;

static tj_status simulate(void *argument)
{
    simulation *s = argument;
    tj_arena *arena = &s->scratch;
    const char *work;
    TJ_TRY(tj_temporary_folder(arena, NULL, &work));
    for (int i = 0; i < s->p->inputs.count; i++)
        TJ_TRY(write_numbers(arena, tj_format(arena, "%s/in%d.hex", work, i), &s->p->inputs.at[i],
                             s->samples, s->inputs[i]));
    TJ_TRY(run_bench(arena, s->p, work, tj_format(arena, "+samples=%lld", (long long)s->samples)));
    for (int i = 0; i < s->p->outputs.count; i++)
        TJ_TRY(read_numbers(arena, tj_format(arena, "%s/out%d.results", work, i),
                            &s->p->outputs.at[i], s->samples, s->outputs[i]));
    return TJ_OK;
}

tj_status tj_verilog_simulate(tj_arena *arena, void **kept, const char *folder, int64_t samples,
                              const double *const *inputs, double *const *outputs)
{
    if (!*kept) {
        project p;
        TJ_TRY(open_project(arena, folder, &p));
        TJ_TRY(compile_bench(arena, folder, &p));
        *kept = tj_copy(arena, &p, sizeof p);
    }
    simulation s = {.p = *kept, .samples = samples, .inputs = inputs, .outputs = outputs};
    tj_status status = samples ? tj_guard(&s.scratch, simulate, &s) : TJ_OK;
    status = status ? tj_fail(arena, "%s", status->message) : TJ_OK;
    tj_arena_release(&s.scratch);
    return status;
}

static tj_status check_bench(tj_arena *arena, const char *folder, project *p)
{
    const char *work;
    TJ_TRY(compile_bench(arena, folder, p));
    TJ_TRY(tj_temporary_folder(arena, NULL, &work));
    TJ_TRY(copy_files(arena, tj_path(arena, folder, "tb"), ".hex", work, &(tj_strings){0}));
    TJ_TRY(run_bench(arena, p, work, "+stalls=0"));
    return run_bench(arena, p, work, "+stalls=30");
}

tj_status tj_verilog_build(tj_arena *arena, const char *folder, tj_build_steps steps)
{
    project p;
    TJ_TRY(open_project(arena, folder, &p));
    if (steps.cosim || steps.validation || (steps.csim && !steps.is_default))
        TJ_TRY(check_bench(arena, folder, &p));
    if (!steps.synth)
        return TJ_OK;
    TJ_TRY(tj_make_folder(arena, tj_path(arena, folder, "reports"), 0777));
    const char *vendor = tj_device_of(tj_json_text(p.manifest, "part"))->vendor;
    const char *program = vendor ? tj_find_program(arena, vendor) : NULL;
    if (program && !strcmp(vendor, "vivado"))
        return tj_run_command(arena, folder,
                              TJ_NAMES(program, "-mode", "batch", "-source", "vivado.tcl",
                                       steps.vsynth ? "-tclargs" : NULL, "route"));
    if (program)
        return tj_run_command(arena, folder, TJ_NAMES(program, "-t", "quartus.tcl"));
    if (!(program = tj_find_program(arena, "yosys")))
        return tj_fail(arena, "building this project needs %s%syosys on the PATH",
                       vendor ? vendor : "", vendor ? " or " : "");
    return tj_run_command(arena, folder,
                          TJ_NAMES(program, "-qq", "-l", "reports/yosys.log", "yosys.ys"));
}

static json_int_t cells_named(json_t *cells, const char *const *prefixes)
{
    json_int_t total = 0;
    const char *name;
    json_t *count;
    json_object_foreach(cells, name, count)
        for (const char *const *prefix = prefixes; *prefix; prefix++)
            total += strncmp(name, *prefix, strlen(*prefix)) ? 0 : json_integer_value(count);
    return total;
}

tj_status tj_verilog_report(tj_arena *arena, const char *folder, json_t **report)
{
    project p;
    TJ_TRY(open_project(arena, folder, &p));
    *report = tj_json_keep(arena, json_pack("{s{sO* sO*} sO*}", "Cycles", "latency",
                                            json_object_get(p.manifest, "latency"), "interval",
                                            json_object_get(p.manifest, "interval"), "Estimates",
                                            json_object_get(p.manifest, "estimates")));
    const char *path = tj_path(arena, folder, "reports/yosys.json");
    const json_t *counts = tj_json_keep(arena, json_load_file(path, 0, NULL));
    json_t *cells = json_object_get(json_object_get(counts, "design"), "num_cells_by_type");
    if (!cells)
        return TJ_OK;
    json_object_set_new(
        *report, "YosysReport",
        json_pack("{sI sI sI}", "luts",
                  cells_named(cells, TJ_NAMES("$lut", "LUT", "SB_LUT", "MISTRAL_ALUT")),
                  "flip_flops",
                  cells_named(cells, TJ_NAMES("FD", "SB_DFF", "MISTRAL_FF", "$_DFF", "$_SDFF")),
                  "dsps", cells_named(cells, TJ_NAMES("DSP", "SB_MAC", "MISTRAL_MUL"))));
    json_object_set(*report, "YosysCells", cells);
    return TJ_OK;
}

const tj_hardware tj_verilog_hardware = {tj_verilog_write, tj_verilog_simulate, tj_verilog_build,
                                         tj_verilog_report, tj_verilog_check};
