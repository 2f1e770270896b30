/* Runs a design, and the float layers that it was made from, with every layer's result as an
 * output. What is seen becomes notes, so it stays with the design's text. */
#include <math.h>
#include <string.h>

#include "targets/fpga/evaluate.h"
#include "targets/fpga/fpga.h"
#include "targets/fpga/passes/probes.h"
#include "targets/fpga/passes/search.h"

enum { FEWEST_SAMPLES = 16, MOST_SAMPLES = 256, BLOCK_NUMBERS = 1 << 22 };
/* In multiplications: what a survey aims for, and the most that one sample may take. */
static const double WORK = 4e6, MOST_WORK = 3e7;

typedef struct {
    double low, high;
} range;

typedef struct {
    tj_arena *arena;
    tj_graph *design, *tapped;
    tj_values results; /* the first of each layer */
    range *ranges;     /* likewise */
    tj_nodes watched;  /* the casts and accumulators with a watch */
    int watch_count;
    int64_t *overflows; /* by watch */
} survey;

static bool is_layer(const tj_node *node)
{
    return node->output_count && node->out->type.elem.kind == TJ_FIXED && tj_note(node, "index");
}

/* A copy of a graph that has these values as its outputs. */
static tj_status tap(const tj_graph *graph, const tj_values *values, tj_graph **tapped)
{
    tj_builder b = tj_builder_for(*tapped = tj_graph_new(graph->module));
    b.verbatim = true;
    tj_value **copies = TJ_NEW(b.arena, tj_value *, graph->value_count);
    for (int i = 0; i < graph->inputs.count; i++)
        copies[graph->inputs.at[i]->id] =
            tj_input(&b, tj_input_name(graph, i), graph->inputs.at[i]->type);
    for (const tj_node *node = graph->first; node != graph->output && !b.status;
         node = node->next) {
        tj_value **operands = TJ_NEW(b.arena, tj_value *, node->input_count);
        for (int i = 0; i < node->input_count; i++)
            operands[i] = copies[node->in[i]->id];
        if (node->op != &tj_op_input && node->output_count)
            tj_clone(&b, node, operands, &copies[node->out->id]);
    }
    TJ_TRY(b.status);
    tj_value **outputs = TJ_NEW(b.arena, tj_value *, values->count);
    for (int i = 0; i < values->count; i++)
        outputs[i] = copies[values->at[i]->id];
    return tj_output(&b, outputs, NULL, values->count);
}

static tj_status begin(tj_graph *design, survey *s)
{
    *s = (survey){design->module->arena, design};
    TJ_EACH_NODE(node, design) {
        if (is_layer(node))
            TJ_PUSH(s->arena, s->results, node->out);
    }
    tj_nodes nodes = tj_all_nodes(design);
    for (int i = 0; i < nodes.count; i++) {
        const tj_attr *watch = tj_note(nodes.at[i], "watch");
        if (!watch || watch->kind != TJ_ATTR_INT || watch->i < 0 || watch->i > INT32_MAX - 1)
            continue;
        TJ_PUSH(s->arena, s->watched, nodes.at[i]);
        s->watch_count = (int)tj_max(s->watch_count, watch->i + 1);
    }
    s->overflows = TJ_NEW(s->arena, int64_t, s->watch_count);
    s->ranges = TJ_NEW(s->arena, range, s->results.count);
    for (int i = 0; i < s->results.count; i++)
        s->ranges[i] = (range){INFINITY, -INFINITY};
    return tap(design, &s->results, &s->tapped);
}

static void widen(range *r, const double *numbers, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        if (isfinite(numbers[i]))
            *r = (range){fmin(r->low, numbers[i]), fmax(r->high, numbers[i])};
}

