/* Passes on what stands around attention, so that one formula covers how exporters write it. */
#include "ir/view.h"
#include "jets/jets.h"
#include "passes/passes.h"

static bool is_scores(const tj_value *x)
{
    bool is_scaled = tj_is(x, &tj_op_map[TJ_MUL]) || tj_is(x, &tj_op_map[TJ_DIV]);
    return tj_is(is_scaled ? x->node->in[x->node->in[0]->blob != NULL] : x, &tj_op_matmul);
}

static bool is_private_sum(const tj_value *x)
{
    return tj_is(x, &tj_op_map[TJ_ADD]) && x->use_count == 1 && !tj_has_stated_type(x->node);
}

/* Finds the terms of softmax((scores + bias) + mask), in that order. */
static bool find_terms(const tj_node *softmax, tj_value **terms)
{
    const tj_value *sum = softmax->in[0];
    for (int i = 0; i < 4 && is_private_sum(sum) && sum->type.elem.kind <= TJ_F64; i++) {
        const tj_value *inner = sum->node->in[i / 2];
        if (!is_private_sum(inner))
            continue;
        terms[0] = inner->node->in[i % 2];
        terms[1] = inner->node->in[!(i % 2)];
        terms[2] = sum->node->in[!(i / 2)];
        if (is_scores(terms[0]) && !is_scores(terms[1]) && !is_scores(terms[2])
            && tj_type_equal(&terms[0]->type, &sum->type))
            return true;
    }
    return false;
}

static bool has_two_masks(const tj_node *softmax)
{
    return find_terms(softmax, (tj_value *[3]){0});
}

static tj_status merge_masks(tj_builder *b, tj_node *softmax)
{
    tj_value *terms[3] = {0};
    find_terms(softmax, terms);
    return tj_set_operand(b, softmax, 0, tj_add(b, terms[0], tj_add(b, terms[1], terms[2])));
}

const tj_pass tj_pass_merge_masks = {
    .name = "merge-masks",
    .summary = "Adds a bias and a mask to each other, and then to the scores of attention.",
    .root = &tj_op_softmax,
    .match = has_two_masks,
    .transform = merge_masks,
};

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
    /* Each run checks that there are as many values as keys, so one size can stand for both. */
    tj_expr length = tj_dim(sdpa->in[TJ_SDPA_K], -2);
    bool lengths_differ = length != tj_dim(sdpa->in[TJ_SDPA_V], -2);
    in[TJ_SDPA_V].shape.at[in[TJ_SDPA_V].shape.count - 2] = length;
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
    return lengths_differ || in[TJ_SDPA_Q].factor != 1 || in[TJ_SDPA_K].factor != 1;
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
    tj_value *in[TJ_SDPA_SECOND_MASK + 1];
    for (int i = 0; i < sdpa->input_count; i++)
        in[i] = i < TJ_SDPA_MASK ? value_of(b, readings[i]) : sdpa->in[i];
    double scale =
        tj_attr_float(sdpa, "scale") * readings[TJ_SDPA_Q].factor * readings[TJ_SDPA_K].factor;
    tj_args args = {in, sdpa->input_count,
                    TJ_WITH(TJ_FLOAT("scale", scale), *tj_attr_of(sdpa, "causal"),
                            *tj_attr_of(sdpa, "guard"), *tj_attr_of(sdpa, "fill"),
                            *tj_attr_of(sdpa, "hides"))};
    return tj_replace(b, sdpa, tj_remake(b, sdpa, args));
}

const tj_pass tj_pass_simplify_attention = {
    .name = "simplify-attention",
    .summary = "Moves factors on queries and keys into the scale, and shares repeated key heads.",
    .root = &tj_op_sdpa,
    .match = can_simplify_attention,
    .transform = simplify_attention,
};
