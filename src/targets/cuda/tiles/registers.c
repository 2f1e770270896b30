/* Tiles as arrays of registers, and the operators that stay within a thread. */
#include "codegen/c_text.h"
#include "targets/cuda/tiles/emitter.h"

tj_registers tj_declare(tj_tile_emitter *e, tj_elem elem, int size, tj_layout layout, int form)
{
    tj_registers r = {.name = tj_format(e->arena, "t%d", e->names++),
                      .elem = elem,
                      .layout = layout,
                      .count = tj_share_of(layout, size, e->threads).registers,
                      .form = tj_is_half(elem) || elem.kind == TJ_BOOL ? form : TJ_COMPUTED,
                      .is_own = true};
    tj_line(e, "%s %s[%d];", form == TJ_STORED ? tj_c_storage_type(elem) : tj_c_type(elem), r.name,
            r.count);
    return r;
}

void tj_define(tj_tile_emitter *e, const tj_value *value, tj_registers registers)
{
    *tj_table_slot(e->arena, &e->registers, &value, sizeof(tj_value *)) =
        tj_copy(e->arena, &registers, sizeof registers);
}

void tj_define_counter(tj_tile_emitter *e, const tj_value *step, tj_expr counter)
{
    const char *code = tj_format(e->arena, "(int64_t)%s", tj_code(e, counter));
    tj_define(e, step,
              (tj_registers){code, step->type.elem, .layout = {TJ_SPLAT}, .count = 1,
                             .is_literal = true, .counter = counter});
}

const tj_registers *tj_lookup(tj_tile_emitter *e, const tj_value *value)
{
    value = tj_outermost(value);
    if (value->blob && tj_layout_of(value).kind == TJ_SPLAT) {
        tj_cell cell;
        tj_load_cells(value->type.elem, value->blob->data, 0, 1, 1, &cell);
        tj_define(e, value,
                  (tj_registers){tj_c_literal(e->arena, value->type.elem, cell), value->type.elem,
                                 .layout = {TJ_SPLAT}, .count = 1, .is_literal = true});
    }
    return tj_table_get(&e->registers, &value, sizeof(tj_value *));
}

static tj_registers fetch(tj_tile_emitter *e, const tj_value *value, tj_layout layout)
{
    const tj_registers *known = tj_lookup(e, value);
    if (known) {
        tj_registers r = *known;
        r.is_own &= value->use_count == 1 && !tj_captured(value);
        return r;
    }
    if (tj_outermost(value)->blob)
        return tj_emit_load(e, tj_memory_of(e, value), tj_shape(value), layout,
                            tj_same_place(e->exprs, tj_rank(value)));
    tj_refuse(e, "the producer knows only scalars that come from sizes and counters");
    return (tj_registers){"0", value->type.elem, {TJ_SPLAT}, 1, .is_literal = true};
}

static void expect_ready(tj_tile_emitter *e, tj_registers *r)
{
    if (r->may_be_pending)
        tj_line(e, "RT_EXPECT_READY(%s);", r->name);
    r->may_be_pending = false;
}

tj_registers tj_operand_registers(tj_tile_emitter *e, const tj_value *value, tj_layout layout)
{
    if (tj_is(tj_outermost(value), &tj_op_wgmma))
        tj_refuse(e, "it reads the result of a wgmma that has not passed through a wgmma_wait");
    tj_registers r = fetch(e, value, layout);
    expect_ready(e, &r);
    return r;
}

tj_registers tj_renamed(tj_tile_emitter *e, const tj_value *value, tj_layout layout)
{
    tj_registers r = fetch(e, value, layout);
    return tj_same_layout(r.layout, layout) ? r : tj_take(e, value, layout);
}

tj_registers tj_take(tj_tile_emitter *e, const tj_value *value, tj_layout layout)
{
    tj_registers from = fetch(e, value, layout);
    if (from.is_own && from.form == TJ_COMPUTED && tj_same_layout(from.layout, layout))
        return from;
    tj_registers copy = tj_declare(e, from.elem, tj_tile_size(value), layout, TJ_COMPUTED);
    tj_assign(e, copy, from);
    return copy;
}

/* What the array holds, which for TJ_UNROUNDED is not yet the element. */
static const char *held(tj_tile_emitter *e, tj_registers r, tj_expr reg)
{
    return r.is_literal ? r.name
                        : tj_format(e->arena, "%s[%s]", r.name,
                                    r.layout.kind == TJ_SPLAT ? "0" : tj_code(e, reg));
}

const char *tj_element_of(tj_tile_emitter *e, tj_registers r, tj_expr reg)
{
    const char *code = held(e, r, reg);
    if (r.form == TJ_UNROUNDED)
        code = tj_c_to_storage(e->arena, r.elem, code);
    return r.form == TJ_COMPUTED
               ? code
               : tj_format(e->arena, "(%s)", tj_c_from_storage(e->arena, r.elem, code));
}

static void set_each(tj_tile_emitter *e, tj_registers to, const char *code)
{
    if (to.count == 1)
        tj_line(e, "%s[0] = %s;", to.name, code);
    else
        tj_line(e, "RT_EACH(i, %d) %s[i] = %s;", to.count, to.name, code);
}

static tj_expr each(const tj_tile_emitter *e, int count)
{
    return tj_axis(e->exprs, TJ_AXIS_OUTER, tj_number(e->exprs, count));
}

void tj_assign(tj_tile_emitter *e, tj_registers to, tj_registers from)
{
    expect_ready(e, &from);
    set_each(e, to, tj_element_of(e, from, each(e, to.count)));
}

