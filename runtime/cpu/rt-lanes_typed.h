/* The emulator's steps on lanes of one machine type. It is included once for each: RT_INT is the
 * type, RT_UINT the unsigned one, and RT_OWN marks a name as its own. */

#define RT_ROW(entry) ((RT_INT *)(t->memory + (entry)))
#define RT_LEFT(x, count) ((RT_INT)((RT_UINT)(x) << (count)))

/* A cast, as numbers that need no branch. */
typedef struct {
    int left, right;
    RT_INT offset, if_negative, if_odd;
    RT_INT low, high, mask; /* the format's range, and its bits */
    RT_INT kept, above, below;
} RT_OWN(rt_rule);

static inline RT_OWN(rt_rule) RT_OWN(rt_rule_of)(const rt_step *s)
{
    const rt_format to = s->format;
    const int rounding = s->dropped ? to.rounding : RT_ROUND_DOWN, bits = 8 * sizeof(RT_INT);
    const int magnitude = to.width - !to.is_unsigned, wraps = to.overflow == RT_WRAP;
    RT_OWN(rt_rule)
    r = {.left = s->shifts[0], .right = s->dropped};
    r.offset = (RT_INT)rt_rounding_offset(rounding, s->dropped);
    r.if_negative = rounding == RT_ROUND_TO_ZERO
                        ? ~RT_LEFT(-1, s->dropped)
                        : (rounding == RT_ROUND_HALF_TO_ZERO) - (rounding == RT_ROUND_HALF_AWAY);
    r.if_odd = rounding == RT_ROUND_HALF_EVEN;
    r.high = ~RT_LEFT(-1, rt_min(magnitude, bits - 1));
    r.low = to.is_unsigned ? 0 : ~r.high + (to.overflow == RT_SATURATE_SYMMETRIC);
    r.mask = to.width < bits ? ~RT_LEFT(-1, to.width) : -1;
    if (wraps)
        r.kept =
            to.saturation_bits ? ~RT_LEFT(-1, rt_min(to.width - to.saturation_bits, bits - 1)) : -1;
    if (to.overflow != RT_SATURATE_TO_ZERO) {
        r.above = r.high & ~r.kept;
        r.below = (to.is_unsigned && wraps ? r.high : r.low) & ~r.kept;
    }
    return r;
}

RT_INLINE RT_INT RT_OWN(rt_round)(const RT_OWN(rt_rule) * r, RT_INT x, int is_plain)
{
    if (!is_plain)
        x += (x >> (8 * sizeof x - 1) & r->if_negative) + (x >> r->right & r->if_odd);
    return (x + r->offset) >> r->right;
}

RT_INLINE RT_INT RT_OWN(rt_fit)(const RT_OWN(rt_rule) * r, RT_INT x, int op)
{
    const RT_INT raised = x < r->low ? r->low : x, wrapped = ((x - r->low) & r->mask) + r->low;
    if (op == RT_CAST_CLAMPING || op == RT_SUM_CLAMPING)
        return raised > r->high ? r->high : raised;
    if (op == RT_CAST_WRAPPING)
        return wrapped;
    const RT_INT is_above = -(RT_INT)(x > r->high), is_below = -(RT_INT)(x < r->low);
    return (x & ~(is_above | is_below)) | (wrapped & r->kept & (is_above | is_below))
           | (r->above & is_above) | (r->below & is_below);
}

RT_INLINE void RT_OWN(rt_add_counts)(rt_tile *t, const rt_step *s, const RT_INT *counts)
{
    int64_t total = 0;
    const int samples = t->samples;
    for (int l = 0; l < RT_TILE; l++)
        total += l < samples ? counts[l] : 0;
    rt_count_overflows(t, s, total);
}

