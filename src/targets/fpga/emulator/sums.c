/* Sums of products with constant weights: their ranges, their kernels, and the packed weights. */
#include "ir/fixed.h"
#include "targets/fpga/emulator/lanes.h"
#include "targets/fpga/fixed_graph.h"

struct tj_weights {
    int64_t groups, columns, terms;
    tj_cell *cells; /* [group, column, term] */
    int fraction;
    double largest;
    double *positive, *negative;              /* the sums of each column's weights with that sign */
    int64_t data[RT_DOUBLE + 1][RT_HOST + 1]; /* by kind and operation: 1 + where they are kept */
};

static void measure(tj_weights *w, tj_arena *arena)
{
    int64_t columns = w->groups * w->columns;
    uint64_t bits = UINT64_C(1) << 63;
    for (int64_t i = 0; i < columns * w->terms; i++)
        bits |= w->cells[i].u;
    int zeros = __builtin_ctzll(bits);
    w->fraction -= zeros;
    w->positive = TJ_NEW(arena, double, columns);
    w->negative = TJ_NEW(arena, double, columns);
    for (int64_t column = 0; column < columns; column++) {
        double positive = 0, negative = 0, largest = w->largest;
        for (int64_t i = column * w->terms; i < (column + 1) * w->terms; i++) {
            double weight = (double)(w->cells[i].i >>= zeros);
            positive += weight > 0 ? weight : 0;
            negative += weight < 0 ? weight : 0;
            largest = fabs(weight) > largest ? fabs(weight) : largest;
        }
        w->positive[column] = positive;
        w->negative[column] = negative;
        w->largest = largest;
    }
}

tj_weights *tj_weights_of(tj_drafting *l, const tj_tensor *tensor, const int32_t *positions,
                          int64_t groups, int64_t columns, int64_t terms)
{
    int64_t count = groups * columns * terms;
    tj_weights *w = TJ_NEW(l->arena, tj_weights, 1);
    *w = (tj_weights){groups, columns, terms, TJ_NEW(l->arena, tj_cell, count),
                      tj_fraction_bits(tensor->elem)};
    tj_cell *own = TJ_NEW(l->arena, tj_cell, tj_tensor_count(tensor));
    tj_load_cells(tensor->elem, tensor->blob->data, 0, 1, (int)tj_tensor_count(tensor), own);
    for (int64_t i = 0; i < count; i++)
        w->cells[i] = own[positions ? positions[i] : 0];
    if (!tj_is_float(tensor->elem))
        measure(w, l->arena);
    return w;
}

/* Packing. */

typedef struct {
    const tj_weights *w;
    int op, kind;
    int32_t *order; /* of the terms */
    int32_t *used;  /* the terms of one block, in that order */
    char *next;
} packer;

static void put(packer *p, int64_t value)
{
    if (p->kind == RT_INT32)
        memcpy(p->next, &(int32_t){(int32_t)value}, sizeof(int32_t));
    else
        memcpy(p->next, &value, sizeof value);
    p->next += p->kind == RT_INT32 ? sizeof(int32_t) : sizeof value;
}

/* Lists the terms that have a weight in these columns, and returns their number. */
static int find_used(packer *p, const tj_cell *first, int columns, int64_t *weight_count)
{
    int count = 0;
    for (int64_t k = 0; k < p->w->terms; k++) {
        int weights = 0;
        for (int c = 0; c < columns; c++)
            weights += first[c * p->w->terms + p->order[k]].i != 0;
        p->used[count] = p->order[k];
        count += weights > 0;
        *weight_count += weights;
    }
    return count;
}

static void pack_block(packer *p, const tj_cell *first, int columns)
{
    int count = find_used(p, first, columns, &(int64_t){0}),
        per_entry = 1 + (p->op == RT_SUM_PAIRS);
    put(p, columns);
    put(p, tj_ceil_div(count, per_entry));
    for (int k = 0; k < count; k += per_entry) {
        bool is_pair = per_entry > 1 && k + 1 < count;
        put(p, p->used[k]);
        if (per_entry > 1)
            put(p, p->used[k + is_pair]);
        for (int c = 0; c < columns; c++) {
            const tj_cell *column = first + c * p->w->terms;
            uint64_t low = column[p->used[k]].u, high = is_pair ? column[p->used[k + 1]].u : 0;
            put(p, (int64_t)(p->op <= RT_SUM_SHORT ? (low & 0xFFFF) | high << 16 : low));
        }
    }
}

