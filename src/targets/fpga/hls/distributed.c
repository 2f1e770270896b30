/* Distributed arithmetic: a product with constant weights as a graph of two-input adders, each of
 * the width that it needs. Where the accumulator rounds or saturates each term, the graph gives the
 * single products, and they are added in their order. */
#include <math.h>
#include <stdlib.h>

#include "targets/fpga/hls/layer.h"

enum { SPARE_LEVELS = 2 };

typedef struct {
    long double low, high; /* in steps of a product */
    int depth;
} node;

typedef struct {
    tj_hls_design *design;
    tj_text code;
    int fraction; /* of a product, and of every node */
    TJ_VEC(node) nodes;
} graph_text;

static const char *type_for(const graph_text *g, long double low, long double high)
{
    int width;
    frexpl(fmaxl(high, -low - 1) * (1 + 0x1p-56L), &width);
    width = (int)tj_max(1, width + (low < 0));
    return tj_hls_plain_type(g->design, width, width - g->fraction, low >= 0);
}

static const char *shifted(const graph_text *g, const char *type, tj_addend a)
{
    const char *cast = tj_format(g->design->arena, "nnet::cast<%s>(n%d)", type, a.node);
    return a.shift ? tj_format(g->design->arena, "(%s << %d)", cast, a.shift) : cast;
}

/* The new node leaves out the shift that both have, and a sign that both have. */
static tj_addend add_pair(graph_text *g, tj_addend a, tj_addend b)
{
    if (a.is_negative && !b.is_negative)
        return add_pair(g, b, a);
    tj_addend sum = {g->nodes.count, (int)tj_min(a.shift, b.shift), a.is_negative};
    bool subtracts = a.is_negative != b.is_negative;
    node x = g->nodes.at[a.node], y = g->nodes.at[b.node];
    a.shift -= sum.shift;
    b.shift -= sum.shift;
    node result = {ldexpl(x.low, a.shift) + ldexpl(subtracts ? -y.high : y.low, b.shift),
                   ldexpl(x.high, a.shift) + ldexpl(subtracts ? -y.low : y.high, b.shift),
                   1 + (int)tj_max(x.depth, y.depth)};
    const char *type = type_for(g, result.low, result.high);
    tj_print(&g->code, "    const %s n%d = %s %c %s;\n", type, sum.node, shifted(g, type, a),
             subtracts ? '-' : '+', shifted(g, type, b));
    TJ_PUSH(g->design->arena, g->nodes, result);
    return sum;
}

static tj_addend take_earliest(const graph_text *g, tj_addends *sum)
{
    int best = 0;
    for (int i = 1; i < sum->count; i++)
        if (g->nodes.at[sum->at[i].node].depth < g->nodes.at[sum->at[best].node].depth)
            best = i;
    tj_addend taken = sum->at[best];
    sum->at[best] = sum->at[--sum->count];
    return taken;
}

static void add_to_output(graph_text *g, tj_addends sum, int64_t output)
{
    while (sum.count > 1) {
        tj_addend first = take_earliest(g, &sum), pair = add_pair(g, first, take_earliest(g, &sum));
        sum.at[sum.count++] = pair;
    }
    if (!sum.count)
        return;
    const node *n = &g->nodes.at[sum.at->node];
    long double reach = ldexpl(fmaxl(n->high, -n->low), sum.at->shift);
    tj_print(&g->code, "    sums[%" PRId64 "] = sums[%" PRId64 "] + nnet::cast<accum_T>(%s%s);\n",
             output, output, sum.at->is_negative ? "-" : "",
             shifted(g, type_for(g, -reach, reach), *sum.at));
}

static void add_inputs(graph_text *g, int count, tj_elem x, int weight_fraction)
{
    long double top = ldexpl(1, x.width - !x.is_unsigned);
    node input = {x.is_unsigned ? 0 : -top, top - 1};
    const char *type = type_for(g, input.low, input.high);
    const char *roomy =
        tj_hls_plain_type(g->design, x.width + abs(weight_fraction),
                          x.integer + (int)tj_max(0, -weight_fraction), x.is_unsigned);
    for (int i = 0; i < count; i++) {
        tj_print(&g->code, "    const %s n%d = nnet::cast<%s>(data[%d]) %s %d;\n", type, i, roomy,
                 i, weight_fraction < 0 ? "<<" : ">>", abs(weight_fraction));
        TJ_PUSH(g->design->arena, g->nodes, input);
    }
}

const char *tj_hls_write_adders(tj_hls_layer *layer, const tj_node *product, const tj_weight *terms,
                                int64_t term_count, int64_t input_count)
{
    tj_arena *arena = layer->arena;
    tj_elem x = product->in[TJ_DENSE_X]->type.elem, accum = product->out->type.elem;
    int weight_fraction = tj_fraction_bits(product->in[TJ_DENSE_W]->type.elem);
    graph_text g = {layer->design, {arena}, tj_fraction_bits(x) + weight_fraction};
    bool is_exact = accum.overflow == TJ_WRAP && !accum.saturation_bits
                    && tj_fraction_bits(accum) >= g.fraction;
    tj_weight *weights = TJ_NEW(arena, tj_weight, term_count);
    double *spans = TJ_NEW(arena, double, input_count);
    for (int64_t i = 0; i < term_count; i++)
        weights[i] =
            (tj_weight){terms[i].input, is_exact ? terms[i].output : (int)i, terms[i].value};
    for (int64_t i = 0; i < input_count; i++)
        spans[i] = ldexp(1, x.width) - 1;
    int outputs = (int)(is_exact ? tj_hls_channels(product->out) : term_count);
    tj_matrix matrix = {(int)input_count, outputs, (int)term_count, weights, spans, 2,
                        SPARE_LEVELS};
    tj_adder_graph graph = tj_solve_adders(arena, &matrix);
    add_inputs(&g, matrix.input_count, x, weight_fraction);
    for (int i = 0; i < graph.shared.count; i++)
        add_pair(&g, graph.shared.at[i].at[0], graph.shared.at[i].at[1]);
    for (int i = 0; i < outputs; i++)
        add_to_output(&g, graph.outputs[i], is_exact ? i : terms[i].output);
    const char *name = tj_hls_name(layer->design, tj_format(arena, "adders%d", layer->index));
    tj_print(&layer->design->parameters,
             "template <class CONFIG_T, class data_T, class accum_T, class bias_T>\n"
             "void %s(const data_T data[], accum_T sums[], const bias_T biases[])\n{\n"
             "#pragma HLS FUNCTION_INSTANTIATE variable=biases\n"
             "#pragma HLS ARRAY_PARTITION variable=biases complete\n"
             "#pragma HLS PIPELINE II=1\n"
             "    nnet::start_sums<CONFIG_T>(sums, biases);\n%s}\n",
             name, tj_string(&g.code));
    return name;
}
