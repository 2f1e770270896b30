/* Loads and stores. A thread goes through its registers in runs. A run is one vector access if that
 * can be proved right, a vector access after a test if it is likely, and else single elements. */
#include <inttypes.h>

#include "ir/expr_internal.h"
#include "targets/cuda/tiles/emitter.h"

enum { VECTOR_BYTES = 16 };

typedef struct {
    const tj_memory *memory;
    const tj_dims *shape;
    tj_layout layout;
    tj_place place;
    bool writes;
    unsigned differing;
    tj_registers tile, mask, positions[TJ_MAX_RANK];
} access;

/* What cannot be proved of 0 <= at < limit. */
typedef struct {
    tj_expr at, limit; /* the limit is null if it holds */
    bool may_be_negative;
} range;

/* One register's element. */
typedef struct {
    tj_expr reg, offset;
    TJ_VEC(range) ranges;
} location;

tj_place tj_same_place(tj_exprs *pool, int rank)
{
    tj_place place = {0};
    for (int i = 0; i < rank; i++)
        tj_dims_push(&place.index, tj_axis(pool, i, NULL));
    return place;
}

static int size_of(const tj_tile_emitter *e, const access *a)
{
    return (int)tj_product(e->exprs, a->shape)->number;
}

static tj_share share_of(const tj_tile_emitter *e, const access *a)
{
    return tj_share_of(a->layout, size_of(e, a), e->threads);
}

static bool is_position(const access *a, int axis)
{
    return (uint32_t)a->place.index.at[axis]->axes >> a->shape->count;
}

static tj_expr room_left(range r)
{
    return tj_offset(tj_minus(r.limit, r.at), -1);
}

static void require_within(const tj_tile_emitter *e, location *l, tj_expr at, tj_expr limit)
{
    range r = {at, limit, !tj_proves_nonnegative(at)};
    r.limit = tj_proves_nonnegative(room_left(r)) ? NULL : limit;
    bool is_needed = r.limit || r.may_be_negative;
    for (int i = 0; i < l->ranges.count; i++)
        is_needed &= l->ranges.at[i].at != at || l->ranges.at[i].limit != r.limit;
    if (is_needed)
        TJ_PUSH(e->arena, l->ranges, r);
}

/* Of register i * width + j, or with `whole_run` of i * width alone. */
static location locate(const tj_tile_emitter *e, const access *a, int width, bool whole_run)
{
    tj_exprs *pool = e->exprs;
    tj_expr run = tj_axis(pool, TJ_AXIS_OUTER, tj_number(pool, share_of(e, a).registers / width));
    location l = {tj_plus(tj_scaled(run, width),
                          tj_axis(pool, TJ_AXIS_INNER, tj_number(pool, whole_run ? 1 : width)))};
    tj_expr position = tj_position_in(a->layout, size_of(e, a), e->threads, tj_thread(e), l.reg);
    require_within(e, &l, position, tj_number(pool, size_of(e, a)));
    tj_dims own = tj_unflatten(a->shape, position), index = a->place.index;
    for (int i = 0; i < a->place.guards.count; i++)
        require_within(e, &l,
                       tj_substitute(tj_resolve(e, a->place.guards.at[i]), own.at, own.count),
                       tj_substitute(tj_resolve(e, a->place.limits.at[i]), own.at, own.count));
    for (int i = 0; i < index.count; i++) {
        if (is_position(a, i)) {
            index.at[i] = tj_axis(pool, i, a->memory->shape.at[i]);
        } else {
            index.at[i] = tj_substitute(tj_resolve(e, index.at[i]), own.at, own.count);
        }
    }
    l.offset = tj_offset_in(pool, a->memory, &index);
    for (int i = 0; i < index.count; i++) /* the offset is computed anyway */
        if (!is_position(a, i))
            require_within(e, &l, index.count == 1 ? l.offset : index.at[i],
                           a->memory->shape.at[i]);
    return l;
}