/* A block shares its loads, and a column alone skips all its zeros. */
static int block_width(packer *p, const tj_cell *first, int64_t columns_left)
{
    if (p->kind != RT_INT32 || p->op > RT_SUM_PLAIN || columns_left < RT_NARROW_BLOCK)
        return 1;
    int columns = columns_left < RT_WIDE_BLOCK ? RT_NARROW_BLOCK : RT_WIDE_BLOCK;
    int64_t weights = 0, shared = (int64_t)find_used(p, first, columns, &weights) * columns;
    return (double)weights * (p->op == RT_SUM_PAIRS ? 2.5 : 1.4) < (double)shared ? 1 : columns;
}

static int64_t pack(tj_drafting *l, const tj_sum *sum, int op, int kind)
{
    tj_weights *w = sum->weights;
    if (w->data[kind][op])
        return w->data[kind][op] - 1;
    size_t most =
        (size_t)(w->groups * w->columns * (2 * w->terms + 4)) * (kind == RT_INT32 ? 4 : 8);
    char *start = tj_alloc(l->arena, most);
    packer p = {
        w,    op, kind, TJ_NEW(l->arena, int32_t, w->terms), TJ_NEW(l->arena, int32_t, w->terms),
        start};
    for (int64_t k = 0, per_pass = w->terms / sum->interleave; k < w->terms; k++)
        p.order[k] = (int32_t)(k / per_pass + k % per_pass * sum->interleave);
    for (int64_t column = 0; column < w->groups * w->columns;) {
        const tj_cell *first = w->cells + column * w->terms;
        int width = block_width(&p, first, w->columns - column % w->columns);
        pack_block(&p, first, width);
        column += width;
    }
    w->data[kind][op] = 1 + tj_keep_data(l, start, (size_t)(p.next - start));
    return w->data[kind][op] - 1;
}

/* Sums. */

static rt_step step_of(const tj_sum *sum)
{
    const tj_weights *w = sum->weights;
    return (rt_step){.count = (int32_t)(sum->terms.count / w->terms * w->columns),
                     .groups = (int32_t)w->groups,
                     .terms = (int32_t)w->terms,
                     .columns = (int32_t)w->columns,
                     .watch = -1,
                     .format = tj_format_of(sum->accum)};
}

static bool wraps(tj_elem accum)
{
    return accum.overflow == TJ_WRAP && !accum.saturation_bits;
}

static tj_elem unbounded(int fraction, int rounding)
{
    return (tj_elem){TJ_FIXED, TJ_MAX_FIXED_WIDTH, (int16_t)(TJ_MAX_FIXED_WIDTH - fraction),
                     .rounding = (uint8_t)rounding};
}

/* A wrapping sum starts from all the bits of its bias, so that its total shows any overflow. */
static tj_lanes start_of(tj_drafting *l, const tj_sum *sum)
{
    if (!sum->bias)
        return tj_lanes_of_number(l, sum->accum, 0, 1);
    if (!wraps(sum->accum))
        return tj_elem_equal(sum->bias_type, sum->accum)
                   ? *sum->bias
                   : tj_lanes_cast(l, *sum->bias, sum->accum, sum->alarm);
    return tj_lanes_cast(l, *sum->bias,
                         unbounded(tj_fraction_bits(sum->accum), sum->accum.rounding), TJ_NO_ALARM);
}

