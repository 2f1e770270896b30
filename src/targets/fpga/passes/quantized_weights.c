/* Weights that come through a quantizer become constants, and their user learns their type. A scale
 * that would make them long numbers again moves behind the product: x (Q s) = (x Q) s. */
#include <math.h>

#include "codegen/access.h"
#include "targets/fpga/passes/passes.h"
#include "targets/fpga/rules/rules.h"
#include "trijet/quantizers.h"

typedef struct {
    tj_value *whole; /* the constant that a value is */
    tj_value *steps; /* the same without its scale; null if no quantizer made it */
    tj_hw_type type; /* of the steps, if it is known */
} fact;

static tj_hw_type marked_type(const tj_node *node)
{
    if (node->op == &tj_op_to_fixed) {
        tj_elem type = tj_attr_of(node, "type")->elem;
        return (tj_hw_type){TJ_PLAIN,
                            tj_fixed_type(type.integer, tj_fraction_bits(type), type.is_unsigned)};
    }
    if (node->op == &tj_op_powers_of_two)
        return (tj_hw_type){TJ_EXPONENT, tj_fixed_type((int)tj_attr_int(node, "bits"), 0, false)};
    if (node->op == &tj_op_to_binary)
        return (tj_hw_type){TJ_XNOR, tj_fixed_type(1, 0, true)};
    if (node->op == &tj_op_to_ternary)
        return (tj_hw_type){TJ_WHOLE, tj_fixed_type(2, 0, false)};
    return (tj_hw_type){node->op == &tj_op_to_fixed_each ? TJ_AUTO : TJ_UNSTATED};
}

static tj_value *copy_of(tj_builder *b, const tj_value *constant)
{
    tj_tensor tensor = tj_tensor_of(constant);
    return tj_constant(b, &tensor);
}

static fact learn(tj_builder *b, const tj_node *node, const fact *facts)
{
    tj_value **wholes = TJ_NEW(b->arena, tj_value *, node->input_count);
    tj_value **steps = TJ_NEW(b->arena, tj_value *, node->input_count);
    const fact *source = NULL;
    for (int i = 0; i < node->input_count; i++)
        if (!node->in[i]->blob && !facts[node->in[i]->id].whole)
            return (fact){0};
    for (int i = 0; i < node->input_count; i++) {
        const fact *operand = &facts[node->in[i]->id];
        wholes[i] = node->in[i]->blob ? copy_of(b, node->in[i]) : operand->whole;
        steps[i] = operand->steps ? operand->steps : wholes[i];
        source = operand->steps && !source ? operand : source;
    }
    tj_hw_type type = marked_type(node);
    bool dequantizes = node->op == &tj_op_dequantize;
    tj_value *whole = type.encoding || source || dequantizes ? tj_compute(b, node, wholes) : NULL;
    if (!whole || type.encoding)
        return (fact){whole, whole, type};
    if (dequantizes) {
        wholes[1] = tj_like(b, wholes[1], 1);
        return (fact){whole, tj_compute(b, node, wholes), {TJ_AUTO}};
    }
    bool scales = node->op == &tj_op_map[TJ_MUL] || node->op == &tj_op_map[TJ_DIV];
    if (scales && tj_type_equal(&source->steps->type, &whole->type))
        return (fact){whole, source->steps, source->type};
    if (tj_read_of(node) && steps[0] != wholes[0])
        return (fact){whole, tj_compute(b, node, steps), source->type};
    return (fact){whole, whole, tj_read_of(node) ? source->type : (tj_hw_type){TJ_AUTO}};
}

/* whole / steps for each column, if that is all the difference; else null. */
static tj_value *column_scales(tj_builder *b, const fact *w)
{
    tj_numbers_in whole = tj_numbers_of(b, w->whole), steps = tj_numbers_of(b, w->steps);
    int64_t columns = tj_dim(w->whole, -1)->number;
    double *scales = TJ_NEW(b->arena, double, columns),
           *largest = TJ_NEW(b->arena, double, columns);
    for (int64_t i = 0; i < whole.count; i++) {
        /* A power of two among the steps gives the scale with no rounding. */
        double rank = steps.at[i] == 0                             ? 0
                      : fabs(frexp(steps.at[i], &(int){0})) == 0.5 ? INFINITY
                                                                   : fabs(steps.at[i]);
        if (rank > largest[i % columns]) {
            largest[i % columns] = rank;
            scales[i % columns] = whole.at[i] / steps.at[i];
        }
    }
    for (int64_t i = 0; i < whole.count; i++)
        if (fabs(steps.at[i] * scales[i % columns] - whole.at[i]) > 1e-6 * fabs(whole.at[i]))
            return NULL;
    return tj_constant_from(b, w->whole->type.elem, TJ_DIMS(tj_dim(w->whole, -1)), scales);
}

