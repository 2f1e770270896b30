/* The test bench, and its samples: the ports' extremes and seeded numbers of several sizes. */
#include <math.h>

#include "ir/fixed.h"
#include "ir/interpret.h"
#include "targets/fpga/fixed_graph.h"
#include "targets/fpga/verilog/text.h"

enum { MOST_WORK = 1 << 26 }; /* multiplications for the interpreter, past one sample */

typedef struct {
    const tj_circuit *d;
    tj_text *inputs, *outputs;
} vectors;

static void print_tensor(tj_text *text, const tj_circuit_port *port, const tj_tensor *tensor)
{
    for (int64_t i = 0; i < port->elements * port->beats; i++) {
        tj_print_hex(text, (tj_wide)tj_raw_at(tensor, i).low, port->type.width);
        tj_append(text, "\n", 1);
    }
}

static void see(void *context, const tj_value *value, const tj_tensor *tensor)
{
    const vectors *v = context;
    for (int i = 0; i < v->d->inputs.count; i++) {
        const tj_value *input = v->d->inputs.at[i].value;
        if (value == (input->uses ? input->uses->node->out : input))
            print_tensor(&v->inputs[i], &v->d->inputs.at[i], tensor);
    }
    for (int i = 0; i < v->d->outputs.count; i++)
        if (value == v->d->outputs.at[i].value)
            print_tensor(&v->outputs[i], &v->d->outputs.at[i], tensor);
}

static tj_status make_sample(tj_arena *arena, const tj_circuit_port *port, int sample,
                             tj_tensor *tensor)
{
    *tensor = (tj_tensor){port->value->type.elem, tj_rank(port->value)};
    for (int axis = 0; axis < tensor->rank; axis++)
        tensor->dims[axis] = tj_dim(port->value, axis)->number;
    TJ_TRY(tj_tensor_allocate(arena, tensor));
    tj_keep_blob(arena, tensor->blob);
    tj_wide low, high;
    tj_type_range(port->type, &low, &high);
    for (int64_t i = 0; i < tj_tensor_count(tensor); i++) {
        double chance = (double)(tj_hash(&i, sizeof i, (uint64_t)sample) >> 11) * 0x1p-53;
        chance = sample < 2 ? sample : sample < 4 ? round(chance) : chance;
        double raw =
            round(ldexp((double)low + chance * (double)(high - low), (int)tj_min(0, 4 - sample)));
        tj_cell cell = {.f = ldexp(raw, -tj_fraction_bits(port->type))};
        cell = tj_convert(cell, TJ_ELEM(TJ_F64), tensor->elem);
        tj_store_cells(tensor->elem, tensor->blob->data, i, 1, 1, &cell);
    }
    return TJ_OK;
}

static tj_status add_samples(tj_verilog_writer *w)
{
    const tj_circuit *d = w->d;
    int inputs = d->inputs.count, count = inputs + d->outputs.count;
    tj_text *texts = TJ_NEW(w->arena, tj_text, count);
    tj_tensor *tensors = TJ_NEW(w->arena, tj_tensor, count);
    for (int i = 0; i < count; i++)
        texts[i].arena = w->arena;
    int distinct = TJ_TIMED_SAMPLES;
    while (distinct > 1 && distinct * d->work > MOST_WORK)
        distinct /= 2;
    for (int sample = TJ_TIMED_SAMPLES - distinct; sample < TJ_TIMED_SAMPLES; sample++) {
        for (int i = 0; i < inputs; i++)
            TJ_TRY(make_sample(w->arena, &d->inputs.at[i], sample, &tensors[i]));
        TJ_TRY(tj_interpret(d->graph, tensors, tensors + inputs,
                            &(tj_observer){see, &(vectors){d, texts, texts + inputs}}));
        for (int i = inputs; i < count; i++)
            tj_blob_drop(tensors[i].blob);
    }
    for (; distinct < TJ_TIMED_SAMPLES; distinct *= 2)
        for (int i = 0; i < count; i++)
            tj_append(&texts[i], texts[i].chars, texts[i].length);
    for (int i = 0; i < count; i++)
        tj_add_text_file(w->arena, w->files,
                         i < inputs ? tj_format(w->arena, "tb/in%d.hex", i)
                                    : tj_format(w->arena, "tb/out%d.hex", i - inputs),
                         tj_string(&texts[i]), NULL);
    return TJ_OK;
}