static bool varies_in_run(tj_expr expr)
{
    return expr->axes >> TJ_AXIS_INNER & 1;
}

/* Whether the number has one sign over a whole run. */
static bool keeps_sign(tj_expr expr, int width)
{
    return !varies_in_run(expr) || !varies_in_run(tj_over_int(expr, width));
}

typedef enum { SCATTERED, LIKELY_VECTOR, SURE_VECTOR } run_kind;

static run_kind classify(const tj_tile_emitter *e, const access *a, int width)
{
    location l = locate(e, a, width, false);
    tj_expr start =
        tj_minus(l.offset, tj_axis(e->exprs, TJ_AXIS_INNER, tj_number(e->exprs, width)));
    bool is_aligned = tj_is_multiple(start, width);
    if (varies_in_run(start) || !(is_aligned || start->symbolic))
        return SCATTERED;
    bool is_sure = is_aligned && (!a->place.mask || a->mask.layout.kind == TJ_SPLAT);
    for (int i = 0; i < a->place.position_count; i++)
        is_sure &= a->positions[i].layout.kind == TJ_SPLAT;
    for (const range *r = l.ranges.at; r != l.ranges.at + l.ranges.count; r++)
        is_sure &= (!r->may_be_negative || keeps_sign(r->at, width))
                   && (!r->limit || keeps_sign(room_left(*r), width));
    return is_sure ? SURE_VECTOR : LIKELY_VECTOR;
}

/* Wraps and checks a position from data, and clears `is_on` if it is out of range. */
static void write_position(tj_tile_emitter *e, const access *a, int axis, tj_expr reg)
{
    tj_registers given = a->positions[a->place.index.at[axis]->number - a->shape->count];
    const char *code = tj_element_of(e, given, reg), *size = tj_code(e, a->memory->shape.at[axis]);
    if (!tj_is_unsigned(given.elem))
        code = tj_format(e->arena, "rt_from_end(%s, %s)", code, size);
    tj_line(e, "const bool fits%d = (uint64_t)%s < (uint64_t)%s;", axis, code, size);
    tj_line(e, "const %s position%d = fits%d ? %s : 0;",
            a->memory->shape.at[axis]->high > INT32_MAX ? "int64_t" : "int", axis, axis, code);
    tj_line(e, "has_fault |= is_on && !fits%d;", axis);
    tj_line(e, "is_on &= fits%d;", axis);
    e->can_fault = true;
}

static bool is_narrow(tj_expr expr)
{
    return expr->low >= INT32_MIN && expr->high <= INT32_MAX;
}

static const char *range_test(tj_tile_emitter *e, range r)
{
    if (r.limit && is_narrow(r.at) && is_narrow(r.limit) && r.limit->low >= 0)
        return tj_format(e->arena, "(uint32_t)%s < (uint32_t)%s", tj_code(e, r.at),
                         tj_code(e, r.limit));
    if (r.limit && r.may_be_negative)
        return tj_format(e->arena, "(%s) & (%s)", tj_sign_test(e, r.at),
                         tj_sign_test(e, room_left(r)));
    return tj_sign_test(e, r.limit ? room_left(r) : r.at);
}

/* The condition under which the thread makes the access. With && it would be a chain of branches.
 */
static const char *write_condition(tj_tile_emitter *e, const access *a, const location *l)
{
    tj_strings tests = {0};
    unsigned copies = a->writes ? share_of(e, a).copies & ~a->differing : 0;
    if (copies)
        TJ_PUSH(e->arena, tests, tj_format(e->arena, "!(thread & %u)", copies));
    for (int i = 0; i < l->ranges.count; i++)
        TJ_PUSH(e->arena, tests, tj_format(e->arena, "(%s)", range_test(e, l->ranges.at[i])));
    if (a->place.mask)
        TJ_PUSH(e->arena, tests, tj_element_of(e, a->mask, l->reg));
    const char *condition = tests.count ? tj_join(e->arena, &tests, " & ") : "true";
    if (!a->place.position_count)
        return condition;
    tj_line(e, "bool is_on = %s;", condition);
    for (int i = 0; i < a->place.index.count; i++)
        if (is_position(a, i))
            write_position(e, a, i, l->reg);
    return "is_on";
}

