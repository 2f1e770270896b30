/* The cuda target's passes: from operators to atoms, to kernels, to a config for each. */
#include <math.h>

#include "ir/maps.h"
#include "ir/view.h"
#include "jets/group.h"
#include "targets/cuda/cuda.h"
#include "targets/cuda/panel.h"
#include "targets/cuda/passes.h"
#include "targets/cuda/strided.h"
#include "tune/lowering.h"
#include "tune/tuner.h"

const tj_generator *const tj_cuda_generators[] = {
    &tj_cuda_strided.generator,   &tj_cuda_rows.generator,  &tj_cuda_window.generator,
    &tj_cuda_scatter.generator,   &tj_cuda_wgmma.generator, &tj_cuda_tiled.generator,
    &tj_cuda_attention.generator, &tj_cuda_chain.generator, NULL};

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

static bool must_expand(const tj_node *node)
{
    return tj_can_expand(node) && node->op != &tj_op_contract && !tj_cuda_is_attention(node);
}

/* So that products that share an operand are seen before they become contractions. */
static bool joins_jets(const tj_node *node)
{
    return node->op == &tj_op_fused_norm_matmul || node->op == &tj_op_fused_layernorm_matmul
           || node->op == &tj_op_lora_apply;
}

static bool is_plain_sum(const tj_node *contract)
{
    return !tj_cuda_is_product(contract);
}

/* The axis along which to cut a reduction that has too few results to fill the card. */
static int axis_to_cut(const tj_node *reduce, int64_t *pieces)
{
    enum { MANY_TERMS = 32768, FEW_RESULTS = 2048, TERMS_IN_PIECE = 4096, MOST_PIECES = 1024 };
    tj_expr terms = tj_reduced_count(reduce);
    if (tj_note(reduce, "stored") || terms->low < MANY_TERMS
        || tj_count(reduce->out)->high > FEW_RESULTS)
        return -1;
    int axis = -1;
    for (unsigned axes = tj_attr_axes(reduce, "axes"); axes; axes &= axes - 1)
        if (axis < 0
            || tj_dim(reduce->in[0], __builtin_ctz(axes))->low > tj_dim(reduce->in[0], axis)->low)
            axis = __builtin_ctz(axes);
    *pieces = tj_min(tj_min((int64_t)terms->low / TERMS_IN_PIECE, MOST_PIECES),
                     (int64_t)tj_dim(reduce->in[0], axis)->low);
    return tj_rank(reduce->out) < TJ_MAX_RANK && !tj_is_half(reduce->out->type.elem) ? axis : -1;
}

static bool is_lone_reduction(const tj_node *reduce)
{
    return axis_to_cut(reduce, &(int64_t){0}) >= 0;
}

static tj_status stage_reduction(tj_builder *b, tj_node *reduce)
{
    int64_t pieces = 0;
    int axis = axis_to_cut(reduce, &pieces);
    tj_value *x = reduce->in[0];
    tj_fn fn = tj_fn_of(reduce);
    tj_dims shape = TJ_NUMBERS(b->exprs, pieces), index = {0};
    tj_expr length = tj_ceil_over(tj_dim(x, axis), pieces);
    for (int i = 0; i < tj_rank(x); i++) {
        tj_dims_push(&shape, i == axis ? length : tj_dim(x, i));
        tj_dims_push(&index, i == axis ? tj_plus(tj_times(tj_at(b, 0), length), tj_at(b, i + 1))
                                       : tj_at(b, i + 1));
    }
    double nothing = tj_convert(tj_neutral_cell(fn, x->type.elem), x->type.elem, TJ_ELEM(TJ_F64)).f;
    tj_value *partials = tj_first_stage(b, reduce, tj_read_padded(b, x, shape, index, nothing),
                                        tj_attr_axes(reduce, "axes") << 1);
    return tj_replace(b, reduce, tj_squeeze(b, tj_reduce(b, fn, partials, 1), 1));
}

static tj_role role_of(const tj_node *node)
{
    return node->op == &tj_op_write ? TJ_ROLE_ALONE
           : tj_is_anchor(node)     ? TJ_ROLE_ANCHOR
                                    : TJ_ROLE_ELEMENTS;
}

/* Asynchronous copies read from one place, so a concat is stored. */
static void demand(const tj_node *anchor, tj_values *stored)
{
    for (int i = 0; anchor->op == &tj_op_contract && i < anchor->input_count; i++) {
        tj_value *base = anchor->in[i];
        while (tj_is_view(base->node))
            base = base->node->in[0];
        if (tj_is(base, &tj_op_concat))
            TJ_PUSH(base->exprs->arena, *stored, base);
    }
}

/* Such a map belongs at the end of the reduction's kernel. */
static bool follows_reduction(const tj_node *node, int reach)
{
    bool follows = node->op == &tj_op_reduce;
    for (int i = 0; reach > 0 && (node->op->atom == TJ_ATOM_MAP || tj_is_view(node))
                    && i < node->input_count && !follows;
         i++)
        follows = node->in[i]->use_count <= 3 && tj_count(node->in[i]) == tj_count(node->out)
                  && follows_reduction(node->in[i]->node, reach - 1);
    return follows;
}

/* A prologue is computed again by every tile that needs it, and cannot be fetched ahead. */
static bool takes_prologue(const tj_node *anchor, const tj_node *node)
{
    enum { SHORT = 256, FEW_QUERIES = 128, REACH = 12 };
    if (node->op->atom != TJ_ATOM_MAP)
        return false;
    if (tj_fn_of(node) == TJ_CAST && tj_is_half(node->in[0]->type.elem))
        return true;
    if (follows_reduction(node, REACH))
        return false;
    if (anchor->op == &tj_op_sdpa)
        return tj_dim(anchor->out, -2)->high <= FEW_QUERIES
               && tj_dim(anchor->in[TJ_SDPA_K], -2)->high <= FEW_QUERIES;
    tj_contraction p = tj_contraction_of(anchor);
    return tj_count(node->out) == tj_count(p.x) && p.extent[TJ_DEPTH]->high <= SHORT
           && p.extent[TJ_COLUMNS]->high <= SHORT;
}

