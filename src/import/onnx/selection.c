/* Operators whose results are as long as the data makes them. */
#include <math.h>

#include "import/onnx/node.h"

static tj_value *non_zero(tj_builder *b, tj_onnx_node *n)
{
    tj_value *mask = tj_cast(b, n->in[0], TJ_ELEM(TJ_BOOL));
    tj_value *rest = tj_onnx_true_positions(n, tj_flattened(b, mask)), *parts[TJ_MAX_RANK];
    for (int i = tj_rank(mask) - 1; i > 0; i--) {
        tj_value *size = tj_size_scalar(b, tj_dim(mask, i), rest->type.elem);
        parts[i] = tj_map2(b, TJ_REM, rest, size);
        rest = tj_div(b, rest, size);
    }
    parts[0] = rest;
    return tj_stack(b, parts, (int)tj_max(tj_rank(mask), 1), 0);
}

/* Exporters repeat it for each use of a mask. One result keeps those sizes equal when compiling. */
static tj_value *import_non_zero(tj_builder *b, tj_onnx_node *n)
{
    tj_onnx_model *model = n->scope->model;
    const tj_value *mask = n->in[0];
    tj_value *known = tj_table_get(&model->non_zeros, &mask, sizeof(tj_value *));
    if (known && known->node->graph == b->graph)
        return known;
    known = non_zero(b, n);
    return *tj_table_slot(&model->scratch, &model->non_zeros, &mask, sizeof(tj_value *)) = known;
}

static tj_value *import_compress(tj_builder *b, tj_onnx_node *n)
{
    bool has_axis = tj_onnx_attribute(n, "axis", TJ_ONNX_INT);
    tj_value *x = has_axis ? n->in[0] : tj_flattened(b, n->in[0]),
             *mask = tj_flattened(b, n->in[1]);
    int axis = has_axis ? tj_onnx_own_axis(n, 0) : 0;
    mask =
        tj_narrow(b, mask, 0, tj_number(b->exprs, 0), tj_least(tj_dim(mask, 0), tj_dim(x, axis)));
    return tj_gather(b, x, tj_onnx_true_positions(n, mask), axis);
}

static tj_value *order_of(tj_builder *b, tj_value *x)
{
    return tj_argsort(b, x, tj_dim(x, -1), false);
}

/* Sorting by each column in turn, from the last, leaves rows in the order of a dictionary. */
static tj_value *order_of_rows(tj_builder *b, tj_value *rows)
{
    if (tj_equals(tj_dim(rows, 1), 1))
        return order_of(b, tj_flattened(b, rows));
    tj_value *in[] = {tj_index(b, TJ_DIMS(tj_dim(rows, 0)), tj_at(b, 0)), NULL};
    in[1] = tj_flip(b, rows, 1);
    tj_builder loop;
    tj_value **own = tj_begin_scan(b, &loop, in, TJ_COUNT(in));
    tj_value *keys = tj_gather(&loop, tj_gather(&loop, own[1], own[-1], 1), own[0], 0);
    tj_value *order = tj_gather(&loop, own[0], order_of(&loop, keys), 0);
    tj_end_scan(b, &loop, in, tj_dim(rows, 1), 1, &order, 1);
    return order;
}

static tj_value *import_unique(tj_builder *b, tj_onnx_node *n)
{
    bool has_axis = tj_onnx_attribute(n, "axis", TJ_ONNX_INT);
    int axis = has_axis ? tj_onnx_own_axis(n, 0) : 0;
    tj_value *x = has_axis ? n->in[0] : tj_flattened(b, n->in[0]);
    tj_value *rows = tj_merge_axes(b, tj_move_axis(b, x, axis, 0), 1, tj_rank(x));
    tj_value *order = order_of_rows(b, rows), *sorted = tj_gather(b, rows, order, 0);
    tj_expr one = tj_number(b->exprs, 1), back = tj_number(b->exprs, -1);
    tj_value *is_same = tj_map2(b, TJ_EQUAL, sorted, tj_pad_axis(b, sorted, 0, one, back, 0));
    is_same = tj_flattened(b, tj_reduce(b, TJ_MIN, is_same, 2));
    tj_value *is_later = tj_cast(b, tj_positions(b, order, 0), TJ_ELEM(TJ_BOOL));
    tj_value *is_new = tj_map(b, TJ_NOT, tj_map2(b, TJ_AND, is_same, is_later));
    tj_value *starts = tj_onnx_true_positions(n, is_new), *firsts = tj_gather(b, order, starts, 0);
    tj_value *bounds[] = {starts, tj_index(b, TJ_DIMS(one), tj_dim(rows, 0))};
    tj_value *ends = tj_narrow(b, tj_concat(b, bounds, 2, 0), 0, one, tj_dim(starts, 0));
    tj_value *counts = tj_sub(b, ends, starts);
    tj_value *groups = TJ_APPLY(b, &tj_op_cumsum, TJ_IN(tj_cast(b, is_new, TJ_ELEM(TJ_I64))));
    groups = tj_put_along(b, order, tj_with_number(b, TJ_SUB, groups, 1), order, 0);
    if (!tj_onnx_int(n, "sorted", 1)) {
        tj_value *by_place = order_of(b, firsts);
        firsts = tj_gather(b, firsts, by_place, 0);
        counts = tj_gather(b, counts, by_place, 0);
        groups = tj_gather(b, order_of(b, by_place), groups, 0);
    }
    n->out[1] = firsts;
    n->out[2] = groups;
    n->out[3] = counts;
    return tj_gather(b, x, firsts, axis);
}