/* Bounds on every sum of some of a column's terms, each times 2^shift and rounded. */
static tj_lanes range_of_terms(const tj_sum *sum, int shift)
{
    const tj_weights *w = sum->weights;
    double x_low = fmin(sum->terms.low, 0), x_high = fmax(sum->terms.high, 0), low = 0, high = 0;
    for (int64_t i = 0; i < w->groups * w->columns; i++) {
        low = fmin(low, w->positive[i] * x_low + w->negative[i] * x_high);
        high = fmax(high, w->positive[i] * x_high + w->negative[i] * x_low);
    }
    double rounding = shift < 0 ? (double)w->terms : 0;
    return tj_with_range((tj_lanes){0}, 0, floor(ldexp(low, shift)) - (low < 0 ? rounding : 0),
                         ceil(ldexp(high, shift)) + rounding);
}

static int free_op(const tj_sum *sum, const rt_step *step, double size)
{
    int rounding = step->dropped ? sum->accum.rounding : TJ_ROUND_DOWN;
    if (size >= 0x1p126 || step->dropped > 62
        || tj_kind_holding(sum->terms.low, sum->terms.high) == RT_WIDE)
        return RT_SUM;
    if (step->kind == RT_INT32 && rounding == TJ_ROUND_DOWN && sum->terms.low >= INT16_MIN
        && sum->terms.high <= INT16_MAX && sum->weights->largest <= INT16_MAX)
        return step->dropped || sum->weights->columns == 1 ? RT_SUM_SHORT : RT_SUM_PAIRS;
    return rounding == TJ_ROUND_DOWN || rounding == TJ_ROUND_HALF_UP
                   || rounding == TJ_ROUND_HALF_DOWN
               ? RT_SUM_PLAIN
               : RT_SUM;
}

static tj_lanes cycled(tj_drafting *l, tj_lanes x, int count)
{
    rt_view view = {0};
    tj_add_view_axis(&view, x.count, 1);
    tj_add_view_axis(&view, count / x.count, 0);
    return tj_lanes_viewed(l, x, &view);
}

/* The step has the result's fraction bits. */
static tj_lanes emit_sum(tj_drafting *l, const tj_sum *sum, rt_step step, tj_lanes start)
{
    const tj_lanes in[] = {tj_lanes_as(l, sum->terms, step.kind, sum->terms.fraction),
                           cycled(l, tj_lanes_as(l, start, step.kind, step.fraction), step.count)};
    step.data = pack(l, sum, step.op, step.kind);
    return tj_emit_step(l, step, in, TJ_COUNT(in));
}

/* How many bits of each term go into one sum of pairs; 0 if that would not pay. */
static int piece_bits(const tj_sum *sum)
{
    enum { FEWEST_TERMS = 16, MOST_PIECES = 4 };
    const tj_weights *w = sum->weights;
    double size = 1;
    for (int64_t i = 0; i < w->groups * w->columns; i++)
        size = fmax(size, w->positive[i] - w->negative[i]);
    int bits = (int)tj_min(30 - ilogb(size), 15);
    return w->largest <= INT16_MAX && w->terms >= FEWEST_TERMS && w->columns >= RT_NARROW_BLOCK
                   && fmax(-sum->terms.low, sum->terms.high) < ldexp(1, MOST_PIECES * bits)
               ? bits
               : 0;
}

/* Exact products are linear, so long terms can be summed a few bits at a time, in 32 bits. */
static tj_lanes sum_in_pieces(tj_drafting *l, const tj_sum *sum, tj_lanes start, int bits)
{
    rt_view terms;
    tj_sum part = *sum;
    rt_step step = step_of(sum);
    step.op = RT_SUM_PAIRS;
    tj_lanes rest = tj_lanes_source(sum->terms, &terms), total = cycled(l, start, step.count);
    for (bool is_last = false; !is_last;) {
        const tj_elem lowest = {TJ_FIXED, (uint8_t)bits, (int16_t)(bits - rest.fraction), true};
        is_last = rest.low >= -ldexp(1, bits) && rest.high < ldexp(1, bits);
        tj_lanes piece = is_last ? rest : tj_lanes_cast(l, rest, lowest, TJ_NO_ALARM);
        part.terms = tj_lanes_viewed(l, piece, &terms);
        const tj_lanes range = range_of_terms(&part, 0);
        tj_lanes sums = emit_sum(l, &part, step, tj_lanes_of_number(l, lowest, 0, 1));
        sums = tj_with_range(sums, piece.fraction + sum->weights->fraction, range.low, range.high);
        total = tj_lanes_map(l, RT_ADD, (tj_lanes[]){total, sums});
        rest = tj_lanes_cast(l, rest, unbounded(rest.fraction - bits, TJ_ROUND_DOWN), TJ_NO_ALARM);
    }
    return total;
}

