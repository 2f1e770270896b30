/* Stable sorting by keys that compare as unsigned integers. */
#ifndef TRIJET_RT_SORT_H
#define TRIJET_RT_SORT_H

#include "rt-call.h"

/* Up to this many of the first items are kept in order as they come. */
enum { RT_SHORT_LIST = 64 };

typedef struct {
    uint64_t key;
    int64_t position;
} rt_item;

/* Both zeros get one key, and NaN that of infinity. */
RT_INLINE uint64_t rt_float_key(double x)
{
    union {
        double value;
        int64_t bits;
    } own = {x != x ? __builtin_inf() : x + 0.0};
    const uint64_t middle = UINT64_C(1) << 63;
    return own.bits < 0 ? -(uint64_t)own.bits : (uint64_t)own.bits + middle;
}

/* Puts an item among the first `count` of a list, whose last entry it overwrites. */
RT_INLINE void rt_insert(rt_item *list, int64_t count, rt_item item)
{
    for (; count > 1 && item.key < list[count - 2].key; count--)
        list[count - 1] = list[count - 2];
    list[count - 1] = item;
}

/* A byte at a time, skipping those in which all keys agree. Returns the array that is in order. */
static inline rt_item *rt_radix_sort(rt_item *items, rt_item *spare, int64_t count)
{
    uint64_t differing = 0;
    for (int64_t i = 0; i < count; i++)
        differing |= items[i].key ^ items[0].key;
    while (differing) {
        const int shift = __builtin_ctzll(differing);
        int64_t starts[257] = {0};
        for (int64_t i = 0; i < count; i++)
            starts[1 + (items[i].key >> shift & 255)]++;
        for (int i = 1; i < 256; i++)
            starts[i] += starts[i - 1];
        for (int64_t i = 0; i < count; i++)
            spare[starts[items[i].key >> shift & 255]++] = items[i];
        rt_item *sorted = spare;
        spare = items;
        items = sorted;
        differing &= ~(UINT64_C(255) << shift);
    }
    return items;
}

#endif
