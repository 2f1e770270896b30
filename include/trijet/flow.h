/* Passes, flows, and the registry that names them. docs/passes.md is the guide. */
#ifndef TRIJET_FLOW_H
#define TRIJET_FLOW_H

#include "trijet/builder.h"

/* A pass on nodes sees those that have its `root` operator and that `match` accepts; with neither
 * it is global. A whole-model pass has `transform_graph` instead. */
typedef struct tj_pass {
    const char *name;
    const char *summary;
    const tj_op *root;
    bool (*match)(const tj_node *node); /* only looks */
    tj_status (*transform)(tj_builder *b, tj_node *node);
    tj_status (*transform_graph)(tj_builder *b, tj_graph *graph);
    bool repeats; /* run transform_graph again after others change the graph, not just once */
    const tj_attr *options; /* with their defaults */
    int option_count;
    void *data; /* the author's own */
} tj_pass;

typedef struct tj_registry tj_registry;

typedef struct {
    const char *name;
    const char *summary;
    const char *const *passes; /* by priority, ending in null */
    /* A dynamic flow adds to the list each time it is asked for it. */
    void (*list_passes)(const tj_registry *registry, tj_arena *arena, tj_strings *passes);
    const char *const *required; /* flows to apply first, ending in null */
} tj_flow;
#define TJ_NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

struct tj_registry {
    tj_arena *arena;
    tj_table ops, passes, flows;
    tj_strings op_names, pass_names, flow_names; /* in the order of registration */
    TJ_VEC(const struct tj_jet *) jets;          /* likewise */
    int changes; /* counts registrations and reconfigurations, for caches */
};

/* With the atoms in it. */
tj_registry *tj_registry_new(tj_arena *arena);

/* A `target` that is not null puts "target:" before a name that lacks it. A name that is taken is
 * an error. Passes and flows are copied; an operator must outlive the registry. */
tj_status tj_register_op(tj_registry *registry, const tj_op *op);
tj_status tj_register_pass(tj_registry *registry, const tj_pass *pass, const char *target);
tj_status tj_register_flow(tj_registry *registry, const tj_flow *flow, const char *target);

const tj_op *tj_find_op(const tj_registry *registry, const char *name);
const tj_pass *tj_find_pass(const tj_registry *registry, const char *name);
const tj_flow *tj_find_flow(const tj_registry *registry, const char *name);
/* A flow's passes as they are now. */
tj_strings tj_flow_passes(const tj_registry *registry, const tj_flow *flow, tj_arena *arena);

/* Adds a pass before another, or with a null `before` at the end. */
tj_status tj_flow_add(tj_registry *registry, const char *flow, const char *pass,
                      const char *before);
tj_status tj_flow_remove(tj_registry *registry, const char *flow, const char *pass);

/* Sets one of a pass's options; tj_find_pass(...)->options reads them. */
tj_status tj_configure(tj_registry *registry, const char *pass, tj_attr option);
/* Inside a pass: one of its own options. */
const tj_attr *tj_option(const tj_graph *graph, const char *name);

/* Leaves a pass out of every flow that is applied to this module. */
void tj_skip_pass(tj_module *module, const char *pass);

typedef enum {
    TJ_REAPPLY_SINGLE, /* the flow again, but not requirements that were applied */
    TJ_REAPPLY_ALL,    /* the flow and all its requirements again */
    TJ_REAPPLY_NONE,   /* nothing that was applied */
} tj_reapply;

/* Both run to a fixed point, verify the graph, and add to its module's history. */
tj_status tj_apply_flow(const tj_registry *registry, tj_graph *graph, const char *flow,
                        tj_reapply reapply);
tj_status tj_apply_pass(const tj_registry *registry, tj_graph *graph, const char *pass);

#endif
