#include "targets/fpga/verilog/netlist.h"

tj_netlist *tj_netlist_new(tj_arena *arena, const tj_device *device, double period)
{
    tj_netlist *n = TJ_NEW(arena, tj_netlist, 1);
    *n = (tj_netlist){arena, device, period, TJ_NEW(arena, const char *, 1)};
    tj_add_gate(n, (tj_gate){TJ_GATE_INPUT, .width = 1});
    return n;
}

static tj_bit append(tj_netlist *n, tj_gate gate)
{
    gate.in = tj_copy(n->arena, gate.in, (size_t)gate.input_count * sizeof(tj_bit));
    gate.layer = *n->layer;
    gate.first_net = n->drivers.count;
    for (int i = 0; i < gate.input_count; i++)
        gate.level = (int)tj_max(gate.level, tj_driver(n, gate.in[i])->level + 1);
    for (int i = 0; i < gate.width; i++)
        TJ_PUSH(n->arena, n->drivers, n->gates.count);
    TJ_PUSH(n->arena, n->gates, gate);
    n->luts += tj_gate_cost(n, &gate).luts;
    return 2 * gate.first_net;
}

tj_bit tj_add_gate(tj_netlist *n, tj_gate gate)
{
    if (gate.kind == TJ_GATE_INPUT)
        return append(n, gate);
    int key[4 + TJ_CARRIES + 3 * (TJ_MAX_WORD + 8)] = {gate.kind, gate.width, (int)gate.truth,
                                                       (int)(gate.truth >> 32)};
    for (int i = 0; i < gate.input_count; i++)
        key[4 + i] = gate.in[i];
    void **slot =
        tj_table_slot(n->arena, &n->known_gates, key, (4 + gate.input_count) * sizeof(int));
    if (!*slot) {
        tj_bit first = append(n, gate);
        *slot = tj_copy(n->arena, &first, sizeof first);
    }
    return *(tj_bit *)*slot;
}

static int magnitude_bits(tj_wide value)
{
    unsigned __int128 bits = value < 0 ? ~value : value;
    return bits >> 64 ? 128 - __builtin_clzll((uint64_t)(bits >> 64))
           : bits     ? 64 - __builtin_clzll((uint64_t)bits)
                      : 0;
}

int tj_width_for(tj_wide low, tj_wide high)
{
    return (int)tj_max(magnitude_bits(low), magnitude_bits(high)) + (low < 0);
}

tj_word *tj_word_new(tj_arena *arena, tj_wide low, tj_wide high)
{
    int width = tj_width_for(low, high);
    tj_word *word = tj_alloc(arena, sizeof *word + (size_t)width * sizeof(tj_bit));
    word->low = low;
    word->high = high;
    word->width = width;
    return word;
}

tj_word *tj_input_word(tj_netlist *n, tj_wide low, tj_wide high)
{
    tj_word *word = tj_word_new(n->arena, low, high);
    tj_bit first = tj_add_gate(n, (tj_gate){TJ_GATE_INPUT, .width = word->width});
    for (int i = 0; i < word->width; i++) {
        word->bits[i] = first + 2 * i;
        TJ_PUSH(n->arena, n->inputs, word->bits[i]);
    }
    return word;
}

tj_word *tj_slice_word(tj_netlist *n, const tj_word *word, int first, tj_wide low, tj_wide high)
{
    tj_word *slice = tj_word_new(n->arena, low, high);
    for (int i = 0; i < slice->width; i++)
        slice->bits[i] = first + i < 0 ? TJ_LOW : tj_bit_of(word, first + i);
    return slice;
}
