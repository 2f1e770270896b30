#include "codegen/late.h"

#include "codegen/c_text.h"
#include "ir/binding.h"

tj_status tj_find_late_sizes(tj_program *p)
{
    const tj_exprs *pool = &p->graph->module->exprs;
    p->binders = TJ_NEW(p->arena, int, pool->symbols.count);
    tj_find_binders(p->graph, p->binders);
    for (int i = 0; i < p->symbols.count; i++)
        if (tj_is_late(p, p->symbols.at[i]))
            return tj_fail(p->arena, "the size %s of an input is bound again",
                           p->symbols.at[i]->name);
    for (int i = 0; i < pool->symbols.count; i++)
        if (p->binders[i])
            TJ_PUSH(p->arena, p->late_symbols, pool->symbols.at[i]);
    if (p->late_symbols.count && !p->dialect->is_host)
        return tj_fail(p->arena, "the %s target does not support sizes that depend on data",
                       p->dialect->target);
    return TJ_OK;
}

bool tj_is_late(const tj_program *p, tj_expr size)
{
    return tj_known_after(size, p->binders) > 0;
}

bool tj_has_late_shape(const tj_program *p, const tj_value *value)
{
    bool is_late = false;
    for (int axis = 0; axis < tj_rank(value); axis++)
        is_late |= tj_is_late(p, tj_dim(value, axis));
    return is_late;
}

tj_location tj_new_late_buffer(tj_program *p)
{
    TJ_PUSH(p->arena, p->late_buffers, (tj_buffer){.first_step = p->step, .last_step = p->step});
    return (tj_location){tj_format(p->arena, "LATE(%d)->bytes", p->late_buffers.count - 1),
                         .late = p->late_buffers.count};
}

void tj_make_room(tj_frame *f, tj_location place, int64_t unit, const tj_dims *factors)
{
    if (!place.late || place.is_part)
        return;
    tj_print(&f->code, "if (!RT_MAKE_ROOM(LATE(%d), %lld", place.late - 1, (long long)unit);
    for (int i = 0; i < factors->count; i++)
        tj_print(&f->code, ", %s", tj_c_expr(factors->at[i], NULL));
    tj_print(&f->code, "))\n    return RT_NO_MEMORY;\n");
}

void tj_make_room_for(tj_frame *f, tj_location place, const tj_value *value)
{
    tj_make_room(f, place, tj_elem_size(value->type.elem), tj_shape(value));
}

void tj_write_bind(tj_program *p, tj_frame *f, const tj_node *node, const char *value)
{
    tj_expr symbol = tj_bound_symbol(node);
    int number = 0;
    while (p->late_symbols.at[number] != symbol)
        number++;
    const char *message = tj_format(p->arena, "node \"%s\": a size is negative, or too large",
                                    node->layer ? node->layer : symbol->name);
    tj_print(&f->code, "if (!rt_bind(run, %d, %s = %s))\n    return %d;\n",
             p->symbols.count + number, tj_c_expr(symbol, NULL), value, tj_error_code(p, message));
}

const char *tj_assign_slots(const tj_program *p, int *slot_count)
{
    tj_text table = {.arena = p->arena};
    TJ_VEC(int) ends = {0};
    for (int i = 0; i < p->late_buffers.count; i++) {
        int slot = 0;
        while (slot < ends.count && ends.at[slot] >= p->late_buffers.at[i].first_step)
            slot++;
        if (slot == ends.count)
            TJ_PUSH(p->arena, ends, 0);
        ends.at[slot] = p->late_buffers.at[i].last_step;
        tj_print(&table, "%d,%s", slot, i % 32 == 31 ? "\n" : " ");
    }
    *slot_count = ends.count;
    return tj_string(&table);
}

const char *tj_declare_all_sizes(const tj_program *p, const char *array)
{
    tj_text text = {.arena = p->arena};
    tj_print(&text, "%s", tj_declare_sizes(p, array));
    for (int i = 0; i < p->late_symbols.count; i++)
        tj_print(&text, "int64_t %s RT_UNUSED = %s[%d];\n", tj_c_expr(p->late_symbols.at[i], NULL),
                 array, p->symbols.count + i);
    return tj_string(&text);
}
