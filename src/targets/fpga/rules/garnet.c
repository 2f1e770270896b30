/* GarNet. Its input and output weights are multiplied together beforehand, so each aggregator needs
 * only the mean of its edge weights, and of the features weighted by them. */
#include "trijet/garnet.h"

#include <math.h>
#include <string.h>

#include "targets/fpga/rules/rules.h"
#include "targets/fpga/sample_graph.h"

enum { VERTEX = 0, AGGREGATOR = 1, LAST = 2 }; /* the axes of every tensor here */

typedef struct {
    tj_lowering *l;
    tj_garnet_types types;
    int64_t vertices, features, aggregators, filters;
    tj_signal x, count, edges;
    tj_value *is_counted;
    bool by_count;
} garnet;

static tj_signal shaped(const garnet *g, tj_signal x, int64_t vertices, int64_t aggregators,
                        int64_t last)
{
    return tj_moved(
        x, tj_reshape(g->l->b, x.value, TJ_NUMBERS(g->l->b->exprs, vertices, aggregators, last)));
}

static tj_signal one_of(const garnet *g, tj_signal x, int axis, int64_t which)
{
    tj_exprs *pool = g->l->b->exprs;
    return tj_moved(x,
                    tj_narrow(g->l->b, x.value, axis, tj_number(pool, which), tj_number(pool, 1)));
}

static tj_signal kept(const garnet *g, tj_signal x, tj_hw_type type, const char *role)
{
    return tj_is_stated(type) ? tj_cast_to(g->l, x, type.elem, role, true)
                              : tj_ready(g->l, &x, role);
}

static tj_signal times(const garnet *g, tj_signal x, tj_signal y)
{
    return tj_combine(g->l, TJ_MUL, x, y);
}

/* start + the terms along an axis, with the sum cast after each. */
static tj_signal sum_from(const garnet *g, tj_signal start, tj_signal terms, int axis,
                          tj_hw_type type, const char *role)
{
    if (!tj_is_stated(type))
        return kept(g,
                    tj_combine(g->l, TJ_ADD, start, tj_total(g->l, terms, 1U << axis, type, false)),
                    type, role);
    start = kept(g, start, type, role);
    for (int64_t i = 0; i < tj_dim(terms.value, axis)->number; i++)
        start = kept(g, tj_combine(g->l, TJ_ADD, start, one_of(g, terms, axis, i)), type, role);
    return start;
}

static tj_signal each_in(const garnet *g, tj_signal terms, tj_hw_type type)
{
    return tj_is_stated(type) ? kept(g, terms, type, NULL) : terms;
}

static tj_signal parameters(const garnet *g, tj_numbers_in numbers, const char *role,
                            bool are_whole)
{
    return tj_weights(g->l, &numbers, role, g->types.weight_type(&numbers, are_whole));
}

/* rows[i] W_output, as [i, aggregator, filter]. */
static tj_signal through_output(const garnet *g, tj_signal **in, int operand, const char *role)
{
    tj_builder *b = g->l->b;
    tj_numbers_in rows = tj_numbers_of(b, in[operand]->constant),
                  w = tj_numbers_of(b, in[TJ_GARNET_OUTPUT_W]->constant);
    int64_t inner = w.count / g->aggregators / g->filters,
            count = rows.count / inner * g->aggregators * g->filters;
    tj_numbers_in all = {TJ_NEW(b->arena, double, count), count,
                         TJ_NUMBERS(b->exprs, rows.count / inner, g->aggregators, g->filters)};
    for (int64_t at = 0; at < count; at++) {
        int64_t filter = at % g->filters, aggregator = at / g->filters % g->aggregators,
                row = at / g->filters / g->aggregators;
        for (int64_t i = 0; i < inner; i++)
            all.at[at] +=
                rows.at[row * inner + i] * w.at[(aggregator * inner + i) * g->filters + filter];
        all.at[at] = (float)all.at[at];
    }
    return parameters(g, all, role,
                      tj_quantizer_of(b->arena, g->l->node, TJ_GARNET_OUTPUT_W).encoding);
}

