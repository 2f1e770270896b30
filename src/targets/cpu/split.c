/* The rewrites that fission tries on the CPU. Each pass sees one kernel's group, unfused. */
#include "ir/view.h"
#include "targets/cpu/kernel.h"
#include "tune/fission.h"

static tj_status mark_stored(tj_builder *b, tj_node *node)
{
    tj_annotate(node, TJ_INT("stored", 1));
    return b->status;
}

static bool feeds_product(const tj_node *node)
{
    while (node->out->uses->node->output_count && tj_is_view(node->out->uses->node))
        node = node->out->uses->node;
    const tj_node *user = node->out->uses->node;
    return user->op == &tj_op_contract && !tj_cpu_is_window(user);
}

static bool is_costly_prologue(const tj_node *node)
{
    return (node->op == &tj_op_concat || node->op == &tj_op_transpose || node->op == &tj_op_pad)
           && !tj_is_relabel(node) && !tj_is_constant_view(node->out) && feeds_product(node);
}

static bool has_small_im2col(const tj_node *slide)
{
    enum { MOST_ELEMENTS = 1 << 24 };
    return !tj_is_relabel(slide) && feeds_product(slide)
           && tj_estimate(tj_count(slide->out)) <= MOST_ELEMENTS;
}

/* A matrix that applies a transform along both axes of a patch. */
static tj_value *on_both_axes(tj_builder *b, int64_t rows, int64_t columns, const double *values)
{
    tj_value *down =
        tj_constant_from(b, TJ_ELEM(TJ_F32), TJ_NUMBERS(b->exprs, rows, 1, columns, 1), values);
    tj_value *across =
        tj_constant_from(b, TJ_ELEM(TJ_F32), TJ_NUMBERS(b->exprs, rows, 1, columns), values);
    return tj_reshape(b, tj_mul(b, down, across),
                      TJ_NUMBERS(b->exprs, rows * rows, columns * columns));
}

/* Patches of 4 x 4 outputs, with each stage a product over the whole image. */
static tj_value *three_stages(tj_builder *b, const tj_node *contract, tj_value *x)
{
    static const double inputs_to_points[6][6] = {{4, 0, -5, 0, 1, 0},  {0, -4, -4, 1, 1, 0},
                                                  {0, 4, -4, -1, 1, 0}, {0, -2, -1, 2, 1, 0},
                                                  {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}};
    static const double points_to_outputs[4][6] = {
        {1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}};
    const tj_node *slide = tj_slide_under(contract);
    const tj_value *y = contract->out;
    tj_expr four = tj_number(b->exprs, 4), six = tj_number(b->exprs, 6),
            points = tj_number(b->exprs, 36);
    tj_dims grid =
                TJ_DIMS(tj_dim(y, 0), tj_ceil_over(tj_dim(y, 1), 4), tj_ceil_over(tj_dim(y, 2), 4)),
            source = TJ_DIMS(tj_at(b, 0)), place = source;
    for (int axis = 1; axis <= 2; axis++) {
        tj_expr corner =
            tj_minus(tj_scaled(tj_at(b, axis), 4), tj_window_size(slide, "before", axis - 1, 0));
        tj_dims_push(&source, tj_plus(corner, tj_at(b, axis + 2)));
        tj_dims_push(&place, tj_over(tj_at(b, axis), four));
    }
    tj_dims_push(&source, tj_at(b, 5));
    tj_expr count = tj_product(b->exprs, &grid), channels = tj_dim(x, 3), outputs = tj_dim(y, 7);
    tj_value *patches = tj_read_padded(
        b, x, TJ_DIMS(grid.at[0], grid.at[1], grid.at[2], six, six, channels), source, 0);
    tj_value *spread = on_both_axes(b, 6, 6, inputs_to_points[0]);
    tj_value *v = tj_move_axis(
        b, tj_matmul(b, spread, tj_reshape(b, patches, TJ_DIMS(count, points, channels))), 1, 0);
    tj_value *m = tj_move_axis(b, tj_matmul(b, v, tj_winograd_weights(b, contract, 4)), 0, 1);
    tj_value *gather = on_both_axes(b, 4, 6, points_to_outputs[0]);
    tj_value *tiles = tj_reshape(b, tj_matmul(b, gather, m),
                                 TJ_DIMS(grid.at[0], grid.at[1], grid.at[2], four, four, outputs));
    for (int axis = 1; axis <= 2; axis++)
        tj_dims_push(&place, tj_modulo(tj_at(b, axis), four));
    tj_dims_push(&place, tj_at(b, 7));
    return tj_read(b, tiles, *tj_shape(y), place);
}

static tj_value *directly(tj_builder *b, const tj_node *contract, tj_value *x)
{
    tj_value *in[2], *y;
    tj_clone(b, tj_slide_under(contract), &x, &in[0]);
    in[0] = tj_reshape(b, in[0], *tj_shape(contract->in[0]));
    in[1] = tj_copy_constant_view(b, contract->in[1]);
    tj_clone(b, contract, in, &y);
    return y;
}

static bool can_stage(const tj_node *contract)
{
    return !contract->graph->owner && tj_cpu_suits_winograd(contract);
}

/* The transforms would spread a NaN or an infinity, so an image that has one goes the direct way.
 */
static tj_status stage_winograd(tj_builder *b, tj_node *contract)
{
    tj_value *x = tj_slide_under(contract)->in[0];
    const tj_node *earlier = contract->previous;
    tj_graph *branches[2];
    for (int i = 0; i < 2; i++) {
        tj_builder branch = tj_begin_region(b);
        tj_value *y =
            (i ? three_stages : directly)(&branch, contract, tj_input(&branch, NULL, x->type));
        branches[i] = tj_end_region(b, &branch, &y, 1);
    }
    tj_value *nothing = tj_squeeze(b, tj_reduce(b, TJ_ADD, tj_mul(b, x, tj_like(b, x, 0)), 15), 15);
    tj_value *y =
        TJ_APPLY(b, &tj_op_if, TJ_IN(tj_map(b, TJ_IS_NAN, nothing), x), .regions = branches);
    const tj_attr *jet = tj_note(contract, "jet");
    for (tj_node *part = contract->previous; jet && part != earlier; part = part->previous)
        tj_annotate(part, *jet);
    return tj_replace(b, contract, y);
}

static const tj_pass rewrites[] = {
    {"split-prologue", "Stores what a product would read through a concat, a transpose or padding.",
     .match = is_costly_prologue, .transform = mark_stored},
    {"split-im2col", "Stores a convolution's windows, which leaves a plain product.", &tj_op_slide,
     has_small_im2col, mark_stored},
    {"split-winograd", "Writes a 3 x 3 convolution as Winograd's three stages.", &tj_op_contract,
     can_stage, stage_winograd},
    {"split-attention", "Writes attention as separate products.", &tj_op_sdpa,
     .transform = tj_expand},
};

static const char *const rewrite_flows[] = {"cpu:split-prologue", "cpu:split-im2col",
                                            "cpu:split-winograd", "cpu:split-attention", NULL};
static const tj_fission contraction_fission = {TJ_FISSION("contraction"),
                                               &tj_cpu_contraction.generator, rewrite_flows,
                                               "cpu:regroup", tj_cpu_generators};
const tj_generator *const tj_cpu_challengers[] = {&contraction_fission.generator, NULL};

tj_status tj_cpu_register_splits(tj_registry *registry)
{
    return tj_register_rewrites(registry, &contraction_fission, rewrites, "cpu");
}
