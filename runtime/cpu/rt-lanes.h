/* The emulator's programs. A tile of samples runs through all the steps, a sample in each lane.
 *
 * Every element of every tensor is a row of lanes in the tile's memory. A step names its operands'
 * rows in tables, so that no view, window or padding is ever copied, and writes adjacent rows.
 * A large step has rules in place of tables, and runs in parts whose tables are spelled out. */
#ifndef TRIJET_RT_LANES_H
#define TRIJET_RT_LANES_H

#include <string.h>

#include "rt-call.h"
#include "rt-entry.h"
#include "rt-lanes_views.h"
#include "rt-wide.h"

enum { RT_TILE = 32, RT_WIDE_BLOCK = 8, RT_NARROW_BLOCK = 4, RT_OPERANDS = 3 };
#define RT_EACH_LANE(l) _Pragma("omp simd") for (int l = 0; l < RT_TILE; l++)

/* What a lane holds. */
enum { RT_INT32, RT_INT64, RT_WIDE, RT_DOUBLE };

/* The operands a, b and c are shifted left by the step's `shifts` first. */
enum {
    RT_ADD,
    RT_SUB,
    RT_MUL,
    RT_MIN,
    RT_MAX,
    RT_EQUAL,
    RT_LESS,
    RT_LESS_EQUAL,
    RT_SELECT,
    RT_CONVERT,       /* a, from lanes of the kind `source` */
    RT_QUANTIZE,      /* a double, as an integer that every cast to `format` treats alike */
    RT_CAST_WRAPPING, /* with a rounding that only adds a constant */
    RT_CAST_CLAMPING,
    RT_CAST,
    RT_POSITION,     /* a, along an axis of `terms` entries; from its end if negative */
    RT_LOOKUP,       /* data[a] */
    RT_SIGHT,        /* notes the least and the greatest of a */
    RT_SUM_PAIRS,    /* of exact products of 16 bits by 16 */
    RT_SUM_SHORT,    /* of truncated ones */
    RT_SUM_PLAIN,    /* with a rounding that only adds a constant */
    RT_SUM,          /* with any rounding */
    RT_SUM_CLAMPING, /* these two cast each term, and each sum on the way */
    RT_SUM_IN_ORDER,
    RT_LOAD,
    RT_STORE,
    RT_HOST, /* left to whoever runs the program */
};

/* The element types of ports, in the order of trijet_dtype. */
enum { RT_F32, RT_F64, RT_F16, RT_BF16, RT_I8, RT_U8 = RT_I8 + 4, RT_BOOL = RT_U8 + 4 };

/* A sum reads a as [rows, groups, terms] and starts from b, and its result is [rows, groups,
 * columns]. It drops `dropped` bits of each product, and shifts the rest left by shifts[0].
 *
 * Its data is a list of blocks of adjacent columns: their number, a number of entries, and for each
 * entry a term and a weight for each column. These are as wide as a lane, or 64 bits in wide lanes.
 * An entry of RT_SUM_PAIRS has two terms, and each weight holds two. Only the first three sums, in
 * 32 bits, have blocks of more than one column. */
typedef struct {
    int64_t operands[RT_OPERANDS], data; /* in bytes from the start of the program, or 0 */
    uint32_t result; /* like the entries of tables, in words of the tile's memory */
    int32_t count;   /* of the result's elements */
    int32_t part;    /* if not 0, the operands are rules, and so many elements are made at a time */
    int32_t groups, terms, columns;
    int32_t watch; /* or -1 */
    int32_t fault; /* if not 0, what a bad value ends the run with */
    int32_t port;  /* inputs, outputs and traces, in one sequence */
    int16_t shifts[3], dropped;
    int16_t fraction; /* where integers meet floats: the bits after the point */
    uint8_t op, kind;
    uint8_t source; /* the kind of operand a, or the element type of a port */
    rt_format format;
} rt_step;