static tj_status prepare_to_group(tj_builder *b, const tj_graph *graph)
{
    tj_nodes nodes = tj_all_nodes(graph);
    for (int i = 0; i < nodes.count; i++) {
        const tj_node *node = nodes.at[i];
        if (node->op == &tj_op_bind)
            return tj_fail(b->arena, "the cuda target does not support sizes that depend on data");
        if (tj_read_of(node) && !tj_is_view(node))
            tj_annotate(node->in[0]->node, TJ_INT("stored", 1));
    }
    return tj_prepare_to_group(graph, "cuda");
}

static tj_status group(tj_builder *b, tj_graph *graph)
{
    static const tj_fusion_rules rules = {role_of, demand, 8, takes_prologue};
    TJ_TRY(prepare_to_group(b, graph));
    TJ_TRY(tj_group_kernels(graph, &rules));
    /* Grouping counts on loops that compute a reduction once for all that follow. Blocks cannot. */
    tj_nodes kernels = tj_kernels_of(graph);
    bool regroups = false;
    for (int i = 0; i < kernels.count; i++) {
        tj_nodes repeated = tj_repeated_reductions(kernels.at[i]);
        for (int k = 0; k < repeated.count; k++)
            tj_annotate(repeated.at[k], TJ_INT("stored", 1));
        tj_builder own = tj_builder_at(kernels.at[i]);
        TJ_TRY(repeated.count ? tj_expand(&own, kernels.at[i]) : TJ_OK);
        regroups |= repeated.count;
    }
    return regroups ? tj_group_kernels(graph, &rules) : TJ_OK;
}

static tj_status tune(tj_builder *b, tj_graph *graph)
{
    const char *machine = tj_format(b->arena, "%s %s%s", tj_gpu_of(graph->module).name,
                                    tj_elem_text(b->arena, tj_working_type(graph->module)),
                                    tj_is_simulated(graph->module) ? " simulated" : "");
    return tj_tune(&(tj_tuner){tj_cuda_generators, tj_cuda_challengers, tj_cuda_write, machine},
                   graph);
}

/* Before Hopper only the library reaches the tensor cores, so it may be the default. */
static tj_status configure(tj_builder *b, tj_graph *graph)
{
    TJ_VEC(const tj_generator *) all = {0};
    for (const tj_generator *const *own = tj_cuda_generators; *own; own++)
        TJ_PUSH(b->arena, all, *own);
    for (const tj_generator *const *other = tj_cuda_challengers; *other; other++)
        TJ_PUSH(b->arena, all, *other);
    TJ_PUSH(b->arena, all, NULL);
    TJ_TRY(tj_gpu_of(graph->module).is_hopper ? TJ_OK : tj_apply_defaults(all.at, graph));
    return tj_apply_defaults(tj_cuda_generators, graph);
}

tj_status tj_cuda_register(tj_registry *registry)
{
    const tj_pass passes[] = {
        {"open-jets", "Replaces the jets that hold a dense layer by their parts.",
         .match = joins_jets, .transform = tj_expand},
        tj_cuda_merge_products,
        {"expand", "Replaces operators that have no kernel of their own by their bodies.",
         .match = must_expand, .transform = tj_expand},
        {"expand-sums", "Leaves contractions that no product kernel suits to strided kernels.",
         &tj_op_contract, is_plain_sum, tj_expand},
        tj_pass_precompute,
        {"stage-reductions", "Reduces pieces of a long axis first, so that many blocks share it.",
         &tj_op_reduce, is_lone_reduction, stage_reduction},
        {"group", "Groups atoms into kernels.", .transform_graph = group},
        tj_cuda_form_chains,
        tj_cuda_narrow,
        {"tune", "Chooses configs by measuring, or from a tuning file, if asked to.",
         .transform_graph = tune},
        {"configure", "Gives each kernel the generator and config that the cost model prefers.",
         .transform_graph = configure},
        tj_cuda_keep_exact,
    };
    const tj_flow flows[] = {
        {"merge", "Products that share an operand become one.",
         TJ_NAMES("cuda:open-jets", "cuda:merge-products")},
        {"atoms", "Operators to atoms, products and attention.",
         TJ_NAMES("dead-code", "cuda:expand", "fold-constants", "simplify-regions",
                  "simplify-views", "simplify-arithmetic", "cuda:precompute", "cuda:expand-sums",
                  "cuda:stage-reductions", "common-subexpressions")},
        {"regroup", "The pieces of a kernel to kernels.", TJ_NAMES("cuda:group", "cuda:narrow")},
        {"kernels", "Operators to kernels.",
         TJ_NAMES("cuda:group", "cuda:form-chains", "cuda:narrow"),
         .required = TJ_NAMES("cuda:merge", "cuda:atoms")},
        {"compile", "Everything before code is written.",
         TJ_NAMES("cuda:tune", "cuda:configure", "cuda:keep-exact"),
         .required = TJ_NAMES("jets", "cuda:kernels")},
    };
    TJ_TRY(
        tj_register_lowering(registry, "cuda", passes, TJ_COUNT(passes), flows, TJ_COUNT(flows)));
    TJ_TRY(tj_tiles_register(registry));
    return tj_cuda_register_splits(registry);
}
