/* The top module: ports, and the blocks and sections between them. Block N drives the stream bN,
 * and its section turns that into sN. */
#include "targets/fpga/fpga.h"
#include "targets/fpga/verilog/text.h"

typedef struct {
    tj_verilog_writer *writer;
    const tj_circuit *d;
    tj_arena *arena;
    tj_text wires, body;
    tj_strings *fifos; /* by section, the ready of each */
} top_text;

typedef struct {
    const char *valid, *ready, *data;
} stream;

int64_t tj_port_bits(const tj_circuit *d, const tj_circuit_port *port)
{
    int64_t bits = port->elements * port->type.width;
    return d->is_stream ? tj_ceil_div(bits, 8) * 8 : bits;
}

static stream stream_named(const top_text *t, const char *stem, int number, const char *infix)
{
    return (stream){tj_format(t->arena, "%s%d_%svalid", stem, number, infix),
                    tj_format(t->arena, "%s%d_%sready", stem, number, infix),
                    tj_format(t->arena, "%s%d_%sdata", stem, number, infix)};
}

static stream declare(top_text *t, const char *stem, int number, int width)
{
    stream s = stream_named(t, stem, number, "");
    tj_print(&t->wires, "wire %s, %s;\nwire [%d:0] %s;\n", s.valid, s.ready, width - 1, s.data);
    return s;
}

static void use(const top_text *t, const char *module)
{
    tj_add_unique(t->arena, &t->writer->modules, module);
}

static void instantiate(top_text *t, const char *module, const char *parameters, stream in,
                        stream out)
{
    tj_print(&t->body, "%s_%s %s%s_maker (\n    clk, rst, %s, %s, %s, %s, %s, %s);\n", t->d->name,
             module, parameters, out.data, in.valid, in.ready, in.data, out.valid, out.ready,
             out.data);
}

static stream read_link(top_text *t, const tj_link *link)
{
    int source = link->section->number;
    stream in = stream_named(t, "s", source, "");
    in.data = tj_format(t->arena, "%s[%d+:%d]", in.data, link->first, link->width);
    if (!link->depth)
        return in;
    stream out =
        declare(t, tj_format(t->arena, "f%d_", source), t->fifos[source].count, link->width);
    in.valid = tj_format(t->arena, "%s && %s", in.valid, in.ready);
    in.ready = tj_format(t->arena, "f%d_%d_has_room", source, t->fifos[source].count);
    tj_print(&t->wires, "wire %s;\n", in.ready);
    TJ_PUSH(t->arena, t->fifos[source], in.ready);
    use(t, "fifo");
    instantiate(t, "fifo", tj_format(t->arena, "#(%d, %d) ", link->width, link->depth), in, out);
    return out;
}

static const char *window_parameters(const top_text *t, const tj_block *b)
{
    tj_text text = {.arena = t->arena};
    tj_print(&text, "%s",
             b->fill.count ? tj_verilog_constant(t->arena, b->fill.at, b->fill.count) : "0");
    for (const tj_window_axis *a = b->axes; a < b->axes + 2; a++)
        tj_print(&text, ", %d, %d, %d, %d, %d, %d", a->size, a->before, a->after, a->window,
                 a->stride, a->dilation);
    return tj_string(&text);
}

static void write_module_block(top_text *t, const tj_block *b, stream out)
{
    static const char *const modules[] = {
        [TJ_BLOCK_REPEAT] = "repeat",  [TJ_BLOCK_COLLECT] = "collect",
        [TJ_BLOCK_SUM] = "accumulate", [TJ_BLOCK_MAXIMUM] = "accumulate",
        [TJ_BLOCK_WINDOW] = "window",
    };
    const char *more = tj_format(t->arena, "%lld", (long long)b->count);
    if (b->lanes)
        more = tj_format(t->arena, "%s, %d, %d", more, b->lanes, b->kind == TJ_BLOCK_MAXIMUM);
    if (b->kind == TJ_BLOCK_WINDOW) {
        more = window_parameters(t, b);
        use(t, "axis");
    }
    use(t, "counter");
    use(t, modules[b->kind]);
    stream in = read_link(t, b->links.at);
    instantiate(t, modules[b->kind], tj_format(t->arena, "#(%d, %s) ", b->links.at->width, more),
                in, out);
}

