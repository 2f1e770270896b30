/* Fixed point has no NaN, but attention tests its softmax for one, to find the rows in which every
 * logit is masked with minus infinity. Those rows are found from the masks instead. */
#include <math.h>

#include "ir/view.h"
#include "passes/passes.h"
#include "targets/fpga/passes/passes.h"

enum { DEEPEST = 12 }; /* the steps from a mask to its softmax */

static tj_value *never(tj_builder *b)
{
    return tj_scalar(b, TJ_ELEM(TJ_BOOL), 0);
}

/* Where x is minus infinity, in a shape that broadcasts to its own; null if nowhere. */
static tj_value *masked_in(tj_builder *b, tj_value *x, int depth)
{
    const tj_node *node = x->node;
    if (x->blob) {
        double is_any;
        tj_value *masked = tj_with_number(b, TJ_EQUAL, x, -INFINITY);
        tj_value *any = tj_reduce(b, TJ_MAX, masked, tj_axes_from(x, 0));
        return any && tj_is_scalar(any, &is_any) && is_any ? masked : NULL;
    }
    if (depth == DEEPEST)
        return NULL;
    if (tj_read_of(node) && node->input_count == 1) {
        tj_value *masked = masked_in(b, node->in[0], depth + 1);
        tj_args args = tj_args_of(node);
        args.in = &masked;
        masked = masked ? tj_broadcast(b, masked, *tj_shape(node->in[0])) : NULL;
        return masked ? tj_remake(b, node, args) : NULL;
    }
    bool selects = node->op == &tj_op_map[TJ_SELECT];
    if (!selects && node->op != &tj_op_map[TJ_ADD])
        return NULL;
    tj_value *first = masked_in(b, node->in[selects], depth + 1);
    tj_value *second = masked_in(b, node->in[selects + 1], depth + 1);
    if (selects && (first || second))
        return tj_select(b, node->in[0], first ? first : never(b), second ? second : never(b));
    return first && second ? tj_map2(b, TJ_OR, first, second) : first ? first : second;
}

static bool tests_a_softmax(const tj_node *node)
{
    return tj_is(node->in[0], &tj_op_softmax);
}

static tj_status find_masked_rows(tj_builder *b, tj_node *node)
{
    const tj_node *softmax = node->in[0]->node, *earlier = node->previous;
    tj_dims shape = *tj_shape(node->out);
    tj_value *masked = masked_in(b, softmax->in[0], 0);
    masked = tj_broadcast(b, masked ? masked : never(b), shape);
    tj_value *rows = tj_reduce(b, TJ_MIN, masked, 1U << tj_attr_axis(softmax, "axis"));
    return tj_replace_in_layer(b, node, earlier, tj_broadcast(b, rows, shape));
}

const tj_pass tj_pass_masked_rows = {
    .name = "masked-rows",
    .summary = "Finds the rows in which a softmax would give NaN from its masks.",
    .root = &tj_op_map[TJ_IS_NAN],
    .match = tests_a_softmax,
    .transform = find_masked_rows,
};
