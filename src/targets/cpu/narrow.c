/* The operator for products of narrow factors, and --precision bf16. */
#include "targets/cpu/narrow.h"

#include "ir/attributes.h"
#include "ir/view.h"
#include "targets/cpu/kernel.h"

static tj_value *narrow_contract_body(tj_builder *b, const tj_node *node)
{
    tj_elem wide = TJ_ELEM(tj_is_float(node->in[0]->type.elem) ? TJ_F32 : TJ_I32);
    tj_value *x = tj_cast(b, node->in[0], wide);
    return tj_contract(b, x, tj_cast(b, node->in[1], wide), tj_attr_axes(node, "axes"));
}

const tj_op tj_op_narrow_contract = {
    .name = "narrow_contract",
    .summary = "A contraction of bytes into i32, or of bf16 into f32.",
    .input_count = 2,
    TJ_SCHEMA({.name = "axes", .kind = TJ_ATTR_AXES}),
    .body = narrow_contract_body,
};

bool tj_cpu_is_narrow(const tj_value *value)
{
    tj_kind kind = value->type.elem.kind;
    return kind == TJ_U8 || kind == TJ_I8
           || (kind == TJ_BF16 && tj_cpu_wants_bf16(value->node->graph->module));
}

tj_value *tj_under_views(const tj_value *value)
{
    while (tj_is_view(value->node))
        value = value->node->in[0];
    return (tj_value *)value;
}

tj_value *tj_same_views(tj_builder *b, const tj_value *value, tj_value *base)
{
    if (!tj_is_view(value->node))
        return base;
    tj_value *operand = tj_same_views(b, value->node->in[0], base), *copy;
    tj_clone(b, value->node, &operand, &copy);
    return copy;
}

tj_value *tj_same_contraction(tj_builder *b, const tj_op *op, const tj_contraction *p, tj_value *x,
                              tj_value *w)
{
    bool is_swapped = p->x != p->node->in[0];
    tj_value *sums =
        TJ_APPLY(b, op, TJ_IN(is_swapped ? w : x, is_swapped ? x : w), p->node->attrs, 1);
    if (!b->status)
        tj_copy_notes(sums->node, p->node);
    if (!b->status)
        sums->node->source = p->node->source;
    return sums;
}

/* Only products with weights: others may hold angles or statistics. Where few channels leave words
 * half empty, or Winograd's method saves as much, f32 is no slower. The pieces that fission makes,
 * after typical sizes are set, stay as they are. */
static bool gains_from_bf16(const tj_node *contract)
{
    enum { FEW_CHANNELS = 8 };
    const tj_module *module = contract->graph->module;
    if (!tj_cpu_wants_bf16(module) || module->exprs.typical || tj_cpu_is_window(contract)
        || !tj_cpu_is_product(contract) || tj_cpu_suits_winograd(contract)
        || tj_note(contract, "exact"))
        return false;
    tj_contraction p = tj_contraction_of(contract);
    const tj_dims *depth = &p.sizes[TJ_DEPTH];
    return tj_is_constant_view(p.w) && tj_is_number(p.extent[TJ_DEPTH]) && depth->count
           && depth->at[tj_last_long_axis(depth)]->high >= FEW_CHANNELS;
}

static tj_status use_bf16(tj_builder *b, tj_node *contract)
{
    tj_contraction p = tj_contraction_of(contract);
    tj_value *x = tj_same_views(b, p.x, tj_cast(b, tj_under_views(p.x), TJ_ELEM(TJ_BF16)));
    tj_value *w = tj_same_views(b, p.w, tj_cast(b, tj_under_views(p.w), TJ_ELEM(TJ_BF16)));
    return tj_replace(b, contract, tj_same_contraction(b, &tj_op_narrow_contract, &p, x, w));
}

const tj_pass tj_pass_bf16_products = {
    .name = "bf16-products",
    .summary = "Rounds the factors of products with weights to bf16, if that precision is chosen.",
    .root = &tj_op_contract,
    .match = gains_from_bf16,
    .transform = use_bf16,
};
