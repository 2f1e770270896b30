#include "targets/fpga/reuse.h"

#include <math.h>
#include <string.h>

enum { SHUFFLE_CYCLES = 6 }; /* that each step spends on moving its data */

/* In ascending order. */
static tj_factors divisors(tj_arena *arena, int64_t number)
{
    tj_factors divisors = {0};
    for (int64_t d = 1; d * d <= number; d++)
        if (number % d == 0)
            TJ_PUSH(arena, divisors, d);
    for (int i = divisors.count - 1; i >= 0; i--)
        if (divisors.at[i] * divisors.at[i] != number)
            TJ_PUSH(arena, divisors, number / divisors.at[i]);
    return divisors;
}

tj_factors tj_valid_reuse_factors(tj_arena *arena, int64_t n_in, int64_t n_out)
{
    tj_factors valid = divisors(arena, n_in), beyond = divisors(arena, n_out);
    for (int i = 1; i < beyond.count; i++)
        TJ_PUSH(arena, valid, n_in * beyond.at[i]);
    return valid;
}

/* The smaller, of two that are equally close. */
static int64_t closest_factor(const tj_factors *valid, double wanted)
{
    int64_t best = valid->at[0];
    for (int i = 1; i < valid->count; i++)
        if (fabs((double)valid->at[i] - wanted) < fabs((double)best - wanted))
            best = valid->at[i];
    return best;
}

static int64_t make_valid(const tj_layer *layer, const char *key, const tj_factors *valid,
                          double wanted, const tj_module *warn)
{
    int64_t chosen = closest_factor(valid, wanted);
    if (!warn || (double)chosen == wanted)
        return chosen;
    tj_text list = {.arena = warn->arena};
    for (int i = 0; i < valid->count; i++)
        tj_print(&list, "%s%lld", i ? ", " : "", (long long)valid->at[i]);
    tj_module_warn(warn, "layer \"%s\": %s %g is not valid, so it is %lld; the valid ones are %s",
                   layer->name, key, wanted, (long long)chosen, tj_string(&list));
    return chosen;
}

static double reuse_for_cycles(const tj_layer *layer, tj_product_size size, int64_t cycles,
                               double fallback, const tj_module *warn)
{
    int64_t steps = size.pixels > 1 ? size.pixels : size.n_out;
    if (cycles >= SHUFFLE_CYCLES * steps)
        return (double)cycles / (double)steps - SHUFFLE_CYCLES;
    if (warn)
        tj_module_warn(warn, "layer \"%s\": TargetCycles %lld cannot be met; the least is %lld",
                       layer->name, (long long)cycles, (long long)steps * SHUFFLE_CYCLES + 1);
    return fallback;
}

tj_schedule tj_choose_schedule(const tj_config *config, const tj_layer *layer, tj_product_size size,
                               const tj_module *warn)
{
    tj_schedule s = {.strategy = tj_config_choice(config, layer, "Strategy"),
                     .windows = tj_config_choice(config, layer, "ConvImplementation"),
                     .reuse = tj_config_number(config, layer, "ReuseFactor", 1)};
    if (size.is_recurrent && !config->as_hls4ml)
        s.reuse = tj_config_number(config, layer, "RecurrentReuseFactor", s.reuse);
    tj_factors splits = divisors(config->arena, size.pixels);
    int64_t parallel = tj_config_number(config, layer, "ParallelizationFactor", 1);
    s.parallel = size.pixels == 1 || config->is_stream
                     ? 1
                     : make_valid(layer, "ParallelizationFactor", &splits, (double)parallel, warn);
    if (strncmp(s.strategy, "resource", strlen("resource")) != 0)
        return s;
    s.compression = tj_config_number(config, layer, "Compression", 0);
    tj_factors valid = tj_valid_reuse_factors(config->arena, size.n_in, size.n_out);
    /* Unrolled, the largest would leave one multiplier to choose among all the weights. */
    valid.count -= !strcmp(s.strategy, "resource_unrolled") && valid.count > 1;
    int64_t cycles = tj_config_number(config, layer, "TargetCycles", 0);
    double wanted = (double)s.reuse;
    wanted = cycles ? reuse_for_cycles(layer, size, cycles, wanted, warn) : wanted;
    s.reuse = make_valid(layer, "ReuseFactor", &valid, wanted, warn);
    return s;
}
