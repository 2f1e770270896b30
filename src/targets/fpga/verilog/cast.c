/* The fixed-point cast. Rounding and saturation stay pending; the other ways to overflow are logic
 * on the bits of the rounded number. */
#include "ir/fixed.h"
#include "targets/fpga/fixed_graph.h"
#include "targets/fpga/verilog/wire.h"

/* No wire is wider than a word, so a wider type may as well be a little wider. */
void tj_type_range(tj_elem type, tj_wide *low, tj_wide *high)
{
    *high = tj_two_to((int)tj_min(type.width - !type.is_unsigned, TJ_MAX_WORD + 1)) - 1;
    *low = type.is_unsigned ? 0 : -*high - (type.overflow != TJ_SATURATE_SYMMETRIC);
}

static bool depends_on_sign(tj_rounding rounding)
{
    return rounding == TJ_ROUND_TO_ZERO || rounding == TJ_ROUND_HALF_TO_ZERO
           || rounding == TJ_ROUND_HALF_AWAY;
}

/* What to add before taking the floor. */
static tj_wide nudge(tj_rounding rounding, int dropped, bool is_negative)
{
    tj_wide half = tj_two_to(dropped - 1);
    switch (rounding) {
    case TJ_ROUND_DOWN: return 0;
    case TJ_ROUND_TO_ZERO: return is_negative ? 2 * half - 1 : 0;
    case TJ_ROUND_HALF_DOWN: return half - 1;
    case TJ_ROUND_HALF_TO_ZERO: return half - !is_negative;
    case TJ_ROUND_HALF_AWAY: return half - is_negative;
    default: return half;
    }
}

static tj_wide rounded(tj_wide value, tj_rounding rounding, int dropped)
{
    value += nudge(rounding, dropped, value < 0);
    bool is_tie = rounding == TJ_ROUND_HALF_EVEN && !(value & (tj_two_to(dropped) - 1));
    return value >> dropped & (is_tie ? -2 : -1);
}

static bool needs_sign(const tj_wire *s, int dropped, tj_rounding rounding)
{
    return dropped > s->shift && depends_on_sign(rounding) && s->low < 0 && s->high > 0;
}

static tj_wire round_wire(tj_netlist *n, tj_wire s, int dropped, tj_rounding rounding)
{
    if (dropped <= s.shift)
        return tj_shift_wire(n, s, -dropped);
    bool has_both_signs = needs_sign(&s, dropped, rounding);
    if (s.tie_bits || has_both_signs)
        tj_settle_wires(n, &s, 1, TJ_AS_WORD);
    dropped = (int)tj_min(dropped - s.shift, tj_width_for(s.low, s.high) + 2);
    s.shift = 0;
    tj_wide low = rounded(s.low, rounding, dropped), high = rounded(s.high, rounding, dropped);
    if (low == high || !tj_fits_word(n, s.dropped + dropped))
        return tj_constant_wire(low);
    if (has_both_signs) {
        tj_wire extra = tj_constant_wire(nudge(rounding, dropped, true));
        tj_wire plain = tj_constant_wire(nudge(rounding, dropped, false));
        s = tj_add_wires(n, s, tj_choose_wire(n, tj_wire_at_least(n, s, 0), plain, extra));
    } else {
        s.constant += nudge(rounding, dropped, s.low < 0) * tj_two_to(s.dropped);
    }
    s.tie_bits = rounding == TJ_ROUND_HALF_EVEN ? dropped : 0;
    s.dropped += dropped;
    s.low = low;
    s.high = high;
    return s;
}

static bool saturates(tj_elem type)
{
    return type.overflow == TJ_SATURATE || type.overflow == TJ_SATURATE_SYMMETRIC
           || (type.overflow == TJ_WRAP_SIGN_MAGNITUDE && type.is_unsigned);
}

static bool mirrors(tj_elem type)
{
    return type.overflow == TJ_WRAP_SIGN_MAGNITUDE && !type.is_unsigned;
}

/* What a number outside the type becomes, as rt_wide_overflow has it. `next` is the bit that was
 * just above the type's before rounding. */
