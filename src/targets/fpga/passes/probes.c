#include "targets/fpga/passes/probes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "targets/fpga/passes/lower.h"

enum { SCALES = 4, PADDED_EVERY = 4 };
enum {
    HINTED_SCALES = 2, /* that follow the others, where those miss what the model expects */
    WIDEST_SPREAD = 8, /* a group is judged by at most this times the spread of its middle half */
};
static const double SMALLEST_SCALE = 0.25;
static const double SMALLEST_SPREAD = 1e-3; /* of the outputs' size, where they barely vary */

static int64_t size_of(const tj_graph *graph, int input)
{
    return tj_count(graph->inputs.at[input])->number;
}

tj_status tj_count_samples(const tj_graph *graph, int64_t *count)
{
    const tj_tensor *samples = graph->module->samples;
    tj_arena *arena = graph->module->arena;
    *count = 0;
    for (int i = 0; samples && i < graph->inputs.count; i++) {
        int64_t elements = tj_tensor_count(&samples[i]), size = tj_max(size_of(graph, i), 1);
        if (!elements || elements % size || (i && elements / size != *count))
            return tj_fail(arena, "the samples of input \"%s\" hold %lld numbers, not %s of %lld",
                           tj_input_name(graph, i), (long long)elements,
                           i ? tj_format(arena, "%lld samples", (long long)*count) : "some samples",
                           (long long)size);
        *count = elements / size;
    }
    return TJ_OK;
}

double *tj_sample_sizes(const tj_graph *graph)
{
    const tj_tensor *samples = graph->module->samples;
    double *sizes = TJ_NEW(graph->module->arena, double, graph->inputs.count);
    for (int i = 0; i < graph->inputs.count; i++)
        for (int64_t at = 0, count = tj_tensor_count(&samples[i]); at < count; at++)
            sizes[i] = fmax(sizes[i], fabs(tj_tensor_at(&samples[i], at)));
    return sizes;
}

tj_probes tj_take_samples(tj_arena *arena, const tj_graph *graph, int64_t first, double step,
                          int64_t count)
{
    tj_probes probes = {count, 1, TJ_NEW(arena, double *, graph->inputs.count)};
    for (int i = 0; i < graph->inputs.count; i++) {
        int64_t size = size_of(graph, i);
        probes.inputs[i] = TJ_NEW(arena, double, count *size);
        for (int64_t sample = 0; sample < count; sample++) {
            int64_t from = (first + (int64_t)((double)sample * step)) * size;
            for (int64_t at = 0; at < size; at++)
                probes.inputs[i][sample * size + at] =
                    tj_tensor_at(&graph->module->samples[i], from + at);
        }
    }
    return probes;
}

/* In [0, 1), and the same on every machine. */
static double uniform(uint64_t *counter)
{
    ++*counter;
    return ldexp((double)(tj_hash(counter, sizeof *counter, 0) >> 11), -53);
}

/* Nearly normal, with a deviation of 1. */
static double bell(uint64_t *counter)
{
    double sum = 0;
    for (int i = 0; i < 3; i++)
        sum += uniform(counter);
    return 2 * sum - 3;
}

/* Each element moves by about half its usual size, within what the samples reach. */
static void shake(double *x, int64_t size, int64_t known, int64_t count, const tj_hints *hints,
                  uint64_t *counter)
{
    double low = 0, high = 0;
    for (int64_t at = 0; at < known * size; at++) {
        low = fmin(low, x[at]);
        high = fmax(high, x[at]);
    }
    for (int64_t at = 0; at < size; at++) {
        double power = 0;
        bool is_whole = true;
        for (int64_t sample = 0; sample < known; sample++) {
            double value = x[sample * size + at];
            power += value * value / (double)known;
            is_whole &= value == floor(value);
        }
        for (int64_t sample = known; sample < count; sample++) {
            double value = x[sample % known * size + at];
            value += hints->at[at].choices ? 0 : sqrt(power) / 2 * bell(counter);
            value = fmin(fmax(value, low), high);
            x[sample * size + at] = is_whole ? round(value) : (float)value;
        }
    }
}

void tj_add_neighbours(tj_arena *arena, const tj_graph *graph, const tj_hints *hints, int64_t count,
                       tj_probes *samples)
{
    uint64_t counter = 0;
    for (int i = 0; i < graph->inputs.count; i++) {
        int64_t size = size_of(graph, i);
        double *all = TJ_NEW(arena, double, count *size);
        samples->inputs[i] =
            memcpy(all, samples->inputs[i], (size_t)(samples->count * size) * sizeof *all);
        shake(all, size, samples->count, count, &hints[i], &counter);
    }
    samples->count = count;
}

/* A position that arithmetic makes is taken from the middle of its interval. */
static double some_position(tj_hint hint, tj_domain domain, uint64_t *counter)
{
    double position = floor(uniform(counter) * (double)hint.choices);
    bool is_whole = domain.is_whole || (hint.scale == 1 && hint.centre == floor(hint.centre));
    return hint.centre + hint.scale * (position + (is_whole ? 0 : 0.5));
}

/* Noise on a level for each channel, so that averages differ between samples too. */
static void fill_sample(double *x, const tj_value *input, const tj_hints *hints, tj_domain domain,
                        double scale, bool is_hinted, uint64_t *counter)
{
    int64_t size = tj_count(input)->number, channels = tj_dim(input, -1)->number;
    uint64_t levels = *counter;
    *counter += 3 * (uint64_t)channels;
    for (int64_t at = 0; at < size; at++) {
        tj_hint hint = hints->at[at];
        double level = bell(&(uint64_t){levels + 3 * (uint64_t)(at % channels)});
        double value = scale * (0.8 * bell(counter) + 0.6 * level);
        if (hint.choices)
            value = some_position(hint, domain, counter);
        else if (domain.is_whole)
            value = floor(domain.low + uniform(counter) * (domain.high - domain.low + 1));
        else if (is_hinted)
            value = hint.centre + hint.scale * value;
        x[at] = (float)fmin(fmax(domain.low < 0 ? value : fabs(value), domain.low), domain.high);
    }
}

