/* The cpu target's passes: from operators to atoms, to kernels, to a config for each. */
#include "ir/view.h"
#include "jets/group.h"
#include "targets/cpu/cpu.h"
#include "targets/cpu/kernel.h"
#include "targets/cpu/narrow.h"
#include "tune/lowering.h"
#include "tune/tuner.h"

const tj_generator *const tj_cpu_generators[] = {
    &tj_cpu_nest.generator,        &tj_cpu_scatter.generator,  &tj_cpu_custom.generator,
    &tj_cpu_contraction.generator, &tj_cpu_winograd.generator, &tj_cpu_window.generator,
    &tj_cpu_attention.generator,   &tj_cpu_sort.generator,     NULL};

static bool has_own_kernel(const tj_node *node)
{
    return node->body && node->output_count == 1 && tj_note(node, "cpu_kernel");
}

static bool must_expand(const tj_node *node)
{
    return tj_can_expand(node) && !tj_cpu_is_contraction(node) && !tj_cpu_is_attention(node)
           && node->op != &tj_op_argsort && !has_own_kernel(node);
}

/* Contractions wait until their operands have settled. */
static bool is_plain_sum(const tj_node *contract)
{
    return !tj_cpu_is_window(contract) && !tj_cpu_is_product(contract);
}

/* The first axis of a large reduction over several, if too few come before it to share out. */
static int axis_to_share(const tj_node *reduce)
{
    enum { LARGE = 16384, ENOUGH_ROWS = 4 };
    const tj_value *x = reduce->in[0];
    unsigned axes = tj_attr_axes(reduce, "axes");
    if (__builtin_popcount(axes) < 2 || tj_is(x, &tj_op_slide) || x->type.elem.kind != TJ_F32
        || tj_note(reduce, "stored"))
        return -1;
    int first = __builtin_ctz(axes);
    tj_dims before = tj_dims_range(tj_shape(x), 0, first),
            rest = tj_dims_range(tj_shape(x), first, TJ_MAX_RANK);
    return tj_product(x->exprs, &before)->low < ENOUGH_ROWS && tj_dim(x, first)->high >= ENOUGH_ROWS
                   && tj_estimate(tj_product(x->exprs, &rest)) >= LARGE
               ? first
               : -1;
}

static bool is_lone_reduction(const tj_node *reduce)
{
    return axis_to_share(reduce) >= 0;
}

static tj_status stage_reduction(tj_builder *b, tj_node *reduce)
{
    unsigned first = 1U << axis_to_share(reduce);
    tj_value *rows =
        tj_first_stage(b, reduce, reduce->in[0], tj_attr_axes(reduce, "axes") & ~first);
    return tj_replace(b, reduce, tj_reduce(b, tj_fn_of(reduce), rows, first));
}

static tj_role role_of(const tj_node *node)
{
    if (node->op == &tj_op_write || node->op == &tj_op_argsort || has_own_kernel(node))
        return TJ_ROLE_ALONE;
    return tj_cpu_is_contraction(node) || node->op == &tj_op_sdpa || tj_cpu_is_window(node)
               ? TJ_ROLE_ANCHOR
               : TJ_ROLE_ELEMENTS;
}

static void demand(const tj_node *anchor, tj_values *stored)
{
    if (tj_cpu_is_contraction(anchor) && !tj_cpu_is_window(anchor))
        tj_cpu_product_demand(anchor, stored);
    if (!tj_cpu_is_window(anchor) && !tj_cpu_suits_winograd(anchor))
        return;
    /* These load each pixel several times, so its channels must be together. */
    tj_value *image = tj_slide_under(anchor)->in[0];
    tj_dims index = tj_axes_over(image->exprs, tj_shape(image), 0);
    tj_expr channel = index.at[index.count - 1],
            offset = tj_resolve_views(image, index, TJ_MAX_VIEWS).offset;
    tj_expr step = channel->axes ? tj_slope(offset, channel) : NULL;
    if (!step || !tj_equals(step, 1))
        TJ_PUSH(image->exprs->arena, *stored, image);
}

