#include "tune/generator.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static int by_cost(const void *left, const void *right)
{
    const tj_config *a = left, *b = right;
    return a->cycles != b->cycles ? (a->cycles > b->cycles) - (a->cycles < b->cycles)
                                  : strcmp(a->text, b->text);
}

tj_configs tj_ranked_configs(const tj_generator *generator, const tj_node *kernel)
{
    tj_configs configs = {0};
    if (generator->supports(generator, kernel))
        generator->configs(generator, kernel, &configs);
    if (configs.count)
        qsort(configs.at, (size_t)configs.count, sizeof *configs.at, by_cost);
    return configs;
}

tj_config tj_default_config(const tj_generator *generator, const tj_node *kernel)
{
    tj_configs configs = tj_ranked_configs(generator, kernel);
    return configs.count ? configs.at[0] : (tj_config){NULL, INFINITY};
}

tj_status tj_apply_default(const tj_generator *const *generators, tj_builder *b, tj_node *kernel)
{
    const tj_generator *best = NULL;
    tj_config choice = {NULL, INFINITY};
    for (; *generators; generators++) {
        tj_config config = tj_default_config(*generators, kernel);
        if (config.text && (!best || config.cycles < choice.cycles)) {
            best = *generators;
            choice = config;
        }
    }
    return best ? best->apply(best, b, kernel, choice.text)
                : tj_fail(b->arena, "no generator supports this kernel");
}

tj_status tj_note_config(const tj_generator *self, tj_builder *b, tj_node *kernel,
                         const char *config)
{
    tj_annotate(kernel, TJ_TEXT("generator", self->name));
    tj_annotate(kernel, TJ_TEXT("config", config));
    return b->status;
}

int64_t tj_config_value(const char *config, const char *name)
{
    size_t length = strlen(name);
    for (const char *at = config; *at; at += strcspn(at, " "), at += *at == ' ')
        if (!strncmp(at, name, length) && at[length] == '=')
            return strtoll(at + length + 1, NULL, 10);
    assert(!"the config lacks a value");
    return 0;
}