/* Whole periods of a swizzle stay outside it, where they become constants or leave loops. */
static const char *address(tj_tile_emitter *e, const tj_memory *memory, tj_expr offset)
{
    if (memory->name)
        return tj_format(e->arena, "%s, %s", memory->name, tj_code(e, offset));
    tj_expr bytes = tj_scaled(offset, tj_elem_size(memory->elem));
    if (memory->swizzle <= VECTOR_BYTES)
        return tj_code(e, tj_offset(bytes, memory->offset));
    int64_t period = 8 * memory->swizzle;
    tj_expr inside = tj_number(e->exprs, tj_constant_term(bytes) % period);
    for (int i = 0; i < tj_term_count(bytes); i++)
        if (tj_term_at(bytes, i).scale % period)
            inside =
                tj_plus(inside, tj_scaled(tj_term_at(bytes, i).factor, tj_term_at(bytes, i).scale));
    return tj_format(e->arena, "%s + rt_swizzle(%s, %d)",
                     tj_code(e, tj_offset(tj_minus(bytes, inside), memory->offset)),
                     tj_code(e, inside), memory->swizzle);
}

/* Eight bytes of elements that are all `fill`. */
static uint64_t fill_bits(tj_elem elem, double fill)
{
    tj_cell cell = tj_convert((tj_cell){.f = fill}, TJ_ELEM(TJ_F64), elem);
    uint64_t bits;
    for (int i = 0; i < (int)sizeof bits / tj_elem_size(elem); i++)
        tj_store_cells(elem, &bits, i, 1, 1, &cell);
    return bits;
}

static void write_move(tj_tile_emitter *e, const access *a, const char *reg, int width,
                       const char *place, const char *condition)
{
    const char *fill = tj_format(e->arena, ", %#" PRIx64, fill_bits(a->tile.elem, a->place.fill));
    tj_line(e, "RT_%s_%s(&%s[%s], %s, %d, %s%s);", a->writes ? "STORE" : "LOAD",
            a->memory->name ? "GLOBAL" : "SHARED", a->tile.name, reg, place,
            width * tj_elem_size(a->tile.elem), condition, a->writes ? "" : fill);
}

static void write_sure_runs(tj_tile_emitter *e, const access *a, int width)
{
    location l = locate(e, a, width, true);
    tj_open_unrolled(e, TJ_AXIS_OUTER, a->tile.count / width);
    const char *condition = write_condition(e, a, &l);
    write_move(e, a, tj_code(e, l.reg), width, address(e, a->memory, l.offset), condition);
    tj_close_block(e);
}

static void write_likely_runs(tj_tile_emitter *e, const access *a, int width)
{
    location l = locate(e, a, width, false);
    tj_open_unrolled(e, TJ_AXIS_OUTER, a->tile.count / width);
    tj_line(e, "int64_t at[%d];", width);
    tj_line(e, "bool on[%d], is_vector = true;", width);
    tj_open_unrolled(e, TJ_AXIS_INNER, width);
    tj_line(e, "on[j] = %s;", write_condition(e, a, &l));
    tj_line(e, "at[j] = %s;", tj_code(e, l.offset));
    tj_line(e, "is_vector &= on[j] & (at[j] == at[0] + j);");
    tj_close_block(e);
    tj_open_block(e, "if (is_vector && !(at[0] & %d))", width - 1);
    write_move(e, a, tj_format(e->arena, "i * %d", width), width,
               tj_format(e->arena, "%s, at[0]", a->memory->name), "true");
    e->indent--;
    tj_open_block(e, "} else RT_EACH(j, %d)", width);
    write_move(e, a, tj_code(e, l.reg), 1, tj_format(e->arena, "%s, at[j]", a->memory->name),
               "on[j]");
    tj_close_block(e);
    tj_close_block(e);
}

