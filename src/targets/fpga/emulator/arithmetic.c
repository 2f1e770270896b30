/* Steps that work on each element, and the ranges of their results. */
#include "ir/fixed.h"
#include "targets/fpga/emulator/lanes.h"
#include "targets/fpga/fixed_graph.h"

typedef struct {
    double low, high;
} range;

static range range_at(tj_lanes x, int fraction)
{
    return (range){ldexp(x.low, fraction - x.fraction), ldexp(x.high, fraction - x.fraction)};
}

static range hull(range a, range b)
{
    return (range){fmin(a.low, b.low), fmax(a.high, b.high)};
}

static range range_of(int op, range a, range b)
{
    const range by_low = {a.low * b.low, a.low * b.high},
                by_high = {a.high * b.low, a.high * b.high};
    switch (op) {
    case RT_ADD: return (range){a.low + b.low, a.high + b.high};
    case RT_SUB: return (range){a.low - b.high, a.high - b.low};
    case RT_MUL:
        return (range){fmin(fmin(by_low.low, by_low.high), fmin(by_high.low, by_high.high)),
                       fmax(fmax(by_low.low, by_low.high), fmax(by_high.low, by_high.high))};
    case RT_MIN: return (range){fmin(a.low, b.low), fmin(a.high, b.high)};
    case RT_MAX: return (range){fmax(a.low, b.low), fmax(a.high, b.high)};
    case RT_SELECT: return hull(a, b);
    default: return (range){0, 1};
    }
}

static rt_step step_on(tj_lanes x, int op, int kind, tj_alarm alarm)
{
    return (rt_step){.op = (uint8_t)op,
                     .kind = (uint8_t)kind,
                     .count = (int32_t)x.count,
                     .watch = alarm.watch,
                     .fault = alarm.fault};
}

/* Whether the result has the integers of operand x, whatever the other, y, holds. */
static bool leaves(int op, range x, range y)
{
    return op == RT_MUL   ? y.low == 1 && y.high == 1
           : op == RT_ADD ? y.low == 0 && y.high == 0
           : op == RT_MIN ? x.high <= y.low
                          : op == RT_MAX && x.low >= y.high;
}

tj_lanes tj_lanes_map(tj_drafting *l, int op, const tj_lanes *operands)
{
    tj_lanes in[3] = {operands[0], operands[1]};
    int common = (int)tj_max(in[0].fraction, in[1].fraction);
    const int at[] = {op == RT_MUL ? in[0].fraction : common,
                      op == RT_MUL ? in[1].fraction : common};
    const range a = range_at(in[0], at[0]), b = range_at(in[1], at[1]), own = range_of(op, a, b);
    int fraction = op == RT_MUL ? at[0] + at[1] : op >= RT_EQUAL && op < RT_SELECT ? 0 : common;
    if (leaves(op, a, b) || leaves(op, b, a)) {
        tj_lanes x = in[!leaves(op, a, b)];
        return tj_with_range(x, op == RT_MUL ? fraction : x.fraction, x.low, x.high);
    }
    tj_lanes y = tj_with_range(in[0], fraction, own.low, own.high);
    const range all = hull(hull(a, b), (range){y.low, y.high});
    rt_step step = step_on(y, op, tj_kind_holding(all.low, all.high), TJ_NO_ALARM);
    for (int i = 0; i < 2; i++) {
        in[i] = tj_lanes_as(l, in[i], step.kind, tj_is_all_zero(in[i]) ? at[i] : in[i].fraction);
        step.shifts[i] = (int16_t)(at[i] - in[i].fraction);
    }
    if (op == RT_SELECT)
        in[2] = tj_lanes_as(l, operands[2], step.kind, 0);
    return tj_with_range(tj_emit_step(l, step, in, op == RT_SELECT ? 3 : 2), fraction, own.low,
                         own.high);
}

