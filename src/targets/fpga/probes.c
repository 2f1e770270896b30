#include "targets/fpga/probes.h"

#include <math.h>
#include <string.h>

#include "targets/fpga/lowering.h"

enum { SCALES = 4, PADDED_EVERY = 4 };
static const double SMALLEST_SCALE = 0.25;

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

/* Noise on a level for each channel, so that averages differ between samples too. */
static void fill_sample(double *x, int64_t size, int64_t channels, tj_domain domain, double scale,
                        uint64_t *counter)
{
    uint64_t levels = *counter;
    *counter += 3 * (uint64_t)channels;
    for (int64_t at = 0; at < size; at++) {
        double level = bell(&(uint64_t){levels + 3 * (uint64_t)(at % channels)});
        double value = scale * (0.8 * bell(counter) + 0.6 * level);
        if (domain.is_whole)
            value = floor(domain.low + uniform(counter) * (domain.high - domain.low + 1));
        x[at] = (float)fmin(fmax(domain.low < 0 ? value : fabs(value), domain.low), domain.high);
    }
}

tj_probes tj_make_probes(const tj_config *config, const tj_graph *graph, int64_t count)
{
    int64_t each = tj_ceil_div(count, SCALES);
    tj_probes probes = {each * SCALES, SCALES,
                        TJ_NEW(config->arena, double *, graph->inputs.count)};
    uint64_t counter = 0;
    for (int i = 0; i < graph->inputs.count; i++) {
        tj_domain domain = tj_input_domain(config, graph->inputs.at[i]);
        int64_t size = size_of(graph, i), channels = tj_dim(graph->inputs.at[i], -1)->number;
        double reach = fmax(-domain.low, domain.high), least = fmin(SMALLEST_SCALE, reach / 4);
        /* The scales are spread from the least to half the reach, however far that is. */
        double ratio = fmax(pow(reach / 2 / least, 1.0 / (SCALES - 1)), 1);
        probes.inputs[i] = TJ_NEW(config->arena, double, probes.count *size);
        for (int64_t sample = 0; sample < probes.count; sample++)
            fill_sample(probes.inputs[i] + sample * size, size, channels, domain,
                        least * pow(ratio, floor((double)sample / (double)each)), &counter);
        /* Sequences and sets are often padded with zeros, which masks look for. */
        bool can_pad = tj_rank(graph->inputs.at[i]) > (domain.is_whole ? 1 : 2) && domain.low <= 0;
        int64_t rows = can_pad ? tj_dim(graph->inputs.at[i], 1)->number : 1;
        for (int64_t sample = 0; rows > 1 && sample < probes.count; sample += PADDED_EVERY) {
            int64_t kept = (1 + (int64_t)(uniform(&counter) * (double)(rows - 1))) * size / rows;
            memset(probes.inputs[i] + sample * size + kept, 0,
                   (size_t)(size - kept) * sizeof(double));
        }
    }
    return probes;
}
