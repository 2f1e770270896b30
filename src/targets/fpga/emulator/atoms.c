/* Lowering maps, and the atoms that move elements. */
#include "ir/fixed.h"
#include "ir/sources.h"
#include "targets/fpga/emulator/walk.h"
#include "targets/fpga/fixed_graph.h"

static const tj_elem WHOLE = {TJ_FIXED, 64, 64, .rounding = TJ_ROUND_TO_ZERO,
                              .overflow = TJ_SATURATE};

static tj_lanes broadcast(tj_walk *w, tj_lanes x, const tj_tensor *own, const tj_tensor *space)
{
    const rt_view view = tj_view_in(own, space, NULL);
    return tj_lanes_viewed(&w->drafting, x, &view);
}

static tj_lanes is_zero(tj_drafting *l, tj_lanes x)
{
    return tj_lanes_map(l, RT_EQUAL, (tj_lanes[]){x, tj_lanes_of_number(l, WHOLE, 0, x.count)});
}

static tj_lanes map_on_host(tj_walk *w, const tj_node *map, tj_lanes *in)
{
    for (int i = 0; i < map->input_count; i++)
        in[i] = tj_lanes_cells(&w->drafting, in[i], map->in[i]->type.elem);
    return tj_emit_for_host(&w->drafting, (tj_host_step){TJ_HOST_MAP, map, map->out->type.elem},
                            (rt_step){.count = (int32_t)in->count}, in, map->input_count);
}

/* A float that is cast from an integer stays that integer until something computes with it. */
static tj_lanes lower_cast(tj_walk *w, const tj_node *cast, tj_lanes x, int nan_fault)
{
    tj_drafting *l = &w->drafting;
    tj_elem from = cast->in[0]->type.elem, to = cast->out->type.elem;
    if (tj_is_float(from) && to.kind != TJ_FIXED)
        return map_on_host(w, cast, &x);
    if (tj_is_float(to) || to.kind == TJ_BOOL)
        return tj_is_float(to) ? x : is_zero(l, is_zero(l, x));
    if (to.kind != TJ_FIXED)
        return tj_lanes_cast(l, from.kind == TJ_FIXED ? tj_lanes_cast(l, x, WHOLE, TJ_NO_ALARM) : x,
                             tj_as_fixed(to), TJ_NO_ALARM);
    bool is_accum = w->accumulator && tj_elem_equal(to, tj_attr_of(w->accumulator, "accum")->elem);
    tj_alarm alarm = tj_alarm_of(w, is_accum ? w->accumulator : cast);
    alarm.nan_fault = nan_fault;
    return tj_lanes_cast(l, tj_is_float(from) ? tj_lanes_cells(l, x, from) : x, to, alarm);
}

/* The emulator's own operation for a function, or RT_HOST. */
static int op_of(tj_fn fn, tj_elem elem)
{
    bool is_fixed = elem.kind == TJ_FIXED, is_bool = elem.kind == TJ_BOOL;
    switch (tj_is_float(elem) ? TJ_FN_COUNT : fn) {
    case TJ_ADD:
    case TJ_SUB:
    case TJ_MUL: return is_fixed ? RT_ADD + (int)fn - TJ_ADD : RT_HOST;
    case TJ_AND: return is_bool ? RT_MIN : RT_HOST;
    case TJ_OR: return is_bool ? RT_MAX : RT_HOST;
    case TJ_MIN: return RT_MIN;
    case TJ_MAX: return RT_MAX;
    case TJ_NOT:
    case TJ_EQUAL: return RT_EQUAL;
    case TJ_LESS: return RT_LESS;
    case TJ_LESS_EQUAL: return RT_LESS_EQUAL;
    case TJ_SELECT: return RT_SELECT;
    default: return RT_HOST;
    }
}

tj_status tj_walk_map(tj_walk *w, const tj_node *map, tj_operand *const *in, tj_operand *out)
{
    enum { WIDEST_FROM_FLOAT = 250 };
    tj_lanes x[3];
    for (int i = 0; i < map->input_count; i++)
        x[i] = broadcast(w, tj_lanes_in(w, in[i]), &in[i]->tensor, &out->tensor);
    tj_fn fn = tj_fn_of(map);
    int op = op_of(fn, in[map->input_count - 1]->tensor.elem);
    if (fn == TJ_CAST && tj_is_float(in[0]->tensor.elem)
        && out->tensor.elem.width > WIDEST_FROM_FLOAT)
        return tj_fail(w->machine.arena, "a float is cast to at most %d bits", WIDEST_FROM_FLOAT);
    if (fn == TJ_CAST)
        out->lanes = lower_cast(w, map, x[0], in[0]->nan_fault);
    else if (op == RT_HOST)
        out->lanes = map_on_host(w, map, x);
    else if (fn == TJ_NOT)
        out->lanes = is_zero(&w->drafting, x[0]);
    else
        out->lanes =
            tj_lanes_map(&w->drafting, op, fn == TJ_SELECT ? (tj_lanes[]){x[1], x[2], x[0]} : x);
    return TJ_OK;
}

/* For each element of the result, its position among those of the operands, and then the fill. */
typedef struct {
    int32_t *positions; /* null if all are 0 */
    bool is_padded;
} move;

