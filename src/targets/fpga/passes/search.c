/* The precision search. Each trial lowers the graph and emulates it. The first ones see how large
 * each value gets; then all knobs are turned down together, and then in ever smaller groups, the
 * costliest first, while a budget of work lasts. Nothing depends on a clock, so the result is
 * repeatable. */
#include "targets/fpga/passes/search.h"

#include <math.h>
#include <stdlib.h>

#include "targets/fpga/evaluate.h"
#include "targets/fpga/passes/lower.h"
#include "targets/fpga/passes/probes.h"
#include "targets/fpga/sample_graph.h"

enum {
    SPARE_BITS = 13, /* that knobs start with, beyond what the tolerance itself takes */
    MORE_EFFORT = 8, /* bits, for a model that magnifies errors beyond those */
    MOST_EFFORT = 40,
    FEWEST_TRIALS = 30, /* with which it is worth holding error back for single knobs */
    FEWEST_PROBES = 32,
    MOST_PROBES = 256,
    FEWEST_SAMPLES = 32, /* that are trusted to stand for all data */
    MOST_SAMPLES = 4096,
};
/* The share of the tolerance that is used; the rest is for data that was not seen. */
static const double MARGIN = 0.5;
static const double TOGETHER_SHARE = 0.3; /* of that, for turning all knobs alike */
/* In multiplications. A user who gives samples has asked for a search, and gets a longer one. */
static const double MOST_WORK = 1e9, TRIAL_WORK = 3e7, SETUP_WORK = 3e6, BUDGET = 4e8,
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
    double trial_work, work, budget;
    double allowed; /* the error of a trial that passes */
    double error;   /* of the latest trial, as a share of the spread */
    int64_t misses; /* the elements whose error is large enough to want more effort */
    bool is_quantized;
} search;

double tj_work_per_sample(const tj_graph *graph)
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
                    * tj_work_per_sample(node->regions[0]);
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
    s->is_quantized = l.is_quantized;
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
    double **outputs, allowed = s->allowed;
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
    s->misses = 0;
    for (int i = 0; i < s->graph->output->input_count; i++)
        for (int64_t at = 0; at < output_size(s, i); at++) {
            s->error = fmax(s->error, s->excused[i][at] = miss(s, outputs, i, at));
            s->misses += s->excused[i][at] > MARGIN * s->config->tolerance / 2;
        }
    return TJ_OK;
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
        s->spreads[i] = tj_judged_spreads(s->arena, &s->probes, s->expected[i], output_size(s, i));
        s->excused[i] = TJ_NEW(s->arena, double, output_size(s, i));
    }
    return TJ_OK;
}

static void note_sizes(tj_knobs *knobs, const tj_sighting *sightings, bool is_scale)
{
    for (int i = 0; i < knobs->all.count; i++) {
        tj_knob *knob = knobs->all.at[i];
        if (knob->watch < 0)
            continue;
        double size = fmax(-sightings[knob->watch].low, sightings[knob->watch].high);
        knob->seen = fmax(knob->seen, size);
        if (is_scale && size > 0 && (knob->least_seen == 0 || size < knob->least_seen))
            knob->least_seen = size;
    }
}

/* Sizes come from all of the samples, a block at a time, or from each scale of probes. */
static tj_status observe(search *s)
{
    tj_graph *fixed;
    int watch_count;
    s->knobs->is_observing = true;
    TJ_TRY(build(s, &fixed, &watch_count));
    s->knobs->is_observing = false;
    tj_arena *block = TJ_NEW(s->arena, tj_arena, 1);
    tj_defer(s->arena, release, block);
    int64_t each = s->probes.count / s->probes.group_count;
    for (int64_t first = 0; first < tj_max(s->sample_count, s->probes.count); first += each) {
        tj_arena_release(block);
        *block = (tj_arena){.on_exhausted = s->arena->on_exhausted};
        tj_probes data =
            s->sample_count > each
                ? tj_take_samples(block, s->graph, first, 1, tj_min(each, s->sample_count - first))
                : tj_group_of(block, s->graph, &s->probes, (int)(first / each));
        tj_sighting *sightings = TJ_NEW(block, tj_sighting, watch_count);
        TJ_TRY(keep(
            s, tj_fpga_evaluate(block, fixed, data.count, (const double *const *)data.inputs,
                                TJ_NEW(block, double *, fixed->output->input_count), sightings)));
        note_sizes(s->knobs, sightings, s->probes.group_count > 1);
    }
    return TJ_OK;
}