/* The start of a program. The steps follow it. */
typedef struct {
    int64_t constants, constant_bytes; /* which the tile's memory starts with */
    int64_t tables, words; /* where in that memory the tables of a part lie, and its size */
    int32_t step_count, watch_count, input_count, output_count;
} rt_program;

typedef struct {
    const rt_program *program;
    const void *const *inputs;
    void *const *outputs;
    rt_request request; /* with counts that are this thread's own */
    double (*extremes)[2];
    int64_t *memory;
    const uint32_t *tables[RT_OPERANDS]; /* of the step at hand */
    int64_t first;                       /* sample */
    int samples;                         /* the other lanes repeat the last of them */
    int fault;
} rt_tile;

RT_INLINE int rt_row_words(int kind)
{
    return RT_TILE * (kind == RT_INT32 ? 4 : kind == RT_WIDE ? 32 : 8) / 8;
}

RT_INLINE const void *rt_data(const rt_tile *t, int64_t offset)
{
    return (const char *)t->program + offset;
}

/* How much of an operand's table goes with so many elements of the result. */
RT_INLINE int64_t rt_entries_for(const rt_step *s, int operand, int64_t count)
{
    return s->columns && !operand ? count / s->columns * s->terms : count;
}

RT_INLINE rt_wide rt_lane(int kind, const void *row, int lane)
{
    if (kind == RT_WIDE)
        return ((const rt_wide *)row)[lane];
    return rt_wide_of(kind == RT_INT32 ? ((const int32_t *)row)[lane]
                                       : ((const int64_t *)row)[lane]);
}

RT_INLINE void rt_set_lane(int kind, void *row, int lane, rt_wide x)
{
    if (kind == RT_WIDE)
        ((rt_wide *)row)[lane] = x;
    else if (kind == RT_INT32)
        ((int32_t *)row)[lane] = (int32_t)x.low;
    else
        ((int64_t *)row)[lane] = (int64_t)x.low;
}

RT_INLINE void rt_count_overflows(rt_tile *t, const rt_step *s, int64_t count)
{
    if (s->watch >= 0)
        t->request.overflows[s->watch] += count;
    if (count && s->fault)
        t->fault = s->fault;
}

RT_INLINE void rt_sight(rt_tile *t, const rt_step *s, double value)
{
    double *extremes = t->extremes[s->watch];
    extremes[0] = value < extremes[0] ? value : extremes[0];
    extremes[1] = value > extremes[1] ? value : extremes[1];
}

/* What a rounding adds before bits are dropped, if that depends on neither sign nor parity. */
RT_INLINE int64_t rt_rounding_offset(int rounding, int dropped)
{
    if (!dropped || rounding <= RT_ROUND_TO_ZERO)
        return 0;
    return (INT64_C(1) << (dropped - 1))
           - (rounding != RT_ROUND_HALF_UP && rounding != RT_ROUND_HALF_AWAY);
}

/* The two lowest bits of a quantized double lie below those of its format: the half, and whether
 * anything else was there. Past this many bits it keeps only its sign and its low bits. */
RT_INLINE int rt_quantized_bits(const rt_step *s)
{
    return s->format.width + 3;
}

static inline rt_wide rt_quantize_slowly(rt_tile *t, const rt_step *s, double x)
{
    int shift = s->fraction, bits = rt_quantized_bits(s);
    rt_wide exact = rt_wide_mantissa(x, &shift);
    rt_wide raw = shift < 0 ? rt_wide_right(exact, -shift) : rt_wide_left(exact, shift);
    raw.low |= shift < 0 && rt_wide_any_below(exact, -shift);
    if (x != x && s->fault)
        t->fault = s->fault;
    if (!(fabs(x) >= ldexp(1, bits - s->fraction)))
        return raw;
    return rt_wide_add(rt_wide_lowest(raw, bits), rt_wide_left(rt_wide_of(x > 0 ? 1 : -2), bits));
}

#endif
