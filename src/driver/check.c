/* Comparing a compiled model with the interpreter. If an output differs, both run again, watched,
 * to find the first kernel whose result is not the model's tensor. */
#include <math.h>
#include <string.h>

#include "driver/compiler.h"
#include "driver/error.h"
#include "driver/trial.h"
#include "ir/interpret.h"
#include "trijet/ops.h"

typedef struct {
    tj_arena *arena;
    const json_t *kernels;
    tj_table tensors; /* by name, those that a kernel makes; the interpreter fills them in */
    tj_verdict *verdict;
    const tj_attr *precision;
} search;

static tj_tensor *tensor_named(const search *s, const char *name)
{
    return name ? tj_table_get(&s->tensors, name, strlen(name)) : NULL;
}

static void see_value(void *context, const tj_value *value, const tj_tensor *tensor)
{
    search *s = context;
    tj_tensor *kept = tensor_named(s, value->origin.tensor);
    if (kept && !value->origin.order) {
        *kept = *tensor;
        tj_keep_blob(s->arena, tj_blob_hold(tensor->blob));
    }
}

static void see_kernel(void *context, int number, const void *result)
{
    search *s = context;
    const json_t *kernel = json_array_get(s->kernels, (size_t)number);
    const json_t *axes = json_object_get(kernel, "order");
    const tj_tensor *wanted = tensor_named(s, tj_json_text(kernel, "tensor"));
    const char *dtype = tj_json_text(kernel, "dtype");
    if (s->verdict->kernel >= 0 || !result || !wanted || !wanted->blob || !dtype
        || strcmp(dtype, tj_elem_text(s->arena, wanted->elem)) != 0)
        return;
    int order[TJ_MAX_RANK] = {0};
    for (int axis = 0; axis < wanted->rank; axis++)
        order[axis] = (int)json_integer_value(json_array_get(axes, (size_t)axis));
    tj_difference difference = tj_compare(wanted, result, json_is_array(axes) ? order : NULL);
    difference = tj_at_precision(difference, s->precision);
    if (difference.error > difference.limit) {
        s->verdict->kernel = number;
        s->verdict->kernel_difference = difference;
    }
}

static tj_status interpret(const tj_trial *t, const tj_graph *graph, const tj_observer *observer,
                           tj_tensor *outputs)
{
    tj_tensor *inputs = TJ_NEW(t->arena, tj_tensor, graph->inputs.count);
    for (int i = 0; i < graph->inputs.count; i++) {
        inputs[i] = t->input_tensors[i];
        inputs[i].elem = graph->inputs.at[i]->type.elem; /* fixed point comes as int64 */
    }
    TJ_TRY_IN(tj_interpret(graph, inputs, outputs, observer), "the interpreter");
    for (int i = 0; i < graph->output->input_count; i++)
        tj_keep_blob(t->arena, outputs[i].blob);
    return TJ_OK;
}

static tj_status find_first_kernel(const tj_trial *t, const tj_graph *graph, tj_verdict *verdict)
{
    search s = {t->arena,
                json_object_get(t->model->folder.manifest, "kernels"),
                {0},
                verdict,
                tj_setting(graph->module, "precision")};
    for (size_t i = 0; i < json_array_size(s.kernels); i++) {
        const char *name = tj_json_text(json_array_get(s.kernels, i), "tensor");
        if (name)
            *tj_table_slot(t->arena, &s.tensors, name, strlen(name)) =
                TJ_NEW(t->arena, tj_tensor, 1);
    }
    TJ_TRY(interpret(t, graph, &(tj_observer){see_value, &s},
                     TJ_NEW(t->arena, tj_tensor, t->output_tensors.count)));
    return tj_status_of(t->arena, tj_run_observed(t->model, t->inputs, t->outputs, see_kernel, &s));
}

static tj_kind half_in(const tj_node *node)
{
    tj_kind kind = node->output_count ? node->out->type.elem.kind : TJ_F32;
    return kind == TJ_F16 || kind == TJ_BF16 ? kind : TJ_F32;
}

static tj_kind half_computed_by(const tj_node *node)
{
    bool is_exact = !node->input_count || node->op == &tj_op_map[TJ_CAST] || tj_read_of(node);
    return is_exact ? TJ_F32 : half_in(node);
}

/* Where a computed value lies near a tie, the order of a sum decides which way it rounds. */
static bool rounds_to_half(const tj_node *node)
{
    return node->op == &tj_op_map[TJ_CAST] && node->in[0]->node->input_count
           && half_in(node) != TJ_F32;
}

static tj_kind half_rounded_by(const tj_node *node)
{
    return rounds_to_half(node) ? half_in(node) : half_computed_by(node);
}

/* By output: the coarsest kind that `kind_of` gives for a node on the way to it. */
static tj_kind *coarsest_behind(const tj_graph *graph, tj_kind (*kind_of)(const tj_node *))
{
    tj_kind *kinds = TJ_NEW(graph->module->arena, tj_kind, graph->value_count);
    TJ_EACH_NODE(node, graph) {
        tj_kind kind = kind_of(node);
        for (int i = 0; i < node->input_count; i++)
            kind = tj_max(kind, kinds[node->in[i]->id]);
        for (int i = 0; i < node->op->region_count; i++) {
            tj_nodes inner = tj_all_nodes(node->regions[i]);
            for (int k = 0; k < inner.count; k++)
                kind = tj_max(kind, kind_of(inner.at[k]));
        }
        for (int i = 0; i < node->output_count; i++)
            kinds[node->out[i].id] = kind;
    }
    tj_kind *outputs = TJ_NEW(graph->module->arena, tj_kind, graph->output->input_count);
    for (int i = 0; i < graph->output->input_count; i++)
        outputs[i] = kinds[graph->output->in[i]->id];
    return outputs;
}