static tj_status observe(survey *s, tj_arena *scratch, tj_probes data, double ***results)
{
    tj_sighting *sightings = TJ_NEW(scratch, tj_sighting, s->watch_count);
    *results = TJ_NEW(scratch, double *, s->results.count);
    tj_status status = tj_fpga_evaluate(scratch, s->tapped, data.count,
                                        (const double *const *)data.inputs, *results, sightings);
    if (status)
        return tj_fail(s->arena, "%s", status->message);
    for (int i = 0; i < s->results.count; i++)
        widen(&s->ranges[i], (*results)[i], data.count * tj_count(s->results.at[i])->number);
    for (int i = 0; i < s->watch_count; i++)
        s->overflows[i] += sightings[i].overflows;
    return TJ_OK;
}

static void note_range(tj_node *node, const char *low, const char *high, range r)
{
    if (r.low > r.high)
        return;
    tj_annotate(node, TJ_FLOAT(low, (float)r.low));
    tj_annotate(node, TJ_FLOAT(high, (float)r.high));
}

static void note_findings(const survey *s, int64_t samples, bool are_probes)
{
    for (int i = 0; i < s->results.count; i++) {
        tj_node *layer = s->results.at[i]->node;
        tj_annotate(layer, TJ_INT("samples", samples));
        tj_annotate(layer, TJ_INT("probes", are_probes));
        note_range(layer, "low", "high", s->ranges[i]);
    }
    for (tj_node **node = s->watched.at; node < s->watched.at + s->watched.count; node++) {
        int64_t *count = &s->overflows[tj_note(*node, "watch")->i];
        if (*count || tj_note(*node, "overflows"))
            tj_annotate(*node, TJ_INT("overflows", *count));
        *count = 0; /* casts may share a watch */
    }
}

/* Comparing with the floats. */

static bool leaves_its_layer(const tj_value *value)
{
    const char *name = value->node->layer;
    TJ_EACH_USE(use, value) {
        if (!name || !use->node->layer || !use->node->output_count
            || strcmp(use->node->layer, name) != 0)
            return true;
    }
    return false;
}

typedef struct {
    tj_values values;
    int taken;
} queue;

/* For each layer of the design, the same value among the floats, or null. A name's results come in
 * the same order in both. */
static tj_value **find_twins(const survey *s, const tj_graph *floats)
{
    tj_table by_name = {0};
    TJ_EACH_NODE(node, floats) {
        const char *name = tj_layer_of(node).name;
        for (int i = 0; node->op != &tj_op_input && i < node->output_count; i++) {
            if (node->out[i].blob || !leaves_its_layer(&node->out[i]))
                continue;
            queue **q = (queue **)tj_table_slot(s->arena, &by_name, name, strlen(name));
            *q = *q ? *q : TJ_NEW(s->arena, queue, 1);
            TJ_PUSH(s->arena, (*q)->values, &node->out[i]);
        }
    }
    tj_value **twins = TJ_NEW(s->arena, tj_value *, s->results.count);
    for (int i = 0; i < s->results.count; i++) {
        const tj_node *layer = s->results.at[i]->node;
        const char *name = tj_layer_of(layer).name;
        queue *q = layer->op == &tj_op_call ? tj_table_get(&by_name, name, strlen(name)) : NULL;
        if (q && q->taken < q->values.count) {
            twins[i] = q->values.at[q->taken];
            q->taken += layer->output_count;
        }
        for (int k = 0; layer->op != &tj_op_call && k < floats->inputs.count; k++)
            if (layer->input_count && layer->in[0] == s->design->inputs.at[k])
                twins[i] = floats->inputs.at[k];
        if (twins[i] && !tj_dims_equal(tj_shape(twins[i]), tj_shape(layer->out)))
            twins[i] = NULL;
    }
    return twins;
}

static void note_error(tj_node *layer, const double *got, const double *wanted, int64_t count)
{
    range real = {INFINITY, -INFINITY};
    double error = 0;
    widen(&real, wanted, count);
    for (int64_t i = 0; i < count; i++)
        error = isfinite(wanted[i]) ? fmax(error, fabs(got[i] - wanted[i])) : error;
    note_range(layer, "float_low", "float_high", real);
    tj_annotate(layer, TJ_FLOAT("error", (float)error));
}

