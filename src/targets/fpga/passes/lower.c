/* The walk: each run of nodes from one layer becomes a call, and its results get their types. */
#include <string.h>

#include "targets/fpga/hls4ml/arithmetic.h"
#include "targets/fpga/passes/lower.h"
#include "targets/fpga/sample_graph.h"
#include "trijet/quantizers.h"

enum { RESULT_KNOBS = 1 << 16 }; /* the first serial of a node's knobs that are not its rule's */

tj_rule tj_rule_for(const tj_config *config, const tj_node *node)
{
    static tj_rule (*const families[])(const tj_node *) = {tj_quantizer_rule, tj_product_rule,
                                                           tj_table_rule,     tj_map_rule,
                                                           tj_movement_rule,  tj_garnet_rule};
    tj_rule rule = config->as_hls4ml ? tj_hls4ml_rule(node) : NULL;
    for (int i = 0; !rule && i < TJ_COUNT(families); i++)
        rule = families[i](node);
    if (!rule && node->op == &tj_op_softmax)
        return tj_lower_softmax;
    return !rule && node->op == &tj_op_scan ? tj_lower_scan : rule;
}

static void lower_node(tj_lowering *l, const tj_node *node, tj_signal *signals)
{
    tj_signal **in = TJ_NEW(l->b->arena, tj_signal *, node->input_count);
    for (int i = 0; i < node->input_count; i++) {
        in[i] = &signals[node->in[i]->id];
        if (node->in[i]->blob)
            *in[i] = (tj_signal){.constant = node->in[i]};
    }
    tj_rule rule = tj_rule_for(&l->config, node);
    if (!rule)
        tj_reject(l->b, "%s cannot be made in hardware", node->op->name);
    if (!rule || l->b->status)
        return;
    l->node = node;
    l->serial = l->also.count = 0;
    tj_signal first = rule(l, node, in);
    for (int i = 0; i < node->output_count && !l->b->status; i++)
        signals[node->out[i].id] = i ? l->also.at[i - 1] : first;
}

void tj_lower_region(tj_lowering *l, const tj_graph *region, const tj_signal *in,
                     tj_signal *results)
{
    tj_lowering outer = *l;
    tj_signal *signals = TJ_NEW(l->b->arena, tj_signal, region->value_count);
    for (int i = 0; i < region->inputs.count; i++)
        signals[region->inputs.at[i]->id] = in[i];
    l->is_in_loop = true;
    l->also = (__typeof__(l->also)){0};
    TJ_EACH_NODE(node, region) {
        if (tj_is_computed(node))
            lower_node(l, node, signals);
    }
    l->node = region->output;
    l->serial = 0;
    for (int i = 0; i < region->output->input_count && !l->b->status; i++) {
        const tj_value *result = region->output->in[i];
        tj_numbers_in numbers = result->blob ? tj_numbers_of(l->b, result) : (tj_numbers_in){0};
        results[i] =
            result->blob ? tj_weights(l, &numbers, "state", (tj_hw_type){0}) : signals[result->id];
    }
    outer.watch_count = l->watch_count;
    *l = outer;
}

/* A stated type is honoured. Without one, only what is raw is rounded. */
static tj_signal finish(tj_lowering *l, const tj_value *result, tj_signal x)
{
    bool is_quantized = tj_is_quantizer(result->node);
    l->node = result->node;
    l->serial = RESULT_KNOBS + (int)(result - result->node->out);
    tj_hw_type type = l->config.as_hls4ml ? tj_hls4ml_result_type(l, result, x)
                                          : tj_config_type(&l->config, &l->layer, "result",
                                                           is_quantized ? TJ_BY_NAME : TJ_ANYWHERE);
    if (!tj_is_stated(type))
        return tj_settled(l, x);
    if (x.encoding == TJ_XNOR && type.elem.width == 1) /* as hls4ml's files spell that type */
        return x;
    if (type.encoding == TJ_XNOR)
        return tj_sign_of(l, tj_test(l, TJ_LESS, x, tj_exactly(l, 0)));
    x = tj_cast_to(l, x, type.elem, "result", !is_quantized || type.elem.overflow == TJ_WRAP);
    x.encoding = type.encoding;
    return x;
}

