/* The files of a Verilog project, and its manifest. */
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "codegen/manifest.h"
#include "import/config/config.h"
#include "targets/fpga/fpga.h"
#include "targets/fpga/verilog/text.h"
#include "targets/fpga/verilog/verilog.h"

#define PART_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

static bool is_keyword(tj_arena *arena, const char *name)
{
    const char *words = tj_embedded("verilog/keywords.txt");
    return strstr(words, tj_format(arena, " %s ", name)) != NULL;
}

/* In nanoseconds, or as a share of the clock. */
static tj_status read_uncertainty(tj_circuit *d, const json_t *given, double *uncertainty)
{
    const char *text = json_is_string(given) ? json_string_value(given) : "12.5%";
    char *unit = "";
    *uncertainty = json_is_number(given) ? json_number_value(given) : strtod(text, &unit);
    *uncertainty *= *unit == '%' ? d->clock / 100 : 1;
    if (!(*uncertainty >= 0) || unit == text
        || (*unit && strcmp(unit, "%") != 0 && strcmp(unit, "ns") != 0))
        return tj_fail(d->arena, "ClockUncertainty is %s, but must be nanoseconds or a percentage",
                       tj_quoted(d->arena, text));
    return TJ_OK;
}

tj_status tj_read_circuit_options(tj_circuit *d)
{
    const tj_module *module = d->graph->module;
    const tj_attr *name = tj_setting(module, "name");
    const json_t *config = tj_config_document(module);
    const json_t *clock = json_object_get(config, "ClockPeriod");
    const char *part = tj_json_text(config, "Part"), *io = tj_json_text(config, "IOType");
    d->name = name ? name->text : "model";
    d->part = part ? part : TJ_DEFAULT_PART;
    d->device = tj_device_of(d->part);
    d->is_stream = io && !strcmp(io, "io_stream");
    d->clock = json_is_number(clock) ? json_number_value(clock) : 5;
    if (is_keyword(d->arena, d->name))
        return tj_fail(d->arena, "the name \"%s\" is a keyword of Verilog", d->name);
    if (!*d->part || *d->part == '-' || d->part[strspn(d->part, PART_LETTERS)])
        return tj_fail(d->arena, "Part is %s, but must be letters, digits, _ and -",
                       tj_quoted(d->arena, d->part));
    double uncertainty;
    TJ_TRY(read_uncertainty(d, json_object_get(config, "ClockUncertainty"), &uncertainty));
    d->period = d->clock - uncertainty - d->device->register_delay;
    if (!(d->period >= d->device->lut_delay))
        return tj_fail(d->arena,
                       "a ClockPeriod of %g ns, less its uncertainty, is too short for a "
                       "register and a LUT of the %s family, which take %g ns",
                       d->clock, d->device->family,
                       d->device->register_delay + d->device->lut_delay);
    return TJ_OK;
}

/* The registers that follow a place along an axis of an image. */
static int64_t axis_bits(const tj_window_axis *a)
{
    int size = a->before + a->size + a->after;
    return size > 1 ? tj_width_for(0, size) + 4 : 0;
}

static tj_resources block_cost(const tj_block *b)
{
    int64_t in = b->links.count ? b->links.at->width : 0, counter = tj_width_for(0, b->count) + 1;
    int64_t out = b->section ? b->section->netlist->inputs.count : 0;
    const tj_window_axis *down = b->axes, *across = b->axes + 1;
    int64_t line = across->before + across->size + across->after;
    switch (b->kind) {
    case TJ_BLOCK_REPEAT: return (tj_resources){counter + 1, out + 1};
    case TJ_BLOCK_COLLECT: return (tj_resources){counter + 2, out + counter};
    case TJ_BLOCK_SUM: return (tj_resources){counter + 2 + in, out + counter + 1};
    case TJ_BLOCK_MAXIMUM: return (tj_resources){counter + 2 + 2 * in, out + counter + 1};
    case TJ_BLOCK_WINDOW:
        counter = axis_bits(down) + axis_bits(across);
        return (tj_resources){2 * counter + b->fill.count, out + counter,
                              .memory_bits = ((down->window - 1) * down->dilation * line
                                              + (across->window - 1) * across->dilation + 1)
                                                 * in
                                             - out};
    default: return (tj_resources){0};
    }
}

static json_t *estimates(const tj_circuit *d, tj_table *by_layer)
{
    int64_t pace = d->is_stream || d->interval == 1 ? 0 : tj_width_for(0, d->interval - 1);
    tj_resources total = {pace ? pace + 3 : 0, pace};
    int64_t levels = 0;
    for (const tj_block *b = d->blocks.at; b < d->blocks.at + d->blocks.count; b++) {
        tj_add_resources(&total, block_cost(b));
        tj_add_resources(tj_resources_of(d->arena, by_layer, b->layer), block_cost(b));
        for (const tj_link *link = b->links.at; link < b->links.at + b->links.count; link++) {
            int64_t pointers = link->depth ? 2 * tj_width_for(0, link->depth) : 0;
            tj_add_resources(&total, (tj_resources){2 * pointers, pointers, 0,
                                                    (int64_t)link->depth * link->width});
        }
        if (!b->section)
            continue;
        tj_add_resources(&total, tj_netlist_cost(b->section->netlist, by_layer));
        total.luts += d->blocks.count > 2 && b->section->netlist->latency; /* for a stall */
        levels += tj_adder_levels(b->section->netlist);
    }
    return json_pack("{sI sI sI sI sI sf}", "luts", (json_int_t)total.luts, "flip_flops",
                     (json_int_t)total.flip_flops, "dsps", (json_int_t)total.dsps, "memory_bits",
                     (json_int_t)total.memory_bits, "adder_levels", (json_int_t)levels,
                     "longest_path",
                     (double)(int64_t)((d->longest + d->device->register_delay) * 64) / 64);
}

