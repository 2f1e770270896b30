/* Fixed point of any width, as 256-bit raw integers. */
#ifndef TJ_IR_FIXED_H
#define TJ_IR_FIXED_H

#include "cpu/rt-wide.h"
#include "ir/pull.h"

/* An integer type or bool as the fixed-point type with its range. */
tj_elem tj_as_fixed(tj_elem type);
rt_format tj_format_of(tj_elem type);
/* A cell of any type in a fixed-point type, and a raw integer in any type that is not wide. */
rt_wide tj_to_fixed(tj_cell cell, tj_elem from, tj_elem to);
tj_cell tj_from_fixed(rt_wide raw, tj_elem from, tj_elem to);
/* Casts a cell to fixed point without 256 bits, if it fits and is at most rounded down. */
bool tj_cast_plainly(tj_cell *cell, tj_elem from, tj_elem to);
/* As ldexp, without its call. */
static inline double tj_times_two_to(double x, int exponent)
{
    return exponent > -1023 && exponent < 1024
               ? x * (tj_cell){.u = (uint64_t)(exponent + 1023) << 52}.f
               : ldexp(x, exponent);
}
/* An element of a tensor of fixed point, integers or bools. */
rt_wide tj_raw_at(const tj_tensor *tensor, int64_t position);

/* Whether an atom has a wide operand or result, which cells cannot hold. */
bool tj_is_wide_atom(const tj_node *atom);
/* Fills in the allocated result of such an atom. */
tj_status tj_run_wide(tj_machine *m, const tj_node *atom, const tj_tensor *in, tj_tensor *result);

#endif
