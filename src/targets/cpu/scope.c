/* The emitter's variables, loops and scopes. */
#include <assert.h>
#include <limits.h>

#include "codegen/c_text.h"
#include "targets/cpu/element_parts.h"

tj_emitter *tj_emitter_new(tj_kernel *kernel)
{
    tj_emitter *e = TJ_NEW(kernel->arena, tj_emitter, 1);
    *e = (tj_emitter){.kernel = kernel, .arena = kernel->arena, .shallowest_reduce = INT_MAX};
    tj_open_scope(e, true);
    return e;
}

void tj_open_scope(tj_emitter *e, bool is_guarded)
{
    tj_scope *scope = TJ_NEW(e->arena, tj_scope, 1), *parent = e->scope;
    if (parent)
        *scope = (tj_scope){.parent = parent,
                            .depth = parent->depth + 1,
                            .lane = parent->lane,
                            .lanes = parent->lanes,
                            .lane_number = parent->lane_number};
    scope->code.arena = e->arena;
    scope->is_guarded = is_guarded;
    e->scope = scope;
}

/* The inner text is appended only now, after whatever was hoisted out of it. */
void tj_close_scope(tj_emitter *e)
{
    tj_scope *inner = e->scope;
    e->scope = inner->parent;
    e->axes_in_use &= ~inner->axes;
    tj_statement(e, "%s{", inner->header);
    tj_append_indented(&e->scope->code, tj_string(&inner->code), 4);
    tj_statement(e, "}");
}

tj_scope *tj_scope_knowing(const tj_emitter *e, const tj_dims *index)
{
    uint64_t axes = 0;
    for (int i = 0; i < index->count; i++)
        axes |= index->at[i]->axes;
    tj_scope *scope = e->scope;
    while (!scope->is_guarded && !(scope->axes & axes))
        scope = scope->parent;
    return scope;
}

const char *tj_new_name(tj_emitter *e, char prefix)
{
    return tj_format(e->arena, "%c%d", prefix, e->serial++);
}

tj_expr tj_variable(tj_emitter *e, const char *name, tj_expr extent)
{
    assert(~e->axes_in_use >> 2);
    int number = __builtin_ctzll(~e->axes_in_use >> 2) + 2; /* 0 and 1 are for tj_lane_step */
    tj_expr axis = tj_axis(e->kernel->exprs, number, extent);
    e->names[number] = name;
    e->axes_in_use |= axis->axes;
    e->scope->axes |= axis->axes;
    return axis;
}

tj_expr tj_lane_variable(tj_emitter *e, const char *name, tj_expr extent)
{
    tj_expr axis = tj_variable(e, name, extent);
    e->scope->lane = axis->axes ? axis : NULL;
    e->scope->lanes = "lanes";
    return axis;
}

const char *tj_code_for(const tj_emitter *e, tj_expr index)
{
    return tj_c_expr(index, e->names);
}

void tj_statement(tj_emitter *e, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    tj_print(&e->scope->code, "%s\n", tj_vformat(e->arena, format, arguments));
    va_end(arguments);
}

tj_expr tj_open_loop(tj_emitter *e, tj_expr extent, const char *from, const char *to, bool by_lanes)
{
    const char *name = tj_new_name(e, 'i');
    tj_open_scope(e, false);
    e->scope->header =
        tj_format(e->arena, "for (int64_t %s = %s; %s < %s; %s%s) ", name, from ? from : "0", name,
                  to ? to : tj_code_for(e, extent), name, by_lanes ? " += RT_LANES" : "++");
    if (!by_lanes)
        return tj_variable(e, name, extent);
    tj_expr axis = tj_lane_variable(e, name, extent);
    e->scope->lanes = tj_lanes_hole(e->kernel, "", name, extent).code;
    return axis;
}

tj_dims tj_open_lane_loop(tj_emitter *e, const tj_dims *index)
{
    tj_expr lane = e->scope->lane;
    const char *first = tj_code_for(e, lane);
    tj_expr each = tj_open_loop(e, lane->a, first,
                                tj_format(e->arena, "%s + %s", first, e->scope->lanes), false);
    e->scope->lane = NULL;
    e->scope->lane_number = tj_format(e->arena, "%s - %s", tj_code_for(e, each), first);
    e->lane_loops++;
    tj_dims moved = *index;
    for (int i = 0; i < moved.count; i++)
        moved.at[i] = tj_substitute_axis(moved.at[i], lane, each);
    return moved;
}

int tj_lane_step(tj_emitter *e, tj_expr position)
{
    tj_expr lane = e->scope->lane;
    if (!lane || !(position->axes & lane->axes))
        return 0;
    tj_exprs *pool = e->kernel->exprs;
    int lanes = e->kernel->isa->lanes;
    tj_expr vector = tj_axis(pool, 0, tj_ceil_over(lane->a, lanes));
    tj_expr within =
        tj_axis(pool, 1, tj_number(pool, lane->a->high < lanes ? (int64_t)lane->a->high : lanes));
    position = tj_substitute_axis(position, lane, tj_plus(tj_scaled(vector, lanes), within));
    tj_expr step = within->axes ? tj_slope(position, within) : within;
    return step && tj_equals(step, 0) ? 0 : step && tj_equals(step, 1) ? 1 : -1;
}

const char *tj_take_code(tj_emitter *e)
{
    const char *code = tj_string(&e->scope->code);
    e->scope->code = (tj_text){.arena = e->arena};
    e->scope->known = (tj_table){0};
    return code;
}