/* With io_parallel, all inputs move as the first does, and likewise all outputs. */
static const char *wiring(const tj_circuit *d)
{
    tj_text text = {.arena = d->arena}, pins = {.arena = d->arena};
    for (int i = 0; i < d->inputs.count; i++) {
        const tj_circuit_port *port = &d->inputs.at[i];
        long long bits = tj_port_bits(d, port);
        tj_print(&text,
                 "wire [%lld:0] in%d;\n%s_source #(\"in%d.hex\", %d, %lld, %lld) source%d (\n"
                 "    clk, rst, pauses[%d], in_valid[%d], in_ready[%d], in%d);\n",
                 bits - 1, i, d->name, i, port->type.width, (long long)port->elements, bits, i,
                 d->is_stream * i, i, d->is_stream * i, i);
        tj_print(&pins, d->is_stream ? ",\n    in%d, in_valid[%d], in_ready[%d]" : ", in%d", i, i,
                 i);
    }
    tj_print(&pins, "%s", d->is_stream ? "" : ", out_valid[0]");
    for (int i = 0; i < d->outputs.count; i++) {
        const tj_circuit_port *port = &d->outputs.at[i];
        long long bits = tj_port_bits(d, port);
        tj_print(&text,
                 "wire [%lld:0] out%d;\n"
                 "%s_sink #(\"out%d.hex\", \"out%d.results\", %d, %lld, %lld, %lld) sink%d (\n"
                 "    clk, rst, out_valid[%d], out_ready[%d], out_last[%d], out%d,\n"
                 "    counts[%d+:32], faults[%d+:32]);\n",
                 bits - 1, i, d->name, i, i, port->type.width, (long long)port->elements,
                 (long long)port->beats, bits, i, d->is_stream * i, i, i, i, 32 * i, 32 * i);
        tj_print(&pins,
                 d->is_stream ? ",\n    out%d, out_valid[%d], out_ready[%d], out_last[%d]"
                              : ", out%d",
                 i, i, i, i);
    }
    tj_print(&text, "%s%s under_test (clk, rst%s%s);",
             d->is_stream ? "" : "assign out_last = out_ready;\n", d->name,
             d->is_stream ? "" : ", in_valid[0], in_ready[0]", tj_string(&pins));
    return tj_string(&text);
}

tj_status tj_add_test_bench(tj_verilog_writer *w)
{
    static const char *const parts[] = {"tb", "source", "sink"};
    const tj_circuit *d = w->d;
    const tj_hole holes[] = {
        {"name", d->name},
        {"latency", .number = d->latency},
        {"interval", .number = d->interval},
        {"timed", .number = TJ_TIMED_SAMPLES},
        {"is_stream", .number = d->is_stream},
        {"inputs", .number = d->inputs.count},
        {"outputs", .number = d->outputs.count},
        {"ports", wiring(d)},
    };
    for (int i = 0; i < TJ_COUNT(parts); i++)
        tj_add_text_file(w->arena, w->files, tj_format(w->arena, "tb/%s_%s.v", d->name, parts[i]),
                         tj_render(w->arena, tj_format(w->arena, "verilog/%s.v.in", parts[i]),
                                   holes, i ? 1 : TJ_COUNT(holes)),
                         NULL);
    tj_add_text_file(w->arena, w->files, "tb/main.cpp", tj_embedded("verilog/main.cpp"), NULL);
    TJ_TRY_IN(add_samples(w), "computing the test bench's results");
    return TJ_OK;
}
