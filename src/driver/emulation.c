/* Joins the FPGA's lowering to the cpu target, and reads what the manifest says of an emulator. */
#include "driver/emulation.h"

#include "base/json.h"
#include "codegen/manifest.h"
#include "driver/samples.h"
#include "ir/fixed.h"
#include "targets/cpu/cpu.h"
#include "targets/fpga/emulator/emulator.h"
#include "targets/fpga/fpga.h"
#include "trijet/ops.h"

static tj_type batched(const tj_value *value, tj_elem elem)
{
    tj_type type = {.elem = elem, .shape = TJ_DIMS(tj_symbol(value->exprs, "batch"))};
    for (int axis = tj_equals(tj_dim(value, 0), 1); axis < tj_rank(value); axis++)
        tj_dims_push(&type.shape, tj_dim(value, axis));
    return type;
}

/* A graph that has the emulator's inputs and outputs, and computes nothing. */
static tj_status ports_of(const tj_graph *graph, tj_graph **ports)
{
    tj_builder b = tj_builder_for(*ports = tj_graph_new(graph->module));
    int count = graph->output->input_count;
    tj_value **outputs = TJ_NEW(b.arena, tj_value *, count);
    const char **names = TJ_NEW(b.arena, const char *, count);
    for (int i = 0; i < graph->inputs.count; i++) {
        const tj_value *input = graph->inputs.at[i];
        tj_input(&b, tj_input_name(graph, i), batched(input, tj_emulated_port(input->type.elem)));
    }
    for (int i = 0; i < count; i++) {
        const tj_value *output = graph->output->in[i];
        tj_type type = batched(output, tj_emulated_port(output->type.elem));
        outputs[i] = tj_broadcast(&b, tj_scalar(&b, type.elem, 0), type.shape);
        names[i] = tj_output_name(graph, i);
    }
    return tj_output(&b, outputs, names, count);
}

static const char *legend_of(tj_arena *arena, const tj_emulation *e)
{
    tj_text text = {.arena = arena};
    for (int i = 0; i < e->watches.count; i++)
        tj_print(&text, "* overflows[%d]  %s of %s\n", i, tj_quoted(arena, e->watches.at[i].role),
                 tj_quoted(arena, e->watches.at[i].layer));
    for (int i = 0; i < e->traces.count; i++)
        tj_print(&text, "* traces[%d]  double [s0][%lld]  %s\n", i,
                 (long long)tj_count(e->traces.at[i].value)->number,
                 tj_quoted(arena, e->traces.at[i].name));
    return text.length ? text.chars : "* This model has no watches and no traces.\n";
}

static json_t *manifest_of(tj_arena *arena, const tj_graph *graph, const tj_emulation *e,
                           const char *entry)
{
    json_t *watches = json_array(), *traces = json_array(), *limits = json_array();
    for (const tj_watched *w = e->watches.at; w < e->watches.at + e->watches.count; w++)
        json_array_append_new(watches,
                              json_pack("{so so ss}", "layer", tj_name_json(arena, w->layer),
                                        "role", tj_name_json(arena, w->role), "type",
                                        tj_fpga_type_text(arena, w->type)));
    for (const tj_trace *t = e->traces.at; t < e->traces.at + e->traces.count; t++) {
        const tj_type type = batched(t->value, TJ_ELEM(TJ_F64));
        json_array_append_new(traces, tj_port_json(arena, t->name, &type));
    }
    for (int i = 0; i < graph->inputs.count; i++)
        json_array_append_new(limits, e->limits[i].kind == TJ_FIXED
                                          ? json_string(tj_elem_text(arena, e->limits[i]))
                                          : json_null());
    return json_pack("{ss so so so}", "entry", entry, "watches", watches, "traces", traces,
                     "limits", limits);
}

tj_status tj_write_emulator(tj_graph *graph, tj_product_files *product)
{
    tj_arena *arena = graph->module->arena;
    if (!graph->inputs.count || !graph->output->input_count)
        return tj_fail(arena, "an emulator needs an input and an output");
    tj_emulation e;
    tj_graph *ports;
    TJ_TRY(tj_fpga_emulation(arena, graph, false, &e));
    TJ_TRY(ports_of(graph, &ports));
    e.program.trace_count = e.traces.count;
    e.program.legend = legend_of(arena, &e);
    TJ_TRY(tj_cpu_write_emulator(ports, &e.program, product));
    const tj_attr *name = tj_setting(graph->module, "name");
    const char *entry = tj_format(arena, "%s_emulator", name ? name->text : "model");
    json_object_set_new(product->manifest, "emulator", manifest_of(arena, graph, &e, entry));
    return TJ_OK;
}

/* Loading and running. */

