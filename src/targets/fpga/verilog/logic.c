/* Functions of a few bits. Each takes in the functions that feed it for as long as it fits a LUT,
 * so the gates that stay in use are the LUTs of the design. */
#include <string.h>

#include "targets/fpga/verilog/netlist.h"

/* The truth table of each input. */
static const uint64_t variables[TJ_MAX_LUT_INPUTS] = {0xaaaaaaaaaaaaaaaa, 0xcccccccccccccccc,
                                                      0xf0f0f0f0f0f0f0f0, 0xff00ff00ff00ff00,
                                                      0xffff0000ffff0000, 0xffffffff00000000};

/* Distinct nets in order, as bits that are not inverted. */
typedef struct {
    int count;
    tj_bit at[TJ_MAX_LUT_INPUTS * TJ_MAX_LUT_INPUTS];
} support;

static int position_in(const support *s, tj_bit bit)
{
    int at = 0;
    while (at < s->count && s->at[at] < (bit & ~1))
        at++;
    return at;
}

static bool holds(const support *s, tj_bit bit)
{
    int at = position_in(s, bit);
    return at < s->count && s->at[at] == (bit & ~1);
}

static void include(support *s, tj_bit bit)
{
    if (bit <= TJ_HIGH || holds(s, bit))
        return;
    int at = position_in(s, bit);
    memmove(&s->at[at + 1], &s->at[at], (size_t)(s->count++ - at) * sizeof bit);
    s->at[at] = bit & ~1;
}

/* A truth table applied to the truth tables of its inputs. */
static uint64_t compose(uint64_t truth, const uint64_t *inputs, int count)
{
    if (!count)
        return -(truth & 1);
    uint64_t last = inputs[count - 1];
    return (last & compose(truth >> (1 << (count - 1)), inputs, count - 1))
           | (~last & compose(truth, inputs, count - 1));
}

static uint64_t truth_over(const tj_netlist *n, const support *s, uint64_t truth,
                           const tj_bit *inputs, int count)
{
    uint64_t tables[TJ_MAX_LUT_INPUTS];
    for (int i = 0; i < count; i++) {
        const tj_gate *gate = tj_driver(n, inputs[i]);
        uint64_t table = inputs[i] <= TJ_HIGH ? 0
                         : holds(s, inputs[i])
                             ? variables[position_in(s, inputs[i])]
                             : truth_over(n, s, gate->truth, gate->in, gate->input_count);
        tables[i] = inputs[i] & 1 ? ~table : table;
    }
    return compose(truth, tables, count);
}

/* With the inputs whose bits are set in `opened` replaced by their own. */
static support support_of(const tj_netlist *n, const tj_bit *inputs, int count, unsigned opened)
{
    support s;
    s.count = 0;
    for (int i = 0; i < count; i++) {
        const tj_gate *gate = tj_driver(n, inputs[i]);
        if (!(opened >> i & 1))
            include(&s, inputs[i]);
        for (int k = 0; opened >> i & 1 && k < gate->input_count; k++)
            include(&s, gate->in[k]);
    }
    return s;
}

static bool depends_on(uint64_t truth, int input)
{
    return (truth ^ truth >> (1 << input)) & ~variables[input];
}

tj_bit tj_logic(tj_netlist *n, uint64_t truth, const tj_bit *inputs, int count)
{
    unsigned opened = 0;
    for (int i = 0; i < count; i++)
        if (tj_driver(n, inputs[i])->kind == TJ_GATE_LOGIC
            && support_of(n, inputs, count, opened | 1U << i).count <= n->device->lut_inputs)
            opened |= 1U << i;
    support s = support_of(n, inputs, count, opened);
    truth = truth_over(n, &s, truth, inputs, count);
    uint64_t renamed[TJ_MAX_LUT_INPUTS] = {0};
    int needed = 0;
    for (int i = 0; i < s.count; i++) {
        renamed[i] = variables[needed];
        if (depends_on(truth, i))
            s.at[needed++] = s.at[i];
    }
    truth = compose(truth, renamed, s.count);
    tj_bit inverted = (tj_bit)(truth & 1);
    if (needed < 2)
        return (needed ? s.at[0] : TJ_LOW) ^ inverted;
    tj_gate gate = {TJ_GATE_LOGIC, needed, 1, s.at, .truth = inverted ? ~truth : truth};
    return tj_add_gate(n, gate) ^ inverted;
}

tj_bit tj_choose_bit(tj_netlist *n, tj_bit condition, tj_bit yes, tj_bit no)
{
    if (condition <= TJ_HIGH || yes == no)
        return condition == TJ_HIGH ? yes : no;
    uint64_t truth = (variables[2] & variables[0]) | (~variables[2] & variables[1]);
    return tj_logic(n, truth, (tj_bit[]){yes, no, condition}, 3);
}

tj_bit tj_any_bit(tj_netlist *n, const tj_bit *bits, int count)
{
    int size = n->device->lut_inputs;
    if (count <= size)
        return tj_logic(n, ~UINT64_C(1), bits, count);
    tj_bit rest[TJ_MAX_WORD + 8]; /* the new bit goes last, so that the tree stays shallow */
    memcpy(rest, bits + size, (size_t)(count - size) * sizeof *bits);
    rest[count - size] = tj_any_bit(n, bits, size);
    return tj_any_bit(n, rest, count - size + 1);
}

tj_bit tj_at_least(tj_netlist *n, const tj_word *word, tj_wide bound)
{
    if (bound <= word->low || bound > word->high)
        return bound <= word->low;
    tj_bit result = TJ_HIGH;
    for (int i = 0; i < word->width; i++) {
        bool is_sign = word->low < 0 && i == word->width - 1;
        tj_bit bit = word->bits[i] ^ is_sign;
        result =
            (bound >> i & 1) != is_sign ? tj_and_bits(n, bit, result) : tj_or_bits(n, bit, result);
    }
    return result;
}

/* Equal tables get one copy, so that their gates are seen to be equal. */
static const tj_wide *keep_entries(tj_netlist *n, const tj_wide *entries, int count)
{
    size_t size = sizeof *entries << count;
    void **slot = tj_table_slot(n->arena, &n->known_tables, entries, size);
    return *slot = *slot ? *slot : tj_copy(n->arena, entries, size);
}

tj_word *tj_table_word(tj_netlist *n, const tj_bit *address, int count, const tj_wide *entries)
{
    tj_wide low = entries[0], high = low;
    for (int k = 1; k < 1 << count; k++) {
        low = entries[k] < low ? entries[k] : low;
        high = entries[k] > high ? entries[k] : high;
    }
    tj_word *word = tj_word_new(n->arena, low, high);
    if (count > n->device->lut_inputs && low < high) {
        tj_gate rom = {TJ_GATE_ROM, count, word->width, address,
                       .entries = keep_entries(n, entries, count)};
        for (tj_bit i = 0, first = tj_add_gate(n, rom); i < word->width; i++)
            word->bits[i] = first + 2 * i;
        return word;
    }
    count = low < high ? count : 0;
    for (int i = 0; i < word->width; i++) {
        uint64_t truth = 0;
        for (int k = 0; k < 1 << count; k++)
            truth |= (uint64_t)(entries[k] >> i & 1) << k;
        word->bits[i] = tj_logic(n, truth, address, count);
    }
    return word;
}