static tj_status compare(const survey *s, tj_arena *scratch, const tj_graph *floats, tj_probes data,
                         double *const *got)
{
    tj_value **twins = find_twins(s, floats);
    tj_values found = {0};
    for (int i = 0; i < s->results.count; i++)
        if (twins[i])
            TJ_PUSH(s->arena, found, twins[i]);
    tj_graph *tapped;
    double **wanted = TJ_NEW(scratch, double *, found.count);
    TJ_TRY(tap(floats, &found, &tapped));
    TJ_TRY(tj_fpga_evaluate(scratch, tapped, data.count, (const double *const *)data.inputs, wanted,
                            NULL));
    for (int i = 0; i < s->results.count; i++)
        if (twins[i])
            note_error(s->results.at[i]->node, got[i], *wanted++,
                       data.count * tj_count(twins[i])->number);
    return TJ_OK;
}

static tj_status choose_data(tj_arena *scratch, const tj_graph *floats, int64_t count,
                             tj_probes *data)
{
    int64_t known;
    TJ_TRY(tj_count_samples(floats, &known));
    if (known) {
        count = tj_min(count, known);
        *data = tj_take_samples(scratch, floats, 0, (double)known / (double)count, count);
        return TJ_OK;
    }
    tj_config config;
    tj_hints *hints = TJ_NEW(scratch, tj_hints, floats->inputs.count);
    TJ_TRY(tj_config_read(floats->module, &config));
    for (int i = 0; i < floats->inputs.count; i++)
        TJ_TRY(tj_find_hints(floats->inputs.at[i], &hints[i]));
    *data = tj_make_probes(&config, floats, hints, count);
    return TJ_OK;
}

static void release(void *arena)
{
    tj_arena_release(arena);
}

static tj_arena *new_scratch(tj_arena *arena)
{
    tj_arena *scratch =
        tj_copy(arena, &(tj_arena){.on_exhausted = arena->on_exhausted}, sizeof *scratch);
    tj_defer(arena, release, scratch);
    return scratch;
}

static void clear(tj_arena *scratch)
{
    jmp_buf *on_exhausted = scratch->on_exhausted;
    tj_arena_release(scratch);
    *scratch = (tj_arena){.on_exhausted = on_exhausted};
}

static tj_status survey_both(tj_arena *scratch, const tj_graph *floats, tj_graph *design,
                             int64_t count)
{
    survey s;
    tj_probes data;
    double **results;
    TJ_TRY(choose_data(scratch, floats, count, &data));
    TJ_TRY(begin(design, &s));
    TJ_TRY(observe(&s, scratch, data, &results));
    note_findings(&s, data.count, !floats->module->samples);
    return compare(&s, scratch, floats, data, results);
}

void tj_fpga_survey(const tj_graph *floats, tj_graph *design)
{
    double work = tj_work_per_sample(floats);
    if (work > MOST_WORK || floats->inputs.count != design->inputs.count)
        return;
    tj_arena *scratch = new_scratch(design->module->arena);
    double count = fmin(fmax(WORK / fmax(work, 1), FEWEST_SAMPLES), MOST_SAMPLES);
    (void)survey_both(scratch, floats, design, (int64_t)count); /* a failure leaves no figures */
    clear(scratch);
}

tj_status tj_fpga_survey_samples(tj_graph *design)
{
    survey s;
    int64_t count, numbers = 1;
    TJ_TRY(tj_count_samples(design, &count));
    TJ_TRY(begin(design, &s));
    for (int i = 0; i < s.results.count; i++)
        numbers += tj_count(s.results.at[i])->number;
    tj_arena *scratch = new_scratch(s.arena);
    int64_t block = tj_max(BLOCK_NUMBERS / numbers, 1);
    for (int64_t first = 0; first < count; first += block) {
        tj_probes data = tj_take_samples(scratch, design, first, 1, tj_min(block, count - first));
        TJ_TRY(observe(&s, scratch, data, &(double **){0}));
        clear(scratch);
    }
    note_findings(&s, count, false);
    return TJ_OK;
}