static void drop_from_all(search *s, int bits)
{
    for (int i = 0; i < s->knobs->all.count; i++)
        s->knobs->all.at[i]->dropped = bits;
}

static tj_status turn_together(search *s)
{
    int good = 0, bad = s->knobs->effort;
    while (bad - good > 1) {
        bool is_good;
        int middle = (good + bad) / 2;
        drop_from_all(s, middle);
        TJ_TRY(passes(s, &is_good));
        *(is_good ? &good : &bad) = middle;
    }
    drop_from_all(s, good);
    return build(s, &(tj_graph *){0}, &(int){0}); /* so that each knob knows its room */
}

typedef struct {
    tj_knob *knob, before;
    int place;
    bool is_stuck; /* at the present stride */
} candidate;

static int costliest_first(const void *a, const void *b)
{
    const candidate *x = a, *y = b;
    if (x->is_stuck != y->is_stuck)
        return x->is_stuck - y->is_stuck;
    return x->knob->cost != y->knob->cost ? (x->knob->cost < y->knob->cost) * 2 - 1
                                          : x->place - y->place;
}

/* Takes bits from a group of knobs at once, or failing that from each half, and so on. */
static tj_status turn_group(search *s, candidate *group, int count, int bits)
{
    const tj_listener *listener = s->graph->module->listener;
    if (listener && listener->should_stop && listener->should_stop(listener->context))
        return tj_fail(s->arena, "the search for precision was stopped");
    if (s->work > s->budget)
        return TJ_OK;
    for (candidate *c = group; c < group + count; c++) {
        c->before = *c->knob;
        c->knob->dropped += (int)tj_min(c->knob->idle + bits, c->knob->room);
    }
    bool is_good;
    TJ_TRY(passes(s, &is_good));
    if (is_good)
        return TJ_OK;
    for (candidate *c = group; c < group + count; c++)
        *c->knob = c->before;
    group->is_stuck = count == 1;
    TJ_TRY(count > 1 ? turn_group(s, group, count / 2, bits) : TJ_OK);
    return count > 1 ? turn_group(s, group + count / 2, count - count / 2, bits) : TJ_OK;
}

static tj_status turn_by(search *s, candidate *all, int bits, double least_cost)
{
    int count = s->knobs->all.count;
    for (int i = 0; i < count; i++)
        all[i].is_stuck = all[i].knob->cost < least_cost;
    while (s->work <= s->budget) {
        int left = 0;
        for (candidate *c = all; c < all + count; c++) {
            c->is_stuck |= c->knob->room <= c->knob->idle;
            left += !c->is_stuck;
        }
        if (!left)
            break;
        qsort(all, (size_t)count, sizeof *all, costliest_first);
        TJ_TRY(turn_group(s, all, left, bits));
        tj_module_report(s->graph->module, "choosing precision",
                         (int)fmin(s->work / s->budget * 100, 99), 100);
    }
    return TJ_OK;
}

/* Long strides may spend only part of the error, or the first knobs would leave the rest none. The
 * last of it goes to the knobs that save most. */
static tj_status turn_down(search *s)
{
    static const struct {
        int bits;
        double error, cost; /* shares of what is allowed, and of the highest */
    } stages[] = {{4, 0.4, 0}, {2, 0.6, 0}, {1, 1, 1.0 / 8}, {1, 1, 0}};
    double highest = 0;
    for (int i = 0; i < s->knobs->all.count; i++)
        highest = fmax(highest, s->knobs->all.at[i]->cost);
    int count = s->knobs->all.count;
    candidate *all = TJ_NEW(s->arena, candidate, count);
    for (int i = 0; i < count; i++)
        all[i] = (candidate){s->knobs->all.at[i], .place = i};
    bool can_refine = s->budget > FEWEST_TRIALS * s->trial_work;
    s->allowed = MARGIN * s->config->tolerance * (can_refine ? TOGETHER_SHARE : 1);
    TJ_TRY(turn_together(s));
    for (int i = 0; i < TJ_COUNT(stages); i++) {
        s->allowed = MARGIN * s->config->tolerance * (can_refine ? stages[i].error : 1);
        TJ_TRY(turn_by(s, all, stages[i].bits, stages[i].cost * highest));
    }
    return TJ_OK;
}

