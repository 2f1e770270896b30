/* Passes that move into a jet what stands around it, so that its formula need not cover that. */
#include <math.h>

#include "ir/interpret.h"
#include "ir/view.h"
#include "jets/jets.h"
#include "passes/passes.h"

/* Norms. */

static bool is_parameter(const tj_value *value)
{
    return value->blob || (tj_is(value, &tj_op_input) && tj_rank(value) == 1);
}

/* The one axis of the result along which a parameter varies, or -1. */
static int varying_axis(const tj_value *parameter, const tj_value *result)
{
    for (int back = 1; back <= tj_rank(parameter); back++)
        if (tj_count(parameter) == tj_dim(parameter, -back)
            && tj_count(parameter) == tj_dim(result, -back))
            return tj_rank(result) - back;
    return -1;
}

static bool has_room_for(const tj_node *norm, const tj_value *parameter, tj_fn fn)
{
    if (norm->input_count != (fn == TJ_MUL ? 1 : 2))
        return false;
    if (norm->op == &tj_op_layernorm || (norm->op == &tj_op_rmsnorm && fn == TJ_MUL))
        return true;
    int axis = varying_axis(parameter, norm->out);
    /* Without a scale, the axis of an instance norm means nothing yet. */
    return (norm->op == &tj_op_instancenorm || norm->op == &tj_op_groupnorm) && axis >= 0
           && (axis == tj_attr_axis(norm, "axis")
               || (norm->op == &tj_op_instancenorm && fn == TJ_MUL));
}

static bool can_absorb_affine(const tj_node *node)
{
    if (node->op != &tj_op_map[TJ_MUL] && node->op != &tj_op_map[TJ_ADD])
        return false;
    int side = is_parameter(node->in[1]);
    const tj_value *parameter = node->in[side], *normalized = node->in[!side];
    return is_parameter(parameter) && normalized->use_count == 1
           && tj_type_equal(&normalized->type, &node->out->type)
           && has_room_for(normalized->node, parameter, tj_fn_of(node)) && !tj_has_stated_type(node)
           && !tj_has_stated_type(normalized->node);
}

static tj_status absorb_affine(tj_builder *b, tj_node *node)
{
    int side = is_parameter(node->in[1]);
    tj_value *parameter = node->in[side];
    const tj_node *norm = node->in[!side]->node;
    tj_attrs attrs = {
        tj_copy(b->arena, norm->attrs, (size_t)norm->op->attr_count * sizeof(tj_attr)),
        norm->op->attr_count};
    if (norm->op->traits & TJ_VECTOR_PARAMETERS)
        tj_put_attr(b->arena, &attrs, TJ_INT("axis", varying_axis(parameter, norm->out)));
    if (norm->op->traits & TJ_VECTOR_PARAMETERS || tj_count(parameter) == tj_dim(parameter, -1))
        parameter = tj_reshape(b, parameter, TJ_DIMS(tj_count(parameter)));
    tj_value *in[] = {norm->in[0], norm->in[norm->input_count - 1], NULL};
    in[norm->input_count] = parameter;
    return tj_replace(
        b, node, tj_remake(b, norm, (tj_args){in, norm->input_count + 1, attrs.at, attrs.count}));
}

const tj_pass tj_pass_absorb_affine = {
    .name = "absorb-affine",
    .summary = "Makes the factor and the offset after a norm its scale and bias.",
    .match = can_absorb_affine,
    .transform = absorb_affine,
};

/* Attention. */

enum { LONGEST_CHAIN = 16 };

/* An operand as factor * source[index], over the axes of `shape`. */
typedef struct {
    tj_value *source;
    tj_dims shape, index;
    double factor;
} reading;

/* Steps back through a view, or through a positive factor. */
static bool step_back(reading *r, bool takes_factors)
{
    const tj_node *node = r->source->node;
    if (tj_has_stated_type(node))
        return false;
    if (tj_is_view(node) && !tj_attr_int(tj_read_of(node), "padded")) {
        r->index = tj_source_index(node, &r->index);
        r->source = node->in[0];
        return true;
    }
    bool divides = node->op == &tj_op_map[TJ_DIV];
    double number;
    if (!takes_factors || (!divides && node->op != &tj_op_map[TJ_MUL]))
        return false;
    int side = divides || node->in[1]->blob;
    if (!tj_is_scalar(node->in[side], &number) || !(number > 0x1p-16 && number < 0x1p16)
        || !tj_type_equal(&node->in[!side]->type, &node->out->type))
        return false;
    r->factor = divides ? r->factor / number : r->factor * number;
    r->source = node->in[!side];
    return true;
}