static const tj_word *wrapped(tj_netlist *n, const tj_word *raw, tj_bit next, tj_elem to)
{
    tj_wide low, high;
    tj_type_range(to, &low, &high);
    tj_word *result = tj_word_new(n->arena, low, high);
    if (to.overflow == TJ_SATURATE_TO_ZERO)
        return tj_word_new(n->arena, 0, 0);
    int set = to.saturation_bits, kept = to.width - set;
    tj_bit sign = to.is_unsigned ? TJ_LOW : tj_at_least(n, raw, 0) ^ 1, flip = TJ_LOW;
    if (mirrors(to))
        flip = tj_logic(n, 0x6,
                        (tj_bit[]){tj_bit_of(raw, kept - !set), set ? sign ^ (set > 1) : next}, 2);
    for (int i = 0; i < to.width; i++)
        result->bits[i] = i < kept ? tj_logic(n, 0x6, (tj_bit[]){tj_bit_of(raw, i), flip}, 2)
                                   : sign ^ (to.is_unsigned || i < to.width - 1);
    return result;
}

static bool only_wraps(tj_elem type)
{
    return type.overflow == TJ_WRAP && !type.saturation_bits;
}

/* Its sum is then made without the bits that are cut off. */
static tj_wire wrapping(tj_netlist *n, tj_wire s, tj_wide low, tj_wide high)
{
    if (!s.sum)
        return tj_constant_wire(((tj_wire_low(&s) - low) & (high - low)) + low);
    if (tj_two_to(s.shift) > high - low
        || !tj_fits_word(n, tj_width_for(low, high) + s.dropped - s.shift))
        return tj_constant_wire(0);
    s.wraps = true;
    s.low = low >> s.shift;
    s.high = high >> s.shift;
    return s;
}

static tj_wire overflowed(tj_netlist *n, tj_wire s, tj_bit next, tj_elem to)
{
    tj_wide low, high;
    tj_type_range(to, &low, &high);
    const tj_word *raw = tj_wire_word(n, s, 0), *other = wrapped(n, raw, next, to);
    tj_bit is_inside = tj_and_bits(n, tj_at_least(n, raw, low), tj_at_least(n, raw, high + 1) ^ 1);
    tj_word *result = tj_slice_word(n, raw, 0, low, high);
    for (int i = 0; i < result->width; i++)
        result->bits[i] = tj_choose_bit(n, is_inside, result->bits[i], tj_bit_of(other, i));
    return tj_word_wire(n, result, 0);
}

void tj_cast_wires(tj_netlist *n, tj_wire *wires, int64_t count, tj_elem from, tj_elem to)
{
    bool is_integer = to.kind != TJ_FIXED;
    to = tj_as_fixed(to);
    to.rounding = is_integer ? TJ_ROUND_TO_ZERO : to.rounding;
    int dropped = tj_fraction_bits(from) - tj_fraction_bits(to), next_at = to.width + dropped;
    bool needs_bits = mirrors(to);
    for (int64_t i = 0; i < count; i++)
        needs_bits |= needs_sign(&wires[i], dropped, to.rounding);
    if (needs_bits)
        tj_settle_wires(n, wires, count, TJ_AS_WORD);
    tj_wide low, high;
    tj_type_range(to, &low, &high);
    TJ_VEC(tj_wire) outside = {0};
    TJ_VEC(int64_t) places = {0};
    tj_bits next = {0};
    for (int64_t i = 0; i < count; i++) {
        tj_wire s = round_wire(n, wires[i], dropped, to.rounding);
        if (!saturates(to) && (tj_wire_low(&s) < low || tj_wire_high(&s) > high)) {
            TJ_PUSH(n->arena, outside,
                    only_wraps(to) && !s.is_clamped ? wrapping(n, s, low, high) : s);
            TJ_PUSH(n->arena, places, i);
            TJ_PUSH(n->arena, next,
                    mirrors(to) && next_at >= 0 ? tj_bit_of(tj_wire_word(n, wires[i], 0), next_at)
                                                : TJ_LOW);
        }
        wires[i] = saturates(to) ? tj_clamp_wire(n, s, low, high) : s;
    }
    tj_settle_wires(n, outside.at, outside.count, TJ_AS_WORD);
    for (int i = 0; i < outside.count; i++) {
        tj_wire s = outside.at[i];
        if (!only_wraps(to))
            s = overflowed(n, s, next.at[i], to);
        else if (tj_wire_low(&s) < low || tj_wire_high(&s) > high)
            s = wrapping(n, s, low, high);
        tj_settle_wires(n, &s, 1, TJ_AS_WORD);
        wires[places.at[i]] = s;
    }
}
