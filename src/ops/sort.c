/* Putting things in order, and choosing by it. */
#include <math.h>

#include "ops/families.h"

enum { MOST_PHASES = 40 };

/* Each element meets the one whose position differs in the bits of `mask`, if there is one, and
 * the earlier position takes the item that comes first. */
static tj_value *exchange(tj_builder *b, const tj_node *node, tj_value *order, tj_value *keys,
                          tj_value *mask)
{
    int last = tj_rank(keys) - 1;
    tj_value *own = tj_positions(b, keys, last), *partner = tj_map2(b, TJ_XOR, own, mask);
    tj_value *size = tj_size_scalar(b, tj_dim(keys, last), own->type.elem);
    partner = tj_select(b, tj_map2(b, TJ_LESS, partner, size), partner, own);
    tj_value *other = tj_take_along(b, order, partner, last);
    tj_value *mine = tj_take_along(b, keys, order, last);
    tj_value *theirs = tj_take_along(b, keys, other, last);
    tj_value *wins = tj_attr_int(node, "descending") ? tj_map2(b, TJ_LESS, mine, theirs)
                                                     : tj_map2(b, TJ_LESS, theirs, mine);
    tj_value *is_tie = tj_map2(b, TJ_EQUAL, mine, theirs);
    wins = tj_select(b, is_tie, tj_map2(b, TJ_LESS, other, order), wins);
    return tj_select(b, tj_map2(b, TJ_EQUAL, wins, tj_map2(b, TJ_LESS, own, partner)), other,
                     order);
}

/* Phase p of a bitonic network merges runs of 2^p. Its rounds after the first p + 1 do nothing. */
static tj_value *merge_runs(tj_builder *b, const tj_node *node, tj_value *const *in, tj_expr rounds)
{
    tj_builder loop;
    tj_value **own = tj_begin_scan(b, &loop, in, 3), *round = own[-1];
    tj_value *run = tj_map2(&loop, TJ_SHIFT_LEFT, tj_like(&loop, round, 1), own[2]);
    tj_value *mirror = tj_with_number(&loop, TJ_SUB, tj_add(&loop, run, run), 1);
    tj_value *distance = tj_map2(&loop, TJ_SHIFT_RIGHT, run, round);
    tj_value *mask = tj_select(&loop, tj_with_number(&loop, TJ_EQUAL, round, 0), mirror, distance);
    tj_value *order = exchange(&loop, node, own[0], own[1], mask);
    tj_end_scan(b, &loop, in, rounds, 1, &order, 1);
    return order;
}

static tj_value *argsort_body(tj_builder *b, const tj_node *node)
{
    tj_value *keys = node->in[0];
    const tj_dims *count = tj_attr_dims(node, "count");
    if (count->count != 1 || !tj_rank(keys))
        return tj_reject(b, "a sort needs an axis, and one size in \"count\"");
    tj_expr size = tj_dim(keys, -1), zero = tj_number(b->exprs, 0), phases = zero;
    tj_require(b, tj_minus(size, count->at[0]), "k is larger than the axis");
    for (int i = 0; i < MOST_PHASES && ldexp(1, i) < size->high; i++) {
        tj_expr excess = tj_greatest(tj_offset(size, -(INT64_C(1) << i)), zero);
        phases = tj_plus(phases, tj_least(excess, tj_number(b->exprs, 1)));
    }
    if (tj_is_float(keys->type.elem)) {
        tj_value *is_nan = tj_map(b, TJ_IS_NAN, keys);
        keys = tj_select(b, is_nan, tj_like(b, keys, INFINITY), keys);
    }
    tj_value *order = tj_index(b, *tj_shape(keys), tj_at(b, tj_rank(keys) - 1));
    tj_value *in[] = {order, keys};
    tj_builder loop;
    tj_value **own = tj_begin_scan(b, &loop, in, TJ_COUNT(in));
    order = merge_runs(&loop, node, (tj_value *[]){own[0], own[1], own[-1]}, phases);
    tj_end_scan(b, &loop, in, phases, 1, &order, 1);
    return tj_narrow(b, order, -1, zero, count->at[0]);
}

const tj_op tj_op_argsort = {
    .name = "argsort",
    .summary = "The first `count` positions along the last axis, in the order of their elements. "
               "Equal ones keep their order, and NaN ranks as infinity.",
    .input_count = 1,
    TJ_SCHEMA({.name = "count", .kind = TJ_ATTR_DIMS, .required = true},
              {.name = "descending", .kind = TJ_ATTR_INT}),
    .body = argsort_body,
};

tj_value *tj_argsort(tj_builder *b, tj_value *x, tj_expr count, bool descending)
{
    return TJ_APPLY(b, &tj_op_argsort, TJ_IN(x),
                    TJ_WITH(TJ_LIST("count", TJ_DIMS(count)), TJ_INT("descending", descending)));
}

static tj_value *top_k_body(tj_builder *b, const tj_node *node)
{
    int axis = tj_attr_axis(node, "axis");
    const tj_dims *count = tj_attr_dims(node, "count");
    if (count->count != 1)
        return tj_reject(b, "\"count\" must hold one size");
    tj_value *x = node->in[0], *rows = tj_move_axis(b, x, axis, -1);
    tj_value *positions = tj_argsort(b, rows, count->at[0], !tj_attr_int(node, "smallest"));
    positions = tj_move_axis(b, positions, -1, axis);
    tj_also(b, positions);
    return tj_take_along(b, x, positions, axis);
}