static reading reading_of(const tj_node *sdpa, int operand)
{
    tj_value *x = sdpa->in[operand];
    reading r = {x, *tj_shape(x), tj_axes_over(x->exprs, tj_shape(x), 0), 1};
    /* In 16 bits, scaling first is what keeps the scores finite. */
    bool takes_factors = operand != TJ_SDPA_V && x->type.elem.kind <= TJ_F64;
    for (int i = 0; i < LONGEST_CHAIN && step_back(&r, takes_factors);)
        i++;
    return r;
}

/* Keeps one head of each run, if they are all the same. */
static bool share_runs(reading *r, int64_t run)
{
    tj_exprs *pool = r->source->exprs;
    int axis = r->shape.count - 3;
    tj_expr head = tj_axis(pool, axis, r->shape.at[axis]);
    tj_expr within = tj_axis(pool, r->shape.count, tj_number(pool, run));
    r->shape.at[axis] = tj_over_int(r->shape.at[axis], run);
    tj_expr split = tj_plus(tj_scaled(tj_axis(pool, axis, r->shape.at[axis]), run), within);
    for (int i = 0; i < r->index.count; i++) {
        r->index.at[i] = tj_substitute_axis(r->index.at[i], head, split);
        if (r->index.at[i]->axes & within->axes)
            return false;
    }
    return true;
}

/* Returns whether the readings are simpler than the operands. */
static bool read_operands(const tj_node *sdpa, reading *in)
{
    for (int i = 0; i <= TJ_SDPA_V; i++)
        in[i] = reading_of(sdpa, i);
    tj_expr heads = tj_dim(sdpa->in[TJ_SDPA_K], -3);
    bool may_share = tj_is_number(heads) && heads->number <= 1024
                     && heads == tj_dim(sdpa->in[TJ_SDPA_V], -3)
                     && heads == tj_dim(sdpa->in[TJ_SDPA_Q], -3);
    for (int64_t run = may_share ? heads->number : 0; run > 1; run--) {
        reading k = in[TJ_SDPA_K], v = in[TJ_SDPA_V];
        if (heads->number % run == 0 && share_runs(&k, run) && share_runs(&v, run)) {
            in[TJ_SDPA_K] = k;
            in[TJ_SDPA_V] = v;
            return true;
        }
    }
    return in[TJ_SDPA_Q].factor != 1 || in[TJ_SDPA_K].factor != 1;
}

static bool can_simplify_attention(const tj_node *sdpa)
{
    reading in[TJ_SDPA_MASK];
    return read_operands(sdpa, in);
}

static tj_value *value_of(tj_builder *b, reading r)
{
    tj_dims own = tj_axes_over(b->exprs, &r.shape, 0);
    if (tj_dims_equal(&r.shape, tj_shape(r.source)) && tj_dims_equal(&r.index, &own))
        return r.source;
    tj_dims open = tj_own_index(b, r.shape.count);
    for (int i = 0; i < r.index.count; i++)
        r.index.at[i] = tj_substitute(r.index.at[i], open.at, open.count);
    return tj_read(b, r.source, r.shape, r.index);
}

static tj_status simplify_attention(tj_builder *b, tj_node *sdpa)
{
    reading readings[TJ_SDPA_MASK];
    read_operands(sdpa, readings);
    tj_value *in[TJ_SDPA_MASK + 1];
    for (int i = 0; i < sdpa->input_count; i++)
        in[i] = i < TJ_SDPA_MASK ? value_of(b, readings[i]) : sdpa->in[i];
    double scale =
        tj_attr_float(sdpa, "scale") * readings[TJ_SDPA_Q].factor * readings[TJ_SDPA_K].factor;
    tj_args args = {
        in, sdpa->input_count,
        TJ_WITH(TJ_FLOAT("scale", scale), *tj_attr_of(sdpa, "causal"), *tj_attr_of(sdpa, "guard"))};
    return tj_replace(b, sdpa, tj_remake(b, sdpa, args));
}

const tj_pass tj_pass_simplify_attention = {
    .name = "simplify-attention",
    .summary = "Moves factors on queries and keys into the scale, and shares repeated key heads.",
    .root = &tj_op_sdpa,
    .match = can_simplify_attention,
    .transform = simplify_attention,
};

/* Adapters. */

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
