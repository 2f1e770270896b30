/* The fission generator. It wraps another one: it takes a fused group apart, rewrites the pieces,
 * and offers the inner generator's configs for each piece that that supports. So "fused" and
 * "split" compete on the clock. */
#ifndef TJ_TUNE_FISSION_H
#define TJ_TUNE_FISSION_H

#include "tune/generator.h"

typedef struct {
    tj_generator generator; /* from TJ_FISSION */
    const tj_generator *inner;
    /* Alternative flows that rewrite an unfused group, ending in null. Fission applies where one
     * changes something. */
    const char *const *rewrites;
    const char *regroup;               /* the flow that then makes kernels of the pieces */
    const tj_generator *const *others; /* which will take the remaining pieces */
} tj_fission;

/* A config is "split=N part=M" and then the inner one's: the Nth rewrite, and the Mth kernel that
 * results. Applying it leaves the other parts without a config, to be tuned in their turn. */
#define TJ_FISSION(inner_name)                                            \
    {                                                                     \
        inner_name "_fission", NULL, tj_fission_configs, tj_fission_apply \
    }

void tj_fission_configs(const tj_generator *self, const tj_node *kernel, tj_configs *configs);
tj_status tj_fission_apply(const tj_generator *self, tj_builder *b, tj_node *kernel,
                           const char *config);
/* Registers a pass for each of its rewrites, and a flow of the same name that holds just that. */
tj_status tj_register_rewrites(tj_registry *registry, const tj_fission *fission,
                               const tj_pass *passes, const char *target);

#endif
