/* How trijet itself drives a built library. Stored models depend on this layout: a change to it is
 * a new format version. Programs use the model's own header instead. */
#ifndef TRIJET_RT_ENTRY_H
#define TRIJET_RT_ENTRY_H

#include <stddef.h>
#include <stdint.h>

enum { RT_MAX_THREADS = 256 };

typedef struct rt_model rt_model;
typedef struct rt_workspace rt_workspace;

/* Runs parts [begin, end) of a job. `thread` is below the number of threads asked for. */
typedef void (*rt_job)(void *context, int64_t begin, int64_t end, int thread);

/* The threads that the models of a process share. */
typedef struct {
    /* Takes the workers for one run of about this length. Returns 0 if it should run alone, and
     * else the nanoseconds that an empty job takes. */
    int (*acquire)(int threads, int64_t nanoseconds);
    void (*run)(rt_job job, void *context, int64_t parts);
    void (*release)(void);
} rt_pool;
extern const rt_pool trijet_pool_1;

/* Called after each kernel, with its place in the manifest's list and its result. */
typedef void (*rt_observer)(void *context, int kernel, const void *result);

/* Functions return 0, or a code for `message`. `sizes` are the manifest's "symbols". */
typedef struct {
    int (*load)(const char *weights_path, const rt_pool *pool, rt_model **model);
    void (*unload)(rt_model *model);
    int (*workspace_new)(const rt_model *model, rt_workspace **workspace);
    void (*workspace_free)(rt_workspace *workspace);
    int (*output_shapes)(const int64_t *sizes, int64_t *const *shapes);
    int (*run)(rt_workspace *workspace, const int64_t *sizes, const void *const *inputs,
               void *const *outputs);
    void (*observe)(rt_workspace *workspace, rt_observer observer, void *context);
    const char *(*message)(int code);
    /* Only where the manifest calls an output "late": after a run, its shape and its elements. */
    const void *(*result)(const rt_workspace *workspace, int output, int64_t *shape);
} rt_entry;

/* What a model for a GPU has as well. */
typedef struct {
    int (*run)(rt_workspace *workspace, const int64_t *sizes, const void *const *inputs,
               void *const *outputs, void *stream);
    int (*check)(rt_workspace *workspace); /* as `wait`, if that run could find an index wrong */
    int (*wait)(rt_workspace *workspace);
    /* Runs on host arrays, and adds the card's seconds for each kernel and then for the whole. */
    int (*time)(rt_workspace *workspace, const int64_t *sizes, const void *const *inputs,
                void *const *outputs, double *seconds);
    int (*device)(const rt_model *model);
    int (*allocate)(const rt_model *model, size_t bytes, void **array);
    void (*release)(const rt_model *model, void *array);
} rt_device_entry;

/* What a run of an emulator may be asked for. Each may be null. */
typedef struct {
    const int *float_bytes; /* for each input, then each output: 4 or 8 */
    int64_t *overflows;
    double *const *traces;
} rt_request;

typedef struct {
    const rt_entry *entry;
    int (*run)(rt_workspace *workspace, const int64_t *sizes, const void *const *inputs,
               void *const *outputs, const rt_request *request);
} rt_emulator;

#endif
