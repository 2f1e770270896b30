#include "ir/binding.h"

tj_expr tj_bound_symbol(const tj_node *node)
{
    if (node->op != &tj_op_bind && node->op != &tj_op_while)
        return NULL;
    const tj_dims *symbol = tj_attr_dims(node, node->op == &tj_op_bind ? "symbol" : "steps");
    return symbol->count ? symbol->at[0] : NULL;
}

static void mark_binds(const tj_node *node, int position, int *positions)
{
    tj_expr symbol = tj_bound_symbol(node);
    if (symbol)
        positions[symbol->number] = position;
    for (int i = 0; i < node->op->region_count; i++)
        TJ_EACH_NODE(inner, node->regions[i])
            mark_binds(inner, position, positions);
}

void tj_find_binders(const tj_graph *graph, int *positions)
{
    int position = 0;
    TJ_EACH_NODE(node, graph)
        mark_binds(node, ++position, positions);
}

int tj_known_after(tj_expr size, const int *positions)
{
    if (!size || !size->symbolic)
        return 0;
    int64_t last = size->kind == TJ_EXPR_SYMBOL ? positions[size->number] : 0;
    for (int i = 0; i < size->term_count; i++)
        last = tj_max(last, tj_known_after(size->terms[i].factor, positions));
    last = tj_max(last, tj_known_after(size->a, positions));
    return (int)tj_max(last, tj_known_after(size->b, positions));
}
