/* A section as a Verilog module. */
#include <string.h>

#include "targets/fpga/verilog/text.h"

enum { LINE = 90, LONGEST_BUNDLE = 32 };

/* The gates whose outputs are one vector: a row of LUTs, or any other gate alone. */
typedef struct {
    int number, stage;
    int first_net, end_net;
    bool has_gaps; /* nets that nothing reads are left out */
} bundle;

typedef struct {
    tj_verilog_writer *writer;
    tj_arena *arena;
    const tj_netlist *n;
    tj_text gates, moves;
    const bundle **bundles; /* by net */
    tj_strings unused;
    tj_table roms, truths; /* the name of each */
    int inputs;            /* bits so far */
} section_text;

void tj_print_hex(tj_text *text, tj_wide value, int width)
{
    value &= tj_two_to(width) - 1;
    for (int at = (width - 1) / 4 * 4; at >= 0; at -= 4)
        tj_append(text, &"0123456789abcdef"[(int)(value >> at & 15)], 1);
}

const char *tj_verilog_constant(tj_arena *arena, const tj_bit *bits, int count)
{
    tj_text text = {.arena = arena};
    tj_print(&text, "%d'h", count);
    for (int at = (count - 1) / 4 * 4; at >= 0; at -= 4) {
        int digit = 0;
        for (int i = 0; i < 4 && at + i < count; i++)
            digit |= (bits[at + i] != TJ_LOW) << i;
        tj_print_hex(&text, digit, 4);
    }
    return tj_string(&text);
}

static const char *braced(tj_arena *arena, const tj_strings *parts)
{
    if (parts->count == 1)
        return parts->at[0];
    tj_text text = {.arena = arena};
    for (size_t i = 0, line = 0; i < (size_t)parts->count; i++) {
        bool is_full = text.length - line > LINE;
        line = is_full ? text.length : line;
        tj_print(&text, "%s%s", !i ? "{" : is_full ? ",\n    " : ", ", parts->at[i]);
    }
    tj_print(&text, "}");
    return tj_string(&text);
}

/* Where a net is in its bundle's vector for a stage. */
static int place_of(const section_text *s, tj_bit bit, int stage)
{
    const bundle *b = s->bundles[bit >> 1];
    int place = 0;
    for (int below = b->first_net; below < bit >> 1; below++)
        place += (stage == b->stage && !b->has_gaps) || s->n->last_stage[below] >= stage;
    return place;
}

/* The bits as they are in a stage, with neighbours in one select. */
static const char *vector(const section_text *s, const tj_bit *bits, int count, int stage)
{
    tj_strings parts = {0};
    for (int top = count - 1, low; top >= 0; top = low - 1) {
        const bundle *b = s->bundles[bits[top] >> 1];
        int place = place_of(s, bits[top], stage);
        for (low = top; low && s->bundles[bits[low - 1] >> 1] == b; low--)
            if (bits[top] > TJ_HIGH
                && ((bits[low - 1] ^ bits[top]) & 1
                    || place_of(s, bits[low - 1], stage) != place - (top - low) - 1))
                break;
        if (bits[top] <= TJ_HIGH) {
            TJ_PUSH(s->arena, parts, tj_verilog_constant(s->arena, bits + low, top - low + 1));
            continue;
        }
        tj_text part = {.arena = s->arena};
        tj_print(&part, "%sg%d", bits[top] & 1 ? "~" : "", b->number);
        if (stage > b->stage)
            tj_print(&part, "_%d", stage);
        if (low < top)
            tj_print(&part, "[%d:%d]", place, place - (top - low));
        else
            tj_print(&part, "[%d]", place);
        TJ_PUSH(s->arena, parts, tj_string(&part));
    }
    return braced(s->arena, &parts);
}

