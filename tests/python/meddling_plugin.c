/* A plugin that changes a model's answers, so that tests see whether it ran: tanh becomes
 * REPLACEMENT. */
#include <trijet/plugin.h>

#ifndef REPLACEMENT
#define REPLACEMENT TJ_NEG
#endif

static bool match(const tj_node *node)
{
    return tj_option(node->graph, "enabled")->i != 0;
}

static tj_status transform(tj_builder *b, tj_node *node)
{
    return tj_replace(b, node, tj_map(b, REPLACEMENT, node->in[0]));
}

tj_status trijet_plugin(tj_registry *registry)
{
    const tj_pass meddle = {.name = "meddle",
                            .root = &tj_op_map[TJ_TANH],
                            .match = match,
                            .transform = transform,
                            .options = &TJ_INT("enabled", 1),
                            .option_count = 1};
    TJ_TRY(tj_register_pass(registry, &meddle, NULL));
    return tj_flow_add(registry, "optimize", "meddle", NULL);
}
