/* One run of a model on tensors: what `run`, `bench` and `check` start from. */
#ifndef TJ_DRIVER_TRIAL_H
#define TJ_DRIVER_TRIAL_H

#include "driver/model.h"
#include "driver/numpy.h"
#include "import/onnx/onnx.h"
#include "ir/compare.h"

/* The tensors and the arrays share their memory, which the arena owns. */
typedef struct {
    tj_arena *arena;
    trijet_model *model;
    tj_tensor *input_tensors;
    tj_named_tensors output_tensors;
    trijet_array *inputs, *outputs;
} tj_trial;

tj_trial tj_trial_new(tj_arena *arena, trijet_model *model);
/* Inputs from a file that tj_samples_read takes. */
tj_status tj_trial_read(tj_trial *trial, const char *path);
/* Seeded inputs. A size that neither the model nor `shapes` gives is `open_size`. */
tj_status tj_trial_invent(tj_trial *trial, const tj_pinned_shape *shapes, int shape_count,
                          int64_t open_size);
/* Makes the outputs and runs. */
tj_status tj_trial_run(tj_trial *trial);

/* Timing, for about `seconds`, a trial that has run. */

typedef struct {
    int run_count;
    double *runs;     /* seconds, sorted */
    double *kernels;  /* the median seconds of each, in the manifest's order */
    double *launches; /* how often each runs in one run; null for a GPU */
} tj_timings;

tj_status tj_trial_time(const tj_trial *trial, double seconds, tj_timings *timings);
double tj_percentile(const tj_timings *timings, double percent);

/* Comparing a trial that has run with the interpreter. */

typedef struct {
    tj_difference *outputs;
    bool agrees;
    int kernel; /* the first whose result differs, or -1 if none is known to */
    tj_difference kernel_difference;
} tj_verdict;

typedef struct {
    const tj_graph *graph;
    tj_kind *precisions; /* by output: f16 or bf16, if it rests on rounding to that, or else f32 */
} tj_reference;

/* Changes an imported graph to round only where the compiler's target does. */
tj_status tj_reference_of(const trijet_compiler *compiler, tj_graph *graph,
                          tj_reference *reference);
tj_status tj_trial_check(const tj_trial *trial, const tj_reference *reference, tj_verdict *verdict);

/* The same for an emulator, on its first samples. */

typedef struct {
    int64_t samples;
    int64_t *unequal;  /* by output: the elements that differ from the design's, interpreted */
    double *distances; /* by output: the largest error, as a fraction of the float model's spread */
} tj_design_verdict;

/* The interpreter takes the model's own types, so the trial is run again on its inputs in those. */
tj_status tj_trial_take_own_types(tj_trial *trial);
tj_status tj_trial_check_design(const tj_trial *trial, const tj_graph *floats,
                                const tj_graph *design, tj_design_verdict *verdict);
/* These give null if there is none. The first needs a model that was built with the setting
 * "apart", which traces every layer. The second takes the design's float layers, and the distance
 * that a layer must exceed, which becomes its own. */
tj_status tj_trial_find_unequal_layer(const tj_trial *trial, const tj_graph *design,
                                      const char **layer);
tj_status tj_trial_find_distant_layer(const tj_trial *trial, const tj_graph *layers,
                                      const tj_graph *design, const char **layer, double *distance);

#endif
