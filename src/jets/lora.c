/* x W + alpha (x A) B = x (W + alpha A B). */
#include "ir/interpret.h"
#include "jets/jets.h"
#include "passes/passes.h"

static bool can_fold_lora(const tj_node *lora)
{
    return lora->in[TJ_LORA_W]->blob && lora->in[TJ_LORA_A]->blob && lora->in[TJ_LORA_B]->blob
           && lora->out->type.elem.kind <= TJ_F64 /* folding moves a rounding step */
           && !tj_has_stated_type(lora);
}

static tj_status fold_lora(tj_builder *b, tj_node *lora)
{
    tj_value *const *in = lora->in;
    tj_value *up = tj_with_number(b, TJ_MUL, in[TJ_LORA_B], tj_attr_float(lora, "alpha"));
    /* The builder would not fold the product, which is larger than its operands. */
    tj_value *sum = tj_add(b, in[TJ_LORA_W], tj_matmul(b, in[TJ_LORA_A], up));
    tj_tensor weights;
    TJ_TRY(b->status ? b->status : tj_interpret_constants(sum->node, &weights));
    tj_value *operands[] = {in[TJ_LORA_X], tj_constant(b, &weights), in[lora->input_count - 1]};
    tj_blob_drop(weights.blob);
    return tj_replace(b, lora,
                      TJ_APPLY(b, &tj_op_dense, operands, 2 + (lora->input_count > TJ_LORA_BIAS)));
}

const tj_pass tj_pass_fold_lora = {
    .name = "fold-lora",
    .summary = "Adds a constant low-rank adapter to the weights that it adapts.",
    .root = &tj_op_lora_apply,
    .match = can_fold_lora,
    .transform = fold_lora,
};
