#include "targets/fpga/verilog/wire.h"

#include "targets/fpga/fixed_graph.h"

enum { NARROW_FACTOR = 2 }; /* bits that are not worth a DSP */

static tj_wide least(tj_wide a, tj_wide b)
{
    return a < b ? a : b;
}

static tj_wide greatest(tj_wide a, tj_wide b)
{
    return a > b ? a : b;
}

static int width_of(const tj_wire *s)
{
    return tj_width_for(s->low, s->high) + s->shift;
}

bool tj_fits_word(tj_netlist *n, int bits)
{
    n->is_too_wide |= bits > TJ_MAX_WORD;
    return bits <= TJ_MAX_WORD;
}

tj_wire tj_constant_wire(tj_wide value)
{
    int shift = 0;
    for (; value && !(value & 1); value >>= 1)
        shift++;
    return (tj_wire){value, value, value, .shift = shift};
}

static bool is_zero(const tj_wire *s)
{
    return !s->sum && !s->constant;
}

static const tj_sum *new_sum(tj_netlist *n, tj_sum sum)
{
    tj_sum *copy = TJ_NEW(n->arena, tj_sum, 1);
    *copy = sum;
    return copy;
}

tj_wire tj_word_wire(tj_netlist *n, const tj_word *word, int shift)
{
    if (word->low == word->high)
        return tj_constant_wire(word->low * tj_two_to(shift));
    return (tj_wire){0, word->low, word->high, new_sum(n, (tj_sum){1, word}), .shift = shift};
}

tj_wire tj_bit_wire(tj_netlist *n, tj_bit bit)
{
    if (bit <= TJ_HIGH)
        return tj_constant_wire(bit);
    tj_word *word = tj_word_new(n->arena, 0, 1);
    word->bits[0] = bit;
    return tj_word_wire(n, word, 0);
}

bool tj_same_wire(const tj_wire *a, const tj_wire *b)
{
    return a->sum == b->sum && a->constant == b->constant && a->low == b->low && a->high == b->high
           && a->dropped == b->dropped && a->shift == b->shift && a->tie_bits == b->tie_bits;
}

const tj_word *tj_wire_word(tj_netlist *n, tj_wire s, int shift)
{
    tj_settle_wires(n, &s, 1, TJ_AS_WORD);
    if (s.sum && s.shift == shift)
        return s.sum->word;
    tj_wide low = tj_wire_low(&s) >> shift;
    if (s.sum)
        return tj_slice_word(n, s.sum->word, shift - s.shift, low, tj_wire_high(&s) >> shift);
    tj_word *word = tj_word_new(n->arena, low, low);
    for (int i = 0; i < word->width; i++)
        word->bits[i] = (tj_bit)(low >> i & 1);
    return word;
}

tj_wire tj_shift_wire(tj_netlist *n, tj_wire s, int shift)
{
    if (is_zero(&s) || !tj_fits_word(n, width_of(&s) + shift))
        return tj_constant_wire(0);
    s.shift += shift;
    return s;
}

/* For a wire that is a sum. */
static tj_wire scaled(tj_netlist *n, tj_wire s, tj_wide factor)
{
    if (s.sum && factor != 1)
        s.sum = new_sum(n, s.sum->word && !s.sum->right
                               ? (tj_sum){s.sum->scale * factor, s.sum->word}
                               : (tj_sum){factor, .left = s.sum, .layer = s.sum->layer});
    tj_wide low = s.low * factor, high = s.high * factor;
    s.constant *= factor;
    s.low = least(low, high);
    s.high = greatest(low, high);
    return s;
}

static tj_wire with_shift(tj_netlist *n, tj_wire s, int shift)
{
    tj_settle_wires(n, &s, 1, TJ_AS_SUM);
    s = scaled(n, s, tj_two_to(s.shift - shift));
    s.shift = shift;
    return s;
}

tj_wire tj_add_wires(tj_netlist *n, tj_wire a, tj_wire b)
{
    if (is_zero(&a) || is_zero(&b))
        return is_zero(&a) ? b : a;
    if (!tj_fits_word(n, (int)tj_max(width_of(&a), width_of(&b)) + 1))
        return tj_constant_wire(0);
    if (!a.sum)
        return b.sum ? tj_add_wires(n, b, a) : tj_constant_wire(tj_wire_low(&a) + tj_wire_low(&b));
    if (!b.sum && b.shift >= a.shift && !a.tie_bits && width_of(&b) + a.dropped < TJ_MAX_WORD) {
        tj_wide added = tj_wire_low(&b) >> a.shift; /* it passes through a floor and a clamp */
        a.constant += added * tj_two_to(a.dropped);
        a.low += added;
        a.high += added;
        return a;
    }
    tj_settle_wires(n, &a, 1, TJ_AS_SUM);
    tj_settle_wires(n, &b, 1, TJ_AS_SUM);
    int shift = (int)tj_min(a.shift, b.shift);
    a = with_shift(n, a, shift);
    b = with_shift(n, b, shift);
    if (a.low + b.low == a.high + b.high)
        return tj_constant_wire(tj_wire_low(&a) + tj_wire_low(&b));
    const tj_sum *sum = a.sum ? a.sum : b.sum;
    if (a.sum && b.sum) {
        const char *layer = a.sum->layer ? a.sum->layer : b.sum->layer;
        sum = new_sum(n, (tj_sum){1, NULL, a.sum, b.sum, layer ? layer : *n->layer});
    }
    return (tj_wire){a.constant + b.constant, a.low + b.low,
                     a.high + b.high,         sum,
                     .shift = shift,          .family = (int)tj_max(a.family, b.family)};
}