static void sight(tj_drafting *l, tj_lanes x, int watch)
{
    rt_step step = step_on(x, RT_SIGHT, x.kind, (tj_alarm){watch});
    step.fraction = (int16_t)(tj_is_all_zero(x) ? 0 : x.fraction);
    if (l->is_for_this_process && watch >= 0 && x.count)
        tj_emit_step(l, step, &x, 1);
}

static tj_lanes quantize(tj_drafting *l, tj_lanes x, tj_elem to, int nan_fault)
{
    rt_step step = step_on(x, RT_QUANTIZE, 0, (tj_alarm){-1, nan_fault});
    step.format = tj_format_of(to);
    step.fraction = (int16_t)(tj_fraction_bits(to) + 2);
    double bound = ldexp(2, rt_quantized_bits(&step));
    step.kind = (uint8_t)tj_kind_holding(-bound, bound);
    return tj_with_range(tj_emit_step(l, step, &x, 1), step.fraction, -bound, bound);
}

static int cast_op(tj_elem to, bool rounds, bool fits, int kind)
{
    bool is_plain = !rounds || to.rounding == TJ_ROUND_DOWN || to.rounding == TJ_ROUND_HALF_UP
                    || to.rounding == TJ_ROUND_HALF_DOWN;
    if (kind == RT_WIDE)
        return RT_CAST;
    if (to.overflow == TJ_WRAP && !to.saturation_bits && is_plain)
        return RT_CAST_WRAPPING;
    return fits || to.overflow == TJ_SATURATE || to.overflow == TJ_SATURATE_SYMMETRIC
               ? RT_CAST_CLAMPING
               : RT_CAST;
}

tj_lanes tj_lanes_cast(tj_drafting *l, tj_lanes x, tj_elem to, tj_alarm alarm)
{
    sight(l, x, alarm.watch);
    x = x.kind == RT_DOUBLE ? quantize(l, x, to, alarm.nan_fault) : x;
    int fraction = tj_fraction_bits(to), dropped = (int)tj_max(x.fraction - fraction, 0);
    range own = range_at(x, fraction);
    own = (range){floor(own.low), to.rounding == TJ_ROUND_DOWN ? floor(own.high) : ceil(own.high)};
    const range type = {(double)rt_wide_value(rt_wide_limit(tj_format_of(to), true), 0),
                        (double)rt_wide_value(rt_wide_limit(tj_format_of(to), false), 0)};
    bool fits = tj_type_holds(to, own.low, own.high);
    if (tj_is_all_zero(x) || (fits && !dropped))
        return x;

    range all = hull(own, (range){x.low, fmax(x.high, 0) + ldexp(1, dropped)});
    all = fits ? all : hull(all, type);
    int kind = !fits && to.overflow == TJ_WRAP_SIGN_MAGNITUDE ? RT_WIDE
                                                              : tj_kind_holding(all.low, all.high);
    rt_step step = step_on(x, cast_op(to, dropped, fits, kind), kind, fits ? TJ_NO_ALARM : alarm);
    step.format = tj_format_of(to);
    step.dropped = (int16_t)dropped;
    step.shifts[0] = (int16_t)(fraction - x.fraction + dropped);
    x = tj_lanes_as(l, x, kind, x.fraction);
    if (!fits && (to.overflow == TJ_SATURATE || to.overflow == TJ_SATURATE_SYMMETRIC))
        own = (range){fmin(fmax(own.low, type.low), type.high),
                      fmax(fmin(own.high, type.high), type.low)};
    else if (!fits)
        own = type;
    return tj_with_range(tj_emit_step(l, step, &x, 1), fraction, own.low, own.high);
}

tj_lanes tj_lanes_position(tj_drafting *l, tj_lanes x, int64_t size, int fault)
{
    const range own = range_at(x, 0);
    x = tj_lanes_as(l, x, tj_kind_holding(own.low, own.high) == RT_INT32 ? RT_INT32 : RT_INT64, 0);
    if (own.low >= 0 && own.high < (double)size)
        return x;
    rt_step step = step_on(x, RT_POSITION, x.kind, (tj_alarm){-1, fault});
    step.terms = (int32_t)size;
    return tj_with_range(tj_emit_step(l, step, &x, 1), 0, 0, (double)size - 1);
}

