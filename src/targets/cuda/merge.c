/* Products side by side: x [W1 W2 W3], as for queries, keys and values. Of only two, such as a
 * gate's, the second takes the first into its epilogue, which leaves as few kernels. */
#include "passes/passes.h"
#include "targets/cuda/passes.h"

enum { FEWEST_MERGED = 3, MOST_MERGED = 16 };

static bool can_merge(const tj_node *node, const tj_node *like)
{
    return node->op == &tj_op_dense && node->in[TJ_DENSE_X] == like->in[TJ_DENSE_X]
           && node->input_count == like->input_count && node->in[TJ_DENSE_W]->blob
           && node->in[node->input_count - 1]->blob && !tj_has_stated_type(node)
           && tj_dim(node->out, -1)->number % 8 == 0
           && (node->input_count == TJ_DENSE_B || tj_rank(node->in[TJ_DENSE_B]) == 1);
}

static int find_siblings(const tj_node *node, tj_node **siblings)
{
    int count = 0;
    if (!can_merge(node, node) || node->in[TJ_DENSE_X]->use_count > MOST_MERGED)
        return 0;
    TJ_EACH_USE(use, node->in[TJ_DENSE_X])
        if (use->operand == TJ_DENSE_X && can_merge(use->node, node))
            siblings[count++] = use->node;
    return count;
}

static bool has_siblings(const tj_node *node)
{
    tj_node *siblings[MOST_MERGED];
    return find_siblings(node, siblings) >= FEWEST_MERGED;
}

static tj_status merge_products(tj_builder *b, tj_node *node)
{
    tj_node *siblings[MOST_MERGED];
    int count = find_siblings(node, siblings);
    tj_value *in[] = {node->in[TJ_DENSE_X], NULL, NULL}, *parts[MOST_MERGED];
    for (b->before = in[0]->node->next; b->before->op == &tj_op_input;)
        b->before = b->before->next;
    for (int operand = TJ_DENSE_W; operand < node->input_count; operand++) {
        for (int i = 0; i < count; i++)
            parts[i] = siblings[i]->in[operand];
        in[operand] = tj_concat(b, parts, count, tj_rank(parts[0]) - 1);
    }
    tj_value *all = tj_remake(b, node, (tj_args){in, node->input_count});
    tj_expr start = tj_number(b->exprs, 0);
    for (int i = 0; i < count; i++) {
        tj_builder own = tj_builder_at(siblings[i]);
        tj_expr size = tj_dim(siblings[i]->out, -1);
        TJ_TRY(b->status);
        TJ_TRY(tj_replace(&own, siblings[i], tj_narrow(&own, all, tj_rank(all) - 1, start, size)));
        start = tj_plus(start, size);
    }
    return TJ_OK;
}

const tj_pass tj_cuda_merge_products = {
    "merge-products", "Makes one product of three or more that share their operand.", &tj_op_dense,
    has_siblings, merge_products};