tj_status tj_emulator_read(tj_arena *arena, const json_t *manifest, tj_emulator *emulator)
{
    const json_t *own = json_object_get(manifest, "emulator"),
                 *list = json_object_get(own, "watches");
    emulator->watch_count = (int)json_array_size(list);
    emulator->watches = TJ_NEW(arena, trijet_watch, emulator->watch_count);
    for (int i = 0; i < emulator->watch_count; i++) {
        const json_t *w = json_array_get(list, (size_t)i);
        const trijet_watch watch = {tj_json_text(w, "layer"), tj_json_text(w, "role"),
                                    tj_json_text(w, "type")};
        if (!watch.layer || !watch.role || !watch.type)
            return tj_fail(arena, "the manifest's \"watches\" are not valid");
        emulator->watches[i] = watch;
    }
    return own ? tj_read_ports(arena, own, "traces", &emulator->traces, &emulator->trace_count)
               : TJ_OK;
}

const trijet_watch *trijet_watches(const trijet_model *model, int *count)
{
    *count = model->emulator.watch_count;
    return model->emulator.watches;
}

const trijet_port *trijet_traces(const trijet_model *model, int *count)
{
    *count = model->emulator.trace_count;
    return model->emulator.traces;
}

bool tj_emulator_reads(trijet_dtype given, const trijet_port *port)
{
    return given == port->dtype
           || (port->dtype <= TRIJET_BF16 && (given == TRIJET_F32 || given == TRIJET_F64));
}

/* A fraction is cut off, as Keras and hls4ml do. Nothing may wrap. */
static tj_status check_whole(tj_arena *arena, const trijet_port *port, const tj_tensor *given)
{
    tj_elem own = TJ_ELEM(port->dtype);
    bool is_signed = own.kind != TJ_BOOL && !tj_is_unsigned(own);
    double end = own.kind == TJ_BOOL ? 2 : ldexp(1, 8 * tj_elem_size(own) - is_signed);
    for (int64_t i = 0, count = tj_tensor_count(given); i < count; i++) {
        double value = tj_tensor_at(given, i);
        if (!(trunc(value) >= (is_signed ? -end : 0) && value < end))
            return tj_fail(arena, "input \"%s\" has the value %g, which %s cannot hold", port->name,
                           value, trijet_dtype_name(port->dtype));
    }
    return TJ_OK;
}

tj_status tj_emulator_inputs(tj_arena *arena, const trijet_model *model, const trijet_array *given,
                             trijet_array **inputs)
{
    *inputs = tj_copy(arena, given, (size_t)model->signature.input_count * sizeof *given);
    for (int i = 0; i < model->signature.input_count; i++) {
        const trijet_port *port = &model->signature.inputs[i];
        trijet_array *input = &(*inputs)[i];
        if (tj_emulator_reads(input->dtype, port))
            continue;
        tj_tensor tensor = tj_view_of(arena, input);
        bool is_float = tj_is_float(TJ_ELEM(port->dtype));
        TJ_TRY(is_float ? TJ_OK : check_whole(arena, port, &tensor));
        input->dtype = is_float ? TRIJET_F64 : port->dtype;
        TJ_TRY(tj_tensor_convert(arena, &tensor, TJ_ELEM(input->dtype), &tensor));
        input->data = tensor.blob->data;
    }
    return TJ_OK;
}

static bool holds(tj_elem type, double value)
{
    int shift = type.width - type.integer, overflows = 0;
    rt_wide mantissa = rt_wide_mantissa(value, &shift);
    rt_wide_cast(mantissa, shift, tj_format_of(type), &overflows);
    return !overflows;
}

static tj_status check_limit(tj_arena *arena, const char *name, const trijet_array *array,
                             tj_elem type)
{
    const tj_tensor tensor = tj_view_of(arena, array);
    double low = 0, high = 0;
    for (int64_t i = 0, count = tj_tensor_count(&tensor); i < count; i++) {
        double value = tj_tensor_at(&tensor, i);
        low = fmin(low, value);
        high = fmax(high, value);
    }
    if (holds(type, low) && holds(type, high))
        return TJ_OK;
    double worst = holds(type, low) || (!holds(type, high) && high > -low) ? high : low;
    const char *problem = tj_format(arena, "input \"%s\" has the value %g, outside its type %s",
                                    name, worst, tj_fpga_type_text(arena, type));
    type.is_unsigned &= low == 0;
    for (; type.width <= 64; type.width++, type.integer++)
        if (holds(type, low) && holds(type, high))
            return tj_fail(arena, "%s: give it the type %s, or compile with samples like these",
                           problem, tj_fpga_type_text(arena, type));
    return tj_fail(arena, "%s, and outside any of 64 bits", problem);
}

tj_status tj_check_limits(tj_arena *arena, const trijet_model *model, const trijet_array *inputs)
{
    const json_t *limits =
        json_object_get(json_object_get(model->folder.manifest, "emulator"), "limits");
    for (int i = 0; i < model->signature.input_count; i++) {
        const char *text = json_string_value(json_array_get(limits, (size_t)i));
        tj_elem type;
        if (text && tj_elem_parse(&text, &type) && type.kind == TJ_FIXED)
            TJ_TRY(check_limit(arena, model->signature.inputs[i].name, &inputs[i], type));
    }
    return TJ_OK;
}
