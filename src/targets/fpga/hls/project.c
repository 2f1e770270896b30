/* The files of the project around the design: headers, the test bench, the bridge and scripts. */
#include <string.h>

#include "base/template.h"
#include "targets/fpga/hls/design.h"

#define RENDER(design, path, template, ...)                               \
    tj_hls_add_file(design, path,                                         \
                    tj_render((design)->arena, "hls/templates/" template, \
                              (const tj_hole[]){__VA_ARGS__},             \
                              TJ_COUNT(((const tj_hole[]){__VA_ARGS__}))))

static const char *named(const tj_hls_design *design, const char *before, const char *after)
{
    return tj_format(design->arena, "%s%s%s", before, design->options.name, after);
}

static void copy_file(tj_hls_design *design, const char *path, const char *source)
{
    tj_hls_add_file(design, path, tj_embedded(tj_format(design->arena, "hls/%s", source)));
}

static void write_firmware(tj_hls_design *design)
{
    static const char *const kernels[] = {"dense",  "mult",  "reduce", "simulation",
                                          "stream", "types", "window"};
    const tj_hole name = {"name", design->options.name};
    bool is_ac = design->options.backend == TJ_HLS_CATAPULT;
    RENDER(design, named(design, "firmware/", ".cpp"), "top.cpp.in", name,
           {"functions", tj_hls_in_namespace(design, tj_string(&design->functions))});
    RENDER(design, named(design, "firmware/", ".h"), "top.h.in", name,
           {"declaration", tj_hls_in_namespace(design, design->declaration)});
    RENDER(design, "firmware/defines.h", "defines.h.in",
           {"library", is_ac ? "NNET_AC_TYPES" : "NNET_AP_TYPES"},
           {"types", tj_hls_in_namespace(design, tj_string(&design->types))});
    RENDER(design, "firmware/parameters.h", "parameters.h.in",
           {"parameters", tj_hls_in_namespace(design, tj_string(&design->parameters))});
    for (int i = 0; i < TJ_COUNT(kernels); i++) {
        const char *path = tj_format(design->arena, "nnet_utils/nnet_%s.h", kernels[i]);
        copy_file(design, tj_format(design->arena, "firmware/%s", path), path);
    }
}

static void write_harness(tj_hls_design *design)
{
    tj_arena *arena = design->arena;
    tj_text before = {.arena = arena}, after = {.arena = arena};
    tj_strings sizes = {0}, arguments = {0};
    int input_count = design->inputs.count;
    if (*design->options.namespace_name)
        tj_print(&before, "using namespace %s;\n", design->options.namespace_name);
    for (int i = 0; i < input_count + design->outputs.count; i++) {
        const tj_hls_signal *port =
            i < input_count ? &design->inputs.at[i] : &design->outputs.at[i - input_count];
        const char *name = tj_format(arena, "harness_port%d", i);
        if (port->lanes)
            tj_print(&before, "NNET_STREAM<%s> %s;\n", port->type, name);
        else
            tj_print(&before, "static %s;\n", tj_hls_parameter(design, port, name));
        if (i < input_count)
            tj_print(&before, "nnet::feed(harness_in[%d], %s, %" PRId64 ");\n", i, name,
                     port->count);
        else
            tj_print(&after, "nnet::collect(%s, harness_out[%d], %" PRId64 ");\n", name,
                     i - input_count, port->count);
        TJ_PUSH(arena, sizes, tj_format(arena, "%" PRId64, port->count));
        TJ_PUSH(arena, arguments, name);
    }
    for (int i = 0; i < design->weight_ports.count; i++)
        TJ_PUSH(arena, arguments, design->weight_ports.at[i].name);
    tj_print(&before, "CCS_DESIGN(%s)(%s);\n%s", design->options.name,
             tj_join(arena, &arguments, ", "), tj_string(&after));
    RENDER(design, named(design, "", "_harness.h"), "harness.h.in", {"name", design->options.name},
           {"port_weights", tj_hls_in_namespace(design, tj_string(&design->port_weights))},
           {"input_count", .number = input_count},
           {"output_count", .number = design->outputs.count},
           {"sizes", tj_join(arena, &sizes, ", ")}, {"run", tj_string(&before)});
}

