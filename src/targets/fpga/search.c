/* The precision search. Each trial lowers the graph and emulates it. The first ones see how large
 * each value gets; then all knobs are turned down together, and then one at a time, the costliest
 * first, while a budget of work lasts. Nothing depends on a clock, so the result is repeatable. */
#include "targets/fpga/search.h"

#include <math.h>
#include <stdlib.h>

#include "targets/fpga/evaluate.h"
#include "targets/fpga/probes.h"
#include "targets/fpga/sample_graph.h"

enum {
    SPARE_BITS = 13, /* that knobs start with, beyond what the tolerance itself takes */
    MORE_EFFORT = 8, /* bits, for a model that magnifies errors beyond those */
    MOST_EFFORT = 40,
    STEP_BACK = 2, /* bits from the joint limit, which leaves single knobs some error to spend */
    FEWEST_PROBES = 32,
    MOST_PROBES = 256,
    MOST_SAMPLES = 4096,
    SMALLEST_SPREAD = 256, /* a group is judged by at least the whole spread over this */
};
/* The share of the tolerance that is used; the rest is for data that was not seen. */
static const double MARGIN = 0.5;
/* In multiplications. A user who gives samples has asked for a search, and gets a longer one. */
static const double MOST_WORK = 1e9, TRIAL_WORK = 3e7, SETUP_WORK = 3e6, BUDGET = 3e8,
                    SAMPLED_BUDGET = 6e9;

typedef struct {
    const tj_config *config;
    const tj_graph *graph;
    tj_knobs *knobs;
    tj_arena *arena, *scratch;
    int64_t sample_count;
    tj_probes probes;
    double **expected, **spreads; /* by output and element */
    double **excused;             /* likewise: the error that no knob can take away */
    double trial_work, work;
    double error; /* of the latest trial, as a share of the spread */
} search;

static double work_per_sample(const tj_graph *graph)
{
    double work = 0;
    TJ_EACH_NODE(node, graph) {
        double count =
            node->output_count && !node->out->blob ? (double)tj_count(node->out)->number : 0;
        work += 8 * count;
        if (node->op == &tj_op_dense || node->op == &tj_op_conv)
            work +=
                count
                * (double)tj_over(tj_count(node->in[TJ_DENSE_W]), tj_dim(node->out, -1))->number;
        if (node->op == &tj_op_scan)
            work += (double)tj_attr_dims(node, "steps")->at[0]->number
                    * work_per_sample(node->regions[0]);
    }
    return work;
}

static void release(void *arena)
{
    tj_arena_release(arena);
}

static void clear_scratch(search *s)
{
    tj_arena_release(s->scratch);
    *s->scratch = (tj_arena){.on_exhausted = s->arena->on_exhausted};
}

static tj_status keep(const search *s, tj_status status)
{
    return status ? tj_fail(s->arena, "%s", status->message) : TJ_OK;
}

/* The fixed-point graph for the knobs as they are, in scratch memory. */
static tj_status build(search *s, tj_graph **fixed, int *watch_count)
{
    clear_scratch(s);
    tj_builder b = tj_builder_for(*fixed = tj_graph_new(tj_module_new(s->scratch)));
    tj_lowering l = {.config = *s->config, .knobs = s->knobs, .b = &b};
    l.config.arena = s->scratch;
    for (int i = 0; i < s->graph->inputs.count; i++) {
        tj_type type = s->graph->inputs.at[i]->type;
        type.shape = tj_dims_for_one(b.exprs, &type.shape);
        tj_input(&b, NULL, type);
    }
    tj_value **results = TJ_NEW(s->scratch, tj_value *, s->graph->output->input_count);
    tj_lower_graph(&l, s->graph, results);
    *watch_count = l.watch_count;
    return keep(s,
                b.status ? b.status : tj_output(&b, results, NULL, s->graph->output->input_count));
}

static int64_t output_size(const search *s, int output)
{
    return tj_count(s->graph->output->in[output])->number * s->probes.count;
}

static tj_status emulate(search *s, double ***outputs)
{
    tj_graph *fixed;
    TJ_TRY(build(s, &fixed, &(int){0}));
    *outputs = TJ_NEW(s->scratch, double *, s->graph->output->input_count);
    s->work += s->trial_work;
    return keep(s, tj_fpga_evaluate(s->scratch, fixed, s->probes.count,
                                    (const double *const *)s->probes.inputs, *outputs, NULL));
}

static double miss(const search *s, double *const *outputs, int output, int64_t at)
{
    double error = fabs(outputs[output][at] - s->expected[output][at]) / s->spreads[output][at];
    return isfinite(error) ? error : 0; /* the float model has no answer there */
}

static tj_status passes(search *s, bool *result)
{
    double **outputs, allowed = MARGIN * s->config->tolerance;
    TJ_TRY(emulate(s, &outputs));
    *result = true;
    for (int i = 0; i < s->graph->output->input_count; i++)
        for (int64_t at = 0; at < output_size(s, i) && *result; at++)
            *result = miss(s, outputs, i, at) <= fmax(allowed, s->excused[i][at] + allowed / 2);
    return TJ_OK;
}

