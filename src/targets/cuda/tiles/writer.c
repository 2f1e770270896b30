/* Lines, loops and integer expressions of a kernel's source. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "ir/expr_internal.h"
#include "targets/cuda/tiles/emitter.h"

void tj_refuse(tj_tile_emitter *e, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (!e->status)
        e->status =
            tj_fail(e->arena, "%s: %s", e->node->op->name, tj_vformat(e->arena, format, arguments));
    va_end(arguments);
}

void tj_line(tj_tile_emitter *e, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    tj_print(&e->code, "%*s%s\n", 4 * e->indent, "", tj_vformat(e->arena, format, arguments));
    va_end(arguments);
}

void tj_open_block(tj_tile_emitter *e, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    tj_line(e, "%s {", tj_vformat(e->arena, format, arguments));
    va_end(arguments);
    e->indent++;
}

void tj_close_block(tj_tile_emitter *e)
{
    e->indent--;
    tj_line(e, "}");
}

static const char *axis_name(tj_arena *arena, int axis)
{
    static const char *const names[] = {"thread", "warpgroup", "i", "j", "block"};
    if (axis < TJ_AXIS_THREAD)
        return tj_format(arena, "position%d", axis);
    return axis <= TJ_AXIS_FIRST_COUNTER ? names[axis - TJ_AXIS_THREAD]
                                         : tj_format(arena, "k%d", axis - TJ_AXIS_FIRST_COUNTER);
}

tj_expr tj_open_unrolled(tj_tile_emitter *e, int axis, int count)
{
    tj_open_block(e, "RT_EACH(%s, %d)", axis_name(e->arena, axis), count);
    return tj_axis(e->exprs, axis, tj_number(e->exprs, count));
}

tj_expr tj_new_counter(tj_tile_emitter *e, tj_expr steps)
{
    int axis = TJ_AXIS_FIRST_COUNTER + e->counters++;
    if (axis >= TJ_MAX_AXES)
        tj_refuse(e, "loops are nested more than %d deep", TJ_MAX_AXES - TJ_AXIS_FIRST_COUNTER - 1);
    tj_expr extent = tj_resolve(e, steps);
    if (extent->high > TJ_MAX_SYMBOL && e->counters == 1) /* no grid is larger */
        extent = tj_least(extent, tj_number(e->exprs, TJ_MAX_SYMBOL));
    return tj_axis(e->exprs, (int)tj_min(axis, TJ_MAX_AXES - 1), extent);
}

tj_expr tj_open_counted(tj_tile_emitter *e, tj_expr steps)
{
    const char *name = axis_name(e->arena, TJ_AXIS_FIRST_COUNTER + e->counters);
    tj_open_block(e, "for (%s %s = 0; %s < %s; %s++)",
                  tj_resolve(e, steps)->high > INT32_MAX ? "int64_t" : "int", name, name,
                  tj_code(e, steps), name);
    return tj_new_counter(e, steps);
}

void tj_close_counted(tj_tile_emitter *e)
{
    e->counters--;
    tj_close_block(e);
}

tj_expr tj_thread(const tj_tile_emitter *e)
{
    return tj_axis(e->exprs, TJ_AXIS_THREAD, tj_number(e->exprs, e->threads));
}

static const tj_binding *binding_of(const tj_tile_emitter *e, tj_expr symbol)
{
    for (int i = e->bindings.count - 1; i >= 0; i--)
        if (e->bindings.at[i].symbol == symbol)
            return &e->bindings.at[i];
    return NULL;
}

static tj_expr resolve(tj_expr expr, const void *emitter)
{
    if (!expr->symbolic)
        return expr;
    const tj_binding *binding = binding_of(emitter, expr);
    return binding && binding->counter ? binding->counter : tj_expr_rebuild(expr, resolve, emitter);
}

tj_expr tj_resolve(const tj_tile_emitter *e, tj_expr expr)
{
    return resolve(expr, e);
}

bool tj_is_known(const tj_tile_emitter *e, tj_expr expr, int bindings)
{
    if (!expr || !expr->symbolic)
        return true;
    bool holds = expr->kind != TJ_EXPR_SYMBOL || !e->is_bound[expr->number];
    for (int i = 0; i < bindings; i++)
        holds |= e->bindings.at[i].symbol == expr;
    for (int i = 0; i < expr->term_count; i++)
        holds &= tj_is_known(e, expr->terms[i].factor, bindings);
    return holds && tj_is_known(e, expr->a, bindings) && tj_is_known(e, expr->b, bindings);
}

bool tj_is_multiple(tj_expr expr, int64_t of)
{
    return tj_equals(tj_modulo(expr, tj_number(expr->pool, of)), 0);
}