tj_registers tj_as_stored(tj_tile_emitter *e, tj_registers from, int size, tj_layout layout)
{
    bool converts = tj_is_half(from.elem) && from.form != TJ_STORED;
    if (!converts && !from.is_literal && tj_same_layout(from.layout, layout))
        return from;
    tj_registers to = tj_declare(e, from.elem, size, layout, TJ_STORED);
    if (converts && to.count % 2 == 0) {
        tj_expr first = tj_scaled(each(e, to.count / 2), 2);
        tj_line(e, "RT_EACH(i, %d) rt_pack_%s(&%s[2 * i], %s, %s);", to.count / 2,
                tj_elem_text(e->arena, from.elem), to.name, held(e, from, first),
                held(e, from, tj_offset(first, 1)));
    } else {
        const char *code = held(e, from, each(e, to.count));
        set_each(e, to, converts ? tj_c_to_storage(e->arena, from.elem, code) : code);
    }
    return to;
}

bool tj_is_approximated(tj_fn fn)
{
    return fn == TJ_EXP || fn == TJ_TANH || fn == TJ_ERF || fn == TJ_SQRT || fn == TJ_DIV;
}

const char *tj_function_code(tj_tile_emitter *e, tj_fn fn, tj_elem from, tj_elem to,
                             const char *const *operands)
{
    tj_strings list = {(const char **)operands, tj_op_map[fn].input_count};
    /* CUDA's compiler takes it that signed sums never wrap, and has no option to say otherwise. */
    if (tj_is_integer(from) && (fn == TJ_ADD || fn == TJ_SUB || fn == TJ_MUL || fn == TJ_NEG)) {
        const char *wide[2];
        for (int i = 0; i < list.count; i++)
            wide[i] = tj_format(e->arena, "(uint64_t)%s", operands[i]);
        return tj_c_function(e->arena, fn, TJ_ELEM(TJ_U64), to, wide);
    }
    if (fn == TJ_POW && tj_is_float(from))
        return tj_format(e->arena, "rt_pow_%s(%s)", tj_c_type(from),
                         tj_join(e->arena, &list, ", "));
    bool is_single = tj_is_float(from) && from.kind != TJ_F64;
    bool is_rough = tj_is_approximated(fn) && tj_attr_int(e->grid, "approximate");
    if (!is_single || (!is_rough && fn != TJ_MIN && fn != TJ_MAX))
        return tj_c_function(e->arena, fn, from, to, operands);
    return tj_format(e->arena, "rt_%s_%s(%s)", is_rough ? "rough" : "float", tj_op_map[fn].name,
                     tj_join(e->arena, &list, ", "));
}

/* A cast between f32 and 16 bits renames the registers where it can. */
static bool cast_for_free(tj_tile_emitter *e, const tj_node *node, tj_registers x, tj_layout layout)
{
    tj_elem to = node->out->type.elem;
    bool narrows = x.elem.kind == TJ_F32 && tj_is_half(to);
    bool widens = tj_is_half(x.elem) && x.form == TJ_COMPUTED && to.kind == TJ_F32;
    if (tj_fn_of(node) != TJ_CAST || !(narrows || widens) || !tj_same_layout(x.layout, layout))
        return false;
    x.elem = to;
    x.form = narrows ? TJ_UNROUNDED : TJ_COMPUTED;
    tj_define(e, node->out, x);
    return true;
}

/* CUDA's compiler fuses a product into the sums and differences that use it, without rounding. Its
 * users would then disagree about it, as would two loops that each compute it: in a softmax, the
 * largest product less itself must be 0. */
static bool must_round(const tj_node *map)
{
    if (tj_fn_of(map) != TJ_MUL || !tj_is_float(map->out->type.elem))
        return false;
    TJ_EACH_USE(use, map->out)
        if (use->node->op != &tj_op_map[TJ_ADD])
            return true;
    return map->out->use_count > 1;
}

void tj_emit_map(tj_tile_emitter *e, const tj_node *node)
{
    tj_layout layout = tj_layout_of(node->out);
    tj_registers in[3];
    for (int i = 0; i < node->input_count; i++)
        in[i] = tj_operand_registers(e, node->in[i], layout);
    if (cast_for_free(e, node, in[0], layout))
        return;
    tj_elem from = node->in[node->input_count - 1]->type.elem, to = node->out->type.elem;
    tj_registers out = tj_declare(e, to, tj_tile_size(node->out), layout, TJ_COMPUTED);
    const char *operands[3] = {0};
    for (int i = 0; i < node->input_count; i++)
        operands[i] = tj_element_of(e, in[i], each(e, out.count));
    set_each(e, out,
             must_round(node) ? tj_format(e->arena, "rt_rounded_mul_%s(%s, %s)", tj_c_type(to),
                                          operands[0], operands[1])
                              : tj_function_code(e, tj_fn_of(node), from, to, operands));
    tj_define(e, node->out, out);
}

void tj_emit_index(tj_tile_emitter *e, const tj_node *node)
{
    const tj_dims *values = tj_attr_dims(node, "values");
    tj_layout layout = tj_layout_of(node->out);
    int size = tj_tile_size(node->out);
    tj_registers out = tj_declare(e, node->out->type.elem, size, layout, TJ_COMPUTED);
    tj_expr position = tj_position_in(layout, size, e->threads, tj_thread(e), each(e, out.count));
    tj_dims index = tj_unflatten(tj_shape(node->out), position);
    const char *code = tj_code(e, tj_substitute(values->at[0], index.at, index.count));
    for (int i = 1; i < values->count; i++)
        code = tj_format(e->arena, "(%s == %d ? %s : %s)", tj_code(e, position), i,
                         tj_code(e, values->at[i]), code);
    set_each(e, out, tj_c_function(e->arena, TJ_CAST, TJ_ELEM(TJ_I64), out.elem, &code));
    tj_define(e, node->out, out);
}