/* With every knob at its most: what error is left comes from stated types, or from jumps. */
static tj_status measure_floor(search *s)
{
    double **outputs;
    TJ_TRY(emulate(s, &outputs));
    s->error = 0;
    for (int i = 0; i < s->graph->output->input_count; i++)
        for (int64_t at = 0; at < output_size(s, i); at++)
            s->error = fmax(s->error, s->excused[i][at] = miss(s, outputs, i, at));
    return TJ_OK;
}

static double spread_of(const double *values, int64_t count)
{
    double low = INFINITY, high = -INFINITY;
    for (int64_t i = 0; i < count; i++) {
        low = isfinite(values[i]) ? fmin(low, values[i]) : low;
        high = isfinite(values[i]) ? fmax(high, values[i]) : high;
    }
    return high > low ? high - low : fmax(fabs(isfinite(high) ? high : 1), 0x1p-20);
}

static tj_status run_float_model(search *s)
{
    int count = s->graph->output->input_count;
    s->expected = TJ_NEW(s->arena, double *, count);
    s->spreads = TJ_NEW(s->arena, double *, count);
    s->excused = TJ_NEW(s->arena, double *, count);
    TJ_TRY(tj_fpga_evaluate(s->arena, s->graph, s->probes.count,
                            (const double *const *)s->probes.inputs, s->expected, NULL));
    for (int i = 0; i < count; i++) {
        int64_t size = output_size(s, i), each = size / s->probes.group_count;
        double least = spread_of(s->expected[i], size) / SMALLEST_SPREAD, spread = 0;
        s->spreads[i] = TJ_NEW(s->arena, double, size);
        s->excused[i] = TJ_NEW(s->arena, double, size);
        for (int64_t at = 0; at < size; at++) {
            spread = at % each ? spread : fmax(spread_of(s->expected[i] + at, each), least);
            s->spreads[i][at] = spread;
        }
    }
    return TJ_OK;
}

/* Sizes come from all of the samples, a block at a time. */
static tj_status observe(search *s)
{
    tj_graph *fixed;
    int watch_count;
    s->knobs->is_observing = true;
    TJ_TRY(build(s, &fixed, &watch_count));
    s->knobs->is_observing = false;
    tj_arena *block = TJ_NEW(s->arena, tj_arena, 1);
    tj_defer(s->arena, release, block);
    for (int64_t first = 0; !first || first < s->sample_count; first += s->probes.count) {
        tj_arena_release(block);
        *block = (tj_arena){.on_exhausted = s->arena->on_exhausted};
        tj_probes data = s->sample_count
                             ? tj_take_samples(block, s->graph, first, 1,
                                               tj_min(s->probes.count, s->sample_count - first))
                             : s->probes;
        tj_sighting *sightings = TJ_NEW(block, tj_sighting, watch_count);
        TJ_TRY(keep(
            s, tj_fpga_evaluate(block, fixed, data.count, (const double *const *)data.inputs,
                                TJ_NEW(block, double *, fixed->output->input_count), sightings)));
        for (tj_knob **knob = s->knobs->all.at; knob < s->knobs->all.at + s->knobs->all.count;
             knob++) {
            const tj_sighting *seen = (*knob)->watch >= 0 ? &sightings[(*knob)->watch] : NULL;
            if (seen)
                (*knob)->seen = fmax((*knob)->seen, fmax(-seen->low, seen->high));
        }
    }
    return TJ_OK;
}

static void drop_from_all(search *s, int bits)
{
    for (int i = 0; i < s->knobs->all.count; i++)
        s->knobs->all.at[i]->dropped = bits;
}

static tj_status turn_together(search *s, int *bits)
{
    int good = 0, bad = s->knobs->effort;
    while (bad - good > 1) {
        bool is_good;
        int middle = (good + bad) / 2;
        drop_from_all(s, middle);
        TJ_TRY(passes(s, &is_good));
        *(is_good ? &good : &bad) = middle;
    }
    drop_from_all(s, *bits = good);
    return TJ_OK;
}

typedef struct {
    tj_knob *knob;
    int place, stride; /* a stride of 0: it is as low as it goes */
} candidate;

static int costliest_first(const void *a, const void *b)
{
    const candidate *x = a, *y = b;
    return x->knob->cost != y->knob->cost ? (x->knob->cost < y->knob->cost) * 2 - 1
                                          : x->place - y->place;
}

/* A knob that gives up bits freely is asked for more at a time. */
static tj_status turn_one(search *s, candidate *c, int round)
{
    tj_knob *knob = c->knob;
    const tj_knob before = *knob;
    int bits = (int)tj_min(knob->idle + c->stride, knob->room);
    bool is_good = false;
    knob->dropped += bits;
    TJ_TRY(bits > before.idle ? passes(s, &is_good) : TJ_OK);
    if (is_good) {
        c->stride = round >= STEP_BACK + 1 ? 2 : 1;
        return TJ_OK;
    }
    *knob = before;
    c->stride /= 2;
    return TJ_OK;
}

