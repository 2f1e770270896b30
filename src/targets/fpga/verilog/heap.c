/* Sums as heaps of bits. A bit that counts negative is inverted, and leaves a constant behind, so
 * nothing is sign-extended, and signs, bias and rounding end in one constant whose bits take spare
 * inputs. An adder takes any three bits of each column that it spans, whichever numbers they came
 * from. Where a tall column stands alone, as with binary inputs, counters spread it first. */
#include <string.h>

#include "targets/fpga/verilog/netlist.h"

enum { COLUMNS = TJ_MAX_WORD + 8, ANY_LEVEL = INT32_MAX };
enum { SEARCHED = 64 }; /* bits of a column, for one that fits a word */

void tj_heap_add(tj_netlist *n, tj_heap *heap, const tj_word *word, int shift, bool is_negative)
{
    if (shift + word->width > TJ_MAX_WORD + 1
        || tj_width_for(heap->low, heap->high) > TJ_MAX_WORD + 4) {
        n->is_too_wide = true;
        return;
    }
    heap->low += (is_negative ? -word->high : word->low) * tj_two_to(shift);
    heap->high += (is_negative ? -word->low : word->high) * tj_two_to(shift);
    for (int i = 0; i < word->width; i++) {
        bool counts_negative = is_negative != (word->low < 0 && i == word->width - 1);
        tj_bit bit = word->bits[i] ^ counts_negative;
        heap->offset += ((bit == TJ_HIGH) - counts_negative) * tj_two_to(shift + i);
        if (bit > TJ_HIGH)
            TJ_PUSH(n->arena, heap->columns[shift + i], bit);
    }
}

void tj_heap_add_constant(tj_heap *heap, tj_wide constant)
{
    heap->offset += constant;
    heap->low += constant;
    heap->high += constant;
}

typedef struct {
    tj_netlist *n;
    tj_bits *columns;
    int width, arity;
    int longest; /* positions in an adder that fits the clock */
    int level;   /* bits above it have not arrived */
} reduction;

static int level_of(const reduction *r, tj_bit bit)
{
    return tj_driver(r->n, bit)->level;
}

/* Keeps a column in the order in which it is taken, from the end: the earliest bits first, and the
 * constant last, when it fills a gap. */
static void put(reduction *r, int column, tj_bit bit)
{
    if (column >= r->width || bit == TJ_LOW)
        return;
    tj_bits *bits = &r->columns[column];
    TJ_PUSH(r->n->arena, *bits, bit);
    int at = bits->count - 1;
    for (; at && bits->at[at - 1] != TJ_HIGH
           && (bit == TJ_HIGH || level_of(r, bits->at[at - 1]) < level_of(r, bit));
         at--)
        bits->at[at] = bits->at[at - 1];
    bits->at[at] = bit;
}

static bool has_one(const reduction *r, int column)
{
    return r->columns[column].count && r->columns[column].at[0] == TJ_HIGH;
}

/* Up to a LUT's inputs, and without the constant. */
static int arrived(const reduction *r, int column)
{
    const tj_bits *bits = &r->columns[column];
    int count = 0, most = (int)tj_min(bits->count - has_one(r, column), TJ_MAX_LUT_INPUTS);
    while (count < most && level_of(r, bits->at[bits->count - 1 - count]) <= r->level)
        count++;
    return count;
}

static int usable(const reduction *r, int column)
{
    return column < r->width ? arrived(r, column) + has_one(r, column) : 0;
}

static tj_bit take_at(reduction *r, int column, int at)
{
    tj_bits *bits = &r->columns[column];
    tj_bit bit = bits->at[at];
    memmove(&bits->at[at], &bits->at[at + 1], (size_t)(--bits->count - at) * sizeof bit);
    return bit;
}

static int find(const reduction *r, int column, int net)
{
    const tj_bits *bits = &r->columns[column];
    int at = bits->count - 1, end = (int)tj_max(0, bits->count - SEARCHED);
    while (at >= end && bits->at[at] >> 1 != net)
        at--;
    return at < end ? -1 : at;
}