tj_wire tj_subtract_wires(tj_netlist *n, tj_wire a, tj_wire b)
{
    tj_settle_wires(n, &b, 1, TJ_AS_SUM);
    return tj_add_wires(n, a, scaled(n, b, -1));
}

/* A row for each bit of the narrower factor. */
static tj_wire partial_products(tj_netlist *n, const tj_word *wide, const tj_word *narrow)
{
    tj_wire total = tj_constant_wire(0);
    for (int i = 0; i < narrow->width; i++) {
        tj_wire row =
            tj_choose_wire(n, narrow->bits[i], tj_word_wire(n, wide, i), tj_constant_wire(0));
        bool is_sign = narrow->low < 0 && i == narrow->width - 1;
        total = is_sign ? tj_subtract_wires(n, total, row) : tj_add_wires(n, total, row);
    }
    return total;
}

static tj_wire multiply_words(tj_netlist *n, const tj_word *a, const tj_word *b)
{
    if (a->width < b->width)
        return multiply_words(n, b, a);
    tj_wide p = a->low * b->low, q = a->low * b->high, r = a->high * b->low, s = a->high * b->high;
    tj_word *product = tj_word_new(n->arena, least(least(p, q), least(r, s)),
                                   greatest(greatest(p, q), greatest(r, s)));
    if (b->width <= NARROW_FACTOR || !n->device->multiplier[0]) {
        tj_wire rows = partial_products(n, a, b);
        rows.low = greatest(rows.low, product->low >> rows.shift);
        rows.high = least(rows.high, product->high >> rows.shift);
        return rows;
    }
    tj_bit in[TJ_MAX_WORD + 2];
    int split = a->width + (a->low >= 0), count = split + b->width + (b->low >= 0);
    for (int i = 0; i < count; i++)
        in[i] = i < split ? tj_bit_of(a, i) : tj_bit_of(b, i - split);
    tj_gate gate = {TJ_GATE_MULTIPLIER, count, product->width, in};
    gate.split = split;
    for (tj_bit i = 0, first = tj_add_gate(n, gate); i < product->width; i++)
        product->bits[i] = first + 2 * i;
    return tj_word_wire(n, product, 0);
}

tj_wire tj_multiply_wires(tj_netlist *n, tj_wire a, tj_wire b)
{
    if (is_zero(&a) || is_zero(&b) || !tj_fits_word(n, width_of(&a) + width_of(&b)))
        return tj_constant_wire(0);
    if (!a.sum && b.sum)
        return tj_multiply_wires(n, b, a);
    if (!b.sum) {
        if (b.constant != 1)
            tj_settle_wires(n, &a, 1, TJ_AS_TERM);
        return tj_shift_wire(n, scaled(n, a, b.constant), b.shift);
    }
    const tj_word *left = tj_wire_word(n, a, a.shift);
    tj_wire product = multiply_words(n, left, tj_wire_word(n, b, b.shift));
    return tj_shift_wire(n, product, a.shift + b.shift);
}

tj_wire tj_clamp_wire(tj_netlist *n, tj_wire s, tj_wide low, tj_wide high)
{
    tj_wide from = least(greatest(tj_wire_low(&s), low), high);
    tj_wide to = greatest(least(tj_wire_high(&s), high), low);
    if (from == to)
        return tj_constant_wire(from);
    if (from == tj_wire_low(&s) && to == tj_wire_high(&s))
        return s;
    int shift = s.shift;
    while ((from | to) & (tj_two_to(shift) - 1))
        shift--;
    if (shift < s.shift)
        s = with_shift(n, s, shift);
    if (!s.sum)
        return tj_constant_wire(least(greatest(tj_wire_low(&s), low), high));
    s.low = from >> shift;
    s.high = to >> shift;
    s.is_clamped = true;
    return s;
}

tj_bit tj_wire_at_least(tj_netlist *n, tj_wire s, tj_wide bound)
{
    if (bound > tj_wire_low(&s) && bound <= tj_wire_high(&s))
        tj_settle_wires(n, &s, 1, TJ_AS_TERM);
    if (bound <= tj_wire_low(&s) || bound > tj_wire_high(&s))
        return bound <= tj_wire_low(&s);
    tj_wide needed = -(-bound >> s.shift) - s.constant;
    return s.sum->scale > 0 ? tj_at_least(n, s.sum->word, needed)
                            : tj_at_least(n, s.sum->word, 1 - needed) ^ 1;
}