RT_INLINE void RT_OWN(rt_cast)(rt_tile *t, const rt_step *s, int op)
{
    const RT_OWN(rt_rule) r = RT_OWN(rt_rule_of)(s);
    const uint32_t *a = t->tables[0], *end = a + s->count;
    RT_INT counts[RT_TILE] = {0};
    for (RT_INT *y = RT_ROW(s->result); a < end; y += RT_TILE) {
        const RT_INT *x = RT_ROW(*a++);
        RT_EACH_LANE(l) {
            RT_INT whole = RT_OWN(rt_round)(&r, RT_LEFT(x[l], r.left), op == RT_CAST_WRAPPING);
            RT_INT fitted = RT_OWN(rt_fit)(&r, whole, op);
            counts[l] += fitted != whole;
            y[l] = fitted;
        }
    }
    RT_OWN(rt_add_counts)(t, s, counts);
}

RT_INLINE RT_INT RT_OWN(rt_function)(int op, RT_INT a, RT_INT b, RT_INT c)
{
    switch (op) {
    case RT_ADD: return a + b;
    case RT_SUB: return a - b;
    case RT_MUL: return a * b;
    case RT_MIN: return a < b ? a : b;
    case RT_MAX: return a > b ? a : b;
    case RT_EQUAL: return a == b;
    case RT_LESS: return a < b;
    case RT_LESS_EQUAL: return a <= b;
    default: return c ? a : b;
    }
}

RT_INLINE void RT_OWN(rt_map)(rt_tile *t, const rt_step *s, int op)
{
    const uint32_t *a = t->tables[0], *b = t->tables[1];
    const uint32_t *c = op == RT_SELECT ? t->tables[2] : a;
    const int a_shift = s->shifts[0], b_shift = s->shifts[1];
    RT_INT *y = RT_ROW(s->result);
    for (int i = 0, count = s->count; i < count; i++, y += RT_TILE) {
        const RT_INT *x0 = RT_ROW(a[i]), *x1 = RT_ROW(b[i]), *x2 = RT_ROW(c[i]);
        RT_EACH_LANE(l)
            y[l] = RT_OWN(rt_function)(op, RT_LEFT(x0[l], a_shift), RT_LEFT(x1[l], b_shift), x2[l]);
    }
}

static inline void RT_OWN(rt_convert)(rt_tile *t, const rt_step *s)
{
    const uint32_t *a = t->tables[0], *end = a + s->count;
    const int shift = s->shifts[0];
    for (RT_INT *y = RT_ROW(s->result); a < end; y += RT_TILE) {
        const int64_t *x = t->memory + *a++;
        if (s->source == RT_INT32) { // NOLINT(bugprone-branch-clone): it cannot see into them
            RT_EACH_LANE(l)
                y[l] = RT_LEFT(((const int32_t *)x)[l], shift);
        } else {
            RT_EACH_LANE(l)
                y[l] = RT_LEFT(x[l], shift);
        }
    }
}

static inline void RT_OWN(rt_quantize)(rt_tile *t, const rt_step *s)
{
    const uint32_t *a = t->tables[0];
    const double scale = ldexp(1, s->fraction), step = 1 / scale;
    const double bound = ldexp(step, rt_quantized_bits(s));
    RT_INT *y = RT_ROW(s->result);
    int64_t is_large[RT_TILE] = {0}, any = 0;
    for (int64_t i = 0, count = s->count; i < count; i++) {
        const double *x = (const double *)(t->memory + a[i]);
        RT_EACH_LANE(l) {
            const int fits = fabs(x[l]) < bound;
            const RT_INT whole = (RT_INT)((fits ? x[l] : 0) * scale);
            const double back = (double)whole * step;
            y[i * RT_TILE + l] = (whole - (back > x[l])) | (back != x[l]);
            is_large[l] |= !fits;
        }
    }
    for (int l = 0; l < RT_TILE; l++)
        any |= is_large[l];
    for (int l = 0; any && l < RT_TILE; l++)
        for (int64_t i = 0; is_large[l] && i < s->count; i++)
            if (!(fabs(((const double *)(t->memory + a[i]))[l]) < bound))
                y[i * RT_TILE + l] =
                    (RT_INT)rt_quantize_slowly(t, s, ((const double *)(t->memory + a[i]))[l]).low;
}

