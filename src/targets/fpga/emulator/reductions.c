/* Lowering reductions, contractions and accumulators: which terms meet which weights. */
#include "targets/fpga/emulator/walk.h"
#include "targets/fpga/fixed_graph.h"

/* What an axis is to a sum. */
typedef enum { ROW, GROUP, COLUMN, TERM, ROLES } role;

/* The terms and the weights broadcast to `space`. */
typedef struct {
    tj_tensor space, terms, weights;
    role roles[TJ_MAX_RANK];
} layout;

/* `ranks` is by role. */
static rt_view view_by(const layout *y, const tj_tensor *tensor, const int *ranks)
{
    int by_axis[TJ_MAX_RANK];
    for (int axis = 0; axis < y->space.rank; axis++)
        by_axis[axis] = ranks[y->roles[axis]];
    return tj_view_in(tensor, &y->space, by_axis);
}

static int64_t size_of(const layout *y, role wanted)
{
    int64_t size = 1;
    for (int axis = 0; axis < y->space.rank; axis++)
        size *= y->roles[axis] == wanted ? y->space.dims[axis] : 1;
    return size;
}

static tj_lanes terms_of(tj_walk *w, const layout *y, tj_lanes x)
{
    const rt_view view = view_by(y, &y->terms, (int[ROLES]){0, 1, -1, 2});
    return tj_lanes_viewed(&w->drafting, x, &view);
}

static tj_weights *weights_of(tj_walk *w, const tj_node *node, const layout *y)
{
    const void *key[] = {node, y->weights.blob};
    tj_weights **known =
        (tj_weights **)tj_table_slot(w->machine.arena, &w->by_node, key, sizeof key);
    if (*known)
        return *known;
    const int64_t terms = size_of(y, TERM);
    if (y->weights.blob) {
        const rt_view view = view_by(y, &y->weights, (int[ROLES]){-1, 0, 1, 2});
        return *known = tj_weights_of(&w->drafting, &y->weights,
                                      tj_view_positions(w->machine.arena, &view), size_of(y, GROUP),
                                      size_of(y, COLUMN), terms);
    }
    bool is_float = tj_is_float(y->terms.elem);
    tj_cell one = is_float ? (tj_cell){.f = 1} : (tj_cell){.i = 1};
    const tj_tensor ones = {TJ_ELEM(is_float ? TJ_F64 : TJ_I64), .blob = &(tj_blob){.data = &one}};
    return *known = tj_weights_of(&w->drafting, &ones, NULL, 1, 1, terms);
}

/* Returns the sums in the order of the axes. */
static tj_lanes lower(tj_walk *w, const tj_node *node, const layout *y, tj_sum sum)
{
    sum.terms = terms_of(w, y, sum.terms);
    sum.weights = weights_of(w, node, y);
    int64_t strides[TJ_MAX_RANK] = {0}, stride = 1;
    for (int own = COLUMN; own >= ROW; own--)
        for (int axis = y->space.rank - 1; axis >= 0; axis--)
            if (y->roles[axis] == (role)own) {
                strides[axis] = stride;
                stride *= y->space.dims[axis];
            }
    rt_view view = {0};
    for (int axis = y->space.rank - 1; axis >= 0; axis--)
        tj_add_view_axis(&view, y->roles[axis] == TERM ? 1 : y->space.dims[axis], strides[axis]);
    return tj_lanes_viewed(&w->drafting, tj_lanes_sum(&w->drafting, &sum), &view);
}

static bool has_own_step(const tj_node *reduce)
{
    return !tj_is_float(reduce->out->type.elem)
           && (tj_fn_of(reduce) == TJ_MIN || tj_fn_of(reduce) == TJ_MAX);
}

static tj_lanes combine(tj_drafting *l, const tj_node *reduce, const tj_lanes *in)
{
    return has_own_step(reduce)
               ? tj_lanes_map(l, tj_fn_of(reduce) == TJ_MIN ? RT_MIN : RT_MAX, in)
               : tj_emit_for_host(l,
                                  (tj_host_step){TJ_HOST_COMBINE, reduce, reduce->out->type.elem},
                                  (rt_step){.count = (int32_t)in->count}, in, 2);
}

