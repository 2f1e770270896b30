#include "tune/generator.h"

#include <assert.h>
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
    if (!generator->supports || generator->supports(generator, kernel))
        generator->configs(generator, kernel, &configs);
    if (configs.count)
        qsort(configs.at, (size_t)configs.count, sizeof *configs.at, by_cost);
    return configs;
}

void tj_add_choices(const tj_generator *const *generators, const tj_node *kernel,
                    tj_choices *choices)
{
    for (; generators && *generators; generators++) {
        tj_configs configs = tj_ranked_configs(*generators, kernel);
        for (int i = 0; i < configs.count; i++)
            TJ_PUSH(kernel->graph->module->arena, *choices,
                    (tj_choice){*generators, configs.at[i].text, configs.at[i].cycles});
    }
}

tj_choices tj_choices_for(const tj_generator *const *generators, const tj_node *kernel)
{
    tj_choices all = {0};
    tj_add_choices(generators, kernel, &all);
    int best = 0;
    for (int i = 1; i < all.count; i++)
        best = all.at[i].cycles < all.at[best].cycles ? i : best;
    if (best) {
        tj_choice first = all.at[0];
        all.at[0] = all.at[best];
        all.at[best] = first;
    }
    return all;
}

static tj_status apply_default(const tj_generator *const *generators, tj_builder *b,
                               tj_node *kernel)
{
    tj_choices all = tj_choices_for(generators, kernel);
    return all.count ? all.at->generator->apply(all.at->generator, b, kernel, all.at->config)
                     : tj_fail(b->arena, "no generator supports this kernel");
}

tj_status tj_apply_defaults(const tj_generator *const *generators, tj_graph *graph)
{
    TJ_TRY(tj_sort(graph));
    tj_nodes kernels = tj_kernels_of(graph);
    for (int i = 0; i < kernels.count; i++) {
        tj_builder b = tj_builder_at(kernels.at[i]);
        TJ_TRY(tj_note(kernels.at[i], "generator") ? TJ_OK
                                                   : apply_default(generators, &b, kernels.at[i]));
    }
    return TJ_OK;
}

tj_nodes tj_kernels_of(const tj_graph *graph)
{
    tj_nodes nodes = tj_all_nodes(graph);
    int count = 0;
    for (int i = 0; i < nodes.count; i++)
        if (nodes.at[i]->op == &tj_op_call)
            nodes.at[count++] = nodes.at[i];
    nodes.count = count;
    return nodes;
}

static bool is_picture(const tj_value *input)
{
    enum { MOST_COLOURS = 4 };
    return tj_rank(input) == 4
           && (tj_dim(input, 1)->high <= MOST_COLOURS || tj_dim(input, 3)->high <= MOST_COLOURS);
}

int64_t *tj_typical_sizes(const tj_graph *graph)
{
    enum { USUAL = 64, LARGEST = 1024, TINY_SAMPLE = 1024, PICTURE = 256 };
    int count = graph->module->exprs.symbols.count;
    int64_t *sizes = TJ_NEW(graph->module->arena, int64_t, count);
    for (int64_t size = USUAL, failures = 1; failures && size <= LARGEST; size *= 2) {
        for (int i = 0; i < count; i++)
            sizes[i] = size;
        for (int i = 0; i < graph->inputs.count; i++) {
            const tj_value *input = graph->inputs.at[i];
            tj_dims sample = tj_dims_range(tj_shape(input), 1, TJ_MAX_RANK);
            for (int axis = 0; is_picture(input) && axis < sample.count; axis++)
                if (sample.at[axis]->kind == TJ_EXPR_SYMBOL)
                    sizes[sample.at[axis]->number] = tj_max(size, PICTURE);
            if (tj_dim(input, 0)->kind == TJ_EXPR_SYMBOL
                && tj_product(input->exprs, &sample)->high > TINY_SAMPLE)
                sizes[tj_dim(input, 0)->number] = 1;
        }
        failures = 0;
        for (int i = 0; i < graph->checks.count; i++)
            failures += tj_evaluate(graph->checks.at[i].nonnegative, sizes) < 0;
    }
    return sizes;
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