static tj_status turn_singly(search *s, int together, double budget)
{
    int count = s->knobs->all.count;
    candidate *candidates = TJ_NEW(s->arena, candidate, count);
    for (int i = 0; i < count; i++)
        candidates[i] = (candidate){s->knobs->all.at[i], i, 1};
    qsort(candidates, (size_t)count, sizeof *candidates, costliest_first);
    bool is_good = false, can_step_back = budget - s->work > 2 * STEP_BACK * count * s->trial_work;
    drop_from_all(s, can_step_back ? (int)tj_max(together - STEP_BACK, 0) : together);
    TJ_TRY(passes(s, &is_good));
    if (!is_good) {
        drop_from_all(s, together);
        TJ_TRY(passes(s, &is_good));
    }
    const tj_listener *listener = s->graph->module->listener;
    for (int round = 0, left = count; left && s->work < budget; round++) {
        left = 0;
        for (candidate *c = candidates; c < candidates + count && s->work < budget; c++) {
            TJ_TRY(c->stride ? turn_one(s, c, round) : TJ_OK);
            left += c->stride > 0;
            if (listener && listener->should_stop && listener->should_stop(listener->context))
                return tj_fail(s->arena, "the search for precision was stopped");
        }
        tj_module_report(s->graph->module, "choosing precision", count - left, count);
    }
    return TJ_OK;
}

/* More effort is kept only if it helps: an error from stated types stays whatever is done. */
static tj_status find_effort(search *s)
{
    TJ_TRY(measure_floor(s));
    while (s->error > MARGIN * s->config->tolerance / 2
           && s->knobs->effort + MORE_EFFORT <= MOST_EFFORT) {
        double before = s->error;
        s->knobs->effort += MORE_EFFORT;
        if (measure_floor(s) || s->error > before / 2) {
            s->knobs->effort -= MORE_EFFORT;
            return measure_floor(s);
        }
    }
    return TJ_OK;
}

tj_status tj_search_precision(const tj_config *config, const tj_graph *graph, tj_knobs *knobs)
{
    tj_arena *arena = graph->module->arena;
    search s = {config, graph, knobs, arena, TJ_NEW(arena, tj_arena, 1)};
    tj_defer(arena, release, s.scratch);
    double work = work_per_sample(graph);
    TJ_TRY(tj_count_samples(graph, &s.sample_count));
    knobs->effort =
        (int)tj_min(SPARE_BITS + tj_max(1 - tj_magnitude(config->tolerance), 1), MOST_EFFORT);
    knobs->input_sizes = s.sample_count ? tj_sample_sizes(graph) : NULL;
    TJ_TRY(build(&s, &(tj_graph *){0}, &(int){0}));
    bool has_choices = false;
    for (int i = 0; i < knobs->all.count; i++)
        has_choices |= knobs->all.at[i]->room > 0;
    if (!has_choices && (!s.sample_count || work > TRIAL_WORK))
        return TJ_OK;
    if (work > MOST_WORK)
        return tj_fail(arena,
                       "one sample takes some %.1g operations, and types are chosen only up to "
                       "%.1g: state them",
                       work, MOST_WORK);

    double affordable =
        fmax(TRIAL_WORK / fmax(work, 1), work > TRIAL_WORK ? FEWEST_PROBES / 4 : FEWEST_PROBES);
    int64_t count =
        (int64_t)fmin(affordable * (s.sample_count ? 8 : 1),
                      s.sample_count ? (double)tj_min(s.sample_count, MOST_SAMPLES) : MOST_PROBES);
    s.probes = s.sample_count
                   ? tj_take_samples(arena, graph, 0, (double)s.sample_count / (double)count, count)
                   : tj_make_probes(config, graph, count);
    s.trial_work = SETUP_WORK + work * (double)s.probes.count;
    TJ_TRY(run_float_model(&s));
    TJ_TRY(observe(&s));
    TJ_TRY(find_effort(&s));
    if (s.error > config->tolerance && (s.sample_count || config->has_tolerance)
        && !config->as_hls4ml)
        tj_module_warn(
            graph->module,
            "the error on the %s reaches %.2g of the outputs' spread, above the "
            "tolerance of %g, and more bits in the types that are not stated do not help",
            s.sample_count ? "samples" : "probes", s.error, config->tolerance);
    int together = 0;
    TJ_TRY(has_choices ? turn_together(&s, &together) : TJ_OK);
    TJ_TRY(has_choices ? turn_singly(&s, together, s.sample_count ? SAMPLED_BUDGET : BUDGET)
                       : TJ_OK);
    clear_scratch(&s);
    return TJ_OK;
}
