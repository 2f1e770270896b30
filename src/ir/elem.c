/* Element types: their names, their storage, and conversions between them. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/rt-convert.h"
#include "ir/fixed.h"

static const char *const kind_names[TJ_KIND_COUNT + 1] = {
    "f32",      "f64",        "f16",    "bf16",       "i8",     "i16",    "i32",
    "i64",      "u8",         "u16",    "u32",        "u64",    "bool",   "fixed",
    "f8e4m3fn", "f8e4m3fnuz", "f8e5m2", "f8e5m2fnuz", "f8e8m0", "f6e2m3", "f6e3m2",
    "f4e2m1",   "i4",         "u4",     "i2",         "u2",     "ufixed"};
static const int kind_sizes[] = {4, 8, 2, 2, 1, 2, 4, 8, 1, 2, 4, 8, 1, 8};
static const char *const rounding_names[] = {"down",         "to_zero",   "half_up",  "half_down",
                                             "half_to_zero", "half_away", "half_even"};
static const char *const overflow_names[] = {"wrap", "saturate", "saturate_to_zero",
                                             "saturate_symmetric", "wrap_sign_magnitude"};

bool tj_elem_equal(tj_elem a, tj_elem b)
{
    return !memcmp(&a, &b, sizeof a);
}

int tj_elem_size(tj_elem elem)
{
    if (tj_is_code(elem))
        return 1;
    return tj_is_wide(elem) ? (int)sizeof(rt_wide) : kind_sizes[elem.kind];
}

const char *tj_elem_text(tj_arena *arena, tj_elem elem)
{
    const char *name = kind_names[elem.is_unsigned ? TJ_KIND_COUNT : elem.kind];
    if (elem.kind != TJ_FIXED)
        return name;
    if (!elem.rounding && !elem.overflow && !elem.saturation_bits)
        return tj_format(arena, "%s<%d,%d>", name, elem.width, elem.integer);
    return tj_format(arena, "%s<%d,%d,%s,%s%s>", name, elem.width, elem.integer,
                     rounding_names[elem.rounding], overflow_names[elem.overflow],
                     elem.saturation_bits ? tj_format(arena, ",%d", elem.saturation_bits) : "");
}

static bool take_word(const char **text, const char *const *words, int count, uint8_t *which)
{
    size_t length = strspn(*text, "abcdefghijklmnopqrstuvwxyz0123456789_");
    for (*which = 0; *which < count; ++*which) {
        if (strlen(words[*which]) == length && !strncmp(words[*which], *text, length)) {
            *text += length;
            return true;
        }
    }
    return false;
}

static bool take_mark(const char **text, char mark)
{
    if (**text != mark)
        return false;
    *text += 1 + strspn(*text + 1, mark == '>' ? "" : " ");
    return true;
}

static bool parse_fixed(const char **text, tj_elem *elem)
{
    *elem = (tj_elem){.kind = TJ_FIXED, .is_unsigned = elem->kind != TJ_FIXED};
    long width = take_mark(text, '<') ? strtol(*text, (char **)text, 10) : 0;
    if (width < 1 || width > TJ_MAX_FIXED_WIDTH || !take_mark(text, ','))
        return false;
    long integer = strtol(*text, (char **)text, 10);
    elem->width = (uint8_t)width;
    elem->integer = (int16_t)integer;
    if (take_mark(text, ',')
        && !(take_word(text, rounding_names, TJ_COUNT(rounding_names), &elem->rounding)
             && take_mark(text, ',')
             && take_word(text, overflow_names, TJ_COUNT(overflow_names), &elem->overflow)))
        return false;
    long saturation_bits = take_mark(text, ',') ? strtol(*text, (char **)text, 10) : 0;
    elem->saturation_bits = (uint8_t)saturation_bits;
    return integer >= -256 && integer <= 256 && saturation_bits >= 0 && saturation_bits <= width
           && take_mark(text, '>');
}

bool tj_elem_parse(const char **text, tj_elem *elem)
{
    *elem = (tj_elem){0};
    return take_word(text, kind_names, TJ_COUNT(kind_names), &elem->kind)
           && ((elem->kind != TJ_FIXED && elem->kind != TJ_KIND_COUNT) || parse_fixed(text, elem));
}

/* Each kind's C type, its field of a cell, and how it gets into and out of that field. */
#define STORAGE(X)                                    \
    X(TJ_F32, float, f, , )                           \
    X(TJ_F64, double, f, , )                          \
    X(TJ_F16, uint16_t, f, rt_from_f16, rt_to_f16)    \
    X(TJ_BF16, uint16_t, f, rt_from_bf16, rt_to_bf16) \
    X(TJ_I8, int8_t, i, (int64_t), )                  \
    X(TJ_I16, int16_t, i, , )                         \
    X(TJ_I32, int32_t, i, , )                         \
    X(TJ_I64, int64_t, i, , )                         \
    X(TJ_U8, uint8_t, u, , )                          \
    X(TJ_U16, uint16_t, u, , )                        \
    X(TJ_U32, uint32_t, u, , )                        \
    X(TJ_U64, uint64_t, u, , )                        \
    X(TJ_BOOL, uint8_t, u, !!, !!)                    \
    X(TJ_FIXED, int64_t, i, , )

void tj_load_cells(tj_elem elem, const void *data, int64_t first, int64_t step, int count,
                   tj_cell *cells)
{
#define LOAD(kind, type, field, widen, narrow)                              \
    case kind:                                                              \
        for (int i = 0; i < count; i++)                                     \
            cells[i].field = widen(((const type *)data)[first + i * step]); \
        break;
    switch (tj_is_code(elem) ? TJ_U8 : elem.kind) {
        STORAGE(LOAD)
    }
}

void tj_store_cells(tj_elem elem, void *data, int64_t first, int64_t step, int count,
                    const tj_cell *cells)
{
#define STORE(kind, type, field, widen, narrow)                              \
    case kind:                                                               \
        for (int i = 0; i < count; i++)                                      \
            ((type *)data)[first + i * step] = (type)narrow(cells[i].field); \
        break;
    switch (tj_is_code(elem) ? TJ_U8 : elem.kind) {
        STORAGE(STORE)
    }
}

tj_cell tj_convert(tj_cell cell, tj_elem from, tj_elem to)
{
    if (to.kind == TJ_FIXED && tj_cast_plainly(&cell, from, to))
        return cell;
    if (from.kind == TJ_FIXED)
        return tj_from_fixed(rt_wide_of(cell.i), from, to);
    if (to.kind == TJ_FIXED)
        return (tj_cell){.u = (uint64_t)tj_to_fixed(cell, from, to).low};
    if (tj_is_float(to) && !tj_is_float(from))
        cell.f = tj_is_unsigned(from) ? (double)cell.u : (double)cell.i;
    else if (!tj_is_float(to) && tj_is_float(from))
        cell.i = to.kind == TJ_BOOL  ? cell.f != 0
                 : to.kind == TJ_U64 ? (int64_t)rt_to_u64(cell.f)
                                     : rt_to_i64(cell.f);
    _Alignas(8) char stored[8];
    tj_store_cells(to, stored, 0, 1, 1, &cell);
    tj_load_cells(to, stored, 0, 1, 1, &cell);
    return cell;
}