typedef struct {
    tj_lowering *l;
    tj_signal *signals;    /* by value */
    bool *feeds_quantizer; /* likewise */
    int *layer_of_value;   /* likewise: the number of the run that makes it */
    int *entered;          /* likewise: the number of the latest run that took it in */
    int run_count, next_index;
    tj_table indices;
} walk;

static bool leaves(const walk *w, const tj_value *value)
{
    TJ_EACH_USE(use, value) {
        if (!use->node->output_count || w->layer_of_value[use->node->out->id] != w->run_count)
            return true;
    }
    return false;
}

/* The layer's own place in the model, unless a part of it took that already. */
static int claim_index(walk *w, int wanted)
{
    void **slot = tj_table_slot(w->l->b->arena, &w->indices, &wanted, sizeof wanted);
    bool is_free = wanted && !*slot;
    *slot = w;
    return is_free ? wanted : w->next_index++;
}

static void describe(walk *w, tj_node *node)
{
    const tj_lowering *l = w->l;
    tj_annotate(node, TJ_TEXT("class", l->layer.class_name));
    if (l->layer.kind != tj_find_kind(l->layer.class_name))
        tj_annotate(node, TJ_TEXT("kind", l->layer.kind->name));
    tj_annotate(node, TJ_INT("index", claim_index(w, l->layer.index)));
    tj_annotate(node, TJ_INT("reuse", tj_config_number(&l->config, &l->layer, "ReuseFactor", 1)));
    tj_annotate(node, TJ_INT("trace", tj_config_number(&l->config, &l->layer, "Trace", 0)));
}

/* Sets up `l` for a run of nodes, and says whether they only move data. */
static bool enter_layer(walk *w, const tj_nodes *nodes)
{
    tj_lowering *l = w->l;
    bool only_moves = true, has_table = false;
    l->layer = tj_layer_of(nodes->at[0]);
    l->feeds_quantizer = false;
    l->inferred = (tj_hw_type){TJ_UNSTATED};
    w->run_count++;
    for (tj_node **node = nodes->at; node < nodes->at + nodes->count; node++) {
        bool moves = (tj_read_of(*node) && !(*node)->in[0]->blob)
                     || ((*node)->op == &tj_op_identity && tj_is_kind(&l->layer, "Reshape"));
        l->layer = only_moves && !moves ? tj_layer_of(*node) : l->layer;
        only_moves &= moves;
        has_table |= tj_table_rule(*node) || (*node)->op == &tj_op_softmax || tj_garnet_rule(*node);
        for (int i = 0; i < (*node)->output_count; i++) {
            w->layer_of_value[(*node)->out[i].id] = w->run_count;
            l->feeds_quantizer |= w->feeds_quantizer[(*node)->out[i].id];
        }
    }
    l->is_exact = l->feeds_quantizer || (l->is_quantized && !has_table && !l->config.has_tolerance);
    return only_moves;
}

static void lower_layer(walk *w, const tj_nodes *nodes)
{
    tj_lowering *l = w->l;
    tj_builder *outer = l->b;
    bool only_moves = enter_layer(w, nodes);
    outer->layer = l->layer.name;
    tj_builder inner = tj_begin_region(outer);
    l->b = &inner;
    tj_values operands = {0}, results = {0};
    TJ_VEC(const tj_value *) taken = {0}, given = {0};
    for (tj_node **node = nodes->at; node < nodes->at + nodes->count; node++) {
        for (tj_value **in = (*node)->in; in < (*node)->in + (*node)->input_count; in++) {
            int id = (*in)->id;
            if ((*in)->blob || w->layer_of_value[id] == w->run_count
                || w->entered[id] == w->run_count)
                continue;
            w->entered[id] = w->run_count;
            TJ_PUSH(inner.arena, taken, *in);
            TJ_PUSH(inner.arena, operands, w->signals[id].value);
            w->signals[id].value = tj_input(&inner, NULL, w->signals[id].value->type);
        }
        lower_node(l, *node, w->signals);
    }
    for (tj_node **node = nodes->at; node < nodes->at + nodes->count && !inner.status; node++) {
        for (const tj_value *out = (*node)->out; out < (*node)->out + (*node)->output_count;
             out++) {
            if (!leaves(w, out))
                continue;
            tj_signal *signal = &w->signals[out->id];
            *signal = only_moves ? *signal : finish(l, out, *signal);
            TJ_PUSH(inner.arena, given, out);
            TJ_PUSH(inner.arena, results, signal->value);
        }
    }
    inner.status = tj_wrap(inner.status, "layer \"%s\"", l->layer.name);
    tj_graph *region = tj_end_region(outer, &inner, results.at, results.count);
    tj_node *call =
        tj_make(outer, &tj_op_call, (tj_args){operands.at, operands.count, .regions = &region});
    l->b = outer;
    if (!call)
        return;
    describe(w, call);
    for (int i = 0; i < taken.count; i++)
        w->signals[taken.at[i]->id].value = operands.at[i];
    for (int i = 0; i < given.count; i++) {
        w->signals[given.at[i]->id].value = &call->out[i];
        call->out[i].origin.tensor = given.at[i]->origin.order ? NULL : given.at[i]->origin.tensor;
    }
}

