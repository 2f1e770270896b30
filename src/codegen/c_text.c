#include "codegen/c_text.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ir/maps.h"

static const char *sum_text(tj_expr e, const char *const *axis_names)
{
    tj_text text = {.arena = e->pool->arena};
    for (int i = 0; i < e->term_count; i++) {
        int64_t scale = e->terms[i].scale;
        tj_print(&text, "%s%s", scale < 0 ? (i ? " - " : "-") : (i ? " + " : ""),
                 tj_c_expr(e->terms[i].factor, axis_names));
        if (llabs(scale) != 1)
            tj_print(&text, " * %lld", llabs(scale));
    }
    if (e->number)
        tj_print(&text, " + %s", tj_c_expr(tj_number(e->pool, e->number), NULL));
    return tj_format(text.arena, "(%s)", text.chars);
}

const char *tj_c_expr(tj_expr e, const char *const *axis_names)
{
    tj_arena *arena = e->pool->arena;
    if (tj_is_number(e))
        return e->number == INT64_MIN ? "INT64_MIN" : tj_format(arena, "%" PRId64, e->number);
    if (e->kind == TJ_EXPR_AXIS)
        return axis_names[e->number];
    if (e->kind == TJ_EXPR_SYMBOL)
        return tj_format(arena, "s%d", (int)e->number);
    if (e->kind == TJ_EXPR_SUM)
        return sum_text(e, axis_names);
    const char *a = tj_c_expr(e->a, axis_names), *b = tj_c_expr(e->b, axis_names);
    if (e->kind == TJ_EXPR_PRODUCT)
        return tj_format(arena, "%s * %s", a, b);
    if (e->kind >= TJ_EXPR_MIN)
        return tj_format(arena, "rt_%s(%s, %s)", e->kind == TJ_EXPR_MIN ? "min" : "max", a, b);
    return tj_format(arena, "rt_%s%s(%s, %s)", e->a->low < 0 ? "floor_" : "",
                     e->kind == TJ_EXPR_DIV ? "div" : "mod", a, b);
}

static bool is_half(tj_elem elem)
{
    return elem.kind == TJ_F16 || elem.kind == TJ_BF16;
}

const char *tj_c_storage_type(tj_elem elem)
{
    static const char *const names[] = {"float",    "double",   "uint16_t", "uint16_t", "int8_t",
                                        "int16_t",  "int32_t",  "int64_t",  "uint8_t",  "uint16_t",
                                        "uint32_t", "uint64_t", "uint8_t",  "int64_t"};
    return names[tj_is_code(elem) ? TJ_U8 : elem.kind];
}

const char *tj_c_type(tj_elem elem)
{
    return is_half(elem) ? "float" : tj_c_storage_type(elem);
}

const char *tj_c_from_storage(tj_arena *arena, tj_elem elem, const char *code)
{
    if (elem.kind == TJ_BOOL)
        return tj_format(arena, "%s != 0", code);
    return is_half(elem) ? tj_format(arena, "rt_from_%s(%s)", tj_elem_text(arena, elem), code)
                         : code;
}

const char *tj_c_to_storage(tj_arena *arena, tj_elem elem, const char *code)
{
    return is_half(elem) ? tj_format(arena, "rt_to_%s(%s)", tj_elem_text(arena, elem), code) : code;
}

const char *tj_c_literal(tj_arena *arena, tj_elem elem, tj_cell cell)
{
    if (!tj_is_float(elem))
        return tj_format(arena, cell.i < 0 ? "(%s)%#" PRIx64 "U" : "(%s)%" PRIu64, tj_c_type(elem),
                         cell.u);
    if (!isfinite(cell.f))
        return isnan(cell.f) ? "NAN" : cell.f < 0 ? "(-INFINITY)" : "INFINITY";
    bool is_double = elem.kind == TJ_F64;
    const char *digits = tj_format(arena, "%.*g", is_double ? 17 : 9, cell.f);
    return tj_format(arena, signbit(cell.f) ? "(%s%s%s)" : "%s%s%s", digits,
                     strpbrk(digits, ".e") ? "" : ".0", is_double ? "" : "F");
}

static const char *cast_text(tj_arena *arena, tj_elem from, tj_elem to, const char *x)
{
    if (to.kind == TJ_BOOL)
        return tj_format(arena, "%s != 0", x);
    if (tj_is_float(from) && !tj_is_float(to))
        x = tj_format(arena, "rt_to_%s(%s)", to.kind == TJ_U64 ? "u64" : "i64", x);
    return is_half(to) ? tj_c_from_storage(arena, to, tj_c_to_storage(arena, to, x))
                       : tj_format(arena, "(%s)%s", tj_c_type(to), x);
}

static const char *bitcast_text(tj_arena *arena, tj_elem from, tj_elem to, const char *x)
{
    x = from.kind <= TJ_F64 ? tj_format(arena, "rt_bits_of_%s(%s)", tj_elem_text(arena, from), x)
                            : tj_c_to_storage(arena, from, x);
    if (to.kind <= TJ_F64)
        return tj_format(arena, "rt_%s_of_bits(%s)", tj_elem_text(arena, to), x);
    return tj_c_from_storage(arena, to, tj_format(arena, "(%s)%s", tj_c_storage_type(to), x));
}

const char *tj_c_function(tj_arena *arena, tj_fn fn, tj_elem from, tj_elem to,
                          const char *const *operands)
{
    if (fn == TJ_CAST || fn == TJ_BITCAST)
        return (fn == TJ_CAST ? cast_text : bitcast_text)(arena, from, to, operands[0]);
    /* As in the interpreter, integers are widened first and wrapped after. */
    const char *widen = tj_is_float(from) || from.kind == TJ_U64 ? "" : "(int64_t)";
    const char *formula = tj_fn_formula(fn, tj_is_float(from));
    tj_text text = {.arena = arena};
    while (*formula) {
        size_t length = 0;
        while (isalnum((unsigned char)formula[length]) || formula[length] == '_')
            length++;
        if (length == 1 && *formula >= 'a' && *formula <= 'c')
            tj_print(&text, "%s%s", widen, operands[*formula - 'a']);
        else
            tj_append(&text, formula, length += !length);
        formula += length;
    }
    return tj_is_float(to)
               ? text.chars
               : cast_text(arena, TJ_ELEM(TJ_I64), to, tj_format(arena, "(%s)", text.chars));
}
