/* The emulator's sums in 32 bits, with a block of columns in registers. */
#ifndef TRIJET_RT_LANES_BLOCKS_H
#define TRIJET_RT_LANES_BLOCKS_H

#include "rt-lanes.h"
#include "rt-vector.h"

enum { RT_ROW_VECTORS = RT_TILE / RT_LANES };

/* In each lane, the product of the low halves plus that of the high halves. */
RT_INLINE vi rt_multiply_halves(vi a, vi b)
{
#if defined(__x86_64__) && RT_LANES > 4
    __asm__("vpmaddwd %2, %1, %0" : "=" RT_REGISTER(a) : RT_REGISTER(a), RT_REGISTER(b));
    return a;
#elif defined(__x86_64__)
    typedef short halves __attribute__((vector_size(16)));
    return __builtin_ia32_pmaddwd128((halves)a, (halves)b);
#else
    return (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
#endif
}

RT_INLINE vi rt_pack_halves(vi low, vi high)
{
    typedef uint32_t bits __attribute__((vector_size(sizeof(vi))));
    return (low & 0xFFFF) | (vi)((bits)high << 16);
}

/* Returns the next block. */
RT_INLINE const int32_t *rt_sum_block(const rt_tile *t, const rt_step *s, int op, int columns,
                                      const int32_t *block, const uint32_t *terms,
                                      const uint32_t *starts, vi *y)
{
    const int vectors =
        (int)rt_min(RT_ROW_VECTORS, RT_WIDE_BLOCK * (RT_LANES == 16 ? 2 : 1) / columns);
    const int head = op == RT_SUM_PAIRS ? 2 : 1, dropped = s->dropped, scale = 1 << s->shifts[0];
    const int32_t offset = (int32_t)rt_rounding_offset(s->format.rounding, dropped);
    const int32_t *end = block + 2 + (int64_t)block[1] * (head + columns);
    const int64_t *memory = t->memory;
    for (int first = 0; first < RT_ROW_VECTORS; first += vectors) {
        vi sums[2 * RT_WIDE_BLOCK], x[RT_ROW_VECTORS];
        RT_UNROLL
        for (int i = 0; i < columns * vectors; i++)
            sums[i] = (vi){0};
        for (const int32_t *entry = block + 2; entry < end; entry += head + columns) {
            const vi *low = (const vi *)(memory + terms[entry[0]]) + first;
            const vi *high = (const vi *)(memory + terms[entry[head - 1]]) + first;
            RT_UNROLL
            for (int v = 0; v < vectors; v++)
                x[v] = op == RT_SUM_PAIRS ? rt_pack_halves(low[v], high[v]) : low[v];
            RT_UNROLL
            for (int i = 0; i < columns * vectors; i++) {
                const vi weight = (vi){0} + entry[head + i / vectors], own = x[i % vectors];
                sums[i] += op == RT_SUM_PAIRS   ? rt_multiply_halves(own, weight)
                           : op == RT_SUM_SHORT ? rt_multiply_halves(own, weight) >> dropped
                                                : (own * weight + offset) >> dropped;
            }
        }
        RT_UNROLL
        for (int i = 0; i < columns * vectors; i++) {
            const int column = i / vectors, v = first + i % vectors;
            y[column * RT_ROW_VECTORS + v] =
                sums[i] * scale + ((const vi *)(memory + starts[column]))[v];
        }
    }
    return end;
}

RT_INLINE void rt_sum_blocks(const rt_tile *t, const rt_step *s, int op)
{
    const uint32_t *terms = t->tables[0], *starts = t->tables[1];
    const uint32_t *end = starts + s->count;
    const int32_t *block = NULL;
    vi *y = (vi *)(t->memory + s->result);
    for (int groups_left = 0; starts < end; groups_left--, terms += s->terms) {
        if (!groups_left) {
            groups_left = s->groups;
            block = rt_data(t, s->data);
        }
        for (int left = s->columns, columns; left > 0; left -= columns) {
            columns = block[0];
            if (columns == RT_WIDE_BLOCK)
                block = rt_sum_block(t, s, op, RT_WIDE_BLOCK, block, terms, starts, y);
            else if (columns == RT_NARROW_BLOCK)
                block = rt_sum_block(t, s, op, RT_NARROW_BLOCK, block, terms, starts, y);
            else
                block = rt_sum_block(t, s, op, 1, block, terms, starts, y);
            starts += columns;
            y += columns * RT_ROW_VECTORS;
        }
    }
}

#endif