/* `size` bounds every product. */
static tj_lanes sum_in_order(tj_drafting *l, const tj_sum *sum, rt_step step, tj_lanes start,
                             double size)
{
    const tj_elem accum = sum->accum;
    size = fmax(ldexp(size, step.shifts[0]), ldexp(2, accum.width - !accum.is_unsigned));
    step.kind = (uint8_t)(accum.overflow == TJ_WRAP_SIGN_MAGNITUDE
                              ? RT_WIDE
                              : tj_kind_holding(0, size * (1 + 0x1p-24)));
    step.op = accum.overflow == TJ_SATURATE || accum.overflow == TJ_SATURATE_SYMMETRIC
                  ? RT_SUM_CLAMPING
                  : RT_SUM_IN_ORDER;
    step.watch = sum->alarm.watch;
    return tj_with_type_range(emit_sum(l, sum, step, start), accum);
}

static tj_lanes sum_fixed(tj_drafting *l, const tj_sum *sum)
{
    const tj_lanes x = sum->terms, start = start_of(l, sum);
    const tj_weights *w = sum->weights;
    int own = tj_fraction_bits(sum->accum);
    int products = tj_is_all_zero(x) || !w->largest ? own : x.fraction + w->fraction;
    int fraction = wraps(sum->accum) ? (int)tj_max(tj_min(products, own), start.fraction) : own;
    rt_step step = step_of(sum);
    step.fraction = (int16_t)fraction;
    step.dropped = (int16_t)tj_max(products - own, 0);
    step.shifts[0] = (int16_t)tj_max(fraction - products, 0);

    const tj_lanes terms = range_of_terms(sum, fraction - products);
    const tj_lanes total =
        tj_with_range(x, fraction, terms.low + ldexp(start.low, fraction - start.fraction),
                      terms.high + ldexp(start.high, fraction - start.fraction));
    double product = fmax(fmax(-x.low, x.high), 1) * fmax(w->largest, 1) + ldexp(1, step.dropped);
    /* A sum that cannot overflow has no order, unless what it meets on the way is wanted. */
    bool is_safe = tj_type_holds(sum->accum, total.low, total.high)
                   && tj_type_holds(sum->accum, terms.low, terms.high)
                   && !(l->is_for_this_process && sum->alarm.watch >= 0);
    if (!wraps(sum->accum) && !is_safe)
        return sum_in_order(l, sum, step, start, product);

    double size = fmax(fmax(-terms.low, terms.high), fmax(-total.low, total.high));
    size = fmax(fmax(size, ldexp(1, step.shifts[0])), product * (1 + 0x1p-24));
    step.kind = (uint8_t)tj_kind_holding(0, size);
    step.op = (uint8_t)free_op(sum, &step, size);
    tj_lanes y =
        step.kind != RT_INT32 && !step.dropped && piece_bits(sum)
            ? sum_in_pieces(l, sum, start, piece_bits(sum))
            : tj_with_range(emit_sum(l, sum, step, start), fraction, total.low, total.high);
    return tj_lanes_cast(l, y, sum->accum, sum->alarm);
}

tj_lanes tj_lanes_sum(tj_drafting *l, const tj_sum *sum)
{
    if (!tj_is_float(sum->accum))
        return sum_fixed(l, sum);
    rt_step step = step_of(sum);
    step.data = pack(l, sum, RT_HOST, RT_DOUBLE);
    tj_lanes terms = tj_lanes_cells(l, sum->terms, sum->accum);
    return tj_emit_for_host(l, (tj_host_step){TJ_HOST_SUM, NULL, sum->accum}, step, &terms, 1);
}
