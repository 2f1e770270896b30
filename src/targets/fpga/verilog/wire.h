/* Raw integers with exact ranges, whose gates are made as late as possible. Sums, constant factors,
 * rounding and saturation pile up in a wire until something needs its bits. So a layer's weights,
 * bias, rounding and activation meet in one adder graph and one clamp, however they were spelt. */
#ifndef TJ_TARGETS_FPGA_VERILOG_WIRE_H
#define TJ_TARGETS_FPGA_VERILOG_WIRE_H

#include "targets/fpga/verilog/netlist.h"
#include "trijet/tensor.h"

/* scale * (word, or else left) + right */
typedef struct tj_sum {
    tj_wide scale;
    const tj_word *word;
    const struct tj_sum *left, *right;
    const char *layer; /* the first that added, which pays for the gates; or null */
} tj_sum;

/* clamp(floor((sum + constant) / 2^dropped), low, high) * 2^shift */
typedef struct {
    tj_wide constant, low, high;
    const tj_sum *sum; /* null for a constant */
    int dropped, shift;
    int tie_bits;    /* if so many of the highest dropped bits are all 0, the floor is made even */
    bool is_clamped; /* else it cannot leave its range */
    bool wraps;      /* into its range, which is that of some bits; only a cast sees this */
    int family;      /* wires of one family are likely to have sums in common */
} tj_wire;

typedef enum {
    TJ_AS_SUM,  /* no rounding or clamp is pending */
    TJ_AS_TERM, /* and the sum is one word, or its negative */
    TJ_AS_WORD, /* and that word is all there is, but for the shift */
} tj_wire_form;

static inline tj_wide tj_wire_low(const tj_wire *s)
{
    return s->low * tj_two_to(s->shift);
}

static inline tj_wide tj_wire_high(const tj_wire *s)
{
    return s->high * tj_two_to(s->shift);
}

/* sums.c */

/* Makes the gates that bring wires into a form, with adders shared among them. The functions
 * below do that for their own operands, but one at a time. */
void tj_settle_wires(tj_netlist *n, tj_wire *wires, int64_t count, tj_wire_form form);

/* wire.c */

tj_wire tj_constant_wire(tj_wide value);
tj_wire tj_word_wire(tj_netlist *n, const tj_word *word, int shift);
tj_wire tj_bit_wire(tj_netlist *n, tj_bit bit);
bool tj_same_wire(const tj_wire *a, const tj_wire *b);
/* The raw integer divided by 2^shift, for a shift of at most the wire's own. */
const tj_word *tj_wire_word(tj_netlist *n, tj_wire s, int shift);
/* Notes the netlist as too wide if the bits are too many. */
bool tj_fits_word(tj_netlist *n, int bits);

tj_wire tj_shift_wire(tj_netlist *n, tj_wire s, int shift);
tj_wire tj_add_wires(tj_netlist *n, tj_wire a, tj_wire b);
tj_wire tj_multiply_wires(tj_netlist *n, tj_wire a, tj_wire b);
tj_wire tj_subtract_wires(tj_netlist *n, tj_wire a, tj_wire b);
tj_wire tj_clamp_wire(tj_netlist *n, tj_wire s, tj_wide low, tj_wide high);
tj_bit tj_wire_at_least(tj_netlist *n, tj_wire s, tj_wide bound);
tj_wire tj_choose_wire(tj_netlist *n, tj_bit condition, tj_wire yes, tj_wire no);
tj_wire tj_extreme_wire(tj_netlist *n, tj_wire a, tj_wire b, bool is_maximum);
/* options[index]. An index that is out of range gives any of them. */
tj_wire tj_pick_wire(tj_netlist *n, tj_wire index, const tj_wire *options, int64_t count);

/* cast.c */

void tj_type_range(tj_elem type, tj_wide *low, tj_wide *high);
void tj_cast_wires(tj_netlist *n, tj_wire *wires, int64_t count, tj_elem from, tj_elem to);

#endif