static tj_wire choose_within(tj_netlist *n, tj_bit condition, tj_wire yes, tj_wire no, tj_wide low,
                             tj_wide high)
{
    int shift = is_zero(&yes)  ? no.shift
                : is_zero(&no) ? yes.shift
                               : (int)tj_min(yes.shift, no.shift);
    const tj_word *a = tj_wire_word(n, yes, shift), *b = tj_wire_word(n, no, shift);
    tj_word *chosen = tj_word_new(n->arena, low >> shift, high >> shift);
    for (int i = 0; i < chosen->width; i++)
        chosen->bits[i] = tj_choose_bit(n, condition, tj_bit_of(a, i), tj_bit_of(b, i));
    return tj_word_wire(n, chosen, shift);
}

tj_wire tj_choose_wire(tj_netlist *n, tj_bit condition, tj_wire yes, tj_wire no)
{
    if (condition <= TJ_HIGH || tj_same_wire(&yes, &no))
        return condition == TJ_HIGH ? yes : no;
    if (!yes.sum && !no.sum) { /* 1 or -1 is one bit */
        tj_wire step = tj_subtract_wires(n, yes, no);
        return tj_add_wires(n, tj_multiply_wires(n, tj_bit_wire(n, condition), step), no);
    }
    return choose_within(n, condition, yes, no, least(tj_wire_low(&yes), tj_wire_low(&no)),
                         greatest(tj_wire_high(&yes), tj_wire_high(&no)));
}

tj_wire tj_extreme_wire(tj_netlist *n, tj_wire a, tj_wire b, bool is_maximum)
{
    if (!a.sum && b.sum)
        return tj_extreme_wire(n, b, a, is_maximum);
    tj_wide (*extreme)(tj_wide, tj_wide) = is_maximum ? greatest : least;
    tj_wide low = extreme(tj_wire_low(&a), tj_wire_low(&b));
    tj_wide high = extreme(tj_wire_high(&a), tj_wire_high(&b));
    if (!b.sum)
        return tj_clamp_wire(n, a, low, high);
    tj_settle_wires(n, &a, 1, TJ_AS_WORD);
    tj_settle_wires(n, &b, 1, TJ_AS_WORD);
    tj_bit a_is_larger = tj_wire_at_least(n, tj_subtract_wires(n, a, b), 0);
    return choose_within(n, a_is_larger ^ !is_maximum, a, b, low, high);
}

static tj_wire pick_by_bits(tj_netlist *n, const tj_word *index, int bits, const tj_wire *options)
{
    if (!bits)
        return *options;
    tj_wire no = pick_by_bits(n, index, bits - 1, options);
    tj_wire yes = pick_by_bits(n, index, bits - 1, options + (1 << (bits - 1)));
    return tj_choose_wire(n, index->bits[bits - 1], yes, no);
}

static tj_wire look_up(tj_netlist *n, tj_arena *scratch, const tj_word *index, int bits,
                       const tj_wire *options)
{
    int shift = TJ_MAX_WORD;
    for (int k = 0; k < 1 << bits; k++)
        shift = is_zero(&options[k]) ? shift : (int)tj_min(shift, options[k].shift);
    tj_wide *entries = TJ_NEW(scratch, tj_wide, 1 << bits);
    for (int k = 0; k < 1 << bits; k++)
        entries[k] = tj_wire_low(&options[k]) >> shift;
    return tj_word_wire(n, tj_table_word(n, index->bits, bits, entries), shift);
}

tj_wire tj_pick_wire(tj_netlist *n, tj_wire index, const tj_wire *options, int64_t count)
{
    const tj_word *word = tj_wire_word(n, index, index.shift);
    int bits = (int)tj_max(0, tj_min(word->width, tj_ceil_log2(count) - index.shift));
    tj_arena scratch = {.on_exhausted = n->arena->on_exhausted};
    tj_wire *addressed = TJ_NEW(&scratch, tj_wire, 1 << bits);
    bool is_table = true;
    for (int k = 0; k < 1 << bits; k++) {
        tj_wide at = least(greatest(k, word->low), word->high) * tj_two_to(index.shift);
        /* An address that cannot occur repeats the one without its top bit, and needs no choice. */
        bool occurs = k <= word->high && at < count;
        addressed[k] = occurs || !k ? options[at > 0 && at < count ? at : 0]
                                    : addressed[k - (1 << (tj_ceil_log2(k + 1) - 1))];
        is_table &= !addressed[k].sum;
    }
    tj_wire picked = is_table ? look_up(n, &scratch, word, bits, addressed)
                              : pick_by_bits(n, word, bits, addressed);
    tj_arena_release(&scratch);
    return picked;
}
