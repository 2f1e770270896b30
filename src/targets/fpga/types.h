/* Number types as configurations spell them, and types that fit given values. */
#ifndef TJ_TARGETS_FPGA_TYPES_H
#define TJ_TARGETS_FPGA_TYPES_H

#include "targets/fpga/fixed_graph.h"

enum { TJ_WIDEST_CONSTANT = 62 };

typedef enum {
    TJ_UNSTATED,
    TJ_AUTO,
    TJ_PLAIN,
    TJ_WHOLE,    /* int<W>, whose casts go toward zero */
    TJ_XNOR,     /* 1 or -1, stored as a bit */
    TJ_EXPONENT, /* a power of two, stored as a sign and an exponent of elem.width bits */
} tj_encoding;

typedef struct {
    tj_encoding encoding;
    tj_elem elem;
} tj_hw_type;

static inline bool tj_is_stated(tj_hw_type type)
{
    return type.encoding > TJ_AUTO;
}

tj_status tj_hw_type_parse(tj_arena *arena, const char *text, tj_hw_type *type);
const char *tj_hw_type_text(tj_arena *arena, tj_hw_type type);

/* Widths beyond the limit become 0, which tj_signal's casts refuse. */
tj_elem tj_fixed_type(int integer, int fraction, bool is_unsigned);
/* The narrowest type with that many fraction bits that holds [low, high]. */
tj_elem tj_type_for(double low, double high, int fraction);
double tj_lowest(tj_elem type);
double tj_highest(tj_elem type);
/* The fraction bits that make each number exact. */
int tj_exact_fraction(const double *numbers, int64_t count);
/* The e with 2^(e - 1) <= |x| < 2^e, and 0 for 0. */
int tj_magnitude(double x);
/* x on the grid of a type's fraction bits by its rounding, whatever its range. */
double tj_on_grid(double x, tj_elem type);

#endif
