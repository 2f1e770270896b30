/* Between floats and the integers that stand for them. */
#include <math.h>

#include "ops/families.h"

static tj_value *quantize_body(tj_builder *b, const tj_node *node)
{
    tj_elem elem = node->in[2]->type.elem;
    if (!tj_is_integer(elem) || tj_elem_size(elem) > 2)
        return tj_reject(b, "cannot quantize to %s", tj_elem_text(b->arena, elem));
    double levels = ldexp(1, 8 * tj_elem_size(elem)), low = tj_is_unsigned(elem) ? 0 : -levels / 2;
    tj_value *steps = tj_map(b, TJ_ROUND, tj_widen(b, tj_div(b, node->in[0], node->in[1])));
    tj_value *level = tj_add(b, steps, tj_cast(b, node->in[2], steps->type.elem));
    return tj_cast(b, tj_clamp(b, level, low, low + levels - 1), elem);
}

const tj_op tj_op_quantize = {
    .name = "quantize",
    .summary = "round(x / scale) + zero, saturated to the type of `zero`.",
    .input_count = 3,
    .traits = TJ_ELEMENTWISE,
    .body = quantize_body,
};

static tj_value *dequantize_body(tj_builder *b, const tj_node *node)
{
    tj_value *scale = tj_widen(b, node->in[1]), *steps = tj_cast(b, node->in[0], scale->type.elem);
    if (node->input_count > 2)
        steps = tj_sub(b, steps, tj_cast(b, node->in[2], scale->type.elem));
    return tj_cast(b, tj_mul(b, steps, scale), node->in[1]->type.elem);
}

const tj_op tj_op_dequantize = {
    .name = "dequantize",
    .summary = "(q - zero) * scale, from q, the scale and an optional zero point.",
    .input_count = 2,
    .optional_inputs = 1,
    .traits = TJ_ELEMENTWISE,
    .body = dequantize_body,
};

const tj_op *const tj_quantize_ops[] = {&tj_op_quantize, &tj_op_dequantize, NULL};
