/* Joins neighbouring kernels into one for the chain generator, where the cost model says that it
 * pays. */
#include <math.h>

#include "codegen/program.h"
#include "ir/links.h"
#include "ir/view.h"
#include "targets/cuda/passes.h"

static double cycles_of(const tj_node *call)
{
    tj_gpu_kernel kernel = tj_gpu_kernel_for(call);
    return tj_cheapest_choice(&kernel).config.cycles;
}

static bool is_used_only_by(const tj_value *value, const tj_node *call)
{
    TJ_EACH_USE(use, value)
        if (use->node != call && !(tj_is_view(use->node) && is_used_only_by(use->node->out, call)))
            return false;
    return true;
}

typedef struct {
    tj_builder inner;
    const tj_node *first;
    tj_values operands, inputs;
    tj_value *between;
} joining;

static tj_value *inline_call(joining *j, const tj_node *call);

static tj_value *inner_value(joining *j, tj_value *outer)
{
    if (outer->node == j->first)
        return j->between = j->between ? j->between : inline_call(j, j->first);
    if (tj_stored_base(outer)->node == j->first) {
        tj_value *operand = inner_value(j, outer->node->in[0]), *copy;
        tj_clone(&j->inner, outer->node, &operand, &copy);
        return copy;
    }
    int i = 0;
    while (j->operands.at[i] != outer)
        i++;
    return j->inputs.at[i];
}

static tj_value *inline_call(joining *j, const tj_node *call)
{
    tj_value **in = TJ_NEW(j->inner.arena, tj_value *, call->input_count), *result;
    for (int i = 0; i < call->input_count; i++)
        in[i] = inner_value(j, call->in[i]);
    tj_inline(&j->inner, call->regions[0], in, &result);
    return result;
}

static void add_inputs(joining *j, const tj_node *call)
{
    for (int i = 0; i < call->input_count; i++) {
        bool is_known = tj_stored_base(call->in[i])->node == j->first;
        for (int k = 0; k < j->operands.count; k++)
            is_known |= j->operands.at[k] == call->in[i];
        if (is_known)
            continue;
        TJ_PUSH(j->inner.arena, j->operands, call->in[i]);
        TJ_PUSH(j->inner.arena, j->inputs, tj_input(&j->inner, NULL, call->in[i]->type));
    }
}

/* A new call, before the second, that computes both. */
static tj_node *joined(tj_builder *b, const tj_node *first, const tj_node *second)
{
    joining j = {tj_begin_region(b), first};
    j.inner.verbatim = true;
    j.inner.layer = NULL;
    j.inner.source = NULL;
    add_inputs(&j, first);
    add_inputs(&j, second);
    tj_value *result = inline_call(&j, second);
    tj_graph *region = tj_end_region(b, &j.inner, &result, 1);
    TJ_EACH_NODE(node, region)
        if (tj_is_anchor(node))
            tj_annotate(node, TJ_INT("chained", 1));
    return tj_make(b, &tj_op_call, (tj_args){j.operands.at, j.operands.count, .regions = &region});
}

/* Takes in one producer, if that pays; `call` is then the new kernel. */
static tj_status absorb(tj_node **call, bool *has_grown)
{
    *has_grown = false;
    for (int i = 0; i < (*call)->input_count; i++) {
        const tj_node *first = tj_stored_base((*call)->in[i])->node;
        if (first->op != &tj_op_call || !is_used_only_by(first->out, *call)
            || !(tj_count_anchors(first) + tj_count_anchors(*call)))
            continue;
        tj_builder b = tj_builder_at(*call);
        tj_node *both = joined(&b, first, *call);
        TJ_TRY(b.status);
        double cycles = cycles_of(both);
        if (isfinite(cycles) && cycles < cycles_of(first) + cycles_of(*call)) {
            TJ_TRY(tj_replace(&b, *call, both->out));
            *call = both;
            *has_grown = true;
            return TJ_OK;
        }
        tj_sweep(both);
    }
    return TJ_OK;
}

/* From the end, so that a value with a skip connection has one user when its turn comes. */
static tj_status form_chains(tj_builder *b, tj_graph *graph)
{
    tj_nodes calls = tj_gpu_of(graph->module).is_hopper ? tj_kernels_of(graph) : (tj_nodes){0};
    for (int i = calls.count - 1; i >= 0; i--)
        for (bool has_grown = calls.at[i]->graph; has_grown;)
            TJ_TRY(absorb(&calls.at[i], &has_grown));
    return b->status;
}

const tj_pass tj_cuda_form_chains = {
    "form-chains", "Joins narrow dense layers, and what lies between them, into one kernel.",
    .transform_graph = form_chains};