static inline void RT_OWN(rt_position)(rt_tile *t, const rt_step *s)
{
    const uint32_t *a = t->tables[0], *end = a + s->count;
    const RT_INT size = s->terms;
    RT_INT counts[RT_TILE] = {0};
    for (RT_INT *y = RT_ROW(s->result); a < end; y += RT_TILE) {
        const RT_INT *x = RT_ROW(*a++);
        RT_EACH_LANE(l) {
            const RT_INT at = x[l] + (x[l] < 0 ? size : 0),
                         is_outside = (RT_UINT)at >= (RT_UINT)size;
            counts[l] |= is_outside;
            y[l] = is_outside ? 0 : at;
        }
    }
    RT_OWN(rt_add_counts)(t, s, counts);
}

static inline void RT_OWN(rt_lookup)(rt_tile *t, const rt_step *s)
{
    const uint32_t *a = t->tables[0], *end = a + s->count;
    const RT_INT *entries = rt_data(t, s->data);
    for (RT_INT *y = RT_ROW(s->result); a < end; y += RT_TILE) {
        const int32_t *x = (const int32_t *)(t->memory + *a++);
        RT_UNROLL /* single loads beat a gather */
            for (int l = 0; l < RT_TILE; l++) y[l] = entries[x[l]];
    }
}

RT_INLINE void RT_OWN(rt_sight_lanes)(rt_tile *t, const rt_step *s, const RT_INT *least,
                                      const RT_INT *most)
{
    const double step = ldexp(1, -s->fraction);
    for (int l = 0; l < RT_TILE; l++) {
        rt_sight(t, s, (double)least[l] * step);
        rt_sight(t, s, (double)most[l] * step);
    }
}

static inline void RT_OWN(rt_sight)(rt_tile *t, const rt_step *s)
{
    const uint32_t *a = t->tables[0], *end = a + s->count;
    RT_INT least[RT_TILE], most[RT_TILE];
    RT_EACH_LANE(l)
        least[l] = most[l] = RT_ROW(*a)[l];
    while (a < end) {
        const RT_INT *x = RT_ROW(*a++);
        RT_EACH_LANE(l) {
            least[l] = x[l] < least[l] ? x[l] : least[l];
            most[l] = x[l] > most[l] ? x[l] : most[l];
        }
    }
    RT_OWN(rt_sight_lanes)(t, s, least, most);
}

/* A sum that cannot overflow. Both kinds take a block of one column, and return the next. */
RT_INLINE const RT_INT *RT_OWN(rt_sum_freely)(const rt_tile *t, const RT_OWN(rt_rule) * r, int op,
                                              const RT_INT *block, const uint32_t *terms,
                                              const RT_INT *start, RT_INT *y)
{
    const RT_INT *entry = block + 2, *end = entry + 2 * block[1];
    RT_INT sums[RT_TILE] = {0};
    for (; entry < end; entry += 2) {
        const RT_INT *x = RT_ROW(terms[entry[0]]), weight = entry[1];
        RT_EACH_LANE(l)
            sums[l] += RT_OWN(rt_round)(r, x[l] * weight, op == RT_SUM_PLAIN);
    }
    RT_EACH_LANE(l)
        y[l] = RT_LEFT(sums[l], r->left) + start[l];
    return end;
}

