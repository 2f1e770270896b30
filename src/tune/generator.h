/* Code generators. One offers configs for a kernel, a call that grouping made, and applies one.
 * A config is text such as "rows=6 vectors=4", so that it can be shown, stored and replayed. */
#ifndef TJ_TUNE_GENERATOR_H
#define TJ_TUNE_GENERATOR_H

#include "trijet/flow.h"

typedef struct {
    const char *text;
    double cycles; /* by the cost model */
} tj_config;
typedef TJ_VEC(tj_config) tj_configs;

typedef struct tj_generator {
    const char *name;
    /* May be null, if only listing the configs tells. */
    bool (*supports)(const struct tj_generator *self, const tj_node *kernel);
    /* For a kernel that it supports. The cheapest is its default. */
    void (*configs)(const struct tj_generator *self, const tj_node *kernel, tj_configs *configs);
    tj_status (*apply)(const struct tj_generator *self, tj_builder *b, tj_node *kernel,
                       const char *config);
} tj_generator;

typedef struct {
    const tj_generator *generator;
    const char *config;
    double cycles;
} tj_choice;
typedef TJ_VEC(tj_choice) tj_choices;

/* A generator's configs, cheapest first; none if it does not support the kernel. */
tj_configs tj_ranked_configs(const tj_generator *generator, const tj_node *kernel);
/* Appends the ranked configs of each generator, in a list that ends in null. */
void tj_add_choices(const tj_generator *const *generators, const tj_node *kernel,
                    tj_choices *choices);
/* The same choices, with the default first: the cheapest, and among equals the earliest. */
tj_choices tj_choices_for(const tj_generator *const *generators, const tj_node *kernel);
/* Gives each kernel that has no config its default. */
tj_status tj_apply_defaults(const tj_generator *const *generators, tj_graph *graph);
/* A graph's kernels, those in its regions too, in the order in which they are written. */
tj_nodes tj_kernels_of(const tj_graph *graph);
/* By symbol, the sizes to choose configs for: a batch of one unless samples are tiny, and else the
 * smallest power of two from 64 on, or 256 for the sides of a picture, that the graph accepts. */
int64_t *tj_typical_sizes(const tj_graph *graph);

/* The usual `apply`: the notes "generator" and "config", which the target's writer follows. */
tj_status tj_note_config(const tj_generator *self, tj_builder *b, tj_node *kernel,
                         const char *config);
int64_t tj_config_value(const char *config, const char *name);

#endif
