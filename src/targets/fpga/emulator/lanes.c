/* Rows: those of steps and of constants, and the same numbers in other lanes. */
#include "targets/fpga/emulator/lanes.h"

#include "ir/fixed.h"
#include "targets/fpga/fixed_graph.h"

/* Zero has so few fraction bits that it never makes another operand shift. */
enum { FRACTION_OF_ZERO = -2048 };

static tj_lanes result_of(const tj_drafting *l, int number)
{
    const rt_step *step = &l->drafts.at[number].step;
    return (tj_lanes){{.size = step->count, .step = number}, step->count, step->kind};
}

tj_lanes tj_emit_step(tj_drafting *l, rt_step step, const tj_lanes *operands, int operand_count)
{
    tj_draft draft = {step};
    for (int i = 0; i < operand_count; i++)
        draft.operands[i] = operands[i];
    TJ_PUSH(l->arena, l->drafts, draft);
    return result_of(l, l->drafts.count - 1);
}

int64_t tj_keep_data(tj_drafting *l, const void *bytes, size_t size)
{
    const uint64_t key[] = {size, tj_hash(bytes, size, 0), tj_hash(bytes, size, 1)};
    int64_t **offset = (int64_t **)tj_table_slot(l->arena, &l->stored_data, key, sizeof key);
    if (!*offset) {
        size_t padded = size + -size % sizeof(int64_t);
        char *copy = tj_alloc(l->arena, padded);
        *offset = tj_copy(l->arena, &l->data_size, sizeof(int64_t));
        TJ_PUSH(l->arena, l->data, ((tj_piece){size ? memcpy(copy, bytes, size) : copy, padded}));
        l->data_size += (int64_t)padded;
    }
    return **offset;
}

tj_lanes tj_with_range(tj_lanes x, int fraction, double low, double high)
{
    x.low = fabs(low) > 0x1p52 ? low - fabs(low) * 0x1p-24 : low;
    x.high = fabs(high) > 0x1p52 ? high + fabs(high) * 0x1p-24 : high;
    x.fraction = tj_is_all_zero(x) ? FRACTION_OF_ZERO : fraction;
    return x;
}

tj_lanes tj_with_type_range(tj_lanes x, tj_elem type)
{
    type = tj_as_fixed(type);
    double top = ldexp(1, type.width - !type.is_unsigned);
    return tj_with_range(x, tj_fraction_bits(type), type.is_unsigned ? 0 : -top, top - 1);
}

bool tj_type_holds(tj_elem type, double low, double high)
{
    double top = ldexp(1, type.width - !type.is_unsigned);
    if (type.is_unsigned)
        return low >= 0 && high < top;
    return (type.overflow == TJ_SATURATE_SYMMETRIC ? low > -top : low >= -top) && high < top;
}

int tj_kind_holding(double low, double high)
{
    double size = fmax(-low, high);
    return size < 0x1p31 ? RT_INT32 : size < 0x1p63 ? RT_INT64 : RT_WIDE;
}

static tj_row constant_row(tj_drafting *l, int kind, rt_wide value)
{
    const int64_t key[] = {kind, (int64_t)value.low, (int64_t)(value.low >> 64),
                           (int64_t)value.high, (int64_t)(value.high >> 64)};
    tj_row **row = (tj_row **)tj_table_slot(l->arena, &l->constant_rows, key, sizeof key);
    if (!*row) {
        rt_wide lanes[RT_TILE];
        for (int lane = 0; lane < RT_TILE; lane++)
            rt_set_lane(kind, lanes, lane, value);
        *row = TJ_NEW(l->arena, tj_row, 1);
        **row = (tj_row){TJ_CONSTANT_ROW, (int32_t)(l->constants.length / sizeof(int64_t))};
        tj_append(&l->constants, lanes, (size_t)rt_row_words(kind) * sizeof(int64_t));
    }
    return **row;
}

static rt_wide bits_of(double value)
{
    return rt_wide_of((tj_cell){.f = value}.i);
}