/* With a number type, as parameters; without, as arguments. */
static const char *bridge_ports(tj_hls_design *design, const tj_hls_signals *ports,
                                const char *type)
{
    tj_strings list = {0};
    for (int i = 0; i < ports->count; i++) {
        tj_hls_signal array = {.type = type, .count = ports->at[i].count};
        const char *name =
            tj_format(design->arena, "%s%d", ports == &design->inputs ? "in" : "out", i);
        TJ_PUSH(design->arena, list, type ? tj_hls_parameter(design, &array, name) : name);
    }
    return tj_join(design->arena, &list, ", ");
}

static const char *bridge_parameters(tj_hls_design *design, const char *type)
{
    return tj_format(design->arena, "%s, %s", bridge_ports(design, &design->inputs, type),
                     bridge_ports(design, &design->outputs, type));
}

static void write_simulation(tj_hls_design *design)
{
    const tj_hls_options *options = &design->options;
    const tj_hole name = {"name", options->name};
    bool is_ac = options->backend == TJ_HLS_CATAPULT;
    write_harness(design);
    RENDER(design, named(design, "", "_bridge.cpp"), "bridge.cpp.in", name,
           {"float_ports", bridge_parameters(design, "float")},
           {"double_ports", bridge_parameters(design, "double")},
           {"inputs", bridge_ports(design, &design->inputs, NULL)},
           {"outputs", bridge_ports(design, &design->outputs, NULL)});
    RENDER(design, named(design, "", "_test.cpp"), "test.cpp.in", name,
           {"to_file", options->bench_output == TJ_HLS_STDOUT ? "false" : "true"},
           {"to_stdout", options->bench_output == TJ_HLS_FILE ? "false" : "true"});
    RENDER(design, "build_lib.sh", "build_lib.sh.in", name,
           {"library", *options->stamp
                           ? tj_format(design->arena, "%s-%s", options->name, options->stamp)
                           : options->name},
           {"header", is_ac ? "ac_fixed.h" : "ap_fixed.h"},
           {"types", is_ac ? "ac_types" : "ap_types"},
           {"variable", is_ac ? "AC_TYPES_DIR" : "AP_TYPES_DIR"},
           {"in_package", is_ac ? "catapult/ac_types/include" : "vivado/ap_types"},
           {"vendor_places", is_ac ? "try \"$MGC_HOME/shared/include\"\n"
                                     "beside_program catapult ../shared/include"
                                   : "try \"$XILINX_HLS/include\"\n"
                                     "beside_program vitis-run ../include\n"
                                     "beside_program vivado_hls ../include"});
}

static void write_scripts(tj_hls_design *design)
{
    const tj_hls_options *o = &design->options;
    bool is_catapult = o->backend == TJ_HLS_CATAPULT;
    RENDER(design, "project.tcl", "project.tcl.in", {"name", o->name}, {"folder", o->folder},
           {"backend", tj_hls_backend_names[o->backend]}, {"part", o->part},
           {"clock_period", o->clock_period}, {"clock_uncertainty", o->clock_uncertainty},
           {"version", o->version}, {"maximum_size", o->maximum_size},
           {"asic_libraries", o->asic_libraries}, {"fifo_depths", tj_string(&design->fifo_depths)});
    copy_file(design, "tb_data/README", "tb_data.txt");
    copy_file(design, "build_steps.tcl", "build_steps.tcl");
    copy_file(design, "build_prj.tcl", is_catapult ? "build_catapult.tcl" : "build_amd.tcl");
    if (!is_catapult)
        copy_file(design, "vivado_synth.tcl", "vivado_synth.tcl");
}

tj_status tj_hls_write(const tj_graph *graph, tj_product_files *files)
{
    tj_arena *arena = graph->module->arena;
    const tj_text empty = {.arena = arena};
    tj_hls_design design = {.arena = arena, .exprs = &graph->module->exprs, .files = files};
    design.types = design.parameters = design.functions = empty;
    design.port_weights = design.fifo_depths = empty;
    TJ_TRY(tj_hls_read_options(graph->module, &design.options));
    const char *const taken[] = {design.options.name, design.options.namespace_name,
                                 named(&design, "", "_float"), named(&design, "", "_double")};
    for (int i = 0; i < TJ_COUNT(taken); i++)
        tj_hls_name(&design, taken[i]);
    tj_hls_write_top(&design, graph);
    TJ_TRY(design.status);
    write_firmware(&design);
    write_simulation(&design);
    write_scripts(&design);
    return design.status;
}
