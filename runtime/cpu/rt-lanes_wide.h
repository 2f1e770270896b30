/* The emulator's steps for values past 64 bits, and for rare modes: a lane at a time. */
#ifndef TRIJET_RT_LANES_WIDE_H
#define TRIJET_RT_LANES_WIDE_H

#include "rt-lanes.h"

static inline rt_wide rt_wide_operand(const rt_tile *t, const rt_step *s, int operand, int64_t i,
                                      int lane)
{
    const int kind = s->op == RT_CONVERT ? s->source : RT_WIDE;
    return rt_wide_left(rt_lane(kind, t->memory + t->tables[operand][i], lane), s->shifts[operand]);
}

static inline void rt_sight_raw(rt_tile *t, const rt_step *s, rt_wide x, int shift)
{
    if (t->extremes && s->watch >= 0)
        rt_sight(t, s, (double)rt_wide_value(x, shift - s->fraction));
}

/* In wide lanes, RT_SUM_PLAIN has terms of 64 bits and a total of 128. */
static inline rt_wide rt_long_sum(const rt_tile *t, const rt_step *s, const int64_t *block,
                                  const uint32_t *terms, int lane)
{
    const int64_t offset = rt_rounding_offset(s->format.rounding, s->dropped);
    const int dropped = s->dropped & 63;
    __int128 sum = 0;
    for (const int64_t *entry = block + 2; entry < block + 2 + 2 * block[1]; entry += 2) {
        const int64_t x = (int64_t)rt_lane(RT_WIDE, t->memory + terms[entry[0]], lane).low;
        sum += ((__int128)x * entry[1] + offset) >> dropped;
    }
    return rt_wide_left(rt_wide_of(sum), s->shifts[0]);
}

static inline rt_wide rt_wide_sum(rt_tile *t, const rt_step *s, const int64_t *block, int64_t i,
                                  int lane, int *overflows)
{
    const uint32_t *terms = t->tables[0] + i / s->columns * s->terms;
    rt_wide sum = rt_wide_operand(t, s, 1, i, lane);
    if (s->op == RT_SUM_PLAIN)
        return rt_wide_add(sum, rt_long_sum(t, s, block, terms, lane));
    rt_sight_raw(t, s, sum, 0);
    for (const int64_t *entry = block + 2; entry < block + 2 + 2 * block[1]; entry += 2) {
        const rt_wide product =
            rt_wide_mul(rt_lane(RT_WIDE, t->memory + terms[entry[0]], lane), rt_wide_of(entry[1]));
        const rt_wide term =
            s->dropped ? rt_wide_round(product, s->dropped, s->format.rounding) : product;
        if (s->op <= RT_SUM) {
            sum = rt_wide_add(sum, rt_wide_left(term, s->shifts[0]));
            continue;
        }
        sum = rt_wide_add(sum,
                          rt_wide_cast(product, s->shifts[0] - s->dropped, s->format, overflows));
        rt_sight_raw(t, s, term, s->shifts[0]);
        rt_sight_raw(t, s, sum, 0);
        sum = rt_wide_cast(sum, 0, s->format, overflows);
    }
    return sum;
}

static inline rt_wide rt_wide_function(int op, rt_wide a, rt_wide b)
{
    switch (op) {
    case RT_ADD: return rt_wide_add(a, b);
    case RT_SUB: return rt_wide_sub(a, b);
    case RT_MUL: return rt_wide_mul(a, b);
    case RT_MIN: return rt_wide_less(a, b) ? a : b;
    case RT_MAX: return rt_wide_less(a, b) ? b : a;
    case RT_EQUAL: return rt_wide_of(rt_wide_equal(a, b));
    case RT_LESS: return rt_wide_of(rt_wide_less(a, b));
    default: return rt_wide_of(!rt_wide_less(b, a));
    }
}

static inline rt_wide rt_wide_element(rt_tile *t, const rt_step *s, int64_t i, int lane,
                                      int *overflows)
{
    const int64_t *a = t->memory + t->tables[0][i];
    switch (s->op) {
    case RT_CONVERT: return rt_wide_operand(t, s, 0, i, lane);
    case RT_SELECT: return rt_wide_operand(t, s, !rt_wide_operand(t, s, 2, i, lane).low, i, lane);
    case RT_QUANTIZE: return rt_quantize_slowly(t, s, ((const double *)a)[lane]);
    case RT_CAST:
        return rt_wide_cast(rt_lane(RT_WIDE, a, lane), s->shifts[0] - s->dropped, s->format,
                            overflows);
    default:
        return rt_wide_function(s->op, rt_wide_operand(t, s, 0, i, lane),
                                rt_wide_operand(t, s, 1, i, lane));
    }
}

static __attribute__((noinline)) void rt_run_wide_step(rt_tile *t, const rt_step *s)
{
    const int is_sum = s->op >= RT_SUM_PAIRS;
    const int64_t *block = NULL;
    for (int64_t i = 0; i < s->count; i++) {
        if (is_sum)
            block = i % ((int64_t)s->groups * s->columns) ? block + 2 + 2 * block[1]
                                                          : rt_data(t, s->data);
        int64_t *y = t->memory + s->result + i * rt_row_words(s->kind);
        for (int l = 0; l < RT_TILE; l++) {
            int overflows = 0;
            rt_set_lane(s->kind, y, l,
                        l >= t->samples ? rt_lane(s->kind, y, l - 1)
                        : is_sum        ? rt_wide_sum(t, s, block, i, l, &overflows)
                                        : rt_wide_element(t, s, i, l, &overflows));
            rt_count_overflows(t, s, overflows);
        }
    }
}

/* Also of doubles. */
static inline void rt_sight_wide(rt_tile *t, const rt_step *s)
{
    for (int64_t i = 0; i < s->count; i++) {
        const int64_t *x = t->memory + t->tables[0][i];
        for (int l = 0; l < t->samples; l++)
            if (s->kind == RT_WIDE)
                rt_sight_raw(t, s, rt_lane(RT_WIDE, x, l), 0);
            else
                rt_sight(t, s, ((const double *)x)[l]);
    }
}

#endif