/* Layers of one name share an entry. */
static json_t *layer_estimates(const tj_circuit *d, tj_table *by_layer)
{
    json_t *list = json_array();
    TJ_EACH_NODE(node, d->graph) {
        tj_resources *own = node->layer ? tj_resources_of(d->arena, by_layer, node->layer) : NULL;
        if (!own || !(own->luts || own->flip_flops || own->dsps || own->memory_bits))
            continue;
        json_array_append_new(
            list,
            json_pack("{so sI sI sI sI}", "name", tj_name_json(d->arena, node->layer), "luts",
                      (json_int_t)own->luts, "flip_flops", (json_int_t)own->flip_flops, "dsps",
                      (json_int_t)own->dsps, "memory_bits", (json_int_t)own->memory_bits));
        *own = (tj_resources){0};
    }
    return list;
}

static json_t *ports_json(const tj_circuit *d, const char *stem, const tj_circuit_ports *ports)
{
    json_t *list = json_array();
    for (int i = 0; i < ports->count; i++) {
        const tj_circuit_port *port = &ports->at[i];
        json_array_append_new(
            list,
            json_pack("{ss sI ss sI sI}", "port",
                      tj_format(d->arena, "%s%d%s", stem, i, d->is_stream ? "_tdata" : ""), "width",
                      (json_int_t)tj_port_bits(d, port), "type", tj_elem_text(d->arena, port->type),
                      "elements", (json_int_t)port->elements, "beats", (json_int_t)port->beats));
    }
    return list;
}

static void add_file(const tj_verilog_writer *w, const char *name, const char *text)
{
    tj_add_text_file(w->arena, w->files, name, text, NULL);
}

static void add_modules(const tj_verilog_writer *w)
{
    const tj_circuit *d = w->d;
    int length = d->device->carry_length;
    const tj_hole holes[] = {
        {"name", d->name},
        {"default_chain",
         length ? tj_format(w->arena, "`elsif SYNTHESIS\n`define %s_CHAIN %d", d->name, length)
                : ""},
    };
    for (const char **module = w->modules.at; module < w->modules.at + w->modules.count; module++)
        add_file(w, tj_format(w->arena, "rtl/%s_%s.v", d->name, *module),
                 tj_render(w->arena, tj_format(w->arena, "verilog/%s.v.in", *module), holes,
                           strcmp(*module, "adder") ? 1 : 2));
}

static void add_scripts(const tj_verilog_writer *w)
{
    const tj_circuit *d = w->d;
    const tj_hole holes[] = {{"name", d->name}, {"part", d->part}};
    const char *clock =
        tj_format(w->arena, "create_clock -name clk -period %g [get_ports clk]\n", d->clock);
    add_file(w, "clock.xdc", clock);
    add_file(w, "clock.sdc", clock);
    add_file(w, "vivado.tcl", tj_render(w->arena, "verilog/vivado.tcl.in", holes, 2));
    add_file(w, "quartus.tcl", tj_render(w->arena, "verilog/quartus.tcl.in", holes, 2));
    const tj_hole script[] = {holes[0], {"synthesis", d->device->synthesis}};
    add_file(w, "yosys.ys", tj_render(w->arena, "verilog/yosys.ys.in", script, 2));
}

tj_status tj_verilog_write(const tj_graph *graph, tj_product_files *files)
{
    tj_module *module = graph->module;
    tj_circuit d = {module->arena, graph, .scratch = tj_builder_for(tj_graph_new(module)),
                    .layer = ""};
    TJ_TRY(tj_read_circuit_options(&d));
    TJ_TRY(tj_build_circuit(&d));
    tj_time_circuit(&d);
    if (d.longest > d.period)
        tj_module_warn(module,
                       "one gate takes about %.1f ns with its register, so the design may "
                       "miss the ClockPeriod of %g ns",
                       d.longest + d.device->register_delay, d.clock);
    tj_verilog_writer w = {&d, d.arena, files};
    add_file(&w, tj_format(d.arena, "rtl/%s.v", d.name), tj_top_text(&w));
    add_modules(&w);
    add_scripts(&w);
    tj_table by_layer = {0};
    files->manifest = tj_json_keep(
        d.arena,
        json_pack("{s{so so} sI sI so ss ss}", "ports", "inputs", ports_json(&d, "in", &d.inputs),
                  "outputs", ports_json(&d, "out", &d.outputs), "latency", (json_int_t)d.latency,
                  "interval", (json_int_t)d.interval, "estimates", estimates(&d, &by_layer), "top",
                  d.name, "part", d.part));
    json_object_set_new(files->manifest, "layer_estimates", layer_estimates(&d, &by_layer));
    return tj_add_test_bench(&w);
}
