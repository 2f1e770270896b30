/* What gates take in area and in time. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "targets/fpga/verilog/netlist.h"

static bool is_inverted_net(tj_bit bit)
{
    return bit > TJ_HIGH && bit & 1;
}

/* Follows runtime/verilog/adder.v.in: a position needs a LUT unless it passes on one plain bit. */
static int adder_luts(const tj_netlist *n, const tj_gate *adder)
{
    int luts = 0;
    bool saves = adder->in[TJ_CARRY_BIT] != TJ_LOW && n->device->arity == 3;
    for (const tj_bit *in = adder->in + TJ_CARRIES; in < adder->in + adder->input_count; in += 3) {
        int count = (in[0] != TJ_LOW) + (in[1] != TJ_LOW) + (in[2] != TJ_LOW) + saves;
        int inverted = is_inverted_net(in[0]) + is_inverted_net(in[1]) + is_inverted_net(in[2]);
        /* Small LUTs stand beside the carry logic, and not before it. */
        luts += n->device->lut_inputs < 6 ? 1 : count > 1 || inverted;
        saves = count > 2;
    }
    return luts;
}

static int by_value(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

static int count_distinct(uint64_t *values, int count)
{
    qsort(values, (size_t)count, sizeof *values, by_value);
    int distinct = 0;
    for (int i = 0; i < count; i++)
        distinct += values[i] && (!i || values[i] != values[i - 1]);
    return distinct;
}

/* A LUT for each distinct piece of a column, and a tree of choices above the pieces. */
static int rom_luts(const tj_netlist *n, const tj_gate *rom)
{
    int size = 1 << n->device->lut_inputs, pieces = (1 << rom->input_count) / size, count = 0;
    uint64_t *truths = TJ_NEW(n->arena, uint64_t, pieces * rom->width);
    double choices = 0;
    for (int bit = 0; bit < rom->width; bit++) {
        if (n->last_stage && n->last_stage[rom->first_net + bit] < 0)
            continue;
        uint64_t *column = truths + count;
        for (const tj_wide *piece = rom->entries; piece < rom->entries + pieces * size;
             piece += size, count++)
            for (int k = 1; k < size; k++)
                truths[count] |= (uint64_t)((piece[k] ^ piece[0]) >> bit & 1) << k;
        choices += ceil(count_distinct(column, pieces) / (n->device->lut_inputs < 6 ? 1.5 : 3.0));
    }
    return count_distinct(truths, count) + (int)choices;
}

static int multiplier_dsps(const tj_device *device, const tj_gate *multiplier)
{
    int a = multiplier->split, b = multiplier->input_count - a, count = 1;
    for (int i = 0; i < 2; i++) {
        int64_t width = i ? tj_min(a, b) : tj_max(a, b);
        count *=
            1
            + (int)tj_ceil_div(tj_max(0, width - device->multiplier[i]), device->multiplier[1] - 1);
    }
    return count;
}

tj_resources tj_gate_cost(const tj_netlist *n, const tj_gate *gate)
{
    switch (gate->kind) {
    case TJ_GATE_LOGIC: return (tj_resources){.luts = 1};
    case TJ_GATE_ADDER: return (tj_resources){.luts = adder_luts(n, gate)};
    case TJ_GATE_ROM: return (tj_resources){.luts = rom_luts(n, gate)};
    case TJ_GATE_MULTIPLIER: return (tj_resources){.dsps = multiplier_dsps(n->device, gate)};
    default: return (tj_resources){0};
    }
}

static double adder_delay(const tj_device *device, const tj_gate *adder)
{
    bool is_ternary = adder->in[TJ_CARRY_BIT] != TJ_LOW && device->arity == 3;
    for (int i = TJ_CARRIES; i < adder->input_count; i += 3)
        is_ternary |= adder->in[i] && adder->in[i + 1] && adder->in[i + 2];
    return device->adder_delay + is_ternary * device->lut_delay
           + adder->width * device->carry_delay;
}

double tj_gate_delay(const tj_netlist *n, const tj_gate *gate)
{
    const tj_device *device = n->device;
    int choices = gate->input_count - device->lut_inputs;
    switch (gate->kind) {
    case TJ_GATE_LOGIC: return device->lut_delay;
    case TJ_GATE_ADDER: return adder_delay(device, gate);
    case TJ_GATE_ROM:
        return device->lut_delay * (1 + (device->lut_inputs < 6 ? choices : (choices + 1) / 2));
    case TJ_GATE_MULTIPLIER:
        return device->multiplier_delay * (multiplier_dsps(device, gate) + 1) / 2;
    default: return 0;
    }
}

/* Inverting a net takes a LUT, unless one drives it or reads it. */
static int64_t count_inverters(const tj_netlist *n, const tj_bit *bits, int count, bool *has_one)
{
    int64_t added = 0;
    for (int i = 0; i < count; i++) {
        if (is_inverted_net(bits[i]) && tj_driver(n, bits[i])->kind != TJ_GATE_LOGIC) {
            added += !has_one[bits[i] >> 1];
            has_one[bits[i] >> 1] = true;
        }
    }
    return added;
}

void tj_add_resources(tj_resources *total, tj_resources part)
{
    total->luts += part.luts;
    total->flip_flops += part.flip_flops;
    total->dsps += part.dsps;
    total->memory_bits += part.memory_bits;
}

tj_resources *tj_resources_of(tj_arena *arena, tj_table *by_layer, const char *layer)
{
    layer = layer ? layer : "";
    void **slot = tj_table_slot(arena, by_layer, layer, strlen(layer));
    return *slot = *slot ? *slot : TJ_NEW(arena, tj_resources, 1);
}

tj_resources tj_netlist_cost(const tj_netlist *n, tj_table *by_layer)
{
    bool *has_inverter = TJ_NEW(n->arena, bool, n->drivers.count);
    tj_resources total = {count_inverters(n, n->outputs.at, n->outputs.count, has_inverter)};
    for (const tj_gate *gate = n->gates.at + 1; gate < n->gates.at + n->gates.count; gate++) {
        if (!gate->width)
            continue;
        tj_resources own = tj_gate_cost(n, gate);
        if (gate->kind == TJ_GATE_MULTIPLIER
            || (gate->kind == TJ_GATE_ADDER && n->device->lut_inputs < 6))
            own.luts += count_inverters(n, gate->in, gate->input_count, has_inverter);
        for (int i = 0; i < gate->width; i++)
            own.flip_flops += tj_max(0, n->last_stage[gate->first_net + i] - gate->stage);
        tj_add_resources(&total, own);
        tj_add_resources(tj_resources_of(n->arena, by_layer, gate->layer), own);
    }
    return total;
}

int tj_adder_levels(const tj_netlist *n)
{
    int *levels = TJ_NEW(n->arena, int, n->gates.count), most = 0;
    for (int g = 0; g < n->gates.count; g++) {
        const tj_gate *gate = &n->gates.at[g];
        for (int i = 0; i < gate->input_count; i++)
            levels[g] = (int)tj_max(levels[g], levels[n->drivers.at[gate->in[i] >> 1]]);
        levels[g] += gate->kind == TJ_GATE_ADDER && gate->width;
        most = (int)tj_max(most, levels[g]);
    }
    return most;
}