/* Whether some input is expected in a region that is too small, or too far out, for noise to find.
 */
static bool needs_hints(const tj_config *config, const tj_graph *graph, const tj_hints *hints)
{
    bool found = false;
    for (int i = 0; i < graph->inputs.count; i++) {
        tj_domain domain = tj_input_domain(config, graph->inputs.at[i], &hints[i]);
        for (int64_t at = 0, size = domain.is_whole ? 0 : size_of(graph, i); at < size; at++) {
            tj_hint hint = hints[i].at[at];
            found |= !hint.choices && hint.scale != 0
                     && fabs(hint.scale) < fmax(SMALLEST_SCALE, fabs(hint.centre)) / 2;
        }
    }
    return found;
}

tj_probes tj_make_probes(const tj_config *config, const tj_graph *graph, const tj_hints *hints,
                         int64_t count)
{
    int64_t each = tj_ceil_div(count, SCALES);
    int groups = SCALES + (needs_hints(config, graph, hints) ? HINTED_SCALES : 0);
    tj_probes probes = {each * groups, groups,
                        TJ_NEW(config->arena, double *, graph->inputs.count)};
    uint64_t counter = 0;
    for (int i = 0; i < graph->inputs.count; i++) {
        tj_domain domain = tj_input_domain(config, graph->inputs.at[i], &hints[i]);
        int64_t size = size_of(graph, i);
        double reach = fmax(-domain.low, domain.high), least = fmin(SMALLEST_SCALE, reach / 4);
        /* The scales are spread from the least to half the reach, however far that is. */
        double ratio = fmax(pow(reach / 2 / least, 1.0 / (SCALES - 1)), 1);
        probes.inputs[i] = TJ_NEW(config->arena, double, probes.count *size);
        for (int64_t sample = 0; sample < probes.count; sample++) {
            int group = (int)(sample / each);
            double scale =
                group < SCALES ? least * pow(ratio, group) : pow(SMALLEST_SCALE, group - SCALES);
            fill_sample(probes.inputs[i] + sample * size, graph->inputs.at[i], &hints[i], domain,
                        scale, group >= SCALES, &counter);
        }
        /* Sequences and sets are often padded with zeros, which masks look for. */
        bool can_pad = tj_rank(graph->inputs.at[i]) > (domain.is_whole ? 1 : 2) && domain.low <= 0
                       && (hints[i].are_all_positions || hints[i].reach == 0);
        int64_t rows = can_pad ? tj_dim(graph->inputs.at[i], 1)->number : 1;
        for (int64_t sample = 0; rows > 1 && sample < each * SCALES; sample += PADDED_EVERY) {
            int64_t kept = (1 + (int64_t)(uniform(&counter) * (double)(rows - 1))) * size / rows;
            memset(probes.inputs[i] + sample * size + kept, 0,
                   (size_t)(size - kept) * sizeof(double));
        }
    }
    return probes;
}

tj_probes tj_group_of(tj_arena *arena, const tj_graph *graph, const tj_probes *probes, int group)
{
    tj_probes part = {probes->count / probes->group_count, 1,
                      TJ_NEW(arena, double *, graph->inputs.count)};
    for (int i = 0; i < graph->inputs.count; i++)
        part.inputs[i] = probes->inputs[i] + group * part.count * size_of(graph, i);
    return part;
}

static double spread_of(const double *values, int64_t count)
{
    double low = INFINITY, high = -INFINITY;
    for (int64_t i = 0; i < count; i++) {
        low = isfinite(values[i]) ? fmin(low, values[i]) : low;
        high = isfinite(values[i]) ? fmax(high, values[i]) : high;
    }
    return high >= low ? fmax(high - low, fmax(-low, high) * SMALLEST_SPREAD) : 0;
}

/* Padded probes, or those near a pole, would widen the spread so far that no other error counts.
 * So each of those is judged by its own size. Shares, as of a softmax, are rightly mostly 0. */
static void pass_over_outliers(tj_arena *arena, const double *values, int64_t count, double least,
                               double *spreads)
{
    double *sorted = TJ_NEW(arena, double, count);
    for (int64_t at = 0; at < count; at++)
        sorted[at] = isfinite(values[at]) ? values[at] : 0;
    tj_sort_numbers(sorted, count);
    double usual = WIDEST_SPREAD * (sorted[count * 3 / 4] - sorted[count / 4]);
    bool may_be_shares = sorted[count - 1] - sorted[0] <= 1 && fabs(sorted[count / 2]) < usual;
    for (int64_t at = 0; at < count && usual > 0 && !may_be_shares; at++)
        spreads[at] =
            fmin(spreads[at], fmax(fmax(usual, least), 2 * fabs(values[at] - sorted[count / 2])));
}

double *tj_judged_spreads(tj_arena *arena, const tj_probes *probes, const double *output,
                          int64_t count)
{
    double *spreads = TJ_NEW(arena, double, count);
    int64_t each = count / probes->group_count;
    double whole = spread_of(output, count);
    for (int64_t first = 0; first < count; first += each) {
        double spread = spread_of(output + first, each);
        spread = spread > 0 ? spread : whole > 0 ? whole : 1;
        for (int64_t at = first; at < first + each; at++)
            spreads[at] = spread;
        if (probes->group_count > 1)
            pass_over_outliers(arena, output + first, each, spread * SMALLEST_SPREAD,
                               spreads + first);
    }
    return spreads;
}