static tj_lanes repeated(tj_drafting *l, tj_lanes x, tj_row row)
{
    rt_view view = {0};
    tj_add_view_axis(&view, x.count, 0);
    x.rows = (tj_rows){tj_copy(l->arena, &row, sizeof row), 1};
    return tj_lanes_viewed(l, x, &view);
}

/* Without the low bits that are zero in every element. */
static tj_lanes lanes_of_integers(tj_drafting *l, const rt_wide *raw, int64_t count, int fraction)
{
    rt_wide low = count ? raw[0] : rt_wide_of(0), high = low;
    uint64_t bits = UINT64_C(1) << 63;
    for (int64_t i = 0; i < count; i++) {
        bits |= (uint64_t)raw[i].low;
        low = rt_wide_less(raw[i], low) ? raw[i] : low;
        high = rt_wide_less(high, raw[i]) ? raw[i] : high;
    }
    int zeros = __builtin_ctzll(bits);
    tj_row *rows = TJ_NEW(l->arena, tj_row, count);
    tj_lanes x =
        tj_with_range((tj_lanes){{rows, (int32_t)count}, count}, fraction - zeros,
                      (double)rt_wide_value(low, -zeros), (double)rt_wide_value(high, -zeros));
    x.kind = tj_kind_holding(x.low, x.high);
    for (int64_t i = 0; i < count; i++)
        rows[i] = constant_row(l, x.kind, rt_wide_right(raw[i], zeros));
    return x;
}

tj_lanes tj_lanes_of(tj_drafting *l, const tj_tensor *constant)
{
    int64_t count = tj_tensor_count(constant);
    if (tj_is_float(constant->elem)) {
        tj_row *rows = TJ_NEW(l->arena, tj_row, count);
        for (int64_t i = 0; i < count; i++)
            rows[i] = constant_row(l, RT_DOUBLE, bits_of(tj_tensor_at(constant, i)));
        return (tj_lanes){{rows, (int32_t)count}, count, RT_DOUBLE};
    }
    rt_wide *raw = TJ_NEW(l->arena, rt_wide, count);
    for (int64_t i = 0; i < count; i++)
        raw[i] = tj_raw_at(constant, i);
    return lanes_of_integers(l, raw, count, tj_fraction_bits(constant->elem));
}

tj_lanes tj_lanes_of_number(tj_drafting *l, tj_elem type, double value, int64_t count)
{
    const tj_cell given = {.f = value}, cell = tj_convert(given, TJ_ELEM(TJ_F64), type);
    if (tj_is_float(type))
        return repeated(l, (tj_lanes){.count = count, .kind = RT_DOUBLE},
                        constant_row(l, RT_DOUBLE, bits_of(cell.f)));
    rt_wide raw =
        type.kind == TJ_FIXED ? tj_to_fixed(given, TJ_ELEM(TJ_F64), type) : rt_wide_of(cell.i);
    tj_lanes x = lanes_of_integers(l, &raw, 1, tj_fraction_bits(type));
    x.count = count;
    return repeated(l, x, x.rows.list[0]);
}

/* A step's whole result is converted, once, however often views repeat its rows. */
static int converted_step(tj_drafting *l, int source, int kind, int shift)
{
    const int key[] = {source, kind, shift};
    int **step = (int **)tj_table_slot(l->arena, &l->conversions, key, sizeof key);
    if (!*step) {
        const tj_lanes from = result_of(l, source);
        *step = tj_copy(l->arena, &l->drafts.count, sizeof(int));
        tj_emit_step(l,
                     (rt_step){.op = RT_CONVERT,
                               .kind = (uint8_t)kind,
                               .source = (uint8_t)from.kind,
                               .count = (int32_t)from.count,
                               .watch = -1,
                               .shifts = {(int16_t)shift}},
                     &from, 1);
    }
    return **step;
}