static void write_adder(section_text *s, const tj_gate *gate, int number)
{
    enum { MOST = 3 * (TJ_MAX_WORD + 8) + 1 };
    tj_bit nets[MOST] = {0}, inverted[MOST] = {0};
    int width = gate->width;
    for (int i = 0; i < 3 * width; i++) {
        tj_bit bit = gate->in[TJ_CARRIES + i % width * 3 + i / width];
        nets[i] = bit & ~1;
        inverted[i] = bit & 1;
    }
    nets[3 * width] = gate->in[TJ_CARRY_BIT];
    tj_add_unique(s->arena, &s->writer->modules, "adder");
    tj_print(&s->gates, "wire [%d:0] g%d;\n%s_adder #(%d, %s, %s, 1'b%d) add%d (\n", width - 1,
             number, s->writer->d->name, width, tj_verilog_constant(s->arena, nets, 3 * width + 1),
             tj_verilog_constant(s->arena, inverted, 3 * width), gate->in[TJ_CARRY_CONSTANT],
             number);
    for (int k = 0; k < 3; k++)
        tj_print(&s->gates, "    %s,\n", vector(s, nets + k * width, width, gate->stage));
    tj_print(&s->gates, "    %s, g%d);\n", vector(s, nets + 3 * width, 1, gate->stage), number);
}

static const char *lut_text(section_text *s, const tj_gate *lut)
{
    uint64_t key[] = {lut->truth, (uint64_t)lut->input_count};
    void **name = tj_table_slot(s->arena, &s->truths, key, sizeof key);
    int size = 1 << lut->input_count;
    if (!*name) {
        *name = tj_format(s->arena, "TRUTH%zu", s->truths.count);
        tj_print(&s->gates, "localparam [%d:0] %s = %d'h", size - 1, (char *)*name, size);
        tj_print_hex(&s->gates, lut->truth, size);
        tj_print(&s->gates, ";\n");
    }
    return tj_format(s->arena, "%s[%s]", (char *)*name,
                     vector(s, lut->in, lut->input_count, lut->stage));
}

static void write_logic(section_text *s, const tj_gate *gate, int number)
{
    tj_strings luts = {0};
    for (int net = s->bundles[gate->first_net]->end_net - 1; net >= gate->first_net; net--)
        if (s->n->last_stage[net] >= 0)
            TJ_PUSH(s->arena, luts, lut_text(s, tj_driver(s->n, 2 * net)));
    tj_print(&s->gates, "wire [%d:0] g%d = %s;\n", luts.count - 1, number, braced(s->arena, &luts));
}

static void write_multiplier(section_text *s, const tj_gate *gate, int number)
{
    int count = gate->input_count;
    tj_print(&s->gates, "wire [%d:0] g%d = $signed(%s) * $signed(%s);\n", count - 1, number,
             vector(s, gate->in, gate->split, gate->stage),
             vector(s, gate->in + gate->split, count - gate->split, gate->stage));
    if (gate->width < count)
        TJ_PUSH(s->arena, s->unused,
                tj_format(s->arena, "g%d[%d:%d]", number, count - 1, gate->width));
}

static void write_rom(section_text *s, const tj_gate *gate, int number)
{
    void **name = tj_table_slot(s->arena, &s->roms, &gate->entries, sizeof gate->entries);
    int size = 1 << gate->input_count;
    if (!*name) {
        *name = tj_format(s->arena, "rom%d", number);
        tj_print(&s->gates, "reg [%d:0] rom%d[0:%d];\ninitial begin", gate->width - 1, number,
                 size - 1);
        for (int k = 0; k < size; k++) {
            tj_print(&s->gates, "%srom%d[%d] = %d'h", k % 4 ? " " : "\n    ", number, k,
                     gate->width);
            tj_print_hex(&s->gates, gate->entries[k], gate->width);
            tj_print(&s->gates, ";");
        }
        tj_print(&s->gates, "\nend\n");
    }
    tj_print(&s->gates, "wire [%d:0] g%d = %s[%s];\n", gate->width - 1, number, (char *)*name,
             vector(s, gate->in, gate->input_count, gate->stage));
}

static void write_input(section_text *s, const tj_gate *gate, int number)
{
    tj_print(&s->gates, "wire [%d:0] g%d = in_data[%d+:%d];\n", gate->width - 1, number, s->inputs,
             gate->width);
    s->inputs += gate->width;
}

