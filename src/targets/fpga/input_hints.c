/* Follows an input through the operators that move its elements or map them by x * a + b, by
 * computing those on three constants. */
#include "targets/fpga/input_hints.h"

#include <math.h>

#include "codegen/access.h"
#include "ir/links.h"
#include "trijet/garnet.h"
#include "trijet/ops.h"
#include "trijet/quantizers.h"

enum { MOST_VISITS = 4096, FARTHEST_USER = 12 };
/* The number of the input's element that each one comes from, and what 0 and 1 have become. */
enum { SOURCES, AT_ZERO, AT_ONE, TRACERS };

typedef struct {
    tj_builder b;
    tj_hints *hints;
    int visits;
} walk;

static tj_value *filled(walk *w, const tj_value *like, double first, double step)
{
    int64_t count = tj_count(like)->number;
    double *numbers = TJ_NEW(w->b.arena, double, count);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = first + step * (double)i;
    return tj_constant_from(&w->b, TJ_ELEM(TJ_F64), *tj_shape(like), numbers);
}

static bool has_other_variables(const tj_use *use)
{
    for (int i = 0; i < use->node->input_count; i++)
        if (i != use->operand && !use->node->in[i]->blob)
            return true;
    return false;
}

static bool is_affine(const tj_use *use)
{
    const tj_op *op = use->node->op;
    return (op == &tj_op_map[TJ_ADD] || op == &tj_op_map[TJ_SUB] || op == &tj_op_map[TJ_MUL]
            || (op == &tj_op_map[TJ_DIV] && !use->operand))
           && !has_other_variables(use)
           && tj_count(use->node->out) == tj_count(use->node->in[use->operand]);
}

static bool moves(const tj_use *use)
{
    const tj_node *node = use->node;
    return node->op == &tj_op_concat
           || (!use->operand && !has_other_variables(use)
               && (tj_read_of(node) || node->op == &tj_op_gather));
}

/* The other parts of a concat count as zeros. */
static tj_value *among_other_parts(walk *w, const tj_use *use, tj_value *tracer)
{
    const int axis = tj_attr_axis(use->node, "axis");
    int64_t others[2] = {0}; /* before it, and after */
    for (int i = 0; i < use->node->input_count; i++)
        others[i > use->operand] += i == use->operand ? 0 : tj_dim(use->node->in[i], axis)->number;
    return tj_computed(&w->b, tj_pad_axis(&w->b, tracer, axis, tj_number(w->b.exprs, others[0]),
                                          tj_number(w->b.exprs, others[1]), 0));
}

static tj_value *passed_through(walk *w, const tj_use *use, tj_value *tracer)
{
    const tj_node *node = use->node;
    if (node->op == &tj_op_concat)
        return among_other_parts(w, use, tracer);
    tj_value **operands = TJ_NEW(w->b.arena, tj_value *, node->input_count);
    for (int i = 0; i < node->input_count; i++) {
        if (i == use->operand) {
            operands[i] = tracer;
            continue;
        }
        tj_tensor constant = tj_tensor_of(node->in[i]);
        double *numbers = TJ_NEW(w->b.arena, double, tj_tensor_count(&constant));
        for (int64_t at = 0; at < tj_tensor_count(&constant); at++)
            numbers[at] = tj_tensor_at(&constant, at);
        operands[i] = tj_constant_from(&w->b, is_affine(use) ? TJ_ELEM(TJ_F64) : constant.elem,
                                       *tj_shape(node->in[i]), numbers);
    }
    return tj_compute(&w->b, node, operands);
}

static int64_t choices_in(const tj_use *use)
{
    const tj_node *node = use->node;
    if (node->op == &tj_op_garnet && use->operand == TJ_GARNET_COUNT)
        return tj_dim(node->in[TJ_GARNET_X], 1)->number + 1;
    return node->op == &tj_op_gather && use->operand == 1
               ? tj_dim(node->in[0], tj_attr_axis(node, "axis"))->number
               : 0;
}