tj_status tj_reference_of(const trijet_compiler *compiler, tj_graph *graph, tj_reference *reference)
{
    *reference = (tj_reference){graph, coarsest_behind(graph, half_computed_by)};
    if (!compiler->target->widening)
        return TJ_OK;
    TJ_TRY(tj_apply_flow(compiler->registry, graph, compiler->target->widening, TJ_REAPPLY_NONE));
    const tj_kind *still_rounded = coarsest_behind(graph, half_rounded_by);
    for (int i = 0; i < graph->output->input_count; i++)
        reference->precisions[i] = tj_min(reference->precisions[i], still_rounded[i]);
    return TJ_OK;
}

static bool have_one_shape(const tj_tensor *x, const tj_tensor *y)
{
    return x->rank == y->rank && x->blob->size == y->blob->size
           && !memcmp(x->dims, y->dims, (size_t)x->rank * sizeof *x->dims);
}

/* With a factor on each computed float that is cast to 16 bits. */
static tj_status interpret_nudged(const tj_trial *t, const tj_graph *graph, double factor,
                                  tj_tensor *outputs)
{
    tj_builder outer = tj_builder_for(tj_graph_new(graph->module));
    const tj_graph *nudged = tj_graph_copy(&outer, graph);
    TJ_TRY(outer.status);
    tj_nodes nodes = tj_all_nodes(nudged);
    for (int i = 0; i < nodes.count; i++) {
        tj_node *node = nodes.at[i];
        if (!rounds_to_half(node) || node->in[0]->type.elem.kind > TJ_F64)
            continue;
        tj_builder b = tj_builder_at(node);
        TJ_TRY(tj_set_operand(&b, node, 0, tj_with_number(&b, TJ_MUL, node->in[0], factor)));
    }
    return interpret(t, nudged, NULL, outputs);
}

static bool ties_may_explain(tj_difference difference, tj_kind rounded_to)
{
    return rounded_to != TJ_F32 && difference.limit > 0 && difference.error > difference.limit;
}

/* Widens a limit that was missed by how far the output moves between rounding all near ties down
 * and all up. A whole step of the narrow type would also excuse a cast that was left out. */
static tj_status allow_for_ties(const tj_trial *t, const tj_graph *graph, tj_difference *outputs)
{
    const double near = 1e-5; /* relative; a tenth of the limit for f32 */
    const tj_kind *rounded_to = coarsest_behind(graph, half_rounded_by);
    int count = graph->output->input_count;
    bool is_in_doubt = false;
    for (int i = 0; i < count; i++)
        is_in_doubt |= ties_may_explain(outputs[i], rounded_to[i]);
    if (!is_in_doubt)
        return TJ_OK;
    tj_tensor *down = TJ_NEW(t->arena, tj_tensor, count), *up = TJ_NEW(t->arena, tj_tensor, count);
    TJ_TRY(interpret_nudged(t, graph, 1 - near, down));
    TJ_TRY(interpret_nudged(t, graph, 1 + near, up));
    for (int i = 0; i < count; i++) {
        if (!ties_may_explain(outputs[i], rounded_to[i]) || !have_one_shape(&down[i], &up[i]))
            continue;
        double spread = tj_compare(&down[i], up[i].blob->data, NULL).error;
        tj_attr half = TJ_TYPE("precision", TJ_ELEM(rounded_to[i]));
        if (isfinite(spread))
            outputs[i].limit =
                fmin(hypot(outputs[i].limit, spread), tj_at_precision(outputs[i], &half).limit);
    }
    return TJ_OK;
}

tj_status tj_trial_check(const tj_trial *trial, const tj_reference *reference, tj_verdict *verdict)
{
    const tj_graph *graph = reference->graph;
    int count = trial->output_tensors.count;
    if (graph->inputs.count != trial->model->signature.input_count
        || graph->output->input_count != count)
        return tj_fail(trial->arena, "compiling changed the number of inputs or outputs");
    tj_tensor *wanted = TJ_NEW(trial->arena, tj_tensor, count);
    *verdict = (tj_verdict){TJ_NEW(trial->arena, tj_difference, count), true, -1};
    TJ_TRY(interpret(trial, graph, NULL, wanted));
    for (int i = 0; i < count; i++) {
        const tj_tensor *got = &trial->output_tensors.at[i].tensor;
        bool alike = have_one_shape(got, &wanted[i]);
        verdict->outputs[i] =
            alike ? tj_compare(&wanted[i], got->blob->data, NULL) : (tj_difference){INFINITY, 0};
        verdict->outputs[i] =
            tj_at_precision(verdict->outputs[i], tj_setting(graph->module, "precision"));
        tj_attr own = TJ_TYPE("precision", TJ_ELEM(reference->precisions[i]));
        verdict->outputs[i] = tj_at_precision(verdict->outputs[i], &own);
    }
    TJ_TRY(allow_for_ties(trial, graph, verdict->outputs));
    for (int i = 0; i < count; i++)
        verdict->agrees &= verdict->outputs[i].error <= verdict->outputs[i].limit;
    return verdict->agrees ? TJ_OK : find_first_kernel(trial, graph, verdict);
}
