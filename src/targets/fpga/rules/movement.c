/* Rules for the operators that only move elements. */
#include <math.h>

#include "targets/fpga/rules/rules.h"
#include "targets/fpga/sample_graph.h"

enum { FILL_BITS = 16 };

static tj_value *same_operator(tj_lowering *l, const tj_node *node, tj_value **operands)
{
    return tj_apply(
        l->b, node->op,
        (tj_args){operands, node->input_count, tj_attrs_for_one(l->b, node), node->op->attr_count});
}

/* A type that holds the padding too. An infinite one stands for the extreme of the type. */
static tj_signal with_room_for(tj_lowering *l, tj_signal x, double fill)
{
    if (isinf(fill)) {
        x.low = fill < 0 ? tj_lowest(x.value->type.elem) : x.low;
        x.high = fill > 0 ? tj_highest(x.value->type.elem) : x.high;
        tj_elem type = x.value->type.elem;
        type.overflow = TJ_SATURATE;
        return tj_moved(x, tj_cast(l->b, x.value, type));
    }
    int fraction = FILL_BITS - tj_magnitude(fill);
    tj_signal both[] = {x, tj_exactly(l, ldexp(ceil(ldexp(fill, fraction)), -fraction))};
    if (fill != 0)
        tj_unify(l, both, 2);
    both[0].low = fmin(x.low, tj_on_grid(fill, both[0].value->type.elem));
    both[0].high = fmax(x.high, both[1].high);
    both[0].encoding = x.encoding == TJ_XNOR ? TJ_PLAIN : x.encoding;
    return both[0];
}

static tj_signal lower_read(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    const tj_node *read = tj_read_of(node);
    tj_signal x = *in[0];
    if (read && tj_attr_int(read, "padded"))
        x = with_room_for(l, x, tj_attr_float(read, "fill"));
    tj_value **operands = TJ_NEW(l->b->arena, tj_value *, node->input_count);
    operands[0] = x.value;
    for (int i = 1; i < node->input_count; i++) {
        tj_tensor positions = tj_tensor_of(in[i]->constant);
        operands[i] = tj_constant(l->b, &positions);
    }
    return tj_moved(x, same_operator(l, node, operands));
}

/* Positions count from the end if negative. One outside is an error in the emulator, and takes
 * the nearest in hardware. */
static tj_signal position_in(tj_lowering *l, tj_signal at, int64_t size)
{
    at = tj_rounded(l, at, 0, TJ_ROUND_TO_ZERO);
    if (at.low < 0) {
        tj_value *is_negative = tj_test(l, TJ_LESS, at, tj_exactly(l, 0));
        at = tj_choose(l, is_negative, tj_combine(l, TJ_ADD, at, tj_exactly(l, (double)size)), at);
    }
    if (at.low >= 0 && at.high < (double)size)
        return at;
    tj_elem type = tj_type_for(0, (double)size - 1, 0);
    type.overflow = TJ_SATURATE;
    tj_signal spare = tj_exactly(l, tj_highest(type) + 1 - (double)size);
    at = tj_cast_to(l, tj_combine(l, TJ_ADD, at, spare), type, "position", true);
    if (l->warn && !l->b->status) /* a trial's probes may be anything */
        tj_annotate(at.value->node, TJ_INT("limit", 1));
    return tj_clamped(l, tj_combine(l, TJ_SUB, at, spare), 0, INFINITY);
}

static tj_signal lower_gather(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    int axis = tj_attr_axis(node, "axis");
    tj_signal x = tj_signal_of(l, in, 0, "embeddings");
    tj_signal at = position_in(l, *in[1], tj_dim(node->in[0], axis)->number);
    if (in[0]->constant && axis == 0)
        return tj_look_up(l, x, at);
    /* A loop's step is used as it came. */
    const tj_node *maker = at.value->node;
    bool is_step = maker->op == &tj_op_map[TJ_CAST] && maker->in[0]->type.elem.kind == TJ_I64;
    tj_value *positions = is_step ? maker->in[0] : tj_cast(l->b, at.value, TJ_ELEM(TJ_I64));
    return tj_moved(x, tj_gather(l->b, x.value, positions, axis));
}

static tj_signal lower_concat(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    tj_signal *parts = TJ_NEW(l->b->arena, tj_signal, node->input_count);
    tj_value **operands = TJ_NEW(l->b->arena, tj_value *, node->input_count);
    for (int i = 0; i < node->input_count; i++)
        parts[i] = tj_signal_of(l, in, i, "weight");
    tj_unify(l, parts, node->input_count);
    tj_signal all = parts[0];
    for (int i = 0; i < node->input_count; i++) {
        operands[i] = parts[i].value;
        all.low = fmin(all.low, parts[i].low);
        all.high = fmax(all.high, parts[i].high);
        all.is_raw |= parts[i].is_raw;
        all.encoding = all.encoding == parts[i].encoding ? all.encoding : TJ_PLAIN;
    }
    return tj_moved(all, same_operator(l, node, operands));
}

tj_rule tj_movement_rule(const tj_node *node)
{
    if (node->op == &tj_op_concat)
        return lower_concat;
    if (node->op == &tj_op_gather && !node->in[1]->blob)
        return lower_gather;
    bool has_fixed_positions = node->input_count > 0;
    for (int i = 1; i < node->input_count; i++)
        has_fixed_positions &= node->in[i]->blob != NULL;
    return has_fixed_positions && (tj_read_of(node) || node->op == &tj_op_gather) ? lower_read
                                                                                  : NULL;
}