static void write_join(top_text *t, const tj_block *b, stream out)
{
    tj_strings valids = {0}, parts = {0};
    for (int i = b->links.count - 1; i >= 0; i--) {
        stream in = read_link(t, &b->links.at[i]);
        tj_print(&t->body, "assign %s = %s && %s;\n", in.ready, out.valid, out.ready);
        TJ_PUSH(t->arena, valids, in.valid);
        TJ_PUSH(t->arena, parts, in.data);
    }
    tj_print(&t->body, "assign %s = %s;\nassign %s = {%s};\n", out.valid,
             tj_join(t->arena, &valids, " && "), out.data, tj_join(t->arena, &parts, ", "));
}

static const char *all_ports(const top_text *t, const char *stem, int count)
{
    tj_strings names = {0};
    while (count--)
        TJ_PUSH(t->arena, names, tj_format(t->arena, "%s%d", stem, count));
    return tj_join(t->arena, &names, ", ");
}

static int port_of(const tj_circuit_ports *ports, int block)
{
    int number = 0;
    while (ports->at[number].block != block)
        number++;
    return number;
}

static void write_input(top_text *t, int block, stream out)
{
    const tj_circuit *d = t->d;
    stream in = {"in_valid", "in_ready",
                 tj_format(t->arena, "{%s}", all_ports(t, "in", d->inputs.count))};
    if (d->is_stream) {
        int number = port_of(&d->inputs, block);
        int width = d->blocks.at[block].section->netlist->inputs.count;
        in = stream_named(t, "in", number, "t");
        if (width % 8)
            tj_print(&t->body, "wire unused%d = &%s[%d+:%d];\n", number, in.data, width,
                     8 - width % 8);
        in.data = tj_format(t->arena, "%s[%d:0]", in.data, width - 1);
    }
    tj_print(&t->body, "assign %s = %s;\n", out.data, in.data);
    if (d->is_stream || d->interval == 1) {
        tj_print(&t->body, "assign %s = %s;\nassign %s = %s;\n", out.valid, in.valid, in.ready,
                 out.ready);
        return;
    }
    use(t, "counter");
    use(t, "pace");
    tj_print(&t->body, "%s_pace #(%lld) pace (clk, rst, in_valid, in_ready, %s, %s);\n", d->name,
             (long long)d->interval, out.valid, out.ready);
}

static void write_output(top_text *t, int block)
{
    const tj_circuit *d = t->d;
    const tj_block *b = &d->blocks.at[block];
    stream in = read_link(t, b->links.at);
    stream out = {"out_valid", "1'b1",
                  tj_format(t->arena, "{%s}", all_ports(t, "out", d->outputs.count))};
    if (d->is_stream) {
        int number = port_of(&d->outputs, block), width = b->links.at->width;
        out = stream_named(t, "out", number, "t");
        if (width % 8)
            in.data = tj_format(t->arena, "{%d'd0, %s}", 8 - width % 8, in.data);
        use(t, "counter");
        tj_print(&t->body,
                 "wire [%d:0] unused_beat%d;\n"
                 "%s_counter #(%lld) beats%d (clk, rst, %s && %s, unused_beat%d, out%d_tlast);\n",
                 (int)tj_max(1, tj_width_for(0, b->count - 1)) - 1, number, d->name,
                 (long long)b->count, number, out.valid, out.ready, number, number);
    }
    tj_print(&t->body, "assign %s = %s;\nassign %s = %s;\nassign %s = %s;\n", out.data, in.data,
             out.valid, in.valid, in.ready, out.ready);
}