const tj_op tj_op_top_k = {
    .name = "top_k",
    .summary = "The largest, or smallest, elements in order, and their positions.",
    .input_count = 1,
    TJ_SCHEMA({.name = "axis", .kind = TJ_ATTR_AXIS, .i = -1},
              {.name = "count", .kind = TJ_ATTR_DIMS, .required = true},
              {.name = "smallest", .kind = TJ_ATTR_INT}),
    .traits = TJ_ANY_AXIS_ORDER,
    .body = top_k_body,
};

enum { GOES_ON, ROOM, IS_LEFT, IS_KEPT, BOXES, OVERLAP, SUPPRESS_OPERANDS };

static tj_value *any_left(tj_builder *b, tj_value *is_left, tj_value *room)
{
    unsigned all = tj_axes_from(is_left, 0);
    tj_value *any = tj_squeeze(b, tj_reduce(b, TJ_MAX, is_left, all), all);
    return tj_map2(b, TJ_AND, any, tj_map2(b, TJ_LESS, tj_like(b, room, 0), room));
}

/* The area that two sets of boxes, [4, ...], have in common. */
static tj_value *shared_area(tj_builder *b, tj_value *x, tj_value *y)
{
    tj_value *sides[2];
    for (int i = 0; i < 2; i++) {
        tj_value *low = tj_map2(b, TJ_MAX, tj_pick(b, x, 0, i), tj_pick(b, y, 0, i));
        tj_value *high = tj_map2(b, TJ_MIN, tj_pick(b, x, 0, 2 + i), tj_pick(b, y, 0, 2 + i));
        sides[i] = tj_with_number(b, TJ_MAX, tj_sub(b, high, low), 0);
    }
    return tj_squeeze(b, tj_mul(b, sides[0], sides[1]), 1);
}

/* Keeps the first box that is left in each row, and drops those that overlap it too much. */
static void keep_first(tj_builder *b, tj_value **state)
{
    int last = tj_rank(state[IS_LEFT]) - 1;
    tj_value *boxes = state[BOXES], *own = tj_positions(b, state[IS_LEFT], last);
    tj_value *end = tj_size_scalar(b, tj_offset(tj_dim(boxes, -1), -1), own->type.elem);
    tj_value *first =
        tj_reduce(b, TJ_MIN, tj_select(b, state[IS_LEFT], own, end), tj_axis_bit(last));
    tj_value *best = tj_take_along(b, boxes, first, last + 1), *both = shared_area(b, boxes, best);
    tj_value *either = shared_area(b, boxes, boxes);
    either = tj_sub(b, tj_add(b, either, shared_area(b, best, best)), both);
    tj_value *is_hidden = tj_map2(b, TJ_LESS, state[OVERLAP], tj_div(b, both, either));
    tj_value *is_first = tj_map2(b, TJ_EQUAL, own, first);
    state[IS_KEPT] =
        tj_map2(b, TJ_OR, state[IS_KEPT], tj_map2(b, TJ_AND, is_first, state[IS_LEFT]));
    tj_value *stays = tj_map(b, TJ_NOT, tj_map2(b, TJ_OR, is_hidden, is_first));
    state[IS_LEFT] = tj_map2(b, TJ_AND, state[IS_LEFT], stays);
    state[ROOM] = tj_with_number(b, TJ_SUB, state[ROOM], 1);
    state[GOES_ON] = any_left(b, state[IS_LEFT], state[ROOM]);
}

static tj_value *suppress_body(tj_builder *b, const tj_node *node)
{
    tj_value *in[SUPPRESS_OPERANDS] = {[BOXES] = node->in[0],
                                       [IS_LEFT] = node->in[1],
                                       [ROOM] = node->in[2],
                                       [OVERLAP] = node->in[3]};
    if (!tj_rank(in[IS_LEFT]) || tj_rank(in[BOXES]) != tj_rank(in[IS_LEFT]) + 1)
        return tj_reject(b, "the boxes must have one more axis than their mask");
    in[GOES_ON] = any_left(b, in[IS_LEFT], in[ROOM]);
    in[IS_KEPT] = tj_filled(b, TJ_ELEM(TJ_BOOL), *tj_shape(in[IS_LEFT]), 0);
    tj_builder loop = tj_begin_region(b);
    tj_value *state[SUPPRESS_OPERANDS];
    for (int i = 0; i < SUPPRESS_OPERANDS; i++)
        state[i] = tj_input(&loop, NULL, in[i]->type);
    keep_first(&loop, state);
    tj_graph *region = tj_end_region(b, &loop, state, BOXES);
    tj_apply_all(b, &tj_op_while,
                 (tj_args){in, SUPPRESS_OPERANDS, TJ_WITH(TJ_INT("carried", BOXES)), &region},
                 state, BOXES);
    return state[IS_KEPT];
}

const tj_op tj_op_suppress = {
    "suppress",
    "Which boxes stay, of those in a mask: at most a number in each row, the earliest first, and "
    "none whose overlap with a kept one exceeds a share. Boxes are [low, low, high, high] on axis "
    "0.",
    4, .body = suppress_body};

const tj_op *const tj_sort_ops[] = {&tj_op_argsort, &tj_op_top_k, &tj_op_suppress, NULL};
