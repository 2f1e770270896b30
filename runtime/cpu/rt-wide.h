/* Signed integers of 256 bits, and the fixed-point cast in all its modes. */
#ifndef TRIJET_RT_WIDE_H
#define TRIJET_RT_WIDE_H

#include <math.h>
#include <stdint.h>

typedef unsigned __int128 rt_half;

typedef struct __attribute__((packed, aligned(8), may_alias)) {
    rt_half low;
    __int128 high;
} rt_wide;

enum {
    RT_ROUND_DOWN,
    RT_ROUND_TO_ZERO,
    RT_ROUND_HALF_UP,
    RT_ROUND_HALF_DOWN,
    RT_ROUND_HALF_TO_ZERO,
    RT_ROUND_HALF_AWAY,
    RT_ROUND_HALF_EVEN,
};

enum { RT_WRAP, RT_SATURATE, RT_SATURATE_TO_ZERO, RT_SATURATE_SYMMETRIC, RT_WRAP_SIGN_MAGNITUDE };

/* A fixed-point type without the place of its point. */
typedef struct {
    uint8_t width, is_unsigned, rounding, overflow, saturation_bits;
} rt_format;

static inline rt_wide rt_wide_of(__int128 x)
{
    return (rt_wide){(rt_half)x, x >> 127};
}

static inline int rt_wide_equal(rt_wide a, rt_wide b)
{
    return a.low == b.low && a.high == b.high;
}

static inline int rt_wide_less(rt_wide a, rt_wide b)
{
    return a.high != b.high ? a.high < b.high : a.low < b.low;
}

static inline rt_wide rt_wide_not(rt_wide x)
{
    return (rt_wide){~x.low, ~x.high};
}

static inline rt_wide rt_wide_add(rt_wide a, rt_wide b)
{
    rt_half low = a.low + b.low;
    return (rt_wide){low, (__int128)((rt_half)a.high + (rt_half)b.high + (low < a.low))};
}

static inline rt_wide rt_wide_sub(rt_wide a, rt_wide b)
{
    return rt_wide_not(rt_wide_add(rt_wide_not(a), b));
}

/* Shifts take any count that is not negative. */
static inline rt_wide rt_wide_left(rt_wide x, int count)
{
    if (count >= 128)
        return (rt_wide){0, count < 256 ? (__int128)(x.low << (count - 128)) : 0};
    return (rt_wide){x.low << count,
                     (__int128)((rt_half)x.high << count | x.low >> 1 >> (127 - count))};
}

static inline rt_wide rt_wide_right(rt_wide x, int count)
{
    if (count >= 128)
        return rt_wide_of(x.high >> (count < 256 ? count - 128 : 127));
    return (rt_wide){x.low >> count | (rt_half)x.high << 1 << (127 - count), x.high >> count};
}

static inline rt_wide rt_wide_mul(rt_wide a, rt_wide b)
{
    rt_half a0 = (uint64_t)a.low, a1 = a.low >> 64, b0 = (uint64_t)b.low, b1 = b.low >> 64;
    rt_wide outer = {a0 * b0,
                     (__int128)(a1 * b1 + a.low * (rt_half)b.high + (rt_half)a.high * b.low)};
    rt_wide inner = rt_wide_add((rt_wide){a0 * b1, 0}, (rt_wide){a1 * b0, 0});
    return rt_wide_add(outer, rt_wide_left(inner, 64));
}

static inline int rt_wide_bit(rt_wide x, int number)
{
    return (int)(rt_wide_right(x, number).low & 1);
}

/* The lowest `count` bits, as a number that is not negative. */
static inline rt_wide rt_wide_lowest(rt_wide x, int count)
{
    return rt_wide_sub(x, rt_wide_left(rt_wide_right(x, count), count));
}

static inline int rt_wide_any_below(rt_wide x, int count)
{
    return !rt_wide_equal(rt_wide_lowest(x, count), rt_wide_of(0));
}