/* By channel: the size of a product's results, if each channel weighed as much and had size 1. */
static double *gains_in(walk *w, const tj_use *use, int64_t *channels)
{
    const tj_node *node = use->node;
    bool is_product =
        node->op == &tj_op_dense || node->op == &tj_op_conv || node->op == &tj_op_matmul;
    const tj_value *weights = is_product && !use->operand ? node->in[TJ_DENSE_W] : NULL;
    bool is_known = weights && weights->blob && tj_rank(weights) >= 2;
    bool is_by_channel = is_known && tj_dim(weights, -2) == tj_dim(node->in[0], -1);
    *channels = is_by_channel ? tj_max(tj_dim(weights, -2)->number, 1) : 1;
    double *gains = TJ_NEW(w->b.arena, double, *channels);
    if (is_known) {
        tj_tensor tensor = tj_tensor_of(weights);
        int64_t columns = tj_dim(weights, -1)->number;
        for (int64_t at = 0, count = tj_tensor_count(&tensor); at < count; at++)
            gains[at / columns % *channels] +=
                pow(tj_tensor_at(&tensor, at), 2) * (double)*channels / (double)columns;
    }
    for (int64_t i = 0; i < *channels; i++)
        gains[i] = fmax(sqrt(gains[i]), 1);
    return gains;
}

/* Of several uses, the one with the fewest positions counts, or else the most sensitive. */
static void take_hints(walk *w, const tj_use *use, tj_value *const *tracers)
{
    int64_t choices = choices_in(use), channels;
    const double *gains = gains_in(w, use, &channels), *sources = tracers[SOURCES]->blob->data;
    const double *zero = tracers[AT_ZERO]->blob->data, *one = tracers[AT_ONE]->blob->data;
    for (int64_t at = 0, count = tj_count(tracers[SOURCES])->number; at < count; at++) {
        double slope = one[at] - zero[at];
        if (!isnormal(slope)) /* it is padding, or from elsewhere */
            continue;
        tj_hint *old = &w->hints->at[(int64_t)sources[at]];
        tj_hint new = {-zero[at] / slope, 1 / slope / gains[at % channels], choices};
        if (choices ? !old->choices || choices < old->choices
                    : !old->choices && (old->scale == 0 || fabs(new.scale) < fabs(old->scale)))
            *old = new;
    }
}

static void follow(walk *w, const tj_value *value, tj_value *const *tracers, int depth)
{
    TJ_EACH_USE(use, value) {
        const tj_node *node = use->node;
        bool keeps = node->op == &tj_op_identity
                     || (node->op == &tj_op_map[TJ_CAST] && node->out->type.elem.kind != TJ_BOOL);
        if (w->b.status || w->visits++ > MOST_VISITS)
            return;
        if (!depth || !(keeps || is_affine(use) || moves(use))) {
            take_hints(w, use, tracers);
            continue;
        }
        tj_value *next[TRACERS];
        bool is_known = true;
        for (int i = 0; i < TRACERS; i++) {
            next[i] = keeps                            ? tracers[i]
                      : i == SOURCES && is_affine(use) ? tj_constant_from(
                            &w->b, TJ_ELEM(TJ_F64), *tj_shape(node->out), tracers[i]->blob->data)
                                                       : passed_through(w, use, tracers[i]);
            is_known &= next[i] && next[i]->blob;
        }
        if (is_known)
            follow(w, node->out, next, depth - 1);
    }
}

tj_status tj_find_hints(const tj_value *input, tj_hints *hints)
{
    walk w = {tj_builder_for(tj_graph_new(input->node->graph->module)), hints};
    int64_t count = tj_count(input)->number;
    *hints = (tj_hints){TJ_NEW(w.b.arena, tj_hint, count)};
    tj_value *tracers[TRACERS];
    for (int i = 0; i < TRACERS; i++)
        tracers[i] = filled(&w, input, i == AT_ONE, i == SOURCES);
    follow(&w, input, tracers, FARTHEST_USER);
    while (w.b.graph->last) /* or many inputs would each keep a copy of what joins them */
        tj_erase(w.b.graph->last);
    bool are_plain = true, has_positions = false;
    for (const tj_hint *hint = hints->at; hint < hints->at + count; hint++) {
        double last = hint->centre + hint->scale * (double)(hint->choices - 1);
        if (hint->choices)
            hints->reach = fmax(hints->reach, fmax(fabs(hint->centre), fabs(last)));
        has_positions |= hint->choices > 0;
        are_plain &= hint->scale == 0 || (hint->choices && hint->scale == 1 && hint->centre == 0);
    }
    hints->are_all_positions = are_plain && has_positions;
    return w.b.status;
}
