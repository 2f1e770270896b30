/* A plugin that gives each kernel a config at random, from every generator and from fission, where
 * the cost model would take the same few. Build it with -DSEED=n, and -DONLY='"generator"' to take
 * that one wherever it can be. */
#include <string.h>

#include "targets/cuda/passes.h"
#include "trijet/plugin.h"

#ifndef SEED
#define SEED 0
#endif
#ifndef ONLY
#define ONLY ""
#endif

static tj_status pick_one(tj_builder *b, tj_node *kernel, int number)
{
    const tj_generator *const *lists[] = {tj_cuda_generators, tj_cuda_challengers};
    TJ_VEC(const tj_generator *) able = {0};
    for (int i = 0; i < TJ_COUNT(lists); i++)
        for (const tj_generator *const *g = lists[i]; *g; g++)
            if ((*ONLY ? !strcmp((*g)->name, ONLY) : i == 0) && tj_ranked_configs(*g, kernel).count)
                TJ_PUSH(b->arena, able, *g);
    if (!able.count)
        return TJ_OK;
    uint64_t random = tj_hash(&number, sizeof number, SEED);
    const tj_generator *generator = able.at[random % (unsigned)able.count];
    tj_configs configs = tj_ranked_configs(generator, kernel);
    tj_builder own = tj_builder_at(kernel);
    return generator->apply(generator, &own, kernel,
                            configs.at[(random >> 16) % (unsigned)configs.count].text);
}

static tj_status pick(tj_builder *b, tj_graph *graph)
{
    tj_put_attr(b->arena, &graph->module->settings, TJ_INT("apart", 1));
    tj_nodes kernels = tj_kernels_of(graph);
    for (int i = 0; i < kernels.count; i++)
        TJ_TRY(pick_one(b, kernels.at[i], i));
    return TJ_OK;
}

tj_status trijet_plugin(tj_registry *registry)
{
    TJ_TRY(tj_register_pass(registry, &(tj_pass){"pick", "Picks configs.", .transform_graph = pick},
                            "test"));
    return tj_flow_add(registry, "cuda:compile", "test:pick", "cuda:tune");
}