static bool may_end_epilogue(const tj_value *value)
{
    return value->type.elem.kind == TJ_F32 ? !tj_cpu_is_better_kept_narrow(value)
                                           : tj_cpu_is_narrow(value);
}

static double weight_bytes(const tj_graph *graph)
{
    tj_nodes nodes = tj_all_nodes(graph);
    double bytes = 0;
    for (int i = 0; i < nodes.count; i++) {
        const tj_node *node = nodes.at[i];
        if (node->op == &tj_op_const && node->out->uses
            && node->out->uses->node->op != &tj_op_gather)
            bytes += (double)node->out->blob->size;
    }
    return bytes;
}

static tj_status group(tj_builder *b, tj_graph *graph)
{
    if (!tj_setting(graph->module, "weight_bytes")) /* of the whole model, not of fission's parts */
        tj_put_attr(b->arena, &graph->module->settings,
                    TJ_FLOAT("weight_bytes", weight_bytes(graph)));
    TJ_TRY(tj_prepare_to_group(graph, "cpu"));
    return tj_group_kernels(graph,
                            &(tj_fusion_rules){role_of, demand, tj_cpu_isa(graph->module)->lanes,
                                               .may_end_epilogue = may_end_epilogue});
}

static tj_status tune(tj_builder *b, tj_graph *graph)
{
    const char *machine = tj_format(b->arena, "%s %d", tj_cpu_plain_isa(graph->module)->name,
                                    tj_cpu_threads(graph->module));
    return tj_tune(&(tj_tuner){tj_cpu_generators, tj_cpu_challengers, tj_cpu_write, machine},
                   graph);
}

static tj_status configure(tj_builder *b, tj_graph *graph)
{
    (void)b;
    return tj_apply_defaults(tj_cpu_generators, graph);
}

tj_status tj_cpu_register(tj_registry *registry)
{
    const tj_pass passes[] = {
        {"expand", "Replaces operators that have no kernel of their own by their bodies.",
         .match = must_expand, .transform = tj_expand},
        tj_pass_widen_halves,
        tj_pass_byte_products,
        tj_pass_exact_float_products,
        tj_pass_bf16_products,
        tj_pass_fold_steps,
        {"expand-sums", "Leaves contractions that no product kernel suits to loop nests.",
         &tj_op_contract, is_plain_sum, tj_expand},
        tj_pass_precompute,
        {"stage-reductions",
         "Reduces each row of a large image first, so that threads can share it.", &tj_op_reduce,
         is_lone_reduction, stage_reduction},
        {"group", "Groups atoms into kernels.", .transform_graph = group},
        {"tune", "Chooses configs by measuring, or from a tuning file, if asked to.",
         .transform_graph = tune},
        {"configure", "Gives each kernel the generator and config that the cost model prefers.",
         .transform_graph = configure},
    };
    const tj_flow flows[] = {
        {"widen", "Arithmetic on 16-bit floats to f32.", TJ_NAMES("cpu:widen-halves")},
        {"atoms", "Operators to atoms, products and attention.",
         TJ_NAMES("dead-code", "cpu:expand", "fold-constants", "simplify-regions", "simplify-views",
                  "simplify-arithmetic", "cpu:byte-products", "cpu:exact-float-products",
                  "cpu:precompute", "cpu:bf16-products", "cpu:fold-steps", "cpu:expand-sums",
                  "cpu:stage-reductions", "common-subexpressions")},
        {"regroup", "Operators to kernels, with no other rewrites.", TJ_NAMES("cpu:group"),
         .required = TJ_NAMES("cpu:atoms")},
        {"compile", "Everything before code is written.", TJ_NAMES("cpu:tune", "cpu:configure"),
         .required = TJ_NAMES("cpu:widen", "jets", "cpu:regroup")},
    };
    TJ_TRY(tj_register_op(registry, &tj_op_narrow_contract));
    TJ_TRY(tj_register_lowering(registry, "cpu", passes, TJ_COUNT(passes), flows, TJ_COUNT(flows)));
    return tj_cpu_register_splits(registry);
}