/* Positions that differ between samples are taken as 0. */
static tj_status find_move(tj_walk *w, const tj_node *atom, tj_operand *const *in, int64_t count,
                           move *m)
{
    tj_arena *arena = w->machine.arena;
    tj_tensor *tensors = TJ_NEW(arena, tj_tensor, atom->input_count), sources;
    int64_t *starts = TJ_NEW(arena, int64_t, atom->input_count + 1);
    int moved = tj_moved_operand_count(atom);
    for (int i = 0; i < atom->input_count; i++) {
        tensors[i] = in[i]->tensor;
        starts[i + 1] = starts[i] + tj_tensor_count(&tensors[i]);
        if (i >= moved && !tensors[i].blob) {
            TJ_TRY(tj_tensor_allocate(arena, &tensors[i]));
            tj_keep_blob(arena, tensors[i].blob);
            memset(tensors[i].blob->data, 0, tensors[i].blob->size);
        }
    }
    *m = (move){TJ_NEW(arena, int32_t, count)};
    TJ_TRY(tj_find_sources(&w->machine, atom, tensors, &w->names, &sources));
    for (int64_t i = 0; i < count; i++) {
        tj_place_in source = tj_source_at(&sources, i);
        m->positions[i] =
            (int32_t)(starts[source.operand < 0 ? moved : source.operand] + source.position);
        m->is_padded |= source.operand < 0;
    }
    tj_blob_drop(sources.blob);
    return TJ_OK;
}

/* What a tensor of positions adds to the position in the table. */
static tj_lanes offset_from(tj_walk *w, const tj_node *read, tj_operand *const *in, int operand,
                            const tj_tensor *result)
{
    const tj_dims *index = tj_attr_dims(read, "index");
    int64_t stride = 1;
    int axis = index->count - 1;
    for (; !(index->at[axis]->axes >> (result->rank + operand - 1) & 1); axis--)
        stride *= in[0]->tensor.dims[axis];
    int fault =
        tj_fault_number(w, tj_format(w->machine.arena, "layer \"%s\": an index is out of range",
                                     w->layer ? w->layer : ""));
    tj_lanes at =
        tj_lanes_position(&w->drafting, in[operand]->lanes, in[0]->tensor.dims[axis], fault);
    if (stride > 1)
        at = tj_lanes_map(
            &w->drafting, RT_MUL,
            (tj_lanes[]){at, tj_lanes_of_number(&w->drafting, WHOLE, (double)stride, at.count)});
    return broadcast(w, at, &in[operand]->tensor, result);
}

static tj_status lower_lookup(tj_walk *w, const tj_node *read, tj_operand *const *in, const move *m,
                              tj_operand *out)
{
    if (read->op != &tj_op_read || !in[0]->tensor.blob || m->is_padded
        || tj_is_wide(in[0]->tensor.elem))
        return tj_fail(w->machine.arena, "an index that differs between samples can only read a "
                                         "constant table");
    tj_tensor starts = out->tensor;
    starts.elem = TJ_ELEM(TJ_I32);
    starts.blob = &(tj_blob){.data = m->positions};
    tj_lanes at = m->positions
                      ? tj_lanes_of(&w->drafting, &starts)
                      : tj_lanes_of_number(&w->drafting, WHOLE, 0, tj_tensor_count(&starts));
    for (int i = 1; i < read->input_count; i++) {
        if (in[i]->tensor.blob)
            continue;
        tj_lanes offset = offset_from(w, read, in, i, &out->tensor);
        at = tj_is_all_zero(at) ? offset
                                : tj_lanes_map(&w->drafting, RT_ADD, (tj_lanes[]){offset, at});
    }
    out->lanes = tj_lanes_lookup(&w->drafting, &in[0]->tensor, at);
    return TJ_OK;
}

tj_status tj_walk_move(tj_walk *w, const tj_node *atom, tj_operand *const *in, tj_operand *out)
{
    tj_drafting *l = &w->drafting;
    int moved = tj_moved_operand_count(atom);
    bool has_fixed_positions = true, are_exact = true;
    for (int i = moved; i < atom->input_count; i++)
        has_fixed_positions &= in[i]->tensor.blob != NULL;
    if (!has_fixed_positions && in[0]->tensor.rank == 1 && atom->input_count == 2)
        return lower_lookup(w, atom, in, &(move){0}, out);
    move *m = tj_table_get(&w->by_node, &atom, sizeof(tj_node *));
    if (!m || (has_fixed_positions ? moved : moved + 1) < atom->input_count) {
        TJ_TRY(
            find_move(w, atom, in, tj_tensor_count(&out->tensor), m = TJ_NEW(l->arena, move, 1)));
        *tj_table_slot(l->arena, &w->by_node, &atom, sizeof(tj_node *)) = m;
    }
    if (!has_fixed_positions)
        return lower_lookup(w, atom, in, m, out);

    tj_lanes *parts = TJ_NEW(l->arena, tj_lanes, moved + 1);
    int count = 0;
    for (; count < moved; count++)
        parts[count] = tj_lanes_in(w, in[count]);
    if (m->is_padded)
        parts[count++] = tj_lanes_of_number(l, out->tensor.elem, tj_attr_float(atom, "fill"), 1);
    for (int i = 0; i < count; i++)
        are_exact &= parts[i].kind != RT_DOUBLE;
    for (int i = 0; i < count && !are_exact; i++)
        parts[i] = tj_lanes_cells(l, parts[i], out->tensor.elem);
    out->lanes = tj_lanes_pick(l, count > 1 ? tj_lanes_join(l, parts, count) : parts[0],
                               m->positions, tj_tensor_count(&out->tensor));
    out->nan_fault = in[0]->nan_fault;
    return TJ_OK;
}
