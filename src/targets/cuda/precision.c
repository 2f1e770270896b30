/* --precision fp16 and bf16. The graph stays in f32, and so does all arithmetic but the multiplying
 * of a product's factors. This pass only narrows the memory between kernels: the results of
 * products and windows, and what those read. So inputs and outputs keep their types, and masks,
 * angles and statistics their range. */
#include "codegen/program.h"
#include "ir/attributes.h"
#include "ir/view.h"
#include "targets/cuda/panel.h"
#include "targets/cuda/passes.h"

static bool is_heavy(const tj_node *node)
{
    return node->op == &tj_op_contract || node->op == &tj_op_sdpa || node->op == &tj_op_slide;
}

/* The heavy node that takes a value of a kernel through views alone, other than as a mask. */
static const tj_node *heavy_user(const tj_value *value)
{
    TJ_EACH_USE(use, value) {
        const tj_node *user = is_heavy(use->node)     ? use->node
                              : tj_is_view(use->node) ? heavy_user(use->node->out)
                                                      : NULL;
        if (user && use->operand < TJ_SDPA_MASK)
            return user;
    }
    return NULL;
}

/* Scores on their way into a softmax may hold a mask's huge numbers. */
static bool takes_softmax(const tj_node *call)
{
    bool has_peak = false, has_exp = false;
    TJ_EACH_NODE(node, call->regions[0]) {
        has_peak |= node->op == &tj_op_reduce && tj_fn_of(node) == TJ_MAX
                    && !tj_is(node->in[0], &tj_op_slide);
        has_exp |= node->op == &tj_op_map[TJ_EXP];
    }
    return has_peak && has_exp && !tj_count_anchors(call);
}

/* False if something needs it in f32. */
static bool survey_users(const tj_value *value, bool *gains)
{
    TJ_EACH_USE(use, value) {
        const tj_node *user = use->node;
        if (tj_is_view(user) ? !survey_users(user->out, gains)
                             : user->op != &tj_op_call || takes_softmax(user))
            return false;
        if (user->op != &tj_op_call)
            continue;
        *gains |= heavy_user(user->regions[0]->inputs.at[use->operand]) != NULL;
        TJ_EACH_NODE(node, user->regions[0])
            if (node->op == &tj_op_write)
                return false;
    }
    return true;
}

static bool should_narrow(const tj_node *call)
{
    bool gains = false;
    TJ_EACH_NODE(node, call->regions[0]) {
        if (node->op == &tj_op_write)
            return false;
        gains |= is_heavy(node);
    }
    return call->out->type.elem.kind == TJ_F32 && survey_users(call->out, &gains) && gains;
}

/* A product with many columns reads its operand many times, so one that must stay f32, such as an
 * input, gets a narrow copy. So does one for cuBLASLt, which converts nothing. */
static bool wants_copy(const tj_value *input)
{
    enum { MANY = 256 };
    const tj_node *user = input->type.elem.kind == TJ_F32 ? heavy_user(input) : NULL;
    if (!user || user->op != &tj_op_contract)
        return false;
    tj_contraction p = tj_contraction_of(user);
    return tj_note(user, "stored")
           || (tj_typical(p.extent[TJ_COLUMNS]) > MANY && tj_typical(p.extent[TJ_ROWS]) > MANY);
}

static tj_value *narrow_copy(tj_builder *b, tj_value *value, tj_elem half)
{
    tj_builder inner = tj_begin_region(b);
    tj_value *result = tj_cast(&inner, tj_input(&inner, NULL, value->type), half);
    tj_graph *region = tj_end_region(b, &inner, &result, 1);
    return TJ_APPLY(b, &tj_op_call, TJ_IN(value), .regions = &region);
}

/* The same kernel on operands of other types. */
static tj_value *retyped(tj_builder *b, const tj_node *call, tj_value *const *operands,
                         tj_elem result_type)
{
    tj_builder inner = tj_begin_region(b);
    inner.verbatim = true;
    inner.layer = NULL;
    inner.source = NULL;
    tj_value **in = TJ_NEW(b->arena, tj_value *, call->input_count), *result;
    for (int i = 0; i < call->input_count; i++)
        in[i] = tj_input(&inner, NULL, operands[i]->type);
    for (int i = 0; i < call->input_count; i++)
        in[i] = tj_cast(&inner, in[i], call->in[i]->type.elem);
    tj_inline(&inner, call->regions[0], in, &result);
    result = tj_cast(&inner, result, result_type);
    tj_graph *region = tj_end_region(b, &inner, &result, 1);
    tj_value *value = TJ_APPLY(b, &tj_op_call, .in = operands, .input_count = call->input_count,
                               .regions = &region);
    if (!b->status)
        tj_copy_notes(value->node, call);
    return value;
}

/* A narrowed value gets a twin. The old one dies when its last user has moved over. */
static tj_status narrow_node(tj_node *node, tj_value **twins, tj_elem half)
{
    tj_builder b = tj_builder_at(node);
    b.verbatim = true;
    tj_value **in = TJ_NEW(b.arena, tj_value *, node->input_count);
    bool is_call = node->op == &tj_op_call, narrows = is_call && should_narrow(node),
         changes = narrows;
    for (int i = 0; i < node->input_count; i++) {
        in[i] = twins[node->in[i]->id] ? twins[node->in[i]->id] : node->in[i];
        if (is_call && in[i] == node->in[i] && wants_copy(node->regions[0]->inputs.at[i]))
            in[i] = narrow_copy(&b, in[i], half);
        changes |= in[i] != node->in[i];
    }
    if (!changes)
        return TJ_OK;
    tj_value *twin;
    if (is_call)
        twin = retyped(&b, node, in, narrows ? half : node->out->type.elem);
    else
        tj_clone(&b, node, in, &twin);
    if (is_call && !narrows)
        return tj_replace(&b, node, twin);
    twin->origin = node->out->origin;
    twins[node->out->id] = twin;
    return b.status;
}

static tj_status narrow(tj_builder *b, tj_graph *graph)
{
    tj_elem half = tj_working_type(graph->module);
    tj_nodes nodes = {0};
    TJ_EACH_NODE(node, graph)
        TJ_PUSH(b->arena, nodes, node);
    /* Room for the values that this makes, which come to be operands. */
    int room = graph->value_count;
    for (int i = 0; i < nodes.count; i++)
        room += 1 + nodes.at[i]->input_count;
    tj_value **twins = TJ_NEW(b->arena, tj_value *, room);
    for (int i = 0; i < nodes.count && tj_is_half(half); i++) {
        tj_node *node = nodes.at[i];
        for (int k = 0; k < node->op->region_count && node->op != &tj_op_call; k++)
            TJ_TRY(narrow(b, node->regions[k]));
        if (node->op == &tj_op_call || tj_is_view(node))
            TJ_TRY(narrow_node(node, twins, half));
    }
    return TJ_OK;
}

const tj_pass tj_cuda_narrow = {
    "narrow", "Stores what products and windows read and make in the chosen precision.",
    .transform_graph = narrow};