static void write_section(top_text *t, const tj_section *section, stream in)
{
    const tj_netlist *n = section->netlist;
    if (!section->readers) {
        tj_print(&t->body, "assign %s = 1'b1;\nwire unused_%s = &{%s, %s};\n", in.ready, in.data,
                 in.valid, in.data);
        return;
    }
    const char *module = tj_format(t->arena, "section%d", section->number);
    stream out = declare(t, "s", section->number, n->outputs.count);
    tj_add_text_file(t->arena, t->writer->files,
                     tj_format(t->arena, "rtl/%s_%s.v", t->d->name, module),
                     tj_section_text(t->writer, section), NULL);
    if (n->latency)
        instantiate(t, module, "", in, out);
    else
        tj_print(&t->body, "%s_%s %s_maker (%s, %s);\nassign %s = %s;\nassign %s = %s;\n",
                 t->d->name, module, out.data, in.data, out.data, out.valid, in.valid, in.ready,
                 out.ready);
}

static void list_ports(const top_text *t, bool is_input, tj_strings *lines)
{
    const tj_circuit *d = t->d;
    const tj_circuit_ports *ports = is_input ? &d->inputs : &d->outputs;
    const char *stem = is_input ? "in" : "out";
    const char *along = is_input ? "input  wire" : "output wire";
    const char *against = is_input ? "output wire" : "input  wire";
    if (!d->is_stream)
        TJ_PUSH(t->arena, *lines,
                is_input ? "input  wire in_valid,\noutput wire in_ready" : "output wire out_valid");
    for (int i = 0; i < ports->count; i++) {
        const tj_circuit_port *port = &ports->at[i];
        stream s = stream_named(t, stem, i, "t");
        tj_text text = {.arena = t->arena};
        tj_print(&text, "// The %sput %s: %lld x %lld of %s.\n%s [%lld:0] ", stem,
                 tj_quoted(t->arena, port->name), (long long)port->beats, (long long)port->elements,
                 tj_fpga_type_text(t->arena, port->type), along,
                 (long long)tj_port_bits(d, port) - 1);
        if (d->is_stream)
            tj_print(&text, "%s,\n%s %s,\n%s %s", s.data, along, s.valid, against, s.ready);
        else
            tj_print(&text, "%s%d", stem, i);
        if (d->is_stream && !is_input)
            tj_print(&text, ",\n%s out%d_tlast", along, i);
        TJ_PUSH(t->arena, *lines, tj_string(&text));
    }
}

const char *tj_top_text(tj_verilog_writer *w)
{
    const tj_circuit *d = w->d;
    top_text t = {w,          d,          w->arena,
                  {w->arena}, {w->arena}, TJ_NEW(w->arena, tj_strings, d->blocks.count)};
    for (int i = 0; i < d->blocks.count; i++) {
        const tj_block *b = &d->blocks.at[i];
        tj_print(&t.body, "\n");
        if (b->kind == TJ_BLOCK_OUTPUT) {
            write_output(&t, i);
            continue;
        }
        stream out = declare(&t, "b", i, b->section->netlist->inputs.count);
        if (b->kind == TJ_BLOCK_INPUT)
            write_input(&t, i, out);
        else
            (b->kind == TJ_BLOCK_JOIN ? write_join : write_module_block)(&t, b, out);
        write_section(&t, b->section, out);
    }
    for (int i = 0; i < d->blocks.count; i++)
        if (t.fifos[i].count)
            tj_print(&t.body, "assign s%d_ready = %s;\n", i, tj_join(t.arena, &t.fifos[i], " && "));
    tj_strings ports = {0};
    list_ports(&t, true, &ports);
    list_ports(&t, false, &ports);
    const tj_hole holes[] = {
        {"name", d->name},
        {"clock", tj_format(t.arena, "%g", d->clock)},
        {"latency", .number = d->latency},
        {"interval", .number = d->interval},
        {"ports", tj_join(t.arena, &ports, ",\n")},
        {"body", tj_format(t.arena, "%s%s", tj_string(&t.wires), tj_string(&t.body))},
    };
    return tj_render(t.arena, "verilog/top.v.in", holes, TJ_COUNT(holes));
}
