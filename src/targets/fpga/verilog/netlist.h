/* Logic without state, bit by bit. Shifts, slices and inversions are only wiring, and equal gates
 * are made once. Gates come after those that feed them. */
#ifndef TJ_TARGETS_FPGA_VERILOG_NETLIST_H
#define TJ_TARGETS_FPGA_VERILOG_NETLIST_H

#include "targets/fpga/verilog/device.h"

typedef __int128 tj_wide;
enum { TJ_MAX_WORD = 120 }; /* bits in a number, which leaves room to add a few */

/* Twice the number of a net, plus 1 if it is inverted. Net 0 is always low. */
typedef int tj_bit;
enum { TJ_LOW, TJ_HIGH };
typedef TJ_VEC(tj_bit) tj_bits;

/* A number from `low` to `high`, in two's complement if that can be negative. */
typedef struct {
    tj_wide low, high;
    int width;
    tj_bit bits[]; /* the lowest first */
} tj_word;

typedef enum {
    TJ_GATE_INPUT,
    TJ_GATE_LOGIC,      /* one function that fits a LUT */
    TJ_GATE_ADDER,      /* inputs: two for the carry, then three for each position */
    TJ_GATE_MULTIPLIER, /* inputs: two signed numbers, of which the first has `split` bits */
    TJ_GATE_ROM,        /* inputs: the address */
} tj_gate_kind;
enum { TJ_CARRY_BIT, TJ_CARRY_CONSTANT, TJ_CARRIES };

typedef struct {
    tj_gate_kind kind;
    int input_count, width;
    const tj_bit *in;
    union {
        uint64_t truth;
        int split;
        const tj_wide *entries; /* one for every address */
    };
    int first_net; /* its outputs are consecutive */
    int level;     /* gates on the longest path to its outputs */
    int stage;     /* of the pipeline */
    const char *layer;
} tj_gate;

typedef struct {
    tj_arena *arena;
    const tj_device *device;
    double period;      /* the nanoseconds between two registers that gates may take */
    const char **layer; /* holds the one that new gates are counted for */
    TJ_VEC(tj_gate) gates;
    TJ_VEC(int) drivers;                              /* the gate of each net */
    tj_table known_gates, known_tables, known_graphs; /* by their contents */
    int64_t luts;     /* of all the gates made so far, used or not */
    bool is_too_wide; /* a number needed more than TJ_MAX_WORD bits */
    tj_bits inputs, outputs;
    int latency;     /* registers on each path, once it is scheduled */
    int *last_stage; /* by net, likewise: the last that reads it, or -1 */
} tj_netlist;

static inline tj_gate *tj_driver(const tj_netlist *n, tj_bit bit)
{
    return &n->gates.at[n->drivers.at[bit >> 1]];
}

static inline tj_wide tj_two_to(int exponent)
{
    return (tj_wide)1 << exponent;
}

/* Above its width, a word goes on as its sign. */
static inline tj_bit tj_bit_of(const tj_word *word, int position)
{
    return position < word->width ? word->bits[position]
           : word->low < 0        ? word->bits[word->width - 1]
                                  : TJ_LOW;
}

/* netlist.c */

tj_netlist *tj_netlist_new(tj_arena *arena, const tj_device *device, double period);
/* Returns the gate's first output. The gate's inputs are copied. */
tj_bit tj_add_gate(tj_netlist *n, tj_gate gate);
int tj_width_for(tj_wide low, tj_wide high);
/* Of the least width, with every bit low. */
tj_word *tj_word_new(tj_arena *arena, tj_wide low, tj_wide high);
tj_word *tj_input_word(tj_netlist *n, tj_wide low, tj_wide high);
/* The bits from `first` up, for a caller who knows their range. */
tj_word *tj_slice_word(tj_netlist *n, const tj_word *word, int first, tj_wide low, tj_wide high);

/* logic.c */

/* Bit k of `truth` is the result when the inputs, the first lowest, spell k. */
tj_bit tj_logic(tj_netlist *n, uint64_t truth, const tj_bit *inputs, int count);
tj_bit tj_choose_bit(tj_netlist *n, tj_bit condition, tj_bit yes, tj_bit no);
#define tj_and_bits(n, a, b) tj_choose_bit(n, a, b, TJ_LOW)
#define tj_or_bits(n, a, b) tj_choose_bit(n, a, TJ_HIGH, b)
tj_bit tj_any_bit(tj_netlist *n, const tj_bit *bits, int count);
tj_bit tj_at_least(tj_netlist *n, const tj_word *word, tj_wide bound);
/* `entries` has one for every address, and need not last. */
tj_word *tj_table_word(tj_netlist *n, const tj_bit *address, int count, const tj_wide *entries);

/* heap.c: a sum of bits, each worth a power of two. */

typedef struct {
    tj_bits columns[TJ_MAX_WORD + 8];
    tj_wide offset;    /* the sum is that of the bits, plus this */
    tj_wide low, high; /* of the sum */
} tj_heap;

void tj_heap_add(tj_netlist *n, tj_heap *heap, const tj_word *word, int shift, bool is_negative);
void tj_heap_add_constant(tj_heap *heap, tj_wide constant);
/* The sum less `rest`. The caller picks a rest that is as near to the offset as it can bear, for
 * what is left of the offset has to be added. Empties the heap. */
tj_word *tj_heap_sum(tj_netlist *n, tj_heap *heap, tj_wide rest);

/* cost.c */

typedef struct {
    int64_t luts, flip_flops, dsps, memory_bits;
} tj_resources;

tj_resources tj_gate_cost(const tj_netlist *n, const tj_gate *gate);
double tj_gate_delay(const tj_netlist *n, const tj_gate *gate);
void tj_add_resources(tj_resources *total, tj_resources part);
/* A layer's entry in a table by name. */
tj_resources *tj_resources_of(tj_arena *arena, tj_table *by_layer, const char *layer);
/* Of a scheduled netlist. It also adds each gate to its layer's entry. */
tj_resources tj_netlist_cost(const tj_netlist *n, tj_table *by_layer);
int tj_adder_levels(const tj_netlist *n);

/* schedule.c */

/* Cuts gates down to what the outputs need, and places registers. Returns the longest delay between
 * two of them, which is above the period only if one gate is. */
double tj_schedule_netlist(tj_netlist *n);

#endif
