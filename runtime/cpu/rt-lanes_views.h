/* Strided views, which stand for the emulator's tables where those would be long. */
#ifndef TRIJET_RT_LANES_VIEWS_H
#define TRIJET_RT_LANES_VIEWS_H

#include <stdint.h>

enum { RT_MAX_VIEW_RANK = 16 };

/* A list of positions: the offset, plus each digit of the entry's number times its stride. */
typedef struct {
    int32_t offset, rank;
    struct {
        int32_t size, stride;
    } axes[RT_MAX_VIEW_RANK]; /* the fastest first */
} rt_view;

/* A table whose entries are list[position], or with no list `start + position * row_words`. */
typedef struct {
    int64_t list; /* in bytes from the start of the program, or 0 */
    uint32_t start, row_words;
    rt_view view;
} rt_table_rule;

/* For the axes below `rank`, of which the slowest moves once in `period` entries. */
static inline void rt_fill_positions(const rt_view *v, int rank, int32_t period, int32_t offset,
                                     int32_t first, int32_t count, int32_t *positions)
{
    const int32_t stride = rank ? v->axes[rank - 1].stride : 0;
    if (rank <= 1) {
        for (int32_t i = 0; i < count; i++)
            positions[i] = offset + (first + i) * stride;
        return;
    }
    int32_t done = 0;
    while (done < count && done < period) {
        const int32_t digit = (first + done) / period, skipped = (first + done) % period;
        const int32_t length = count - done < period - skipped ? count - done : period - skipped;
        rt_fill_positions(v, rank - 1, period / v->axes[rank - 2].size, offset + digit * stride,
                          skipped, length, positions + done);
        done += length;
    }
    for (; done < count; done++)
        positions[done] = positions[done - period] + stride;
}

/* Entries [first, first + count) of a view. */
static inline void rt_view_positions(const rt_view *v, int64_t first, int64_t count,
                                     int32_t *positions)
{
    int32_t period = 1;
    for (int axis = 0; axis + 1 < v->rank; axis++)
        period *= v->axes[axis].size;
    rt_fill_positions(v, v->rank, period, v->offset, (int32_t)first, (int32_t)count, positions);
}

static inline void rt_spell_table(const rt_table_rule *rule, const uint32_t *list, int64_t first,
                                  int64_t count, uint32_t *table)
{
    const uint32_t start = rule->start, row_words = rule->row_words;
    rt_view_positions(&rule->view, first, count, (int32_t *)table);
    if (list)
        for (int64_t i = 0; i < count; i++)
            table[i] = list[table[i]];
    else
        for (int64_t i = 0; i < count; i++)
            table[i] = start + table[i] * row_words;
}

#endif