static tj_row converted_row(tj_drafting *l, tj_row row, int from, int kind, int shift)
{
    if (row.step != TJ_CONSTANT_ROW)
        return (tj_row){converted_step(l, row.step, kind, shift), row.index};
    rt_wide value = rt_lane(from, (const int64_t *)l->constants.chars + row.index, 0);
    return constant_row(l, kind, rt_wide_left(value, shift));
}

tj_lanes tj_lanes_as(tj_drafting *l, tj_lanes x, int kind, int fraction)
{
    int shift = fraction - x.fraction, from = x.kind;
    if (kind == from && !shift)
        return x;
    tj_lanes y = {x.rows, x.count, kind, fraction, ldexp(x.low, shift), ldexp(x.high, shift)};
    if (tj_is_all_zero(x))
        return repeated(l, y, constant_row(l, kind, rt_wide_of(0)));
    const tj_row *old = x.rows.list;
    if (!old) {
        y.rows.step = converted_step(l, x.rows.step, kind, shift);
        return y;
    }
    tj_row *rows = TJ_NEW(l->arena, tj_row, x.rows.size);
    for (int64_t i = 0; i < x.rows.size; i++) {
        const tj_row row = old[i];
        bool follows = i && row.step == old[i - 1].step;
        rows[i] = follows && row.step != TJ_CONSTANT_ROW ? (tj_row){rows[i - 1].step, row.index}
                  : follows && row.index == old[i - 1].index
                      ? rows[i - 1]
                      : converted_row(l, row, from, kind, shift);
    }
    y.rows.list = rows;
    return y;
}

tj_lanes tj_lanes_align(tj_drafting *l, tj_lanes *parts, int count)
{
    tj_lanes all = {.fraction = FRACTION_OF_ZERO, .low = INFINITY, .high = -INFINITY};
    for (int i = 0; i < count; i++)
        all.fraction = (int)tj_max(all.fraction, parts[i].fraction);
    for (int i = 0; i < count; i++) {
        all.count += parts[i].count;
        all.low = fmin(all.low, ldexp(parts[i].low, all.fraction - parts[i].fraction));
        all.high = fmax(all.high, ldexp(parts[i].high, all.fraction - parts[i].fraction));
    }
    all.kind = parts[0].kind == RT_DOUBLE ? RT_DOUBLE : tj_kind_holding(all.low, all.high);
    for (int i = 0; i < count; i++)
        parts[i] = tj_lanes_as(l, parts[i], all.kind, all.fraction);
    return all;
}

tj_lanes tj_lanes_join(tj_drafting *l, tj_lanes *parts, int count)
{
    tj_lanes all = tj_lanes_align(l, parts, count);
    tj_row *rows = TJ_NEW(l->arena, tj_row, all.count);
    all.rows = (tj_rows){rows, (int32_t)all.count};
    for (int i = 0; i < count; rows += parts[i++].count)
        tj_list_rows(parts[i].rows, rows);
    return all;
}

tj_lanes tj_lanes_pick(tj_drafting *l, tj_lanes x, const int32_t *positions, int64_t count)
{
    tj_row *rows = TJ_NEW(l->arena, tj_row, count);
    for (int64_t i = 0; i < count; i++)
        rows[i] = tj_row_at(x.rows, positions[i]);
    x.rows = (tj_rows){rows, (int32_t)count};
    x.count = count;
    return x;
}

tj_lanes tj_lanes_viewed(tj_drafting *l, tj_lanes x, const rt_view *view)
{
    x.rows = tj_rows_viewed(l->arena, x.rows, view);
    x.count = tj_view_count(view);
    return x;
}

tj_lanes tj_lanes_source(tj_lanes x, rt_view *view)
{
    if (x.count <= x.rows.size) {
        *view = tj_rows_view((tj_rows){.size = (int32_t)x.count});
        return x;
    }
    *view = tj_rows_view(x.rows);
    x.rows.view = NULL;
    x.count = x.rows.size;
    return x;
}