/* Term after term, so that pooling never holds all the windows of an image. */
static tj_lanes combine_in_turn(tj_drafting *l, const tj_node *reduce, tj_lanes x, int64_t terms)
{
    rt_view view = {0};
    tj_add_view_axis(&view, x.count / terms, terms);
    tj_lanes total = tj_lanes_viewed(l, x, &view);
    for (view.offset = 1; view.offset < terms; view.offset++)
        total = combine(l, reduce, (tj_lanes[]){total, tj_lanes_viewed(l, x, &view)});
    return total;
}

/* Neighbours are combined, level by level. */
static tj_lanes combine_pairs(tj_drafting *l, const tj_node *reduce, tj_lanes x, int64_t terms)
{
    for (int64_t results = x.count / terms; terms > 1; terms = (terms + 1) / 2) {
        int64_t pairs = terms / 2, count = results * pairs, left = terms - pairs;
        int32_t *first = TJ_NEW(l->arena, int32_t, count),
                *second = TJ_NEW(l->arena, int32_t, count);
        int32_t *next = TJ_NEW(l->arena, int32_t, results * left);
        for (int64_t r = 0; r < results; r++) {
            next[r * left + left - 1] = (int32_t)(count + (r + 1) * terms - 1); /* if it is odd */
            for (int64_t p = 0, i = r * pairs; p < pairs; p++, i++) {
                second[i] = 1 + (first[i] = (int32_t)(r * terms + 2 * p));
                next[r * left + p] = (int32_t)i;
            }
        }
        const tj_lanes in[] = {tj_lanes_pick(l, x, first, count),
                               tj_lanes_pick(l, x, second, count)};
        tj_lanes both = combine(l, reduce, in);
        x = terms % 2
                ? tj_lanes_pick(l, tj_lanes_join(l, (tj_lanes[]){both, x}, 2), next, results * left)
                : both;
    }
    return x;
}

tj_status tj_walk_reduce(tj_walk *w, const tj_node *reduce, tj_operand *in, tj_operand *out)
{
    tj_lanes x = tj_lanes_in(w, in);
    layout y = {in->tensor, in->tensor};
    tj_elem elem = out->tensor.elem;
    for (int axis = 0; axis < y.space.rank; axis++)
        y.roles[axis] = tj_attr_axes(reduce, "axes") >> axis & 1 ? TERM : ROW;
    if (tj_fn_of(reduce) == TJ_ADD && (elem.kind == TJ_FIXED || tj_is_float(elem))) {
        out->lanes =
            lower(w, reduce, &y, (tj_sum){x, .accum = elem, .interleave = 1, .alarm = TJ_NO_ALARM});
        return TJ_OK;
    }
    const int64_t terms = size_of(&y, TERM);
    x = terms_of(w, &y, has_own_step(reduce) ? x : tj_lanes_cells(&w->drafting, x, elem));
    if (terms <= x.count / terms && tj_fn_of(reduce) != TJ_MUL) { /* which rounds on the way */
        out->lanes = combine_in_turn(&w->drafting, reduce, x, terms);
        return TJ_OK;
    }
    TJ_TRY(tj_count_elements(w, reduce->in[0]));
    out->lanes = combine_pairs(&w->drafting, reduce, x, terms);
    return TJ_OK;
}

static bool has_weights(const tj_node *node)
{
    return node->op == &tj_op_fixed_dense || node->op == &tj_op_fixed_conv;
}

bool tj_is_whole_sum(const tj_node *node, tj_operand *const *in)
{
    if (node->op == &tj_op_contract)
        return tj_is_float(in[0]->tensor.elem) && !in[0]->tensor.blob != !in[1]->tensor.blob;
    if (has_weights(node)) {
        const tj_tensor *bias = node->input_count > TJ_DENSE_B ? &in[TJ_DENSE_B]->tensor : NULL;
        const tj_tensor *weights = &in[TJ_DENSE_W]->tensor;
        return weights->blob && !tj_is_wide(weights->elem) && weights->rank >= 2
               && (node->op == &tj_op_fixed_conv || weights->rank == 2)
               && (!bias || !bias->rank || tj_tensor_count(bias) == bias->dims[bias->rank - 1]);
    }
    if (node->op != &tj_op_fixed_sum && node->op != &tj_op_fixed_pool)
        return false;
    tj_elem accum = tj_attr_of(node, "accum")->elem;
    return (node->op == &tj_op_fixed_sum || tj_fn_of(node) == TJ_ADD)
           && (!tj_attr_int(node, "tree") || (accum.overflow == TJ_WRAP && !accum.saturation_bits));
}