/* The kind and the range of a table's entries, and where they are kept. */
typedef struct {
    tj_lanes entries;
    int64_t data;
} stored_table;

static stored_table store_table(tj_drafting *l, const tj_tensor *table)
{
    int count = (int)tj_tensor_count(table);
    tj_cell *cells = TJ_NEW(l->arena, tj_cell, count);
    tj_load_cells(table->elem, table->blob->data, 0, 1, count, cells);
    if (tj_is_float(table->elem))
        return (stored_table){{.kind = RT_DOUBLE},
                              tj_keep_data(l, cells, (size_t)count * sizeof *cells)};
    int64_t low = 0, high = 0;
    int32_t *narrow = TJ_NEW(l->arena, int32_t, count);
    for (int i = 0; i < count; i++) {
        low = i ? tj_min(low, cells[i].i) : cells[i].i;
        high = i ? tj_max(high, cells[i].i) : cells[i].i;
        narrow[i] = (int32_t)cells[i].i;
    }
    tj_lanes y =
        tj_with_range((tj_lanes){0}, tj_fraction_bits(table->elem), (double)low, (double)high);
    y.kind = tj_kind_holding(y.low, y.high) == RT_INT32 ? RT_INT32 : RT_INT64;
    return (stored_table){y, y.kind == RT_INT32
                                 ? tj_keep_data(l, narrow, (size_t)count * sizeof *narrow)
                                 : tj_keep_data(l, cells, (size_t)count * sizeof *cells)};
}

tj_lanes tj_lanes_lookup(tj_drafting *l, const tj_tensor *table, tj_lanes index)
{
    const struct {
        const tj_blob *blob;
        tj_elem elem;
    } key = {table->blob, table->elem};
    stored_table **known = (stored_table **)tj_table_slot(l->arena, &l->tables, &key, sizeof key);
    if (!*known) {
        *known = TJ_NEW(l->arena, stored_table, 1);
        **known = store_table(l, table);
    }
    tj_lanes y = (*known)->entries;
    rt_step step = step_on(index, RT_LOOKUP, y.kind, TJ_NO_ALARM);
    step.data = (*known)->data;
    index = tj_lanes_as(l, index, RT_INT32, 0);
    y.count = index.count;
    y.rows = tj_emit_step(l, step, &index, 1).rows;
    return y;
}

tj_lanes tj_emit_for_host(tj_drafting *l, tj_host_step task, rt_step step, const tj_lanes *operands,
                          int operand_count)
{
    step.op = RT_HOST;
    step.kind = tj_is_float(task.elem) ? RT_DOUBLE : RT_INT64;
    step.watch = -1;
    step.port = l->result->host_steps.count;
    TJ_PUSH(l->arena, l->result->host_steps, task);
    tj_lanes y = tj_emit_step(l, step, operands, operand_count);
    return tj_is_float(task.elem) ? y : tj_with_type_range(y, task.elem);
}

tj_lanes tj_lanes_cells(tj_drafting *l, tj_lanes x, tj_elem type)
{
    if (!tj_is_float(type))
        return tj_lanes_as(l, x, RT_INT64, tj_fraction_bits(type));
    if (x.kind == RT_DOUBLE)
        return x;
    rt_view view;
    x = tj_lanes_source(x, &view);
    const rt_step step = {
        .count = (int32_t)x.count, .source = (uint8_t)x.kind, .fraction = (int16_t)x.fraction};
    return tj_lanes_viewed(
        l, tj_emit_for_host(l, (tj_host_step){TJ_HOST_TO_FLOAT, NULL, type}, step, &x, 1), &view);
}