/* Words that stay together are easier to place and to simulate. So an adder's input goes on with
 * the word that it has, and else starts with what is lowest of another. */
static int next_in_word(const reduction *r, int column, tj_bit previous)
{
    int at = previous > TJ_HIGH ? find(r, column, (previous >> 1) + 1) : -1;
    return at >= 0 && level_of(r, r->columns[column].at[at]) <= r->level ? at : -1;
}

static tj_bit take(reduction *r, int column)
{
    const tj_bits *bits = &r->columns[column];
    int count = arrived(r, column);
    for (int i = 1; i <= count; i++)
        if (!column || find(r, column - 1, (bits->at[bits->count - i] >> 1) - 1) < 0)
            return take_at(r, column, bits->count - i);
    return count                ? take_at(r, column, bits->count - 1)
           : has_one(r, column) ? take_at(r, column, 0)
                                : TJ_LOW;
}

/* Fills a position of an adder. */
static void take_position(reduction *r, int column, const tj_bit *previous, tj_bit *in)
{
    for (int k = 0, at; k < r->arity; k++)
        if (previous && (at = next_in_word(r, column, previous[k])) >= 0)
            in[k] = take_at(r, column, at);
    for (int k = 0; k < r->arity; k++)
        in[k] = in[k] ? in[k] : take(r, column);
}

/* A carry passes no LUT, so nothing can invert it. */
static int carry_at(const reduction *r, int column)
{
    const tj_bits *bits = &r->columns[column];
    for (int i = 1, count = arrived(r, column); count > r->arity && i <= count; i++)
        if (!(bits->at[bits->count - i] & 1))
            return bits->count - i;
    return -1;
}

/* Adds the columns from `first` to before `end`. */
static void add_row(reduction *r, int first, int end)
{
    tj_bit in[TJ_CARRIES + 3 * COLUMNS] = {0};
    int carry = carry_at(r, first);
    if (carry >= 0)
        in[TJ_CARRY_BIT] = take_at(r, first, carry);
    if (has_one(r, first) && (r->arity == 3 || carry < 0))
        in[TJ_CARRY_CONSTANT] = take_at(r, first, 0);
    tj_wide largest = (carry >= 0) + in[TJ_CARRY_CONSTANT];
    for (int i = 0; i < end - first; i++) {
        tj_bit *position = in + TJ_CARRIES + 3 * i;
        take_position(r, first + i, i ? position - 3 : NULL, position);
        for (int k = 0; k < r->arity; k++)
            largest += position[k] ? tj_two_to(i) : 0;
    }
    int width = (int)tj_min(tj_width_for(0, largest), r->width - first);
    tj_bit sum = tj_add_gate(r->n, (tj_gate){TJ_GATE_ADDER, TJ_CARRIES + 3 * width, width, in});
    for (int i = 0; i < width; i++)
        put(r, first + i, sum + 2 * i);
}

static void add_counter(reduction *r, int column)
{
    tj_bit bits[TJ_MAX_LUT_INPUTS];
    tj_wide counts[1 << TJ_MAX_LUT_INPUTS];
    for (int i = 0; i < TJ_MAX_LUT_INPUTS; i++)
        bits[i] = take(r, column);
    for (int k = 0; k < TJ_COUNT(counts); k++)
        counts[k] = __builtin_popcount(k);
    const tj_word *count = tj_table_word(r->n, bits, TJ_MAX_LUT_INPUTS, counts);
    for (int i = 0; i < count->width; i++)
        put(r, column + i, count->bits[i]);
}

static int height(const reduction *r, int column)
{
    return column < r->width ? r->columns[column].count : 0;
}