RT_INLINE const RT_INT *RT_OWN(rt_sum_in_order)(rt_tile *t, const rt_step *s,
                                                const RT_OWN(rt_rule) * r, int op,
                                                const RT_INT *block, const uint32_t *terms,
                                                const RT_INT *start, RT_INT *y)
{
    const RT_INT *entry = block + 2, *end = entry + 2 * block[1];
    RT_INT sums[RT_TILE], least[RT_TILE], most[RT_TILE];
    RT_EACH_LANE(l)
        sums[l] = least[l] = most[l] = start[l];
    for (; entry < end; entry += 2) {
        const RT_INT *x = RT_ROW(terms[entry[0]]), weight = entry[1];
        RT_EACH_LANE(l) {
            const RT_INT term = RT_LEFT(RT_OWN(rt_round)(r, x[l] * weight, 0), r->left);
            const RT_INT sum = sums[l] + RT_OWN(rt_fit)(r, term, op);
            const RT_INT lesser = term < sum ? term : sum, greater = term > sum ? term : sum;
            least[l] = lesser < least[l] ? lesser : least[l];
            most[l] = greater > most[l] ? greater : most[l];
            sums[l] = RT_OWN(rt_fit)(r, sum, op);
        }
    }
    RT_EACH_LANE(l) {
        y[l] = sums[l];
        sums[l] = (least[l] < r->low) | (most[l] > r->high);
    }
    RT_OWN(rt_add_counts)(t, s, sums);
    if (t->extremes && s->watch >= 0)
        RT_OWN(rt_sight_lanes)(t, s, least, most);
    return end;
}

RT_INLINE void RT_OWN(rt_sum)(rt_tile *t, const rt_step *s, int op)
{
    const RT_OWN(rt_rule) r = RT_OWN(rt_rule_of)(s);
    const uint32_t *terms = t->tables[0], *starts = t->tables[1];
    const RT_INT *block = NULL;
    RT_INT *y = RT_ROW(s->result);
    for (int group = 0; group < s->count / s->columns; group++, terms += s->terms) {
        block = group % s->groups ? block : rt_data(t, s->data);
        for (int column = 0; column < s->columns; column++, y += RT_TILE) {
            const RT_INT *start = RT_ROW(*starts++);
            block = op <= RT_SUM ? RT_OWN(rt_sum_freely)(t, &r, op, block, terms, start, y)
                                 : RT_OWN(rt_sum_in_order)(t, s, &r, op, block, terms, start, y);
        }
    }
}

#define RT_CASE(op, call)              \
    case op:                           \
        if (RT_OWN(RT_USED) >> op & 1) \
            call;                      \
        break;
#define RT_FAMILY_CASE(op, family) RT_CASE(op, RT_OWN(family)(t, s, op))

static __attribute__((noinline)) void RT_OWN(rt_run_step)(rt_tile *t, const rt_step *s)
{
    switch (s->op) {
        RT_FAMILY_CASE(RT_ADD, rt_map)
        RT_FAMILY_CASE(RT_SUB, rt_map)
        RT_FAMILY_CASE(RT_MUL, rt_map)
        RT_FAMILY_CASE(RT_MIN, rt_map)
        RT_FAMILY_CASE(RT_MAX, rt_map)
        RT_FAMILY_CASE(RT_EQUAL, rt_map)
        RT_FAMILY_CASE(RT_LESS, rt_map)
        RT_FAMILY_CASE(RT_LESS_EQUAL, rt_map)
        RT_FAMILY_CASE(RT_SELECT, rt_map)
        RT_FAMILY_CASE(RT_CAST_WRAPPING, rt_cast)
        RT_FAMILY_CASE(RT_CAST_CLAMPING, rt_cast)
        RT_FAMILY_CASE(RT_CAST, rt_cast)
        RT_FAMILY_CASE(RT_SUM_PLAIN, rt_sum)
        RT_FAMILY_CASE(RT_SUM, rt_sum)
        RT_FAMILY_CASE(RT_SUM_CLAMPING, rt_sum)
        RT_FAMILY_CASE(RT_SUM_IN_ORDER, rt_sum)
        RT_CASE(RT_CONVERT, RT_OWN(rt_convert)(t, s))
        RT_CASE(RT_QUANTIZE, RT_OWN(rt_quantize)(t, s))
        RT_CASE(RT_POSITION, RT_OWN(rt_position)(t, s))
        RT_CASE(RT_LOOKUP, RT_OWN(rt_lookup)(t, s))
        RT_CASE(RT_SIGHT, RT_OWN(rt_sight)(t, s))
    default: break;
    }
}

#undef RT_FAMILY_CASE
#undef RT_CASE
#undef RT_LEFT
#undef RT_ROW
#undef RT_OWN
#undef RT_UINT
#undef RT_INT
