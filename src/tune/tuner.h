/* Choosing generators and configs by measuring them. docs/tuning.md is the guide.
 *
 * It follows the module's settings: "tune" (measure), "tune_seconds" (the budget), "tuning" (a file
 * to replay, which measuring also updates) and "tuning_cache" (a folder). */
#ifndef TJ_TUNE_TUNER_H
#define TJ_TUNE_TUNER_H

#include "codegen/product.h"
#include "tune/generator.h"

typedef struct {
    /* Both end in null. Defaults come from the first list; the second competes only here. */
    const tj_generator *const *generators, *const *challengers;
    /* With the setting "apart", its manifest lists exactly the graph's kernels. */
    tj_status (*write)(tj_graph *graph, tj_product_files *product);
    const char *machine; /* what the code is written for, such as the instruction set */
} tj_tuner;

/* Configures the kernels that it has a result for, and gives each the note "candidates", in JSON.
 */
tj_status tj_tune(const tj_tuner *tuner, tj_graph *graph);

#endif