/* Those of its bits that are last read in a range of stages. */
static int read_last_in(const section_text *s, const bundle *b, int first, int last, tj_bit *bits)
{
    int count = 0;
    for (int net = b->first_net; net < b->end_net; net++)
        if (s->n->last_stage[net] >= first && s->n->last_stage[net] <= last)
            bits[count++] = 2 * net;
    return count;
}

/* The last stage's registers are the module's output. */
static void write_registers(section_text *s, const bundle *b)
{
    tj_bit bits[TJ_MAX_WORD + 8];
    int count = b->has_gaps ? 0 : read_last_in(s, b, -1, -1, bits), latency = s->n->latency;
    if (count)
        TJ_PUSH(s->arena, s->unused, vector(s, bits, count, b->stage));
    for (int stage = b->stage + 1; stage < latency; stage++) {
        if (!(count = read_last_in(s, b, stage, latency, bits)))
            return;
        tj_print(&s->gates, "reg [%d:0] g%d_%d;\n", count - 1, b->number, stage);
        tj_print(&s->moves, "g%d_%d <= %s;\n", b->number, stage, vector(s, bits, count, stage - 1));
    }
}

static bool joins(const bundle *b, const tj_gate *gate)
{
    bool fits = b->has_gaps && gate->kind == TJ_GATE_LOGIC && gate->stage == b->stage
                && gate->first_net - b->first_net < LONGEST_BUNDLE;
    return fits
           && gate->in[gate->input_count - 1] >> 1 < b->first_net; /* its inputs are in order */
}

/* Returns the number of the gate after the bundle. */
static int make_bundle(section_text *s, int first)
{
    const tj_gate *gate = &s->n->gates.at[first], *end = s->n->gates.at + s->n->gates.count;
    bundle *b = TJ_NEW(s->arena, bundle, 1);
    *b = (bundle){first, gate->stage, gate->first_net, gate->first_net + gate->width,
                  gate->kind == TJ_GATE_LOGIC};
    for (gate++; gate < end && (!gate->width || joins(b, gate)); gate++)
        b->end_net = gate->width ? gate->first_net + 1 : b->end_net;
    for (int net = b->first_net; net < b->end_net; net++)
        s->bundles[net] = b;
    return (int)(gate - s->n->gates.at);
}

const char *tj_section_text(tj_verilog_writer *w, const tj_section *section)
{
    static void (*const writers[])(section_text *, const tj_gate *, int) = {
        [TJ_GATE_INPUT] = write_input, [TJ_GATE_LOGIC] = write_logic,
        [TJ_GATE_ADDER] = write_adder, [TJ_GATE_MULTIPLIER] = write_multiplier,
        [TJ_GATE_ROM] = write_rom,
    };
    const tj_netlist *n = section->netlist;
    section_text s = {w,          w->arena,   n,
                      {w->arena}, {w->arena}, TJ_NEW(w->arena, const bundle *, n->drivers.count)};
    for (int g = make_bundle(&s, 0), next; g < n->gates.count; g = next) {
        const tj_gate *gate = &n->gates.at[g];
        next = make_bundle(&s, g);
        writers[gate->kind](&s, gate, g);
        write_registers(&s, s.bundles[gate->first_net]);
    }
    if (s.unused.count)
        tj_print(&s.gates, "wire unused = &%s;\n", braced(s.arena, &s.unused));
    tj_print(&s.moves, n->latency ? "out_data <= %s;" : "assign out_data = %s;",
             vector(&s, n->outputs.at, n->outputs.count, (int)tj_max(0, n->latency - 1)));
    const tj_hole holes[] = {
        {"name", w->d->name},
        {"number", .number = section->number},
        {"in_top", .number = n->inputs.count - 1},
        {"out_top", .number = n->outputs.count - 1},
        {"gates", tj_string(&s.gates)},
        {"moves", tj_string(&s.moves)},
        {"latency", .number = n->latency},
    };
    return tj_render(s.arena, n->latency ? "verilog/section.v.in" : "verilog/wiring.v.in", holes,
                     TJ_COUNT(holes) - !n->latency);
}