/* The last adder costs the same however full it is, so no row starts at a column that fits it. */
static bool reduce_at(reduction *r, int column, bool is_last_level)
{
    if (height(r, column) <= r->arity || usable(r, column) < (is_last_level ? 2 : r->arity))
        return false;
    int end = column + 1;
    while (end - column < r->longest && usable(r, end) >= 2)
        end++;

    bool is_alone = end == column + 1 && end < r->width;
    if (is_alone && arrived(r, column) == r->n->device->lut_inputs && r->arity == 3)
        add_counter(r, column);
    else if (!is_alone || is_last_level || arrived(r, column) >= 3)
        add_row(r, column, end);
    else
        return false;
    return true;
}

/* The lowest column that is not done, which may hold carries too; else the width. */
static int first_open(const reduction *r)
{
    int column = 0;
    while (column < r->width && height(r, column) < 2)
        column++;
    return column;
}

static bool fits_one_adder(reduction *r, int first)
{
    int level = r->level;
    r->level = ANY_LEVEL;
    int carries = (carry_at(r, first) >= 0) + has_one(r, first);
    r->level = level;
    bool fits = height(r, first) <= r->arity + tj_min(carries, r->arity - 1);
    for (int column = first + 1; column < r->width && fits; column++)
        fits = height(r, column) <= r->arity;
    return fits;
}

static void reduce_level(reduction *r)
{
    int tallest = 0, latest = 0, next = ANY_LEVEL;
    for (int column = 0; column < r->width; column++) {
        const tj_bits *bits = &r->columns[column];
        tallest = (int)tj_max(tallest, bits->count);
        for (int i = 0; i < bits->count; i++) {
            int level = level_of(r, bits->at[i]);
            latest = (int)tj_max(latest, level);
            next = level > r->level && level < next ? level : next;
        }
    }
    bool is_last_level = latest <= r->level && tallest <= 2 * r->arity, has_changed = false;
    for (bool again = true; again; has_changed |= again) {
        again = false;
        for (int column = 0; column < r->width; column++)
            again |= reduce_at(r, column, is_last_level);
    }
    r->level = has_changed || next == ANY_LEVEL ? r->level + 1 : next;
}

static void reduce(reduction *r)
{
    for (int first; (first = first_open(r)) < r->width;) {
        if (!fits_one_adder(r, first)) {
            reduce_level(r);
            continue;
        }
        int end = r->width, level = r->level;
        while (!height(r, end - 1))
            end--;
        r->level = ANY_LEVEL;
        add_row(r, first, (int)tj_min(end, first + r->longest));
        r->level = level;
    }
}

tj_word *tj_heap_sum(tj_netlist *n, tj_heap *heap, tj_wide rest)
{
    const tj_device *device = n->device;
    tj_word *sum = tj_word_new(n->arena, heap->low - rest, heap->high - rest);
    double spare = n->period - device->adder_delay - (device->arity - 2) * device->lut_delay;
    double longest = spare / device->carry_delay - 2;
    reduction r = {n, heap->columns, sum->width, device->arity,
                   longest < 4             ? 4
                   : longest < TJ_MAX_WORD ? (int)longest
                                           : TJ_MAX_WORD};
    for (int column = 0; column < sum->width; column++) {
        tj_bits *bits = &heap->columns[column];
        int count = bits->count;
        bits->count = 0;
        for (int i = 0; i < count; i++)
            put(&r, column, bits->at[i]);
        put(&r, column, (tj_bit)((heap->offset - rest) >> column & 1));
    }
    if (sum->width && has_one(&r, sum->width - 1) && height(&r, sum->width - 1) > 1) {
        take_at(&r, sum->width - 1, 0); /* nothing is carried from the top, so adding 1 inverts */
        heap->columns[sum->width - 1].at[0] ^= 1;
    }
    reduce(&r);
    for (int column = 0; column < COLUMNS; column++) {
        if (column < sum->width && heap->columns[column].count)
            sum->bits[column] = heap->columns[column].at[0];
        heap->columns[column].count = 0;
    }
    heap->offset = heap->low = heap->high = 0;
    return sum;
}
