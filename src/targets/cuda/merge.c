/* Fewer kernels, which is where the time of a small batch goes. */
#include <math.h>

#include "codegen/program.h"
#include "ir/links.h"
#include "ir/view.h"
#include "passes/passes.h"
#include "targets/cuda/passes.h"

/* Products side by side: x [W1 W2 W3], as for queries, keys and values. Of only two, such as a
 * gate's, the second takes the first into its epilogue, which leaves as few kernels. */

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

/* Chains. */

tj_gpu_choice tj_cheapest_choice(const tj_gpu_kernel *kernel)
{
    tj_gpu_choice best = {NULL, {NULL, INFINITY}};
    for (const tj_generator *const *each = tj_cuda_generators; *each; each++) {
        const tj_gpu_generator *generator = (const tj_gpu_generator *)*each;
        tj_configs configs = {0};
        generator->offer(kernel, &configs);
        for (int i = 0; i < configs.count; i++)
            if (configs.at[i].cycles < best.config.cycles)
                best = (tj_gpu_choice){generator, configs.at[i]};
    }
    return best;
}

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