static void lower_contraction(tj_walk *w, const tj_node *node, tj_operand *const *in,
                              tj_operand *out)
{
    bool is_swapped = in[0]->tensor.blob;
    layout y = {out->tensor, in[is_swapped]->tensor, in[!is_swapped]->tensor};
    for (int axis = 0; axis < y.space.rank; axis++) {
        y.space.dims[axis] = tj_max(y.terms.dims[axis], y.weights.dims[axis]);
        y.roles[axis] = tj_attr_axes(node, "axes") >> axis & 1 ? TERM
                        : y.weights.dims[axis] == 1            ? ROW
                        : y.terms.dims[axis] == 1              ? COLUMN
                                                               : GROUP;
    }
    out->lanes = lower(w, node, &y,
                       (tj_sum){in[is_swapped]->lanes, .accum = out->tensor.elem, .interleave = 1});
}

/* Every accumulator's terms are [rows, window, groups, inputs], and its weights are [window,
 * inputs, groups, columns]. The space takes the weights' order, so the terms are transposed. */
static layout accumulator_layout(tj_walk *w, const tj_node *node, tj_operand *x,
                                 const tj_tensor *weights, const tj_tensor *result)
{
    int64_t inputs = weights ? weights->dims[weights->rank - 2] : 1, channels = 1;
    int first = node->op == &tj_op_fixed_sum ? tj_attr_axis(node, "axis") + 1 : result->rank - 1;
    for (int axis = first; axis < result->rank; axis++)
        channels *= result->dims[axis];
    int64_t groups = node->op == &tj_op_fixed_conv ? tj_attr_int(node, "groups")
                     : weights                     ? 1
                                                   : channels;
    int64_t rows = tj_tensor_count(result) / channels, columns = channels / groups;
    int64_t window = x->lanes.count / (rows * groups * inputs);
    const tj_tensor terms = {.rank = 4, .dims = {rows, window, groups, inputs}};
    const rt_view transposed = tj_view_in(&terms, &terms, (int[]){0, 0, 2, 1});
    x->lanes = tj_lanes_viewed(&w->drafting, x->lanes, &transposed);
    layout y = {{.rank = 5, .dims = {rows, window, inputs, groups, columns}},
                {x->tensor.elem, 5, {rows, window, inputs, groups, 1}},
                .roles = {ROW, TERM, TERM, GROUP, COLUMN}};
    if (weights)
        y.weights =
            (tj_tensor){weights->elem, 5, {1, window, inputs, groups, columns}, weights->blob};
    return y;
}

tj_status tj_walk_sum(tj_walk *w, const tj_node *node, tj_operand *const *in, tj_operand *out)
{
    if (node->op == &tj_op_contract) {
        lower_contraction(w, node, in, out);
        return TJ_OK;
    }
    tj_operand x = {in[0]->tensor, tj_lanes_in(w, in[0])};
    x.tensor.blob = NULL;
    TJ_EACH_NODE(inner, node->body) {
        tj_operand image = x;
        if (inner->op == &tj_op_slide)
            TJ_TRY(tj_walk_node(w, inner, &(tj_operand *){&image}, &x));
    }
    bool has_bias = has_weights(node) && node->input_count > TJ_DENSE_B;
    tj_lanes bias = has_bias ? tj_lanes_in(w, in[TJ_DENSE_B]) : (tj_lanes){0};
    const layout y = accumulator_layout(
        w, node, &x, has_weights(node) ? &in[TJ_DENSE_W]->tensor : NULL, &out->tensor);
    out->lanes =
        lower(w, node, &y,
              (tj_sum){.terms = x.lanes,
                       .bias = has_bias ? &bias : NULL,
                       .bias_type = in[node->input_count - 1]->tensor.elem,
                       .accum = out->tensor.elem,
                       .interleave = has_weights(node) ? tj_attr_int(node, "interleave") : 1,
                       .alarm = tj_alarm_of(w, node)});
    return TJ_OK;
}