static double magnitude(tj_expr expr)
{
    return fmax(-expr->low, expr->high);
}

static const char *code_of(tj_tile_emitter *e, tj_expr expr);

static const char *symbol_code(tj_tile_emitter *e, tj_expr symbol)
{
    const tj_binding *binding = binding_of(e, symbol);
    if (binding)
        return binding->name;
    if (e->is_bound[symbol->number])
        tj_refuse(e, "the symbol %s has no value here", tj_expr_text(symbol));
    e->is_parameter[symbol->number] = true;
    return tj_format(e->arena, "s%d", (int)symbol->number);
}

static const char *sum_code(tj_tile_emitter *e, tj_expr sum, bool *is_wide)
{
    double reach = fabs((double)sum->number);
    for (int i = 0; i < sum->term_count; i++)
        reach += fabs((double)sum->terms[i].scale) * magnitude(sum->terms[i].factor);
    *is_wide = reach > INT32_MAX;
    tj_text text = {.arena = e->arena};
    for (int i = 0; i < sum->term_count; i++) {
        int64_t scale = sum->terms[i].scale;
        tj_print(&text, "%s%s%s", scale < 0 ? (i ? " - " : "-") : (i ? " + " : ""),
                 *is_wide ? "(int64_t)" : "", code_of(e, sum->terms[i].factor));
        if (llabs(scale) != 1)
            tj_print(&text, " * %lld", llabs(scale));
    }
    if (sum->number)
        tj_print(&text, " + %s", code_of(e, tj_number(e->exprs, sum->number)));
    return tj_format(e->arena, "(%s)", text.chars);
}

static const char *pair_code(tj_tile_emitter *e, tj_expr expr, bool *is_wide)
{
    const char *a = code_of(e, expr->a), *b = code_of(e, expr->b);
    *is_wide = fmax(magnitude(expr), fmax(magnitude(expr->a), magnitude(expr->b))) > INT32_MAX;
    if (expr->kind == TJ_EXPR_PRODUCT)
        return tj_format(e->arena, "(%s%s * %s)", *is_wide ? "(int64_t)" : "", a, b);
    bool divides = expr->kind == TJ_EXPR_DIV;
    const char *function = expr->kind == TJ_EXPR_MIN   ? "min"
                           : expr->kind == TJ_EXPR_MAX ? "max"
                           : expr->a->low < 0          ? (divides ? "floor_div" : "floor_mod")
                                                       : (divides ? "div" : "mod");
    return tj_format(e->arena, "rt_%s%d(%s, %s)", function, *is_wide ? 64 : 32, a, b);
}

static const char *code_of(tj_tile_emitter *e, tj_expr expr)
{
    if (tj_is_number(expr))
        return expr->number == INT64_MIN ? "INT64_MIN"
                                         : tj_format(e->arena, "%" PRId64, expr->number);
    if (expr->kind == TJ_EXPR_AXIS)
        return axis_name(e->arena, (int)expr->number);
    if (expr->kind == TJ_EXPR_SYMBOL)
        return symbol_code(e, expr);
    bool is_wide;
    const char *code = (expr->kind == TJ_EXPR_SUM ? sum_code : pair_code)(e, expr, &is_wide);
    return is_wide && magnitude(expr) <= INT32_MAX ? tj_format(e->arena, "(int)%s", code) : code;
}

const char *tj_code(tj_tile_emitter *e, tj_expr expr)
{
    return code_of(e, tj_resolve(e, expr));
}

/* Open sizes make a test 64 bits wide. Clamping the part that is the same for all of a tile's
 * elements, once, leaves 32 bits for each of them. */
const char *tj_sign_test(tj_tile_emitter *e, tj_expr expr)
{
    enum { REACH = 1 << 29 };
    const uint64_t by_element = (UINT64_C(1) << TJ_AXIS_FIRST_COUNTER) - 1;
    expr = tj_resolve(e, expr);
    tj_expr varying = tj_number(e->exprs, 0);
    for (int i = 0; i < tj_term_count(expr); i++) {
        tj_term term = tj_term_at(expr, i);
        if (term.factor->axes & by_element)
            varying = tj_plus(varying, tj_scaled(term.factor, term.scale));
    }
    tj_expr common = tj_minus(expr, varying);
    if (!varying->axes || magnitude(varying) >= REACH || magnitude(common) <= REACH)
        return tj_format(e->arena, "%s >= 0", code_of(e, expr));
    return tj_format(e->arena, "(int)rt_min64(rt_max64(%s, %d), %d) >= %s", code_of(e, common),
                     -REACH, REACH, code_of(e, tj_scaled(varying, -1)));
}