/* x * 2^exponent, rounded to odd in 64 bits, so that rounding it to a float is exact. */
static inline long double rt_wide_value(rt_wide x, int exponent)
{
    int dropped = 0;
    while (!rt_wide_equal(rt_wide_right(x, dropped + 63), rt_wide_right(x, 255)))
        dropped += 8;
    int64_t kept = (int64_t)rt_wide_right(x, dropped).low | rt_wide_any_below(x, dropped);
    return ldexpl((long double)kept, exponent + dropped);
}

/* The mantissa of x, whose exponent is added to *exponent. An infinity is a number with no low
 * bits, and NaN is 0. */
static inline rt_wide rt_wide_mantissa(double x, int *exponent)
{
    int own = 2048;
    double fraction = isfinite(x) ? frexp(x, &own) : (x > 0) - (x < 0);
    *exponent += own - 53;
    return rt_wide_of((int64_t)(fraction * 0x1p53));
}

static inline rt_wide rt_wide_round(rt_wide x, int dropped, int rounding)
{
    rt_wide whole = rt_wide_right(x, dropped);
    if (rounding == RT_ROUND_DOWN)
        return whole;
    const int half = rt_wide_bit(x, dropped - 1), rest = rt_wide_any_below(x, dropped - 1);
    const int on_tie[] = {[RT_ROUND_HALF_UP] = 1,
                          [RT_ROUND_HALF_TO_ZERO] = x.high < 0,
                          [RT_ROUND_HALF_AWAY] = x.high >= 0,
                          [RT_ROUND_HALF_EVEN] = (int)(whole.low & 1)};
    int up = rounding == RT_ROUND_TO_ZERO ? x.high < 0 && (half || rest)
                                          : half && (rest || on_tie[rounding]);
    return rt_wide_add(whole, rt_wide_of(up));
}

/* The highest or the lowest value of a type. */
static inline rt_wide rt_wide_limit(rt_format type, int is_lowest)
{
    rt_wide lowest = rt_wide_left(rt_wide_of(-1), type.width - !type.is_unsigned);
    if (!is_lowest)
        return rt_wide_not(lowest);
    return type.is_unsigned
               ? rt_wide_of(0)
               : rt_wide_add(lowest, rt_wide_of(type.overflow == RT_SATURATE_SYMMETRIC));
}

/* What a value outside a type becomes. `next_bit` was just above the type's, before rounding. */
static inline rt_wide rt_wide_overflow(rt_wide raw, int is_negative, int next_bit, rt_format to)
{
    const int mirrors = to.overflow == RT_WRAP_SIGN_MAGNITUDE && !to.is_unsigned;
    const int set = to.saturation_bits, kept = to.width - set;
    if (to.overflow != RT_WRAP && !mirrors)
        return to.overflow == RT_SATURATE_TO_ZERO ? rt_wide_of(0) : rt_wide_limit(to, is_negative);
    if (mirrors && rt_wide_bit(raw, kept - !set) != (set ? is_negative ^ (set > 1) : next_bit))
        raw = rt_wide_not(raw);
    if (!set && !to.is_unsigned)
        return rt_wide_right(rt_wide_left(raw, 256 - kept), 256 - kept);
    rt_wide top = rt_wide_limit(to, is_negative && !to.is_unsigned);
    return rt_wide_add(rt_wide_left(rt_wide_right(top, kept), kept), rt_wide_lowest(raw, kept));
}

/* x * 2^shift in a type. Sets *overflows if that is outside it. */
static inline rt_wide rt_wide_cast(rt_wide x, int shift, rt_format to, int *overflows)
{
    rt_wide raw = shift < 0 ? rt_wide_round(x, -shift, to.rounding) : rt_wide_left(x, shift);
    if (!rt_wide_less(raw, rt_wide_limit(to, 1)) && !rt_wide_less(rt_wide_limit(to, 0), raw)
        && (shift <= 0 || rt_wide_equal(rt_wide_right(raw, shift), x)))
        return raw;
    *overflows = 1;
    return rt_wide_overflow(raw, x.high < 0, shift <= to.width && rt_wide_bit(x, to.width - shift),
                            to);
}

#endif