static void find_edges(garnet *g, tj_signal **in)
{
    tj_lowering *l = g->l;
    tj_signal w =
        parameters(g, tj_numbers_of(l->b, in[TJ_GARNET_DISTANCE_W]->constant), "weight", false);
    tj_signal start =
        parameters(g, tj_numbers_of(l->b, in[TJ_GARNET_DISTANCE_B]->constant), "bias", false);
    w = shaped(g, tj_moved(w, tj_move_axis(l->b, w.value, 0, 1)), 1, g->aggregators, g->features);
    tj_signal d = sum_from(g, shaped(g, start, 1, g->aggregators, 1),
                           each_in(g, times(g, g->x, w), g->types.distance), LAST,
                           g->types.distance, "distance");
    g->edges = g->types.edge_weights(l, d, g->types.edge_weight.elem);
    g->edges = tj_choose(l, g->is_counted, g->edges, tj_exactly(l, 0));
}

/* block / n, as the table that hls4ml has or as the true quotient. */
static tj_signal share_of_count(const garnet *g, int64_t block)
{
    tj_lowering *l = g->l;
    tj_signal n = tj_clamped(l, tj_rounded(l, g->count, 0, TJ_ROUND_DOWN), 0, (double)g->vertices);
    tj_numbers_in shares = {TJ_NEW(l->b->arena, double, g->vertices + 1), g->vertices + 1,
                            TJ_NUMBERS(l->b->exprs, g->vertices + 1)};
    for (int64_t i = 1; i <= g->vertices; i++)
        shares.at[i] =
            g->types.narrows ? floor((double)block / (double)i) : (double)block / (double)i;
    return tj_look_up(l, tj_weights(l, &shares, "norm", g->types.norm), n);
}

static tj_signal over(const garnet *g, tj_signal x, int64_t divisor)
{
    double share = 1 / (double)divisor;
    return times(g, x,
                 tj_weights(g->l, &(tj_numbers_in){&share, 1}, "factor", (tj_hw_type){TJ_AUTO}));
}

/* Sums of blocks of vertices are scaled down before they meet, so that they need few bits. */
static tj_signal mean_of(const garnet *g, tj_signal x, tj_hw_type type, const char *role)
{
    tj_lowering *l = g->l;
    int64_t blocks = g->types.blocks, block = g->vertices / blocks,
            last = tj_dim(x.value, LAST)->number;
    x = tj_total(l, shaped(g, x, blocks, block, g->aggregators * last), 1U << 1, type, false);
    if (tj_is_stated(type))
        x = tj_rounded(l, over(g, x, block), tj_fraction_bits(type.elem), TJ_ROUND_DOWN);
    x = shaped(g, tj_total(l, x, 1U << 0, type, false), 1, g->aggregators, last);
    if (!tj_is_stated(type)) {
        x = kept(g, x, type, role);
        return g->by_count ? times(g, x, share_of_count(g, 1)) : over(g, x, g->vertices);
    }
    return g->by_count
               ? times(g, x, share_of_count(g, block))
               : tj_rounded(l, over(g, x, blocks), tj_fraction_bits(type.elem), TJ_ROUND_DOWN);
}

static tj_signal mean_output(const garnet *g, tj_signal bias, tj_signal terms)
{
    if (!g->by_count) {
        tj_hw_type own = {g->types.narrows ? TJ_PLAIN : TJ_UNSTATED, bias.value->type.elem};
        bias = each_in(g, times(g, each_in(g, bias, g->types.aggr), g->count), g->types.aggr);
        bias = over(g, bias, g->vertices);
        if (tj_is_stated(own))
            bias =
                kept(g, tj_rounded(g->l, bias, tj_fraction_bits(g->types.aggr.elem), TJ_ROUND_DOWN),
                     own, NULL);
    }
    return sum_from(g, bias, terms, AGGREGATOR, g->types.result, "output");
}

static tj_signal vertex_outputs(const garnet *g, tj_signal bias, tj_signal base,
                                const char *collapse)
{
    tj_lowering *l = g->l;
    tj_signal y = sum_from(g, bias, each_in(g, times(g, g->edges, base), g->types.result),
                           AGGREGATOR, g->types.result, "output");
    y = tj_choose(l, g->is_counted, y, tj_exactly(l, 0));
    if (!strcmp(collapse, "max"))
        return tj_moved(y, tj_reduce(l->b, TJ_MAX, y.value, 1U << VERTEX));
    return strcmp(collapse, "sum") ? y : tj_total(l, y, 1U << VERTEX, (tj_hw_type){0}, false);
}

