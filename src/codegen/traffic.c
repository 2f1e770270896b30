/* The least traffic: each operand and constant is read once, and the result is written once. */
#include "codegen/traffic.h"

#include "codegen/program.h"

/* A gather or a slice touches no more of its operand than it gives. */
static tj_expr bytes_read(const tj_value *value)
{
    tj_expr whole = tj_value_bytes(value), given = tj_number(value->exprs, 0);
    TJ_EACH_USE(use, value) {
        if (use->operand || !tj_read_of(use->node))
            return whole;
        given = tj_plus(given, tj_value_bytes(use->node->out));
    }
    return tj_least(whole, given);
}

static bool is_made_by(const tj_value *value, const tj_node *const *calls, int count)
{
    for (int i = 0; i < count; i++)
        if (tj_stored_base(value)->node == calls[i])
            return true;
    return false;
}

static tj_expr bytes_moved(const tj_node *const *calls, int count)
{
    tj_expr bytes = tj_value_bytes(calls[count - 1]->out);
    for (int i = 0; i < count; i++) {
        const tj_graph *region = calls[i]->regions[0];
        for (int k = 0; k < region->inputs.count; k++)
            if (!is_made_by(calls[i]->in[k], calls, i))
                bytes = tj_plus(bytes, bytes_read(region->inputs.at[k]));
        TJ_EACH_NODE(node, region)
            bytes = node->op == &tj_op_const ? tj_plus(bytes, bytes_read(node->out)) : bytes;
    }
    return bytes;
}

static bool is_in_loop(const tj_node *node)
{
    for (const tj_node *owner = node->graph->owner; owner; owner = owner->graph->owner)
        if (owner->op == &tj_op_scan || owner->op == &tj_op_while)
            return true;
    return false;
}

void tj_add_traffic(json_t *kernel, const tj_node *const *calls, int count, tj_expr flops,
                    int64_t extra_bytes)
{
    tj_exprs *pool = flops->pool;
    bool had_overflowed = pool->overflowed;
    tj_expr bytes = tj_offset(bytes_moved(calls, count), extra_bytes);
    if (!pool->overflowed)
        json_object_set_new(kernel, "bytes", json_integer((json_int_t)tj_estimate(bytes)));
    if (!pool->overflowed && (flops->symbolic || bytes->symbolic))
        json_object_set_new(
            kernel, "formulas",
            json_pack("{ss ss}", "flops", tj_expr_text(flops), "bytes", tj_expr_text(bytes)));
    pool->overflowed = had_overflowed; /* a formula that is too long only goes untold */
    if (is_in_loop(calls[0]))
        json_object_set_new(kernel, "in_loop", json_true());
}