static void write_access(tj_tile_emitter *e, access *a)
{
    if (a->memory->node && a->memory->node->op == &tj_op_barriers)
        tj_refuse(e, "barriers cannot be loaded or stored");
    if (a->place.mask)
        a->mask = tj_operand_registers(e, a->place.mask, a->layout);
    for (int i = 0; i < a->place.position_count; i++)
        a->positions[i] = tj_operand_registers(e, a->place.positions[i], a->layout);
    tj_order_access(e, a->memory, a->writes);
    tj_record_access(e, a->memory, a->writes, false);
    int widest = (int)tj_min(share_of(e, a).run, VECTOR_BYTES / tj_elem_size(a->tile.elem));
    int width = widest;
    while (width > 1 && classify(e, a, width) != SURE_VECTOR)
        width /= 2;
    if (width * 2 < widest && a->memory->name && classify(e, a, widest) == LIKELY_VECTOR)
        write_likely_runs(e, a, widest);
    else
        write_sure_runs(e, a, width);
}

tj_registers tj_emit_load(tj_tile_emitter *e, const tj_memory *memory, const tj_dims *shape,
                          tj_layout layout, tj_place place)
{
    access a = {memory, shape, layout, place};
    a.tile = tj_declare(e, memory->elem, size_of(e, &a), layout, TJ_STORED);
    write_access(e, &a);
    return a.tile;
}

void tj_emit_tile_store(tj_tile_emitter *e, const tj_memory *memory, const tj_dims *shape,
                        tj_layout layout, tj_place place, tj_registers tile)
{
    access a = {memory, shape, layout, place, true};
    a.tile = tj_as_stored(e, tile, size_of(e, &a), layout);
    write_access(e, &a);
}

void tj_emit_partial_store(tj_tile_emitter *e, const tj_memory *memory, const tj_dims *shape,
                           tj_place place, tj_registers tile, unsigned differing)
{
    write_access(e, &(access){memory, shape, tile.layout, place, true, differing, tile});
}

void tj_emit_async_copy(tj_tile_emitter *e, const tj_node *node)
{
    const tj_dims *shape = tj_attr_dims(node, "shape");
    const tj_memory *global = tj_memory_of(e, node->in[0]), *shared = tj_memory_of(e, node->in[1]);
    int64_t size = tj_product(e->exprs, shape)->number;
    if (!global->name || shared->name || !tj_dims_static(shape) || size < 1 || size > 1 << 20) {
        tj_refuse(e, "it takes a tile of static shape from global to shared memory");
        return;
    }
    int width = VECTOR_BYTES / tj_elem_size(global->elem);
    tj_layout layout = tj_strided_for(size, width);
    access from = {global, shape, layout, tj_place_of(node)};
    access to = {shared, shape, layout, {*tj_attr_dims(node, "to")}, true};
    if (layout.vector == width && classify(e, &from, width) == SURE_VECTOR
        && classify(e, &to, width) == SURE_VECTOR && !global->is_stored_to) {
        location source = locate(e, &from, width, true), target = locate(e, &to, width, true);
        tj_order_access(e, shared, true);
        tj_open_unrolled(e, TJ_AXIS_OUTER, share_of(e, &to).registers / width);
        tj_line(e, "if (%s)", write_condition(e, &to, &target));
        tj_line(e, "    RT_ASYNC_COPY(%s, %s, %s);", address(e, shared, target.offset),
                address(e, global, source.offset), write_condition(e, &from, &source));
        tj_close_block(e);
    } else {
        tj_emit_tile_store(e, shared, shape, layout, to.place,
                           tj_emit_load(e, global, shape, layout, from.place));
    }
    tj_line(e, "RT_COPY_COMMIT();");
}