static void take_inputs(garnet *g, tj_signal **in)
{
    tj_lowering *l = g->l;
    g->x = shaped(g, tj_ready(l, in[TJ_GARNET_X], "input"), g->vertices, 1, g->features);
    g->count = shaped(g, tj_signal_of(l, in, TJ_GARNET_COUNT, "factor"), 1, 1, 1);
    tj_numbers_in places = {TJ_NEW(l->b->arena, double, g->vertices), g->vertices,
                            TJ_NUMBERS(l->b->exprs, g->vertices, 1, 1)};
    for (int64_t i = 0; i < g->vertices; i++)
        places.at[i] = (double)i + 1;
    g->is_counted = tj_test(l, TJ_LESS_EQUAL, tj_exact_constant(l, &places, NULL), g->count);
}

tj_signal tj_lower_garnet(tj_lowering *l, const tj_node *node, tj_signal **in,
                          tj_garnet_types types)
{
    garnet g = {l,
                types,
                tj_dim(node->in[0], 1)->number,
                tj_dim(node->in[0], 2)->number,
                tj_count(node->in[TJ_GARNET_DISTANCE_B])->number,
                tj_dim(node->out, -1)->number,
                .by_count = tj_attr_int(node, "mean_by_nvert")};
    take_inputs(&g, in);
    find_edges(&g, in);
    tj_hw_type as_input = {types.narrows ? TJ_PLAIN : TJ_UNSTATED, g.x.value->type.elem};
    tj_signal edge_means =
        kept(&g, mean_of(&g, g.edges, g.types.edge_weight_aggr, "edge_weight_aggr"),
             g.types.edge_weight, "edge_mean");
    tj_signal means =
        kept(&g, mean_of(&g, each_in(&g, times(&g, g.x, g.edges), as_input), g.types.aggr, "aggr"),
             g.types.aggr, "aggr");
    means = shaped(&g, tj_moved(means, tj_move_axis(l->b, means.value, LAST, 0)), g.features,
                   g.aggregators, 1);
    tj_signal start = times(&g, edge_means, through_output(&g, in, TJ_GARNET_INPUT_B, "bias"));
    tj_signal base =
        sum_from(&g, start, times(&g, means, through_output(&g, in, TJ_GARNET_INPUT_W, "weight")),
                 0, g.types.aggr, "aggr");
    tj_signal bias = shaped(
        &g, parameters(&g, tj_numbers_of(l->b, in[TJ_GARNET_OUTPUT_B]->constant), "bias", false), 1,
        1, g.filters);
    const char *collapse = tj_attr_of(node, "collapse")->text;
    tj_signal y = strcmp(collapse, "mean") ? vertex_outputs(&g, bias, base, collapse)
                                           : mean_output(&g, bias, times(&g, edge_means, base));
    if (tj_is_stated(types.result))
        y = kept(&g, y, g.types.result, "output");
    return tj_moved(y,
                    tj_reshape(l->b, y.value, tj_dims_for_one(l->b->exprs, tj_shape(node->out))));
}

static tj_hw_type chosen_weight_type(const tj_numbers_in *numbers, bool are_whole)
{
    (void)numbers;
    return (tj_hw_type){are_whole ? TJ_AUTO : TJ_UNSTATED};
}

static tj_signal tabulated_edge_weights(tj_lowering *l, tj_signal distance, tj_elem type)
{
    (void)type;
    distance = tj_clamped(l, distance, -8, 8); /* where the weight has long been 0 */
    tj_signal square = tj_combine(l, TJ_MUL, distance, distance);
    square = tj_ready(l, &square, "square");
    return tj_tabulate(l, tj_combine(l, TJ_SUB, tj_exactly(l, 0), square),
                       (tj_curve){&tj_op_map[TJ_EXP]}, "edge_weight");
}

static tj_signal lower_garnet(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    tj_garnet_types types = {tj_stated(l, "edge_weight"),
                             tj_stated(l, "edge_weight_aggr"),
                             tj_stated(l, "aggr"),
                             tj_stated(l, "norm"),
                             .blocks = 1,
                             .weight_type = chosen_weight_type,
                             tabulated_edge_weights};
    return tj_lower_garnet(l, node, in, types);
}

tj_rule tj_garnet_rule(const tj_node *node)
{
    bool has_weights = node->op == &tj_op_garnet && tj_equals(tj_dim(node->out, 0), 1);
    for (int i = TJ_GARNET_INPUT_W; has_weights && i < node->input_count; i++)
        has_weights = node->in[i]->blob;
    return has_weights ? lower_garnet : NULL;
}