/* More effort is kept only if it helps: an error from stated types stays whatever is done. So does
 * one from an overflow, which may be the largest, and hide many that effort takes away. */
static tj_status find_effort(search *s)
{
    TJ_TRY(measure_floor(s));
    while (s->misses && s->knobs->effort + MORE_EFFORT <= MOST_EFFORT) {
        double error = s->error;
        int64_t misses = s->misses;
        bool was_strained = s->knobs->is_strained;
        s->knobs->effort += MORE_EFFORT;
        s->knobs->is_strained = true;
        if (measure_floor(s) || (s->error > error / 2 && s->misses > misses * 3 / 4)) {
            s->knobs->effort -= MORE_EFFORT;
            s->knobs->is_strained = was_strained;
            return measure_floor(s);
        }
    }
    return TJ_OK;
}

static tj_status choose_probes(search *s, double work)
{
    double affordable =
        fmax(TRIAL_WORK / fmax(work, 1), work > TRIAL_WORK ? FEWEST_PROBES / 4 : FEWEST_PROBES);
    int64_t count = (int64_t)fmin(affordable, MOST_PROBES), known = s->sample_count;
    if (!known) {
        s->probes = tj_make_probes(s->config, s->graph, s->knobs->hints, count);
        return TJ_OK;
    }
    double largest = 0;
    for (int i = 0; i < s->graph->inputs.count; i++)
        largest = fmax(largest, s->knobs->input_sizes[i]);
    if (largest == 0)
        return tj_fail(s->arena, "the samples are all zero, so no types can be chosen from them");
    int64_t taken = (int64_t)fmin(affordable * 8, (double)tj_min(known, MOST_SAMPLES));
    s->probes = tj_take_samples(s->arena, s->graph, 0, (double)known / (double)taken, taken);
    if (known < FEWEST_SAMPLES && count > known)
        tj_add_neighbours(s->arena, s->graph, s->knobs->hints, count, &s->probes);
    return TJ_OK;
}

tj_status tj_search_precision(const tj_config *config, const tj_graph *graph, tj_knobs *knobs)
{
    tj_arena *arena = graph->module->arena;
    search s = {config, graph, knobs, arena, TJ_NEW(arena, tj_arena, 1)};
    tj_defer(arena, release, s.scratch);
    double work = tj_work_per_sample(graph);
    TJ_TRY(tj_count_samples(graph, &s.sample_count));
    knobs->effort =
        (int)tj_min(SPARE_BITS + tj_max(1 - tj_magnitude(config->tolerance), 1), MOST_EFFORT);
    knobs->hints = TJ_NEW(arena, tj_hints, graph->inputs.count);
    for (int i = 0; i < graph->inputs.count; i++)
        TJ_TRY(tj_find_hints(graph->inputs.at[i], &knobs->hints[i]));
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

    TJ_TRY(choose_probes(&s, work));
    s.trial_work = SETUP_WORK + work * (double)s.probes.count;
    TJ_TRY(run_float_model(&s));
    TJ_TRY(observe(&s));
    TJ_TRY(find_effort(&s));
    if (s.error > config->tolerance && (s.sample_count || config->has_tolerance)
        && !config->as_hls4ml)
        tj_module_warn(
            graph->module,
            "the error on the %s reaches %.2g of the outputs' spread, above the "
            "tolerance of %g, %s",
            s.sample_count ? "samples" : "probes", s.error, config->tolerance,
            s.is_quantized
                ? "because of stated types, or because rounding an input moves a quantizer "
                  "by a step: give each input a Precision that holds your data"
                : "and more bits in the types that are not stated do not help");
    s.budget = s.work + (s.sample_count ? SAMPLED_BUDGET : BUDGET);
    TJ_TRY(has_choices ? turn_down(&s) : TJ_OK);
    clear_scratch(&s);
    return TJ_OK;
}