/* Takes out the scale that follows an activation's quantizer, if the product alone sees it. */
static double take_input_scale(tj_builder *b, tj_value *x)
{
    const tj_node *read;
    while (x->use_count == 1 && x->node->input_count == 1
           && (x->node->op == &tj_op_max_pool
               || ((read = tj_read_of(x->node)) && tj_attr_float(read, "fill") == 0)))
        x = x->node->in[0];
    double scale;
    if (x->use_count != 1 || !tj_is(x, &tj_op_map[TJ_MUL]) || !tj_is_quantizer(x->node->in[0]->node)
        || !tj_is_scalar(x->node->in[1], &scale) || !(scale > 0)
        || !tj_type_equal(&x->type, &x->node->in[0]->type))
        return 1;
    tj_replace(b, x->node, x->node->in[0]);
    return scale;
}

static void note_type(tj_builder *b, tj_node *user, int operand, tj_hw_type type)
{
    const char *text = tj_hw_type_text(b->arena, type);
    tj_annotate(user, TJ_INT("quantizer", 1));
    tj_annotate(user, TJ_TEXT(tj_format(b->arena, "quantizer%d", operand), text));
    tj_annotate(user->in[operand]->node, TJ_TEXT("type", text));
}

static tj_status move_scale_behind(tj_builder *b, tj_node *product, const fact *w, tj_value *scales)
{
    scales = tj_with_number(b, TJ_MUL, scales, take_input_scale(b, product->in[TJ_DENSE_X]));
    const tj_node *earlier = product->previous;
    tj_node *unscaled = tj_make(b, product->op,
                                (tj_args){TJ_IN(product->in[TJ_DENSE_X], copy_of(b, w->steps)),
                                          product->attrs, product->op->attr_count});
    if (!unscaled)
        return b->status;
    note_type(b, unscaled, TJ_DENSE_W, w->type);
    tj_value *y = tj_mul(b, unscaled->out, scales);
    if (product->input_count > TJ_DENSE_B)
        y = tj_add(b, y, product->in[TJ_DENSE_B]);
    tj_annotate(product, TJ_INT("quantizer", 1));
    return tj_replace_in_layer(b, product, earlier, y);
}

static tj_status hand_over(tj_builder *b, tj_node *user, const fact *facts)
{
    const fact *scaled = NULL;
    bool is_product = user->op == &tj_op_dense || user->op == &tj_op_conv
                      || user->op == &tj_op_conv_transpose
                      || (user->op == &tj_op_matmul && tj_rank(user->in[1]) == 2);
    for (int i = 0; i < user->input_count; i++) {
        const fact *operand = &facts[i];
        if (!operand->steps)
            continue;
        scaled =
            is_product && i == TJ_DENSE_W && operand->steps != operand->whole ? operand : scaled;
        TJ_TRY(tj_set_operand(b, user, i, copy_of(b, operand->whole)));
        note_type(b, user, i,
                  operand->steps == operand->whole ? operand->type : (tj_hw_type){TJ_AUTO});
    }
    tj_value *scales = scaled ? column_scales(b, scaled) : NULL;
    return scales ? move_scale_behind(b, user, scaled, scales) : b->status;
}

static tj_status quantized_weights(tj_builder *outer, tj_graph *graph)
{
    fact *facts = TJ_NEW(outer->arena, fact, graph->value_count);
    tj_nodes users = {0};
    /* The constants are made in a graph of their own, where no edit sweeps them away. */
    tj_builder aside = tj_begin_region(outer);
    TJ_EACH_NODE(node, graph) {
        fact own = node->output_count == 1 ? learn(&aside, node, facts) : (fact){0};
        if (own.whole)
            facts[node->out->id] = own;
        else if (node->output_count)
            TJ_PUSH(outer->arena, users, node);
    }
    TJ_TRY(aside.status);
    /* Operands are looked up before any is replaced, since new values have no facts. */
    fact **known = TJ_NEW(outer->arena, fact *, users.count);
    for (int i = 0; i < users.count; i++) {
        known[i] = TJ_NEW(outer->arena, fact, users.at[i]->input_count);
        for (int k = 0; k < users.at[i]->input_count; k++)
            known[i][k] = facts[users.at[i]->in[k]->id];
    }
    for (int i = 0; i < users.count; i++) {
        if (!users.at[i]->graph)
            continue;
        tj_builder b = tj_builder_at(users.at[i]);
        TJ_TRY_IN(hand_over(&b, users.at[i], known[i]), "layer \"%s\"", b.layer);
    }
    return TJ_OK;
}

const tj_pass tj_pass_quantized_weights = {
    .name = "quantized-weights",
    .summary =
        "Folds the quantizers of weights, keeping their types, and moves scales behind products.",
    .transform_graph = quantized_weights,
};