/* [batch, boxes, 4] as [low, low, high, high] on axis 0 of [4, batch, boxes]. */
static tj_value *corners(tj_builder *b, tj_onnx_node *n)
{
    tj_expr two = tj_number(b->exprs, 2);
    tj_value *boxes = tj_move_axis(b, n->in[0], 2, 0), *second = tj_narrow(b, boxes, 0, two, two);
    tj_value *first = tj_narrow(b, boxes, 0, tj_number(b->exprs, 0), two), *parts[2];
    bool is_centred = tj_onnx_int(n, "center_point_box", 0);
    second = is_centred ? tj_with_number(b, TJ_MUL, second, 0.5) : second;
    parts[0] = tj_map2(b, is_centred ? TJ_SUB : TJ_MIN, first, second);
    parts[1] = tj_map2(b, is_centred ? TJ_ADD : TJ_MAX, first, second);
    return tj_concat(b, parts, 2, 0);
}

static tj_value *setting(tj_builder *b, const tj_onnx_node *n, int input, tj_elem elem)
{
    tj_value *given = n->in[input];
    return given && !tj_equals(tj_count(given), 0) ? tj_as_scalar(b, given) : tj_scalar(b, elem, 0);
}

/* Only as many boxes of each class are looked at as pass the threshold in the fullest one. */
static tj_value *import_non_max_suppression(tj_builder *b, tj_onnx_node *n)
{
    tj_value *scores = n->in[1];
    tj_elem elem = scores->type.elem, i64 = TJ_ELEM(TJ_I64);
    if (tj_rank(n->in[0]) != 3 || tj_rank(scores) != 3)
        return tj_reject(b, "the boxes and the scores must each have three axes");
    tj_require_equal(b, tj_dim(n->in[0], 2), tj_number(b->exprs, 4), "the sizes of a box");
    for (int i = 0; i < 2; i++)
        tj_require_equal(b, tj_dim(n->in[0], i), tj_dim(scores, 2 * i), "the boxes and the scores");
    bool has_threshold = n->in[4] && !tj_equals(tj_count(n->in[4]), 0);
    tj_value *least = has_threshold ? setting(b, n, 4, elem) : tj_like(b, scores, -INFINITY);
    tj_value *passes = tj_map2(b, has_threshold ? TJ_LESS : TJ_LESS_EQUAL, least, scores);
    tj_value *most = tj_reduce(b, TJ_MAX, tj_reduce(b, TJ_ADD, tj_cast(b, passes, i64), 4), 3);
    tj_expr count = tj_onnx_found_size(n, tj_with_number(b, TJ_MAX, most, 0));
    scores = tj_select(b, passes, scores, tj_like(b, scores, -INFINITY));
    tj_value *order = tj_argsort(b, scores, count, true);
    tj_value *boxes = tj_unsqueeze(b, corners(b, n), 2);
    boxes = tj_broadcast(
        b, boxes,
        TJ_DIMS(tj_dim(boxes, 0), tj_dim(scores, 0), tj_dim(scores, 1), tj_dim(scores, 2)));
    tj_value *in[] = {tj_take_along(b, boxes, order, 3), NULL, NULL, NULL};
    in[1] = tj_take_along(b, passes, order, 2);
    in[2] = setting(b, n, 2, i64);
    in[3] = setting(b, n, 3, elem);
    tj_value *kept = TJ_APPLY(b, &tj_op_suppress, in, TJ_COUNT(in));
    tj_value *places = tj_onnx_true_positions(n, tj_flattened(b, kept)), *columns[3];
    tj_value *row = tj_div(b, places, tj_size_scalar(b, count, i64));
    tj_value *classes = tj_size_scalar(b, tj_dim(scores, 1), i64);
    columns[0] = tj_div(b, row, classes);
    columns[1] = tj_map2(b, TJ_REM, row, classes);
    columns[2] = tj_gather(b, tj_flattened(b, order), places, 0);
    return tj_stack(b, columns, TJ_COUNT(columns), 1);
}

const tj_onnx_rule tj_onnx_selection_rules[] = {
    {"Compress", import_compress, 2, 2},
    {"NonMaxSuppression", import_non_max_suppression, 2, 5},
    {"NonZero", import_non_zero, 1, 1},
    {"Unique", import_unique, 1, 1},
    {0},
};