static bool quantizes(const tj_node *node)
{
    bool found = tj_is_quantizer(node) || node->op == &tj_op_map[TJ_ROUND];
    for (int i = 0; i < node->op->region_count; i++) {
        TJ_EACH_NODE(inner, node->regions[i])
            found |= quantizes(inner);
    }
    return found;
}

static void survey(walk *w, const tj_graph *graph)
{
    for (const tj_node *node = graph->last; node; node = node->previous) {
        bool feeds = quantizes(node);
        for (int i = 0; i < node->output_count; i++)
            feeds |= w->feeds_quantizer[node->out[i].id];
        for (int i = 0; i < node->input_count; i++)
            w->feeds_quantizer[node->in[i]->id] |= feeds;
        for (int i = 0; i < node->output_count && node->op->region_count; i++)
            w->feeds_quantizer[node->out[i].id] |= feeds;
        w->l->is_quantized |= feeds || tj_note(node, "quantizer");
        w->next_index = (int)tj_max(w->next_index, tj_layer_of(node).index + 1);
    }
}

static void lower_inputs(walk *w, const tj_graph *graph)
{
    tj_lowering *l = w->l;
    for (int i = 0; i < graph->inputs.count && !l->b->status; i++) {
        const tj_value *input = graph->inputs.at[i];
        l->layer = tj_layer_of(input->node);
        l->b->layer = l->layer.name;
        l->node = input->node;
        l->serial = 0;
        l->is_exact = l->is_quantized;
        w->signals[input->id] = tj_lower_input(l, input, l->b->graph->inputs.at[i], i);
        describe(w, w->signals[input->id].value->node);
    }
}

void tj_lower_graph(tj_lowering *l, const tj_graph *graph, tj_value **results)
{
    tj_builder *b = l->b;
    int count = graph->value_count;
    walk w = {l, TJ_NEW(b->arena, tj_signal, count), TJ_NEW(b->arena, bool, count),
              TJ_NEW(b->arena, int, count), TJ_NEW(b->arena, int, count)};
    tj_nodes all = {0}, run = {0};
    TJ_EACH_NODE(node, graph) { /* listed first, as the new nodes may go into the same graph */
        if (tj_is_computed(node))
            TJ_PUSH(b->arena, all, node);
    }
    survey(&w, graph);
    lower_inputs(&w, graph);
    for (int i = 0; i < all.count && !b->status; i++) {
        TJ_PUSH(b->arena, run, all.at[i]);
        if (i + 1 == all.count || !tj_same_layer(all.at[i], all.at[i + 1])) {
            lower_layer(&w, &run);
            run.count = 0;
        }
    }
    for (int i = 0; i < graph->output->input_count; i++) {
        const tj_value *output = graph->output->in[i];
        if (output->blob)
            tj_reject(b, "output \"%s\" is a constant", tj_output_name(graph, i));
        b->layer = output->node->layer;
        results[i] = b->status ? NULL : tj_cast(b, w.signals[output->id].value, output->type.elem);
    }
}
